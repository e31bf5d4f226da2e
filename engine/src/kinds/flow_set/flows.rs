//! The flows of a set, kept so that a version with one flow changed costs that flow.

use std::sync::{Arc, OnceLock};

use flowsnap_flow::{Flow, FlowKey, Need};

use crate::{Map, Set, SetChange};

#[derive(Debug, Clone, Default)]
pub(super) struct Flows {
    pub(super) all: Set<Arc<Flow>>,
    /// How often they use each group and meter, so that asking does not cost a look at each flow.
    pub(super) needs: Map<Need, usize>,
    /// Unset if no two of them have one key.
    may_have_twins: bool,
    /// Made when it is first asked for, which a change never does.
    list: Arc<OnceLock<Vec<Arc<Flow>>>>,
}

impl PartialEq for Flows {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

impl Eq for Flows {}

impl Flows {
    pub(super) fn list(&self) -> &[Arc<Flow>] {
        self.list.get_or_init(|| self.all.iter().cloned().collect())
    }

    /// Two flows with one key, which no valid set has.
    pub(super) fn twins(&self) -> Option<&[Arc<Flow>; 2]> {
        let list = if self.may_have_twins { self.list() } else { &[] };
        list.array_windows().find(|[one, other]| one.key == other.key)
    }

    /// Adds flows beside those that it has, whatever their keys.
    pub(super) fn extend(&mut self, flows: impl IntoIterator<Item = Flow>) {
        let mut flows = Vec::from_iter(flows.into_iter().map(Arc::new));
        flows.sort_unstable();
        flows.into_iter().for_each(|flow| self.insert(flow));
        let mut pairs = self.all.iter().zip(self.all.iter().skip(1));
        self.may_have_twins = pairs.any(|(one, other)| one.key == other.key);
    }

    /// Adds a flow in place of any with its key.
    pub(super) fn put(&mut self, flow: &Arc<Flow>) {
        self.remove_key(&flow.key);
        self.insert(Arc::clone(flow));
    }

    pub(super) fn remove_key(&mut self, key: &FlowKey) {
        Vec::from_iter(self.with_key(key).cloned()).iter().for_each(|flow| self.remove(flow));
    }

    pub(super) fn with_key(&self, key: &FlowKey) -> impl Iterator<Item = &Arc<Flow>> {
        let lowest = Arc::new(Flow::new(key.clone(), []));
        self.all.range(lowest..).take_while(move |flow| flow.key == *key)
    }

    /// Flows equal to `target` that share all they can with these.
    pub(super) fn edited_into(&self, target: &Self) -> Self {
        let mut edited = Self { may_have_twins: target.may_have_twins, ..self.clone() };
        for change in self.all.diff(&target.all) {
            match change {
                SetChange::Added(flow) => edited.insert(Arc::clone(flow)),
                SetChange::Removed(flow) => edited.remove(flow),
            }
        }
        edited
    }

    fn insert(&mut self, flow: Arc<Flow>) {
        let needs = Need::of_actions(&flow.actions);
        if self.all.insert(flow) {
            needs.into_iter().for_each(|need| *self.needs.get_or_default(need) += 1);
        }
        self.forget_list();
    }

    /// `flow` must be one of them.
    fn remove(&mut self, flow: &Arc<Flow>) {
        self.all.remove(flow);
        for need in Need::of_actions(&flow.actions) {
            let others = self.needs.get(&need).filter(|uses| **uses > 1).map(|uses| uses - 1);
            self.needs.set(&need, others);
        }
        self.forget_list();
    }

    fn forget_list(&mut self) {
        match Arc::get_mut(&mut self.list) {
            Some(list) => drop(list.take()),
            None => self.list = Arc::default(),
        }
    }
}
