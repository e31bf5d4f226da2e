//! flowsnap as an embedder runs it, on a real switch.

use flowsnap::{Config, Flowsnap};
use flowsnap_engine::block_on;
use flowsnap_testkit::Switch;

/// Starts flowsnap, and waits until the switch has confirmed the configuration.
pub fn start(switch: &Switch, toml: &str) -> Flowsnap {
    let config = Config::from_toml(toml).expect("a valid workload");
    let flowsnap = block_on(Flowsnap::builder(config).ovs(switch.dir()).start()).expect("a start");
    await_installed(&flowsnap);
    flowsnap
}

/// Waits until the switch has confirmed all that is committed.
pub fn await_installed(flowsnap: &Flowsnap) {
    block_on(flowsnap.installed(flowsnap.snapshot().version())).expect("no refusal");
}
