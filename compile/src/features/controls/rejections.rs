//! Rules that reject: a copy of the packet goes up to be answered, and the packet is then denied.
//!
//! The copy passes a meter of the port whose rule it is, whoever sent the packet.

use flowsnap_flow::{Band, Match, OfPort};

use super::{Purpose, Subjects, at_port, packet_meter};
use crate::features::firewall::{STATELESS_VERDICT, VERDICT};
use crate::features::outcome::{Effect, REJECT, clear, having, telling};
use crate::pipeline::matches::DIRECTIONS;
use crate::pipeline::{Change, DROP, Feature, Scope, Sink, Stage, USUAL};
use crate::{Origin, Question};

/// Whose rule has rejected it?
const REJECTION: Stage = Stage::named("rejection");

/// In packets.
const FOR_A_PORT: Band = Band::new(100, Some(50));

#[derive(Debug, Clone, Default)]
pub(crate) struct Rejections(Subjects);

impl Feature for Rejections {
    /// A port, or what all share.
    type Unit = Option<OfPort>;

    const STAGES: &[Stage] = &[REJECTION];

    fn advance(
        &mut self,
        before: &Self,
        change: &Change<'_>,
        stale: &mut Vec<Self::Unit>,
    ) -> Option<()> {
        self.0.follow(change, |rule| Effect::Reject.is_of(rule), |_| false);
        stale.extend(self.0.changes_since(&before.0));
        Some(())
    }

    fn unit_flows(&self, unit: &Self::Unit, _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let Some(number) = *unit else { return self.are_in_use().then(|| shared(sink)) };
        let origin = Origin::Port(self.0.ports.get(&number)?.clone());
        let meter = Purpose::Rejections.meter(number);
        sink.define(origin.clone(), packet_meter(meter, FOR_A_PORT));
        sink.aside(
            (REJECTION, USUAL),
            (origin, 0),
            at_port(number),
            [Question::Rejected.copy(meter)],
        );
        Some(())
    }
}

impl Rejections {
    pub(crate) fn are_in_use(&self) -> bool {
        !self.0.ports.is_empty()
    }
}

fn shared(sink: &mut Sink<'_>) {
    for direction in DIRECTIONS {
        for verdict in [VERDICT.of(direction), STATELESS_VERDICT.of(direction)] {
            let answer = telling(direction, &[REJECTION.run()]);
            let actions = [answer, vec![clear(REJECT), verdict.run()]].concat();
            sink.fixed(verdict, 55, "its rule rejects it", having(REJECT, 0), actions);
        }
    }
    sink.fixed_aside(REJECTION, 0, "the port rejects nothing", Match::new(), DROP);
}
