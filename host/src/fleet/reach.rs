//! What routers add to a host's share.
//!
//! A host routes its own guests' packets, so it runs all networks of their router. It runs the
//! uplink's network only if packets leave there from this host: by the uplink, or by a public address.
//! That network may have a router of its own, and so on.

use std::collections::{HashMap, HashSet};

use flowsnap_engine::{Kind, Name, Object, Port, Snapshot};

use super::Id;

/// The routers of a fleet, by their networks.
pub(super) struct Routers<'a> {
    fleet: &'a Snapshot,
    by_network: HashMap<&'a Name, &'a Name>,
}

/// Other hosts' uplinks and public addresses on networks that a host runs. It must know where they
/// are, and hear their hosts' tunnels. On a provider network with no router, ARP does that.
#[derive(Default)]
pub(super) struct Outposts {
    uplink_networks: HashSet<Name>,
    /// The own networks of the routers whose uplinks are there.
    networks_behind: HashSet<Name>,
}

impl Outposts {
    /// Whether `object` is such an uplink's router, or such a public address's port.
    pub(super) fn has(&self, object: &Object) -> bool {
        match object {
            Object::Router(router) => {
                router.uplink().is_some_and(|it| self.uplink_networks.contains(it.network()))
            }
            Object::Port(port) => {
                public_on(port).is_some_and(|it| self.networks_behind.contains(it))
            }
            _ => false,
        }
    }
}

/// The network of `port`, if it has a public address.
pub(super) fn public_on(port: &Port) -> Option<&Name> {
    port.network().filter(|_| port.public_ip().is_some())
}

impl<'a> Routers<'a> {
    pub(super) fn of(fleet: &'a Snapshot) -> Self {
        let routers = fleet.routers().iter();
        let pairs = routers.flat_map(|(name, it)| it.networks().iter().map(move |it| (it, name)));
        Self { fleet, by_network: pairs.collect() }
    }

    /// Adds the routers and networks that follow from what `host` is `running`.
    pub(super) fn spread(&self, running: &mut HashSet<Id>, host: Option<&Name>) {
        let ports = running.iter().filter(|(kind, _)| *kind == Kind::Port);
        let public = ports.filter_map(|(_, name)| public_on(self.fleet.ports().get(name)?));
        let public = HashSet::<&Name>::from_iter(public);
        let is_here = |router: &flowsnap_engine::Router| {
            router.uplink().is_some_and(|it| it.host().is_none() || it.host() == host)
        };
        let hosted =
            self.fleet.routers().iter().filter(|(_, it)| is_here(it)).map(|(name, _)| name);
        let of_guests = networks(running).filter_map(|it| self.by_network.get(it).copied());
        let mut found = Vec::from_iter(hosted.chain(of_guests));
        while let Some(name) = found.pop() {
            let is_new = running.insert((Kind::Router, name.clone()));
            let Some(router) = self.fleet.routers().get(name).filter(|_| is_new) else { continue };
            let leaves_here =
                is_here(router) || router.networks().iter().any(|it| public.contains(it));
            let outside = router.uplink().filter(|_| leaves_here).map(|uplink| uplink.network());
            let networks = router.networks().iter().chain(outside);
            running.extend(networks.map(|network| (Kind::Network, network.clone())));
            found.extend(outside.and_then(|network| self.by_network.get(network)));
        }
    }

    /// The outposts on the networks among `running`, and their routers and ports.
    pub(super) fn outposts(&self, running: &HashSet<Id>) -> (Outposts, Vec<Id>) {
        let fleet = self.fleet;
        let is_overlay =
            |name: &Name| fleet.networks().get(name).is_some_and(|it| it.vni().is_some());
        let heard =
            networks(running).filter(|it| is_overlay(it) || self.by_network.contains_key(it));
        let mut outposts =
            Outposts { uplink_networks: heard.cloned().collect(), ..Outposts::default() };
        let mut objects = Vec::new();
        for (name, router) in fleet.routers().iter() {
            if outposts.has(&Object::Router(router.clone())) {
                objects.push((Kind::Router, name.clone()));
                outposts.networks_behind.extend(router.networks().iter().cloned());
            }
        }
        let ports = outposts.networks_behind.iter().flat_map(|it| fleet.ports_on(it).iter());
        let public =
            ports.filter(|&it| fleet.ports().get(it).is_some_and(|it| it.public_ip().is_some()));
        objects.extend(public.map(|name| (Kind::Port, name.clone())));
        (outposts, objects)
    }

    /// The router without which `object` would be invalid, though it does not refer to it.
    pub(super) fn needed_by(&self, object: &Object) -> Option<Id> {
        let Object::Port(port) = object else { return None };
        Some((Kind::Router, Name::clone(self.by_network.get(public_on(port)?)?)))
    }
}

pub(super) fn networks(ids: &HashSet<Id>) -> impl Iterator<Item = &Name> {
    ids.iter().filter(|(kind, _)| *kind == Kind::Network).map(|(_, name)| name)
}
