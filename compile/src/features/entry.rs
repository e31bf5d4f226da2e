//! The way in: which network a frame is on, and whether its sender is checked.

use flowsnap_flow::protocol::{eth_type, vlan};
use flowsnap_flow::{Action, Field, Flow, FlowKey, Match};

use super::controls::limits;
use super::dhcp;
use super::firewall::ZONE;
use super::hooks::HOOKS;
use super::port_security::{self, SOURCE};
use super::switching::DESTINATION;
use crate::incremental::Id;
use crate::pipeline::matches::{ethernet, from_port};
use crate::pipeline::{DROP, Feature, Guest, NoUnit, Seat, Sink, Stage, USUAL};
use crate::{Fingerprint, Origin};

pub(super) const NO_NETWORK: &str = "no network takes it";

/// Which network is the frame on?
pub(super) const ENTRY: Stage = Stage::named("entry").losing(NO_NETWORK);
/// Is it untagged, and does its sender have port security?
pub(super) const FRAME: Stage = Stage::named("frame").losing(port_security::LOSS);

/// The id of the network that the frame is on.
pub(crate) const NETWORK: Field = Field::Reg3;

#[derive(Debug, Clone, Default)]
pub(crate) struct Entry;

impl Feature for Entry {
    type Unit = NoUnit;

    const STAGES: &[Stage] = &[ENTRY, FRAME];
    const REGISTERS: &[Field] = &[NETWORK];

    fn fixed_flows(sink: &mut Sink<'_>) {
        sink.last(ENTRY, "no network takes this frame from this interface", DROP);

        // A tag beyond those that the switch parses shows as the Ethernet type.
        let tagged = Match::new().masked(Field::VlanTci, vlan::PRESENT, vlan::PRESENT);
        for tagged in [tagged, ethernet(eth_type::VLAN), ethernet(eth_type::SERVICE_VLAN)] {
            sink.fixed(FRAME, 20, "the frame has a VLAN tag", tagged, DROP);
        }
        // A guest on an internal port chooses its packets' marks. The tunnel's packet would inherit one,
        // and the host would route and filter by it.
        let unmarked = |next: Stage| [Action::set(Field::PktMark, 0u32), next.run()];
        let unchecked = Match::new().with(ZONE, 0u32);
        let fact = "the sender is not checked here";
        sink.fixed(FRAME, 10, fact, unchecked, unmarked(DESTINATION));
        sink.last(FRAME, "the sender has port security", unmarked(SOURCE));
    }

    /// Lets in what a local guest sends.
    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let Some(Seat { number, zone }) = guest.seat else { return };
        let checked = guest.is_tracked().then(|| Action::set(ZONE, zone));
        let marks = checked.into_iter().chain(dhcp::mark(guest)).chain(limits::on_sending(guest));
        let [joined, onward] = join(guest.network);
        let onward = if guest.has_egress_hooks { HOOKS.egress.run() } else { onward };
        let actions = Vec::from_iter(marks.chain([joined, onward]));
        let flow = Flow::new(FlowKey::new(ENTRY.table(), USUAL, from_port(number)), actions);
        let cookie = Fingerprint::of(guest.name, guest.port).cookie(number, zone);
        sink.wish(Origin::Port(guest.name.clone()), flow.with_cookie(cookie));
    }
}

pub(super) fn on_network(network: Id) -> Match {
    Match::new().with(NETWORK, network.get())
}

/// The actions that put a frame on `network`.
pub(super) fn join(network: Id) -> [Action; 2] {
    [Action::set(NETWORK, network.get()), FRAME.run()]
}
