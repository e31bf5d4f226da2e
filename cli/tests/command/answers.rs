//! What the commands say of packets that only a running flowsnap can answer.

use flowsnap_testkit::Switch;

use crate::run::{PAIR, Scratch, apply};

const ROUTED: &str = "
    networks.net = { subnets = [{ prefix = '10.0.0.0/24', gateway = '10.0.0.1' }], dhcp = true }
    routers.r = { networks = ['net'], routes = [{ to = '192.0.2.0/24', via = '10.0.0.9' }] }
    ports.vm = { network = 'net', mac = '02:00:00:00:00:01', ips = ['10.0.0.5'], port_security = false }";

#[test]
fn a_trace_says_what_flowsnap_would_answer() {
    let scratch = Scratch::with("host.toml", ROUTED);
    let routed = |keys| format!("dl_dst=0e:f0:00:00:00:01,nw_src=10.0.0.5,nw_dst=192.0.2.1,{keys}");
    for (packet, answer) in [
        ("tp_src=68,tp_dst=67".into(), "leases 10.0.0.5 by DHCP"),
        (routed("nw_ttl=1"), "returns the ICMP error \"time exceeded\" from 10.0.0.1"),
        (routed("nw_ttl=9"), "asks for the MAC of 10.0.0.9 on network net"),
    ] {
        let said = format!("Delivered to flowsnap, which {answer}");
        scratch.run(format!("trace host.toml in_port=vm,udp,{packet}")).says(&[&said]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn apply_warns_that_a_gateway_needs_the_daemon() {
    let switch = Switch::start();
    assert!(apply(&switch, ROUTED)["warnings"].to_string().contains("flowsnap serve"));
    assert!(apply(&switch, PAIR)["warnings"].is_null());
}
