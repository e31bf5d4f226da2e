//! A cached flow, and the programs that it is right for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use crate::sync::AtomicU64;

const OUTDATED: u64 = u64::MAX - 1;
const REMOVED: u64 = u64::MAX;

/// A packet's way in. Flows for one way never answer packets that came another.
pub type Way = [u64; 2];

/// What the cache needs to know of a flow.
pub trait Flow {
    /// The way in of its packets.
    fn way(&self) -> Way;

    /// The words of one of its packets.
    fn packet(&self) -> &[u64];

    /// The bits on which all of its packets agree.
    fn mask(&self) -> &[u64];
}

/// The words of a mask that have any bits, each with its place.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Mask(Box<[(usize, u64)]>);

impl Mask {
    #[inline]
    pub(super) fn apply(&self, packet: &[u64]) -> impl Iterator<Item = u64> {
        self.0.iter().map(|&(word, bits)| packet[word] & bits)
    }
}

/// A flow in the cache. Its atomics publish nothing but themselves, since the flow never changes.
// A hit mostly waits for memory, so all that it reads lies together.
#[repr(C)]
pub struct Entry<F> {
    /// It is right for the program of this generation and for all later ones that are published.
    right_from: AtomicU64,
    /// The second in which its last packet came, rounded up.
    used: AtomicU64,
    pub(super) way: Way,
    pub(super) mask: Arc<Mask>,
    pub(super) values: SmallVec<[u64; 12]>,
    /// The flow.
    pub flow: F,
}

/// `time` in whole seconds, rounded up, so that nothing is taken for older than it is.
#[inline]
pub fn second(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() != 0)
}

impl<F: Flow> Entry<F> {
    pub(super) fn new(flow: F, generation: u64, used: u64) -> Self {
        let words = flow.mask().iter().copied().enumerate();
        let mask = Arc::new(Mask(words.filter(|(_, bits)| *bits != 0).collect()));
        let values = mask.apply(flow.packet()).collect();
        let (right_from, used) = (AtomicU64::new(generation), AtomicU64::new(used));
        Self { right_from, used, way: flow.way(), mask, values, flow }
    }
}

impl<F> Entry<F> {
    /// Whether it may answer packets that are handled on the program of this generation.
    #[inline]
    pub fn is_right_for(&self, generation: u64) -> bool {
        self.right_from.load(Relaxed) <= generation
    }

    /// Whether a change may have made it wrong, and it has not been translated since.
    pub fn is_outdated(&self) -> bool {
        self.right_from.load(Relaxed) == OUTDATED
    }

    /// Whether it has left the cache, which is for good.
    #[inline]
    pub fn is_removed(&self) -> bool {
        self.right_from.load(Relaxed) == REMOVED
    }

    /// Says whether it was right until now.
    pub(super) fn outdate(&self) -> bool {
        self.right_from.fetch_max(OUTDATED, Relaxed) < OUTDATED
    }

    /// Records that the program of this generation gives the same flow.
    pub(super) fn confirm(&self, generation: u64) {
        if self.is_outdated() {
            self.right_from.store(generation, Relaxed);
        }
    }

    /// Says whether it was in the cache until now.
    pub(super) fn remove(&self) -> bool {
        self.right_from.swap(REMOVED, Relaxed) != REMOVED
    }

    pub(super) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Writes once a second at most, so that handlers do not take the cache line from each other.
    #[inline]
    pub(super) fn touch(&self, second: u64) {
        if self.used() != second {
            self.used.store(second, Relaxed);
        }
    }
}
