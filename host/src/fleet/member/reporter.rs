//! Keeps this host's report in etcd, under a lease that ends with the process.
//!
//! A host answers each revision, unless the fleet's format lets it be quiet. Then, while all is well
//! with it, its report has the [digest](crate::fleet::digest) of its share, and stands until more
//! than its revisions would change.

use std::mem;
use std::time::Duration;

use flowsnap_engine::{Engine, Kind, NEWEST_FORMAT};
use tokio::sync::oneshot;

use super::{Backoff, Member, Switch};
use crate::fleet::etcd::{self, Etcd, Lease};
use crate::fleet::roster::{Refused, Report};
use crate::fleet::{Problem, own_ports};

/// A burst of changes shares one write.
const PAUSE: Duration = Duration::from_millis(100);
/// A report has so many problems and refusals; the host's own status has them all.
const LISTED: usize = 20;

/// Runs until the member leaves. `tried` is dropped once the first report is in, or has failed.
pub(super) async fn run(
    member: &Member,
    engine: &Engine,
    switch: &impl Switch,
    tried: oneshot::Sender<()>,
) {
    let mut reporter = Reporter { member, engine, switch, tried: Some(tried), session: None };
    tokio::select! {
        () = reporter.persist() => {}
        () = member.left() => {}
    }
    if let Some((etcd, lease)) = reporter.session {
        etcd.revoke(lease).await;
    }
}

struct Reporter<'a, S> {
    member: &'a Member,
    engine: &'a Engine,
    switch: &'a S,
    tried: Option<oneshot::Sender<()>>,
    session: Option<(Etcd, Lease)>,
}

impl<S: Switch> Reporter<'_, S> {
    async fn persist(&mut self) {
        let (mut backoff, mut logged) = (Backoff::new(), None);
        while let Err(error) = self.report().await {
            (self.tried, self.session) = (None, None);
            if error.is_full() {
                let (key, error) = (key(self.member), error.to_string());
                let problem = Problem { key, error, in_effect: false, is_foreign: false };
                note_unreported(self.member, Some(problem));
            }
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
        let Self { member, engine, switch, tried, session } = self;
        let etcd = member.cluster.connect().await?;
        let lease = etcd.grant().await?;
        let (etcd, _) = session.insert((etcd, lease));
        let key = key(member);
        // A quiet host whose report someone has deleted would pass for down, and not be waited for.
        let mut own_key = etcd.watch(key.clone()..format!("{key}\0"), etcd.connected_at);
        let (mut progress, mut next_change) = (member.progress.subscribe(), switch.changes());
        let writing = async {
            let mut written = None;
            loop {
                let report = describe(member, engine, *switch);
                if !written.as_ref().is_some_and(|written| report.is_told_by(written)) {
                    etcd.put(&key, serde_json::json!(report).to_string(), lease).await?;
                    (written, *tried) = (Some(report), None);
                    note_unreported(member, None);
                    tokio::time::sleep(PAUSE).await;
                }
                tokio::select! {
                    _ = progress.changed() => {}
                    edits = own_key.next() => if edits?.iter().any(|edit| edit.value.is_none()) {
                        written = None;
                    },
                    is_running = next_change() => if !is_running { return Ok(()) },
                }
            }
        };
        tokio::select! {
            outcome = writing => outcome,
            error = etcd.renew(lease) => Err(error),
        }
    }
}

fn key(member: &Member) -> String {
    format!("{}{}", member.cluster.layout.reports(), member.name)
}

fn note_unreported(member: &Member, problem: Option<Problem>) {
    member.progress.send_if_modified(|progress| {
        mem::replace(&mut progress.unreported, problem) != progress.unreported
    });
}

fn describe(member: &Member, engine: &Engine, switch: &impl Switch) -> Report {
    let (health, progress) = (switch.health(own_ports(&engine.snapshot())), member.progress());
    let host = (Kind::Host, member.name.clone());
    let problem = |id, error: &String, in_effect| {
        let (key, error) = (member.cluster.layout.object(id), error.clone());
        Problem { key, error, in_effect, is_foreign: false }
    };
    // A notice must not pass for a refusal, at which an apply of any release stops waiting.
    let notices = health.notices.iter().take(LISTED).map(|error| problem(&host, error, true));
    let refused = (!health.refusals.is_empty()).then(|| {
        let objects = health.refusals.iter().flat_map(|(error, objects)| {
            let objects = objects.iter().chain(objects.is_empty().then_some(&host));
            objects.map(|id| problem(id, error, false))
        });
        let revision = progress.installed_revision(health.settled_version);
        Refused { revision, objects: objects.take(LISTED).collect() }
    });
    let quiet = progress.digest.is_some();
    let problems = progress.problems.iter().filter(|it| !(quiet && it.is_foreign));
    let problems = Vec::from_iter(problems.take(LISTED).cloned());
    let installed_revision = progress.installed_revision(health.installed_version);
    let is_well = installed_revision == progress.revision()
        && progress.halted.is_none()
        && refused.is_none()
        && problems.is_empty();
    Report {
        format: NEWEST_FORMAT,
        revision: progress.revision(),
        changed_revision: progress.changed_revision,
        installed_revision,
        quiet,
        digest: progress.digest.filter(|_| is_well),
        is_behind: false,
        flows: health.flows,
        pending_ports: health.pending_ports,
        outage: health.outage,
        refusals: health.refusals.iter().take(LISTED).map(|(error, _)| error.clone()).collect(),
        refused,
        problems: notices.chain(problems).collect(),
        halted: progress.halted,
    }
}
