//! The daemon: a [`Flowsnap`] whose changes come by HTTP, and are stored before they are answered.
//!
//! One thread serves every request, since a request only parses and then waits: the library's own
//! threads validate, store, compile and install. Work that grows with the input goes to
//! [`lanes`], so that a large document holds up no small change.

mod api;
pub(crate) mod client;
mod connections;
mod events;
mod lanes;
mod limits;
mod log;
mod metrics;
mod observer;
mod packet_log;
mod socket;
mod warnings;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowsnap::fleet::Etcd;
use flowsnap::ovs::Mode;
use flowsnap::state::Folder;
use flowsnap::{Builder, Config, Flowsnap, Name, StartError, SwitchError};
use flowsnap_host::fleet::etcd::Cluster;
use flowsnap_host::fleet::layout::Layout;
use sd_notify::NotifyState;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub(crate) use self::api::openapi::description as openapi;
use self::connections::Connections;
use self::events::Events;
use self::lanes::Room;
pub(crate) use self::limits::LimitFlags;
use self::limits::Limits;
pub(crate) use self::log::Level;
use self::metrics::Metrics;
use crate::failure::{Failure, Result};
use crate::input::Host;
use crate::output::Output;

/// After a signal, how long requests may go on waiting for the switch.
const GRACE: Duration = Duration::from_secs(5);
/// After that, how long a client may take to read its answer.
const LAST_CALL: Duration = Duration::from_secs(5);
const SIGXFSZ: SignalKind = SignalKind::from_raw(25);

/// What the daemon starts with.
pub(crate) struct Settings {
    pub(crate) state: PathBuf,
    pub(crate) socket: PathBuf,
    /// Open vSwitch's run directory; without one, the switch is the embedded one.
    pub(crate) ovs: Option<PathBuf>,
    pub(crate) host: Host,
    pub(crate) adopt: Vec<String>,
    pub(crate) zones: Option<RangeInclusive<u16>>,
    pub(crate) max_flows: usize,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) port_metrics: bool,
    pub(crate) log_level: Level,
    pub(crate) limits: LimitFlags,
    /// Set if the configuration comes from etcd.
    pub(crate) following: Option<Following>,
}

/// The etcd that the daemon follows.
#[derive(Clone)]
pub(crate) struct Following {
    etcd: Etcd,
    urls: String,
    layout: Layout,
}

impl Following {
    pub(crate) fn new(etcd: Etcd) -> Result<Self> {
        let cluster = Cluster::new(&etcd)?;
        Ok(Self { etcd, urls: cluster.urls(), layout: cluster.layout })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    /// No request is accepted any more.
    Draining,
    /// Nobody waits for the switch any more.
    Leaving,
}

/// What every request shares.
struct Daemon {
    switch: Flowsnap,
    following: Option<Following>,
    /// Open vSwitch's run directory; without one, the switch is the embedded one.
    ovs: Option<PathBuf>,
    metrics: Metrics,
    /// Whether `/metrics` has the counters of ports and rules.
    has_port_metrics: bool,
    readings: api::usage::Readings,
    phase: watch::Sender<Phase>,
    limits: Limits,
    max_flows: usize,
    connections: Connections,
    room: Room,
    events: Events,
    /// What `GET /v1/config` is answering.
    document: api::SharedAnswer,
    /// Held while the switch is searched for leftovers, which takes threads and descriptors.
    searching: tokio::sync::Mutex<()>,
}

/// Serves until a signal says to stop.
pub(crate) async fn serve(settings: &Settings, output: &mut Output) -> Result {
    log::start(settings.log_level);
    let mut stop = Box::pin(stop_signal()?);
    let folder = Folder::open(&settings.state)?;
    // Both are bound before the switch is touched, so a start that fails changes nothing.
    let (listener, _socket_file) = socket::listen(&settings.socket)?;
    let scrapes = settings.metrics.map(metrics::listen).transpose()?;
    let daemon = tokio::select! {
        started = Daemon::start(settings, folder) => Arc::new(started?),
        () = &mut stop => return Ok(()),
    };
    let metrics_address = scrapes.as_ref().and_then(|listener| listener.local_addr().ok());
    if let Some(listener) = scrapes {
        tokio::spawn(metrics::serve(listener, api::metrics_only(daemon.clone())));
    }
    daemon.announce(settings, metrics_address, output)?;

    tokio::spawn(observer::observe(daemon.clone()));
    tokio::spawn(packet_log::relay(&daemon));
    tokio::spawn(warnings::log(daemon.clone()));
    let server =
        tokio::spawn(connections::serve(daemon.clone(), listener, api::router(daemon.clone())));
    let outcome = tokio::select! {
        () = stop => Ok(()),
        () = log::follow(daemon.switch.subscribe()) => {
            Err(Failure::failed("flowsnap stopped on an internal error; start it again".to_owned()))
        }
    };
    daemon.drain(server).await;
    outcome
}

impl Daemon {
    async fn start(settings: &Settings, folder: Folder) -> Result<Self> {
        let (following, limits) =
            (settings.following.clone(), Limits::of_this_process(settings.limits));
        if let Some(config) = folder.config().filter(|it| !it.is_empty() && following.is_none()) {
            settings.host.check(config)?;
        }
        let metrics = Metrics::new();
        let writes = metrics.store_writes();
        let folder = folder.on_write(move |time| writes.observe(time.as_secs_f64()));
        let mut builder = Flowsnap::builder(Config::new()).state_in(folder).mode(Mode::Patient);
        builder = builder.max_flows(settings.max_flows);
        builder = following.iter().map(|it| it.etcd.clone()).fold(builder, Builder::etcd);
        builder = settings.adopt.iter().fold(builder, Builder::adopt);
        builder = settings.zones.clone().into_iter().fold(builder, Builder::zones);
        builder = settings.host.name.iter().fold(builder, Builder::host);
        let ovs = settings.ovs.clone();
        let builder = match &ovs {
            Some(run_dir) => builder.ovs(run_dir),
            None => builder.embedded(),
        };
        Ok(Self {
            switch: builder.start().await?,
            following,
            ovs,
            metrics,
            has_port_metrics: settings.port_metrics,
            readings: api::usage::Readings::default(),
            phase: watch::Sender::new(Phase::Serving),
            limits,
            max_flows: settings.max_flows,
            connections: Connections::new(limits.connections),
            room: Room::new(limits),
            events: Events::new(limits.backlog()),
            document: api::SharedAnswer::default(),
            searching: tokio::sync::Mutex::default(),
        })
    }

    fn target(&self) -> &'static str {
        if self.ovs.is_some() { "ovs" } else { "embedded" }
    }

    /// What flowsnap has made on the switch, if this daemon has never been told about any of it.
    async fn leftovers(&self) -> Vec<String> {
        let Some(run_dir) = self.ovs.as_ref().filter(|_| !self.switch.has_stored_config()) else {
            return Vec::new();
        };
        let _alone = self.searching.lock().await;
        if self.switch.has_stored_config() {
            return Vec::new();
        }
        match Flowsnap::builder(Config::new()).ovs(run_dir).plan().await {
            // Another request may have brought the first configuration meanwhile.
            Err(StartError::Switch(SwitchError::EmptyConfiguration { removals, .. }))
                if !self.switch.has_stored_config() =>
            {
                removals
            }
            _ => Vec::new(),
        }
    }

    fn announce(
        &self,
        settings: &Settings,
        metrics: Option<SocketAddr>,
        output: &mut Output,
    ) -> Result {
        let (snapshot, socket) = (self.switch.snapshot(), settings.socket.display().to_string());
        let version = snapshot.version().get();
        tracing::info!(
            socket,
            switch = self.target(),
            host = snapshot.host().map(Name::as_str),
            version,
            objects = snapshot.config().len(),
            max_connections = self.limits.connections,
            request_memory = self.limits.memory >> 20,
            metrics = metrics.map(tracing::field::display),
            "serving"
        );
        if !self.switch.has_stored_config() {
            tracing::info!("no configuration is stored yet, so the switch is left as it is");
        }
        if output.wants_json() {
            output.json(&json!({ "socket": socket, "version": version, "metrics": metrics }))?;
            output.flush()?;
        }
        log::tell_systemd(NotifyState::Ready);
        Ok(())
    }

    /// Lets the requests that were accepted get their answers.
    async fn drain(&self, mut server: impl Future + Unpin) {
        tracing::info!("stopping; the flows stay in place");
        log::tell_systemd(NotifyState::Stopping);
        for (phase, limit) in [(Phase::Draining, GRACE), (Phase::Leaving, LAST_CALL)] {
            self.phase.send_replace(phase);
            if tokio::time::timeout(limit, &mut server).await.is_ok() {
                return;
            }
        }
    }

    async fn reached(&self, phase: Phase) {
        // The sender is in `self`, so it cannot be gone.
        _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }
}

/// What these mutexes guard is whole between any two statements, so a panic spoils none.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Catches the signals now, and gives what waits for the first.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let catch = |kind| {
        signal(kind).map_err(|error| Failure::failed(format!("cannot catch signals: {error}")))
    };
    // Caught, a limit on file size fails the write as a full disk does, and ends no process.
    drop(catch(SIGXFSZ)?);
    let mut terminate = catch(SignalKind::terminate())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
