//! Reading and building frames, in the same way for both IP versions.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Ethernet2Header, Icmpv6Slice, IpHeaders, IpNumber,
    Ipv6ExtensionSlice, LaxNetSlice, LaxSlicedPacket, PacketBuilder, PacketBuilderStep, UdpSlice,
};
use flowsnap_flow::MacAddr;

pub(crate) const USUAL_TTL: u8 = 64;
/// Proves that no router has forwarded a neighbour discovery message.
const ON_LINK_TTL: u8 = 255;

/// A MAC and an address that go together.
pub(crate) type Station = (MacAddr, IpAddr);

/// An untagged frame with an IP packet in it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Datagram<'a> {
    pub(crate) from: Station,
    pub(crate) to: Station,
    pub(crate) protocol: IpNumber,
    pub(crate) is_later_fragment: bool,
    pub(crate) is_fragment: bool,
    ttl: u8,
    /// From the IP header on, without the frame's padding.
    pub(crate) packet: &'a [u8],
    pub(crate) payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    pub(crate) fn read(frame: &'a [u8]) -> Option<Self> {
        let (ethernet, packet) = Ethernet2Header::from_slice(frame).ok()?;
        let net = network_layer(frame)?;
        let (source, destination, ttl, length, is_later_fragment) = match &net {
            LaxNetSlice::Ipv4(ip) => {
                let it = ip.header();
                let (length, is_later) = (it.total_len().into(), it.fragments_offset().value() > 0);
                (it.source().into(), it.destination().into(), it.ttl(), length, is_later)
            }
            LaxNetSlice::Ipv6(ip) => {
                let is_later = ip.extensions().clone().into_iter().any(|extension| {
                    matches!(extension, Ipv6ExtensionSlice::Fragment(it) if it.fragment_offset().value() > 0)
                });
                let it = ip.header();
                let length = it.header_len() + usize::from(it.payload_length());
                (it.source().into(), it.destination().into(), it.hop_limit(), length, is_later)
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let payload = net.ip_payload_ref()?;
        Some(Self {
            from: (MacAddr::new(ethernet.source), source),
            to: (MacAddr::new(ethernet.destination), destination),
            protocol: payload.ip_number,
            is_later_fragment,
            is_fragment: payload.fragmented,
            ttl,
            packet: packet.get(..length)?,
            payload: payload.payload,
        })
    }

    /// What it carries, if it is a whole UDP datagram. Its checksum is not checked: a guest may
    /// leave that to a device that was never reached.
    pub(crate) fn udp_payload(&self) -> Option<&'a [u8]> {
        let is_udp = self.protocol == IpNumber::UDP && !self.is_fragment;
        UdpSlice::from_slice(self.payload).ok().filter(|_| is_udp).map(|udp| udp.payload())
    }

    /// The flags and the body, if it is a valid neighbour discovery message of this `kind`.
    pub(crate) fn discovery(&self, kind: u8) -> Option<(u8, &'a [u8])> {
        let (IpAddr::V6(from), IpAddr::V6(to)) = (self.from.1, self.to.1) else { return None };
        let icmp = Icmpv6Slice::from_slice(self.payload).ok()?;
        let is_valid = self.protocol == IpNumber::IPV6_ICMP
            && !self.is_fragment
            && (self.ttl, icmp.type_u8(), icmp.code_u8()) == (ON_LINK_TTL, kind, 0)
            && icmp.is_checksum_valid(from.octets(), to.octets());
        is_valid.then(|| (icmp.bytes5to8()[0], icmp.payload()))
    }
}

fn network_layer(frame: &[u8]) -> Option<LaxNetSlice<'_>> {
    LaxSlicedPacket::from_ethernet(frame).ok().filter(|it| it.link_exts.is_empty())?.net
}

/// Who sends `frame`, if it is ARP for IPv4.
pub(crate) fn arp_sender(frame: &[u8]) -> Option<(MacAddr, Ipv4Addr)> {
    let LaxNetSlice::Arp(arp) = network_layer(frame)? else { return None };
    let arp = arp.to_packet().try_eth_ipv4().ok()?;
    Some((MacAddr::new(arp.sender_mac), arp.sender_ipv4.into()))
}

/// A request's receiver is [`MacAddr::BROADCAST`], unless it is checked on.
pub(crate) fn arp(
    operation: ArpOperation,
    (mac, address): (MacAddr, Ipv4Addr),
    (receiver, target): (MacAddr, Ipv4Addr),
) -> Option<Vec<u8>> {
    let target_mac = if operation == ArpOperation::REPLY { receiver } else { MacAddr::ZERO };
    let arp = ArpEthIpv4Packet {
        operation,
        sender_mac: mac.octets(),
        sender_ipv4: address.octets(),
        target_mac: target_mac.octets(),
        target_ipv4: target.octets(),
    };
    let builder = PacketBuilder::ethernet2(mac.octets(), receiver.octets()).arp(arp.into());
    written(|out| builder.write_to_vec(out))
}

/// `None` if the two are of different IP versions.
pub(crate) fn ip(from: Station, to: Station, ttl: u8) -> Option<PacketBuilderStep<IpHeaders>> {
    let builder = PacketBuilder::ethernet2(from.0.octets(), to.0.octets());
    match (from.1, to.1) {
        (IpAddr::V4(from), IpAddr::V4(to)) => Some(builder.ipv4(from.octets(), to.octets(), ttl)),
        (IpAddr::V6(from), IpAddr::V6(to)) => Some(builder.ipv6(from.octets(), to.octets(), ttl)),
        _ => None,
    }
}

pub(crate) fn udp(from: Station, to: Station, ports: (u16, u16), data: &[u8]) -> Option<Vec<u8>> {
    let builder = ip(from, to, USUAL_TTL)?.udp(ports.0, ports.1);
    written(|out| builder.write_to_vec(out, data))
}

/// A neighbour discovery message. `head` is the four bytes after its checksum.
pub(crate) fn discovery(
    from: Station,
    to: Station,
    (kind, head): (u8, [u8; 4]),
    body: &[u8],
) -> Option<Vec<u8>> {
    let builder = ip(from, to, ON_LINK_TTL)?.icmpv6_raw(kind, 0, head);
    written(|out| builder.write_to_vec(out, body))
}

/// An option of neighbour discovery, padded to its units of eight bytes.
pub(crate) fn option(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut option = [vec![kind, 0], parts.concat()].concat();
    option.resize(option.len().next_multiple_of(8), 0);
    option[1] = (option.len() / 8) as u8;
    option
}

/// An IPv6 multicast group, with its MAC.
pub(crate) fn group(address: Ipv6Addr) -> Station {
    let [.., a, b, c, d] = address.octets();
    (MacAddr::new([0x33, 0x33, a, b, c, d]), address.into())
}

pub(crate) fn all_nodes() -> Station {
    group(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1))
}

pub(crate) fn written<E>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Option<Vec<u8>> {
    let mut frame = Vec::new();
    write(&mut frame).ok().map(|()| frame)
}
