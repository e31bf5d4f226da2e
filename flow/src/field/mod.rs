//! Fields, and what the text form, the wire codec and translation need to know about them.

mod prerequisite;
mod table;
mod value;

use crate::Subfield;
pub use prerequisite::Prerequisite;
pub use table::Field;
use table::{FIELDS, SPECS};
pub use value::FieldValue;

/// How a field's values are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A decimal number.
    Decimal,
    /// A hexadecimal number.
    Hex,
    /// An Ethernet address.
    Mac,
    /// An IPv4 address.
    Ipv4,
    /// An IPv6 address.
    Ipv6,
    /// A port number or name.
    Port,
    /// Flags such as `+trk-new`.
    CtState,
    /// Flags such as `+syn-ack`.
    TcpFlags,
    /// Flags such as `+oam`.
    TunFlags,
    /// One of `no`, `yes`, `first`, `later` and `not_later`.
    Frag,
}

/// What names a field in an NXM or OXM entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The class: 0 and 1 for NXM, 0x8000 and 0x8001 for OXM.
    pub class: u16,
    /// The number within the class.
    pub number: u8,
    /// The length of an unmasked value.
    pub bytes: u8,
    /// The name in specifications and in `load` and `move` actions.
    pub name: &'static str,
}

const fn header(class: u16, number: u8, name: &'static str) -> Header {
    // A length of zero stands for the field's own.
    Header { class, number, bytes: 0, name }
}

const fn of(number: u8, name: &'static str) -> Header {
    header(0, number, name)
}

const fn nx(number: u8, name: &'static str) -> Header {
    header(1, number, name)
}

const fn oxm(number: u8, name: &'static str) -> Header {
    header(0x8000, number, name)
}

const fn xreg(number: u8, name: &'static str) -> Header {
    header(0x8001, number, name)
}

const fn wide_port(number: u8, name: &'static str) -> Header {
    Header { bytes: 4, ..oxm(number, name) }
}

struct Access {
    maskable: bool,
    writable: bool,
}

const READ: Access = Access { maskable: false, writable: false };
const MASK: Access = Access { maskable: true, writable: false };
const WRITE: Access = Access { maskable: false, writable: true };
const BOTH: Access = Access { maskable: true, writable: true };

pub(crate) struct Spec {
    names: &'static [&'static str],
    pub(crate) word: u8,
    pub(crate) shift: u8,
    pub(crate) bits: u8,
    bytes: u8,
    format: Format,
    prerequisite: Prerequisite,
    access: Access,
    headers: &'static [Header],
}

/// For each word of a key, the set of fields (by index) that a match on it is spelled with.
pub(crate) const SPELLING_FIELDS: [u128; crate::KEY_WORDS] = {
    let mut words = [0; crate::KEY_WORDS];
    let mut index = 0;
    while index < FIELDS.len() {
        let spec = &SPECS[index];
        if !FIELDS[index].is_view() {
            words[spec.word as usize] |= 1 << index;
            if spec.bits > 64 {
                words[spec.word as usize + 1] |= 1 << index;
            }
        }
        index += 1;
    }
    words
};

/// A number whose low `bits` bits are set, for `bits` from 1 to 128.
pub(crate) const fn ones(bits: u8) -> u128 {
    u128::MAX >> (128 - bits as u32)
}

impl Field {
    /// Every field, each after its prerequisites.
    pub const ALL: &[Field] = FIELDS;

    #[inline]
    pub(crate) const fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    /// The 32-bit register with this index.
    ///
    /// # Panics
    /// If `index` is above 15.
    pub(crate) const fn reg(index: u8) -> Self {
        assert!(index < 16, "there are 16 registers");
        FIELDS[Self::Reg0 as usize + index as usize]
    }

    /// The 64-bit register with this index.
    ///
    /// # Panics
    /// If `index` is above 7.
    pub(crate) const fn xreg(index: u8) -> Self {
        assert!(index < 8, "there are 8 extended registers");
        FIELDS[Self::Xreg0 as usize + index as usize]
    }

    /// The field with this name, alias or NXM/OXM name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        let is_it = |known: &str| known.eq_ignore_ascii_case(name);
        let by_name = |field: &&Self| field.names().iter().any(|known| is_it(known));
        let by_header = |field: &&Self| field.headers().any(|header| is_it(header.name));
        FIELDS.iter().find(by_name).or_else(|| FIELDS.iter().find(by_header)).copied()
    }

    /// The usual name.
    pub const fn name(self) -> &'static str {
        self.spec().names[0]
    }

    /// The usual name, then its aliases.
    pub const fn names(self) -> &'static [&'static str] {
        self.spec().names
    }

    /// The number of bits that the switch keeps.
    #[inline]
    pub const fn bits(self) -> u8 {
        self.spec().bits
    }

    /// The mask of an exact match.
    #[inline]
    pub const fn full_mask(self) -> u128 {
        ones(self.bits())
    }

    /// How values are written.
    #[doc(hidden)]
    pub const fn format(self) -> Format {
        self.spec().format
    }

    /// What a packet must be for the field to exist.
    #[inline]
    #[doc(hidden)]
    pub const fn prerequisite(self) -> Prerequisite {
        self.spec().prerequisite
    }

    /// Whether a match may name only some bits.
    pub const fn is_maskable(self) -> bool {
        self.spec().access.maskable
    }

    /// Whether actions may change it.
    pub(crate) const fn is_writable(self) -> bool {
        self.spec().access.writable
    }

    /// The wire headers, the one to send first. Fields that only the datapath sees have none.
    #[doc(hidden)]
    pub fn headers(self) -> impl Iterator<Item = Header> {
        let spec = self.spec();
        spec.headers.iter().map(|&header| Header { bytes: header.bytes.max(spec.bytes), ..header })
    }

    /// The wire header to send.
    #[doc(hidden)]
    pub fn header(self) -> Option<Header> {
        self.headers().next()
    }

    /// All of the field's bits.
    #[doc(hidden)]
    pub const fn whole(self) -> Subfield {
        Subfield::new(self, 0, self.addressable_bits())
    }

    /// The number of bits that `FIELD[]` stands for in an action.
    pub(crate) const fn addressable_bits(self) -> u8 {
        match self {
            Self::ArpOp => 16,
            Self::CtState => 32,
            Self::VlanVid => 12,
            Self::TunFlags => 1,
            _ => self.bits(),
        }
    }

    /// Whether this is a register of any width.
    pub const fn is_register(self) -> bool {
        Self::Reg0 as u8 <= self as u8 && self as u8 <= Self::Xxreg3 as u8
    }

    /// Whether this is only another view of bits that other fields spell.
    const fn is_view(self) -> bool {
        self.is_register() && self.bits() > 32
            || matches!(self, Self::VlanVid | Self::VlanPcp | Self::IpTos)
    }

    /// The narrowest register that holds the bits of `mask`, and how far up in `self` it lies.
    /// Other fields are returned as they are.
    pub(crate) const fn narrowed(self, mask: u128) -> (Self, u8) {
        if !self.is_register() || mask == 0 {
            return (self, 0);
        }
        let spec = self.spec();
        let (low, high) = (mask.trailing_zeros() as u8, 127 - mask.leading_zeros() as u8);
        let first_xreg = spec.word - Self::Xreg0.spec().word;
        if spec.bits > 32 && low / 32 == high / 32 {
            (Self::reg(first_xreg * 2 + spec.bits / 32 - 1 - low / 32), low / 32 * 32)
        } else if spec.bits > 64 && low / 64 == high / 64 {
            (Self::xreg(first_xreg + 1 - low / 64), low / 64 * 64)
        } else {
            (self, 0)
        }
    }
}
