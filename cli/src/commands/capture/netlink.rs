//! The few requests about links that a capture makes, over route netlink.

use std::io;
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

const HEADER: usize = 16;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const ADDR_GEN_MODE_NONE: u8 = 1;

/// Whether this process may change links. The kernel checks that before it looks for the link, and
/// no link can have this name.
pub(super) fn is_permitted() -> bool {
    delete("/").is_err_and(|error| error.raw_os_error() != Some(libc::EPERM))
}

/// Makes a link, which is down. Without the driver it fails with `EOPNOTSUPP`.
pub(super) fn create(name: &str, driver: &str) -> io::Result<()> {
    send(&creation(name, driver))
}

fn creation(name: &str, driver: &str) -> Vec<u8> {
    let info = attribute(libc::IFLA_LINKINFO, &attribute(libc::IFLA_INFO_KIND, driver.as_bytes()));
    request(libc::RTM_NEWLINK, libc::NLM_F_CREATE | libc::NLM_F_EXCL, 0, name, &info)
}

/// Sets a link's MTU and brings it up, with no ARP and no IPv6 link-local address.
pub(super) fn bring_up(name: &str, mtu: u32) -> io::Result<()> {
    let mode = attribute(IFLA_INET6_ADDR_GEN_MODE, &[ADDR_GEN_MODE_NONE]);
    let no_address = attribute(libc::IFLA_AF_SPEC, &attribute(libc::AF_INET6 as u16, &mode));
    match send(&request(libc::RTM_SETLINK, 0, 0, name, &no_address)) {
        Err(error) if error.raw_os_error() != Some(libc::EAFNOSUPPORT) => return Err(error),
        _ => {}
    }
    let mtu = attribute(libc::IFLA_MTU, &mtu.to_ne_bytes());
    send(&request(libc::RTM_SETLINK, 0, libc::IFF_UP | libc::IFF_NOARP, name, &mtu))
}

pub(super) fn delete(name: &str) -> io::Result<()> {
    send(&request(libc::RTM_DELLINK, 0, 0, name, &[]))
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

/// A message about the link `name`, which turns its `link_flags` on.
fn request(kind: u16, flags: i32, link_flags: i32, name: &str, attributes: &[u8]) -> Vec<u8> {
    let name = attribute(libc::IFLA_IFNAME, &[name.as_bytes(), &[0]].concat());
    let link = [0, 0, link_flags, link_flags].map(i32::to_ne_bytes);
    let body = [link.as_flattened(), &name, attributes].concat();
    let length = (HEADER + body.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

fn send(request: &[u8]) -> io::Result<()> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let kernel = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    socket::send(kernel.as_raw_fd(), request, MsgFlags::empty())?;
    // The answer is a header and an error number, and then the request again.
    let mut answer = [0; HEADER + 4];
    socket::recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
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
