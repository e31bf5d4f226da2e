//! How many flows a configuration takes, and how many a change touches.

use std::fmt::Write;

use flowsnap_compile::Compile;
use flowsnap_testkit::workload::{self, AddressSet, DefaultGroup};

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
