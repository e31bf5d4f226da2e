//! Packets as plain data, for the reference model to read and for switches to be sent.

use std::net::IpAddr;

use flowsnap_testkit::{Datagram, Frame, tcp};

#[derive(Clone, Debug)]
pub(crate) struct Packet {
    pub(crate) source: String,
    pub(crate) destination: String,
    pub(crate) tagged: bool,
    pub(crate) body: Body,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Arp { request: bool, sender_mac: String, sender: IpAddr, target: IpAddr },
    Rarp,
    Lldp,
    Ip(Ip),
}

#[derive(Clone, Debug)]
pub(crate) struct Ip {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) carries: Carried,
    pub(crate) fragmented: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Carried {
    Syn(u16, u16),
    SynAck(u16, u16),
    Udp(u16, u16),
    Ping,
    Pong,
    Unreachable(Box<Ip>),
    Vrrp,
    Solicitation {
        mac: Option<String>,
    },
    Advertisement {
        target: IpAddr,
        mac: Option<String>,
    },
    /// Any other ICMPv6 message, by its type.
    Control(u8),
}

impl Packet {
    pub(crate) fn is_flooded(&self) -> bool {
        u8::from_str_radix(&self.destination[..2], 16).unwrap() & 1 == 1
    }

    pub(crate) fn frames(&self) -> Vec<Vec<u8>> {
        let link = Frame::between(&self.source, &self.destination);
        let link = if self.tagged { link.vlan(0) } else { link };
        match &self.body {
            Body::Arp { request, sender_mac, sender, target } => {
                let operation = if *request { 1 } else { 2 };
                vec![link.arp(operation, (sender_mac, sender), ("00:00:00:00:00:00", target))]
            }
            Body::Rarp => vec![link.rarp()],
            Body::Lldp => vec![link.ethertype(0x88cc, &[0; 46])],
            Body::Ip(ip) if ip.fragmented => ip.datagram(&link).fragments(1400),
            Body::Ip(ip) => vec![ip.datagram(&link).into()],
        }
    }
}

impl Ip {
    pub(crate) fn protocol(&self) -> u8 {
        match self.carries {
            Carried::Syn(..) | Carried::SynAck(..) => 6,
            Carried::Udp(..) => 17,
            Carried::Vrrp => 112,
            _ if self.source.is_ipv4() => 1,
            _ => 58,
        }
    }

    pub(crate) fn ports(&self) -> Option<(u16, u16)> {
        match self.carries {
            Carried::Syn(from, to) | Carried::SynAck(from, to) | Carried::Udp(from, to) => {
                Some((from, to))
            }
            _ => None,
        }
    }

    /// The type and code of ICMP or ICMPv6.
    pub(crate) fn icmp(&self) -> Option<(u8, u8)> {
        let by_family = |v4, v6| Some(if self.source.is_ipv4() { v4 } else { v6 });
        match self.carries {
            Carried::Ping => by_family((8, 0), (128, 0)),
            Carried::Pong => by_family((0, 0), (129, 0)),
            Carried::Unreachable(_) => by_family((3, 3), (1, 4)),
            Carried::Solicitation { .. } => Some((135, 0)),
            Carried::Advertisement { .. } => Some((136, 0)),
            Carried::Control(kind) => Some((kind, 0)),
            _ => None,
        }
    }

    /// What the other end would answer, if anything.
    pub(crate) fn answer(&self) -> Option<Self> {
        let carries = match self.carries {
            Carried::Syn(from, to) => Carried::SynAck(to, from),
            Carried::Udp(from, to) => Carried::Udp(to, from),
            Carried::Ping => Carried::Pong,
            Carried::Vrrp => Carried::Vrrp,
            _ => return None,
        };
        Some(Self { source: self.destination, destination: self.source, carries, ..*self })
    }

    fn datagram(&self, link: &Frame) -> Datagram {
        let size = if self.fragmented { 3000 } else { 0 };
        let ip = link.ip(self.source, self.destination).payload(vec![0; size]);
        match &self.carries {
            &Carried::Syn(from, to) => ip.tcp(from, to, tcp::SYN),
            &Carried::SynAck(from, to) => ip.tcp(from, to, tcp::SYN | tcp::ACK),
            &Carried::Udp(from, to) => ip.udp(from, to),
            Carried::Ping => ip.echo_request(1),
            Carried::Pong => ip.echo_reply(1),
            Carried::Unreachable(about) => ip.port_unreachable(&about.datagram(link)),
            Carried::Vrrp => ip.payload([0; 8]).protocol(112),
            Carried::Solicitation { mac } => {
                ip.neighbour_solicitation(self.destination, mac.as_deref())
            }
            Carried::Advertisement { target, mac } => {
                ip.neighbour_advertisement(target, mac.as_deref())
            }
            &Carried::Control(kind) => ip.payload([0; 32]).icmp(kind, 0),
        }
    }
}
