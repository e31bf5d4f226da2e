//! After any change, the embedded switch's cache keeps only megaflows that are still right, for
//! every packet inside their masks. No sweep is needed for that.

use std::sync::Arc;
use std::time::Duration;

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Config, Draft, Numbering, Transaction, Version};
use flowsnap_flow::{Flow, GroupId, Key, OfPort, Parser};
use flowsnap_switch::{EmbeddedSwitch, Entrance, Outer, SwitchControl};
use flowsnap_testkit::world::{Dice, World};
use flowsnap_testkit::{Frame, tcp};
use flowsnap_xlate::{
    BridgeId, Datapath, DatapathParts, Difference, FragmentMode, Mirrors, Port, PortId, PortKind,
    Side, Translator, Tunnel, VlanMode, differences,
};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::lab;
use crate::properties::{effects, sibling, variable_fields};
use crate::random::{Random, TABLES};

const BRIDGES: [(&str, bool); 4] =
    [("main", false), ("side", false), ("leaf", true), ("lan", true)];

/// How many megaflows outlived a change, and how many did not.
#[derive(Debug, Default)]
struct Tally {
    kept: usize,
    outdated: usize,
}

/// Compares each megaflow that a frame could meet with fresh translations of packets inside it.
/// Some of those are made to match a flow that changed since `before`, as far as the mask allows.
fn check(switch: &EmbeddedSwitch, before: &Datapath, random: &mut Random, tally: &mut Tally) {
    let (datapath, macs, mut translator) = (switch.datapath(), switch.macs(), Translator::new());
    let mut changed = Vec::new();
    differences(before, &datapath, &mut |difference| {
        if let Difference::Flow(_, key) = difference {
            changed.push(key.matches.clone());
        }
    });
    let flows = switch.megaflows();
    tally.outdated += flows.iter().filter(|flow| flow.is_outdated()).count();
    for flow in flows.iter().filter(|flow| !flow.is_outdated()) {
        tally.kept += 1;
        let (own, cached) = (flow.packet(), flow.translation());
        let mut aimed = own.clone();
        if let Some(matches) = changed.choose(&mut random.rng) {
            for wanted in variable_fields(own).into_iter().map(|field| matches.get(field)) {
                let free = wanted.mask & !cached.mask().get(wanted.field);
                aimed.set_masked(wanted.field, wanted.value, free);
            }
        }
        let donor = flows.choose(&mut random.rng).unwrap().packet();
        let packets: [&Key; 3] = [own, &aimed, &sibling(own, cached.mask(), donor, random)];
        for packet in packets {
            let fresh = translator.translate_with(&datapath, flow.start(), packet, &macs, &mut ());
            let [fresh, cached] = [fresh, cached]
                .map(|it| (it.verdict(), effects(it, packet), it.continuations(), it.sightings()));
            assert_eq!(cached, fresh, "{packet:?}\nin {flow:?}\nafter a change to {changed:?}");
        }
    }
}

fn frame(random: &mut Random) -> (Entrance, Vec<u8>) {
    let mut link = Frame::between(random.pick("{mac}"), random.pick("{mac}"));
    if random.rng.random_ratio(1, 4) {
        link = link.vlan(random.pick("{vlan}").parse().unwrap());
    }
    let family = random.pick("ip ip ip ip6");
    let [from, to] = [(); 2].map(|()| random.pick(&format!("{{{family}}}")));
    let [source, destination] = [(); 2].map(|()| random.pick("{service}").parse().unwrap());
    let ip = link.ip(from, to).ttl(random.pick("{ttl}").parse().unwrap());
    let frame = match random.rng.random_range(0..8) {
        0 => link.arp_request(random.pick("{ip}"), random.pick("{ip}")),
        1 => ip.echo_request(1).to_vec(),
        2 => ip.payload([0; 1500]).udp(source, destination).fragments(1400).swap_remove(0),
        3..=5 => ip.udp(source, destination).to_vec(),
        _ => ip.tcp(source, destination, tcp::SYN).to_vec(),
    };
    if random.rng.random_ratio(1, 8) {
        let [remote, local] = [(); 2].map(|()| random.pick("{vtep}").parse().unwrap());
        return (Outer::new(remote, local, random.rng.random_range(0..4)).into(), frame);
    }
    let bridge = BridgeId::of(&random.pick("main main side lan"));
    (PortId::new(bridge, port(random)).into(), frame)
}

fn port(random: &mut Random) -> OfPort {
    OfPort::new(random.pick("1 1 2 2 3 4 5 6 9").parse().unwrap())
}

fn change(datapath: &mut Datapath, random: &mut Random) {
    let &(name, floods) = BRIDGES.choose(&mut random.rng).unwrap();
    let (table, bridge) = (random.rng.random_range(0..TABLES), datapath.put_bridge(name));
    let known: Option<Arc<Flow>> = bridge.flows().choose(&mut random.rng).cloned();
    match (random.rng.random_range(0..20), known) {
        (0..=2, Some(flow)) => drop(bridge.remove_flow(&flow.key)),
        // Other actions for a flow, or a rival with its priority.
        (3..=6, Some(flow)) => {
            let head = format!("priority={},{}", flow.key.priority, random.matches());
            let mut other = random.flow(&head, flow.key.table.get(), floods);
            if random.rng.random() && !flow.is_clause() {
                other.key.matches = flow.key.matches.clone();
                other.actions = vec![flowsnap_flow::Action::output(port(random))].into();
            }
            bridge.put_flow(Arc::new(other));
        }
        (7, _) => {
            random.table(table, floods).into_iter().for_each(|it| _ = bridge.put_flow(it.into()));
        }
        (8, _) => {
            let groups = Parser::lenient().groups(&random.groups()).unwrap();
            bridge.put_group(groups.choose(&mut random.rng).unwrap().clone());
        }
        (9, _) => bridge.remove_group(GroupId::new(random.rng.random_range(1..=5))),
        (10..=11, _) => {
            let mut mirrors = Mirrors::default();
            for _ in 0..random.rng.random_range(0..3) {
                let side = *[Side::From, Side::To].choose(&mut random.rng).unwrap();
                mirrors.add(port(random), [(side, port(random))]);
            }
            bridge.set_mirrors(Some(mirrors).filter(|it| *it != Mirrors::default()));
        }
        (12, _) if random.rng.random() => bridge.set_external(!bridge.is_external()),
        (12, _) => {
            let modes = [FragmentMode::Normal, FragmentMode::NxMatch, FragmentMode::Drop];
            bridge.set_fragment_mode(*modes.choose(&mut random.rng).unwrap());
        }
        (13..=16, _) => change_port(datapath, name, random),
        _ => {
            let head = format!("priority={},{}", random.rng.random_range(0..70), random.matches());
            bridge.put_flow(Arc::new(random.flow(&head, table, floods)));
        }
    }
}

fn change_port(datapath: &mut Datapath, bridge: &str, random: &mut Random) {
    let number = port(random);
    let plain = lab::plain(bridge, number.get());
    let port = match random.rng.random_range(0..8) {
        kind @ (0 | 1) => {
            let number = if kind == 0 { number } else { OfPort::new(lab::PATCH_BACK) };
            datapath.remove_port(PortId::new(BridgeId::of(bridge), number));
            return;
        }
        2 => return lab::patch(datapath, [("main", lab::PATCH), ("side", lab::PATCH_BACK)]),
        3 => plain.with_bfd(true),
        4 => plain.with_vlans(VlanMode::Access(random.pick("{vlan}").parse().unwrap())),
        5 => Port::new(number, random.pick(&format!("{bridge}-renamed{{n}}")), PortKind::System),
        6 => {
            let (remote, key) = (random.pick("flow {vtep}"), random.pick("flow {n}"));
            let tunnel = Tunnel::new("vxlan", [("remote_ip", &*remote), ("key", &*key)]).unwrap();
            Port::new(number, plain.name(), PortKind::Tunnel(Box::new(tunnel)))
        }
        _ => plain,
    };
    datapath.put_port(bridge, port);
}

/// Outdates every megaflow, and leaves all else as it was.
fn empty_cache(switch: &EmbeddedSwitch) {
    let (datapath, mut other) = (switch.datapath(), switch.datapath());
    for bridge in datapath.bridges() {
        other.put_bridge(bridge.name()).set_external(!bridge.is_external());
    }
    switch.install_datapath(other);
    switch.install_datapath(datapath);
}

#[test]
fn any_change_to_random_bridges_outdates_every_megaflow_that_it_makes_wrong() {
    let mut tally = Tally::default();
    for seed in (crate::first_seed()..).take(crate::packets_wanted() / 100) {
        let mut random = Random::new(seed);
        let mut datapath = random.tables().datapath;
        let [switch, uncached] = [(); 2].map(|()| EmbeddedSwitch::with_datapath(datapath.clone()));
        let frames = Vec::from_iter((0..60).map(|_| frame(&mut random)));
        for step in 0..40 {
            // Time passes, so that learned addresses age.
            [&switch, &uncached]
                .iter()
                .for_each(|it| it.set_time(Duration::from_secs(step / 20 * 300)));
            for (entrance, frame) in frames.choose_multiple(&mut random.rng, 20) {
                let [got, expected] =
                    [&switch, &uncached].map(|it| it.inject(entrance.clone(), frame));
                assert_eq!(got, expected, "seed {seed}, step {step}");
                empty_cache(&uncached);
            }
            let before = datapath.clone();
            change(&mut datapath, &mut random);
            [&switch, &uncached].iter().for_each(|it| it.install_datapath(datapath.clone()));
            check(&switch, &before, &mut random, &mut tally);
            if step % 3 != 0 {
                switch.revalidate();
            }
        }
    }
    assert!(tally.outdated > 500 && tally.kept > 5 * tally.outdated, "{tally:?}");
}

#[test]
fn any_change_to_a_configuration_outdates_every_megaflow_that_it_makes_wrong() {
    let config = |world: &World| Config::from_json(&world.to_json()).unwrap();
    let mut tally = Tally::default();
    for seed in (crate::first_seed()..).take(crate::packets_wanted() / 125) {
        let (mut dice, mut random) = (Dice::new(seed), Random::new(seed));
        let mut world = dice.world();
        let mut draft =
            Draft::new(&config(&world), None, Numbering::Engine, Version::FIRST).unwrap();
        let mut program = Program::compile(&draft.snapshot());
        let switch = EmbeddedSwitch::new(&program);
        switch.set_time(Duration::ZERO);
        for _ in 0..15 {
            for (port, frame) in dice.traffic(&world) {
                switch.inject(port.as_str(), frame);
            }
            dice.change(&mut world);
            draft.apply(&Transaction::replace(config(&world))).unwrap();
            let before = program.datapath().clone();
            program = program.next(&draft.snapshot());
            switch.install(&program);
            check(&switch, &before, &mut random, &mut tally);
            switch.revalidate();
        }
    }
    assert!(tally.outdated > 200 && tally.kept > 3 * tally.outdated, "{tally:?}");
}
