//! Rewriting headers. Checksums are adjusted, not recomputed: a wrong one stays wrong, and a first
//! fragment can be rewritten without the others. A header that the frame lacks is left alone.

use std::ops::Range;

use flowsnap_engine::Family;
use flowsnap_flow::Field;
use flowsnap_flow::protocol::{ip_proto, vlan};

use super::{ADDRESSES, Ethernet, HEADER, Ip, TAG, checksum, neighbour_options, number, word};

pub(crate) fn push_vlan(frame: &mut Vec<u8>, tag_type: u16, control: u16) {
    let tag = [tag_type.to_be_bytes(), (control & !vlan::PRESENT).to_be_bytes()];
    frame.splice(ADDRESSES..ADDRESSES, tag.into_iter().flatten());
}

pub(crate) fn pop_vlan(frame: &mut Vec<u8>) {
    if frame.len() >= HEADER + TAG && Ethernet::parse(frame).is_some_and(|it| it.tag.is_some()) {
        frame.drain(ADDRESSES..ADDRESSES + TAG);
    }
}

/// Sets the bits of a header field that are in `mask`.
pub(crate) fn set_field(frame: &mut [u8], field: Field, value: u128, mask: u128) {
    let Some(link) = Ethernet::parse(frame) else { return };
    let bits = Bits { value, mask };
    match (field, link.arp(frame), link.ip(frame)) {
        (Field::EthDst, ..) => bits.write(&mut frame[..6]),
        (Field::EthSrc, ..) => bits.write(&mut frame[6..12]),
        (_, Some(arp), _) => set_arp_field(&mut frame[arp..], field, bits),
        (_, _, Some(ip)) => ip.set_field(frame, field, bits),
        _ => {}
    }
}

fn set_arp_field(packet: &mut [u8], field: Field, bits: Bits) {
    let place = match field {
        Field::ArpOp => 6..8,
        Field::ArpSha => 8..14,
        Field::ArpSpa => 14..18,
        Field::ArpTha => 18..24,
        Field::ArpTpa => 24..28,
        _ => return,
    };
    bits.write(&mut packet[place]);
}

#[derive(Clone, Copy)]
struct Bits {
    value: u128,
    mask: u128,
}

impl Bits {
    fn all(value: u128) -> Self {
        Self { value, mask: u128::MAX }
    }

    /// These bits as a field of `width` bits, `shift` bits from the end of its bytes.
    fn placed(self, width: u32, shift: u32) -> Self {
        Self { value: self.value << shift, mask: (self.mask & ((1 << width) - 1)) << shift }
    }

    fn write(self, bytes: &mut [u8]) {
        let merged = number(bytes) & !self.mask | self.value & self.mask;
        bytes.copy_from_slice(&merged.to_be_bytes()[16 - bytes.len()..]);
    }
}

/// The checksums that cover some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Covered {
    Network,
    Transport,
    Both,
}

impl Ip {
    /// Sets the source (0) or the destination (1) address.
    pub(crate) fn set_address(&self, frame: &mut [u8], end: usize, address: u128) {
        self.rewrite(frame, self.addresses()[end].clone(), Bits::all(address), Covered::Both);
    }

    /// Sets the source (0) or the destination (1) port.
    pub(crate) fn set_port(&self, frame: &mut [u8], end: usize, port: u16) {
        self.set_transport(frame, 2 * end..2 * end + 2, Bits::all(port.into()));
    }

    fn set_field(&self, frame: &mut [u8], field: Field, bits: Bits) {
        let [source, destination] = self.addresses();
        let header = |place: Range<usize>| self.start + place.start..self.start + place.end;
        let is_ipv4 = self.family == Family::Ipv4;
        let tos_shift = if is_ipv4 { 0 } else { 4 };
        let (place, bits, covered) = match field {
            Field::Ipv4Src | Field::Ipv6Src => (source, bits, Covered::Both),
            Field::Ipv4Dst | Field::Ipv6Dst => (destination, bits, Covered::Both),
            Field::IpTos => (header(0..2), bits.placed(8, tos_shift), Covered::Network),
            Field::IpDscp => (header(0..2), bits.placed(6, tos_shift + 2), Covered::Network),
            Field::IpEcn => (header(0..2), bits.placed(2, tos_shift), Covered::Network),
            Field::IpTtl if is_ipv4 => (header(8..10), bits.placed(8, 8), Covered::Network),
            Field::IpTtl => (header(6..8), bits.placed(8, 0), Covered::Network),
            Field::Ipv6Label => (header(0..4), bits.placed(20, 0), Covered::Network),
            _ => return self.set_transport_field(frame, field, bits),
        };
        self.rewrite(frame, place, bits, covered);
    }

    fn set_transport_field(&self, frame: &mut [u8], field: Field, bits: Bits) {
        let option = |role| {
            let mut options = neighbour_options(self.transport(frame));
            options.find(|(_, option)| option[..2] == [role, 1]).map(|(at, _)| at + 2..at + 8)
        };
        let (place, bits) = match field {
            Field::TcpSrc | Field::UdpSrc | Field::SctpSrc => (Some(0..2), bits),
            Field::TcpDst | Field::UdpDst | Field::SctpDst => (Some(2..4), bits),
            Field::IcmpType | Field::Icmpv6Type => (Some(0..2), bits.placed(8, 8)),
            Field::IcmpCode | Field::Icmpv6Code => (Some(0..2), bits.placed(8, 0)),
            Field::NdTarget => (Some(8..24), bits),
            Field::NdSll => (option(1), bits),
            Field::NdTll => (option(2), bits),
            _ => return,
        };
        if let Some(place) = place {
            self.set_transport(frame, place, bits);
        }
    }

    fn set_transport(&self, frame: &mut [u8], place: Range<usize>, bits: Bits) {
        let length = self.transport(frame).len();
        if place.end > length {
            return;
        }
        if self.protocol == ip_proto::SCTP && length >= 12 {
            rewrite_sctp(&mut frame[self.payload.clone()], place, bits);
        } else {
            let at = self.payload.start;
            self.rewrite(frame, at + place.start..at + place.end, bits, Covered::Transport);
        }
    }

    /// `place` starts and ends on a 16-bit boundary of the packet.
    fn rewrite(&self, frame: &mut [u8], place: Range<usize>, bits: Bits, covered: Covered) {
        let old = checksum::add(0, &frame[place.clone()]).to_be_bytes();
        bits.write(&mut frame[place.clone()]);
        let new = checksum::add(0, &frame[place]).to_be_bytes();
        if covered != Covered::Transport && self.family == Family::Ipv4 {
            let at = self.start + 10;
            let sum = checksum::updated(number(&frame[at..at + 2]) as u16, &old, &new);
            frame[at..at + 2].copy_from_slice(&sum.to_be_bytes());
        }
        if covered == Covered::Transport || covered == Covered::Both && self.has_pseudo_header() {
            self.adjust_transport_checksum(frame, old, new);
        }
    }

    /// Lets `edit` change anything in the payload but its checksum.
    pub(crate) fn edit_payload(&self, frame: &mut [u8], edit: impl FnOnce(&mut [u8])) {
        let old = checksum::add(0, self.transport(frame)).to_be_bytes();
        edit(frame);
        let new = checksum::add(0, self.transport(frame)).to_be_bytes();
        self.adjust_transport_checksum(frame, old, new);
    }

    fn adjust_transport_checksum(&self, frame: &mut [u8], old: [u8; 2], new: [u8; 2]) {
        if let Some(offset) = self.checksum_offset()
            && let Some(sum) = word(self.transport(frame), offset)
        {
            // In UDP, zero says that there is no checksum.
            let sum = match (self.protocol, sum, checksum::updated(sum, &old, &new)) {
                (ip_proto::UDP, 0, _) => 0,
                (ip_proto::UDP, _, 0) => 0xffff,
                (_, _, sum) => sum,
            };
            let at = self.payload.start + offset;
            frame[at..at + 2].copy_from_slice(&sum.to_be_bytes());
        }
    }
}

fn rewrite_sctp(segment: &mut [u8], place: Range<usize>, bits: Bits) {
    // The checksum is linear, so it moves by as much as the true one does.
    let before = checksum::crc32c(segment);
    bits.write(&mut segment[place]);
    let change = (before ^ checksum::crc32c(segment)).to_le_bytes();
    segment[8..12].iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
}
