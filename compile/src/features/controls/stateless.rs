//! Rules that allow packets and record no connection.
//!
//! A packet still has its connection looked up first, since it may be a reply that needs translating.
//! One that is invalid, or whose connection has ended, then gets a look at the rules as well. A
//! connection that must be translated is recorded whatever its rule.

use flowsnap_engine::{Direction, Family};
use flowsnap_flow::protocol::ct_state::{ESTABLISHED, INVALID};
use flowsnap_flow::{Action, Field, Match};

use super::Demand;
use super::counters::count_denied;
use crate::Origin;
use crate::features::firewall::{
    CONNECTION, JUDGED, RECORDED, STATELESS_VERDICT, UNTRACKED, VERDICT, ZONE, admitted, end,
    ended, in_zone, judge, judged, mark, pass, recirculate, record_by, state,
};
use crate::features::gateway::translation::{HAS_NAT, MAPPING, forget_route};
use crate::features::outcome::{ALLOW, Effect, STATELESS, having};
use crate::features::port_security::identify_and_check;
use crate::features::rules::unsecured;
use crate::macs::GATEWAY_MAC;
use crate::pipeline::matches::{DIRECTIONS, FAMILIES, ip, later_fragments, unfragmented};
use crate::pipeline::{Change, DROP, Directed, Feature, Scope, Sink, Stage};

/// Does a stateless rule allow what no connection vouches for?
const UNCONNECTED: Directed =
    Directed::named("egress unconnected", "ingress unconnected").losing(UNTRACKED);

const ALLOWED: &str = "a stateless rule allows it";

#[derive(Debug, Clone, Default)]
pub(crate) struct Stateless(Demand);

impl Feature for Stateless {
    type Unit = ();

    const STAGES: &[Stage] = &[UNCONNECTED.egress, UNCONNECTED.ingress];

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<()>) -> Option<()> {
        stale.extend(self.0.follow(change, |rule| Effect::Stateless.is_of(rule)).then_some(()));
        Some(())
    }

    fn unit_flows(&self, (): &(), _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        self.0.exists().then_some(())?;
        for direction in DIRECTIONS {
            for family in FAMILIES {
                unconnected(sink, direction, family);
                openers(sink, direction, family);
            }
            let stage = UNCONNECTED.of(direction);
            sink.fixed(stage, 30, "the port has no port security", unsecured(), [pass(direction)]);
            let fact = "it is invalid or its connection has ended, and no stateless rule allows it";
            sink.fixed(stage, 5, fact, having(0, ALLOW), count_denied(direction));
            sink.last(stage, fact, DROP);
        }
        Some(())
    }
}

/// Has the limit of `zone` count what its guest sends to a router, whose source NAT records that
/// whatever the rule. The mark admits nothing, so replies still need a rule of their own.
pub(super) fn count_routed(sink: &mut Sink<'_>, origin: &Origin, zone: u16) {
    let packets = unfragmented(having(STATELESS, 0).and(&ip(Family::Ipv4)));
    let packets = packets.with(ZONE, zone).with(Field::EthDst, GATEWAY_MAC);
    let record = record_by(Direction::Egress, in_zone(), mark(JUDGED, JUDGED));
    sink.flow(MAPPING.egress, 17, origin.clone(), packets, [&forget_route()[..], &record].concat());
}

fn untranslated(packets: Match) -> Match {
    packets.and(&Match::new().masked(Field::CtMark, 0u32, HAS_NAT))
}

/// Takes from the firewall the packets that it would drop without asking the rules.
fn unconnected(sink: &mut Sink<'_>, direction: Direction, family: Family) {
    let checked = identify_and_check(direction, family);
    let ask = [&checked[..], &judge(direction, UNCONNECTED)].concat();
    // As for any datagram, the fragments meet again in a second `ct`. This one records nothing.
    let meet = [&[Action::CtClear][..], &recirculate(in_zone(), RECORDED.of(direction))].concat();
    let mut add = |priority, fact, packets: Match, actions: Vec<Action>| {
        let packets = untranslated(packets.and(&ip(family)));
        sink.fixed(CONNECTION.of(direction), priority, fact, packets, actions);
    };
    add(76, "connection tracking finds it invalid", unfragmented(state(INVALID, 0)), ask.clone());
    for (priority, packets) in ended(direction) {
        add(priority + 1, "its connection has ended", packets.clone(), ask.clone());
        let fact = "a later fragment waits for the verdict on the first";
        add(priority + 2, fact, later_fragments(packets), [&checked[..], &meet].concat());
    }
    let (stage, allowed) = (UNCONNECTED.of(direction), having(STATELESS, 0).and(&ip(family)));
    let verdict = [STATELESS_VERDICT.of(direction).run()];
    sink.fixed(stage, 20, ALLOWED, unfragmented(allowed.clone()), verdict);
    sink.fixed(stage, 10, ALLOWED, allowed, meet);
}

/// Passes the packets that the firewall would record. Fragments go its usual way, since in the
/// userspace datapath the last of them decides that, and does not know its rule.
fn openers(sink: &mut Sink<'_>, direction: Direction, family: Family) {
    let allowed = untranslated(unfragmented(having(STATELESS, 0).and(&ip(family))));
    let (stage, onward) = (VERDICT.of(direction), [pass(direction)]);
    let was_admitted = allowed.clone().and(&judged(admitted(direction), 0));
    let fact = "a stateless rule allows it, so its connection admits no more replies";
    let ending = [Action::Clone([end(direction)].into()), pass(direction)];
    sink.fixed(stage, 44, fact, was_admitted, ending);
    sink.fixed(stage, 43, ALLOWED, allowed.clone().and(&state(ESTABLISHED, 0)), onward.clone());
    // Where there is a gateway, that first looks whether a new connection must be translated.
    sink.fixed(stage, 22, ALLOWED, allowed.clone(), onward.clone());
    sink.fixed(
        MAPPING.of(direction),
        15,
        ALLOWED,
        allowed,
        [&forget_route()[..], &onward].concat(),
    );
}
