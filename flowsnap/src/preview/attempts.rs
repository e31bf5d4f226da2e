//! The connections that a claim speaks of, or that a captured one may have been.
//!
//! Tenants' addresses overlap, so an address stands for whoever has it nearest to the other end. If
//! nobody does, it is a stranger's.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};

use flowsnap_compile::{GATEWAY_MAC, host_mac};

use super::connection::{Connection, Station};
use super::doors::STRANGERS_MAC;
use super::fleet::Fleet;
use super::journey::End;
use super::owners::Owners;
use crate::atlas::{Atlas, Holder, uplink_mac};
use crate::{Balancer, Endpoint, Expectation, Kind, MacAddr, Name, Port, Protocol};

/// The first of the ports that clients choose for themselves.
const CLIENT_PORT: u16 = 49152;
/// Each address of one end is tried with each of the other, so a short claim can be much work.
const MOST_PAIRS: usize = 250_000;
/// Routers may route in a circle.
const MOST_ROUTERS: usize = 8;

/// One way in which two ends could connect.
#[derive(Debug, Clone)]
pub(super) struct Attempt {
    pub(super) from: End,
    pub(super) to: End,
    pub(super) connection: Connection,
    /// A balancer, and the only one of its backends to try.
    pub(super) backend: Option<(Name, SocketAddr)>,
}

/// What is known of one end.
#[derive(Clone, Copy)]
pub(super) enum Given<'a> {
    /// A port, with all of its addresses or with the MAC and address that it was seen with.
    Port(&'a Name, Option<Station>),
    Address(IpAddr),
}

/// One end, with one of its addresses.
#[derive(Clone)]
struct Party {
    end: End,
    address: IpAddr,
    mac: MacAddr,
    /// Where the address is at that MAC.
    network: Option<Name>,
    router: Option<Name>,
    host: Option<Name>,
    /// For a port that is reached as a backend: the balancer, its port, and the backend.
    balancer: Option<(Name, u16, SocketAddr)>,
}

pub(super) struct Finder<'a> {
    fleet: &'a Fleet,
    atlas: &'a Atlas,
    owners: &'a Owners,
    /// How many pairs of addresses the claims so far have had.
    pairs: Cell<usize>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(fleet: &'a Fleet) -> Self {
        Self {
            fleet,
            atlas: &fleet.source.atlas,
            owners: &fleet.source.owners,
            pairs: Cell::new(0),
        }
    }

    /// Every pair of the ends' addresses, or why there is none.
    pub(super) fn of_claim(&self, claim: &Expectation) -> Result<Vec<Attempt>, String> {
        let (protocol, port) = (claim.protocol(), claim.port());
        let pairs = self.pairs(given(claim.from())?, given(claim.to())?, (protocol, port))?;
        let attempts = Vec::from_iter(pairs.into_iter().filter_map(|(from, to)| {
            let protocol = match (protocol, from.address) {
                (Protocol::ICMP, IpAddr::V6(_)) => Protocol::ICMPV6,
                (Protocol::ICMPV6, IpAddr::V4(_)) => return None,
                _ => protocol,
            };
            let ports = port.map_or([0, 0], |port| [CLIENT_PORT, port]);
            Some(self.attempt((from, to), ports, |from, to| Connection::new(from, to, protocol)))
        }));
        if attempts.is_empty() {
            return Err(format!("the ends have no addresses for {protocol} in one IP version"));
        }
        Ok(attempts)
    }

    /// The ways in which `seen` may have begun, though a router stands between it and one of its ends.
    pub(super) fn of_capture(
        &self,
        [from, to]: [Given<'_>; 2],
        seen: &Connection,
    ) -> Result<Vec<Attempt>, String> {
        let ports = seen.stations().map(|station| station.port);
        let pairs = self.pairs(from, to, (seen.protocol(), Some(ports[1])))?;
        let attempt = |pair| self.attempt(pair, ports, |from, to| seen.between(from, to));
        Ok(pairs.into_iter().map(attempt).collect())
    }

    fn attempt(
        &self,
        (from, to): (Party, Party),
        [client, server]: [u16; 2],
        connection: impl Fn(Station, Station) -> Connection,
    ) -> Attempt {
        let port = to.balancer.as_ref().map_or(server, |(_, port, _)| *port);
        let connection = connection(
            Station { mac: from.mac, address: from.address, port: client },
            Station { mac: self.first_mac(&from, &to), address: to.address, port },
        );
        let backend = to.balancer.map(|(balancer, _, backend)| (balancer, backend));
        Attempt { from: from.end, to: to.end, connection, backend }
    }

    /// Senders and receivers of one IP version.
    fn pairs(
        &self,
        from: Given<'_>,
        to: Given<'_>,
        service: (Protocol, Option<u16>),
    ) -> Result<Vec<(Party, Party)>, String> {
        let from = self.behind_public_address(from).unwrap_or(from);
        let (senders, receivers) = (self.senders(from)?, self.receivers(to, service)?);
        let mut pairs = Vec::new();
        if let Given::Address(address) = to {
            for sender in &senders {
                let mut peers = self.nearest(sender, &receivers);
                peers.extend(peers.is_empty().then(|| Party::nobody(End::Outside, address)));
                self.count(peers.len())?;
                pairs.extend(peers.into_iter().map(|peer| (sender.clone(), peer)));
            }
        }
        if let Given::Address(address) = from {
            for receiver in &receivers {
                let mut peers = self.nearest(receiver, &senders);
                if peers.is_empty() {
                    peers.extend(self.stranger(address, receiver)?);
                }
                self.count(peers.len())?;
                pairs.extend(peers.into_iter().map(|peer| (peer, receiver.clone())));
            }
        }
        if let (Given::Port(..), Given::Port(..)) = (from, to) {
            for sender in &senders {
                self.count(receivers.len())?;
                pairs.extend(receivers.iter().map(|receiver| (sender.clone(), receiver.clone())));
            }
        }
        if pairs.is_empty() {
            return Err("neither end is a port, or an address that leads to one".to_owned());
        }
        let is_known =
            |(from, to): &(Party, Party)| from.end.port().is_some() && to.end != End::Outside;
        if !self.atlas.config.routers().is_empty() && pairs.iter().any(is_known) {
            pairs.retain(is_known);
        }
        pairs.retain(|(from, to)| from.address.is_ipv4() == to.address.is_ipv4());
        Ok(pairs)
    }

    fn count(&self, pairs: usize) -> Result<(), String> {
        self.pairs.set(self.pairs.get() + pairs);
        if self.pairs.get() <= MOST_PAIRS {
            return Ok(());
        }
        Err("with this one, the claims pass the limit of 250,000 pairs of addresses to try; \
             give one address in place of a port that has many"
            .to_owned())
    }

    fn guest(&self, name: &Name, port: &Port, mac: MacAddr, address: IpAddr) -> Party {
        let router = port.network().and_then(|network| self.atlas.router_of(network)).cloned();
        let (network, host) = (port.network().cloned(), port.host().cloned());
        Party { mac, network, router, host, ..Party::nobody(End::Port(name.clone()), address) }
    }

    /// The ports that an end stands for, once for each address.
    fn guests(&self, end: Given<'_>) -> Result<Vec<Party>, String> {
        match end {
            Given::Port(name, seen) => {
                let port = self.atlas.config.ports().get(name);
                let found = port.and_then(|port| Some((port, port.mac()?)));
                let (port, mac) =
                    found.ok_or_else(|| format!("there is no port `{name}` on a network"))?;
                match (seen, port.ips()) {
                    (Some(seen), _) => Ok(vec![self.guest(name, port, seen.mac, seen.address)]),
                    (None, []) => Err(format!("port `{name}` has no `ips`")),
                    (None, ips) => {
                        Ok(ips.iter().map(|&it| self.guest(name, port, mac, it)).collect())
                    }
                }
            }
            Given::Address(address) => {
                let owners = self.owners.with_macs(address);
                Ok(owners.map(|(name, port, mac)| self.guest(name, port, mac, address)).collect())
            }
        }
    }

    /// The port that sends with this public address.
    fn behind_public_address(&self, end: Given<'_>) -> Option<Given<'a>> {
        let Given::Address(address) = end else { return None };
        let mut holders = self.atlas.holders(address).iter().filter(|it| it.kind == Kind::Port);
        let name = &holders.next().filter(|_| self.owners.of_address(address).is_empty())?.name;
        let port = self.atlas.config.ports().get(name).filter(|_| holders.next().is_none())?;
        let (mac, address) = (port.mac()?, *port.ips().first()?);
        Some(Given::Port(name, Some(Station { mac, address, port: 0 })))
    }

    fn senders(&self, end: Given<'_>) -> Result<Vec<Party>, String> {
        let mut senders = self.guests(end)?;
        let Given::Address(address) = end else { return Ok(senders) };
        self.check_not_hidden(address)?;
        for holder in self.atlas.holders(address).iter().filter(|it| it.kind == Kind::Port) {
            senders.extend(self.guests(Given::Port(&holder.name, None))?.into_iter().take(1));
        }
        Ok(senders)
    }

    /// Fails if packets from `address` could be those of many senders.
    pub(super) fn check_not_hidden(&self, address: IpAddr) -> Result<(), String> {
        let holders = self.atlas.holders(address);
        let is_a_ports = !self.owners.of_address(address).is_empty()
            || holders.iter().any(|it| it.kind == Kind::Port);
        let hides =
            |it: &&Holder| it.kind != Kind::Service && self.hides(&it.name, it.kind, address);
        match holders.iter().find(hides).filter(|_| !is_a_ports) {
            Some(Holder { kind, name, .. }) => Err(format!(
                "{address} belongs to {} `{name}`, and hides who is sending",
                kind.noun()
            )),
            None => Ok(()),
        }
    }

    /// Whether packets from `address` are someone else's, translated. A gateway's are not.
    fn hides(&self, name: &Name, kind: Kind, address: IpAddr) -> bool {
        kind == Kind::Balancer
            || self.atlas.uplink(name).is_some_and(|it| it.ips().contains(&address))
    }

    fn receivers(
        &self,
        end: Given<'_>,
        service: (Protocol, Option<u16>),
    ) -> Result<Vec<Party>, String> {
        let mut receivers = self.guests(end)?;
        match end {
            Given::Port(name, _) => {
                let indirect = receivers.iter().flat_map(|it| self.other_ways(name, it, service));
                receivers.extend(Vec::from_iter(indirect));
            }
            Given::Address(address) => {
                for party in self.atlas.holders(address).iter().map(|it| self.holder(it, address)) {
                    let is_alike = |it: &Party| {
                        (&it.end, &it.network, &it.router)
                            == (&party.end, &party.network, &party.router)
                    };
                    receivers.extend((!receivers.iter().any(is_alike)).then_some(party));
                }
            }
        }
        Ok(receivers)
    }

    fn holder(&self, holder: &Holder, address: IpAddr) -> Party {
        let Holder { kind, name, network, mac, router, host } = holder.clone();
        let end = match (kind, self.atlas.config.services().get(&name)) {
            (Kind::Service, Some(service)) => End::Port(service.port().clone()),
            (Kind::Router, _) => End::Router(name),
            (Kind::Balancer, _) => End::Backend,
            _ => End::Port(name),
        };
        Party { end, address, mac, network, router, host, balancer: None }
    }

    /// The public address and the balancers that lead to `guest`, which is the port `name`.
    fn other_ways(
        &self,
        name: &Name,
        guest: &Party,
        (protocol, port): (Protocol, Option<u16>),
    ) -> Vec<Party> {
        let (atlas, mut ways) = (self.atlas, Vec::new());
        let (Some(keys), Some(network)) = (atlas.config.ports().get(name), &guest.network) else {
            return ways;
        };
        let by = |kind, name: &Name, address| {
            let holder =
                atlas.holders(address).iter().find(|it| it.kind == kind && it.name == *name);
            Some(Party { end: guest.end.clone(), ..self.holder(holder?, address) })
        };
        let public = keys.public_ip().filter(|_| keys.ips().first() == Some(&guest.address));
        ways.extend(public.and_then(|public| by(Kind::Port, name, public.into())));
        // Besides its own, it may answer for its address pairs and its public address.
        let is_its = |balancer: &Balancer, address: IpAddr| {
            let is_paired = keys.address_pairs().iter().any(|pair| pair.ip().contains(address));
            (address == guest.address || is_paired) && atlas.is_in_reach(balancer, network)
                || public.is_some_and(|public| address == public)
        };
        for (name, balancer) in atlas.config.balancers().iter() {
            let may_lead_there =
                balancer.backend_group().is_some_and(|it| keys.groups().contains(it))
                    || balancer.backends().iter().any(|it| is_its(balancer, it.address()));
            if !may_lead_there || balancer.protocol() != protocol {
                continue;
            }
            let backends = atlas.backends(balancer).into_iter();
            for backend in
                backends.filter(|it| Some(it.port()) == port && is_its(balancer, it.ip()))
            {
                let way = by(Kind::Balancer, name, balancer.address());
                let balancer = Some((name.clone(), balancer.port(), backend));
                ways.extend(way.map(|way| Party { balancer, ..way }));
            }
        }
        ways
    }

    fn nearest(&self, party: &Party, others: &[Party]) -> Vec<Party> {
        let least = others.iter().filter_map(|other| self.distance(party, other)).min();
        let is_nearest = |other: &&Party| least.is_some() && self.distance(party, other) == least;
        others.iter().filter(is_nearest).cloned().collect()
    }

    /// How unlikely it is that `party` means `other` by that one's address. `None` if it does not.
    fn distance(&self, party: &Party, other: &Party) -> Option<u8> {
        let (atlas, config) = (self.atlas, &self.atlas.config);
        let service = config.services().values().find(|it| Some(it.port()) == other.end.port());
        if let Some(service) = service {
            let host = config.ports().get(service.port())?.host();
            let is_offered = party.network.as_ref().is_some_and(|it| service.serves(it))
                && host.is_none_or(|host| Some(host) == party.host.as_ref());
            return Some(if is_offered { 0 } else { 4 });
        }
        let shares = |ours: &Option<Name>, its| ours.is_some() && ours == its;
        if shares(&party.network, &other.network) {
            return Some(0);
        } else if shares(&party.router, &other.router) {
            return Some(1);
        }
        let router = party.router.as_ref().and_then(|router| config.routers().get(router));
        let mut own = router.into_iter().flat_map(|it| it.networks()).chain(&party.network);
        let is_joined = |it: &Party| {
            it.router.is_some() || it.network.as_ref().is_some_and(|it| atlas.is_joined(it))
        };
        let may_meet =
            is_joined(party) && is_joined(other) && (router.is_some() || other.router.is_some());
        let uplink = router.and_then(|router| router.uplink()).map(|uplink| uplink.network());
        (may_meet && !own.any(|network| atlas.has(network, other.address)))
            .then(|| if uplink.is_some() && uplink == other.network.as_ref() { 2 } else { 3 })
    }

    /// Whoever brings `address`, which no port nearby has, to `receiver`: it comes by the way that
    /// an answer would leave.
    fn stranger(&self, address: IpAddr, receiver: &Party) -> Result<Option<Party>, String> {
        let atlas = self.atlas;
        let (mut network, mut host) = (receiver.network.as_ref(), receiver.host.as_ref());
        let mut next = receiver.router.as_ref();
        for _ in 0..MOST_ROUTERS {
            let Some(router) = next else { break };
            let Some((onward, hop)) = atlas.route(router, address) else {
                return Ok(Some(Party::nobody(End::Unrouted(router.clone()), address)));
            };
            let mut owners = self.owners.with_macs(hop);
            if let Some((name, port, mac)) = owners.find(|it| it.1.network() == Some(onward)) {
                return Ok(Some(self.guest(name, port, mac, address)));
            }
            if Some(onward) == receiver.network.as_ref() {
                host = receiver.host.as_ref();
            } else if atlas.router_of(onward) != Some(router) || atlas.is_provided(onward) {
                host = atlas.uplink(router).and_then(|uplink| uplink.host()).or(host);
            }
            let is_further = |it: &&Holder| it.kind == Kind::Router && it.name != *router;
            network = Some(onward);
            next = atlas.holder_on(onward, hop).filter(is_further).map(|holder| &holder.name);
        }
        let Some(network) = network else { return Ok(None) };
        let router = atlas.router_of(network).cloned();
        let is_inside = receiver.network.as_ref() == Some(network)
            || router.is_some() && router == receiver.router;
        let is_for_guests = receiver.end == End::Backend && receiver.mac == GATEWAY_MAC;
        if is_for_guests && is_inside && !atlas.is_provided(network) {
            let balancer = receiver.address;
            return Err(format!(
                "only ports can use the balancer at {balancer}, and none has {address}"
            ));
        }
        let (network, host) = (network.clone(), host.unwrap_or(&self.fleet.home).clone());
        let end = End::Stranger { network: network.clone(), host: host.clone() };
        Ok(Some(Party {
            network: Some(network),
            router,
            host: Some(host),
            ..Party::nobody(end, address)
        }))
    }

    /// The MAC that `sender` would send to.
    fn first_mac(&self, sender: &Party, receiver: &Party) -> MacAddr {
        let (atlas, address) = (self.atlas, receiver.address);
        let Some(network) = &sender.network else { return receiver.mac };
        let mut uplinks =
            std::iter::successors(receiver.router.as_ref().and_then(|it| atlas.uplink(it)), |it| {
                atlas.uplink(atlas.router_of(it.network())?)
            })
            .take(MOST_ROUTERS);
        let is_off_link = !atlas.has(network, address);
        let mac = (receiver.network == sender.network).then_some(receiver.mac);
        let mac = mac
            .or_else(|| Some(atlas.holder_on(network, address)?.mac))
            .or_else(|| (is_off_link && sender.router.is_some()).then_some(GATEWAY_MAC))
            .or_else(|| uplinks.find(|it| is_off_link && it.network() == network).map(uplink_mac))
            .unwrap_or(receiver.mac);
        let is_providers = sender.end.port().is_none() && atlas.is_provided(network);
        if is_providers && mac == GATEWAY_MAC { host_mac(sender.host.as_ref()) } else { mac }
    }
}

impl Party {
    /// One that is on no network.
    fn nobody(end: End, address: IpAddr) -> Self {
        let mac = STRANGERS_MAC;
        Self { end, address, mac, network: None, router: None, host: None, balancer: None }
    }
}

fn given(end: &Endpoint) -> Result<Given<'_>, String> {
    match end {
        Endpoint::Port(name) => Ok(Given::Port(name, None)),
        &Endpoint::Address(address) => Ok(Given::Address(address)),
        other => Err(format!("`{other}` is neither a port nor an address")),
    }
}
