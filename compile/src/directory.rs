//! What answering a [`Question`] needs to know of a program.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_engine::{
    Family, Map, MilestoneId, Name, Neighbour, NeighbourId, Port, Snapshot, has_guest,
};
use flowsnap_flow::{Action, Field, Flow, Key, MacAddr, OfPort, TableId};

use crate::features::entry::NETWORK;
use crate::features::firewall::ZONE;
use crate::features::flooding::{BROADCAST, UNKNOWN};
use crate::features::migration::{HANDOVER, Move};
use crate::features::neighbours::{self, NEIGHBOUR};
use crate::features::provider;
use crate::features::switching::DESTINATION;
use crate::incremental::Id;
use crate::pipeline::{Compiled, Scope};
use crate::question::address_register;
use crate::{Announced, Question, outside_mac};

/// A view of a program that turns its numbers and registers into the configuration's terms, and back.
#[derive(Debug, Clone, Copy)]
pub struct Directory<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) compiled: &'a Compiled,
}

impl<'a> Directory<'a> {
    /// The table that has the flows of learned next hops.
    pub const NEIGHBOURS: TableId = NEIGHBOUR.table();

    /// The table that frames come to whose destination MAC no port has.
    pub const UNKNOWN_MACS: TableId = UNKNOWN.table();

    /// The table whose flows show where the moving guests are.
    pub const HANDOVERS: TableId = HANDOVER.table();

    /// Whether any flow may send a packet up.
    pub fn has_questions(self) -> bool {
        let features = &self.compiled.features;
        features.meters.are_needed
            || features.rejections.are_in_use()
            || !self.reporters().is_empty()
            || !self.moves().is_empty()
    }

    /// The moves that this host takes part in, by their ports.
    pub fn moves(self) -> &'a Map<Name, Arc<Move>> {
        &self.compiled.features.migration.moves
    }

    /// The milestone that `flow` shows one of those to have passed, and that move's other host.
    pub fn milestone_in(self, flow: &Flow) -> Option<(MilestoneId, Name)> {
        let mut moves = self.moves().iter();
        moves.find_map(|(port, it)| Some(((port.clone(), it.milestone_in(flow)?), it.peer.clone())))
    }

    fn guest_here(self, name: &Name) -> Option<(&'a Port, Scope<'a>)> {
        let port =
            self.snapshot.ports().get(name).filter(|it| has_guest(self.snapshot, name, it))?;
        Some((port, Scope { snapshot: self.snapshot, local: &self.compiled.local }))
    }

    /// The MAC of a guest that is here on a provider network, and the actions that send a frame there.
    pub fn guest_on_provider(self, name: &Name) -> Option<(MacAddr, Vec<Action>)> {
        let (port, scope) = self.guest_here(name)?;
        let uplink = scope.uplink(self.snapshot.networks().get(port.network()?)?)?;
        Some((port.mac()?, provider::send(uplink)))
    }

    /// The public address of a guest that is here.
    pub fn public_address_here(self, name: &Name) -> Option<Announced> {
        let (_, scope) = self.guest_here(name)?;
        let port = scope.public_port(name)?;
        let network = scope.local.networks.id(port.uplink.network())?.get();
        Some(Announced { network, address: port.public, mac: outside_mac(port.public) })
    }

    /// The local guests that have a lease, by their numbers.
    pub fn lessees(self) -> &'a Map<OfPort, Name> {
        &self.compiled.features.dhcp.lessees
    }

    /// The router of each network that has one.
    pub fn routers(self) -> &'a Map<Name, Name> {
        &self.compiled.features.dhcp.routers
    }

    /// The network with this id in flows.
    pub fn network(self, id: u32) -> Option<&'a Name> {
        self.compiled.local.networks.key(Id::new(id)?)
    }

    /// The network that `packet` is on.
    pub fn network_of(self, packet: &Key) -> Option<&'a Name> {
        self.network(packet.get(NETWORK) as u32)
    }

    /// The port that `packet` came in on.
    pub fn in_port(packet: &Key) -> OfPort {
        OfPort::new(packet.get(Field::InPort) as u16)
    }

    /// The conntrack zone that `packet` was last tracked in.
    pub fn zone(packet: &Key) -> u16 {
        packet.get(ZONE) as u16
    }

    /// The address that `packet`, which asks [`Question::NextHop`], waits for.
    pub fn next_hop(packet: &Key, family: Family) -> IpAddr {
        let bits = packet.get(address_register(family));
        match family {
            Family::Ipv4 => (bits as u32).to_be_bytes().into(),
            Family::Ipv6 => bits.to_be_bytes().into(),
        }
    }

    /// The actions that deliver a frame on `network` by its destination MAC, and its receiver's rules.
    pub fn switch_on(self, network: &Name) -> Option<Vec<Action>> {
        let id = self.compiled.local.networks.id(network)?;
        Some(vec![Action::set(NETWORK, id.get()), DESTINATION.run()])
    }

    /// The actions that flood a frame on `network`, even one that this host would answer.
    pub fn flood_on(self, network: &Name) -> Option<Vec<Action>> {
        let id = self.compiled.local.networks.id(network)?;
        Some(vec![Action::set(NETWORK, id.get()), BROADCAST.run()])
    }

    /// The actions that send a frame straight to the guest that `packet` came in from.
    pub fn back_to_guest(self, packet: &Key) -> Option<Vec<Action>> {
        let number = Self::in_port(packet);
        self.compiled.zones.contains_key(&number).then(|| vec![Action::output(number)])
    }

    /// The actions that send a frame straight to the provider that `packet` came in from.
    pub fn back_to_provider(self, packet: &Key) -> Option<Vec<Action>> {
        let scope = Scope { snapshot: self.snapshot, local: &self.compiled.local };
        let uplink = scope.uplink(self.snapshot.networks().get(self.network_of(packet)?)?)?;
        (uplink.patch == Self::in_port(packet)).then(|| provider::send(uplink))
    }

    /// The next hop that `flow` is for, if it is a learned one's on a network that is still here.
    pub fn neighbour_in(self, flow: &Flow) -> Option<(NeighbourId, Neighbour)> {
        let (network, address, neighbour) = neighbours::read(flow)?;
        Some(((self.network(network)?.clone(), address), neighbour))
    }

    /// Every MAC and address that next hops are asked from. It looks through all flows.
    pub fn askers(self) -> HashSet<(MacAddr, IpAddr)> {
        let table = self.snapshot.networks_bridge().and_then(|it| self.compiled.tables.get(it));
        let actions = table.into_iter().flat_map(|it| it.iter()).flat_map(|flow| &flow.actions);
        let asker = |action| match Question::asked_by(action)? {
            Question::NextHop(mac, address) => Some((mac, address)),
            _ => None,
        };
        actions.filter_map(asker).collect()
    }
}
