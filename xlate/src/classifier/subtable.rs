//! The flows of a table that have one mask.

use std::sync::Arc;

use arrayvec::ArrayVec;
use flowsnap_flow::{Field, Flow, FlowKey, Key, Match, Term};
use smallvec::SmallVec;

use super::chain::{Chain, matching};
use super::consensus::Consensus;
use super::prefix_trie::{PrefixTrie, top_bits};
use super::prefixes::{Addresses, Lengths};
use crate::hash_trie::HashTrie;

const SEED: u64 = 0x243f_6a88_85a3_08d3;

#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn hash(terms: &[Term]) -> u64 {
    terms.iter().fold(SEED, |hash, term| mix(hash, term.value()))
}

/// A mask, as the bits of each word that has any.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape(SmallVec<[Probe; 6]>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed)]
struct Probe {
    word: u8,
    mask: u64,
}

impl Probe {
    #[inline(always)]
    fn hash(self, hash: u64, key: &Key) -> u64 {
        mix(hash, key.words()[usize::from(self.word)] & self.mask)
    }

    #[inline(always)]
    fn mark(self, mask: &mut Key) {
        mask.words_mut()[usize::from(self.word)] |= self.mask;
    }
}

/// Takes the words of `probes` into `hash`, and marks them.
#[inline(always)]
fn read(probes: &[Probe], mut hash: u64, key: &Key, mask: &mut Key) -> u64 {
    for probe in probes {
        hash = probe.hash(hash, key);
        probe.mark(mask);
    }
    hash
}

/// One lookup stage.
#[derive(Clone, Copy, Default)]
struct Span {
    /// How many of the shape's probes are its own.
    probes: u8,
    /// How many there are with those of the stages before.
    end: u8,
    trie: Option<Trie>,
    /// A bit for the low six of each hash that the stage has ever held. Most misses end here,
    /// without a further load; a stale bit only costs that load.
    filter: u64,
}

/// What can settle a stage's miss on fewer bits than its probes read.
#[derive(Clone, Copy)]
enum Trie {
    Addresses,
    Ports,
}

impl Span {
    fn remember(&mut self, hash: u64) {
        self.filter |= 1 << (hash % 64);
    }

    #[inline(always)]
    fn may_hold(&self, hash: u64) -> bool {
        self.filter >> (hash % 64) & 1 != 0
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
    fn spans(&self, has_prefixes: bool, has_ports: bool) -> impl Iterator<Item = Span> {
        let (addresses, ports) =
            (has_prefixes.then_some(Trie::Addresses), has_ports.then_some(Trie::Ports));
        let stages = flowsnap_flow::KEY_STAGE_ENDS.into_iter().zip([None, None, addresses, ports]);
        let mut start = 0;
        let spans = stages.map(move |(limit, trie)| {
            let end = self.0.partition_point(|probe| usize::from(probe.word) < limit) as u8;
            Span { probes: end - std::mem::replace(&mut start, end), end, trie, filter: 0 }
        });
        spans.filter(|span| span.probes > 0)
    }

    pub(super) fn fits(&self, matches: &Match) -> bool {
        let theirs = matches.terms().iter().map(|term| (term.word(), term.mask()));
        self.0.iter().map(|probe| (probe.word.into(), probe.mask)).eq(theirs)
    }
}

// A lookup mostly waits for memory, so the fields are in the order in which it needs them.
#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Subtable {
    pub(super) top_priority: u16,
    pub(super) lengths: Lengths,
    /// How many of `stages` the consensus covers.
    agreed_stages: u8,
    consensus: Consensus,
    /// The hash of the consensus's words.
    agreed_hash: u64,
    flows: HashTrie<Chain>,
    last: Span,
    pub(super) shape: Shape,
    stages: ArrayVec<Stage, 3>,
    /// The mask of the source and destination ports, as `ports` joins them.
    port_mask: u32,
    ports: PrefixTrie,
    priorities: PrefixTrie,
}

fn ports(read: impl Fn(Field) -> u128) -> u32 {
    (read(Field::TcpSrc) << 16 | read(Field::TcpDst)) as u32
}

/// Ports as a prefix trie holds them.
fn aligned(ports: u32) -> u128 {
    u128::from(ports) << 96
}

impl Subtable {
    pub(super) fn new(matches: &Match) -> Self {
        let (shape, lengths) = (Shape::of(matches), Lengths::of(matches));
        let port_mask = ports(|field| matches.get(field).mask);
        let spans = shape.spans(lengths.any(), port_mask != 0);
        let mut stages: ArrayVec<Stage, 4> =
            spans.map(|span| Stage { span, hashes: HashTrie::Empty }).collect();
        let plain = stages.iter().take_while(|stage| stage.span.trie.is_none());
        let consensus = Consensus::new(matches, plain.map(|stage| stage.span.end.into()));
        let last = stages.pop().map_or_else(Span::default, |stage| stage.span);
        Self {
            consensus,
            lengths,
            port_mask,
            last,
            shape,
            stages: stages.into_iter().collect(),
            ..Self::default()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = &Arc<Flow>> {
        self.flows.values().flat_map(|chain| chain.iter())
    }

    pub(super) fn lowest_priority(&self) -> u16 {
        self.priorities.first().map_or(0, |lowest| (lowest >> 112) as u16)
    }

    /// Gives `changed` the key of each flow that the two do not have alike.
    pub(super) fn compare(&self, other: &Self, changed: &mut impl FnMut(&FlowKey)) {
        self.flows.compare(&other.flows, &mut |one, other| {
            let [one, other] = [one, other].map(|chain| chain.unwrap_or(&Chain::Empty));
            if one[..] != other[..] {
                one.without(other).chain(other.without(one)).for_each(|flow| changed(&flow.key));
            }
        });
    }

    /// The hashes at the end of each early stage, and the whole match's.
    fn hashes(&self, matches: &Match) -> ([u64; 3], u64) {
        let early = |stage: &Stage| hash(&matches.terms()[..stage.span.end.into()]);
        (
            std::array::from_fn(|index| self.stages.get(index).map_or(0, early)),
            hash(matches.terms()),
        )
    }

    fn port_length(&self) -> u8 {
        (32 - self.port_mask.trailing_zeros()) as u8
    }

    /// Adds a flow, and returns the one that it replaces.
    pub(super) fn insert(&mut self, flow: &Arc<Flow>) -> Option<Arc<Flow>> {
        let FlowKey { priority, matches, .. } = &flow.key;
        let (early, hash) = self.hashes(matches);
        let replaced = self.flows.get_or_insert(hash, Chain::default).insert(Arc::clone(flow));
        if replaced.is_some() {
            return replaced;
        }
        for (stage, hash) in self.stages.iter_mut().zip(early) {
            *stage.hashes.get_or_insert(hash, || 0) += 1;
            stage.span.remember(hash);
        }
        self.last.remember(hash);
        self.narrow_consensus(matches);
        if self.port_mask != 0 {
            self.ports.insert(aligned(ports(|field| matches.get(field).value)), self.port_length());
        }
        self.priorities.insert(u128::from(*priority) << 112, 16);
        self.top_priority = self.top_priority.max(*priority);
        None
    }

    fn narrow_consensus(&mut self, matches: &Match) {
        self.consensus.narrow(matches);
        let words = self.consensus.words();
        let agreed = self.stages.iter().filter(|stage| usize::from(stage.span.end) <= words);
        (self.agreed_stages, self.agreed_hash) =
            (agreed.count() as u8, hash(&matches.terms()[..words]));
    }

    pub(super) fn remove(&mut self, key: &FlowKey) -> Option<Arc<Flow>> {
        let (early, hash) = self.hashes(&key.matches);
        let mut removed = None;
        self.flows.edit(hash, |chain| {
            removed = chain.remove(key);
            !chain.is_empty()
        });
        let flow = removed?;
        for (stage, hash) in self.stages.iter_mut().zip(early) {
            stage.hashes.edit(hash, |count| {
                *count -= 1;
                *count > 0
            });
        }
        if self.port_mask != 0 {
            let ports = aligned(ports(|field| key.matches.get(field).value));
            self.ports.remove(ports, self.port_length());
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
        if !self.consensus.admits(key, mask) {
            return None;
        }
        if self.consensus.words() == usize::from(self.last.end) {
            return self.flows.get(self.agreed_hash).map(|chain| &**chain);
        }
        let (mut hash, mut rest) = (self.agreed_hash, &self.shape.0[self.consensus.words()..]);
        for Stage { span, hashes } in &self.stages[usize::from(self.agreed_stages)..] {
            let probes;
            (probes, rest) = rest.split_at(span.probes.into());
            let Some(trie) = span.trie else {
                hash = read(probes, hash, key, mask);
                if span.may_hold(hash) && hashes.get(hash).is_some() {
                    continue;
                }
                return None;
            };
            let look_up = |hash| hashes.get(hash).map(|_| hash);
            hash = self.probe_sparingly((trie, probes), hash, key, mask, addresses, look_up)?;
        }
        let Some(trie) = self.last.trie else {
            let hash = read(rest, hash, key, mask);
            return if self.last.may_hold(hash) {
                matching(self.flows.get(hash)?, key)
            } else {
                None
            };
        };
        let look_up = |hash| matching(self.flows.get(hash)?, key);
        self.probe_sparingly((trie, rest), hash, key, mask, addresses, look_up)
    }

    /// Probes a stage that has a trie. A miss marks only the trie's proof, if there is one.
    #[inline(never)]
    fn probe_sparingly<T>(
        &self,
        (trie, probes): (Trie, &[Probe]),
        hash: u64,
        key: &Key,
        mask: &mut Key,
        addresses: &mut Addresses<'_>,
        look_up: impl FnOnce(u64) -> Option<T>,
    ) -> Option<T> {
        // A walk down a trie costs more than a probe, and only a miss needs it. But once it has
        // been made, its answer is cheaper than a probe.
        let asked = matches!(trie, Trie::Addresses) && addresses.have_answers(self.lengths);
        if asked && addresses.rule_out(self.lengths, key, mask) {
            return None;
        }
        let found = look_up(probes.iter().fold(hash, |hash, probe| probe.hash(hash, key)));
        let explained = found.is_none()
            && match trie {
                Trie::Addresses => !asked && addresses.rule_out(self.lengths, key, mask),
                Trie::Ports => self.ports_rule_out(key, mask),
            };
        if !explained {
            probes.iter().for_each(|probe| probe.mark(mask));
        }
        found
    }

    /// Whether no flow has the packet's ports; if so, `mask` gets the bits that show it.
    fn ports_rule_out(&self, key: &Key, mask: &mut Key) -> bool {
        let found = self.ports.find(aligned(ports(|field| key.get(field)) & self.port_mask));
        if found.has_length(self.port_length()) {
            return false;
        }
        let proof = aligned(self.port_mask) & top_bits(found.examined);
        mask.set_masked(Field::TcpSrc, u128::MAX, proof >> 112);
        mask.set_masked(Field::TcpDst, u128::MAX, proof >> 96);
        true
    }
}
