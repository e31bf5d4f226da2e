//! Where in memory a conversation's last frame went, so that its next need not wait at each step.
//!
//! A cached frame follows some twenty pointers, each found through the one before. With many
//! conversations, none of them is in the processor's nearest caches, and those waits are most of the
//! frame's time. So each handler remembers the addresses, and asks for them all at once. With 1,000
//! conversations among 10,000 ports, that more than halves a frame's time on a Xeon.
//!
//! A trail is only a hint: nothing is read through it, so a stale or a wrong one costs only time.

use std::hash::BuildHasher;
use std::ops::Range;
use std::slice::IterMut;

use flowsnap_flow::protocol::eth_type;
use foldhash::HashMap;

use crate::cache::Reads;

const CACHE_LINE: usize = 64;
/// As many as a hash table of 8,192 slots holds.
const MAX_TRAILS: usize = 7168;
/// Enough for five passes.
const SPANS: usize = 39;
/// Of a larger value, only the start is asked for.
const LINES_IN_A_SPAN: usize = 8;
/// A handler that sees fewer frames than these does without trails, and without their memory.
const FEW_FRAMES: usize = 100;

/// The address of a value's first cache line, plus its number of lines. Zero ends a trail.
type Span = usize;

/// One handler's trails.
#[derive(Default)]
pub(crate) struct Trails {
    frames: usize,
    /// By a hash of the addresses and ports.
    trails: HashMap<u64, [Span; SPANS]>,
}

impl Trails {
    /// The trail of a frame's conversation, all of which is then on its way into the processor.
    #[inline]
    pub(crate) fn follow(&mut self, frame: &[u8]) -> Trail<'_> {
        if self.frames < FEW_FRAMES {
            self.frames += 1;
            return Trail::default();
        }
        if self.trails.len() == MAX_TRAILS {
            self.trails.clear();
        }
        // Where they lie in an untagged frame. For any other the hash is merely worse.
        let is_ipv6 = frame.get(12..14) == Some(&eth_type::IPV6.to_be_bytes()[..]);
        let ends = frame.get(if is_ipv6 { 22..58 } else { 26..38 }).unwrap_or(frame);
        let hash = self.trails.hasher().hash_one(ends);
        let spans = self.trails.entry(hash).or_insert_with(|| [0; SPANS]);
        // The trail's own lines come first, or each would be waited for in turn.
        let start = spans.as_ptr().addr();
        prefetch(span(start..start + size_of_val(spans)));
        spans.iter().copied().take_while(|span| *span != 0).for_each(prefetch);
        Trail(spans.iter_mut())
    }
}

/// One frame's trail, which it writes over that of the frame before.
#[derive(Default)]
pub(crate) struct Trail<'a>(IterMut<'a, Span>);

impl Trail<'_> {
    #[inline]
    pub(crate) fn end(&mut self) {
        self.write(0);
    }

    /// Most frames go the way of the one before, and then leave the trail's cache lines clean.
    #[inline]
    fn write(&mut self, span: Span) {
        if let Some(old) = self.0.next().filter(|old| **old != span) {
            *old = span;
        }
    }
}

impl Reads for Trail<'_> {
    #[inline]
    fn read_at(&mut self, addresses: Range<usize>) {
        self.write(span(addresses));
    }
}

#[inline]
fn span(Range { start, end }: Range<usize>) -> Span {
    let first = start - start % CACHE_LINE;
    first + (end - first).div_ceil(CACHE_LINE).min(LINES_IN_A_SPAN)
}

/// Starts to bring a span into the processor's cache. A plain read would wait for it, and would need
/// the memory to be in use still.
#[inline]
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "std has no stable, safe way to prefetch")]
fn prefetch(span: Span) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    for line in 0..span % CACHE_LINE {
        let address = std::ptr::without_provenance(span.wrapping_add(line * CACHE_LINE));
        // SAFETY: Every x86-64 processor has the instruction. It is only a hint, and cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: Span) {}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(conversation: usize) -> Vec<u8> {
        [&[0; 26][..], &conversation.to_le_bytes(), &[0; 26]].concat()
    }

    fn warm() -> Trails {
        Trails { frames: FEW_FRAMES, ..Trails::default() }
    }

    #[test]
    fn a_frame_finds_the_lines_that_the_last_of_its_conversation_read() {
        let mut trails = warm();
        for reads in [&[64..65, 640..641, 6400..6401][..], &[120..130, 1024..9000]] {
            let mut trail = trails.follow(&frame(1));
            reads.iter().for_each(|addresses| trail.read_at(addresses.clone()));
            trail.end();
        }
        assert_eq!(trails.follow(&frame(1)).0.as_slice()[..3], [64 + 2, 1024 + LINES_IN_A_SPAN, 0]);
        assert_eq!(trails.follow(&frame(2)).0.as_slice(), [0; SPANS]);
    }

    #[test]
    fn any_number_of_conversations_and_reads_takes_bounded_memory() {
        let mut trails = warm();
        for conversation in 0..3 * MAX_TRAILS {
            let mut trail = trails.follow(&frame(conversation));
            (0..=SPANS).for_each(|_| trail.read(&conversation));
        }
        assert!(trails.trails.capacity() <= MAX_TRAILS);
    }
}
