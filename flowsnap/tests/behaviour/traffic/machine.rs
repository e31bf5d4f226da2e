//! A host with a switch, and guests whose kernels send real packets.

use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use flowsnap::{Config, Flowsnap};
use flowsnap_engine::block_on;
use flowsnap_testkit::{DEADLINE, Namespace, Switch, transfer};

use crate::guests::{ipv4, ipv6, mac, name};
use crate::lab::kernel_is_chosen;

/// How long something that should be dropped is given to arrive.
const GRACE: Duration = Duration::from_millis(300);

/// The table of a bridge on the datapath under test.
pub(super) fn bridge(name: &str) -> String {
    let datapath = if kernel_is_chosen() { "system" } else { "netdev" };
    format!("[bridges.{name}]\ndatapath = '{datapath}'\n")
}

pub(super) struct Machine {
    pub(super) switch: Switch,
    pub(super) namespace: Namespace,
}

impl Machine {
    pub(super) fn start() -> Self {
        let namespace = Namespace::create();
        let start = if kernel_is_chosen() { Switch::start_on_kernel } else { Switch::start_in };
        Self { switch: start(&namespace), namespace }
    }

    /// Two machines on one wire, at 192.0.2.1 and 192.0.2.2.
    pub(super) fn pair() -> [Self; 2] {
        let machines = [Self::start(), Self::start()];
        machines[0].namespace.link("wire", &machines[1].namespace, "wire");
        for (machine, last) in machines.iter().zip(1..) {
            if kernel_is_chosen() {
                machine.namespace.run(format!("ip address add 192.0.2.{last}/24 dev wire"));
                continue;
            }
            // In userspace a tunnel leaves through a bridge, for whose address the wire's own end
            // must not answer ARP.
            machine.namespace.run("ip link set wire arp off");
            machine.switch.add_bridge("underlay");
            machine.switch.add_ports("underlay", [("wire", 1)]);
            machine.switch.add_flows("underlay", "actions=normal");
            machine.namespace.run(format!("ip address add 192.0.2.{last}/24 dev underlay"));
            machine.namespace.run("ip link set underlay up");
        }
        machines
    }

    /// Boots a numbered guest, with room in its packets for a tunnel's header.
    pub(super) fn boot(&self, index: u16) -> Namespace {
        let addresses = [format!("{}/16", ipv4(index)), format!("{}/64", ipv6(index))];
        let guest =
            self.namespace.guest(&name(index), &mac(index), &[&addresses[0], &addresses[1]]);
        guest.run("ip link set eth0 mtu 1450");
        guest
    }

    /// Starts flowsnap here, and waits until `toml` is installed.
    pub(super) fn apply(&self, toml: &str, host: Option<&str>) -> Flowsnap {
        let builder = Flowsnap::builder(Config::from_toml(toml).unwrap()).ovs(self.switch.dir());
        let flowsnap =
            block_on(host.into_iter().fold(builder, |b, host| b.host(host)).start()).unwrap();
        block_on(flowsnap.installed(flowsnap.snapshot().version())).unwrap();
        flowsnap
    }
}

/// Traffic from one namespace to an address of another.
pub(super) struct Path<'a> {
    pub(super) from: &'a Namespace,
    pub(super) to: &'a Namespace,
    pub(super) address: IpAddr,
}

impl Path<'_> {
    /// Pings until there is an answer. A tunnel's first packets are lost while its peer is resolved.
    #[track_caller]
    pub(super) fn assert_ping(&self) {
        let seconds = DEADLINE.as_secs();
        self.from.run(format!("ping -c 1 -i 0.1 -w {seconds} {}", self.address));
    }

    #[track_caller]
    pub(super) fn assert_no_ping(&self) {
        let ping = format!("ping -c 1 -W {} {}", GRACE.as_secs_f32(), self.address);
        assert!(self.from.try_run(ping).is_err(), "{} answered", self.address);
    }

    /// Sends 200 kB to `open` and back, and fails to connect to `closed`, though both listen.
    #[track_caller]
    pub(super) fn assert_tcp(&self, open: u16, closed: u16) {
        let [server, _unreachable] = [open, closed].map(|port| self.listen(port));
        let connect = |port, limit| {
            self.from.enter(|| TcpStream::connect_timeout(&(self.address, port).into(), limit))
        };
        let client = connect(open, DEADLINE).unwrap();
        let (server, _) = server.accept().unwrap();
        transfer(&client, &server);
        transfer(&server, &client);
        assert!(connect(closed, GRACE).is_err(), "port {closed} is open");
    }

    #[track_caller]
    pub(super) fn assert_no_tcp(&self, port: u16) {
        let _unreachable = self.listen(port);
        let connect = || TcpStream::connect_timeout(&(self.address, port).into(), GRACE);
        assert!(self.from.enter(connect).is_err(), "port {port} is open");
    }

    /// Sends a datagram of four fragments to `closed`, which gets nothing, and one to `open` and back.
    #[track_caller]
    pub(super) fn assert_fragments(&self, open: u16, closed: u16) {
        let bind = |namespace: &Namespace, address: IpAddr, port| {
            let socket = namespace.enter(|| UdpSocket::bind((address, port))).unwrap();
            socket.set_read_timeout(Some(DEADLINE)).unwrap();
            socket
        };
        let anywhere = if self.address.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
        let client = bind(self.from, anywhere, 0);
        let [server, unreachable] = [open, closed].map(|port| bind(self.to, self.address, port));
        let (datagram, mut buffer) = ([7; 5000], [0; 6000]);
        for port in [closed, open] {
            client.send_to(&datagram, (self.address, port)).unwrap();
        }
        let (length, peer) = server.recv_from(&mut buffer).unwrap();
        server.send_to(&buffer[..length], peer).unwrap();
        let length = client.recv(&mut buffer).unwrap();
        assert_eq!(buffer[..length], datagram);
        unreachable.set_nonblocking(true).unwrap();
        assert!(unreachable.recv(&mut buffer).is_err(), "port {closed} is open");
    }

    fn listen(&self, port: u16) -> TcpListener {
        self.to.enter(|| TcpListener::bind((self.address, port))).unwrap()
    }
}
