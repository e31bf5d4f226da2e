use std::ops::RangeInclusive;

use super::{logical_ports, name, port_table};
use crate::command::Args;
use crate::ovn::Ovn;

const POLICY: &str = "[networks.net]

[groups.default]
rules = [
  { direction = 'egress' },
  { direction = 'ingress', remote_group = 'default' },
  { direction = 'ingress', family = 'ipv4', protocol = 'tcp', ports = 22 },
  { direction = 'ingress', family = 'ipv4', protocol = 'icmp' },
]
";

const OVN_POLICY: [[&str; 4]; 7] = [
    ["to-lport", "1", "outport==@sg && ip", "drop"],
    ["from-lport", "1", "inport==@sg && ip", "drop"],
    ["from-lport", "2", "inport==@sg && ip", "allow-related"],
    ["to-lport", "2", "outport==@sg && ip4.src==$sg_ip4", "allow-related"],
    ["to-lport", "2", "outport==@sg && ip6.src==$sg_ip6", "allow-related"],
    ["to-lport", "2", "outport==@sg && ip4 && tcp.dst==22", "allow-related"],
    ["to-lport", "2", "outport==@sg && icmp4", "allow-related"],
];

/// Dual-stack ports in one group, `default`: all egress, and ingress from members, ssh and ping.
/// Someone else plugs the interfaces, as [`Switch::plug`](crate::Switch::plug) does.
#[derive(Clone, Copy, Debug)]
pub struct DefaultGroup {
    /// How many ports there are.
    pub ports: u16,
}

impl DefaultGroup {
    /// The workload as a configuration file.
    pub fn toml(self) -> String {
        let port =
            |port| format!("{}iface_id = '{}'\n", port_table(port, "net", "default"), name(port));
        POLICY.to_owned() + &(1..=self.ports).map(port).collect::<String>()
    }

    /// The names of the interfaces to plug.
    pub fn interfaces(self) -> impl Iterator<Item = String> {
        (1..=self.ports).map(name)
    }

    /// Gives OVN the network and the group, still without ports.
    pub fn prepare_ovn(ovn: &Ovn) {
        let rules =
            OVN_POLICY.iter().flat_map(|rule| ["-- acl-add sg".words(), rule.words()].concat());
        ovn.nbctl(["--wait=hv ls-add net -- pg-add sg".words(), rules.collect()].concat());
    }

    /// Gives OVN the ports, whose interfaces must be plugged, and returns once all are up.
    pub fn install_on_ovn(self, ovn: &Ovn) {
        Self::add_to_ovn(ovn, 1..=self.ports);
        ovn.await_ports(self.ports.into());
    }

    /// Adds further ports to OVN's group, in one transaction, and waits for the chassis.
    pub fn add_to_ovn(ovn: &Ovn, ports: RangeInclusive<u16>) {
        let members = (1..=*ports.end()).map(name).collect();
        let set_members = ["-- pg-set-ports sg".words(), members].concat();
        ovn.nbctl(["--wait=hv".words(), logical_ports(ports), set_members].concat());
    }
}
