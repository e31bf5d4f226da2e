//! Switches as hosts have them: old, slow, or restarted while no flowsnap runs.

use std::thread;
use std::time::Duration;

use flowsnap_engine::block_on_for;
use flowsnap_ofconn::{Error, Mode, PortState};
use flowsnap_testkit::{DEADLINE, Switch, wait_until};

use crate::rig::*;

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_learning_bridge_forwards_after_a_restart_without_flowsnap_and_the_others_do_not() {
    let switch = Switch::start();
    let lan = "[bridges.lan]\n[ports.a]\nbridge = 'lan'\n[ports.b]\nbridge = 'lan'\n";
    let config = client_and_server() + lan;
    apply(&switch, &config);
    // Release 0.1.0 left it so.
    switch.vsctl("set-fail-mode lan secure");
    apply(&switch, &config);
    assert_eq!(apply(&switch, &config).flow_mods, 0);

    switch.restart_vswitchd();
    assert_eq!(switch.inject("a", datagram((1, 1), (2, 2))).ports(), ["b", "lan"]);
    assert!(!connects(&switch, 1, 2, 22));
    assert_eq!(switch.flow_count("br-int"), 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_guests_have_left_a_bridge_before_it_becomes_a_learning_one() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    switch.vswitchd().pause();
    rig.send(
        &("bridges = { br-int.mode = 'learning', new.mode = 'networks' }".to_owned()
            + &client_and_server()),
    );
    wait_until("the guests to leave", || switch.vsctl("list-ports br-int").is_empty());
    assert_eq!(switch.vsctl("get-fail-mode br-int").trim(), "secure");
    switch.vswitchd().resume();
    rig.installed().unwrap();
    assert_eq!(switch.vsctl("get-fail-mode br-int").trim(), "");
    assert!(connects(&switch, 1, 2, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn ports_are_pending_while_the_switch_waits_for_its_flows_to_be_restored() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    switch.vsctl("set open . other_config:flow-restore-wait=true");
    rig.change(&(client_and_server() + &guest(3, "web", ""))).unwrap();
    assert_eq!(rig.port("vm1"), PortState::Active, "a running switch ignores the setting");

    let flushes = rig.counters().zone_flushes;
    switch.restart_vswitchd();
    wait_until("the port to say why it waits", || {
        rig.port("vm1").reason().is_some_and(|reason| reason.contains("flow-restore-wait"))
    });
    let version = rig.send(&(client_and_server() + &guest(4, "web", "")));
    let installed = block_on_for(Duration::from_secs(8), rig.connector.installed(version));
    assert_eq!(installed, Some(Ok(())), "no revalidation is waited for");
    rig.assert_in_step(&switch);
    switch.vsctl("remove open . other_config flow-restore-wait");
    rig.await_port("vm1");
    assert!(connects(&switch, 1, 2, 80));
    assert_eq!(rig.counters().zone_flushes, flushes + 1);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_first_apply_waits_for_a_slow_switch_and_for_an_absent_one_if_told_to() {
    let outwait = |is_absent: bool| {
        let switch = Switch::start();
        let mut options = options(&switch).mode(Mode::Once);
        if is_absent {
            switch.vswitchd().kill();
            options = options.silence_limit(DEADLINE);
        } else {
            switch.vswitchd().pause();
        }
        let rig = Rig::try_start(options, &client_and_server()).unwrap();
        let installed = rig.connector.installed(rig.engine.snapshot().version());
        assert_eq!(block_on_for(Duration::from_secs(6), installed), None);
        if is_absent {
            switch.restart_vswitchd();
        } else {
            switch.vswitchd().resume();
        }
        rig.installed().unwrap();
    };
    thread::scope(|scope| {
        scope.spawn(|| outwait(true));
        outwait(false);
    });
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_release_before_2_15_is_refused_by_name() {
    let switch = Switch::start();
    switch.vsctl("set open . ovs_version=\"2.13.8\"");
    let error = apply_with(options(&switch), &client_and_server()).unwrap_err();
    assert!(matches!(&error, Error::TooOld { version, .. } if version == "2.13.8"), "{error}");
    assert_eq!(switch.vsctl("list-br"), "");

    switch.vsctl("set open . ovs_version=\"2.15.0\"");
    apply(&switch, &client_and_server());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_bridge_gets_openflow_1_0_only_where_it_cannot_be_watched_without() {
    let switch = Switch::start();
    apply(&switch, &client_and_server());
    switch.vsctl("set bridge br-int protocols=OpenFlow15");
    let rig = Rig::start(&switch, &client_and_server());
    let is_old = switch.appctl("version").contains("(Open vSwitch) 2.");
    let protocols = if is_old { "[OpenFlow10, OpenFlow15]" } else { "[OpenFlow15]" };
    assert_eq!(switch.vsctl("get bridge br-int protocols").trim(), protocols);

    let dumps = rig.counters().dumps;
    rig.change(&client_and_server().replace("ports = 80", "ports = 81")).unwrap();
    switch.ofctl("mod-flows br-int table=42,actions=drop");
    wait_until("the repair", || rig.counters().repairs > 0 && rig.counters().dumps > dumps);
    rig.await_recovery(&switch);
    assert_eq!(rig.counters().dumps, dumps + 1);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn our_own_changes_are_not_taken_for_someone_elses() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    for port in 81..=90 {
        rig.change(&client_and_server().replace("ports = 80", &format!("ports = {port}"))).unwrap();
    }
    assert_eq!((rig.counters().dumps, rig.counters().repairs), (1, 0));
}
