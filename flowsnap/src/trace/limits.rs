//! The limits that a packet meets, in words.

use flowsnap_compile::{Compile, definitions, limited_by};
use flowsnap_flow::{Action, Definition, Flow, Need};

use super::Tracer;

impl Tracer {
    /// Completes the summary of a visit to `flow` of the networks' bridge, if that meters a port.
    pub(super) fn rate_limit(&self, flow: &Flow) -> Option<String> {
        let actions = flow.actions.first().map(Action::nested).filter(|it| !it.is_empty());
        let [Action::Meter(id), ..] = *actions.unwrap_or(&flow.actions) else { return None };
        let program = self.program().filter(|_| limited_by(id).is_some())?;
        let table = program.tables().get(program.snapshot().networks_bridge()?)?;
        let Definition::Meter(meter) = &definitions(table).get(&Need::Meter(id))?.0 else {
            return None;
        };
        let unit = if meter.counts_packets { "packets/s" } else { "kbit/s" };
        Some(format!(", at most {} {unit}", meter.bands.first()?.rate))
    }

    /// Completes the name of a conntrack zone, if that has a limit.
    pub(super) fn zone_limit(&self, zone: u16) -> Option<String> {
        let port = self.program()?.directory().limited().values().find(|port| port.zone == zone)?;
        Some(format!(" of at most {} connections", port.limits.connections()?))
    }
}
