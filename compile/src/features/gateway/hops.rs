//! Reading a trace back in the configuration's terms: its routes, next hops and translations.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use flowsnap_engine::{Family, Kind, Name, Prefix, Protocol};
use flowsnap_flow::protocol::ct_state::{DNAT, RELATED, REPLY, SNAT};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Definition, Field, Flow, GroupId, Key, Need};
use flowsnap_xlate::{BridgeId, StepKind};

use super::balancing::BALANCER;
use super::next_hops::ANNOUNCED;
use super::routing::{EXPIRED, FORWARDING, GATEWAY, NO_ROUTE, ROUTE};
use super::translation::MAPPING;
use super::uplinks::{INBOUND, OUTBOUND};
use super::{NEXT_NETWORK, ROUTER, Way, address_fields, bound, from_outside};
use crate::features::neighbours::NEIGHBOUR;
use crate::features::switching::DESTINATION;
use crate::incremental::Id;
use crate::pipeline::matches::multicast;
use crate::{Directory, FlowTable, Origin, Question, Stage, definitions};

const ARP_ANSWER: Stage = Stage::named("ARP answer");
const OWN_ADDRESS: Stage = Stage::named("own address");
const GRATUITOUS: Stage = Stage::named("gratuitous");
const ROUTER_HOSTS: Stage = Stage::named("router hosts");
const UNMASKED: Stage = Stage::named("unmasked");
const DISGUISE: Stage = Stage::named("hairpin source");
const CALLER: Stage = Stage::named("caller");

/// The stages in which a router drops packets.
#[rustfmt::skip]
const ROUTING: &[Stage] = &[
    GATEWAY, FORWARDING, OWN_ADDRESS, EXPIRED, NO_ROUTE, NEIGHBOUR,
    OUTBOUND, Stage::named("masked"), Stage::named("departure"), INBOUND, UNMASKED,
];

/// One thing that a router, a balancer or a service does with a packet.
///
/// It prints as a sentence: `router shop: routed by 10.2.0.0/24 to network shop-back`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hop {
    kind: HopKind,
    object: Option<(Kind, Name)>,
    words: String,
}

/// The sorts of [`Hop`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HopKind {
    /// A router chooses a route, or hands the packet to its uplink's host.
    Route,
    /// The next hop's MAC is known.
    NextHop,
    /// The next hop's MAC has yet to be asked for.
    Unresolved,
    /// The source becomes an uplink's address.
    Snat,
    /// An address becomes a port's public one, or the reverse.
    PublicIp,
    /// A balancer takes the packet.
    Balancer,
    /// The source becomes a service's caller.
    Service,
    /// A reply gets back the addresses that its connection began with.
    Reply,
    /// The flows answer ARP or a ping.
    Answer,
}

impl HopKind {
    /// Its fixed word, such as `next_hop`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Route => "route",
            Self::NextHop => "next_hop",
            Self::Unresolved => "unresolved",
            Self::Snat => "snat",
            Self::PublicIp => "public_ip",
            Self::Balancer => "balancer",
            Self::Service => "service",
            Self::Reply => "reply",
            Self::Answer => "answer",
        }
    }
}

impl Hop {
    /// What sort it is.
    pub fn kind(&self) -> HopKind {
        self.kind
    }

    /// The router, balancer, service, port or network whose doing it is.
    pub fn object(&self) -> Option<(Kind, &Name)> {
        self.object.as_ref().map(|(kind, name)| (*kind, name))
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some((kind, name)) => write!(f, "{} {name}: {}", kind.noun(), self.words),
            None => f.write_str(&self.words),
        }
    }
}

/// A flow of the networks' bridge that a packet has met.
#[derive(Clone, Copy)]
struct Visit<'a> {
    stage: Stage,
    packet: &'a Key,
    flow: &'a Flow,
    origin: &'a Origin,
}

/// Reads the steps of one trace, in order.
pub struct Itinerary<'a> {
    directory: Directory<'a>,
    bridge: BridgeId,
    flows: &'a FlowTable,
    last: Option<Visit<'a>>,
    /// A route is looked up before a translation too, and counts only once it is acted on.
    route: Option<Visit<'a>>,
    /// The last balancer whose flow was met.
    balancer: Option<&'a Origin>,
    group: Option<GroupId>,
}

impl<'a> Itinerary<'a> {
    /// `None` if the program has no networks.
    pub fn new(directory: Directory<'a>) -> Option<Self> {
        let name = directory.snapshot.networks_bridge()?;
        let (bridge, flows) = (BridgeId::of(name), directory.compiled.tables.get(name)?);
        let (last, route, balancer, group) = (None, None, None, None);
        Some(Self { directory, bridge, flows, last, route, balancer, group })
    }

    /// Takes in the next step, and gives the hop that it completes.
    pub fn read(&mut self, step: &'a StepKind) -> Option<Hop> {
        match step {
            StepKind::Visit { .. } => {
                let visit = self.visit(step);
                let hop = visit.and_then(|visit| self.hop(visit));
                self.last = visit;
                hop
            }
            &StepKind::Bucket(group, _) => {
                self.group = Some(group);
                None
            }
            StepKind::Translated { before, after } => self.translation(before, after),
            _ => None,
        }
    }

    /// Whether `step` only shows a copy of a broadcast to the routers, and so explains no drop.
    pub fn is_aside(&self, step: &'a StepKind) -> bool {
        self.visit(step).is_some_and(|Visit { stage, packet, .. }| {
            is_one_of(stage, &[GRATUITOUS, ANNOUNCED, ROUTER_HOSTS]) && multicast().matches(packet)
        })
    }

    /// Why a trace cannot go on from `step`: it was told of a connection, but not of its translation.
    pub fn doubt(&self, step: &'a StepKind) -> Option<&'static str> {
        let Visit { stage, packet, .. } = self.visit(step)?;
        let state = packet.get(Field::CtState) as u8;
        let is_blind = state & (REPLY | RELATED) != 0 && state & (SNAT | DNAT) == 0;
        (is_blind && is_one_of(stage, &[UNMASKED])).then_some(
            "the router would send it to whoever opened its connection, and a trace knows no \
             connections: trace the packet that opened it, or write a claim",
        )
    }

    /// Why the packet ends at `step`, if a gateway has more to say of that than the flow's origin.
    pub fn loss(&self, step: &'a StepKind) -> Option<String> {
        let Visit { stage, packet, origin, .. } = self.visit(step)?;
        Some(match origin {
            Origin::Object(..) if is_one_of(stage, &[INBOUND]) => {
                format!(
                    "{origin}: it comes from outside, with a source in the router's own subnets"
                )
            }
            Origin::Object(..) if is_one_of(stage, &[DESTINATION]) => {
                format!("{origin}: this host does not answer a provider's machines there")
            }
            Origin::Pipeline(_) if is_one_of(stage, ROUTING) => {
                format!("router {}: {origin}", self.router(packet)?)
            }
            _ => return None,
        })
    }

    fn visit(&self, step: &'a StepKind) -> Option<Visit<'a>> {
        let StepKind::Visit { bridge, table, packet, flow: Some(flow), .. } = step else {
            return None;
        };
        let stage = Stage::of(*table).filter(|_| *bridge == self.bridge)?;
        Some(Visit { stage, packet, flow, origin: self.flows.origins(&flow.key).next()? })
    }

    fn router(&self, packet: &Key) -> Option<&'a Name> {
        self.directory.compiled.local.topology.routers.key(Id::new(packet.get(ROUTER) as u32)?)
    }

    fn of_router(&self, packet: &Key, kind: HopKind, words: String) -> Hop {
        Hop { kind, object: self.router(packet).map(|it| (Kind::Router, it.clone())), words }
    }

    fn hop(&mut self, visit: Visit<'a>) -> Option<Hop> {
        let Visit { stage, packet, flow, origin } = visit;
        let is = |wanted| is_one_of(stage, &[wanted]);
        if let (Origin::Object(Kind::Balancer, _), true) = (origin, is(BALANCER) || is(INBOUND)) {
            self.balancer = Some(origin);
            return question(flow)
                .map(|_| by(origin, HopKind::Balancer, "it has no backend".into()));
        }
        if is(ROUTE) {
            self.route = Some(visit);
        } else if is(FORWARDING) {
            let route = self.route.take()?;
            return self.route(route, packet);
        } else if is(OUTBOUND) {
            let snapshot = self.directory.snapshot;
            let host = snapshot.routers().get(self.router(packet)?)?.uplink()?.host()?;
            let is_relayed = matches!(origin, Origin::Object(..)) && !snapshot.is_here(Some(host));
            let words = format!("handed to host {host}, which has its uplink");
            return is_relayed.then(|| self.of_router(packet, HopKind::Route, words));
        } else if is(NEIGHBOUR) {
            return self.next_hop(visit);
        } else if is(OWN_ADDRESS) && !flow.actions.is_empty() && question(flow).is_none() {
            return Some(self.of_router(packet, HopKind::Answer, "it answers the ping".into()));
        } else if is(ARP_ANSWER) {
            let asked = IpAddr::from((packet.get(Field::ArpTpa) as u32).to_be_bytes());
            return Some(by(self.last?.origin, HopKind::Answer, format!("it answers for {asked}")));
        }
        None
    }

    /// `routed` is the packet with the registers that the route has set.
    fn route(&self, Visit { flow, origin, .. }: Visit<'_>, routed: &Key) -> Option<Hop> {
        let (family, destination) = (family(routed)?, sockets(routed)?[1].ip());
        let length = flow.key.matches.get(address_fields(family).1).mask.count_ones();
        let prefix = Prefix::new(destination, length as u8).ok()?;
        let hop = Directory::next_hop(routed, family);
        let via = if hop == destination { String::new() } else { format!(" via {hop}") };
        let inside = self.directory.network(routed.get(NEXT_NETWORK) as u32);
        let words = if let Origin::Port(port) = origin {
            format!("{destination} is the public address of port {port}, on network {}", inside?)
        } else if bound(Way::Own).matches(routed) {
            format!("{destination} is its own address")
        } else if bound(Way::Inside).matches(routed) {
            format!("routed by {prefix}{via} to network {}", inside?)
        } else if bound(Way::Outside).matches(routed) {
            let uplink = self.directory.snapshot.routers().get(self.router(routed)?)?.uplink()?;
            format!("routed by {prefix}{via} to its uplink on network {}", uplink.network())
        } else {
            format!("no route has {destination}")
        };
        let way_in = if from_outside().matches(routed) { "in by its uplink; " } else { "" };
        Some(self.of_router(routed, HopKind::Route, format!("{way_in}{words}")))
    }

    fn next_hop(&self, Visit { packet, flow, origin, .. }: Visit<'_>) -> Option<Hop> {
        let hop = Directory::next_hop(packet, family(packet)?);
        let network = self.directory.network_of(packet)?;
        let (kind, words) = match origin {
            Origin::Pipeline(_) => return None,
            _ if question(flow).is_some() => {
                (HopKind::Unresolved, "is not resolved yet, so flowsnap asks for its MAC".into())
            }
            Origin::Network(_) => (HopKind::NextHop, "has a known MAC".into()),
            _ => (HopKind::NextHop, format!("is {origin}")),
        };
        let object = match origin {
            Origin::Object(Kind::Service, name) => (Kind::Service, name.clone()),
            _ => (Kind::Network, network.clone()),
        };
        Some(Hop { kind, object: Some(object), words: format!("next hop {hop} {words}") })
    }

    fn translation(&mut self, before: &Key, after: &Key) -> Option<Hop> {
        let Visit { stage, origin, .. } = self.last?;
        let (old, new) = (sockets(before)?, sockets(after)?);
        let (end, name) = if old[0] == new[0] { (1, "destination") } else { (0, "source") };
        let has_ports = Protocol::from(before.get(Field::IpProto) as u8).has_ports();
        let [from, to] = [old[end], new[end]];
        let [from, to] = match has_ports && (end == 1 || from.port() != to.port()) {
            true => [from, to].map(|it| it.to_string()),
            false => [from, to].map(|it| it.ip().to_string()),
        };
        let change = format!("{name} {from} becomes {to}");
        if after.get(Field::CtState) as u8 & REPLY != 0 {
            let words = format!("as a reply, its {change}");
            return Some(Hop { kind: HopKind::Reply, object: None, words });
        }
        // The balancers at one address share this flow.
        let origin = self.balancer.filter(|_| is_one_of(stage, &[DISGUISE])).unwrap_or(origin);
        let (kind, words) = match origin {
            _ if is_one_of(stage, &[DISGUISE]) => {
                (HopKind::Balancer, format!("the backend is its own client, so {change}"))
            }
            Origin::Object(Kind::Balancer, _) => (HopKind::Balancer, change + &self.rivals()),
            _ if is_one_of(stage, &[CALLER]) => {
                (HopKind::Service, format!("{change}, which stands for the port"))
            }
            _ if is_one_of(stage, &[MAPPING.egress, MAPPING.ingress]) => {
                (HopKind::PublicIp, format!("by its public address, {change}"))
            }
            _ => (HopKind::Snat, format!("by source NAT, {change}")),
        };
        Some(by(origin, kind, words))
    }

    /// What there is to say of the backends that were not chosen. The switch's hash is not ours.
    fn rivals(&self) -> String {
        let group = self.group.and_then(|id| definitions(self.flows).get(&Need::Group(id)));
        match group.map(|owned| &owned.0) {
            Some(Definition::Group(group)) if group.buckets.len() > 1 => {
                format!(", one of {} backends; a switch may choose another", group.buckets.len())
            }
            _ => String::new(),
        }
    }
}

impl fmt::Debug for Itinerary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Itinerary").finish_non_exhaustive()
    }
}

fn is_one_of(stage: Stage, stages: &[Stage]) -> bool {
    stages.iter().any(|it| it.table() == stage.table())
}

fn by(origin: &Origin, kind: HopKind, words: String) -> Hop {
    Hop { kind, object: origin.object().map(|(kind, name)| (kind, name.clone())), words }
}

fn question(flow: &Flow) -> Option<Question> {
    flow.actions.iter().find_map(Question::asked_by)
}

fn family(packet: &Key) -> Option<Family> {
    match packet.get(Field::EthType) as u16 {
        eth_type::IPV4 => Some(Family::Ipv4),
        eth_type::IPV6 => Some(Family::Ipv6),
        _ => None,
    }
}

/// The source and destination of an IP packet. The ports are zero if its protocol has none.
pub fn sockets(packet: &Key) -> Option<[SocketAddr; 2]> {
    let family = family(packet)?;
    let has_ports = Protocol::from(packet.get(Field::IpProto) as u8).has_ports();
    let socket = |address, port| {
        let address = match family {
            Family::Ipv4 => IpAddr::from((packet.get(address) as u32).to_be_bytes()),
            Family::Ipv6 => packet.get(address).to_be_bytes().into(),
        };
        SocketAddr::new(address, if has_ports { packet.get(port) as u16 } else { 0 })
    };
    let (source, destination) = address_fields(family);
    Some([socket(source, Field::TcpSrc), socket(destination, Field::TcpDst)])
}
