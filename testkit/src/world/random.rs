//! Drawing and changing worlds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use super::{
    AddressPair, AddressSet, Group, Host, IpNet, Network, PROVIDER_BRIDGE, Port, Provider, Rule,
    World,
};

/// Destination ports on and around the edges of what rules name.
pub const SERVICE_PORTS: [u16; 8] = [22, 53, 79, 80, 90, 91, 443, 8100];

const PORT_LISTS: [&str; 6] = ["22", "53", "80", "80-90", "1-65535", "80,443,8000-8100"];
const PREFIXES: [&str; 7] =
    ["10.0.0.0/29", "10.0.0.8/29", "10.0.0.7/24", "0.0.0.0/0", "fd00::/125", "fd00::/64", "::/0"];

const ADDRESSES: u8 = 12;
const PORTS: u8 = 10;
const NETWORKS: u8 = 3;
const HOSTS: u8 = 2;
const GROUPS: u8 = 4;
const SETS: u8 = 2;

/// A seeded source of the things that worlds, and packets for them, are made of.
#[derive(Debug)]
pub struct Dice {
    rng: SmallRng,
    groups: u8,
    /// How many rules have been named, if it draws controls at all.
    controls: Option<u32>,
}

impl Dice {
    /// Equal seeds give equal draws.
    pub fn new(seed: u64) -> Self {
        Self { rng: SmallRng::seed_from_u64(seed), groups: GROUPS, controls: None }
    }

    /// Its worlds have so many groups that many ports have five or more.
    pub fn with_many_groups(seed: u64) -> Self {
        Self { groups: 4 * GROUPS, ..Self::new(seed) }
    }

    /// Its ports also have limits that are never reached, and its rules all that `docs/tenants.md` has.
    pub fn with_controls(seed: u64) -> Self {
        Self { controls: Some(0), ..Self::new(seed) }
    }

    /// A number below `limit`.
    pub fn below(&mut self, limit: u8) -> u8 {
        self.rng.random_range(0..limit)
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: u8) -> bool {
        self.below(100) < percent
    }

    /// One of `items`, if there are any.
    pub fn any<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        items.into_iter().choose(&mut self.rng)
    }

    /// One of `items`.
    pub fn one_of<T, const N: usize>(&mut self, items: [T; N]) -> T {
        self.any(items).expect("a choice of at least one")
    }

    /// A MAC from the pool.
    pub fn mac(&mut self) -> String {
        format!("02:00:00:00:00:{:02x}", 1 + self.below(ADDRESSES))
    }

    /// An address from the pool.
    pub fn address(&mut self, ipv4: bool) -> IpAddr {
        let last = 1 + self.below(ADDRESSES);
        if ipv4 {
            Ipv4Addr::new(10, 0, 0, last).into()
        } else {
            Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last.into()).into()
        }
    }

    /// A world with every network, host, group and set, and several ports.
    pub fn world(&mut self) -> World {
        let mut world = World::default();
        (0..HOSTS).for_each(|index| self.put_host(&mut world, index));
        (0..NETWORKS).for_each(|index| self.put_network(&mut world, index));
        for index in 0..SETS {
            let addresses = self.some(4, Self::prefix).into_iter().collect();
            world.address_sets.insert(format!("set{index}"), AddressSet { addresses });
        }
        for index in 0..self.groups {
            let rules = self.some(6, Self::rule);
            world.groups.insert(format!("group{index}"), Group { rules });
        }
        (0..PORTS).for_each(|index| self.put_port(&mut world, index));
        world
    }

    /// Makes one change, which now and then changes nothing.
    pub fn change(&mut self, world: &mut World) {
        let port = self.below(PORTS);
        let group = world.groups.entry(self.name("group", self.groups)).or_default();
        match self.below(20) {
            0..=3 => group.rules.push(self.rule()),
            4..=7 => drop(self.any(0..group.rules.len()).map(|index| group.rules.remove(index))),
            8..=9 => {
                let (set, prefix) = (self.name("set", SETS), self.prefix());
                let addresses = &mut world.address_sets.entry(set).or_default().addresses;
                if !addresses.remove(&prefix) {
                    addresses.insert(prefix);
                }
            }
            10..=12 => self.put_port(world, port),
            13 => drop(world.ports.remove(&format!("vm{port}"))),
            14..=17 => {
                if let Some(port) = world.ports.get_mut(&format!("vm{port}")) {
                    self.modify(port);
                }
            }
            18 => self.put_network(world, port % NETWORKS),
            _ => self.put_host(world, port % HOSTS),
        }
    }

    fn put_host(&mut self, world: &mut World, index: u8) {
        let vtep = Ipv4Addr::new(192, 0, 2, 10 + 2 * index + self.below(2));
        world.hosts.insert(format!("host{index}"), Host { vtep });
    }

    fn put_network(&mut self, world: &mut World, index: u8) {
        let segment = 100 + 2 * index + self.below(2);
        let provided = |vlan| Some(Provider { bridge: PROVIDER_BRIDGE, vlan });
        let network = match self.below(6) {
            0 => Network::default(),
            1 if index == 0 => Network { vni: None, provider: provided(None) },
            1 | 2 => Network { vni: None, provider: provided(Some(segment.into())) },
            _ => Network { vni: Some(segment.into()), provider: None },
        };
        world.networks.insert(format!("net{index}"), network);
    }

    fn put_port(&mut self, world: &mut World, index: u8) {
        let name = format!("vm{index}");
        world.ports.remove(&name);
        let network = if self.chance(60) { "net0".into() } else { self.name("net", NETWORKS) };
        let neighbours = || world.ports.values().filter(|port| port.network == network);
        let mac = loop {
            let mac = self.mac();
            if neighbours().all(|port| port.mac != mac) {
                break mac;
            }
        };
        let ips = [true, false].map(|ipv4| self.address(ipv4)).into_iter();
        let ips = ips.filter(|ip| neighbours().all(|port| !port.ips.contains(ip))).collect();
        let mut port = Port {
            host: self.host(),
            network,
            mac,
            ips,
            groups: Default::default(),
            address_pairs: Vec::new(),
            port_security: true,
        };
        self.secure(&mut port);
        if self.controls.is_some() {
            let keys = ["egress_kbps", "ingress_kbps", "egress_pps", "connections"];
            let limits = keys
                .map(|key| self.chance(25).then(|| (key, 1_000_000 + u32::from(self.below(2)))));
            world.limits.insert(name.clone(), limits.into_iter().flatten().collect());
            _ = if self.chance(30) {
                world.log_denied.insert(name.clone())
            } else {
                world.log_denied.remove(&name)
            };
        }
        world.ports.insert(name, port);
    }

    /// Changes a port in ways that keep its network, MAC and addresses.
    fn modify(&mut self, port: &mut Port) {
        if self.chance(25) {
            port.host = self.host();
        } else {
            self.secure(port);
        }
    }

    fn secure(&mut self, port: &mut Port) {
        port.port_security = self.chance(85);
        port.groups.clear();
        port.address_pairs.clear();
        if port.port_security {
            port.groups.extend(self.some(self.groups, |dice| dice.name("group", dice.groups)));
            if self.chance(35) {
                port.address_pairs = self.some(2, |dice| AddressPair {
                    ip: dice.prefix(),
                    mac: dice.chance(50).then(|| dice.mac()),
                });
            }
        }
    }

    fn host(&mut self) -> Option<String> {
        self.chance(30).then(|| self.name("host", HOSTS))
    }

    fn rule(&mut self) -> Rule {
        let mut rule = Rule {
            direction: self.one_of(["ingress", "egress"]),
            action: if self.chance(80) { "allow" } else { "deny" },
            priority: self.one_of([0, 0, 0, 1, 1000]),
            ..Rule::default()
        };
        match self.below(8) {
            0 => rule.remote = Some(self.prefix()),
            1 | 2 => rule.remote_group = Some(self.name("group", self.groups)),
            3 => rule.remote_set = Some(self.name("set", SETS)),
            _ => {}
        }
        let ipv4 = rule.remote.map_or_else(|| self.chance(50), |net| net.addr().is_ipv4());
        let family = Some(if ipv4 { "ipv4" } else { "ipv6" });
        rule.family = family.filter(|_| self.chance(20));
        match self.below(10) {
            0..=3 => {
                rule.protocol = Some(self.one_of(["tcp", "6", "udp", "17"]));
                rule.ports = self.chance(70).then(|| self.one_of(PORT_LISTS));
            }
            4 => rule.protocol = Some(self.one_of(["icmp", "112"])),
            5 => {
                (rule.protocol, rule.family) = (Some("icmp"), family);
                rule.icmp_type = Some(self.one_of(if ipv4 { [0, 8] } else { [128, 134] }));
                rule.icmp_code = self.chance(50).then(|| self.below(2));
            }
            _ => {}
        }
        self.control(&mut rule);
        rule
    }

    fn control(&mut self, rule: &mut Rule) {
        let Some(named) = self.controls else { return };
        self.controls = Some(named + 1);
        rule.name = self.chance(40).then(|| format!("rule{named}"));
        (rule.log, rule.audit) = (self.chance(25), self.chance(15));
        match (rule.action, rule.protocol, rule.ports) {
            // A reset would end the sender's connection, at a moment that a model cannot know.
            ("deny", Some("udp" | "17" | "icmp" | "112"), _) if self.chance(70) => {
                rule.action = "reject";
            }
            ("allow", Some("tcp" | "6"), None | Some("1-65535")) if self.chance(50) => {
                rule.helper = Some("ftp");
            }
            ("allow", ..) => rule.stateless = self.chance(35),
            _ => {}
        }
    }

    fn prefix(&mut self) -> IpNet {
        let ipv4 = self.chance(60);
        if self.chance(65) {
            return self.address(ipv4).into();
        }
        self.one_of(PREFIXES).parse().expect("the pool holds prefixes")
    }

    fn name(&mut self, kind: &str, count: u8) -> String {
        format!("{kind}{}", self.below(count))
    }

    /// At most `most` draws.
    fn some<T>(&mut self, most: u8, draw: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| draw(self)).collect()
    }
}
