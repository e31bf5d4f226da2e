//! The flows of a table that have one mask.

use std::sync::Arc;

use flowsnap_flow::{Field, Flow, FlowKey, Key, Match, Term};
use smallvec::SmallVec;

use super::prefix_trie::{PrefixTrie, top_bits};
use super::prefixes::{Addresses, Lengths};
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
pub(super) struct Shape(SmallVec<[Probe; 5]>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Probe {
    word: u8,
    mask: u64,
}

/// The probes of one lookup stage.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u8,
    end: u8,
    /// Whether they include an IP address under a prefix mask.
    has_prefixes: bool,
    /// A bit for the low byte of each hash that the stage has ever held. Most misses end here,
    /// without a further load; a stale bit only costs that load.
    filter: [u64; 4],
}

impl Span {
    fn remember(&mut self, hash: u64) {
        self.filter[hash as usize / 64 % 4] |= 1 << (hash % 64);
    }

    #[inline(always)]
    fn may_hold(&self, hash: u64) -> bool {
        self.filter[hash as usize / 64 % 4] >> (hash % 64) & 1 != 0
    }
}

/// A lookup stage before the last.
#[derive(Clone)]
struct Stage {
    span: Span,
    /// How many flows have each hash of the words up to here.
    hashes: HashTrie<u32>,
}

impl Shape {
    fn of(matches: &Match) -> Self {
        let probe = |term: &Term| Probe { word: term.word() as u8, mask: term.mask() };
        Self(matches.terms().iter().map(probe).collect())
    }

    /// The stages that have any probes.
    fn spans(&self, lengths: Lengths) -> impl Iterator<Item = Span> {
        let mut start = 0;
        let spans = Key::STAGE_ENDS.into_iter().enumerate().map(move |(stage, limit)| {
            let end = self.0.partition_point(|probe| usize::from(probe.word) < limit) as u8;
            let has_prefixes = stage == NETWORK_STAGE && lengths.any();
            Span { start: std::mem::replace(&mut start, end), end, has_prefixes, filter: [0; 4] }
        });
        spans.filter(|span| span.start < span.end)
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
    stages: SmallVec<[Stage; 3]>,
    last: Span,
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
        let (shape, lengths) = (Shape::of(matches), Lengths::of(matches));
        let mut stages: SmallVec<[Stage; 3]> =
            shape.spans(lengths).map(|span| Stage { span, hashes: HashTrie::Empty }).collect();
        Self {
            last: stages.pop().map_or_else(Span::default, |stage| stage.span),
            stages,
            shape,
            lengths,
            top_priority: 0,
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
        let hash = |terms: &[Term]| terms.iter().fold(SEED, |hash, term| mix(hash, term.value()));
        let early = |stage: &Stage| hash(&matches.terms()[..stage.span.end.into()]);
        (self.stages.iter().map(early).collect(), hash(matches.terms()))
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
            *stage.hashes.get_or_insert(hash, || 0) += 1;
            stage.span.remember(hash);
        }
        self.last.remember(hash);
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
            match stage.hashes.get_mut(hash) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(stage.hashes.remove(hash)),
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
    /// `mask` gets the bits that the answer depends on. `addresses` may settle a miss on fewer.
    #[inline(always)]
    pub(super) fn find(
        &self,
        key: &Key,
        mask: &mut Key,
        addresses: &mut Addresses<'_>,
    ) -> Option<&[Arc<Flow>]> {
        let mut hash = SEED;
        for stage in &self.stages {
            let is_missed = |hash| stage.hashes.get(hash).is_none();
            let missed = self.probe(&stage.span, &mut hash, key, mask, addresses, is_missed)?;
            self.mark(&stage.span, mask);
            if missed {
                return None;
            }
        }
        let mut found = None;
        let is_missed = |hash| {
            found = self.flows.get(hash).and_then(|chain| matching(chain, key));
            found.is_none()
        };
        let missed = self.probe(&self.last, &mut hash, key, mask, addresses, is_missed)?;
        if !(missed && self.port_mask != 0 && self.ports_rule_out(key, mask)) {
            self.mark(&self.last, mask);
        }
        found
    }

    /// Hashes one stage's words and says whether that missed. `None` is a miss that a prefix trie
    /// has already accounted for in `mask`.
    #[inline(always)]
    fn probe(
        &self,
        span: &Span,
        hash: &mut u64,
        key: &Key,
        mask: &mut Key,
        addresses: &mut Addresses<'_>,
        is_missed: impl FnOnce(u64) -> bool,
    ) -> Option<bool> {
        // A walk down a trie costs more than a probe, and only a miss needs it. But once it has
        // been made, its answer is cheaper than a probe.
        let asked = span.has_prefixes && addresses.have_answers(self.lengths);
        if asked && addresses.rule_out(self.lengths, key, mask) {
            return None;
        }
        for probe in self.probes(span) {
            *hash = mix(*hash, key.words()[usize::from(probe.word)] & probe.mask);
        }
        let missed = !span.may_hold(*hash) || is_missed(*hash);
        let explained =
            missed && span.has_prefixes && !asked && addresses.rule_out(self.lengths, key, mask);
        (!explained).then_some(missed)
    }

    #[inline(always)]
    fn probes(&self, span: &Span) -> &[Probe] {
        &self.shape.0[span.start.into()..span.end.into()]
    }

    #[inline(always)]
    fn mark(&self, span: &Span, mask: &mut Key) {
        for probe in self.probes(span) {
            mask.words_mut()[usize::from(probe.word)] |= probe.mask;
        }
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
