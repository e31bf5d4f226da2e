//! Whether a packet goes on, and why not.

use flowsnap_flow::{GroupId, TableId};

use crate::{BridgeId, Datapath, DatapathParts, PortId};

/// What becomes of a packet in one pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes to a port, to a controller, or round again.
    Forward,
    /// It goes nowhere. There may still be actions, such as a commit or a mirror's copy.
    Drop(DropReason),
    /// It met something that is not modelled. There are no actions.
    Unknown,
}

/// The last thing that kept a packet from going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DropReason {
    /// The last flow that it matched, in this table, sent it nowhere.
    Flow(BridgeId, TableId),
    /// No flow in this table matched.
    Miss(BridgeId, TableId),
    /// It was sent to the port that it came in on.
    IngressPort(PortId),
    /// It was sent to, or came from, a port that does not exist.
    NoSuchPort(PortId),
    /// It was sent to a patch port whose peer is missing.
    NoPeer(PortId),
    /// It was sent to a tunnel with no far end, or with this host as the far end.
    NoTunnelDestination(PortId),
    /// Its VLAN is not allowed on this port.
    VlanNotAllowed(PortId),
    /// `normal` does not forward its destination, a reserved multicast address.
    ReservedMulticast,
    /// It was flooded, but no other port takes it.
    NobodyToFloodTo,
    /// This group is missing, or has no live bucket.
    NoBucket(GroupId),
    /// It is a fragment, and the bridge drops those.
    Fragment,
    /// It is a BFD packet, which this port keeps for itself.
    Bfd(PortId),
    /// It came in on this port, which is kept for mirrors' copies.
    MirrorOutput(PortId),
    /// Its tunnel reported congestion, and it cannot carry the mark.
    Congestion,
    /// It was forked after an `exit` in a bucket or beyond a patch port, which the switch then runs
    /// in place of the table.
    EarlierExit,
    /// The bridge does not exist.
    NoSuchBridge,
    /// Resubmits, groups or patch ports were nested too deeply.
    TooDeep,
    /// It took more than 4,096 resubmits.
    TooManyResubmits,
    /// The stack grew too large.
    StackTooDeep,
    /// It gathered more than 64 KiB of actions, and later tables were not looked up.
    TooManyActions,
    /// This port of a live bridge is set not to receive, or not to forward.
    PortStopped(PortId),
    /// It was to be cut short for this port, which is no device.
    CannotTruncate(PortId),
}

impl DropReason {
    /// A phrase such as `no flow matches in table 3 of br-int`.
    pub fn describe(self, datapath: &Datapath) -> String {
        let place = |bridge, table| match datapath.bridge(bridge) {
            Some(bridge) => match bridge.table_name(table) {
                Some(name) => format!("table {name} of {}", bridge.name()),
                None => format!("table {table} of {}", bridge.name()),
            },
            None => format!("table {table}"),
        };
        let name = |port| datapath.port_name(port);
        match self {
            Self::Flow(bridge, table) => format!("dropped by a flow in {}", place(bridge, table)),
            Self::Miss(bridge, table) => format!("no flow matches in {}", place(bridge, table)),
            Self::IngressPort(port) => format!("port {} is where the packet came in", name(port)),
            Self::NoSuchPort(port) => format!("there is no port {}", name(port)),
            Self::NoPeer(port) => format!("patch port {} has no peer", name(port)),
            Self::NoTunnelDestination(port) => {
                format!("tunnel {} was given no far end other than this host", name(port))
            }
            Self::VlanNotAllowed(port) => format!("port {} does not take this VLAN", name(port)),
            Self::ReservedMulticast => "reserved multicast addresses are not forwarded".into(),
            Self::NobodyToFloodTo => "there is no other port to flood to".into(),
            Self::NoBucket(group) => format!("group {group} is missing or has no live bucket"),
            Self::Fragment => "the bridge drops fragments".into(),
            Self::Bfd(port) => format!("port {} keeps BFD packets for itself", name(port)),
            Self::MirrorOutput(port) => {
                format!("port {} is a mirror's output, and takes nothing in", name(port))
            }
            Self::Congestion => "the tunnel reports congestion and the packet has no ECN".into(),
            Self::EarlierExit => "the fork resumes with an `exit` that ran before it".into(),
            Self::NoSuchBridge => "there is no such bridge".into(),
            Self::TooDeep => "translation failed: recursion too deep".into(),
            Self::TooManyResubmits => "translation failed: too many resubmits".into(),
            Self::StackTooDeep => "translation failed: stack too deep".into(),
            Self::TooManyActions => "translation stopped at 64 KiB of actions".into(),
            Self::PortStopped(port) => {
                format!("port {} is stopped, by `mod-port` or by spanning tree", name(port))
            }
            Self::CannotTruncate(port) => {
                format!("only a device takes a cut packet, and port {} is none", name(port))
            }
        }
    }
}
