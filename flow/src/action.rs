//! Actions and instructions.

use std::net::IpAddr;

use crate::protocol::vlan;
use crate::{Field, FieldValue, GroupId, Learn, OfPort, Subfield, TableId, Traced};

/// One step of what a flow does. It takes 24 bytes; what is rare or large is boxed.
///
/// A flow's instructions are actions too, in their standard order: `Meter`, the actions that are
/// applied at once, `ClearActions`, `WriteActions`, `WriteMetadata`, `GotoTable`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Sends the packet to a port, which may be a special one other than the controller.
    Output(OfPort),
    /// Sends the packet to the port whose number these bits hold.
    OutputField(Subfield),
    /// Sends the packet to a controller.
    Controller(Box<Controller>),
    /// Runs a group.
    Group(GroupId),
    /// Looks the packet up again, runs what is found, and goes on.
    Resubmit {
        /// The ingress port to look up with, if not the packet's.
        port: Option<OfPort>,
        /// The table, if not this one.
        table: Option<TableId>,
        /// Looks up with the addresses and ports of the connection's first packet.
        ct: bool,
    },
    /// Sets bits of a field: `set_field`, `load`, `set_tunnel` and most `mod_*` actions.
    SetField(SetField),
    /// Copies bits: `move` and `copy_field`. Both sides have the same width.
    Move {
        /// Where from.
        src: Subfield,
        /// Where to.
        dst: Subfield,
    },
    /// Pushes bits on the stack.
    Push(Subfield),
    /// Pops bits off the stack.
    Pop(Subfield),
    /// Adds an outer VLAN tag of this Ethernet type.
    PushVlan(u16),
    /// Removes the outer VLAN tag.
    PopVlan,
    /// `mod_vlan_vid`: sets the VLAN id, adding a tag if there is none.
    SetVlanVid(u16),
    /// `mod_vlan_pcp`: sets the VLAN priority, adding a tag if there is none.
    SetVlanPcp(u8),
    /// Decrements the IP time to live, or ends this list if it has run out.
    DecTtl,
    /// Chooses the queue for later outputs.
    SetQueue(u32),
    /// Goes back to the queue that the packet came with.
    PopQueue,
    /// Runs actions on a copy of the packet and its state.
    Clone(Box<[Action]>),
    /// Ends all processing in this bridge, but for the action set.
    Exit,
    /// Sends the packet through connection tracking.
    Ct(Box<Ct>),
    /// Forgets what connection tracking found.
    CtClear,
    /// Makes the flow one clause of a conjunctive match.
    Conjunction(Conjunction),
    /// Adds a flow made from the packet.
    Learn(Box<Learn>),
    /// Shortens the flow's timeouts when a TCP connection ends.
    FinTimeout {
        /// The new idle timeout in seconds, or zero for no change.
        idle: u16,
        /// The new hard timeout in seconds, or zero for no change.
        hard: u16,
    },
    /// Does nothing. Build it with [`Action::note`].
    Note(Box<[u8]>),
    /// Passes the packet through a meter.
    Meter(u32),
    /// Empties the action set.
    ClearActions,
    /// Adds to the action set.
    WriteActions(Box<[Action]>),
    /// Sets bits of the metadata.
    WriteMetadata {
        /// The new bits.
        value: u64,
        /// Which bits change.
        mask: u64,
    },
    /// Goes on in a later table.
    GotoTable(TableId),
    /// An action that was read from a dump or a switch, and whose meaning is not known here.
    Unmodelled(Box<Unmodelled>),
    /// `check_pkt_larger`: sets a bit to whether the frame is longer than this. The rest of this list
    /// runs, and then processing ends as with [`Exit`](Self::Exit).
    CheckLarger {
        /// In bytes, with the Ethernet header.
        length: u16,
        /// The bit.
        result: Subfield,
    },
    /// An action that is read only from a dump.
    Traced(Box<Traced>),
}

impl Action {
    /// Output to a port. Output to the controller becomes [`Action::Controller`].
    pub fn output(port: OfPort) -> Self {
        if port == OfPort::CONTROLLER {
            Self::Controller(Box::default())
        } else {
            Self::Output(port)
        }
    }

    /// `resubmit(,table)`.
    pub const fn resubmit(table: TableId) -> Self {
        Self::Resubmit { port: None, table: Some(table), ct: false }
    }

    /// Sets a whole field.
    pub fn set(field: Field, value: impl FieldValue) -> Self {
        Self::set_masked(field, value, u128::MAX)
    }

    /// Sets the bits of a field that are in `mask`.
    pub fn set_masked(field: Field, value: impl FieldValue, mask: impl FieldValue) -> Self {
        Self::SetField(SetField::new(field, value.to_bits(), mask.to_bits()))
    }

    /// Sets a run of bits.
    pub fn load(dst: Subfield, value: impl FieldValue) -> Self {
        Self::set_masked(dst.field(), value.to_bits() << dst.offset(), dst.mask())
    }

    /// Copies a field or a run of bits.
    ///
    /// # Panics
    /// If the two differ in width.
    pub fn copy(src: impl Into<Subfield>, dst: impl Into<Subfield>) -> Self {
        let (src, dst) = (src.into(), dst.into());
        assert_eq!(src.bits(), dst.bits(), "a move needs two sides of one width");
        Self::Move { src, dst }
    }

    /// Clause `clause` (from 1) of the `clauses` that conjunction `id` has.
    pub const fn conjunction(id: u32, clause: u8, clauses: u8) -> Self {
        Self::Conjunction(Conjunction { id, clause, clauses })
    }

    /// A note, padded with zeros as it is on the wire, so that it reads back equal.
    pub fn note(bytes: &[u8]) -> Self {
        const HEADER: usize = 10;
        let mut padded = bytes.to_vec();
        padded.resize((HEADER + bytes.len()).next_multiple_of(8) - HEADER, 0);
        Self::Note(padded.into())
    }

    /// The actions nested directly in this one.
    pub fn nested(&self) -> &[Action] {
        match self {
            Self::Clone(actions) | Self::WriteActions(actions) => actions,
            Self::Ct(ct) => &ct.exec,
            _ => &[],
        }
    }
}

impl From<Ct> for Action {
    fn from(ct: Ct) -> Self {
        Self::Ct(Box::new(ct))
    }
}

/// New values for bits of a field. Bits of a register go under the narrowest one that has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetField(Bits);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Bits {
    Narrow { field: Field, value: u64, mask: u64 },
    Wide { field: Field, value_and_mask: Box<[u128; 2]> },
}

impl SetField {
    /// Sets the bits of `field` that are in `mask` to those of `value`.
    pub fn new(field: Field, value: u128, mask: u128) -> Self {
        let mask = mask & field.full_mask();
        let (vid, present) = (u128::from(vlan::VID), u128::from(vlan::PRESENT));
        let (field, shift) = match field {
            // Setting the id needs a tag, and the wire form must then say that one is present.
            Field::VlanVid if mask == vid => return Self::new(field, value | present, u128::MAX),
            Field::VlanVid if mask != vid | present => (Field::VlanTci, 0),
            Field::IpTos => (Field::IpDscp, 2),
            _ => field.narrowed(mask),
        };
        let (value, mask) = ((value & mask) >> shift, mask >> shift);
        Self(match u64::try_from(mask) {
            Ok(mask) => Bits::Narrow { field, value: value as u64, mask },
            Err(_) => Bits::Wide { field, value_and_mask: Box::new([value, mask]) },
        })
    }

    /// The field.
    #[inline]
    pub fn field(&self) -> Field {
        let (Bits::Narrow { field, .. } | Bits::Wide { field, .. }) = self.0;
        field
    }

    /// The new bits; zero outside the mask.
    #[inline]
    pub fn value(&self) -> u128 {
        match &self.0 {
            Bits::Narrow { value, .. } => (*value).into(),
            Bits::Wide { value_and_mask, .. } => value_and_mask[0],
        }
    }

    /// Which bits change.
    #[inline]
    pub fn mask(&self) -> u128 {
        match &self.0 {
            Bits::Narrow { mask, .. } => (*mask).into(),
            Bits::Wide { value_and_mask, .. } => value_and_mask[1],
        }
    }

    /// Whether the whole field changes.
    pub fn is_exact(&self) -> bool {
        self.mask() == self.field().full_mask()
    }
}

/// One clause of a conjunctive match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Conjunction {
    /// The value of `conj_id` once every clause has matched.
    pub id: u32,
    /// Which clause this is, from 1 as in text. The wire counts from 0.
    pub clause: u8,
    /// How many clauses there are: 2 to 64.
    pub clauses: u8,
}

/// The arguments of a `ct` action.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ct {
    /// Remembers the connection.
    pub commit: bool,
    /// With `commit`, restarts a connection that was first seen in the other direction.
    pub force: bool,
    /// The zone.
    pub zone: CtZone,
    /// The table where a tracked copy of the packet goes on.
    pub table: Option<TableId>,
    /// The application gateway, by its port: 21 for FTP, 69 for TFTP, zero for none.
    pub alg: u16,
    /// Address translation. On the wire it is the first nested action.
    pub nat: Option<Nat>,
    /// Writes to `ct_mark` and `ct_label`.
    pub exec: Vec<Action>,
}

/// Where a `ct` action gets its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CtZone {
    /// This zone.
    Value(u16),
    /// The zone that these 16 bits hold.
    Field(Subfield),
}

impl Default for CtZone {
    fn default() -> Self {
        Self::Value(0)
    }
}

/// Address translation within a `ct` action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Nat {
    /// Which end is translated.
    pub kind: NatKind,
    /// The lowest and highest address; they are equal for a single one.
    pub addresses: Option<(IpAddr, IpAddr)>,
    /// The lowest and highest port; they are equal for a single one.
    pub ports: Option<(u16, u16)>,
    /// Keeps a client's mapping across restarts.
    pub persistent: bool,
    /// Chooses the port by hash.
    pub hash: bool,
    /// Chooses the port at random.
    pub random: bool,
}

/// Which end of a connection is translated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NatKind {
    /// A bare `nat`: whatever the connection already has.
    #[default]
    Existing,
    /// The source.
    Source,
    /// The destination.
    Destination,
}

/// The arguments of a `controller` action.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Controller {
    /// How many bytes of the packet to send.
    pub max_len: u16,
    /// Which controller connections get it.
    pub id: u16,
    /// The reason in the packet-in, as on the wire; 1 is `action`.
    pub reason: u8,
    /// Bytes for the controller.
    pub userdata: Vec<u8>,
    /// Suspends the pipeline until the controller resumes it.
    pub pause: bool,
    /// The meter that limits these packets.
    pub meter: Option<u32>,
}

impl Controller {
    /// The reason that a plain output to the controller gives.
    pub const REASON_ACTION: u8 = 1;

    /// Whether a plain output to the controller says as much.
    pub fn is_plain(&self) -> bool {
        *self == Self { max_len: self.max_len, ..Self::default() }
    }
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            max_len: u16::MAX,
            id: 0,
            reason: Self::REASON_ACTION,
            userdata: Vec::new(),
            pause: false,
            meter: None,
        }
    }
}

/// An action whose meaning is not known here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unmodelled {
    /// Its name, such as `multipath`.
    pub name: String,
    /// All of it as it was written, or a description of its bytes.
    pub text: String,
}
