//! Checksum offload, through the ethtool family of generic netlink, which Linux has since 5.8.

use std::io;

use nix::libc;
use nix::sys::socket::SockProtocol;

use super::{NESTED, ask, attribute, find, garbled, message, read_u16, text};

/// The size of a `genlmsghdr`.
const FIXED: usize = 4;
const VERSION: u8 = 1;
const MSG_FEATURES_SET: u8 = 12;
const A_FEATURES_HEADER: u16 = 1;
const A_FEATURES_WANTED: u16 = 3;
const A_HEADER_DEV_NAME: u16 = 2;
const A_BITSET_BITS: u16 = 3;
const A_BITSET_BITS_BIT: u16 = 1;
const A_BITSET_BIT_NAME: u16 = 2;

/// Has the kernel complete each checksum before a veth sends the frame, as `ethtool -K LINK tx off`
/// does. Segmentation offload depends on these features, and goes with them.
pub(crate) fn turn_off(link: &str) -> io::Result<()> {
    // A bit that is named and has no value is cleared.
    let bit = |name| attribute(NESTED | A_BITSET_BITS_BIT, &text(A_BITSET_BIT_NAME, name));
    let bits = ["tx-checksum-ip-generic", "tx-checksum-sctp"].map(bit).concat();
    let body = [
        vec![MSG_FEATURES_SET, VERSION, 0, 0],
        attribute(NESTED | A_FEATURES_HEADER, &text(A_HEADER_DEV_NAME, link)),
        attribute(NESTED | A_FEATURES_WANTED, &attribute(NESTED | A_BITSET_BITS, &bits)),
    ];
    ask(SockProtocol::NetlinkGeneric, &message(ethtool()?, 0, &body.concat())).map(drop)
}

/// The number that this kernel has given the family.
fn ethtool() -> io::Result<u16> {
    let name = text(libc::CTRL_ATTR_FAMILY_NAME as u16, "ethtool");
    let body = [vec![libc::CTRL_CMD_GETFAMILY as u8, VERSION, 0, 0], name].concat();
    let request = message(libc::GENL_ID_CTRL as u16, 0, &body);
    let bodies =
        ask(SockProtocol::NetlinkGeneric, &request).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("the kernel lacks CONFIG_ETHTOOL_NETLINK"),
            _ => error,
        })?;
    let id = bodies.first().and_then(|body| find(body, FIXED, libc::CTRL_ATTR_FAMILY_ID as u16));
    id.and_then(|id| read_u16(id, 0)).ok_or_else(garbled)
}
