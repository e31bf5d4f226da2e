//! The way of a balanced packet, whichever the balancer. [`super::balancers`] has each one's flows.
//!
//! A guest's connection is translated in its own zone, and one from outside in the router's.

use flowsnap_engine::{Direction, Family};
use flowsnap_flow::protocol::ct_state::{INVALID, NEW, RELATED, REPLY, TRACKED};
use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Action, Ct, Field, Subfield};

use super::routing::{ROUTE, ROUTER_OF, route_and_forward, to_gateway};
use super::translation::{BALANCED, FORGET, HAIRPIN, MAPPING, TRANSLATED, marked};
use super::{
    ROUTED_HERE, ROUTER, address_fields, from_outside, original_address_fields, start_afresh, to,
};
use crate::Origin;
use crate::features::firewall::{CONNECTION, JUDGED, TRACKING, ZONE, in_zone, mark, state};
use crate::features::neighbours::NEIGHBOUR;
use crate::features::port_security::{identify, identify_and_check};
use crate::macs::GATEWAY_MAC;
use crate::pipeline::matches::{FAMILIES, first_fragments, from_port, ip, protocol, unfragmented};
use crate::pipeline::{DROP, Feature, Guest, NoUnit, Sink, Stage};
use crate::question::address_register;

/// Is it for a balancer?
pub(super) const BALANCER: Stage = Stage::named("balancer").losing("the balancer has no backend");
/// Is its backend still the balancer's?
pub(super) const BACKEND: Stage = Stage::named("backend").losing("its backend is gone");
/// How is its backend reached?
pub(super) const TO_BACKEND: Stage = Stage::named("to backend");
/// Returns a packet to its sender, who is its backend.
const TURN_BACK: Stage =
    Stage::named("hairpin").losing("a balancer returns no errors to their sender");

#[derive(Debug, Clone, Default)]
pub(crate) struct Balancing;

impl Feature for Balancing {
    type Unit = NoUnit;

    const STAGES: &[Stage] = &[BALANCER, BACKEND, TO_BACKEND, TURN_BACK];

    fn gateway_flows(sink: &mut Sink<'_>) {
        let (fact, balanced) = ("it goes to a balancer's backend", marked(BALANCED));
        let from_outside_too = balanced.clone().and(&from_outside());
        sink.fixed(BALANCER, 4, fact, from_outside_too.clone(), [BACKEND.run()]);
        sink.fixed(TRANSLATED.egress, 61, fact, from_outside_too, [BACKEND.run()]);
        let unrecorded = "its connection could not be recorded";
        sink.fixed(TRANSLATED.egress, 60, unrecorded, from_outside(), DROP);
        let onward = [identify(Direction::Egress), vec![ROUTER_OF.run(), BACKEND.run()]].concat();
        sink.fixed(TRANSLATED.egress, 50, fact, balanced.and(&state(0, REPLY)), onward);

        let fact = "it is for no balancer";
        sink.fixed(BALANCER, 3, fact, from_outside(), route_and_forward());
        sink.fixed(BALANCER, 2, fact, to_gateway(), [ROUTE.run(), MAPPING.egress.run()]);
        sink.last(BALANCER, fact, [MAPPING.egress.run()]);

        for family in FAMILIES {
            backend(sink, family);
            let next_hop = Action::copy(address_fields(family).1, address_register(family));
            let (fact, unrouted) = ("its backend is on its network", ip(family).with(ROUTER, 0u32));
            sink.fixed(TO_BACKEND, 10, fact, unrouted, [next_hop, NEIGHBOUR.run()]);
            hairpin(sink, family);
        }
        sink.last(BACKEND, "its connection keeps its backend", [TO_BACKEND.run()]);
        sink.last(TO_BACKEND, "it is routed to its backend", route_and_forward());
        sink.last(TURN_BACK, "it is an error about a connection of its sender with itself", DROP);
    }

    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let Some(seat) = guest.seat.filter(|_| guest.role.is_balanced) else { return };
        for &address in guest.port.ips() {
            let (origin, own) =
                (Origin::Port(guest.name.clone()), to(address).with(ZONE, seat.zone));
            sink.flow(TO_BACKEND, 20, origin, own, [TURN_BACK.run()]);
        }
    }
}

/// TCP connections end by themselves, so only UDP is checked. A valid backend has a flow above these.
fn backend(sink: &mut Sink<'_>, family: Family) {
    let udp = protocol(family, ip_proto::UDP).and(&state(TRACKED, INVALID));
    let ((source, destination), (first_source, first_destination)) =
        (address_fields(family), original_address_fields(family));
    let sent = [
        (first_source, source),
        (first_destination, destination),
        (Field::CtTpSrc, Field::UdpSrc),
        (Field::CtTpDst, Field::UdpDst),
    ];
    let save = sent.iter().map(|&(first, _)| Action::Push(first.into()));
    let restore = sent.iter().rev().map(|&(_, field)| Action::Pop(field.into()));
    let again = Vec::from_iter(save.chain([FORGET.run()]).chain(restore).chain([BALANCER.run()]));
    let fact = "its backend is gone, so it is balanced again";
    sink.fixed(BACKEND, 10, fact, unfragmented(udp.clone()), again);

    let fact = "its backend is gone, and it has no pass left to get another";
    let from_a_router = unfragmented(udp.clone()).and(&from_port(ROUTED_HERE));
    sink.fixed(BACKEND, 11, fact, from_a_router, [FORGET.run()]);

    // Later fragments have no ports, and take their datagram to the address's UDP balancer.
    let fact = "it is in fragments, and not for the balancer that they were taken to";
    sink.fixed(BACKEND, 10, fact, first_fragments(udp), DROP);
    let tcp = protocol(family, ip_proto::TCP).and(&state(NEW, 0));
    sink.fixed(BACKEND, 10, fact, first_fragments(tcp), DROP);
}

/// A guest drops a packet that comes from its own address, so this one comes from the balancer's.
/// That makes a second connection in the guest's zone, whose label says where its replies belong.
fn hairpin(sink: &mut Sink<'_>, family: Family) {
    let ((source, destination), client) = (address_fields(family), address_register(family));
    let label = Subfield::new(Field::CtLabel, 0, family.bits());
    let back = [
        &[Action::copy(Field::EthSrc, Field::EthDst), Action::set(Field::EthSrc, GATEWAY_MAC)][..],
        &start_afresh(),
    ]
    .concat();

    let note = vec![mark(HAIRPIN, HAIRPIN), Action::copy(client, label)];
    let disguise =
        [Action::copy(source, client), Action::copy(original_address_fields(family).1, source)];
    let onward = [Ct { commit: true, exec: note, ..in_zone() }.into(), TRACKING.ingress.run()];
    let (fact, packets) =
        ("its sender is its backend", ip(family).and(&state(TRACKED, INVALID | RELATED)));
    sink.fixed(TURN_BACK, 10, fact, packets, [&disguise[..], &back, &onward].concat());

    let replies = ip(family).and(&marked(JUDGED | HAIRPIN)).and(&state(REPLY, RELATED));
    let (checked, unmask) =
        (identify_and_check(Direction::Egress, family), Action::copy(label, destination));
    let actions = [&checked[..], &[unmask], &back, &[TRACKING.ingress.run()]].concat();
    sink.fixed(CONNECTION.egress, 32, "it is a backend's reply to itself", replies, actions);
}
