//! Connection tracking around the rules. Both directions have the same tables.
//!
//! Every packet of a connection's opener meets the rules, and the connection's mark records their
//! last word. Replies and related errors go by that mark. So a connection ends with the opener's next
//! packet when its rule goes, and resumes likewise, with no flow or flush for each connection.
//!
//! A change may come between two passes of a packet, and a cached pass lives on for some
//! milliseconds. So the pass after `ct` makes the port's whole judgement by itself: it finds the port
//! by its zone, checks the addresses again and asks the rules. Every verdict is then one
//! configuration's.
//!
//! Fragments decide the rest. The userspace datapath reassembles a datagram inside `ct` and hands on
//! its fragments one by one, and only the first has ports. So later fragments skip the rules, and all
//! fragments meet again in a second `ct`, which lets none through unless the first one arrives.
//! Fragments that wait there in vain are at last handed to whichever `ct` runs next. So no output ever
//! follows a `ct` directly: the packet recirculates, and what is not tracked by then is dropped.

use flowsnap_engine::Direction;
use flowsnap_flow::protocol::ct_state::{ESTABLISHED, INVALID, RELATED, REPLY, TRACKED};
use flowsnap_flow::{Action, Ct, CtZone, Field, Key, Match, Subfield};

use super::controls::counters::count_denied;
use super::controls::limits::DELIVERY;
use super::outcome::{ALLOW, having};
use super::port_security::{identify, identify_and_check};
use super::rules::{RULES, forget_profile};
use super::switching::DESTINATION;
use crate::pipeline::matches::{
    DIRECTIONS, FAMILIES, ip, later_fragments, multicast, unfragmented,
};
use crate::pipeline::{DROP, Directed, Feature, NoUnit, Sink, Stage};

pub(super) const UNTRACKED: &str = "invalid, or of a connection that was ended";

/// Can the packet belong to a connection?
pub(super) const TRACKING: Directed = Directed::named("egress tracking", "ingress tracking");
/// Does its connection vouch for it?
pub(super) const CONNECTION: Directed =
    Directed::named("egress connection", "ingress connection").losing(UNTRACKED);
/// What becomes of it and of its connection?
pub(super) const VERDICT: Directed = Directed::named("egress verdict", "ingress verdict").denying();
/// What becomes of it, having no connection?
pub(super) const STATELESS_VERDICT: Directed =
    Directed::named("egress stateless verdict", "ingress stateless verdict").denying();
/// Was its connection recorded?
pub(super) const RECORDED: Directed =
    Directed::named("egress recorded", "ingress recorded").losing(UNTRACKED);

/// The conntrack zone of the port whose firewall the packet is in: the sender's, later the
/// receiver's. It is 0 for a sender that is not checked here. No other register is trusted after `ct`.
pub(crate) const ZONE: Field = Field::Reg1;

/// In a connection's mark: the rules have spoken. The kernel's table is the whole host's, and an
/// entry that someone else made there admits nothing.
pub(super) const JUDGED: u32 = 0b100;

/// In a connection's mark: the rules of `direction` admit its opener's packets. A guest that routes
/// may see one connection in both directions.
pub(super) const fn admitted(direction: Direction) -> u32 {
    match direction {
        Direction::Egress => 0b001,
        Direction::Ingress => 0b010,
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Firewall;

impl Feature for Firewall {
    type Unit = NoUnit;

    #[rustfmt::skip]
    const STAGES: &[Stage] = &[
        TRACKING.egress, CONNECTION.egress, VERDICT.egress, STATELESS_VERDICT.egress, RECORDED.egress,
        TRACKING.ingress, CONNECTION.ingress, VERDICT.ingress, STATELESS_VERDICT.ingress, RECORDED.ingress,
    ];
    const REGISTERS: &[Field] = &[ZONE];

    fn fixed_flows(sink: &mut Sink<'_>) {
        for direction in DIRECTIONS {
            tracking(sink, direction);
            connection(sink, direction);
            verdict(sink, direction);

            let stage = STATELESS_VERDICT.of(direction);
            sink.fixed(stage, 10, "it is allowed", allowed(Match::new()), [pass(direction)]);
            sink.last(stage, denied(direction), count_denied(direction));

            let stage = RECORDED.of(direction);
            let valid = state(TRACKED, INVALID);
            let actions = [identify(direction), vec![pass(direction)]].concat();
            sink.fixed(stage, 10, "its connection is recorded", valid, actions);
            sink.last(stage, "its connection could not be recorded", DROP);
        }
    }
}

/// The actions that judge a packet by the rules alone.
pub(super) fn judge_stateless(direction: Direction) -> Vec<Action> {
    [identify(direction), judge(direction, STATELESS_VERDICT).into()].concat()
}

pub(super) fn judge(direction: Direction, verdict: Directed) -> [Action; 2] {
    [RULES.of(direction).run(), verdict.of(direction).run()]
}

/// Makes a reply or a related error, as it comes back from a port's `ct`, one on an admitted
/// connection, unless it has a mark. For a trace, which is told a state alone.
pub fn assume_admitted(packet: &mut Key) {
    let follows = packet.get(Field::CtState) as u8 & (REPLY | RELATED) != 0;
    let zone = packet.get(Field::CtZone) as u16;
    if follows && is_in_own_zone(packet, zone) && packet.get(Field::CtMark) == 0 {
        let both = admitted(Direction::Egress) | admitted(Direction::Ingress);
        packet.set(Field::CtMark, JUDGED | both);
    }
}

/// Whether `zone` is the one that the networks' flows have chosen for `packet`.
pub fn is_in_own_zone(packet: &Key, zone: u16) -> bool {
    zone != 0 && packet.get(ZONE) == zone.into()
}

fn tracking(sink: &mut Sink<'_>, direction: Direction) {
    let stage = TRACKING.of(direction);
    // On the way in, floods do not come here at all.
    if direction == Direction::Egress {
        let fact = "broadcast and multicast have no connection";
        sink.fixed(stage, 30, fact, multicast(), judge_stateless(direction));
    }
    for family in FAMILIES {
        let track = recirculate(in_zone(), CONNECTION.of(direction));
        sink.fixed(stage, 10, "it may belong to a connection", ip(family), track);
    }
    sink.last(stage, "it is not IP", judge_stateless(direction));
}

fn connection(sink: &mut Sink<'_>, direction: Direction) {
    const ENDED: &str = "its connection has ended, since no rule admits it any more";
    let stage = CONNECTION.of(direction);
    for invalid in [state(INVALID, 0), state(0, TRACKED)] {
        sink.fixed(stage, 70, "connection tracking finds it invalid", invalid, DROP);
    }
    let (related, reply) = (state(RELATED, 0), state(REPLY, 0));
    for (priority, packets) in ended(direction) {
        sink.fixed(stage, priority, ENDED, packets, DROP);
    }
    for family in FAMILIES {
        let mut add = |priority, fact, packets: Match, then: &[Action]| {
            let actions = [&identify_and_check(direction, family), then].concat();
            sink.fixed(stage, priority, fact, packets.and(&ip(family)), actions);
        };
        let fact = "it is an error about an admitted connection";
        add(50, fact, judged(0, 0).and(&related), &[pass(direction)]);
        let fact = "it is an error about a connection that the rules never judged";
        add(45, fact, related.clone(), &judge(direction, STATELESS_VERDICT));
        let fact = "it is a reply on an admitted connection";
        add(30, fact, judged(0, 0).and(&reply), &[pass(direction)]);
        let fact = "a later fragment waits for the verdict on the first";
        add(20, fact, later_fragments(Match::new()), &record(direction, false));
        let fact = "it comes from its connection's opener";
        add(10, fact, Match::new(), &judge(direction, VERDICT));
    }
    sink.last(stage, "it is not IP", DROP);
}

/// The errors about ended connections and the replies on them, each with its priority in [`CONNECTION`].
pub(super) fn ended(direction: Direction) -> [(u16, Match); 2] {
    let either = admitted(Direction::Egress) | admitted(Direction::Ingress);
    let opened_by = either & !admitted(direction);
    [
        (60, judged(0, either).and(&state(RELATED, 0))),
        (40, judged(0, opened_by).and(&state(REPLY, 0))),
    ]
}

/// The packets whose connection the rules have judged, and has `bits` in its mark but none of `clear`.
pub(super) fn judged(bits: u32, clear: u32) -> Match {
    Match::new().masked(Field::CtMark, JUDGED | bits, JUDGED | bits | clear)
}

/// The action that takes back the admission of a connection. It is not for fragments.
pub(super) fn end(direction: Direction) -> Action {
    Ct { commit: true, exec: vec![mark(0, admitted(direction))], ..in_zone() }.into()
}

fn verdict(sink: &mut Sink<'_>, direction: Direction) {
    let stage = VERDICT.of(direction);
    let bit = admitted(direction);
    for family in FAMILIES {
        // Only a reply to an entry that we never judged gets this far. It opens a connection anew.
        let opener = allowed(ip(family).and(&state(REPLY, 0)));
        sink.fixed(stage, 40, "it is allowed", opener, record(direction, true));
        let was_admitted =
            unfragmented(ip(family)).masked(Field::CtMark, JUDGED | bit, JUDGED | bit);
        let settled = allowed(was_admitted.clone().and(&state(ESTABLISHED, 0)));
        sink.fixed(stage, 30, "it is allowed, as its connection was", settled, [pass(direction)]);
        sink.fixed(stage, 20, "it is allowed", allowed(ip(family)), record(direction, false));
        // A denied first fragment must not go on to `ct`, where the later ones would take it along.
        let actions = [&count_denied(direction)[..], &[end(direction)]].concat();
        let fact = "no rule admits its connection any more, which ends it";
        sink.fixed(stage, 10, fact, was_admitted, actions);
    }
    sink.last(stage, denied(direction), count_denied(direction));
}

/// The actions that record the connection as admitted, and then let the packet pass. With `force`,
/// the packet's sender becomes the connection's opener.
pub(super) fn record(direction: Direction, force: bool) -> Vec<Action> {
    let bits = JUDGED | admitted(direction);
    record_by(direction, Ct { force, ..in_zone() }, mark(bits, bits))
}

/// The same, with the further settings of `ct` and any mark.
pub(super) fn record_by(direction: Direction, ct: Ct, mark: Action) -> Vec<Action> {
    let commit = Ct { commit: true, exec: vec![mark], ..ct };
    [&[Action::CtClear][..], &recirculate(commit, RECORDED.of(direction))].concat()
}

/// The profile is left behind, so a port keeps its recirculation ids when its groups change.
pub(super) fn recirculate(ct: Ct, next: Stage) -> [Action; 3] {
    let [profile, slots] = forget_profile();
    [profile, slots, Ct { table: Some(next.table()), ..ct }.into()]
}

pub(super) fn pass(direction: Direction) -> Action {
    match direction {
        Direction::Egress => DESTINATION.run(),
        Direction::Ingress => DELIVERY.run(),
    }
}

fn denied(direction: Direction) -> &'static str {
    match direction {
        Direction::Egress => "the sender's egress rules do not allow it",
        Direction::Ingress => "the receiver's ingress rules do not allow it",
    }
}

pub(super) fn in_zone() -> Ct {
    Ct { zone: CtZone::Field(Subfield::new(ZONE, 0, 16)), ..Ct::default() }
}

pub(super) fn mark(value: u32, mask: u32) -> Action {
    Action::set_masked(Field::CtMark, value, mask)
}

pub(super) fn state(set: u8, clear: u8) -> Match {
    Match::new().masked(Field::CtState, set, set | clear)
}

pub(super) fn allowed(packets: Match) -> Match {
    packets.and(&having(ALLOW, 0))
}
