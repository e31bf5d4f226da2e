//! Well-known values of packet fields.

/// Values of [`Field::EthType`](crate::Field::EthType), and VLAN tag types.
pub mod eth_type {
    /// IPv4.
    pub const IPV4: u16 = 0x0800;
    /// ARP.
    pub const ARP: u16 = 0x0806;
    /// Reverse ARP.
    pub const RARP: u16 = 0x8035;
    /// An 802.1Q tag.
    pub const VLAN: u16 = 0x8100;
    /// IPv6.
    pub const IPV6: u16 = 0x86dd;
    /// Unicast MPLS.
    pub const MPLS: u16 = 0x8847;
    /// Multicast MPLS.
    pub const MPLS_MULTICAST: u16 = 0x8848;
    /// An 802.1ad service tag.
    pub const SERVICE_VLAN: u16 = 0x88a8;
}

/// Values of [`Field::IpProto`](crate::Field::IpProto).
pub mod ip_proto {
    /// ICMP for IPv4.
    pub const ICMP: u8 = 1;
    /// IGMP.
    pub const IGMP: u8 = 2;
    /// TCP.
    pub const TCP: u8 = 6;
    /// UDP.
    pub const UDP: u8 = 17;
    /// ICMP for IPv6.
    pub const ICMPV6: u8 = 58;
    /// SCTP.
    pub const SCTP: u8 = 132;
}

/// Values of [`Field::Icmpv6Type`](crate::Field::Icmpv6Type).
pub mod icmpv6_type {
    /// Neighbour solicitation.
    pub const NEIGHBOUR_SOLICITATION: u8 = 135;
    /// Neighbour advertisement.
    pub const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
}

/// Bits of [`Field::CtState`](crate::Field::CtState).
pub mod ct_state {
    /// Starts a connection, or belongs to one that has seen no reply.
    pub const NEW: u8 = 0x01;
    /// Belongs to a connection that has seen both directions.
    pub const ESTABLISHED: u8 = 0x02;
    /// Related to a connection, as an ICMP error is.
    pub const RELATED: u8 = 0x04;
    /// Travels in the reply direction.
    pub const REPLY: u8 = 0x08;
    /// The tracker could make no sense of it.
    pub const INVALID: u8 = 0x10;
    /// Has been through the tracker.
    pub const TRACKED: u8 = 0x20;
    /// Its source was translated.
    pub const SNAT: u8 = 0x40;
    /// Its destination was translated.
    pub const DNAT: u8 = 0x80;
}

/// Bits of [`Field::IpFrag`](crate::Field::IpFrag).
pub mod frag {
    /// Any fragment.
    pub const ANY: u8 = 0x1;
    /// A fragment other than the first.
    pub const LATER: u8 = 0x2;
}

/// Bits of [`Field::TunFlags`](crate::Field::TunFlags). Flows can see only `OAM`.
pub mod tun_flags {
    /// A control packet.
    pub const OAM: u8 = 0x1;
    /// The outer header forbids fragmenting.
    pub const DONT_FRAGMENT: u8 = 0x2;
    /// The outer header has a checksum.
    pub const CHECKSUM: u8 = 0x4;
    /// The outer header has a tunnel id.
    pub const KEY: u8 = 0x8;
}

/// Parts of [`Field::VlanTci`](crate::Field::VlanTci).
pub mod vlan {
    /// The VLAN id.
    pub const VID: u16 = 0x0fff;
    /// Set when the packet has a tag.
    pub const PRESENT: u16 = 0x1000;
    /// The priority.
    pub const PCP: u16 = 0xe000;
}
