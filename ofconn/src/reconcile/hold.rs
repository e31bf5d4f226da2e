//! Works around rejected flows: their objects keep their last good flows, and all others proceed.
//!
//! Nothing is remembered of why. The next change to the bridge tries the held objects again, so one
//! whose cause has gone away needs no prompting of its own.

use std::collections::{BTreeMap, BTreeSet};

use flowsnap_compile::{FlowTable, Origin};
use flowsnap_engine::ObjectId;
use flowsnap_flow::{Flow, FlowKey};

use super::definitions::Owned;
use super::edits::{Edit, Have};
use crate::RejectedFlow;

/// A switch may reject a whole table, flow by flow.
const MOST_NAMED: usize = 100;

/// The keys under which a bridge has something else than its confirmed table says.
pub(super) type Kept = BTreeMap<FlowKey, KeptFlow>;

#[derive(Debug)]
pub(super) struct KeptFlow {
    pub(super) flow: Option<Flow>,
    origins: Vec<Origin>,
}

/// What to send for one edit.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step<'a> {
    Put(&'a Flow),
    Remove,
    Leave,
}

/// What is held back during one update.
pub(super) struct Hold<'a> {
    /// `None` until the bridge has confirmed a table in this run.
    old: Option<&'a FlowTable>,
    kept: &'a Kept,
    new: &'a FlowTable,
    rejected: BTreeMap<&'a Flow, String>,
    rejected_definitions: Vec<RejectedFlow>,
    origins: BTreeSet<&'a Origin>,
}

impl<'a> Hold<'a> {
    pub(super) fn new(old: Option<&'a FlowTable>, kept: &'a Kept, new: &'a FlowTable) -> Self {
        Self {
            old,
            kept,
            new,
            rejected: BTreeMap::new(),
            rejected_definitions: Vec::new(),
            origins: BTreeSet::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.origins.is_empty()
    }

    pub(super) fn holds(&self, origin: &Origin) -> bool {
        self.origins.contains(origin)
    }

    /// Holds the object whose group or meter was rejected.
    pub(super) fn reject_definition(&mut self, (definition, origin): &'a Owned, reason: String) {
        self.origins.insert(origin);
        let (flow, origin) = (definition.to_string(), origin.to_string());
        self.rejected_definitions.push(RejectedFlow { flow, origin, reason });
    }

    pub(super) fn reject(&mut self, flow: &'a Flow, reason: String) {
        self.origins.extend(self.origins_of(&flow.key));
        self.rejected.insert(flow, reason);
    }

    fn origins_of(&self, key: &FlowKey) -> Vec<&'a Origin> {
        match (self.new.get(key), self.kept.get(key)) {
            (Some(_), _) => self.new.origins(key).collect(),
            (None, Some(kept)) => kept.origins.iter().collect(),
            (None, None) => self.old.iter().flat_map(|old| old.origins(key)).collect(),
        }
    }

    /// The edit's key, if only held objects ask for it.
    fn held_key(&self, edit: &Edit<'_>) -> Option<FlowKey> {
        let key = (!self.is_empty()).then(|| edit.key())??;
        let held = match self.origins_of(&key).as_slice() {
            // What an earlier run left has no known owner, and may be a held object's last good flow.
            [] => self.old.is_none() || self.kept.contains_key(&key),
            origins => origins.iter().all(|origin| self.origins.contains(origin)),
        };
        held.then_some(key)
    }

    pub(super) fn step(&self, edit: &Edit<'a>) -> Step<'a> {
        let Some(key) = self.held_key(edit) else {
            return edit.want.map_or(Step::Remove, Step::Put);
        };
        let last_good = match (self.kept.get(&key), self.old) {
            (Some(kept), _) => kept.flow.as_ref(),
            (None, Some(old)) => old.get(&key).map(|flow| &**flow),
            (None, None) => return Step::Leave,
        };
        match (last_good, &edit.have) {
            (Some(flow), have) if have.is(flow) || self.rejected.contains_key(flow) => Step::Leave,
            (Some(flow), _) => Step::Put(flow),
            (None, Have::Nothing(_)) => Step::Leave,
            (None, _) => Step::Remove,
        }
    }

    /// Where the bridge differs from the new table once every step is taken.
    pub(super) fn kept_after(&self, edits: &[Edit<'a>]) -> Kept {
        let kept = |edit: &Edit<'a>| {
            let key = self.held_key(edit)?;
            let flow = match self.step(edit) {
                Step::Put(flow) => Some(flow.clone()),
                Step::Remove => None,
                Step::Leave => edit.have.to_flow(),
            };
            let origins = self.origins_of(&key).into_iter().cloned().collect();
            (flow.as_ref() != edit.want).then_some((key, KeptFlow { flow, origins }))
        };
        edits.iter().filter_map(kept).collect()
    }

    pub(super) fn objects(&self) -> Vec<ObjectId> {
        let objects = self.origins.iter().filter_map(|origin| origin.object());
        objects.map(|(kind, name)| (kind, name.clone())).collect()
    }

    pub(super) fn rejections(&self) -> Vec<RejectedFlow> {
        let describe = |(flow, reason): (&&Flow, &String)| {
            let origins = self.origins_of(&flow.key).into_iter().take(3).map(Origin::to_string);
            let origin = Vec::from_iter(origins).join(" and ");
            RejectedFlow { flow: flow.to_string(), origin, reason: reason.clone() }
        };
        let definitions = self.rejected_definitions.iter().cloned();
        definitions.chain(self.rejected.iter().map(describe)).take(MOST_NAMED).collect()
    }
}
