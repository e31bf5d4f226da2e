//! A run of bits within a field.

use crate::Field;
use crate::field::ones;

/// A run of bits within a field; bit 0 is the least significant.
///
/// Bits of a register are named by the narrowest register that holds them, so `xxreg0[96..127]`
/// equals `reg0[]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subfield {
    field: Field,
    offset: u8,
    bits: u8,
}

impl Subfield {
    /// `bits` bits of `field`, from bit `offset` up.
    ///
    /// # Panics
    /// If that is no bits, or goes beyond the field.
    pub const fn new(field: Field, offset: u8, bits: u8) -> Self {
        Self::checked(field, offset, bits).expect("a subfield lies within its field")
    }

    /// As [`new`](Self::new), for numbers that come from outside.
    ///
    /// A field may be wider on the wire than in the switch (`arp_op`, `ct_state`); the bits
    /// beyond [`Field::bits`] read as zero and cannot be written.
    pub const fn checked(field: Field, offset: u8, bits: u8) -> Option<Self> {
        if bits == 0 || offset as u16 + bits as u16 > field.addressable_bits() as u16 {
            return None;
        }
        let (field, shift) = field.narrowed(ones(bits) << offset);
        Some(Self { field, offset: offset - shift, bits })
    }

    /// The field.
    pub const fn field(self) -> Field {
        self.field
    }

    /// The lowest bit.
    pub const fn offset(self) -> u8 {
        self.offset
    }

    /// The number of bits.
    pub const fn bits(self) -> u8 {
        self.bits
    }

    /// These bits, as a mask of the whole field.
    #[inline]
    pub const fn mask(self) -> u128 {
        ones(self.bits) << self.offset
    }
}

impl From<Field> for Subfield {
    fn from(field: Field) -> Self {
        field.whole()
    }
}
