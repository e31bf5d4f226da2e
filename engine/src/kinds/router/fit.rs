//! How a router must fit its networks, and what must be checked again when it changes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Router, Uplink};
use crate::draft::{Candidate, Edited};
use crate::error::{Result, refuse};
use crate::kinds::port::fit::IP;
use crate::spec::check::each;
use crate::spec::{ObjectId, Unique, Uniqueness};
use crate::{ConfigError, Kind, Name, Network, Object, Prefix, Subnet, virtual_addresses};

static ROUTED: Uniqueness = Uniqueness(|network, holder| {
    ConfigError::new(format!("network `{}` has {holder} already", network.scope()))
        .suggest("a network has one router at most; another can have its `uplink` there")
        .in_item(network.scope())
        .in_key("networks")
});

pub(super) fn uniques(router: &Router) -> Vec<Unique> {
    let networks = router.networks.iter().map(|network| ROUTED.within(network, ()));
    let addresses = router
        .uplink
        .iter()
        .flat_map(|uplink| uplink.ips.iter().map(|&address| IP.within(&uplink.network, address)));
    networks.chain(addresses).collect()
}

impl<'a> Candidate<'a> {
    /// The router that has `network` among its own.
    pub(crate) fn router_of(&self, network: &Name) -> Option<(&'a Name, &'a Router)> {
        let routers = self.snapshot.routers();
        if routers.is_empty() {
            return None;
        }
        let (_, name) = self.index.holders(&ROUTED.within(network, ())).first()?;
        Some((name, routers.get(name)?))
    }

    pub(crate) fn subnets_of(&self, network: &str) -> &'a [Subnet] {
        self.snapshot.networks().get(network).map_or(&[], |network| network.subnets())
    }

    /// The subnet of `network` that has `address`.
    pub(crate) fn subnet_with(&self, network: &str, address: IpAddr) -> Option<&'a Subnet> {
        self.subnets_of(network).iter().find(|subnet| subnet.prefix().contains(address))
    }

    /// Refuses an address that cannot be taken on `network`, which is some router's uplink.
    pub(crate) fn check_on_uplink(&self, network: &Name, address: IpAddr) -> Result<()> {
        let Some(subnet) = self.subnet_with(network, address) else {
            let cause = format!("{address} is in no subnet of `{network}`, the uplink's network");
            return Err(ConfigError::new(cause).suggest("use an address of one, or add a subnet"));
        };
        if subnet.gateway() == Some(address) {
            let cause = format!("{address} is the gateway of network `{network}`");
            return Err(ConfigError::new(cause).suggest("use an address that nothing else has"));
        }
        subnet.check_usable(address)
    }

    /// Whether packets from `router`'s uplink cross another router's before they are outside.
    pub(crate) fn is_stacked(&self, router: &Router) -> bool {
        let above = router.uplink().and_then(|uplink| self.router_of(&uplink.network));
        above.is_some_and(|(_, above)| above.uplink.is_some())
    }
}

pub(super) fn check(candidate: &Candidate, name: &Name, router: &Router) -> Result<()> {
    for network in &router.networks {
        check_gateways(candidate, network).map_err(|e| e.in_item(network).in_key("networks"))?;
    }
    check_overlaps(candidate, router)?;
    if let Some(uplink) = &router.uplink {
        check_uplink(candidate, name, router, uplink).map_err(|error| error.in_key("uplink"))?;
    }
    each("routes", &router.routes, |_, route| check_next_hop(candidate, router, route.via()))?;
    check_span(candidate, name, router)
}

fn check_gateways(candidate: &Candidate, network: &Name) -> Result<()> {
    let subnets = candidate.subnets_of(network);
    if subnets.iter().all(|subnet| subnet.gateway().is_none()) {
        let cause = format!("network `{network}` has no subnet with a `gateway`");
        return Err(ConfigError::new(cause).suggest("give it one: that is the router's address"));
    }
    for subnet in subnets {
        let (prefix, Some(gateway)) = (subnet.prefix(), subnet.gateway()) else { continue };
        if !prefix.contains(gateway) {
            let cause = format!("the gateway {gateway} of network `{network}` is not in {prefix}");
            return Err(ConfigError::new(cause).suggest("give the router an address of the subnet"));
        }
        if let Some((kind, holder)) = candidate.index.holders(&IP.within(network, gateway)).first()
        {
            let cause =
                format!("{} `{holder}` has {gateway}, the gateway of `{network}`", kind.noun());
            return Err(ConfigError::new(cause).suggest("give one of them another address"));
        }
    }
    Ok(())
}

fn check_overlaps(candidate: &Candidate, router: &Router) -> Result<()> {
    let uplink = router.uplink().map(Uplink::network);
    let mut subnets: Vec<(Prefix, &Name)> = (router.networks.iter().chain(uplink))
        .flat_map(|name| candidate.subnets_of(name).iter().map(move |it| (it.prefix(), name)))
        .collect();
    // A prefix sorts just before those that it contains.
    subnets.sort_unstable();
    let Some(&[(wide, first), (narrow, second)]) =
        subnets.array_windows().find(|[one, other]| one.0.overlaps(other.0))
    else {
        return Ok(());
    };
    let cause = format!("{wide} of network `{first}` overlaps {narrow} of network `{second}`");
    let error = ConfigError::new(cause).suggest("renumber one, or give them different routers");
    Err(error.in_item(if Some(second) == uplink { first } else { second }).in_key("networks"))
}

fn check_uplink(
    candidate: &Candidate,
    name: &Name,
    router: &Router,
    uplink: &Uplink,
) -> Result<()> {
    let (network, holder) = (&uplink.network, (Kind::Router, name.clone()));
    each("ips", &uplink.ips, |_, &address| {
        candidate.check_on_uplink(network, address)?;
        virtual_addresses::check_free(candidate, &holder, network, address)
    })?;
    if let Some(host) = uplink.host() {
        let networks = router.networks.iter().chain([network]);
        networks.into_iter().try_for_each(|it| candidate.check_reachable(it, host))?;
    }
    let Some((upper, above)) = candidate.router_of(network) else { return Ok(()) };
    if candidate.is_stacked(router) && (uplink.snat || candidate.is_stacked(above)) {
        let cause = format!(
            "packets would also cross the uplink of router `{upper}`, which can take more than \
             the six passes that a switch allows"
        );
        let mend = match candidate.is_stacked(above) {
            true => "stack no more than two routers that have uplinks",
            false => "set `snat = false` here, and give that router a route to these subnets",
        };
        return refuse("network", cause, mend);
    }
    Ok(())
}

fn check_next_hop(candidate: &Candidate, router: &Router, via: IpAddr) -> Result<()> {
    let inside = router.networks.iter().find_map(|network| candidate.subnet_with(network, via));
    let is_outside = |it: &Uplink| candidate.subnet_with(&it.network, via).is_some();
    let is_own = inside.is_some_and(|subnet| subnet.gateway() == Some(via))
        || router.uplink().is_some_and(|uplink| uplink.ips.contains(&via));
    if is_own {
        return refuse("via", format!("{via} is the router itself"), "name the next hop");
    }
    if inside.is_none_or(|it| it.gateway().is_none()) && !router.uplink().is_some_and(is_outside) {
        let cause = format!("{via} is in no subnet in which the router has an address");
        return refuse("via", cause, "name a next hop on one of its networks or on its uplink");
    }
    Ok(())
}

/// A packet is routed on its sender's host, so every network must reach every host of the router.
pub(crate) fn check_span(candidate: &Candidate, name: &Name, router: &Router) -> Result<()> {
    let snapshot = candidate.snapshot;
    let stays = |network: &Network| network.vni().is_none() && network.provider().is_none();
    let is_local = |name: &&Name| snapshot.networks().get(*name).is_some_and(|it| stays(it));
    let Some(local) = router.networks.iter().find(is_local) else { return Ok(()) };
    let uplink = router.uplink().map(|it| it.host().filter(|host| Some(*host) != snapshot.host()));
    let guests = router.networks.iter().flat_map(|network| candidate.index.hosts_on(network));
    let mut hosts = guests.chain(uplink);
    let first = hosts.next();
    if hosts.all(|host| Some(host) == first) {
        return Ok(());
    }
    let cause = format!("router `{name}` spans hosts, but its network `{local}` stays on one");
    Err(ConfigError::new(cause).suggest(format!("give `{local}` a `vni` or a `provider`")))
}

/// Checks what takes addresses or a way out from a router, if that or one of its networks was edited.
pub(super) fn check_dependants(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
    let snapshot = candidate.snapshot;
    let mut dependants = BTreeSet::<ObjectId>::new();
    let mut add = |id: &ObjectId| {
        let has_public_ip =
            |name: &Name| snapshot.ports().get(name).is_some_and(|it| it.public_ip.is_some());
        let referrers = candidate.index.referrers(snapshot, id);
        dependants
            .extend(referrers.filter(|(kind, name)| *kind != Kind::Port || has_public_ip(name)));
    };
    for Edited { id: id @ (kind, name), old } in edits {
        let concerned: Vec<(ObjectId, &Router)> = match (kind, old) {
            (Kind::Router, _) => {
                let old = match old {
                    Some(Object::Router(old)) => Some(&**old),
                    _ => None,
                };
                let new = snapshot.routers().get(name).map(|it| &**it);
                if old.map(Router::legs) == new.map(Router::legs) {
                    continue;
                }
                old.into_iter().chain(new).map(|router| (id.clone(), router)).collect()
            }
            (Kind::Network, Some(Object::Network(old)))
                if old.subnets() != candidate.subnets_of(name) =>
            {
                let users = candidate.index.referrers(snapshot, id);
                let routers = users.filter(|(kind, _)| *kind == Kind::Router);
                routers
                    .filter_map(|id| Some((id.clone(), &**snapshot.routers().get(&id.1)?)))
                    .collect()
            }
            _ => continue,
        };
        for (id, router) in concerned {
            add(&id);
            router.networks.iter().for_each(|network| add(&(Kind::Network, network.clone())));
        }
    }
    // The balancers of a router that is now stacked on an edited one.
    let routers = dependants.iter().filter(|(kind, _)| *kind == Kind::Router);
    let balancers = Vec::from_iter(routers.flat_map(|id| candidate.index.referrers(snapshot, id)));
    candidate.check_again(dependants.into_iter().chain(balancers))
}

impl Router {
    fn legs(&self) -> (&[Name], Option<&Uplink>) {
        (&self.networks, self.uplink())
    }
}
