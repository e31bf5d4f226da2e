//! What a datapath does to a packet.

use std::net::IpAddr;

use flowsnap_flow::protocol::tun_flags;
use flowsnap_flow::{Field, Nat};

use crate::{Datapath, PortId};

/// One step for the datapath. A list of them runs in order; an empty list drops the packet.
///
/// Drop a packet whose list has an action that you do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DatapathAction {
    /// Sends the packet, as it is now, to a port. It is a patch port only if that leads to an
    /// external bridge.
    Output(PortId),
    /// Sets the bits in `mask` of a header field, the packet mark or the priority.
    #[non_exhaustive]
    Set {
        /// The field. `IpTos` stands for the whole byte, ECN included.
        field: Field,
        /// The new bits.
        value: u128,
        /// Which bits change.
        mask: u128,
    },
    /// Adds an outer VLAN tag.
    #[non_exhaustive]
    PushVlan {
        /// Its Ethernet type.
        tpid: u16,
        /// Its priority and id, with the present bit set.
        tci: u16,
    },
    /// Removes the outer VLAN tag.
    PopVlan,
    /// Sets the outer header for later outputs to tunnel ports.
    SetTunnel(TunnelHeader),
    /// Passes the packet through connection tracking, which sets its `ct_*` fields.
    Ct(CtAction),
    /// Clears the packet's `ct_*` fields.
    CtClear,
    /// Sets `dp_hash` to a hash, never zero, of the packet's addresses and ports.
    #[non_exhaustive]
    Hash {
        /// Whether both directions of a connection must hash alike.
        symmetric: bool,
        /// What the hash starts from.
        basis: u32,
    },
    /// Has a copy of the packet translated again, from the continuation with this index in
    /// [`Translation::continuations`](super::Translation::continuations).
    Recirculate(usize),
    /// Runs this many of the following actions on a copy of the packet.
    Clone(usize),
    /// Passes the packet through the OpenFlow meter with this id.
    Meter(u32),
    /// Hands a copy of the packet to a controller.
    Controller(ControllerAction),
    /// Cuts the packet to this many bytes, for the next output only.
    Truncate(u32),
    /// Runs some of the following actions, by the frame's length. Only traces have it.
    #[non_exhaustive]
    CheckLength {
        /// The length that is compared with.
        size: u16,
        /// How many actions come first, for a longer frame.
        longer: usize,
        /// How many come after those, for any other.
        other: usize,
    },
}

impl DatapathAction {
    /// Whether it hands the packet to a port or a controller. A mirror's copy or a report does not count.
    pub(crate) fn delivers(&self, datapath: &Datapath) -> bool {
        match *self {
            Self::Output(port) => !datapath.is_mirror_output(port),
            Self::Controller(action) => crate::aside_tag(action.cookie).is_none(),
            _ => false,
        }
    }

    /// Its size as a Netlink attribute, or near enough: the switch stops at 64 KiB of actions.
    pub(crate) fn encoded_size(&self) -> usize {
        match self {
            Self::PopVlan | Self::CtClear | Self::Clone(_) => 4,
            Self::Output(_) | Self::PushVlan { .. } | Self::Recirculate(_) | Self::Meter(_) => 8,
            Self::Truncate(_) => 8,
            Self::Hash { .. } => 12,
            Self::CheckLength { .. } => 20,
            Self::Set { .. } => 32,
            Self::Controller(_) => 64,
            Self::Ct(ct) => {
                12 + total([(ct.commit, 12), (ct.mark.1 != 0, 12), (ct.label.1 != 0, 36)])
            }
            Self::SetTunnel(header) => {
                let address = if header.dst.is_ipv4() { 8 } else { 20 };
                16 + address
                    + 4 * (header.flags & !tun_flags::KEY).count_ones() as usize
                    + total([
                        (header.flags & tun_flags::KEY != 0, 12),
                        (header.src.is_some(), address),
                        (header.tos != 0, 8),
                        (header.udp_port != 0, 8),
                        (header.option != 0, 12),
                    ])
            }
        }
    }
}

fn total<const N: usize>(parts: [(bool, usize); N]) -> usize {
    parts.iter().filter(|(present, _)| *present).map(|(_, size)| size).sum()
}

/// The outer header of a tunnelled packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TunnelHeader {
    /// The key, or VNI.
    pub id: u64,
    /// The source, unless routing chooses it.
    pub src: Option<IpAddr>,
    /// The far end.
    pub dst: IpAddr,
    /// The type of service.
    pub tos: u8,
    /// The time to live.
    pub ttl: u8,
    /// The UDP destination port, or zero.
    pub udp_port: u16,
    /// Bits of [`tun_flags`].
    pub flags: u8,
    /// The VXLAN group policy's id and flags.
    pub group_policy: (u16, u8),
    /// OVN's Geneve option, or zero.
    pub option: u32,
}

/// One pass through connection tracking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CtAction {
    /// The zone.
    pub zone: u16,
    /// Remembers the connection.
    pub commit: bool,
    /// Restarts a connection that was first seen in the other direction.
    pub force: bool,
    /// New bits of the connection's mark, and their mask.
    pub mark: (u32, u32),
    /// New bits of the connection's label, and their mask.
    pub label: (u128, u128),
    /// The application gateway, by its port, or zero.
    pub alg: u16,
    /// Address translation.
    pub nat: Option<Nat>,
}

/// A packet for a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ControllerAction {
    /// The reason in the packet-in, as on the wire; or 6, for a table's catch-all flow.
    pub reason: u8,
    /// The pipeline waits for the controller to resume it.
    pub paused: bool,
    /// The cookie of the flow that sent it.
    pub cookie: u64,
    /// Which controller connections get it.
    pub id: u16,
    /// How many bytes of the packet to send.
    pub max_len: u16,
    /// Its place among the translation's upcalls.
    pub(crate) upcall: Option<usize>,
}
