//! Checks the OpenFlow groups and meters of a bridge's flow sets, and the flows that use them.
//!
//! Release 0.1.0 stored flows whose groups and meters were made by hand, and they must still run. So
//! a missing one is no part of being valid: only a change that brings it about is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flowsnap_flow::{GroupId, Need};

use super::FlowSet;
use super::together::edited_sets;
use crate::draft::{Candidate, Edited};
use crate::error::{Result, gather_faults};
use crate::{ConfigError, Kind, Map, Name};

type Sets = Map<Name, Arc<FlowSet>>;

/// The key of a flow set that defines such a thing.
fn key_of(need: Need) -> &'static str {
    match need {
        Need::Group(_) => "groups",
        Need::Meter(_) => "meters",
    }
}

pub(super) fn defined(set: &FlowSet) -> impl Iterator<Item = Need> {
    let groups = set.groups.iter().map(|group| Need::Group(group.id));
    groups.chain(set.meters.iter().map(|meter| Need::Meter(meter.id)))
}

/// Refuses a number that the `sets` of one bridge define twice, and groups that use each other.
pub(super) fn check_definitions(sets: &[(&Name, &FlowSet)]) -> Result<()> {
    let mut owners = BTreeMap::new();
    for &(name, set) in sets {
        for id in defined(set) {
            if let Some(first) = owners.insert(id, name) {
                return Err(ConfigError::new(format!("flow set `{first}` has a {id} already"))
                    .suggest("give it another number; all flow sets of a bridge may use one")
                    .in_key(key_of(id))
                    .in_object(Kind::FlowSet, name));
            }
        }
    }
    let groups = sets.iter().flat_map(|(_, set)| &set.groups);
    let uses = BTreeMap::from_iter(groups.map(|group| (group.id, Need::of_group(group))));
    match find_loop(&uses).map(Need::Group) {
        Some(id) => Err(ConfigError::new(format!("{id} leads back to itself"))
            .suggest("let no bucket use or watch a group that leads to its own")
            .in_key("groups")
            .in_object(Kind::FlowSet, owners[&id])),
        None => Ok(()),
    }
}

/// Depth first, with a list for a stack, since a chain of groups can be of any length.
fn find_loop(uses: &BTreeMap<GroupId, Vec<Need>>) -> Option<GroupId> {
    let (mut on_path, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut waiting = Vec::from_iter(uses.keys().rev().map(|&id| (id, false)));
    while let Some((id, is_leaving)) = waiting.pop() {
        if is_leaving {
            on_path.remove(&id);
        } else if on_path.contains(&id) {
            return Some(id);
        } else if seen.insert(id) {
            on_path.insert(id);
            waiting.push((id, true));
            for need in uses.get(&id).into_iter().flatten() {
                if let Need::Group(next) = *need {
                    waiting.push((next, false));
                }
            }
        }
    }
    None
}

/// A flow set that uses a group or meter which its bridge's sets do not define.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unmet<'a> {
    set: &'a Name,
    bridge: &'a Name,
    need: Need,
}

pub(crate) fn unmet(sets: &Sets) -> BTreeSet<Unmet<'_>> {
    let all = sets.values().flat_map(|set| defined(set).map(|id| (&set.bridge, id)));
    let (met, mut unmet) = (BTreeSet::from_iter(all), BTreeSet::new());
    for (name, set) in sets.iter() {
        let needs =
            set.flows.needs.keys().copied().chain(set.groups.iter().flat_map(Need::of_group));
        let missing = needs.filter(|&need| !met.contains(&(&set.bridge, need)));
        unmet.extend(missing.map(|need| Unmet { set: name, bridge: &set.bridge, need }));
    }
    unmet
}

/// Whether `edits` leave nothing missing that was not missing before. It looks only at what they
/// change, and may say no where [`check_met`] finds no fault.
pub(crate) fn stay_met(candidate: &Candidate, edits: &[Edited]) -> bool {
    let is_met = |set: &FlowSet, need| candidate.index.flow_sets.defines(&set.bridge, need);
    edited_sets(candidate, edits).into_values().all(|(old, new)| {
        let gives_the_same = old.is_none_or(|old| defined(old).all(|id| is_met(old, id)));
        let Some(new) = new else { return gives_the_same };
        let kept = old.filter(|old| old.bridge == new.bridge);
        let known = kept.map(|old| old.flows.needs.clone()).unwrap_or_default();
        let gained = known.diff(&new.flows.needs).filter(|it| it.old.is_none()).map(|it| *it.key);
        let mut needs = gained.chain(new.groups.iter().flat_map(Need::of_group));
        gives_the_same && needs.all(|need| is_met(new, need))
    })
}

/// Refuses what is missing in `sets`, unless it was missing `before`. That is asked for only then.
pub(crate) fn check_met(sets: &Sets, before: impl FnOnce() -> Sets) -> Result<()> {
    let missing = unmet(sets);
    if missing.is_empty() {
        return Ok(());
    }
    let before = before();
    let known = unmet(&before);
    let new = missing.iter().filter(|it| !known.contains(it));
    gather_faults(new.filter_map(|it| Some(Err(it.refusal(sets.get(it.set)?)))))
}

/// Refuses only what is missing in `sets` and was defined `before`, which 0.1.0 cannot have stored.
pub(crate) fn check_kept(sets: &Sets, before: &Sets) -> Result<()> {
    let was_defined = |it: &Unmet<'_>| {
        before.values().any(|set| set.bridge == *it.bridge && defined(set).any(|id| id == it.need))
    };
    let lost = unmet(sets).into_iter().filter(was_defined);
    gather_faults(lost.filter_map(|it| Some(Err(it.refusal(sets.get(it.set)?)))))
}

impl Unmet<'_> {
    fn cause(&self) -> String {
        format!("no flow set of bridge `{}` has a {}", self.bridge, self.need)
    }

    fn mend(&self) -> String {
        format!("define it under `{}`", key_of(self.need))
    }

    fn refusal(&self, set: &FlowSet) -> ConfigError {
        let error = ConfigError::new(self.cause()).suggest(self.mend());
        let flow = set.flows().iter().find(|it| Need::of_actions(&it.actions).contains(&self.need));
        let error = match flow {
            Some(flow) => error.in_item(flow).in_key("flows"),
            None => error.in_key("groups"),
        };
        error.in_object(Kind::FlowSet, self.set)
    }

    /// In words for a list of problems.
    pub(crate) fn describe(&self) -> String {
        let (set, cause, mend) = (self.set, self.cause(), self.mend());
        format!(
            "{cause}, which flow set `{set}` uses: a restart of the switch would lose it; {mend}"
        )
    }
}
