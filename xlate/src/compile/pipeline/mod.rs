//! The flows of the networks' bridge: one module for each step of a frame's way.
//!
//! `docs/pipeline.md` has the diagram. Tables are joined by resubmits, and each ends in a flow that
//! matches everything.

mod entry;
mod exemptions;
mod firewall;
pub(super) mod flooding;
mod matches;
pub(super) mod overlay;
mod port_security;
pub(super) mod provider;
mod registers;
pub(super) mod rules;
mod ruling;
mod sink;
mod stage;
pub(super) mod switching;

use flowsnap_engine::Direction;
use flowsnap_flow::{Action, OfPort};

pub use firewall::assume_admitted;
pub use ruling::Ruling;
pub(super) use sink::Sink;
pub use stage::Stage;

use super::plan::Guest;

/// What the networks' bridge has even when it is empty.
pub(super) fn fixed_flows(sink: &mut Sink<'_>) {
    entry::fixed_flows(sink);
    port_security::fixed_flows(sink);
    for direction in [Direction::Egress, Direction::Ingress] {
        firewall::fixed_flows(sink, direction);
        exemptions::fixed_flows(sink, direction);
        rules::fixed_flows(sink, direction);
    }
    switching::fixed_flows(sink);
    flooding::fixed_flows(sink);
    overlay::fixed_flows(sink);
}

/// The flows that a guest has for itself alone.
pub(super) fn guest(sink: &mut Sink<'_>, guest: &Guest<'_>) {
    entry::guest(sink, guest);
    port_security::sources(sink, guest);
    overlay::arp_requests(sink, guest);
}

/// All that a bridge in mode `learning` has.
pub(super) fn learning_switch(sink: &mut Sink<'_>) {
    sink.last(Stage::Entry, "the bridge is a learning switch", [Action::output(OfPort::NORMAL)]);
}
