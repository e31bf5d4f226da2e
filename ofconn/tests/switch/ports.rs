//! Ports coming, going and changing their numbers.

use flowsnap_engine::{BfdState, Kind, Port, Transaction};
use flowsnap_ofconn::{Error, PortState};
use flowsnap_testkit::{Namespace, Switch, wait_until};

use crate::rig::*;

fn with_third(third: &str) -> String {
    [BLUE, &guest(1, "open", "ofport = 1"), &guest(2, "open", "ofport = 2"), third].concat()
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_fresh_switch_takes_one_transaction_and_one_bundle_and_a_second_apply_none() {
    let switch = Switch::start();
    let (one, two) = (guest(1, "client", ""), guest(2, "web", ""));
    let first = apply(&switch, &[BLUE, &one, &two].concat());
    assert_eq!((first.ovsdb_transactions, first.bundles), (1, 1));
    assert_eq!(first.flow_mods as usize, switch.flow_count("br-int"));
    assert_eq!(switch.vsctl("get-fail-mode br-int").trim(), "secure");
    assert_eq!(switch.ofctl("get-frags br-int").trim(), "nx-match");

    let before = next_cfg(&switch);
    let again = apply(&switch, &[&two, &one, BLUE].concat());
    assert_eq!((again.ovsdb_transactions, again.flow_mods, again.zone_flushes), (0, 0, 0));
    assert_eq!(next_cfg(&switch), before);
    assert!(connects(&switch, 1, 2, 80) && !connects(&switch, 1, 2, 22));
}

/// Guest 3 has number 3 and connections; then guest 4, which admits only port 80, takes the number.
fn check_reuse(switch: &Switch, replace: impl FnOnce(&str)) {
    assert!(connects(switch, 1, 3, 22) && connects(switch, 1, 2, 22));
    assert_eq!(busy_zones(switch), [32_768, 32_769, 32_770].into());
    replace(&with_third(&guest(4, "web", "ofport = 3")));
    assert_eq!(switch.ofport("vm4"), 3);
    assert!(!answers(switch, 4, 1, 22));
    assert!(connects(switch, 1, 4, 80) && !connects(switch, 1, 4, 22));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_number_reused_in_one_batch_brings_no_policy_and_no_connections() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &with_third(&guest(3, "open", "ofport = 3")));
    check_reuse(&switch, |config| rig.change(config).unwrap());
    rig.assert_in_step(&switch);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_number_reused_while_flowsnap_is_down_brings_no_policy_and_no_connections() {
    let switch = Switch::start();
    apply(&switch, &with_third(&guest(3, "open", "ofport = 3")));
    check_reuse(&switch, |config| assert_eq!(apply(&switch, config).zone_flushes, 1));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_old_owners_flows_are_gone_before_its_number_is_given_away() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &with_third(&guest(3, "open", "ofport = 3")));
    let has_flows = || switch.ofctl("dump-flows br-int in_port=3").contains("in_port=3");
    assert!(has_flows());
    switch.ovsdb().pause();
    rig.send(&with_third(&guest(4, "web", "ofport = 3")));
    wait_until("the flows to go while the database is stopped", || !has_flows());
    switch.ovsdb().resume();
    rig.installed().unwrap();
    assert!(has_flows());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_deleted_and_added_again_loses_its_connections_and_an_edited_one_keeps_them() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &with_third(""));
    assert!(connects(&switch, 1, 2, 22));
    let port = Port::clone(rig.engine.snapshot().ports().get("vm2").unwrap());

    rig.submit(|change| change.put_port("vm2", port.clone().group("web")));
    rig.installed().unwrap();
    assert!(answers(&switch, 2, 1, 22));

    rig.submit(|change| change.delete(Kind::Port, "vm2").put_port("vm2", port.group("web")));
    rig.installed().unwrap();
    assert!(!answers(&switch, 2, 1, 22));
    assert_eq!(rig.counters().ovsdb_transactions, 1);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn ports_that_swap_numbers_or_claim_an_automatic_one_end_with_their_own_flows() {
    let switch = Switch::start();
    let config = |a: &str, b: &str| [BLUE, &guest(1, "client", a), &guest(2, "web", b)].concat();
    let rig = Rig::start(&switch, &config("ofport = 7", "ofport = 8"));
    rig.change(&config("ofport = 8", "ofport = 7")).unwrap();
    assert_eq!((switch.ofport("vm1"), switch.ofport("vm2")), (8, 7));
    rig.assert_in_step(&switch);

    rig.change(&(config("", "") + &guest(3, "web", "ofport = 8"))).unwrap();
    assert_eq!(switch.ofport("vm3"), 8);
    assert!(rig.connector.status().ports().all(|(_, state)| state == PortState::Active));
    assert!(
        connects(&switch, 1, 2, 80) && connects(&switch, 1, 3, 80) && !connects(&switch, 3, 2, 80)
    );
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_someone_else_plugs_goes_live_unprompted_and_follows_its_number() {
    let switch = Switch::start();
    let config = [BLUE, &guest(1, "client", ""), &guest(2, "web", "iface_id = 'vm2'")].concat();
    let rig = Rig::start(&switch, &config);
    assert_eq!(rig.port("vm1"), PortState::Active);
    assert!(rig.port("vm2").reason().unwrap().contains("iface-id `vm2`"));

    switch.plug("br-int", ["vm2"]);
    rig.await_port("vm2");
    assert!(connects(&switch, 1, 2, 80));

    let first = switch.ofport("vm2");
    switch.vsctl("del-port vm2");
    wait_until("the port to be pending", || rig.port("vm2") != PortState::Active);
    switch.plug("br-int", ["vm2"]);
    rig.await_port("vm2");
    assert_ne!(switch.ofport("vm2"), first);
    rig.assert_in_step(&switch);
    assert_eq!(rig.counters().ovsdb_transactions, 1, "binding writes nothing");

    rig.change(&[BLUE, &guest(1, "client", "")].concat()).unwrap();
    assert_eq!(lines(&switch.vsctl("list-ports br-int")), ["vm1", "vm2"]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_missing_device_is_pending_until_it_appears_also_for_the_second_time() {
    let (host, far) = (Namespace::create(), Namespace::create());
    let switch = Switch::start_in(&host);
    let rig = Rig::start(
        &switch,
        &["bridges.br-int.datapath = 'netdev'", BLUE, &guest(1, "open", "")].concat(),
    );
    let mut numbers = Vec::new();
    for _ in 0..2 {
        wait_until("the port to say why it waits", || {
            rig.port("vm1").reason().is_some_and(|reason| reason.contains("No such device"))
        });
        host.link("vm1", &far, "eth0");
        rig.await_port("vm1");
        rig.assert_in_step(&switch);
        numbers.push(switch.ofport("vm1"));
        host.run("ip link delete vm1");
    }
    assert_ne!(numbers[0], numbers[1], "the switch opened the new device afresh");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_the_switch_refuses_fails_its_own_version_only() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &with_third(""));
    let bad = guest(3, "open", "type = 'nonesuch'");
    let error = rig.change(&with_third(&bad)).unwrap_err();
    assert!(matches!(&error, Error::Refused { what, .. } if what == "port `vm3`"), "{error}");
    assert_eq!(rig.port("vm3").name(), "failed");

    rig.change(&with_third(&(bad + &guest(4, "open", "")))).unwrap();
    assert!(connects(&switch, 1, 4, 22));
    assert_eq!(Vec::from_iter(rig.connector.status().problems()), [&error]);

    rig.change(&with_third(&guest(3, "open", ""))).unwrap();
    assert_eq!(
        (rig.port("vm3"), rig.connector.status().problems().count()),
        (PortState::Active, 0)
    );
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_burst_of_one_port_transactions_comes_to_a_few_database_transactions() {
    const PORTS: usize = 200;
    let switch = Switch::start();
    let rig = Rig::start(&switch, "[bridges.br0]");
    for adding in [true, false] {
        let before = rig.counters().ovsdb_transactions;
        let submit = |n| {
            let (mut change, name) = (Transaction::new(), format!("p{n}"));
            match adding {
                true => change.put_port(name, Port::plain("br0")),
                false => change.delete(Kind::Port, name),
            };
            rig.engine.submit(change)
        };
        Vec::from_iter((0..PORTS).map(submit)).into_iter().for_each(|it| _ = it.wait().unwrap());
        rig.installed().unwrap();
        assert_eq!(lines(&switch.vsctl("list-ports br0")).len(), if adding { PORTS } else { 0 });
        let transactions = rig.counters().ovsdb_transactions - before;
        assert!(transactions <= 4, "{transactions} transactions");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn bfd_on_a_patch_pair_shows_in_the_snapshot() {
    let switch = Switch::start();
    let config = |enable: bool| {
        format!(
            r#"bridges = {{ left = {{}}, right = {{}} }}
            [ports]
            l = {{ bridge = "left", type = "patch", options.peer = "r", bfd = {{ enable = true, min_rx = 100 }} }}
            r = {{ bridge = "right", type = "patch", options.peer = "l", bfd = {{ enable = {enable}, min_rx = 100 }} }}"#
        )
    };
    let rig = Rig::start(&switch, &config(true));
    let state = |port| Some(rig.engine.snapshot().link(port)?.bfd.as_ref()?.state);
    wait_until("BFD to come up", || state("l") == Some(BfdState::Up));
    rig.change(&config(false)).unwrap();
    wait_until("BFD to go down", || (state("l"), state("r")) == (Some(BfdState::Down), None));
}
