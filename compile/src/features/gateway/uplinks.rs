//! A router's way to the outside, and source NAT.

use std::collections::BTreeSet;
use std::net::IpAddr;

use flowsnap_engine::{Family, Kind, Name, Network, Prefix, Uplink, router_zones};
use flowsnap_flow::protocol::ct_state::{INVALID, RELATED, REPLY, TRACKED};
use flowsnap_flow::{Action, Ct, Field, Match, NatKind};

use super::addresses::{answer_for, echo};
use super::balancing::BALANCER;
use super::next_hops::{ANNOUNCED, ASKED, answers, ask_as, know};
use super::routing::{
    FORWARDING, Hop, ROUTE, RouteKind, add_errors, add_own_address, add_route, expiring,
    route_and_forward,
};
use super::translation::{FORGET, existing_nat, nat, pass_through};
use super::{
    FROM_OUTSIDE, PASSAGE, ROUTED_HERE, ROUTER, Way, bound, from, from_outside, in_router, to,
};
use crate::Origin;
use crate::features::entry::{NETWORK, on_network};
use crate::features::firewall::{JUDGED, ZONE, in_zone, mark, state};
use crate::features::neighbours::NEIGHBOUR;
use crate::features::switching::DESTINATION;
use crate::features::{overlay, provider};
use crate::incremental::{Id, Sign, Tally};
use crate::macs::{GATEWAY_MAC, host_mac};
use crate::pipeline::matches::{FAMILIES, from_port, ip, unfragmented};
use crate::pipeline::{
    Change, Clients, DROP, Feature, Leg, LocalRouter, Scope, Sink, Stage, USUAL, uplink_address,
    uplink_mac,
};
use crate::question::Question;

const UNASKED: &str = "the outside cannot open this";

/// By which host, and under which address, does it leave?
pub(super) const OUTBOUND: Stage = Stage::named("outbound").losing("it has no way out");
/// Has its source been translated?
const MASKED: Stage = Stage::named("masked").losing("its source could not be translated");
/// On which network, and from which MAC, does it leave?
const DEPARTURE: Stage = Stage::named("departure").losing("it has no way out");
/// May it come in by the uplink?
pub(super) const INBOUND: Stage = Stage::named("inbound").losing(UNASKED);
/// Does it belong to a connection through the uplink?
const UNMASKED: Stage = Stage::named("unmasked").losing(UNASKED);

#[derive(Debug, Clone, Default)]
pub(crate) struct Uplinks {
    /// The addresses of each router's balancers, on whichever host.
    balanced: Tally<Name, IpAddr>,
    /// The IP versions of those.
    balanced_families: Tally<Name, Family>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Router(Name),
    /// An address of a router's balancers.
    Address(Name, IpAddr),
}

impl Feature for Uplinks {
    type Unit = Unit;

    const STAGES: &[Stage] = &[OUTBOUND, MASKED, DEPARTURE, INBOUND, UNMASKED];

    fn gateway_flows(sink: &mut Sink<'_>) {
        let (outward, fact) =
            (bound(Way::Outside), "it comes from outside, and is not for the inside");
        sink.fixed(FORWARDING, 20, fact, outward.clone().and(&from_outside()), DROP);
        sink.fixed(FORWARDING, USUAL, "its route leads outside", outward, [OUTBOUND.run()]);
        sink.last(OUTBOUND, "the uplink has no address of this IP version, or is not up", DROP);
        sink.last(DEPARTURE, "its route has just changed", DROP);

        let fact = "connection tracking finds it invalid";
        sink.fixed(MASKED, 40, fact, state(0, TRACKED), DROP);
        sink.fixed(MASKED, 30, fact, state(INVALID, 0), DROP);
        let stale = state(TRACKED, REPLY | RELATED).masked(Field::CtMark, JUDGED, JUDGED);
        sink.fixed(MASKED, 5, "its connection has an address that is gone", stale, [FORGET.run()]);
        sink.last(
            MASKED,
            "no source port is free for it, and a private address must not leave",
            DROP,
        );

        for answer in answers() {
            sink.fixed(
                INBOUND,
                70,
                "it may be a next hop's answer",
                answer,
                Question::Announcement.ask(),
            );
        }
        for packets in FAMILIES.into_iter().flat_map(expiring) {
            // Once it is translated, the error would quote a private address.
            sink.fixed(INBOUND, 45, "it can go no further", packets, route_and_forward());
        }
        sink.last(INBOUND, "it is for no address that the outside may reach", DROP);

        for invalid in [state(INVALID, 0), state(0, TRACKED)] {
            sink.fixed(UNMASKED, 30, fact, invalid, DROP);
        }
        for known in [state(REPLY, 0), state(RELATED, 0)] {
            let fact = "it belongs to a connection through the uplink";
            sink.fixed(UNMASKED, 20, fact, known, route_and_forward());
        }
        sink.last(UNMASKED, "the outside has opened its connection", [BALANCER.run()]);
    }

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        for edit in change.before.snapshot.balancers().diff(change.after.snapshot.balancers()) {
            for (sign, balancer) in [(Sign::Plus, edit.new), (Sign::Minus, edit.old)] {
                let Some(balancer) = balancer else { continue };
                if let Some(Clients::Router(router)) = Clients::of(balancer) {
                    self.balanced_families.count(
                        sign,
                        router.clone(),
                        Family::of(balancer.address()),
                    );
                    self.balanced.count(sign, router, balancer.address());
                }
            }
        }
        let addresses = self.balanced.changes(&before.balanced);
        stale.extend(addresses.map(|(router, &address)| Unit::Address(router.clone(), address)));
        let families = self.balanced_families.changed_keys(&before.balanced_families);
        stale.extend(families.cloned().map(Unit::Router));
        for &router in &change.routers {
            stale.push(Unit::Router(router.clone()));
            let addresses = self.balanced.values(router.clone());
            stale.extend(addresses.map(|&address| Unit::Address(router.clone(), address)));
        }
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match unit {
            Unit::Router(name) => self.router(sink, scope, scope.router(name)?),
            &Unit::Address(ref name, address) => {
                let site = Site::of(scope, scope.router(name)?)?;
                let is_further = site.leg.has(address) && !site.uplink.ips().contains(&address);
                (is_further && self.balanced.contains(name.clone(), address))
                    .then(|| site.add_address(sink, address))
            }
        }
    }
}

impl Uplinks {
    fn router(&self, sink: &mut Sink<'_>, scope: Scope<'_>, router: LocalRouter<'_>) -> Option<()> {
        let (uplink, network) = router.uplink()?;
        routes(sink, router, uplink, network);
        if let Some(host) = uplink.host().filter(|host| !scope.snapshot.is_here(Some(host))) {
            router.legs().for_each(|leg| _ = relay(sink, scope, router, leg, host));
        }
        let (_, leg) = router.way_out()?;
        guard(sink, scope, router, uplink, leg);
        let site = Site::of(scope, router)?;
        site.add_to_network(sink);
        for family in FAMILIES {
            let is_balanced = self.balanced_families.contains(router.name.clone(), family);
            site.add_family(sink, family, is_balanced);
        }
        Some(())
    }
}

/// The uplink's next hop for what no other route has.
pub(super) fn default_gateway(router: LocalRouter<'_>, family: Family) -> Option<IpAddr> {
    let (uplink, network) = router.uplink()?;
    let address = uplink_address(uplink, family);
    let subnets = network.subnets().iter().filter(|it| it.prefix().family() == family);
    let gateways = subnets.filter_map(|it| Some((it.prefix(), it.gateway()?)));
    let is_elsewhere = |(prefix, _): &(Prefix, _)| !address.is_some_and(|it| prefix.contains(it));
    gateways.min_by_key(is_elsewhere).map(|(_, gateway)| gateway)
}

fn routes(sink: &mut Sink<'_>, router: LocalRouter<'_>, uplink: &Uplink, network: &Network) {
    for subnet in network.subnets() {
        let hop = Hop { network: None, via: None };
        add_route(sink, router, (subnet.prefix(), RouteKind::Connected), hop);
    }
    for gateway in FAMILIES.into_iter().filter_map(|family| default_gateway(router, family)) {
        let Ok(everything) = Prefix::new(gateway, 0) else { continue };
        let hop = Hop { network: None, via: Some(gateway) };
        add_route(sink, router, (everything, RouteKind::Default), hop);
    }
    uplink.ips().iter().for_each(|&address| add_own_address(sink, router, address));
}

/// Hands what is bound outside to the uplink's `host`, unrouted, on the network that it came by.
fn relay(
    sink: &mut Sink<'_>,
    scope: Scope<'_>,
    router: LocalRouter<'_>,
    leg: Leg<'_>,
    host: &Name,
) -> Option<()> {
    let (mac, send) = match scope.tunnel(leg.keys, host) {
        Some(tunnel) => (GATEWAY_MAC, overlay::send(tunnel).into()),
        None => (host_mac(Some(host)), provider::send(scope.uplink(leg.keys)?)),
    };
    let actions = [vec![Action::set(Field::EthDst, mac)], send].concat();
    let packets = in_router(router.id).and(&on_network(leg.id));
    sink.flow(OUTBOUND, USUAL, Origin::router(router.name), packets, actions);
    Some(())
}

/// What every host needs on which the outside reaches the router, also by a public address.
fn guard(
    sink: &mut Sink<'_>,
    scope: Scope<'_>,
    router: LocalRouter<'_>,
    uplink: &Uplink,
    leg: Leg<'_>,
) {
    for subnet in router.legs().flat_map(|leg| leg.keys.subnets()) {
        let forged = in_router(router.id).and(&from(subnet.prefix()));
        sink.flow(INBOUND, 60, Origin::router(router.name), forged, DROP);
    }
    for address in FAMILIES.into_iter().filter_map(|family| uplink_address(uplink, family)) {
        add_errors(sink, router, leg.id, address);
    }
    if scope.local.topology.router_of(leg.name).is_none() {
        let origin = Origin::Object(Kind::Network, leg.name.clone());
        sink.flow(ANNOUNCED, USUAL, origin, on_network(leg.id), Question::Announcement.ask());
    }
}

/// The actions that take a frame on an uplink's network into `router`.
pub(super) fn come_in(router: Id) -> [Action; 4] {
    let (afresh, from_outside) = (Action::set(PASSAGE, 0u32), Action::load(FROM_OUTSIDE, 1u8));
    [Action::set(ROUTER, router.get()), afresh, from_outside, INBOUND.run()]
}

/// The actions that send a routed packet from `mac` to its next hop on the uplink's network.
pub(super) fn go_out(network: Id, mac: flowsnap_flow::MacAddr) -> [Action; 4] {
    let (source, network) = (Action::set(Field::EthSrc, mac), Action::set(NETWORK, network.get()));
    [Action::DecTtl, source, network, NEIGHBOUR.run()]
}

/// An uplink that is on this host, and has its zone.
pub(super) struct Site<'a> {
    router: LocalRouter<'a>,
    uplink: &'a Uplink,
    pub(super) leg: Leg<'a>,
    pub(super) zone: u16,
}

impl<'a> Site<'a> {
    pub(super) fn of(scope: Scope<'a>, router: LocalRouter<'a>) -> Option<Self> {
        let (uplink, leg) = router.way_out().filter(|(it, _)| scope.snapshot.is_here(it.host()))?;
        Some(Self { router, uplink, leg, zone: *router_zones(scope.snapshot).get(router.name)? })
    }

    fn add(
        &self,
        sink: &mut Sink<'_>,
        stage: Stage,
        priority: u16,
        packets: Match,
        actions: &[Action],
    ) {
        let packets = packets.and(&in_router(self.router.id));
        sink.flow(stage, priority, Origin::router(self.router.name), packets, actions);
    }

    fn through_zone(&self, ct: Ct, next: Stage) -> Vec<Action> {
        [vec![Action::set(ZONE, self.zone)], pass_through(ct, next)].concat()
    }

    fn add_to_network(&self, sink: &mut Sink<'_>) {
        let frames = on_network(self.leg.id).with(Field::EthDst, uplink_mac(self.uplink));
        let origin = Origin::router(self.router.name);
        sink.flow(DESTINATION, USUAL + 1, origin, frames, come_in(self.router.id));
        let addresses = BTreeSet::from_iter(self.uplink.ips());
        for &address in addresses {
            self.add_address(sink, address);
            // It belongs to no connection, and its reply needs the pass that looking it up would take.
            let pings = echo(Family::of(address)).0.and(&to(address)).and(&from_port(ROUTED_HERE));
            self.add(sink, INBOUND, 41, unfragmented(pings), &route_and_forward());
        }
    }

    /// Has the uplink answer for `address`, and translate what comes for it.
    fn add_address(&self, sink: &mut Sink<'_>, address: IpAddr) {
        let (origin, mac) = (Origin::router(self.router.name), uplink_mac(self.uplink));
        answer_for(sink, &origin, self.leg.id, address, mac);
        know(sink, &origin, self.leg.id, address, mac);
        self.add(sink, INBOUND, 40, to(address), &self.through_zone(existing_nat(), UNMASKED));
        self.add(sink, MASKED, 20, from(address), &depart());
    }

    fn add_family(&self, sink: &mut Sink<'_>, family: Family, is_balanced: bool) -> Option<()> {
        let (address, mac) = (uplink_address(self.uplink, family)?, uplink_mac(self.uplink));
        let (packets, outward) = (ip(family), ip(family).and(&bound(Way::Outside)));
        let out = go_out(self.leg.id, mac);
        self.add(sink, DEPARTURE, USUAL, outward, &out);
        let unknown = packets.clone().and(&on_network(self.leg.id));
        self.add(sink, NEIGHBOUR, ASKED + 1, unknown, &ask_as(mac, address));

        if self.uplink.snat() && family == Family::Ipv4 {
            let (nat, exec) =
                (Some(nat(NatKind::Source, address, None)), vec![mark(JUDGED, JUDGED)]);
            let hide = self.through_zone(Ct { commit: true, nat, exec, ..in_zone() }, MASKED);
            self.add(sink, OUTBOUND, USUAL, packets, &hide);
            return Some(());
        }
        self.add(sink, INBOUND, 30, packets.clone(), &route_and_forward());
        if !is_balanced {
            self.add(sink, OUTBOUND, USUAL, packets, &out);
            return Some(());
        }
        // Only the answers of balancers' backends have connections here. All else passes as it is.
        self.add(
            sink,
            OUTBOUND,
            USUAL,
            packets.clone(),
            &self.through_zone(existing_nat(), MASKED),
        );
        self.add(sink, MASKED, 35, unfragmented(packets.clone()), &depart());
        self.add(sink, MASKED, 10, packets, &depart());
        Some(())
    }
}

fn depart() -> [Action; 2] {
    [ROUTE.run(), DEPARTURE.run()]
}
