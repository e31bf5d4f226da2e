//! `/v1/ports/NAME/counters` and `/v1/groups/NAME/hits`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use flowsnap::watch::{Drops, Usage};
use flowsnap::{Flowsnap, Kind, SwitchError, Version};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::objects::{Segments, segments};
use super::ticket::Ticket;
use super::{Answer, Refusal, Shared};
use crate::daemon::Daemon;

/// A reading serves all requests for so many times as long as it took, which bounds the share of the
/// switch's time that readers get. With few ports that is no time to speak of.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(1);
/// Shorter than a scraper's limit.
const PATIENCE: Duration = Duration::from_secs(5);

/// The switch's counts, as they were last read. They are read for all ports at once.
#[derive(Default)]
pub(in crate::daemon) struct Readings(Mutex<Option<Reading>>);

struct Reading {
    usage: Result<Arc<Usage>, SwitchError>,
    installed: Option<Version>,
    good_until: Instant,
}

impl Readings {
    async fn fresh(&self, switch: &Flowsnap) -> Result<Arc<Usage>, SwitchError> {
        let mut last = self.0.lock().await;
        let (start, installed) = (Instant::now(), switch.status().installed_version());
        if let Some(reading) =
            last.as_ref().filter(|it| start < it.good_until && it.installed == installed)
        {
            return reading.usage.clone();
        }
        let usage = switch.usage().await.map(Arc::new);
        let good_until = Instant::now() + (start.elapsed() * REST_FACTOR).min(LONGEST_REST);
        last.insert(Reading { usage, installed, good_until }).usage.clone()
    }
}

pub(super) async fn read(daemon: &Daemon) -> Answer<Arc<Usage>> {
    Ticket::current().take_turn().await?;
    match tokio::time::timeout(PATIENCE, daemon.readings.fresh(&daemon.switch)).await {
        Ok(usage) => usage.map_err(|error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error)),
        Err(_) => {
            let cause = format!("the switch has not given its counters in {PATIENCE:?}");
            Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, cause))
        }
    }
}

pub(super) async fn counters(State(daemon): Shared, path: Segments<String>) -> Answer {
    let (name, snapshot) = (segments(path)?, daemon.switch.snapshot());
    let port =
        snapshot.ports().get(name.as_str()).ok_or_else(|| Refusal::missing(Kind::Port, &name))?;
    let uncounted = |cause: &str, help: &str| {
        Refusal::new(StatusCode::NOT_FOUND, format!("port `{name}` has no counters: {cause}"))
            .help(help)
    };
    if port.network().is_none() {
        return Err(uncounted(
            "it is on no network",
            "ask `ovs-ofctl dump-ports` about a plain port",
        ));
    } else if !snapshot.is_local(port) {
        return Err(uncounted("it is on another host", "ask the daemon of that host"));
    }
    // A port whose device has not come yet has counted nothing.
    let counters = read(&daemon).await?.port(&name).copied().unwrap_or_default();
    Ok(super::json(json!({
        "sent_packets": counters.sent_packets,
        "sent_bytes": counters.sent_bytes,
        "received_packets": counters.received_packets,
        "received_bytes": counters.received_bytes,
        "dropped": Value::from_iter(by_cause(counters.dropped)),
    })))
}

pub(in crate::daemon) fn by_cause(drops: Drops) -> [(&'static str, u64); 4] {
    [
        ("spoofed", drops.spoofed),
        ("egress_rules", drops.egress_rules),
        ("ingress_rules", drops.ingress_rules),
        ("limits", drops.limits),
    ]
}

pub(super) async fn hits(State(daemon): Shared, path: Segments<String>) -> Answer {
    let (name, snapshot) = (segments(path)?, daemon.switch.snapshot());
    let group =
        snapshot.groups().get(name.as_str()).ok_or_else(|| Refusal::missing(Kind::Group, &name))?;
    let usage = read(&daemon).await?;
    // The switch may not have the newest rules yet.
    let counted = HashMap::<_, _>::from_iter(usage.hits(&name).iter().map(|it| (&it.name, it)));
    let rules = group.rules().iter().filter_map(|rule| rule.name()).map(|name| {
        let (packets, bytes) = counted.get(name).map_or((0, 0), |it| (it.packets, it.bytes));
        json!({ "name": name.as_str(), "packets": packets, "bytes": bytes })
    });
    Ok(super::json(json!({ "rules": Value::from_iter(rules) })))
}
