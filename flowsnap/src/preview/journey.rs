//! Following a connection's first packet, and its reply, from host to host.
//!
//! Connection tracking is played here for one connection: a zone answers `new` until the first
//! packet has committed there, and then gives the reply the mark that was committed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_engine::DeviceId;
use flowsnap_flow::protocol::{ct_state, eth_type, tun_flags, vlan};
use flowsnap_flow::{Field, Key, OfPort};
use flowsnap_xlate::{
    Bridge, BridgeId, DatapathAction, DatapathParts, PortId, PortKind, Trace, TunnelHeader,
};

use super::Connection;
use super::fleet::{Fleet, Site};
use crate::{ConfigError, Name, Packet, Port, Verdict};

/// One end of a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum End {
    Port(Name),
    /// Something that the configuration does not describe.
    Outside,
}

impl End {
    pub(super) fn port(&self) -> Option<&Name> {
        match self {
            Self::Port(name) => Some(name),
            Self::Outside => None,
        }
    }
}

/// How far a connection gets, from the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Blocked,
    /// The first packet arrives, and the reply does not.
    OneWay,
    /// The flows do something that is not modelled.
    Unknown,
    Open,
}

#[derive(Debug, Clone)]
pub(super) struct Outcome {
    pub(super) reach: Reach,
    /// The deciding rules, or whatever else decided.
    pub(super) reason: String,
}

/// A packet's place at the edge of a switch.
#[derive(Debug, Clone)]
struct Door {
    site: Arc<Site>,
    port: PortId,
    vlan: u16,
}

/// What became of one packet.
#[derive(Default)]
struct Leg {
    /// Where it reached the other end.
    arrivals: Vec<Door>,
    decisions: Vec<String>,
    obstacle: Option<String>,
    is_undecided: bool,
}

/// A copy of a packet that leaves a switch.
struct Exit {
    port: PortId,
    vlan: u16,
    tunnel: Option<TunnelHeader>,
}

struct Journey<'a> {
    fleet: &'a mut Fleet,
    /// The mark of the connection in each zone of each host where it is committed.
    marks: HashMap<(Name, u16), u32>,
    is_reply: bool,
}

impl Fleet {
    /// Sends the first packet of `connection` from one end to the other, and then its reply, if it has
    /// one, back.
    pub(super) fn connect(
        &mut self,
        (from, to): (&End, &End),
        connection: &Connection,
    ) -> Result<Outcome, ConfigError> {
        let ports = [from, to].into_iter().filter_map(End::port);
        self.begin(&Vec::from_iter(ports), connection);
        self.follow((from, to), &connection.request(), connection.reply().as_ref())
    }

    pub(super) fn follow(
        &mut self,
        (from, to): (&End, &End),
        request: &Key,
        reply: Option<&Key>,
    ) -> Result<Outcome, ConfigError> {
        let mut journey = Journey { fleet: self, marks: HashMap::new(), is_reply: false };
        let doors = journey.entrances(from, to)?;
        if let (End::Port(name), []) = (from, doors.as_slice()) {
            return Ok(Outcome {
                reach: Reach::Blocked,
                reason: format!("there is no port {name}"),
            });
        }
        let there = journey.send(&doors, request, to)?;
        let Some(reply) = reply.filter(|_| !there.arrivals.is_empty()) else {
            return Ok(there.outcome(to, Reach::Blocked, ""));
        };
        journey.is_reply = true;
        let back = journey.send(&there.arrivals, reply, from)?;
        Ok(match back.arrivals.as_slice() {
            [] => back.outcome(from, Reach::OneWay, "the reply does not get back: "),
            _ => there.outcome(to, Reach::Open, ""),
        })
    }
}

impl Leg {
    /// `failure` and `preface` are for a packet that did not arrive.
    fn outcome(self, to: &End, failure: Reach, preface: &str) -> Outcome {
        let (reach, reason) = match (self.arrivals.is_empty(), self.obstacle) {
            (false, _) if self.decisions.is_empty() => (Reach::Open, "no rule is asked".to_owned()),
            (false, _) => (Reach::Open, self.decisions.join("; ")),
            (true, Some(why)) if self.is_undecided => (Reach::Unknown, why),
            (true, Some(why)) => (failure, format!("{preface}{why}")),
            (true, None) => match to {
                End::Port(name) => (failure, format!("{preface}no way leads to port {name}")),
                End::Outside => (failure, format!("{preface}no way leads to the outside")),
            },
        };
        Outcome { reach, reason }
    }
}

impl Journey<'_> {
    fn port(&self, end: &End) -> Option<Port> {
        self.fleet.config().ports().get(end.port()?).map(|port| Port::clone(port))
    }

    /// Every way in which a packet of `from` may come into a switch.
    fn entrances(&mut self, from: &End, to: &End) -> Result<Vec<Door>, ConfigError> {
        match (from, self.port(from), self.port(to)) {
            (End::Port(name), Some(port), _) => {
                let site = self.fleet.site(&self.fleet.host_of(&port))?;
                let port = site.tracer.datapath().port_named(name);
                Ok(Vec::from_iter(port.map(|port| Door { site, port, vlan: 0 })))
            }
            (End::Outside, _, Some(receiver)) => self.provider_entrances(&receiver),
            _ => Ok(Vec::new()),
        }
    }

    /// The ways from the provider to the switch of `receiver`, with the network's tag and without.
    fn provider_entrances(&mut self, receiver: &Port) -> Result<Vec<Door>, ConfigError> {
        let network = self.fleet.network_of(receiver);
        let Some(provider) = network.and_then(|network| network.provider().cloned()) else {
            return Ok(Vec::new());
        };
        let site = self.fleet.site(&self.fleet.host_of(receiver))?;
        let door = |port, vlan| Door { site: Arc::clone(&site), port, vlan };
        let tag = provider.vlan().map_or(0, |id| id | vlan::PRESENT);
        let bridge = site.tracer.datapath().bridge(BridgeId::of(provider.bridge()));
        let Some(bridge) = bridge.filter(|bridge| !bridge.is_external()) else {
            let patch = site.port(&DeviceId::PatchTo(provider.bridge().clone()));
            return Ok(Vec::from_iter(patch.map(|patch| door(patch, tag))));
        };
        let ports = bridge.ports().filter(|port| !matches!(port.kind(), PortKind::Patch { .. }));
        let ports = ports.map(|port| PortId::new(bridge.id(), port.number()));
        let ports = ports.filter(|port| port.number != OfPort::LOCAL);
        Ok(ports.flat_map(|port| [door(port, tag), door(port, 0)]).collect())
    }

    /// Tries each of `doors` until the packet reaches `to`. If it never does, the first explains.
    fn send(&mut self, doors: &[Door], headers: &Key, to: &End) -> Result<Leg, ConfigError> {
        let mut first = None;
        for door in doors {
            let mut leg = Leg::default();
            self.enter(&door.site.host, door, door.tagged(headers), to, &mut leg)?;
            if !leg.arrivals.is_empty() {
                return Ok(leg);
            }
            first = first.or(Some(leg));
        }
        Ok(first.unwrap_or_default())
    }

    /// Takes a packet through the switch of `door`, and on to the host of `to` if that is another.
    fn enter(
        &mut self,
        first_host: &Name,
        door: &Door,
        key: Key,
        to: &End,
        leg: &mut Leg,
    ) -> Result<(), ConfigError> {
        let site = &door.site;
        let packet = Packet::new(door.port, key.clone());
        let explanation = site.tracer.trace_tracked(&packet, |key| self.track(&site.host, key));
        let decisions = explanation.decisions();
        leg.decisions.extend(decisions.iter().map(ToString::to_string));
        leg.is_undecided |= explanation.undecided().is_some();
        // A provider bridge may have flooded a copy elsewhere, and then the trace shows no drop.
        let denial = decisions.iter().find(|decision| decision.verdict() == Verdict::Deny);
        leg.obstacle = (leg.obstacle.take())
            .or(explanation.undecided().map(String::from))
            .or(explanation.drop_reason())
            .or(denial.map(ToString::to_string));

        let receiver = self.port(to);
        let may_go_on = site.host == *first_host;
        for exit in self.play(&site.host, &explanation.trace) {
            let arrival = Door { site: Arc::clone(site), port: exit.port, vlan: exit.vlan };
            let name = site.tracer.datapath().port_name(exit.port);
            let has_arrived = match (to, &receiver) {
                (End::Port(wanted), Some(port)) if site.snapshot.is_local(port) => *wanted == *name,
                (End::Port(_), Some(port)) if may_go_on => {
                    for (next, key) in self.onward(site, &exit, port, &key)? {
                        if leg.arrivals.is_empty() {
                            self.enter(first_host, &next, key, to, leg)?;
                        }
                    }
                    false
                }
                (End::Port(_), _) => false,
                (End::Outside, _) => exit.port.number != OfPort::LOCAL,
            };
            if has_arrived {
                leg.arrivals.push(arrival);
            }
        }
        Ok(())
    }

    /// How a packet that left `site` by `exit` comes into the switch of `receiver`.
    fn onward(
        &mut self,
        site: &Site,
        exit: &Exit,
        receiver: &Port,
        key: &Key,
    ) -> Result<Vec<(Door, Key)>, ConfigError> {
        let far = self.fleet.site(&self.fleet.host_of(receiver))?;
        if site.port(&DeviceId::Tunnel) == Some(exit.port) {
            let header = exit.tunnel.filter(|header| Some(header.dst) == far.snapshot.vtep());
            let ends = header.zip(site.snapshot.vtep()).zip(far.port(&DeviceId::Tunnel));
            return Ok(Vec::from_iter(ends.map(|((header, source), port)| {
                (Door { site: far, port, vlan: 0 }, tunnelled(key, source, &header))
            })));
        }
        let provider = self.fleet.network_of(receiver).and_then(|network| network.provider());
        let leads_there = provider.is_some_and(|provider| {
            let patch = site.port(&DeviceId::PatchTo(provider.bridge().clone()));
            let is_on_it = exit.port.bridge == BridgeId::of(provider.bridge());
            patch == Some(exit.port) || is_on_it && exit.port.number != OfPort::LOCAL
        });
        let mut doors = if leads_there { self.provider_entrances(receiver)? } else { Vec::new() };
        doors.retain(|door| door.vlan & vlan::VID == exit.vlan & vlan::VID);
        Ok(doors.into_iter().map(|door| (door.clone(), door.tagged(key))).collect())
    }

    /// Answers for connection tracking, in the zone that `key` names.
    fn track(&self, host: &Name, key: &mut Key) {
        let mark = self.marks.get(&(host.clone(), key.get(Field::CtZone) as u16));
        let state = match mark.filter(|_| self.is_reply) {
            Some(&mark) => {
                key.set(Field::CtMark, mark);
                ct_state::ESTABLISHED | ct_state::REPLY
            }
            None => ct_state::NEW,
        };
        key.set(Field::CtState, ct_state::TRACKED | state);
    }

    /// Does what a datapath would with the actions: keeps the commits, and gives the outputs.
    fn play(&mut self, host: &Name, trace: &Trace) -> Vec<Exit> {
        let mut exits = Vec::new();
        for pass in trace.passes() {
            let (mut tags, mut tunnel) = (vec![pass.packet().get(Field::VlanTci) as u16], None);
            for action in pass.translation().actions() {
                match *action {
                    DatapathAction::PushVlan { tci, .. } => tags.push(tci),
                    DatapathAction::PopVlan => _ = tags.pop(),
                    DatapathAction::SetTunnel(header) => tunnel = Some(header),
                    DatapathAction::Output(port) => {
                        exits.push(Exit { port, vlan: tags.last().copied().unwrap_or(0), tunnel });
                    }
                    DatapathAction::Ct(ct) if ct.commit && !self.is_reply => {
                        let mark = self.marks.entry((host.clone(), ct.zone)).or_default();
                        *mark = *mark & !ct.mark.1 | ct.mark.0;
                    }
                    _ => {}
                }
            }
        }
        exits
    }
}

impl Site {
    fn port(&self, device: &DeviceId) -> Option<PortId> {
        let bridge = self.tracer.datapath().bridge(BridgeId::of(self.snapshot.networks_bridge()?));
        Some(PortId::new(bridge.map(Bridge::id)?, self.snapshot.number(device)?))
    }
}

impl Door {
    fn tagged(&self, key: &Key) -> Key {
        let tpid = if self.vlan == 0 { 0 } else { eth_type::VLAN };
        key.clone().with(Field::VlanTci, self.vlan).with(Field::VlanTpid, tpid)
    }
}

fn tunnelled(key: &Key, source: IpAddr, header: &TunnelHeader) -> Key {
    let (from, to) = match source {
        IpAddr::V4(_) => (Field::TunSrc, Field::TunDst),
        IpAddr::V6(_) => (Field::TunIpv6Src, Field::TunIpv6Dst),
    };
    let key = key.clone().with(from, source).with(to, header.dst).with(Field::TunId, header.id);
    key.with(Field::TunFlags, tun_flags::KEY).with(Field::TunTtl, header.ttl)
}
