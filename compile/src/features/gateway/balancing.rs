//! The way of a balanced packet, whichever the balancer. [`super::balancers`] has each one's flows.
//!
//! A guest's connection is translated in its own zone, and one from outside in the router's.

use std::net::IpAddr;

use flowsnap_engine::{Direction, Family, Verdict};
use flowsnap_flow::protocol::ct_state::{INVALID, NEW, RELATED, REPLY, TRACKED};
use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Action, Field, NatKind};

use super::routing::{ROUTE, ROUTER_OF, route_and_forward, to_gateway};
use super::translation::{
    BALANCED, FORGET, HAIRPIN, MAPPING, TRANSLATED, marked, nat, record_with,
};
use super::{ROUTER, address_fields, from_outside, original_address_fields, start_afresh, to};
use crate::Origin;
use crate::features::controls::counters::count_denied;
use crate::features::firewall::{TRACKING, ZONE, allowed, recirculate, state};
use crate::features::neighbours::NEIGHBOUR;
use crate::features::port_security::identify;
use crate::features::rules::{RULES, decide};
use crate::macs::GATEWAY_MAC;
use crate::pipeline::matches::{
    FAMILIES, first_fragments, ip, later_fragments, protocol, unfragmented,
};
use crate::pipeline::{DROP, Feature, Guest, NoUnit, Sink, Stage, USUAL};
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
/// Do its ingress rules admit it from the balancer's address?
pub(crate) const DISGUISE: Stage =
    Stage::named("hairpin source").denying("the backend's ingress rules deny it");

#[derive(Debug, Clone, Default)]
pub(crate) struct Balancing;

impl Feature for Balancing {
    type Unit = NoUnit;

    const STAGES: &[Stage] = &[BALANCER, BACKEND, TO_BACKEND, TURN_BACK, DISGUISE];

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
        sink.last(
            DISGUISE,
            "the receiver's ingress rules do not allow it",
            count_denied(Direction::Ingress),
        );
        let (fact, replies) = ("it is a backend's reply to itself", marked(HAIRPIN));
        let back = [turn_round(), vec![TRACKING.ingress.run()]].concat();
        sink.fixed(TRANSLATED.egress, 55, fact, replies.and(&state(REPLY, 0)), back);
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
    // Later fragments have no ports, and take their datagram to the address's UDP balancer.
    for packets in [unfragmented(udp.clone()), first_fragments(udp)] {
        sink.fixed(BACKEND, 10, "its backend is not the balancer's", packets, [FORGET.run()]);
    }
    let fact = "it is in fragments, and not for the balancer that they were taken to";
    let tcp = protocol(family, ip_proto::TCP).and(&state(NEW, 0));
    sink.fixed(BACKEND, 10, fact, first_fragments(tcp), DROP);
}

/// A guest drops a packet that comes from its own address, so this one must come from the balancer's.
/// That is a second translated connection in the guest's zone; setting the field instead would damage
/// later fragments in userspace. The rules see that source first, which saves a pass.
fn hairpin(sink: &mut Sink<'_>, family: Family) {
    let (source, balancer) = (address_fields(family).0, original_address_fields(family).1);
    let judge = [
        vec![Action::Push(source.into()), Action::copy(balancer, source)],
        identify(Direction::Egress),
        vec![RULES.ingress.run(), Action::Pop(source.into()), DISGUISE.run()],
    ];
    let packets = ip(family).and(&state(TRACKED, INVALID | RELATED));
    sink.fixed(TURN_BACK, 10, "its sender is its backend", packets.clone(), judge.concat());
    let fact = "a later fragment waits for the verdict on the first";
    let onward = [&decide(Verdict::Allow)[..], &[DISGUISE.run()]].concat();
    sink.fixed(TURN_BACK, 20, fact, later_fragments(packets), onward);
}

fn turn_round() -> Vec<Action> {
    let macs =
        [Action::copy(Field::EthSrc, Field::EthDst), Action::set(Field::EthSrc, GATEWAY_MAC)];
    [macs, start_afresh()].concat()
}

/// Lets the backends of the balancers at `address` be their own clients.
pub(super) fn add_hairpin(sink: &mut Sink<'_>, origin: Origin, address: IpAddr) {
    let family = Family::of(address);
    let packets = allowed(ip(family).and(&state(TRACKED, INVALID)));
    let packets = packets.with(original_address_fields(family).1, address);
    let ct = record_with(Direction::Ingress, nat(NatKind::Source, address, None), HAIRPIN);
    let actions = [turn_round(), recirculate(ct, TRANSLATED.ingress).into()].concat();
    sink.flow(DISGUISE, USUAL, origin, packets, actions);
}
