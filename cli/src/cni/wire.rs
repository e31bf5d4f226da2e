//! The veth pair between the host and a container's network namespace.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{io, panic, thread};

use flowsnap::MacAddr;
use nix::libc;
use nix::sched::{CloneFlags, setns};

use super::error::{Code, Error, Result};
use super::result::Outcome;
use super::variable;
use crate::netlink::links::{self, Link, Peer};
use crate::netlink::{addresses, offload, routes};

/// A container's network namespace.
pub(super) struct Sandbox {
    pub(super) path: String,
    file: File,
}

impl Sandbox {
    pub(super) fn of_environment() -> Result<Self> {
        let path = variable("CNI_NETNS")?;
        let identity = |path| fs::metadata(path).map(|it| (it.dev(), it.ino()));
        let unknown = |error| {
            Error::new(Code::UnknownContainer, format!("cannot open CNI_NETNS `{path}`: {error}"))
        };
        let (theirs, ours) = (identity(&*path).map_err(unknown)?, identity("/proc/self/ns/net"));
        let ours = ours.map_err(Error::failed_to("find the plugin's own namespace"))?;
        // All namespaces are on one device. Another file, such as a pipe, might block on opening.
        if theirs.0 != ours.0 || theirs == ours {
            let cause = format!("CNI_NETNS `{path}` is not a container's network namespace");
            return Err(Error::new(Code::BadVariable, cause));
        }
        Ok(Self { file: File::open(&path).map_err(unknown)?, path })
    }

    /// A namespace belongs to a thread, so the caller's stays on the host.
    pub(super) fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let inside = || {
            let entered = setns(&self.file, CloneFlags::CLONE_NEWNET).map_err(io::Error::from);
            entered.map_err(Error::failed_to(format!("enter CNI_NETNS `{}`", self.path)))?;
            work()
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, inside);
            let thread = thread.map_err(Error::failed_to("start a thread"))?;
            thread.join().unwrap_or_else(|why| panic::resume_unwind(why))
        })
    }
}

pub(super) struct Wire<'a> {
    pub(super) host_end: &'a str,
    pub(super) interface: &'a str,
    pub(super) sandbox: &'a Sandbox,
}

impl Wire<'_> {
    /// Makes the pair, with both ends up and the container's end configured.
    pub(super) fn lay(&self, mac: MacAddr, mtu: u16, lease: &Outcome) -> Result {
        let Self { host_end, interface, sandbox } = *self;
        let peer = Peer { name: interface, mac, namespace: sandbox.file.as_fd() };
        links::create_veth(host_end, &peer, mtu.into())
            .map_err(Error::failed_to("make a veth pair"))?;
        // On the userspace datapath the host's own stack gets each frame too, past every rule. It has
        // no address or route here, so with these settings it drops them.
        set(&format!("ipv4/conf/{host_end}/rp_filter"), "1")?;
        set(&format!("ipv6/conf/{host_end}/disable_ipv6"), "1")?;
        links::bring_up_silent(host_end, mtu.into())
            .map_err(Error::failed_to(format!("set {host_end} up")))?;
        sandbox.enter(|| configure(interface, lease))
    }

    /// Fits the pair to the datapath that has taken its host's end, and gives that end.
    pub(super) fn fit_to_datapath(&self) -> Result<Link> {
        let host_end = existing(self.host_end)?;
        // The kernel's datapath is the master of its ports, and completes their checksums. The
        // userspace one forwards frames as they are.
        if !host_end.has_master {
            let failed = Error::failed_to("turn checksum offload off");
            self.sandbox.enter(|| offload::turn_off(self.interface).map_err(failed))?;
        }
        Ok(host_end)
    }
}

fn configure(interface: &str, lease: &Outcome) -> Result {
    if lease.ips.iter().any(|it| it.address.ip.is_ipv6()) {
        set(&format!("ipv6/conf/{interface}/disable_ipv6"), "0")?;
    }
    links::bring_up(interface).map_err(Error::failed_to(format!("set {interface} up")))?;
    let index = existing(interface)?.index;
    for address in lease.ips.iter().map(|it| it.address) {
        addresses::add(index, address.ip, address.prefix.length())
            .map_err(Error::failed_to(format!("give {interface} the address {address}")))?;
    }
    lease.routes.iter().try_for_each(|route| {
        routes::add(index, &lease.for_kernel(route))
            .map_err(Error::failed_to(format!("add the route to {}", route.dst)))
    })
}

/// A link has no settings for IPv6 if the kernel lacks it, or if its MTU is too small for it.
fn set(setting: &str, value: &str) -> Result {
    let path = format!("/proc/sys/net/{setting}");
    match fs::read_to_string(&path) {
        Ok(present) if present.trim() == value => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound && setting.starts_with("ipv6") => {
            Ok(())
        }
        _ => fs::write(&path, value).map_err(Error::failed_to(format!("set {path}"))),
    }
}

pub(super) fn find(name: &str) -> Result<Option<Link>> {
    links::named(name).map_err(Error::failed_to(format!("look for the link {name}")))
}

pub(super) fn existing(name: &str) -> Result<Link> {
    find(name)?.ok_or_else(|| Error::new(Code::Broken, format!("the link {name} has gone")))
}

/// Deletes a pair, unless it has gone with its container.
pub(super) fn cut(host_end: &str) -> Result {
    match links::delete(host_end) {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(()),
        outcome => outcome.map_err(Error::failed_to(format!("delete the link {host_end}"))),
    }
}
