//! Follows the configuration and the switch, to announce what changes and to time each install.
//!
//! Each step compares the present with the last moment that it saw, at the cost of what changed.
//! While nobody listens it compares only the versions.

use std::collections::{BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use flowsnap::{Flowsnap, Snapshot, Status, Version, fleet};
use flowsnap_ofconn::ports_that_differ;
use serde_json::{Value, json};

use super::Daemon;
use super::api::status;

/// While the switch is away, later writes than so many are timed from the last of these.
const MOST_WRITES_TIMED: usize = 1 << 16;

/// All that `/v1/status` is made from.
struct Moment {
    fleet: Option<fleet::Status>,
    status: Status,
    snapshot: Arc<Snapshot>,
}

impl Moment {
    fn now(switch: &Flowsnap) -> Self {
        // In this order, so that what is installed is never the newer one.
        let (fleet, status) = (switch.fleet().map(fleet::Fleet::status), switch.status());
        Self { fleet, status, snapshot: switch.snapshot() }
    }

    fn port(&self, name: &str) -> Value {
        match self.snapshot.ports().contains_key(name) {
            true => status::port(name, &self.status, &self.snapshot),
            false => json!({ "state": "deleted" }),
        }
    }

    fn has_problems_of(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| it.fleet.iter().flat_map(fleet::Status::problems));
        self.status.problems().eq(other.status.problems()) && ours.eq(theirs)
    }

    fn problems(&self) -> BTreeSet<String> {
        status::problems(&self.status, self.fleet.as_ref()).collect()
    }
}

/// Starts from the present, and gives what goes on until flowsnap stops.
pub(super) fn observe(daemon: Arc<Daemon>) -> impl Future<Output = ()> {
    let (mut statuses, mut before) = (daemon.switch.subscribe(), Moment::now(&daemon.switch));
    let mut uninstalled = Uninstalled { timed: before.snapshot.version(), writes: VecDeque::new() };
    async move {
        loop {
            let next_revision = async {
                match daemon.switch.fleet().zip(before.fleet.as_ref()) {
                    Some((fleet, seen)) => fleet.reached(seen.revision() + 1).await,
                    None => pending().await,
                }
            };
            let is_running = tokio::select! {
                status = statuses.next() => status.is_some(),
                snapshot = daemon.switch.snapshot_after(before.snapshot.version()) => snapshot.is_some(),
                () = next_revision => true,
            };
            if !is_running {
                return;
            }
            let now = Moment::now(&daemon.switch);
            uninstalled.follow(&now, &daemon);
            if daemon.events.has_listeners() {
                announce(&before, &now, &daemon).await;
            }
            before = now;
            // A busy writer has always a newer snapshot, and requests need this thread too.
            tokio::task::yield_now().await;
        }
    }
}

/// `installed` comes last, so whoever sees it has heard what that version did to the ports.
async fn announce(before: &Moment, now: &Moment, daemon: &Daemon) {
    let events = &daemon.events;
    if now.snapshot.version() != before.snapshot.version() {
        events.announce("version", &json!({ "version": now.snapshot.version().get() }));
    }
    if now.status.outage() != before.status.outage() {
        let outage = now.status.outage().map(ToString::to_string);
        events.announce("switch", &json!({ "connected": outage.is_none(), "outage": outage }));
    }
    for repair in now.status.repairs_since(&before.status) {
        events.announce("repair", &json!({ "repair": repair.what(), "repairs": repair.number() }));
    }
    if !now.has_problems_of(before) {
        let (old, new) = (before.problems(), now.problems());
        for problem in old.difference(&new).chain(new.difference(&old)) {
            let data = json!({ "problem": problem, "present": new.contains(problem) });
            events.announce("problem", &data);
        }
    }
    announce_ports(before, now, daemon).await;
    if let Some(version) = now.status.installed_version()
        && Some(version) != before.status.installed_version()
    {
        events.announce("installed", &json!({ "version": version.get() }));
    }
}

async fn announce_ports(before: &Moment, now: &Moment, daemon: &Daemon) {
    let mut ports = BTreeSet::from_iter(now.status.ports_changed_since(&before.status));
    ports.extend(ports_that_differ(&before.snapshot, &now.snapshot));
    // An outage is also the reason of the ports that the connector has not seen yet.
    if now.status.outage() != before.status.outage() {
        ports.extend(now.snapshot.ports().keys().cloned());
    }
    daemon.metrics.port_checks.inc_by(ports.len() as u64);
    for name in ports {
        let mut port = now.port(&name);
        if port != before.port(&name) {
            port["port"] = name.as_str().into();
            daemon.events.announce("port", &port);
        }
        // So that a flood of events holds up no request, and listeners can keep up with it.
        tokio::task::coop::consume_budget().await;
    }
}

/// The changes that are stored and not installed yet.
struct Uninstalled {
    /// The last version whose install has been timed.
    timed: Version,
    /// The last version of each write, and when it was seen.
    writes: VecDeque<(Version, Instant)>,
}

impl Uninstalled {
    fn follow(&mut self, now: &Moment, daemon: &Daemon) {
        let (stored, is_full) = (now.snapshot.version(), self.writes.len() >= MOST_WRITES_TIMED);
        match self.writes.back_mut() {
            Some((last, _)) if is_full || *last == stored => *last = stored,
            None if self.timed == stored => {}
            _ => self.writes.push_back((stored, Instant::now())),
        }
        let installed = now.status.installed_version().unwrap_or_default();
        while self.timed < installed
            && let Some(&(last, stored_at)) = self.writes.front()
        {
            daemon.metrics.time_install(stored_at.elapsed());
            self.timed = Version::new(self.timed.get() + 1);
            self.writes.pop_front_if(|_| self.timed == last);
        }
    }
}
