//! A change's flows are counted before it is accepted.

use std::sync::{Arc, Mutex};

use flowsnap_compile::{Budget, Compile, Program, USUAL_MAX_FLOWS};
use flowsnap_engine::{
    AddressSet, Config, ConfigError, Draft, FlowSet, Group, Meter, Numbering, ObjectChange, Port,
    Rule, Snapshot, Transaction, Version, overload,
};
use flowsnap_testkit::workload::{self, Remotes, SharedRules, scattered};
use flowsnap_testkit::world::Dice;

fn draft(config: &Config) -> Draft {
    Draft::new(config, Some("here"), Numbering::Engine, Version::FIRST).unwrap()
}

fn port(number: u16) -> Port {
    Port::on("net", workload::mac(number).parse().unwrap()).ip(workload::ipv4(number))
}

/// A group that names the same remote at each of so many priorities.
fn ranked(rule: Rule, priorities: u16) -> Group {
    (0..priorities).map(|priority| rule.clone().with_priority(priority)).collect()
}

/// `used` and `idle` name a set of 100 addresses, and `peers` a group of 30 remote ports.
fn example(priorities: u16) -> Config {
    let mut config = Config::from_toml(
        "hosts = { here = {}, far = {} }\nnetworks = { net = {}, big = {} }\n\
         groups.members = {}\nbridges.own.mode = 'flows'",
    )
    .unwrap();
    let by_set = || Rule::ingress().with_remote_set("set");
    config.put("set", scattered().take(100).fold(AddressSet::new(), AddressSet::address));
    config.put("used", ranked(by_set(), priorities));
    config.put("idle", ranked(by_set(), 50));
    config.put("peers", ranked(Rule::ingress().with_remote_group("members"), 10));
    config.put("vm", port(1).group("used").group("peers"));
    config.put("away", port(2).group("idle").with_host("far"));
    for number in 100..130 {
        config.put(workload::name(number), port(number).group("members").with_host("far"));
    }
    for number in 1000..2000 {
        let port = Port::on("big", workload::mac(number).parse().unwrap());
        config.put(workload::name(number), port.with_host("far"));
    }
    config
}

#[test]
fn counting_the_edit_of_one_flow_does_not_list_the_others() {
    let flow = |number| format!("reg0={number},actions=drop").parse().unwrap();
    let allocated = |size| {
        let mut config = Config::from_toml("hosts.here = {}\nbridges.own.mode = 'flows'").unwrap();
        config.put("set", FlowSet::new("own", (1..size).map(flow)));
        let mut draft = draft(&config).metered(Box::new(Budget::new(USUAL_MAX_FLOWS)));
        let mut edit = Transaction::new();
        edit.put_flows("set", [flow(0)]);
        allocation_counter::measure(|| _ = draft.apply(&edit).unwrap()).bytes_total
    };
    let (few, many) = (allocated(200), allocated(10_000));
    assert!(many < 2 * few, "{few} and {many} bytes");
}

#[test]
fn a_change_past_the_limit_is_refused_by_whichever_object_it_arrives() {
    let mut draft = draft(&example(10)).metered(Box::new(Budget::new(2000)));
    let before = draft.snapshot();
    let many = || scattered().skip(100).take(200);
    let flows = (0..900).map(|it| format!("priority={it},actions=drop").parse().unwrap());
    let wide = many().fold(port(3).group("members").with_host("far"), Port::ip);
    let on_big = Port::on("big", workload::mac(3).parse().unwrap());
    let larger = ranked(Rule::ingress().with_remote_set("set"), 20);
    let new = Transaction::new;
    for (change, path, words) in [
        (&*new().put_group("used", larger), "groups.used", "100 addresses of address set `set`"),
        (new().add_addresses("set", many()), "address_sets.set", "group `used` name with 10"),
        (new().put_port("vm", port(1).group("idle")), "ports.vm", "group `idle` name with 50"),
        (new().put_port("away", port(2).group("idle")), "ports.away", "groups `idle`, `used`"),
        (new().put_port("wide", wide), "ports.wide", "231 addresses of group `members`"),
        (new().put_port("first", on_big), "ports.first", "the ports of network `big`"),
        (new().put_flow_set("f", FlowSet::new("own", flows)), "flow_sets.f", "the limit is 2,000"),
        (&Transaction::replace(example(20)), "groups.used", "host `here` would need 2,"),
    ] {
        let refusal = draft.apply(change).unwrap_err();
        assert_eq!(refusal.path(), path);
        assert!(refusal.cause().contains(words), "{refusal}");
        assert!(refusal.suggestion().unwrap().contains("--max-flows"));
        assert!(draft.snapshot() == before);
    }
    draft
        .apply(new().put_group("idle", ranked(Rule::egress().with_remote_set("set"), 999)))
        .unwrap();
    draft.apply(&Transaction::replace(example(15))).unwrap();
}

#[test]
fn what_is_past_the_limit_from_the_start_is_not_compiled_and_may_only_shrink() {
    let mut draft = draft(&example(40)).metered(Box::new(Budget::new(2000)));
    let mut program = Program::compile(&draft.snapshot());
    for priorities in [30, 30, 10] {
        assert!(overload(program.snapshot()).unwrap().contains("address set `set`"));
        assert_eq!((program.flow_count(), program.work()), (0, 0));
        draft.apply(Transaction::new().put_port("more", port(3))).unwrap_err();
        assert!(draft.snapshot() == *program.snapshot());
        draft.apply(&Transaction::replace(example(priorities))).unwrap();
        program = program.next(&draft.snapshot());
    }
    assert_eq!(overload(program.snapshot()), None);
    assert!(program.flow_count() > 1000);
    assert!(program.tables() == Program::compile(&draft.snapshot()).tables());
}

/// A budget that the test can read while a draft has it.
#[derive(Debug)]
struct Shared(Arc<Mutex<Budget>>);

impl Meter for Shared {
    fn follow(&mut self, changes: &[ObjectChange], snapshot: &Snapshot) {
        self.0.lock().unwrap().follow(changes, snapshot);
    }

    fn excess(&self) -> usize {
        self.0.lock().unwrap().excess()
    }

    fn refusal(&self, changes: &[ObjectChange], snapshot: &Snapshot) -> ConfigError {
        self.0.lock().unwrap().refusal(changes, snapshot)
    }
}

#[test]
fn the_running_count_is_that_of_the_whole_after_any_changes_and_refusals() {
    let mut refusals = 0;
    for seed in 0..12 {
        let mut dice = Dice::with_many_groups(seed);
        let mut world = dice.world();
        let config = Config::from_json(&world.to_json()).unwrap();
        let draft = Draft::new(&config, None, Numbering::Engine, Version::FIRST).unwrap();
        let limit = Budget::of(&draft.snapshot(), 0).flows() + 20;
        let budget = Arc::new(Mutex::new(Budget::new(limit)));
        let mut draft = draft.metered(Box::new(Shared(Arc::clone(&budget))));
        for _ in 0..40 {
            dice.change(&mut world);
            let config = Config::from_json(&world.to_json()).unwrap();
            refusals += usize::from(draft.apply(&Transaction::replace(config)).is_err());
            let (snapshot, flows) = (draft.snapshot(), budget.lock().unwrap().flows());
            assert_eq!(flows, Budget::of(&snapshot, 0).flows(), "seed {seed}");
            assert!(flows <= limit);
        }
        // All but the fixed flows, and a few for each network and host.
        let (counted, made) = (budget.lock().unwrap().flows(), Program::compile(&draft.snapshot()));
        assert!(made.work() <= counted + 236 + 20, "{} of {counted}", made.work());
    }
    assert!(refusals > 20, "only {refusals} changes were refused");
}

#[test]
fn the_count_is_close_to_the_flows_that_are_made() {
    for remotes in [Remotes::Prefixes, Remotes::Sets, Remotes::Groups, Remotes::Everyone] {
        let toml = SharedRules { ports: 100, groups: 10, remotes, ranked: true }.toml();
        let snapshot = Snapshot::new(&Config::from_toml(&toml).unwrap(), None).unwrap();
        let counted = Budget::of(&snapshot, USUAL_MAX_FLOWS).flows();
        let made = Program::compile(&snapshot).work();
        assert!(counted.abs_diff(made) <= 200, "{counted} and {made} for {remotes:?}");
    }
}

#[test]
fn names_whose_hashes_collide_are_counted() {
    let mut config = Config::from_toml("hosts.here = {}\nnetworks.net = {}").unwrap();
    let budget = Arc::new(Mutex::new(Budget::new(USUAL_MAX_FLOWS)));
    let mut draft = draft(&config).metered(Box::new(Shared(Arc::clone(&budget))));
    for (number, group) in
        [(1, "group-6853"), (2, "group-30978"), (1, "group-30978"), (2, "group-6853")]
    {
        config.put(group, ranked(Rule::ingress(), 10));
        config.put(workload::name(number), port(number).group(group));
        draft.apply(&Transaction::replace(config.clone())).unwrap();
        assert_eq!(budget.lock().unwrap().flows(), Budget::of(&draft.snapshot(), 0).flows());
    }
}
