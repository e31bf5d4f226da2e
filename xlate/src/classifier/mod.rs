//! One flow table: finds the flow of the highest priority that matches a packet, and the bits of
//! the packet that decided it.
//!
//! The plain way is to try every flow. Instead, flows with one mask share a hash table, a
//! *subtable*, and subtables are tried by falling top priority until none can do better. Every
//! bit that is read goes into the megaflow mask, so two more devices exist only to read fewer:
//! a subtable is probed in up to four *stages*, from metadata to transport, and a miss stops at
//! its stage; and *prefix tries* settle a miss on the leading bits of an address or port.
//!
//! Invariants: the shape depends only on the set of flows, never on the order of changes, so ties
//! fall the same way everywhere. Hash collisions cost time or mask bits, never a wrong answer.
//!
//! Cost: a lookup is linear in the subtables. A change copies the row of subtables and one path
//! in each of a few tries, and only those parts that a clone still shares.
//!
//! Threading: a lookup writes nothing but the caller's own mask and scratch space.

mod chain;
mod comparison;
mod conjunction;
mod consensus;
mod prefix_trie;
mod prefixes;
mod subtable;

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;

use flowsnap_flow::{Field, Flow, FlowKey, Key};
use smallvec::SmallVec;

pub(super) use comparison::compare;
pub(super) use conjunction::{Satisfied, Tally};
use prefixes::{Addresses, Prefixes};
use subtable::Subtable;

#[derive(Clone, Default)]
pub(super) struct Classifier {
    /// By falling top priority, then by mask. They lie side by side, as a lookup reads them.
    subtables: Arc<[Subtable]>,
    prefixes: Prefixes,
    /// A bit for each word of a key that a flow has ever matched on.
    words: u64,
}

/// The result of a lookup.
#[derive(Clone, Copy, Default)]
pub(super) struct Hit<'a> {
    pub(super) flow: Option<&'a Arc<Flow>>,
    /// The conjunction that led to the flow.
    pub(super) conjunction: Option<Satisfied>,
    /// Some conjunction was satisfied, but led to no flow.
    pub(super) met_dead_end: bool,
}

/// For each subtable whose best match is a clause: that flow, and the flows below it.
type Clauses<'a> = SmallVec<[&'a [Arc<Flow>]; 64]>;

fn beats(flow: &Flow, best: Option<&Arc<Flow>>) -> bool {
    best.is_none_or(|best| flow.key.priority > best.key.priority)
}

impl Classifier {
    fn position(&self, key: &FlowKey) -> Option<usize> {
        self.subtables.iter().position(|subtable| subtable.shape.fits(&key.matches))
    }

    #[inline]
    pub(super) fn words(&self) -> u64 {
        self.words
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = &Arc<Flow>> {
        self.subtables.iter().flat_map(|subtable| subtable.flows())
    }

    /// Adds a flow, and returns the one that it replaces.
    pub(super) fn insert(&mut self, flow: &Arc<Flow>) -> Option<Arc<Flow>> {
        let index = self.position(&flow.key).unwrap_or_else(|| {
            self.rearrange(|subtables| subtables.push(Subtable::new(&flow.key.matches)));
            flow.key.matches.terms().iter().for_each(|term| self.words |= 1 << term.word());
            self.subtables.len() - 1
        });
        let subtable = &mut Arc::make_mut(&mut self.subtables)[index];
        let moves = subtable.is_empty() || flow.key.priority > subtable.top_priority;
        let replaced = subtable.insert(flow);
        if replaced.is_none() {
            self.prefixes.insert(&flow.key.matches, subtable.lengths);
        }
        if moves {
            self.reposition(index);
        }
        replaced
    }

    pub(super) fn remove(&mut self, key: &FlowKey) -> Option<Arc<Flow>> {
        let index = self.position(key)?;
        let subtable = &mut Arc::make_mut(&mut self.subtables)[index];
        let flow = subtable.remove(key)?;
        self.prefixes.remove(&key.matches, subtable.lengths);
        if subtable.is_empty() {
            self.rearrange(|subtables| drop(subtables.remove(index)));
        } else if key.priority > subtable.top_priority {
            self.reposition(index);
        }
        Some(flow)
    }

    /// Makes a change to the number of subtables.
    fn rearrange(&mut self, change: impl FnOnce(&mut Vec<Subtable>)) {
        let mut subtables = Vec::with_capacity(self.subtables.len() + 1);
        subtables.extend(Arc::make_mut(&mut self.subtables).iter_mut().map(mem::take));
        change(&mut subtables);
        self.subtables = subtables.into();
    }

    /// Moves the one subtable that is out of order.
    fn reposition(&mut self, index: usize) {
        let subtables = Arc::make_mut(&mut self.subtables);
        let order = (Reverse(subtables[index].top_priority), &subtables[index].shape);
        let before = |other: &&Subtable| (Reverse(other.top_priority), &other.shape) < order;
        let place = subtables.iter().filter(before).count();
        if place < index {
            subtables[place..=index].rotate_right(1);
        } else {
            subtables[index..=place].rotate_left(1);
        }
    }

    /// Looks `key` up, and adds the bits that mattered to `mask`. `key` is left as it was.
    #[inline]
    pub(super) fn lookup(&self, key: &mut Key, mask: &mut Key, tally: &mut Tally) -> Hit<'_> {
        let mut clauses = Clauses::new();
        let best = self.scan(key, mask, |chain| clauses.push(chain));
        if clauses.is_empty() {
            return Hit { flow: best, ..Hit::default() };
        }
        self.conjoin(key, mask, tally, best, &mut clauses)
    }

    /// The best ordinary flow. Clause flows that might beat it go to `clause`.
    #[inline(always)]
    fn scan<'a>(
        &'a self,
        key: &Key,
        mask: &mut Key,
        mut clause: impl FnMut(&'a [Arc<Flow>]),
    ) -> Option<&'a Arc<Flow>> {
        let mut addresses = Addresses::new(&self.prefixes);
        let (mut best, mut to_beat) = (None, -1);
        for subtable in self.subtables.iter() {
            if i32::from(subtable.top_priority) <= to_beat {
                break;
            }

            let Some(chain @ [flow, ..]) = subtable.find(key, mask, &mut addresses) else {
                continue;
            };
            if i32::from(flow.key.priority) <= to_beat {
                continue;
            }
            if flow.is_clause() {
                clause(chain);
            } else {
                (best, to_beat) = (Some(flow), flow.key.priority.into());
            }
        }
        best
    }

    /// Tries the matching clause flows, one priority at a time, while they beat `best`.
    #[inline(never)]
    fn conjoin<'a>(
        &'a self,
        key: &mut Key,
        mask: &mut Key,
        tally: &mut Tally,
        mut best: Option<&'a Arc<Flow>>,
        clauses: &mut Clauses<'a>,
    ) -> Hit<'a> {
        let mut met_dead_end = false;
        loop {
            clauses.retain(|chain| chain.first().is_some_and(|flow| beats(flow, best)));
            let Some(priority) = clauses.iter().map(|chain| chain[0].key.priority).max() else {
                return Hit { flow: best, conjunction: None, met_dead_end };
            };
            let level = || {
                clauses.iter().map(|chain| &*chain[0]).filter(|flow| flow.key.priority == priority)
            };
            tally.restart(level().count());
            for id in level().filter_map(|flow| tally.add(flow)) {
                let outer = key.get(Field::ConjId);
                key.set(Field::ConjId, id);
                let flow = self.scan(key, mask, |_| {});
                key.set(Field::ConjId, outer);
                if flow.is_some() {
                    return Hit {
                        flow,
                        conjunction: Some(Satisfied { id, priority }),
                        met_dead_end,
                    };
                }
                met_dead_end = true;
            }
            // These clauses led nowhere, which uncovers the flows with their matches below them.
            for chain in clauses.iter_mut().filter(|chain| chain[0].key.priority == priority) {
                *chain = chain::matching(&chain[1..], key).unwrap_or_default();
                if let Some(flow) =
                    chain.first().filter(|flow| !flow.is_clause() && beats(flow, best))
                {
                    best = Some(flow);
                }
            }
        }
    }

    /// The clause flows through which `key` satisfied a conjunction.
    pub(super) fn clauses(&self, key: &Key, conjunction: Satisfied) -> Vec<&Arc<Flow>> {
        let (mut mask, mut addresses) = (Key::ZERO, Addresses::new(&self.prefixes));
        let chains =
            self.subtables.iter().filter_map(|table| table.find(key, &mut mask, &mut addresses));
        let mut flows: Vec<_> =
            chains.flatten().filter(|flow| flow.key.matches.matches(key)).collect();
        flows.retain(|flow| conjunction.clause_of(flow).is_some());
        flows.sort_by_key(|flow| conjunction.clause_of(flow));
        flows
    }
}
