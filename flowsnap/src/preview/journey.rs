//! Following a connection's first packet, and its reply, from host to host.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use flowsnap_compile::{GATEWAY_MAC, is_own_mac, sockets};
use flowsnap_flow::protocol::vlan;
use flowsnap_flow::{Field, Key, OfPort};
use flowsnap_xlate::{PortId, TunnelHeader};

use super::Connection;
use super::doors::{Door, Exit, Place, STRANGERS_MAC};
use super::fleet::{Fleet, Site};
use crate::atlas::Holder;
use crate::trace::{Connections, Explanation, Hop, HopKind};
use crate::{ConfigError, Kind, MacAddr, Name, Verdict};

/// One end of a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum End {
    Port(Name),
    /// Something that the configuration does not describe. It sends from the receiver's provider.
    Outside,
    /// The same, sending on this network to this host.
    Stranger {
        network: Name,
        host: Name,
    },
    /// The same, with no way to this router.
    Unrouted(Name),
    /// Whoever a balancer sends it to.
    Backend,
    /// A router itself.
    Router(Name),
}

impl End {
    pub(super) fn port(&self) -> Option<&Name> {
        match self {
            Self::Port(name) => Some(name),
            _ => None,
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
    /// Some port's rules have denied it.
    pub(super) is_denied: bool,
    /// The opener's address as the other end sees it, if the connection is open.
    pub(super) source: Option<IpAddr>,
}

impl Outcome {
    pub(super) fn new(reach: Reach, reason: String) -> Self {
        Self { reach, reason, is_denied: false, source: None }
    }
}

/// What a connection has come across.
#[derive(Default)]
pub(super) struct Sights {
    /// Its addresses after each translation, and its next hops.
    pub(super) sockets: BTreeSet<SocketAddr>,
    /// The balancers that took it, in order.
    pub(super) balancers: Vec<Name>,
    /// The ports that were taken to answer for an address inside a wide address pair.
    pub(super) ports: BTreeSet<Name>,
}

/// One packet's way, and what became of it.
struct Leg<'a> {
    to: &'a End,
    /// The source and destination that an answer must arrive with.
    awaited: Option<[SocketAddr; 2]>,
    /// Where it reached the other end, and with which headers.
    arrivals: Vec<(Door, Key)>,
    story: Vec<String>,
    last_route: Option<Hop>,
    obstacle: Option<String>,
    is_denied: bool,
    is_undecided: bool,
    /// Providers' bridges may flood in a circle.
    entered: HashSet<(Name, Place, Key)>,
}

struct Journey<'a> {
    fleet: &'a mut Fleet,
    /// By host.
    connections: HashMap<Name, Connections>,
    sights: Sights,
}

impl Fleet {
    /// Sends the first packet of `connection` from one end to the other, and then its reply, if it has
    /// one, back. The outcome holds only if the sites have all that it comes across.
    pub(super) fn follow(
        &mut self,
        ends: (&End, &End),
        connection: &Connection,
    ) -> Result<(Outcome, Sights), ConfigError> {
        let mut journey =
            Journey { fleet: self, connections: HashMap::new(), sights: Sights::default() };
        Ok((journey.there_and_back(ends, connection)?, journey.sights))
    }
}

impl<'a> Leg<'a> {
    fn new(to: &'a End, awaited: Option<[SocketAddr; 2]>) -> Self {
        Self {
            to,
            awaited,
            arrivals: Vec::new(),
            story: Vec::new(),
            last_route: None,
            obstacle: None,
            is_denied: false,
            is_undecided: false,
            entered: HashSet::new(),
        }
    }

    fn take_in(&mut self, explanation: &Explanation<'_>, hops: Vec<Hop>, is_held: bool) {
        let is_told = |hop: &Hop| !matches!(hop.kind(), HopKind::NextHop | HopKind::Unresolved);
        self.story.extend(explanation.story_of(is_told));
        self.is_undecided |= explanation.undecided().is_some();
        // A provider bridge may have flooded a copy elsewhere, and then the trace shows no drop.
        let denial = explanation.decisions().into_iter().find(|it| it.verdict() == Verdict::Deny);
        self.is_denied |= denial.is_some();
        let refusal = explanation.answers().pop().filter(|_| !is_held).map(|answer| {
            let cause = hops.last().map_or(String::new(), |hop| format!("{hop}, so "));
            format!("{cause}flowsnap {answer}")
        });
        self.obstacle = (self.obstacle.take())
            .or(explanation.undecided().map(String::from))
            .or(explanation.drop_reason())
            .or(denial.map(|denial| denial.to_string()))
            .or(refusal);
        let route = hops.into_iter().rfind(|hop| hop.kind() == HopKind::Route);
        self.last_route = route.or(self.last_route.take());
    }

    fn arrive(&mut self, site: &Arc<Site>, place: Place, headers: Key) {
        if let Some([from, _]) = sockets(&headers).filter(|[from, to]| from.ip() == to.ip()) {
            self.obstacle
                .get_or_insert(format!("it comes from {}, its own destination", from.ip()));
            return;
        }
        match self.awaited.zip(sockets(&headers)).filter(|(awaited, got)| awaited != got) {
            Some(([peer, _], [from, to])) => {
                let why = format!("it comes as {from} > {to}, and its receiver has called {peer}");
                self.obstacle.get_or_insert(why);
            }
            None => self.arrivals.push((Door { site: Arc::clone(site), place }, headers)),
        }
    }

    /// `failure` and `preface` are for a packet that did not arrive.
    fn outcome(self, failure: Reach, preface: &str) -> Outcome {
        let arrived = self.arrivals.first().and_then(|(_, headers)| sockets(headers));
        let source = arrived.map(|[from, _]| from.ip());
        let (reach, reason) = match (self.arrivals.is_empty(), self.obstacle) {
            (false, _) if self.story.is_empty() => (Reach::Open, "no rule is asked".to_owned()),
            (false, _) => (Reach::Open, self.story.join("; ")),
            (true, Some(why)) if self.is_undecided => (Reach::Unknown, why),
            (true, Some(why)) => (failure, format!("{preface}{why}")),
            (true, None) => {
                let goal = match self.to {
                    End::Port(name) => format!("port {name}"),
                    End::Backend => "a balancer's backend".to_owned(),
                    End::Stranger { network, .. } => format!("a machine on network {network}"),
                    _ => "the outside".to_owned(),
                };
                let route = self.last_route.map_or(String::new(), |hop| format!(" ({hop})"));
                (failure, format!("{preface}no way leads to {goal}{route}"))
            }
        };
        Outcome { reach, reason, is_denied: self.is_denied && reach < Reach::Open, source }
    }
}

impl Journey<'_> {
    fn there_and_back(
        &mut self,
        (from, to): (&End, &End),
        connection: &Connection,
    ) -> Result<Outcome, ConfigError> {
        let (request, doors) = (connection.request(), self.entrances(from, to)?);
        let starts = Vec::from_iter(doors.into_iter().map(|door| (door, request.clone())));
        let awaited = Some([connection.to(), connection.from()]);
        let blocked = |reason| Ok(Outcome::new(Reach::Blocked, reason));
        match (from, to) {
            (End::Port(name), _) if starts.is_empty() => {
                return blocked(format!("there is no port {name}"));
            }
            (End::Unrouted(router), _) => {
                let address = connection.from().ip();
                return blocked(format!(
                    "router {router} has no uplink, and no route to {address}"
                ));
            }
            // Its answer is made in the same pass.
            (_, End::Router(_)) => {
                return Ok(self.send(&starts, from, awaited)?.outcome(Reach::Blocked, ""));
            }
            _ => {}
        }
        let there = self.send(&starts, to, None)?;
        let answer = |(door, got): &(Door, Key)| Some((door.clone(), connection.reply_to(got)?));
        let replies = Vec::from_iter(there.arrivals.iter().filter_map(answer));
        if replies.is_empty() {
            return Ok(there.outcome(Reach::Blocked, ""));
        }
        let back = self.send(&replies, from, awaited)?;
        Ok(match back.arrivals.as_slice() {
            [] => back.outcome(Reach::OneWay, "the reply does not get back: "),
            _ => there.outcome(Reach::Open, ""),
        })
    }

    /// Every way in which a packet of `from` may come into a switch.
    fn entrances(&mut self, from: &End, to: &End) -> Result<Vec<Door>, ConfigError> {
        let fleet = &mut *self.fleet;
        let config = fleet.config().clone();
        let port = |end: &End| config.ports().get(end.port()?);
        let (network, host) = match (from, port(from), port(to)) {
            (End::Port(name), Some(port), _) => {
                let site = fleet.site(&fleet.host_of(port))?;
                let place = site
                    .tracer
                    .datapath()
                    .port_named(name)
                    .map(|port| Place::Port { port, vlan: 0 });
                return Ok(Vec::from_iter(place.map(|place| Door { site, place })));
            }
            (End::Outside, _, Some(receiver)) => (receiver.network(), fleet.host_of(receiver)),
            (End::Stranger { network, host }, ..) => (Some(network), host.clone()),
            _ => return Ok(Vec::new()),
        };
        let keys = network.and_then(|it| config.networks().get(it));
        let Some((network, keys)) =
            network.zip(keys).filter(|_| config.hosts().contains_key(&host))
        else {
            return Ok(Vec::new());
        };
        Ok(match keys.provider() {
            Some(provider) => {
                let tag = provider.vlan().map_or(0, |id| id | vlan::PRESENT);
                fleet.site(&host)?.provider_doors(provider.bridge(), &[tag, 0])
            }
            None if *from == End::Outside => Vec::new(),
            None => vec![Door { site: fleet.site(&host)?, place: Place::Network(network.clone()) }],
        })
    }

    /// Tries each of `starts` until the packet reaches `to`. If it never does, the first explains.
    fn send<'a>(
        &mut self,
        starts: &[(Door, Key)],
        to: &'a End,
        awaited: Option<[SocketAddr; 2]>,
    ) -> Result<Leg<'a>, ConfigError> {
        let mut first = None;
        for (door, headers) in starts {
            let mut leg = Leg::new(to, awaited);
            self.enter(door, headers, &mut leg)?;
            if !leg.arrivals.is_empty() {
                return Ok(leg);
            }
            first = first.or(Some(leg));
        }
        Ok(first.unwrap_or_else(|| Leg::new(to, awaited)))
    }

    /// Takes a packet through the switch of `door`, and on from there.
    fn enter(&mut self, door: &Door, headers: &Key, leg: &mut Leg<'_>) -> Result<(), ConfigError> {
        let site = &door.site;
        let is_new = leg.entered.insert((site.host.clone(), door.place.clone(), headers.clone()));
        if !is_new || !leg.arrivals.is_empty() {
            return Ok(());
        }
        let known = self.connections.entry(site.host.clone()).or_default();
        let Some(explanation) = door.trace(headers, known) else { return Ok(()) };
        let (exits, hops) = (site.exits(&explanation, known), explanation.hops());
        let passes = explanation.trace.passes().iter();
        self.sights.sockets.extend(passes.filter_map(|pass| sockets(pass.packet())).flatten());
        let balancers =
            hops.iter().filter(|it| it.kind() == HopKind::Balancer).filter_map(Hop::object);
        self.sights.balancers.extend(balancers.map(|(_, name)| name.clone()));
        let is_held = exits.iter().any(|(exit, _)| matches!(exit, Exit::NextHop(..)));
        leg.take_in(&explanation, hops, is_held);

        for (exit, headers) in exits {
            let mac = MacAddr::from_bits(headers.get(Field::EthDst) as u64);
            let mut onward = Vec::new();
            match exit {
                Exit::Port { port, vlan } => {
                    if self.has_arrived(site, port, mac, leg.to) {
                        leg.arrive(site, Place::Port { port, vlan }, headers.clone());
                    } else if let Some(bridge) = site.provider_at(port) {
                        for host in
                            self.hosts_for(mac, leg.to).iter().filter(|it| **it != site.host)
                        {
                            onward.extend(self.fleet.site(host)?.provider_doors(bridge, &[vlan]));
                        }
                    }
                }
                Exit::Tunnel(port, _)
                    if mac != STRANGERS_MAC && self.has_arrived(site, port, mac, leg.to) =>
                {
                    leg.arrive(site, Place::Port { port, vlan: 0 }, headers.clone());
                }
                Exit::Tunnel(_, header) => {
                    onward.extend(self.through_tunnel(site, header, mac, leg.to)?);
                }
                Exit::Stranger(network) => {
                    let is_awaited = matches!(leg.to, End::Outside | End::Stranger { .. });
                    if is_awaited && !self.fleet.source.atlas.is_provided(&network) {
                        leg.arrive(site, Place::Network(network), headers.clone());
                    }
                }
                Exit::NextHop(network, hop) => {
                    let headers =
                        headers.clone().with(Field::EthDst, self.resolve(&network, hop, leg));
                    let door = Door { site: Arc::clone(site), place: Place::Network(network) };
                    self.enter(&door, &headers, leg)?;
                }
            }
            onward.iter().try_for_each(|door| self.enter(door, &headers, leg))?;
        }
        Ok(())
    }

    /// Whether a frame for `mac` that leaves by `port` has reached `to`.
    fn has_arrived(&self, site: &Site, port: PortId, mac: MacAddr, to: &End) -> bool {
        let name = site.tracer.datapath().port_name(port);
        let owners = self.fleet.source.owners.of_mac(mac);
        let is_its_own = owners.iter().any(|(owner, _)| **owner == *name);
        let is_strangers = owners.is_empty() && !is_own_mac(mac) && port.number != OfPort::LOCAL;
        match to {
            End::Port(wanted) => **wanted == *name,
            End::Backend if self.sights.balancers.is_empty() => false,
            End::Backend => is_its_own || is_strangers && site.provider_at(port).is_some(),
            _ => is_its_own || is_strangers,
        }
    }

    /// The hosts at which a frame for `mac` is worth following.
    fn hosts_for(&self, mac: MacAddr, to: &End) -> BTreeSet<Name> {
        let (fleet, source) = (&*self.fleet, &self.fleet.source);
        let receiver = to
            .port()
            .filter(|_| mac != STRANGERS_MAC)
            .and_then(|name| fleet.config().ports().get(name));
        let ports = source.owners.of_mac(mac).iter().map(|(_, port)| port).chain(receiver);
        let gateways = source.hosts_by_mac.get(&mac).into_iter().flatten().cloned();
        ports.map(|port| fleet.host_of(port)).chain(gateways).collect()
    }

    fn through_tunnel(
        &mut self,
        site: &Site,
        header: TunnelHeader,
        mac: MacAddr,
        to: &End,
    ) -> Result<Option<Door>, ConfigError> {
        let host = self.fleet.source.hosts_by_vtep.get(&header.dst).cloned();
        let host = host.filter(|host| is_own_mac(mac) || self.hosts_for(mac, to).contains(host));
        let Some((host, source)) = host.zip(site.snapshot.vtep()) else { return Ok(None) };
        Ok(Some(Door { site: self.fleet.site(&host)?, place: Place::Tunnel(source, header) }))
    }

    /// The MAC that would answer for the next hop.
    fn resolve(&mut self, network: &Name, hop: IpAddr, leg: &mut Leg<'_>) -> MacAddr {
        self.sights.sockets.insert(SocketAddr::new(hop, 0));
        let (atlas, owners) = (&self.fleet.source.atlas, &self.fleet.source.owners);
        let port = owners.with_macs(hop).find(|(_, port, _)| port.network() == Some(network));
        let holder = atlas.holder_on(network, hop).filter(|_| port.is_none());
        if let Some(Holder { kind, name, .. }) = holder.filter(|it| it.mac == GATEWAY_MAC)
            && *kind != Kind::Router
        {
            let why = format!("{} {name} takes nothing that is routed to {hop}", kind.noun());
            leg.obstacle.get_or_insert(why);
            return STRANGERS_MAC;
        }
        let paired = || {
            let is_meant = |name: &Name| leg.to.port() == Some(name) || *leg.to == End::Backend;
            let (name, mac) = owners.around(network, hop).find(|(name, _)| is_meant(name))?;
            self.sights.ports.insert(name.clone());
            Some(mac)
        };
        let mac = port.map(|(.., mac)| mac).or(holder.map(|it| it.mac)).or_else(paired);
        if mac.is_none()
            && atlas.config.contains(Kind::Network, network)
            && !atlas.is_provided(network)
        {
            leg.obstacle
                .get_or_insert(format!("no port on network {network} has the next hop {hop}"));
        }
        mac.unwrap_or(STRANGERS_MAC)
    }
}
