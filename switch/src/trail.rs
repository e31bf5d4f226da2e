//! Where in memory a conversation's last frame went, so that its next need not wait at each step.
//!
//! A cached frame follows some twenty pointers, each found through the one before. With many
//! conversations, none of them is in the processor's nearest caches, and those waits are most of the
//! frame's time. So each handler remembers the addresses, and asks for them all at once.
//!
//! A trail is only a hint: nothing is read through it, so a stale or a wrong one costs only time.

use std::hash::BuildHasher;
use std::slice::IterMut;

use flowsnap_flow::protocol::eth_type;
use flowsnap_xlate::{CACHE_LINE, prefetch, prefetch_lines};
use foldhash::fast::FixedState;

use crate::cache::Reads;

const TRAILS: usize = 8192;
/// Enough for five passes.
const SPANS: usize = 24;
/// A handler that sees fewer frames than these does without trails, and without their memory.
const FEW_FRAMES: usize = 1000;

/// The first cache line of a value times [`CACHE_LINE`], plus its number of lines. Zero ends a trail.
type Span = usize;

/// One handler's trails, by a hash of the addresses and ports.
#[derive(Default)]
pub(crate) struct Trails {
    frames: usize,
    trails: Vec<[Span; SPANS]>,
}

impl Trails {
    #[inline]
    pub(crate) fn of(&mut self, frame: &[u8]) -> Trail<'_> {
        if self.trails.is_empty() {
            self.frames += 1;
            if self.frames < FEW_FRAMES {
                return Trail::default();
            }
            self.trails = vec![[0; SPANS]; TRAILS];
        }
        // Where they lie in an untagged frame. For any other the hash is merely worse.
        let is_ipv6 = frame.get(12..14) == Some(&eth_type::IPV6.to_be_bytes()[..]);
        let ends = frame.get(if is_ipv6 { 22..58 } else { 26..38 }).unwrap_or(frame);
        let spans = &mut self.trails[FixedState::default().hash_one(ends) as usize % TRAILS];
        prefetch(&*spans);
        Trail(spans.iter_mut())
    }
}

/// One frame's trail, which it writes over that of the frame before.
#[derive(Default)]
pub(crate) struct Trail<'a>(IterMut<'a, Span>);

impl Trail<'_> {
    /// Prefetches all that the frame before read.
    #[inline]
    pub(crate) fn prefetch(&self) {
        for span in self.0.as_slice().iter().take_while(|span| **span != 0) {
            let first = span / CACHE_LINE;
            prefetch_lines(first..first + span % CACHE_LINE);
        }
    }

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
    fn read<T: ?Sized>(&mut self, value: &T) {
        let start = std::ptr::from_ref(value).addr();
        let offset = start % CACHE_LINE;
        self.write(start - offset + (offset + size_of_val(value)).div_ceil(CACHE_LINE));
    }
}
