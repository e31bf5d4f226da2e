//! The handle to a running flowsnap.

use std::sync::Arc;

use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Engine, overload};
use flowsnap_ofconn::{Connector, LogWriter};

use crate::embedded::EmbeddedSwitch;
use crate::ovs::Counters;
use crate::trace::Tracer;
use crate::watch::{PacketLog, Usage};
use crate::{
    Answer, Builder, CommitError, Config, EngineStats, PortState, Program, Snapshot, Status,
    Subscription, SwitchError, Transaction, Translator, Version,
};

/// Keeps one switch equal to a configuration that changes. Share it between threads in an [`Arc`].
///
/// Dropping it answers the transactions that were queued, and leaves the switch as it is then:
/// traffic goes on, and the next start changes only what differs.
///
/// ```
/// use flowsnap::{Config, Flowsnap, Network, Transaction};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let switch = Flowsnap::builder(Config::new()).embedded().start().await?;
///
/// // Changes that are queued together share snapshots and bundles.
/// let mut answers = Vec::new();
/// for number in 1..=100 {
///     let mut change = Transaction::new();
///     change.put_network(format!("net{number}"), Network::local());
///     answers.push(switch.enqueue(change).await);
/// }
/// for answer in answers {
///     switch.installed(answer.await?).await?;
/// }
/// assert_eq!(switch.snapshot().networks().len(), 100);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Flowsnap {
    // Dropped in this order, so that no stage outlives the one that feeds it.
    #[cfg(feature = "etcd")]
    pub(crate) fleet: Option<crate::fleet::Fleet>,
    pub(crate) switch: Arc<Switch>,
    pub(crate) programs: Watcher<Program>,
    pub(crate) engine: Arc<Engine>,
    #[cfg(feature = "state")]
    pub(crate) consent: Option<Arc<crate::state::Consent>>,
}

#[derive(Debug)]
pub(crate) enum Switch {
    Embedded {
        switch: EmbeddedSwitch,
        /// The newest program that frames meet.
        running: Watcher<Program>,
        log: LogWriter,
    },
    Ovs(Connector),
}

impl Switch {
    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Ovs(connector) => Status::of_ovs(connector.status()),
            Self::Embedded { running, .. } => Status::of_embedded(running.load()),
        }
    }

    pub(crate) fn subscribe(&self) -> Subscription {
        match self {
            Self::Ovs(connector) => Subscription::to_ovs(connector.subscribe()),
            Self::Embedded { running, .. } => Subscription::to_embedded(running.clone()),
        }
    }
}

/// Counts of the work done since the start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The writer's.
    pub engine: EngineStats,
    /// What was sent to Open vSwitch; all zero on the embedded switch.
    pub ovs: Counters,
}

impl Flowsnap {
    /// Sets up a flowsnap that starts from `config`.
    ///
    /// Give it everything that should exist: what flowsnap made earlier and `config` lacks is
    /// removed from the switch. Its claims are for [`check_claims`](crate::preview::check_claims).
    ///
    /// `config` counts as stored already. So if too many of its ports share a MAC, it runs, and that
    /// is one of the status's [`problems`](Status::problems).
    pub fn builder(config: Config) -> Builder {
        Builder::new(config)
    }

    /// Applies a transaction, all of it or none, and waits until [`snapshot`](Self::snapshot)
    /// shows it.
    pub async fn commit(&self, transaction: Transaction) -> Result<Version, CommitError> {
        self.engine.commit(self.screen(transaction)).await
    }

    /// Queues a transaction without waiting for its outcome, so that a burst can share one snapshot
    /// and one bundle. It waits only while the queue is full. Transactions apply in queue order.
    pub async fn enqueue(&self, transaction: Transaction) -> Answer {
        self.engine.enqueue(self.screen(transaction)).await
    }

    /// [`enqueue`](Self::enqueue) for a plain thread, which it blocks while the queue is full.
    pub fn submit(&self, transaction: Transaction) -> Answer {
        self.engine.submit(self.screen(transaction))
    }

    fn screen(&self, transaction: Transaction) -> Transaction {
        #[cfg(feature = "etcd")]
        if self.fleet.is_some() {
            return crate::fleet::Fleet::refusal();
        }
        transaction
    }

    /// Waits until the switch has confirmed `version` or a later one, for every port whose device
    /// exists. It fails if the switch refuses something that `version` brought, or put again
    /// as a retry does.
    ///
    /// By default it waits through outages, however long; see [`Builder::mode`].
    pub async fn installed(&self, version: Version) -> Result<(), SwitchError> {
        match &*self.switch {
            Switch::Ovs(connector) => connector.installed(version).await,
            Switch::Embedded { running, .. } => {
                let mut running = running.clone();
                let installed = running.until(|program| {
                    let snapshot = program.snapshot();
                    snapshot.version() >= version && overload(snapshot).is_none()
                });
                installed.await.map(drop).ok_or(SwitchError::Stopped)
            }
        }
    }

    /// Waits until `port`, as it is configured now, carries traffic: its device is there, and the
    /// switch has confirmed its flows.
    pub async fn port_active(&self, port: &str) -> Result<(), SwitchError> {
        let version = self.snapshot().version();
        if let Switch::Ovs(connector) = &*self.switch {
            return connector.port_active(port, version).await;
        }
        self.installed(version).await?;
        match self.status().port(port) {
            Some(PortState::Active) => Ok(()),
            _ => Err(SwitchError::no_such_port(port)),
        }
    }

    /// The newest configuration, with what the switch has said of its ports. Never blocks.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.engine.snapshot()
    }

    /// Waits for a snapshot of a later version than `version`; `None` if flowsnap stops first.
    /// Unlike the status, it does not depend on the switch.
    pub async fn snapshot_after(&self, version: Version) -> Option<Arc<Snapshot>> {
        self.engine.watch().until(|snapshot| snapshot.version() > version).await
    }

    /// The newest compiled flows, with the snapshot that they were made from. Never blocks.
    pub fn program(&self) -> Arc<Program> {
        self.programs.load()
    }

    /// A translator of packets that follows the newest program. Make one for each thread.
    pub fn translator(&self) -> Translator {
        Translator::new(self.programs.cached())
    }

    /// A tracer of the newest program. It stays with that one.
    pub fn tracer(&self) -> Tracer {
        Tracer::new(self.program())
    }

    /// The embedded switch, to put frames through, if that is the one in use.
    pub fn embedded(&self) -> Option<&EmbeddedSwitch> {
        match &*self.switch {
            Switch::Embedded { switch, .. } => Some(switch),
            Switch::Ovs(_) => None,
        }
    }

    /// What the switch has confirmed, and the state of each port.
    pub fn status(&self) -> Status {
        self.switch.status()
    }

    /// Follows the [`status`](Self::status) from now on.
    pub fn subscribe(&self) -> Subscription {
        self.switch.subscribe()
    }

    /// The counters of all guests' ports on this host, and the hits of all named rules. One call costs
    /// about the same for one port as for all, and holds up no change.
    ///
    /// Open vSwitch brings drops and hits up to date twice a second. While it is away, this fails.
    pub async fn usage(&self) -> Result<Usage, SwitchError> {
        match &*self.switch {
            Switch::Ovs(connector) => connector.usage().await,
            Switch::Embedded { switch, .. } => Ok(switch.usage()),
        }
    }

    /// Follows what `log`, `log_denied` and `audit` report from now on.
    pub fn packet_log(&self) -> PacketLog {
        match &*self.switch {
            Switch::Ovs(connector) => connector.packet_log(),
            Switch::Embedded { log, .. } => log.reader(),
        }
    }

    /// Counts of the work done since the start.
    pub fn stats(&self) -> Stats {
        let ovs = match &*self.switch {
            Switch::Ovs(connector) => connector.counters(),
            Switch::Embedded { .. } => Counters::default(),
        };
        Stats { engine: self.engine.stats(), ovs }
    }

    /// Does from now on what [`Builder::allow_empty`] does. A state folder remembers it with the
    /// next change.
    pub fn allow_empty(&self) {
        #[cfg(feature = "state")]
        if let Some(consent) = &self.consent {
            consent.mandate.give();
        }
        if let Switch::Ovs(connector) = &*self.switch {
            connector.allow_empty();
        }
    }
}
