//! Ports that share many rules, and have a group of their own each.

use std::fmt::Write;

use super::{ipv4, mac, name, scattered};

/// The `ports` share as many rules, which are dealt out among `groups` groups.
#[derive(Clone, Copy, Debug)]
pub struct SharedRules {
    /// How many ports there are, and how many shared rules.
    pub ports: u16,
    /// How many groups the shared rules are in.
    pub groups: u16,
    /// What the shared rules name.
    pub remotes: Remotes,
    /// Whether each shared rule has a priority of its own, and every other one denies.
    pub ranked: bool,
}

/// The remotes of [`SharedRules`].
#[derive(Clone, Copy, Debug)]
pub enum Remotes {
    /// An address for each rule.
    Prefixes,
    /// A set of two addresses for each rule.
    Sets,
    /// One port's own group for each rule.
    Groups,
    /// All the ports, for every rule.
    Everyone,
}

impl SharedRules {
    /// flowsnap's configuration.
    pub fn toml(self) -> String {
        let mut toml = "[networks.net]\n".to_owned();
        let shared: String = (0..self.groups).map(|group| format!("'shared{group}', ")).collect();
        for (n, address) in (1..=self.ports).zip(scattered()) {
            let remote = match self.remotes {
                Remotes::Prefixes => format!("remote = '{address}'"),
                Remotes::Sets => {
                    let addresses = format!("['{address}', '{}']", ipv4(n));
                    writeln!(toml, "[address_sets.s{n}]\naddresses = {addresses}").unwrap();
                    format!("remote_set = 's{n}'")
                }
                Remotes::Groups => format!("remote_group = 'own{n}'"),
                Remotes::Everyone => "remote_group = 'shared0'".to_owned(),
            };
            let action = if self.ranked && n % 2 == 0 { "deny" } else { "allow" };
            let (priority, group) = (if self.ranked { n } else { 0 }, n % self.groups);
            let (name, mac, ipv4, service) = (name(n), mac(n), ipv4(n), 2 * n + 1);
            let tcp = "direction = 'ingress'\nprotocol = 'tcp'";
            writeln!(
                toml,
                "[[groups.shared{group}.rules]]\n{tcp}\nports = {service}\n{remote}\n\
                 action = '{action}'\npriority = {priority}\n\
                 [[groups.own{n}.rules]]\n{tcp}\nports = {n}\n\
                 [ports.{name}]\nnetwork = 'net'\nmac = '{mac}'\nips = ['{ipv4}']\n\
                 groups = [{shared}'own{n}']"
            )
            .unwrap();
        }
        toml
    }
}
