//! Prometheus metrics, and the TCP listener that serves nothing else.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use flowsnap::watch::Usage;
use flowsnap::{Flowsnap, Stats, Version, fleet};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Daemon;
use super::api::usage::by_cause;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Anyone may reach the TCP port, and must not use up the descriptors that the switch needs.
const MOST_SCRAPERS: usize = 16;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);

/// What the daemon measures itself. The library's figures are read at each scrape.
pub(super) struct Metrics {
    requests: Family<[(&'static str, String); 2], Counter>,
    store_writes: Histogram,
    installs: Histogram,
    /// Ports that were looked at to find events.
    pub(super) port_checks: Counter,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.000_25, 2.0, 18));
        Self {
            requests: Family::default(),
            store_writes: seconds(),
            installs: seconds(),
            port_checks: Counter::default(),
        }
    }

    pub(super) fn store_writes(&self) -> Histogram {
        self.store_writes.clone()
    }

    /// `route` is one of the router's own patterns, so that no client's text becomes a label.
    pub(super) fn count_request(&self, route: &str, code: u16) {
        self.requests.get_or_create(&[("route", route.into()), ("code", code.to_string())]).inc();
    }

    pub(super) fn time_install(&self, time: Duration) {
        self.installs.observe(time.as_secs_f64());
    }

    pub(super) fn render(
        &self,
        daemon: &Daemon,
        usage: Option<&Usage>,
    ) -> Result<String, fmt::Error> {
        let (mut registry, switch) = (Registry::with_prefix("flowsnap"), &daemon.switch);
        register_clients(&mut registry, daemon);
        register_state(&mut registry, switch);
        register_work(&mut registry, switch.stats());
        if let Some(fleet) = switch.fleet() {
            register_fleet(&mut registry, &fleet.status());
        }
        usage.into_iter().for_each(|usage| register_usage(&mut registry, usage));
        registry.register("requests", "Requests answered", self.requests.clone());
        let help = "Durable writes, one for each batch of changes";
        registry.register("store_write_seconds", help, self.store_writes.clone());
        let help = "From stored to installed, for each change";
        registry.register("install_seconds", help, self.installs.clone());
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    }
}

fn register_clients(registry: &mut Registry, daemon: &Daemon) {
    let Daemon { connections, room, limits, metrics, .. } = daemon;
    for (name, help, value) in [
        ("connections", "Connections to the API", connections.open()),
        ("max_connections", "How many there may be", limits.connections),
        ("waits", "Open waits and event streams", room.waits.taken() + room.install_waits.taken()),
    ] {
        registry.register(name, help, ConstGauge::new(value as u64));
    }
    let help = "Connections of idle or slow clients that were closed to make room";
    registry.register("evictions", help, connections.evictions.clone());
    let help = "Ports that were looked at to find events";
    registry.register("event_port_checks", help, metrics.port_checks.clone());
}

fn register_state(registry: &mut Registry, switch: &Flowsnap) {
    let (status, snapshot) = (switch.status(), switch.snapshot());
    let installed = status.installed_version().map_or(0, Version::get);
    for (name, help, value) in [
        ("version", "The configuration's version", snapshot.version().get()),
        ("installed_version", "The newest version that the switch has confirmed", installed),
        ("connected", "Whether the switch is connected", status.is_connected().into()),
        ("flows", "Flows that the switch has confirmed", status.flows() as u64),
        (
            "problems",
            "Refusals of the switch, and limits that are passed",
            status.problems().count() as u64,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let ports = Family::<[(&str, &str); 1], Gauge>::default();
    for state in ["active", "pending", "failed", "remote"] {
        ports.get_or_create(&[("state", state)]).set(0);
    }
    for (_, state) in status.ports() {
        ports.get_or_create(&[("state", state.name())]).inc();
    }
    registry.register("ports", "Ports in each state", ports);
}

fn register_fleet(registry: &mut Registry, fleet: &fleet::Status) {
    let installed = fleet.installed_revision();
    let following = fleet.is_connected() && fleet.halted().is_none();
    for (name, help, value) in [
        ("etcd_following", "Whether changes in etcd arrive and are acted on", following.into()),
        ("etcd_revision", "The newest revision that has been acted on", fleet.revision()),
        ("etcd_installed_revision", "The newest revision that the switch has confirmed", installed),
        ("etcd_problems", "Keys that are not acted on", fleet.problems().len() as i64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}

fn register_work(registry: &mut Registry, Stats { engine, ovs, .. }: Stats) {
    for (name, help, value) in [
        ("transactions", "Changes that took effect", engine.transactions),
        ("refused", "Changes that were invalid or could not be stored", engine.refused),
        ("snapshots", "Batches of changes that were published", engine.snapshots),
        ("flow_mods", "Flows added, replaced or deleted", ovs.flow_mods),
        ("bundles", "Bundles that the switch committed", ovs.bundles),
        ("ovsdb_transactions", "Writes to the switch's database", ovs.ovsdb_transactions),
        ("dumps", "Flow tables read back from the switch", ovs.dumps),
        ("repairs", "Times that something changed by others was put back", ovs.repairs),
        ("disconnections", "Connections to the switch that were lost", ovs.disconnections),
        ("wait_checks", "Times that a wait looked at the switch's status", ovs.wait_checks),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
}

/// Names have no character that a label would need to escape.
fn register_usage(registry: &mut Registry, usage: &Usage) {
    let mut family = |name, help| {
        let family = Family::<Vec<(&str, String)>, Counter>::default();
        registry.register(name, help, family.clone());
        move |labels: &[(&'static str, &str)], count: u64| {
            let labels = Vec::from_iter(labels.iter().map(|&(key, value)| (key, value.to_owned())));
            family.get_or_create(&labels).inc_by(count);
        }
    };
    let sent_packets = family("port_sent_packets", "Frames that the guest has sent");
    let sent_bytes = family("port_sent_bytes", "Bytes that the guest has sent");
    let received_packets = family("port_received_packets", "Frames that the guest was given");
    let received_bytes = family("port_received_bytes", "Bytes that the guest was given");
    let dropped = family("port_dropped_packets", "Packets that were dropped at the port");
    let rule_packets = family("rule_packets", "Packets that a named rule has decided");
    let rule_bytes = family("rule_bytes", "Bytes that a named rule has decided");
    for (name, counters) in usage.ports() {
        let port = ("port", name.as_str());
        sent_packets(&[port], counters.sent_packets);
        sent_bytes(&[port], counters.sent_bytes);
        received_packets(&[port], counters.received_packets);
        received_bytes(&[port], counters.received_bytes);
        for (cause, packets) in by_cause(counters.dropped) {
            dropped(&[port, ("cause", cause)], packets);
        }
    }
    for (group, rules) in usage.groups() {
        for hits in rules {
            let labels = [("group", group.as_str()), ("rule", hits.name.as_str())];
            rule_packets(&labels, hits.packets);
            rule_bytes(&labels, hits.bytes);
        }
    }
}

pub(super) fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    bind().map_err(|error| {
        let cause = format!("cannot serve metrics on {address}: {error}");
        Failure::failed(Diagnostic::from(cause).help("give --metrics another address"))
    })
}

pub(super) async fn serve(mut listener: TcpListener, router: Router) {
    let seats = Arc::new(Semaphore::new(MOST_SCRAPERS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let (stream, _) = Listener::accept(&mut listener).await;
        let scrape = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            // A scraper that stalls or hangs up sees that for itself.
            _ = tokio::time::timeout(SCRAPE_LIMIT, scrape).await;
            drop(seat);
        });
    }
}
