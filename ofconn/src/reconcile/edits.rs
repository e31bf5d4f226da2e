//! The differences between what a bridge has and what it should have.

use std::collections::{BTreeSet, HashMap};

use flowsnap_compile::{FlowChange, FlowTable};
use flowsnap_flow::{Action, Flow, FlowKey};

use super::hold::Kept;
use crate::openflow::{Dump, Entry, FlowClass, stored_key};

/// What the bridge has under one key.
#[derive(Debug)]
pub(super) enum Have<'a> {
    Nothing(&'a FlowKey),
    Flow(&'a Flow),
    Dumped(Box<Entry<'a>>),
}

impl Have<'_> {
    pub(super) fn is(&self, flow: &Flow) -> bool {
        match self {
            Self::Nothing(_) => false,
            Self::Flow(have) => *have == flow,
            Self::Dumped(entry) => entry.equals(flow, &mut Vec::new()),
        }
    }

    pub(super) fn to_flow(&self) -> Option<Flow> {
        match self {
            Self::Nothing(_) => None,
            Self::Flow(flow) => Some((*flow).clone()),
            Self::Dumped(entry) => entry.flow(),
        }
    }
}

/// One key under which the bridge has something else than it should.
#[derive(Debug)]
pub(super) struct Edit<'a> {
    pub(super) have: Have<'a>,
    pub(super) want: Option<&'a Flow>,
}

impl<'a> Edit<'a> {
    fn between(have: Option<&'a Flow>, want: Option<&'a Flow>) -> Option<Self> {
        let key = &have.or(want)?.key;
        (have != want).then(|| Self { have: have.map_or(Have::Nothing(key), Have::Flow), want })
    }

    /// `None` for a stranger's flow whose match we cannot read.
    pub(super) fn key(&self) -> Option<FlowKey> {
        match (self.want, &self.have) {
            (Some(flow), _) | (_, &Have::Flow(flow)) => Some(flow.key.clone()),
            (_, Have::Dumped(entry)) => entry.key(),
            (_, &Have::Nothing(key)) => Some(key.clone()),
        }
    }
}

/// From a bridge that has `old`, but for what is `kept`, to `new`. Costs what changed.
pub(super) fn since<'a>(old: &'a FlowTable, kept: &'a Kept, new: &'a FlowTable) -> Vec<Edit<'a>> {
    let changed = new.changes_since(old).filter_map(|change| {
        let (FlowChange::Put(flow) | FlowChange::Remove(flow)) = change;
        match change {
            _ if kept.contains_key(&flow.key) => None,
            FlowChange::Put(_) => Edit::between(old.get(&flow.key).map(|old| &**old), Some(flow)),
            FlowChange::Remove(_) => Edit::between(Some(flow), None),
        }
    });
    let retried = kept.iter().filter_map(|(key, kept)| {
        Edit::between(kept.flow.as_ref(), new.get(key).map(|flow| &**flow))
    });
    changed.chain(retried).collect()
}

/// From `dump` to `new`. Flows of the `learned` classes are the switch's own work, and stay.
pub(super) fn from_dump<'a>(
    dump: &'a Dump,
    kept: &'a Kept,
    new: &'a FlowTable,
    learned: &BTreeSet<FlowClass>,
) -> Vec<Edit<'a>> {
    let stray = |entry| Edit { have: Have::Dumped(Box::new(entry)), want: None };
    let mut strays = Vec::new();
    let mut dumped = HashMap::with_capacity(dump.len());
    for entry in dump.entries() {
        // Two flows can be listed under one key, since the switch's spelling of VLANs is lossy.
        strays.extend(entry.key().map_or(Some(entry), |key| dumped.insert(key, entry)));
    }
    let (mut edits, mut scratch) = (Vec::new(), Vec::new());
    for flow in new.iter() {
        let found = match dumped.is_empty() {
            true => None,
            false => dumped.remove(&flow.key).or_else(|| dumped.remove(&stored_key(&flow.key)?)),
        };
        let have = match found {
            Some(entry) if entry.equals(flow, &mut scratch) => continue,
            Some(entry) => Have::Dumped(Box::new(entry)),
            None => Have::Nothing(&flow.key),
        };
        edits.push(Edit { have, want: Some(flow) });
    }
    // Neither side has these, but they come back if their object is still held.
    let lost = kept.keys().filter(|key| new.get(key).is_none() && !dumped.contains_key(key));
    edits.extend(lost.map(|key| Edit { have: Have::Nothing(key), want: None }));
    strays.extend(dumped.into_values());
    // Deletions go first: a lossy one might hit a flow that is added.
    let strays = strays.into_iter().filter(|entry| !learned.contains(&entry.class));
    edits.splice(..0, strays.map(stray));
    edits
}

/// The classes of the flows that `actions` teach the switch.
pub(super) fn collect_learned(actions: &[Action], classes: &mut BTreeSet<FlowClass>) {
    for action in actions {
        if let Action::Learn(learn) = action {
            let (table, priority, cookie) = (learn.table, learn.priority, learn.cookie);
            classes.insert(FlowClass { table, priority, cookie });
        }
        collect_learned(action.nested(), classes);
    }
}
