//! A daemon's part in a fleet: following etcd, and reporting to it.
//!
//! The follower has a thread of its own, for taking in a large fleet is seconds of work, during which
//! the API must answer and the lease must be renewed. Each has its own connection, and they share only
//! the [`Progress`].

mod follower;
mod progress;
mod replica;
mod reporter;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowsnap::{Config, Flowsnap, Name};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub(crate) use self::progress::Progress;
use super::Revision;
use super::etcd::Cluster;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::runtime;

/// How long the start waits for the first report, so that an apply right after it counts this host.
const INTRODUCTION: Duration = Duration::from_secs(2);

/// One host of a fleet.
pub(crate) struct Member {
    pub(crate) cluster: Cluster,
    name: Name,
    progress: watch::Sender<Progress>,
    leaving: watch::Sender<bool>,
}

/// The follower and the reporter at work.
pub(crate) struct Tasks {
    member: Arc<Member>,
    follower: JoinHandle<Result>,
    reporter: JoinHandle<()>,
}

impl Member {
    pub(crate) fn new(cluster: Cluster, name: &str) -> Self {
        let (progress, leaving) = (watch::Sender::default(), watch::Sender::new(false));
        Self { cluster, name: name.into(), progress, leaving }
    }

    /// Under another name, a host would take the ports of its stored copy for remote, and remove them.
    pub(crate) fn check_stored(&self, stored: &Config) -> Result {
        let mut guests = stored.ports().values().filter(|port| port.network().is_some()).peekable();
        let all_placed = guests.peek().is_some() && guests.all(|port| port.host().is_some());
        if !all_placed || stored.hosts().contains_key(&self.name) {
            return Ok(());
        }
        let cause = format!("the state folder holds the copy of a host other than `{}`", self.name);
        Err(Failure::bad_input(
            Diagnostic::from(cause).help("mend --host, or give another --state"),
        ))
    }

    pub(crate) async fn join(self: Arc<Self>, switch: Arc<Flowsnap>) -> Tasks {
        let (member, its_switch) = (self.clone(), switch.clone());
        let follower = tokio::task::spawn_blocking(move || {
            runtime::block_on(async {
                tokio::select! {
                    outcome = follower::run(&member, &its_switch) => outcome,
                    () = member.left() => Ok(()),
                }
            })
        });
        let (member, (tried, introduced)) = (self.clone(), tokio::sync::oneshot::channel());
        let reporter = tokio::spawn(async move { reporter::run(&member, &switch, tried).await });
        _ = tokio::time::timeout(INTRODUCTION, introduced).await;
        Tasks { member: self, follower, reporter }
    }

    pub(crate) fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Waits until readers see all that `revision` holds for this host.
    pub(crate) async fn reached(&self, revision: Revision) {
        // The sender is in `self`, so it cannot be gone.
        _ = self.progress.subscribe().wait_for(|progress| progress.revision() >= revision).await;
    }

    async fn left(&self) {
        _ = self.leaving.subscribe().wait_for(|leaving| *leaving).await;
    }
}

impl Tasks {
    /// Waits until the follower has ended by itself, which it does only on a fault of ours.
    pub(crate) async fn failure(&mut self) -> Result {
        (&mut self.follower).await.map_err(|error| Failure::failed(error.to_string()))?
    }

    /// Withdraws the report, so that no apply waits for this host.
    pub(crate) async fn leave(mut self) {
        self.member.leaving.send_replace(true);
        // A panic has been printed.
        _ = (&mut self.reporter).await;
    }
}

impl Drop for Tasks {
    /// A runtime does not end before the follower's thread has.
    fn drop(&mut self) {
        self.member.leaving.send_replace(true);
    }
}

/// Spaces out attempts to connect, and spreads those of a whole fleet.
struct Backoff {
    pause: Duration,
    last: Instant,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(2);

    fn new() -> Self {
        Self { pause: Self::SHORTEST, last: Instant::now() }
    }

    async fn wait(&mut self) {
        if self.last.elapsed() > Self::LONGEST * 15 {
            self.pause = Self::SHORTEST;
        }
        let chance = f64::from(RandomState::new().hash_one(()) as u8) / 255.0;
        tokio::time::sleep(self.pause.mul_f64(0.5 + chance / 2.0)).await;
        (self.pause, self.last) = ((self.pause * 2).min(Self::LONGEST), Instant::now());
    }
}
