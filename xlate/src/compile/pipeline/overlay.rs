//! VXLAN overlays, all through one flow-based tunnel port.
//!
//! Split horizon costs no flow: a switch never outputs to the port that a frame came in on.

use std::net::IpAddr;

use flowsnap_engine::Name;
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, Match, OfPort};

use super::matches::{arp_request, ethernet, from_port, multicast, on_network};
use super::sink::{DROP, USUAL};
use super::{Sink, Stage, entry};
use crate::Origin;
use crate::compile::ids::Id;
use crate::compile::keys::{Exit, Tunnel};
use crate::compile::plan::Guest;

pub(super) fn fixed_flows(sink: &mut Sink<'_>) {
    sink.last(Stage::TunnelPeer, "the tunnel's source is no known host's vtep", DROP);
    sink.last(Stage::TunnelKey, "no network on this host has the tunnel's VNI", DROP);
    let flood = [Stage::Broadcast.run()];
    sink.last(Stage::ArpTarget, "it asks for no remote port's address", flood.clone());
    sink.last(Stage::ArpKind, "it is gratuitous ARP, which all must hear", flood);
}

/// What the tunnel port needs, whatever the networks and hosts.
pub(in crate::compile) fn tunnel(sink: &mut Sink<'_>, port: OfPort) {
    let fact = "it comes from another host";
    sink.fixed(Stage::Entry, USUAL, fact, from_port(port), [Stage::TunnelPeer.run()]);

    let flooded = multicast().and(&from_port(port));
    let fact = "another host floods it";
    sink.fixed(Stage::Destination, 40, fact, flooded, [Stage::Broadcast.run()]);
    let request = multicast().and(&arp_request());
    sink.fixed(Stage::Destination, 30, "it is an ARP request", request, [Stage::ArpTarget.run()]);

    // A request is gratuitous if it asks for its own source. Flows cannot compare two fields, so these
    // look for a bit on which they differ; that spares every remote address a second flow.
    for bit in (0..32).map(|index| 1u32 << index) {
        for source in [0, bit] {
            let arp = ethernet(eth_type::ARP);
            let differ = arp.masked(Field::ArpSpa, source, bit).masked(Field::ArpTpa, !source, bit);
            let fact = "only the host that has the address need hear it";
            sink.fixed(Stage::ArpKind, USUAL, fact, differ, [Action::output(port)]);
        }
    }
}

/// Hears host `name`.
pub(in crate::compile) fn peer(sink: &mut Sink<'_>, name: &Name, vtep: IpAddr) {
    let source = if vtep.is_ipv4() { Field::TunSrc } else { Field::TunIpv6Src };
    let (origin, from_peer) = (Origin::Host(name.clone()), Match::new().with(source, vtep));
    sink.flow(Stage::TunnelPeer, USUAL, origin, from_peer, [Stage::TunnelKey.run()]);
}

/// Puts what arrives with `vni` on its network.
pub(in crate::compile) fn key(sink: &mut Sink<'_>, name: &Name, network: Id, vni: Option<u32>) {
    if let Some(vni) = vni {
        let (origin, keyed) = (Origin::Network(name.clone()), Match::new().with(Field::TunId, vni));
        sink.flow(Stage::TunnelKey, USUAL, origin, keyed, entry::join(network));
    }
}

/// Aims ARP requests for a remote guest's addresses at its host.
pub(super) fn arp_requests(sink: &mut Sink<'_>, guest: &Guest<'_>) {
    let Exit::Tunnel(tunnel) = guest.exit else { return };
    for &address in guest.port.ips().iter().filter(|address| address.is_ipv4()) {
        let asked =
            on_network(guest.network).and(&ethernet(eth_type::ARP)).with(Field::ArpTpa, address);
        let [key, destination, _] = send(tunnel);
        let actions = [key, destination, Stage::ArpKind.run()];
        sink.flow(Stage::ArpTarget, USUAL, Origin::Port(guest.name.clone()), asked, actions);
    }
}

/// The actions that send a frame to another host.
pub(super) fn send(Tunnel { port, vni, vtep }: Tunnel) -> [Action; 3] {
    let destination = if vtep.is_ipv4() { Field::TunDst } else { Field::TunIpv6Dst };
    [Action::set(Field::TunId, vni), Action::set(destination, vtep), Action::output(port)]
}
