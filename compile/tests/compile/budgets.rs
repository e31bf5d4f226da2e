//! How many flows a configuration takes, and how many a change touches.

use std::fmt::Write;

use flowsnap_compile::Compile;
use flowsnap_engine::{FlowSet, Group, Port, Rule, Transaction};
use flowsnap_flow::Flow;
use flowsnap_testkit::workload::{self, AddressSet, DefaultGroup, Remotes, SharedRules};

use crate::Compiled;

#[test]
fn ten_rules_on_ten_thousand_addresses_share_them() {
    let mut compiled = Compiled::from_toml(&AddressSet { addresses: 10_000 }.toml());
    assert!((10_000..=10_500).contains(&compiled.program.flow_count()));

    let larger = AddressSet { addresses: 10_001 }.toml();
    assert_eq!(compiled.reload(&larger), 1);
    assert_eq!(compiled.program.work(), 1);

    assert_eq!(compiled.reload(&(larger + &AddressSet::rule(3, 443))), 2, "one for each family");
    assert!(compiled.program.work() <= 10);
}

#[test]
fn one_more_port_costs_the_same_in_a_group_of_any_size() {
    let costs = [120, 480].map(|ports| {
        let mut compiled = Compiled::from_toml(&DefaultGroup { ports }.toml());
        assert!(compiled.program.flow_count() <= 2_000 * usize::from(ports) / 120);
        (compiled.reload(&DefaultGroup { ports: ports + 1 }.toml()), compiled.program.work())
    });
    assert_eq!(costs[0], costs[1]);
    assert!((1..=24).contains(&costs[0].0), "{costs:?}");
}

#[test]
fn shared_rules_are_not_copied_for_each_port() {
    let kinds = [Remotes::Prefixes, Remotes::Sets, Remotes::Groups].map(|it| (it, true));
    for (remotes, ranked) in kinds.into_iter().chain([(Remotes::Everyone, false)]) {
        for groups in [1, 10] {
            let workload = SharedRules { ports: 1000, groups, remotes, ranked };
            let program = Compiled::from_toml(&workload.toml()).program;
            // The work also counts each action of a flow that many conjunctions share.
            assert!(program.work() <= 20_000, "{} for {workload:?}", program.work());
        }
    }
}

#[test]
fn a_port_with_a_group_of_its_own_or_a_shared_rule_costs_the_same_among_any_number() {
    for groups in [1, 10] {
        let costs = [200, 240].map(|ports| {
            let workload = SharedRules { ports, groups, remotes: Remotes::Sets, ranked: true };
            let mut compiled = Compiled::from_toml(&workload.toml());
            let port = Port::on("net", workload::mac(999).parse().unwrap()).group("own");
            let port = (0..groups).fold(port, |port, group| port.group(format!("shared{group}")));
            let own = Group::new().rule(Rule::egress());
            let for_port =
                compiled.commit(Transaction::new().put_group("own", own).put_port("new", port));
            let work = compiled.program.work();

            let shared = compiled.program.snapshot().groups().get("shared0").unwrap();
            let shared = Group::clone(shared).rule(Rule::egress());
            (for_port, work, compiled.commit(Transaction::new().put_group("shared0", shared)))
        });
        assert_eq!(costs[0], costs[1]);
        assert!(costs[0].0 <= 12 && costs[0].2 == 2, "{costs:?}");
    }
}

#[test]
fn editing_one_flow_of_a_large_set_derives_only_that_flow() {
    let flow =
        |number, actions| format!("reg0={number},actions={actions}").parse::<Flow>().unwrap();
    let flows = |actions| (0..3000).map(move |n| flow(n, if n == 7 { actions } else { "drop" }));
    let mut compiled = Compiled::from_toml("bridges = { br0.mode = 'flows', br1.mode = 'flows' }");
    let mut cost = |edit: &dyn Fn(&mut Transaction) -> &mut Transaction| {
        (compiled.commit(edit(&mut Transaction::new())), compiled.program.work())
    };
    assert_eq!(cost(&|it| it.put("set", FlowSet::new("br0", flows("drop")))), (3000, 3000));
    assert_eq!(cost(&|it| it.put_flows("set", [flow(7, "1")])), (1, 2));
    assert_eq!(cost(&|it| it.put("set", FlowSet::new("br0", flows("2")))), (1, 2));
    assert_eq!(cost(&|it| it.remove_flows("set", [flow(7, "drop").key])), (1, 1));
    assert_eq!(cost(&|it| it.put("set", FlowSet::new("br1", flows("2")))), (5999, 5999));
}

/// One local port, and `ports` dual-stack ones on ten other hosts, in `network`.
fn overlay(ports: u16, network: &str) -> String {
    let mut toml = "[networks.here]\nvni = 1\n[networks.elsewhere]\nvni = 2\n\
                    [ports.local]\nnetwork = 'here'\nmac = '02:ff:00:00:00:01'\n"
        .to_owned();
    for host in 0..10 {
        writeln!(toml, "[hosts.h{host}]\nvtep = '192.0.2.{}'", host + 1).unwrap();
    }
    for port in 1..=ports {
        let (mac, ipv4, ipv6) = (workload::mac(port), workload::ipv4(port), workload::ipv6(port));
        let place = format!("host = 'h{}'\nnetwork = '{network}'", port % 10);
        writeln!(toml, "[ports.vm{port}]\n{place}\nmac = '{mac}'\nips = ['{ipv4}', '{ipv6}']")
            .unwrap();
    }
    toml
}

#[test]
fn a_remote_port_costs_two_flows() {
    let mut compiled = Compiled::from_toml(&overlay(0, "here"));
    let without = compiled.program.flow_count();
    compiled.reload(&overlay(100, "here"));
    assert_eq!(compiled.program.flow_count() - without, 2 * 100);
    assert_eq!(compiled.reload(&overlay(101, "here")), 2);
}

#[test]
fn a_network_with_no_port_here_costs_nothing() {
    let mut compiled = Compiled::from_toml(&overlay(0, "elsewhere"));
    assert_eq!(compiled.reload(&overlay(100, "elsewhere")), 0);
    assert_eq!(compiled.program.work(), 0);
}
