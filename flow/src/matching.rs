//! Masked matches, in a form where equal meaning is equal value.

use std::net::IpAddr;

use smallvec::SmallVec;

use crate::field::SPELLING_FIELDS;
use crate::protocol::{ct_state, eth_type};
use crate::{Field, FieldValue, Key, Prerequisite, Subfield};

/// What a match requires of one word of a [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Packing saves a quarter of the memory of every match.
#[repr(C, packed(2))]
pub struct Term {
    word: u8,
    mask: u64,
    value: u64,
}

impl Term {
    /// The index of the word.
    #[inline]
    pub const fn word(self) -> usize {
        self.word as usize
    }

    /// The bits that are compared; never zero.
    #[inline]
    pub const fn mask(self) -> u64 {
        self.mask
    }

    /// What they must equal; zero outside the mask.
    #[inline]
    pub const fn value(self) -> u64 {
        self.value
    }
}

/// What a match requires of one field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldMatch {
    /// The field.
    pub field: Field,
    /// What the bits in `mask` must equal; zero outside it.
    pub value: u128,
    /// The bits that are compared.
    pub mask: u128,
}

impl FieldMatch {
    /// Whether every bit of the field is compared.
    pub const fn is_exact(&self) -> bool {
        self.mask == self.field.full_mask()
    }
}

/// A set of packets, given by the values of some of their bits.
///
/// It is a sorted list of [`Term`]s, the first four of them inline. In the builder methods, a
/// later value for the same bits replaces an earlier one, and bits beyond a field's width or
/// outside the mask are ignored.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Match {
    terms: SmallVec<[Term; 4]>,
}

impl Clone for Match {
    fn clone(&self) -> Self {
        // One copy, where the derived form would clone term by term.
        Self { terms: SmallVec::from_slice(&self.terms) }
    }
}

impl Match {
    /// The match of every packet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The packets that equal `key` on the bits of `mask`.
    pub fn from_key(key: &Key, mask: &Key) -> Self {
        let words = (0..).zip(key.words().iter().zip(mask.words()));
        let terms = words.map(|(word, (&value, &mask))| Term { word, mask, value: value & mask });
        let mut matches = Self { terms: terms.filter(|term| term.mask != 0).collect() };
        if key.get(Field::PacketType) == 0 {
            matches.remove(Field::PacketType);
        }
        matches
    }

    /// Requires `field` to equal `value`.
    #[must_use]
    #[inline]
    pub fn with(self, field: Field, value: impl FieldValue) -> Self {
        self.masked(field, value, u128::MAX)
    }

    /// Requires `field` to equal `value` on the bits of `mask`.
    #[must_use]
    #[inline]
    pub fn masked(mut self, field: Field, value: impl FieldValue, mask: impl FieldValue) -> Self {
        self.set(field, value.to_bits(), mask.to_bits());
        self
    }

    /// Requires the first `length` bits of `field` to equal those of `value`.
    #[must_use]
    pub fn prefix(self, field: Field, value: impl FieldValue, length: u8) -> Self {
        let host = field.full_mask().checked_shr(length.into()).unwrap_or(0);
        self.masked(field, value, !host)
    }

    /// Requires a run of bits to equal `value`.
    #[must_use]
    pub fn subfield(self, bits: Subfield, value: impl FieldValue) -> Self {
        self.masked(bits.field(), value.to_bits() << bits.offset(), bits.mask())
    }

    /// Requires an IP source within a prefix, and the Ethernet type that goes with it.
    #[must_use]
    pub fn ip_src(self, address: IpAddr, length: u8) -> Self {
        self.ip_prefix([Field::Ipv4Src, Field::Ipv6Src], address, length)
    }

    /// Requires an IP destination within a prefix, and the Ethernet type that goes with it.
    #[must_use]
    pub fn ip_dst(self, address: IpAddr, length: u8) -> Self {
        self.ip_prefix([Field::Ipv4Dst, Field::Ipv6Dst], address, length)
    }

    fn ip_prefix(self, [v4, v6]: [Field; 2], address: IpAddr, length: u8) -> Self {
        let (field, kind) =
            if address.is_ipv4() { (v4, eth_type::IPV4) } else { (v6, eth_type::IPV6) };
        self.with(Field::EthType, kind).prefix(field, address, length)
    }

    /// Requires everything that `other` requires too.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        for term in other.terms() {
            self.merge(term.word, term.value, term.mask);
        }
        self
    }

    /// As [`masked`](Self::masked), in place.
    pub fn set(&mut self, field: Field, value: u128, mask: u128) {
        let mask = match field {
            // The switch adds and removes `packet_type=0` at will: every packet here is Ethernet.
            Field::PacketType if value == 0 => return,
            Field::IpTos => mask & 0xfc,
            _ => mask & field.full_mask(),
        };
        let spec = field.spec();
        if spec.bits > 64 {
            self.merge(spec.word, (value >> 64) as u64, (mask >> 64) as u64);
            self.merge(spec.word + 1, value as u64, mask as u64);
        } else {
            self.merge(spec.word, (value as u64) << spec.shift, (mask as u64) << spec.shift);
        }
    }

    fn merge(&mut self, word: u8, value: u64, mask: u64) {
        if mask == 0 {
            return;
        }
        let value = value & mask;
        let index = self.terms.iter().take_while(|term| term.word < word).count();
        match self.terms.get_mut(index) {
            Some(term) if term.word == word => {
                *term = Term { word, mask: term.mask | mask, value: term.value & !mask | value };
            }
            _ => self.terms.insert(index, Term { word, mask, value }),
        }
    }

    /// Whether every packet matches.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// The requirements, by rising word.
    #[inline]
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// What is required of `field`; the mask is zero if nothing is.
    pub fn get(&self, field: Field) -> FieldMatch {
        let word = |word: u8| {
            let term = self.terms.iter().find(|term| term.word == word);
            term.map_or((0, 0), |term| (u128::from(term.value), u128::from(term.mask)))
        };
        let spec = field.spec();
        let (value, mask) = word(spec.word);
        if spec.bits > 64 {
            let (low_value, low_mask) = word(spec.word + 1);
            return FieldMatch {
                field,
                value: value << 64 | low_value,
                mask: mask << 64 | low_mask,
            };
        }
        let full = field.full_mask();
        FieldMatch { field, value: value >> spec.shift & full, mask: mask >> spec.shift & full }
    }

    /// Whether the packet `key` matches.
    #[inline]
    pub fn matches(&self, key: &Key) -> bool {
        self.terms.iter().all(|term| key.words()[term.word()] & term.mask == term.value)
    }

    /// The values and the mask, each as a whole key.
    pub fn to_keys(&self) -> (Key, Key) {
        let (mut value, mut mask) = (Key::ZERO, Key::ZERO);
        for term in &self.terms {
            value.words_mut()[term.word()] = term.value;
            mask.words_mut()[term.word()] = term.mask;
        }
        (value, mask)
    }

    /// Whether every matching packet satisfies `prerequisite`.
    pub fn implies(&self, prerequisite: Prerequisite) -> bool {
        prerequisite.holds(|field, mask| {
            let FieldMatch { mut value, mask: known, .. } = self.get(field);
            // A match shows a valid connection by any state but `inv`, or by `+trk-inv`.
            let plain = u128::from(ct_state::TRACKED | ct_state::INVALID);
            let not_invalid = known & plain == plain && value & plain == ct_state::TRACKED.into();
            if field == Field::CtState && (not_invalid || value & !plain != 0) {
                value |= u128::from(ct_state::NEW);
            }
            value & mask
        })
    }

    /// The requirements by field, each after its prerequisites.
    ///
    /// Registers come as 32-bit ones, and VLAN bits as `vlan_tci`. Of fields that share their
    /// bits, the one whose prerequisite holds is chosen. Bits that lack their prerequisite come
    /// last, under some field that has them, so that the switch refuses the match.
    pub fn fields(&self) -> impl Iterator<Item = FieldMatch> + use<> {
        let candidates = self.terms.iter().fold(0, |set, term| set | SPELLING_FIELDS[term.word()]);
        let mut rest = self.clone();
        let mut fields = SmallVec::<[FieldMatch; 8]>::new();
        for checked in [true, false] {
            let mut left: u128 = candidates;
            while left != 0 && !rest.is_empty() {
                let field = Field::ALL[left.trailing_zeros() as usize];
                left &= left - 1;
                let found = rest.get(field);
                if found.mask != 0 && (!checked || self.implies(field.prerequisite())) {
                    rest.remove(field);
                    fields.push(found);
                }
            }
        }
        fields.into_iter()
    }

    /// Drops what is required of `field`.
    pub fn remove(&mut self, field: Field) {
        let spec = field.spec();
        let words = spec.word..spec.word + spec.bits.div_ceil(64);
        let keep = !((field.full_mask() as u64) << spec.shift);
        self.terms.retain(|term| {
            if words.contains(&term.word) {
                *term = Term { word: term.word, mask: term.mask & keep, value: term.value & keep };
            }
            term.mask != 0
        });
    }

    /// The first field that is matched without its prerequisite.
    pub fn missing_prerequisite(&self) -> Option<Field> {
        self.fields().map(|found| found.field).find(|field| !self.implies(field.prerequisite()))
    }
}
