//! Publishing the status, and waking only the waits that it may end.
//!
//! A host may have thousands of waits open, each for a guest that has yet to boot. So a wait sleeps
//! under a [`Topic`], and a publication looks up the topics that it touches.
//!
//! A wait signs up while it still holds the status that it has judged. The next publication cannot
//! come between the two, so no news is missed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowsnap_engine::{Name, Version};
use tokio::sync::{oneshot, watch};

use crate::Status;

/// What must happen before a wait is worth judging again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// The switch has answered for this version.
    Settled(Version),
    /// This port's state may have changed.
    Port(Name),
}

type Key = (Topic, u64);

#[derive(Debug, Default)]
struct Sleepers {
    /// Dropping a sender wakes its wait.
    alarms: BTreeMap<Key, oneshot::Sender<()>>,
    next_id: u64,
    is_closed: bool,
}

impl Sleepers {
    fn wake(&mut self, first: Topic, last: Topic) {
        self.alarms.extract_if((first, 0)..=(last, u64::MAX), |_, _| true).for_each(drop);
    }

    fn wait_for_ports(&self) -> bool {
        matches!(self.alarms.last_key_value(), Some(((Topic::Port(_), _), _)))
    }
}

/// The waits that are open.
#[derive(Debug, Clone, Default)]
pub(crate) struct Waits(Arc<Mutex<Sleepers>>);

impl Waits {
    /// Signs up now, and gives what sleeps until there is news of `topic`. `None` if none will come.
    pub(crate) fn news_of(&self, topic: Topic) -> Option<impl Future<Output = ()> + use<>> {
        let mut sleepers = Some(self.lock()).filter(|it| !it.is_closed)?;
        let (key, (alarm, rung)) = ((topic, sleepers.next_id), oneshot::channel());
        sleepers.next_id += 1;
        sleepers.alarms.insert(key.clone(), alarm);
        let entry = Entry(self.clone(), key);
        Some(async move {
            _ = rung.await;
            drop(entry);
        })
    }

    fn lock(&self) -> MutexGuard<'_, Sleepers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes a wait off the list when it is given up.
struct Entry(Waits, Key);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.lock().alarms.remove(&self.1);
    }
}

/// The reconciler's end of the status. Dropping it ends every wait.
pub(crate) struct Publisher {
    status: watch::Sender<Status>,
    waits: Waits,
}

impl Publisher {
    pub(crate) fn new(first: Status, waits: Waits) -> (Self, watch::Receiver<Status>) {
        let (status, receiver) = watch::channel(first);
        (Self { status, waits }, receiver)
    }

    pub(crate) fn publish(&self, now: &Status) {
        if self.status.borrow().same_as(now) {
            return;
        }
        let before = self.status.send_replace(now.clone());
        let mut sleepers = self.waits.lock();
        if now.end.is_some() {
            return sleepers.alarms.clear();
        }
        if let Some(settled) = now.settled {
            sleepers.wake(Topic::Settled(Version::default()), Topic::Settled(settled));
        }
        if sleepers.wait_for_ports() {
            for port in now.ports_changed_since(&before) {
                sleepers.wake(Topic::Port(port.clone()), Topic::Port(port));
            }
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let mut sleepers = self.waits.lock();
        sleepers.is_closed = true;
        sleepers.alarms.clear();
    }
}
