//! Building frames, with right lengths and checksums.
//!
//! Addresses are given as anything that prints as one, so both `"10.0.0.1"` and an `IpAddr` serve.
//!
//! ```
//! use flowsnap_testkit::{Frame, tcp};
//!
//! let link = Frame::between("02:00:00:00:00:01", "02:00:00:00:00:02");
//! let syn = link.ip("10.0.0.1", "10.0.0.2").tcp(40000, 22, tcp::SYN);
//! let pieces = link.ip("fd00::1", "fd00::2").payload([0; 2000]).udp(40000, 53).fragments(1400);
//! assert_eq!((syn.len(), pieces.len()), (54, 2));
//! ```

mod checksum;
mod ip;
mod transport;

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::str::FromStr;

pub use ip::{Datagram, Ip};
pub use transport::tcp;

const ARP: u16 = 0x0806;
const RARP: u16 = 0x8035;
const VLAN: u16 = 0x8100;

/// The Ethernet header of a frame to be built.
#[derive(Clone, Debug)]
pub struct Frame {
    source: [u8; 6],
    destination: [u8; 6],
    tags: Vec<u8>,
}

impl Frame {
    /// The broadcast MAC.
    pub const BROADCAST: &str = "ff:ff:ff:ff:ff:ff";

    /// A frame from one MAC to another.
    pub fn between(source: impl Display, destination: impl Display) -> Self {
        Self { source: mac(source), destination: mac(destination), tags: Vec::new() }
    }

    /// Adds an 802.1Q tag, inside any earlier one. `tci` is the VLAN, with the priority above it.
    pub fn vlan(&self, tci: u16) -> Self {
        self.tag(VLAN, tci)
    }

    /// Adds a tag of any type, such as 802.1ad's 0x88a8.
    pub fn tag(&self, tpid: u16, tci: u16) -> Self {
        let mut tagged = self.clone();
        tagged.tags.extend([tpid.to_be_bytes(), tci.to_be_bytes()].as_flattened());
        tagged
    }

    /// A frame of any type.
    pub fn ethertype(&self, ethertype: u16, payload: &[u8]) -> Vec<u8> {
        [&self.destination[..], &self.source, &self.tags, &ethertype.to_be_bytes(), payload]
            .concat()
    }

    /// An IPv4 or IPv6 packet, by the family of its addresses.
    pub fn ip(&self, source: impl Display, destination: impl Display) -> Ip {
        Ip::new(self.clone(), parse(source), parse(destination))
    }

    /// An ARP request in the name of the frame's source MAC.
    pub fn arp_request(&self, sender: impl Display, target: impl Display) -> Vec<u8> {
        self.arp_like(ARP, 1, (self.source, parse(sender)), ([0; 6], parse(target)))
    }

    /// An ARP reply in the name of the frame's source MAC, to its destination MAC.
    pub fn arp_reply(&self, sender: impl Display, target: impl Display) -> Vec<u8> {
        self.arp_like(ARP, 2, (self.source, parse(sender)), (self.destination, parse(target)))
    }

    /// Any ARP message. The sender and the target are each a MAC and an address.
    pub fn arp(
        &self,
        operation: u16,
        sender: (impl Display, impl Display),
        target: (impl Display, impl Display),
    ) -> Vec<u8> {
        let (sender, target) = ((mac(sender.0), parse(sender.1)), (mac(target.0), parse(target.1)));
        self.arp_like(ARP, operation, sender, target)
    }

    /// The RARP request by which a hypervisor announces a guest that has moved.
    pub fn rarp(&self) -> Vec<u8> {
        let own = (self.source, Ipv4Addr::UNSPECIFIED);
        self.arp_like(RARP, 3, own, own)
    }

    fn arp_like(
        &self,
        ethertype: u16,
        operation: u16,
        sender: ([u8; 6], Ipv4Addr),
        target: ([u8; 6], Ipv4Addr),
    ) -> Vec<u8> {
        const ETHERNET_AND_IPV4: [u8; 6] = [0, 1, 8, 0, 6, 4];
        let mut body = ETHERNET_AND_IPV4.to_vec();
        body.extend(operation.to_be_bytes());
        for (mac, address) in [sender, target] {
            body.extend(mac);
            body.extend(address.octets());
        }
        self.ethertype(ethertype, &body)
    }
}

fn mac(text: impl Display) -> [u8; 6] {
    let text = text.to_string();
    let octets: Result<Vec<_>, _> = text.split(':').map(|o| u8::from_str_radix(o, 16)).collect();
    let octets = octets.ok().and_then(|octets| octets.try_into().ok());
    octets.unwrap_or_else(|| panic!("`{text}` is not a MAC"))
}

fn parse<T: FromStr>(text: impl Display) -> T {
    let text = text.to_string();
    text.parse().unwrap_or_else(|_| panic!("`{text}` is not an address of the right family"))
}
