//! Flows that only count or report a packet.
//!
//! Their cookies tell them from others. Such a flow is never the reason for a drop, and what it sends
//! to a controller is no delivery.

use crate::Translation;

/// The upper half of such a cookie.
const ASIDE: u64 = 0xf5a9_a51d;

/// The cookie of such a flow. `tag` says what it counts, or is zero.
pub const fn aside_cookie(tag: u32) -> u64 {
    ASIDE << 32 | tag as u64
}

/// The tag of the flow with this cookie, if it is such a flow.
#[inline]
pub fn aside_tag(cookie: u64) -> Option<u32> {
    (cookie >> 32 == ASIDE).then_some(cookie as u32)
}

/// The tags of the flows that count the packets of `translation`, once for each visit.
pub fn counted_tags(translation: &Translation) -> &[u32] {
    &translation.tags
}
