//! Submits transactions without waiting, and times each until it is visible and installed.
//!
//! The caller's thread submits. A second thread takes the writer's answers in order, and a third the
//! switch's confirmations, so that neither kind of wait delays a submission or the other's clock.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

use flowsnap::{
    AddressSet, Answer, CommitError, ConfigError, Flowsnap, SwitchError, Transaction, Version,
};
use tokio::runtime::{self, Runtime};

use super::progress::Progress;
use super::tails::Tails;
use super::{join, spawn};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

/// How many transactions each of the two waits can be timing.
const IN_FLIGHT: usize = 1 << 16;
/// So many refusals, each of another line, are shown. All are counted.
const REFUSALS_SHOWN: usize = 100;
const LONE_CHANGES: usize = 100;

pub(super) enum Step {
    /// The number says which transaction it is, should it be refused.
    Submit(usize, Transaction),
    Sleep(Duration),
    /// Until all that was submitted is installed.
    Wait,
}

/// Times from submitting a change.
#[derive(Debug, Default)]
pub(super) struct Latencies {
    pub(super) visible: Tails,
    pub(super) installed: Tails,
}

#[derive(Debug)]
pub(super) struct Played {
    /// From the first submission to the last confirmation.
    pub(super) time: Duration,
    pub(super) latencies: Latencies,
    pub(super) refusals: Vec<Diagnostic>,
    pub(super) switch_errors: Vec<SwitchError>,
}

/// Blocks on a future, with a time limit.
struct Waiter {
    runtime: Runtime,
    patience: Duration,
}

impl Waiter {
    fn new(patience: Duration) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_time().build();
        let runtime = runtime.map_err(|error| Failure::failed(format!("cannot start: {error}")))?;
        Ok(Self { runtime, patience })
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let outcome =
            self.runtime.block_on(async { tokio::time::timeout(self.patience, work).await });
        outcome.map_err(|_| {
            let cause = format!("the switch has not confirmed after {} s", self.patience.as_secs());
            let help = "check that ovs-vswitchd runs, or allow it longer with --timeout";
            Failure::failed(Diagnostic::from(cause).help(help))
        })
    }
}

/// What goes from one thread to the next.
enum Note<T> {
    /// A transaction, and when it was submitted.
    Change(Instant, T),
    /// Answered once all before it are installed.
    Barrier(SyncSender<()>),
}

pub(super) struct Player<'a> {
    pub(super) switch: &'a Flowsnap,
    pub(super) progress: &'a Progress<'a>,
    pub(super) patience: Duration,
    pub(super) explain: &'a (dyn Fn(usize, &ConfigError) -> Diagnostic + Sync),
}

impl Player<'_> {
    /// Times changes with nothing else going on. They add and remove an address set that no rule
    /// uses, so they pass every stage and leave the switch alone.
    pub(super) fn lone_changes(&self) -> Result<Latencies> {
        let (waiter, mut latencies) = (Waiter::new(self.patience)?, Latencies::default());
        let mut name = String::from("churn-probe");
        while self.switch.snapshot().address_sets().contains_key(name.as_str()) {
            name.push('0');
        }
        let (mut add, mut remove) = (Transaction::new(), Transaction::new());
        add.put_address_set(&name, AddressSet::new());
        remove.delete_address_set(&name);
        for change in [add, remove].into_iter().cycle().take(LONE_CHANGES) {
            let start = Instant::now();
            let version = self.switch.submit(change).wait().map_err(|error| stopped(&error))?;
            latencies.visible.record(start.elapsed());
            waiter.wait(self.switch.installed(version))??;
            latencies.installed.record(start.elapsed());
        }
        Ok(latencies)
    }

    pub(super) fn play(
        &self,
        steps: impl Iterator<Item = Step>,
        rate: Option<u32>,
    ) -> Result<Played> {
        let (submitted, unanswered) = mpsc::sync_channel(IN_FLIGHT);
        let (answered, unconfirmed) = mpsc::sync_channel(IN_FLIGHT);
        thread::scope(|scope| {
            let answers =
                spawn(scope, "churn-answers", || self.take_answers(unanswered, answered))?;
            let confirmations =
                spawn(scope, "churn-installs", || self.take_confirmations(unconfirmed))?;
            let start = Instant::now();
            self.submit(steps, rate, submitted);
            let (visible, refusals) = join(answers)?;
            let (installed, switch_errors) = join(confirmations)?;
            let latencies = Latencies { visible, installed };
            Ok(Played { time: start.elapsed(), latencies, refusals, switch_errors })
        })
    }

    /// Ends early if a later thread has given up.
    fn submit(
        &self,
        steps: impl Iterator<Item = Step>,
        rate: Option<u32>,
        next: SyncSender<Note<(usize, Answer)>>,
    ) -> Option<()> {
        let interval = rate.map(|rate| Duration::from_secs(1) / rate);
        let mut due = Instant::now();
        for step in steps {
            match step {
                Step::Submit(tag, change) => {
                    if let Some(interval) = interval {
                        thread::sleep(due.saturating_duration_since(Instant::now()));
                        due += interval;
                    }
                    next.send(Note::Change(Instant::now(), (tag, self.switch.submit(change))))
                        .ok()?;
                    continue;
                }
                Step::Sleep(time) => thread::sleep(time),
                Step::Wait => {
                    let (barrier, passed) = mpsc::sync_channel(1);
                    next.send(Note::Barrier(barrier)).ok()?;
                    passed.recv().ok()?;
                }
            }
            self.progress.note_bfd();
            due = due.max(Instant::now());
        }
        Some(())
    }

    fn take_answers(
        &self,
        notes: Receiver<Note<(usize, Answer)>>,
        next: SyncSender<Note<Version>>,
    ) -> Result<(Tails, Vec<Diagnostic>)> {
        let (mut tails, mut refusals, mut shown) = (Tails::default(), Vec::new(), HashSet::new());
        for note in notes {
            let is_heard = match note {
                Note::Barrier(barrier) => next.send(Note::Barrier(barrier)).is_ok(),
                Note::Change(start, (tag, answer)) => match answer.wait() {
                    Ok(version) => {
                        tails.record(start.elapsed());
                        // Far ahead of a slow switch, a change goes untimed rather than waiting.
                        let sent = next.try_send(Note::Change(start, version));
                        !matches!(sent, Err(TrySendError::Disconnected(_)))
                    }
                    Err(CommitError::Refused(why)) => {
                        if shown.len() < REFUSALS_SHOWN && shown.insert(tag) {
                            let refusal = (self.explain)(tag, &why)
                                .note("this transaction was refused; the others go on");
                            refusal.print_as_warning();
                            refusals.push(refusal);
                        }
                        true
                    }
                    Err(error) => return Err(stopped(&error)),
                },
            };
            if !is_heard {
                break;
            }
        }
        Ok((tails, refusals))
    }

    fn take_confirmations(
        &self,
        notes: Receiver<Note<Version>>,
    ) -> Result<(Tails, Vec<SwitchError>)> {
        let (waiter, mut tails, mut errors) =
            (Waiter::new(self.patience)?, Tails::default(), Vec::new());
        let mut confirmed = None;
        let mut confirm = |version| -> Result {
            if confirmed < Some(version) {
                match waiter.wait(self.switch.installed(version))? {
                    Ok(()) => confirmed = self.switch.status().installed_version(),
                    Err(error) if errors.len() < REFUSALS_SHOWN => errors.push(error),
                    Err(_) => {}
                }
            }
            Ok(())
        };
        for note in notes {
            match note {
                Note::Change(start, version) => {
                    confirm(version)?;
                    tails.record(start.elapsed());
                }
                Note::Barrier(barrier) => {
                    confirm(self.switch.snapshot().version())?;
                    _ = barrier.send(());
                }
            }
        }
        confirm(self.switch.snapshot().version())?;
        errors.extend(self.switch.status().problems().cloned());
        Ok((tails, errors))
    }
}

fn stopped(error: &CommitError) -> Failure {
    Failure::failed(error.to_string())
}
