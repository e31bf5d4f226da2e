//! Incremental validation and indexes against their naive twin: starting afresh.

use std::collections::BTreeSet;

use flowsnap_engine::{
    AddressSet, Bridge, BridgeMode, Config, Device, Draft, FlowSet, Group, Host, Kind, Network,
    Numbering, Object, Port, Rule, Snapshot, Transaction, Version, callers, router_zones,
};
use flowsnap_testkit::world::Dice;

use crate::mac;

const HOST: Option<&str> = Some("a");
const NAMES: [&str; 3] = ["a", "b", "c"];

fn assert_as_if_fresh(snapshot: &Snapshot, host: Option<&str>) {
    let fresh = Snapshot::new(snapshot.config(), host).unwrap();
    assert_eq!(snapshot.bridges(), fresh.bridges());
    assert_eq!(snapshot.networks_bridge(), fresh.networks_bridge());
    for name in Kind::ALL.iter().flat_map(|kind| fresh.config().names(*kind)) {
        assert_eq!(snapshot.ports_on(name), fresh.ports_on(name));
        assert_eq!(snapshot.members(name), fresh.members(name));
        assert_eq!(snapshot.ports_of(name), fresh.ports_of(name));
        assert_eq!(snapshot.load(name), fresh.load(name));
    }
    assert!(snapshot.devices().keys().eq(fresh.devices().keys()));
    assert!(snapshot.links().keys().eq(fresh.devices().keys()));
    let mut numbers = BTreeSet::new();
    for ((id, device), fresh) in snapshot.devices().iter().zip(fresh.devices().values()) {
        let mut timeless = Device::clone(device);
        timeless.incarnation = fresh.incarnation;
        assert_eq!(timeless, **fresh);
        let number = snapshot.number(id).unwrap();
        assert!(device.ofport_request.is_none_or(|asked| asked == number.get()));
        assert!(numbers.insert((&device.bridge, number)), "{number} is used twice");
    }
}

#[test]
fn replacing_documents_leaves_what_a_fresh_start_gives() {
    for seed in 0..15 {
        let mut dice = Dice::new(seed);
        let mut world = dice.world();
        let mut draft =
            Draft::new(&Config::new(), None, Numbering::Engine, Version::FIRST).unwrap();
        for _ in 0..25 {
            dice.change(&mut world);
            let config = Config::from_json(&world.to_json()).unwrap();
            draft.apply(&Transaction::replace(config.clone())).unwrap();
            assert_eq!(*draft.snapshot().config(), config);
            assert_as_if_fresh(&draft.snapshot(), None);
        }
    }
}

#[test]
fn replacing_gateways_leaves_what_a_fresh_start_gives() {
    for seed in 0..15 {
        let (mut dice, host) = (Dice::new(seed), Some("host0"));
        let mut site = dice.site(true);
        let mut draft =
            Draft::new(&Config::new(), host, Numbering::Engine, Version::FIRST).unwrap();
        for _ in 0..25 {
            dice.change_site(&mut site);
            let config = Config::from_json(&site.to_json()).unwrap();
            draft.apply(&Transaction::replace(config.clone())).unwrap();
            let (snapshot, fresh) = (draft.snapshot(), Snapshot::new(&config, host).unwrap());
            assert_eq!(*snapshot.config(), config);
            assert_as_if_fresh(&snapshot, host);
            assert!(router_zones(&snapshot).keys().eq(router_zones(&fresh).keys()));
            let callers =
                |it: &Snapshot| BTreeSet::from_iter(callers(it).ports().values().cloned());
            assert_eq!(callers(&snapshot), callers(&fresh));
        }
    }
}

fn any_port(dice: &mut Dice) -> Port {
    let mut port = match dice.below(4) {
        0 => Port::plain(dice.one_of(["x", "y", "br-int"])),
        1 => Port::plain("x")
            .with_type("vxlan")
            .with_option("remote_ip", dice.one_of(["flow", "192.0.2.1"]))
            .with_option("key", dice.one_of(["flow", "1"])),
        _ => Port::on(dice.one_of(NAMES), mac(dice.below(3).into())).ip([10, 0, 0, dice.below(3)]),
    };
    if dice.chance(40) {
        port = port.with_host(dice.one_of(NAMES));
    }
    if dice.chance(30) {
        port = port.with_ofport(1 + u16::from(dice.below(2)));
    }
    match dice.below(6) {
        0 => port.with_interface(dice.one_of(["a", "y"])),
        1 | 2 => port.group(dice.one_of(NAMES)),
        _ => port,
    }
}

/// An object from a world so small that it often clashes with others, or dangles.
fn any_object(dice: &mut Dice) -> (&'static str, Object) {
    let (name, bridge) = (dice.one_of(NAMES), dice.one_of(["x", "y", "br-int"]));
    let modes = [BridgeMode::Networks, BridgeMode::Flows, BridgeMode::Flows, BridgeMode::Learning];
    let flow = format!("ip,actions=output:{}", 1 + dice.below(2)).parse().unwrap();
    let datapath = dice.one_of(["netdev", "system"]);
    match dice.below(15) {
        0 => (bridge, Bridge::external().into()),
        1 | 2 => {
            (bridge, Bridge::new().with_mode(dice.one_of(modes)).with_datapath(datapath).into())
        }
        3 => (name, Host::new().with_vxlan_port(dice.one_of([4789, 8472])).into()),
        4 => (name, Host::at([192, 0, 2, dice.below(3)]).into()),
        5 => (name, Network::local().into()),
        6 => (name, Network::overlay(1 + u32::from(dice.below(2))).into()),
        7 => (name, Network::provided_by(bridge, dice.one_of([None, Some(5)])).into()),
        8 => (name, Group::new().rule(Rule::egress().with_remote_group(dice.one_of(NAMES))).into()),
        9 => (name, Group::new().rule(Rule::egress().with_remote_set(dice.one_of(NAMES))).into()),
        10 => (name, AddressSet::new().into()),
        11 => (name, FlowSet::new(bridge, [flow]).into()),
        _ => (name, any_port(dice).into()),
    }
}

#[test]
fn a_transaction_is_accepted_exactly_when_its_outcome_is_valid() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..40 {
        let mut dice = Dice::new(seed);
        let mut draft =
            Draft::new(&Config::new(), HOST, Numbering::Engine, Version::FIRST).unwrap();
        for step in 0..200 {
            let before = draft.snapshot();
            let (mut transaction, mut outcome) = (Transaction::new(), before.config().clone());
            for _ in 0..=dice.below(3) {
                let (name, object) = any_object(&mut dice);
                if dice.chance(25) {
                    transaction.delete_if_exists(object.kind(), name);
                    outcome.remove(object.kind(), name);
                } else {
                    transaction.put(name, object.clone());
                    outcome.put(name, object);
                }
            }
            match (draft.apply(&transaction), Snapshot::new(&outcome, HOST)) {
                (Ok(_), Ok(_)) => {
                    accepted += 1;
                    assert_eq!(*draft.snapshot().config(), outcome);
                    assert_as_if_fresh(&draft.snapshot(), HOST);
                }
                (Err(_), Err(_)) => {
                    refused += 1;
                    assert_eq!(draft.snapshot(), before);
                }
                (ours, fresh) => {
                    panic!("seed {seed}, step {step}: {ours:?}, not {:?}", fresh.err())
                }
            }
        }
    }
    assert!(accepted > 1500 && refused > 1500, "{accepted} accepted, {refused} refused");
}
