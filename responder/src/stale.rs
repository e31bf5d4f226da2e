//! The connections that flows ask to have forgotten.

use std::net::IpAddr;

use etherparse::IpNumber;
use flowsnap_compile::{Directory, Question};

use crate::Asked;
use crate::frame::Datagram;

/// Names connections by their first packet. Each pair has the source first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stale {
    /// The conntrack zone, which is never 0.
    pub zone: u16,
    /// The IP protocol.
    pub protocol: u8,
    /// Of one IP version.
    pub addresses: [IpAddr; 2],
    /// Those of TCP and UDP.
    pub ports: Option<[u16; 2]>,
    /// The type and the id of an ICMP request. With neither this nor ports, all of the protocol's
    /// connections between the addresses are meant.
    pub request: Option<(u8, u16)>,
}

impl Stale {
    /// The connection that `asked` is about, if its question is [`Question::Stale`].
    pub fn of(asked: Asked<'_>) -> Option<Self> {
        let zone = Directory::zone(asked.packet);
        (asked.question == Question::Stale && zone != 0).then_some(())?;
        let datagram = Datagram::read(asked.frame).filter(|it| !it.is_later_fragment)?;
        let number =
            |at: usize| Some(u16::from_be_bytes(*datagram.payload.get(at..)?.first_chunk()?));
        let (ports, request) = match datagram.protocol {
            IpNumber::TCP | IpNumber::UDP => (Some([number(0)?, number(2)?]), None),
            IpNumber::ICMP | IpNumber::IPV6_ICMP => {
                (None, Some((*datagram.payload.first()?, number(4)?)))
            }
            _ => (None, None),
        };
        let addresses = [datagram.from.1, datagram.to.1];
        Some(Self { zone, protocol: datagram.protocol.0, addresses, ports, request })
    }
}
