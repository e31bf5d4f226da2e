//! Kinds of packet that several stages look for.

use flowsnap_engine::{Direction, Family};
use flowsnap_flow::protocol::{eth_type, frag, ip_proto};
use flowsnap_flow::{Field, MacAddr, Match, OfPort};

pub(crate) const DIRECTIONS: [Direction; 2] = [Direction::Egress, Direction::Ingress];
pub(crate) const FAMILIES: [Family; 2] = [Family::Ipv4, Family::Ipv6];

/// ICMPv6 types.
pub(crate) mod icmpv6 {
    pub(crate) use flowsnap_flow::protocol::icmpv6_type::*;

    pub(crate) const MLD_QUERY: u8 = 130;
    /// Version 1 report and done, and version 2 report.
    pub(crate) const MLD_REPORTS: [u8; 3] = [131, 132, 143];
    pub(crate) const ROUTER_SOLICITATION: u8 = 133;
    pub(crate) const ROUTER_ADVERTISEMENT: u8 = 134;
    pub(crate) const REDIRECT: u8 = 137;
}

pub(crate) fn from_port(number: OfPort) -> Match {
    Match::new().with(Field::InPort, number)
}

pub(crate) fn ethernet(kind: u16) -> Match {
    Match::new().with(Field::EthType, kind)
}

/// Broadcast too.
pub(crate) fn multicast() -> Match {
    Match::new().masked(Field::EthDst, MacAddr::MULTICAST_BIT, MacAddr::MULTICAST_BIT)
}

pub(crate) fn unicast() -> Match {
    Match::new().masked(Field::EthDst, MacAddr::ZERO, MacAddr::MULTICAST_BIT)
}

pub(crate) fn arp_request() -> Match {
    ethernet(eth_type::ARP).with(Field::ArpOp, 1u16)
}

pub(crate) fn ip(family: Family) -> Match {
    ethernet(match family {
        Family::Ipv4 => eth_type::IPV4,
        Family::Ipv6 => eth_type::IPV6,
    })
}

pub(crate) fn protocol(family: Family, number: u8) -> Match {
    ip(family).with(Field::IpProto, number)
}

pub(crate) fn icmp6(kind: u8) -> Match {
    protocol(Family::Ipv6, ip_proto::ICMPV6).with(Field::Icmpv6Type, kind)
}

pub(crate) fn dhcp_request(family: Family) -> Match {
    let (client, server) = dhcp_ports(family);
    udp(family, client, server)
}

pub(crate) fn dhcp_reply(family: Family) -> Match {
    let (client, server) = dhcp_ports(family);
    udp(family, server, client)
}

pub(crate) fn unfragmented(packets: Match) -> Match {
    packets.with(Field::IpFrag, 0u8)
}

pub(crate) fn first_fragments(packets: Match) -> Match {
    packets.with(Field::IpFrag, frag::ANY)
}

pub(crate) fn later_fragments(packets: Match) -> Match {
    packets.with(Field::IpFrag, frag::ANY | frag::LATER)
}

fn dhcp_ports(family: Family) -> (u16, u16) {
    match family {
        Family::Ipv4 => (68, 67),
        Family::Ipv6 => (546, 547),
    }
}

fn udp(family: Family, source: u16, destination: u16) -> Match {
    protocol(family, ip_proto::UDP).with(Field::UdpSrc, source).with(Field::UdpDst, destination)
}
