//! Each balancer's flows, and the OpenFlow group that holds its backends.
//!
//! The group hashes a connection together with each bucket's id, and the best score wins. A bucket's
//! id is made from its backend, so the others keep their connections when one comes or goes.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use flowsnap_engine::{
    Affinity, Balancer, Direction, Family, Kind, MOST_BACKENDS, Map, Name, Protocol,
};
use flowsnap_flow::protocol::ct_state::{INVALID, TRACKED};
use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{
    Action, Bucket, Definition, Field, Group, GroupId, GroupKind, Match, Nat, NatKind, Selection,
};

use super::addresses::{answer_for, answer_provider};
use super::balancing::{BACKEND, BALANCER, TO_BACKEND, add_hairpin};
use super::translation::{
    BALANCED, MAPPING, TRANSLATED, forget_route, nat, pass_through, record_with,
};
use super::uplinks::{INBOUND, Site};
use super::{ROUTED_HERE, address_fields, in_router, original_address_fields, to};
use crate::Origin;
use crate::digest::Digest;
use crate::features::entry::on_network;
use crate::features::firewall::{ZONE, state};
use crate::features::rules::forget_profile;
use crate::incremental::{Id, Ids, Sign, Tally};
use crate::macs::GATEWAY_MAC;
use crate::pipeline::matches::{from_port, later_fragments, protocol};
use crate::pipeline::{Change, Clients, Feature, Leg, Scope, Sink};
use crate::question::Question;

/// Where a balancer's clients are, as registers tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Router(Id),
    Network(Id),
}

impl Reach {
    /// A network's balancer goes before its router's.
    fn flow(self, packets: Match) -> (u16, Match) {
        match self {
            Self::Router(router) => (20, packets.and(&in_router(router))),
            Self::Network(network) => (21, packets.and(&on_network(network))),
        }
    }
}

/// A protocol and a port of backends.
type Service = (Family, u8, u16);

/// A balancer that has clients on this host.
#[derive(Debug, PartialEq, Eq)]
struct Plan {
    keys: Arc<Balancer>,
    reach: Reach,
    backends: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Balancers {
    plans: Map<Name, Arc<Plan>>,
    groups: Ids<Name>,
    /// By `backend_group`, on whichever host.
    followers: Tally<Name, Name>,
    services: Tally<Reach, Service>,
    udp_by_address: Tally<(Reach, IpAddr), Name>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Balancer(Name),
    /// Keeps connections straight to a backend apart from balanced ones.
    Service(Reach, Service),
    /// Takes the later fragments for an address to its UDP balancer.
    Fragments(Reach, IpAddr),
}

impl Feature for Balancers {
    type Unit = Unit;

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        for name in self.concerned(change) {
            let plan = Plan::of(&name, change.after).map(Arc::new);
            let old = self.plans.set(&name, plan.clone());
            for (sign, plan) in [(Sign::Plus, plan), (Sign::Minus, old)] {
                let Some(plan) = plan else { continue };
                self.count(sign, &name, &plan);
                if plan.keys.protocol() == Protocol::UDP {
                    stale.push(Unit::Fragments(plan.reach, plan.keys.address()));
                }
            }
            stale.push(Unit::Balancer(name));
        }
        let services = self.services.changes(&before.services);
        stale.extend(services.map(|(&reach, &service)| Unit::Service(reach, service)));
        self.groups.changes_since(&before.groups).map(drop)
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match *unit {
            Unit::Balancer(ref name) => self.balancer(sink, scope, name),
            Unit::Service(reach, service) => {
                self.services.contains(reach, service).then(|| keep_apart(sink, reach, service))
            }
            Unit::Fragments(reach, address) => {
                let mut names = self.udp_by_address.values((reach, address));
                let name = names.next().filter(|_| names.next().is_none())?;
                self.plans.get(name).filter(|plan| !plan.backends.is_empty())?;
                // A later IPv6 fragment does not show its protocol.
                let udp = address.is_ipv4().then(|| protocol(Family::Ipv4, ip_proto::UDP));
                let (priority, packets) =
                    reach.flow(later_fragments(to(address)).and(&udp.unwrap_or_default()));
                sink.flow(
                    BALANCER,
                    priority + 2,
                    origin(name),
                    packets,
                    balance(self.groups.id(name)?),
                );
                Some(())
            }
        }
    }
}

impl Balancers {
    /// The balancers that `change` edits, or whose network, router or `backend_group` it touches.
    fn concerned(&mut self, change: &Change<'_>) -> BTreeSet<Name> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        let mut names = BTreeSet::new();
        if old.balancers().is_empty() && new.balancers().is_empty() {
            return names;
        }
        for edit in old.balancers().diff(new.balancers()) {
            for (sign, balancer) in [(Sign::Plus, edit.new), (Sign::Minus, edit.old)] {
                if let Some(group) = balancer.and_then(|balancer| balancer.backend_group()) {
                    self.followers.count(sign, group.clone(), edit.key.clone());
                }
            }
            names.insert(edit.key.clone());
        }
        let ports = change.ports.iter().flat_map(|change| change.old.into_iter().chain(change.new));
        for group in BTreeSet::from_iter(ports.flat_map(|port| port.groups())) {
            names.extend(self.followers.values(group.clone()).cloned());
        }
        let mut clients =
            BTreeSet::from_iter(change.routers.iter().map(|&it| Clients::Router(it.clone())));
        for scope in [change.before, change.after] {
            let edited = change.networks.iter().filter_map(|&id| scope.local.networks.key(id));
            let routers =
                change.routers.iter().filter_map(|&name| scope.snapshot.routers().get(name));
            let networks = edited.chain(routers.flat_map(|router| router.networks()));
            clients.extend(networks.cloned().map(Clients::Network));
        }
        let balancers = &change.after.local.topology.balancers;
        names.extend(clients.into_iter().flat_map(|clients| balancers.values(clients)).cloned());
        names
    }

    fn count(&mut self, sign: Sign, name: &Name, plan: &Plan) {
        let (address, protocol) = (plan.keys.address(), plan.keys.protocol());
        self.groups.count(sign, name);
        for port in BTreeSet::from_iter(plan.backends.iter().map(SocketAddr::port)) {
            self.services.count(sign, plan.reach, (Family::of(address), protocol.number(), port));
        }
        if protocol == Protocol::UDP {
            self.udp_by_address.count(sign, (plan.reach, address), name.clone());
        }
    }

    fn balancer(&self, sink: &mut Sink<'_>, scope: Scope<'_>, name: &Name) -> Option<()> {
        let (plan, group, origin) = (self.plans.get(name)?, self.groups.id(name)?, origin(name));
        let (keys, address) = (&plan.keys, plan.keys.address());
        let wanted = to_socket(keys.protocol().number(), SocketAddr::new(address, keys.port()));
        let actions =
            if plan.backends.is_empty() { Question::Refused.ask() } else { balance(group) };
        let (priority, packets) = plan.reach.flow(wanted);
        sink.flow(BALANCER, priority, origin.clone(), packets.clone(), actions.clone());
        if !plan.backends.is_empty() {
            sink.define(origin.clone(), Definition::Group(plan.group(group)));
            add_hairpin(sink, origin.clone(), address);
        }
        if keys.protocol() == Protocol::UDP {
            plan.backends.iter().for_each(|&backend| plan.vouch(sink, &origin, backend));
        }
        if let Some(leg) = plan.network_of_address(scope) {
            answer_for(sink, &origin, leg.id, address, GATEWAY_MAC);
            let is_gateway = leg.gateways().any(|(_, gateway)| gateway == address);
            if let Some(uplink) = scope.uplink(leg.keys).filter(|_| !is_gateway) {
                answer_provider(sink, &origin, (leg.id, uplink.patch), address, None);
            }
        }
        // A packet from another router here has no pass to spare for looking its connection up. The
        // group's `ct` finds that too, and then keeps its backend. With no backend it is looked up
        // like any other, so that a connection can finish.
        plan.backends.first()?;
        let site =
            Site::of(scope, scope.router(keys.router()?)?).filter(|it| it.leg.has(address))?;
        let actions = [vec![Action::set(ZONE, site.zone)], actions].concat();
        sink.flow(INBOUND, 42, origin, packets.and(&from_port(ROUTED_HERE)), actions);
        Some(())
    }
}

impl Plan {
    fn of(name: &Name, scope: Scope<'_>) -> Option<Self> {
        let (snapshot, topology) = (scope.snapshot, &scope.local.topology);
        let keys = snapshot.balancers().get(name)?;
        let (reach, router) = match keys.network() {
            Some(it) => (Reach::Network(scope.local.networks.id(it)?), topology.router_of(it)),
            None => (Reach::Router(topology.routers.id(keys.router()?)?), keys.router()),
        };
        let is_in_reach = |network: &Name| {
            Some(network) == keys.network()
                || router.is_some() && topology.router_of(network) == router
        };
        let members = keys.backend_group().into_iter().flat_map(|it| snapshot.members(it).iter());
        let members = members.filter_map(|name| {
            let port =
                snapshot.ports().get(name).filter(|it| it.network().is_some_and(is_in_reach))?;
            let address = port.ips().iter().find(|it| it.is_ipv4() == keys.address().is_ipv4())?;
            Some(SocketAddr::new(*address, keys.target_port()))
        });
        let listed = keys.backends().iter().map(|backend| {
            SocketAddr::new(backend.address(), backend.port().unwrap_or(keys.target_port()))
        });
        let backends = BTreeSet::from_iter(listed.chain(members).take(MOST_BACKENDS));
        Some(Self { keys: Arc::clone(keys), reach, backends: backends.into_iter().collect() })
    }

    /// The one of its clients' networks on which its address is answered for.
    fn network_of_address<'a>(&'a self, scope: Scope<'a>) -> Option<Leg<'a>> {
        match self.keys.network() {
            Some(network) => scope.leg(network),
            None => {
                scope.router(self.keys.router()?)?.legs().find(|it| it.has(self.keys.address()))
            }
        }
    }

    fn group(&self, id: Id) -> Group {
        let family = Family::of(self.keys.address());
        let source_port = port_fields(self.keys.protocol().number()).0;
        let by_connection = (self.keys.affinity() != Affinity::Client).then_some(source_port);
        let fields = [address_fields(family).0].into_iter().chain(by_connection);
        let fields = fields.map(|field| (field, field.full_mask())).collect();
        let mut taken = BTreeSet::new();
        let buckets = self.backends.iter().map(|backend| {
            let home = (Digest::new().text(&backend.to_string()).finish() >> 33) as u32;
            let nat = nat(NatKind::Destination, backend.ip(), Some(backend.port()));
            let id = (home..u32::MAX).find(|&id| taken.insert(id)).unwrap_or(home);
            Bucket::new(id, [record_with(Direction::Egress, nat, BALANCED).into()])
        });
        let selection = Selection::Hash { basis: 0, fields };
        Group::new(GroupId::new(id.get()), GroupKind::Select(selection), buckets.collect())
    }

    /// Lets the UDP connections that `backend` has go on.
    fn vouch(&self, sink: &mut Sink<'_>, origin: &Origin, backend: SocketAddr) {
        let address = self.keys.address();
        let packets = (to_socket(ip_proto::UDP, backend).and(&state(TRACKED, INVALID)))
            .with(original_address_fields(Family::of(address)).1, address)
            .with(Field::CtIpProto, ip_proto::UDP)
            .with(Field::CtTpDst, self.keys.port());
        let (priority, packets) = self.reach.flow(packets);
        sink.flow(BACKEND, priority, origin.clone(), packets, [TO_BACKEND.run()]);
    }
}

fn origin(balancer: &Name) -> Origin {
    Origin::Object(Kind::Balancer, balancer.clone())
}

fn port_fields(number: u8) -> (Field, Field) {
    if number == ip_proto::TCP {
        (Field::TcpSrc, Field::TcpDst)
    } else {
        (Field::UdpSrc, Field::UdpDst)
    }
}

fn to_socket(number: u8, socket: SocketAddr) -> Match {
    let packets = protocol(Family::of(socket.ip()), number).and(&to(socket.ip()));
    packets.with(port_fields(number).1, socket.port())
}

fn balance(group: Id) -> Vec<Action> {
    let choose = [Action::CtClear, Action::Group(GroupId::new(group.get()))];
    [&forget_route()[..], &forget_profile(), &choose].concat()
}

/// A client may connect to a balancer, and from the same port straight to the backend. A translation
/// that names no address gives the second connection another port if it must, and changes nothing else.
fn keep_apart(sink: &mut Sink<'_>, reach: Reach, (family, number, port): Service) {
    let mut nat = Nat::default();
    nat.kind = NatKind::Source;
    let ct = record_with(Direction::Egress, nat, 0);
    let (priority, packets) =
        reach.flow(protocol(family, number).with(port_fields(number).1, port));
    let (fact, actions) =
        ("a balanced connection may look the same", pass_through(ct, TRANSLATED.egress));
    sink.fixed(MAPPING.egress, priority - 10, fact, packets, actions);
}
