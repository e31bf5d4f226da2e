//! The one description of every field.
//!
//! A row gives: names (the first is the one printed); the place in a [`Key`](crate::Key) as word,
//! lowest bit and width; bytes on the wire; text format; prerequisite; whether it can be masked
//! and written; and wire headers, the preferred one first. Rows are in an order in which every
//! field follows its prerequisites. Fields that the switch stores in one place, such as `nw_src`
//! and `arp_spa`, share their place here too.

use super::{BOTH, Format, MASK, Prerequisite, READ, Spec, WRITE, nx, of, oxm, wide_port, xreg};

macro_rules! fields {
    ($(#[$doc:meta] $field:ident $names:tt ($word:literal $shift:literal $bits:literal) $bytes:literal
        $format:ident $needs:ident $access:ident $headers:tt;)*) => {
        /// A packet header field, or a piece of the state that travels with a packet.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Field {
            $(#[$doc] $field,)*
        }

        pub(super) const FIELDS: &[Field] = &[$(Field::$field),*];

        pub(super) const SPECS: &[Spec] = &[$(Spec {
            names: &$names,
            word: $word,
            shift: $shift,
            bits: $bits,
            bytes: $bytes,
            format: Format::$format,
            prerequisite: Prerequisite::$needs,
            access: $access,
            headers: &$headers,
        }),*];
    };
}

fields! {
    /// The kind of packet; zero for Ethernet.
    PacketType ["packet_type"] (22 32 32) 4 Hex None READ [oxm(44, "OXM_OF_PACKET_TYPE")];
    /// The pass that a recirculated packet resumes.
    RecircId ["recirc_id"] (17 0 32) 4 Hex None READ [nx(36, "NXM_NX_RECIRC_ID")];
    /// The datapath's hash of the packet.
    DpHash ["dp_hash"] (17 32 32) 4 Hex None MASK [nx(35, "NXM_NX_DP_HASH")];
    /// The conjunction that the packet satisfied.
    ConjId ["conj_id"] (19 0 32) 4 Decimal None READ [nx(37, "NXM_NX_CONJ_ID")];
    /// The kernel's packet mark.
    PktMark ["pkt_mark"] (16 0 32) 4 Hex None BOTH [nx(33, "NXM_NX_PKT_MARK")];
    /// The kernel's queueing priority.
    SkbPriority ["skb_priority"] (16 32 32) 4 Hex None READ [];
    /// What connection tracking found.
    CtState ["ct_state"] (18 24 8) 4 CtState None MASK [nx(105, "NXM_NX_CT_STATE")];
    /// The zone that the packet was tracked in.
    CtZone ["ct_zone"] (18 32 16) 2 Decimal None READ [nx(106, "NXM_NX_CT_ZONE")];
    /// The connection's mark.
    CtMark ["ct_mark"] (19 32 32) 4 Hex None BOTH [nx(107, "NXM_NX_CT_MARK")];
    /// The connection's label.
    CtLabel ["ct_label"] (20 0 128) 16 Hex None BOTH [nx(108, "NXM_NX_CT_LABEL")];
    /// 32-bit register 0.
    Reg0 ["reg0"] (8 32 32) 4 Hex None BOTH [nx(0, "NXM_NX_REG0")];
    /// 32-bit register 1.
    Reg1 ["reg1"] (8 0 32) 4 Hex None BOTH [nx(1, "NXM_NX_REG1")];
    /// 32-bit register 2.
    Reg2 ["reg2"] (9 32 32) 4 Hex None BOTH [nx(2, "NXM_NX_REG2")];
    /// 32-bit register 3.
    Reg3 ["reg3"] (9 0 32) 4 Hex None BOTH [nx(3, "NXM_NX_REG3")];
    /// 32-bit register 4.
    Reg4 ["reg4"] (10 32 32) 4 Hex None BOTH [nx(4, "NXM_NX_REG4")];
    /// 32-bit register 5.
    Reg5 ["reg5"] (10 0 32) 4 Hex None BOTH [nx(5, "NXM_NX_REG5")];
    /// 32-bit register 6.
    Reg6 ["reg6"] (11 32 32) 4 Hex None BOTH [nx(6, "NXM_NX_REG6")];
    /// 32-bit register 7.
    Reg7 ["reg7"] (11 0 32) 4 Hex None BOTH [nx(7, "NXM_NX_REG7")];
    /// 32-bit register 8.
    Reg8 ["reg8"] (12 32 32) 4 Hex None BOTH [nx(8, "NXM_NX_REG8")];
    /// 32-bit register 9.
    Reg9 ["reg9"] (12 0 32) 4 Hex None BOTH [nx(9, "NXM_NX_REG9")];
    /// 32-bit register 10.
    Reg10 ["reg10"] (13 32 32) 4 Hex None BOTH [nx(10, "NXM_NX_REG10")];
    /// 32-bit register 11.
    Reg11 ["reg11"] (13 0 32) 4 Hex None BOTH [nx(11, "NXM_NX_REG11")];
    /// 32-bit register 12.
    Reg12 ["reg12"] (14 32 32) 4 Hex None BOTH [nx(12, "NXM_NX_REG12")];
    /// 32-bit register 13.
    Reg13 ["reg13"] (14 0 32) 4 Hex None BOTH [nx(13, "NXM_NX_REG13")];
    /// 32-bit register 14.
    Reg14 ["reg14"] (15 32 32) 4 Hex None BOTH [nx(14, "NXM_NX_REG14")];
    /// 32-bit register 15.
    Reg15 ["reg15"] (15 0 32) 4 Hex None BOTH [nx(15, "NXM_NX_REG15")];
    /// Registers 0 (the high half) and 1.
    Xreg0 ["xreg0"] (8 0 64) 8 Hex None BOTH [xreg(0, "OXM_OF_PKT_REG0")];
    /// Registers 2 (the high half) and 3.
    Xreg1 ["xreg1"] (9 0 64) 8 Hex None BOTH [xreg(1, "OXM_OF_PKT_REG1")];
    /// Registers 4 (the high half) and 5.
    Xreg2 ["xreg2"] (10 0 64) 8 Hex None BOTH [xreg(2, "OXM_OF_PKT_REG2")];
    /// Registers 6 (the high half) and 7.
    Xreg3 ["xreg3"] (11 0 64) 8 Hex None BOTH [xreg(3, "OXM_OF_PKT_REG3")];
    /// Registers 8 (the high half) and 9.
    Xreg4 ["xreg4"] (12 0 64) 8 Hex None BOTH [xreg(4, "OXM_OF_PKT_REG4")];
    /// Registers 10 (the high half) and 11.
    Xreg5 ["xreg5"] (13 0 64) 8 Hex None BOTH [xreg(5, "OXM_OF_PKT_REG5")];
    /// Registers 12 (the high half) and 13.
    Xreg6 ["xreg6"] (14 0 64) 8 Hex None BOTH [xreg(6, "OXM_OF_PKT_REG6")];
    /// Registers 14 (the high half) and 15.
    Xreg7 ["xreg7"] (15 0 64) 8 Hex None BOTH [xreg(7, "OXM_OF_PKT_REG7")];
    /// Registers 0 (the highest) to 3.
    Xxreg0 ["xxreg0"] (8 0 128) 16 Hex None BOTH [nx(111, "NXM_NX_XXREG0")];
    /// Registers 4 (the highest) to 7.
    Xxreg1 ["xxreg1"] (10 0 128) 16 Hex None BOTH [nx(112, "NXM_NX_XXREG1")];
    /// Registers 8 (the highest) to 11.
    Xxreg2 ["xxreg2"] (12 0 128) 16 Hex None BOTH [nx(113, "NXM_NX_XXREG2")];
    /// Registers 12 (the highest) to 15.
    Xxreg3 ["xxreg3"] (14 0 128) 16 Hex None BOTH [nx(114, "NXM_NX_XXREG3")];
    /// The tunnel key, or VNI.
    TunId ["tun_id", "tunnel_id"] (0 0 64) 8 Hex None BOTH
        [oxm(38, "OXM_OF_TUNNEL_ID"), nx(16, "NXM_NX_TUN_ID")];
    /// The outer IPv4 source.
    TunSrc ["tun_src"] (1 32 32) 4 Ipv4 None BOTH [nx(31, "NXM_NX_TUN_IPV4_SRC")];
    /// The outer IPv4 destination.
    TunDst ["tun_dst"] (1 0 32) 4 Ipv4 None BOTH [nx(32, "NXM_NX_TUN_IPV4_DST")];
    /// The outer IPv6 source.
    TunIpv6Src ["tun_ipv6_src"] (2 0 128) 16 Ipv6 None BOTH [nx(109, "NXM_NX_TUN_IPV6_SRC")];
    /// The outer IPv6 destination.
    TunIpv6Dst ["tun_ipv6_dst"] (4 0 128) 16 Ipv6 None BOTH [nx(110, "NXM_NX_TUN_IPV6_DST")];
    /// The VXLAN group policy id.
    TunGbpId ["tun_gbp_id"] (6 16 16) 2 Decimal None BOTH [nx(38, "NXM_NX_TUN_GBP_ID")];
    /// The VXLAN group policy flags.
    TunGbpFlags ["tun_gbp_flags"] (18 8 8) 1 Hex None BOTH [nx(39, "NXM_NX_TUN_GBP_FLAGS")];
    /// The outer type of service.
    TunTos ["tun_tos"] (6 8 8) 1 Decimal None READ [];
    /// The outer time to live.
    TunTtl ["tun_ttl"] (6 0 8) 1 Decimal None READ [];
    /// Flags of the outer header.
    TunFlags ["tun_flags"] (18 0 4) 2 TunFlags None BOTH [nx(104, "NXM_NX_TUN_FLAGS")];
    /// The first Geneve option, mapped to four bytes as OVN maps it.
    TunMetadata0 ["tun_metadata0"] (6 32 32) 4 Hex None BOTH [nx(40, "NXM_NX_TUN_METADATA0")];
    /// The OpenFlow metadata register.
    Metadata ["metadata"] (7 0 64) 8 Hex None BOTH [oxm(2, "OXM_OF_METADATA")];
    /// The ingress port. Its OXM form holds the 32-bit port number.
    InPort ["in_port", "in_port_oxm"] (18 48 16) 2 Port None WRITE
        [wide_port(0, "OXM_OF_IN_PORT"), of(0, "NXM_OF_IN_PORT")];
    /// The output in the action set, as a 32-bit port number on the wire.
    ActsetOutput ["actset_output"] (22 0 16) 4 Port None READ [oxm(43, "OXM_OF_ACTSET_OUTPUT")];
    /// The outer VLAN tag: priority, present bit and id.
    VlanTci ["vlan_tci"] (24 0 16) 2 Hex None BOTH [of(4, "NXM_OF_VLAN_TCI")];
    /// The present bit and id of the outer VLAN tag.
    VlanVid ["vlan_vid"] (24 0 13) 2 Decimal None BOTH [oxm(6, "OXM_OF_VLAN_VID")];
    /// The priority of the outer VLAN tag.
    VlanPcp ["vlan_pcp"] (24 13 3) 1 Decimal Vlan WRITE [oxm(7, "OXM_OF_VLAN_PCP")];
    /// The type of the outer VLAN tag.
    VlanTpid ["vlan_tpid"] (25 32 16) 2 Hex None READ [];
    /// The second VLAN tag.
    InnerVlanTci ["vlan_tci1"] (25 0 16) 2 Hex None READ [];
    /// The type of the second VLAN tag.
    InnerVlanTpid ["vlan_tpid1"] (25 16 16) 2 Hex None READ [];
    /// The Ethernet source.
    EthSrc ["dl_src", "eth_src"] (24 16 48) 6 Mac None BOTH
        [oxm(4, "OXM_OF_ETH_SRC"), of(2, "NXM_OF_ETH_SRC")];
    /// The Ethernet destination.
    EthDst ["dl_dst", "eth_dst"] (23 16 48) 6 Mac None BOTH
        [oxm(3, "OXM_OF_ETH_DST"), of(1, "NXM_OF_ETH_DST")];
    /// The Ethernet type, after any VLAN tag.
    EthType ["dl_type", "eth_type"] (23 0 16) 2 Hex None READ
        [oxm(5, "OXM_OF_ETH_TYPE"), of(3, "NXM_OF_ETH_TYPE")];
    /// The outer MPLS label.
    MplsLabel ["mpls_label"] (26 12 20) 4 Decimal Mpls WRITE [oxm(34, "OXM_OF_MPLS_LABEL")];
    /// The outer MPLS traffic class.
    MplsTc ["mpls_tc"] (26 9 3) 1 Decimal Mpls WRITE [oxm(35, "OXM_OF_MPLS_TC")];
    /// Whether the outer MPLS label is the last.
    MplsBos ["mpls_bos"] (26 8 1) 1 Decimal Mpls READ [oxm(36, "OXM_OF_MPLS_BOS")];
    /// The outer MPLS time to live.
    MplsTtl ["mpls_ttl"] (26 0 8) 1 Decimal Mpls WRITE [nx(30, "NXM_NX_MPLS_TTL")];
    /// The IPv4 source.
    Ipv4Src ["nw_src", "ip_src"] (27 32 32) 4 Ipv4 Ipv4 BOTH
        [oxm(11, "OXM_OF_IPV4_SRC"), of(7, "NXM_OF_IP_SRC")];
    /// The IPv4 destination.
    Ipv4Dst ["nw_dst", "ip_dst"] (27 0 32) 4 Ipv4 Ipv4 BOTH
        [oxm(12, "OXM_OF_IPV4_DST"), of(8, "NXM_OF_IP_DST")];
    /// The IPv6 source.
    Ipv6Src ["ipv6_src"] (29 0 128) 16 Ipv6 Ipv6 BOTH
        [oxm(26, "OXM_OF_IPV6_SRC"), nx(19, "NXM_NX_IPV6_SRC")];
    /// The IPv6 destination.
    Ipv6Dst ["ipv6_dst"] (31 0 128) 16 Ipv6 Ipv6 BOTH
        [oxm(27, "OXM_OF_IPV6_DST"), nx(20, "NXM_NX_IPV6_DST")];
    /// The IPv6 flow label.
    Ipv6Label ["ipv6_label"] (37 32 20) 4 Hex Ipv6 BOTH
        [oxm(28, "OXM_OF_IPV6_FLABEL"), nx(27, "NXM_NX_IPV6_LABEL")];
    /// The IP protocol.
    IpProto ["nw_proto", "ip_proto"] (37 0 8) 1 Decimal Ip READ
        [oxm(10, "OXM_OF_IP_PROTO"), of(6, "NXM_OF_IP_PROTO")];
    /// The DSCP, in the low six bits.
    IpDscp ["ip_dscp"] (37 18 6) 1 Decimal Ip WRITE [oxm(8, "OXM_OF_IP_DSCP")];
    /// The DSCP, in the high six bits; the low two are ignored.
    IpTos ["nw_tos"] (37 16 8) 1 Decimal Ip WRITE [of(5, "NXM_OF_IP_TOS")];
    /// The ECN bits.
    IpEcn ["nw_ecn", "ip_ecn"] (37 16 2) 1 Decimal Ip WRITE
        [oxm(9, "OXM_OF_IP_ECN"), nx(28, "NXM_NX_IP_ECN")];
    /// The time to live, or hop limit.
    IpTtl ["nw_ttl"] (37 8 8) 1 Decimal Ip WRITE [nx(29, "NXM_NX_IP_TTL")];
    /// Whether the packet is a fragment, and a later one.
    IpFrag ["nw_frag", "ip_frag"] (37 24 2) 1 Frag Ip MASK [nx(26, "NXM_NX_IP_FRAG")];
    /// The ARP sender's IPv4 address.
    ArpSpa ["arp_spa"] (27 32 32) 4 Ipv4 Arp BOTH
        [oxm(22, "OXM_OF_ARP_SPA"), of(16, "NXM_OF_ARP_SPA")];
    /// The ARP target's IPv4 address.
    ArpTpa ["arp_tpa"] (27 0 32) 4 Ipv4 Arp BOTH
        [oxm(23, "OXM_OF_ARP_TPA"), of(17, "NXM_OF_ARP_TPA")];
    /// The ARP operation. The switch keeps its low byte only.
    ArpOp ["arp_op"] (37 0 8) 2 Decimal Arp WRITE
        [oxm(21, "OXM_OF_ARP_OP"), of(15, "NXM_OF_ARP_OP")];
    /// The ARP sender's Ethernet address.
    ArpSha ["arp_sha"] (40 16 48) 6 Mac Arp BOTH
        [oxm(24, "OXM_OF_ARP_SHA"), nx(17, "NXM_NX_ARP_SHA")];
    /// The ARP target's Ethernet address.
    ArpTha ["arp_tha"] (41 16 48) 6 Mac Arp BOTH
        [oxm(25, "OXM_OF_ARP_THA"), nx(18, "NXM_NX_ARP_THA")];
    /// The TCP source port.
    TcpSrc ["tcp_src", "tp_src"] (42 48 16) 2 Decimal Tcp BOTH
        [oxm(13, "OXM_OF_TCP_SRC"), of(9, "NXM_OF_TCP_SRC")];
    /// The TCP destination port.
    TcpDst ["tcp_dst", "tp_dst"] (42 32 16) 2 Decimal Tcp BOTH
        [oxm(14, "OXM_OF_TCP_DST"), of(10, "NXM_OF_TCP_DST")];
    /// The TCP flags.
    TcpFlags ["tcp_flags"] (40 0 12) 2 TcpFlags Tcp MASK
        [nx(34, "NXM_NX_TCP_FLAGS"), oxm(42, "OXM_OF_TCP_FLAGS")];
    /// The UDP source port.
    UdpSrc ["udp_src"] (42 48 16) 2 Decimal Udp BOTH
        [oxm(15, "OXM_OF_UDP_SRC"), of(11, "NXM_OF_UDP_SRC")];
    /// The UDP destination port.
    UdpDst ["udp_dst"] (42 32 16) 2 Decimal Udp BOTH
        [oxm(16, "OXM_OF_UDP_DST"), of(12, "NXM_OF_UDP_DST")];
    /// The SCTP source port.
    SctpSrc ["sctp_src"] (42 48 16) 2 Decimal Sctp BOTH [oxm(17, "OXM_OF_SCTP_SRC")];
    /// The SCTP destination port.
    SctpDst ["sctp_dst"] (42 32 16) 2 Decimal Sctp BOTH [oxm(18, "OXM_OF_SCTP_DST")];
    /// The ICMP type.
    IcmpType ["icmp_type"] (42 48 8) 1 Decimal Icmp WRITE
        [oxm(19, "OXM_OF_ICMPV4_TYPE"), of(13, "NXM_OF_ICMP_TYPE")];
    /// The ICMP code.
    IcmpCode ["icmp_code"] (42 32 8) 1 Decimal Icmp WRITE
        [oxm(20, "OXM_OF_ICMPV4_CODE"), of(14, "NXM_OF_ICMP_CODE")];
    /// The ICMPv6 type.
    Icmpv6Type ["icmpv6_type"] (42 48 8) 1 Decimal Icmpv6 WRITE
        [oxm(29, "OXM_OF_ICMPV6_TYPE"), nx(21, "NXM_NX_ICMPV6_TYPE")];
    /// The ICMPv6 code.
    Icmpv6Code ["icmpv6_code"] (42 32 8) 1 Decimal Icmpv6 WRITE
        [oxm(30, "OXM_OF_ICMPV6_CODE"), nx(22, "NXM_NX_ICMPV6_CODE")];
    /// The target of neighbour discovery.
    NdTarget ["nd_target"] (38 0 128) 16 Ipv6 Nd BOTH
        [oxm(31, "OXM_OF_IPV6_ND_TARGET"), nx(23, "NXM_NX_ND_TARGET")];
    /// A neighbour solicitation's source link-layer address.
    NdSll ["nd_sll"] (40 16 48) 6 Mac NdSolicitation BOTH
        [oxm(32, "OXM_OF_IPV6_ND_SLL"), nx(24, "NXM_NX_ND_SLL")];
    /// A neighbour advertisement's target link-layer address.
    NdTll ["nd_tll"] (41 16 48) 6 Mac NdAdvertisement BOTH
        [oxm(33, "OXM_OF_IPV6_ND_TLL"), nx(25, "NXM_NX_ND_TLL")];
    /// The IPv4 source of the connection's first packet.
    CtIpv4Src ["ct_nw_src"] (28 32 32) 4 Ipv4 CtIpv4 MASK [nx(120, "NXM_NX_CT_NW_SRC")];
    /// The IPv4 destination of the connection's first packet.
    CtIpv4Dst ["ct_nw_dst"] (28 0 32) 4 Ipv4 CtIpv4 MASK [nx(121, "NXM_NX_CT_NW_DST")];
    /// The IPv6 source of the connection's first packet.
    CtIpv6Src ["ct_ipv6_src"] (33 0 128) 16 Ipv6 CtIpv6 MASK [nx(122, "NXM_NX_CT_IPV6_SRC")];
    /// The IPv6 destination of the connection's first packet.
    CtIpv6Dst ["ct_ipv6_dst"] (35 0 128) 16 Ipv6 CtIpv6 MASK [nx(123, "NXM_NX_CT_IPV6_DST")];
    /// The IP protocol of the connection's first packet.
    CtIpProto ["ct_nw_proto"] (18 16 8) 1 Decimal Ct READ [nx(119, "NXM_NX_CT_NW_PROTO")];
    /// The source port, or ICMP type, of the connection's first packet.
    CtTpSrc ["ct_tp_src"] (42 16 16) 2 Decimal Ct MASK [nx(124, "NXM_NX_CT_TP_SRC")];
    /// The destination port, or ICMP code, of the connection's first packet.
    CtTpDst ["ct_tp_dst"] (42 0 16) 2 Decimal Ct MASK [nx(125, "NXM_NX_CT_TP_DST")];
    /// The frame's length in bytes, or zero if that is not known. Only `check_pkt_larger` reads it.
    PktLen ["pkt_len"] (22 16 16) 2 Decimal None READ [];
}
