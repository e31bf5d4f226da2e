//! Router advertisements: RFC 4861, with the name servers of RFC 8106.

use std::net::IpAddr;

use etherparse::icmpv6::{TYPE_ROUTER_ADVERTISEMENT, TYPE_ROUTER_SOLICITATION};
use flowsnap_compile::GATEWAY_MAC;
use flowsnap_engine::{Family, Subnet};

use super::{Lease, ipv6_server};
use crate::discovery::SOURCE_MAC;
use crate::frame::{self, Datagram, Station, USUAL_TTL, option};

/// Options.
const PREFIX: u8 = 3;
const MTU: u8 = 5;
const NAME_SERVERS: u8 = 25;
const SEARCH_LIST: u8 = 31;

/// Sends the guest to DHCPv6, since port security would drop an address that it made up.
const MANAGED_AND_OTHER: u8 = 0xc0;
const ON_LINK: u8 = 0x80;

/// In seconds, the most that a router can offer. Routing goes on while flowsnap is down, so the
/// guests' routes should too.
const LIFETIME: u16 = u16::MAX;

/// With these, an advertisement fits the least MTU.
const MOST_PREFIXES: usize = 24;

pub(super) fn answer(lease: &Lease<'_>, solicitation: &Datagram<'_>) -> Option<Vec<u8>> {
    solicitation.discovery(TYPE_ROUTER_SOLICITATION)?;
    let has_address = !solicitation.from.1.is_unspecified();
    write(lease, if has_address { solicitation.from } else { frame::all_nodes() })
}

pub(super) fn write(lease: &Lease<'_>, to: Station) -> Option<Vec<u8>> {
    let own = Vec::from_iter(lease.addresses(Family::Ipv6).map(|(_, subnet)| subnet));
    own.first()?;
    let has_way_out = lease.is_routed && own.iter().any(|subnet| subnet.gateway().is_some());
    let [high, low] = if has_way_out { LIFETIME } else { 0 }.to_be_bytes();
    let lifetime = u32::from(LIFETIME).to_be_bytes();

    let unspecified_timers = vec![0; 8];
    let mut body = vec![
        unspecified_timers,
        option(SOURCE_MAC, &[&GATEWAY_MAC.octets()]),
        option(MTU, &[&[0; 4], &lease.mtu.to_be_bytes()]),
    ];
    let (mut subnets, others): (Vec<&Subnet>, Vec<_>) =
        lease.network.subnets().iter().partition(|subnet| own.contains(subnet));
    subnets.extend(others);
    let prefixes = subnets.iter().filter_map(|subnet| {
        let (address, flags) =
            (octets(&subnet.prefix().address())?, [subnet.prefix().length(), ON_LINK]);
        Some(option(PREFIX, &[&flags, &lifetime, &lifetime, &[0; 4], &address]))
    });
    body.extend(prefixes.take(MOST_PREFIXES));
    let servers = Vec::from_iter(lease.dhcp.dns().iter().filter_map(octets).flatten());
    for (kind, list) in [(NAME_SERVERS, servers), (SEARCH_LIST, lease.search_list())] {
        body.extend((!list.is_empty()).then(|| option(kind, &[&[0; 2], &lifetime, &list])));
    }
    let head = (TYPE_ROUTER_ADVERTISEMENT, [USUAL_TTL, MANAGED_AND_OTHER, high, low]);
    frame::discovery(ipv6_server(), to, head, &body.concat())
}

fn octets(address: &IpAddr) -> Option<[u8; 16]> {
    super::ipv6(*address).map(|it| it.octets())
}
