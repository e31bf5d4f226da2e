//! The flows of a table that have one mask.

use std::sync::Arc;

use flowsnap_flow::{Field, Flow, FlowKey, Key, Match, Term};
use smallvec::SmallVec;

use super::prefix_trie::{PrefixTrie, top_bits};
use super::prefixes::Lengths;
use crate::translate::hash_trie::HashTrie;

/// The lookup stage that holds the IP addresses.
const NETWORK_STAGE: usize = 2;
const SEED: u64 = 0x243f_6a88_85a3_08d3;

#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// A mask, as the bits of each word that has any.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape(SmallVec<[Probe; 4]>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Probe {
    word: u8,
    /// Whether it is the last of its lookup stage.
    ends_stage: bool,
    /// Whether it is the first of the stage that holds the IP addresses.
    starts_network: bool,
    mask: u64,
}

impl Shape {
    fn of(matches: &Match) -> Self {
        let stage = |term: &Term| Key::STAGE_ENDS.partition_point(|&end| end <= term.word());
        let stages = matches.terms().chunk_by(|a, b| stage(a) == stage(b));
        let probes = stages.flat_map(|terms| {
            terms.iter().enumerate().map(|(index, term)| Probe {
                word: term.word() as u8,
                ends_stage: index + 1 == terms.len(),
                starts_network: index == 0 && stage(term) == NETWORK_STAGE,
                mask: term.mask(),
            })
        });
        Self(probes.collect())
    }

    pub(super) fn fits(&self, matches: &Match) -> bool {
        let theirs = matches.terms().iter().map(|term| (term.word(), term.mask()));
        self.0.iter().map(|probe| (probe.word.into(), probe.mask)).eq(theirs)
    }
}

/// Flows whose matches have one hash, which is nearly always one match, by falling priority.
type Chain = SmallVec<[Arc<Flow>; 1]>;

#[derive(Clone)]
pub(super) struct Subtable {
    pub(super) shape: Shape,
    pub(super) lengths: Lengths,
    pub(super) top_priority: u16,
    /// How many probes come before the last stage.
    early: usize,
    /// For each stage but the last, how many flows have each hash of the words so far.
    stages: [HashTrie<u32>; 3],
    flows: HashTrie<Chain>,
    /// The mask of the source and destination ports, as `ports` aligns them.
    port_mask: u128,
    ports: PrefixTrie,
    priorities: PrefixTrie,
}

fn ports(read: impl Fn(Field) -> u128) -> u128 {
    read(Field::TcpSrc) << 112 | read(Field::TcpDst) << 96
}

impl Subtable {
    pub(super) fn new(matches: &Match) -> Self {
        let shape = Shape::of(matches);
        let before_last = shape.0.iter().rev().skip(1).skip_while(|probe| !probe.ends_stage);
        Self {
            early: before_last.count(),
            shape,
            lengths: Lengths::of(matches),
            top_priority: 0,
            stages: Default::default(),
            flows: HashTrie::Empty,
            port_mask: ports(|field| matches.get(field).mask),
            ports: PrefixTrie::default(),
            priorities: PrefixTrie::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self.flows, HashTrie::Empty)
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = &Arc<Flow>> {
        self.flows.values().flatten()
    }

    /// The hashes at the end of each early stage, and the whole match's.
    fn hashes(&self, matches: &Match) -> (SmallVec<[u64; 3]>, u64) {
        let (mut early, mut hash) = (SmallVec::new(), SEED);
        for (index, (probe, term)) in self.shape.0.iter().zip(matches.terms()).enumerate() {
            hash = mix(hash, term.value());
            early.extend((probe.ends_stage && index < self.early).then_some(hash));
        }
        (early, hash)
    }

    fn port_length(&self) -> u8 {
        (128 - self.port_mask.trailing_zeros()) as u8
    }

    pub(super) fn get(&self, key: &FlowKey) -> Option<&Arc<Flow>> {
        let chain = self.flows.get(self.hashes(&key.matches).1)?;
        place(chain, key).ok().map(|index| &chain[index])
    }

    /// Adds a flow, and returns the one that it replaces.
    pub(super) fn insert(&mut self, flow: &Arc<Flow>) -> Option<Arc<Flow>> {
        let FlowKey { priority, matches, .. } = &flow.key;
        let (early, hash) = self.hashes(matches);
        let chain = self.flows.get_or_insert(hash, Chain::new);
        match place(chain, &flow.key) {
            Ok(index) => return Some(std::mem::replace(&mut chain[index], Arc::clone(flow))),
            Err(index) => chain.insert(index, Arc::clone(flow)),
        }
        for (stage, hash) in self.stages.iter_mut().zip(early) {
            *stage.get_or_insert(hash, || 0) += 1;
        }
        if self.port_mask != 0 {
            self.ports.insert(ports(|field| matches.get(field).value), self.port_length());
        }
        self.priorities.insert(u128::from(*priority) << 112, 16);
        self.top_priority = self.top_priority.max(*priority);
        None
    }

    pub(super) fn remove(&mut self, key: &FlowKey) -> Option<Arc<Flow>> {
        let (early, hash) = self.hashes(&key.matches);
        let chain = self.flows.get_mut(hash)?;
        let flow = chain.remove(place(chain, key).ok()?);
        if chain.is_empty() {
            self.flows.remove(hash);
        }
        for (stage, hash) in self.stages.iter_mut().zip(early) {
            match stage.get_mut(hash) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(stage.remove(hash)),
            }
        }
        if self.port_mask != 0 {
            self.ports.remove(ports(|field| key.matches.get(field).value), self.port_length());
        }
        self.priorities.remove(u128::from(key.priority) << 112, 16);
        self.top_priority = self.priorities.last().map_or(0, |top| (top >> 112) as u16);
        Some(flow)
    }

    /// The matching flow of the highest priority, followed by others that may match.
    ///
    /// `mask` gets the bits that the answer depends on. `ruled_out` is asked before the addresses
    /// are read, and may settle a miss on fewer bits.
    #[inline(always)]
    pub(super) fn find(
        &self,
        key: &Key,
        mask: &mut Key,
        mut ruled_out: impl FnMut(&mut Key) -> bool,
    ) -> Option<&[Arc<Flow>]> {
        let (early, last) = self.shape.0.split_at(self.early);
        let (mut hash, mut stage) = (SEED, 0);
        for probe in early {
            if probe.starts_network && self.lengths.any() && ruled_out(mask) {
                return None;
            }
            hash = mix(hash, key.words()[usize::from(probe.word)] & probe.mask);
            mask.words_mut()[usize::from(probe.word)] |= probe.mask;
            if probe.ends_stage {
                self.stages[stage].get(hash)?;
                stage += 1;
            }
        }
        if self.lengths.any() && last[0].starts_network && ruled_out(mask) {
            return None;
        }
        for probe in last {
            hash = mix(hash, key.words()[usize::from(probe.word)] & probe.mask);
        }
        let found = self.flows.get(hash).and_then(|chain| matching(chain, key));
        if found.is_some() || self.port_mask == 0 || !self.ports_rule_out(key, mask) {
            last.iter().for_each(|probe| mask.words_mut()[usize::from(probe.word)] |= probe.mask);
        }
        found
    }

    /// Whether no flow has the packet's ports; if so, `mask` gets the bits that show it.
    fn ports_rule_out(&self, key: &Key, mask: &mut Key) -> bool {
        let found = self.ports.find(ports(|field| key.get(field)) & self.port_mask);
        if found.has_length(self.port_length()) {
            return false;
        }
        let proof = self.port_mask & top_bits(found.examined);
        mask.set_masked(Field::TcpSrc, u128::MAX, proof >> 112);
        mask.set_masked(Field::TcpDst, u128::MAX, proof >> 96);
        true
    }
}

/// `chain` from its first flow that matches `key`.
#[inline]
pub(super) fn matching<'a>(chain: &'a [Arc<Flow>], key: &Key) -> Option<&'a [Arc<Flow>]> {
    chain.iter().position(|flow| flow.key.matches.matches(key)).map(|index| &chain[index..])
}

fn place(chain: &Chain, key: &FlowKey) -> Result<usize, usize> {
    chain.binary_search_by(|flow| {
        key.priority.cmp(&flow.key.priority).then_with(|| flow.key.matches.cmp(&key.matches))
    })
}
