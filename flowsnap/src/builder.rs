//! Wiring the writer, the compiler and a switch together.

use std::error::Error;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use flowsnap_compile::{admit, start_compiler};
use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Engine, EngineBuilder, Numbering};
use flowsnap_ofconn::{Connector, Options};

use crate::embedded::EmbeddedSwitch;
use crate::handle::Switch;
use crate::ovs::{Mode, Plan, Target};
use crate::{Config, ConfigError, Flowsnap, Name, Program, Snapshot, SwitchError, Version};

/// Why flowsnap did not start. The switch is as it was.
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
    engine: EngineBuilder,
    choice: Option<Choice>,
    mode: Mode,
    adopt: Vec<Name>,
    allow_empty: bool,
    zones: Option<RangeInclusive<u16>>,
    timeout: Option<Duration>,
}

impl Builder {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            engine: Engine::builder(config).admission(admit),
            choice: None,
            mode: Mode::default(),
            adopt: Vec::new(),
            allow_empty: false,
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
        Self { engine: self.engine.host(host), ..self }
    }

    /// Takes over `bridge` though flowsnap did not make it. Its flows are replaced; the bridge and
    /// others' ports on it are never deleted.
    pub fn adopt(mut self, bridge: impl Into<Name>) -> Self {
        self.adopt.push(bridge.into());
        self
    }

    /// Lets a configuration that is empty from the start remove what flowsnap made earlier.
    pub fn allow_empty(self, allow_empty: bool) -> Self {
        Self { allow_empty, ..self }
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
        Self { engine: self.engine.version(version), ..self }
    }

    /// Stores each batch of transactions before anyone sees it. `persist` gets the snapshots before
    /// and after; if it fails, the whole batch is undone and its commits fail.
    pub fn persist(
        self,
        persist: impl FnMut(&Snapshot, &Snapshot) -> Result<(), Box<dyn Error + Send + Sync>>
        + Send
        + 'static,
    ) -> Self {
        Self { engine: self.engine.persist(persist), ..self }
    }

    /// Validates and compiles the configuration on the calling thread, then connects to the switch.
    ///
    /// It returns once nothing on the switch is in the way; [`Flowsnap::installed`] waits for the
    /// flows.
    pub async fn start(self) -> Result<Flowsnap, StartError> {
        let options = self.ovs_options();
        let (engine, programs) = match self.choice.ok_or(StartError::NoSwitch)? {
            Choice::Embedded => start_stages(self.engine, Numbering::Engine)?,
            Choice::Ovs(_) => start_stages(self.engine, Numbering::Switch)?,
        };
        let switch = match options {
            Some(options) => {
                let engine = Arc::clone(&engine);
                let report = move |report| engine.report(report);
                Switch::Ovs(Connector::start(options, programs.clone(), report).await?)
            }
            None => {
                let switch = EmbeddedSwitch::new(&programs.load());
                let running = switch.follow(programs.clone()).map_err(StartError::Thread)?;
                Switch::Embedded { switch, running }
            }
        };
        Ok(Flowsnap { switch, programs, engine })
    }

    /// Says what [`start`](Self::start) would change on Open vSwitch, and writes nothing. It works
    /// beside another flowsnap that manages the switch.
    pub async fn plan(self) -> Result<Plan, StartError> {
        let options = self.ovs_options().ok_or(StartError::NoSwitch)?;
        let (engine, programs) = start_stages(self.engine, Numbering::Switch)?;
        Ok(flowsnap_ofconn::plan(options, programs, move |report| engine.report(report)).await?)
    }

    fn ovs_options(&self) -> Option<Options> {
        let Some(Choice::Ovs(target)) = &self.choice else { return None };
        let options = Options::new(target.clone()).mode(self.mode).allow_empty(self.allow_empty);
        let options = self.zones.clone().into_iter().fold(options, Options::zones);
        let options = self.timeout.into_iter().fold(options, Options::silence_limit);
        Some(self.adopt.iter().fold(options, Options::adopt))
    }
}

fn start_stages(
    engine: EngineBuilder,
    numbering: Numbering,
) -> Result<(Arc<Engine>, Watcher<Program>), StartError> {
    let engine = engine.numbering(numbering).start()?;
    let programs = start_compiler(engine.watch()).map_err(StartError::Thread)?;
    Ok((Arc::new(engine), programs))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("switch", &self.choice).finish_non_exhaustive()
    }
}
