//! `apply --etcd` and `status --etcd`: the commands' part in a fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use flowsnap::Config;
use flowsnap_host::fleet::etcd::Cluster;
use flowsnap_host::fleet::publish::{Document, Plan, Published, publish};
use flowsnap_host::fleet::roster::{Report, Roster, configured_hosts};
use flowsnap_host::fleet::{Revision, check};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::handover::Handover;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::output::{BAD, GOOD, Output};
use crate::words::{count, duration, some_of};

/// A wait that lasts longer says whom it is for.
const QUIET_WAIT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// So many lagging hosts get a line each.
const HOSTS_SHOWN: usize = 20;

impl Handover<'_> {
    pub(super) async fn via_etcd(
        &self,
        cluster: &Cluster,
        wait: bool,
        limit: input::Limit,
        output: &mut Output,
    ) -> Result {
        let start = Instant::now();
        let (file, layout) = (self.read(output)?, &cluster.layout);
        let document = Document { config: &file, owner: self.owner, max_flows: limit.max_flows };
        output.begin("Checking it for every host");
        let config = match self.owner {
            Some(_) => Plan::make(document, &cluster.connect().await?, layout).await?.config,
            None => check::fleet(&file, limit.max_flows).map(|()| file.clone())?,
        };
        self.warn_of_whole(&file, &config, output);
        self.check_claims(&file, &config, None, limit.max_flows, output)?;
        output.begin("Comparing it with etcd");
        let etcd = cluster.connect().await?;
        if self.dry_run {
            let plan = Plan::make(document, &etcd, layout).await?;
            let changes = plan.changes().map(|(id, verb)| (id.clone(), verb));
            return self.print_changes(changes.collect(), "etcd", output);
        }
        output.begin("Writing what differs to etcd");
        let published = publish(document, &etcd, layout, self.timeout).await?;
        let mut roster = Roster::survey(&etcd, layout).await?;
        if wait {
            output.begin("Waiting for the hosts to install it");
            self.await_hosts(&mut roster, published.revision, cluster).await;
            // The hosts that etcd has had no room for must not pass for down.
            if !config.hosts().keys().all(|host| roster.live.contains_key(host.as_str())) {
                etcd.check_room().await?;
            }
            check_installed(&roster, published.revision, &file, &config)?;
        }
        let down = config.hosts().keys().filter(|host| !roster.live.contains_key(host.as_str()));
        let down = Vec::from_iter(down.map(|host| host.as_str()));
        let lagging = excuses(&roster, published.revision, &file).into_keys().cloned().collect();
        let outcome = Outcome { published, roster, lagging, down, time: start.elapsed() };
        if output.wants_json() {
            output.json(&outcome.to_json())
        } else {
            outcome.print(self, output)
        }
    }

    async fn await_hosts(&self, roster: &mut Roster, revision: Revision, cluster: &Cluster) {
        let quiet = QUIET_WAIT.min(self.timeout);
        if timeout(quiet, follow(roster, revision, cluster)).await.is_err() && quiet < self.timeout
        {
            let hosts = Vec::from_iter(roster.lagging(revision).map(|(host, _)| host));
            Diagnostic::from(format!("still waiting for {}", some_of(&hosts))).print_as_warning();
            // Whoever lags when the time is up is named afterwards.
            _ = timeout(self.timeout - quiet, follow(roster, revision, cluster)).await;
        }
    }
}

/// Fails unless some host is live, and each that is has installed all of `file`, a part of `whole`.
fn check_installed(roster: &Roster, revision: Revision, file: &Config, whole: &Config) -> Result {
    let not = |how: &str| Diagnostic::from(format!("revision {revision} is in etcd, but {how}"));
    if roster.live.is_empty() && !whole.hosts().is_empty() {
        let help = "start the daemons with the same --etcd and --prefix; they will install it";
        return Err(Failure::failed(not("no host is up to install it").help(help)));
    }
    let excuses = excuses(roster, revision, file);
    if excuses.is_empty() {
        return Ok(());
    }
    let failure = not(&format!("not installed on {}", some_of(&Vec::from_iter(excuses.keys()))));
    let excuses = excuses.iter().take(HOSTS_SHOWN).map(|(host, why)| format!("{host}: {why}"));
    let help = "each host keeps trying; `flowsnap status --etcd` shows how they fare";
    Err(Failure::failed(excuses.fold(failure, Diagnostic::note).help(help)))
}

/// The live hosts that lack some of `file`, each with why.
fn excuses<'a>(
    roster: &'a Roster,
    revision: Revision,
    file: &Config,
) -> BTreeMap<&'a String, String> {
    let mut excuses = roster.refusing(revision, file);
    excuses.extend(roster.lagging(revision).map(|(host, report)| (host, report.excuse())));
    excuses
}

/// The apply is in etcd already, so losing a member now is no reason to stop waiting.
async fn follow(roster: &mut Roster, revision: Revision, cluster: &Cluster) {
    let mut attempt = async || {
        let etcd = cluster.connect().await?;
        roster.refresh(&etcd).await?;
        roster.follow_until(revision, &etcd).await
    };
    while attempt().await.is_err() {
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

struct Outcome<'a> {
    published: Published,
    roster: Roster,
    /// The live hosts that lack some of the file.
    lagging: BTreeSet<String>,
    /// The configuration's hosts that have no live daemon.
    down: Vec<&'a str>,
    time: Duration,
}

impl Outcome<'_> {
    fn hosts(&self, installed: bool) -> Vec<&String> {
        self.roster.live.keys().filter(|host| self.lagging.contains(*host) != installed).collect()
    }

    fn to_json(&self) -> Value {
        let total =
            |figure: fn(&Report) -> usize| self.roster.live.values().map(figure).sum::<usize>();
        json!({
            "target": "etcd",
            "dry_run": false,
            "revision": self.published.revision,
            "written": self.published.written,
            "deleted": self.published.deleted,
            "installed": self.hosts(true),
            "lagging": self.hosts(false),
            "down": self.down,
            "flows": total(|report| report.flows),
            "pending_ports": total(|report| report.pending_ports),
            // This command sends nothing to any switch; each host's status counts its own.
            "flow_mods": 0,
            "bundles": 0,
            "ovsdb_transactions": 0,
            "seconds": self.time.as_secs_f64(),
        })
    }

    fn print(&self, apply: &Handover, output: &mut Output) -> Result {
        let Published { revision, written, deleted } = self.published;
        let (file, time) = (input::name_of(apply.file), duration(self.time));
        writeln!(output, "{GOOD}Applied{GOOD:#} {file} to etcd in {time}.")?;
        output.item("revision", revision)?;
        match (written, deleted) {
            (0, 0) => output.item("written", "nothing: etcd matched already")?,
            _ => output
                .item("written", format!("{}, {deleted} deleted", count(written, "object")))?,
        }
        for (label, hosts) in [("installed", self.hosts(true)), ("not yet", self.hosts(false))] {
            if !hosts.is_empty() {
                output.item(label, some_of(&hosts))?;
            }
        }
        if self.down.is_empty() { Ok(()) } else { output.item("down", some_of(&self.down)) }
    }
}

pub(super) async fn status(cluster: &Cluster, output: &mut Output) -> Result {
    let (etcd, layout) = (cluster.connect().await?, &cluster.layout);
    let roster = Roster::survey(&etcd, layout).await?;
    let revision = roster.newest(&etcd, layout).await?;
    let mut down = configured_hosts(&etcd, layout).await?;
    down.retain(|host| !roster.live.contains_key(host));
    // Reports lapse while etcd is full, so the hosts would pass for down.
    etcd.check_room().await?;
    let state =
        |report: &Report| if report.has_installed(revision) { "installed" } else { "lagging" };
    if output.wants_json() {
        let live = roster.live.iter().map(|(host, report)| {
            let mut entry = json!(report);
            entry["state"] = state(report).into();
            (host.clone(), entry)
        });
        let down = down.into_iter().map(|host| (host, json!({ "state": "down" })));
        let (hosts, problems) = (Map::from_iter(live.chain(down)), roster.problems());
        return output.json(&json!({ "revision": revision, "hosts": hosts, "problems": problems }));
    }
    let lagging = roster.lagging(revision).count();
    let (installed, prefix) = (count(roster.live.len() - lagging, "host"), layout.prefix());
    writeln!(
        output,
        "{prefix} is at revision {revision}: {installed} installed, {lagging} lagging, {} down.",
        down.len()
    )?;
    for (host, report) in &roster.live {
        print_host(host, report, report.has_installed(revision), output)?;
        let mut notices = report.problems.iter().filter(|it| it.in_effect);
        notices.try_for_each(|it| {
            output.item("", format_args!("{BAD}problem{BAD:#}: {}", it.error))
        })?;
    }
    down.iter().try_for_each(|host| output.item(host, format_args!("{BAD}down{BAD:#}")))?;
    roster.problems().iter().try_for_each(|(key, error)| {
        writeln!(output, "{BAD}Not acted on:{BAD:#} {}: {error}", key.escape_debug())
    })
}

fn print_host(host: &str, report: &Report, is_current: bool, output: &mut Output) -> Result {
    if !is_current {
        return output.item(host, format_args!("{BAD}lagging{BAD:#}: {}", report.excuse()));
    }
    let (flows, pending) =
        (count(report.flows, "flow"), count(report.pending_ports, "pending port"));
    output.item(host, format_args!("{GOOD}installed{GOOD:#}: {flows}, {pending}"))?;
    report.outage.iter().chain(&report.refusals).try_for_each(|trouble| output.item("", trouble))
}
