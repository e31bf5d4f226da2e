//! The numbers that name ports, tables and groups.

use std::fmt;

/// An OpenFlow port number, in the 16 bits that Open vSwitch uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OfPort(u16);

impl OfPort {
    /// The highest number that an ordinary port can have.
    pub const MAX: Self = Self(0xfeff);
    /// No output has been written to the action set.
    pub const UNSET: Self = Self(0xfff7);
    /// The port that the packet came in on.
    pub const IN_PORT: Self = Self(0xfff8);
    /// The first flow table.
    pub const TABLE: Self = Self(0xfff9);
    /// Ordinary learning-switch forwarding.
    pub const NORMAL: Self = Self(0xfffa);
    /// Every port that floods, but for the ingress port.
    pub const FLOOD: Self = Self(0xfffb);
    /// Every port but the ingress port.
    pub const ALL: Self = Self(0xfffc);
    /// The controller.
    pub const CONTROLLER: Self = Self(0xfffd);
    /// The bridge's own internal port.
    pub const LOCAL: Self = Self(0xfffe);
    /// No port, or any port in a filter.
    pub const NONE: Self = Self(0xffff);

    const NAMES: [(Self, &str); 10] = [
        (Self::UNSET, "UNSET"),
        (Self::IN_PORT, "IN_PORT"),
        (Self::TABLE, "TABLE"),
        (Self::NORMAL, "NORMAL"),
        (Self::FLOOD, "FLOOD"),
        (Self::ALL, "ALL"),
        (Self::CONTROLLER, "CONTROLLER"),
        (Self::LOCAL, "LOCAL"),
        (Self::NONE, "ANY"),
        (Self::NONE, "NONE"),
    ];
    const WIRE_RESERVED: u32 = 0xffff_0000;

    /// The port with this number.
    pub const fn new(number: u16) -> Self {
        Self(number)
    }

    /// The 16-bit number.
    pub const fn get(self) -> u16 {
        self.0
    }

    /// Whether this is a special port such as [`LOCAL`](Self::LOCAL).
    pub const fn is_reserved(self) -> bool {
        self.0 > Self::MAX.0
    }

    /// The 32-bit number of OpenFlow 1.1 and later.
    pub const fn to_wire(self) -> u32 {
        if self.is_reserved() { self.0 as u32 | Self::WIRE_RESERVED } else { self.0 as u32 }
    }

    /// The port with this 32-bit number, if Open vSwitch can have it.
    pub const fn from_wire(number: u32) -> Option<Self> {
        let port = Self(number as u16);
        if port.to_wire() == number { Some(port) } else { None }
    }

    /// The special port with this name, in any case.
    pub(crate) fn from_reserved_name(name: &str) -> Option<Self> {
        Self::NAMES
            .iter()
            .find(|(_, known)| known.eq_ignore_ascii_case(name))
            .map(|&(port, _)| port)
    }
}

impl fmt::Display for OfPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(port, _)| port == self) {
            Some((_, name)) => f.pad(name),
            None => self.0.fmt(f),
        }
    }
}

/// The number of a flow table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(u8);

impl TableId {
    /// The table where every packet starts.
    pub const FIRST: Self = Self(0);
    /// The last table that takes flows; the switch keeps the next one for itself.
    pub const MAX: Self = Self(253);

    /// The table with this number.
    pub const fn new(number: u8) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u8 {
        self.0
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The number of an OpenFlow group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(u32);

impl GroupId {
    /// The group with this number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
