//! `/v1/events`: what happens from now on, as server-sent events.

use std::convert::Infallible;
use std::future::ready;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Uri, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};

use super::wait::no_place;
use super::{Answer, Refusal, Shared};
use crate::daemon::Phase;

/// Some clients show nothing of an answer until its body starts.
const GREETING: &str = ": listening\n\n";

pub(super) async fn events(State(daemon): Shared, uri: Uri) -> Answer {
    if let Some(key) = uri.query().and_then(|it| it.split(['=', '&']).find(|key| !key.is_empty())) {
        return Err(Refusal::bad(format!("{key:.140}"), format!("unknown parameter `{key:.140}`"))
            .help("/v1/events takes none"));
    }
    let place = daemon.room.waits.try_take(1).ok_or_else(|| no_place(&daemon))?;
    let listening = (daemon.events.listen(), place);
    let events = stream::unfold(listening, async |(mut listener, place)| {
        Some((listener.next().await?, (listener, place)))
    });
    let events = stream::once(ready(GREETING.to_owned()))
        .chain(events)
        .take_until(async move { daemon.reached(Phase::Draining).await });
    let headers =
        [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response())
}
