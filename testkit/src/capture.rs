//! Writing frames as a capture file.

/// A pcap file of Ethernet frames, one millisecond apart.
pub fn pcap(frames: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    const MAGIC: u32 = 0xa1b2_c3d4;
    const VERSION_2_4: u32 = 0x0004_0002;
    const SNAP_LENGTH: u32 = 262_144;
    const ETHERNET: u32 = 1;
    let header = [MAGIC, VERSION_2_4, 0, 0, SNAP_LENGTH, ETHERNET];
    let mut file = header.map(u32::to_le_bytes).concat();
    for (millisecond, frame) in (0..).zip(frames) {
        let frame = frame.as_ref();
        let length = frame.len() as u32;
        let record = [millisecond / 1000, millisecond % 1000 * 1000, length, length];
        file.extend(record.map(u32::to_le_bytes).as_flattened());
        file.extend(frame);
    }
    file
}
