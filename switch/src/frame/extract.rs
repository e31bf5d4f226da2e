//! From a frame to its fields.

use flowsnap_engine::Family;
use flowsnap_flow::protocol::{eth_type, frag, icmpv6_type, ip_proto, vlan};
use flowsnap_flow::{Field, Key};

use super::{Ethernet, Extent, Ip, neighbour_options, number};

/// The first header of a frame that is cut short or malformed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// There is not even an Ethernet header.
    #[error("the frame is shorter than an Ethernet header")]
    Ethernet,
    /// The IP, ARP or MPLS header.
    #[error("the network header is cut or malformed")]
    Network,
    /// The TCP, UDP, SCTP or ICMP header, or a neighbour discovery message.
    #[error("the transport header is cut or malformed")]
    Transport,
}

/// Sets the fields of `key` that `frame` has. They must be zero before; metadata is left alone.
///
/// Of a damaged frame it sets the fields before the damage, which is how the switch looks it up.
pub fn extract(frame: &[u8], key: &mut Key) -> Result<(), Damage> {
    let link = Ethernet::parse(frame).ok_or(Damage::Ethernet)?;
    key.set(Field::EthDst, number(&frame[..6]));
    key.set(Field::EthSrc, number(&frame[6..12]));
    key.set(Field::EthType, link.eth_type);
    if let Some((tag_type, control)) = link.tag {
        key.set(Field::VlanTpid, tag_type);
        key.set(Field::VlanTci, control | vlan::PRESENT);
    }
    match link.eth_type {
        eth_type::IPV4 | eth_type::IPV6 => {
            addresses(frame, &link, key).ok_or(Damage::Network)?;
            let ip = link.ip(frame).ok_or(Damage::Network)?;
            network(frame, &ip, key);
            if ip.is_later_fragment() {
                return Ok(());
            }
            transport(ip.transport(frame), ip.protocol, key).ok_or(Damage::Transport)
        }
        eth_type::ARP | eth_type::RARP => {
            arp(&frame[link.arp(frame).ok_or(Damage::Network)?..], key);
            Ok(())
        }
        eth_type::MPLS | eth_type::MPLS_MULTICAST => {
            let entry = number(frame[link.payload..].get(..4).ok_or(Damage::Network)?);
            key.set(Field::MplsLabel, entry >> 12);
            key.set(Field::MplsTc, entry >> 9);
            key.set(Field::MplsBos, entry >> 8);
            key.set(Field::MplsTtl, entry);
            Ok(())
        }
        _ => Ok(()),
    }
}

fn arp(packet: &[u8], key: &mut Key) {
    key.set(Field::ArpOp, if packet[6] == 0 { packet[7] } else { 0 });
    key.set(Field::ArpSha, number(&packet[8..14]));
    key.set(Field::ArpSpa, number(&packet[14..18]));
    key.set(Field::ArpTha, number(&packet[18..24]));
    key.set(Field::ArpTpa, number(&packet[24..28]));
}

/// These count even if an extension header after them is damaged.
fn addresses(frame: &[u8], link: &Ethernet, key: &mut Key) -> Option<()> {
    let ip = Ip::fixed_header(frame, link.payload, link.family()?, Extent::Whole)?;
    let [source, destination] = ip.addresses().map(|at| number(&frame[at]));
    if ip.family == Family::Ipv4 {
        key.set(Field::Ipv4Src, source);
        key.set(Field::Ipv4Dst, destination);
    } else {
        key.set(Field::Ipv6Src, source);
        key.set(Field::Ipv6Dst, destination);
    }
    Some(())
}

fn network(frame: &[u8], ip: &Ip, key: &mut Key) {
    let header = &frame[ip.start..];
    match ip.family {
        Family::Ipv4 => {
            key.set(Field::IpTos, header[1]);
            key.set(Field::IpTtl, header[8]);
        }
        Family::Ipv6 => {
            key.set(Field::IpTos, number(&header[..2]) >> 4);
            key.set(Field::Ipv6Label, number(&header[..4]));
            key.set(Field::IpTtl, header[7]);
        }
    }
    key.set(Field::IpProto, ip.protocol);
    if ip.fragment.is_some() {
        key.set(Field::IpFrag, frag::ANY | if ip.is_later_fragment() { frag::LATER } else { 0 });
    }
}

/// The ports of every protocol share one place in a key, and ICMP's type and code lie there too.
fn transport(segment: &[u8], protocol: u8, key: &mut Key) -> Option<()> {
    let (length, width) = match protocol {
        ip_proto::TCP => (usize::from(segment.get(12)? >> 4) * 4, 2),
        ip_proto::UDP => (8, 2),
        ip_proto::SCTP => (12, 2),
        ip_proto::ICMP | ip_proto::IGMP | ip_proto::ICMPV6 => (8, 1),
        _ => return Some(()),
    };
    let header = segment.get(..length)?;
    if protocol == ip_proto::TCP {
        key.set(Field::TcpFlags, number(&header.get(..20)?[12..14]));
    }
    key.set(Field::TcpSrc, number(&header[..width]));
    key.set(Field::TcpDst, number(&header[width..2 * width]));
    match (protocol, header[0], header[1]) {
        (
            ip_proto::ICMPV6,
            icmpv6_type::NEIGHBOUR_SOLICITATION | icmpv6_type::NEIGHBOUR_ADVERTISEMENT,
            0,
        ) => neighbour_discovery(segment, key),
        _ => Some(()),
    }
}

/// A message that names two link-layer addresses for one role gets no fields, so that it cannot
/// show flows one of them and its receiver the other.
fn neighbour_discovery(message: &[u8], key: &mut Key) -> Option<()> {
    let target = message.get(8..24)?;
    let mut addresses = [0; 2];
    for (_, option) in neighbour_options(message) {
        if let [role @ (1 | 2), 1, address @ ..] = option {
            let earlier = std::mem::replace(&mut addresses[usize::from(role - 1)], number(address));
            if earlier != 0 {
                return None;
            }
        }
    }
    key.set(Field::NdTarget, number(target));
    key.set(Field::NdSll, addresses[0]);
    key.set(Field::NdTll, addresses[1]);
    Some(())
}
