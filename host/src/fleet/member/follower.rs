//! Keeps the host's engine equal to its view of etcd.
//!
//! It reads the prefix at one revision, and watches from there. Each revision that concerns the host
//! is one transaction; those that arrive together are queued together, and so share a durable write.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use flowsnap_engine::{Answer, CommitError, Config, ConfigError, Engine, Version};

use super::{Backoff, Member, Switch};
use crate::fleet::etcd::{self, Entry, Etcd};
use crate::fleet::replica::Replica;
use crate::fleet::{Problem, Revision, transaction};

/// So many new problems are logged at a time; the status has them all.
const PROBLEMS_LOGGED: usize = 20;

/// Where the replica stands in the history of an etcd.
struct Position {
    cluster: Option<etcd::Identity>,
    revision: Revision,
    /// The last change up to then.
    witness: Entry,
}

/// Why following has stopped, to start again after a pause.
enum Break {
    Etcd(etcd::Error),
    /// The host's engine has not taken a change, as on a full disk.
    Engine(CommitError),
    Lost,
}

impl From<etcd::Error> for Break {
    fn from(error: etcd::Error) -> Self {
        Self::Etcd(error)
    }
}

struct Follower<'a, S> {
    member: &'a Member,
    engine: &'a Engine,
    switch: &'a S,
    replica: Replica,
    position: Option<Position>,
    /// What the engine will have, and at which version, once it has taken all that is queued.
    handed: (Config, Version),
    queued: Vec<Answer>,
    halted: Option<String>,
}

pub(super) async fn run(
    member: &Member,
    engine: &Engine,
    switch: &impl Switch,
) -> Result<Infallible, ConfigError> {
    let stored = engine.snapshot();
    let mut follower = Follower {
        member,
        engine,
        switch,
        replica: Replica::new(&member.cluster.layout, Some(&member.name), stored.config())?
            .within(member.max_flows),
        position: None,
        handed: (stored.config().clone(), stored.version()),
        queued: Vec::new(),
        halted: None,
    };
    drop(stored);
    let mut backoff = Backoff::new();
    loop {
        let Err(cause) = follower.follow().await;
        follower.note_break(cause);
        backoff.wait().await;
    }
}

impl<S: Switch> Follower<'_, S> {
    async fn follow(&mut self) -> Result<Infallible, Break> {
        let etcd = self.member.cluster.connect().await?;
        let revision = match self.resumable(&etcd).await {
            Some(revision) => revision,
            None => self.read_all(&etcd).await?,
        };
        let mut changes = etcd.watch(self.member.cluster.layout.watched(), revision);
        self.hand_over().await;
        self.conclude(revision).await?;
        loop {
            let entries = changes.next().await?;
            let Some(witness) = entries.last().cloned() else { continue };
            for one_revision in entries.chunk_by(|a, b| a.revision == b.revision) {
                one_revision.iter().for_each(|entry| self.replica.take(entry.clone()));
                if self.replica.is_lost() {
                    self.position = None;
                    return Err(self.answers().await.map_or_else(Break::Engine, |()| Break::Lost));
                }
                self.hand_over().await;
            }
            let revision = witness.revision;
            self.position = Some(Position { cluster: etcd.cluster, revision, witness });
            self.conclude(revision).await?;
        }
    }

    /// The revision to watch from, if this etcd still has the history that led to the replica. It has
    /// not after a compaction, or if it was replaced or restored from a backup.
    async fn resumable(&self, etcd: &Etcd) -> Option<Revision> {
        let Position { cluster, revision, witness } = self.position.as_ref()?;
        let then = etcd.get(&witness.key, Some(*revision)).await.ok()?;
        let agrees = then.map_or(witness.value.is_none(), |then| then == *witness);
        (agrees && *cluster == etcd.cluster).then_some(*revision)
    }

    async fn read_all(&mut self, etcd: &Etcd) -> Result<Revision, Break> {
        self.position = None;
        self.replica.start_over();
        let mut newest: Option<Entry> = None;
        let take = |entry: Entry| {
            if newest.as_ref().is_none_or(|newest| newest.revision < entry.revision) {
                newest = Some(entry.clone());
            }
            self.replica.take(entry);
        };
        let revision = etcd.list(self.member.cluster.layout.watched(), take).await?;
        self.replica.recall(etcd).await;
        tracing::info!(revision, "has read the fleet from etcd");
        self.position = newest.map(|witness| Position { cluster: etcd.cluster, revision, witness });
        Ok(revision)
    }

    /// Queues what the last revision has changed for this host.
    async fn hand_over(&mut self) {
        let view = match self.replica.settle() {
            Ok(view) => view,
            Err(why) => return self.halted = Some(why),
        };
        self.halted = None;
        let (handed, version) = &self.handed;
        let mut change = transaction(handed.diff(view).map(|it| ((it.kind, it.name), it.new)));
        // Each builds on the one before, and must fail with it.
        change.expect_version(*version);
        // The replica has judged what is new.
        flowsnap_engine::mark_as_stored(&mut change);
        self.handed = (view.clone(), Version::new(version.get() + u64::from(!change.is_empty())));
        if !change.is_empty() {
            self.queued.push(self.engine.enqueue(change).await);
        }
    }

    async fn answers(&mut self) -> Result<(), CommitError> {
        let mut outcome = Ok(());
        for answer in self.queued.drain(..) {
            outcome = outcome.and(answer.await.map(drop));
        }
        outcome.inspect_err(|_| {
            let snapshot = self.engine.snapshot();
            self.handed = (snapshot.config().clone(), snapshot.version());
        })
    }

    /// Waits for what is queued, and publishes that the host has come to `revision`.
    async fn conclude(&mut self, revision: Revision) -> Result<(), Break> {
        self.answers().await.map_err(Break::Engine)?;
        let problems: Arc<[Problem]> = self.replica.problems().into();
        let installed = self.switch.installed_version();
        self.member.progress.send_modify(|progress| {
            if !progress.is_connected {
                tracing::info!(revision, "following etcd");
            }
            log_once(&self.halted, &progress.halted);
            let known =
                HashSet::<_>::from_iter(progress.problems.iter().map(|it| (&it.key, &it.error)));
            // Every large apply is unfinished for a moment.
            let marker = self.member.cluster.layout.marker();
            let new = problems
                .iter()
                .filter(|it| it.key != marker && !known.contains(&(&it.key, &it.error)));
            for Problem { key, error, .. } in new.take(PROBLEMS_LOGGED) {
                tracing::warn!(key, error, "not acted on; any last good version stays");
            }
            if self.halted.is_none() {
                progress.note(self.handed.1, revision, installed);
            }
            progress.changed_revision = self.position.as_ref().map_or(0, |it| it.witness.revision);
            progress.digest = self.replica.is_quiet().then(|| self.replica.digest());
            (progress.is_connected, progress.outage) = (true, None);
            (progress.halted, progress.problems) = (self.halted.clone(), problems);
        });
        Ok(())
    }

    fn note_break(&self, cause: Break) {
        self.member.progress.send_modify(|progress| match cause {
            Break::Etcd(error) => {
                let outage = Some(error.to_string());
                log_once(&outage, &progress.outage);
                (progress.is_connected, progress.outage) = (false, outage);
            }
            Break::Engine(error) => {
                let halted = Some(error.to_string());
                log_once(&halted, &progress.halted);
                progress.halted = halted;
            }
            Break::Lost => {}
        });
    }
}

fn log_once(trouble: &Option<String>, logged: &Option<String>) {
    if let Some(trouble) = trouble.as_ref().filter(|_| trouble != logged) {
        tracing::warn!("{trouble}");
    }
}
