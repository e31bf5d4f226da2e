//! What depends on the release of Open vSwitch. `scripts/test-releases` runs this on each.

use flowsnap::{Config, Flowsnap};
use flowsnap_engine::block_on;
use flowsnap_testkit::Switch;

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn only_a_switch_from_3_1_on_takes_a_router() {
    let site = "networks.net.subnets = [{ prefix = '10.0.0.0/24', gateway = '10.0.0.1' }]
        ports.vm = { network = 'net', mac = '02:00:00:00:00:01' }
        routers.r.networks = ['net']";
    let switch = Switch::start();
    let is_old = switch.appctl("version").contains(") 2.");
    let builder = Flowsnap::builder(Config::from_toml(site).unwrap()).ovs(switch.dir());
    let installed = block_on(builder.start()).map_err(|it| it.to_string()).and_then(|flowsnap| {
        block_on(flowsnap.installed(flowsnap.snapshot().version())).map_err(|it| it.to_string())
    });
    assert_eq!(installed.is_err(), is_old, "{installed:?}");
    assert!(installed.err().is_none_or(|error| error.contains("need Open vSwitch 3.1")));
    assert_eq!(switch.flow_count("br-int") == 0, is_old);
}
