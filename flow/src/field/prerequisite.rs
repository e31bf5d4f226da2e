//! What a packet must be for a field to exist in it.

use super::Field;
use crate::protocol::{ct_state, eth_type, icmpv6_type, ip_proto, vlan};

/// What a packet must be for a field to exist in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prerequisite {
    /// Every packet has the field.
    None,
    /// A VLAN tag.
    Vlan,
    /// MPLS.
    Mpls,
    /// ARP or reverse ARP.
    Arp,
    /// IPv4 or IPv6.
    Ip,
    /// IPv4.
    Ipv4,
    /// IPv6.
    Ipv6,
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// SCTP.
    Sctp,
    /// ICMP over IPv4.
    Icmp,
    /// ICMPv6.
    Icmpv6,
    /// A neighbour solicitation or advertisement.
    Nd,
    /// A neighbour solicitation.
    NdSolicitation,
    /// A neighbour advertisement.
    NdAdvertisement,
    /// IP, and part of a valid connection.
    Ct,
    /// IPv4, and part of a valid connection.
    CtIpv4,
    /// IPv6, and part of a valid connection.
    CtIpv6,
}

impl Prerequisite {
    /// Whether it holds. `read(field, mask)` gives those bits of a field, with any that are not
    /// known as zero; it is asked for no more than the answer depends on.
    #[inline]
    pub fn holds(self, mut read: impl FnMut(Field, u128) -> u128) -> bool {
        self.check(&mut read)
    }

    fn check(self, read: &mut impl FnMut(Field, u128) -> u128) -> bool {
        let mut eth = || read(Field::EthType, 0xffff) as u16;
        match self {
            Self::None => true,
            Self::Vlan => read(Field::VlanTci, vlan::PRESENT.into()) != 0,
            Self::Mpls => matches!(eth(), eth_type::MPLS | eth_type::MPLS_MULTICAST),
            Self::Arp => matches!(eth(), eth_type::ARP | eth_type::RARP),
            Self::Ip => matches!(eth(), eth_type::IPV4 | eth_type::IPV6),
            Self::Ipv4 => eth() == eth_type::IPV4,
            Self::Ipv6 => eth() == eth_type::IPV6,
            Self::Tcp => Self::Ip.carries(ip_proto::TCP, read),
            Self::Udp => Self::Ip.carries(ip_proto::UDP, read),
            Self::Sctp => Self::Ip.carries(ip_proto::SCTP, read),
            Self::Icmp => Self::Ipv4.carries(ip_proto::ICMP, read),
            Self::Icmpv6 => Self::Ipv6.carries(ip_proto::ICMPV6, read),
            Self::Nd => Self::NdSolicitation.check(read) || Self::NdAdvertisement.check(read),
            Self::NdSolicitation => Self::is_nd(icmpv6_type::NEIGHBOUR_SOLICITATION, read),
            Self::NdAdvertisement => Self::is_nd(icmpv6_type::NEIGHBOUR_ADVERTISEMENT, read),
            Self::Ct => Self::Ip.is_connected(read),
            Self::CtIpv4 => Self::Ipv4.is_connected(read),
            Self::CtIpv6 => Self::Ipv6.is_connected(read),
        }
    }

    fn carries(self, protocol: u8, read: &mut impl FnMut(Field, u128) -> u128) -> bool {
        self.check(read) && read(Field::IpProto, 0xff) == protocol.into()
    }

    fn is_nd(kind: u8, read: &mut impl FnMut(Field, u128) -> u128) -> bool {
        Self::Icmpv6.check(read)
            && read(Field::Icmpv6Code, 0xff) == 0
            && read(Field::Icmpv6Type, 0xff) == kind.into()
    }

    fn is_connected(self, read: &mut impl FnMut(Field, u128) -> u128) -> bool {
        let valid = ct_state::NEW | ct_state::ESTABLISHED | ct_state::REPLY;
        self.check(read) && read(Field::CtState, valid.into()) != 0
    }

    /// What to add to a match to satisfy it, in `ovs-ofctl` words.
    pub(crate) const fn example(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Vlan => "`vlan_tci=0x1000/0x1000`",
            Self::Mpls => "`mpls`",
            Self::Arp => "`arp`",
            Self::Ip => "`ip` or `ipv6`",
            Self::Ipv4 => "`ip`",
            Self::Ipv6 => "`ipv6`",
            Self::Tcp => "`tcp` or `tcp6`",
            Self::Udp => "`udp` or `udp6`",
            Self::Sctp => "`sctp` or `sctp6`",
            Self::Icmp => "`icmp`",
            Self::Icmpv6 => "`icmp6`",
            Self::Nd => "`icmp6,icmp_type=135` or `icmp6,icmp_type=136`",
            Self::NdSolicitation => "`icmp6,icmp_type=135`",
            Self::NdAdvertisement => "`icmp6,icmp_type=136`",
            Self::Ct => "`ip` or `ipv6`, and a state such as `ct_state=+trk+est`",
            Self::CtIpv4 => "`ip`, and a state such as `ct_state=+trk+est`",
            Self::CtIpv6 => "`ipv6`, and a state such as `ct_state=+trk+est`",
        }
    }
}
