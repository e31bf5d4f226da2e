//! Services: guests' connections to a program of the host, each from an address that tells its port.
//!
//! The address is given in the guest's own zone, like a public one. The program's port is a network
//! of its own, on which its MAC is asked for like any next hop's, and which leads nowhere else.

use std::net::IpAddr;

use flowsnap_engine::{DeviceId, Direction, Family, Kind, Name, Service, Snapshot, callers};
use flowsnap_flow::protocol::ct_state::{INVALID, RELATED, REPLY, TRACKED};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, Match, NatKind};

use super::addresses::{answer_arp, answer_for, answer_provider};
use super::balancing::BALANCER;
use super::next_hops::{ASKED, ask_as};
use super::translation::{CALLING, FORGET, TRANSLATED, marked, nat, pass_through, record_with};
use super::{NEXT_NETWORK, address_fields, from, to};
use crate::Origin;
use crate::features::entry::{ENTRY, NETWORK, on_network};
use crate::features::firewall::{CONNECTION, ZONE, in_zone, state};
use crate::features::neighbours::NEIGHBOUR;
use crate::features::port_security::identify;
use crate::features::switching::DESTINATION;
use crate::incremental::Id;
use crate::macs::GATEWAY_MAC;
use crate::pipeline::matches::{arp_request, ethernet, from_port, ip};
use crate::pipeline::{Change, DROP, Feature, Scope, Seat, Sink, Stage, USUAL, link_of};
use crate::question::{Question, address_register};

const NOT_AN_ANSWER: &str = "a service can only answer";
const STALE: &str = "its translation is out of date";

/// Which address stands for its sender?
const CALLER: Stage = Stage::named("caller").losing("the service is not set up for the port");
/// Is that address still the port's, and for which service?
const CALLED: Stage = Stage::named("called").losing(STALE);
/// Is it for one of that service's addresses?
const SERVICE: Stage = Stage::named("service").losing(STALE);
/// Which guest does the program mean?
const ANSWER: Stage = Stage::named("service's answer").losing(NOT_AN_ANSWER);
/// Has that guest called?
const ANSWERED: Stage = Stage::named("answered").losing(NOT_AN_ANSWER);

#[derive(Debug, Clone, Default)]
pub(crate) struct Services;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// What all services share.
    Shared,
    Service(Name),
    /// A service, as a network sees it.
    Offer(Name, Id),
    /// A service, and a port that calls it.
    Caller(Name, Name),
}

impl Feature for Services {
    type Unit = Unit;

    const STAGES: &[Stage] = &[CALLER, CALLED, SERVICE, ANSWER, ANSWERED];

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        let (were, are) =
            (&change.before.local.topology.services, &change.after.local.topology.services);
        if were.is_empty() && are.is_empty() {
            return Some(());
        }
        stale.extend((were.is_empty() != are.is_empty()).then_some(Unit::Shared));
        for (name, service) in were.iter().chain(are.iter()) {
            let number =
                |snapshot: &Snapshot| snapshot.number(&DeviceId::Port(service.port().clone()));
            let is_edited = were.get(name) != are.get(name);
            stale.extend(
                (is_edited || number(old) != number(new)).then(|| Unit::Service(name.clone())),
            );
            stale.extend(change.networks.iter().map(|&network| Unit::Offer(name.clone(), network)));
            for scope in [change.before, change.after].into_iter().filter(|_| is_edited) {
                let networks = scope.snapshot.networks().keys();
                let networks = networks.filter_map(|network| scope.local.networks.id(network));
                stale.extend(networks.map(|network| Unit::Offer(name.clone(), network)));
            }
            let guests = change.guests().filter(|(_, guest)| guest.seat.is_some());
            stale.extend(guests.map(|(_, guest)| Unit::Caller(name.clone(), guest.name.clone())));
            // Its flows are there only while the service is.
            let held = [old, new]
                .into_iter()
                .filter(|_| is_edited)
                .flat_map(|it| callers(it).ports().iter());
            let held = held.filter(|((service, _), _)| service == name);
            stale.extend(held.map(|(_, port)| Unit::Caller(name.clone(), port.clone())));
        }
        for dealt in callers(old).ports().diff(callers(new).ports()) {
            let ports = dealt.old.into_iter().chain(dealt.new);
            stale.extend(ports.map(|port| Unit::Caller(dealt.key.0.clone(), port.clone())));
        }
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let services = &scope.local.topology.services;
        let name = match unit {
            Unit::Shared => return (!services.is_empty()).then(|| shared(sink)),
            Unit::Service(name) | Unit::Offer(name, _) | Unit::Caller(name, _) => name,
        };
        let (keys, link) = (&**services.get(name)?, scope.local.networks.id(&link_of(name))?);
        let service =
            LocalService { name, keys, link, origin: Origin::Object(Kind::Service, name.clone()) };
        match unit {
            Unit::Offer(_, network) => service.offer(sink, scope, *network),
            Unit::Caller(_, port) => service.caller(sink, scope, port),
            _ => service.link(sink, scope),
        }
    }
}

fn shared(sink: &mut Sink<'_>) {
    sink.last(CALLER, "the port has no address in the service yet", DROP);
    let onward = [identify(Direction::Egress), vec![CALLED.run()]].concat();
    sink.fixed(TRANSLATED.egress, 45, "its connection is with a service", marked(CALLING), onward);
    let fact = "its connection has an address that is no longer the port's";
    sink.fixed(CALLED, 5, fact, state(0, REPLY | RELATED), [FORGET.run()]);
    sink.last(CALLED, fact, DROP);
    let fact = "the service no longer has this address, or its port is not up";
    sink.last(SERVICE, fact, DROP);

    let (fact, arp) = ("it may tell the program's MAC", ethernet(eth_type::ARP));
    sink.fixed(ANSWER, 5, fact, arp, Question::Announcement.ask());
    sink.last(ANSWER, "it is for no caller", DROP);
    for follows in [REPLY, RELATED] {
        let answers = marked(CALLING).and(&state(TRACKED | follows, INVALID));
        sink.fixed(ANSWERED, USUAL, "the guest has called", answers, [CONNECTION.ingress.run()]);
    }
    sink.last(ANSWERED, "a service can answer, but open nothing", DROP);
}

struct LocalService<'a> {
    name: &'a Name,
    keys: &'a Service,
    /// The network that its port is.
    link: Id,
    origin: Origin,
}

impl LocalService<'_> {
    fn add(
        &self,
        sink: &mut Sink<'_>,
        stage: Stage,
        priority: u16,
        packets: Match,
        actions: &[Action],
    ) {
        sink.flow(stage, priority, self.origin.clone(), packets, actions);
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.keys.addresses().iter().copied().map(IpAddr::V4)
    }

    /// The program's side.
    fn link(&self, sink: &mut Sink<'_>, scope: Scope<'_>) -> Option<()> {
        let number = scope.snapshot.number(&DeviceId::Port(self.keys.port().clone()))?;
        let (here, callers) = (on_network(self.link), self.keys.callers());
        let enter = [
            Action::set(NETWORK, self.link.get()),
            Action::set(Field::PktMark, 0u32),
            ANSWER.run(),
        ];
        self.add(sink, ENTRY, USUAL, from_port(number).with(Field::VlanVid, 0u16), &enter);
        let for_callers = arp_request().prefix(Field::ArpTpa, callers.address(), callers.length());
        self.add(sink, ANSWER, USUAL, for_callers.and(&here), &answer_arp(GATEWAY_MAC));
        self.add(sink, DESTINATION, 60, here.clone(), &[Action::output(number)]);
        let unknown = here.clone().and(&ip(Family::Ipv4));
        self.add(sink, NEIGHBOUR, ASKED, unknown, &ask_as(GATEWAY_MAC, callers.address()));
        let next_hop = Action::copy(address_fields(Family::Ipv4).1, address_register(Family::Ipv4));
        let onward = [Action::set(Field::EthSrc, GATEWAY_MAC), next_hop, NEIGHBOUR.run()];
        self.addresses().for_each(|it| self.add(sink, SERVICE, USUAL, to(it).and(&here), &onward));
        Some(())
    }

    /// Catches what the guests of `network` send to the service, to whichever MAC.
    fn offer(&self, sink: &mut Sink<'_>, scope: Scope<'_>, network: Id) -> Option<()> {
        let (_, keys) = scope.network(network).filter(|(name, _)| self.keys.serves(name))?;
        for address in self.addresses() {
            let call = [Action::set(NEXT_NETWORK, self.link.get()), CALLER.run()];
            self.add(sink, BALANCER, 30, to(address).and(&on_network(network)), &call);
            answer_for(sink, &self.origin, network, address, GATEWAY_MAC);
            let is_gateway = keys.subnets().iter().any(|it| it.gateway() == Some(address));
            if let Some(uplink) = scope.uplink(keys).filter(|_| !is_gateway) {
                answer_provider(sink, &self.origin, (network, uplink.patch), address, None);
            }
        }
        Some(())
    }

    fn caller(&self, sink: &mut Sink<'_>, scope: Scope<'_>, name: &Name) -> Option<()> {
        let port = scope.snapshot.ports().get(name)?;
        let mac = port.mac().filter(|_| port.network().is_some_and(|it| self.keys.serves(it)))?;
        let Seat { zone, .. } = Seat::of(&DeviceId::Port(name.clone()), scope.snapshot)?;
        let address = IpAddr::V4(callers(scope.snapshot).address(self.name, name)?);

        let calling = ip(Family::Ipv4).with(ZONE, zone).with(NEXT_NETWORK, self.link.get());
        let record = record_with(Direction::Egress, nat(NatKind::Source, address, None), CALLING);
        self.add(sink, CALLER, USUAL, calling, &pass_through(record, TRANSLATED.egress));
        let onward = [Action::set(NETWORK, self.link.get()), SERVICE.run()];
        self.add(sink, CALLED, USUAL, from(address).with(ZONE, zone), &onward);
        let frame = [Action::set(Field::EthSrc, GATEWAY_MAC), Action::set(Field::EthDst, mac)];
        let back =
            [&frame[..], &[Action::set(ZONE, zone)], &pass_through(in_zone(), ANSWERED)].concat();
        self.add(sink, ANSWER, USUAL, to(address).and(&on_network(self.link)), &back);
        Some(())
    }
}
