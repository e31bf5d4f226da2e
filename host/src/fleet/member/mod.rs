//! A host's part in a fleet: following etcd, and reporting to it.
//!
//! The follower and the reporter have a thread each, for taking in a large fleet is seconds of work,
//! during which the lease must be renewed. Each has its own connection, and they share only the
//! [`Progress`].

mod follower;
mod progress;
mod reporter;
mod switch;
mod threads;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use flowsnap_engine::{Config, Name};
use tokio::sync::watch;

pub use self::progress::Progress;
pub use self::switch::{Health, Switch};
pub use self::threads::Joined;
use super::etcd::Cluster;
use super::{JoinError, Revision};

/// One host of a fleet.
pub struct Member {
    cluster: Cluster,
    name: Name,
    max_flows: usize,
    progress: watch::Sender<Progress>,
    leaving: watch::Sender<bool>,
}

impl Member {
    /// The host `name`, which starts from its `stored` copy, and takes no value that needs more than
    /// `max_flows`.
    pub fn new(
        cluster: Cluster,
        name: Name,
        stored: &Config,
        max_flows: usize,
    ) -> Result<Self, JoinError> {
        // Under another name, a host would take the ports of its copy for remote, and remove them.
        let mut guests = stored.ports().values().filter(|port| port.network().is_some()).peekable();
        let all_placed = guests.peek().is_some() && guests.all(|port| port.host().is_some());
        if all_placed && !stored.hosts().contains_key(&name) {
            return Err(JoinError::OtherHost { host: name });
        }
        let (progress, leaving) = (watch::Sender::default(), watch::Sender::new(false));
        Ok(Self { cluster, name, max_flows, progress, leaving })
    }

    /// How far it has followed etcd.
    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Waits until readers see all that `revision` holds for this host.
    pub async fn reached(&self, revision: Revision) {
        // The sender is in `self`, so it cannot be gone.
        _ = self.progress.subscribe().wait_for(|progress| progress.revision() >= revision).await;
    }

    async fn left(&self) {
        _ = self.leaving.subscribe().wait_for(|leaving| *leaving).await;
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
