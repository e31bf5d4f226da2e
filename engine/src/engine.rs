//! The engine: a draft, owned by a coalescing writer on a thread of its own.

use std::error::Error;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::cell::Watcher;
use crate::concurrent::writer::{Intake, Machine, writer};
use crate::{
    Answer, CommitError, Config, ConfigError, Draft, Meter, Name, Numbering, Report, Snapshot,
    Transaction, Version, block_on,
};

/// How many transactions may wait. It also bounds a batch, and so how long a report can wait.
const DEFAULT_CAPACITY: usize = 1024;

type Admit = Box<dyn FnMut(&Snapshot, &[Name]) -> Result<(), ConfigError> + Send>;
type StoreError = Box<dyn Error + Send + Sync>;
type Persist = Box<dyn FnMut(&Snapshot, &Snapshot) -> Result<(), StoreError> + Send>;

/// Counts of the writer's work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineStats {
    /// Transactions that took effect.
    pub transactions: u64,
    /// Transactions that were refused or could not be stored.
    pub refused: u64,
    /// Snapshots published for transactions; those for reports are not counted.
    pub snapshots: u64,
}

#[derive(Default)]
struct Counters {
    transactions: AtomicU64,
    refused: AtomicU64,
    snapshots: AtomicU64,
}

/// Sets up an [`Engine`].
#[must_use]
pub struct EngineBuilder {
    config: Config,
    host: Option<Name>,
    numbering: Numbering,
    version: Version,
    capacity: usize,
    admit: Admit,
    meter: Option<Box<dyn Meter>>,
    persist: Persist,
}

impl EngineBuilder {
    /// Says which of the configuration's hosts this is.
    pub fn host(self, host: impl Into<Name>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Says who chooses port numbers. By default the engine does.
    pub fn numbering(self, numbering: Numbering) -> Self {
        Self { numbering, ..self }
    }

    /// Sets the version of the starting configuration, so that stored versions never go back.
    pub fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// Sets how many transactions may wait before submitters do.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Sets a last check of the starting configuration and of each valid transaction. It gets the
    /// unpublished outcome, and the networks that were edited or had a port edited.
    pub fn admission(
        self,
        admit: impl FnMut(&Snapshot, &[Name]) -> Result<(), ConfigError> + Send + 'static,
    ) -> Self {
        Self { admit: Box::new(admit), ..self }
    }

    /// Sets what refuses a transaction for its cost. The starting configuration may cost more.
    pub fn meter(self, meter: impl Meter + 'static) -> Self {
        Self { meter: Some(Box::new(meter)), ..self }
    }

    /// Sets the step that stores each batch before anyone sees it. It gets the snapshots before and
    /// after. If it fails, the whole batch is undone.
    pub fn persist(
        self,
        persist: impl FnMut(&Snapshot, &Snapshot) -> Result<(), StoreError> + Send + 'static,
    ) -> Self {
        Self { persist: Box::new(persist), ..self }
    }

    /// Validates the configuration, publishes it, and starts the writer.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    pub fn start(self) -> Result<Engine, ConfigError> {
        let Self { config, host, numbering, version, capacity, mut admit, meter, persist } = self;
        let draft = Draft::admitted(&config, host.as_deref(), numbering, version, &mut admit)?;
        let draft = meter.into_iter().fold(draft, Draft::metered);
        let (first, counters) = (draft.snapshot(), Arc::<Counters>::default());
        let keeper = Keeper {
            committed: first.clone(),
            draft,
            admit,
            persist,
            counters: Arc::clone(&counters),
        };
        let (intake, writer, snapshots) = writer(keeper, first, capacity);
        let thread = thread::Builder::new().name("flowsnap-writer".into()).spawn(|| writer.run());
        let thread = Mutex::new(Some(thread.expect("cannot start the writer's thread")));
        Ok(Engine { intake, snapshots, counters, thread })
    }
}

/// What the writer's thread owns.
struct Keeper {
    draft: Draft,
    committed: Snapshot,
    admit: Admit,
    persist: Persist,
    counters: Arc<Counters>,
}

impl Machine for Keeper {
    type Change = Transaction;
    type Report = Report;
    type State = Snapshot;
    type Receipt = Version;
    type Error = CommitError;

    fn stage(&mut self, change: Transaction) -> Result<Version, CommitError> {
        self.draft.stage(&change, &mut self.admit).map_err(|error| {
            self.counters.refused.fetch_add(1, Relaxed);
            error.into()
        })
    }

    fn commit(&mut self) -> Result<Snapshot, CommitError> {
        let candidate = self.draft.snapshot();
        let staged = candidate.version().get() - self.committed.version().get();
        if let Err(error) = (self.persist)(&self.committed, &candidate) {
            self.draft.discard();
            self.counters.refused.fetch_add(staged, Relaxed);
            return Err(CommitError::NotStored(error.into()));
        }
        self.draft.keep();
        self.counters.transactions.fetch_add(staged, Relaxed);
        self.counters.snapshots.fetch_add(1, Relaxed);
        self.committed = candidate.clone();
        Ok(candidate)
    }

    fn absorb(&mut self, report: Report) -> Snapshot {
        self.draft.report(report);
        self.committed = self.draft.snapshot();
        self.committed.clone()
    }

    fn merge(earlier: &mut Report, later: Report) {
        earlier.merge(later);
    }
}

/// Takes transactions from any thread, and publishes snapshots. Dropping it shuts it down.
///
/// ```
/// use flowsnap_engine::{Config, Engine, Network, Transaction};
///
/// let engine = Engine::builder(Config::new()).start()?;
/// let mut change = Transaction::new();
/// change.put_network("blue", Network::overlay(100));
/// let version = engine.submit(change).wait()?;
///
/// assert_eq!(engine.snapshot().version(), version);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine {
    intake: Arc<Intake<Keeper>>,
    snapshots: Watcher<Snapshot>,
    counters: Arc<Counters>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    /// Sets up an engine that starts from `config`.
    pub fn builder(config: Config) -> EngineBuilder {
        EngineBuilder {
            config,
            host: None,
            numbering: Numbering::default(),
            version: Version::FIRST,
            capacity: DEFAULT_CAPACITY,
            admit: Box::new(|_, _| Ok(())),
            meter: None,
            persist: Box::new(|_, _| Ok(())),
        }
    }

    /// The newest snapshot. Never blocks.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.load()
    }

    /// A watcher of the snapshots, which has not seen any after the first.
    pub fn watch(&self) -> Watcher<Snapshot> {
        self.snapshots.clone()
    }

    /// Queues a transaction, blocking this thread while the intake is full.
    pub fn submit(&self, transaction: Transaction) -> Answer {
        block_on(self.enqueue(transaction))
    }

    /// Queues a transaction, waiting while the intake is full. Transactions apply in the order in
    /// which they were queued.
    pub async fn enqueue(&self, transaction: Transaction) -> Answer {
        Answer(self.intake.submit(transaction).await)
    }

    /// Queues a transaction, and waits until readers see it.
    pub async fn commit(&self, transaction: Transaction) -> Result<Version, CommitError> {
        self.enqueue(transaction).await.await
    }

    /// Hands in what the switch says. Never blocks, and overtakes every waiting transaction.
    pub fn report(&self, report: Report) {
        self.intake.report(report);
    }

    /// Counts of the work so far. They include every transaction that has been answered.
    pub fn stats(&self) -> EngineStats {
        EngineStats {
            transactions: self.counters.transactions.load(Relaxed),
            refused: self.counters.refused.load(Relaxed),
            snapshots: self.counters.snapshots.load(Relaxed),
        }
    }

    /// Turns away further transactions, and waits until those that got in are answered.
    pub fn shutdown(&self) {
        self.intake.close();
        let mut writer = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        // A hook may hold the last handle, and a thread cannot wait for itself.
        if let Some(writer) = writer.take_if(|it| it.thread().id() != thread::current().id()) {
            // A panic has already reached every submitter that it concerns.
            _ = writer.join();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
