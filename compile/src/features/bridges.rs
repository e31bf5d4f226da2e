//! What a bridge has by its mode, and users' own flows.

use std::sync::Arc;

use flowsnap_engine::{BridgeMode, Name, SetChange, flow_changes, has_flow};
use flowsnap_flow::{Action, Definition, Flow, OfPort};

use super::Features;
use super::entry::ENTRY;
use crate::Origin;
use crate::pipeline::{Change, Feature, Scope, Sink};

#[derive(Debug, Clone, Default)]
pub(crate) struct Bridges;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Bridge(Name),
    /// The groups and meters of a flow set.
    Definitions(Name),
    /// One flow of a flow set.
    Flow(Name, Arc<Flow>),
}

impl Feature for Bridges {
    type Unit = Unit;

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        stale.extend(old.bridges().diff(new.bridges()).map(|it| Unit::Bridge(it.key.clone())));
        for set in old.flow_sets().diff(new.flow_sets()) {
            stale.push(Unit::Definitions(set.key.clone()));
            for (_, change) in flow_changes(set.old.map(|it| &**it), set.new.map(|it| &**it)) {
                let (SetChange::Added(flow) | SetChange::Removed(flow)) = change;
                stale.push(Unit::Flow(set.key.clone(), Arc::clone(flow)));
            }
        }
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match unit {
            Unit::Bridge(name) => match scope.snapshot.bridges().get(name)?.mode() {
                BridgeMode::Networks => Features::fixed_flows(sink),
                BridgeMode::Learning => {
                    let fact = "the bridge is a learning switch";
                    sink.last(ENTRY, fact, [Action::output(OfPort::NORMAL)]);
                }
                BridgeMode::Flows => {}
                other => unreachable!("no flows are defined for the mode {other}"),
            },
            Unit::Flow(name, flow) => {
                if has_flow(scope.snapshot.flow_sets().get(name)?, flow) {
                    sink.wish(Origin::FlowSet(name.clone()), Arc::clone(flow));
                }
            }
            Unit::Definitions(name) => {
                let (set, origin) =
                    (scope.snapshot.flow_sets().get(name)?, Origin::FlowSet(name.clone()));
                let groups = set.groups().iter().cloned().map(Definition::Group);
                for definition in groups.chain(set.meters().iter().cloned().map(Definition::Meter))
                {
                    sink.define(origin.clone(), definition);
                }
            }
        }
        Some(())
    }

    fn bridge<'a>(unit: &'a Unit, Scope { snapshot, .. }: Scope<'a>) -> Option<&'a Name> {
        match unit {
            Unit::Bridge(name) => (!snapshot.bridges().get(name)?.is_external()).then_some(name),
            Unit::Definitions(name) | Unit::Flow(name, _) => snapshot
                .flow_sets()
                .get(name)
                .filter(|set| set.hook().is_none())
                .map(|set| set.bridge()),
        }
    }
}
