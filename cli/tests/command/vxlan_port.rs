//! The overlays on a UDP port of the user's choice.

use flowsnap_testkit::{Frame, Service, Switch, pcap};
use serde_json::json;

use crate::daemon::flowsnap;
use crate::run::{Scratch, apply_with};

const NEAR: &str = "02:00:00:00:00:01";
const FAR: &str = "02:00:00:00:00:02";
const OWN_UNDERLAY: &str = "02:ee:00:00:00:01";
const PEER_UNDERLAY: &str = "02:ee:00:00:00:02";
/// Offsets in a VXLAN frame.
const UDP_PORT: usize = 36;
const INNER: usize = 50;

const GUESTS: &str = r#"
networks.blue.vni = 7
groups.open.rules = [{ direction = "egress" }, { direction = "ingress" }]
ports.near = { network = "blue", mac = "02:00:00:00:00:01", ips = ["10.0.0.1"], groups = ["open"] }
ports.far = { network = "blue", mac = "02:00:00:00:00:02", ips = ["10.0.0.2"], groups = ["open"], host = "b" }
"#;

/// Hosts `a` and `b`, which both have `key`. The dummy datapath cannot route from a `local_ip`, so
/// `a` has no `vtep`.
fn two_hosts(key: &str) -> String {
    let comma = if key.is_empty() { "" } else { "," };
    format!("hosts.a = {{ {key} }}\nhosts.b = {{ vtep = '192.0.2.2'{comma} {key} }}{GUESTS}")
}

fn with_underlay() -> Switch {
    let switch = Switch::start();
    switch.add_bridge("underlay");
    switch.vsctl(format!("set bridge underlay other_config:hwaddr={OWN_UNDERLAY}"));
    switch.add_ports("underlay", [("wire", 1)]);
    switch.add_flows("underlay", "in_port=LOCAL actions=output:1\nin_port=1 actions=LOCAL");
    switch.appctl("netdev-dummy/ip4addr underlay 192.0.2.1/24");
    switch.appctl("ovs/route/add 192.0.2.0/24 underlay");
    switch.appctl(format!("tnl/neigh/set underlay 192.0.2.2 {PEER_UNDERLAY}"));
    switch
}

/// Asserts that the overlay sends to `port`, and is heard there and on no other.
#[track_caller]
fn assert_runs_on(switch: &Switch, port: u16) {
    let out: Vec<u8> = Frame::between(NEAR, FAR).ip("10.0.0.1", "10.0.0.2").udp(5, 6).into();
    let sent = switch.inject("near", &out);
    let [wrapped] = sent.frames("wire") else { panic!("it left by {:?}", sent.ports()) };
    assert_eq!(wrapped[UDP_PORT..][..2], port.to_be_bytes());
    assert_eq!(wrapped[INNER..], out);

    let back: Vec<u8> = Frame::between(FAR, NEAR).ip("10.0.0.2", "10.0.0.1").udp(6, 5).into();
    for tried in [4789, 8472, 65535] {
        let outer = Frame::between(PEER_UNDERLAY, OWN_UNDERLAY).ip("192.0.2.2", "192.0.2.1");
        let payload = [&[8, 0, 0, 0, 0, 0, 7, 0], &back[..]].concat();
        let sent = switch.inject("wire", Vec::from(outer.payload(payload).udp(50_000, tried)));
        let heard = sent.frames("near").contains(&back);
        assert_eq!(heard, tried == port, "on UDP port {tried}");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn frames_leave_and_are_heard_on_the_port_of_each_apply() {
    let switch = with_underlay();
    let apply = |keys| apply_with(&switch, &two_hosts(keys), "--host a --json").json();
    apply("vxlan_port = 8472");
    assert_runs_on(&switch, 8472);

    apply("");
    assert_runs_on(&switch, 4789);
    assert!(!switch.vsctl("get interface _vxlan options").contains("dst_port"));
    assert_eq!(apply("vxlan_port = 4789")["ovsdb_transactions"], 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_daemon_moves_a_live_overlay_to_another_port() {
    let switch = with_underlay();
    let daemon = Service::start(flowsnap(), format!("--ovs {} --host a", switch.dir().display()));
    daemon.request("PUT /v1/config?wait=installed", two_hosts("")).version();
    assert_runs_on(&switch, 4789);

    let alone =
        daemon.request("PATCH /v1/config", json!({ "hosts": { "b": { "vxlan_port": 8472 } } }));
    assert_eq!(alone.with_code(400)["path"], "hosts.b.vxlan_port");
    for port in [8472, 65535, 4789] {
        let both = json!({ "hosts": { "a": { "vxlan_port": port }, "b": { "vxlan_port": port } } });
        daemon.request("PATCH /v1/config?wait=installed", both).version();
        assert_runs_on(&switch, port);
    }
    assert_eq!(daemon.status()["problems"], json!([]));
}

#[test]
fn a_trace_shows_the_port_on_a_named_host_and_on_an_unnamed_one() {
    let scratch = Scratch::with("fleet.toml", two_hosts("vxlan_port = 8472"));
    for host in ["--host a", ""] {
        let packet = "in_port=near,udp,nw_dst=10.0.0.2 --fill";
        scratch.run(format!("trace fleet.toml {packet} {host}")).says(&["tp_dst=8472"]);
    }
}

#[test]
fn claims_are_followed_from_a_machine_that_is_none_of_the_hosts() {
    let claim =
        "expect.it = { from = 'near', to = 'far', protocol = 'tcp', port = 1, verdict = 'allow' }";
    let scratch = Scratch::with("fleet.toml", two_hosts("vxlan_port = 8472") + claim);
    scratch.run("apply fleet.toml").says(&["1 claim holds"]);
}

#[test]
fn a_host_that_differs_is_shown_in_its_line() {
    let config = two_hosts("vxlan_port = 8472") + "hosts.c = {}";
    Scratch::with("fleet.toml", config).run("compile fleet.toml").exits(
        2,
        &["fleet.toml:7:", "hosts.c.vxlan_port", "4789 (the default)", "`a` has 8472", "the same"],
    );
}

#[test]
fn a_script_can_set_it() {
    let scratch = Scratch::with("fleet.toml", two_hosts(""));
    scratch.write("both", "set Host a vxlan_port=8472 -- set Host b vxlan_port=8472");
    scratch.run("churn fleet.toml --host a --script both").text();
    scratch.write("one", "set Host a vxlan_port=8472");
    let refused = scratch.run("churn fleet.toml --host a --script one");
    assert!((refused.stdout + &refused.stderr).contains("could not hear each other"));
}

#[test]
fn a_replay_enters_by_the_overlay_and_not_by_a_tunnel_on_another_port() {
    let own = "ports.own = { bridge = 'ex', type = 'vxlan', options = { remote_ip = '192.0.2.2', key = 7 } }";
    let config = format!("{}bridges.ex = {{}}\n{own}", two_hosts("vxlan_port = 8472"));
    let scratch = Scratch::with("fleet.toml", config);
    scratch
        .write("capture", pcap([Frame::between(FAR, NEAR).ip("10.0.0.2", "10.0.0.1").udp(6, 5)]));
    let summary = scratch.run("replay fleet.toml capture --host a --json").json();
    assert_eq!(summary["outputs"], json!({ "near": 1 }));
}
