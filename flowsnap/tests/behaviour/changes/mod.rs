//! While the configuration changes, each port gives the old verdict or the new one, never a mix.
//!
//! Sender and receiver may judge one packet by different versions. So one end of every probe is a
//! witness: a port without port security, which judges nothing.

mod bench;

use bench::{Bench, Probe};
use flowsnap_testkit::Frame;
use flowsnap_testkit::world::{
    AddressPair, Dice, Group, Network, Port, Rule, SERVICE_PORTS, World,
};

use crate::reference::sources;

type Address = (&'static str, &'static str);

/// Every network's witness has this MAC and address.
const WITNESS: Address = ("02:00:00:00:01:00", "10.0.0.99");
const ONE: Address = ("02:00:00:00:00:01", "10.0.0.1");
const TWO: Address = ("02:00:00:00:00:02", "10.0.0.2");
const SHARED: Address = ("02:00:00:00:00:77", "10.0.0.77");

fn port(network: &str, (mac, ip): Address, groups: &[&str]) -> Port {
    Port {
        host: None,
        network: network.into(),
        mac: mac.into(),
        ips: [ip.parse().unwrap()].into(),
        groups: groups.iter().map(|&group| group.into()).collect(),
        address_pairs: Vec::new(),
        port_security: true,
    }
}

fn with_pair(port: Port, (mac, ip): Address) -> Port {
    let pair = AddressPair { ip: format!("{ip}/32").parse().unwrap(), mac: Some(mac.into()) };
    Port { address_pairs: vec![pair], ..port }
}

fn with_witnesses(mut world: World) -> World {
    for network in world.networks.keys() {
        let witness = Port { port_security: false, ..port(network, WITNESS, &[]) };
        world.ports.insert(format!("w-{network}"), witness);
    }
    world
}

/// The networks `a` and `b` with `ports`, and the groups `p` and `q`. Those that are `open` allow
/// everything, and the others nothing.
fn world<const N: usize>(open: &[&str], ports: [(&str, Port); N]) -> World {
    let allow = |direction| Rule { direction, action: "allow", ..Rule::default() };
    let group = |name: &str| {
        let rules = ["ingress", "egress"].map(allow).into_iter().filter(|_| open.contains(&name));
        (name.to_owned(), Group { rules: rules.collect() })
    };
    with_witnesses(World {
        networks: ["a", "b"].map(|name| (name.into(), Network::default())).into(),
        groups: ["p", "q"].map(group).into(),
        ports: ports.map(|(name, port)| (name.into(), port)).into(),
        ..World::default()
    })
}

/// Goes back and forth between two worlds, while `vm` and the witness of `a` send to each other.
/// `vm` uses `address`, and each of the two gets all of the other's packets or none.
fn flip(worlds: &[World; 2], address: Address, delivers: bool) {
    let mut bench = Bench::start(worlds[0].clone());
    for world in worlds.iter().cycle().skip(1).take(8) {
        let probes =
            [bench.probe("vm", [address, WITNESS], 53), bench.probe("w-a", [WITNESS, address], 53)];
        let [delivered, dropped] = bench.change(world.clone(), &probes);
        assert!((delivered > 0) == delivers && dropped > 0, "{delivered} and {dropped}");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_changes_its_groups_loses_nothing_that_both_allow() {
    let worlds =
        [&["p"][..], &["p", "q"]].map(|groups| world(&["p"], [("vm", port("a", ONE, groups))]));
    flip(&worlds, ONE, true);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_loses_and_regains_port_security_loses_nothing() {
    let open = Port { port_security: false, ..port("a", ONE, &[]) };
    flip(&[port("a", ONE, &["p"]), open].map(|port| world(&["p"], [("vm", port)])), ONE, true);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_leaves_a_group_as_that_opens_gains_nothing() {
    let worlds = [["p", "q"], ["q", "p"]].map(|[closed, open]| {
        world(&[open], [("vm", port("a", ONE, &[closed])), ("other", port("b", TWO, &[open]))])
    });
    flip(&worlds, ONE, false);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_loses_an_address_as_its_rules_open_neither_sends_nor_gets_with_it() {
    let vm = port("a", ONE, &["p"]);
    let worlds = [world(&[], [("vm", with_pair(vm.clone(), SHARED))]), world(&["p"], [("vm", vm)])];
    flip(&worlds, SHARED, false);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_leaves_a_network_as_its_rules_open_exchanges_nothing_with_it() {
    let on = |network| [("vm", port(network, ONE, &["p"]))];
    flip(&[world(&[], on("a")), world(&["p"], on("b"))], ONE, false);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_newcomer_gets_nothing_that_was_meant_for_the_port_that_it_replaces() {
    let guests = [("vm", port("a", ONE, &["p"])), ("newcomer", port("b", TWO, &["p"]))];
    flip(&guests.map(|guest| world(&["p"], [guest])), ONE, false);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn random_changes_of_every_kind_give_no_verdict_that_neither_version_gives() {
    let seeds = std::env::var("FLOWSNAP_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let mut covered = [0, 0];
    for seed in 0..seeds {
        let mut dice = Dice::new(seed);
        let mut world = dice.world();
        let mut bench = Bench::start(with_witnesses(world.clone()));
        for _ in 0..25 {
            (0..6).for_each(|_| dice.change(&mut world));
            let new = with_witnesses(world.clone());
            let probes = telling_probes(&mut bench, &new, &mut dice);
            let [delivered, dropped] = bench.change(new, &probes);
            covered = [covered[0] + delivered, covered[1] + dropped];
        }
    }
    assert!(covered.iter().all(|&packets| packets > 1000), "only {covered:?} were checked");
}

/// Probes whose fate the change should not alter, half of them delivered. Those of ports that change
/// come first.
fn telling_probes(bench: &mut Bench, new: &World, dice: &mut Dice) -> Vec<Probe> {
    const EACH: usize = 6;
    let old = bench.world.clone();
    let is_guest = |(_, port): &(&String, &Port)| port.host.is_none() && port.mac != WITNESS.0;
    let mut probes = Vec::new();
    for _ in 0..200 {
        let Some((name, port)) = dice.any(old.ports.iter().filter(is_guest)) else { break };
        let (mac, addresses) = dice.any(sources(port)).expect("a link-local address, at least");
        let is_ipv4 = addresses.addr().is_ipv4();
        let (own, other) = (addresses.addr().to_string(), dice.address(is_ipv4).to_string());
        let (sender, mut ends) = match dice.chance(50) {
            true => (name.clone(), [(mac, &*own), (WITNESS.0, &*other)]),
            false => (format!("w-{}", port.network), [(WITNESS.0, &*other), (mac, &*own)]),
        };
        if dice.chance(15) {
            ends[1].0 = Frame::BROADCAST;
        }
        let probe = bench.probe(&sender, ends, dice.one_of(SERVICE_PORTS));
        let receivers = probe.receivers(&old);
        if receivers == probe.receivers(new) && own != other {
            probes.push((new.ports.get(name) == Some(port), receivers.is_empty(), probe));
        }
    }
    probes.sort_by_key(|(is_unchanged, ..)| *is_unchanged);
    let (dropped, delivered): (Vec<_>, Vec<_>) = probes.into_iter().partition(|probe| probe.1);
    [dropped, delivered]
        .into_iter()
        .flat_map(|it| it.into_iter().take(EACH))
        .map(|it| it.2)
        .collect()
}
