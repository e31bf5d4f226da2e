//! Provider networks: tags go on and come off at the patch port.

use flowsnap_flow::protocol::{eth_type, vlan};
use flowsnap_flow::{Action, Field};

use super::entry::{self, ENTRY};
use crate::Origin;
use crate::incremental::Id;
use crate::pipeline::matches::from_port;
use crate::pipeline::{Change, Feature, Scope, Sink, USUAL, Uplink};

#[derive(Debug, Clone, Default)]
pub(crate) struct Provider;

impl Feature for Provider {
    /// A network.
    type Unit = Id;

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Id>) -> Option<()> {
        stale.extend(&change.networks);
        Some(())
    }

    /// Lets in the provider's frames that have the network's tag, or none if it has none.
    fn unit_flows(&self, &network: &Id, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let (name, keys) = scope.network(network)?;
        let Uplink { patch, vlan } = scope.uplink(keys)?;
        let tag = vlan.map_or(0, |id| vlan::PRESENT | id);
        let frames = from_port(patch).with(Field::VlanVid, tag);
        let actions: Vec<_> =
            vlan.map(|_| Action::PopVlan).into_iter().chain(entry::join(network)).collect();
        sink.flow(ENTRY, USUAL, Origin::Network(name.clone()), frames, actions);
        Some(())
    }
}

/// The actions that send a frame to the provider, and leave it as it was.
pub(crate) fn send(Uplink { patch, vlan }: Uplink) -> Vec<Action> {
    let output = Action::output(patch);
    let Some(id) = vlan else { return vec![output] };
    let tag = Action::set(Field::VlanVid, vlan::PRESENT | id);
    vec![Action::PushVlan(eth_type::VLAN), tag, output, Action::PopVlan]
}
