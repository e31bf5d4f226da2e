//! The kernel link that a mirror sends to. It discards every frame, and has no address.
//!
//! A running capture holds an abstract socket that is named after its link. The kernel frees that
//! name however the process ends, so anyone in the namespace can tell a link that was abandoned.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nix::libc;

use super::failed_to;
use crate::diagnostic::Diagnostic;
use crate::failure::Result;
use crate::netlink::links;

/// No configuration can name a device so.
const PREFIX: &str = "_cap";
const RANDOM_DIGITS: usize = 8;

/// The kinds of link, from the one that costs the switch least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LinkKind {
    Dummy,
    Ifb,
    Tap,
}

impl LinkKind {
    fn driver(self) -> &'static str {
        match self {
            Self::Dummy => "dummy",
            Self::Ifb => "ifb",
            Self::Tap => "tap",
        }
    }
}

/// Deleted when dropped.
pub(super) struct Link {
    name: String,
    kind: LinkKind,
    /// A tap lives as long as this.
    _tap: Option<File>,
    _claim: UnixDatagram,
}

impl Link {
    /// Makes a link of `kind`, or else of the best kind that the kernel has.
    pub(super) fn create(kind: Option<LinkKind>, mtu: u32) -> Result<Self> {
        let link = kind.map_or_else(Self::of_best_kind, Self::of_kind);
        let link = link.map_err(|error| failed_to("make a link for the mirror", error))?;
        if kind.is_none() && link.kind != LinkKind::Dummy {
            let driver = link.kind.driver();
            Diagnostic::from(format!("the kernel has no dummy driver: falling back to {driver}"))
                .help("`modprobe dummy` gives the link that costs the watched ports least")
                .print_as_warning();
        }
        // This keeps a router's link from joining multicast groups. In a container it may be
        // read-only, and the link still gets no address.
        _ = fs::write(format!("/proc/sys/net/ipv6/conf/{}/disable_ipv6", link.name), "1");
        links::bring_up_silent(&link.name, mtu)
            .map_err(|error| failed_to("set a link up", error))?;
        Ok(link)
    }

    fn of_best_kind() -> io::Result<Self> {
        let or_else = |error: io::Error, kind| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => Self::of_kind(kind),
            _ => Err(error),
        };
        Self::of_kind(LinkKind::Dummy)
            .or_else(|error| or_else(error, LinkKind::Ifb))
            .or_else(|error| or_else(error, LinkKind::Tap))
    }

    fn of_kind(kind: LinkKind) -> io::Result<Self> {
        let name = format!("{PREFIX}{:0RANDOM_DIGITS$x}", RandomState::new().hash_one(()) as u32);
        let claim = claim(&name)?;
        let tap = match kind {
            LinkKind::Tap => Some(open_tap(&name)?),
            _ => links::create(&name, kind.driver()).map(|()| None)?,
        };
        Ok(Self { name, kind, _tap: tap, _claim: claim })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn kind(&self) -> LinkKind {
        self.kind
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        delete(&self.name);
    }
}

fn claim(link: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("flowsnap/capture/{link}"))?)
}

/// The names of this namespace's links.
pub(super) fn all() -> io::Result<Vec<String>> {
    let links = nix::net::if_::if_nameindex()?;
    Ok(links.iter().map(|link| link.name().to_string_lossy().into_owned()).collect())
}

/// Whether `name` is that of a capture's link, and the capture has ended.
pub(super) fn is_abandoned(name: &str) -> bool {
    let is_random =
        |tail: &str| tail.len() == RANDOM_DIGITS && tail.bytes().all(|it| it.is_ascii_hexdigit());
    name.strip_prefix(PREFIX).is_some_and(is_random) && claim(name).is_ok()
}

/// It may be gone already. If it stays, the next capture tries again.
pub(super) fn delete(name: &str) {
    _ = links::delete(name);
}

#[expect(unsafe_code, reason = "a tap can be made only by this ioctl")]
fn open_tap(name: &str) -> io::Result<File> {
    let tap = File::options().read(true).write(true).open("/dev/net/tun")?;
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[libc::IFNAMSIZ..][..size_of_val(&flags)].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the descriptor is open, and TUNSETIFF reads and writes one `ifreq`, which is the size
    // of `request`.
    let status = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    if status == 0 { Ok(tap) } else { Err(io::Error::last_os_error()) }
}
