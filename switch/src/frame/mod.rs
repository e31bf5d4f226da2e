//! Reading and rewriting Ethernet frames as the switch does, quirks included.
//!
//! A parser made for well-formed packets would not do: the switch forwards a damaged frame with
//! the fields that it could not read as zero, and flows give their verdict on exactly those.

pub(super) mod checksum;
mod edit;
mod extract;
mod ip;

use flowsnap_engine::Family;
use flowsnap_flow::protocol::eth_type;

pub(super) use edit::{pop_vlan, push_vlan, set_field};
pub use extract::{Damage, extract};
pub(super) use ip::{Extent, Ip};

const ADDRESSES: usize = 12;
const HEADER: usize = ADDRESSES + 2;
const TAG: usize = 4;
/// Values below this are the length of an IEEE 802.3 frame.
const MIN_ETH_TYPE: u16 = 0x600;
/// The type that the switch gives to an IEEE 802.3 frame with none.
const NO_ETH_TYPE: u16 = 0x5ff;
const SNAP: [u8; 6] = [0xaa, 0xaa, 0x03, 0, 0, 0];

/// A big-endian number of up to 16 bytes.
#[inline(always)]
pub(super) fn number(bytes: &[u8]) -> u128 {
    // The usual lengths are one load each.
    match *bytes {
        [a, b] => u16::from_be_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f] => u64::from_be_bytes([0, 0, a, b, c, d, e, f]).into(),
        _ => bytes.try_into().map_or_else(
            |_| bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)),
            u128::from_be_bytes,
        ),
    }
}

#[inline]
fn word(frame: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

/// The link layer of a frame. Like the switch by default, it looks past one VLAN tag only.
pub(super) struct Ethernet {
    /// The type and the control field of the tag.
    tag: Option<(u16, u16)>,
    eth_type: u16,
    payload: usize,
}

impl Ethernet {
    #[inline]
    pub(super) fn parse(frame: &[u8]) -> Option<Self> {
        let outer = word(frame, ADDRESSES)?;
        let mut link = match (outer, word(frame, HEADER), word(frame, ADDRESSES + TAG)) {
            (eth_type::VLAN | eth_type::SERVICE_VLAN, Some(control), Some(eth_type)) => {
                Self { tag: Some((outer, control)), eth_type, payload: HEADER + TAG }
            }
            _ => Self { tag: None, eth_type: outer, payload: HEADER },
        };
        if link.eth_type < MIN_ETH_TYPE {
            let snap = frame[link.payload..].strip_prefix(&SNAP).and_then(|rest| word(rest, 0));
            link.eth_type = snap.filter(|inner| *inner >= MIN_ETH_TYPE).unwrap_or(NO_ETH_TYPE);
            link.payload += snap.map_or(0, |_| SNAP.len() + 2);
        }
        Some(link)
    }

    fn family(&self) -> Option<Family> {
        match self.eth_type {
            eth_type::IPV4 => Some(Family::Ipv4),
            eth_type::IPV6 => Some(Family::Ipv6),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn ip(&self, frame: &[u8]) -> Option<Ip> {
        Ip::parse(frame, self.payload, self.family()?, Extent::Whole)
    }

    /// The offset of the payload, if it is whole ARP or RARP for IPv4 over Ethernet.
    fn arp(&self, frame: &[u8]) -> Option<usize> {
        let packet = frame[self.payload..].get(..28)?;
        let is_arp = matches!(self.eth_type, eth_type::ARP | eth_type::RARP);
        (is_arp && packet.starts_with(&[0, 1, 8, 0, 6, 4])).then_some(self.payload)
    }
}

/// The options of a neighbour solicitation or advertisement, each with its offset in `message`.
/// A malformed one ends the list.
fn neighbour_options(message: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 24;
    std::iter::from_fn(move || {
        let rest = message.get(next..)?;
        let option = rest.get(..usize::from(*rest.get(1)?) * 8).filter(|it| !it.is_empty())?;
        next += option.len();
        Some((next - option.len(), option))
    })
}
