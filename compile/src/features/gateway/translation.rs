//! Address translation in a port's own conntrack zone.
//!
//! The firewall's first `ct` translates nothing, so the rules see what the guest sent. The `ct` that
//! records a connection also fixes its translation, and notes that in the mark. Every later packet of
//! such a connection takes a second pass, which applies it. These flows stand above the firewall's
//! own, and only on a host that uses a gateway.
//!
//! A connection keeps its translation when the configuration changes. Flushing would take a walk
//! through the kernel's whole table for each port. Instead, a packet is checked once it is
//! translated, and one that has got an address which is gone has its connection forgotten.

use std::net::IpAddr;

use flowsnap_engine::{Direction, Family, Verdict};
use flowsnap_flow::protocol::ct_state::{ESTABLISHED, INVALID, RELATED, REPLY, TRACKED};
use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Action, Ct, Field, Match, Nat, NatKind};

use super::balancing::BALANCER;
use super::routing::ROUTER_OF;
use super::{NEXT_NETWORK, PASSAGE, WAY, address_fields, original_address_fields};
use crate::Origin;
use crate::features::entry::FRAME;
use crate::features::firewall::{
    CONNECTION, JUDGED, TRACKING, UNTRACKED, VERDICT, ZONE, admitted, allowed, in_zone, mark, pass,
    recirculate, record, state,
};
use crate::features::port_security::{identify, identify_and_check};
use crate::features::rules::{ABOVE_RULES, RULES, decide, unsecured};
use crate::pipeline::matches::{DIRECTIONS, FAMILIES, ip, later_fragments, protocol, unfragmented};
use crate::pipeline::{DROP, Directed, Feature, Guest, NoUnit, Sink, Stage};
use crate::question::Question;

/// Has its connection been seen to work, with a translation or without?
const COMMIT: Directed = Directed::named("egress commit", "ingress commit");
/// Does a new connection need another address for this port?
pub(crate) const MAPPING: Directed = Directed::named("egress mapping", "ingress mapping");
/// What kind of translation has it got?
pub(crate) const TRANSLATED: Directed =
    Directed::named("egress translated", "ingress translated").losing(UNTRACKED);
/// Does the port pass what connection tracking cannot follow?
const UNFOLLOWED: Directed =
    Directed::named("egress unfollowed", "ingress unfollowed").losing(UNTRACKED);
/// Has flowsnap end the packet's connection.
pub(super) const FORGET: Stage = Stage::named("forget").losing("its translation is out of date");

/// In a connection's mark: its packets must be translated.
pub(crate) const HAS_NAT: u32 = 1 << 3;
/// It goes to a balancer's backend.
pub(super) const BALANCED: u32 = 1 << 4;
/// It has the port's public address.
pub(super) const PUBLIC: u32 = 1 << 5;
/// It comes from a balancer's address, to the guest that is both client and backend.
pub(super) const HAIRPIN: u32 = 1 << 6;
/// It is with a service, and has the address that stands for the port there.
pub(crate) const CALLING: u32 = 1 << 7;

#[derive(Debug, Clone, Default)]
pub(crate) struct Translation;

impl Feature for Translation {
    type Unit = NoUnit;

    #[rustfmt::skip]
    const STAGES: &[Stage] = &[
        COMMIT.egress, MAPPING.egress, TRANSLATED.egress, UNFOLLOWED.egress, FORGET,
        COMMIT.ingress, MAPPING.ingress, TRANSLATED.ingress, UNFOLLOWED.ingress,
    ];

    fn gateway_flows(sink: &mut Sink<'_>) {
        for direction in DIRECTIONS {
            for family in FAMILIES {
                divert(sink, direction, family);
                commit(sink, direction, family);
            }
            let stage = TRANSLATED.of(direction);
            for invalid in [state(INVALID, 0), state(0, TRACKED)] {
                sink.fixed(stage, 70, "its connection could not be recorded", invalid, DROP);
            }
            sink.last(
                stage,
                "it is translated",
                [identify(direction), vec![pass(direction)]].concat(),
            );

            let (stage, fact) = (UNFOLLOWED.of(direction), "the port has no port security");
            sink.fixed(stage, 10, fact, unsecured(), [pass(direction)]);
            sink.last(stage, "connection tracking finds it invalid", DROP);
            sink.fixed(
                RULES.of(direction),
                ABOVE_RULES + 1,
                fact,
                unsecured(),
                decide(Verdict::Allow),
            );
        }
        FAMILIES.into_iter().for_each(|family| forget(sink, family));
        sink.last(FORGET, "it has no connection to forget", DROP);
    }

    /// A guest without port security has its connections tracked if they may need translating.
    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        if let Some(seat) = guest.seat.filter(|_| guest.is_tracked() && guest.profile.is_none()) {
            let actions = [Action::set(Field::PktMark, 0u32), TRACKING.egress.run()];
            let origin = Origin::Port(guest.name.clone());
            sink.flow(FRAME, 12, origin, Match::new().with(ZONE, seat.zone), actions);
        }
    }
}

pub(super) fn marked(bits: u32) -> Match {
    Match::new().masked(Field::CtMark, bits, bits)
}

/// Takes from the firewall the packets that it would record, or pass untranslated.
fn divert(sink: &mut Sink<'_>, direction: Direction, family: Family) {
    let (stage, checked) = (CONNECTION.of(direction), identify_and_check(direction, family));
    let mut add = |priority, fact, packets: Match, first: &[Action], then: &[Action]| {
        sink.fixed(stage, priority, fact, packets.and(&ip(family)), [first, then].concat());
    };
    let (invalid, fact) = (unfragmented(state(INVALID, 0)), "connection tracking cannot follow it");
    add(75, fact, invalid, &identify(direction), &[UNFOLLOWED.of(direction).run()]);
    // The kernel translates an error from a connection's opener only in a `ct` that commits.
    let translate = pass_through(Ct { commit: true, ..existing_nat() }, TRANSLATED.of(direction));
    let translated = marked(JUDGED | HAS_NAT);
    let fact = "it is an error about an admitted connection that is translated";
    add(51, fact, translated.clone().and(&state(RELATED, 0)), &checked, &translate);
    let fact = "it is a reply on an admitted connection that is translated";
    add(31, fact, translated.and(&state(REPLY, 0)), &checked, &translate);
    let commit = [COMMIT.of(direction).run()];
    let fact = "a later fragment waits for the verdict on the first";
    add(21, fact, later_fragments(Match::new()), &checked, &commit);

    let stage = VERDICT.of(direction);
    let fact = "it is allowed, and its connection is translated";
    sink.fixed(stage, 35, fact, allowed(ip(family).and(&marked(HAS_NAT))), commit.clone());
    sink.fixed(stage, 25, "it is allowed", allowed(ip(family)), commit);
}

/// Until a reply has been seen, the kernel translates only in a `ct` that names the translation. So
/// those packets all go the way of the first.
fn commit(sink: &mut Sink<'_>, direction: Direction, family: Family) {
    let (stage, established) = (COMMIT.of(direction), ip(family).and(&state(ESTABLISHED, 0)));
    let bits = JUDGED | admitted(direction);
    let again = Ct { commit: true, exec: vec![mark(bits, bits)], ..existing_nat() };
    let (fact, translated) =
        ("it keeps its translation", established.clone().and(&marked(HAS_NAT)));
    sink.fixed(stage, 30, fact, translated, pass_through(again, TRANSLATED.of(direction)));
    sink.fixed(
        stage,
        20,
        "its connection has no translation",
        established,
        record(direction, false),
    );
    let choose = match direction {
        Direction::Egress => vec![Action::set(PASSAGE, 0u32), ROUTER_OF.run(), BALANCER.run()],
        Direction::Ingress => vec![MAPPING.ingress.run()],
    };
    sink.fixed(stage, 10, "its connection is new", ip(family), choose);
    let plain = [&forget_route()[..], &record(direction, false)].concat();
    sink.fixed(MAPPING.of(direction), 1, "it needs no translation", ip(family), plain);
}

/// No action ends a translated connection on every datapath: `force` misses it in the userspace of
/// Open vSwitch 3.1. So flowsnap is asked to, and is shown the connection's first packet.
fn forget(sink: &mut Sink<'_>, family: Family) {
    let ((source, destination), (first_source, first_destination)) =
        (address_fields(family), original_address_fields(family));
    let addresses =
        [Action::copy(first_source, source), Action::copy(first_destination, destination)];
    let mut add = |priority, packets: Match, ports: &[Action]| {
        let packets = packets.and(&state(TRACKED, INVALID));
        let fact = "its connection is forgotten, so that the next packet starts it afresh";
        let actions = [&addresses, ports, &Question::Stale.ask()].concat();
        sink.fixed(FORGET, priority, fact, packets, actions);
    };
    for (number, source, destination) in [
        (ip_proto::TCP, Field::TcpSrc, Field::TcpDst),
        (ip_proto::UDP, Field::UdpSrc, Field::UdpDst),
    ] {
        let ports =
            [Action::copy(Field::CtTpSrc, source), Action::copy(Field::CtTpDst, destination)];
        add(20, protocol(family, number), &ports);
    }
    add(10, ip(family), &[]);
    let fact = "its datagram's first fragment has the connection forgotten";
    sink.fixed(FORGET, 30, fact, later_fragments(ip(family)), DROP);
}

pub(crate) fn nat(kind: NatKind, address: IpAddr, port: Option<u16>) -> Nat {
    let mut nat = Nat::default();
    (nat.kind, nat.addresses, nat.ports) =
        (kind, Some((address, address)), port.map(|it| (it, it)));
    nat
}

/// The `ct` that applies whatever translation a connection has.
pub(super) fn existing_nat() -> Ct {
    Ct { nat: Some(Nat::default()), ..in_zone() }
}

/// The `ct` that records a connection as admitted, with this translation and `kind` in its mark.
pub(super) fn record_with(direction: Direction, nat: Nat, kind: u32) -> Ct {
    let bits = JUDGED | admitted(direction) | HAS_NAT | kind;
    let (exec, table) = (vec![mark(bits, bits)], Some(TRANSLATED.of(direction).table()));
    Ct { commit: true, nat: Some(nat), exec, table, ..in_zone() }
}

/// The actions that send the packet through `ct`, and on to `next`.
pub(super) fn pass_through(ct: Ct, next: Stage) -> Vec<Action> {
    [&forget_route()[..], &[Action::CtClear], &recirculate(ct, next)].concat()
}

/// A route is looked up again after `ct`, since it may have changed by then.
pub(crate) fn forget_route() -> [Action; 2] {
    [Action::set(NEXT_NETWORK, 0u32), Action::load(WAY, 0u8)]
}
