//! The coalescing writer.
//!
//! Any thread puts changes into a bounded [`Intake`]. One thread runs the [`Writer`], which takes
//! all that is waiting, applies it, publishes once, and only then answers. So a lone change waits
//! for nothing, a burst becomes few publications, and an answered change is visible.
//!
//! Reports have a place of their own, where they merge. They need no room, and are published ahead
//! of every change that is waiting.
//!
//! Whoever gets a change into the intake gets an answer: closing lets the writer finish what it
//! has accepted, and a writer that panics drops its promises, which is an answer too.

use std::future::poll_fn;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Waker};

use super::cell::{self, Publisher, Watcher};
use super::lock;
use super::promise::{Pending, Promise, promise};
use crate::sync::{Condvar, Mutex};

/// The state that a writer owns, and the rules for changing it.
pub trait Machine {
    /// What is submitted.
    type Change;
    /// News that cannot be refused.
    type Report;
    /// What is published.
    type State;
    /// The answer to an accepted change.
    type Receipt;
    /// The answer to any other.
    type Error: Clone;

    /// Applies a change provisionally, or refuses it and stays as it was.
    fn stage(&mut self, change: Self::Change) -> Result<Self::Receipt, Self::Error>;

    /// Makes all staged changes final and returns the state to publish, or undoes them all.
    fn commit(&mut self) -> Result<Self::State, Self::Error>;

    /// Takes in a report while nothing is staged, and returns the state to publish.
    fn absorb(&mut self, report: Self::Report) -> Self::State;

    /// Makes one report of two.
    fn merge(earlier: &mut Self::Report, later: Self::Report);
}

/// What becomes of a change.
pub type Outcome<M> = Result<<M as Machine>::Receipt, <M as Machine>::Error>;

type Submission<M> = (<M as Machine>::Change, Promise<Outcome<M>>);

type Work<M> = (Option<<M as Machine>::Report>, Vec<Submission<M>>);

struct Queue<M: Machine> {
    changes: Vec<Submission<M>>,
    report: Option<M::Report>,
    /// Submitters that wait for room.
    blocked: Vec<Waker>,
    closed: bool,
}

impl<M: Machine> Queue<M> {
    fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.report.is_none()
    }
}

/// Where changes and reports wait for the writer.
pub struct Intake<M: Machine> {
    queue: Mutex<Queue<M>>,
    work: Condvar,
    capacity: usize,
}

/// Makes a writer whose intake holds `capacity` changes, and which has published `state`.
pub fn writer<M: Machine>(
    machine: M,
    state: M::State,
    capacity: usize,
) -> (Arc<Intake<M>>, Writer<M>, Watcher<M::State>) {
    let queue = Queue { changes: Vec::new(), report: None, blocked: Vec::new(), closed: false };
    let intake = Arc::new(Intake {
        queue: Mutex::new(queue),
        work: Condvar::new(),
        capacity: capacity.max(1),
    });
    let (publisher, watcher) = cell::channel(state);
    (Arc::clone(&intake), Writer { intake, machine, publisher }, watcher)
}

impl<M: Machine> Intake<M> {
    /// Waits for room and queues `change`; `None` if the intake is closed. Cancelled, it has queued
    /// nothing.
    pub async fn submit(&self, change: M::Change) -> Option<Pending<Outcome<M>>> {
        let mut change = Some(change);
        poll_fn(|context| self.poll_submit(context, &mut change)).await
    }

    fn poll_submit(
        &self,
        context: &Context<'_>,
        change: &mut Option<M::Change>,
    ) -> Poll<Option<Pending<Outcome<M>>>> {
        let mut queue = lock(&self.queue);
        if queue.closed {
            return Poll::Ready(None);
        }
        if queue.changes.len() == self.capacity {
            queue.blocked.push(context.waker().clone());
            return Poll::Pending;
        }
        let writer_may_sleep = queue.is_empty();
        let (promise, pending) = promise();
        queue.changes.extend(change.take().map(|change| (change, promise)));
        drop(queue);
        if writer_may_sleep {
            self.work.notify_one();
        }
        Poll::Ready(Some(pending))
    }

    /// Hands in a report. It never waits.
    pub fn report(&self, report: M::Report) {
        let mut queue = lock(&self.queue);
        if queue.closed {
            return;
        }
        match &mut queue.report {
            Some(earlier) => M::merge(earlier, report),
            none => *none = Some(report),
        }
        drop(queue);
        self.work.notify_one();
    }

    /// Turns away further changes. The writer ends when it has answered those that it has.
    pub fn close(&self) {
        let mut queue = lock(&self.queue);
        queue.closed = true;
        let blocked = std::mem::take(&mut queue.blocked);
        drop(queue);
        self.work.notify_one();
        blocked.into_iter().for_each(Waker::wake);
    }

    /// Waits for work and takes all of it; `None` when the intake is closed and empty.
    fn take(&self) -> Option<Work<M>> {
        let mut queue = lock(&self.queue);
        while queue.is_empty() {
            if queue.closed {
                return None;
            }
            queue = self.work.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        let work = (queue.report.take(), std::mem::take(&mut queue.changes));
        let blocked = std::mem::take(&mut queue.blocked);
        drop(queue);
        blocked.into_iter().for_each(Waker::wake);
        Some(work)
    }
}

/// The one owner of a machine. Dropping it closes the intake and the cell.
pub struct Writer<M: Machine> {
    intake: Arc<Intake<M>>,
    machine: M,
    publisher: Publisher<M::State>,
}

impl<M: Machine> Writer<M> {
    /// Serves the intake until it is closed and empty.
    pub fn run(mut self) {
        while let Some((report, batch)) = self.intake.take() {
            if let Some(report) = report {
                self.publisher.publish(self.machine.absorb(report));
            }
            self.serve(batch);
        }
    }

    fn serve(&mut self, batch: Vec<Submission<M>>) {
        let stage = |(change, promise)| (self.machine.stage(change), promise);
        let staged: Vec<(Outcome<M>, _)> = batch.into_iter().map(stage).collect();
        let mut committed = Ok(());
        if staged.iter().any(|(outcome, _)| outcome.is_ok()) {
            committed = self.machine.commit().map(|state| self.publisher.publish(state));
        }
        for (outcome, promise) in staged {
            promise.keep(outcome.and_then(|receipt| committed.clone().map(|()| receipt)));
        }
    }
}

impl<M: Machine> Drop for Writer<M> {
    fn drop(&mut self) {
        self.intake.close();
        let abandoned = std::mem::take(&mut lock(&self.intake.queue).changes);
        // Outside the lock, since dropping a promise wakes its submitter.
        drop(abandoned);
    }
}
