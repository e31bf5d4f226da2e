//! The few netlink requests that `capture` and the CNI plugin make.
//!
//! Each request has a socket of its own, and so acts in the network namespace of the calling thread.

pub(crate) mod addresses;
pub(crate) mod links;
pub(crate) mod offload;
pub(crate) mod routes;

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::{io, iter};

use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

const HEADER: usize = 16;
/// The kernel sends no more at a time.
const LARGEST_DATAGRAM: usize = 32 << 10;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
const NEW: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

fn address(kind: u16, value: IpAddr) -> Vec<u8> {
    match value {
        IpAddr::V4(v4) => attribute(kind, &v4.octets()),
        IpAddr::V6(v6) => attribute(kind, &v6.octets()),
    }
}

fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn read_u32(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn read_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// The value of an attribute in a message's `body`, whose attributes start at `start`.
fn find(body: &[u8], start: usize, wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(start..)?;
    let mut attributes = iter::from_fn(|| {
        let (length, kind) = (usize::from(read_u16(rest, 0)?), read_u16(rest, 2)?);
        let value = rest.get(4..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind & !NESTED, value))
    });
    attributes.find_map(|(kind, value)| (kind == wanted).then_some(value))
}

fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let length = (HEADER + body.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

fn send(request: &[u8]) -> io::Result<()> {
    ask(SockProtocol::NetlinkRoute, request).map(drop)
}

/// Gives the body of each message that comes before the acknowledgement, or the end of a dump.
fn ask(protocol: SockProtocol, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let kernel =
        socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    socket::send(kernel.as_raw_fd(), request, MsgFlags::empty())?;
    let (mut bodies, mut datagram) = (Vec::new(), vec![0; LARGEST_DATAGRAM]);
    loop {
        let received = socket::recv(kernel.as_raw_fd(), &mut datagram, MsgFlags::empty())?;
        let mut rest = &datagram[..received];
        while let (Some(length), Some(kind)) = (read_u32(rest, 0), read_u16(rest, 4)) {
            let body = rest.get(HEADER..length as usize).ok_or_else(garbled)?;
            if matches!(kind.into(), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                return match read_u32(body, 0).ok_or_else(garbled)?.cast_signed() {
                    0 => Ok(bodies),
                    error => Err(io::Error::from_raw_os_error(error.wrapping_neg())),
                };
            }
            bodies.push(body.to_vec());
            rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn garbled() -> io::Error {
    io::Error::other("the kernel's answer cannot be read")
}
