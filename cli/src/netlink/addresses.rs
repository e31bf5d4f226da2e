//! A link's IP addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use nix::libc;
use nix::sys::socket::SockProtocol;

use super::{NEW, address, ask, family, find, message, read_address, read_u32, send};

/// The size of an `ifaddrmsg`.
const FIXED: usize = 8;

/// Gives a link an address, which is usable at once.
pub(crate) fn add(link: u32, ip: IpAddr, length: u8) -> io::Result<()> {
    let flags = if ip.is_ipv6() { libc::IFA_F_NODAD as u8 } else { 0 };
    let mut body = [[family(ip), length, flags, 0], link.to_ne_bytes()].concat();
    body.extend([libc::IFA_LOCAL, libc::IFA_ADDRESS].map(|kind| address(kind, ip)).concat());
    if let (IpAddr::V4(v4), ..31) = (ip, length) {
        let broadcast = Ipv4Addr::from_bits(v4.to_bits() | u32::MAX >> length);
        body.extend(address(libc::IFA_BROADCAST, broadcast.into()));
    }
    send(&message(libc::RTM_NEWADDR, NEW, &body))
}

/// Each address of a link, with the length of its prefix.
pub(crate) fn of(link: u32) -> io::Result<Vec<(IpAddr, u8)>> {
    let request = message(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; FIXED]);
    let bodies = ask(SockProtocol::NetlinkRoute, &request)?;
    let own = bodies.iter().filter(|body| read_u32(body, 4) == Some(link));
    let read =
        |body: &Vec<u8>| Some((read_address(find(body, FIXED, libc::IFA_ADDRESS)?)?, body[1]));
    Ok(own.filter_map(read).collect())
}
