//! Each port's drops, by cause.
//!
//! A drop visits a flow that does nothing, and whose key has only the port's number and the cause. So
//! no change to the port or its rules resets the count, and a packet that passes pays nothing. The
//! switch counts what a port sends and receives by itself.

use flowsnap_engine::Direction;
use flowsnap_flow::{Action, Match, OfPort, Subfield};

use super::reports;
use crate::Origin;
use crate::features::port_security::PORT;
use crate::pipeline::matches::{DIRECTIONS, from_port};
use crate::pipeline::{DROP, Feature, Guest, NoUnit, Sink, Stage, USUAL};

/// Whose drop is it, and of what kind?
pub(crate) const DROPPED: Stage = Stage::named("dropped");

/// A [`Cause`], above the port's number.
const CAUSE: Subfield = Subfield::new(PORT, 16, 16);

/// Why a packet of a port was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Port security.
    Spoofed = 1,
    /// Its egress rules.
    EgressRules,
    /// Its ingress rules.
    IngressRules,
    /// One of its limits.
    Limits,
}

impl Cause {
    fn of_rules(direction: Direction) -> Self {
        match direction {
            Direction::Egress => Self::EgressRules,
            Direction::Ingress => Self::IngressRules,
        }
    }

    fn tag(self, port: OfPort) -> u32 {
        (self as u32) << 16 | u32::from(port.get())
    }

    /// The drops that the flow with this tag counts, and whose they are.
    pub fn of_tag(tag: u32) -> Option<(OfPort, Self)> {
        let port = OfPort::new(tag as u16);
        let all = [Self::Spoofed, Self::EgressRules, Self::IngressRules, Self::Limits];
        all.into_iter().find(|cause| cause.tag(port) == tag).map(|cause| (port, cause))
    }

    pub(super) fn count(self) -> [Action; 2] {
        [Action::load(CAUSE, self as u16), DROPPED.run()]
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Counters;

impl Feature for Counters {
    type Unit = NoUnit;

    const STAGES: &[Stage] = &[DROPPED];

    fn fixed_flows(sink: &mut Sink<'_>) {
        sink.fixed_aside(DROPPED, 0, "no port counts it", Match::new(), DROP);
    }

    /// A port without port security has them too, so that turning that off and on loses no count.
    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let Some(number) = guest.seat.map(|seat| seat.number) else { return };
        let mut add = |cause: Cause, actions: Option<Action>| {
            let tag = cause.tag(number);
            // A forger's port has not been looked up.
            let packets = match cause {
                Cause::Spoofed => from_port(number).subfield(CAUSE, cause as u16),
                _ => Match::new().with(PORT, tag),
            };
            let origin = Origin::Port(guest.name.clone());
            sink.aside((DROPPED, USUAL), (origin, tag), packets, actions.as_slice());
        };
        add(Cause::Spoofed, None);
        for direction in DIRECTIONS {
            let log = guest.port.log_denied().then(|| reports::LOG_STAGE.of(direction).run());
            add(Cause::of_rules(direction), log);
        }
        if guest.port.limits().connections().is_some() {
            add(Cause::Limits, None);
        }
    }
}

/// The actions that count a packet that port security drops.
pub(crate) fn count_spoofed() -> [Action; 2] {
    Cause::Spoofed.count()
}

/// The actions that count a packet that the rules drop.
pub(crate) fn count_denied(direction: Direction) -> [Action; 2] {
    Cause::of_rules(direction).count()
}
