//! Connection tracking around the rules. Both directions have the same tables.
//!
//! Every packet of a connection's opener meets the rules, and the connection's mark records their
//! last word. Replies and related errors go by that mark. So a connection ends with the opener's next
//! packet when its rule goes, and resumes likewise, with no flow or flush for each connection.
//!
//! Fragments decide the rest. The userspace datapath reassembles a datagram inside `ct` and hands on
//! its fragments one by one, and only the first has ports. So later fragments skip the rules, and all
//! fragments meet again in a second `ct`, which lets none through unless the first one arrives.
//! Fragments that wait there in vain are at last handed to whichever `ct` runs next. So no output ever
//! follows a `ct` directly: the packet recirculates, and what is not tracked by then is dropped.

use flowsnap_engine::Direction;
use flowsnap_flow::protocol::ct_state::{ESTABLISHED, INVALID, RELATED, REPLY, TRACKED};
use flowsnap_flow::{Action, Ct, CtZone, Field, Match};

use super::matches::{FAMILIES, ip, later_fragments, multicast, unfragmented};
use super::registers::{ALLOWED, PORT_NUMBER};
use super::sink::DROP;
use super::{Sink, Stage};

/// In a connection's mark: the rules have spoken. A mark of zero occurs only in a trace, whose
/// `--ct-next` supplies a state alone; such a connection counts as admitted.
const JUDGED: u32 = 0b100;

/// In a connection's mark: the rules of `direction` admit its opener's packets. A guest that routes
/// may see one connection in both directions.
const fn admitted(direction: Direction) -> u32 {
    match direction {
        Direction::Egress => 0b001,
        Direction::Ingress => 0b010,
    }
}

pub(super) fn fixed_flows(sink: &mut Sink<'_>, direction: Direction) {
    tracking(sink, direction);
    connection(sink, direction);
    verdict(sink, direction);

    let stage = Stage::StatelessVerdict(direction);
    sink.fixed(stage, 10, "it is allowed", allowed(Match::new()), [pass(direction)]);
    sink.last(stage, denied(direction), DROP);

    let stage = Stage::Recorded(direction);
    let valid = state(TRACKED, INVALID);
    sink.fixed(stage, 10, "its connection is recorded", valid, [pass(direction)]);
    sink.last(stage, "its connection could not be recorded", DROP);
}

/// The actions that judge a packet by the rules alone.
pub(super) fn judge_stateless(direction: Direction) -> [Action; 2] {
    [Stage::Rules(direction).run(), Stage::StatelessVerdict(direction).run()]
}

fn tracking(sink: &mut Sink<'_>, direction: Direction) {
    let stage = Stage::Tracking(direction);
    // On the way in, floods do not come here at all.
    if direction == Direction::Egress {
        let fact = "broadcast and multicast have no connection";
        sink.fixed(stage, 30, fact, multicast(), judge_stateless(direction));
    }
    for family in FAMILIES {
        let track = Ct { table: Some(Stage::Connection(direction).table()), ..in_zone() };
        sink.fixed(stage, 10, "it may belong to a connection", ip(family), [track.into()]);
    }
    sink.last(stage, "it is not IP", judge_stateless(direction));
}

fn connection(sink: &mut Sink<'_>, direction: Direction) {
    const ENDED: &str = "its connection has ended, since no rule admits it any more";
    let stage = Stage::Connection(direction);
    let opened_by = admitted(match direction {
        Direction::Egress => Direction::Ingress,
        Direction::Ingress => Direction::Egress,
    });

    for invalid in [state(INVALID, 0), state(0, TRACKED)] {
        sink.fixed(stage, 70, "connection tracking finds it invalid", invalid, DROP);
    }
    sink.fixed(stage, 60, ENDED, state(RELATED, 0).with(Field::CtMark, JUDGED), DROP);
    let fact = "it is an error about an admitted connection";
    sink.fixed(stage, 50, fact, state(RELATED, 0), [pass(direction)]);
    let unadmitted = state(REPLY, 0).masked(Field::CtMark, JUDGED, JUDGED | opened_by);
    sink.fixed(stage, 40, ENDED, unadmitted, DROP);
    let fact = "it is a reply on an admitted connection";
    sink.fixed(stage, 30, fact, state(REPLY, 0), [pass(direction)]);
    for family in FAMILIES {
        let fact = "a later fragment waits for the verdict on the first";
        sink.fixed(stage, 20, fact, later_fragments(ip(family)), record(direction));
    }
    let judge = [Stage::Rules(direction).run(), Stage::Verdict(direction).run()];
    sink.last(stage, "it comes from its connection's opener", judge);
}

fn verdict(sink: &mut Sink<'_>, direction: Direction) {
    let stage = Stage::Verdict(direction);
    let bit = admitted(direction);
    for family in FAMILIES {
        let was_admitted = unfragmented(ip(family)).masked(Field::CtMark, bit, bit);
        let settled = allowed(was_admitted.clone().and(&state(ESTABLISHED, 0)));
        sink.fixed(stage, 30, "it is allowed, as its connection was", settled, [pass(direction)]);
        sink.fixed(stage, 20, "it is allowed", allowed(ip(family)), record(direction));
        // A denied first fragment must not go on to `ct`, where the later ones would take it along.
        let end = Ct { commit: true, exec: vec![mark(0, bit)], ..in_zone() };
        let fact = "no rule admits its connection any more, which ends it";
        sink.fixed(stage, 10, fact, was_admitted, [end.into()]);
    }
    sink.last(stage, denied(direction), DROP);
}

/// The actions that record the connection as admitted, and then let the packet pass.
fn record(direction: Direction) -> [Action; 2] {
    let bits = JUDGED | admitted(direction);
    let table = Some(Stage::Recorded(direction).table());
    let commit = Ct { commit: true, table, exec: vec![mark(bits, bits)], ..in_zone() };
    [Action::CtClear, commit.into()]
}

fn pass(direction: Direction) -> Action {
    match direction {
        Direction::Egress => Stage::Destination.run(),
        Direction::Ingress => Action::OutputField(PORT_NUMBER),
    }
}

fn denied(direction: Direction) -> &'static str {
    match direction {
        Direction::Egress => "the sender's egress rules do not allow it",
        Direction::Ingress => "the receiver's ingress rules do not allow it",
    }
}

fn in_zone() -> Ct {
    Ct { zone: CtZone::Field(PORT_NUMBER), ..Ct::default() }
}

fn mark(value: u32, mask: u32) -> Action {
    Action::set_masked(Field::CtMark, value, mask)
}

fn state(set: u8, clear: u8) -> Match {
    Match::new().masked(Field::CtState, set, set | clear)
}

fn allowed(packets: Match) -> Match {
    packets.with(ALLOWED, 1u32)
}
