//! Worlds with routers, public addresses, balancers and a service.
//!
//! `net0` and `net2` have the same addresses. `out` is the outside, whose gateway is the port `isp`.
//! Router `r2` may have its uplink on `net0`, and so be stacked on `r0`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};

use super::{Dice, Group, Host, IpNet, Network, PROVIDER_BRIDGE, Port, Provider, Rule, World};

const NETWORKS: [&str; 5] = ["net0", "net1", "net2", "net3", Site::OUTSIDE];
const PORTS: u8 = 10;
const BALANCERS: u8 = 5;
const GROUPS: u8 = 3;

/// A valid configuration with a gateway.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Its hosts, networks, ports and groups.
    pub world: World,
    /// Its routers.
    pub routers: BTreeMap<String, Router>,
    /// Its balancers.
    pub balancers: BTreeMap<String, Balancer>,
    /// By port.
    pub public_ips: BTreeMap<String, IpAddr>,
    /// The networks whose guests may call [`Self::SERVICE`].
    pub served: BTreeSet<&'static str>,
    /// Whether every port and uplink is on one of the hosts. Otherwise none is.
    is_fleet: bool,
}

/// A router.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Router {
    pub networks: Vec<&'static str>,
    pub routes: Vec<(IpNet, IpAddr)>,
    pub uplink: Option<Uplink>,
}

/// A router's uplink.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Uplink {
    pub network: &'static str,
    pub ips: Vec<IpAddr>,
    pub host: Option<String>,
    pub snat: bool,
}

/// A balancer. Its backends listen on [`Site::TARGET_PORT`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Balancer {
    pub router: Option<String>,
    pub network: Option<&'static str>,
    pub socket: SocketAddr,
    pub protocol: &'static str,
    pub backends: BTreeSet<IpAddr>,
    pub backend_group: Option<String>,
}

impl Site {
    /// The network of the uplinks.
    pub const OUTSIDE: &str = "out";
    /// The address of the service, which is behind the port `calls`.
    pub const SERVICE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 254));
    /// The port of every backend.
    pub const TARGET_PORT: u16 = 8080;

    /// An address of `network`. The gateway's `last` is 1.
    pub fn address(network: &str, ipv4: bool, last: u8) -> IpAddr {
        let index = match network {
            "net0" | "net2" => 1,
            "net1" => 2,
            "net3" => 3,
            Self::OUTSIDE => 4,
            _ => 9,
        };
        match ipv4 {
            true => Ipv4Addr::new(10, index, 0, last).into(),
            false => Ipv6Addr::new(0xfd00, index.into(), 0, 0, 0, 0, 0, last.into()).into(),
        }
    }

    /// A subnet of `network`.
    pub fn subnet(network: &str, ipv4: bool) -> IpNet {
        IpNet::new_assert(Self::address(network, ipv4, 0), if ipv4 { 24 } else { 64 })
    }

    /// Whether a subnet of `network` has `address`.
    pub fn has(network: &str, address: IpAddr) -> bool {
        Self::subnet(network, address.is_ipv4()).contains(&address)
    }

    /// The router that has `network` among its own.
    pub fn router_of(&self, network: &str) -> Option<(&String, &Router)> {
        self.routers.iter().find(|(_, router)| router.networks.contains(&network))
    }

    /// The networks that the backends of `balancer` can be on.
    pub fn reach(&self, balancer: &Balancer) -> Vec<&'static str> {
        let named = balancer.router.as_ref().and_then(|name| self.routers.get(name));
        let router = named.or_else(|| Some(self.router_of(balancer.network?)?.1));
        router.map_or(Vec::from_iter(balancer.network), |router| router.networks.clone())
    }

    /// The document.
    pub fn to_value(&self) -> Value {
        let mut document: Value = serde_json::from_str(&self.world.to_json()).expect("JSON");
        for network in NETWORKS {
            document["networks"][network]["subnets"] = json!([true, false].map(|ipv4| {
                json!({ "prefix": Self::subnet(network, ipv4), "gateway": Self::address(network, ipv4, 1) })
            }));
        }
        for (name, Router { networks, routes, uplink }) in &self.routers {
            let routes =
                Vec::from_iter(routes.iter().map(|(to, via)| json!({ "to": to, "via": via })));
            let uplink = uplink.as_ref().map(|Uplink { network, ips, host, snat }| {
                json!({ "network": network, "ips": ips, "host": host, "snat": snat })
            });
            document["routers"][name] =
                json!({ "networks": networks, "routes": routes, "uplink": uplink });
        }
        for (name, it) in &self.balancers {
            document["balancers"][name] = json!({
                "router": it.router, "network": it.network, "protocol": it.protocol,
                "address": it.socket.ip(), "port": it.socket.port(), "target_port": Self::TARGET_PORT,
                "backends": it.backends, "backend_group": it.backend_group,
            });
        }
        for (port, address) in &self.public_ips {
            document["ports"][port]["public_ip"] = json!(address);
        }
        if !self.served.is_empty() {
            document["ports"]["calls"] = json!({ "bridge": "br-int" });
            document["services"]["me"] = json!({
                "port": "calls", "addresses": [Self::SERVICE], "callers": "100.64.0.0/24", "networks": self.served,
            });
        }
        document
    }

    /// The document, as text.
    pub fn to_json(&self) -> String {
        self.to_value().to_string()
    }

    fn uplink_of(&self, network: &str) -> Option<&Uplink> {
        self.router_of(network)?.1.uplink.as_ref()
    }

    /// Takes away what a change has made invalid, and routes the way back to a stacked router.
    fn settle(&mut self) {
        let is_double = self.uplink_of("net0").is_some();
        let mut ways_back = Vec::new();
        if let Some(Router { networks, uplink: Some(uplink), .. }) = self.routers.get_mut("r2")
            && uplink.network == "net0"
        {
            uplink.snat &= !is_double;
            for network in networks {
                let way = |&via: &IpAddr| (Self::subnet(network, via.is_ipv4()), via);
                ways_back.extend(uplink.ips.iter().map(way));
            }
        }
        if let Some(upper) = self.routers.get_mut("r0") {
            upper.routes.retain(|(to, _)| !NETWORKS.iter().any(|it| Self::has(it, to.addr())));
            upper.routes.extend(ways_back);
        }
        let before = self.clone();
        self.public_ips.retain(|name, address| {
            let uplink = before.world.ports.get(name).and_then(|it| before.uplink_of(&it.network));
            uplink.is_some_and(|uplink| Self::has(uplink.network, *address))
        });
        self.balancers.retain(|_, balancer| {
            let (reach, address) = (before.reach(balancer), balancer.socket.ip());
            balancer.backends.retain(|&backend| reach.iter().any(|it| Self::has(it, backend)));
            let Some(name) = &balancer.router else { return true };
            let Some(router) = before.routers.get(name) else { return false };
            let uplink = router.uplink.as_ref().filter(|it| Self::has(it.network, address));
            uplink.is_none_or(|uplink| {
                let has_version = uplink.ips.iter().any(|it| it.is_ipv4() == address.is_ipv4());
                has_version && (uplink.network == Self::OUTSIDE || !is_double)
            })
        });
    }
}

impl Dice {
    /// A site whose ports are all on this machine, or in a `fleet` all on `host0` to `host3`.
    pub fn site(&mut self, is_fleet: bool) -> Site {
        let mut site = Site { is_fleet, ..Site::default() };
        for index in 0..4 {
            let host = Host { vtep: Ipv4Addr::new(192, 0, 2, 10 + index) };
            site.world.hosts.insert(format!("host{index}"), host);
        }
        (0..5).for_each(|index| self.put_site_network(&mut site, index));
        (0..GROUPS).for_each(|index| self.put_site_group(&mut site, index));
        (0..3).for_each(|index| self.put_router(&mut site, index));
        (0..PORTS).for_each(|index| self.put_guest(&mut site, index));
        (0..BALANCERS).for_each(|index| self.put_balancer(&mut site, index));
        site.served.extend(NETWORKS[..4].iter().filter(|_| self.chance(25)));
        if !is_fleet || self.chance(50) {
            let mut isp = self.port_at(&site, Site::OUTSIDE, 1);
            (isp.port_security, isp.groups) = (false, BTreeSet::new());
            site.world.ports.insert("isp".into(), isp);
        }
        site.settle();
        site
    }

    /// Makes one change, which now and then changes nothing.
    pub fn change_site(&mut self, site: &mut Site) {
        let index = self.below(60);
        match self.below(20) {
            0..=5 => self.put_guest(site, index % PORTS),
            6 => drop(site.world.ports.remove(&format!("vm{}", index % PORTS))),
            7..=9 => self.put_router(site, index % 3),
            10..=13 => self.put_balancer(site, index % BALANCERS),
            14 => drop(site.balancers.remove(&format!("b{}", index % BALANCERS))),
            15 | 16 => self.put_site_group(site, index % GROUPS),
            17 | 18 => self.put_site_network(site, index % 5),
            _ => {
                let network = NETWORKS[usize::from(index % 4)];
                _ = site.served.remove(network) || site.served.insert(network);
            }
        }
        site.settle();
    }

    fn site_host(&mut self, site: &Site) -> Option<String> {
        site.is_fleet.then(|| format!("host{}", self.below(4)))
    }

    fn site_group(&mut self) -> String {
        format!("group{}", self.below(GROUPS))
    }

    fn put_site_network(&mut self, site: &mut Site, index: u8) {
        let provider =
            Some(Provider { bridge: PROVIDER_BRIDGE, vlan: Some(100 + u16::from(index)) });
        let network = match self.chance(if index == 4 { 60 } else { 30 }) {
            true => Network { vni: None, provider },
            false => Network { vni: Some(100 + u32::from(index)), provider: None },
        };
        site.world.networks.insert(NETWORKS[usize::from(index)].into(), network);
    }

    /// Most is allowed. What is not depends on addresses and ports that translation changes.
    fn put_site_group(&mut self, site: &mut Site, index: u8) {
        let all = |direction| Rule { direction, action: "allow", ..Rule::default() };
        let mut rules = vec![all("egress")];
        rules.extend(self.chance(70).then(|| all("ingress")));
        for _ in 0..self.below(4) {
            let mut rule = all(self.one_of(["ingress", "ingress", "egress"]));
            rule.action = self.one_of(["allow", "deny"]);
            match self.below(3) {
                0 => rule.remote_group = Some(self.site_group()),
                1 => rule.remote = Some(Site::subnet(self.one_of(NETWORKS), self.chance(70))),
                _ => {
                    (rule.protocol, rule.ports) =
                        (Some("tcp"), Some(self.one_of(["80-90", "8080"])));
                }
            }
            rules.push(rule);
        }
        site.world.groups.insert(format!("group{index}"), Group { rules });
    }

    fn put_router(&mut self, site: &mut Site, index: u8) {
        let name = format!("r{index}");
        site.routers.remove(&name);
        let mut networks = vec![["net0", "net2", "net3"][usize::from(index)]];
        networks.extend((site.router_of("net1").is_none() && self.chance(70)).then_some("net1"));
        let network = if index == 2 && self.chance(60) { "net0" } else { Site::OUTSIDE };
        let versions = &[true, false][..=usize::from(self.chance(75))];
        let ips = versions.iter().map(|&ipv4| Site::address(network, ipv4, 30 + index)).collect();
        let uplink = Uplink { network, ips, host: self.site_host(site), snat: self.chance(75) };
        let behind = IpNet::new_assert([172, 16, 0, 0].into(), 12);
        let route = (behind, Site::address(networks[0], true, 11 + self.below(4)));
        let routes = Vec::from_iter(self.chance(50).then_some(route));
        let router = Router { networks, routes, uplink: self.chance(85).then_some(uplink) };
        site.routers.extend(self.chance(92).then_some((name, router)));
    }

    fn port_at(&mut self, site: &Site, network: &str, last: u8) -> Port {
        let port_security = self.chance(80);
        Port {
            host: self.site_host(site),
            network: network.into(),
            mac: format!("02:00:00:00:00:{last:02x}"),
            ips: [true, false].map(|ipv4| Site::address(network, ipv4, last)).into(),
            groups: port_security.then(|| self.site_group()).into_iter().collect(),
            address_pairs: Vec::new(),
            port_security,
        }
    }

    fn put_guest(&mut self, site: &mut Site, index: u8) {
        let (name, network) = (format!("vm{index}"), NETWORKS[usize::from(self.below(4))]);
        site.world.ports.remove(&name);
        site.public_ips.remove(&name);
        let is_taken = |last| {
            let address = Site::address(network, true, last);
            site.world.ports.values().any(|it| it.network == network && it.ips.contains(&address))
        };
        let last = (11..).find(|&last| !is_taken(last)).expect("a free address");
        let port = self.port_at(site, network, last);
        if let Some(uplink) = site.uplink_of(network).filter(|_| self.chance(35)) {
            site.public_ips.insert(name.clone(), Site::address(uplink.network, true, 100 + index));
        }
        site.world.ports.insert(name, port);
    }

    fn put_balancer(&mut self, site: &mut Site, index: u8) {
        let (network, ipv4) = (NETWORKS[usize::from(self.below(4))], self.chance(70));
        let router = site.router_of(network).filter(|_| self.chance(75));
        let uplink = router.and_then(|(_, router)| router.uplink.as_ref());
        let place = self.one_of([
            Some(network),
            Some("elsewhere"),
            uplink.map(|it| it.network),
            uplink.map(|it| it.network),
        ]);
        let shared = uplink.filter(|it| it.network == Site::OUTSIDE && self.chance(20));
        let shared = shared.and_then(|it| it.ips.iter().copied().find(|it| it.is_ipv4() == ipv4));
        let address = shared.unwrap_or(Site::address(place.unwrap_or(network), ipv4, 200 + index));
        let mut balancer = Balancer {
            router: router.map(|(name, _)| name.clone()),
            network: router.is_none().then_some(network),
            socket: SocketAddr::new(address, 80 + u16::from(index)),
            protocol: self.one_of(["tcp", "udp"]),
            backends: BTreeSet::new(),
            backend_group: self.chance(40).then(|| self.site_group()),
        };
        let reach = site.reach(&balancer);
        let near = site.world.ports.values().filter(|port| reach.contains(&port.network.as_str()));
        let addresses = near.flat_map(|port| &port.ips).filter(|it| it.is_ipv4() == ipv4);
        balancer.backends.extend(addresses.filter(|_| self.chance(45)));
        site.balancers.insert(format!("b{index}"), balancer);
    }
}
