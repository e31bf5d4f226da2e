//! The API's connections, of which only so many are open at a time.
//!
//! No client is cut off while there is room, however idle or slow it is. When room runs out, those
//! that keep the daemon waiting lose their connections, and never one that waits for the daemon.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderValue, Request, header};
use axum::serve::Listener;
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::metrics::counter::Counter;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{Daemon, Phase, lock};

/// How long a client may keep the daemon waiting while another needs its connection.
const GRACE_FOR_A_SEAT: Duration = Duration::from_secs(1);
/// The same while another needs the memory of its large body or answer.
const GRACE_FOR_MEMORY: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// A request's line and headers must fit in this.
const BUFFER_BYTES: usize = 32 << 10;

/// One connection's place. A request that outlives its client keeps it.
pub(super) struct Seat {
    /// Since when the daemon has waited for the client to send or to read, if it does.
    clients_move: Mutex<Option<Instant>>,
    burdens: AtomicUsize,
    close: Notify,
    _permit: OwnedSemaphorePermit,
}

impl Seat {
    pub(super) fn await_client(&self) {
        *lock(&self.clients_move) = Some(Instant::now());
    }

    pub(super) fn await_daemon(&self) {
        *lock(&self.clients_move) = None;
    }

    /// Notes that the connection holds much memory, until the result is dropped.
    pub(super) fn burden(self: &Arc<Self>) -> Burden {
        self.burdens.fetch_add(1, Relaxed);
        Burden(self.clone())
    }

    fn stalled_for(&self) -> Duration {
        lock(&self.clients_move).map_or(Duration::ZERO, |since| since.elapsed())
    }
}

pub(super) struct Burden(Arc<Seat>);

impl Drop for Burden {
    fn drop(&mut self) {
        self.0.burdens.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Connections {
    limit: usize,
    free: Arc<Semaphore>,
    seats: Mutex<HashMap<u64, Arc<Seat>>>,
    /// Those that were closed to make room.
    pub(super) evictions: Counter,
}

impl Connections {
    pub(super) fn new(limit: usize) -> Self {
        let free = Arc::new(Semaphore::new(limit));
        Self { limit, free, seats: Mutex::default(), evictions: Counter::default() }
    }

    pub(super) fn open(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    /// Closes the connections whose slow clients hold much memory. Returns whether there were any.
    pub(super) fn evict_hoarders(&self) -> bool {
        let hoards =
            |seat: &Seat| seat.burdens.load(Relaxed) > 0 && seat.stalled_for() >= GRACE_FOR_MEMORY;
        let mut seats = lock(&self.seats);
        let hoarders = Vec::from_iter(seats.extract_if(|_, seat| hoards(seat)));
        hoarders.iter().for_each(|(_, seat)| self.evict(seat));
        !hoarders.is_empty()
    }

    fn evict_slowest(&self) {
        let mut seats = lock(&self.seats);
        let slowest = seats.iter().map(|(&id, seat)| (seat.stalled_for(), id)).max();
        if let Some((_, id)) = slowest.filter(|(time, _)| *time >= GRACE_FOR_A_SEAT) {
            seats.remove(&id).inspect(|seat| self.evict(seat));
        }
    }

    fn evict(&self, seat: &Seat) {
        self.evictions.inc();
        seat.close.notify_one();
    }

    /// Waits for a free seat, and makes one if it can. Newer clients wait in the socket's backlog.
    async fn seat(&self, id: u64) -> Arc<Seat> {
        let permit = loop {
            if self.open() == self.limit {
                self.evict_slowest();
            }
            let freed = tokio::time::timeout(LOOK_AGAIN, self.free.clone().acquire_owned());
            if let Ok(Ok(permit)) = freed.await {
                break permit;
            }
        };
        let seat = Arc::new(Seat {
            clients_move: Mutex::new(Some(Instant::now())),
            burdens: AtomicUsize::new(0),
            close: Notify::new(),
            _permit: permit,
        });
        lock(&self.seats).insert(id, seat.clone());
        seat
    }
}

/// Serves until the daemon drains, and then until every request has had its answer.
pub(super) async fn serve(daemon: Arc<Daemon>, mut listener: UnixListener, router: Router) {
    let connections = &daemon.connections;
    let accept = async {
        for id in 0.. {
            // It retries on every error, so it has none to give.
            let (stream, _) = Listener::accept(&mut listener).await;
            let (seat, daemon, router) =
                (connections.seat(id).await, daemon.clone(), router.clone());
            tokio::spawn(async move {
                converse(&daemon, stream, &seat, router).await;
                lock(&daemon.connections.seats).remove(&id);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = daemon.reached(Phase::Draining) => {}
    }
    drop(listener);
    _ = connections.free.acquire_many(connections.limit as u32).await;
}

async fn converse(daemon: &Daemon, stream: UnixStream, seat: &Arc<Seat>, router: Router) {
    let (router, connections) = (TowerToHyperService::new(router), &daemon.connections);
    let service = service_fn(|mut request: Request<Incoming>| {
        seat.await_client();
        request.extensions_mut().insert(seat.clone());
        router.call(request).map_ok(|mut response| {
            // Or clients that ask again and again would never let another in.
            if connections.open() == connections.limit {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut http = http1::Builder::new();
    // Written from where it is, so that an answer's memory counts until the client has taken it.
    http.writev(true).max_buf_size(BUFFER_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    // A client that breaks its connection sees that for itself.
    tokio::select! {
        biased;
        () = seat.close.notified() => {}
        _ = &mut connection => {}
        () = daemon.reached(Phase::Draining) => {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}
