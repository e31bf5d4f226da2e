//! Address checks on what a guest sends.
//!
//! A packet can claim an address in several places: its IP header, ARP, neighbour discovery. Fixed
//! flows copy each claim into registers and look it up in one shared table, where a miss ends the
//! packet. So a port needs one flow for each MAC and each pair, whatever the protocol.
//!
//! The flow for a MAC also loads the port's number, network and profile. That is how the firewall
//! learns them, in the same pass in which it uses them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_engine::{Direction, Family, Prefix};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, MacAddr, Match};

use super::matches::{arp_request, dhcp_request, ethernet, icmp6, icmpv6, ip, unfragmented};
use super::registers::{
    CLAIM, CLAIM_KIND, CLAIMED_IPV4, CLAIMED_IPV6, CLAIMED_MAC, NETWORK, PORT, PROFILE, UNSECURED,
    ZONE,
};
use super::sink::{DROP, USUAL};
use super::{Sink, Stage};
use crate::Origin;
use crate::compile::ids::Id;
use crate::compile::plan::{Guest, Seat};

/// Values of [`CLAIM_KIND`].
const MAC_ALONE: u16 = 1;
const WITH_IPV4: u16 = 4;
const WITH_IPV6: u16 = 6;

/// Fields of a packet that must hold what the sender may use.
#[derive(Clone, Copy)]
enum Claim {
    Mac(Field),
    Pair(Field, Field),
}

pub(super) fn fixed_flows(sink: &mut Sink<'_>) {
    source(sink);
    discovery(sink);
    let fact = "port security: the packet claims a MAC or address that is not the port's";
    sink.last(Stage::Claims, fact, [Action::Exit]);
}

/// The MACs and pairs that a local guest may use.
pub(super) fn sources(sink: &mut Sink<'_>, guest: &Guest<'_>) {
    let (Some(Seat { number, zone }), Some(mac)) = (guest.seat, guest.port.mac()) else { return };
    let mut add = |matches, actions: &[Action]| {
        sink.flow(Stage::Claims, USUAL, Origin::Port(guest.name.clone()), matches, actions);
    };
    let identified = [
        Action::set(CLAIM, 0u64),
        Action::set(PORT, number),
        Action::set(NETWORK, guest.network.get()),
        Action::set(PROFILE, guest.profile.map_or(UNSECURED, Id::get)),
    ];
    let (in_zone, settled) = (Match::new().with(ZONE, zone), &identified[..1]);
    if guest.profile.is_none() {
        // Only packets come here that set out while the port still had port security.
        return add(in_zone, &identified);
    }
    let claim =
        |kind: u16, mac| in_zone.clone().subfield(CLAIMED_MAC, mac).subfield(CLAIM_KIND, kind);
    for mac in guest.macs() {
        add(claim(MAC_ALONE, mac), &identified);
    }
    let own = guest.port.ips().iter().copied().chain([IpAddr::V6(mac.link_local())]);
    let own = own.map(|address| (mac, Prefix::from(address)));
    let pairs = guest.port.address_pairs().iter().map(|pair| (pair.mac(), pair.ip()));
    for (mac, prefix) in own.chain(pairs) {
        let (kind, register) = pair_registers(prefix.family());
        add(claim(kind, mac).prefix(register, prefix.address(), prefix.length()), settled);
    }
}

/// The actions that load the number, network and profile of the port whose firewall the packet is
/// in. They end the packet if that port has gone, or no longer has the packet's MAC.
pub(super) fn identify(direction: Direction) -> Vec<Action> {
    check(&[Claim::Mac(match direction {
        Direction::Egress => Field::EthSrc,
        Direction::Ingress => Field::EthDst,
    })])
}

/// As [`identify`], and a sender's address is checked again. Otherwise an address that only the old
/// configuration allows could pass by a rule that only the new one has.
pub(super) fn identify_and_check(direction: Direction, family: Family) -> Vec<Action> {
    let address = if family == Family::Ipv4 { Field::Ipv4Src } else { Field::Ipv6Src };
    let source = (direction == Direction::Egress).then_some(Claim::Pair(Field::EthSrc, address));
    [check(source.as_slice()), identify(direction)].concat()
}

fn pair_registers(family: Family) -> (u16, Field) {
    match family {
        Family::Ipv4 => (WITH_IPV4, CLAIMED_IPV4),
        Family::Ipv6 => (WITH_IPV6, CLAIMED_IPV6),
    }
}

fn source(sink: &mut Sink<'_>) {
    use Claim::{Mac, Pair};
    use Field::{ArpSha, ArpSpa, EthSrc, Ipv4Src, Ipv6Src};
    let mut add = |priority, fact, packets, claims: &[Claim], next| {
        sink.fixed(Stage::Source, priority, fact, packets, checked(claims, next));
    };

    let (arp, probe) = (ethernet(eth_type::ARP), arp_request().with(ArpSpa, Ipv4Addr::UNSPECIFIED));
    add(20, "an ARP probe", probe, &[Mac(EthSrc), Mac(ArpSha)], Stage::Destination);
    add(10, "ARP", arp, &[Pair(EthSrc, ArpSpa), Mac(ArpSha)], Stage::Destination);
    add(10, "RARP", ethernet(eth_type::RARP), &[Mac(EthSrc)], Stage::Destination);

    let unaddressed = "a guest may send this before it has an address";
    let dhcp = dhcp_request(Family::Ipv4).with(Ipv4Src, Ipv4Addr::UNSPECIFIED);
    add(20, unaddressed, dhcp, &[Mac(EthSrc)], Stage::Discovery);
    for kind in
        [icmpv6::NEIGHBOUR_SOLICITATION, icmpv6::MLD_QUERY].into_iter().chain(icmpv6::MLD_REPORTS)
    {
        let packets = icmp6(kind).with(Ipv6Src, Ipv6Addr::UNSPECIFIED);
        add(20, unaddressed, packets, &[Mac(EthSrc)], Stage::Discovery);
    }
    add(10, "IPv4", ip(Family::Ipv4), &[Pair(EthSrc, Ipv4Src)], Stage::Discovery);
    add(10, "IPv6", ip(Family::Ipv6), &[Pair(EthSrc, Ipv6Src)], Stage::Discovery);
    sink.last(Stage::Source, "port security: the frame is neither IP nor ARP", DROP);
}

fn discovery(sink: &mut Sink<'_>) {
    use Claim::{Mac, Pair};
    use Field::{EthSrc, NdSll, NdTarget, NdTll};
    const MALFORMED: &str = "port security: the neighbour discovery message is malformed";
    let next = Stage::Tracking(Direction::Egress);

    let solicitation = (icmpv6::NEIGHBOUR_SOLICITATION, NdSll, None, Mac(NdSll));
    let advertisement = (
        icmpv6::NEIGHBOUR_ADVERTISEMENT,
        NdTll,
        Some(Pair(EthSrc, NdTarget)),
        Pair(NdTll, NdTarget),
    );
    for (kind, option, without_option, with_option) in [solicitation, advertisement] {
        let mut add = |priority, fact, packets, actions: Vec<Action>| {
            sink.fixed(Stage::Discovery, priority, fact, packets, actions);
        };
        // The switch reads the target and options only of a whole message with code 0, and leaves
        // them all zero if an option comes twice.
        let readable = unfragmented(icmp6(kind).with(Field::Icmpv6Code, 0u8));
        add(40, MALFORMED, readable.clone().with(NdTarget, Ipv6Addr::UNSPECIFIED), DROP.into());
        let bare = readable.clone().with(option, MacAddr::ZERO);
        add(
            30,
            "neighbour discovery without a MAC",
            bare,
            checked(without_option.as_slice(), next),
        );
        add(20, "neighbour discovery with a MAC", readable, checked(&[with_option], next));
        add(10, MALFORMED, icmp6(kind), DROP.into());
    }
    sink.last(Stage::Discovery, "not neighbour discovery", [next.run()]);
}

/// The actions that run `next` if all `claims` hold.
fn checked(claims: &[Claim], next: Stage) -> Vec<Action> {
    let mut actions = check(claims);
    actions.push(next.run());
    actions
}

/// The actions that end the packet unless all `claims` hold.
fn check(claims: &[Claim]) -> Vec<Action> {
    let mut actions = Vec::new();
    for claim in claims {
        let (Claim::Mac(mac) | Claim::Pair(mac, _)) = *claim;
        actions.push(Action::copy(mac, CLAIMED_MAC));
        if let Claim::Pair(_, address) = *claim {
            let family = if address.bits() == 32 { Family::Ipv4 } else { Family::Ipv6 };
            let (kind, register) = pair_registers(family);
            actions.extend([Action::load(CLAIM_KIND, kind), Action::copy(address, register)]);
            // An address left in a register would give each source its own recirculation id.
            actions.extend([Stage::Claims.run(), Action::set(register, 0u8)]);
        } else {
            actions.extend([Action::load(CLAIM_KIND, MAC_ALONE), Stage::Claims.run()]);
        }
    }
    actions
}
