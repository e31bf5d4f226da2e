//! Routes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap::Prefix;
use nix::libc;
use nix::sys::socket::SockProtocol;

use super::{address, ask, attribute, family, find, message, number, read_address, send};

/// The size of an `rtmsg`.
const FIXED: usize = 12;
const RTAX_MTU: u16 = 2;
const RTAX_ADVMSS: u16 = 8;

pub(crate) struct Route {
    pub(crate) to: Prefix,
    /// Without it, `to` is on the link.
    pub(crate) via: Option<IpAddr>,
    pub(crate) mtu: Option<u32>,
    pub(crate) advertised_mss: Option<u32>,
    pub(crate) priority: Option<u32>,
    pub(crate) table: Option<u32>,
    pub(crate) scope: Option<u8>,
}

/// Adds a route, after any that other links have to the same prefix.
pub(crate) fn add(link: u32, route: &Route) -> io::Result<()> {
    let usual = if route.via.is_some() { libc::RT_SCOPE_UNIVERSE } else { libc::RT_SCOPE_LINK };
    let fixed = [
        [family(route.to.address()), route.to.length(), 0, 0],
        [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, route.scope.unwrap_or(usual), libc::RTN_UNICAST],
        [0; 4],
    ];
    let given = |numbers: [(u16, Option<u32>); 2]| {
        numbers.map(|(kind, value)| value.map_or_else(Vec::new, |it| number(kind, it))).concat()
    };
    let metrics = given([(RTAX_MTU, route.mtu), (RTAX_ADVMSS, route.advertised_mss)]);
    let body = [
        fixed.concat(),
        address(libc::RTA_DST, route.to.address()),
        number(libc::RTA_OIF, link),
        route.via.map_or_else(Vec::new, |via| address(libc::RTA_GATEWAY, via)),
        given([(libc::RTA_PRIORITY, route.priority), (libc::RTA_TABLE, route.table)]),
        attribute(libc::RTA_METRICS, &metrics),
    ];
    let flags = libc::NLM_F_CREATE | libc::NLM_F_APPEND;
    match send(&message(libc::RTM_NEWROUTE, flags, &body.concat())) {
        // This very route is there.
        Err(error) if error.raw_os_error() == Some(libc::EEXIST) => Ok(()),
        outcome => outcome,
    }
}

/// What the unicast routes of all tables lead to.
pub(crate) fn destinations() -> io::Result<Vec<Prefix>> {
    let request = message(libc::RTM_GETROUTE, libc::NLM_F_DUMP, &[0; FIXED]);
    let bodies = ask(SockProtocol::NetlinkRoute, &request)?;
    Ok(bodies.iter().filter_map(|body| destination(body)).collect())
}

fn destination(body: &[u8]) -> Option<Prefix> {
    let &[family, length, .., libc::RTN_UNICAST] = body.first_chunk::<8>()? else { return None };
    let any = match family.into() {
        libc::AF_INET => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        libc::AF_INET6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => return None,
    };
    Prefix::new(find(body, FIXED, libc::RTA_DST).and_then(read_address).unwrap_or(any), length).ok()
}
