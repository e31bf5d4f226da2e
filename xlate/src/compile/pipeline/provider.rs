//! Provider networks: tags go on and come off at the patch port.

use flowsnap_engine::Name;
use flowsnap_flow::protocol::{eth_type, vlan};
use flowsnap_flow::{Action, Field};

use super::matches::from_port;
use super::sink::USUAL;
use super::{Sink, Stage, entry};
use crate::Origin;
use crate::compile::ids::Id;
use crate::compile::keys::Uplink;

/// Lets in the provider's frames that have the network's tag, or none if it has none.
pub(in crate::compile) fn entry(
    sink: &mut Sink<'_>,
    name: &Name,
    network: Id,
    uplink: Option<Uplink>,
) {
    let Some(Uplink { patch, vlan }) = uplink else { return };
    let tag = vlan.map_or(0, |id| vlan::PRESENT | id);
    let frames = from_port(patch).with(Field::VlanVid, tag);
    let actions: Vec<_> =
        vlan.map(|_| Action::PopVlan).into_iter().chain(entry::join(network)).collect();
    sink.flow(Stage::Entry, USUAL, Origin::Network(name.clone()), frames, actions);
}

/// The actions that send a frame to the provider, and leave it as it was.
pub(super) fn send(Uplink { patch, vlan }: Uplink) -> Vec<Action> {
    let output = Action::output(patch);
    let Some(id) = vlan else { return vec![output] };
    let tag = Action::set(Field::VlanVid, vlan::PRESENT | id);
    vec![Action::PushVlan(eth_type::VLAN), tag, output, Action::PopVlan]
}
