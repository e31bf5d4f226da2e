//! What the flow sets of each bridge add up to.
//!
//! These sums are kept up by the differences between a set's versions, and show at once that all is
//! well. Only when they do not are the sets themselves searched, to say what is wrong and where.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use flowsnap_flow::{Flow, FlowKey, Need};
use foldhash::HashMap;

use super::action_set::{Place, Route};
use super::{FlowSet, flow_changes, needs};
use crate::{Name, SetChange};

#[derive(Debug, Default)]
pub(crate) struct FlowIndex(HashMap<Name, Sums>);

/// How many times each thing occurs in the flow sets of one bridge.
#[derive(Debug, Default)]
pub(super) struct Sums {
    sets: usize,
    flows: Counts<Arc<Flow>>,
    keys: Counts<FlowKey>,
    defined: Counts<Need>,
    pub(super) routes: Counts<Route>,
    /// How many of the routes fill the action set.
    pub(super) fillers: usize,
}

type Counts<K> = HashMap<K, usize>;

fn step(count: &mut usize, comes: bool) {
    *count = if comes { *count + 1 } else { *count - 1 };
}

fn count<K: Hash + Eq>(counts: &mut Counts<K>, key: K, comes: bool) {
    match counts.entry(key) {
        Entry::Occupied(last) if !comes && *last.get() == 1 => drop(last.remove()),
        entry => step(entry.or_default(), comes),
    }
}

impl FlowIndex {
    /// Takes in that a set has changed from `old` to `new`.
    pub(crate) fn follow(&mut self, old: Option<&FlowSet>, new: Option<&FlowSet>) {
        for (set, change) in flow_changes(old, new) {
            let sums = self.0.entry(set.bridge.clone()).or_default();
            match change {
                SetChange::Added(flow) => sums.count_flow(flow, true),
                SetChange::Removed(flow) => sums.count_flow(flow, false),
            }
        }
        if FlowSet::define_alike(old, new) && old.is_some() == new.is_some() {
            return;
        }
        for (set, comes) in [(new, true), (old, false)] {
            let Some(set) = set else { continue };
            let sums = self.0.entry(set.bridge.clone()).or_default();
            sums.count_set(set, comes);
            if sums.sets == 0 {
                self.0.remove(&set.bridge);
            }
        }
    }

    pub(super) fn of(&self, bridge: &Name) -> Option<&Sums> {
        self.0.get(bridge)
    }

    pub(super) fn defines(&self, bridge: &Name, need: Need) -> bool {
        self.of(bridge).is_some_and(|sums| sums.defined.contains_key(&need))
    }
}

impl Sums {
    /// Whether two different flows have one key.
    pub(super) fn has_clash(&self) -> bool {
        self.flows.len() != self.keys.len()
    }

    fn count_flow(&mut self, flow: &Arc<Flow>, comes: bool) {
        count(&mut self.flows, Arc::clone(flow), comes);
        count(&mut self.keys, flow.key.clone(), comes);
        self.count_route(Route::of(Place::Table(flow.key.table), &flow.actions), comes);
    }

    fn count_set(&mut self, set: &FlowSet, comes: bool) {
        step(&mut self.sets, comes);
        needs::defined(set).for_each(|id| count(&mut self.defined, id, comes));
        for group in &set.groups {
            for bucket in &group.buckets {
                self.count_route(Route::of(Place::Group(group.id), &bucket.actions), comes);
            }
        }
    }

    fn count_route(&mut self, route: Route, comes: bool) {
        if route.fills() {
            step(&mut self.fillers, comes);
        }
        count(&mut self.routes, route, comes);
    }
}
