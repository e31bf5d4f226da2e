//! The HTTP API: its routes, and what they have in common.

mod answers;
mod body;
mod change;
mod distinct_keys;
mod documents;
mod events;
mod objects;
pub(super) mod openapi;
mod patch;
mod refusal;
mod routes;
mod scope;
pub(super) mod status;
mod ticket;
mod trace;
pub(super) mod usage;
mod wait;

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flowsnap::Version;

pub(super) use self::answers::SharedAnswer;
use self::refusal::Refusal;
use self::ticket::offload;
use super::Daemon;

type Shared = State<Arc<Daemon>>;
type Answer<T = Response> = Result<T, Refusal>;

pub(super) fn router(daemon: Arc<Daemon>) -> Router {
    routes::all()
        .fold(Router::new(), |router, route| router.route(route.path, route.handler))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::from_fn_with_state(daemon.clone(), ticket::issue))
        .layer(middleware::map_request_with_state(daemon.clone(), body::take_in))
        .layer(middleware::from_fn_with_state(daemon.clone(), record))
        .with_state(daemon)
}

pub(super) fn metrics_only(daemon: Arc<Daemon>) -> Router {
    Router::new()
        .route("/metrics", get(status::metrics))
        .layer(middleware::from_fn_with_state(daemon.clone(), ticket::issue))
        .with_state(daemon)
}

async fn no_route(uri: Uri) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, format!("there is no route {:.200}", uri.path()))
        .help(format!("the routes are {}", routes::listed()))
}

async fn no_method(method: Method, uri: Uri) -> Refusal {
    let cause = format!("{:.200} does not take {method}", uri.path());
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, cause).help("the Allow header says what it takes")
}

async fn record(State(daemon): Shared, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    let code = response.status().as_u16();
    daemon.metrics.count_request(route.as_ref().map_or("none", MatchedPath::as_str), code);
    tracing::debug!(%method, %uri, code, "answered");
    response
}

fn json(body: impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string() + "\n").into_response()
}

/// An answer whose `ETag` can go into a later `If-Match`.
fn json_at(version: Version, body: impl ToString) -> Response {
    ([(header::ETAG, format!("\"{version}\""))], json(body)).into_response()
}
