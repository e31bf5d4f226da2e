//! Writing a configuration into etcd: only what differs, and all of it or none.
//!
//! Applies take turns by a lock under a lease, and each write is conditional on that lock. So one
//! that has stalled until its lease ran out cannot write into the next one's turn.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use flowsnap_engine::{
    Config, ConfigError, Kind, by_number, check_as_change, stored_json, with_owned,
};

use super::etcd::{self, Etcd, Lease, Write};
use super::keyspace::{Keyspace, Update, parse};
use super::layout::{BadMarker, Layout, Marker};
use super::{Id, PublishError, Revision, check, format, ids};

/// By default etcd takes 128 writes and 1.5 MiB in a transaction. These leave room for our own.
const MOST_WRITES: usize = 126;
const MOST_BYTES: usize = 1_500_000;
const LOCK_POLL: Duration = Duration::from_millis(50);

/// What an apply brings.
#[derive(Clone, Copy)]
pub struct Document<'a> {
    /// Its objects.
    pub config: &'a Config,
    /// Whose they are, if they replace only that owner's.
    pub owner: Option<&'a str>,
    /// How many flows a host may need for them together with the other owners'.
    pub max_flows: usize,
}

impl<'a> From<&'a Config> for Document<'a> {
    fn from(config: &'a Config) -> Self {
        Self { config, owner: None, max_flows: flowsnap_compile::USUAL_MAX_FLOWS }
    }
}

/// How etcd differs from a configuration.
pub struct Plan {
    /// All that etcd is to hold.
    pub config: Config,
    changes: Vec<Update>,
    found: Found,
    /// The marker that the apply leaves.
    marker: Marker,
}

/// What is in effect in etcd.
struct Found {
    keyspace: Keyspace,
    values: BTreeMap<Id, Bytes>,
    /// When a key that hosts watch was last written.
    revision: Revision,
    marker_revision: Option<Revision>,
}

impl Found {
    async fn read(etcd: &Etcd, layout: &Layout) -> Result<Self, PublishError> {
        let mut keyspace = Keyspace::new(layout.clone());
        let (marker, mut revision, mut marker_revision) = (layout.marker(), 0, None);
        let take = |entry: etcd::Entry| {
            revision = revision.max(entry.revision);
            marker_revision = marker_revision.or((entry.key == marker).then_some(entry.revision));
            keyspace.take(entry);
        };
        etcd.list(layout.watched(), take).await?;
        if let Err(newer @ BadMarker::Newer(_)) = &keyspace.marker {
            return Err(PublishError::Newer(format!("{marker}: {newer}")));
        }
        let values = keyspace.updates().into_iter().filter_map(|(id, value)| Some((id, value?)));
        Ok(Self { values: values.collect(), keyspace, revision, marker_revision })
    }

    /// The objects that can be read.
    fn readable(&self) -> Config {
        let mut config = Config::new();
        for (id, value) in &self.values {
            if let Ok(object) = parse(id, value) {
                config.put(&id.1, object);
            }
        }
        config
    }
}

impl Plan {
    /// Compares etcd with `document`, and writes nothing.
    pub async fn make(
        document: Document<'_>,
        etcd: &Etcd,
        layout: &Layout,
    ) -> Result<Self, PublishError> {
        let found = Found::read(etcd, layout).await?;
        let config = &match document.owner {
            Some(owner) => with_owned(&found.readable(), document.config, owner)
                .and_then(|whole| check::fleet(&whole, document.max_flows).map(|()| whole))?,
            None => document.config.clone(),
        };
        check_as_change(config, None, || found.readable())?;
        // Nobody can tell whose a malformed value is.
        let gone = found.values.iter().filter(|(id @ (kind, name), value)| {
            !config.contains(*kind, name) && (document.owner.is_none() || parse(id, value).is_ok())
        });
        let mut changes = Vec::from_iter(gone.map(|(id, _)| (id.clone(), None)));
        let earlier = found.keyspace.marker.clone().unwrap_or_default();
        let mut marker = Marker { staged: false, ..earlier };
        let refusal = format::choose(&mut marker, config, etcd, layout).await.err();
        // A newer key that is spelled out at its default means nothing, yet older hosts refuse it.
        let respell = marker.format < earlier.format;
        let hosts_gone = changes.iter().filter(|((kind, _), _)| *kind == Kind::Host);
        marker.retired.extend(hosts_gone.map(|((_, name), _)| name.to_string()));
        marker.retired.retain(|host| !config.contains(Kind::Host, host));
        for id in ids(config) {
            let Some(object) = config.get(id.0, &id.1) else { continue };
            let json = stored_json(&object, &id.1);
            let means_the_same = |old: &Bytes| {
                *old == json
                    || !respell
                        && parse(&id, old).is_ok_and(|old| {
                            stored_json(&old, &id.1) == json || old == by_number(&object)
                        })
            };
            if !found.values.get(&id).is_some_and(means_the_same) {
                check_size(&id, &json).map_err(|error| config.locate(error))?;
                changes.push((id, Some(json.into())));
            }
        }
        let plan = Self { config: config.clone(), changes, found, marker };
        match refusal {
            Some(PublishError::OlderHosts { .. }) if !plan.has_work() => Ok(plan),
            Some(refusal) => Err(refusal),
            None => Ok(plan),
        }
    }

    /// Each object that differs, with `add`, `change` or `remove`.
    pub fn changes(&self) -> impl Iterator<Item = (&Id, &'static str)> {
        self.changes.iter().map(|(id, value)| match (self.found.values.contains_key(id), value) {
            (_, None) => (id, "remove"),
            (true, _) => (id, "change"),
            (false, _) => (id, "add"),
        })
    }

    fn has_work(&self) -> bool {
        let Keyspace { marker, staged, .. } = &self.found.keyspace;
        let same_marker = marker.as_ref().is_ok_and(|marker| *marker == self.marker);
        !(self.changes.is_empty() && staged.is_empty() && same_marker)
    }
}

fn check_size((kind, name): &Id, json: &str) -> Result<(), ConfigError> {
    if json.len() <= MOST_BYTES {
        return Ok(());
    }
    let cause = format!("its JSON has {} bytes, and etcd takes {MOST_BYTES} in a key", json.len());
    Err(ConfigError::at(*kind, name, cause).suggest(format!("split this {} in two", kind.noun())))
}

/// What an apply did.
pub struct Published {
    /// The revision from which the configuration is in effect.
    pub revision: Revision,
    /// How many objects it added or changed.
    pub written: usize,
    /// How many it deleted.
    pub deleted: usize,
}

/// Makes etcd hold `document`. It waits for its turn for `patience` at most.
pub async fn publish(
    document: impl Into<Document<'_>>,
    etcd: &Etcd,
    layout: &Layout,
    patience: Duration,
) -> Result<Published, PublishError> {
    let document = document.into();
    let plan = Plan::make(document, etcd, layout).await?;
    if !plan.has_work() {
        return Ok(Published { revision: plan.found.revision, written: 0, deleted: 0 });
    }
    let turn = Turn { etcd, layout, lease: etcd.grant().await? };
    let outcome = tokio::select! {
        outcome = turn.run(plan, document, patience) => outcome,
        error = etcd.renew(turn.lease) => Err(PublishError::Interrupted(error)),
    };
    etcd.revoke(turn.lease).await;
    outcome
}

/// One apply's hold on the lock.
struct Turn<'a> {
    etcd: &'a Etcd,
    layout: &'a Layout,
    lease: Lease,
}

impl Turn<'_> {
    async fn run(
        &self,
        mut plan: Plan,
        document: Document<'_>,
        patience: Duration,
    ) -> Result<Published, PublishError> {
        tokio::time::timeout(patience, self.lock())
            .await
            .map_err(|_| PublishError::Locked { lock: self.layout.lock(), patience })??;
        // Every apply that takes effect writes the marker, so with that unchanged the plan stands.
        let marker = self.etcd.get(&self.layout.marker(), None).await?;
        let was_staged = plan.found.keyspace.is_staged_in_effect();
        if was_staged || marker.map(|marker| marker.revision) != plan.found.marker_revision {
            plan = Plan::make(document, self.etcd, self.layout).await?;
        }
        let deleted = plan.changes.iter().filter(|(_, value)| value.is_none()).count();
        let written = plan.changes.len() - deleted;
        let is_staged = self.prepare(&mut plan).await.map_err(PublishError::Interrupted)?;
        // Again, at the last moment: an older host may have started during the wait or the staging.
        format::choose(&mut plan.marker, &plan.config, self.etcd, self.layout).await?;
        let revision = self.enact(plan, is_staged).await.map_err(PublishError::Interrupted)?;
        Ok(Published { revision, written, deleted })
    }

    async fn lock(&self) -> etcd::Result<()> {
        while !self.etcd.try_lock(&self.layout.lock(), self.lease).await? {
            tokio::time::sleep(LOCK_POLL).await;
        }
        Ok(())
    }

    /// Does the writes that change nothing for a host. Returns whether it had to stage the changes.
    async fn prepare(&self, Plan { changes, found, .. }: &mut Plan) -> etcd::Result<bool> {
        // What an apply that died has left: finished if it had taken effect, or else dropped.
        if let Ok(earlier @ Marker { staged: true, .. }) = &found.keyspace.marker {
            let staged = Vec::from_iter(mem::take(&mut found.keyspace.staged));
            self.unstage(staged, earlier.clone()).await?;
        }
        if batches(changes).nth(1).is_none() {
            return Ok(false);
        }
        self.commit([Write::DeletePrefix(self.layout.stage())]).await?;
        for batch in batches(changes) {
            let stage = |(id, value): &Update| {
                Write::Set(self.layout.staged(id), Some(value.clone().unwrap_or_default()))
            };
            self.commit(batch.iter().map(stage)).await?;
        }
        Ok(true)
    }

    /// Puts the changes and their format into effect, in the revision that it returns.
    async fn enact(&self, plan: Plan, is_staged: bool) -> etcd::Result<Revision> {
        let Plan { changes, marker, .. } = plan;
        if !is_staged {
            let clear = Write::DeletePrefix(self.layout.stage());
            let writes =
                changes.into_iter().map(|(id, value)| Write::Set(self.layout.object(&id), value));
            return self.commit(writes.chain([clear, self.mark(&marker)])).await;
        }
        let marker = Marker { staged: true, ..marker };
        let revision = self.commit([self.mark(&marker)]).await?;
        self.unstage(changes, marker).await.map(|()| revision)
    }

    /// Moves staged values, which are in effect, to their objects' own keys.
    async fn unstage(&self, mut staged: Vec<Update>, marker: Marker) -> etcd::Result<()> {
        staged.sort_by_cached_key(|(id, _)| self.layout.staged(id));
        for batch in batches(&staged) {
            let [first, last] = [0, batch.len() - 1].map(|at| self.layout.staged(&batch[at].0));
            let moves =
                batch.iter().map(|(id, value)| Write::Set(self.layout.object(id), value.clone()));
            self.commit(moves.chain([Write::DeleteSpan(first, last)])).await?;
        }
        let done = self.mark(&Marker { staged: false, ..marker });
        self.commit([Write::DeletePrefix(self.layout.stage()), done]).await.map(drop)
    }

    fn mark(&self, marker: &Marker) -> Write {
        Write::Set(self.layout.marker(), Some(marker.to_json().into()))
    }

    async fn commit(&self, writes: impl IntoIterator<Item = Write>) -> etcd::Result<Revision> {
        self.etcd.commit(&self.layout.lock(), self.lease, writes.into_iter().collect()).await
    }
}

/// Splits changes into runs that each fit in a transaction.
fn batches(mut changes: &[Update]) -> impl Iterator<Item = &[Update]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = changes.iter().take(MOST_WRITES).take_while(|(_, value)| {
            bytes += value.as_ref().map_or(0, Bytes::len);
            bytes <= MOST_BYTES
        });
        let batch;
        (batch, changes) = changes.split_at_checked(fitting.count().max(1))?;
        Some(batch)
    })
}
