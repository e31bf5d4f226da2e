//! Claims between the ports of a large fleet.

use std::fmt::Write;

use super::{ipv4, name, port_table};

/// One overlay, whose ports are dealt out among the hosts `h0`, `h1` and so on. All are in a group
/// that admits its own members, and each claim is that one port reaches the next.
#[derive(Clone, Copy, Debug)]
pub struct Claims {
    /// How many claims there are.
    pub claims: u16,
    /// How many ports, which must be more.
    pub ports: u16,
    /// How many hosts.
    pub hosts: u16,
}

impl Claims {
    /// flowsnap's configuration.
    pub fn toml(self) -> String {
        let mut toml = "[networks.net]\nvni = 1\n[groups.g]\nrules = [{ direction = 'egress' }, \
                        { direction = 'ingress', protocol = 'tcp', remote_group = 'g' }]\n"
            .to_owned();
        for host in 0..self.hosts {
            writeln!(toml, "[hosts.h{host}]\nvtep = '{}'", ipv4(60_000 + host)).unwrap();
        }
        for port in 1..=self.ports {
            let table = port_table(port, "net", "g");
            writeln!(toml, "{table}host = 'h{}'", port % self.hosts).unwrap();
        }
        for claim in 1..=self.claims {
            let ends = format!("from = '{}'\nto = '{}'", name(claim), name(claim + 1));
            let keys = "protocol = 'tcp'\nport = 80\nverdict = 'allow'";
            writeln!(toml, "[expect.c{claim}]\n{ends}\n{keys}").unwrap();
        }
        toml
    }
}
