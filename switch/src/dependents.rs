//! Finds the cached flows that a change to the datapath can affect.
//!
//! A changed flow affects a megaflow if some packet inside the megaflow's mask could match it at one
//! of the megaflow's lookups, with a priority that could have won. So the two must agree on the bits
//! that both fix. Which bits those are depends on the flow's *shape*, the bits that it matches on.
//! Each table therefore has an index of its lookups for each shape that has changed there.
//!
//! Cost: a changed flow takes a probe for each way in which masks overlap its shape, and then a step
//! for each megaflow found. A megaflow is indexed only when a change comes, once for each shape.
//!
//! Threading: only the installer uses this, so handlers pay nothing for it.

use std::hash::{BuildHasher, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;

use flowsnap_flow::{FlowKey, TableId, Term};
use flowsnap_xlate::{BridgeId, Difference, Lookup, Subject, differences};
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::cache::{self, Entry};
use crate::megaflow::Megaflow;
use crate::switch::Loaded;

/// The most indexes of one table. A further shape outdates all its readers and starts afresh, which
/// bounds both the memory and the time of a change.
const MAX_SHAPES: usize = 32;

type Cached = Arc<Entry<Megaflow>>;
/// A megaflow's place in the list of all.
type Place = u32;
/// Some bits of each word of a shape.
type Bits = SmallVec<[u64; 6]>;

#[derive(Default)]
pub(crate) struct Dependents {
    flows: Vec<Cached>,
    /// How many of `flows` are in the maps below.
    listed: usize,
    subjects: HashMap<Subject, Vec<Place>>,
    tables: HashMap<(BridgeId, TableId), Readers>,
    /// Counts changes, so that a long list is not gone through for each flow of one.
    round: u64,
}

/// The lookups in one table.
#[derive(Default)]
struct Readers {
    lookups: Vec<(Place, Lookup)>,
    indexes: Vec<Index>,
    /// The last round that affected them all.
    all_found_in: u64,
}

/// A table's lookups, by what they fix of the bits of one shape.
#[derive(Default)]
struct Index {
    shape: Vec<(usize, u64)>,
    /// How many of the table's lookups it has.
    len: usize,
    /// Each choice of the shape's bits that some lookup fixes.
    overlaps: HashSet<Bits>,
    /// By a hash of those bits and their values. A collision only outdates a flow needlessly.
    buckets: HashMap<u64, Bucket>,
}

#[derive(Default)]
struct Bucket {
    /// Each megaflow, with the lowest priority that can affect it.
    readers: SmallVec<[(Place, u16); 2]>,
    /// The last round that went through it, and the highest priority with which it did.
    searched: (u64, u16),
}

impl cache::Dependents<Loaded> for Dependents {
    fn extend(&mut self, entries: Vec<Cached>) {
        self.flows.extend(entries);
    }

    fn affected(&mut self, old: &Loaded, new: &Loaded, mut found: impl FnMut(&Cached)) {
        if self.flows.is_empty() {
            return;
        }
        self.list_newcomers();
        self.round += 1;
        let Self { flows, subjects, tables, round, .. } = self;
        let mut found = |place: Place| found(&flows[place as usize]);
        let mut seen = HashSet::default();
        differences(&old.datapath, &new.datapath, &mut |difference| match difference {
            Difference::Subject(subject) => {
                let places = subjects.get(&subject).filter(|_| seen.insert(subject));
                places.into_iter().flatten().copied().for_each(&mut found);
            }
            Difference::Flow(bridge, key) => {
                if let Some(readers) = tables.get_mut(&(bridge, key.table)) {
                    readers.reached_by(key, flows, *round, &mut found);
                }
            }
            Difference::Ties(bridge, table, priorities) => {
                if let Some(readers) = tables.get(&(bridge, table)) {
                    readers.decided_at(&priorities).for_each(&mut found);
                }
            }
        });
    }

    fn tidy(&mut self, len: usize) {
        if self.flows.len() > 2 * len {
            let flows = self.flows.drain(..).filter(|entry| !entry.is_removed()).collect();
            *self = Self { flows, ..Self::default() };
        }
    }
}

impl Dependents {
    fn list_newcomers(&mut self) {
        for (place, entry) in self.flows.iter().enumerate().skip(self.listed) {
            let (place, consulted) = (place as Place, &entry.flow.origin.consulted);
            for subject in consulted.subjects() {
                self.subjects.entry(*subject).or_default().push(place);
            }
            for lookup in consulted.lookups() {
                let readers = self.tables.entry((lookup.bridge, lookup.table)).or_default();
                readers.lookups.push((place, lookup));
            }
        }
        self.listed = self.flows.len();
    }
}

impl Readers {
    fn reached_by(
        &mut self,
        key: &FlowKey,
        flows: &[Cached],
        round: u64,
        found: &mut impl FnMut(Place),
    ) {
        if self.all_found_in == round {
            return;
        }
        let shape = || key.matches.terms().iter().map(|term| (term.word(), term.mask()));
        let index = match self.indexes.iter().position(|it| it.shape.iter().copied().eq(shape())) {
            Some(place) => &mut self.indexes[place],
            None if self.indexes.len() < MAX_SHAPES => {
                self.indexes.push_mut(Index { shape: shape().collect(), ..Index::default() })
            }
            None => {
                self.indexes.clear();
                self.all_found_in = round;
                return self.lookups.iter().for_each(|(place, _)| found(*place));
            }
        };
        for (place, lookup) in &self.lookups[index.len..] {
            index.add(*place, lookup, &flows[*place as usize].flow);
        }
        index.search(key.matches.terms(), (round, key.priority), found);
    }

    fn decided_at(&self, priorities: &RangeInclusive<u16>) -> impl Iterator<Item = Place> {
        let within = |lookup: &Lookup| lookup.priority.is_none_or(|it| priorities.contains(&it));
        self.lookups.iter().filter(move |(_, lookup)| within(lookup)).map(|(place, _)| *place)
    }
}

impl Index {
    fn add(&mut self, place: Place, lookup: &Lookup, flow: &Megaflow) {
        let (consulted, mask) = (&flow.origin.consulted, flow.origin.translation.mask());
        let fixed = |&(word, bits): &(usize, u64)| {
            let (known, value) = consulted.known(lookup, mask, word);
            (known & bits, value)
        };
        let hash = hash(self.buckets.hasher(), self.shape.iter().map(fixed));
        let readers = &mut self.buckets.entry(hash).or_default().readers;
        readers.push((place, lookup.priority.unwrap_or(0)));
        self.overlaps.insert(self.shape.iter().map(|term| fixed(term).0).collect());
        self.len += 1;
    }

    fn search(&mut self, terms: &[Term], search: (u64, u16), found: &mut impl FnMut(Place)) {
        let (_, priority) = search;
        for overlap in &self.overlaps {
            let words = overlap.iter().zip(terms).map(|(bits, term)| (*bits, term.value()));
            let hash = hash(self.buckets.hasher(), words);
            if let Some(bucket) = self.buckets.get_mut(&hash).filter(|it| it.searched < search) {
                bucket.searched = search;
                let reached = bucket.readers.iter().filter(|(_, lowest)| priority >= *lowest);
                reached.for_each(|(place, _)| found(*place));
            }
        }
    }
}

/// A hash of some bits of each word, and of their values.
fn hash(hashing: &impl BuildHasher, words: impl Iterator<Item = (u64, u64)>) -> u64 {
    let mut hasher = hashing.build_hasher();
    for (bits, value) in words {
        hasher.write_u64(bits);
        hasher.write_u64(value & bits);
    }
    hasher.finish()
}
