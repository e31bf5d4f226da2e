//! `/v1/status` and `/metrics`: what the daemon has, and what the switch has confirmed.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use flowsnap::{BfdState, BfdStatus, Name, PortCause, PortState, Snapshot, Status, Version, fleet};
use serde_json::{Map, Value, json};

use super::wait::Parameters;
use super::{Answer, Refusal, Shared, offload, usage};
use crate::daemon::{Daemon, metrics};

pub(super) async fn status(State(daemon): Shared, parameters: Parameters) -> Answer {
    parameters.catch_up(&daemon).await?;
    offload(move || Ok(super::json(describe(&daemon)))).await
}

pub(super) async fn metrics(State(daemon): Shared) -> Answer {
    // While the switch is away, the other metrics matter all the more.
    let usage = if daemon.has_port_metrics { usage::read(&daemon).await.ok() } else { None };
    offload(move || match daemon.metrics.render(&daemon, usage.as_deref()) {
        Ok(page) => Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page).into_response()),
        Err(error) => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
    })
    .await
}

fn describe(daemon: &Daemon) -> Value {
    // In this order, so that what is installed is never the newer one.
    let fleet = daemon.switch.fleet().map(fleet::Fleet::status);
    let (status, snapshot) = (daemon.switch.status(), daemon.switch.snapshot());
    let stats = daemon.switch.stats();
    let mut description = json!({
        "target": daemon.target(),
        "host": snapshot.host().map(Name::as_str),
        "version": snapshot.version().get(),
        "installed_version": status.installed_version().map_or(0, Version::get),
        "connected": status.is_connected(),
        "outage": status.outage().map(ToString::to_string),
        "problems": Vec::from_iter(problems(&status, fleet.as_ref())),
        "warnings": Vec::from_iter(snapshot.config().warnings().iter().map(ToString::to_string)),
        "flows": status.flows(),
        "max_flows": daemon.max_flows,
        "flow_mods": stats.ovs.flow_mods,
        "bundles": stats.ovs.bundles,
        "ovsdb_transactions": stats.ovs.ovsdb_transactions,
        "repairs": stats.ovs.repairs,
        "transactions": stats.engine.transactions,
        "store_writes": stats.engine.snapshots,
    });
    let ports =
        snapshot.ports().keys().map(|name| (name.to_string(), port(name, &status, &snapshot)));
    description["ports"] = Map::from_iter(ports).into();
    if let (Some(following), Some(fleet)) = (&daemon.following, fleet) {
        add_fleet(&mut description, &following.urls, &fleet);
    }
    description
}

fn add_fleet(description: &mut Value, urls: &str, fleet: &fleet::Status) {
    let problems = fleet.problems().map(|it| json!({ "key": it.key, "error": it.error }));
    description["etcd"] = json!({
        "urls": urls,
        "connected": fleet.is_connected(),
        "outage": fleet.outage(),
        "halted": fleet.halted(),
        "revision": fleet.revision(),
        "installed_revision": fleet.installed_revision(),
        "problems": Vec::from_iter(problems),
    });
}

/// The switch's problems, and then the keys in etcd that are not acted on.
pub(in crate::daemon) fn problems(
    status: &Status,
    fleet: Option<&fleet::Status>,
) -> impl Iterator<Item = String> {
    let keys = fleet.into_iter().flat_map(fleet::Status::problems);
    let keys = keys.map(|it| format!("{}: {}", it.key.escape_debug(), it.error));
    status.problems().map(ToString::to_string).chain(keys)
}

/// One port, as the status and the events show it.
pub(in crate::daemon) fn port(name: &str, status: &Status, snapshot: &Snapshot) -> Value {
    let unseen = || match (snapshot.ports().get(name), status.outage()) {
        (Some(port), _) if !snapshot.is_local(port) => (PortState::Remote, None),
        (_, Some(outage)) => {
            (PortState::Pending(outage.to_string().into()), Some(PortCause::SwitchAway))
        }
        _ => (
            PortState::Pending("it has not reached the switch yet".into()),
            Some(PortCause::Installing),
        ),
    };
    let (state, cause) = status.port(name).map_or_else(unseen, |it| (it, status.port_cause(name)));
    let mut port = json!({
        "state": state.name(),
        "reason": state.reason(),
        "cause": cause.map(PortCause::name),
        "link": status.is_link_up(name).map(|is_up| if is_up { "up" } else { "down" }),
    });
    if let Some(link) = snapshot.link(name) {
        port["ofport"] = link.number().map(|number| number.get()).into();
        if let Some(session) = &link.bfd {
            port["bfd"] = bfd(session);
        }
    }
    port
}

fn bfd(session: &BfdStatus) -> Value {
    let state = match session.state {
        BfdState::AdminDown => "admin_down",
        BfdState::Down => "down",
        BfdState::Init => "init",
        BfdState::Up => "up",
    };
    json!({ "state": state, "forwarding": session.forwarding, "diagnostic": *session.diagnostic })
}
