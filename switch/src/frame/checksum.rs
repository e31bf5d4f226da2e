//! The Internet checksum.

/// The ones' complement sum of `bytes`, which start at an even offset, added to `sum`.
pub(crate) fn add(sum: u16, bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(pair.get(1).copied().unwrap_or(0));
    let mut total = u64::from(sum) + bytes.chunks(2).map(word).sum::<u64>();
    while total > 0xffff {
        total = (total >> 16) + (total & 0xffff);
    }
    total as u16
}

/// Whether data that holds its own checksum has this sum.
pub(crate) fn is_valid(sum: u16) -> bool {
    sum == 0xffff
}

/// What `checksum` becomes when `old` bytes under it are replaced with `new` ones (RFC 1624).
pub(crate) fn updated(checksum: u16, old: &[u8], new: &[u8]) -> u16 {
    !add(add(!checksum, &(!add(0, old)).to_be_bytes()), new)
}

/// The checksum of SCTP.
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| crc >> 1 ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    !bytes.iter().fold(u32::MAX, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
