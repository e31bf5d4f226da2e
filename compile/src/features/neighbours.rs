//! The MACs of next hops that are no ports. They are learned, and reach the snapshot as reports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_engine::{Family, Neighbour, NeighbourId, neighbours};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, Flow, MacAddr};

use super::entry::on_network;
use super::gateway::next_hops::ROUTED;
use crate::Origin;
use crate::notes::{note_asker, read_asker};
use crate::pipeline::matches::ip;
use crate::pipeline::{Change, Feature, Scope, Sink, Stage, USUAL};
use crate::question::address_register;

/// Which MAC has the next hop?
pub(crate) const NEIGHBOUR: Stage = Stage::named("neighbour").losing("its next hop is not known");

#[derive(Debug, Clone, Default)]
pub(crate) struct Neighbours;

impl Feature for Neighbours {
    type Unit = NeighbourId;

    const STAGES: &[Stage] = &[NEIGHBOUR];

    fn advance(
        &mut self,
        _: &Self,
        change: &Change<'_>,
        stale: &mut Vec<NeighbourId>,
    ) -> Option<()> {
        let (old, new) = (neighbours(change.before.snapshot), neighbours(change.after.snapshot));
        stale.extend(old.diff(new).map(|it| it.key.clone()));
        let (before, after) = (&change.before.local.networks, &change.after.local.networks);
        for name in change.networks.iter().filter_map(|&id| after.key(id).or(before.key(id))) {
            let from_its_first = new.range((name.clone(), Ipv4Addr::UNSPECIFIED.into())..);
            stale.extend(from_its_first.map(|(id, _)| id).take_while(|id| id.0 == *name).cloned());
        }
        Some(())
    }

    fn unit_flows(&self, id: &NeighbourId, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let (name, address) = id;
        let Neighbour { mac, asker } = *neighbours(scope.snapshot).get(id)?;
        let (network, family) = (scope.local.networks.id(name)?, Family::of(*address));
        let bound = on_network(network).and(&ip(family)).with(address_register(family), *address);
        let actions = [note_asker(network, asker), Action::set(Field::EthDst, mac), ROUTED.run()];
        sink.flow(NEIGHBOUR, USUAL, Origin::Network(name.clone()), bound, actions);
        Some(())
    }
}

/// The network's id, the address and the neighbour, if `flow` is one of those above.
pub(crate) fn read(flow: &Flow) -> Option<(u32, IpAddr, Neighbour)> {
    let (network, asker) = read_asker(flow)?;
    let value = |field| flow.key.matches.get(field).value;
    let address = match value(Field::EthType) as u16 {
        eth_type::IPV4 => Ipv4Addr::from(value(address_register(Family::Ipv4)) as u32).into(),
        _ => Ipv6Addr::from(value(address_register(Family::Ipv6))).into(),
    };
    let mac = flow.actions.iter().find_map(|action| match action {
        Action::SetField(set) if set.field() == Field::EthDst => Some(set.value() as u64),
        _ => None,
    })?;
    Some((network, address, Neighbour { mac: MacAddr::from_bits(mac), asker }))
}
