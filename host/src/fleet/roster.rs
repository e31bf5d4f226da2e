//! What the hosts report, and waiting until they have all installed a revision.

use std::collections::BTreeMap;

use flowsnap_engine::Kind;
use serde::{Deserialize, Serialize};

use super::etcd::{self, Entry, Etcd};
use super::layout::Layout;
use super::{Problem, Revision};

/// What a daemon says of itself. Keys may be added, so missing and unknown ones are let be.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The newest format that it reads.
    pub format: u32,
    /// The newest revision that it has acted on.
    pub revision: Revision,
    /// The last one up to then that changed the configuration. Reports make revisions too.
    pub changed_revision: Revision,
    /// The newest revision that its switch has confirmed.
    pub installed_revision: Revision,
    /// How many flows its switch has confirmed.
    pub flows: usize,
    /// How many of its ports wait for their devices.
    pub pending_ports: usize,
    /// Why it does not follow etcd at all.
    pub halted: Option<String>,
    /// Why its switch is not connected.
    pub outage: Option<String>,
    /// The first of the things that its switch refuses.
    pub refusals: Vec<String>,
    /// The first of the limits that it is past, and of the keys that it cannot act on.
    pub problems: Vec<Problem>,
}

impl Report {
    /// Whether its switch has `revision`, and it is in no trouble.
    pub fn has_installed(&self, revision: Revision) -> bool {
        self.installed_revision >= revision && self.halted.is_none() && self.outage.is_none()
    }

    /// Why it may be behind.
    pub fn excuse(&self) -> String {
        let known = self.halted.as_ref().or(self.outage.as_ref()).or(self.refusals.first());
        known
            .cloned()
            .unwrap_or_else(|| format!("it has installed revision {}", self.installed_revision))
    }
}

/// The reports of the hosts that are live: those whose lease has not run out.
pub struct Roster {
    /// Each by the name of its host.
    pub live: BTreeMap<String, Report>,
    folder: String,
    read_at: Revision,
}

impl Roster {
    /// Reads the reports as they are now.
    pub async fn read(etcd: &Etcd, layout: &Layout) -> etcd::Result<Self> {
        let mut roster = Self { live: BTreeMap::new(), folder: layout.reports(), read_at: 0 };
        roster.read_at = etcd.list_folder(layout.reports(), |entry| roster.take(entry)).await?;
        Ok(roster)
    }

    fn take(&mut self, Entry { key, value, .. }: Entry) {
        let host = key.strip_prefix(&self.folder).unwrap_or(&key).to_owned();
        let unreadable = |error| Report {
            halted: Some(format!("its report cannot be read: {error}")),
            ..Report::default()
        };
        match value {
            Some(json) => {
                self.live.insert(host, serde_json::from_slice(&json).unwrap_or_else(unreadable))
            }
            None => self.live.remove(&host),
        };
    }

    /// The hosts that would halt at `format`. Any host reads the first, whatever it reports.
    pub(super) fn older_than(&self, format: u32) -> impl Iterator<Item = &String> {
        self.live.iter().filter(move |(_, it)| it.format.max(1) < format).map(|(host, _)| host)
    }

    /// The live hosts that have not installed `revision`.
    pub fn lagging(&self, revision: Revision) -> impl Iterator<Item = (&String, &Report)> {
        self.live.iter().filter(move |(_, report)| !report.has_installed(revision))
    }

    /// Follows the reports until each live host has installed `revision`, or its switch has refused it.
    pub async fn follow_until(&mut self, revision: Revision, etcd: &Etcd) -> etcd::Result<()> {
        let mut reports =
            etcd.watch(self.folder.clone()..format!("{}~", self.folder), self.read_at);
        let has_hope = |report: &Report| report.revision < revision || report.refusals.is_empty();
        while self.lagging(revision).any(|(_, report)| has_hope(report)) {
            for entry in reports.next().await? {
                self.read_at = entry.revision;
                self.take(entry);
            }
        }
        Ok(())
    }

    /// The newest revision that hosts should have: that of the last apply, or any later change that
    /// a host has seen.
    pub async fn newest(&self, etcd: &Etcd, layout: &Layout) -> etcd::Result<Revision> {
        let applied = etcd.get(&layout.marker(), None).await?.map_or(0, |marker| marker.revision);
        Ok(self.live.values().map(|report| report.changed_revision).fold(applied, Revision::max))
    }
}

/// The hosts that the configuration in etcd names.
pub async fn configured_hosts(etcd: &Etcd, layout: &Layout) -> etcd::Result<Vec<String>> {
    let (folder, mut hosts) = (layout.objects(Kind::Host), Vec::new());
    let take = |entry: Entry| hosts.extend(entry.key.strip_prefix(&folder).map(String::from));
    etcd.list_folder(folder.clone(), take).await?;
    Ok(hosts)
}
