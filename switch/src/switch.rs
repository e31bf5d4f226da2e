//! The embedded switch, and the state that its threads share.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Map, Version};
use flowsnap_flow::OfPort;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::conntrack::Conntrack;
use crate::macs::Macs;
use crate::megaflow::{Megaflows, SHARDS};
use crate::protocol::{Cache, Installed, Installer};
use crate::{CachedFlow, Entrance, Handler, Outcome, Revalidation, revalidation};
use flowsnap_compile::{Compile, Program, ZoneOwner};
use flowsnap_xlate::{Datapath, DatapathParts};

/// What the switch needs of a program.
pub(crate) struct Loaded {
    pub(crate) datapath: Datapath,
    zones: Map<OfPort, ZoneOwner>,
    /// The snapshot's version and count of reports, which only grow. A bare datapath has none.
    age: Option<(Version, u64)>,
}

impl From<&Program> for Loaded {
    fn from(program: &Program) -> Self {
        let age = Some((program.snapshot().version(), program.snapshot().reports()));
        Self { datapath: program.datapath().clone(), zones: program.zones().clone(), age }
    }
}

impl From<Datapath> for Loaded {
    fn from(datapath: Datapath) -> Self {
        Self { datapath, zones: Map::new(), age: None }
    }
}

pub(crate) struct Clock {
    started: Instant,
    /// One more than the supplied time in microseconds; zero while none was supplied.
    supplied: AtomicU64,
}

impl Clock {
    pub(crate) fn now(&self) -> Duration {
        let supplied = self.supplied.load(Relaxed).checked_sub(1);
        supplied.map_or_else(|| self.started.elapsed(), Duration::from_micros)
    }
}

/// Counts of an embedded switch's work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchStats {
    /// Frames that it was given.
    pub frames: u64,
    /// Those that left by at least one port. The others were dropped, or are held fragments.
    pub delivered: u64,
    /// Those that were cut or malformed, whether or not they left.
    pub damaged: u64,
    /// Passes that the cache answered.
    pub hits: u64,
    /// Passes that a handler translated.
    pub translations: u64,
    /// Megaflows that handlers put into the cache.
    pub installs: u64,
    /// Megaflows in the cache now.
    pub megaflows: usize,
    /// Connections that are remembered now.
    pub connections: usize,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) frames: AtomicU64,
    delivered: AtomicU64,
    damaged: AtomicU64,
    pub(crate) hits: AtomicU64,
    pub(crate) translations: AtomicU64,
    pub(crate) installs: AtomicU64,
}

impl Counters {
    pub(crate) fn record(&self, outcome: &Outcome) {
        let mut serials: smallvec::SmallVec<[u64; 4]> =
            outcome.deliveries.iter().filter(|it| !it.is_copy).map(|it| it.serial).collect();
        serials.sort_unstable();
        serials.dedup();
        self.delivered.fetch_add(serials.len() as u64, Relaxed);
        self.damaged.fetch_add(outcome.damage.is_some().into(), Relaxed);
    }
}

pub(crate) struct Shared {
    installer: Installer<Loaded>,
    pub(crate) installed: Watcher<Installed<Loaded>>,
    pub(crate) cache: Cache<Megaflows>,
    pub(crate) conntrack: Conntrack,
    pub(crate) macs: Macs,
    pub(crate) clock: Clock,
    pub(crate) counters: Counters,
    revalidators: OnceLock<Option<ThreadPool>>,
}

impl Shared {
    pub(crate) fn cached_flows(&self) -> usize {
        (0..SHARDS).map(|shard| self.cache.read(shard, Megaflows::len)).sum()
    }

    /// Our own pool, since we live in someone else's process. `None` if no thread can be started.
    pub(crate) fn revalidators(&self) -> Option<&ThreadPool> {
        self.revalidators.get_or_init(|| pool(0)).as_ref()
    }
}

/// Zero threads is one for each core.
fn pool(threads: usize) -> Option<ThreadPool> {
    let name = |index| format!("flowsnap-reval{index}");
    ThreadPoolBuilder::new().num_threads(threads).thread_name(name).build().ok()
}

/// A switch inside this process: flows, a megaflow cache, connection tracking and MAC learning.
/// Clones are handles to the same switch.
#[derive(Clone)]
pub struct EmbeddedSwitch(pub(crate) Arc<Shared>);

impl EmbeddedSwitch {
    /// A switch that runs `program`.
    pub fn new(program: &Program) -> Self {
        Self::running(program.into())
    }

    fn running(loaded: Loaded) -> Self {
        let (installer, installed) = Installer::new(loaded);
        Self(Arc::new(Shared {
            installer,
            installed,
            cache: Cache::new(SHARDS),
            conntrack: Conntrack::default(),
            macs: Macs::default(),
            clock: Clock { started: Instant::now(), supplied: AtomicU64::new(0) },
            counters: Counters::default(),
            revalidators: OnceLock::new(),
        }))
    }

    /// Has connection tracking take every checksum as right. A capture made on the sending host
    /// needs this, since it shows frames before the network card has finished their checksums.
    #[must_use]
    pub fn trusting_checksums(self) -> Self {
        self.0.conntrack.trusts_checksums.store(true, Relaxed);
        self
    }

    fn load(&self, loaded: Loaded) -> bool {
        let is_older = |new: &Loaded, old: &Loaded| new.age.is_some() && new.age < old.age;
        self.0.installer.install(loaded, is_older, |old, Installed { generation, program }| {
            let changes = old.zones.diff(&program.zones);
            for owner in changes.flat_map(|change| change.old.into_iter().chain(change.new)) {
                self.0.conntrack.flush(owner.zone, *generation);
            }
            self.0.macs.forget(|port| old.datapath.port(port) != program.datapath.port(port));
        })
    }

    /// The flows and ports that it runs.
    pub fn datapath(&self) -> Datapath {
        self.0.installed.load().program.datapath.clone()
    }

    /// Says what time it is, for example by a capture's timestamps. From the first call on, the
    /// switch's clock moves only by such calls, and never back.
    pub fn set_time(&self, now: Duration) {
        let micros = u64::try_from(now.as_micros() + 1).unwrap_or(u64::MAX);
        self.0.clock.supplied.fetch_max(micros, Relaxed);
    }

    /// A handler for one thread.
    pub fn handler(&self) -> Handler {
        Handler::new(Arc::clone(&self.0))
    }

    /// Handles one frame on this thread. For many, keep a [`handler`](Self::handler).
    pub fn inject(&self, entrance: impl Into<Entrance>, frame: impl AsRef<[u8]>) -> Outcome {
        self.handler().inject(entrance, frame)
    }

    /// Brings every cached flow up to the installed program, and removes the idle ones.
    ///
    /// Verdicts do not wait for this: a handler checks any older flow that it meets. A sweep does
    /// that work ahead of the packets, on other threads.
    pub fn revalidate(&self) -> Revalidation {
        revalidation::sweep(&self.0)
    }

    /// Counts of the work so far.
    pub fn stats(&self) -> SwitchStats {
        let Shared { counters, conntrack, .. } = &*self.0;
        SwitchStats {
            frames: counters.frames.load(Relaxed),
            delivered: counters.delivered.load(Relaxed),
            damaged: counters.damaged.load(Relaxed),
            hits: counters.hits.load(Relaxed),
            translations: counters.translations.load(Relaxed),
            installs: counters.installs.load(Relaxed),
            megaflows: self.0.cached_flows(),
            connections: conntrack.len(),
        }
    }
}

/// Giving a switch its flows, and looking into its cache. `flowsnap` does that for its own switch,
/// and does not show this.
pub trait SwitchControl {
    /// A switch that runs any flows, such as those of a dump.
    fn with_datapath(datapath: Datapath) -> Self;

    /// Revalidates on this many threads, and not on one for each core. It has no effect once a
    /// sweep has started them.
    #[must_use]
    fn with_revalidators(self, threads: usize) -> Self;

    /// Runs `program` from the next frame on, unless the switch already has a later one of the same
    /// engine. A zone with a new owner loses its connections.
    fn install(&self, program: &Program) -> bool;

    /// Runs other flows from the next frame on.
    fn install_datapath(&self, datapath: Datapath);

    /// The cached flows, in no particular order.
    fn megaflows(&self) -> Vec<CachedFlow>;
}

impl SwitchControl for EmbeddedSwitch {
    fn with_datapath(datapath: Datapath) -> Self {
        Self::running(datapath.into())
    }

    fn with_revalidators(self, threads: usize) -> Self {
        self.0.revalidators.get_or_init(|| pool(threads));
        self
    }

    fn install(&self, program: &Program) -> bool {
        self.load(program.into())
    }

    fn install_datapath(&self, datapath: Datapath) {
        self.load(datapath.into());
    }

    fn megaflows(&self) -> Vec<CachedFlow> {
        let flows = (0..SHARDS).flat_map(|shard| self.0.cache.entries(shard));
        let copies = flows.map(|cached| CachedFlow {
            pass: cached.flow.ingress.pass.clone(),
            packet: cached.flow.packet.clone(),
            translation: cached.flow.translation.clone(),
        });
        copies.collect()
    }
}

impl fmt::Debug for EmbeddedSwitch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EmbeddedSwitch").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
