//! What a port's state says when its device, or the switch, is not as it should be.

use flowsnap_engine::PortCause;
use flowsnap_ofconn::PortState;
use flowsnap_testkit::{Namespace, Switch, wait_until};

use crate::rig::*;

#[track_caller]
fn await_cause(rig: &Rig, port: &str, cause: Option<PortCause>) {
    wait_until(&format!("{port} to have the cause {cause:?}"), || {
        let status = rig.connector.status();
        status.port_cause(port) == cause
            && (status.port(port) == Some(PortState::Active)) == cause.is_none()
    });
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn two_interfaces_with_one_iface_id_are_named_until_one_leaves() {
    let switch = Switch::start();
    let config = [BLUE, &guest(1, "open", "iface_id = 'it'")].concat();
    let rig = Rig::start(&switch, &config);
    await_cause(&rig, "vm1", Some(PortCause::NoDevice));
    for tap in ["first", "second"] {
        switch.vsctl(format!(
            "add-port br-int {tap} -- set interface {tap} external_ids:iface-id=it"
        ));
    }
    await_cause(&rig, "vm1", Some(PortCause::DuplicateDevice));
    assert!(rig.port("vm1").reason().unwrap().contains("`first`, `second`"));
    assert_eq!(rig.connector.status().problems().count(), 1);
    assert_eq!(rig.change(&config), Ok(()), "no version is to blame");

    switch.vsctl("del-port second");
    await_cause(&rig, "vm1", None);
    assert_eq!(rig.connector.status().problems().count(), 0);
    rig.assert_in_step(&switch);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_is_not_active_while_mod_port_stops_it() {
    let switch = Switch::start();
    apply(&switch, &client_and_server());
    switch.ofctl("mod-port br-int vm2 no-forward");
    let rig = Rig::start(&switch, &client_and_server());
    assert_eq!(rig.connector.status().port_cause("vm2"), Some(PortCause::Stopped));
    assert!(!connects(&switch, 1, 2, 80));
    switch.ofctl("mod-port br-int vm2 forward");
    await_cause(&rig, "vm2", None);

    for (stop, go, is_up) in [("no-receive", "receive", true), ("down", "up", false)] {
        switch.ofctl(format!("mod-port br-int vm1 {stop}"));
        await_cause(&rig, "vm1", Some(PortCause::Stopped));
        assert!(rig.port("vm1").reason().unwrap().contains(stop));
        wait_until("the link's state", || rig.connector.status().is_link_up("vm1") == Some(is_up));
        let stopped = rig.connector.status();
        switch.ofctl(format!("mod-port br-int vm1 {go}"));
        rig.await_port("vm1");
        assert_eq!(rig.connector.status().ports_changed_since(&stopped), ["vm1".into()].into());
    }
    assert_eq!(rig.counters().flow_mods, 0);

    switch.vswitchd().kill();
    await_cause(&rig, "vm1", Some(PortCause::SwitchAway));
    assert_eq!(rig.connector.status().is_link_up("vm1"), None);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn flow_restore_wait_binds_a_new_run_only_if_the_switch_has_started_with_it() {
    let switch = Switch::start();
    apply(&switch, &client_and_server());
    switch.vsctl("set open . other_config:flow-restore-wait=true");
    assert_eq!(Rig::start(&switch, &client_and_server()).port("vm1"), PortState::Active);
    switch.restart_vswitchd();
    let status = Rig::start(&switch, &client_and_server()).connector.status();
    assert_eq!(status.port_cause("vm1"), Some(PortCause::Restoring));
}

/// A guest behind a veth, and the bridge's own port to ping it from.
const OWN_AND_GUEST: &str = "
    bridges.br0.datapath = 'netdev'
    ports.vm.bridge = 'br0'
";

fn boot(host: &Namespace) -> Namespace {
    host.guest("vm", "02:00:00:00:00:01", &["10.9.0.1/24"])
}

#[track_caller]
fn assert_reaches_guest(host: &Namespace) {
    host.ip(["link set br0 up", "address replace 10.9.0.2/24 dev br0"]);
    wait_until("the guest to answer", || host.try_run("ping -c 1 -W 0.2 10.9.0.1").is_ok());
}

fn await_no_device(switch: &Switch) {
    wait_until("the switch to notice", || switch.vsctl("get interface vm ifindex").trim() == "0");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_device_that_is_deleted_or_replaced_while_flowsnap_is_down_is_noticed_and_keeps_its_qos() {
    let host = Namespace::create();
    let switch = Switch::start_in(&host);
    let _first = boot(&host);
    apply(&switch, OWN_AND_GUEST);
    switch.vsctl("-- --id=@q create qos type=linux-noop -- set port vm qos=@q");
    switch.vsctl("set interface vm external_ids:note=mine");
    let settings = || switch.vsctl("get port vm qos -- get interface vm external_ids:note");
    let before = settings();

    host.run("ip link delete vm");
    await_no_device(&switch);
    let rig = Rig::start(&switch, OWN_AND_GUEST);
    assert_eq!(rig.connector.status().port_cause("vm"), Some(PortCause::NoDevice));
    let _second = boot(&host);
    rig.await_port("vm");
    assert_reaches_guest(&host);
    drop(rig);

    host.run("ip link delete vm");
    await_no_device(&switch);
    let _third = boot(&host);
    wait_until("the new device", || switch.vsctl("get interface vm link_state").trim() == "up");
    assert_eq!(Rig::start(&switch, OWN_AND_GUEST).port("vm"), PortState::Active);
    assert_reaches_guest(&host);
    assert_eq!(settings(), before);
    assert_eq!(apply(&switch, OWN_AND_GUEST).ovsdb_transactions, 0);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn someone_elses_interface_whose_device_goes_or_is_replaced_is_reported_and_left_alone() {
    let host = Namespace::create();
    let switch = Switch::start_in(&host);
    let rig = Rig::start(&switch, &format!("{OWN_AND_GUEST}\nports.vm.iface_id = 'it'"));
    let _first = boot(&host);
    switch.vsctl("add-port br0 vm -- set interface vm external_ids:iface-id=it");
    rig.await_port("vm");
    host.run("ip link delete vm");
    await_cause(&rig, "vm", Some(PortCause::NoDevice));
    let _second = boot(&host);
    await_cause(&rig, "vm", Some(PortCause::StaleDevice));
    assert_eq!(rig.counters().ovsdb_transactions, 1);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_changes_its_type_or_bridge_keeps_the_rate_limits_that_others_gave_it() {
    let switch = Switch::start();
    let config = |port: &str| format!("[bridges.a]\n[bridges.b]\n[ports.p]\n{port}");
    let rig = Rig::start(&switch, &config("bridge = 'a'"));
    switch.vsctl("-- --id=@q create qos type=linux-noop -- set port p qos=@q");
    switch.vsctl("set interface p ingress_policing_rate=500");
    let limits = || switch.vsctl("get port p qos -- get interface p ingress_policing_rate");
    let before = limits();
    for port in ["bridge = 'a'\ntype = 'internal'", "bridge = 'b'"] {
        rig.change(&config(port)).unwrap();
        assert_eq!((rig.port("p"), limits()), (PortState::Active, before.clone()));
    }
    assert_eq!(switch.vsctl("port-to-br p -- get interface p type"), "b\n\"\"\n");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn an_internal_interface_is_active_before_its_user_sets_it_up_whoever_has_plugged_it() {
    let host = Namespace::create();
    let switch = Switch::start_in(&host);
    let ports = "ports.vm.type = 'internal'\nports.pod = { bridge = 'br0', iface_id = 'it' }";
    let rig = Rig::start(&switch, &format!("{OWN_AND_GUEST}\n{ports}"));
    switch.vsctl("add-port br0 pod -- set interface pod type=internal external_ids:iface-id=it");
    for port in ["vm", "pod"] {
        rig.await_port(port);
        wait_until("its link's state", || rig.connector.status().is_link_up(port) == Some(false));
        assert_eq!(rig.port(port), PortState::Active);
    }
}
