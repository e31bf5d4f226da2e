//! Being one host of a fleet, whose configuration is in etcd. It needs the Cargo feature `etcd`.
//!
//! [`Builder::etcd`] joins the fleet, and [`Flowsnap::fleet`] says how far the host has followed it.

use std::sync::Arc;

pub use flowsnap_host::fleet::JoinError as Error;
use flowsnap_host::fleet::etcd::Cluster;
pub use flowsnap_host::fleet::etcd::Options as Etcd;
use flowsnap_host::fleet::member::{self, Health, Joined, Member, Progress};

use crate::builder::Start;
use crate::handle::Switch;
use crate::{
    Builder, ConfigError, Flowsnap, Name, PortState, StartError, SwitchError, Transaction, Version,
};

impl Builder {
    /// Follows this host's share of the fleet in `etcd`, and reports there what the switch has
    /// installed. It needs [`host`](Self::host), and the Cargo feature `etcd`.
    ///
    /// The start does not need etcd: the host runs on the builder's configuration, or on its stored
    /// copy, until it has read the fleet. Changes go to etcd, so local transactions are refused.
    ///
    /// Dropping the handle withdraws the report, which blocks for a second if etcd does not answer.
    pub fn etcd(mut self, etcd: Etcd) -> Self {
        self.start.etcd = Some(etcd);
        self
    }
}

impl Flowsnap {
    /// This host's part in its fleet, if it was started with [`Builder::etcd`].
    pub fn fleet(&self) -> Option<&Fleet> {
        self.fleet.as_ref()
    }
}

/// A host's part in its fleet.
#[derive(Debug)]
pub struct Fleet {
    joined: Joined,
    switch: Arc<Switch>,
}

impl Fleet {
    /// How far the host has followed etcd. Never waits for etcd.
    pub fn status(&self) -> Status {
        let installed = self.switch.status().installed_version();
        Status { progress: self.joined.member().progress(), installed }
    }

    /// Waits until [`Flowsnap::snapshot`] has all that this revision of etcd holds for the host, but
    /// for its [problems](Status::problems). It waits through outages, however long.
    pub async fn reached(&self, revision: i64) {
        self.joined.member().reached(revision).await;
    }
}

/// How far a host has followed etcd, at one moment.
#[derive(Debug, Clone)]
pub struct Status {
    progress: Progress,
    installed: Option<Version>,
}

impl Status {
    /// Whether changes in etcd arrive.
    pub fn is_connected(&self) -> bool {
        self.progress.is_connected
    }

    /// Why they do not.
    pub fn outage(&self) -> Option<&str> {
        self.progress.outage.as_deref()
    }

    /// Why none is acted on, as when etcd does not list this host. The switch keeps what it has.
    pub fn halted(&self) -> Option<&str> {
        self.progress.halted.as_deref()
    }

    /// The newest revision that has been acted on, or 0.
    pub fn revision(&self) -> i64 {
        self.progress.revision()
    }

    /// The newest revision that the switch has confirmed, or 0.
    pub fn installed_revision(&self) -> i64 {
        self.progress.installed_revision(self.installed)
    }

    /// The keys that are not acted on. Their objects keep their last good versions. While etcd is
    /// full, the key of the host's own report is among them.
    pub fn problems(&self) -> impl ExactSizeIterator<Item = Problem<'_>> {
        let all = self.progress.problems.iter().chain(&self.progress.unreported);
        Vec::from_iter(all.map(|it| Problem { key: &it.key, error: &it.error })).into_iter()
    }
}

/// A key in etcd that needs mending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// The whole key.
    pub key: &'a str,
    /// What is wrong with it.
    pub error: &'a str,
}

impl Start {
    /// Checks the settings for the fleet, before the switch is touched.
    pub(crate) fn member(&self) -> Result<Option<Member>, Error> {
        let Some(etcd) = &self.etcd else { return Ok(None) };
        let host = self.host.clone().ok_or(Error::NoHost)?;
        Member::new(Cluster::new(etcd)?, host, &self.config, self.max_flows).map(Some)
    }
}

impl Fleet {
    pub(crate) async fn join(member: Member, flowsnap: &Flowsnap) -> Result<Self, StartError> {
        let switch = Arc::clone(&flowsnap.switch);
        let joined = member.join(Arc::clone(&flowsnap.engine), Arc::clone(&switch)).await;
        Ok(Self { joined: joined.map_err(StartError::Thread)?, switch })
    }

    /// What takes the place of a local transaction, which the next change in etcd would undo.
    pub(crate) fn refusal() -> Transaction {
        Transaction::compute(|_| {
            Err(ConfigError::new("this host follows etcd, so changes go there"))
        })
    }
}

impl member::Switch for Switch {
    fn installed_version(&self) -> Option<Version> {
        self.status().installed_version()
    }

    fn health<'a>(&self, ports: impl Iterator<Item = &'a Name>) -> Health {
        let status = self.status();
        let is_pending = |port: &&Name| matches!(status.port(port), Some(PortState::Pending(_)));
        let is_notice = |problem: &&SwitchError| {
            matches!(problem, SwitchError::PastLimit { .. } | SwitchError::DuplicateDevice { .. })
        };
        let problems = status.ovs().into_iter().flat_map(|it| it.problems_with_objects());
        let refusals = problems.filter(|(error, _)| !is_notice(error));
        Health {
            installed_version: status.installed_version(),
            flows: status.flows(),
            pending_ports: ports.filter(is_pending).count(),
            outage: status.outage().map(ToString::to_string),
            settled_version: status.ovs().and_then(|it| it.settled_version()),
            refusals: refusals.map(|(error, objects)| (error.to_string(), objects)).collect(),
            notices: status.problems().filter(is_notice).map(ToString::to_string).collect(),
        }
    }

    fn changes(&self) -> impl AsyncFnMut() -> bool {
        let mut statuses = self.subscribe();
        async move || statuses.next().await.is_some()
    }
}
