//! What connection a packet belongs to.

use std::hash::{BuildHasher, Hasher};

use flowsnap_engine::Family;
use flowsnap_flow::protocol::ip_proto;

use super::tcp::Segment;
use crate::frame::{Extent, Ip, checksum, number};

/// The length of an ICMP header, after which an error quotes its cause.
pub(super) const ICMP_HEADER: usize = 8;

/// One direction of a connection. Index 0 of each pair is the source.
///
/// For ICMP both ports are the query's id. Protocols other than TCP, UDP and ICMP have none, so
/// they are tracked by address alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tuple {
    pub(super) family: Family,
    pub(super) protocol: u8,
    pub(super) addresses: [u128; 2],
    pub(super) ports: [u16; 2],
    /// The ICMP types that each end sends.
    pub(super) icmp_types: [u8; 2],
}

/// What a packet means to its connection.
#[derive(Debug, Clone, Copy)]
pub(super) enum Role {
    Tcp(Segment),
    IcmpRequest,
    IcmpReply,
    /// An ICMP error. Its tuple is that of an answer to the packet that it quotes.
    Error,
    Datagram,
}

impl Tuple {
    pub(super) fn reversed(mut self) -> Self {
        self.addresses.reverse();
        self.ports.reverse();
        self.icmp_types.reverse();
        self
    }

    /// A hash that its reverse has too.
    #[inline]
    pub(super) fn symmetric_hash(&self, hashing: &impl BuildHasher) -> u64 {
        let [one, other] = [0, 1].map(|end| (self.addresses[end], self.ports[end]));
        let (low, high) = if one < other { (one, other) } else { (other, one) };
        let mut hasher = hashing.build_hasher();
        hasher.write_u128(low.0);
        hasher.write_u128(high.0);
        hasher
            .write_u64(u64::from(self.protocol) << 32 | u64::from(low.1) << 16 | u64::from(high.1));
        hasher.finish()
    }

    pub(super) fn has_ports(&self) -> bool {
        matches!(self.protocol, ip_proto::TCP | ip_proto::UDP)
    }

    pub(super) fn is_icmp(&self) -> bool {
        self.icmp_types != [0; 2]
    }

    /// The tuple of a whole packet, or `None` if the packet is invalid.
    pub(super) fn of(frame: &[u8], ip: &Ip, trust_checksums: bool) -> Option<(Self, Role)> {
        let segment = ip.transport(frame);
        if !is_intact(frame, ip, trust_checksums)? {
            return None;
        }
        if ip.is_icmp() && is_error(ip.family, segment[0]) {
            let quoted = Self::of_start(frame, &quoted_packet(frame, ip)?)?.0;
            let to_its_sender = quoted.addresses[0] == number(&frame[ip.addresses()[1].clone()]);
            return to_its_sender.then(|| (quoted.reversed(), Role::Error));
        }
        let (tuple, role) = Self::of_start(frame, ip)?;
        let role =
            if ip.protocol == ip_proto::TCP { Role::Tcp(Segment::parse(segment)) } else { role };
        Some((tuple, role))
    }

    /// Reads no more than the eight bytes that an ICMP error must quote.
    fn of_start(frame: &[u8], ip: &Ip) -> Option<(Self, Role)> {
        let mut tuple = Self {
            family: ip.family,
            protocol: ip.protocol,
            addresses: ip.addresses().map(|at| number(&frame[at])),
            ports: [0; 2],
            icmp_types: [0; 2],
        };
        let start = ip.transport(frame).get(..8);
        let mut role = Role::Datagram;
        if ip.fragment.is_some() {
            return None;
        } else if tuple.has_ports() {
            tuple.ports = [&start?[..2], &start?[2..4]].map(|port| number(port) as u16);
            if tuple.ports.contains(&0) {
                return None;
            }
        } else if ip.is_icmp() {
            let &[kind, 0, _, _, id_high, id_low, ..] = start? else { return None };
            let [request, reply] = *queries(ip.family).iter().find(|pair| pair.contains(&kind))?;
            tuple.ports = [u16::from_be_bytes([id_high, id_low]); 2];
            (tuple.icmp_types, role) = if kind == request {
                ([request, reply], Role::IcmpRequest)
            } else {
                ([reply, request], Role::IcmpReply)
            };
        }
        Some((tuple, role))
    }
}

/// The packet that an ICMP error quotes.
pub(super) fn quoted_packet(frame: &[u8], error: &Ip) -> Option<Ip> {
    let start = error.payload.start + ICMP_HEADER;
    Ip::parse(&frame[..error.payload.end], start, error.family, Extent::Quoted)
}

/// The ICMP types of each request and its reply.
fn queries(family: Family) -> &'static [[u8; 2]] {
    match family {
        Family::Ipv4 => &[[8, 0], [13, 14], [15, 16]],
        Family::Ipv6 => &[[128, 129]],
    }
}

fn is_error(family: Family, kind: u8) -> bool {
    match family {
        Family::Ipv4 => matches!(kind, 3..=5 | 11 | 12),
        Family::Ipv6 => matches!(kind, 1..=4),
    }
}

/// Whether the transport header is whole and the checksums hold; `None` also says no.
fn is_intact(frame: &[u8], ip: &Ip, trust_checksums: bool) -> Option<bool> {
    let segment = ip.transport(frame);
    let (shortest, claimed, summed) = match ip.protocol {
        ip_proto::TCP => (20, usize::from(segment.get(12)? >> 4) * 4, true),
        ip_proto::UDP => (8, number(segment.get(4..6)?) as usize, segment.get(6..8)? != [0, 0]),
        _ if ip.is_icmp() => (ICMP_HEADER, ICMP_HEADER, true),
        _ => (0, 0, false),
    };
    let sums_hold = || {
        ip.header_is_intact(frame)
            && (!summed || checksum::is_valid(ip.transport_sum(frame, segment)))
    };
    Some((shortest..=segment.len()).contains(&claimed) && (trust_checksums || sums_hold()))
}
