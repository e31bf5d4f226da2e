//! The engine, through its public interface.

mod bfd;
mod collections;
mod devices;
mod documents;
mod flow_sets;
mod gateways;
mod histories;
mod hooks;
mod labels;
mod mirrors;
mod port_names;
mod refusals;
mod sharing;
mod stress;
mod transactions;
mod vxlan_port;
mod writer;

use std::net::Ipv4Addr;

use flowsnap_engine::{
    Config, ConfigError, Draft, Numbering, Port, Snapshot, Transaction, Version,
};
use flowsnap_flow::MacAddr;

/// A small valid configuration that tests add to.
const BASE: &str = r#"
[networks.blue]
vni = 100

[groups.web]
rules = [{ direction = "ingress", protocol = "tcp", ports = 80 }]

[ports.web1]
network = "blue"
mac = "02:00:00:00:00:01"
ips = ["10.0.0.1"]
groups = ["web"]
"#;

fn config(text: &str) -> Config {
    Config::from_toml(text).unwrap_or_else(|error| panic!("{error}"))
}

fn validated(text: &str) -> Result<Snapshot, ConfigError> {
    Snapshot::new(&Config::from_toml(text)?, None)
}

fn draft(text: &str, numbering: Numbering) -> Draft {
    Draft::new(&config(text), None, numbering, Version::FIRST).unwrap_or_else(|e| panic!("{e}"))
}

fn mac(number: u32) -> MacAddr {
    MacAddr::from_bits(0x0200_0000_0000 | u64::from(number))
}

/// A port on `blue` whose MAC and address come from its number; 1 is `web1`'s.
fn guest(number: u32) -> Port {
    Port::on("blue", mac(number)).ip(Ipv4Addr::from(0x0a00_0000 + number))
}

fn change(build: impl FnOnce(&mut Transaction) -> &mut Transaction) -> Transaction {
    let mut transaction = Transaction::new();
    build(&mut transaction);
    transaction
}
