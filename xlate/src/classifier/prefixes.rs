//! Prefix tries over a table's IPv4 addresses. They let a lookup skip a subtable after reading only
//! the leading bits that set the packet's address apart from every prefix in it.

use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Field, Key, Match};

use super::prefix_trie::{Found, PrefixTrie, top_bits};

/// The fields that the switch has tries for, in the order in which it asks them.
const FIELDS: [Field; 2] = [Field::Ipv4Dst, Field::Ipv4Src];

/// For each address field, the length of a mask that is a prefix; zero for any other mask.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Lengths([u8; FIELDS.len()]);

impl Lengths {
    pub(super) fn of(matches: &Match) -> Self {
        Self(FIELDS.map(|field| {
            let mask = aligned(field, matches.get(field).mask);
            if mask.leading_ones() == mask.count_ones() { mask.count_ones() as u8 } else { 0 }
        }))
    }

    #[inline]
    pub(super) fn any(self) -> bool {
        self != Self::default()
    }
}

fn aligned(field: Field, value: u128) -> u128 {
    value << (128 - field.bits())
}

#[derive(Clone, Default)]
pub(super) struct Prefixes([PrefixTrie; FIELDS.len()]);

impl Prefixes {
    pub(super) fn insert(&mut self, matches: &Match, lengths: Lengths) {
        self.edit(matches, lengths, PrefixTrie::insert);
    }

    pub(super) fn remove(&mut self, matches: &Match, lengths: Lengths) {
        self.edit(matches, lengths, PrefixTrie::remove);
    }

    fn edit(&mut self, matches: &Match, lengths: Lengths, edit: fn(&mut PrefixTrie, u128, u8)) {
        for ((trie, field), length) in self.0.iter_mut().zip(FIELDS).zip(lengths.0) {
            if length != 0 {
                edit(trie, aligned(field, matches.get(field).value), length);
            }
        }
    }
}

/// What a table's tries say about one packet's two addresses, each found when first needed.
pub(super) struct Addresses<'a> {
    prefixes: &'a Prefixes,
    answers: [Option<Found>; 2],
}

impl<'a> Addresses<'a> {
    #[inline]
    pub(super) fn new(prefixes: &'a Prefixes) -> Self {
        Self { prefixes, answers: [None; 2] }
    }

    /// Whether [`rule_out`](Self::rule_out) would need to walk no trie.
    #[inline]
    pub(super) fn have_answers(&self, lengths: Lengths) -> bool {
        lengths.0.iter().zip(&self.answers).all(|(&length, answer)| length == 0 || answer.is_some())
    }

    /// Whether no flow with these prefix lengths can match; if so, `mask` gets the proof.
    pub(super) fn rule_out(&mut self, lengths: Lengths, key: &Key, mask: &mut Key) -> bool {
        if key.get(Field::EthType) != eth_type::IPV4.into() {
            return false;
        }
        self.answers.iter_mut().enumerate().any(|(index, answer)| {
            let (field, length) = (FIELDS[index], lengths.0[index]);
            if length == 0 {
                return false;
            }
            let found = answer
                .get_or_insert_with(|| self.prefixes.0[index].find(aligned(field, key.get(field))));
            let proof = top_bits(found.examined) >> (128 - field.bits());
            // A proof longer than the subtable's own mask is worth it only if it costs nothing.
            let ruled_out = !found.has_length(length)
                && (found.examined <= length || mask.get(field) & proof == proof);
            if ruled_out {
                mask.set_masked(field, proof, proof);
            }
            ruled_out
        })
    }
}
