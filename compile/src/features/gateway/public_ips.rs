//! Public addresses, each translated on its port's host and in its port's zone.
//!
//! Inside its router a public address is just another way to the port, so the router's own guests
//! reach it without leaving.

use flowsnap_engine::{DeviceId, Direction, Family, Name, has_guest};
use flowsnap_flow::protocol::ct_state::{RELATED, REPLY};
use flowsnap_flow::{Action, Field, Match, NatKind};

use super::addresses::answer_for;
use super::next_hops::{ASKED, ask_as, know};
use super::routing::{Hop, OWN_ADDRESS, ROUTE, route_and_forward};
use super::translation::{
    FORGET, MAPPING, PUBLIC, TRANSLATED, marked, nat, pass_through, record_with,
};
use super::uplinks::{INBOUND, OUTBOUND, come_in, go_out};
use super::{Way, bound, from, in_router, to};
use crate::Origin;
use crate::features::entry::on_network;
use crate::features::firewall::{ZONE, pass, state};
use crate::features::neighbours::NEIGHBOUR;
use crate::features::port_security::identify;
use crate::features::switching::DESTINATION;
use crate::macs::outside_mac;
use crate::pipeline::matches::DIRECTIONS;
use crate::pipeline::{
    Change, DROP, Directed, Feature, PublicPort, Scope, Seat, Sink, Stage, USUAL,
};

/// Is the address that it was given still the port's?
const PUBLIC_ADDRESS: Directed =
    Directed::named("egress public", "ingress public").losing("its translation is out of date");

#[derive(Debug, Clone, Default)]
pub(crate) struct PublicIps;

impl Feature for PublicIps {
    /// A port.
    type Unit = Name;

    const STAGES: &[Stage] = &[PUBLIC_ADDRESS.egress, PUBLIC_ADDRESS.ingress];

    fn gateway_flows(sink: &mut Sink<'_>) {
        for direction in DIRECTIONS {
            let (stage, fact) =
                (PUBLIC_ADDRESS.of(direction), "its connection has a public address");
            let check = [identify(direction), vec![stage.run()]].concat();
            sink.fixed(TRANSLATED.of(direction), 40, fact, marked(PUBLIC), check);
            let fact = "its connection has an address that is no longer the port's";
            sink.fixed(stage, 5, fact, state(0, REPLY | RELATED), [FORGET.run()]);
            sink.last(stage, fact, DROP);
        }
    }

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Name>) -> Option<()> {
        stale.extend(change.public_ports.iter().copied().cloned());
        Some(())
    }

    fn unit_flows(&self, name: &Name, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let PublicPort { port, public, private, router, .. } = scope.public_port(name)?;
        let (router, origin) = (scope.router(router)?, Origin::Port(name.clone()));
        let in_router = |packets: Match| packets.and(&in_router(router.id));
        let hop = Hop { network: Some(scope.leg(port.network()?)?.id), via: Some(private) };
        sink.flow(
            ROUTE,
            OWN_ADDRESS,
            origin.clone(),
            in_router(to(public)),
            hop.actions(Family::Ipv4),
        );

        let Seat { zone, .. } = Seat::of(&DeviceId::Port(name.clone()), scope.snapshot)?;
        let (outside, mac) = (router.way_out()?.1.id, outside_mac(public));
        // Of the two hosts of a move, only one may speak for the address.
        if has_guest(scope.snapshot, name, port) {
            answer_for(sink, &origin, outside, public, mac);
            know(sink, &origin, outside, public, mac);
            let frames = on_network(outside).with(Field::EthDst, mac);
            sink.flow(DESTINATION, USUAL + 1, origin.clone(), frames, come_in(router.id));
            let unknown = in_router(from(public)).and(&on_network(outside));
            sink.flow(NEIGHBOUR, ASKED + 2, origin.clone(), unknown, ask_as(mac, public));
        }
        let mut add = |stage, priority, packets, actions: &[Action]| {
            sink.flow(stage, priority, origin.clone(), packets, actions);
        };
        add(INBOUND, 50, in_router(to(public)), &route_and_forward());
        add(OUTBOUND, 20, in_router(from(public)), &go_out(outside, mac));

        let translate = |direction: Direction, kind, address| {
            let ct = record_with(direction, nat(kind, address, None), PUBLIC);
            pass_through(ct, TRANSLATED.of(direction))
        };
        let in_zone = |packets: Match| packets.with(ZONE, zone);
        let outward = translate(Direction::Egress, NatKind::Source, public);
        add(MAPPING.egress, 20, in_zone(from(private).and(&bound(Way::Outside))), &outward);
        // A guest drops a packet that comes from its own address.
        add(MAPPING.egress, 21, in_zone(from(private).and(&to(public))), &outward);
        add(PUBLIC_ADDRESS.egress, USUAL, in_zone(from(public)), &[pass(Direction::Egress)]);
        let inward = translate(Direction::Ingress, NatKind::Destination, private);
        add(MAPPING.ingress, 20, in_zone(to(public)), &inward);
        add(PUBLIC_ADDRESS.ingress, USUAL, in_zone(to(private)), &[pass(Direction::Ingress)]);
        Some(())
    }
}
