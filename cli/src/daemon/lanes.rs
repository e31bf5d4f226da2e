//! Where work that grows with its input is done, and the room that requests share.
//!
//! Each lane has one thread, so its memory is that of one request however many ask, and the next
//! request reuses what the allocator has kept. Work of one sort holds up no other sort.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::limits::Limits;
use super::lock;

/// A part of a [`Pool`], which goes back when it is dropped.
pub(super) type Share = OwnedSemaphorePermit;

/// A number of places, or of KiB.
pub(super) struct Pool {
    size: usize,
    free: Arc<Semaphore>,
}

impl Pool {
    fn new(size: usize) -> Self {
        Self { size, free: Arc::new(Semaphore::new(size)) }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn taken(&self) -> usize {
        self.size - self.free.available_permits()
    }

    pub(super) fn try_take(&self, amount: usize) -> Option<Share> {
        self.free.clone().try_acquire_many_owned(amount.try_into().ok()?).ok()
    }

    /// Waits for its turn. `None` if the amount is absurd.
    pub(super) async fn take(&self, amount: usize) -> Option<Share> {
        self.free.clone().acquire_many_owned(amount.try_into().ok()?).await.ok()
    }
}

/// What a request is, as far as its cost goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    /// The status or the metrics.
    Health,
    /// Reading the configuration, or all objects of a kind.
    Listing,
    /// Reading one object, or a trace.
    Lookup,
    SmallChange,
    /// A large body, or a whole configuration, whose claims are compiled.
    LargeChange,
}

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Lane {
    /// Requests that may have the outcome of their work in memory at once.
    pub(super) turns: Pool,
    /// Requests that may have a turn or wait for one.
    pub(super) queue: Pool,
    /// KiB of large answers that are on their way. A change's answer is never refused.
    pub(super) answers: Option<Pool>,
    /// The thread starts with the first job, and ends when this is dropped.
    jobs: Mutex<Option<mpsc::Sender<Job>>>,
}

impl Lane {
    /// Runs `work` on the lane's thread, even if the result is no longer awaited.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (done, outcome) = oneshot::channel();
        self.send(Box::new(move || _ = done.send(work())))?;
        outcome.await.map_err(|_| io::Error::other("an internal error, which the log shows"))
    }

    fn send(&self, job: Job) -> io::Result<()> {
        let mut jobs = lock(&self.jobs);
        let sender = match &mut *jobs {
            Some(sender) => sender,
            none => {
                let (sender, queue) = mpsc::channel::<Job>();
                let work =
                    || queue.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(job)));
                thread::Builder::new().name("flowsnap-api".into()).spawn(work)?;
                none.insert(sender)
            }
        };
        sender.send(job).map_err(|_| io::Error::other("a thread has ended"))
    }
}

/// All that requests share.
pub(super) struct Room {
    pub(super) waits: Pool,
    pub(super) install_waits: Pool,
    /// In KiB.
    pub(super) bodies: Pool,
    health: Lane,
    listings: Lane,
    lookups: Lane,
    small_changes: Lane,
    large_changes: Lane,
}

impl Room {
    pub(super) fn new(limits: Limits) -> Self {
        /// Enough to share writes to disk.
        const SMALL_CHANGES: usize = 16;
        let lane = |turns, queue, answers: Option<usize>| Lane {
            turns: Pool::new(turns),
            queue: Pool::new(queue),
            answers: answers.map(|bytes| Pool::new(bytes >> 10)),
            jobs: Mutex::default(),
        };
        let answers = Some(limits.answers());
        Self {
            waits: Pool::new(limits.waits()),
            install_waits: Pool::new(limits.install_waits()),
            bodies: Pool::new(limits.bodies() >> 10),
            health: lane(1, Semaphore::MAX_PERMITS, answers),
            listings: lane(1, limits.readers(), answers),
            lookups: lane(1, limits.readers(), answers),
            small_changes: lane(SMALL_CHANGES, Semaphore::MAX_PERMITS, None),
            large_changes: lane(1, Semaphore::MAX_PERMITS, None),
        }
    }

    pub(super) fn lane(&self, work: Work) -> &Lane {
        match work {
            Work::Health => &self.health,
            Work::Listing => &self.listings,
            Work::Lookup => &self.lookups,
            Work::SmallChange => &self.small_changes,
            Work::LargeChange => &self.large_changes,
        }
    }
}
