//! The two checksums that headers carry, each in the byte order of the wire.

/// The ones' complement sum of RFC 1071.
pub(super) fn internet(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = bytes.chunks(2).map(word).fold(0, |sum, word| {
        let sum: u32 = sum + word;
        (sum & 0xffff) + (sum >> 16)
    });
    (!(sum as u16)).to_be_bytes()
}

/// SCTP's CRC-32C.
pub(super) fn crc32c(bytes: &[u8]) -> [u8; 4] {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * POLYNOMIAL);
    let crc = bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    (!crc).to_le_bytes()
}

#[cfg(test)]
mod tests {
    #[test]
    fn crc32c_gives_the_standard_check_value() {
        assert_eq!(super::crc32c(b"123456789"), 0xe306_9283_u32.to_le_bytes());
    }
}
