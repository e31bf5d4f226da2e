//! A real guest that moves between two hosts, with its connections.
//!
//! ```text
//!   peer     vm ⇄ vm     db, the uplink
//!     h1 ═══ overlay or VLAN ═══ h2
//!    br-ex ────── provider ───── br-ex ── far
//! ```

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use flowsnap::{Config, Flowsnap, Transaction};
use flowsnap_engine::{block_on, has_guest};
use flowsnap_testkit::{DEADLINE, Migrant, Namespace, transfer, wait_until};

use super::machine::{Machine, Path, bridge};

/// The guest's rules allow neither end's replies to open a connection of their own.
const SITE: &str = "
hosts = { h1.vtep = '192.0.2.1', h2.vtep = '192.0.2.2' }
groups.open.rules = [{ direction = 'egress' }, { direction = 'ingress' }]
groups.strict.rules = [
    { direction = 'egress', protocol = 'tcp', ports = '80-89' },
    { direction = 'egress', protocol = 'udp', ports = '80-89' },
    { direction = 'ingress', protocol = 'tcp', ports = '90-99' },
    { direction = 'ingress', protocol = 'udp', ports = '90-99' },
    { direction = 'ingress', protocol = 'icmp' },
]
networks.public = { provider = { bridge = 'br-ex' }, subnets = [{ prefix = '198.51.100.0/24' }] }
routers.r = { networks = ['net'], uplink = { network = 'public', ips = ['198.51.100.10'], host = 'h2' } }

[balancers]
front-tcp = { router = 'r', address = '198.51.100.11', port = 80, backends = ['10.1.0.11:92'] }
front-udp = { router = 'r', address = '198.51.100.11', port = 80, backends = ['10.1.0.11:92'], protocol = 'udp' }
back-tcp = { router = 'r', address = '10.9.0.1', port = 80, backends = ['10.1.0.13:8080'] }
back-udp = { router = 'r', address = '10.9.0.1', port = 80, backends = ['10.1.0.13:8080'], protocol = 'udp' }

[ports]
span1 = { bridge = 'br-ex', host = 'h1' }
span2 = { bridge = 'br-ex', host = 'h2' }
far = { bridge = 'br-ex', host = 'h2' }
peer = { network = 'net', host = 'h1', mac = '02:00:00:00:00:12', ips = ['10.1.0.12', 'fd01::12'], groups = ['open'] }
db = { network = 'net', host = 'h2', mac = '02:00:00:00:00:13', ips = ['10.1.0.13'], groups = ['open'] }

[ports.vm]
network = 'net'
mac = '02:00:00:00:00:11'
ips = ['10.1.0.11', 'fd01::11']
groups = ['strict']
public_ip = '198.51.100.21'
";

const HOSTS: [&str; 2] = ["h1", "h2"];
const OVERLAY: &str = "vni = 1";
const VLAN: &str = "provider = { bridge = 'br-ex', vlan = 7 }";

struct Site {
    flowsnaps: Vec<Flowsnap>,
    hosts: [Machine; 2],
    network: &'static str,
    vm: Migrant,
    peer: Namespace,
    db: Namespace,
    far: Namespace,
}

impl Site {
    fn boot(network: &'static str) -> Self {
        let [h1, h2] = Machine::pair();
        h1.namespace.link("span1", &h2.namespace, "span2");
        for (host, span) in [(&h1, "span1"), (&h2, "span2")] {
            host.namespace.sysctl(&format!("ipv6/conf/{span}/disable_ipv6"), "1");
            host.namespace.run(format!("ip link set {span} mtu 1504"));
        }
        let (mac, addresses) = ("02:00:00:00:00:11", ["10.1.0.11/24", "fd01::11/64"]);
        let vm = Migrant::boot([&h1.namespace, &h2.namespace], "vm", mac, &addresses);
        let peer =
            h1.namespace.guest("peer", "02:00:00:00:00:12", &["10.1.0.12/24", "fd01::12/64"]);
        let db = h2.namespace.guest("db", "02:00:00:00:00:13", &["10.1.0.13/24"]);
        let far = h2.namespace.guest("far", "02:00:00:00:00:09", &["198.51.100.9/24"]);
        let mtu = if network == OVERLAY { 1450 } else { 1500 };
        for guest in [&vm.namespace, &peer, &db] {
            guest.ip([format!("link set eth0 mtu {mtu}"), "route add default via 10.1.0.1".into()]);
        }
        let mut site = Self { flowsnaps: Vec::new(), hosts: [h1, h2], network, vm, peer, db, far };
        site.start("host = 'h1'");
        site.ping();
        site
    }

    fn document(&self, place: &str) -> String {
        let subnets = "subnets = [{ prefix = '10.1.0.0/24', gateway = '10.1.0.1' }]";
        let (network, bridges) = (self.network, bridge("br-int") + &bridge("br-ex"));
        format!("{SITE}{place}\n[networks.net]\n{network}\n{subnets}\n{bridges}")
    }

    fn start(&mut self, place: &str) {
        self.flowsnaps.clear();
        let (document, hosts) = (self.document(place), self.hosts.iter().zip(HOSTS));
        self.flowsnaps = hosts.map(|(host, name)| host.apply(&document, Some(name))).collect();
    }

    /// Gives both hosts these keys for the guest, and waits until they have installed them.
    fn place(&self, place: &str) {
        let change = || Transaction::replace(Config::from_toml(&self.document(place)).unwrap());
        let versions =
            Vec::from_iter(self.flowsnaps.iter().map(|it| block_on(it.commit(change()))));
        for (flowsnap, version) in self.flowsnaps.iter().zip(versions) {
            block_on(flowsnap.installed(version.unwrap())).unwrap();
        }
    }

    /// Moves the guest, and waits until its new host has taken it over.
    fn switch_over(&self, to: usize) {
        self.vm.move_to(to);
        self.vm.announce();
        wait_until("the switch-over", || {
            let snapshot = self.flowsnaps[to].snapshot();
            has_guest(&snapshot, &"vm".into(), snapshot.ports().get("vm").unwrap())
        });
    }

    fn ping(&self) {
        let ways =
            [(&self.peer, "10.1.0.11"), (&self.db, "10.1.0.11"), (&self.far, "198.51.100.21")];
        for (from, to) in ways {
            Path { from, to: from, address: to.parse().unwrap() }.assert_ping();
        }
    }

    /// One that the guest opens and one that it accepts, on each way to it.
    fn talks(&self) -> [Talk; 7] {
        let (Self { peer, db, far, .. }, vm) = (self, &self.vm.namespace);
        [
            Talk::open(vm, "10.1.0.12:80", (peer, 80)),
            Talk::open(peer, "10.1.0.11:90", (vm, 90)),
            Talk::open(vm, "198.51.100.9:80", (far, 80)),
            Talk::open(far, "198.51.100.21:91", (vm, 91)),
            Talk::open(vm, "10.9.0.1:80", (db, 8080)),
            Talk::open(far, "198.51.100.11:80", (vm, 92)),
            Talk::open(vm, "[fd01::12]:81", (peer, 81)),
        ]
    }

    fn flows(&self) -> [Vec<String>; 2] {
        // Next hops are learned on whichever host has had the guest.
        let is_lasting = |flow: &String| !flow.contains("table=61,") || !flow.contains("note:");
        self.hosts
            .each_ref()
            .map(|it| it.switch.dump_flows("br-int").into_iter().filter(is_lasting).collect())
    }
}

fn moving(to: usize) -> String {
    format!("host = '{}'\nmoving_to = '{}'", HOSTS[1 - to], HOSTS[to])
}

/// A TCP and a UDP connection, each with the opener's end first.
struct Talk {
    dialled: SocketAddr,
    tcp: [TcpStream; 2],
    udp: [UdpSocket; 2],
}

impl Talk {
    #[track_caller]
    fn open(client: &Namespace, dialled: &str, (server, port): (&Namespace, u16)) -> Self {
        let dialled: SocketAddr = dialled.parse().unwrap();
        let any = if dialled.is_ipv4() { IpAddr::from([0u8; 4]) } else { [0u8; 16].into() };
        let listener = server.enter(|| TcpListener::bind((any, port))).unwrap();
        let opener = client.enter(|| TcpStream::connect_timeout(&dialled, DEADLINE));
        let tcp =
            [opener.unwrap_or_else(|it| panic!("{dialled}: {it}")), listener.accept().unwrap().0];
        let udp = [(client, 0), (server, port)]
            .map(|(at, port)| at.enter(|| UdpSocket::bind((any, port))).unwrap());
        for (stream, socket) in tcp.iter().zip(&udp) {
            stream.set_read_timeout(Some(DEADLINE)).unwrap();
            socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        }
        udp[0].connect(dialled).unwrap();
        wait_until("a datagram", || {
            udp[0].send(&[0]).unwrap();
            udp[1].recv_from(&mut [0]).and_then(|(_, peer)| udp[1].connect(peer)).is_ok()
        });
        Self { dialled, tcp, udp }
    }

    /// Has one end say `word`, and asserts that the other, which sends nothing, hears it.
    #[track_caller]
    fn speak(&self, from: usize, word: u8) {
        let (what, mut heard) = (format!("word {word} from end {from} of {}", self.dialled), [0]);
        (&self.tcp[from]).write_all(&[word]).unwrap();
        (&self.tcp[1 - from]).read_exact(&mut heard).unwrap_or_else(|it| panic!("{what}: {it}"));
        assert_eq!(heard, [word]);
        wait_until(&what, || {
            self.udp[from].send(&[word]).unwrap();
            let mut words =
                std::iter::from_fn(|| self.udp[1 - from].recv(&mut heard).ok().map(|_| heard[0]));
            words.any(|it| it == word)
        });
    }
}

/// Ends the streams also when a test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn move_under_traffic(network: &'static str, moves: u8) {
    let site = Site::boot(network);
    let (talks, before) = (site.talks(), site.flows());
    let stream = Talk::open(&site.db, "10.1.0.11:99", (&site.vm.namespace, 99));
    let (stops, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let _stop = Stop(&stops);
        scope.spawn(|| {
            while !stops.load(Relaxed) {
                let from = rounds.fetch_add(1, Relaxed) % 2;
                transfer(&stream.tcp[from], &stream.tcp[1 - from]);
            }
        });
        for count in 1..=moves {
            let (to, first) = (usize::from(count % 2), usize::from(count / 2 % 2 == 0));
            site.place(&moving(to));
            site.switch_over(to);
            if count % 3 == 0 {
                talks.iter().for_each(|talk| talk.speak(first, 100 + count));
            }
            site.place(&format!("host = '{}'", HOSTS[to]));
            for from in [first, 1 - first] {
                talks.iter().for_each(|talk| talk.speak(from, count));
            }
            let so_far = rounds.load(Relaxed);
            wait_until("the stream to go on", || rounds.load(Relaxed) > so_far);
        }
    });
    // The port has another number by now.
    let counts = |flows: [Vec<String>; 2]| flows.map(|it| it.len());
    let before = counts(before);
    wait_until("the moves to leave no flow behind", || counts(site.flows()) == before);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn twenty_moves_on_an_overlay_break_no_connection() {
    move_under_traffic(OVERLAY, 20);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn moves_on_a_provider_network_break_no_connection() {
    move_under_traffic(VLAN, 4);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn the_first_packet_is_answered_and_idle_connections_outlast_the_move() {
    let site = Site::boot(OVERLAY);
    let (talks, vm) = (site.talks(), &site.vm.namespace);
    site.place(&moving(1));
    site.vm.move_to(1);
    // It is of full size, is sent once, and needs the router and the public address.
    let (Talk { udp: [guest, far], .. }, mut buffer) = (&talks[2], [0; 1450 - 28]);
    guest.send(&buffer).unwrap();
    wait_until("the first packet", || far.recv(&mut buffer).is_ok_and(|it| it == buffer.len()));
    // `far` is on a bridge whose cache must first learn that the public address's MAC has moved.
    (0..2).for_each(|_| _ = site.hosts[1].switch.appctl("revalidator/wait"));
    far.send(&buffer).unwrap();
    wait_until("its answer", || guest.recv(&mut buffer).is_ok_and(|it| it == buffer.len()));
    Path { from: &site.peer, to: vm, address: [10, 1, 0, 11].into() }.assert_no_tcp(80);

    site.place("host = 'h2'");
    wait_until("the last connection", || {
        !site.flows()[1].iter().any(|it| it.contains("tcp_flags"))
    });
    talks.iter().for_each(|talk| talk.speak(1, 1));
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_move_outlasts_a_restart_and_can_be_called_off_after_the_switch_over() {
    let mut site = Site::boot(VLAN);
    let (talks, before) = (site.talks(), site.flows());
    let restart = |site: &mut Site| {
        let is_resuming = |site: &Site| site.flows()[1].iter().any(|it| it.contains("tcp_flags"));
        let flows = site.flows();
        site.start(&moving(1));
        assert!(site.flows() == flows);
        assert!(site.flowsnaps.iter().all(|it| it.stats().ovs.flow_mods == 0));
        is_resuming(site)
    };
    site.place(&moving(1));
    assert!(restart(&mut site));
    site.switch_over(1);
    talks.iter().for_each(|talk| talk.speak(1, 1));
    wait_until("the last connection", || {
        !site.flows()[1].iter().any(|it| it.contains("tcp_flags"))
    });
    assert!(!restart(&mut site));
    site.ping();

    site.vm.move_to(0);
    site.place("host = 'h1'");
    site.ping();
    talks.iter().for_each(|talk| talk.speak(1, 2));
    wait_until("the move to leave no flow behind", || site.flows() == before);
}
