//! Reading a trace back in the configuration's terms: whose rules were asked, and which one decided.

use flowsnap_engine::{Direction, Verdict};
use flowsnap_flow::{Action, Field, FlowKey, Key, Match, OfPort};

use super::USUAL;
use super::matches::{DIRECTIONS, multicast};
use crate::features::entry::NETWORK;
use crate::features::flooding::{AUDIENCE, CHUNK};
use crate::features::hooks::ONE_PORT;
use crate::features::outcome::{self, ALLOW, AUDIT, having};
use crate::features::port_security::PORT;
use crate::features::rules::{PROFILE, RULES};
use crate::{FlowTable, Origin};
use flowsnap_xlate::StepKind;

/// What one look at the rules decided.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling<'a> {
    /// Which rules were asked.
    pub direction: Direction,
    /// Whose they are: one port's, or in a flood those of any number of ports with the same groups.
    pub ports: Vec<OfPort>,
    /// Their answer. A rule that rejects has denied.
    pub verdict: Verdict,
    /// The deciding rule, or else the fixed flow that decided.
    pub origin: &'a Origin,
}

impl<'a> Ruling<'a> {
    /// What `step` decided, if it is a visit to the rules of `flows`, the networks' bridge's.
    pub fn of(flows: &'a FlowTable, step: &StepKind) -> Option<Self> {
        let StepKind::Visit { table, packet, flow: Some(flow), conjunction, clauses, .. } = step
        else {
            return None;
        };
        let direction = DIRECTIONS.into_iter().find(|&it| RULES.of(it).table() == *table)?;
        // An audit rule decides nothing, and has the rules asked again.
        let outcome = outcome::set_by(flow).filter(|outcome| outcome & AUDIT == 0)?;
        let origin = match (*conjunction, flows.origins(&flow.key).next()?) {
            (None, origin) | (_, origin @ Origin::Rule { .. }) => origin,
            (Some(id), _) => {
                let mut origins =
                    clauses.iter().flat_map(|flow| flows.clause_origins(&flow.key, id));
                origins.find(|origin| matches!(origin, Origin::Rule { .. }))?
            }
        };
        let ports = match direction {
            Direction::Ingress
                if multicast().matches(packet) && packet.get(CHUNK) != ONE_PORT.into() =>
            {
                Self::audience(flows, packet)
            }
            _ => vec![port_in(packet, PORT)],
        };
        let verdict = if outcome & ALLOW != 0 { Verdict::Allow } else { Verdict::Deny };
        Some(Self { direction, ports, verdict, origin })
    }

    /// The ports to which a flood is offering `packet`.
    fn audience(flows: &FlowTable, packet: &Key) -> Vec<OfPort> {
        let copy = |matches: Match, register| matches.with(register, packet.get(register));
        let admitted = [NETWORK, CHUNK, PROFILE].into_iter().fold(having(ALLOW, 0), copy);
        let flow = flows.get(&FlowKey::new(AUDIENCE.table(), USUAL, admitted));
        let sender = port_in(packet, Field::InPort);
        let receiver = |action: &Action| match *action {
            Action::Output(port) if port != sender => Some(port),
            _ => None,
        };
        flow.iter().flat_map(|flow| &flow.actions).filter_map(receiver).collect()
    }
}

fn port_in(packet: &Key, field: Field) -> OfPort {
    OfPort::new(packet.get(field) as u16)
}
