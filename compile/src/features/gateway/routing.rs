//! Routing between a router's own networks.

use std::net::{IpAddr, Ipv6Addr};

use flowsnap_engine::{Family, Name, Prefix};
use flowsnap_flow::{Action, Field, Match};

use super::addresses::{answer_for, answer_provider};
use super::{NEXT_NETWORK, PASSAGE, ROUTER, WAY, Way, address_fields, bound, from, in_router, to};
use crate::Origin;
use crate::features::Features;
use crate::features::entry::{NETWORK, on_network};
use crate::features::flooding::UNKNOWN;
use crate::features::neighbours::NEIGHBOUR;
use crate::features::switching::DESTINATION;
use crate::incremental::Id;
use crate::macs::{GATEWAY_MAC, GATEWAY_MACS, HOST_MACS, host_mac};
use crate::pipeline::matches::{FAMILIES, from_port, ip};
use crate::pipeline::{Change, DROP, Feature, Leg, LocalRouter, Scope, Sink, Stage, USUAL};
use crate::question::{Question, RoutingError, address_register};

const NO_ROUTE_LOSS: &str = "no route";

/// Which router has this network?
pub(super) const ROUTER_OF: Stage = Stage::named("router");
/// What is it that a guest sends to its gateway?
pub(super) const GATEWAY: Stage = Stage::named("gateway").losing("it cannot be routed");
/// Where does the longest prefix lead? This only sets registers.
pub(super) const ROUTE: Stage = Stage::named("route");
/// What becomes of the packet, given its route?
pub(super) const FORWARDING: Stage = Stage::named("forwarding").losing("it cannot be routed");
/// From which address is its sender told that the TTL ran out?
pub(super) const EXPIRED: Stage = Stage::named("expired").losing("its TTL ran out");
/// From which address is its sender told that there is no route?
pub(super) const NO_ROUTE: Stage = Stage::named("no route").losing(NO_ROUTE_LOSS);

/// In [`ROUTE`], above every prefix.
pub(super) const OWN_ADDRESS: u16 = 400;

/// Of two routes to one prefix, the later kind here wins.
#[derive(Clone, Copy)]
pub(super) enum RouteKind {
    Default,
    Static,
    Connected,
}

/// Where a route leads.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    /// One of the router's own; `None` is its uplink's.
    pub(super) network: Option<Id>,
    /// `None` is the packet's destination.
    pub(super) via: Option<IpAddr>,
}

impl Hop {
    pub(super) fn actions(self, family: Family) -> Vec<Action> {
        let register = address_register(family);
        let next_hop = self.via.map_or_else(
            || Action::copy(address_fields(family).1, register),
            |via| Action::set(register, via),
        );
        let way = if self.network.is_some() { Way::Inside } else { Way::Outside };
        let network = self.network.map(|network| Action::set(NEXT_NETWORK, network.get()));
        [next_hop, Action::load(WAY, way as u8)].into_iter().chain(network).collect()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Routing;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// The fixed flows that a host has only while it uses a gateway.
    Gateway,
    Router(Name),
}

impl Feature for Routing {
    type Unit = Unit;

    const STAGES: &[Stage] = &[ROUTER_OF, GATEWAY, ROUTE, FORWARDING, EXPIRED, NO_ROUTE];
    const REGISTERS: &[Field] = &[ROUTER, NEXT_NETWORK, PASSAGE];

    fn gateway_flows(sink: &mut Sink<'_>) {
        sink.fixed(DESTINATION, 5, "it is for the gateway", to_gateway(), enter());
        sink.last(ROUTER_OF, "the network has no router", [Action::set(ROUTER, 0u32)]);

        let fact = "the network has no router";
        sink.fixed(GATEWAY, 40, fact, Match::new().with(ROUTER, 0u32), [UNKNOWN.run()]);
        for family in FAMILIES {
            sink.fixed(GATEWAY, 10, "it is to be routed", ip(family), route_and_forward());
            forwarding(sink, family);
        }
        sink.last(GATEWAY, "a router takes only IP", DROP);

        let (own, fact) =
            (to(GATEWAY_MAC.link_local()), "it is for the router's link-local address");
        sink.fixed(ROUTE, OWN_ADDRESS, fact, own, [Action::load(WAY, Way::Own as u8)]);
        sink.last(ROUTE, "no route has its destination", [Action::load(WAY, 0u8)]);
        sink.last(FORWARDING, "no route has its destination", [NO_ROUTE.run()]);
        sink.last(EXPIRED, "its TTL ran out", DROP);
        sink.last(NO_ROUTE, "no route has its destination", DROP);
    }

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        if change.before.local.topology.is_in_use() != change.after.local.topology.is_in_use() {
            stale.push(Unit::Gateway);
        }
        stale.extend(change.routers.iter().map(|&name| Unit::Router(name.clone())));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let Unit::Router(name) = unit else {
            return scope.local.topology.is_in_use().then(|| Features::gateway_flows(sink));
        };
        let router = scope.router(name)?;
        router.legs().for_each(|leg| own_network(sink, scope, router, leg));
        for route in router.keys.routes() {
            let network = router.legs().find(|leg| leg.has(route.via())).map(|leg| leg.id);
            add_route(
                sink,
                router,
                (route.to(), RouteKind::Static),
                Hop { network, via: Some(route.via()) },
            );
        }
        Some(())
    }
}

/// The frames for [`GATEWAY_MAC`], or for any host's routers.
pub(super) fn to_gateway() -> Match {
    Match::new().masked(Field::EthDst, GATEWAY_MACS.0, GATEWAY_MACS.1)
}

fn enter() -> [Action; 3] {
    [Action::set(PASSAGE, 0u32), ROUTER_OF.run(), GATEWAY.run()]
}

pub(super) fn route_and_forward() -> [Action; 2] {
    [ROUTE.run(), FORWARDING.run()]
}

/// The packets of `family` that no router may pass on. `dec_ttl` would send each to every controller.
pub(super) fn expiring(family: Family) -> [Match; 2] {
    [0u8, 1].map(|ttl| ip(family).with(Field::IpTtl, ttl))
}

fn forwarding(sink: &mut Sink<'_>, family: Family) {
    let prefix = |address: IpAddr, length| Prefix::new(address, length).ok();
    let (multicast, link_local) = match family {
        Family::Ipv4 => (prefix([224, 0, 0, 0].into(), 3), None),
        Family::Ipv6 => {
            let first = |group| IpAddr::from(Ipv6Addr::new(group, 0, 0, 0, 0, 0, 0, 0));
            (prefix(first(0xff00), 8), prefix(first(0xfe80), 10))
        }
    };
    for packets in multicast.into_iter().chain(link_local).map(to).chain(link_local.map(from)) {
        sink.fixed(
            FORWARDING,
            55,
            "multicast and link-local addresses are not routed",
            packets,
            DROP,
        );
    }
    for packets in expiring(family) {
        sink.fixed(FORWARDING, 50, "its TTL runs out", packets, [EXPIRED.run()]);
    }
    let onward = [
        Action::DecTtl,
        Action::set(Field::EthSrc, GATEWAY_MAC),
        Action::copy(NEXT_NETWORK, NETWORK),
        NEIGHBOUR.run(),
    ];
    let fact = "its route leads to one of the router's networks";
    sink.fixed(FORWARDING, USUAL, fact, ip(family).and(&bound(Way::Inside)), onward);
}

pub(super) fn add_route(
    sink: &mut Sink<'_>,
    router: LocalRouter<'_>,
    (prefix, kind): (Prefix, RouteKind),
    hop: Hop,
) {
    let priority = 1 + 3 * u16::from(prefix.length()) + kind as u16;
    let packets = in_router(router.id).and(&to(prefix));
    sink.flow(ROUTE, priority, Origin::router(router.name), packets, hop.actions(prefix.family()));
}

pub(super) fn add_own_address(sink: &mut Sink<'_>, router: LocalRouter<'_>, address: IpAddr) {
    let (packets, own) =
        (in_router(router.id).and(&to(address)), Action::load(WAY, Way::Own as u8));
    sink.flow(ROUTE, OWN_ADDRESS, Origin::router(router.name), packets, [own]);
}

/// Has `router` send its ICMP errors about packets from `network` from `address`.
pub(super) fn add_errors(
    sink: &mut Sink<'_>,
    router: LocalRouter<'_>,
    network: Id,
    address: IpAddr,
) {
    let family = Family::of(address);
    let packets = in_router(router.id).and(&on_network(network)).and(&ip(family));
    let mut add = |stage, error| {
        let actions = Question::Error(error, address).ask();
        sink.flow(stage, USUAL, Origin::router(router.name), packets.clone(), actions);
    };
    add(EXPIRED, RoutingError::TimeExceeded);
    if super::uplinks::default_gateway(router, family).is_none() {
        add(NO_ROUTE, RoutingError::NoRoute);
    }
}

fn own_network(sink: &mut Sink<'_>, scope: Scope<'_>, router: LocalRouter<'_>, leg: Leg<'_>) {
    let (origin, ours) = (Origin::router(router.name), [Action::set(ROUTER, router.id.get())]);
    sink.flow(ROUTER_OF, USUAL, origin.clone(), on_network(leg.id), ours);
    for (prefix, gateway) in leg.gateways() {
        add_route(
            sink,
            router,
            (prefix, RouteKind::Connected),
            Hop { network: Some(leg.id), via: None },
        );
        add_own_address(sink, router, gateway);
        answer_for(sink, &origin, leg.id, gateway, GATEWAY_MAC);
    }
    let first_of = |family| leg.gateways().map(|(_, it)| it).find(|&it| Family::of(it) == family);
    for gateway in FAMILIES.into_iter().filter_map(first_of) {
        add_errors(sink, router, leg.id, gateway);
    }
    let link_local = first_of(Family::Ipv6).map(|_| IpAddr::from(GATEWAY_MAC.link_local()));
    link_local.inspect(|&address| answer_for(sink, &origin, leg.id, address, GATEWAY_MAC));

    let Some(patch) = scope.uplink(leg.keys).map(|uplink| uplink.patch) else { return };
    // A provider's own machines are routed by the uplink's host, or with no uplink by any.
    let mac = host_mac(scope.snapshot.host());
    let is_ours = router.keys.uplink().is_none_or(|uplink| scope.snapshot.is_here(uplink.host()));
    for (_, gateway) in leg.gateways() {
        answer_provider(sink, &origin, (leg.id, patch), gateway, is_ours.then_some(mac));
    }
    link_local.inspect(|&address| answer_provider(sink, &origin, (leg.id, patch), address, None));
    let provided = on_network(leg.id).and(&from_port(patch));
    let mut add = |priority, packets: Match, actions: &[Action]| {
        sink.flow(DESTINATION, priority, origin.clone(), packets.and(&provided), actions);
    };
    add(7, Match::new().with(Field::EthDst, mac), &enter());
    add(6, to_gateway(), &DROP);
    // Guests see one MAC, whichever host has routed the packet.
    for family in FAMILIES.into_iter().filter(|&family| first_of(family).is_some()) {
        let routed = ip(family).masked(Field::EthSrc, HOST_MACS.0, HOST_MACS.1);
        add(15, routed, &[Action::set(Field::EthSrc, GATEWAY_MAC), DESTINATION.run()]);
    }
}
