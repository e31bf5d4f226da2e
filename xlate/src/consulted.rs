//! What a translation read of its datapath, so that a cache can tell which changes concern it.
//!
//! Invariant: if no [`Difference`](crate::Difference) between two datapaths touches what was
//! consulted, then every packet inside the translation's mask takes the same walk through both.
//! The walk reads ports and groups only through functions that tell the observer.
//!
//! A lookup is kept as the words of its key that the table's flows match on. Their bits in the final
//! mask, and the registers, are the same for all packets of the megaflow; any other may be anything.

use std::iter;

use flowsnap_flow::{Field, GroupId, Key, TableId};

use crate::classifier::Satisfied;
use crate::continuation::STATE_WORDS;
use crate::walk::PIPELINE;
use crate::{BridgeId, Event, Observer, PortId, Visit};

/// The words that are the same in a packet and in its connection's original tuple.
const UNSWAPPED_WORDS: u64 = (1 << STATE_WORDS.end) - 1;
const CONJ_ID_WORD: u64 = {
    let (mask, mut word) = (Key::mask_of(&[Field::ConjId]), 0);
    while mask.words()[word] == 0 {
        word += 1;
    }
    1 << word
};

/// A part of a datapath, other than its flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// That a bridge exists, and its settings.
    Bridge(BridgeId),
    /// The port with a number, or that there is none; and what mirrors have to do with it.
    Port(PortId),
    /// All ports of a bridge.
    Ports(BridgeId),
    /// The group with a number, or that there is none.
    Group(BridgeId, GroupId),
    /// Where patch ports lead.
    Patches,
}

/// One lookup in a flow table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The bridge.
    pub bridge: BridgeId,
    /// The table.
    pub table: TableId,
    /// The priority that decided it; flows below cannot matter. With `None`, any may.
    pub priority: Option<u16>,
    /// Where it lies in its record.
    place: u32,
}

/// An observer that records what one translation consults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Consulted {
    subjects: Vec<Subject>,
    /// For each lookup: its bridge; its table and priority; a bit for each word of its key that was
    /// kept; and those words. Plain numbers are quick to write and to compare.
    lookups: Vec<u64>,
}

/// How many numbers come before a lookup's words.
const HEADER: usize = 3;

impl Consulted {
    /// Forgets all, to record another translation.
    pub fn clear(&mut self) {
        self.subjects.clear();
        self.lookups.clear();
    }

    /// What was consulted beside flows. Some may come twice.
    pub fn subjects(&self) -> &[Subject] {
        &self.subjects
    }

    /// The lookups.
    pub fn lookups(&self) -> impl Iterator<Item = Lookup> {
        let mut next = 0;
        iter::from_fn(move || {
            let &[bridge, decision, words] = self.lookups[next..].first_chunk::<HEADER>()?;
            let place = next as u32;
            next += HEADER + words.count_ones() as usize;
            let (table, priority) = (TableId::new(decision as u8), (decision >> 8).try_into().ok());
            Some(Lookup { bridge: BridgeId(bridge), table, priority, place })
        })
    }

    /// The bits of one word that all packets of the megaflow with this `mask` have in common at
    /// `lookup`, and their value.
    pub fn known(&self, lookup: &Lookup, mask: &Key, word: usize) -> (u64, u64) {
        let (header, values) = self.lookups[lookup.place as usize..].split_at(HEADER);
        let words = header[HEADER - 1];
        if words >> word & 1 == 0 {
            return (0, 0);
        }
        let bits = mask.words()[word] | PIPELINE.words()[word];
        (bits, values[(words & ((1 << word) - 1)).count_ones() as usize] & bits)
    }

    #[inline(always)]
    fn visit(&mut self, visit: &Visit<'_>) {
        let words = visit.bridge.table(visit.table).map_or(0, |table| table.words());
        if visit.is_swapped || visit.hit.met_dead_end || visit.hit.conjunction.is_some() {
            return self.unusual_visit(*visit, words);
        }
        self.keep(visit, visit.packet, words, visit.hit.flow.map(|flow| flow.key.priority));
    }

    #[inline(never)]
    fn unusual_visit(&mut self, visit: Visit<'_>, words: u64) {
        let Visit { packet, hit, is_swapped, .. } = visit;
        let words = if is_swapped { words & UNSWAPPED_WORDS } else { words };
        let priority = hit.flow.map(|flow| flow.key.priority);
        match hit.conjunction {
            // Which ids were tried in vain, and at which priorities, is not kept.
            _ if hit.met_dead_end => self.keep(&visit, packet, words & !CONJ_ID_WORD, None),
            None => self.keep(&visit, packet, words, priority),
            Some(Satisfied { id, priority: of_clauses }) => {
                self.keep(&visit, packet, words, Some(of_clauses));
                self.keep(&visit, &packet.clone().with(Field::ConjId, id), words, priority);
            }
        }
    }

    #[inline(always)]
    fn keep(&mut self, visit: &Visit<'_>, key: &Key, words: u64, priority: Option<u16>) {
        let decision = priority.map_or(1 << 16, u64::from) << 8 | u64::from(visit.table.get());
        self.lookups.extend_from_slice(&[visit.bridge.id().0, decision, words]);
        let mut rest = words;
        while rest != 0 {
            self.lookups.push(key.words()[rest.trailing_zeros() as usize]);
            rest &= rest - 1;
        }
    }
}

impl Observer for Consulted {
    #[inline(always)]
    fn observe(&mut self, _: usize, event: Event<'_>) {
        if let Event::Visit(visit) = event {
            self.visit(&visit);
        }
    }

    #[inline]
    fn consult(&mut self, subject: Subject) {
        if self.subjects.last() != Some(&subject) {
            self.subjects.push(subject);
        }
    }
}
