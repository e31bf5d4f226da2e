//! What the switch refuses, and which versions' waits that fails.
//!
//! A problem fails the versions that brought it, or that put its object again, as a retry does. Other
//! versions are installed around it, so one bad object does not fail everybody's waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use flowsnap_engine::{
    DeviceId, Kind, Name, Network, ObjectId, Snapshot, Version, Versions, is_restated,
};

use crate::Error;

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
    /// The interfaces that have one port's `iface-id`. That is no version's doing.
    Rivals(Name),
    /// The conntrack zones of routers.
    Uplinks,
    /// The limits of ports' conntrack zones.
    Limits,
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bridge(name) | Self::Flows(name) => write!(f, "bridge `{name}`"),
            Self::Uplinks => write!(f, "the routers' uplinks"),
            Self::Limits => write!(f, "the ports' limits on connections"),
            Self::Numbers => write!(f, "the ports' numbers"),
            Self::Datapaths => write!(f, "the bridges' datapaths"),
            Self::Device(DeviceId::Port(name)) | Self::Rivals(name) => write!(f, "port `{name}`"),
            Self::Device(DeviceId::Tunnel) => write!(f, "the overlay's VXLAN port"),
            Self::Device(DeviceId::PatchTo(bridge) | DeviceId::PatchAt(bridge)) => {
                write!(f, "the patch pair to bridge `{bridge}`")
            }
        }
    }
}

/// An error, and the objects that it is about besides its subject's.
pub(super) type Fault = (Error, Vec<ObjectId>);

/// Something that the switch will not do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) error: Error,
    subject: Subject,
    objects: Vec<ObjectId>,
    /// Those that brought it, or changed what it is about.
    versions: Versions,
}

impl Problem {
    /// Whether a wait for `version` ends with it. `snapshot` is of that version or a later one.
    pub(crate) fn fails(&self, version: Version, snapshot: &Snapshot) -> bool {
        let is_restated = |id| is_restated(snapshot, id, version);
        let is_repeated = || is_restated(None) || self.objects(snapshot).map(Some).any(is_restated);
        !matches!(self.subject, Subject::Rivals(_))
            && (self.versions.contains(version)
                || self.versions.first().is_some_and(|first| first < version) && is_repeated())
    }

    /// Whether the bridge has turned down some of its flows.
    pub(crate) fn is_with_flows_of(&self, bridge: &Name) -> bool {
        matches!(&self.subject, Subject::Flows(name) if name == bridge)
    }

    /// The objects that the switch lacks because of it.
    pub(crate) fn objects(&self, snapshot: &Snapshot) -> impl Iterator<Item = ObjectId> {
        let own = match &self.subject {
            Subject::Bridge(name) => vec![(Kind::Bridge, name.clone())],
            Subject::Device(DeviceId::Port(name)) => vec![(Kind::Port, name.clone())],
            Subject::Device(DeviceId::Tunnel) => {
                let overlays = networks_where(snapshot, |network| network.vni().is_some());
                overlays.chain(snapshot.host().map(|host| (Kind::Host, host.clone()))).collect()
            }
            Subject::Device(DeviceId::PatchTo(bridge) | DeviceId::PatchAt(bridge)) => {
                networks_where(snapshot, |network| is_provided_by(network, bridge)).collect()
            }
            Subject::Flows(_)
            | Subject::Numbers
            | Subject::Datapaths
            | Subject::Rivals(_)
            | Subject::Limits
            | Subject::Uplinks => Vec::new(),
        };
        own.into_iter().chain(self.objects.iter().cloned())
    }
}

pub(super) fn networks_where(
    snapshot: &Snapshot,
    is_one: impl Fn(&Network) -> bool,
) -> impl Iterator<Item = ObjectId> {
    let networks = snapshot.networks().iter().filter(move |(_, network)| is_one(network));
    networks.map(|(name, _)| (Kind::Network, name.clone()))
}

pub(super) fn is_provided_by(network: &Network, bridge: &Name) -> bool {
    network.provider().is_some_and(|provider| provider.bridge() == bridge)
}

#[derive(Debug)]
struct Entry {
    problem: Problem,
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
        self.set_about(subject, error.map(|error| (error, Vec::new())));
    }

    pub(super) fn set_about(&mut self, subject: Subject, fault: Option<Fault>) {
        let known = self.entries.get(&subject).map(|it| (&it.problem.error, &it.problem.objects));
        if known == fault.as_ref().map(|(error, objects)| (error, objects)) {
            return;
        }
        let versions = self.entries.remove(&subject).map(|entry| entry.problem.versions);
        if let Some((error, objects)) = fault {
            tracing::warn!(%error);
            let versions = versions.unwrap_or_default();
            let problem = Problem { error, subject: subject.clone(), objects, versions };
            self.entries.insert(subject, Entry { problem, fresh: true });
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
        let first = Version::new(previous.map_or(0, |previous| previous.get() + 1)).min(version);
        let publish = |entry: &mut Entry| {
            if std::mem::take(&mut entry.fresh) {
                entry.problem.versions.add(first..=version);
            }
            entry.problem.clone()
        };
        self.published
            .get_or_insert_with(|| self.entries.values_mut().map(publish).collect())
            .clone()
    }
}
