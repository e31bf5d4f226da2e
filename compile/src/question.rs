//! What flows cannot answer, and so send up to flowsnap with the packet.

use std::net::IpAddr;

use flowsnap_engine::{Direction, Family};
use flowsnap_flow::{Action, Controller, Field, MacAddr};

use crate::features::meters::METER;

/// The controller id of the connection that gets these packets.
pub const CONTROLLER_ID: u16 = 0xf5a9;

/// The address that a question is about. An IPv4 address takes the low quarter. Address checks and
/// rules use these registers too.
const ADDRESS: Field = Field::Xxreg2;
const IPV4_ADDRESS: Field = Field::Reg11;

/// The register of [`Question::NextHop`]'s address, which routes fill.
pub(crate) fn address_register(family: Family) -> Field {
    if family == Family::Ipv4 { IPV4_ADDRESS } else { ADDRESS }
}

/// The action that counts a packet against its port's meter, and ends it if the port has sent too many.
pub(crate) fn metered() -> Action {
    METER.run()
}

/// Why a packet comes up. Its network is in the register that the pipeline keeps that in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Question {
    /// It is DHCP, DHCPv6, a router solicitation or ARP for the DHCP server, from the guest that it
    /// came in from.
    Lease,
    /// It is a neighbour solicitation for an address that flowsnap answers for with this MAC.
    Solicitation(MacAddr),
    /// It is routed, and waits for the MAC of its next hop, which is asked for as this MAC and
    /// address.
    NextHop(MacAddr, IpAddr),
    /// It cannot be routed, and its sender gets an ICMP error from this address.
    Error(RoutingError, IpAddr),
    /// Nothing listens at its destination: TCP gets a reset, and UDP "port unreachable".
    Refused,
    /// It is a copy of ARP or of a neighbour advertisement, which may tell a next hop's MAC.
    Announcement,
    /// Its connection has a translation that is out of date, and must be forgotten. It has the addresses
    /// and ports of that connection's first packet.
    Stale,
    /// It is a copy of a packet that a rule rejects, to be answered as if nothing listened.
    Rejected,
    /// It is a copy to be reported, on its port's account.
    Report,
    /// The same on its rule's account. It follows the other, if that passed its meter.
    RuleReport,
    /// It is from a guest that is moving here, and has not been heard here before.
    Arrival,
    /// It is a message about a guest's move.
    Handover {
        /// Whether the flows that it met hold the guest to be on this host.
        has_guest: bool,
    },
    /// It is TCP from or to a guest that has just moved here, and fits no connection.
    Stray(Direction),
}

/// Why a router returns a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoutingError {
    /// Its TTL has run out.
    TimeExceeded,
    /// No route has its destination.
    NoRoute,
    /// It is larger than this MTU.
    TooBig(u16),
}

impl Question {
    /// The actions that send the packet up. What the meter drops goes no further, whichever flow
    /// would have sent it on. So where only a copy is to come up, these actions must come last.
    pub(crate) fn ask(self) -> Vec<Action> {
        vec![metered(), self.send_up()]
    }

    /// The last of those actions, for a flow that has a meter of its own.
    pub(crate) fn send_up(self) -> Action {
        let userdata = self.write();
        Action::Controller(Box::new(Controller {
            id: CONTROLLER_ID,
            userdata,
            ..Default::default()
        }))
    }

    /// The action that sends up a copy, if `meter` passes it. The packet itself goes on either way.
    pub(crate) fn copy(self, meter: u32) -> Action {
        let (userdata, meter) = (self.write(), Some(meter));
        let controller = Controller { id: CONTROLLER_ID, userdata, meter, ..Default::default() };
        Action::Controller(Box::new(controller))
    }

    /// The question that `action` asks.
    pub fn asked_by(action: &Action) -> Option<Self> {
        match action {
            Action::Controller(it) if it.id == CONTROLLER_ID => Self::read(&it.userdata),
            _ => None,
        }
    }

    /// Flows that an earlier release installed send these bytes until they are replaced.
    fn write(self) -> Vec<u8> {
        let octets = |address: IpAddr| match address {
            IpAddr::V4(v4) => v4.octets().to_vec(),
            IpAddr::V6(v6) => v6.octets().to_vec(),
        };
        match self {
            Self::Lease => vec![1],
            Self::Solicitation(mac) => [&[2][..], &mac.octets()].concat(),
            Self::NextHop(mac, from) => [&[3][..], &mac.octets(), &octets(from)].concat(),
            Self::Error(RoutingError::TimeExceeded, from) => [vec![4], octets(from)].concat(),
            Self::Error(RoutingError::NoRoute, from) => [vec![5], octets(from)].concat(),
            Self::Error(RoutingError::TooBig(mtu), from) => {
                [&[6][..], &mtu.to_be_bytes(), &octets(from)].concat()
            }
            Self::Refused => vec![7],
            Self::Announcement => vec![8],
            Self::Stale => vec![9],
            Self::Rejected => vec![16],
            Self::Report => vec![17],
            Self::RuleReport => vec![18],
            Self::Arrival => vec![32],
            Self::Handover { has_guest } => vec![33, has_guest.into()],
            Self::Stray(direction) => vec![34, (direction == Direction::Egress).into()],
        }
    }

    /// The question in a controller action's `userdata`.
    pub fn read(userdata: &[u8]) -> Option<Self> {
        let address = |octets: &[u8]| {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
        };
        Some(match userdata {
            [1] => Self::Lease,
            [2, mac @ ..] => Self::Solicitation(MacAddr::new(mac.try_into().ok()?)),
            [3, rest @ ..] => {
                let (mac, from) = rest.split_first_chunk()?;
                Self::NextHop(MacAddr::new(*mac), address(from)?)
            }
            [4, from @ ..] => Self::Error(RoutingError::TimeExceeded, address(from)?),
            [5, from @ ..] => Self::Error(RoutingError::NoRoute, address(from)?),
            [6, high, low, from @ ..] => {
                Self::Error(RoutingError::TooBig(u16::from_be_bytes([*high, *low])), address(from)?)
            }
            [7] => Self::Refused,
            [8] => Self::Announcement,
            [9] => Self::Stale,
            [16] => Self::Rejected,
            [17] => Self::Report,
            [18] => Self::RuleReport,
            [32] => Self::Arrival,
            [33, has_guest] => Self::Handover { has_guest: *has_guest != 0 },
            [34, 0] => Self::Stray(Direction::Ingress),
            [34, 1] => Self::Stray(Direction::Egress),
            _ => return None,
        })
    }
}
