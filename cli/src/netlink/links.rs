//! Making, finding and deleting links.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use flowsnap::MacAddr;
use nix::libc;
use nix::sys::socket::SockProtocol;

use super::{NEW, ask, attribute, find, garbled, message, number, read_u32, send, text};

/// The size of an `ifinfomsg`.
const FIXED: usize = 16;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const ADDR_GEN_MODE_NONE: u8 = 1;
const VETH_INFO_PEER: u16 = 1;

/// What the kernel says of a link.
pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) mac: Option<MacAddr>,
    pub(crate) is_up: bool,
    /// Whether it is a port of something in the kernel, such as Open vSwitch's datapath.
    pub(crate) has_master: bool,
}

/// The far end of a veth pair.
pub(crate) struct Peer<'a> {
    pub(crate) name: &'a str,
    pub(crate) mac: MacAddr,
    pub(crate) namespace: BorrowedFd<'a>,
}

/// Whether this process may change links. The kernel checks that before it looks for the link, and
/// no link can have this name.
pub(crate) fn is_permitted() -> bool {
    delete("/").is_err_and(|error| error.raw_os_error() != Some(libc::EPERM))
}

/// Makes a link, which is down. Without the driver it fails with `EOPNOTSUPP`.
pub(crate) fn create(name: &str, driver: &str) -> io::Result<()> {
    send(&creation(name, driver))
}

fn creation(name: &str, driver: &str) -> Vec<u8> {
    let info = attribute(libc::IFLA_LINKINFO, &attribute(libc::IFLA_INFO_KIND, driver.as_bytes()));
    message(libc::RTM_NEWLINK, NEW, &about(name, 0, &info))
}

/// Makes a veth pair, which is down.
pub(crate) fn create_veth(name: &str, peer: &Peer, mtu: u32) -> io::Result<()> {
    // By default a veth gets room for a queue on each CPU, and uses one.
    let shared =
        [(libc::IFLA_MTU, mtu), (libc::IFLA_NUM_TX_QUEUES, 1), (libc::IFLA_NUM_RX_QUEUES, 1)];
    let shared = shared.map(|(kind, value)| number(kind, value)).concat();
    let far = [
        attribute(libc::IFLA_ADDRESS, &peer.mac.octets()),
        number(libc::IFLA_NET_NS_FD, peer.namespace.as_raw_fd().cast_unsigned()),
        shared.clone(),
    ];
    let far = attribute(VETH_INFO_PEER, &about(peer.name, 0, &far.concat()));
    let info = [text(libc::IFLA_INFO_KIND, "veth"), attribute(libc::IFLA_INFO_DATA, &far)];
    let near = [shared, attribute(libc::IFLA_LINKINFO, &info.concat())];
    send(&message(libc::RTM_NEWLINK, NEW, &about(name, 0, &near.concat())))
}

pub(crate) fn bring_up(name: &str) -> io::Result<()> {
    set(name, libc::IFF_UP, &[])
}

/// Sets a link's MTU and brings it up, with no ARP and no IPv6 link-local address.
pub(crate) fn bring_up_silent(name: &str, mtu: u32) -> io::Result<()> {
    let mode = attribute(IFLA_INET6_ADDR_GEN_MODE, &[ADDR_GEN_MODE_NONE]);
    let no_address = attribute(libc::IFLA_AF_SPEC, &attribute(libc::AF_INET6 as u16, &mode));
    match set(name, 0, &no_address) {
        Err(error) if error.raw_os_error() != Some(libc::EAFNOSUPPORT) => return Err(error),
        _ => {}
    }
    set(name, libc::IFF_UP | libc::IFF_NOARP, &number(libc::IFLA_MTU, mtu))
}

pub(crate) fn delete(name: &str) -> io::Result<()> {
    send(&message(libc::RTM_DELLINK, 0, &about(name, 0, &[])))
}

pub(crate) fn named(name: &str) -> io::Result<Option<Link>> {
    let request = message(libc::RTM_GETLINK, 0, &about(name, 0, &[]));
    match ask(SockProtocol::NetlinkRoute, &request) {
        Ok(bodies) => bodies.first().and_then(|body| read(body)).map(Some).ok_or_else(garbled),
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(error) => Err(error),
    }
}

fn read(body: &[u8]) -> Option<Link> {
    let mac = find(body, FIXED, libc::IFLA_ADDRESS).and_then(|octets| octets.try_into().ok());
    Some(Link {
        index: read_u32(body, 4)?,
        mac: mac.map(MacAddr::new),
        is_up: read_u32(body, 8)?.cast_signed() & libc::IFF_UP != 0,
        has_master: find(body, FIXED, libc::IFLA_MASTER).is_some(),
    })
}

fn set(name: &str, flags: i32, attributes: &[u8]) -> io::Result<()> {
    send(&message(libc::RTM_SETLINK, 0, &about(name, flags, attributes)))
}

/// The body of a message about the link `name`, which turns its `flags` on.
fn about(name: &str, flags: i32, attributes: &[u8]) -> Vec<u8> {
    let link = [0, 0, flags, flags].map(i32::to_ne_bytes);
    [link.as_flattened(), &text(libc::IFLA_IFNAME, name), attributes].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn the_request_for_a_dummy_link_has_the_layout_of_rtnetlink() {
        let expected = [
            &[56, 0, 0, 0, 16, 0, 0x05, 0x06, 0, 0, 0, 0, 0, 0, 0, 0][..],
            &[0; 16],
            b"\x07\0\x03\0d0\0\0",
            b"\x10\0\x12\0\x09\0\x01\0dummy\0\0\0",
        ];
        assert_eq!(creation("d0", "dummy"), expected.concat());
    }
}
