use std::net::Ipv4Addr;

use super::{logical_ports, name, port_table, scattered};
use crate::command::Args;
use crate::ovn::Ovn;

/// Ten ports, each in a group of its own with one ingress rule on the same large address set.
#[derive(Clone, Copy, Debug)]
pub struct AddressSet {
    /// The size of the set, which is named `big`.
    pub addresses: usize,
}

impl AddressSet {
    /// How many ports there are.
    pub const PORTS: u16 = 10;

    /// The TCP port that a port's rule admits.
    pub fn service(port: u16) -> u16 {
        8000 + port
    }

    /// The workload as a configuration file. flowsnap creates the ports.
    pub fn toml(self) -> String {
        let members: Vec<_> = self.members().map(|address| format!("'{address}'")).collect();
        let mut toml =
            format!("[networks.net]\n\n[address_sets.big]\naddresses = [{}]\n", members.join(", "));
        for port in 1..=Self::PORTS {
            toml += &port_table(port, "net", &format!("g{port}"));
            toml += &Self::rule(port, Self::service(port));
        }
        toml
    }

    /// A rule, to append to the file, that opens `service` on a port to the set.
    pub fn rule(port: u16, service: u16) -> String {
        format!(
            "\n[[groups.g{port}.rules]]\ndirection = 'ingress'\nprotocol = 'tcp'\n\
             ports = {service}\nremote_set = 'big'\n"
        )
    }

    /// Gives OVN everything but the rules: the ports, the set and a default of dropping.
    pub fn prepare_ovn(self, ovn: &Ovn) {
        // One argument may not pass 128 KiB.
        const ADDRESSES_PER_CALL: usize = 5000;
        ovn.nbctl(["ls-add net".words(), logical_ports(1..=Self::PORTS)].concat());
        ovn.plug((1..=Self::PORTS).map(name));
        ovn.await_ports(Self::PORTS.into());
        ovn.nbctl("create address_set name=big");
        let members: Vec<_> = self.members().map(|address| address.to_string()).collect();
        for chunk in members.chunks(ADDRESSES_PER_CALL) {
            ovn.nbctl(["add", "address_set", "big", "addresses", &chunk.join(",")]);
        }
        ovn.nbctl("--wait=hv acl-add net to-lport 1 ip drop");
    }

    /// Gives OVN the rules, and returns once their flows are installed.
    pub fn install_on_ovn(self, ovn: &Ovn) {
        let rules = (1..=Self::PORTS).flat_map(|port| {
            let (name, service) = (name(port), Self::service(port));
            let condition = format!("outport==\"{name}\" && ip4.src==$big && tcp.dst=={service}");
            ["--", "acl-add", "net", "to-lport", "1000", &condition, "allow-related"].words()
        });
        ovn.nbctl(["--wait=hv".words(), rules.collect()].concat());
    }

    fn members(self) -> impl Iterator<Item = Ipv4Addr> {
        scattered().take(self.addresses)
    }
}
