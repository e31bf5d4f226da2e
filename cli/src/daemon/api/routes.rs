//! Every route, with its description. The router and the OpenAPI document are both made from this list.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};

use super::openapi::{self, Operation};
use super::{documents, events, objects, status, trace, usage};
use crate::daemon::{Daemon, metrics};

pub(super) struct Route {
    pub(super) method: &'static str,
    pub(super) path: &'static str,
    pub(super) handler: MethodRouter<Arc<Daemon>>,
    pub(super) operation: Operation,
}

const GET: (&str, MethodFilter) = ("get", MethodFilter::GET);
const PUT: (&str, MethodFilter) = ("put", MethodFilter::PUT);
const POST: (&str, MethodFilter) = ("post", MethodFilter::POST);
const PATCH: (&str, MethodFilter) = ("patch", MethodFilter::PATCH);
const DELETE: (&str, MethodFilter) = ("delete", MethodFilter::DELETE);

fn route<T: 'static>(
    (method, filter): (&'static str, MethodFilter),
    path: &'static str,
    handler: impl Handler<T, Arc<Daemon>>,
    operation: Operation,
) -> Route {
    Route { method, path, handler: on(filter, handler), operation }
}

pub(super) fn all() -> impl Iterator<Item = Route> {
    [of_the_configuration(), of_objects(), of_the_daemon()].into_iter().flatten()
}

fn of_the_configuration() -> Vec<Route> {
    let get = Operation::read("get_config", "Read the whole configuration", "Config");
    let put = Operation::change("put_config", "Replace the configuration, or one owner's objects");
    let put = put.body("Config").or_toml().with(&["owner", "skip_claims"]);
    let patch = Operation::change("patch_config", "Apply a JSON merge patch, as one transaction");
    vec![
        route(GET, "/v1/config", documents::get, get.waiting().tagged()),
        route(PUT, "/v1/config", documents::put, put),
        route(PATCH, "/v1/config", documents::patch, patch.body("Patch")),
    ]
}

/// A path with `{kind}` is described once for each kind.
fn of_objects() -> Vec<Route> {
    let list = Operation::read("list_{kind}", "List `{kind}` by name", "{Object}List");
    let get = Operation::read("get_{object}", "Read one of `{kind}`", "{Object}");
    let put = Operation::change("put_{object}", "Add or replace one of `{kind}`");
    let delete = Operation::change("delete_{object}", "Delete one of `{kind}`");
    let edit = Operation::change("edit_addresses", "Add and remove some addresses of a set");
    let caller = Operation::read("get_caller", "Find the port that calls a service", "Caller");
    let counters = Operation::read("get_counters", "Read a port's counters", "Counters");
    let hits = Operation::read("get_hits", "Read the hits of a group's named rules", "Hits");
    vec![
        route(GET, "/v1/{kind}", objects::list, list.waiting().tagged().with(&["label"])),
        route(GET, "/v1/{kind}/{name}", objects::get, get.waiting().tagged()),
        route(PUT, "/v1/{kind}/{name}", objects::put, put.body("{Object}")),
        route(DELETE, "/v1/{kind}/{name}", objects::delete, delete),
        route(
            POST,
            "/v1/address_sets/{name}/addresses",
            objects::edit_addresses,
            edit.body("AddressEdit"),
        ),
        route(GET, "/v1/services/{name}/callers/{address}", objects::caller, caller.tagged()),
        route(GET, "/v1/ports/{name}/counters", usage::counters, counters),
        route(GET, "/v1/groups/{name}/hits", usage::hits, hits),
    ]
}

fn of_the_daemon() -> Vec<Route> {
    let trace = Operation::read("trace", "Explain what becomes of a packet", "Trace");
    let status = Operation::read("get_status", "Show what the switch has confirmed", "Status");
    let events = Operation::text("get_events", "Follow server-sent events", "text/event-stream");
    let openapi = Operation::read("get_openapi", "Read this description", "OpenApi");
    let metrics =
        Operation::text("get_metrics", "Read the Prometheus metrics", metrics::CONTENT_TYPE);
    vec![
        route(POST, "/v1/trace", trace::trace, trace.body("TraceQuestion").waiting().tagged()),
        route(GET, "/v1/status", status::status, status.waiting()),
        route(GET, "/v1/events", events::events, events),
        route(GET, "/v1/openapi.json", openapi::serve, openapi),
        route(GET, "/metrics", status::metrics, metrics),
    ]
}

/// The paths, for a message.
pub(super) fn listed() -> String {
    let mut paths = Vec::from_iter(all().map(|route| route.path));
    paths.dedup();
    paths.join(", ")
}
