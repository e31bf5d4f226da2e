//! Live migration: what the two hosts of a move need to hand a guest over.
//!
//! Both have all the port's flows, and a gate above its first one closes it on the host that lacks the
//! guest. Every other host sends to both, so only these two need to learn when the guest has moved.
//! They tell each other in frames that no guest of an overlay can send: those with VNI 0.

mod connection;
mod plan;

use std::sync::Arc;

pub use connection::Connection;
use flowsnap_engine::{Direction, Map, Milestone, Name, milestones};
use flowsnap_flow::protocol::ct_state::{INVALID, NEW};
use flowsnap_flow::protocol::{ip_proto, vlan};
use flowsnap_flow::{Action, Band, Definition, Field, Meter, Subfield};
pub use plan::{Move, Side};

use super::controls::limits::SENT_PACKETS;
use super::entry::ENTRY;
use super::firewall::{CONNECTION, JUDGED, ZONE, state};
use super::overlay::TUNNEL_KEY;
use crate::pipeline::matches::{DIRECTIONS, FAMILIES, ethernet, from_port, protocol, unfragmented};
use crate::pipeline::{Change, DROP, Exit, Feature, Scope, Seat, Sink, Stage, USUAL};
use crate::{Origin, Question};

/// Which move is the message about?
pub(crate) const HANDOVER: Stage = Stage::named("handover");

/// The Ethernet type of the hosts' messages. IEEE 802 keeps it for local use.
pub const HANDOVER_TYPE: u16 = 0x88b5;
const HANDOVER_VNI: u32 = 0;

const SYN: u16 = 0x02;
const ACK: u16 = 0x10;

/// The meter of all messages. That of an arriving guest is as far above it as its port's number.
const MESSAGES: u32 = 0x4000_0000;
/// In packets. A guest's burst stays below the hundred that the switch queues for a controller.
const FOR_MESSAGES: Band = Band::new(10_000, Some(500));
const FOR_A_GUEST: Band = Band::new(5000, Some(80));

/// 1 if the packet has been up as a [`Question::Stray`] in `direction` already.
const fn has_strayed(direction: Direction) -> Subfield {
    Subfield::new(Field::Metadata, 62 + direction as u8, 1)
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Migration {
    pub(crate) moves: Map<Name, Arc<Move>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// What all moves share.
    Shared,
    Port(Name),
}

impl Feature for Migration {
    type Unit = Unit;

    const STAGES: &[Stage] = &[HANDOVER];

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        let moving = change.come.iter().filter(|guest| guest.port.moving_to().is_some());
        let resuming = milestones(change.after.snapshot).keys();
        let resuming = resuming.filter(|(_, it)| *it == Milestone::Resuming).map(|(port, _)| port);
        // Few guests move at a time, so each move is looked at again.
        for port in moving.map(|guest| guest.name).chain(resuming).chain(before.moves.keys()) {
            let plan = Move::of(port, change.after);
            if plan.as_ref() != self.moves.get(port).map(Arc::as_ref) {
                self.moves.set(port, plan.map(Arc::new));
                stale.push(Unit::Port(port.clone()));
            }
        }
        stale.extend((self.moves.is_empty() != before.moves.is_empty()).then_some(Unit::Shared));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let Unit::Port(port) = unit else {
            const FACT: &str = "it is about no move of this host";
            return (!self.moves.is_empty()).then(|| {
                sink.define(Origin::Pipeline(FACT), meter(MESSAGES, FOR_MESSAGES));
                sink.last(HANDOVER, FACT, DROP);
            });
        };
        let (plan, origin) = (self.moves.get(port)?, Origin::Port(port.clone()));
        messages(sink, &origin, plan);
        let seat = plan.seat?;
        let limit = MESSAGES + u32::from(seat.number.get());
        if plan.is_resuming {
            sink.define(origin.clone(), meter(limit, FOR_A_GUEST));
            strays(sink, &origin, seat, limit);
            // Each connection is probed, and the answers are not the guest's doing.
            for family in FAMILIES {
                let answers = protocol(family, ip_proto::TCP).with(Field::TcpFlags, ACK);
                let answers = unfragmented(answers).and(&from_port(seat.number));
                sink.flow(SENT_PACKETS, USUAL + 1, origin.clone(), answers, DROP);
            }
        }
        let sent = from_port(seat.number);
        match plan.side {
            _ if plan.has_guest => {}
            Side::Source => {
                sink.fixed(ENTRY, USUAL + 1, "its guest has moved to another host", sent, DROP);
            }
            Side::Target | Side::Home => {
                let actions = [Action::Meter(limit), Question::Arrival.send_up()];
                sink.flow(ENTRY, USUAL + 1, origin, sent, actions);
            }
        }
        Some(())
    }
}

/// The question says what the installed flows hold, which nobody else can tell as early.
fn messages(sink: &mut Sink<'_>, origin: &Origin, plan: &Move) {
    let ours = ethernet(HANDOVER_TYPE).with(Field::EthDst, plan.own_mac);
    let question = Question::Handover { has_guest: plan.has_guest };
    let actions = [Action::Meter(MESSAGES), question.send_up()];
    sink.flow(HANDOVER, USUAL, origin.clone(), ours.clone(), actions);
    match plan.way {
        Exit::Tunnel(tunnel) => {
            let source = if tunnel.vtep.is_ipv4() { Field::TunSrc } else { Field::TunIpv6Src };
            let heard = ours.with(Field::TunId, HANDOVER_VNI).with(source, tunnel.vtep);
            sink.flow(TUNNEL_KEY, USUAL, origin.clone(), heard, [HANDOVER.run()]);
        }
        Exit::Uplink(uplink) => {
            let tag = uplink.vlan.map_or(0, |id| vlan::PRESENT | id);
            let heard = ours.and(&from_port(uplink.patch)).with(Field::VlanVid, tag);
            let untag = uplink.vlan.map(|_| Action::PopVlan);
            let actions = Vec::from_iter(untag.into_iter().chain([HANDOVER.run()]));
            sink.flow(ENTRY, USUAL + 1, origin.clone(), heard, actions);
        }
        _ => {}
    }
}

/// A TCP connection can be recorded only with its true sequence numbers, which its next packet has.
/// Left to the firewall, that packet would be dropped or open the connection the wrong way round.
fn strays(sink: &mut Sink<'_>, origin: &Origin, seat: Seat, limit: u32) {
    let unknown = state(NEW, 0).masked(Field::CtMark, 0u32, JUDGED);
    for (direction, family) in DIRECTIONS.into_iter().flat_map(|it| FAMILIES.map(|of| (it, of))) {
        let segments =
            unfragmented(protocol(family, ip_proto::TCP)).masked(Field::TcpFlags, 0u16, SYN);
        let segments = segments.with(ZONE, seat.zone).subfield(has_strayed(direction), 0u8);
        for (priority, found) in [(90, unknown.clone()), (91, state(INVALID, 0))] {
            let actions = [Action::Meter(limit), Question::Stray(direction).send_up()];
            sink.flow(
                CONNECTION.of(direction),
                priority,
                origin.clone(),
                found.and(&segments),
                actions,
            );
        }
    }
}

fn meter(id: u32, band: Band) -> Definition {
    let mut meter = Meter::new(id, vec![band]);
    meter.counts_packets = true;
    Definition::Meter(meter)
}
