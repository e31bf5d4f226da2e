//! Kinds of packet that several stages look for.

use flowsnap_engine::Family;
use flowsnap_flow::protocol::{eth_type, frag, ip_proto};
use flowsnap_flow::{Field, MacAddr, Match, OfPort};

use super::registers::NETWORK;
use crate::compile::ids::Id;

pub(super) const FAMILIES: [Family; 2] = [Family::Ipv4, Family::Ipv6];

/// ICMPv6 types.
pub(super) mod icmpv6 {
    pub(in super::super) use flowsnap_flow::protocol::icmpv6_type::*;

    pub(in super::super) const MLD_QUERY: u8 = 130;
    /// Version 1 report and done, and version 2 report.
    pub(in super::super) const MLD_REPORTS: [u8; 3] = [131, 132, 143];
    pub(in super::super) const ROUTER_SOLICITATION: u8 = 133;
    pub(in super::super) const ROUTER_ADVERTISEMENT: u8 = 134;
    pub(in super::super) const REDIRECT: u8 = 137;
}

pub(super) fn from_port(number: OfPort) -> Match {
    Match::new().with(Field::InPort, number)
}

pub(super) fn on_network(network: Id) -> Match {
    Match::new().with(NETWORK, network.get())
}

pub(super) fn ethernet(kind: u16) -> Match {
    Match::new().with(Field::EthType, kind)
}

/// Broadcast too.
pub(super) fn multicast() -> Match {
    Match::new().masked(Field::EthDst, MacAddr::MULTICAST_BIT, MacAddr::MULTICAST_BIT)
}

pub(super) fn arp_request() -> Match {
    ethernet(eth_type::ARP).with(Field::ArpOp, 1u16)
}

pub(super) fn ip(family: Family) -> Match {
    ethernet(match family {
        Family::Ipv4 => eth_type::IPV4,
        Family::Ipv6 => eth_type::IPV6,
    })
}

pub(super) fn protocol(family: Family, number: u8) -> Match {
    ip(family).with(Field::IpProto, number)
}

pub(super) fn icmp6(kind: u8) -> Match {
    protocol(Family::Ipv6, ip_proto::ICMPV6).with(Field::Icmpv6Type, kind)
}

pub(super) fn dhcp_request(family: Family) -> Match {
    let (client, server) = dhcp_ports(family);
    udp(family, client, server)
}

pub(super) fn dhcp_reply(family: Family) -> Match {
    let (client, server) = dhcp_ports(family);
    udp(family, server, client)
}

pub(super) fn unfragmented(packets: Match) -> Match {
    packets.with(Field::IpFrag, 0u8)
}

pub(super) fn first_fragments(packets: Match) -> Match {
    packets.with(Field::IpFrag, frag::ANY)
}

pub(super) fn later_fragments(packets: Match) -> Match {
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
