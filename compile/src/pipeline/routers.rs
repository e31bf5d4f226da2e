//! Routers and public addresses as the features see them.

use std::net::IpAddr;

use flowsnap_engine::{Family, Name, Network, Port, Prefix, Router, Snapshot, Uplink, has_guest};
use flowsnap_flow::MacAddr;

use super::{Change, Exit, Scope};
use crate::incremental::{Id, Sign};
use crate::macs::outside_mac;

/// A router that is at work on this host.
#[derive(Clone, Copy)]
pub(crate) struct LocalRouter<'a> {
    pub(crate) id: Id,
    pub(crate) name: &'a Name,
    pub(crate) keys: &'a Router,
    scope: Scope<'a>,
}

/// A network that this host has.
#[derive(Clone, Copy)]
pub(crate) struct Leg<'a> {
    pub(crate) id: Id,
    pub(crate) name: &'a Name,
    pub(crate) keys: &'a Network,
}

impl<'a> Leg<'a> {
    /// Each subnet that has a gateway, with it.
    pub(crate) fn gateways(self) -> impl Iterator<Item = (Prefix, IpAddr)> + 'a {
        self.keys.subnets().iter().filter_map(|subnet| Some((subnet.prefix(), subnet.gateway()?)))
    }

    pub(crate) fn has(self, address: IpAddr) -> bool {
        self.keys.subnets().iter().any(|subnet| subnet.prefix().contains(address))
    }
}

impl<'a> LocalRouter<'a> {
    /// Its own networks.
    pub(crate) fn legs(self) -> impl Iterator<Item = Leg<'a>> {
        self.keys.networks().iter().filter_map(move |name| self.scope.leg(name))
    }

    /// Its uplink and that one's network, on whichever host.
    pub(crate) fn uplink(self) -> Option<(&'a Uplink, &'a Network)> {
        let uplink = self.keys.uplink()?;
        Some((uplink, self.scope.snapshot.networks().get(uplink.network())?))
    }

    /// Its uplink and that one's network, if the uplink or a public address is on this host.
    pub(crate) fn way_out(self) -> Option<(&'a Uplink, Leg<'a>)> {
        let uplink =
            self.keys.uplink().filter(|_| self.scope.local.topology.has_way_out(self.name))?;
        Some((uplink, self.scope.leg(uplink.network())?))
    }
}

/// The MAC of all an uplink's addresses.
pub(crate) fn uplink_mac(uplink: &Uplink) -> MacAddr {
    uplink.ips().first().map_or(MacAddr::ZERO, |&address| outside_mac(address))
}

/// The address that an uplink speaks from.
pub(crate) fn uplink_address(uplink: &Uplink, family: Family) -> Option<IpAddr> {
    uplink.ips().iter().copied().find(|&address| Family::of(address) == family)
}

/// A port with a public address, on whichever host.
#[derive(Clone, Copy)]
pub(crate) struct PublicPort<'a> {
    pub(crate) port: &'a Port,
    pub(crate) public: IpAddr,
    pub(crate) private: IpAddr,
    pub(crate) router: &'a Name,
    pub(crate) uplink: &'a Uplink,
}

/// An uplink or a public address on another host, as an overlay that this host has reaches it.
pub(crate) struct Outpost {
    pub(crate) network: Id,
    pub(crate) mac: MacAddr,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) exit: Exit,
}

impl<'a> Scope<'a> {
    pub(crate) fn leg(self, name: &'a Name) -> Option<Leg<'a>> {
        let keys = self.snapshot.networks().get(name)?;
        Some(Leg { id: self.local.networks.id(name)?, name, keys })
    }

    pub(crate) fn router(self, name: &'a Name) -> Option<LocalRouter<'a>> {
        let (id, keys) =
            (self.local.topology.routers.id(name)?, self.snapshot.routers().get(name)?);
        Some(LocalRouter { id, name, keys, scope: self })
    }

    pub(crate) fn public_port(self, name: &Name) -> Option<PublicPort<'a>> {
        let port = self.snapshot.ports().get(name)?;
        let (public, private) = (port.public_ip()?.into(), *port.ips().first()?);
        let router = self.local.topology.router_of(port.network()?)?;
        let uplink = self.snapshot.routers().get(router)?.uplink()?;
        Some(PublicPort { port, public, private, router, uplink })
    }

    /// A provider's switches find the outposts on its network by themselves.
    fn outpost(
        self,
        uplink: &Uplink,
        host: Option<&Name>,
        addresses: &[IpAddr],
    ) -> Option<Outpost> {
        let host = host.filter(|host| !self.snapshot.is_here(Some(host)))?;
        let network = self.local.networks.id(uplink.network())?;
        let tunnel = self.tunnel(self.snapshot.networks().get(uplink.network())?, host)?;
        let mac = outside_mac(*addresses.first()?);
        Some(Outpost { network, mac, addresses: addresses.into(), exit: Exit::Tunnel(tunnel) })
    }

    pub(crate) fn uplink_outpost(self, router: &Name) -> Option<Outpost> {
        let uplink = self.snapshot.routers().get(router)?.uplink()?;
        self.outpost(uplink, uplink.host(), uplink.ips())
    }

    /// One for each other host that may have the guest.
    pub(crate) fn public_outposts(self, name: &Name) -> impl Iterator<Item = Outpost> + use<'a> {
        let away = self.public_port(name).filter(|it| !has_guest(self.snapshot, name, it.port));
        away.into_iter().flat_map(move |PublicPort { port, public, uplink, .. }| {
            let hosts = [port.host(), port.moving_to()].into_iter();
            hosts.filter_map(move |host| self.outpost(uplink, host, &[public]))
        })
    }
}

impl Change<'_> {
    /// Each outpost that may differ: first as it is, then as it was.
    pub(crate) fn outposts(&self) -> impl Iterator<Item = (Sign, Outpost)> {
        [(Sign::Plus, self.after), (Sign::Minus, self.before)].into_iter().flat_map(
            |(sign, scope)| {
                let uplinks =
                    self.routers.iter().filter_map(move |name| scope.uplink_outpost(name));
                let public = self.public_ports.iter().flat_map(move |it| scope.public_outposts(it));
                uplinks.chain(public).map(move |outpost| (sign, outpost))
            },
        )
    }
}

/// The ports with a public address among `guests`, and those of `routers`, before or after a change.
pub(super) fn stale_public_ports<'a>(
    scopes: [Scope<'a>; 2],
    guests: &[&'a Name],
    routers: &[&'a Name],
) -> Vec<&'a Name> {
    let mut ports = Vec::new();
    for Scope { snapshot, local } in
        scopes.into_iter().filter(|it| !it.snapshot.routers().is_empty())
    {
        ports.extend(guests.iter().filter(|name| has_public_ip(snapshot, name)));
        let routers = routers.iter().filter_map(|&name| snapshot.routers().get(name));
        ports.extend(routers.flat_map(|router| local.topology.public_ports(router)));
    }
    ports.sort_unstable();
    ports.dedup();
    ports
}

fn has_public_ip(snapshot: &Snapshot, port: &Name) -> bool {
    snapshot.ports().get(port).is_some_and(|port| port.public_ip().is_some())
}
