//! Keeps this host's report in etcd, under a lease that ends with the daemon.

use std::time::Duration;

use etcdrs::LeaseId;
use flowsnap::internal::NEWEST_FORMAT;
use flowsnap::{Flowsnap, Kind, PortState, SwitchError};
use tokio::sync::oneshot;

use super::{Backoff, Member};
use crate::fleet::etcd::{self, Etcd};
use crate::fleet::roster::Report;
use crate::fleet::{Problem, own_ports};

/// Every host answers every revision with a write to etcd, so a burst must share one.
const PAUSE: Duration = Duration::from_millis(100);
/// A report has so many problems and refusals; the host's own status has them all.
const LISTED: usize = 20;

/// Runs until the member leaves. `tried` is dropped once the first report is in, or has failed.
pub(super) async fn run(member: &Member, switch: &Flowsnap, tried: oneshot::Sender<()>) {
    let mut reporter = Reporter { member, switch, tried: Some(tried), session: None };
    tokio::select! {
        () = reporter.persist() => {}
        () = member.left() => {}
    }
    if let Some((etcd, lease)) = reporter.session {
        etcd.revoke(lease).await;
    }
}

struct Reporter<'a> {
    member: &'a Member,
    switch: &'a Flowsnap,
    tried: Option<oneshot::Sender<()>>,
    session: Option<(Etcd, LeaseId)>,
}

impl Reporter<'_> {
    async fn persist(&mut self) {
        let (mut backoff, mut logged) = (Backoff::new(), None);
        while let Err(error) = self.report().await {
            (self.tried, self.session) = (None, None);
            // The follower logs an outage. What is left is, for example, a user that may only read.
            if self.member.progress().is_connected && logged.as_ref() != Some(&error) {
                tracing::warn!("cannot report this host's status: {error}");
                logged = Some(error);
            }
            backoff.wait().await;
        }
    }

    /// Ends well only when flowsnap stops.
    async fn report(&mut self) -> etcd::Result<()> {
        let Self { member, switch, tried, session } = self;
        let etcd = member.cluster.connect().await?;
        let lease = etcd.grant().await?;
        let (etcd, _) = session.insert((etcd, lease));
        let key = format!("{}{}", member.cluster.layout.reports(), member.name);
        let (mut progress, mut statuses) = (member.progress.subscribe(), switch.subscribe());
        let writing = async {
            let mut written = None;
            loop {
                let report = Some(describe(member, switch));
                if report != written {
                    etcd.put(&key, serde_json::json!(report).to_string(), lease).await?;
                    (written, *tried) = (report, None);
                    tokio::time::sleep(PAUSE).await;
                }
                tokio::select! {
                    _ = progress.changed() => {}
                    status = statuses.next() => if status.is_none() { return Ok(()) },
                }
            }
        };
        tokio::select! {
            outcome = writing => outcome,
            error = etcd.renew(lease) => Err(error),
        }
    }
}

fn describe(member: &Member, switch: &Flowsnap) -> Report {
    let (status, progress, snapshot) = (switch.status(), member.progress(), switch.snapshot());
    let is_pending =
        |port: &&flowsnap::Name| matches!(status.port(port), Some(PortState::Pending(_)));
    // An excess must not pass for a refusal, at which an apply of any release stops waiting.
    let (excesses, refusals): (Vec<_>, Vec<_>) =
        status.problems().partition(|it| matches!(it, SwitchError::PastLimit { .. }));
    let excesses = excesses.iter().take(LISTED).map(|excess| Problem {
        key: member.cluster.layout.object(&(Kind::Host, member.name.clone())),
        error: excess.to_string(),
        in_effect: true,
    });
    Report {
        format: NEWEST_FORMAT,
        revision: progress.revision(),
        changed_revision: progress.changed_revision,
        installed_revision: progress.installed_revision(status.installed_version()),
        flows: status.flows(),
        pending_ports: own_ports(&snapshot).filter(is_pending).count(),
        outage: status.outage().map(ToString::to_string),
        refusals: refusals.iter().take(LISTED).map(ToString::to_string).collect(),
        problems: excesses.chain(progress.problems.iter().take(LISTED).cloned()).collect(),
        halted: progress.halted,
    }
}
