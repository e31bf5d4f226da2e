//! IPv4 and IPv6 headers, and fragmentation.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::atomic::{AtomicU16, Ordering};

use super::{Frame, checksum};

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const FRAGMENT_HEADER: u8 = 44;

/// The IP header of a packet to be built. Set what is unusual first; the protocol comes last.
#[derive(Clone, Debug)]
pub struct Ip {
    link: Frame,
    source: IpAddr,
    destination: IpAddr,
    ttl: u8,
    tos: u8,
    pub(super) payload: Vec<u8>,
}

/// A finished IP packet. It dereferences to the bytes of its frame.
#[derive(Clone, Debug)]
pub struct Datagram {
    header: Ip,
    protocol: u8,
    body: Vec<u8>,
    frame: Vec<u8>,
}

/// A fragment's place in its datagram.
#[derive(Clone, Copy)]
struct Piece {
    id: u16,
    offset: u16,
    more: bool,
}

impl Ip {
    pub(super) fn new(link: Frame, source: IpAddr, destination: IpAddr) -> Self {
        assert_eq!(source.is_ipv4(), destination.is_ipv4(), "addresses of two families");
        Self { link, source, destination, ttl: 64, tos: 0, payload: Vec::new() }
    }

    /// Sets the TTL or hop limit, which is otherwise 64.
    pub fn ttl(&self, ttl: u8) -> Self {
        Self { ttl, ..self.clone() }
    }

    /// Sets the DSCP and ECN byte.
    pub fn tos(&self, tos: u8) -> Self {
        Self { tos, ..self.clone() }
    }

    /// Sets the data that follows the transport header.
    pub fn payload(&self, payload: impl AsRef<[u8]>) -> Self {
        Self { payload: payload.as_ref().to_vec(), ..self.clone() }
    }

    /// A packet of any protocol, with the payload right after the IP header.
    pub fn protocol(&self, protocol: u8) -> Datagram {
        self.carrying(protocol, self.payload.clone())
    }

    pub(super) fn carrying(&self, protocol: u8, body: Vec<u8>) -> Datagram {
        let frame = self.frame(protocol, &body, None);
        Datagram { header: self.clone(), protocol, body, frame }
    }

    pub(super) fn is_ipv4(&self) -> bool {
        self.source.is_ipv4()
    }

    /// The checksum of `segment` behind the pseudo-header, whose sum is the same in both families.
    pub(super) fn checksum(&self, protocol: u8, segment: &[u8]) -> [u8; 2] {
        let pseudo = [&self.addresses()[..], &[0, protocol], &length(segment.len())].concat();
        checksum::internet(&[&pseudo, segment].concat())
    }

    fn addresses(&self) -> Vec<u8> {
        let octets = |address| match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        [octets(self.source), octets(self.destination)].concat()
    }

    fn frame(&self, protocol: u8, body: &[u8], piece: Option<Piece>) -> Vec<u8> {
        let ethertype = if self.is_ipv4() { IPV4 } else { IPV6 };
        self.link.ethertype(ethertype, &self.packet(protocol, body, piece))
    }

    fn packet(&self, protocol: u8, body: &[u8], piece: Option<Piece>) -> Vec<u8> {
        match piece {
            _ if self.is_ipv4() => self.ipv4(protocol, body, piece),
            None => self.ipv6(protocol, body),
            Some(Piece { id, offset, more }) => {
                let place = (offset | u16::from(more)).to_be_bytes();
                let header = [[protocol, 0], place, [0, 0], id.to_be_bytes()];
                self.ipv6(FRAGMENT_HEADER, &[header.as_flattened(), body].concat())
            }
        }
    }

    fn ipv4(&self, protocol: u8, body: &[u8], piece: Option<Piece>) -> Vec<u8> {
        let Piece { id, offset, more } = piece.unwrap_or(Piece { id: 0, offset: 0, more: false });
        let place = (u16::from(more) << 13) | (offset / 8);
        let words = [
            [0x45, self.tos],
            length(20 + body.len()),
            id.to_be_bytes(),
            place.to_be_bytes(),
            [self.ttl, protocol],
            [0, 0],
        ];
        let mut packet = [words.as_flattened(), &self.addresses()].concat();
        let sum = checksum::internet(&packet);
        packet[10..12].copy_from_slice(&sum);
        packet.extend(body);
        packet
    }

    fn ipv6(&self, next_header: u8, body: &[u8]) -> Vec<u8> {
        let version_and_class = (0x6000 | u16::from(self.tos) << 4).to_be_bytes();
        let words = [version_and_class, [0, 0], length(body.len()), [next_header, self.ttl]];
        [words.as_flattened(), &self.addresses(), body].concat()
    }
}

impl Datagram {
    /// The packet as frames with `size` bytes of it each, a multiple of 8. Every call takes a new
    /// identification. OVS reassembles only fragments of at least 1,280 bytes, the last one aside.
    pub fn fragments(&self, size: usize) -> Vec<Vec<u8>> {
        static NEXT_ID: AtomicU16 = AtomicU16::new(1);
        assert!(size.is_multiple_of(8), "a fragment's size is a multiple of 8");
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let pieces = self.body.chunks(size).enumerate().map(|(index, chunk)| {
            let offset = index * size;
            let piece = Piece { id, offset: offset as u16, more: offset + size < self.body.len() };
            self.header.frame(self.protocol, chunk, Some(piece))
        });
        pieces.collect()
    }

    /// The packet without its Ethernet header.
    pub fn ip_packet(&self) -> Vec<u8> {
        self.header.packet(self.protocol, &self.body, None)
    }

    /// The same packet behind an IPv6 hop-by-hop header with a router alert, as MLD is sent.
    pub fn with_router_alert(&self) -> Self {
        const HOP_BY_HOP: u8 = 0;
        assert!(!self.header.is_ipv4(), "only IPv6 has extension headers");
        let options = [self.protocol, 0, 5, 2, 0, 0, 1, 0];
        self.header.carrying(HOP_BY_HOP, [&options[..], &self.body].concat())
    }
}

impl Deref for Datagram {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.frame
    }
}

impl AsRef<[u8]> for Datagram {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Datagram> for Vec<u8> {
    fn from(datagram: Datagram) -> Self {
        datagram.frame
    }
}

pub(super) fn length(bytes: usize) -> [u8; 2] {
    u16::try_from(bytes).expect("a packet under 64 KiB").to_be_bytes()
}
