//! A rule knows a group's members by their addresses alone, and networks may have equal addresses.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use crate::{Config, ConfigError, Kind, Name, Port, Remote};

/// A port, and its network.
type Guest<'a> = (&'a Name, &'a Port, &'a Name);

/// For each address, a port that has it on each network.
type Owners<'a> = HashMap<IpAddr, BTreeMap<&'a Name, &'a Name>>;

/// Where a group's members are.
#[derive(Default)]
struct Span<'a> {
    networks: BTreeSet<&'a Name>,
    members: Vec<Guest<'a>>,
}

/// A warning for each group that is some rule's remote, and spans networks whose addresses overlap.
pub(crate) fn warnings(config: &Config) -> Vec<ConfigError> {
    let mut users = HashMap::new();
    for (name, group) in config.groups().iter() {
        for rule in group.rules() {
            if let Remote::Group(remote) = rule.remote() {
                users.entry(remote).or_insert(name);
            }
        }
    }
    let mut spans = BTreeMap::<&Name, Span>::new();
    for member @ (_, port, network) in guests(config) {
        for group in port.groups().iter().filter(|group| users.contains_key(group)) {
            let span = spans.entry(group).or_default();
            span.networks.insert(network);
            span.members.push(member);
        }
    }
    let owners = LazyCell::new(|| owners(config));
    let wide = spans.into_iter().filter(|(_, span)| span.networks.len() > 1);
    let warnings = wide.filter_map(|(group, span)| {
        let overlap = span.equal_addresses(&owners).or_else(|| span.overlapping_subnets(config))?;
        let cause = format!(
            "group `{group}` is the remote of a rule of group `{}`, which knows its members by their \
             addresses alone, but it spans networks whose addresses overlap: {overlap}",
            users[group]
        );
        let mend = "give each of those networks a group of its own";
        Some(ConfigError::at(Kind::Group, group, cause).suggest(mend))
    });
    warnings.collect()
}

fn guests(config: &Config) -> impl Iterator<Item = Guest<'_>> {
    config.ports().iter().filter_map(|(name, port)| Some((name, &**port, port.network()?)))
}

fn owners(config: &Config) -> Owners<'_> {
    let mut owners = Owners::new();
    for (name, port, network) in guests(config) {
        for address in port.member_addresses() {
            owners.entry(address).or_default().entry(network).or_insert(name);
        }
    }
    owners
}

impl Span<'_> {
    fn equal_addresses(&self, owners: &Owners) -> Option<String> {
        let mut addresses = self.members.iter().flat_map(|&(name, port, network)| {
            port.member_addresses().map(move |address| (name, network, address))
        });
        addresses.find_map(|(member, network, address)| {
            let owners = owners.get(&address)?;
            let is_rival = |&it: &&Name| it != network && owners.contains_key(it) && self.networks.contains(it);
            // Thousands of tenants may have one address, and a group may span thousands of networks.
            let other = match self.networks.len() < owners.len() {
                true => self.networks.iter().copied().find(is_rival),
                false => owners.keys().copied().find(is_rival),
            }?;
            let twin = owners.get(other)?;
            Some(format!(
                "its member `{member}` on `{network}` and port `{twin}` on `{other}` both have {address}"
            ))
        })
    }

    fn overlapping_subnets(&self, config: &Config) -> Option<String> {
        let mut subnets = Vec::new();
        for &name in &self.networks {
            let own = config.networks().get(name).into_iter().flat_map(|it| it.subnets());
            subnets.extend(own.map(|subnet| (subnet.prefix(), name)));
        }
        // In this order, a prefix that holds any other holds the next.
        subnets.sort_by_key(|(prefix, _)| (prefix.address(), prefix.length()));
        subnets.iter().zip(subnets.iter().skip(1)).find_map(|((wide, one), (narrow, other))| {
            (one != other && wide.contains(narrow.address()))
                .then(|| format!("`{one}` has the subnet {wide}, and `{other}` has {narrow}"))
        })
    }
}
