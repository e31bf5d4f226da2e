//! Private network namespaces, joined by veth pairs. These need root.
//!
//! A namespace has no name in the file system. It is held open by a descriptor, so it and its
//! devices vanish with this process, however that ends.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

use crate::command::{Args, or_panic, run};

/// A network namespace of our own, with only its loopback device at first.
#[derive(Debug)]
pub struct Namespace(File);

impl Namespace {
    /// Makes a namespace. Panics without root.
    pub fn create() -> Self {
        let handle = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace, which needs root");
            File::open("/proc/thread-self/ns/net").expect("a handle on the namespace")
        });
        let namespace = Self(handle);
        namespace.run("ip link set lo up");
        namespace
    }

    /// A command that will run inside the namespace.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).arg("--").arg(program);
        command
    }

    /// Runs a program inside the namespace. The first word is the program.
    #[track_caller]
    pub fn run(&self, args: impl Args) -> String {
        or_panic(self.try_run(args))
    }

    /// Like [`run`](Self::run), for a program that may fail.
    pub fn try_run(&self, args: impl Args) -> Result<String, String> {
        let words = args.words();
        let (program, args) = words.split_first().expect("a program");
        run(self.command(program).args(args), "")
    }

    /// Runs many `ip` commands in one process.
    #[track_caller]
    pub fn ip(&self, commands: impl IntoIterator<Item: AsRef<str>>) {
        let lines = String::from_iter(commands.into_iter().map(|it| format!("{}\n", it.as_ref())));
        or_panic(run(self.command("ip").args(["-batch", "-"]), &lines));
    }

    /// Runs a closure inside the namespace. A socket that it opens stays there, whoever uses it.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET).expect("the namespace can be entered");
            work()
        })
    }

    /// Joins `device` here to `peer_device` in `peer` with a veth pair, both ends up.
    pub fn link(&self, device: &str, peer: &Self, peer_device: &str) {
        self.add_veth(device, peer, peer_device);
        self.run(["ip", "link", "set", device, "up"]);
        peer.run(["ip", "link", "set", peer_device, "up"]);
    }

    /// Makes a guest: a new namespace whose `eth0` has `mac` and `addresses` (each with its prefix
    /// length), and whose other end is `device` here, ready to be a switch's port.
    pub fn guest(&self, device: &str, mac: &str, addresses: &[&str]) -> Self {
        let guest = Self::create();
        self.add_veth(device, &guest, "eth0");
        // This end is only a wire; with IPv6 on, it would speak to the guest behind the switch's back.
        self.sysctl(&format!("ipv6/conf/{device}/disable_ipv6"), "1");
        // Addresses are usable at once.
        guest.sysctl("ipv6/conf/eth0/accept_dad", "0");
        guest.run(["ip", "link", "set", "eth0", "address", mac, "up"]);
        for address in addresses {
            guest.run(["ip", "address", "add", address, "dev", "eth0"]);
        }
        self.run(["ip", "link", "set", device, "up"]);
        guest
    }

    /// Sets one of the namespace's settings, named by its path under `/proc/sys/net`.
    pub fn sysctl(&self, setting: &str, value: &str) {
        let written = self.enter(|| std::fs::write(format!("/proc/sys/net/{setting}"), value));
        written.unwrap_or_else(|error| panic!("cannot set {setting}: {error}"));
    }

    fn add_veth(&self, device: &str, peer: &Self, peer_device: &str) {
        let there = peer.path();
        self.run(format!("ip link add {device} type veth peer name {peer_device} netns {there}"));
        // The userspace datapath forwards frames as they are, so their checksums must be complete.
        self.run(["ethtool", "-K", device, "tx", "off"]);
        peer.run(["ethtool", "-K", peer_device, "tx", "off"]);
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }
}

/// A namespace belongs to a thread, so the caller's thread is left where it is.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}
