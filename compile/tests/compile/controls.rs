//! What limits, counters, logs and special rules cost.

use flowsnap_compile::{Compile, Program, definitions};
use flowsnap_engine::{Config, Group, Limits, Port, Protocol, Rule, Transaction};
use flowsnap_testkit::workload::{self, DefaultGroup};
use flowsnap_testkit::world::Dice;

use crate::Compiled;

#[test]
fn incremental_equals_full_after_any_history() {
    for seed in 0..16 {
        let mut dice = Dice::with_controls(seed);
        let mut world = dice.world();
        let mut compiled = Compiled::new(&Config::from_json(&world.to_json()).unwrap());
        for _ in 0..25 {
            (0..=dice.below(4)).for_each(|_| dice.change(&mut world));
            compiled.commit(&Transaction::replace(Config::from_json(&world.to_json()).unwrap()));
            let table = compiled.program.tables().get("br-int").unwrap();
            let mut needs =
                table.iter().flat_map(|it| flowsnap_flow::Need::of_actions(&it.actions));
            assert!(needs.all(|need| definitions(table).contains_key(&need)), "seed {seed}");
        }
        compiled.reload("");
        assert!(compiled.program.tables().is_empty());
    }
}

/// The flows and the groups and meters, and the work to make them, for `ports` that share `rules` rules
/// about each other.
fn cost(ports: u16, rules: u16, control: fn(Rule, u16) -> Rule) -> usize {
    let mut config = Config::from_toml("networks.net = {}").unwrap();
    let rule =
        |port| Rule::ingress().with_protocol(Protocol::TCP).port(2 * port).with_remote_group("all");
    config.put("all", Group::from_iter((1..=rules).map(|index| control(rule(index), index))));
    for index in 1..=ports {
        let port = Port::on("net", workload::mac(index).parse().unwrap()).ip(workload::ipv4(index));
        config.put(workload::name(index), port.group("all"));
    }
    let program = Program::compile(&Compiled::new(&config).draft.snapshot());
    program.work() + definitions(program.tables().get("br-int").unwrap()).len()
}

#[test]
fn names_and_logs_bring_no_product_of_ports_and_rules() {
    let controls: [fn(Rule, u16) -> Rule; 3] = [
        |rule, index| rule.with_name(format!("rule{index}")),
        |rule, _| rule.with_log(true).reject(),
        |rule, _| rule.with_audit(true),
    ];
    for control in controls {
        let for_more_rules =
            [10, 200].map(|ports| cost(ports, 100, control) - cost(ports, 10, control));
        assert_eq!(for_more_rules[0], for_more_rules[1]);
        assert!(for_more_rules[0] <= 90 * 7, "{for_more_rules:?}");
    }
}

#[test]
fn a_control_that_is_taken_away_leaves_no_flow_and_no_meter() {
    let mut compiled = Compiled::from_toml(&DefaultGroup { ports: 3 }.toml());
    let before = compiled.program.clone();
    assert!(definitions(before.tables().get("br-int").unwrap()).is_empty());
    assert!(!before.directory().has_questions());

    let plain = Port::clone(before.snapshot().ports().get("vm1").unwrap());
    let limits = Limits::new().with_egress_kbps(1).with_ingress_kbps(1).with_connections(1);
    let rules = [Rule::ingress().reject(), Rule::egress().with_stateless(true).with_name("out")];
    let port = plain.clone().with_limits(limits).with_log_denied(true).group("more");
    compiled.commit(
        Transaction::new().put_group("more", Group::from_iter(rules)).put_port("vm1", port),
    );
    assert!(compiled.program.directory().has_questions());
    compiled.commit(Transaction::new().put_port("vm1", plain).delete_group("more"));
    assert!(compiled.program.tables() == before.tables());
}
