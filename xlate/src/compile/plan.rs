//! The ids and indexes that flows are derived from, beside the snapshot itself.
//!
//! A plan holds only what concerns this host: the networks that have a port here, the profiles of
//! those ports, and the conjunctions that their rules need.

use flowsnap_engine::{DeviceId, Name, Network, Port, Snapshot};
use flowsnap_flow::{MacAddr, OfPort};

use super::ids::{Id, Ids};
use super::keys::{
    Addresses, Audience, Chunk, Conjunction, Exit, Flood, FloodTarget, Profile, Tunnel, Uplink,
};
use super::tally::Tally;
use crate::flow_table::Sign;

#[derive(Debug, Clone, Default)]
pub(super) struct Plan {
    pub(super) networks: Ids<Name>,
    pub(super) profiles: Ids<Profile>,
    pub(super) conjunctions: Ids<Conjunction>,
    pub(super) profiles_by_group: Tally<Name, Id>,
    pub(super) conjunctions_by_addresses: Tally<Addresses, Id>,
    pub(super) ways: Ways,
}

/// Where frames go.
#[derive(Debug, Clone, Default)]
pub(super) struct Ways {
    /// By network and destination MAC.
    pub(super) stations: Tally<(Id, MacAddr), Exit>,
    /// By network and kind of flood.
    pub(super) floods: Tally<(Id, Flood), FloodTarget>,
    /// The profiles of the audiences, by network and chunk.
    pub(super) chunks: Tally<(Id, Chunk), Option<Id>>,
    pub(super) audiences: Tally<Audience, OfPort>,
}

impl Ways {
    /// Puts in, or takes out, the ways to `guest`.
    pub(super) fn count(&mut self, sign: Sign, guest: &Guest<'_>) {
        let network = guest.network;
        for mac in guest.macs() {
            self.stations.count(sign, (network, mac), guest.exit);
        }
        let target = match (guest.seat, guest.exit) {
            (None, Exit::Tunnel(tunnel)) => FloodTarget::Host(tunnel),
            (None, _) => return,
            (Some(Seat { number, .. }), _) => {
                let (chunk, profile) = (Chunk::of(number), guest.profile);
                self.audiences.count(sign, Audience { network, chunk, profile }, number);
                self.chunks.count(sign, (network, chunk), profile);
                FloodTarget::Chunk(chunk)
            }
        };
        self.floods.count(sign, (network, Flood::Broadcast), target);
        if !guest.port.port_security() {
            self.floods.count(sign, (network, Flood::Unknown), target);
        }
    }
}

/// A port, on this host or another, of a network that this host has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Guest<'a> {
    pub(super) name: &'a Name,
    pub(super) port: &'a Port,
    pub(super) network: Id,
    /// Set if it is here and attached.
    pub(super) seat: Option<Seat>,
    /// Its profile, if it is here and has port security.
    pub(super) profile: Option<Id>,
    pub(super) exit: Exit,
}

/// What a guest has on the switch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) number: OfPort,
    pub(super) zone: u16,
}

impl Seat {
    pub(super) fn of(device: &DeviceId, snapshot: &Snapshot) -> Option<Self> {
        let link = snapshot.links().get(device)?;
        Some(Self { number: link.number()?, zone: link.zone? })
    }
}

impl<'a> Guest<'a> {
    /// The port `name`, if it concerns this host. Reads only the plan's ids.
    pub(super) fn of(name: &'a Name, snapshot: &'a Snapshot, plan: &Plan) -> Option<Self> {
        let port = snapshot.ports().get(name)?;
        let network_name = port.network()?;
        let network = plan.networks.id(network_name)?;
        if !snapshot.is_local(port) {
            let exit = Scope { snapshot, plan }
                .exit_to_remote(port, snapshot.networks().get(network_name)?);
            return Some(Self { name, port, network, seat: None, profile: None, exit });
        }
        let seat = Seat::of(&DeviceId::Port(name.clone()), snapshot);
        let profile = match Profile::of(port) {
            Some(profile) => Some(plan.profiles.id(&profile)?),
            None => None,
        };
        let exit = match (seat, profile) {
            (None, _) => Exit::Nowhere,
            (Some(Seat { number, .. }), None) => Exit::Open(number),
            (Some(Seat { zone, .. }), Some(_)) => Exit::Secured { zone },
        };
        Some(Self { name, port, network, seat, profile, exit })
    }

    /// The MACs that it sends from and receives at. One may come more than once.
    pub(super) fn macs(&self) -> impl Iterator<Item = MacAddr> {
        self.port.mac().into_iter().chain(self.port.address_pairs().iter().map(|pair| pair.mac()))
    }
}

/// A snapshot with its plan: all that a unit's flows may depend on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) plan: &'a Plan,
}

impl Scope<'_> {
    /// The number of the one port that serves every overlay.
    pub(super) fn tunnel_port(self) -> Option<OfPort> {
        self.snapshot.number(&DeviceId::Tunnel)
    }

    pub(super) fn uplink(self, network: &Network) -> Option<Uplink> {
        let provider = network.provider()?;
        let patch = self.snapshot.number(&DeviceId::PatchTo(provider.bridge().clone()))?;
        Some(Uplink { patch, vlan: provider.vlan() })
    }

    fn exit_to_remote(self, port: &Port, network: &Network) -> Exit {
        let tunnel = || {
            let vtep = self.snapshot.hosts().get(port.host()?)?.vtep()?;
            Some(Tunnel { port: self.tunnel_port()?, vni: network.vni()?, vtep })
        };
        let uplink = || self.uplink(network).map(Exit::Uplink);
        tunnel().map(Exit::Tunnel).or_else(uplink).unwrap_or(Exit::Nowhere)
    }
}
