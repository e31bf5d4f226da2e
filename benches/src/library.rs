//! flowsnap as an embedder runs it.

use flowsnap::{Config, Flowsnap};
use flowsnap_engine::block_on;
use flowsnap_testkit::Switch;

/// A workload's configuration.
pub fn read(toml: &str) -> Config {
    Config::from_toml(toml).expect("a valid workload")
}

/// Starts flowsnap on the embedded switch. A translator has been made, so each program's classifiers
/// are built too.
pub fn start_embedded(config: Config) -> Flowsnap {
    let switch = block_on(Flowsnap::builder(config).embedded().start()).expect("a valid workload");
    switch.translator();
    switch
}

/// Starts flowsnap on a real switch, and waits until the switch has confirmed the configuration.
pub fn start(switch: &Switch, toml: &str) -> Flowsnap {
    let flowsnap =
        block_on(Flowsnap::builder(read(toml)).ovs(switch.dir()).start()).expect("a start");
    await_installed(&flowsnap);
    flowsnap
}

/// Waits until the switch has confirmed all that is committed.
pub fn await_installed(flowsnap: &Flowsnap) {
    block_on(flowsnap.installed(flowsnap.snapshot().version())).expect("no refusal");
}
