//! Which megaflows a change outdates. `xlate/tests/translate/outdating.rs` checks that it is never
//! too few; these check that it is not too many.

use std::sync::Arc;
use std::time::Duration;

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Config, Draft, Kind, Numbering, Transaction, Version};
use flowsnap_flow::{OfPort, Parser};
use flowsnap_switch::{EmbeddedSwitch, SwitchControl};
use flowsnap_testkit::Frame;
use flowsnap_testkit::workload::{ipv4, mac, name};
use flowsnap_xlate::{Datapath, DatapathParts, Mirrors, Port, PortKind, Side};

use crate::{HOSTS, both_ways, embedded};

/// Makes a change, and counts the megaflows that a sweep then has to translate.
fn outdated_by(switch: &EmbeddedSwitch, change: impl FnOnce(&mut Datapath)) -> usize {
    let mut datapath = switch.datapath();
    change(&mut datapath);
    switch.install_datapath(datapath);
    let sweep = switch.revalidate();
    sweep.confirmed + sweep.changed
}

fn adding(flow: &str) -> impl FnOnce(&mut Datapath) {
    move |datapath| _ = datapath.put_bridge("br0").put_flow(Arc::new(flow.parse().unwrap()))
}

fn to_port(port: u16) -> Vec<u8> {
    both_ways(HOSTS[0]).0.udp(1, port).to_vec()
}

#[test]
fn a_flow_outdates_the_megaflows_whose_packets_it_could_take() {
    let flow = |port| format!("priority=10,udp,tp_dst={port} actions=output:2\n");
    let switch = embedded(&(1..=64).map(flow).collect::<String>());
    (1..=64).for_each(|port| _ = switch.inject("p1", to_port(port)));
    for (flow, outdated) in [
        ("priority=10,udp,tp_dst=7 actions=output:3", 1),
        ("priority=10,udp,tp_dst=700 actions=output:3", 0),
        ("priority=9,udp actions=drop", 0),
        ("priority=20,tcp actions=drop", 0),
        ("table=1,priority=20 actions=drop", 0),
        ("priority=20,udp,tp_dst=16/0xfff0 actions=drop", 16),
        // Those sixteen are now one. No mask has the source port, so each has packets that this takes.
        ("priority=30,udp,tp_src=9 actions=drop", 49),
    ] {
        assert_eq!(outdated_by(&switch, adding(flow)), outdated, "{flow}");
    }
}

#[test]
fn a_flow_that_turns_a_tie_between_two_others_outdates_their_megaflow() {
    let switch = embedded(
        "priority=5,udp,tp_dst=1 actions=output:2\npriority=6,udp,tp_dst=9 actions=drop\n\
         priority=5,udp,tp_src=1 actions=output:3",
    );
    assert_eq!(switch.inject("p1", to_port(1)).ports(), ["p2"]);
    assert_eq!(outdated_by(&switch, adding("priority=7,udp,tp_src=9 actions=drop")), 1);
    assert_eq!(switch.inject("p1", to_port(1)).ports(), ["p3"]);
}

#[test]
fn a_port_group_or_mirror_outdates_the_megaflows_that_use_it() {
    let switch = embedded(
        "udp,tp_dst=2 actions=output:2\nudp,tp_dst=3 actions=group:1\nudp,tp_dst=4 actions=flood",
    );
    let group = |text: &'static str| {
        let group = Parser::lenient().groups(text).unwrap().remove(0);
        move |datapath: &mut Datapath| datapath.put_bridge("br0").put_group(group)
    };
    let port = |number, name: &'static str| {
        let port = Port::new(OfPort::new(number), name, PortKind::System);
        move |datapath: &mut Datapath| _ = datapath.put_port("br0", port)
    };
    (2..=4).for_each(|port| _ = switch.inject("p1", to_port(port)));
    assert_eq!(outdated_by(&switch, group("group_id=2,type=all")), 0);
    assert_eq!(outdated_by(&switch, group("group_id=1,type=all,bucket=output:3")), 1);
    assert_eq!(outdated_by(&switch, port(4, "p4")), 1, "the flood");
    assert_eq!(outdated_by(&switch, port(2, "renamed")), 2);
    assert_eq!(switch.inject("p1", to_port(2)).ports(), ["renamed"]);

    let mut mirrors = Mirrors::default();
    mirrors.add(OfPort::new(4), [(Side::To, OfPort::new(3))]);
    assert_eq!(outdated_by(&switch, |it| it.put_bridge("br0").set_mirrors(Some(mirrors))), 2);
    assert_eq!(switch.inject("p1", to_port(3)).ports(), ["p3", "p4"]);
}

#[test]
fn very_many_shapes_in_one_change_still_outdate_what_they_must() {
    let switch = embedded("priority=1,udp,tp_dst=1 actions=output:2");
    assert_eq!(switch.inject("p1", to_port(1)).ports(), ["p2"]);
    let outdated = outdated_by(&switch, |datapath| {
        (2..200).for_each(|mask| adding(&format!("tcp,tp_dst=0/{mask} actions=drop"))(datapath));
        adding("priority=2,udp,tp_dst=1/0xff01 actions=output:3")(datapath);
    });
    assert_eq!((outdated, switch.inject("p1", to_port(1)).ports()), (1, vec!["p3"]));
}

#[test]
fn guests_that_come_and_go_outdate_only_their_own_traffic() {
    let guest = |guest| {
        let (name, mac, ip) = (name(guest), mac(guest), ipv4(guest));
        format!(
            "ports.{name} = {{ network = 'net', mac = '{mac}', ips = ['{ip}'], groups = ['all'] }}\n"
        )
    };
    let text = "networks.net = {}\n\
        groups.all.rules = [{ direction = 'egress' }, { direction = 'ingress', remote_group = 'all' }]\n";
    let config =
        Config::from_toml(&(text.to_owned() + &(1..=40).map(guest).collect::<String>())).unwrap();
    let mut draft = Draft::new(&config, None, Numbering::Engine, Version::FIRST).unwrap();
    let mut program = Program::compile(&draft.snapshot());
    let switch = EmbeddedSwitch::new(&program);
    switch.set_time(Duration::ZERO);
    let talk = |from, to| {
        let frame = Frame::between(mac(from), mac(to)).ip(ipv4(from), ipv4(to)).udp(4000, 53);
        assert_eq!(switch.inject(name(from).as_str(), frame).ports(), [name(to)]);
    };
    let all_talk = || (1..=10).for_each(|pair| talk(4 * pair - 2, 4 * pair));
    let mut change = |change: &Transaction| {
        draft.apply(change).unwrap();
        program = program.next(&draft.snapshot());
        switch.install(&program);
        let sweep = switch.revalidate();
        sweep.confirmed + sweep.changed
    };
    all_talk();
    all_talk();
    let before = switch.stats();
    for silent in (1..=40).step_by(2).map(name) {
        assert_eq!(change(Transaction::new().delete_port(&silent)), 0);
        let port = config.get(Kind::Port, &silent).unwrap();
        assert_eq!(change(Transaction::new().put(&silent, port)), 0);
        all_talk();
    }
    assert_eq!(switch.stats().translations, before.translations);
    let outdated = change(Transaction::new().delete_port(name(4)));
    assert!((1..=before.megaflows / 10).contains(&outdated), "{outdated} of {before:?}");
}
