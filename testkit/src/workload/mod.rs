//! The standard workloads, each for flowsnap and for OVN, so that tests and benchmarks mean the same.
//!
//! Ports are numbered from 1, on the network `net`.

mod address_set;
mod claims;
mod default_group;
mod shared_rules;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

pub use address_set::AddressSet;
pub use claims::Claims;
pub use default_group::DefaultGroup;
pub use shared_rules::{Remotes, SharedRules};

use crate::command::Args;

/// The name of a port, which is also its interface's name and `iface-id`.
pub fn name(port: u16) -> String {
    format!("vm{port}")
}

/// A port's MAC.
pub fn mac(port: u16) -> String {
    let [high, low] = port.to_be_bytes();
    format!("02:00:00:00:{high:02x}:{low:02x}")
}

/// A port's IPv4 address.
pub fn ipv4(port: u16) -> Ipv4Addr {
    let [high, low] = port.to_be_bytes();
    Ipv4Addr::new(10, 0, high, low)
}

/// A port's IPv6 address.
pub fn ipv6(port: u16) -> Ipv6Addr {
    Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, port)
}

/// Addresses of which no two merge under any mask: all have the same parity, so they differ in at
/// least two bits.
pub fn scattered() -> impl Iterator<Item = Ipv4Addr> {
    let base = Ipv4Addr::new(172, 16, 0, 0).to_bits();
    (1_u32..).filter(|n| n.count_ones() % 2 == 0).map(move |n| Ipv4Addr::from_bits(base + n))
}

/// A dual-stack port's table in a configuration file.
pub fn port_table(port: u16, network: &str, group: &str) -> String {
    let (name, mac, ipv4, ipv6) = (name(port), mac(port), ipv4(port), ipv6(port));
    format!(
        "\n[ports.{name}]\nnetwork = '{network}'\nmac = '{mac}'\nips = ['{ipv4}', '{ipv6}']\n\
         groups = ['{group}']\n"
    )
}

/// The `ovn-nbctl` commands that add dual-stack ports with port security.
fn logical_ports(ports: RangeInclusive<u16>) -> Vec<String> {
    let commands = ports.flat_map(|port| {
        let name = name(port);
        let addresses = format!("{} {} {}", mac(port), ipv4(port), ipv6(port));
        [
            ["--", "lsp-add", "net", &name].words(),
            ["--", "lsp-set-addresses", &name, &addresses].words(),
            ["--", "lsp-set-port-security", &name, &addresses].words(),
        ]
    });
    commands.flatten().collect()
}
