//! The values of all fields at once.
//!
//! Fields are packed into 64-bit words, grouped by the four stages in which the switch looks them
//! up: metadata, Ethernet, the rest of the headers, and transport ports. A classifier works on the
//! words and needs to know nothing about fields.

use std::fmt;

use crate::{Field, FieldValue};

/// The number of words.
pub const KEY_WORDS: usize = 43;
/// The first word after each lookup stage.
pub const KEY_STAGE_ENDS: [usize; 4] = [23, 27, 42, KEY_WORDS];

/// A value for every field: a packet as flow tables see it, or a mask over one.
///
/// ```
/// # mod flowsnap { pub use flowsnap_flow as flow; }
/// use flowsnap::flow::{Field, Key};
///
/// let packet = Key::ZERO.with(Field::IpProto, 6u8).with(Field::TcpDst, 443u16);
/// let relevant = packet.masked(&Key::mask_of(&[Field::TcpDst]));
/// assert_eq!((relevant.get(Field::IpProto), relevant.get(Field::TcpDst)), (0, 443));
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key([u64; KEY_WORDS]);

impl Key {
    /// Every field zero.
    pub const ZERO: Self = Self([0; KEY_WORDS]);

    /// The value of a field.
    #[inline(always)]
    pub const fn get(&self, field: Field) -> u128 {
        let spec = field.spec();
        let word = spec.word as usize;
        if spec.bits > 64 {
            (self.0[word] as u128) << 64 | self.0[word + 1] as u128
        } else {
            (self.0[word] >> spec.shift & u64::MAX >> (64 - spec.bits)) as u128
        }
    }

    /// Sets a field. Bits of `value` beyond the field's width are ignored.
    #[inline(always)]
    pub fn set(&mut self, field: Field, value: impl FieldValue) {
        self.set_masked(field, value.to_bits(), u128::MAX);
    }

    /// Sets the bits of a field that are in `mask`.
    #[inline(always)]
    pub const fn set_masked(&mut self, field: Field, value: u128, mask: u128) {
        let spec = field.spec();
        let word = spec.word as usize;
        if spec.bits > 64 {
            self.merge(word, (value >> 64) as u64, (mask >> 64) as u64);
            self.merge(word + 1, value as u64, mask as u64);
        } else {
            let mask = mask as u64 & u64::MAX >> (64 - spec.bits);
            self.merge(word, (value as u64) << spec.shift, mask << spec.shift);
        }
    }

    #[inline(always)]
    const fn merge(&mut self, word: usize, value: u64, mask: u64) {
        self.0[word] = self.0[word] & !mask | value & mask;
    }

    /// This key with one field set.
    #[must_use]
    pub fn with(mut self, field: Field, value: impl FieldValue) -> Self {
        self.set(field, value);
        self
    }

    /// The mask that covers exactly these fields.
    pub const fn mask_of(fields: &[Field]) -> Self {
        let mut mask = Self::ZERO;
        let mut index = 0;
        while index < fields.len() {
            mask.set_masked(fields[index], u128::MAX, u128::MAX);
            index += 1;
        }
        mask
    }

    /// This key with the bits outside `mask` cleared.
    #[inline]
    #[must_use]
    pub fn masked(&self, mask: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & mask.0[word]))
    }

    /// The words.
    #[inline]
    #[doc(hidden)]
    pub const fn words(&self) -> &[u64; KEY_WORDS] {
        &self.0
    }

    /// The words, to change.
    #[inline]
    #[doc(hidden)]
    pub const fn words_mut(&mut self) -> &mut [u64; KEY_WORDS] {
        &mut self.0
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::ZERO
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.clone();
        let mut map = f.debug_map();
        for &field in Field::ALL {
            if rest.get(field) != 0 {
                map.entry(&field, &format_args!("{:#x}", rest.get(field)));
                rest.set(field, 0u8);
            }
        }
        map.finish()
    }
}
