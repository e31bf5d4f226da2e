//! Address checks on what a guest sends.
//!
//! A packet can give its source in several places: its IP header, ARP, neighbour discovery. Fixed
//! flows copy each such address into registers and look it up in one shared table, where a miss ends the
//! packet. So a port needs one flow for each MAC and each pair, whatever the protocol.
//!
//! The flow for a MAC also loads the port's number, network and profile. That is how the firewall
//! learns them, in the same pass in which it uses them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_engine::{Direction, Family, Prefix};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Action, Field, Key, MacAddr, Match, Subfield};

use super::controls::counters::count_spoofed;
use super::entry::NETWORK;
use super::firewall::{TRACKING, ZONE};
use super::rules::choose;
use super::switching::DESTINATION;
use crate::Origin;
use crate::pipeline::matches::{
    arp_request, dhcp_request, ethernet, icmp6, icmpv6, ip, unfragmented,
};
use crate::pipeline::{Feature, Guest, NoUnit, Seat, Sink, Stage, USUAL};

pub(super) const LOSS: &str = "port security";

/// Which addresses does the packet give as its source?
pub(super) const SOURCE: Stage = Stage::named("source").losing(LOSS);
/// Which addresses does it give in neighbour discovery?
const DISCOVERY: Stage = Stage::named("discovery").losing(LOSS);
/// Is this address the port's own?
pub(super) const ADDRESSES: Stage = Stage::named("addresses").losing(LOSS);

/// The OpenFlow number of the port that [`identify`] has found. Counters use the upper half.
pub(crate) const PORT: Field = Field::Reg5;

/// What is being checked: its kind, above its MAC.
const CHECKED: Field = Field::Xreg3;
const CHECKED_KIND: Subfield = Subfield::new(CHECKED, 48, 16);
const CHECKED_MAC: Subfield = Subfield::new(CHECKED, 0, 48);
/// The address that goes with that MAC. An IPv4 address takes the low quarter.
const CHECKED_IPV6: Field = Field::Xxreg2;
const CHECKED_IPV4: Field = Field::Reg11;

/// Values of [`CHECKED_KIND`].
const MAC_ALONE: u16 = 1;
const WITH_IPV4: u16 = 4;
const WITH_IPV6: u16 = 6;

/// Fields of a packet that must hold what the sender may use.
#[derive(Clone, Copy)]
enum Source {
    Mac(Field),
    Pair(Field, Field),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct PortSecurity;

impl Feature for PortSecurity {
    type Unit = NoUnit;

    const STAGES: &[Stage] = &[SOURCE, DISCOVERY, ADDRESSES];
    const REGISTERS: &[Field] = &[PORT, CHECKED, CHECKED_IPV6];

    fn fixed_flows(sink: &mut Sink<'_>) {
        source(sink);
        discovery(sink);
        let fact = "port security: the packet claims a MAC or address that is not the port's";
        sink.last(ADDRESSES, fact, [&count_spoofed()[..], &[Action::Exit]].concat());
    }

    /// The MACs and pairs that a local guest may use.
    fn guest_flows(guest: &Guest<'_>, sink: &mut Sink<'_>) {
        let (Some(Seat { number, zone }), Some(mac)) = (guest.seat, guest.port.mac()) else {
            return;
        };
        let mut add = |matches, actions: &[Action]| {
            sink.flow(ADDRESSES, USUAL, Origin::Port(guest.name.clone()), matches, actions);
        };
        let [profile, slots] = choose(guest.profile);
        let identified = [
            Action::set(CHECKED, 0u64),
            Action::set(PORT, number),
            Action::set(NETWORK, guest.network.get()),
            profile,
            slots,
        ];
        let (in_zone, settled) = (Match::new().with(ZONE, zone), &identified[..1]);
        if guest.profile.is_none() {
            // It is tracked for translation, or its packet set out while it had port security.
            return add(in_zone, &identified);
        }
        let source = |kind: u16, mac| {
            in_zone.clone().subfield(CHECKED_MAC, mac).subfield(CHECKED_KIND, kind)
        };
        for mac in guest.macs() {
            add(source(MAC_ALONE, mac), &identified);
        }
        let own = guest.port.ips().iter().copied().chain([IpAddr::V6(mac.link_local())]);
        let own = own.map(|address| (mac, Prefix::from(address)));
        let pairs = guest.port.address_pairs().iter().map(|pair| (pair.mac(), pair.ip()));
        for (mac, prefix) in own.chain(pairs) {
            let (kind, register) = pair_registers(prefix.family());
            add(source(kind, mac).prefix(register, prefix.address(), prefix.length()), settled);
        }
    }
}

/// The actions that load the number, network and profile of the port whose firewall the packet is
/// in. They end the packet if that port has gone, or no longer has the packet's MAC.
pub(super) fn identify(direction: Direction) -> Vec<Action> {
    check(&[Source::Mac(match direction {
        Direction::Egress => Field::EthSrc,
        Direction::Ingress => Field::EthDst,
    })])
}

/// As [`identify`], and a sender's address is checked again. Otherwise an address that only the old
/// configuration allows could pass by a rule that only the new one has.
pub(super) fn identify_and_check(direction: Direction, family: Family) -> Vec<Action> {
    let address = if family == Family::Ipv4 { Field::Ipv4Src } else { Field::Ipv6Src };
    let source = (direction == Direction::Egress).then_some(Source::Pair(Field::EthSrc, address));
    [check(source.as_slice()), identify(direction)].concat()
}

/// The MAC that a lookup in [`ADDRESSES`] asks about, with its address if it has one.
pub(super) fn asked_source(packet: &Key) -> (MacAddr, Option<IpAddr>) {
    let read = |bits: Subfield| (packet.get(bits.field()) & bits.mask()) >> bits.offset();
    let address = match read(CHECKED_KIND) as u16 {
        WITH_IPV4 => Some(Ipv4Addr::from_bits(packet.get(CHECKED_IPV4) as u32).into()),
        WITH_IPV6 => Some(Ipv6Addr::from_bits(packet.get(CHECKED_IPV6)).into()),
        _ => None,
    };
    (MacAddr::from_bits(read(CHECKED_MAC) as u64), address)
}

fn pair_registers(family: Family) -> (u16, Field) {
    match family {
        Family::Ipv4 => (WITH_IPV4, CHECKED_IPV4),
        Family::Ipv6 => (WITH_IPV6, CHECKED_IPV6),
    }
}

fn source(sink: &mut Sink<'_>) {
    use Field::{ArpSha, ArpSpa, EthSrc, Ipv4Src, Ipv6Src};
    use Source::{Mac, Pair};
    let mut add = |priority, fact, packets, sources: &[Source], next| {
        sink.fixed(SOURCE, priority, fact, packets, checked(sources, next));
    };

    let (arp, probe) = (ethernet(eth_type::ARP), arp_request().with(ArpSpa, Ipv4Addr::UNSPECIFIED));
    add(20, "an ARP probe", probe, &[Mac(EthSrc), Mac(ArpSha)], DESTINATION);
    add(10, "ARP", arp, &[Pair(EthSrc, ArpSpa), Mac(ArpSha)], DESTINATION);
    add(10, "RARP", ethernet(eth_type::RARP), &[Mac(EthSrc)], DESTINATION);

    let unaddressed = "a guest may send this before it has an address";
    let dhcp = dhcp_request(Family::Ipv4).with(Ipv4Src, Ipv4Addr::UNSPECIFIED);
    add(20, unaddressed, dhcp, &[Mac(EthSrc)], DISCOVERY);
    for kind in
        [icmpv6::NEIGHBOUR_SOLICITATION, icmpv6::MLD_QUERY].into_iter().chain(icmpv6::MLD_REPORTS)
    {
        let packets = icmp6(kind).with(Ipv6Src, Ipv6Addr::UNSPECIFIED);
        add(20, unaddressed, packets, &[Mac(EthSrc)], DISCOVERY);
    }
    add(10, "IPv4", ip(Family::Ipv4), &[Pair(EthSrc, Ipv4Src)], DISCOVERY);
    add(10, "IPv6", ip(Family::Ipv6), &[Pair(EthSrc, Ipv6Src)], DISCOVERY);
    sink.last(SOURCE, "port security: the frame is neither IP nor ARP", count_spoofed());
}

fn discovery(sink: &mut Sink<'_>) {
    use Field::{EthSrc, NdSll, NdTarget, NdTll};
    use Source::{Mac, Pair};
    const MALFORMED: &str = "port security: the neighbour discovery message is malformed";
    let next = TRACKING.egress;

    let solicitation = (icmpv6::NEIGHBOUR_SOLICITATION, NdSll, None, Mac(NdSll));
    let advertisement = (
        icmpv6::NEIGHBOUR_ADVERTISEMENT,
        NdTll,
        Some(Pair(EthSrc, NdTarget)),
        Pair(NdTll, NdTarget),
    );
    for (kind, option, without_option, with_option) in [solicitation, advertisement] {
        let mut add = |priority, fact, packets, actions: Vec<Action>| {
            sink.fixed(DISCOVERY, priority, fact, packets, actions);
        };
        // The switch reads the target and options only of a whole message with code 0, and leaves
        // them all zero if an option comes twice.
        let readable = unfragmented(icmp6(kind).with(Field::Icmpv6Code, 0u8));
        add(
            40,
            MALFORMED,
            readable.clone().with(NdTarget, Ipv6Addr::UNSPECIFIED),
            count_spoofed().into(),
        );
        let bare = readable.clone().with(option, MacAddr::ZERO);
        add(
            30,
            "neighbour discovery without a MAC",
            bare,
            checked(without_option.as_slice(), next),
        );
        add(20, "neighbour discovery with a MAC", readable, checked(&[with_option], next));
        add(10, MALFORMED, icmp6(kind), count_spoofed().into());
    }
    sink.last(DISCOVERY, "not neighbour discovery", [next.run()]);
}

/// The actions that run `next` if all `sources` hold.
fn checked(sources: &[Source], next: Stage) -> Vec<Action> {
    let mut actions = check(sources);
    actions.push(next.run());
    actions
}

/// The actions that end the packet unless all `sources` hold.
fn check(sources: &[Source]) -> Vec<Action> {
    let mut actions = Vec::new();
    for source in sources {
        let (Source::Mac(mac) | Source::Pair(mac, _)) = *source;
        actions.push(Action::copy(mac, CHECKED_MAC));
        if let Source::Pair(_, address) = *source {
            let family = if address.bits() == 32 { Family::Ipv4 } else { Family::Ipv6 };
            let (kind, register) = pair_registers(family);
            actions.extend([Action::load(CHECKED_KIND, kind), Action::copy(address, register)]);
            // An address left in a register would give each source its own recirculation id.
            actions.extend([ADDRESSES.run(), Action::set(register, 0u8)]);
        } else {
            actions.extend([Action::load(CHECKED_KIND, MAC_ALONE), ADDRESSES.run()]);
        }
    }
    actions
}
