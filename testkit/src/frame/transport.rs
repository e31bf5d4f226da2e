//! What IP carries: TCP, UDP, SCTP, ICMP and neighbour discovery.

use std::fmt::Display;
use std::net::Ipv6Addr;

use super::ip::{Datagram, Ip, length};
use super::{checksum, mac, parse};

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;
const SCTP: u8 = 132;

/// TCP's flags, to be joined with `|`.
pub mod tcp {
    /// The sender has finished.
    pub const FIN: u8 = 0x01;
    /// Opens a connection.
    pub const SYN: u8 = 0x02;
    /// Aborts a connection.
    pub const RST: u8 = 0x04;
    /// Delivers at once.
    pub const PSH: u8 = 0x08;
    /// The acknowledgement number is set.
    pub const ACK: u8 = 0x10;
}

impl Ip {
    /// A TCP segment. Its numbers are those of a connection that carries no data, so connection
    /// tracking accepts a handshake and whatever follows it.
    pub fn tcp(&self, source_port: u16, destination_port: u16, flags: u8) -> Datagram {
        const INITIAL: u32 = 1000;
        let sequence = if flags & tcp::SYN == 0 { INITIAL + 1 } else { INITIAL };
        let acknowledged = if flags & tcp::ACK == 0 { 0 } else { INITIAL + 1 };
        self.tcp_numbered(source_port, destination_port, flags, (sequence, acknowledged))
    }

    /// A TCP segment with the given sequence and acknowledgement numbers.
    pub fn tcp_numbered(
        &self,
        source_port: u16,
        destination_port: u16,
        flags: u8,
        (sequence, acknowledged): (u32, u32),
    ) -> Datagram {
        let header = [
            ports(source_port, destination_port),
            sequence.to_be_bytes(),
            acknowledged.to_be_bytes(),
            [5 << 4, flags, 0xff, 0xff],
            [0; 4],
        ];
        self.summed(TCP, header.as_flattened(), 16)
    }

    /// A UDP datagram.
    pub fn udp(&self, source_port: u16, destination_port: u16) -> Datagram {
        let [high, low] = length(8 + self.payload.len());
        let header = [ports(source_port, destination_port), [high, low, 0, 0]];
        self.summed(UDP, header.as_flattened(), 6)
    }

    /// An SCTP packet, with the payload for its chunks.
    pub fn sctp(&self, source_port: u16, destination_port: u16) -> Datagram {
        let mut body = [&ports(source_port, destination_port)[..], &[0; 8], &self.payload].concat();
        let sum = checksum::crc32c(&body);
        body[8..12].copy_from_slice(&sum);
        self.carrying(SCTP, body)
    }

    /// An ICMP message, or ICMPv6 on IPv6. The payload follows a header of eight bytes.
    pub fn icmp(&self, kind: u8, code: u8) -> Datagram {
        self.icmp_with(kind, code, [0; 4])
    }

    /// A ping with the given identifier.
    pub fn echo_request(&self, id: u16) -> Datagram {
        self.icmp_with(if self.is_ipv4() { 8 } else { 128 }, 0, ports(id, 1))
    }

    /// The answer to [`echo_request`](Self::echo_request).
    pub fn echo_reply(&self, id: u16) -> Datagram {
        self.icmp_with(if self.is_ipv4() { 0 } else { 129 }, 0, ports(id, 1))
    }

    /// An ICMP error that quotes the packet it is about.
    pub fn icmp_error(&self, kind: u8, code: u8, about: &Datagram) -> Datagram {
        // Of IPv4 only the header and eight bytes are quoted; OVS refuses much longer quotes.
        let mut quote = about.ip_packet();
        quote.truncate(if self.is_ipv4() { 28 } else { 1232 });
        self.payload(quote).icmp(kind, code)
    }

    /// The "port unreachable" error of this packet's family.
    pub fn port_unreachable(&self, about: &Datagram) -> Datagram {
        let (kind, code) = if self.is_ipv4() { (3, 3) } else { (1, 4) };
        self.icmp_error(kind, code, about)
    }

    /// A router solicitation, with or without the option that names the sender's MAC.
    pub fn router_solicitation(&self, source_mac: Option<&str>) -> Datagram {
        self.discovery(133, [0; 4], &[], (1, source_mac))
    }

    /// A router advertisement, with or without the option that names the sender's MAC.
    pub fn router_advertisement(&self, source_mac: Option<&str>) -> Datagram {
        self.discovery(134, [64, 0, 7, 8], &[0; 8], (1, source_mac))
    }

    /// A neighbour solicitation, with or without the option that names the sender's MAC.
    pub fn neighbour_solicitation(&self, target: impl Display, mac: Option<&str>) -> Datagram {
        self.discovery(135, [0; 4], &parse::<Ipv6Addr>(target).octets(), (1, mac))
    }

    /// A neighbour advertisement, with or without the option that names the target's MAC.
    pub fn neighbour_advertisement(&self, target: impl Display, mac: Option<&str>) -> Datagram {
        self.discovery(136, [0x60, 0, 0, 0], &parse::<Ipv6Addr>(target).octets(), (2, mac))
    }

    /// Any payload that was set follows, as further options.
    fn discovery(
        &self,
        kind: u8,
        rest_of_header: [u8; 4],
        fields: &[u8],
        (option, link_address): (u8, Option<&str>),
    ) -> Datagram {
        let mut body = fields.to_vec();
        if let Some(address) = link_address {
            body.extend([option, 1]);
            body.extend(mac(address));
        }
        body.extend(&self.payload);
        self.ttl(255).payload(body).icmp_with(kind, 0, rest_of_header)
    }

    fn icmp_with(&self, kind: u8, code: u8, rest_of_header: [u8; 4]) -> Datagram {
        let header = [[kind, code, 0, 0], rest_of_header];
        if !self.is_ipv4() {
            return self.summed(ICMPV6, header.as_flattened(), 2);
        }
        let mut body = [header.as_flattened(), &self.payload].concat();
        let sum = checksum::internet(&body);
        body[2..4].copy_from_slice(&sum);
        self.carrying(ICMP, body)
    }

    /// `header` and the payload, with the pseudo-header's checksum written at offset `at`.
    fn summed(&self, protocol: u8, header: &[u8], at: usize) -> Datagram {
        let mut body = [header, &self.payload].concat();
        let sum = match self.checksum(protocol, &body) {
            // In UDP, zero means that there is no checksum.
            [0, 0] if protocol == UDP => [0xff, 0xff],
            sum => sum,
        };
        body[at..at + 2].copy_from_slice(&sum);
        self.carrying(protocol, body)
    }
}

fn ports(source: u16, destination: u16) -> [u8; 4] {
    (u32::from(source) << 16 | u32::from(destination)).to_be_bytes()
}
