//! Cutting an IPv4 packet up for a network that cannot carry it whole: RFC 791.

use etherparse::{Ethernet2Header, IpFragOffset, Ipv4Header, Ipv4Options};

/// An offset counts in these.
const UNIT: usize = 8;

/// `None` unless `frame` is IPv4 whose sender allows that.
pub(crate) fn cut(frame: &[u8], mtu: u16) -> Option<Vec<Vec<u8>>> {
    let (ethernet, packet) = Ethernet2Header::from_slice(frame).ok()?;
    let (mut header, rest) =
        Ipv4Header::from_slice(packet).ok().filter(|it| !it.0.dont_fragment)?;
    let payload = rest.get(..header.payload_len().ok()?.into())?;
    let room = usize::from(mtu).checked_sub(header.header_len())? / UNIT * UNIT;
    let pieces = (room > 0).then(|| payload.chunks(room))?;
    let (count, start, has_more) = (pieces.len(), header.fragment_offset, header.more_fragments);
    let fragment = |(index, piece): (usize, &[u8])| {
        let offset = usize::from(start.value()) + index * room / UNIT;
        header.fragment_offset = IpFragOffset::try_new(offset.try_into().ok()?).ok()?;
        header.more_fragments = has_more || index + 1 < count;
        header.set_payload_len(piece.len()).ok()?;
        header.header_checksum = header.calc_header_checksum();
        let fragment = [&ethernet.to_bytes()[..], &header.to_bytes(), piece].concat();
        // Those that would have to be copied, source routes above all, are obsolete.
        header.options = Ipv4Options::new();
        Some(fragment)
    };
    pieces.enumerate().map(fragment).collect()
}
