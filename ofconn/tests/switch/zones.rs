//! Which conntrack zones ports get, and which are flushed.

use std::collections::BTreeSet;

use flowsnap_ofconn::{Error, PortState};
use flowsnap_testkit::{Switch, tcp, wait_until};

use crate::rig::*;

fn zone_of(rig: &Rig, port: &str) -> Option<u16> {
    rig.engine.snapshot().link(port)?.zone
}

/// Has other software commit a connection from guest 1 to port 22 of guest 2 in each of `zones`.
fn plant(switch: &Switch, zones: &[u16]) {
    switch.vsctl("--may-exist add-br theirs -- --may-exist add-port theirs other");
    let commits = Vec::from_iter(zones.iter().map(|zone| format!("ct(commit,zone={zone})")));
    switch.add_flows("theirs", &format!("ip actions={}", commits.join(",")));
    switch.inject("other", segment((1, 40_000), (2, 22), tcp::SYN));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn only_the_zones_that_ports_get_are_flushed() {
    let switch = Switch::start();
    plant(&switch, &[1, 2, 3, 32_768, 32_769, 32_770]);
    assert_eq!(apply(&switch, &client_and_server()).zone_flushes, 2);
    assert_eq!(busy_zones(&switch), [1, 2, 3, 32_770].into());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_connection_that_the_rules_never_judged_admits_nothing_and_blocks_nothing() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    plant(&switch, &[32_768, 32_769]);
    assert!(!answers(&switch, 2, 1, 22));

    // To the planted entries these are replies, and to the rules a new connection and its answer.
    rig.change(&[BLUE, &guest(1, "web", ""), &guest(2, "client", "")].concat()).unwrap();
    switch.inject("other", datagram((1, 80), (2, 5000)));
    assert!(switch.inject("vm2", datagram((2, 5000), (1, 80))).is_empty());
    let config = [BLUE, &guest(1, "web", ""), &guest(2, "client", "")].concat();
    rig.change(&config.replace("\"tcp\"", "\"udp\"")).unwrap();
    for _ in 0..2 {
        assert_eq!(switch.inject("vm2", datagram((2, 5000), (1, 80))).ports(), ["vm1"]);
        assert_eq!(switch.inject("vm1", datagram((1, 80), (2, 5000))).ports(), ["vm2"]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_switch_remembers_a_chosen_range_and_ports_follow_a_new_one() {
    let switch = Switch::start();
    apply_with(options(&switch).zones(100..=199), &client_and_server()).unwrap();
    let more = client_and_server() + &guest(3, "web", "");
    let rig = Rig::start(&switch, &more);
    let zones =
        |rig: &Rig| BTreeSet::from(["vm1", "vm2", "vm3"].map(|it| zone_of(rig, it).unwrap()));
    assert_eq!((zones(&rig), rig.counters().zone_flushes), ([100, 101, 102].into(), 1));
    drop(rig);

    let rig = Rig::start_with(options(&switch).zones(101..=199), &more);
    assert_eq!((zones(&rig), rig.counters().zone_flushes), ([101, 102, 199].into(), 1));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_range_with_no_usable_zone_is_refused_before_anything_changes() {
    let switch = Switch::start();
    let refused = |options| apply_with(options, &client_and_server()).unwrap_err();
    assert!(matches!(refused(options(&switch).zones(0..=9)), Error::BadZones { .. }));
    switch.vsctl("set open . external_ids:flowsnap-zones=9-3");
    assert!(matches!(refused(options(&switch)), Error::BadZones { text, .. } if text == "9-3"));
    assert_eq!(switch.vsctl("list-br"), "");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_fails_while_the_range_is_full_and_gets_the_next_zone_that_is_given_up() {
    let switch = Switch::start();
    let rig = Rig::start_with(options(&switch).zones(7..=8), &client_and_server());
    assert!(connects(&switch, 1, 2, 80));
    let error = rig.change(&(client_and_server() + &guest(3, "web", ""))).unwrap_err();
    assert!(error.to_string().contains("every conntrack zone from 7 to 8"), "{error}");
    assert_eq!(rig.port("vm3").name(), "failed");

    let freed = zone_of(&rig, "vm2");
    rig.change(&[BLUE, &guest(1, "client", ""), &guest(3, "web", "")].concat()).unwrap();
    assert_eq!((rig.port("vm3"), zone_of(&rig, "vm3")), (PortState::Active, freed));
    assert_eq!(busy_zones(&switch), BTreeSet::from_iter(zone_of(&rig, "vm1")));
    assert_eq!(rig.connector.status().problems().count(), 0);
    rig.assert_in_step(&switch);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn lost_flows_flush_nothing_whether_or_not_flowsnap_runs_meanwhile() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    assert!(connects(&switch, 1, 2, 80));
    switch.ofctl("del-flows br-int");
    wait_until("the repair", || rig.counters().repairs == 1);
    assert!(answers(&switch, 2, 1, 80));
    drop(rig);

    switch.ofctl("del-flows br-int");
    assert_eq!(apply(&switch, &client_and_server()).zone_flushes, 0);
    assert!(answers(&switch, 2, 1, 80));

    // The flows no longer show that the port was another, but the record does.
    switch.ofctl("del-flows br-int");
    let moved = client_and_server().replace("blue", "red");
    assert_eq!(apply(&switch, &moved).zone_flushes, 2);
    assert!(!answers(&switch, 2, 1, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_record_follows_the_ports_and_is_put_back_without_reconfiguring_the_switch() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    let notes = || switch.vsctl("br-get-external-id br-int");
    let (whole, before) = (notes(), next_cfg(&switch));
    assert_eq!(whole.matches("flowsnap-zone-").count(), 2, "{whole}");
    switch.vsctl("--no-wait br-set-external-id br-int flowsnap-zone-32768 nonsense");
    wait_until("the record to be mended", || notes() == whole);
    assert_eq!(next_cfg(&switch), before);

    rig.change(&[BLUE, &guest(1, "client", "")].concat()).unwrap();
    assert_eq!(notes().matches("flowsnap-zone-").count(), 1);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn ports_leave_a_range_in_which_their_zones_were_their_numbers() {
    let switch = Switch::start();
    apply_with(options(&switch).zones(1..=10), &client_and_server()).unwrap();
    let rig = Rig::start_with(options(&switch).zones(500..=600), &client_and_server());
    assert!(["vm1", "vm2"].iter().all(|port| zone_of(&rig, port) >= Some(500)));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn lost_notes_flush_nothing_while_the_flows_are_there() {
    let switch = Switch::start();
    apply(&switch, &client_and_server());
    switch.vsctl("remove bridge br-int external_ids flowsnap-zone-32768 flowsnap-zone-32769");
    let counters = apply(&switch, &client_and_server());
    assert_eq!((counters.zone_flushes, counters.zone_records), (0, 1));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_plan_shows_a_full_range_and_a_renewed_port_keeps_its_place_in_it() {
    let switch = Switch::start();
    let rig = Rig::start_with(options(&switch).zones(7..=8), &client_and_server());
    let crowded = client_and_server() + &guest(9, "web", "").replace("vm9", "early");
    assert!(matches!(plan(options(&switch), &crowded), Err(Error::Refused { .. })));
    rig.change(&crowded).unwrap_err();
    rig.change(&crowded.replace("02:00:00:00:00:02", "02:00:00:00:01:02")).unwrap();
    assert_eq!((rig.port("vm2"), rig.port("early").name()), (PortState::Active, "failed"));
}
