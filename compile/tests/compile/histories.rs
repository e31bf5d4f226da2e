//! Whatever led up to a configuration, its flows are the same.

use std::collections::BTreeSet;

use flowsnap_compile::{Compile, Program, Stage};
use flowsnap_engine::{
    Config, DeviceId, Draft, Link, LinkState, Numbering, Report, Transaction, Version,
};
use flowsnap_flow::OfPort;
use flowsnap_testkit::workload::DefaultGroup;
use flowsnap_testkit::world::{Dice, World};

use crate::Compiled;

fn config(world: &World) -> Config {
    Config::from_json(&world.to_json()).unwrap()
}

#[test]
fn incremental_equals_full_after_any_history() {
    for seed in 0..20 {
        let mut dice = if seed < 12 { Dice::new(seed) } else { Dice::with_many_groups(seed) };
        let mut world = dice.world();
        let mut compiled = Compiled::new(&config(&world));
        let mut flow_mods = 0;
        for _ in 0..25 {
            // Several transactions between two compiles, so a port can go and return unseen.
            for _ in 0..=dice.below(4) {
                dice.change(&mut world);
                compiled.draft.apply(&Transaction::replace(config(&world))).unwrap();
            }
            flow_mods += compiled.catch_up();
        }
        assert!(flow_mods > 50, "seed {seed} changed next to nothing");
        compiled.reload("");
        assert_eq!(compiled.program.flow_count(), 0);
        assert!(compiled.program.zones().is_empty());
    }
}

#[test]
fn incremental_equals_full_after_any_history_of_gateways() {
    for seed in 0..12 {
        let (mut dice, is_fleet) = (Dice::new(seed), seed % 3 > 0);
        let mut site = dice.site(is_fleet);
        let draft =
            Draft::new(&Config::new(), Some("host0"), Numbering::Engine, Version::default());
        let mut compiled = Compiled { program: Program::default(), draft: draft.unwrap() };
        let mut flow_mods = 0;
        for _ in 0..25 {
            for _ in 0..=dice.below(3) {
                dice.change_site(&mut site);
                let config = Config::from_json(&site.to_json()).unwrap();
                compiled.draft.apply(&Transaction::replace(config)).unwrap();
            }
            flow_mods += compiled.catch_up();
        }
        assert!(flow_mods > 500, "seed {seed} changed next to nothing");
        compiled.reload("[hosts.host0]");
        assert_eq!(compiled.program.flow_count(), 0);
    }
}

#[test]
fn incremental_equals_full_while_the_switch_numbers_and_renumbers_devices() {
    for seed in 100..108 {
        let mut dice = Dice::new(seed);
        let mut world = dice.world();
        let draft =
            Draft::new(&config(&world), None, Numbering::Switch, Version::default()).unwrap();
        let mut compiled = Compiled { program: Program::compile(&draft.snapshot()), draft };
        for _ in 0..25 {
            dice.change(&mut world);
            compiled.draft.apply(&Transaction::replace(config(&world))).unwrap();
            compiled.draft.report(renumbering(&mut dice, &compiled.draft));
            compiled.catch_up();
        }
        assert!(!compiled.program.zones().is_empty());
    }
}

/// Keeps most numbers, and spreads the others over several chunks or takes them away.
fn renumbering(dice: &mut Dice, draft: &Draft) -> Report {
    let (snapshot, mut report, mut taken) = (draft.snapshot(), Report::new(), BTreeSet::new());
    for (id, device) in snapshot.devices().iter() {
        let kept = snapshot.number(id).filter(|_| dice.chance(80));
        let number = kept.unwrap_or_else(|| OfPort::new(1 + 40 * u16::from(dice.below(30))));
        let state = match taken.insert(number) {
            true => LinkState::Attached(number),
            false => LinkState::Waiting("no such device".into()),
        };
        report.set(id.clone(), device, Link::new(state, None));
    }
    report
}

#[test]
fn a_reordered_document_needs_no_flow_mod() {
    for seed in 200..210 {
        let mut world = Dice::new(seed).world();
        let mut compiled = Compiled::new(&config(&world));
        world.groups.values_mut().for_each(|group| group.rules.reverse());
        world.ports.values_mut().for_each(|port| port.address_pairs.reverse());
        assert_eq!(compiled.commit(&Transaction::replace(config(&world))), 0);
    }
}

#[test]
fn networks_move_to_another_bridge_and_bridges_change_their_mode() {
    let ports = DefaultGroup { ports: 3 }.toml();
    let mut compiled = Compiled::from_toml(&ports);
    let flows = compiled.program.flow_count();
    compiled.reload(&format!("{ports}[bridges.guests]\nmode = 'networks'\n"));
    assert_eq!(compiled.program.tables().get("guests").unwrap().len(), flows);
    assert!(!compiled.program.tables().contains_key("br-int"));

    for (keys, flows) in [("", Some(1)), ("mode = 'flows'", Some(0)), ("external = true", None)] {
        compiled.reload(&format!("[bridges.guests]\n{keys}"));
        assert_eq!(compiled.program.tables().get("guests").map(|table| table.len()), flows);
    }
}

#[test]
fn a_port_that_is_deleted_and_added_again_owns_its_zone_anew() {
    let mut compiled = Compiled::from_toml(&DefaultGroup { ports: 2 }.toml());
    let before = compiled.program.clone();
    let port = before.snapshot().ports().get("vm1").unwrap().as_ref().clone();
    assert_eq!(compiled.commit(Transaction::new().delete_port("vm1").put_port("vm1", port)), 0);

    let renewed: Vec<_> = before.zones().diff(compiled.program.zones()).map(|c| *c.key).collect();
    assert_eq!(renewed, [before.snapshot().number(&DeviceId::Port("vm1".into())).unwrap()]);
}

#[test]
fn every_table_is_a_stage_that_ends_in_a_last_flow_and_every_flow_has_an_origin() {
    let compiled = Compiled::new(&config(&Dice::new(1).world()));
    let table = compiled.program.tables().get("br-int").unwrap();
    let used: BTreeSet<_> = table.iter().map(|flow| flow.key.table).collect();
    let last = table.iter().filter(|flow| flow.key.priority == 0 && flow.key.matches.is_empty());
    assert_eq!(last.map(|flow| flow.key.table).collect::<BTreeSet<_>>(), used);
    assert!(used.iter().all(|&table| Stage::of(table).is_some()));
    assert!(table.iter().all(|flow| table.origins(&flow.key).next().is_some()));
}
