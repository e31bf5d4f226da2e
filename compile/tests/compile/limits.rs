//! Networks that a switch could not flood are refused.

use flowsnap_engine::{Config, Group, Host, Network, Port, Snapshot, Transaction};
use flowsnap_flow::MacAddr;
use flowsnap_testkit::workload;

/// Admits an overlay with `local` ports in `groups` groups, and one port on each of `hosts` hosts.
fn admit(local: u16, groups: u16, hosts: u16) -> Result<(), String> {
    let port =
        |index: u16| Port::on("wide", MacAddr::from_bits(0x0200_0000_0000 + u64::from(index)));
    let mut change = Transaction::new();
    change.put_network("wide", Network::overlay(1));
    for index in 0..local {
        let group = format!("g{}", index % groups);
        change
            .put_port(format!("vm{index}"), port(index).group(&group))
            .put_group(group, Group::new());
    }
    for index in local..local + hosts {
        let host = format!("h{index}");
        change.put_port(format!("vm{index}"), port(index).with_host(&host));
        change.put_host(host, Host::at(workload::ipv4(index)));
    }
    let mut draft = crate::Compiled::new(&Config::default()).draft;
    draft.apply(&change).unwrap();
    let snapshot: Snapshot = draft.snapshot();
    flowsnap_compile::admit(&snapshot, &["wide".into()]).map_err(|error| error.to_string())
}

#[test]
fn the_documented_sizes_are_admitted() {
    assert_eq!(admit(1_000, 1_000, 500), Ok(()));
    assert_eq!(admit(1_800, 1_800, 0), Ok(()));
    assert_eq!(admit(8_000, 6, 0), Ok(()));
    assert_eq!(admit(1, 1, 600), Ok(()));
}

#[test]
fn a_network_past_a_limit_is_refused_by_name_with_that_limit() {
    for (refusal, limit) in [(admit(1, 1, 5_000), "64 KiB"), (admit(2_000, 2_000, 0), "4,096")] {
        let refusal = refusal.unwrap_err();
        assert!(refusal.contains("networks.wide") && refusal.contains(limit), "{refusal}");
    }
}
