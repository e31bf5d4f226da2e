//! A network namespace with a switch on its kernel datapath.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::process::Command;
use std::{env, fs};

use flowsnap_testkit::workload::{ipv4, mac, name};
use flowsnap_testkit::{DEADLINE, Namespace, Service, Switch, Taps, transfer};

/// `vm1`, which may open anything, and `vm2`, which may only be reached on TCP port 80.
pub(crate) const PAIR: &str = include_str!("pair.toml");

pub(crate) const OUR_ZONES: RangeInclusive<u16> = 32768..=63999;

pub(crate) struct Host {
    pub(crate) switch: Switch,
    pub(crate) namespace: Namespace,
}

impl Host {
    pub(crate) fn start() -> Self {
        let namespace = Namespace::create();
        Self { switch: Switch::start_on_kernel(&namespace), namespace }
    }

    /// Boots the two guests of [`PAIR`].
    pub(crate) fn boot_pair(&self) -> Pair {
        let boot = |n| self.namespace.guest(&name(n), &mac(n), &[&format!("{}/16", ipv4(n))]);
        let (client, server) = (boot(1), boot(2));
        Pair { listener: listen(&server, 80), client, _server: server }
    }

    /// Makes taps for numbered guests, whose frames a test writes and reads itself.
    pub(crate) fn taps(&self, guests: impl IntoIterator<Item = u16>) -> Taps {
        let mut taps = Taps::default();
        taps.add(&self.namespace, guests.into_iter().map(name));
        taps
    }

    /// Runs `flowsnap apply` on a configuration.
    #[track_caller]
    pub(crate) fn apply(&self, config: &str) {
        let file = self.switch.path("config.toml");
        fs::write(&file, config).unwrap();
        self.apply_file(file.to_str().unwrap());
    }

    #[track_caller]
    pub(crate) fn apply_file(&self, file: &str) {
        let done =
            flowsnap().args(["apply", file, "--ovs"]).arg(self.switch.dir()).output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    }

    /// Starts `flowsnap serve`, and waits until it has installed a configuration.
    pub(crate) fn serve(&self, config: &str) -> Service {
        let service = Service::start(flowsnap(), ["--ovs", self.switch.dir().to_str().unwrap()]);
        service.request("PUT /v1/config?wait=installed", config).ok();
        service
    }

    /// The zones that hold a connection which `filter`, in the options of `conntrack`, selects.
    pub(crate) fn zones(&self, filter: &str) -> BTreeSet<u16> {
        let entries = self.namespace.run(format!("conntrack --dump {filter}"));
        let zone = |entry: &str| {
            let named = entry.split(' ').find_map(|word| word.strip_prefix("zone="));
            named.map_or(0, |zone| zone.parse().unwrap())
        };
        entries.lines().map(zone).collect()
    }
}

pub(crate) struct Pair {
    client: Namespace,
    listener: TcpListener,
    _server: Namespace,
}

impl Pair {
    #[track_caller]
    pub(crate) fn connect(&self) -> Connection {
        Connection::open(&self.client, (ipv4(2), 80).into(), &self.listener)
    }
}

/// Both ends of a TCP connection.
pub(crate) struct Connection {
    client: TcpStream,
    server: TcpStream,
}

impl Connection {
    #[track_caller]
    pub(crate) fn open(from: &Namespace, to: SocketAddr, listener: &TcpListener) -> Self {
        let client =
            from.enter(|| TcpStream::connect_timeout(&to, DEADLINE)).expect("a connection");
        let connection = Self { client, server: listener.accept().unwrap().0 };
        connection.assert_alive();
        connection
    }

    /// The server speaks first, since a client's packet would make a flushed connection anew. The
    /// client speaks last, so that it has no acknowledgement left to send later.
    #[track_caller]
    pub(crate) fn assert_alive(&self) {
        transfer(&self.server, &self.client);
        transfer(&self.client, &self.server);
    }

    /// The zones that track it.
    pub(crate) fn zones(&self, host: &Host) -> BTreeSet<u16> {
        host.zones(&format!("--proto tcp --sport {}", self.client.local_addr().unwrap().port()))
    }
}

/// Listens on all addresses of both IP versions.
pub(crate) fn listen(namespace: &Namespace, port: u16) -> TcpListener {
    namespace.enter(|| TcpListener::bind(("::", port))).unwrap()
}

/// This build, or the one that `FLOWSNAP_PROGRAM` names: to see a test fail on an old release.
fn flowsnap() -> Command {
    Command::new(env::var_os("FLOWSNAP_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_flowsnap").into()))
}
