//! Compiling outside a running flowsnap.

use flowsnap_compile::{Budget, Compile, USUAL_MAX_FLOWS};
use flowsnap_engine::check_as_change;

use crate::{Config, ConfigError, Program, Snapshot};

/// Validates `config` for `host` and compiles it, with no switch and no thread left running.
///
/// A port that asks for no `ofport` is numbered by its name.
///
/// ```
/// let config = flowsnap::Config::from_toml("[bridges.br0]")?;
/// let program = flowsnap::compile(&config, None)?;
///
/// let flows = program.tables().get("br0").unwrap();
/// assert!(flows.iter().all(|flow| flow.to_string().ends_with("actions=NORMAL")));
/// # Ok::<(), flowsnap::ConfigError>(())
/// ```
pub fn compile(config: &Config, host: Option<&str>) -> Result<Program, ConfigError> {
    compile_within(config, host, USUAL_MAX_FLOWS)
}

/// [`compile`], with another [limit on flows](crate::Builder::max_flows).
pub fn compile_within(
    config: &Config,
    host: Option<&str>,
    max_flows: usize,
) -> Result<Program, ConfigError> {
    let snapshot = Snapshot::new(config, host)?;
    check_as_change(config, host, Config::new)?;
    admit_whole(&snapshot, config)?;
    check_cost(&snapshot, config, max_flows)?;
    Ok(Program::compile(&snapshot))
}

/// Checks that `snapshot`, which was made from `config`, needs at most `max_flows`.
pub(crate) fn check_cost(
    snapshot: &Snapshot,
    config: &Config,
    max_flows: usize,
) -> Result<(), ConfigError> {
    Budget::of(snapshot, max_flows).check(snapshot).map_err(|refusal| config.locate(refusal))
}

/// Checks every network of `snapshot`, which was made from `config`, against the switch's limits.
pub(crate) fn admit_whole(snapshot: &Snapshot, config: &Config) -> Result<(), ConfigError> {
    let networks = Vec::from_iter(snapshot.networks().keys().cloned());
    flowsnap_compile::admit(snapshot, &networks).map_err(|refusal| config.locate(refusal))
}
