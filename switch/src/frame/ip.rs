//! Where the parts of an IP packet lie.

use std::ops::Range;

use flowsnap_engine::Family;
use flowsnap_flow::protocol::ip_proto;

use super::{checksum, number};

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const DESTINATION_OPTIONS: u8 = 60;

/// An IP packet's place in a frame. Every offset is from the frame's start, and within it.
#[derive(Debug, Clone)]
pub(crate) struct Ip {
    pub(crate) family: Family,
    pub(crate) start: usize,
    /// What follows the IP headers, without the frame's padding.
    pub(crate) payload: Range<usize>,
    /// As the switch sees it: in a later IPv6 fragment, that of the fragment header.
    pub(crate) protocol: u8,
    pub(crate) fragment: Option<Fragment>,
}

#[derive(Debug, Clone)]
pub(crate) struct Fragment {
    pub(crate) id: u32,
    /// Where its data belongs in the datagram.
    pub(crate) offset: usize,
    pub(crate) is_last: bool,
    /// Where its data starts in the frame.
    pub(crate) data: usize,
}

/// Whether a packet must be as long as its header says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Whole,
    /// Quoted in an ICMP error, which keeps only its start.
    Quoted,
}

impl Ip {
    /// The packet at `start`, unless its headers are cut or contradict each other.
    #[inline]
    pub(crate) fn parse(
        frame: &[u8],
        start: usize,
        family: Family,
        extent: Extent,
    ) -> Option<Self> {
        let ip = Self::fixed_header(frame, start, family, extent)?;
        if family == Family::Ipv6 { ip.past_extensions(frame) } else { Some(ip) }
    }

    /// The packet at `start`, with any IPv6 extension headers left in its payload.
    #[inline]
    pub(super) fn fixed_header(
        frame: &[u8],
        start: usize,
        family: Family,
        extent: Extent,
    ) -> Option<Self> {
        let packet = frame.get(start..)?;
        let (header, length) = match family {
            Family::Ipv4 if packet.len() >= 20 => {
                (usize::from(packet[0] & 0xf) * 4, number(&packet[2..4]) as usize)
            }
            Family::Ipv6 if packet.len() >= 40 => (40, 40 + number(&packet[4..6]) as usize),
            _ => return None,
        };
        let length = if extent == Extent::Quoted { packet.len() } else { length };
        if header < 20 || header > length || length > packet.len() {
            return None;
        }
        let payload = start + header..start + length;
        match family {
            Family::Ipv4 => {
                let (more, offset) =
                    (packet[6] & 0x20 != 0, number(&packet[6..8]) as usize & 0x1fff);
                let fragment = (more || offset != 0).then(|| Fragment {
                    id: number(&packet[4..6]) as u32,
                    offset: offset * 8,
                    is_last: !more,
                    data: payload.start,
                });
                Some(Self { family, start, payload, protocol: packet[9], fragment })
            }
            Family::Ipv6 => {
                Some(Self { family, start, payload, protocol: packet[6], fragment: None })
            }
        }
    }

    fn past_extensions(mut self, frame: &[u8]) -> Option<Self> {
        while let HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION_OPTIONS =
            self.protocol
        {
            let rest = &frame[self.payload.clone()];
            let header = rest.get(..8)?;
            let length = match self.protocol {
                FRAGMENT => 8,
                AUTHENTICATION => (usize::from(header[1]) + 2) * 4,
                _ => (usize::from(header[1]) + 1) * 8,
            };
            rest.get(..length)?;
            self.payload.start += length;
            let position = number(&header[2..4]) as usize;
            if self.protocol == FRAGMENT && position != 0 {
                self.fragment = Some(Fragment {
                    id: number(&header[4..8]) as u32,
                    offset: position & !7,
                    is_last: position & 1 == 0,
                    data: self.payload.start,
                });
                if self.is_later_fragment() {
                    break;
                }
            }
            self.protocol = header[0];
        }
        Some(self)
    }

    pub(crate) fn is_later_fragment(&self) -> bool {
        self.fragment.as_ref().is_some_and(|fragment| fragment.offset != 0)
    }

    /// The transport header and what follows it. A later fragment has none.
    pub(crate) fn transport<'f>(&self, frame: &'f [u8]) -> &'f [u8] {
        if self.is_later_fragment() { &[] } else { &frame[self.payload.clone()] }
    }

    /// Where the source and the destination address lie.
    pub(crate) fn addresses(&self) -> [Range<usize>; 2] {
        let (at, size) = match self.family {
            Family::Ipv4 => (self.start + 12, 4),
            Family::Ipv6 => (self.start + 8, 16),
        };
        [at..at + size, at + size..at + 2 * size]
    }

    pub(crate) fn is_icmp(&self) -> bool {
        matches!(
            (self.family, self.protocol),
            (Family::Ipv4, ip_proto::ICMP) | (Family::Ipv6, ip_proto::ICMPV6)
        )
    }

    /// The offset of the Internet checksum in the transport header, if it has one.
    pub(crate) fn checksum_offset(&self) -> Option<usize> {
        match self.protocol {
            ip_proto::TCP => Some(16),
            ip_proto::UDP => Some(6),
            _ => self.is_icmp().then_some(2),
        }
    }

    /// Whether the transport checksum covers the addresses too.
    pub(crate) fn has_pseudo_header(&self) -> bool {
        self.protocol != ip_proto::ICMP
    }

    pub(crate) fn header_is_intact(&self, frame: &[u8]) -> bool {
        let header = &frame[self.start..self.payload.start];
        self.family == Family::Ipv6 || checksum::is_valid(checksum::add(0, header))
    }

    /// The sum of `segment`, and of the pseudo header that goes with it.
    pub(crate) fn transport_sum(&self, frame: &[u8], segment: &[u8]) -> u16 {
        let mut sum = 0;
        if self.has_pseudo_header() {
            let [source, destination] = self.addresses();
            sum = checksum::add(self.protocol.into(), &frame[source.start..destination.end]);
            sum = checksum::add(sum, &(segment.len() as u32).to_be_bytes());
        }
        checksum::add(sum, segment)
    }
}
