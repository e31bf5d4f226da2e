//! Translation, against Open vSwitch and against simpler ways to the same answer.
//!
//! `FLOWSNAP_PACKETS` sets how many packets each comparison with the switch traces, and
//! `FLOWSNAP_SEED` where its random choices start.

mod allocation;
mod differential;
mod dumps;
mod lab;
mod limits;
mod oracle;
mod outdating;
mod ovn;
mod patch_ports;
mod programs;
mod properties;
mod random;

use std::sync::Arc;

use flowsnap_flow::Parser;
use flowsnap_xlate::{BridgeId, Datapath, DatapathParts, Trace};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

fn packets_wanted() -> usize {
    setting("FLOWSNAP_PACKETS", 1000) as usize
}

fn first_seed() -> u64 {
    setting("FLOWSNAP_SEED", 0)
}

fn add_flows(datapath: &mut Datapath, bridge: &str, flows: &str) {
    let bridge = datapath.put_bridge(bridge);
    for flow in Parser::strict().flows(flows).unwrap_or_else(|error| panic!("{error}")) {
        bridge.put_flow(Arc::new(flow));
    }
}

fn trace(datapath: &Datapath, bridge: &str, packet: &str, ct_next: &[&str]) -> Trace {
    let bridge = BridgeId::of(bridge);
    let key = datapath.parse_packet(bridge, packet).unwrap_or_else(|error| panic!("{error}"));
    let states: Vec<u8> = ct_next.iter().map(|s| Parser::lenient().ct_state(s).unwrap()).collect();
    Trace::run(datapath, bridge, &key, &states)
}
