//! Reads a packet in the datapath's syntax: `in_port(1),eth_type(0x0800),ipv4(proto=6),tcp(dst=80)`.

use super::error::{Parsed, Problem, require};
use super::items::{Item, items};
use super::matches::MatchBuilder;
use super::values;
use crate::Field;
use crate::protocol::vlan;

/// Attributes that hold one value.
const VALUES: [(&str, Field); 10] = [
    ("in_port", Field::InPort),
    ("eth_type", Field::EthType),
    ("tcp_flags", Field::TcpFlags),
    ("skb_priority", Field::SkbPriority),
    ("skb_mark", Field::PktMark),
    ("dp_hash", Field::DpHash),
    ("ct_state", Field::CtState),
    ("ct_zone", Field::CtZone),
    ("ct_mark", Field::CtMark),
    ("ct_label", Field::CtLabel),
];

type Members = &'static [(&'static str, Field)];

/// Attributes that hold `name=value` members.
const HEADERS: [(&str, Members); 15] = [
    ("eth", &[("src", Field::EthSrc), ("dst", Field::EthDst)]),
    ("vlan", &[("vid", Field::VlanVid), ("pcp", Field::VlanPcp)]),
    (
        "mpls",
        &[
            ("label", Field::MplsLabel),
            ("tc", Field::MplsTc),
            ("ttl", Field::MplsTtl),
            ("bos", Field::MplsBos),
        ],
    ),
    (
        "arp",
        &[
            ("sip", Field::ArpSpa),
            ("tip", Field::ArpTpa),
            ("op", Field::ArpOp),
            ("sha", Field::ArpSha),
            ("tha", Field::ArpTha),
        ],
    ),
    (
        "ipv4",
        &[
            ("src", Field::Ipv4Src),
            ("dst", Field::Ipv4Dst),
            ("proto", Field::IpProto),
            ("tos", Field::IpTos),
            ("ttl", Field::IpTtl),
            ("frag", Field::IpFrag),
        ],
    ),
    (
        "ipv6",
        &[
            ("src", Field::Ipv6Src),
            ("dst", Field::Ipv6Dst),
            ("label", Field::Ipv6Label),
            ("proto", Field::IpProto),
            ("tclass", Field::IpTos),
            ("hlimit", Field::IpTtl),
            ("frag", Field::IpFrag),
        ],
    ),
    ("tcp", &[("src", Field::TcpSrc), ("dst", Field::TcpDst)]),
    ("udp", &[("src", Field::UdpSrc), ("dst", Field::UdpDst)]),
    ("sctp", &[("src", Field::SctpSrc), ("dst", Field::SctpDst)]),
    ("icmp", &[("type", Field::IcmpType), ("code", Field::IcmpCode)]),
    ("icmpv6", &[("type", Field::Icmpv6Type), ("code", Field::Icmpv6Code)]),
    ("nd", &[("target", Field::NdTarget), ("sll", Field::NdSll), ("tll", Field::NdTll)]),
    (
        "ct_tuple4",
        &[
            ("src", Field::CtIpv4Src),
            ("dst", Field::CtIpv4Dst),
            ("proto", Field::CtIpProto),
            ("tp_src", Field::CtTpSrc),
            ("tp_dst", Field::CtTpDst),
        ],
    ),
    (
        "ct_tuple6",
        &[
            ("src", Field::CtIpv6Src),
            ("dst", Field::CtIpv6Dst),
            ("proto", Field::CtIpProto),
            ("src_port", Field::CtTpSrc),
            ("dst_port", Field::CtTpDst),
        ],
    ),
    (
        "tunnel",
        &[
            ("tun_id", Field::TunId),
            ("src", Field::TunSrc),
            ("dst", Field::TunDst),
            ("ipv6_src", Field::TunIpv6Src),
            ("ipv6_dst", Field::TunIpv6Dst),
            ("tos", Field::TunTos),
            ("ttl", Field::TunTtl),
            ("flags", Field::TunFlags),
        ],
    ),
];

/// Whether `item` is written as `name(...)`.
pub(super) fn is_attribute(item: &Item<'_>) -> bool {
    item.text[item.key.len()..].trim_start().starts_with('(')
}

/// Adds what one attribute says. As in `ofproto/trace`, masks are ignored.
pub(super) fn add<'t>(builder: &mut MatchBuilder<'_, 't>, item: Item<'t>) -> Parsed<'t, ()> {
    match &*item.keyword() {
        "encap" => items(item.value).try_for_each(|inner| {
            let inner = inner?;
            let is_tag = matches!(&*inner.keyword(), "vlan" | "encap");
            require(!is_tag, inner.text, "a packet has one VLAN tag at most", "remove this")?;
            add(builder, inner)
        }),
        "eth_type" if is_before_a_tag(item) => give(builder, item, Field::VlanTpid),
        "recirc_id" => require(
            values::bits(unmasked(item.value), 32)? == 0,
            item.text,
            "only the switch that gave out this id can resume it",
            "trace the packet's first pass, and say what tracking finds with --ct-next",
        ),
        "packet_type" => items(item.value).try_for_each(|member| {
            let is_ethernet = values::bits(unmasked(member?.value), 16)? == 0;
            require(is_ethernet, item.text, "only Ethernet is modelled", "remove this")
        }),
        name => {
            if let Some(field) = find(&VALUES, name) {
                return give(builder, item, field);
            }
            let names = VALUES.iter().map(|row| row.0).chain(HEADERS.iter().map(|row| row.0));
            let unknown = || item.unknown("part of a datapath flow", &Vec::from_iter(names));
            add_header(builder, item, find(&HEADERS, name).ok_or_else(unknown)?)
        }
    }
}

fn add_header<'t>(
    builder: &mut MatchBuilder<'_, 't>,
    header: Item<'t>,
    members: Members,
) -> Parsed<'t, ()> {
    if header.keyword() == "vlan" {
        let present = vlan::PRESENT.into();
        builder.give(Item { value: "", ..header }, Field::VlanTci, present, present);
    }
    for member in items(header.value) {
        let member = member?;
        match (&*header.keyword(), &*member.keyword()) {
            // No flow can match the outer UDP ports.
            ("tunnel", "tp_src" | "tp_dst") => {}
            ("tunnel", "flags") if member.value.is_empty() => {}
            ("tunnel", "geneve") => {
                let problem = Problem::new(member.text, "this form of an option is not read");
                return Err(problem.suggest("write `tun_metadata0=VALUE` after `tunnel(...)`"));
            }
            (_, name) => {
                let names = || Vec::from_iter(members.iter().map(|row| row.0));
                let field = find(members, name).ok_or_else(|| member.unknown("field", &names()))?;
                give(builder, member, field)?;
            }
        }
    }
    Ok(())
}

fn give<'t>(builder: &mut MatchBuilder<'_, 't>, item: Item<'t>, field: Field) -> Parsed<'t, ()> {
    let item = Item { value: unmasked(item.required_value()?), ..item };
    match field {
        Field::VlanVid => {
            builder.give(item, Field::VlanTci, values::bits(item.value, 12)?, vlan::VID.into());
        }
        // Here it is the whole byte.
        Field::IpTos => {
            let byte = values::bits(item.value, 8)?;
            builder.give(item, Field::IpDscp, byte >> 2, Field::IpDscp.full_mask());
            builder.give(item, Field::IpEcn, byte & 3, Field::IpEcn.full_mask());
        }
        _ => builder.read(item, field)?,
    }
    Ok(())
}

fn is_before_a_tag(item: Item<'_>) -> bool {
    let after = item.tail.split_once(')').map_or("", |(_, after)| after);
    items(after).next().is_some_and(|next| next.is_ok_and(|next| next.keyword() == "vlan"))
}

fn unmasked(value: &str) -> &str {
    value.split_once('/').map_or(value, |(value, _)| value.trim_end())
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|row| row.0 == name).map(|row| row.1)
}
