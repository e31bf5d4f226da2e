//! `diff`, and its verdicts beside those of the real switch.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use flowsnap_testkit::world::{Dice, Network, Port, Rule, SERVICE_PORTS, UPLINK, World};
use flowsnap_testkit::{Frame, Switch, pcap, tcp};
use serde_json::Value;

use crate::run::{Outcome, PAIR, Scratch, apply, apply_with, state_of};

const WEB: &str = "02:00:00:00:00:01";
const DB: &str = "02:00:00:00:00:02";
const STRANGER: &str = "02:00:00:00:ff:ff";

fn diff(old: &str, new: &str, frames: &[Vec<u8>], flags: &str) -> Outcome {
    let scratch = Scratch::with("old", old);
    scratch.write("new", new);
    scratch.write("traffic.pcap", pcap(frames));
    scratch.run(format!("diff old new --traffic traffic.pcap {flags}"))
}

fn listed(report: &Value, key: &str) -> BTreeSet<String> {
    let entries = report[key].as_array().unwrap().iter();
    entries.map(|entry| entry["connection"].as_str().unwrap().to_owned()).collect()
}

fn to_db(port: u16) -> Vec<u8> {
    let ip = Frame::between(WEB, DB).ip("10.0.0.1", "10.0.0.2").payload([7; 200]);
    ip.tcp(40000, port, tcp::SYN).as_ref().to_vec()
}

#[test]
fn a_changed_rule_shows_its_object_its_flows_and_the_connections_with_their_rules() {
    let new = PAIR.replace("ports = 5432", "ports = 22");
    let arp = Frame::between(WEB, "ff:ff:ff:ff:ff:ff").arp_request("10.0.0.1", "10.0.0.2");
    let frames = [to_db(5432), to_db(5432), to_db(22), to_db(80), arp];
    diff(PAIR, &new, &frames, "").says(&[
        "change group server",
        "tp_dst=22",
        "cut tcp 10.0.0.1:40000 > 10.0.0.2:5432",
        "opened tcp 10.0.0.1:40000 > 10.0.0.2:22",
        "allowed by rule 1 of group server (allow ingress tcp 22 from group client)",
        "now: ingress to db: denied",
        "Of 3 captured connections, 1 would be cut and 1 opened",
    ]);
    let report = diff(PAIR, PAIR, &frames, "--json").json();
    for key in ["flows_added", "flows_removed", "connections_cut", "connections_opened"] {
        assert_eq!(report[key], 0, "{key}");
    }
}

#[test]
fn a_capture_that_starts_in_mid_connection_or_has_a_snap_length_is_judged_alike() {
    let answer = Frame::between(DB, WEB).ip("10.0.0.2", "10.0.0.1").tcp(5432, 40000, tcp::ACK);
    let closed = PAIR.replace("ports = 5432", "ports = 22");
    for frame in [answer.as_ref().to_vec(), to_db(5432)[..64].to_vec()] {
        let report = diff(PAIR, &closed, &[frame], "--json").json();
        assert_eq!(listed(&report, "cut"), ["tcp 10.0.0.1:40000 > 10.0.0.2:5432".into()].into());
    }
}

#[test]
fn a_port_is_known_by_its_mac_and_address_through_renames_and_on_any_host() {
    let twin = "[networks.red]\n[ports.a-twin]\nnetwork = 'red'\nmac = '02:00:00:00:00:01'\n";
    let old = PAIR
        .replace("[networks.blue]", "[hosts.a]\nvtep = '192.0.2.1'\n[networks.blue]\nvni = 7")
        + twin;
    let moved = old.replace("[ports.db]", "[ports.sql]\nhost = 'a'");
    let cut =
        |new: &str| diff(&old, new, &[to_db(5432)], "--json").json()["connections_cut"].clone();
    assert_eq!(cut(&moved), 0);
    assert_eq!(cut(&moved.replace("ports = 5432", "ports = 22")), 1);
}

#[test]
fn a_stranger_is_unjudged_until_it_is_given_a_way_in() {
    let old = format!(
        "{PAIR}[ports.router]\nnetwork = 'blue'\nmac = '02:00:00:00:00:09'\nport_security = false"
    );
    let new = old.replace(", remote_group = \"client\"", "");
    let syn = Frame::between(STRANGER, DB).ip("192.0.2.9", "10.0.0.2").tcp(40000, 5432, tcp::SYN);
    let frames = [syn.as_ref().to_vec()];
    diff(&old, &new, &frames, "").exits(0, &["1 connection could not be judged", "--default-port"]);
    diff(&old, &new, &frames, "--default-port router").says(&["0 would be cut and 1 opened"]);
    diff(&old, &new, &frames, "--default-port nobody").exits(2, &["`nobody`"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_dry_run_lists_the_flows_that_diff_does_and_writes_nothing() {
    let port = "[ports.cache]\nnetwork = 'blue'\nmac = '02:00:00:00:00:03'\ngroups = ['server']";
    let (switch, new) = (Switch::start(), PAIR.replace("ports = 5432", "ports = 22") + port);
    apply(&switch, PAIR);
    let before = state_of(&switch);
    apply_with(&switch, &new, "--dry-run").says(&["add port cache", "tp_dst=22"]);
    let plan = apply_with(&switch, &new, "--dry-run --json").json();
    assert_eq!(state_of(&switch), before);

    let report = diff(PAIR, &new, &[], "--json").json();
    let [added, changed, removed] = ["added", "changed", "removed"]
        .map(|key| plan["changes"]["flows"]["br-int"][key].as_array().unwrap().len());
    assert_eq!(report["flows_added"], added + changed);
    assert_eq!(report["flows_removed"], removed + changed);
    assert_eq!(apply(&switch, &new)["flow_mods"], plan["flow_mods"]);
}

/// A guest, or a stranger beyond the uplink.
#[derive(Clone)]
struct Party {
    port: String,
    mac: String,
    address: IpAddr,
}

struct Exchange {
    ends: [Party; 2],
    /// The first frame, and perhaps its reply.
    frames: Vec<Vec<u8>>,
}

/// The guests whose frames no other port of either world could have sent.
fn distinct_guests(worlds: &[World; 2]) -> Vec<(String, Party)> {
    let ports = || worlds.iter().flat_map(|world| &world.ports);
    let mut guests = Vec::new();
    for (name, port) in ports() {
        let mut others = ports().filter(|(other, _)| *other != name).map(|(_, other)| other);
        let is_shared = others.any(|other| {
            other.mac == port.mac
                || other.address_pairs.iter().any(|it| it.mac.as_ref() == Some(&port.mac))
        });
        let pairs = port.address_pairs.iter().filter(|it| it.mac.is_none()).map(|it| it.ip.addr());
        for address in
            port.ips.iter().copied().chain(pairs).filter(|it| !is_shared && !it.is_unspecified())
        {
            let party = Party { port: name.clone(), mac: port.mac.clone(), address };
            guests.push((port.network.clone(), party));
        }
    }
    guests
}

fn random_exchange(
    dice: &mut Dice,
    worlds: &[World; 2],
    client: u16,
) -> Option<(String, Exchange)> {
    let guests = distinct_guests(worlds);
    let (network, guest) = dice.any(&guests)?.clone();
    let is_ipv4 = guest.address.is_ipv4();
    let peers = guests.iter().filter(|(its, it)| {
        *its == network && it.port != guest.port && it.address.is_ipv4() == is_ipv4
    });
    let has_provider = worlds.iter().all(|world| world.networks[&network].provider.is_some());
    let peer = match has_provider && dice.chance(40) {
        true => Party { port: UPLINK.into(), mac: STRANGER.into(), address: dice.address(is_ipv4) },
        false => dice.any(peers)?.1.clone(),
    };
    let [a, b] = if dice.chance(50) { [guest, peer] } else { [peer, guest] };
    let ip =
        |from: &Party, to: &Party| Frame::between(&from.mac, &to.mac).ip(from.address, to.address);
    let (there, back, server) = (ip(&a, &b), ip(&b, &a), dice.one_of(SERVICE_PORTS));
    let sockets =
        format!("{} > {}", SocketAddr::new(a.address, client), SocketAddr::new(b.address, server));
    let (name, frames) = match dice.below(5) {
        0 | 1 => {
            let accept = back.tcp(server, client, tcp::SYN | tcp::ACK);
            (format!("tcp {sockets}"), [there.tcp(client, server, tcp::SYN), accept])
        }
        2 | 3 => (format!("udp {sockets}"), [there.udp(client, server), back.udp(server, client)]),
        _ => {
            let name =
                format!("icmp{} {} > {}", if is_ipv4 { "" } else { "v6" }, a.address, b.address);
            (name, [there.echo_request(client), back.echo_reply(client)])
        }
    };
    let frames =
        frames.iter().take(dice.one_of([1, 2, 2])).map(|it| it.as_ref().to_vec()).collect();
    (a.address != b.address).then_some((name, Exchange { ends: [a, b], frames }))
}

/// Whether each frame of the exchange reaches the other end on the switch.
fn works(switch: &Switch, world: &World, Exchange { ends: [a, b], frames }: &Exchange) -> bool {
    let Some(guest) = [a, b].iter().find_map(|end| world.ports.get(&end.port)) else {
        return false;
    };
    let vlan = world.networks[&guest.network].provider.and_then(|provider| provider.vlan);
    frames.iter().zip([(a, b), (b, a)]).all(|(frame, (from, to))| {
        let mut frame = frame.clone();
        if let Some(vlan) = vlan.filter(|_| from.port == UPLINK) {
            frame.splice(12..12, [0x8100, vlan].map(u16::to_be_bytes).concat());
        }
        if from.port == UPLINK || world.ports.contains_key(&from.port) {
            switch.receive(&from.port, [frame]);
        }
        !switch.take_sent().frames(&to.port).is_empty()
    })
}

/// Two worlds a few changes apart. Ports are on other hosts only where they can be reached there.
fn random_pair(dice: &mut Dice) -> [World; 2] {
    let mut old = dice.world();
    // Much of a wholly random world is shut, and stays so whatever changes.
    for (group, direction) in old.groups.values_mut().zip(["egress", "ingress", "egress"]) {
        group.rules.push(Rule { direction, action: "allow", ..Rule::default() });
    }
    let mut new = old.clone();
    (0..8).for_each(|_| dice.change(&mut new));
    [old, new].map(|mut world| {
        let is_local = |port: &&mut Port| world.networks[&port.network] == Network::default();
        world.ports.values_mut().filter(is_local).for_each(|port| port.host = None);
        world
    })
}

fn on_one_host(mut world: World) -> World {
    world.ports.values_mut().for_each(|port| port.host = None);
    world
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn on_random_pairs_it_lists_exactly_the_connections_whose_verdict_differs_on_the_switch() {
    let switch = Switch::start();
    let mut totals = [0; 2];
    for seed in 0..40 {
        let mut dice = Dice::new(seed);
        let fleets = random_pair(&mut dice);
        let worlds = fleets.clone().map(on_one_host);
        let exchanges: BTreeMap<_, _> = (40000..40060)
            .filter_map(|client| random_exchange(&mut dice, &worlds, client))
            .collect();
        let [before, after] = worlds.each_ref().map(|world| {
            apply(&switch, &world.to_json());
            switch.capture_all_ports();
            switch.appctl("revalidator/purge");
            switch.appctl("dpctl/flush-conntrack");
            switch.take_sent();
            let working = exchanges.iter().filter(|(_, exchange)| works(&switch, world, exchange));
            BTreeSet::from_iter(working.map(|(name, _)| name.clone()))
        });
        let frames = Vec::from_iter(exchanges.values().flat_map(|it| it.frames.clone()));
        let (cut, opened) = (&before - &after, &after - &before);
        // The verdict does not depend on the hosts, so one switch is the oracle for a fleet too.
        for [old, new] in [&worlds, &fleets] {
            let report = diff(&old.to_json(), &new.to_json(), &frames, "--json").json();
            assert_eq!(listed(&report, "cut"), cut, "seed {seed}: {:#}", report["cut"]);
            assert_eq!(listed(&report, "opened"), opened, "seed {seed}: {:#}", report["opened"]);
            assert_eq!(report["connections"], exchanges.len(), "seed {seed}");
        }
        totals = [totals[0] + cut.len(), totals[1] + opened.len()];
    }
    assert!(totals.iter().all(|total| *total >= 40), "{totals:?}");
}

#[test]
fn a_label_changes_its_object_and_no_flow() {
    let scratch = Scratch::with("old.toml", PAIR);
    scratch.write("new.toml", PAIR.replace("[ports.web]", "[ports.web]\nlabels.tier = 'front'"));
    scratch.run("diff old.toml new.toml").says(&["change port web", "0 flows added, 0 removed"]);
}
