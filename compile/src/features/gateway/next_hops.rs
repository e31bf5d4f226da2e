//! The MAC of a routed packet's next hop.
//!
//! The configuration has those of the ports. Any other is asked for by the host that needs it. All
//! hosts ask from the router's address, so the answer arrives at the next hop's own host, and is
//! passed on to the router's others.

use std::net::IpAddr;

use flowsnap_engine::{Family, Name, Prefix};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, MacAddr, Match};

use super::routing::GATEWAY;
use super::{ROUTER, in_router, start_afresh};
use crate::Origin;
use crate::features::entry::on_network;
use crate::features::flooding::BROADCAST;
use crate::features::neighbours::NEIGHBOUR;
use crate::features::overlay::{self, ARP_TARGET};
use crate::features::provider;
use crate::features::switching::DESTINATION;
use crate::incremental::{Id, Sign, Tally};
use crate::macs::{GATEWAY_MAC, HOST_MACS, host_mac};
use crate::pipeline::matches::icmpv6::NEIGHBOUR_ADVERTISEMENT;
use crate::pipeline::matches::{arp_request, ethernet, icmp6, ip, multicast};
use crate::pipeline::{
    Change, DROP, Exit, Feature, Guest, Leg, Outpost, Scope, Sink, Stage, USUAL,
};
use crate::question::{Question, address_register};

/// Does the frame leave for a provider's switches?
pub(crate) const ROUTED: Stage = Stage::named("routed");
/// Is an ARP request a question, or does it announce its sender?
const GRATUITOUS: Stage = Stage::named("gratuitous");
/// Who else may be waiting to hear of this next hop?
pub(super) const ANNOUNCED: Stage = Stage::named("announced");
/// Which other hosts have the router?
const ROUTER_HOSTS: Stage = Stage::named("router hosts");

/// So many outputs to tunnels fit the switch's limit on a packet's actions.
const MOST_HOSTS: usize = 600;

#[derive(Debug, Clone, Default)]
pub(crate) struct NextHops {
    /// The endpoints of the other hosts that each router has a guest or its uplink on.
    hosts: Tally<Id, IpAddr>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Network(Id),
    Hosts(Id),
    Uplink(Name),
    PublicAddress(Name),
}

impl Feature for NextHops {
    type Unit = Unit;

    const STAGES: &[Stage] = &[ROUTED, GRATUITOUS, ANNOUNCED, ROUTER_HOSTS];

    fn gateway_flows(sink: &mut Sink<'_>) {
        let (fact, ours) =
            ("the next hop is no port", Match::new().with(Field::EthDst, GATEWAY_MAC));
        sink.fixed(NEIGHBOUR, 2, fact, ours, DROP);
        let (fact, unrouted) = ("its sender chose the next hop", Match::new().with(ROUTER, 0u32));
        sink.fixed(NEIGHBOUR, 1, fact, unrouted, [DESTINATION.run()]);
        sink.last(NEIGHBOUR, "the router has no address from which to ask for the next hop", DROP);
        sink.last(ROUTED, "it is routed", deliver());
        announcements(sink);
    }

    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let Some(mac) = guest.port.mac().filter(|_| guest.has_gateway()) else { return };
        let next =
            if matches!(guest.exit, Exit::Uplink(_)) { vec![ROUTED.run()] } else { deliver() };
        let actions = [vec![Action::set(Field::EthDst, mac)], next].concat();
        for &address in guest.port.ips() {
            let next_hop = next_hops(guest.network, address.into());
            sink.flow(
                NEIGHBOUR,
                KNOWN,
                Origin::Port(guest.name.clone()),
                next_hop,
                actions.clone(),
            );
        }
    }

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        for (sign, guest) in change.guests() {
            for exit in guest.exits() {
                if let (Some(router), Exit::Tunnel(tunnel)) = (guest.role.router, exit) {
                    self.hosts.count(sign, router, tunnel.vtep);
                }
            }
        }
        for (sign, scope) in [(Sign::Plus, change.after), (Sign::Minus, change.before)] {
            for (router, vtep) in change.routers.iter().filter_map(|it| uplink_host(it, scope)) {
                self.hosts.count(sign, router, vtep);
            }
        }
        stale.extend(self.hosts.changed_keys(&before.hosts).copied().map(Unit::Hosts));
        for scope in [change.before, change.after] {
            let routers = change.routers.iter().filter_map(|name| scope.router(name));
            stale.extend(routers.map(|router| Unit::Hosts(router.id)));
        }
        stale.extend(change.networks.iter().copied().map(Unit::Network));
        stale.extend(change.routers.iter().map(|&name| Unit::Uplink(name.clone())));
        stale.extend(change.public_ports.iter().map(|&name| Unit::PublicAddress(name.clone())));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let (origin, Outpost { network, mac, addresses, .. }) = match unit {
            &Unit::Network(id) => return network(sink, scope, scope.leg(scope.network(id)?.0)?),
            &Unit::Hosts(router) => return self.hosts(sink, scope, router),
            Unit::Uplink(router) => (Origin::router(router), scope.uplink_outpost(router)?),
            Unit::PublicAddress(port) => {
                (Origin::Port(port.clone()), scope.public_outposts(port).next()?)
            }
        };
        addresses.into_iter().for_each(|address| know(sink, &origin, network, address, mac));
        Some(())
    }
}

impl NextHops {
    fn hosts(&self, sink: &mut Sink<'_>, scope: Scope<'_>, router: Id) -> Option<()> {
        let (name, port) = (scope.local.topology.routers.key(router)?, scope.tunnel_port()?);
        let hosts = self.hosts.values(router).take(MOST_HOSTS);
        let actions =
            Vec::from_iter(hosts.flat_map(|&it| [overlay::aim(it), Action::output(port)]));
        (!actions.is_empty()).then(|| {
            sink.flow(ROUTER_HOSTS, USUAL, Origin::router(name), in_router(router), actions);
        })
    }
}

fn uplink_host(router: &Name, scope: Scope<'_>) -> Option<(Id, IpAddr)> {
    let (router, snapshot) = (scope.router(router)?, scope.snapshot);
    let host = router.keys.uplink()?.host().filter(|host| !snapshot.is_here(Some(host)))?;
    Some((router.id, snapshot.hosts().get(host)?.vtep()?))
}

/// Priorities in [`NEIGHBOUR`]. What is learned stands between them.
const KNOWN: u16 = 20;
pub(super) const ASKED: u16 = 5;

/// The packets whose next hop is on `network` and in `prefix`.
pub(super) fn next_hops(network: Id, prefix: Prefix) -> Match {
    let family = prefix.family();
    let next_hop = on_network(network).and(&ip(family));
    next_hop.prefix(address_register(family), prefix.address(), prefix.length())
}

/// Spares routers the asking for `address`.
pub(super) fn know(
    sink: &mut Sink<'_>,
    origin: &Origin,
    network: Id,
    address: IpAddr,
    mac: MacAddr,
) {
    let actions = [Action::set(Field::EthDst, mac), ROUTED.run()];
    sink.flow(NEIGHBOUR, KNOWN, origin.clone(), next_hops(network, address.into()), actions);
}

/// The actions that hold a packet while its next hop is asked for, as `mac` and `address`.
pub(super) fn ask_as(mac: MacAddr, address: IpAddr) -> Vec<Action> {
    [vec![Action::set(Field::EthSrc, mac)], Question::NextHop(mac, address).ask()].concat()
}

fn deliver() -> Vec<Action> {
    let clear = Action::set(address_register(Family::Ipv6), 0u128);
    [&start_afresh()[..], &[clear, DESTINATION.run()]].concat()
}

/// What a router's own network needs for next hops that are no ports.
fn network(sink: &mut Sink<'_>, scope: Scope<'_>, leg: Leg<'_>) -> Option<()> {
    let role = scope.local.topology.role(leg.name);
    let router = role.router?;
    let (origin, here) = (Origin::Network(leg.name.clone()), on_network(leg.id));
    let mut add = |stage, priority, packets, actions: Vec<Action>| {
        sink.flow(stage, priority, origin.clone(), packets, actions);
    };
    let mut mac = GATEWAY_MAC;
    let mut heard = Question::Announcement.ask();
    if let Some(uplink) = scope.uplink(leg.keys) {
        mac = host_mac(scope.snapshot.host());
        let routed = here.clone().with(Field::EthSrc, GATEWAY_MAC);
        add(ROUTED, USUAL, routed, [vec![Action::set(Field::EthSrc, mac)], deliver()].concat());
        let for_a_host = here.clone().masked(Field::EthDst, HOST_MACS.0, HOST_MACS.1);
        add(ANNOUNCED, USUAL + 1, for_a_host, [heard.clone(), provider::send(uplink)].concat());
    } else if let Some(vni) = leg.keys.vni() {
        heard.extend([Action::set(Field::EthDst, GATEWAY_MAC), Action::set(Field::TunId, vni)]);
        heard.extend([Action::set(ROUTER, router.get()), ROUTER_HOSTS.run()]);
    }
    add(ANNOUNCED, USUAL, here, heard);
    for (prefix, gateway) in leg.gateways() {
        add(NEIGHBOUR, ASKED, next_hops(leg.id, prefix), ask_as(mac, gateway));
        if role.has_uplinks {
            let actions = vec![Action::set(Field::EthDst, GATEWAY_MAC), ROUTED.run()];
            add(NEIGHBOUR, KNOWN, next_hops(leg.id, gateway.into()), actions);
        }
    }
    Some(())
}

/// The frames by which a next hop makes itself known.
pub(super) fn answers() -> [Match; 2] {
    [ethernet(eth_type::ARP).with(Field::ArpOp, 2u16), icmp6(NEIGHBOUR_ADVERTISEMENT)]
}

fn announcements(sink: &mut Sink<'_>) {
    for answer in answers() {
        let fact = "it may be a next hop's answer";
        sink.fixed(GATEWAY, 30, fact, answer.clone(), [ANNOUNCED.run()]);
        let (fact, to_all) = ("its sender announces itself", answer.and(&multicast()));
        sink.fixed(DESTINATION, 45, fact, to_all, [BROADCAST.run(), ANNOUNCED.run()]);
    }
    let (request, actions) =
        (multicast().and(&arp_request()), [ARP_TARGET.run(), GRATUITOUS.run()]);
    sink.fixed(DESTINATION, 35, "it is an ARP request", request, actions);
    for question in overlay::arp_questions() {
        sink.fixed(GRATUITOUS, USUAL, "it announces nothing", question, DROP);
    }
    sink.last(GRATUITOUS, "its sender announces itself", [ANNOUNCED.run()]);
    sink.last(ANNOUNCED, "no router here is on this network", DROP);
    sink.last(ROUTER_HOSTS, "the router is on no other host", DROP);
}
