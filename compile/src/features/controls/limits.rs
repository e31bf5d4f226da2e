//! Each port's limits: meters on what it sends and receives, and a bound on its conntrack zone.
//!
//! What a guest sends is metered before anything else is done with it. What it receives is metered
//! after its rules and the hooks, so that traffic which they drop takes nothing from it.

use flowsnap_engine::{Map, Name};
use flowsnap_flow::protocol::ct_state::{INVALID, NEW, TRACKED};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Band, Definition, Field, Match, Meter, OfPort};

use super::counters::Cause;
use super::{PORT_NUMBER, Purpose, at_port, stateless};
use crate::Origin;
use crate::features::firewall::{JUDGED, RECORDED, state};
use crate::features::gateway::translation::TRANSLATED;
use crate::features::hooks;
use crate::features::port_security::PORT;
use crate::incremental::{Sign, Tally};
use crate::pipeline::matches::icmpv6::{
    MLD_QUERY, MLD_REPORTS, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_ADVERTISEMENT,
    ROUTER_SOLICITATION,
};
use crate::pipeline::matches::{
    DIRECTIONS, FAMILIES, dhcp_reply, dhcp_request, ethernet, from_port, icmp6, multicast,
};
use crate::pipeline::{Change, DROP, Feature, Guest, Scope, Seat, Sink, Stage, USUAL};

/// Which of its sender's meters is it for?
const SENDING: Stage = Stage::named("egress limits");
pub(crate) const SENT_PACKETS: Stage = Stage::named("egress packet limit");
const SENT_BITS: Stage = Stage::named("egress bandwidth limit");
/// Has its sender sent too much of what a guest needs to stay on its network?
const ALLOWANCE: Stage = Stage::named("egress allowance");
/// Does its receiver have a limit?
pub(crate) const DELIVERY: Stage = Stage::named("delivery");
const RECEIVED_BITS: Stage = Stage::named("ingress limit");

/// The rules let these protocols pass, so without a meter they would be a way around the limits.
const ALLOWED_PACKETS: Band = Band::new(100, Some(200));

/// A bucket holds a quarter of a second. TCP may pause for 200 ms after a loss, and with less could not
/// make up for that.
const BURSTS_IN_A_SECOND: u32 = 4;
/// The kernel meters a 64 KiB segment whole, before it is cut into packets.
const LEAST_KILOBITS: u32 = 600;
const LEAST_PACKETS: u32 = 10;

/// The priority of a port's meter among the flows that deliver what hooks have passed. Floods go first.
const AFTER_HOOKS: u16 = USUAL - 2;

/// A port of this host that has a limit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limited {
    /// Its name.
    pub name: Name,
    /// Its conntrack zone.
    pub zone: u16,
    /// Its limits.
    pub limits: flowsnap_engine::Limits,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Limits {
    pub(crate) ports: Map<OfPort, Limited>,
    kinds: Tally<Kind, ()>,
}

/// The flows that all ports with one kind of limit share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Egress,
    Ingress,
    Connections,
}

impl Feature for Limits {
    type Unit = Kind;

    const STAGES: &[Stage] =
        &[SENDING, SENT_PACKETS, SENT_BITS, ALLOWANCE, DELIVERY, RECEIVED_BITS];

    fn fixed_flows(sink: &mut Sink<'_>) {
        sink.last(DELIVERY, "its receiver has no limit", [output()]);
    }

    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let limits = guest.port.limits();
        let Some(Seat { number, zone }) = guest.seat.filter(|_| !limits.is_empty()) else { return };
        let origin = Origin::Port(guest.name.clone());
        let band = |rate: u32, least| Band::new(rate, Some((rate / BURSTS_IN_A_SECOND).max(least)));
        let bits = |kbps: Option<u32>| kbps.map(|rate| band(rate, LEAST_KILOBITS));
        let packets = limits.egress_pps().map(|rate| band(rate, LEAST_PACKETS));
        let allowance = on_sending(guest).map(|_| ALLOWED_PACKETS);
        for (stage, purpose, band, whose) in [
            (SENT_BITS, Purpose::EgressBits, bits(limits.egress_kbps()), from_port(number)),
            (SENT_PACKETS, Purpose::EgressPackets, packets, from_port(number)),
            (ALLOWANCE, Purpose::EgressAllowance, allowance, from_port(number)),
            (RECEIVED_BITS, Purpose::IngressBits, bits(limits.ingress_kbps()), at_port(number)),
        ] {
            let Some(band) = band else { continue };
            let mut meter = Meter::new(purpose.meter(number), vec![band]);
            meter.counts_packets = !matches!(purpose, Purpose::EgressBits | Purpose::IngressBits);
            meter.keeps_statistics = true;
            sink.flow(stage, USUAL, origin.clone(), whose, [Action::Meter(meter.id)]);
            sink.define(origin.clone(), Definition::Meter(meter));
        }
        if limits.connections().is_some() {
            stateless::count_routed(sink, &origin, zone);
        }
        if limits.ingress_kbps().is_some() && sink.has_ingress_hooks() {
            let metered = deliver_shared(number, output());
            sink.flow(hooks::DELIVERY, AFTER_HOOKS, origin, at_port(number), [metered]);
        } else if limits.ingress_kbps().is_some() {
            sink.flow(DELIVERY, USUAL, origin, at_port(number), [RECEIVED_BITS.run(), output()]);
        }
    }

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Kind>) -> Option<()> {
        // Ports may trade numbers, so all leave before any comes.
        for (sign, guests) in [(Sign::Minus, &change.gone), (Sign::Plus, &change.come)] {
            for guest in guests.iter().filter(|guest| !guest.port.limits().is_empty()) {
                let Some(Seat { number, zone }) = guest.seat else { continue };
                let limited =
                    Limited { name: guest.name.clone(), zone, limits: *guest.port.limits() };
                for (kind, has_it) in [
                    (Kind::Egress, on_sending(guest).is_some()),
                    (Kind::Ingress, limited.limits.ingress_kbps().is_some()),
                    (Kind::Connections, limited.limits.connections().is_some()),
                ] {
                    if has_it {
                        self.kinds.count(sign, kind, ());
                    }
                }
                self.ports.set(&number, (sign == Sign::Plus).then_some(limited));
            }
        }
        stale.extend(self.kinds.changed_keys(&before.kinds));
        Some(())
    }

    fn unit_flows(&self, &kind: &Kind, _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        self.kinds.has(kind).then(|| match kind {
            Kind::Egress => sending(sink),
            Kind::Ingress => receiving(sink),
            Kind::Connections => connections(sink),
        })
    }
}

/// The action that meters what `guest` sends, if that is limited.
pub(crate) fn on_sending(guest: &Guest<'_>) -> Option<Action> {
    let limits = guest.port.limits();
    limits.egress_kbps().or(limits.egress_pps()).map(|_| SENDING.run())
}

/// The actions that deliver to a limited port that has no firewall.
pub(crate) fn deliver(number: OfPort) -> [Action; 2] {
    [Action::set(PORT, number), DELIVERY.run()]
}

/// The action that meters a copy of a frame that other ports get too, and then runs `delivery` on it.
/// A meter's drop ends all that follows, and the switch makes a true copy only for a meter that
/// stands in the `clone` itself.
pub(crate) fn deliver_shared(number: OfPort, delivery: Action) -> Action {
    let meter = Action::Meter(Purpose::IngressBits.meter(number));
    Action::Clone([meter, delivery].into())
}

/// The port that this meter of the networks' bridge limits.
pub fn limited_by(meter: u32) -> Option<OfPort> {
    let limiting = Purpose::EgressBits as u32..=Purpose::IngressBits as u32;
    limiting.contains(&(meter >> 16)).then(|| OfPort::new(meter as u16))
}

fn output() -> Action {
    Action::OutputField(PORT_NUMBER)
}

const ESSENTIAL: &str = "ARP, neighbour discovery and DHCP work whatever the limits";

fn essential(dhcp: fn(flowsnap_engine::Family) -> Match, more: &[u8]) -> Vec<Match> {
    let discovery = [NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT].iter().chain(more);
    let discovery = discovery.copied().map(icmp6);
    discovery.chain(FAMILIES.map(dhcp)).chain([ethernet(eth_type::ARP)]).collect()
}

fn sending(sink: &mut Sink<'_>) {
    for packets in essential(dhcp_request, &[&MLD_REPORTS[..], &[ROUTER_SOLICITATION]].concat()) {
        sink.fixed(SENDING, USUAL, ESSENTIAL, packets, [ALLOWANCE.run()]);
    }
    sink.last(
        SENDING,
        "it counts against its sender's limits",
        [SENT_PACKETS.run(), SENT_BITS.run()],
    );
    for stage in [SENT_PACKETS, SENT_BITS, ALLOWANCE] {
        sink.last(stage, "its sender has none", DROP);
    }
}

fn receiving(sink: &mut Sink<'_>) {
    let essential = essential(dhcp_reply, &[ROUTER_ADVERTISEMENT, MLD_QUERY]);
    if sink.has_ingress_hooks() {
        for packets in essential.into_iter().chain([multicast()]) {
            let fact = "no limit is for its kind";
            sink.fixed(hooks::DELIVERY, AFTER_HOOKS + 1, fact, packets, [output()]);
        }
        return;
    }
    essential.into_iter().for_each(|it| sink.fixed(RECEIVED_BITS, 20, ESSENTIAL, it, DROP));
    sink.last(RECEIVED_BITS, "its receiver has none", DROP);
}

/// At a zone's limit the kernel drops the packet. The userspace datapath lets it go on with no
/// connection, which shows in its mark.
fn connections(sink: &mut Sink<'_>) {
    let unrecorded = state(TRACKED | NEW, INVALID).masked(Field::CtMark, 0u32, JUDGED);
    for stage in DIRECTIONS.into_iter().flat_map(|it| [RECORDED.of(it), TRANSLATED.of(it)]) {
        let fact = "the port has as many connections as it may";
        sink.fixed(stage, 65, fact, unrecorded.clone(), Cause::Limits.count());
    }
}
