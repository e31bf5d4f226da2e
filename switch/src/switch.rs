//! The embedded switch, and the state that its threads share.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use flowsnap_engine::{Map, Name, Report, Version, router_zones};
use flowsnap_flow::{Need, OfPort};
use flowsnap_responder::LogEntry;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::answering::{Answering, networks_bridge};
use crate::cache::{self, Cache, Installed};
use crate::conntrack::Conntrack;
use crate::counters::Counters;
use crate::dependents::Dependents;
use crate::macs::{Macs, Recording};
use crate::megaflow::Megaflow;
use crate::meters::Meters;
use crate::usage::Sheets;
use crate::{CachedFlow, Entrance, Handler, Outcome, Revalidation, SwitchStats, revalidation};
use flowsnap_compile::{Compile, Limited, Program, Usage, ZoneOwner, definitions};
use flowsnap_xlate::{BridgeId, Datapath, DatapathParts, MacTable, PortId};

/// What the switch needs of a program.
pub(crate) struct Loaded {
    pub(crate) datapath: Datapath,
    /// For meters and answers. A bare datapath has none.
    pub(crate) source: Option<Program>,
    pub(crate) networks: Option<BridgeId>,
    zones: Map<OfPort, ZoneOwner>,
    limited: Map<OfPort, Limited>,
    router_zones: Map<Name, u16>,
    /// The snapshot's version and count of reports, which only grow. A bare datapath has none.
    age: Option<(Version, u64)>,
}

impl Loaded {
    /// Whether it is plain at a glance that no port differs.
    fn has_ports_of(&self, other: &Self) -> bool {
        let [ours, its] = [self, other].map(|it| it.source.as_ref().map(Program::snapshot));
        ours.zip(its).is_some_and(|(ours, its)| {
            ours.bridges().ptr_eq(its.bridges())
                && ours.devices().ptr_eq(its.devices())
                && ours.links().ptr_eq(its.links())
        })
    }
}

impl cache::Program for Loaded {
    type Flow = Megaflow;
    type Dependents = Dependents;
}

impl From<&Program> for Loaded {
    fn from(program: &Program) -> Self {
        let age = Some((program.snapshot().version(), program.snapshot().reports()));
        let (datapath, zones) = (program.datapath().clone(), program.zones().clone());
        let router_zones = router_zones(program.snapshot()).clone();
        let (networks, limited) = (networks_bridge(program), program.directory().limited().clone());
        Self {
            datapath,
            source: Some(program.clone()),
            networks,
            zones,
            limited,
            router_zones,
            age,
        }
    }
}

impl From<Datapath> for Loaded {
    fn from(datapath: Datapath) -> Self {
        let (zones, limited, router_zones) = Default::default();
        Self { datapath, source: None, networks: None, zones, limited, router_zones, age: None }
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

pub(crate) struct Shared {
    pub(crate) cache: Cache<Loaded>,
    pub(crate) conntrack: Conntrack,
    pub(crate) macs: Macs,
    pub(crate) meters: Meters,
    pub(crate) answering: Answering,
    pub(crate) clock: Clock,
    pub(crate) counters: Counters,
    pub(crate) sheets: Sheets,
    revalidators: OnceLock<Option<ThreadPool>>,
}

impl Shared {
    /// Our own pool, since we live in someone else's process. `None` if no thread can be started.
    pub(crate) fn revalidators(&self) -> Option<&ThreadPool> {
        self.revalidators.get_or_init(|| pool(0)).as_ref()
    }

    /// Forgets the counts and meters of what `new` no longer has.
    fn forget_departed(&self, old: &Loaded, new: &Loaded) {
        let name = |it: &Loaded, number| {
            Some(it.datapath.port(PortId::new(it.networks?, number))?.name().to_owned())
        };
        for &number in old.zones.diff(&new.zones).map(|change| change.key) {
            if name(old, number) != name(new, number) {
                self.sheets.forget_port(number);
            }
        }
        let (Some(before), Some(after)) = (&old.source, &new.source) else { return };
        let none = Map::new();
        for table in before.tables().diff(after.tables()) {
            let [were, are] = [table.old, table.new].map(|it| it.map_or(&none, definitions));
            let bridge = BridgeId::of(table.key);
            for gone in were.diff(are).filter(|change| change.new.is_none()) {
                match *gone.key {
                    Need::Meter(id) => self.meters.forget((bridge, id)),
                    Need::Group(id) if Some(bridge) == old.networks => self.sheets.forget_hits(id),
                    Need::Group(_) => {}
                }
            }
        }
    }
}

/// Brings the zones' limits from those of `old` to those of `new`.
fn limit_zones(conntrack: &Conntrack, old: &Map<OfPort, Limited>, new: &Map<OfPort, Limited>) {
    // A zone may change hands, so all leave before any comes.
    for left in old.diff(new).filter_map(|change| change.old) {
        conntrack.limit(left.zone, None);
    }
    for come in old.diff(new).filter_map(|change| change.new) {
        conntrack.limit(come.zone, come.limits.connections());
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
        let conntrack = Conntrack::default();
        limit_zones(&conntrack, &Map::new(), &loaded.limited);
        Self(Arc::new(Shared {
            cache: Cache::new(loaded),
            conntrack,
            macs: Macs::default(),
            meters: Meters::default(),
            answering: Answering::default(),
            clock: Clock { started: Instant::now(), supplied: AtomicU64::new(0) },
            counters: Counters::default(),
            sheets: Sheets::default(),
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
        self.0.cache.install(loaded, is_older, |old, Installed { generation, program }| {
            let changes = old.zones.diff(&program.zones);
            for owner in changes.flat_map(|change| change.old.into_iter().chain(change.new)) {
                self.0.conntrack.flush(owner.zone, *generation);
            }
            let changes = old.router_zones.diff(&program.router_zones);
            for &zone in changes.flat_map(|change| change.old.into_iter().chain(change.new)) {
                self.0.conntrack.flush(zone, *generation);
            }
            limit_zones(&self.0.conntrack, &old.limited, &program.limited);
            self.0.forget_departed(old, program);
            if !old.has_ports_of(program) {
                self.0.macs.forget(|port| old.datapath.port(port) != program.datapath.port(port));
            }
        })
    }

    /// The flows and ports that it runs.
    pub fn datapath(&self) -> Datapath {
        self.0.cache.installed().load().program.datapath.clone()
    }

    /// Says what time it is, for example by a capture's timestamps. From the first call on, the
    /// switch's clock moves only by such calls, and never back.
    pub fn set_time(&self, now: Duration) {
        let micros = u64::try_from(now.as_micros() + 1).unwrap_or(u64::MAX);
        self.0.clock.supplied.fetch_max(micros, Relaxed);
    }

    /// A handler for one thread.
    pub fn handler(&self) -> Handler {
        Handler::new(Arc::clone(&self.0), self.0.counters.next_stripe())
    }

    /// Handles one frame on this thread. For many, keep a [`handler`](Self::handler).
    pub fn inject(&self, entrance: impl Into<Entrance>, frame: impl AsRef<[u8]>) -> Outcome {
        Handler::new(Arc::clone(&self.0), 0).inject(entrance, frame)
    }

    /// Sends what flowsnap sends unasked, as far as it is due: router advertisements, announcements
    /// of new addresses, and further requests for a next hop's MAC. It also tells the packet log of
    /// reports that were left out. Frames leave the switch only as an outcome, so call this about once
    /// a second if you need those, and every few milliseconds while a guest moves to this host.
    pub fn tick(&self) -> Outcome {
        Handler::new(Arc::clone(&self.0), 0).tick()
    }

    /// Brings every cached flow up to the installed program, and removes the idle ones.
    ///
    /// Only the flows that a change has outdated are translated again. Verdicts do not wait for
    /// this: a handler uses no outdated flow. A sweep does that work ahead of the packets.
    pub fn revalidate(&self) -> Revalidation {
        revalidation::sweep(&self.0)
    }

    /// The counters of its guests, and the hits of its named rules.
    pub fn usage(&self) -> Usage {
        let installed = self.0.cache.installed().load();
        let Loaded { source: Some(program), zones, .. } = &installed.program else {
            return Usage::default();
        };
        program.directory().usage(&self.0.sheets.read(zones.keys().copied()))
    }

    /// Counts of the work so far.
    pub fn stats(&self) -> SwitchStats {
        let Shared { counters, cache, conntrack, .. } = &*self.0;
        counters.stats(cache.flow_count(), conntrack.len())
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

    /// Has the next hops that it learns reported to an engine. Only the first call counts.
    fn report_to(&self, intake: impl Fn(Report) + Send + Sync + 'static);

    /// Gives `reader` each line of the packet log. Only the first call counts.
    fn log_to(&self, reader: impl Fn(LogEntry) + Send + Sync + 'static);

    /// Runs other flows from the next frame on.
    fn install_datapath(&self, datapath: Datapath);

    /// The cached flows, in no particular order.
    fn megaflows(&self) -> Vec<CachedFlow>;

    /// The addresses that `normal` has learned.
    fn macs(&self) -> impl MacTable;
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

    fn report_to(&self, intake: impl Fn(Report) + Send + Sync + 'static) {
        self.0.answering.intake.get_or_init(|| Box::new(intake));
    }

    fn log_to(&self, reader: impl Fn(LogEntry) + Send + Sync + 'static) {
        self.0.answering.reader.get_or_init(|| Box::new(reader));
    }

    fn install_datapath(&self, datapath: Datapath) {
        self.load(datapath.into());
    }

    fn megaflows(&self) -> Vec<CachedFlow> {
        let now = self.0.clock.now();
        self.0.cache.entries().into_iter().map(|entry| CachedFlow::new(entry, now)).collect()
    }

    fn macs(&self) -> impl MacTable {
        Recording::new(&self.0.macs, self.0.clock.now())
    }
}

impl fmt::Debug for EmbeddedSwitch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EmbeddedSwitch").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
