//! What the hosts report, and waiting until they have all installed a revision.
//!
//! The revisions in a quiet host's report may be old. So the roster reads the fleet itself, and works
//! out the digest of that host's share. If the report has the same, the host has all that etcd held
//! for it at that reading, and counts as having that revision.

use std::collections::BTreeMap;

use flowsnap_engine::{Config, Kind};
use serde::{Deserialize, Serialize};

use super::etcd::{self, Entry, Etcd};
use super::layout::{Key, Layout};
use super::replica::Replica;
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
    /// Whether it leaves out what concerns only other hosts.
    pub quiet: bool,
    /// Of the share that its switch has confirmed. While this is set, it answers only the revisions
    /// that concern it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<u64>,
    /// Set by the roster if its digest shows that it lacks a change.
    #[serde(skip)]
    pub(super) is_behind: bool,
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
    /// More about the `refusals`, if there are any. Release 0.1.0 does not say it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Refused>,
    /// The first of the problems that it runs with, and of the keys that it cannot act on.
    pub problems: Vec<Problem>,
}

/// Which objects a switch refuses. It installs later revisions around them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Refused {
    /// The newest revision that the switch has answered for. A later one may have the mend.
    pub revision: Revision,
    /// The first of them. What is about no object is laid at the host's own key.
    pub objects: Vec<Problem>,
}

impl Report {
    /// Whether its switch has `revision`, and it is in no trouble.
    pub fn has_installed(&self, revision: Revision) -> bool {
        let is_troubled = self.halted.is_some() || self.outage.is_some();
        self.installed_revision >= revision && !self.is_behind && !is_troubled
    }

    /// Whether its switch has seen `revision`, and still refuses something.
    fn has_refusals_at(&self, revision: Revision) -> bool {
        let answered = self.refused.as_ref().map_or(self.revision, |refused| refused.revision);
        answered >= revision && !self.refusals.is_empty()
    }

    /// Whether a reader of the `earlier` report would learn nothing from this one.
    pub(super) fn is_told_by(&self, earlier: &Self) -> bool {
        let Self { revision, changed_revision, installed_revision, .. } = *earlier;
        match self.digest {
            Some(_) => {
                *earlier == Self { revision, changed_revision, installed_revision, ..self.clone() }
            }
            None => earlier == self,
        }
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
    layout: Layout,
    read_at: Revision,
    fleet: Option<Fleet>,
}

/// The roster's own reading of the fleet.
struct Fleet {
    replica: Replica,
    read_at: Revision,
    /// When a key that hosts watch was last written.
    changed_at: Revision,
    digests: BTreeMap<String, u64>,
}

impl Fleet {
    async fn read(etcd: &Etcd, layout: &Layout) -> etcd::Result<Self> {
        let mut replica =
            Replica::new(layout, None, &Config::new()).map_err(|it| etcd.fault(it))?;
        replica.start_over();
        let mut changed_at = 0;
        let take = |entry: Entry| {
            changed_at = changed_at.max(entry.revision);
            replica.take(entry);
        };
        let read_at = etcd.list(layout.watched(), take).await?;
        // If the marker is bad, the hosts halt and say so themselves.
        _ = replica.settle();
        Ok(Self { replica, read_at, changed_at, digests: BTreeMap::new() })
    }

    /// Puts what a report's digest proves in its place.
    fn interpret(&mut self, host: &str, report: &mut Report) {
        let Some(digest) = report.digest.take().filter(|_| report.revision < self.read_at) else {
            return;
        };
        let expected = self.digests.entry(host.to_owned());
        report.is_behind = digest != *expected.or_insert_with(|| self.replica.digest_of(host));
        if !report.is_behind {
            (report.revision, report.installed_revision) = (self.read_at, self.read_at);
        }
    }
}

impl Roster {
    /// Reads the reports as they are written, which tells who is live but not how far each has come.
    pub(super) async fn read(etcd: &Etcd, layout: &Layout) -> etcd::Result<Self> {
        let (live, folder) = (BTreeMap::new(), layout.reports());
        let mut roster = Self { live, folder, layout: layout.clone(), read_at: 0, fleet: None };
        roster.read_at = etcd.list_folder(layout.reports(), |entry| roster.take(entry)).await?;
        Ok(roster)
    }

    /// Finds how far each host has come. If any is quiet, that takes reading the whole fleet.
    pub async fn survey(etcd: &Etcd, layout: &Layout) -> etcd::Result<Self> {
        let mut roster = Self::read(etcd, layout).await?;
        roster.interpret(etcd).await.map(|()| roster)
    }

    /// Reads the reports again, as after a lost connection.
    pub async fn refresh(&mut self, etcd: &Etcd) -> etcd::Result<()> {
        let Self { live, read_at, .. } = Self::read(etcd, &self.layout).await?;
        (self.live, self.read_at) = (live, read_at);
        self.interpret(etcd).await
    }

    async fn interpret(&mut self, etcd: &Etcd) -> etcd::Result<()> {
        if self.fleet.is_none() && self.live.values().any(|report| report.quiet) {
            self.fleet = Some(Fleet::read(etcd, &self.layout).await?);
        }
        if let Some(fleet) = &mut self.fleet {
            self.live.iter_mut().for_each(|(host, report)| fleet.interpret(host, report));
        }
        Ok(())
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

    /// Each host that has come to `revision` and refuses one of the objects of `config`, or whose
    /// switch does, with why.
    pub fn refusing(&self, revision: Revision, config: &Config) -> BTreeMap<&String, String> {
        let is_wanted = |problem: &&Problem| match self.layout.parse(&problem.key) {
            Key::Object((kind, name)) => !problem.in_effect && config.contains(kind, &name),
            _ => false,
        };
        let refusal = |host: &str, report: &Report| {
            if let Some(Problem { key, error, .. }) = report.problems.iter().find(is_wanted) {
                return Some(format!("it refuses {}: {error}", key.escape_debug()));
            }
            let error = match &report.refused {
                Some(refused) => &refused.objects.iter().find(is_wanted)?.error,
                None => report.refusals.first().filter(|_| config.contains(Kind::Host, host))?,
            };
            report.has_refusals_at(revision).then(|| error.clone())
        };
        let current = self.live.iter().filter(|(_, report)| report.revision >= revision);
        current.filter_map(|(host, report)| Some((host, refusal(host, report)?))).collect()
    }

    /// The keys that are not acted on, by some host or by any.
    pub fn problems(&self) -> BTreeMap<String, String> {
        let found = self.fleet.iter().flat_map(|fleet| fleet.replica.problems());
        let reported = self.live.values().flat_map(|report| report.problems.iter().cloned());
        found.chain(reported).filter(|it| !it.in_effect).map(|it| (it.key, it.error)).collect()
    }

    /// Follows the reports until each live host has installed `revision`, or its switch has refused it.
    pub async fn follow_until(&mut self, revision: Revision, etcd: &Etcd) -> etcd::Result<()> {
        let mut reports =
            etcd.watch(self.folder.clone()..format!("{}~", self.folder), self.read_at);
        while self.lagging(revision).any(|(_, report)| !report.has_refusals_at(revision)) {
            for entry in reports.next().await? {
                self.read_at = entry.revision;
                self.take(entry);
            }
            self.interpret(etcd).await?;
        }
        Ok(())
    }

    /// The newest revision that hosts should have: that of the last apply, or any later change that
    /// a host or the roster has seen.
    pub async fn newest(&self, etcd: &Etcd, layout: &Layout) -> etcd::Result<Revision> {
        let applied = match &self.fleet {
            Some(fleet) => fleet.changed_at,
            None => etcd.get(&layout.marker(), None).await?.map_or(0, |marker| marker.revision),
        };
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
