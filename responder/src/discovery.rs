//! ARP and neighbour discovery: asking for a MAC, telling one, and reading what others tell.

use std::net::{IpAddr, Ipv6Addr};

use etherparse::ArpOperation;
use etherparse::icmpv6::{NdpOptionSlice, NdpOptionsIterator};
use flowsnap_compile::{Announced, Compile, Program};
use flowsnap_flow::protocol::icmpv6_type::{NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION};
use flowsnap_flow::{Flow, MacAddr};

use crate::Outgoing;
use crate::frame::{self, Datagram, Station};

/// Options.
pub(crate) const SOURCE_MAC: u8 = 1;
const TARGET_MAC: u8 = 2;

/// An advertisement's flags.
const ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;

/// The frame that tells a network of the address that `flow` has brought to this host, if any.
pub fn announce(program: &Program, flow: &Flow) -> Option<Outgoing> {
    announcement(program, Announced::by(flow)?)
}

pub(crate) fn announcement(program: &Program, announced: Announced) -> Option<Outgoing> {
    let (Announced { network, address, mac }, directory) = (announced, program.directory());
    let frame = match address {
        IpAddr::V4(own) => frame::arp(ArpOperation::REQUEST, (mac, own), (MacAddr::BROADCAST, own)),
        IpAddr::V6(own) => advertisement((mac, own), frame::all_nodes(), 0),
    };
    Some(Outgoing { frame: frame?, actions: directory.flood_on(directory.network(network)?)? })
}

/// The answer to a neighbour solicitation, whose target has `mac`.
pub(crate) fn advertise(solicitation: &Datagram<'_>, mac: MacAddr) -> Option<Vec<u8>> {
    let (_, body) = solicitation.discovery(NEIGHBOUR_SOLICITATION)?;
    let target = Ipv6Addr::from(*body.first_chunk::<16>()?);
    match solicitation.from {
        _ if target.is_multicast() => None,
        // It checks whether the address is free, and has none to be answered at.
        (_, source) if source.is_unspecified() => {
            advertisement((mac, target), frame::all_nodes(), 0)
        }
        asker => advertisement((mac, target), asker, SOLICITED),
    }
}

fn advertisement((mac, target): (MacAddr, Ipv6Addr), to: Station, flags: u8) -> Option<Vec<u8>> {
    let head = (NEIGHBOUR_ADVERTISEMENT, [ROUTER | OVERRIDE | flags, 0, 0, 0]);
    let body = [&target.octets()[..], &frame::option(TARGET_MAC, &[&mac.octets()])].concat();
    frame::discovery((mac, target.into()), to, head, &body)
}

/// Asks who has `target`: only the MAC that is `believed` to, or else everybody.
pub(crate) fn ask(asker: Station, target: IpAddr, believed: Option<MacAddr>) -> Option<Vec<u8>> {
    match (asker.1, target) {
        (IpAddr::V4(own), IpAddr::V4(target)) => {
            let receiver = believed.unwrap_or(MacAddr::BROADCAST);
            frame::arp(ArpOperation::REQUEST, (asker.0, own), (receiver, target))
        }
        (_, IpAddr::V6(target)) => {
            const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
            let group = SOLICITED_NODES | Ipv6Addr::from_bits(target.to_bits() & 0xff_ffff);
            let to = believed.map_or(frame::group(group), |mac| (mac, target.into()));
            let own = frame::option(SOURCE_MAC, &[&asker.0.octets()]);
            let body = [&target.octets()[..], &own].concat();
            frame::discovery(asker, to, (NEIGHBOUR_SOLICITATION, [0; 4]), &body)
        }
        _ => None,
    }
}

/// What ARP or a neighbour advertisement says of an address.
pub(crate) struct Claim {
    pub(crate) address: IpAddr,
    pub(crate) mac: MacAddr,
    /// Whether it replaces another MAC that is known.
    pub(crate) overrides: bool,
}

impl Claim {
    pub(crate) fn read(frame: &[u8]) -> Option<Self> {
        let claim = match frame::arp_sender(frame) {
            Some((mac, address)) => Self { address: address.into(), mac, overrides: true },
            None => Self::advertised(&Datagram::read(frame)?)?,
        };
        (claim.mac != MacAddr::ZERO && !claim.mac.is_multicast()).then_some(claim)
    }

    fn advertised(datagram: &Datagram<'_>) -> Option<Self> {
        let (flags, body) = datagram.discovery(NEIGHBOUR_ADVERTISEMENT)?;
        let (target, options) = body.split_first_chunk::<16>()?;
        // The answer to a solicitation that was sent to its MAC need not repeat that.
        let mut mac = datagram.from.0;
        for option in NdpOptionsIterator::from_slice(options) {
            if let NdpOptionSlice::TargetLinkLayerAddress(it) = option.ok()? {
                mac = MacAddr::new(it.link_layer_address().try_into().ok()?);
            }
        }
        Some(Self { address: (*target).into(), mac, overrides: flags & OVERRIDE != 0 })
    }
}
