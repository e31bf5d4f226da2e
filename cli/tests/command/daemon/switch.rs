//! The daemon on a real switch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use flowsnap_testkit::workload::{self, DefaultGroup};
use flowsnap_testkit::{Frame, Service, Switch, tcp};
use serde_json::json;

use super::{flowsnap, guest, on};
use crate::run::{PAIR, Scratch, apply, assert_mentions, state_of};

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn with_nothing_stored_the_switch_is_left_alone_until_empty_is_meant() {
    let switch = Switch::start();
    apply(&switch, PAIR);
    let (before, service) = (state_of(&switch), on(&switch));
    let refusal = service.request("PUT /v1/groups/spare", "{}").with_code(409);
    assert_mentions(&refusal.to_string(), &["br-int", "web", "PUT the whole"]);
    service.request("PATCH /v1/config?wait=installed&allow_empty=true", "{}").ok();
    service.request("PUT /v1/config?allow_empty=true\nIf-Match: 9", "{}").with_code(412);
    service.restart();
    service.get("/v1/status?wait=installed");
    assert_eq!(state_of(&switch), before);

    service.request("PUT /v1/config?allow_empty=true&wait=installed", "{}").ok();
    assert_eq!(switch.vsctl("list-br"), "");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_removal_of_everything_that_was_acknowledged_is_finished_after_a_crash() {
    let switch = Switch::start();
    let service = on(&switch);
    service.request("PUT /v1/config?wait=installed", "[bridges.br0]").ok();
    switch.ovsdb().kill();
    service.request("DELETE /v1/bridges/br0", "").ok();
    service.process().kill();
    switch.restart_ovsdb();
    service.restart();
    service.get("/v1/status?wait=installed");
    assert_eq!(switch.vsctl("list-br"), "");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_daemon_with_a_forgotten_or_wrong_host_removes_no_guest() {
    let switch = Switch::start();
    let fleet = PAIR.replace("[ports.web]", "[hosts.a]\n[hosts.b]\n[ports.web]\nhost = 'a'");
    let configure = |flags: &str, seconds: u8| {
        let service =
            Service::start(flowsnap(), format!("--ovs {} {flags}", switch.dir().display()));
        service.request(&format!("PUT /v1/config?wait=installed&timeout={seconds}"), &fleet)
    };
    configure("--host a", 30).ok();
    let before = state_of(&switch);

    for slip in ["", "--host b"] {
        assert_mentions(&configure(slip, 1).with_code(504).to_string(), &["for host `a`"]);
        assert_eq!(state_of(&switch), before);
    }
    configure("--host b --adopt br-int", 30).ok();
    assert_eq!(switch.vsctl("list-ports br-int"), "db\n");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_guest_may_be_configured_before_its_device_exists() {
    let switch = Switch::start();
    let service = on(&switch);
    let mut port = guest(7);
    port["iface_id"] = "tap7".into();
    service.request("PUT /v1/config", PAIR).ok();
    service.request("PUT /v1/ports/vm7?wait=installed", port).ok();
    let early = service.request("GET /v1/ports/vm7?wait=active&timeout=0.05", "").with_code(504);
    assert_mentions(early["error"].as_str().unwrap(), &["not active", "tap7"]);
    assert_eq!(service.status()["ports"]["vm7"]["state"], "pending");
    assert_eq!(service.status()["ports"]["vm7"]["cause"], "no_device");

    switch.plug("br-int", ["tap7"]);
    service.get("/v1/ports/vm7?wait=active");
    let active = json!({ "state": "active", "reason": null, "cause": null, "link": "up",
                         "ofport": switch.ofport("tap7") });
    assert_eq!(service.status()["ports"]["vm7"], active);
    let link = Frame::between(workload::mac(7), workload::mac(2));
    let query = link.ip("10.0.0.7", "10.0.0.2").tcp(40000, 5432, tcp::SYN);
    assert_eq!(switch.inject("tap7", &query).ports(), ["db"]);

    service.request("DELETE /v1/ports/vm7?wait=installed", "").ok();
    assert!(switch.inject("tap7", &query).is_empty());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_bridge_of_someone_elses_fails_the_wait_until_it_is_adopted() {
    let switch = Switch::start();
    switch.add_bridge("br-int");
    let service = on(&switch);
    let failure = service.request("PUT /v1/config?wait=installed", PAIR).with_code(502);
    assert_mentions(failure["error"].as_str().unwrap(), &["br-int", "adopt"]);
    assert_eq!(service.status()["problems"], json!([failure["error"]]));
    assert_eq!(switch.flow_count("br-int"), 0);

    let flags = format!("--ovs {} --adopt br-int", switch.dir().display());
    Scratch::new().run(format!("serve --state s {flags}")).exits(1, &["another flowsnap manages"]);
    service.process().terminate();
    let adopter = Service::start(flowsnap(), flags);
    adopter.request("PUT /v1/config?wait=installed", PAIR).ok();
    assert_eq!(adopter.status()["flows"], switch.flow_count("br-int"));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_restart_with_a_thousand_ports_sends_nothing_and_loses_no_packet() {
    let (switch, workload) = (Switch::start(), DefaultGroup { ports: 1000 });
    let service = on(&switch);
    service.request("PUT /v1/config?wait=installed", DefaultGroup { ports: 0 }.toml()).ok();
    switch.plug("br-int", workload.interfaces());
    service.request("PUT /v1/config?wait=installed", workload.toml()).ok();

    let done = AtomicBool::new(false);
    let traffic = || {
        let link = Frame::between(workload::mac(1), workload::mac(1000));
        let ip = link.ip("10.0.0.1", "10.0.3.232");
        let sources = (1024..).take_while(|_| !done.load(Relaxed));
        // With no cached flows, each packet goes through the tables as they are at that moment.
        let send = |source| {
            switch.appctl("dpctl/del-flows");
            switch.receive("vm1", [ip.udp(source, 53)]);
        };
        sources.map(send).count()
    };
    let (sent, statuses) = thread::scope(|scope| {
        let traffic = scope.spawn(traffic);
        let restarts = scope.spawn(|| {
            [false, true].map(|gently| {
                assert!(!gently || service.process().terminate().success());
                service.restart();
                service.get("/v1/status?wait=installed")
            })
        });
        let statuses = restarts.join();
        done.store(true, Relaxed);
        (traffic.join().unwrap(), statuses.unwrap())
    });
    for status in statuses {
        assert_eq!([&status["flow_mods"], &status["ovsdb_transactions"]], [0, 0]);
        assert_eq!(status["ports"]["vm1000"]["state"], "active");
    }
    assert!(sent > 10);
    let delivered = format!("tx pkts={sent},");
    let counters = || switch.ofctl("dump-ports br-int vm1000");
    flowsnap_testkit::wait_until(&delivered, || counters().contains(&delivered));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn idle_it_uses_next_to_no_cpu_with_the_switch_up_or_down() {
    const WINDOW: Duration = Duration::from_secs(1);
    let switch = Switch::start();
    let service = on(&switch);
    service.request("PUT /v1/config?wait=installed", PAIR).ok();
    let busy = || {
        let before = service.process().cpu_time();
        thread::sleep(WINDOW);
        service.process().cpu_time().saturating_sub(before)
    };
    assert!(busy() < WINDOW / 10);
    switch.ovsdb().kill();
    assert!(busy() < WINDOW / 10);
}
