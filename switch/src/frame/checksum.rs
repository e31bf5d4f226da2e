//! The Internet checksum.

/// The ones' complement sum of `bytes`, which start at an even offset, added to `sum`.
#[inline]
pub(crate) fn add(sum: u16, bytes: &[u8]) -> u16 {
    // The sum is the same in any width and byte order (RFC 1071), so this takes the fastest.
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let words = words.iter().map(|word| u64::from(u32::from_le_bytes(*word)));
    let mut total = u64::from(sum.swap_bytes()) + rest + words.sum::<u64>();
    total = (total >> 32) + (total & 0xffff_ffff);
    for _ in 0..3 {
        total = (total >> 16) + (total & 0xffff);
    }
    (total as u16).swap_bytes()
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
