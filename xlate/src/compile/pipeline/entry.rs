//! The way in: which network a frame is on, and whether its sender is checked.

use flowsnap_flow::protocol::{eth_type, vlan};
use flowsnap_flow::{Action, Field, Flow, FlowKey, Match};

use super::matches::{ethernet, from_port};
use super::registers::{NETWORK, ZONE};
use super::sink::{DROP, USUAL};
use super::{Sink, Stage};
use crate::compile::ids::Id;
use crate::compile::plan::{Guest, Seat};
use crate::{Fingerprint, Origin};

pub(super) fn fixed_flows(sink: &mut Sink<'_>) {
    sink.last(Stage::Entry, "no network takes this frame from this interface", DROP);

    // A tag beyond those that the switch parses shows as the Ethernet type.
    let tagged = Match::new().masked(Field::VlanTci, vlan::PRESENT, vlan::PRESENT);
    for tagged in [tagged, ethernet(eth_type::VLAN), ethernet(eth_type::SERVICE_VLAN)] {
        sink.fixed(Stage::Frame, 20, "the frame has a VLAN tag", tagged, DROP);
    }
    // A guest on an internal port chooses its packets' marks. The tunnel's packet would inherit one,
    // and the host would route and filter by it.
    let unmarked = |next: Stage| [Action::set(Field::PktMark, 0u32), next.run()];
    let unchecked = Match::new().with(ZONE, 0u32);
    let fact = "the sender is not checked here";
    sink.fixed(Stage::Frame, 10, fact, unchecked, unmarked(Stage::Destination));
    sink.last(Stage::Frame, "the sender has port security", unmarked(Stage::Source));
}

/// Lets in what a local guest sends.
pub(super) fn guest(sink: &mut Sink<'_>, guest: &Guest<'_>) {
    let Some(Seat { number, zone }) = guest.seat else { return };
    let checked = guest.profile.map(|_| Action::set(ZONE, zone));
    let actions = Vec::from_iter(checked.into_iter().chain(join(guest.network)));
    let flow = Flow::new(FlowKey::new(Stage::Entry.table(), USUAL, from_port(number)), actions);
    let cookie = Fingerprint::of(guest.name, guest.port).cookie(number, zone);
    sink.wish(Origin::Port(guest.name.clone()), flow.with_cookie(cookie));
}

/// The actions that put a frame on `network`.
pub(super) fn join(network: Id) -> [Action; 2] {
    [Action::set(NETWORK, network.get()), Stage::Frame.run()]
}
