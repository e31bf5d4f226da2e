//! Capture files: reading ends, and no frame is larger than its file.

use super::format::Capture;

/// Reads a capture, and says whether it had a frame.
pub fn pcap(data: &[u8]) -> bool {
    let Ok(mut capture) = Capture::open(data) else { return false };
    let mut total = 0;
    while let Ok(Some(frame)) = capture.next_frame() {
        total += frame.bytes.len();
    }
    assert!(total < data.len());
    total > 0
}
