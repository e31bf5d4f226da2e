//! How packets leave one host's switch, and come into another's.

use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_compile::{CONTROLLER_ID, Compile, Directory, Question};
use flowsnap_engine::DeviceId;
use flowsnap_flow::protocol::{eth_type, tun_flags, vlan};
use flowsnap_flow::{Field, Key, OfPort};
use flowsnap_xlate::{
    BridgeId, DatapathAction, DatapathParts, Pass, PortId, PortKind, Start, StepKind, Tracking,
    TunnelHeader, Upcall, packet_out,
};

use super::fleet::Site;
use crate::trace::{Connections, Explanation};
use crate::{Family, MacAddr, Name, Packet};

/// The MAC of every machine that the configuration does not describe.
pub(super) const STRANGERS_MAC: MacAddr = MacAddr::from_bits(0x0eff_ff00_0000);

/// What a frame keeps from one switch to the next.
const HEADERS: Key = {
    use Field::{EthDst, EthSrc, EthType, IpProto, IpTtl, TcpDst, TcpFlags, TcpSrc};
    use Field::{Ipv4Dst, Ipv4Src, Ipv6Dst, Ipv6Src};
    Key::mask_of(&[
        EthSrc, EthDst, EthType, Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, IpProto, IpTtl, TcpSrc,
        TcpDst, TcpFlags,
    ])
};

/// A place at the edge of a switch.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Port {
        port: PortId,
        vlan: u16,
    },
    /// From the host with this endpoint.
    Tunnel(IpAddr, TunnelHeader),
    /// Past all ports, as for a frame that flowsnap itself sends.
    Network(Name),
}

#[derive(Debug, Clone)]
pub(super) struct Door {
    pub(super) site: Arc<Site>,
    pub(super) place: Place,
}

/// Where a copy of a packet goes.
pub(super) enum Exit {
    Port {
        port: PortId,
        vlan: u16,
    },
    Tunnel(PortId, TunnelHeader),
    /// Up to flowsnap, to wait for the MAC of this next hop on this network.
    NextHop(Name, IpAddr),
    /// To [`STRANGERS_MAC`] on this network.
    Stranger(Name),
}

impl Door {
    /// Traces a packet that comes in here, unless the switch has no such place.
    pub(super) fn trace(&self, headers: &Key, known: &mut Connections) -> Option<Explanation<'_>> {
        let (site, headers) = (&*self.site, headers.clone());
        let packet = match &self.place {
            &Place::Port { port, vlan } => {
                let tpid = if vlan == 0 { 0 } else { eth_type::VLAN };
                Packet::new(port, headers.with(Field::VlanTci, vlan).with(Field::VlanTpid, tpid))
            }
            Place::Tunnel(source, header) => {
                Packet::new(site.port(&DeviceId::Tunnel)?, tunnelled(headers, *source, header))
            }
            Place::Network(network) => {
                let bridge = site.bridge()?;
                let start = packet_out(bridge, site.directory()?.switch_on(network)?);
                let packet = Packet::new(PortId::new(bridge, OfPort::CONTROLLER), headers);
                return Some(site.tracer.trace_tracked(Start::Resume(&start), &packet, known));
            }
        };
        Some(site.tracer.trace_tracked(packet.bridge.into(), &packet, known))
    }
}

impl Site {
    fn bridge(&self) -> Option<BridgeId> {
        self.snapshot.networks_bridge().map(|name| BridgeId::of(name))
    }

    fn directory(&self) -> Option<Directory<'_>> {
        self.tracer.program().map(Compile::directory)
    }

    pub(super) fn port(&self, device: &DeviceId) -> Option<PortId> {
        Some(PortId::new(self.bridge()?, self.snapshot.number(device)?))
    }

    /// The provider bridge by which a frame that leaves by `port` gets to other hosts.
    pub(super) fn provider_at(&self, port: PortId) -> Option<&Name> {
        self.snapshot.bridges().keys().find(|&bridge| {
            let patch = self.port(&DeviceId::PatchTo(bridge.clone()));
            let is_on_it = port.bridge == BridgeId::of(bridge) && port.number != OfPort::LOCAL;
            patch.is_some_and(|patch| patch == port || is_on_it)
        })
    }

    /// The ways in from the provider behind `bridge`, for frames with the first of `tags`. The
    /// bridge's own ports may put that on, so they are tried with the others too.
    pub(super) fn provider_doors(self: &Arc<Self>, bridge: &Name, tags: &[u16]) -> Vec<Door> {
        let door =
            |port, &vlan: &u16| Door { site: Arc::clone(self), place: Place::Port { port, vlan } };
        let Some(own) =
            self.tracer.datapath().bridge(BridgeId::of(bridge)).filter(|it| !it.is_external())
        else {
            let patch = self.port(&DeviceId::PatchTo(bridge.clone()));
            return Vec::from_iter(patch.zip(tags.first()).map(|(patch, tag)| door(patch, tag)));
        };
        let ports = own.ports().filter(|port| !matches!(port.kind(), PortKind::Patch { .. }));
        let ports = ports.map(|port| PortId::new(own.id(), port.number()));
        let ports = ports.filter(|port| port.number != OfPort::LOCAL);
        ports.flat_map(|port| tags.iter().map(move |tag| door(port, tag))).collect()
    }

    /// Each copy that `explanation` sends on, with its headers.
    pub(super) fn exits(
        &self,
        explanation: &Explanation<'_>,
        known: &mut Connections,
    ) -> Vec<(Exit, Key)> {
        let for_a_stranger = |step: &StepKind| {
            let StepKind::Visit { bridge, table, packet, .. } = step else { return None };
            let is_unknown = Some(*bridge) == self.bridge() && *table == Directory::UNKNOWN_MACS;
            let network = self.directory()?.network_of(packet).filter(|_| is_unknown)?;
            (packet.get(Field::EthDst) == STRANGERS_MAC.to_bits().into())
                .then(|| (Exit::Stranger(network.clone()), packet.masked(&HEADERS)))
        };
        let mut exits = Vec::from_iter(explanation.steps().filter_map(for_a_stranger));
        explanation.trace.passes().iter().for_each(|pass| self.play(pass, known, &mut exits));
        exits
    }

    /// Does what a datapath would with the actions of `pass`.
    fn play(&self, pass: &Pass, known: &mut Connections, exits: &mut Vec<(Exit, Key)>) {
        let (mut packet, mut tunnel) = (pass.packet().clone(), None);
        let mut tags = vec![packet.get(Field::VlanTci) as u16];
        let mut originals = Vec::new();
        for (index, action) in pass.translation().actions().iter().enumerate() {
            while let Some((_, original)) = originals.pop_if(|(end, _)| *end == index) {
                (packet, tags, tunnel) = original;
            }
            let mut exit = None;
            match *action {
                DatapathAction::Clone(count) => {
                    originals.push((index + 1 + count, (packet.clone(), tags.clone(), tunnel)));
                }
                DatapathAction::Set { field, value, mask, .. } => {
                    packet.set_masked(field, value, mask);
                }
                DatapathAction::PushVlan { tci, .. } => tags.push(tci),
                DatapathAction::PopVlan => _ = tags.pop(),
                DatapathAction::SetTunnel(header) => tunnel = Some(header),
                DatapathAction::Ct(ct) if ct.nat.is_some() => known.track(&mut packet, &ct),
                DatapathAction::Output(port) if Some(port) == self.port(&DeviceId::Tunnel) => {
                    exit = tunnel.map(|header| Exit::Tunnel(port, header));
                }
                DatapathAction::Output(port) => {
                    let tag = tags.last().copied().unwrap_or(0);
                    exit = Some(Exit::Port { port, vlan: tag & (vlan::PRESENT | vlan::VID) });
                }
                DatapathAction::Controller(action) => {
                    let upcall = Upcall::of(pass.translation(), &action);
                    exit = upcall.and_then(|upcall| self.next_hop(upcall));
                }
                _ => {}
            }
            exits.extend(exit.map(|exit| (exit, packet.masked(&HEADERS))));
        }
    }

    fn next_hop(&self, upcall: &Upcall) -> Option<Exit> {
        let question = Question::read(&upcall.userdata).filter(|_| upcall.id == CONTROLLER_ID)?;
        let Question::NextHop(_, from) = question else { return None };
        let registers = upcall.restored(Key::ZERO);
        let network = self.directory()?.network_of(&registers)?;
        Some(Exit::NextHop(network.clone(), Directory::next_hop(&registers, Family::of(from))))
    }
}

fn tunnelled(key: Key, source: IpAddr, header: &TunnelHeader) -> Key {
    let (from, to) = match source {
        IpAddr::V4(_) => (Field::TunSrc, Field::TunDst),
        IpAddr::V6(_) => (Field::TunIpv6Src, Field::TunIpv6Dst),
    };
    let key = key.with(from, source).with(to, header.dst).with(Field::TunId, header.id);
    key.with(Field::TunFlags, tun_flags::KEY).with(Field::TunTtl, header.ttl)
}
