//! Groups and meters are kept as flows are.

use flowsnap_engine::{FlowSet, Transaction};
use flowsnap_flow::{Band, Meter};
use flowsnap_ofconn::{Error, Verb};
use flowsnap_testkit::{Switch, wait_until};

use crate::rig::*;

const LIMIT: &str = "meter=1,pktps,burst,stats,bands=type=drop,rate=1,burst_size=2";

/// One of each type and method. The first needs the last, so their order is not that of their ids.
const GROUPS: [&str; 6] = [
    "group_id=1,type=indirect,bucket=group:9",
    "group_id=2,type=ff,bucket=watch_port:2,output:2,bucket=watch_group:1,output:3",
    "group_id=3,type=select,bucket=weight:7,output:2,bucket=bucket_id:40,set_field:5->reg1,resubmit(,1)",
    "group_id=4,type=select,selection_method=dp_hash,selection_method_param=3,bucket=output:2",
    "group_id=5,type=select,selection_method=hash,fields(tcp_dst,ip_src=255.255.0.0,in_port),bucket=output:2",
    "group_id=9,type=all,bucket=output:2,bucket=output:3",
];

fn config(flows: &[&str], groups: &[&str], meters: &[&str]) -> String {
    let port = |n| format!("[ports.p{n}]\nbridge = 'br0'\nofport = {n}\n");
    let keys = format!("groups = {groups:?}\nmeters = {meters:?}\n");
    flow_sets(&[("a", flows)]) + &keys + &[1, 2, 3].map(port).concat()
}

fn everything() -> String {
    config(&["udp actions=meter:1,group:1"], &GROUPS, &[LIMIT])
}

fn listed(switch: &Switch) -> Vec<String> {
    let text = switch.ofctl("--no-names dump-groups br0") + &switch.ofctl("dump-meters br0");
    let mut lines =
        Vec::from_iter(text.lines().filter(|it| !it.contains("xid=")).map(String::from));
    lines.retain(|line| !line.is_empty());
    lines.sort();
    lines
}

fn outputs(switch: &Switch) -> Vec<String> {
    let sent = switch.inject("p1", datagram((1, 1), (2, 2)));
    sent.ports().into_iter().map(String::from).collect()
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn they_arrive_as_ovs_ofctl_would_install_them_and_a_second_apply_sends_nothing() {
    let (switch, by_hand) = (Switch::start(), Switch::start());
    assert_eq!(apply(&switch, &everything()).bundles, 1);
    by_hand.add_bridge("br0");
    by_hand.ofctl(["add-meter", "br0", LIMIT]);
    for index in [5, 0, 1, 2, 3, 4] {
        by_hand.ofctl(["add-group", "br0", GROUPS[index]]);
    }
    assert_eq!(listed(&switch), listed(&by_hand));
    // On 2.15 a new meter has nothing saved up.
    wait_until("the meter to let a packet pass", || outputs(&switch) == ["p2", "p3"]);
    let burst = switch.inject_all("p1", vec![datagram((1, 1), (2, 2)); 40]);
    assert!(burst.frames("p2").len() < 20, "the meter drops most");

    assert!(plan(options(&switch), &everything()).unwrap().is_empty());
    assert_eq!(apply(&switch, &everything()).bundles, 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn they_change_and_go_without_touching_other_flows() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &everything());
    let flow_mods = rig.counters().flow_mods;
    let changed = everything().replace("bucket=output:2,bucket=output:3", "bucket=output:3");
    let changed = changed.replace("rate=1,burst_size=2", "rate=9000,burst_size=9000");
    let planned = plan(options(&switch), &changed).unwrap().flows.remove(0).groups_and_meters;
    let planned = Vec::from_iter(planned.iter().map(|change| (change.verb, &*change.name)));
    assert_eq!(planned, [(Verb::Change, "meter 1"), (Verb::Change, "group 9")]);
    rig.change(&changed).unwrap();
    assert!(listed(&switch).concat().contains("rate=9000"));
    assert_eq!((outputs(&switch), rig.counters().flow_mods), (vec!["p3".to_owned()], flow_mods));

    rig.change(&config(&["udp actions=output:2"], &[], &[])).unwrap();
    assert_eq!((listed(&switch), outputs(&switch)), (vec![], vec!["p2".to_owned()]));
    assert_eq!((rig.counters().dumps, rig.counters().repairs), (1, 0));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn what_others_do_to_them_and_a_restart_are_repaired() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &everything());
    let wanted = listed(&switch);
    for meddling in [
        "mod-group br0 group_id=9,type=all,bucket=output:1",
        "del-groups br0 group_id=1",
        "add-group br0 group_id=77,type=all",
        "mod-meter br0 meter=1,kbps,bands=type=drop,rate=5",
        "del-meter br0 meter=1",
        "add-meter br0 meter=2,kbps,bands=type=drop,rate=5",
    ] {
        let repairs = rig.counters().repairs;
        switch.ofctl(meddling);
        wait_until(meddling, || rig.counters().repairs > repairs && listed(&switch) == wanted);
        rig.await_recovery(&switch);
    }
    switch.restart_vswitchd();
    rig.await_recovery(&switch);
    assert_eq!(listed(&switch), wanted);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_rejected_group_holds_its_own_flow_set_alone_and_undoing_that_restores_its_meter() {
    let switch = Switch::start();
    let good = config(&["udp actions=meter:1,output:2"], &[], &[LIMIT]);
    let rig = Rig::start(&switch, &good);
    let before = listed(&switch);
    let huge = format!("group_id=1,type=all{}", ",bucket=output:3".repeat(3000));
    let bad = config(&["udp actions=group:1"], &[&huge], &[&LIMIT.replace("rate=1", "rate=7")]);
    let other = "[flow_sets.b]\nbridge = 'br0'\nflows = ['tcp actions=output:3']";
    let Err(Error::Rejected { flows, .. }) = rig.change(&(bad + other)) else { panic!() };
    assert!(flows[0].to_string().starts_with("the group `group_id=1"), "{flows:?}");
    wait_until("the meter to let a packet pass", || outputs(&switch) == ["p2"]);
    assert_eq!(switch.flow_count("br0"), 2);

    rig.change(&good).unwrap();
    assert_eq!(listed(&switch), before);
    rig.assert_in_step(&switch);
}

#[test]
fn a_meter_that_no_text_could_say_and_a_stored_change_that_takes_a_used_group_are_refused() {
    let (engine, _) = engine(parse(&everything()));
    let mut change = Transaction::new();
    change.put_flow_set(
        "b",
        FlowSet::new("br0", []).with_meters([Meter::new(2, vec![Band::new(0, None)])]),
    );
    assert!(engine.submit(change).wait().is_err());

    let without = parse(&config(&["udp actions=meter:1,group:1"], &[], &[LIMIT]));
    let mut change = Transaction::replace(without);
    flowsnap_engine::mark_as_stored(&mut change);
    assert!(engine.submit(change).wait().is_err());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_stored_flow_keeps_the_group_that_was_made_for_it_by_hand() {
    let switch = Switch::start();
    apply(&switch, &config(&[], &[], &[]));
    switch.ofctl("add-group br0 group_id=7,type=all,bucket=output:3");
    let rig = Rig::start(&switch, &config(&["udp actions=group:7"], &[], &[]));
    assert_eq!(outputs(&switch), ["p3"]);
    assert_eq!(flowsnap_engine::excesses(&rig.engine.snapshot()).count(), 1);

    rig.change(&config(&["udp actions=group:7", "tcp actions=drop"], &[], &[])).unwrap();
    let another = Transaction::replace(parse(&config(&["udp actions=group:8"], &[], &[])));
    assert!(rig.engine.submit(another).wait().is_err());
    assert_eq!(outputs(&switch), ["p3"]);
}
