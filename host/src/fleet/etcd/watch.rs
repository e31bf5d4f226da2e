//! Watching a range of keys, in whole revisions.

use std::ops::Range;
use std::time::Duration;

use etcdrs::client::{WatchEvent, Watcher};
use futures_util::{FutureExt, StreamExt};

use super::{Entry, Etcd, Result};
use crate::fleet::Revision;

/// A member that hangs, or has lost its quorum, leaves a watch silent; so silence is questioned.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

pub(in crate::fleet) struct Watch<'a> {
    etcd: &'a Etcd,
    first_key: String,
    events: Watcher,
}

impl Etcd {
    /// Follows the changes that come `after` a revision.
    pub(in crate::fleet) fn watch(&self, range: Range<String>, after: Revision) -> Watch<'_> {
        let first_key = range.start.clone();
        let start = etcdrs::Revision::new(after + 1).into_iter();
        let watch = start.fold(self.client.watch().range(range), |it, at| it.start_revision(at));
        Watch { etcd: self, first_key, events: watch.start() }
    }
}

impl Watch<'_> {
    /// Waits for changes, and gives all that have arrived.
    ///
    /// etcd never splits a revision between two responses, and the client has all the events of a
    /// response ready at once. So where it has none ready, a revision ends.
    pub(in crate::fleet) async fn next(&mut self) -> Result<Vec<Entry>> {
        let mut ready = loop {
            match tokio::time::timeout(LONGEST_SILENCE, self.events.next()).await {
                Ok(event) => break Some(event),
                Err(_) => drop(self.etcd.get(&self.first_key, None).await?),
            }
        };
        let mut entries = Vec::new();
        while let Some(event) = ready {
            let event = event.ok_or_else(|| self.etcd.fault("it has ended the watch"))?;
            entries.extend(entry(event.map_err(|error| self.etcd.failure(&error))?));
            ready = self.events.next().now_or_never();
        }
        Ok(entries)
    }
}

fn entry(event: WatchEvent) -> Option<Entry> {
    match event {
        WatchEvent::Put { record, .. } => Some(record.into()),
        WatchEvent::Delete { key, .. } => Some(Entry {
            key: String::from_utf8_lossy(key.key()).into(),
            value: None,
            revision: key.metadata().modified_revision.get(),
            is_first: false,
        }),
        WatchEvent::Progress { .. } => None,
    }
}
