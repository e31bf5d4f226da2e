//! Limits on what reaches flowsnap, or the switch's slow path.
//!
//! Each guest that has a gateway or a subnet has a meter of its own, so one that floods starves only
//! itself. All else shares one: tunnels, providers, and packets whose ingress port was cleared.

use flowsnap_flow::{Action, Band, Definition, Meter, OfPort};

use crate::Origin;
use crate::incremental::Sign;
use crate::pipeline::matches::from_port;
use crate::pipeline::{Change, Feature, Guest, Scope, Sink, Stage, USUAL};

/// Has its sender asked too much of flowsnap?
pub(crate) const METER: Stage = Stage::named("meter");

/// A guest's meter has its port's number, and this is none.
const SHARED: u32 = OfPort::MAX.get() as u32 + 1;

/// In packets. A burst stays below the hundred that the switch queues for a controller.
const FOR_A_GUEST: Band = Band::new(100, Some(50));
const FOR_THE_REST: Band = Band::new(1000, Some(200));

#[derive(Debug, Clone, Default)]
pub(crate) struct Meters {
    guests: usize,
    /// Whether any flow may send a packet up.
    pub(crate) are_needed: bool,
}

impl Feature for Meters {
    /// The shared meter.
    type Unit = ();

    const STAGES: &[Stage] = &[METER];

    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let Some(number) = metered_port(guest) else { return };
        let (origin, id) = (Origin::Port(guest.name.clone()), number.get().into());
        sink.define(origin.clone(), meter(id, FOR_A_GUEST));
        sink.flow(METER, USUAL, origin, from_port(number), [Action::Meter(id)]);
    }

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<()>) -> Option<()> {
        for (sign, _) in change.guests().filter(|(_, guest)| metered_port(guest).is_some()) {
            self.guests = if sign == Sign::Plus { self.guests + 1 } else { self.guests - 1 };
        }
        self.are_needed = self.guests > 0 || change.after.local.topology.is_in_use();
        stale.extend((self.are_needed != before.are_needed).then_some(()));
        Some(())
    }

    fn unit_flows(&self, (): &(), _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        const FACT: &str = "it comes from no guest of this host";
        self.are_needed.then(|| {
            sink.define(Origin::Pipeline(FACT), meter(SHARED, FOR_THE_REST));
            sink.last(METER, FACT, [Action::Meter(SHARED)]);
        })
    }
}

fn metered_port(guest: &Guest<'_>) -> Option<OfPort> {
    guest
        .seat
        .filter(|_| guest.has_gateway() || !guest.keys.subnets().is_empty())
        .map(|seat| seat.number)
}

fn meter(id: u32, band: Band) -> Definition {
    let mut meter = Meter::new(id, vec![band]);
    meter.counts_packets = true;
    Definition::Meter(meter)
}
