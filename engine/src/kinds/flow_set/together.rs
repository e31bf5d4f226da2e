//! Checks that the flow sets of a bridge fit together.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{FlowSet, action_set, needs};
use crate::draft::{Candidate, Edited};
use crate::error::{Result, gather_faults};
use crate::{ConfigError, Kind, Name, Object, Snapshot};

/// A set that a transaction has edited: as it was before that, and as it is.
pub(crate) type Versions<'a> = (Option<&'a FlowSet>, Option<&'a FlowSet>);

pub(crate) fn edited_sets<'a>(
    candidate: &Candidate<'a>,
    edits: &'a [Edited],
) -> BTreeMap<&'a Name, Versions<'a>> {
    let mut sets = BTreeMap::new();
    for Edited { id: (_, name), old } in edits.iter().filter(|edit| edit.id.0 == Kind::FlowSet) {
        let old = if let Some(Object::FlowSet(old)) = old { Some(&**old) } else { None };
        sets.entry(name).or_insert((old, candidate.snapshot.flow_sets().get(name).map(|it| &**it)));
    }
    sets
}

pub(super) fn check(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
    let edited = edited_sets(candidate, edits);
    let redefining = edited.values().filter(|(old, new)| !FlowSet::define_alike(*old, *new));
    let redefined = BTreeSet::from_iter(redefining.filter_map(|(_, new)| Some(&(*new)?.bridge)));
    let bridges = BTreeSet::from_iter(edited.values().filter_map(|(_, new)| Some(&(*new)?.bridge)));
    for bridge in bridges {
        let Some(sums) = candidate.index.flow_sets.of(bridge) else { continue };
        let sets = || {
            let all = candidate.snapshot.flow_sets().iter().map(|(name, set)| (name, &**set));
            Vec::from_iter(all.filter(|(_, set)| set.bridge == *bridge))
        };
        if sums.has_clash() {
            let mut sets = sets();
            sets.sort_by_key(|(name, _)| edited.contains_key(name));
            gather_faults(later_flows(sets).into_iter().map(|(_, refusal)| Err(refusal)))?;
        }
        if redefined.contains(bridge) {
            needs::check_definitions(&sets())?;
        }
        if sums.fillers > 0 && action_set::may_abort(sums.routes.keys()) {
            action_set::check(&sets())?;
        }
    }
    Ok(())
}

/// The refusal of each of `sets` that has a flow whose key a set before it gives to another flow.
/// Sets that agree on a flow share it.
pub(crate) fn later_flows<'a>(
    sets: impl IntoIterator<Item = (&'a Name, &'a FlowSet)>,
) -> Vec<(&'a Name, ConfigError)> {
    let (mut holders, mut refusals) = (HashMap::default(), Vec::new());
    for (name, set) in sets {
        let mut clash = None;
        for flow in set.flows.all.iter() {
            let (holder, held) = *holders.entry((&set.bridge, &flow.key)).or_insert((name, flow));
            clash = clash.or((holder != name && held != flow).then_some((holder, flow)));
        }
        refusals.extend(clash.map(|(holder, flow)| {
            let cause = format!(
                "flow set `{holder}` has a different flow with the same table, priority and match"
            );
            let error = ConfigError::new(cause).suggest(super::ONE_FOR_A_KEY).in_item(flow);
            (name, error.in_key("flows").in_object(Kind::FlowSet, name))
        }));
    }
    refusals
}

/// The sets of `snapshot` that give the key of one of `set`'s flows to another flow.
pub(crate) fn rival_sets<'a>(snapshot: &'a Snapshot, set: &FlowSet) -> Vec<&'a Name> {
    let clashes = |other: &FlowSet| {
        let mut pair = [&set.flows, &other.flows];
        pair.sort_by_key(|flows| flows.all.len());
        pair[0].all.iter().any(|flow| pair[1].with_key(&flow.key).any(|held| held != flow))
    };
    let on_bridge = snapshot.flow_sets().iter().filter(|(_, other)| other.bridge == set.bridge);
    on_bridge.filter(|(_, other)| clashes(other)).map(|(name, _)| name).collect()
}
