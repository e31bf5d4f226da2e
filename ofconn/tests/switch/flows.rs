//! Flows on their way to the switch and back.

use std::collections::BTreeSet;

use flowsnap_flow::{Field, Flow, FlowKey, Match, TableId};
use flowsnap_testkit::world::Dice;
use flowsnap_testkit::{Frame, Switch};

use crate::rig::*;

const SAMPLES: &str = include_str!("../samples.flows");

/// A flow for each field that OpenFlow can match, and another with a mask where it may have one.
fn one_for_each_field() -> Vec<Flow> {
    let contexts = [
        "",
        "ip",
        "ipv6",
        "arp",
        "tcp",
        "udp",
        "sctp",
        "icmp",
        "icmp6",
        "mpls",
        "dl_vlan=1",
        "icmp6,icmp_type=135,icmp_code=0",
        "icmp6,icmp_type=136,icmp_code=0",
        "tcp,ct_state=+trk+est,ct_nw_proto=6",
        "tcp6,ct_state=+trk+est",
    ];
    let contexts = contexts.map(|text| text.parse::<Match>().unwrap());
    let special = [
        Field::PacketType,
        Field::RecircId,
        Field::DpHash,
        Field::TunMetadata0,
        Field::TunFlags,
        Field::VlanTci,
        Field::VlanVid,
    ];
    let fields =
        Field::ALL.iter().filter(|field| field.header().is_some() && !special.contains(field));
    let mut flows = Vec::new();
    for (priority, &field) in (100..).zip(fields) {
        let context = contexts.iter().rev().rfind(|it| it.implies(field.prerequisite())).unwrap();
        let value: u8 = if field == Field::IpTos { 4 } else { 1 };
        let exact = context.clone().with(field, value);
        let masked = field.is_maskable().then(|| context.clone().masked(field, value, value));
        let flow = |matches| Flow::new(FlowKey::new(TableId::new(30), priority, matches), []);
        flows.extend([exact].into_iter().chain(masked).map(flow));
    }
    flows
}

fn every_kind_of_flow() -> Vec<String> {
    let generated = one_for_each_field().into_iter().map(|flow| flow.to_string());
    SAMPLES.lines().map(String::from).chain(generated).collect()
}

fn config_of(flows: &[String]) -> String {
    flow_sets(&[("all", &Vec::from_iter(flows.iter().map(String::as_str)))])
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn every_field_and_action_arrives_as_ovs_ofctl_would_send_it() {
    let (switch, flows) = (Switch::start(), every_kind_of_flow());
    let rig = Rig::start(&switch, &config_of(&flows));
    switch.add_bridge("twin");
    switch.add_flows("twin", &flows.join("\n"));
    assert_eq!(switch.dump_flows("br0"), switch.dump_flows("twin"));

    rig.change(&flow_sets(&[])).unwrap();
    rig.assert_in_step(&switch);
    assert_eq!(rig.counters().dumps, 1, "each was deleted by its own key");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn every_field_and_action_that_the_switch_lists_is_understood() {
    let (switch, flows) = (Switch::start(), every_kind_of_flow());
    apply(&switch, &flow_sets(&[]));
    switch.add_flows("br0", &flows.join("\n"));

    let plan = plan(options(&switch), &flow_sets(&[])).unwrap();
    let listed = BTreeSet::from_iter(plan.flows[0].removed.iter().map(Flow::to_string));
    let meant = BTreeSet::from_iter(flows.iter().map(|it| it.parse::<Flow>().unwrap().to_string()));
    assert_eq!(Vec::from_iter(listed.symmetric_difference(&meant)), [""; 0]);
    assert_eq!(apply(&switch, &config_of(&flows)).flow_mods, 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_match_on_untagged_frames_is_found_again_though_the_switch_respells_it() {
    let switch = Switch::start();
    let config = flow_sets(&[("plain", &["vlan_tci=0 actions=NORMAL"])]);
    apply(&switch, &config);
    assert_eq!(apply(&switch, &config).flow_mods, 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn strangers_flows_are_removed_even_if_unreadable_lossy_or_too_large_to_list() {
    let switch = Switch::start();
    let config = flow_sets(&[("ours", &["priority=1 actions=NORMAL"])]);
    apply(&switch, &config);
    let ours = switch.dump_flows("br0");
    let clauses = Vec::from_iter((1..=4088).map(|id| format!("conjunction({id},1/2)")));
    for stray in [
        "actions=multipath(eth_src,50,modulo_n,1,0,NXM_NX_REG0[])",
        "ip actions=dec_ttl(1,2)",
        "dl_type=0x894f,nsh_spi=5 actions=drop",
        "vlan_tci=0 actions=drop",
        "vlan_tci=0x3000/0x3000 actions=drop",
        &format!("ip,nw_src=10.0.0.1 actions={}", clauses.join(",")),
    ] {
        let version = if stray.contains("vlan_tci") { "OpenFlow10" } else { "OpenFlow15" };
        switch.try_run("ovs-ofctl", ["-O", version, "add-flows", "br0", "-"], stray).unwrap();
        assert_eq!(switch.flow_count("br0"), ours.len() + 1, "{stray:.60}");
        apply(&switch, &config);
        assert_eq!(
            (switch.flow_count("br0"), switch.dump_flows("br0")),
            (ours.len(), ours.clone()),
            "{stray:.60}"
        );
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn flows_that_the_configuration_teaches_the_switch_are_not_drift() {
    let switch = Switch::start();
    let learn = "actions=learn(table=9,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],output:NXM_OF_IN_PORT[])";
    let config = flow_sets(&[("learning", &[learn])]) + "[ports.p1]\nbridge = 'br0'";
    let rig = Rig::start(&switch, &config);
    let before = switch.flow_count("br0");
    switch.inject(
        "p1",
        Frame::between("02:00:00:00:00:01", "02:00:00:00:00:02").ethertype(0x88b5, &[]),
    );
    assert_eq!(switch.flow_count("br0"), before + 1);

    switch.add_flows("br0", "table=9,priority=7 actions=drop");
    flowsnap_testkit::wait_until("the stray to go", || rig.counters().repairs == 1);
    assert_eq!((switch.flow_count("br0"), rig.counters().dumps), (before + 1, 2));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn after_every_step_of_a_random_history_the_switch_equals_a_full_compile() {
    for seed in 0..3 {
        let (switch, mut dice) = (Switch::start(), Dice::new(seed));
        let mut world = dice.world();
        let rig = Rig::start(&switch, &world.to_json());
        for _ in 0..25 {
            for _ in 0..=dice.below(3) {
                dice.change(&mut world);
                rig.send(&world.to_json());
            }
            rig.installed().unwrap();
            rig.assert_in_step(&switch);
            assert!(rig.connector.status().ports().all(|(_, state)| state.reason().is_none()));
        }
        assert_eq!(rig.counters().repairs, 0, "seed {seed}");
        drop(rig);
        let again = apply(&switch, &world.to_json());
        assert_eq!((again.flow_mods, again.ovsdb_transactions, again.zone_flushes), (0, 0, 0));
    }
}
