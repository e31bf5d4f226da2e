//! The newest value of a stage, for the stages after it.
//!
//! There is one [`Publisher`], so values appear in the order in which it publishes them, and no
//! reader ever sees an older one after a newer. A slow reader skips values; nothing queues.
//!
//! Reading takes no lock. Only a watcher that goes to sleep takes one, to leave its waker.
//! The publisher keeps each replaced value until no reader holds it, and frees it then, so a reader
//! never pays for that.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Waker};

use super::lock;
use super::wait::block_on;
use crate::sync::{AtomicU64, Mutex, Slot};

/// How many replaced values one publication looks at, so that a reader who hoards them cannot
/// slow the publisher.
const RECLAIM_STEP: usize = 16;

struct Shared<T> {
    value: Slot<T>,
    /// Counts publications. It moves after `value`: who sees a count, sees its value or a later.
    generation: AtomicU64,
    sleepers: Mutex<Sleepers>,
}

#[derive(Default)]
struct Sleepers {
    /// One place for each watcher, so that waits which are given up leave nothing to pile up.
    wakers: BTreeMap<u64, Waker>,
    tickets: u64,
    closed: bool,
}

/// Makes a cell that holds `value`.
pub fn channel<T>(value: impl Into<Arc<T>>) -> (Publisher<T>, Watcher<T>) {
    let shared = Arc::new(Shared {
        value: Slot::new(value.into()),
        generation: AtomicU64::new(0),
        sleepers: Mutex::new(Sleepers::default()),
    });
    let watcher = Watcher { shared: Arc::clone(&shared), seen: 0, ticket: None };
    (Publisher { shared, generation: 0, retired: VecDeque::new() }, watcher)
}

/// The writing end of a cell. Dropping it closes the cell, which keeps its last value.
pub struct Publisher<T> {
    shared: Arc<Shared<T>>,
    generation: u64,
    retired: VecDeque<Arc<T>>,
}

impl<T> Publisher<T> {
    /// Replaces the value, and wakes the watchers.
    ///
    /// An `Arc` must go into one cell only, and once: each publisher would take the other's hold on
    /// it for a reader's, and it would never be freed.
    pub fn publish(&mut self, value: impl Into<Arc<T>>) {
        self.retired.push_back(self.shared.value.swap(value.into()));
        self.generation += 1;
        self.shared.generation.store(self.generation, Release);
        self.wake(false);
        self.reclaim();
    }

    /// Frees replaced values that no reader holds any more. Publishing does this too.
    pub fn reclaim(&mut self) {
        for _ in 0..self.retired.len().min(RECLAIM_STEP) {
            let held = self.retired.pop_front().filter(|value| Arc::strong_count(value) > 1);
            self.retired.extend(held);
        }
    }

    /// The value.
    pub fn load(&self) -> Arc<T> {
        self.shared.value.load()
    }

    fn wake(&self, closed: bool) {
        let mut sleepers = lock(&self.shared.sleepers);
        sleepers.closed = closed;
        let wakers = std::mem::take(&mut sleepers.wakers);
        drop(sleepers);
        wakers.into_values().for_each(Waker::wake);
    }
}

impl<T> Drop for Publisher<T> {
    fn drop(&mut self) {
        self.wake(true);
    }
}

/// A reading end of a cell. Each clone keeps its own place.
pub struct Watcher<T> {
    shared: Arc<Shared<T>>,
    seen: u64,
    ticket: Option<u64>,
}

impl<T> Watcher<T> {
    /// The newest value.
    pub fn load(&self) -> Arc<T> {
        self.shared.value.load()
    }

    /// The newest value, which from now on counts as seen.
    pub fn latest(&mut self) -> Arc<T> {
        self.seen = self.shared.generation.load(Acquire);
        self.load()
    }

    /// Whether a value was published since the last that was seen.
    #[inline]
    pub fn has_changed(&self) -> bool {
        self.shared.generation.load(Acquire) != self.seen
    }

    /// Waits for a value that was not seen; `None` once the cell is closed and none is left.
    /// A value that is published during the call may be returned again by the next. Safe to cancel.
    pub async fn changed(&mut self) -> Option<Arc<T>> {
        poll_fn(|context| self.poll_changed(context)).await
    }

    /// [`Self::changed`], blocking this thread.
    pub fn wait_changed(&mut self) -> Option<Arc<T>> {
        block_on(self.changed())
    }

    /// Waits for a value that is `wanted`, starting with the present one; `None` if the cell closes
    /// first.
    pub async fn until(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Option<Arc<T>> {
        let mut value = self.latest();
        while !wanted(&value) {
            value = self.changed().await?;
        }
        Some(value)
    }

    /// [`Self::until`], blocking this thread.
    pub fn wait_until(&mut self, wanted: impl FnMut(&T) -> bool) -> Option<Arc<T>> {
        block_on(self.until(wanted))
    }

    /// A reader for a hot path.
    pub fn cached(&self) -> Cached<T> {
        let mut watcher = self.clone();
        Cached { value: watcher.latest(), watcher }
    }

    fn poll_changed(&mut self, context: &Context<'_>) -> Poll<Option<Arc<T>>> {
        let mut sleepers = lock(&self.shared.sleepers);
        // Under the lock, a publication either shows here or has yet to collect the wakers.
        if self.has_changed() {
            drop(sleepers);
            return Poll::Ready(Some(self.latest()));
        }
        if sleepers.closed {
            return Poll::Ready(None);
        }
        let ticket = *self.ticket.get_or_insert_with(|| {
            sleepers.tickets += 1;
            sleepers.tickets
        });
        sleepers.wakers.insert(ticket, context.waker().clone());
        Poll::Pending
    }
}

impl<T> Clone for Watcher<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), seen: self.seen, ticket: None }
    }
}

impl<T> Drop for Watcher<T> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let waker = lock(&self.shared.sleepers).wakers.remove(&ticket);
            // Outside the lock: it may be the last hold on a task that owns another watcher.
            drop(waker);
        }
    }
}

/// A reader that keeps the value between reads. While nothing is published a read is one load of
/// a counter, and touches no reference count. It holds its last value until it reads again.
pub struct Cached<T> {
    watcher: Watcher<T>,
    value: Arc<T>,
}

impl<T> Cached<T> {
    /// The newest value.
    #[inline]
    pub fn get(&mut self) -> &Arc<T> {
        if self.watcher.has_changed() {
            self.value = self.watcher.latest();
        }
        &self.value
    }
}

macro_rules! opaque_debug {
    ($($type:ident),+) => {$(
        impl<T> fmt::Debug for $type<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )+};
}

opaque_debug!(Publisher, Watcher, Cached);
