//! How many flows the standard workloads may take, and how many flow-mods a change.

use flowsnap_testkit::workload::{self, AddressSet, DefaultGroup};
use flowsnap_testkit::{Frame, Switch, tcp};
use serde_json::Value;

use crate::run::apply;

#[track_caller]
fn assert_cost(summary: &Value, most_flow_mods: u64) {
    let flow_mods = summary["flow_mods"].as_u64().unwrap();
    assert!((1..=most_flow_mods).contains(&flow_mods), "{summary}");
    assert_eq!((&summary["bundles"], &summary["ovsdb_transactions"]), (&1.into(), &0.into()));
}

/// Whether port 1 receives a connection to `service` from `source`, behind the port `outside`.
fn admits(switch: &Switch, source: impl ToString, service: u16) -> bool {
    let link = Frame::between("02:00:00:00:ff:ff", workload::mac(1));
    let syn = link.ip(source.to_string(), workload::ipv4(1)).tcp(40000, service, tcp::SYN);
    switch.inject("outside", syn).ports() == ["vm1"]
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_shared_address_set_costs_one_flow_for_each_address() {
    let switch = Switch::start();
    let summary = apply(&switch, &AddressSet { addresses: 10_000 }.toml());
    let flows = switch.flow_count("br-int");
    assert!((10_000..=10_500).contains(&flows), "{flows} flows");
    assert_eq!(summary["flows"], flows);

    let grown = AddressSet { addresses: 10_001 }.toml();
    assert_cost(&apply(&switch, &grown), 1);
    let opened = grown + &AddressSet::rule(1, 443);
    assert_cost(&apply(&switch, &opened), 20);

    let outside =
        "[ports.outside]\nnetwork = 'net'\nmac = '02:00:00:00:ff:ff'\nport_security = false";
    apply(&switch, &(opened + outside));
    let mut beyond_the_first_set = workload::scattered().skip(10_000);
    let (member, stranger) =
        (beyond_the_first_set.next().unwrap(), beyond_the_first_set.next().unwrap());
    assert!(admits(&switch, member, 443) && admits(&switch, member, AddressSet::service(1)));
    assert!(!admits(&switch, member, AddressSet::service(2)) && !admits(&switch, stranger, 443));
}

/// Applies the default group, checks the cost of one more port, and gives the flows before that.
fn default_group(ports: u16) -> usize {
    let switch = Switch::start();
    let grown = DefaultGroup { ports: ports + 1 };
    apply(&switch, &DefaultGroup { ports: 0 }.toml());
    switch.plug("br-int", grown.interfaces());

    assert_eq!(apply(&switch, &DefaultGroup { ports }.toml())["pending_ports"], 0);
    let flows = switch.flow_count("br-int");
    assert_cost(&apply(&switch, &grown.toml()), 24);

    let link = Frame::between(workload::mac(grown.ports), workload::mac(1));
    let datagram = link.ip(workload::ipv6(grown.ports), workload::ipv6(1)).udp(40000, 53);
    assert_eq!(switch.inject(&workload::name(grown.ports), datagram).ports(), ["vm1"]);
    flows
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_default_group_of_120_ports_takes_at_most_2000_flows() {
    let flows = default_group(120);
    assert!(flows <= 2000, "{flows} flows");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn one_more_port_costs_no_more_beside_480() {
    let flows = default_group(480);
    assert!(flows <= 4 * 2000, "{flows} flows");
}
