//! Wiring the writer, the compiler and a switch together.

use std::error::Error;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use flowsnap_compile::{Budget, USUAL_MAX_FLOWS, admit, start_compiler};
use flowsnap_engine::{Engine, Numbering, overload};
use flowsnap_ofconn::{Dialling, LogWriter, Options};
use flowsnap_switch::SwitchControl;

use crate::compile::check_cost;
use crate::handle::Switch;
use crate::ovs::{Mode, Plan, Target};
use crate::{Config, ConfigError, Flowsnap, Name, Snapshot, SwitchError, Version};

/// Why flowsnap did not start. The switch is as it was, unless a thread or the first write to a
/// state folder failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration is invalid, or past a limit of the switch.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The switch cannot be reached, or something on it is in the way.
    #[error(transparent)]
    Switch(#[from] SwitchError),
    /// There is no default switch, so that nobody takes the embedded one for a real firewall.
    #[error("no switch was chosen: call `ovs`, or to start without a real one, `embedded`")]
    NoSwitch,
    /// The system has no thread to spare.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] io::Error),
    /// The state folder cannot be used.
    #[cfg(feature = "state")]
    #[error(transparent)]
    State(#[from] crate::state::Error),
    /// The settings for the fleet are wrong.
    #[cfg(feature = "etcd")]
    #[error(transparent)]
    Fleet(#[from] crate::fleet::Error),
}

type Persist =
    Box<dyn FnMut(&Snapshot, &Snapshot) -> Result<(), Box<dyn Error + Send + Sync>> + Send>;

/// What the engine starts from, and where its changes come from and go.
pub(crate) struct Start {
    pub(crate) config: Config,
    pub(crate) version: Version,
    pub(crate) host: Option<Name>,
    pub(crate) allow_empty: bool,
    pub(crate) max_flows: usize,
    /// Whether `config` comes from a store, where only a running flowsnap can mend it.
    pub(crate) is_stored: bool,
    /// The steps that store each batch, in order.
    pub(crate) persist: Vec<Persist>,
    #[cfg(feature = "state")]
    pub(crate) state: Option<crate::state::Source>,
    #[cfg(feature = "etcd")]
    pub(crate) etcd: Option<crate::fleet::Etcd>,
}

#[derive(Debug)]
enum Choice {
    Embedded,
    Ovs(Target),
}

/// Sets up a [`Flowsnap`]. It needs a switch: [`ovs`](Self::ovs) or [`embedded`](Self::embedded).
///
/// ```
/// use flowsnap::{Config, Flowsnap, Version};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (config, version) = (Config::from_toml("networks.blue = {}")?, Version::new(41));
/// let switch = Flowsnap::builder(config)
///     .embedded()
///     .version(version)
///     .persist(|before, after| {
///         for change in before.config().diff(after.config()) {
///             println!("version {} changes {}", after.version(), change.name);
///         }
///         Ok(())
///     })
///     .start()
///     .await?;
/// assert_eq!(switch.snapshot().version(), version);
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Builder {
    pub(crate) start: Start,
    choice: Option<Choice>,
    mode: Mode,
    adopt: Vec<Name>,
    zones: Option<RangeInclusive<u16>>,
    timeout: Option<Duration>,
}

impl Builder {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            start: Start {
                config,
                version: Version::FIRST,
                host: None,
                allow_empty: false,
                max_flows: USUAL_MAX_FLOWS,
                is_stored: false,
                persist: Vec::new(),
                #[cfg(feature = "state")]
                state: None,
                #[cfg(feature = "etcd")]
                etcd: None,
            },
            choice: None,
            mode: Mode::default(),
            adopt: Vec::new(),
            zones: None,
            timeout: None,
        }
    }

    /// Programs the Open vSwitch whose sockets are in `run_dir`, usually `/var/run/openvswitch`.
    pub fn ovs(self, run_dir: impl AsRef<Path>) -> Self {
        self.ovs_at(Target::run_dir(run_dir))
    }

    /// Programs an Open vSwitch whose sockets are elsewhere, or are reached by TCP.
    pub fn ovs_at(self, target: Target) -> Self {
        Self { choice: Some(Choice::Ovs(target)), ..self }
    }

    /// Uses a switch inside this process, which needs no privileges and touches no device.
    pub fn embedded(self) -> Self {
        Self { choice: Some(Choice::Embedded), ..self }
    }

    /// Says which of the configuration's hosts this is.
    pub fn host(self, host: impl Into<Name>) -> Self {
        Self { start: Start { host: Some(host.into()), ..self.start }, ..self }
    }

    /// Takes over `bridge` though flowsnap did not make it. Its flows, groups and meters are
    /// replaced; the bridge and others' ports on it are never deleted.
    pub fn adopt(mut self, bridge: impl Into<Name>) -> Self {
        self.adopt.push(bridge.into());
        self
    }

    /// Lets a configuration that is empty from the start remove what flowsnap made earlier.
    pub fn allow_empty(self, allow_empty: bool) -> Self {
        Self { start: Start { allow_empty, ..self.start }, ..self }
    }

    /// Refuses each change after which this host would need more flows than this. The default is
    /// 2,000,000.
    ///
    /// A starting configuration that needs more is an error, unless it comes from a state folder or
    /// there is a [`persist`](Self::persist) step. Then flowsnap starts, leaves the switch as it is,
    /// shows a [problem](crate::Status::problems), and takes only changes that need no more flows.
    pub fn max_flows(self, max_flows: usize) -> Self {
        Self { start: Start { max_flows, ..self.start }, ..self }
    }

    /// Says what happens when Open vSwitch goes away or refuses something.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Says which conntrack zones are flowsnap's on Open vSwitch: one for each local port on a
    /// network. The switch remembers the range; at first it is 32768 to 63999.
    pub fn zones(self, zones: RangeInclusive<u16>) -> Self {
        Self { zones: Some(zones), ..self }
    }

    /// Says how long Open vSwitch may be silent before it counts as away. The default is a minute,
    /// but a few seconds for a switch that shows no sign of running.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets the version of the starting configuration, so that stored versions never go back.
    pub fn version(self, version: Version) -> Self {
        Self { start: Start { version, ..self.start }, ..self }
    }

    /// Stores each batch of transactions before anyone sees it. `persist` gets the snapshots before
    /// and after; if it fails, the whole batch is undone and its commits fail.
    pub fn persist(
        self,
        persist: impl FnMut(&Snapshot, &Snapshot) -> Result<(), Box<dyn Error + Send + Sync>>
        + Send
        + 'static,
    ) -> Self {
        let persist: Vec<Persist> = vec![Box::new(persist)];
        Self { start: Start { persist, is_stored: true, ..self.start }, ..self }
    }

    /// Validates and compiles the configuration on the calling thread, while it connects to the switch.
    ///
    /// It returns once nothing on the switch is in the way; [`Flowsnap::installed`] waits for the
    /// flows.
    pub async fn start(mut self) -> Result<Flowsnap, StartError> {
        let numbering = match self.choice.as_ref().ok_or(StartError::NoSwitch)? {
            Choice::Embedded => Numbering::Engine,
            Choice::Ovs(_) => Numbering::Switch,
        };
        #[cfg(feature = "state")]
        let state = self.start.open_state()?;
        #[cfg(feature = "etcd")]
        let member = self.start.member()?;
        // A single attempt cannot wait for a mend.
        self.start.is_stored &= self.mode != Mode::Once;
        let dialling = self.ovs_options().map(Dialling::new).transpose()?;
        let engine = start_engine(self.start, numbering)?;
        let (switch, programs) = match dialling {
            Some(dialling) => {
                let programs = start_compiler(engine.watch()).map_err(StartError::Thread)?;
                let engine = Arc::clone(&engine);
                let report = move |report| engine.report(report);
                (Switch::Ovs(dialling.start(programs.clone(), report).await?), programs)
            }
            None => {
                let (switch, running) =
                    flowsnap_switch::follow(engine.watch()).map_err(StartError::Thread)?;
                // Weak, since the switch's threads end only after the engine.
                let engine = Arc::downgrade(&engine);
                switch.report_to(move |report| {
                    if let Some(engine) = engine.upgrade() {
                        engine.report(report);
                    }
                });
                let log = LogWriter::default();
                let writer = log.clone();
                switch.log_to(move |entry| writer.write(entry));
                (Switch::Embedded { switch, running: running.clone(), log }, running)
            }
        };
        let flowsnap = Flowsnap {
            #[cfg(feature = "etcd")]
            fleet: None,
            #[cfg(feature = "state")]
            consent: state.map(|state| state.finish(&engine.snapshot(), &switch)).transpose()?,
            switch: Arc::new(switch),
            programs,
            engine,
        };
        #[cfg(feature = "etcd")]
        if let Some(member) = member {
            let fleet = Some(crate::fleet::Fleet::join(member, &flowsnap).await?);
            return Ok(Flowsnap { fleet, ..flowsnap });
        }
        Ok(flowsnap)
    }

    /// Says what [`start`](Self::start) would change on Open vSwitch, and writes nothing. It works
    /// beside another flowsnap that manages the switch. It reads a state folder, and does not ask etcd.
    pub async fn plan(mut self) -> Result<Plan, StartError> {
        #[cfg(feature = "state")]
        self.start.read_state()?;
        // Without flows there is no plan.
        self.start.is_stored = false;
        let options = self.ovs_options().ok_or(StartError::NoSwitch)?;
        let engine = start_engine(self.start, Numbering::Switch)?;
        let programs = start_compiler(engine.watch()).map_err(StartError::Thread)?;
        Ok(flowsnap_ofconn::plan(options, programs, move |report| engine.report(report)).await?)
    }

    fn ovs_options(&self) -> Option<Options> {
        let Some(Choice::Ovs(target)) = &self.choice else { return None };
        let options =
            Options::new(target.clone()).mode(self.mode).allow_empty(self.start.allow_empty);
        let options = self.zones.clone().into_iter().fold(options, Options::zones);
        let options = self.timeout.into_iter().fold(options, Options::silence_limit);
        Some(self.adopt.iter().fold(options, Options::adopt))
    }
}

fn start_engine(
    Start { config, version, host, max_flows, is_stored, mut persist, .. }: Start,
    numbering: Numbering,
) -> Result<Arc<Engine>, StartError> {
    let engine = Engine::builder(config.clone()).version(version).numbering(numbering);
    let engine = engine.admission(admit).meter(Budget::new(max_flows));
    let engine = host.into_iter().fold(engine, |engine, host| engine.host(host));
    let engine = engine
        .persist(move |before, after| persist.iter_mut().try_for_each(|step| step(before, after)))
        .start()?;
    if !is_stored && overload(&engine.snapshot()).is_some() {
        check_cost(&engine.snapshot(), &config, max_flows)?;
    }
    Ok(Arc::new(engine))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("switch", &self.choice).finish_non_exhaustive()
    }
}
