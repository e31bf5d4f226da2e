//! Which routers are at work on this host, and what that makes of each network.
//!
//! A host routes its own guests' packets to wherever they go. So it has all networks of a router as
//! soon as it has a port on one of them, or the router's uplink.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_engine::{Balancer, Map, Name, Router, Service, Snapshot, router_zones};

use super::guests::PortChange;
use crate::incremental::{Id, Ids, Sign, Tally};

/// Whose guests can use a balancer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Clients {
    Router(Name),
    Network(Name),
}

impl Clients {
    pub(crate) fn of(balancer: &Balancer) -> Option<Self> {
        let router = balancer.router().cloned().map(Self::Router);
        router.or_else(|| balancer.network().cloned().map(Self::Network))
    }
}

/// What a network of this host has beyond switching.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Role {
    pub(crate) router: Option<Id>,
    /// Its guests can use some balancer.
    pub(crate) is_balanced: bool,
    /// Routers reach the outside through it: any from here, or if it has a router, any at all.
    pub(crate) has_uplinks: bool,
    /// Its guests can call some service.
    pub(crate) is_served: bool,
}

/// The networks that a router brings to this host.
#[derive(Debug, PartialEq, Eq)]
struct Footprint {
    own: Vec<Name>,
    /// Set if the uplink or a public address is here.
    uplink: Option<Name>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Topology {
    /// Those that are at work here.
    pub(crate) routers: Ids<Name>,
    footprints: Map<Name, Arc<Footprint>>,
    /// Only those that are not the default.
    roles: Map<Name, Role>,
    /// The routers that bring each network here as their uplink's.
    brought_by: Tally<Name, Name>,
    /// Those whose ports are here.
    pub(crate) services: Map<Name, Arc<Service>>,

    // The rest covers the whole snapshot.
    router_of: Map<Name, Name>,
    routers_by_uplink: Tally<Name, Name>,
    routers_by_host: Tally<Name, Name>,
    /// The ports that have a public address, by network and whether they are here.
    public_ports: Tally<(Name, bool), Name>,
    pub(crate) balancers: Tally<Clients, Name>,
}

impl Topology {
    /// Whether any network here has a router or a balancer, or any uplink or service is here.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.roles.is_empty() || !self.footprints.is_empty() || !self.services.is_empty()
    }

    pub(crate) fn role(&self, network: &Name) -> Role {
        self.roles.get(network).copied().unwrap_or_default()
    }

    /// The router that has `network` among its own, on whichever host.
    pub(crate) fn router_of(&self, network: &Name) -> Option<&Name> {
        self.router_of.get(network)
    }

    /// Whether packets of `router` leave for its uplink's network on this host.
    pub(crate) fn has_way_out(&self, router: &Name) -> bool {
        self.footprints.get(router).is_some_and(|footprint| footprint.uplink.is_some())
    }

    /// Follows a change, and counts in `networks` those that routers bring. They must have the
    /// local ports counted already.
    pub(super) fn advance(
        &mut self,
        networks: &mut Ids<Name>,
        ports: &[PortChange<'_>],
        [old, new]: [&Snapshot; 2],
    ) {
        let is_idle = |it: &Snapshot| {
            it.routers().is_empty() && it.balancers().is_empty() && it.services().is_empty()
        };
        if is_idle(old) && is_idle(new) {
            return;
        }
        let (mut routers, mut touched) = (BTreeSet::new(), BTreeSet::new());
        for (sign, snapshot) in [(Sign::Minus, old), (Sign::Plus, new)] {
            for change in old.routers().diff(new.routers()) {
                let Some(router) = sign.choose(change.old, change.new) else { continue };
                self.count_router(sign, change.key, router);
                routers.insert(change.key.clone());
                let uplink = router.uplink().map(|uplink| uplink.network());
                touched.extend(router.networks().iter().chain(uplink).cloned());
            }
            for change in ports {
                let Some(port) = sign.choose(change.old, change.new) else { continue };
                let (Some(network), is_here) = (port.network(), snapshot.is_local(port)) else {
                    continue;
                };
                if port.public_ip().is_some() {
                    self.public_ports.count(sign, (network.clone(), is_here), change.key.clone());
                }
                touched.extend(is_here.then(|| network.clone()));
            }
        }
        touched.extend(self.count_balancers(old, new));
        if self.place_services(networks, ports, [old, new]) {
            touched.extend(old.networks().keys().chain(new.networks().keys()).cloned());
        }
        routers.extend(touched.iter().filter_map(|network| self.router_of(network)).cloned());
        let mut given_up = Vec::new();
        while let Some(router) = routers.pop_first() {
            let Some([was, is]) = self.place(&router, new) else { continue };
            is.iter().flat_map(|it| it.networks()).for_each(|it| networks.count(Sign::Plus, it));
            for footprint in was.iter().chain(&is) {
                routers
                    .extend(footprint.uplink.iter().filter_map(|it| self.router_of(it)).cloned());
                touched.extend(footprint.networks().cloned());
            }
            given_up.extend(was);
        }
        // Last, so that what is used before and after keeps its id throughout.
        given_up.iter().flat_map(|it| it.networks()).for_each(|it| networks.count(Sign::Minus, it));
        for network in touched {
            let role = networks.id(&network).map(|_| self.role_now(&network));
            self.roles.set(&network, role.filter(|role| *role != Role::default()));
        }
    }

    fn count_router(&mut self, sign: Sign, name: &Name, router: &Router) {
        for network in router.networks() {
            self.router_of.set(network, (sign == Sign::Plus).then(|| name.clone()));
        }
        if let Some(uplink) = router.uplink() {
            self.routers_by_uplink.count(sign, uplink.network().clone(), name.clone());
            if let Some(host) = uplink.host() {
                self.routers_by_host.count(sign, host.clone(), name.clone());
            }
        }
    }

    /// Returns the networks that may have gained their first balancer, or lost their last.
    fn count_balancers(&mut self, old: &Snapshot, new: &Snapshot) -> Vec<Name> {
        let (before, mut all) = (self.balancers.clone(), BTreeSet::new());
        for change in old.balancers().diff(new.balancers()) {
            for (sign, balancer) in [(Sign::Plus, change.new), (Sign::Minus, change.old)] {
                let Some(clients) = balancer.and_then(|it| Clients::of(it)) else { continue };
                self.balancers.count(sign, clients.clone(), change.key.clone());
                all.insert(clients);
            }
        }
        all.retain(|it| before.has(it.clone()) != self.balancers.has(it.clone()));
        let networks = |clients| match clients {
            Clients::Network(network) => vec![network],
            Clients::Router(it) => new.routers().get(&it).map_or(vec![], |it| it.networks().into()),
        };
        all.into_iter().flat_map(networks).collect()
    }

    /// Settles which services are here, and returns whether any differs.
    fn place_services(
        &mut self,
        networks: &mut Ids<Name>,
        ports: &[PortChange<'_>],
        [old, new]: [&Snapshot; 2],
    ) -> bool {
        let mut names =
            Vec::from_iter(old.services().diff(new.services()).map(|change| change.key));
        let is_plain = |it: &PortChange<'_>| it.new.is_some_and(|port| port.network().is_none());
        names.extend(
            ports.iter().any(is_plain).then(|| new.services().keys()).into_iter().flatten(),
        );
        let mut differs = false;
        for name in names {
            let now = new.services().get(name).filter(|service| service.is_local(new)).cloned();
            let was = self.services.set(name, now.clone());
            differs |= was != now;
            if was.is_some() != now.is_some() {
                networks
                    .count(if now.is_some() { Sign::Plus } else { Sign::Minus }, &link_of(name));
            }
        }
        differs
    }

    /// Settles whether a router is at work here. If that differs, gives what it brought and brings.
    fn place(&mut self, name: &Name, snapshot: &Snapshot) -> Option<[Option<Arc<Footprint>>; 2]> {
        let new = snapshot.routers().get(name).and_then(|it| self.footprint(it, snapshot));
        if self.footprints.get(name).map(Arc::as_ref) == new.as_ref() {
            return None;
        }
        let new = new.map(Arc::new);
        let old = self.footprints.set(name, new.clone());
        for (sign, footprint) in [(Sign::Plus, &new), (Sign::Minus, &old)] {
            let Some(footprint) = footprint else { continue };
            self.routers.count(sign, name);
            if let Some(network) = &footprint.uplink {
                self.brought_by.count(sign, network.clone(), name.clone());
            }
        }
        Some([old, new])
    }

    fn footprint(&self, router: &Router, snapshot: &Snapshot) -> Option<Footprint> {
        let own = router.networks();
        let has_public_ip = || own.iter().any(|it| self.public_ports.has((it.clone(), true)));
        let uplink = router.uplink().filter(|it| snapshot.is_here(it.host()) || has_public_ip());
        let has_senders = |network: &Name| {
            snapshot.load(network).local_ports > 0 || self.brought_by.has(network.clone())
        };
        (uplink.is_some() || own.iter().any(has_senders)).then(|| Footprint {
            own: own.into(),
            uplink: uplink.map(|uplink| uplink.network().clone()),
        })
    }

    fn role_now(&self, network: &Name) -> Role {
        let router = self.router_of(network);
        let clients = router.cloned().map(Clients::Router).into_iter();
        let mut clients = clients.chain([Clients::Network(network.clone())]);
        Role {
            router: router.and_then(|router| self.routers.id(router)),
            is_balanced: clients.any(|clients| self.balancers.has(clients)),
            has_uplinks: self.brought_by.has(network.clone())
                || router.is_some() && self.routers_by_uplink.has(network.clone()),
            is_served: self.services.values().any(|service| service.serves(network)),
        }
    }

    /// The networks whose role differs from that in `before`. `None` if a hash collision has moved
    /// a router's id.
    pub(super) fn recast<'a>(&'a self, before: &'a Self) -> Option<impl Iterator<Item = &'a Name>> {
        self.routers.changes_since(&before.routers)?;
        Some(before.roles.diff(&self.roles).map(|change| change.key))
    }

    /// The routers, on whichever host, that are touched by a change which touches `networks`.
    pub(super) fn stale_routers<'a>(
        &'a self,
        before: &'a Self,
        networks: impl Iterator<Item = &'a Name>,
        [old, new]: [&'a Snapshot; 2],
    ) -> Vec<&'a Name> {
        if old.routers().is_empty() && new.routers().is_empty() {
            return Vec::new();
        }
        let mut routers = Vec::from_iter(old.routers().diff(new.routers()).map(|it| it.key));
        routers.extend(before.footprints.diff(&self.footprints).map(|change| change.key));
        routers.extend(router_zones(old).diff(router_zones(new)).map(|change| change.key));
        for network in networks {
            routers.extend(self.router_of(network));
            routers.extend(self.routers_by_uplink.values(network.clone()));
        }
        for host in old.hosts().diff(new.hosts()) {
            routers.extend(self.routers_by_host.values(host.key.clone()));
        }
        routers.sort_unstable();
        routers.dedup();
        routers
    }

    /// The ports of `router`'s networks that have a public address, on whichever host.
    pub(super) fn public_ports<'a>(&'a self, router: &'a Router) -> impl Iterator<Item = &'a Name> {
        let places =
            router.networks().iter().flat_map(|it| [true, false].map(|at| (it.clone(), at)));
        places.flat_map(|place| self.public_ports.values(place))
    }
}

/// The name of the network that the port of `service` is. No other network's name has a space.
pub fn link_of(service: &Name) -> Name {
    format!("service {service}").into()
}

impl Footprint {
    fn networks(&self) -> impl Iterator<Item = &Name> {
        self.own.iter().chain(&self.uplink)
    }
}
