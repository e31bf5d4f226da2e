//! VXLAN overlays, all through one flow-based tunnel port.
//!
//! Split horizon costs no flow: a switch never outputs to the port that a frame came in on.

use std::net::IpAddr;

use flowsnap_engine::Name;
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, Match, OfPort};

use super::entry::{self, ENTRY, NO_NETWORK, on_network};
use super::flooding::BROADCAST;
use super::switching::DESTINATION;
use crate::Origin;
use crate::incremental::Id;
use crate::pipeline::matches::{arp_request, ethernet, from_port, multicast};
use crate::pipeline::{Change, DROP, Exit, Feature, Guest, Scope, Sink, Stage, Tunnel, USUAL};

/// Does the frame come from a known host?
const TUNNEL_PEER: Stage = Stage::named("tunnel peer").losing(NO_NETWORK);
/// Which network has its VNI?
pub(super) const TUNNEL_KEY: Stage = Stage::named("tunnel key").losing(NO_NETWORK);
/// Does it ask for the address of a port on another host?
pub(super) const ARP_TARGET: Stage = Stage::named("ARP target");
/// Is it a question rather than an announcement?
const ARP_KIND: Stage = Stage::named("ARP kind");

#[derive(Debug, Clone, Default)]
pub(crate) struct Overlay;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    TunnelPort,
    /// Hears this host.
    Peer(Name),
    /// Puts what arrives with this network's VNI on it.
    Key(Id),
}

impl Feature for Overlay {
    type Unit = Unit;

    const STAGES: &[Stage] = &[TUNNEL_PEER, TUNNEL_KEY, ARP_TARGET, ARP_KIND];

    fn fixed_flows(sink: &mut Sink<'_>) {
        sink.last(TUNNEL_PEER, "the tunnel's source is no known host's vtep", DROP);
        sink.last(TUNNEL_KEY, "no network on this host has the tunnel's VNI", DROP);
        let flood = [BROADCAST.run()];
        sink.last(ARP_TARGET, "it asks for no remote port's address", flood.clone());
        sink.last(ARP_KIND, "it is gratuitous ARP, which all must hear", flood);
    }

    /// Aims ARP requests for a remote guest's addresses at its host. One that is moving may be on
    /// either of two, which a flood reaches.
    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let (Exit::Tunnel(tunnel), None) = (guest.exit, guest.twin) else { return };
        for &address in guest.port.ips().iter().filter(|address| address.is_ipv4()) {
            let asked = on_network(guest.network)
                .and(&ethernet(eth_type::ARP))
                .with(Field::ArpTpa, address);
            let [key, destination, _] = send(tunnel);
            let actions = [key, destination, ARP_KIND.run()];
            sink.flow(ARP_TARGET, USUAL, Origin::Port(guest.name.clone()), asked, actions);
        }
    }

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        if change.before.tunnel_port() != change.after.tunnel_port() {
            stale.push(Unit::TunnelPort);
            stale.extend(new.hosts().keys().cloned().map(Unit::Peer));
        }
        stale.extend(old.hosts().diff(new.hosts()).map(|host| Unit::Peer(host.key.clone())));
        stale.extend(change.networks.iter().copied().map(Unit::Key));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match unit {
            Unit::TunnelPort => tunnel(sink, scope.tunnel_port()?),
            Unit::Peer(name) => {
                let is_peer = scope.tunnel_port().is_some() && scope.snapshot.host() != Some(name);
                let vtep = scope.snapshot.hosts().get(name)?.vtep().filter(|_| is_peer)?;
                let source = if vtep.is_ipv4() { Field::TunSrc } else { Field::TunIpv6Src };
                let (origin, heard) = (Origin::Host(name.clone()), Match::new().with(source, vtep));
                sink.flow(TUNNEL_PEER, USUAL, origin, heard, [TUNNEL_KEY.run()]);
            }
            &Unit::Key(id) => {
                let (name, network) = scope.network(id)?;
                let keyed = Match::new().with(Field::TunId, network.vni()?);
                sink.flow(TUNNEL_KEY, USUAL, Origin::Network(name.clone()), keyed, entry::join(id));
            }
        }
        Some(())
    }
}

/// What the tunnel port needs, whatever the networks and hosts.
fn tunnel(sink: &mut Sink<'_>, port: OfPort) {
    let fact = "it comes from another host";
    sink.fixed(ENTRY, USUAL, fact, from_port(port), [TUNNEL_PEER.run()]);

    let flooded = multicast().and(&from_port(port));
    let fact = "another host floods it";
    sink.fixed(DESTINATION, 40, fact, flooded, [BROADCAST.run()]);
    let request = multicast().and(&arp_request());
    sink.fixed(DESTINATION, 30, "it is an ARP request", request, [ARP_TARGET.run()]);

    for question in arp_questions() {
        let fact = "only the host that has the address need hear it";
        sink.fixed(ARP_KIND, USUAL, fact, question, [Action::output(port)]);
    }
}

/// ARP that is not gratuitous, which is to ask for one's own address. Flows cannot compare two fields,
/// so these look for a bit on which they differ; that spares every address a second flow.
pub(super) fn arp_questions() -> impl Iterator<Item = Match> {
    let sources = (0..32).map(|index| 1u32 << index).flat_map(|bit| [(0, bit), (bit, bit)]);
    sources.map(|(source, bit)| {
        let arp = ethernet(eth_type::ARP);
        arp.masked(Field::ArpSpa, source, bit).masked(Field::ArpTpa, !source, bit)
    })
}

/// The action that chooses the host for the next output to the tunnel port.
pub(super) fn aim(vtep: IpAddr) -> Action {
    Action::set(if vtep.is_ipv4() { Field::TunDst } else { Field::TunIpv6Dst }, vtep)
}

/// The actions that send a frame to another host.
pub(super) fn send(Tunnel { port, vni, vtep }: Tunnel) -> [Action; 3] {
    [Action::set(Field::TunId, vni), aim(vtep), Action::output(port)]
}
