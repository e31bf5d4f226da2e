//! What the switch refuses, and which versions' waits that fails.
//!
//! A problem fails the versions that brought it or changed its object. Later versions are installed
//! around it, so one bad object does not fail everybody's waits.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use flowsnap_engine::{DeviceId, Name, Version};

use crate::Error;
use crate::status::Problem;

/// What a problem is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Bridge(Name),
    Device(DeviceId),
    /// The OpenFlow side of a bridge.
    Flows(Name),
    /// The `ofport`s that ports ask for.
    Numbers,
    /// The datapaths of bridges that are patched together.
    Datapaths,
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bridge(name) | Self::Flows(name) => write!(f, "bridge `{name}`"),
            Self::Numbers => write!(f, "the ports' numbers"),
            Self::Datapaths => write!(f, "the bridges' datapaths"),
            Self::Device(DeviceId::Port(name)) => write!(f, "port `{name}`"),
            Self::Device(DeviceId::Tunnel) => write!(f, "the overlay's VXLAN port"),
            Self::Device(DeviceId::PatchTo(bridge) | DeviceId::PatchAt(bridge)) => {
                write!(f, "the patch pair to bridge `{bridge}`")
            }
        }
    }
}

#[derive(Debug)]
struct Entry {
    error: Error,
    versions: Option<RangeInclusive<u64>>,
    /// Raised or renewed since a version was last settled.
    fresh: bool,
}

#[derive(Debug, Default)]
pub(super) struct Problems {
    entries: BTreeMap<Subject, Entry>,
    /// `None` when it needs making again.
    published: Option<Arc<[Problem]>>,
}

impl Problems {
    /// Records the subject's problem, or that it has none.
    pub(super) fn set(&mut self, subject: Subject, error: Option<Error>) {
        if self.entries.get(&subject).map(|entry| &entry.error) == error.as_ref() {
            return;
        }
        let versions = self.entries.remove(&subject).and_then(|entry| entry.versions);
        if let Some(error) = error {
            tracing::warn!(%error);
            self.entries.insert(subject, Entry { error, versions, fresh: true });
        }
        self.published = None;
    }

    /// Notes that the subject was changed. If its problem persists, this version has it too.
    pub(super) fn renew(&mut self, subject: &Subject) {
        if let Some(entry) = self.entries.get_mut(subject) {
            entry.fresh = true;
            self.published = None;
        }
    }

    /// Lays the fresh problems at the door of the versions after `previous`, up to `version`.
    pub(super) fn settle(&mut self, previous: Option<Version>, version: Version) -> Arc<[Problem]> {
        let (first, last) = (previous.map_or(0, |previous| previous.get() + 1), version.get());
        let publish = |entry: &mut Entry| {
            let versions = match (entry.versions.take(), std::mem::take(&mut entry.fresh)) {
                (Some(versions), false) => versions,
                (Some(versions), true) => *versions.start()..=last,
                (None, _) => first.min(last)..=last,
            };
            Problem {
                error: entry.error.clone(),
                versions: entry.versions.insert(versions).clone(),
            }
        };
        self.published
            .get_or_insert_with(|| self.entries.values_mut().map(publish).collect())
            .clone()
    }
}
