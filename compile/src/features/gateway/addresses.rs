//! Answers for the addresses that flowsnap has: ARP, neighbour solicitations and ping.

use std::net::IpAddr;

use flowsnap_engine::Family;
use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Action, Field, MacAddr, Match, OfPort, Subfield};

use super::routing::FORWARDING;
use super::{Way, address_fields, bound, from_outside, start_afresh, swap};
use crate::Origin;
use crate::features::entry::on_network;
use crate::features::firewall::{ZONE, in_zone, recirculate};
use crate::features::switching::DESTINATION;
use crate::incremental::Id;
use crate::macs::GATEWAY_MAC;
use crate::notes::Announced;
use crate::pipeline::matches::icmpv6::NEIGHBOUR_SOLICITATION;
use crate::pipeline::matches::{
    FAMILIES, arp_request, from_port, icmp6, ip, later_fragments, protocol, unfragmented,
};
use crate::pipeline::{DROP, Feature, NoUnit, Sink, Stage};
use crate::question::{Question, metered};

/// Which way does the answer to an ARP request go?
const ARP_ANSWER: Stage = Stage::named("ARP answer");
/// What does the router say to a packet for itself?
const OWN_ADDRESS: Stage = Stage::named("own address").losing("a router answers only ping");

/// The MAC that an ARP request is answered with. Address checks use this register too.
const ANSWER: Subfield = Subfield::new(Field::Xreg3, 0, 48);

/// In `destination`, above all flooding.
const ANSWERED: u16 = 50;

const ARP_REPLY: u16 = 2;
const ANSWERS_TTL: u8 = 64;

#[derive(Debug, Clone, Default)]
pub(crate) struct Addresses;

impl Feature for Addresses {
    type Unit = NoUnit;

    const STAGES: &[Stage] = &[ARP_ANSWER, OWN_ADDRESS];

    fn gateway_flows(sink: &mut Sink<'_>) {
        let reply = [
            &[metered(), Action::copy(Field::EthSrc, Field::EthDst)][..],
            &[Action::copy(ANSWER, Field::EthSrc), Action::set(Field::ArpOp, ARP_REPLY)],
            &[Action::copy(Field::ArpSha, Field::ArpTha), Action::copy(ANSWER, Field::ArpSha)],
            &swap((Field::ArpSpa, Field::ArpTpa)),
        ]
        .concat();
        // Switched, it could be flooded to a provider, which must never see that MAC.
        let of_a_guest = arp_request().subfield(ANSWER, GATEWAY_MAC);
        let back = [&reply[..], &[Action::output(OfPort::IN_PORT)]].concat();
        sink.fixed(ARP_ANSWER, 20, "the guest's own host answers", of_a_guest, back);
        let switched = [&reply[..], &start_afresh(), &[DESTINATION.run()]].concat();
        sink.fixed(
            ARP_ANSWER,
            10,
            "the host that has the address answers",
            arp_request(),
            switched,
        );
        sink.last(ARP_ANSWER, "it is no ARP request", DROP);

        let fact = "it is for the router itself";
        sink.fixed(FORWARDING, 60, fact, bound(Way::Own), [OWN_ADDRESS.run()]);
        FAMILIES.into_iter().for_each(|family| own_address(sink, family));
        sink.last(OWN_ADDRESS, "it is for the router itself, which answers only ping", DROP);
    }
}

/// Echo requests, and the action that makes a reply of one.
pub(super) fn echo(family: Family) -> (Match, Action) {
    let (number, field, request, reply) = match family {
        Family::Ipv4 => (ip_proto::ICMP, Field::IcmpType, 8u8, 0u8),
        Family::Ipv6 => (ip_proto::ICMPV6, Field::Icmpv6Type, 128, 129),
    };
    (protocol(family, number).with(field, request), Action::set(field, reply))
}

fn own_address(sink: &mut Sink<'_>, family: Family) {
    let (request, make_reply) = echo(family);
    let turn_round = [
        &[metered(), Action::set(Field::IpTtl, ANSWERS_TTL)][..],
        &swap((Field::EthSrc, Field::EthDst)),
        &swap(address_fields(family)),
        &start_afresh(),
    ]
    .concat();
    let mut add = |priority, fact, packets: Match, edit: &[Action]| {
        let untracked = [edit, &turn_round, &[DESTINATION.run()]].concat();
        sink.fixed(OWN_ADDRESS, priority + 1, fact, packets.clone().with(ZONE, 0u32), untracked);
        // Only the slow path can make the reply, and on the kernel a `ct` there finds nothing. This one
        // hands the reply back to the datapath, for those that follow.
        let tracked = [edit, &turn_round, &recirculate(in_zone(), DESTINATION)].concat();
        sink.fixed(OWN_ADDRESS, priority, fact, packets, tracked);
    };
    add(40, "the router answers ping", request, &[make_reply]);
    if family == Family::Ipv4 {
        let rest = later_fragments(protocol(family, ip_proto::ICMP));
        add(42, "it may be the rest of a large ping", rest, &[]);
    }
    // A scan from outside must not use up the meter that next hops' answers come through. A
    // traceroute's last probe arrives with a TTL of 1.
    let fact = "nothing listens on the router";
    let last_probe = unfragmented(protocol(family, ip_proto::UDP)).with(Field::IpTtl, 1u8);
    sink.fixed(OWN_ADDRESS, 30, fact, last_probe, Question::Refused.ask());
    let unasked = "it comes from outside, and belongs to no connection";
    sink.fixed(OWN_ADDRESS, 20, unasked, ip(family).and(&from_outside()), DROP);
    for number in [ip_proto::TCP, ip_proto::UDP] {
        let packets = unfragmented(protocol(family, number));
        sink.fixed(OWN_ADDRESS, 10, fact, packets, Question::Refused.ask());
    }
}

/// The ARP requests or neighbour solicitations for `address` on `network`.
fn requests(network: Id, address: IpAddr) -> Match {
    on_network(network).and(&match address {
        IpAddr::V4(_) => arp_request().with(Field::ArpTpa, address),
        IpAddr::V6(_) => icmp6(NEIGHBOUR_SOLICITATION)
            .with(Field::Icmpv6Code, 0u8)
            .with(Field::NdTarget, address),
    })
}

/// The actions that answer an ARP request with `mac`.
pub(super) fn answer_arp(mac: MacAddr) -> [Action; 2] {
    [Action::load(ANSWER, mac), ARP_ANSWER.run()]
}

fn answer(address: IpAddr, mac: MacAddr) -> Vec<Action> {
    match address {
        IpAddr::V4(_) => answer_arp(mac).into(),
        IpAddr::V6(_) => Question::Solicitation(mac).ask(),
    }
}

/// Says to all on `network` that `address` is at `mac`. An outside address is also announced, since
/// it may have come from another host.
pub(super) fn answer_for(
    sink: &mut Sink<'_>,
    origin: &Origin,
    network: Id,
    address: IpAddr,
    mac: MacAddr,
) {
    let announce = (mac != GATEWAY_MAC).then(|| Announced::note(network, address, mac));
    let actions = Vec::from_iter(announce.into_iter().chain(answer(address, mac)));
    sink.flow(DESTINATION, ANSWERED, origin.clone(), requests(network, address), actions);
}

/// Tells a provider's own machines, whose requests come in by `patch`, another MAC, or nothing.
pub(super) fn answer_provider(
    sink: &mut Sink<'_>,
    origin: &Origin,
    (network, patch): (Id, OfPort),
    address: IpAddr,
    mac: Option<MacAddr>,
) {
    let asked = requests(network, address).and(&from_port(patch));
    let actions = mac.map_or_else(Vec::new, |mac| answer(address, mac));
    sink.flow(DESTINATION, ANSWERED + 1, origin.clone(), asked, actions);
}
