//! The addresses that flowsnap answers for, and which router has which network.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use flowsnap_compile::{GATEWAY_MAC, outside_mac};
use flowsnap_engine::MOST_BACKENDS;

use crate::{Balancer, Config, Family, Kind, MacAddr, Name, Router, Subnet, Uplink};

/// A configuration, indexed to find the way to an address.
#[derive(Debug)]
pub(crate) struct Atlas {
    pub(crate) config: Config,
    router_of: HashMap<Name, Name>,
    uplink_networks: HashSet<Name>,
    holders: HashMap<IpAddr, Vec<Holder>>,
    /// The members of each `backend_group`.
    members: HashMap<Name, Vec<Name>>,
}

/// A router, a balancer, a service, or a port by its public address.
#[derive(Debug, Clone)]
pub(crate) struct Holder {
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    /// Where ARP for the address is answered. A service has none of its own.
    pub(crate) network: Option<Name>,
    pub(crate) mac: MacAddr,
    pub(crate) router: Option<Name>,
    /// Where the outside reaches it.
    pub(crate) host: Option<Name>,
}

/// The MAC of all an uplink's addresses.
pub(crate) fn uplink_mac(uplink: &Uplink) -> MacAddr {
    uplink.ips().first().map_or(MacAddr::ZERO, |&address| outside_mac(address))
}

impl Atlas {
    pub(crate) fn of(config: &Config) -> Self {
        let mut atlas = Self {
            config: config.clone(),
            router_of: HashMap::new(),
            uplink_networks: HashSet::new(),
            holders: HashMap::new(),
            members: HashMap::new(),
        };
        config.routers().iter().for_each(|(name, router)| atlas.add_router(name, router));
        config.balancers().iter().for_each(|(name, balancer)| atlas.add_balancer(name, balancer));
        for (name, service) in config.services().iter() {
            for &address in service.addresses() {
                atlas.add(address.into(), Holder::new(Kind::Service, name, None));
            }
        }
        for (name, port) in config.ports().iter() {
            for group in port.groups() {
                atlas.members.get_mut(group).into_iter().for_each(|it| it.push(name.clone()));
            }
            let Some(public) = port.public_ip().map(IpAddr::V4) else { continue };
            let router = port.network().and_then(|network| atlas.router_of(network));
            let network = router.and_then(|it| atlas.uplink(it)).map(|it| it.network().clone());
            let (mac, host) = (outside_mac(public), port.host().cloned());
            let holder = Holder { network, mac, host, ..Holder::new(Kind::Port, name, router) };
            atlas.add(public, holder);
        }
        atlas
    }

    fn add(&mut self, address: IpAddr, holder: Holder) {
        self.holders.entry(address).or_default().push(holder);
    }

    fn add_router(&mut self, name: &Name, router: &Router) {
        let host = router.uplink().and_then(Uplink::host).cloned();
        let holder = Holder { host, ..Holder::new(Kind::Router, name, Some(name)) };
        for network in router.networks() {
            self.router_of.insert(network.clone(), name.clone());
            for gateway in Vec::from_iter(self.subnets(network).iter().filter_map(Subnet::gateway))
            {
                self.add(gateway, Holder { network: Some(network.clone()), ..holder.clone() });
            }
        }
        let Some(uplink) = router.uplink() else { return };
        self.uplink_networks.insert(uplink.network().clone());
        let holder =
            Holder { network: Some(uplink.network().clone()), mac: uplink_mac(uplink), ..holder };
        uplink.ips().iter().for_each(|&address| self.add(address, holder.clone()));
    }

    fn add_balancer(&mut self, name: &Name, balancer: &Balancer) {
        let address = balancer.address();
        let mut holder = Holder::new(Kind::Balancer, name, self.router_with(balancer));
        let uplink = holder.router.as_ref().and_then(|router| self.uplink(router));
        holder.host = uplink.and_then(Uplink::host).cloned();
        holder.network = balancer.network().cloned();
        if let Some(router) = balancer.router().and_then(|it| self.config.routers().get(it)) {
            holder.network = router.networks().iter().find(|it| self.has(it, address)).cloned();
            if let Some(uplink) = uplink.filter(|it| self.has(it.network(), address)) {
                (holder.network, holder.mac) = (Some(uplink.network().clone()), uplink_mac(uplink));
            }
        }
        self.members.extend(balancer.backend_group().map(|group| (group.clone(), Vec::new())));
        self.add(address, holder);
    }

    pub(crate) fn router_of(&self, network: &str) -> Option<&Name> {
        self.router_of.get(network)
    }

    /// The router of a balancer, or of its network.
    pub(crate) fn router_with<'a>(&'a self, balancer: &'a Balancer) -> Option<&'a Name> {
        balancer.router().or_else(|| self.router_of(balancer.network()?))
    }

    pub(crate) fn uplink(&self, router: &str) -> Option<&Uplink> {
        self.config.routers().get(router)?.uplink()
    }

    /// Whether some router has `network` as its own, or its uplink there.
    pub(crate) fn is_joined(&self, network: &str) -> bool {
        self.router_of.contains_key(network) || self.uplink_networks.contains(network)
    }

    pub(crate) fn is_provided(&self, network: &str) -> bool {
        self.config.networks().get(network).is_some_and(|network| network.provider().is_some())
    }

    fn subnets(&self, network: &str) -> &[Subnet] {
        self.config.networks().get(network).map_or(&[], |network| network.subnets())
    }

    /// Whether a subnet of `network` has `address`.
    pub(crate) fn has(&self, network: &str, address: IpAddr) -> bool {
        self.subnets(network).iter().any(|subnet| subnet.prefix().contains(address))
    }

    /// Where a guest of `network` sends what is for `address`, if that is not on its link.
    pub(crate) fn gateway(&self, network: &str, address: IpAddr) -> Option<IpAddr> {
        let subnets = self.subnets(network).iter().filter(|_| !self.has(network, address));
        subnets.filter(|it| it.prefix().family() == Family::of(address)).find_map(Subnet::gateway)
    }

    pub(crate) fn holders(&self, address: IpAddr) -> &[Holder] {
        self.holders.get(&address).map_or(&[], Vec::as_slice)
    }

    /// Whoever answers for `address` on `network`.
    pub(crate) fn holder_on(&self, network: &str, address: IpAddr) -> Option<&Holder> {
        self.holders(address).iter().find(|holder| match holder.kind {
            Kind::Service => {
                self.config.services().get(&holder.name).is_some_and(|it| it.serves(network))
            }
            _ => holder.network.as_deref() == Some(network),
        })
    }

    /// The network and the next hop by which `router` reaches `address`. An uplink with no gateway
    /// counts too, since packets can still come from there.
    pub(crate) fn route(&self, router: &str, address: IpAddr) -> Option<(&Name, IpAddr)> {
        let router = self.config.routers().get(router)?;
        let outside = router.uplink().map(Uplink::network);
        let legs = || router.networks().iter().chain(outside);
        let routes = router.routes().iter().filter(|route| route.to().contains(address));
        let fixed = routes.filter_map(|route| {
            Some((route.to().length(), legs().find(|it| self.has(it, route.via()))?, route.via()))
        });
        let connected = legs().filter_map(|network| {
            let subnet = self.subnets(network).iter().find(|it| it.prefix().contains(address))?;
            Some((subnet.prefix().length(), network, address))
        });
        let default = outside.map(|it| (0, it, self.gateway(it, address).unwrap_or(address)));
        let best = default.into_iter().chain(fixed).chain(connected).max_by_key(|route| route.0);
        best.map(|(_, network, via)| (network, via))
    }

    /// Whether the guests of `network` are near enough to be backends of `balancer`.
    pub(crate) fn is_in_reach(&self, balancer: &Balancer, network: &Name) -> bool {
        let router = self.router_with(balancer);
        balancer.network() == Some(network) || router.is_some() && self.router_of(network) == router
    }

    /// The backends that `balancer` lists, and those that its group gives it.
    pub(crate) fn backends(&self, balancer: &Balancer) -> Vec<SocketAddr> {
        let listed = balancer.backends().iter().map(|backend| {
            SocketAddr::new(backend.address(), backend.port().unwrap_or(balancer.target_port()))
        });
        let members = balancer.backend_group().and_then(|group| self.members.get(group));
        let members = members.into_iter().flatten().filter_map(|name| {
            let port = self.config.ports().get(name)?;
            port.network().filter(|network| self.is_in_reach(balancer, network))?;
            let address = port.ips().iter().find(|it| it.is_ipv4() == balancer.address().is_ipv4());
            Some(SocketAddr::new(*address?, balancer.target_port()))
        });
        BTreeSet::from_iter(listed.chain(members).take(MOST_BACKENDS)).into_iter().collect()
    }
}

impl Holder {
    fn new(kind: Kind, name: &Name, router: Option<&Name>) -> Self {
        let (name, router) = (name.clone(), router.cloned());
        Self { kind, name, network: None, mac: GATEWAY_MAC, router, host: None }
    }
}
