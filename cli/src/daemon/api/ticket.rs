//! What a request holds of the daemon's [`Room`](crate::daemon::lanes::Room).
//!
//! A request runs to its end on a task of its own, even if its client goes: a change may be with the
//! writer by then, and its memory must go on counting. Only waiting is given up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::IntoResponse;
use hyper::body::Body as _;
use tokio::sync::watch;

use super::{Answer, Refusal, Shared, answers};
use crate::daemon::connections::{Burden, Seat};
use crate::daemon::lanes::{Lane, Pool, Share, Work};
use crate::daemon::limits::SMALL_BYTES;
use crate::daemon::{Daemon, lock};

/// How long the memory of a connection that was closed may take to come back.
const RETURN_TIME: Duration = Duration::from_secs(1);

tokio::task_local! {
    static TICKET: Arc<Ticket>;
}

pub(super) struct Ticket {
    pub(super) daemon: Arc<Daemon>,
    /// A scraper on the TCP port has none.
    seat: Option<Arc<Seat>>,
    work: Work,
    /// Closes when the client has gone.
    client: watch::Receiver<()>,
    body: Mutex<Option<Arc<Share>>>,
    /// Whether it counts among the waits. Those may all end at once, and none is refused then.
    is_a_wait: AtomicBool,
    /// Its place in its lane's queue, and its turn.
    turn: Mutex<Option<[Share; 2]>>,
}

/// Gives the request, whose body has arrived, a ticket and a task.
pub(super) async fn issue(State(daemon): Shared, mut request: Request, next: Next) -> Answer {
    let (_client_is_here, client) = watch::channel(());
    let seat = request.extensions_mut().remove::<Arc<Seat>>();
    let body = Mutex::new(request.extensions_mut().remove::<Arc<Share>>());
    let ticket = Ticket {
        daemon,
        seat,
        work: work_of(&request),
        client,
        body,
        is_a_wait: false.into(),
        turn: None.into(),
    };
    let ticket = Arc::new(ticket);
    let answering = TICKET.scope(ticket.clone(), async move {
        ticket.seat.iter().for_each(|seat| seat.await_daemon());
        let response = answers::account_for(next.run(request).await).await.into_response();
        // A stream waits for the daemon's events.
        if response.body().size_hint().exact().is_some() {
            ticket.seat.iter().for_each(|seat| seat.await_client());
        }
        response
    });
    Ok(tokio::spawn(answering).await?)
}

fn work_of(request: &Request) -> Work {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    match (request.method(), route) {
        (&Method::GET | &Method::HEAD, "/v1/status" | "/metrics") => Work::Health,
        (&Method::GET | &Method::HEAD, "/v1/config" | "/v1/{kind}") => Work::Listing,
        (&Method::GET | &Method::HEAD, _) => Work::Lookup,
        _ if request.body().size_hint().lower() > SMALL_BYTES as u64 => Work::LargeChange,
        (&Method::PUT, "/v1/config") => Work::LargeChange,
        (_, "/v1/trace") => Work::Lookup,
        _ => Work::SmallChange,
    }
}

/// Runs work that grows with its input, off the thread that serves every request.
pub(super) async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Answer<T> + Send + 'static,
) -> Answer<T> {
    let ticket = Ticket::current();
    ticket.take_turn().await?;
    let outcome = ticket.lane().run(work).await;
    outcome.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// Takes memory from `pool`, if need be from clients that have been slow with theirs.
pub(super) async fn take_memory(daemon: &Daemon, pool: &Pool, kib: usize) -> Option<Share> {
    match pool.try_take(kib) {
        None if daemon.connections.evict_hoarders() => {
            tokio::time::timeout(RETURN_TIME, pool.take(kib)).await.ok()?
        }
        share => share,
    }
}

impl Ticket {
    /// The ticket of the request that this task serves.
    pub(super) fn current() -> Arc<Self> {
        TICKET.get()
    }

    pub(super) fn lane(&self) -> &Lane {
        self.daemon.room.lane(self.work)
    }

    pub(super) fn burden(&self) -> Option<Burden> {
        self.seat.as_ref().map(Seat::burden)
    }

    /// Waits for the request's turn, which lasts until it ends or [steps aside](Self::step_aside).
    pub(super) async fn take_turn(&self) -> Answer<()> {
        if lock(&self.turn).is_some() {
            return Ok(());
        }
        let Lane { queue, turns, .. } = self.lane();
        let place = queue.try_take((!self.is_a_wait.load(Relaxed)).into()).ok_or_else(|| {
            Refusal::too_many(format!("{} such reads are under way already", queue.size()))
        })?;
        let turn = tokio::select! {
            biased;
            turn = turns.take(1) => turn,
            () = self.client_gone() => None,
        };
        *lock(&self.turn) = Some([place, turn.ok_or_else(Refusal::abandoned)?]);
        Ok(())
    }

    /// Lets the lane go on while the request waits, which it does in a place of its own or not at all.
    pub(super) fn step_aside(&self, has_place: bool) {
        self.is_a_wait.store(has_place, Relaxed);
        lock(&self.turn).take();
    }

    /// Notes that nothing that was made from the body is the request's any more.
    pub(super) fn forget_body(&self) {
        lock(&self.body).take();
    }

    pub(super) async fn client_gone(&self) {
        // Nothing is ever sent.
        _ = self.client.clone().changed().await;
    }
}
