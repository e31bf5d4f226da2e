//! Words that the parser and the printer share.

use crate::protocol::{eth_type, frag, ip_proto};
use crate::{FlowFlags, Format};

/// Words that stand for an Ethernet type and perhaps an IP protocol.
pub(super) const PROTOCOLS: [(&str, u16, Option<u8>); 14] = [
    ("icmp", eth_type::IPV4, Some(ip_proto::ICMP)),
    ("tcp", eth_type::IPV4, Some(ip_proto::TCP)),
    ("udp", eth_type::IPV4, Some(ip_proto::UDP)),
    ("sctp", eth_type::IPV4, Some(ip_proto::SCTP)),
    ("icmp6", eth_type::IPV6, Some(ip_proto::ICMPV6)),
    ("tcp6", eth_type::IPV6, Some(ip_proto::TCP)),
    ("udp6", eth_type::IPV6, Some(ip_proto::UDP)),
    ("sctp6", eth_type::IPV6, Some(ip_proto::SCTP)),
    ("ip", eth_type::IPV4, None),
    ("ipv6", eth_type::IPV6, None),
    ("arp", eth_type::ARP, None),
    ("rarp", eth_type::RARP, None),
    ("mpls", eth_type::MPLS, None),
    ("mplsm", eth_type::MPLS_MULTICAST, None),
];

/// Words for protocols that are read but never written.
pub(super) const PROTOCOL_ALIASES: [(&str, u16, Option<u8>); 4] = [
    ("ipv4", eth_type::IPV4, None),
    ("ip4", eth_type::IPV4, None),
    ("ip6", eth_type::IPV6, None),
    ("igmp", eth_type::IPV4, Some(ip_proto::IGMP)),
];

/// Name, value and mask. A name is read as its first row.
pub(super) const FRAGMENTS: [(&str, u8, u8); 7] = [
    ("no", 0, frag::ANY | frag::LATER),
    ("first", frag::ANY, frag::ANY | frag::LATER),
    ("later", frag::ANY | frag::LATER, frag::ANY | frag::LATER),
    ("yes", frag::ANY, frag::ANY),
    ("not_later", 0, frag::LATER),
    ("no", 0, frag::ANY),
    ("later", frag::LATER, frag::LATER),
];

pub(super) const FLOW_FLAGS: [(&str, FlowFlags); 5] = [
    ("send_flow_rem", FlowFlags::SEND_FLOW_REM),
    ("check_overlap", FlowFlags::CHECK_OVERLAP),
    ("reset_counts", FlowFlags::RESET_COUNTS),
    ("no_packet_counts", FlowFlags::NO_PACKET_COUNTS),
    ("no_byte_counts", FlowFlags::NO_BYTE_COUNTS),
];

/// Packet-in reasons, by wire value.
pub(super) const REASONS: [&str; 6] =
    ["no_match", "action", "invalid_ttl", "action_set", "group", "packet_out"];

/// Application gateways, with the ports that stand for them.
pub(super) const ALGS: [(&str, u16); 2] = [("ftp", 21), ("tftp", 69)];

/// The names of a flag field's bits, lowest first.
pub(super) fn flags(format: Format) -> &'static [&'static str] {
    match format {
        Format::CtState => &["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"],
        Format::TcpFlags => &[
            "fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]",
        ],
        Format::TunFlags => &["oam", "df", "csum", "key"],
        _ => &[],
    }
}
