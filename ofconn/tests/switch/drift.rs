//! What others change is put back.

use std::time::{Duration, Instant};

use flowsnap_testkit::{Switch, wait_until};

use crate::restarts::everything;
use crate::rig::*;

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_flow_that_is_added_changed_or_deleted_is_repaired_with_one_flow_mod() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &flow_sets(&[("a", &["priority=5,arp actions=NORMAL"])]));
    let installed = rig.counters().flow_mods;
    let meddling =
        ["add-flow br0 ip,actions=drop", "mod-flows br0 arp,actions=drop", "del-flows br0 arp"];
    for (repairs, command) in (1..).zip(meddling) {
        switch.ofctl(command);
        wait_until(command, || rig.counters().repairs == repairs);
        rig.assert_in_step(&switch);
        assert_eq!(rig.counters().flow_mods, installed + repairs);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_wipe_too_large_for_the_monitor_to_list_is_repaired() {
    let switch = Switch::start();
    let flows = Vec::from_iter((1..=6000).map(|n| format!("tcp,tp_dst={n} actions=drop")));
    let rig =
        Rig::start(&switch, &flow_sets(&[("a", &Vec::from_iter(flows.iter().map(|it| &**it)))]));
    let count = switch.flow_count("br0");
    for repairs in 1..=2 {
        switch.ofctl("del-flows br0");
        wait_until("the repair", || rig.counters().repairs == repairs);
        assert_eq!(switch.flow_count("br0"), count);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_switch_that_wipes_itself_or_loses_our_rows_is_repaired() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &everything());
    let controller = format!("set-controller br-int unix:{}", switch.path("nobody").display());
    for command in [
        &controller,
        "del-controller br-int",
        "set-fail-mode br-int standalone",
        "del-port vm2",
        "set interface l options:peer=elsewhere",
        "clear bridge own external_ids",
        "del-br br-int",
    ] {
        let before = rig.counters().repairs;
        switch.vsctl(command);
        wait_until(command, || rig.counters().repairs > before);
        rig.await_recovery(&switch);
        assert!(connects(&switch, 1, 2, 80), "{command}");
    }
    assert_eq!(switch.vsctl("get-fail-mode br-int").trim(), "secure");
    assert!(plan(options(&switch), &everything()).unwrap().is_empty());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_persistent_meddler_is_not_fought_in_a_tight_loop() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &(flow_sets(&[]) + "[ports.p]\nbridge = 'br0'\ntag = 1"));
    let (before, start) = (rig.counters(), Instant::now());
    while start.elapsed() < Duration::from_millis(1500) {
        switch.ofctl("add-flow br0 ip,actions=drop");
        switch.vsctl("set port p tag=2");
    }
    // Pauses double from 10 ms, and then stay at half a second.
    let (after, most) = (rig.counters(), 7 + start.elapsed().as_millis() as u64 / 500);
    assert!((2..=most).contains(&(after.dumps - before.dumps)), "{after:?}");
    assert!(
        (2..=most).contains(&(after.ovsdb_transactions - before.ovsdb_transactions)),
        "{after:?}"
    );
    wait_until("the tag to return", || switch.vsctl("get port p tag").trim() == "1");
    rig.await_recovery(&switch);
}
