//! The hits of named rules.
//!
//! Each such rule has an OpenFlow group with no buckets, which all its flows name and whose packets the
//! switch counts. That takes no lookup, so a flood can afford it, and outlasts any change of those flows.

use flowsnap_engine::Kind;
use flowsnap_flow::{Action, Definition, Group, GroupId, GroupKind};

use crate::Origin;
use crate::incremental::Id;
use crate::pipeline::{Change, Counted, Feature, Scope, Sink};

/// Balancers' groups have lower numbers.
const FIRST_GROUP: u32 = 0xc000_0000;

#[derive(Debug, Clone, Default)]
pub(crate) struct Hits;

impl Feature for Hits {
    /// A named rule.
    type Unit = Id;

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Id>) -> Option<()> {
        let [were, are] = [change.before, change.after].map(|it| &it.local.rule_ids.counted);
        stale.extend(are.changes_since(were)?.into_iter().map(|(_, id, _)| id));
        if change.before.snapshot.networks_bridge() != change.after.snapshot.networks_bridge() {
            stale.extend(are.iter().map(|(id, _)| id));
        }
        Some(())
    }

    fn unit_flows(&self, &id: &Id, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let Counted(group, _) = scope.local.rule_ids.counted.key(id)?;
        let counter = Group::new(counter(id), GroupKind::All, Vec::new());
        sink.define(Origin::Object(Kind::Group, group.clone()), Definition::Group(counter));
        Some(())
    }
}

/// The group that counts for the rule with this id.
pub(crate) fn counter(rule: Id) -> GroupId {
    GroupId::new(FIRST_GROUP + rule.get())
}

/// Whether this group of the networks' bridge counts a rule's hits.
pub fn counts_hits(group: GroupId) -> bool {
    group.get() > FIRST_GROUP
}

/// The action that counts a hit.
pub(crate) fn count(rule: Id) -> Action {
    Action::Group(counter(rule))
}
