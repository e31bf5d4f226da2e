//! The flows whose matches have one hash, by falling priority. That is nearly always one flow.

use std::ops::Deref;
use std::sync::Arc;
use std::{mem, slice};

use flowsnap_flow::{Flow, FlowKey, Key};

#[derive(Clone, Default)]
pub(super) enum Chain {
    #[default]
    Empty,
    One(Arc<Flow>),
    Many(Arc<Vec<Arc<Flow>>>),
}

impl Deref for Chain {
    type Target = [Arc<Flow>];

    #[inline(always)]
    fn deref(&self) -> &[Arc<Flow>] {
        match self {
            Self::Empty => &[],
            Self::One(flow) => slice::from_ref(flow),
            Self::Many(flows) => flows,
        }
    }
}

impl Chain {
    /// Adds a flow, and returns the one that it replaces.
    pub(super) fn insert(&mut self, flow: Arc<Flow>) -> Option<Arc<Flow>> {
        match (self.place(&flow.key), &mut *self) {
            (_, Self::Empty) => *self = Self::One(flow),
            (Ok(_), Self::One(old)) => return Some(mem::replace(old, flow)),
            (Ok(index), Self::Many(all)) => {
                return Some(mem::replace(&mut Arc::make_mut(all)[index], flow));
            }
            (Err(index), Self::One(other)) => {
                let mut both = vec![Arc::clone(other)];
                both.insert(index, flow);
                *self = Self::Many(Arc::new(both));
            }
            (Err(index), Self::Many(all)) => Arc::make_mut(all).insert(index, flow),
        }
        None
    }

    pub(super) fn remove(&mut self, key: &FlowKey) -> Option<Arc<Flow>> {
        let index = self.place(key).ok()?;
        match mem::take(self) {
            Self::Empty => None,
            Self::One(flow) => Some(flow),
            Self::Many(mut all) => {
                let flow = Arc::make_mut(&mut all).remove(index);
                *self = Self::Many(all);
                Some(flow)
            }
        }
    }

    /// The flows that `other` does not have as they are.
    pub(super) fn without(&self, other: &Self) -> impl Iterator<Item = &Arc<Flow>> {
        self.iter().filter(|&flow| !other.place(&flow.key).is_ok_and(|at| other[at] == *flow))
    }

    fn place(&self, key: &FlowKey) -> Result<usize, usize> {
        self.binary_search_by(|flow| {
            key.priority.cmp(&flow.key.priority).then_with(|| flow.key.matches.cmp(&key.matches))
        })
    }
}

/// `chain` from its first flow that matches `key`.
#[inline(always)]
pub(super) fn matching<'a>(chain: &'a [Arc<Flow>], key: &Key) -> Option<&'a [Arc<Flow>]> {
    chain.iter().position(|flow| flow.key.matches.matches(key)).map(|index| &chain[index..])
}
