//! One connection, and the packets that open and answer it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use flowsnap_compile::{GATEWAY_MAC, sockets};
use flowsnap_flow::protocol::{eth_type, frag};
use flowsnap_flow::{Field, Key};

use crate::packet::{USUAL_TTL, address_in};
use crate::{MacAddr, Protocol};

const SYN: u128 = 0x02;
const ACK: u128 = 0x10;

/// One end of a connection, as its frames name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Station {
    pub(super) mac: MacAddr,
    pub(super) address: IpAddr,
    /// Zero if the protocol has no ports.
    pub(super) port: u16,
}

/// A unicast exchange between two stations. It prints as `tcp 10.0.0.1:40000 > 10.0.0.3:5432`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Connection {
    from: Station,
    to: Station,
    protocol: Protocol,
    /// The ICMP type and code of the first packet.
    icmp: (u8, u8),
    is_answered: bool,
    frames: u64,
}

/// What a connection's frames have in common: its ends, protocol, and ICMP type and code.
pub(super) type Identity = ([Station; 2], Protocol, (u8, u8));

/// The ICMP types of requests, each with that of its reply.
fn icmp_exchanges(protocol: Protocol) -> &'static [(u8, u8)] {
    match protocol {
        Protocol::ICMP => &[(8, 0), (13, 14), (15, 16)],
        Protocol::ICMPV6 => &[(128, 129)],
        _ => &[],
    }
}

impl Connection {
    /// One that expects an answer. Of ICMP, it is an echo.
    pub(super) fn new(from: Station, to: Station, protocol: Protocol) -> Self {
        let echo = icmp_exchanges(protocol).first().map_or(0, |&(request, _)| request);
        Self { from, to, protocol, icmp: (echo, 0), is_answered: true, frames: 0 }
    }

    /// The opener's address, and its port or zero.
    pub fn from(&self) -> SocketAddr {
        (self.from.address, self.from.port).into()
    }

    /// The receiver's address, and its port or zero.
    pub fn to(&self) -> SocketAddr {
        (self.to.address, self.to.port).into()
    }

    /// Its protocol.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// How many captured frames it has, in both directions.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    pub(super) fn stations(&self) -> [Station; 2] {
        [self.from, self.to]
    }

    pub(super) fn identity(&self) -> Identity {
        let mut ends = self.stations();
        // Each side's pings are a connection of their own.
        if !self.protocol.is_icmp() {
            ends.sort();
        }
        (ends, self.protocol, self.icmp)
    }

    /// With the gateway's MAC for either end's. A client sends to a balancer by that, but the answers
    /// of a backend on its own network have the backend's.
    pub(super) fn as_if_balanced(&self) -> [Self; 2] {
        let hidden = |station| Station { mac: GATEWAY_MAC, ..station };
        [self.between(hidden(self.from), self.to), self.between(self.from, hidden(self.to))]
    }

    /// Takes in a later sight of the same connection.
    pub(super) fn absorb(&mut self, seen: &Self) {
        self.is_answered |= seen.is_answered || seen.from != self.from;
        self.frames += seen.frames;
    }

    pub(super) fn request(&self) -> Key {
        self.headers(self.from, self.to, self.icmp.0, SYN)
    }

    /// The answer to its first packet, which has arrived with these headers.
    pub(super) fn reply_to(&self, arrived: &Key) -> Option<Key> {
        let exchange = icmp_exchanges(self.protocol).iter().find(|it| it.0 == self.icmp.0);
        let [from, to] = sockets(arrived).filter(|_| self.is_answered)?;
        let station = |mac, socket: SocketAddr| Station {
            mac: MacAddr::from_bits(arrived.get(mac) as u64),
            address: socket.ip(),
            port: socket.port(),
        };
        let (from, to) = (station(Field::EthSrc, from), station(Field::EthDst, to));
        Some(self.headers(to, from, exchange.map_or(0, |it| it.1), SYN | ACK))
    }

    /// The same connection, as it is seen elsewhere.
    pub(super) fn between(&self, from: Station, to: Station) -> Self {
        Self { from, to, ..*self }
    }

    fn headers(&self, from: Station, to: Station, icmp_type: u8, tcp_flags: u128) -> Key {
        let (eth_type, source, destination) = match from.address {
            IpAddr::V4(_) => (eth_type::IPV4, Field::Ipv4Src, Field::Ipv4Dst),
            IpAddr::V6(_) => (eth_type::IPV6, Field::Ipv6Src, Field::Ipv6Dst),
        };
        let key = Key::ZERO.with(Field::EthSrc, from.mac).with(Field::EthDst, to.mac);
        let key = key.with(Field::EthType, eth_type).with(Field::IpTtl, USUAL_TTL);
        let key = key.with(source, from.address).with(destination, to.address);
        let key = key.with(Field::IpProto, self.protocol.number());
        if self.protocol.is_icmp() {
            key.with(Field::IcmpType, icmp_type).with(Field::IcmpCode, self.icmp.1)
        } else {
            let flags = if self.protocol == Protocol::TCP { tcp_flags } else { 0 };
            key.with(Field::TcpSrc, from.port)
                .with(Field::TcpDst, to.port)
                .with(Field::TcpFlags, flags)
        }
    }

    /// The connection that a frame would be the first sight of, if it can belong to one.
    pub(super) fn of(key: &Key) -> Option<Self> {
        let address = |ipv4, ipv6| match key.get(Field::EthType) as u16 {
            eth_type::IPV4 => Some(address_in(key, ipv4)),
            eth_type::IPV6 => Some(address_in(key, ipv6)),
            _ => None,
        };
        let protocol = Protocol::from(key.get(Field::IpProto) as u8);
        let station = |mac, address, port| Station {
            mac: MacAddr::from_bits(key.get(mac) as u64),
            address,
            port: if protocol.has_ports() { key.get(port) as u16 } else { 0 },
        };
        let from = station(Field::EthSrc, address(Field::Ipv4Src, Field::Ipv6Src)?, Field::TcpSrc);
        let to = station(Field::EthDst, address(Field::Ipv4Dst, Field::Ipv6Dst)?, Field::TcpDst);
        let mut icmp = (0, 0);
        if protocol.is_icmp() {
            icmp = (key.get(Field::IcmpType) as u8, key.get(Field::IcmpCode) as u8);
        }
        let answered = icmp_exchanges(protocol).iter().find(|it| it.1 == icmp.0).map(|it| it.0);
        let is_query = icmp_exchanges(protocol).iter().any(|it| it.0 == icmp.0);
        let is_later_fragment = key.get(Field::IpFrag) as u8 & frag::LATER != 0;
        let is_notice = protocol.is_icmp() && !is_query && answered.is_none();
        if to.mac.is_multicast() || is_later_fragment || is_notice {
            return None;
        }
        // In the middle of a TCP connection, the lower port is taken for the server's.
        let flags = key.get(Field::TcpFlags);
        let is_reply = answered.is_some()
            || protocol == Protocol::TCP
                && flags & ACK != 0
                && (flags & SYN != 0 || from.port < to.port);
        let (from, to) = if is_reply { (to, from) } else { (from, to) };
        icmp.0 = answered.unwrap_or(icmp.0);
        Some(Self { from, to, protocol, icmp, is_answered: is_reply, frames: 1 })
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, from, to, .. } = self;
        if protocol.has_ports() {
            write!(f, "{protocol} {} > {}", self.from(), self.to())
        } else {
            write!(f, "{protocol} {} > {}", from.address, to.address)
        }
    }
}
