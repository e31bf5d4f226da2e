//! Guests on two hosts that get their whole network from flowsnap.
//!
//! ```text
//!  web (public address), app       db, the uplink
//!      h1 ═══════ overlay, MTU 1450 ═══════ h2
//!     br-ex ────── provider, MTU 1500 ───── br-ex ── isp ── far
//! ```

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use flowsnap::Flowsnap;
use flowsnap_testkit::{DEADLINE, Namespace, transfer, wait_until};

use super::leases::{dhcpcd, udhcpc};
use super::machine::{Machine, Path, bridge};
use crate::lab::kernel_is_chosen;

const SITE: &str = "
hosts = { h1.vtep = '192.0.2.1', h2.vtep = '192.0.2.2' }
groups.open.rules = [{ direction = 'egress' }, { direction = 'ingress' }]

[networks.public]
provider = { bridge = 'br-ex' }
subnets = [{ prefix = '198.51.100.0/24', gateway = '198.51.100.1' }, { prefix = '2001:db8::/64', gateway = '2001:db8::1' }]
[networks.front]
vni = 1
dhcp = true
subnets = [{ prefix = '10.1.0.0/24', gateway = '10.1.0.1' }, { prefix = 'fd01::/64', gateway = 'fd01::1' }]
[networks.back]
vni = 2
dhcp = true
subnets = [{ prefix = '10.2.0.0/24', gateway = '10.2.0.1' }, { prefix = 'fd02::/64', gateway = 'fd02::1' }]
[routers.shop]
networks = ['front', 'back']
uplink = { network = 'public', ips = ['198.51.100.10', '2001:db8::10'], host = 'h2' }

[ports]
span1 = { bridge = 'br-ex', host = 'h1' }
span2 = { bridge = 'br-ex', host = 'h2' }
isp = { bridge = 'br-ex', host = 'h2' }
calls = { bridge = 'br-int', host = 'h1' }
web = { network = 'front', host = 'h1', mac = '02:00:00:01:00:11', ips = ['10.1.0.11'], groups = ['open'], public_ip = '198.51.100.21' }
app = { network = 'front', host = 'h1', mac = '02:00:00:01:00:12', ips = ['10.1.0.12', 'fd01::12'], groups = ['open'] }
db = { network = 'back', host = 'h2', mac = '02:00:00:02:00:21', ips = ['10.2.0.21', 'fd02::21'], groups = ['open'] }

[balancers]
shop = { router = 'shop', address = '198.51.100.11', port = 80, backends = ['10.1.0.12:8080'] }
orders = { router = 'shop', address = '10.9.0.1', port = 80, backends = ['10.2.0.21:8080'] }
orders6 = { router = 'shop', address = 'fd09::1', port = 80, backends = ['[fd02::21]:8080'] }
closed = { router = 'shop', address = '10.9.0.2', port = 80, backends = [] }

[services.about-me]
port = 'calls'
addresses = ['192.0.2.254']
callers = '100.64.0.0/24'
";

const FAR: &str = "203.0.113.9";
const FAR_V6: &str = "2001:db8:9::9";

struct Site {
    flowsnaps: Vec<Flowsnap>,
    hosts: [Machine; 2],
    web: Namespace,
    app: Namespace,
    db: Namespace,
    /// The program behind the service.
    program: Namespace,
    far: Namespace,
    _isp: Namespace,
}

impl Site {
    fn boot() -> Self {
        let [h1, h2] = Machine::pair();
        h1.namespace.link("span1", &h2.namespace, "span2");
        for (host, span) in [(&h1, "span1"), (&h2, "span2")] {
            host.namespace.sysctl(&format!("ipv6/conf/{span}/disable_ipv6"), "1");
        }
        let isp =
            h2.namespace.guest("isp", "02:00:00:00:00:01", &["198.51.100.1/24", "2001:db8::1/64"]);
        let far = isp.guest("far", "02:00:00:00:00:09", &["203.0.113.9/24", "2001:db8:9::9/64"]);
        isp.sysctl("ipv6/conf/far/accept_dad", "0");
        isp.sysctl("ipv6/conf/far/disable_ipv6", "0");
        isp.sysctl("ipv4/ip_forward", "1");
        isp.sysctl("ipv6/conf/all/forwarding", "1");
        isp.ip(["address add 203.0.113.1/24 dev far", "address add 2001:db8:9::1/64 dev far"]);
        isp.ip(["route add fd00::/8 via 2001:db8::10", "route add 10.0.0.0/8 via 198.51.100.10"]);
        far.ip(["route add default via 203.0.113.1", "route add ::/0 via 2001:db8:9::1"]);
        let program = h1.namespace.guest("calls", "02:00:00:00:00:fe", &["192.0.2.254/32"]);
        program.run("ip route add 100.64.0.0/24 dev eth0");

        let web = h1.namespace.guest("web", "02:00:00:01:00:11", &[]);
        let app = h1.namespace.guest("app", "02:00:00:01:00:12", &[]);
        let db = h2.namespace.guest("db", "02:00:00:02:00:21", &[]);
        let hosts = [h1, h2];
        let mut site = Self { flowsnaps: Vec::new(), hosts, web, app, db, program, far, _isp: isp };
        site.start();
        udhcpc(&site.web, &site.hosts[0]);
        std::thread::scope(|scope| [&site.app, &site.db].map(|it| _ = scope.spawn(|| dhcpcd(it))));
        site
    }

    fn start(&mut self) {
        let toml = format!("{SITE}{}{}", bridge("br-int"), bridge("br-ex"));
        let hosts = self.hosts.iter().zip(["h1", "h2"]);
        self.flowsnaps = hosts.map(|(host, name)| host.apply(&toml, Some(name))).collect();
    }
}

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn ping(from: &Namespace, to: &str) {
    Path { from, to: from, address: address(to) }.assert_ping();
}

/// The addresses that answer a traceroute. It sends one probe at a time, as a guest's meter likes it.
#[track_caller]
fn hops(from: &Namespace, to: &str) -> Vec<String> {
    let lines =
        from.run(format!("traceroute -n -q 1 -N 1 -m 5 -w {} {to}", DEADLINE.as_secs() / 4));
    lines.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap().to_owned()).collect()
}

/// Both ends of a connection.
struct Connection([TcpStream; 2]);

impl Connection {
    /// Dials `dialled`, and checks that `server` hears it on `port`, from `seen_as`.
    #[track_caller]
    fn open(
        client: &Namespace,
        dialled: &str,
        (server, port): (&Namespace, u16),
        seen_as: &str,
    ) -> Self {
        let dialled: SocketAddr = dialled.parse().unwrap();
        let any = if dialled.is_ipv4() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let listener = server.enter(|| TcpListener::bind((any, port))).unwrap();
        let client = client.enter(|| TcpStream::connect_timeout(&dialled, DEADLINE));
        let client = client.unwrap_or_else(|error| panic!("{dialled}: {error}"));
        let (server, peer) = listener.accept().unwrap();
        assert_eq!(peer.ip(), address(seen_as), "dialled {dialled}");
        Self([client, server])
    }

    /// Sends so many times 200 kB each way.
    #[track_caller]
    fn carry(&self, times: usize) {
        for _ in 0..times {
            transfer(&self.0[0], &self.0[1]);
            transfer(&self.0[1], &self.0[0]);
        }
    }
}

#[test]
#[ignore = "needs root, Open vSwitch, DHCP clients and traceroute: run scripts/test"]
fn ping_and_traceroute_cross_the_router_and_each_translation() {
    let site = Site::boot();
    let Site { web, app, db, far, .. } = &site;
    for (from, to, way) in [
        (app, "10.2.0.21", &["10.1.0.1"][..]),
        (app, "fd02::21", &["fd01::1"]),
        (app, FAR, &["10.1.0.1", "198.51.100.1"]),
        (db, FAR, &["10.2.0.1", "198.51.100.1"]),
        (app, FAR_V6, &["fd01::1", "2001:db8::1"]),
        (web, FAR, &["10.1.0.1", "198.51.100.1"]),
        (far, "198.51.100.21", &["203.0.113.1", "198.51.100.10"]),
        (db, "198.51.100.21", &["10.2.0.1"]),
        (far, "198.51.100.10", &["203.0.113.1"]),
        (app, "10.2.0.1", &[]),
    ] {
        ping(from, to);
        assert_eq!(hops(from, to), [way, &[to]].concat(), "to {to}");
    }
    // On the kernel a router answers no ping in fragments, as docs/gateway.md says.
    for size in [1400, 3000].into_iter().filter(|&size| size < 1450 || !kernel_is_chosen()) {
        app.run(format!("ping -c 2 -i 0.1 -w {} -s {size} 10.1.0.1", DEADLINE.as_secs()));
    }
    Path { from: far, to: app, address: address("10.1.0.12") }.assert_no_ping();
}

#[test]
#[ignore = "needs root, Open vSwitch and DHCP clients: run scripts/test"]
fn ten_megabytes_take_each_path_and_no_connection_notices_a_restart() {
    let mut site = Site::boot();
    let Site { web, app, db, far, program, .. } = &site;
    let caller = (1..=2).map(|last| Ipv4Addr::new(100, 64, 0, last)).find(|&address| {
        site.flowsnaps[0].snapshot().caller("about-me", address).is_some_and(|port| port == "web")
    });
    let large = [
        Connection::open(app, "10.2.0.21:7", (db, 7), "10.1.0.12"),
        Connection::open(app, "203.0.113.9:7", (far, 7), "198.51.100.10"),
        Connection::open(far, "198.51.100.21:7", (web, 7), FAR),
        Connection::open(far, "198.51.100.11:80", (app, 8080), FAR),
    ];
    let small = [
        Connection::open(app, "[fd02::21]:8", (db, 8), "fd01::12"),
        Connection::open(app, "[2001:db8:9::9]:8", (far, 8), "fd01::12"),
        Connection::open(web, "203.0.113.9:9", (far, 9), "198.51.100.21"),
        Connection::open(db, "198.51.100.21:9", (web, 9), "10.2.0.21"),
        Connection::open(web, "10.9.0.1:80", (db, 8080), "10.1.0.11"),
        Connection::open(app, "[fd09::1]:80", (db, 8080), "fd01::12"),
        Connection::open(db, "10.9.0.1:80", (db, 8080), "10.9.0.1"),
        Connection::open(web, "192.0.2.254:80", (program, 80), &caller.unwrap().to_string()),
    ];
    large.iter().for_each(|connection| connection.carry(25));
    let carry_all = || large.iter().chain(&small).for_each(|connection| connection.carry(1));
    carry_all();
    let refused = web.enter(|| TcpStream::connect_timeout(&([10, 9, 0, 2], 80).into(), DEADLINE));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionRefused);

    site.flowsnaps.clear();
    carry_all();
    site.start();
    for sent in site.flowsnaps.iter().map(|flowsnap| flowsnap.stats().ovs) {
        assert_eq!((sent.flow_mods, sent.ovsdb_transactions, sent.zone_flushes), (0, 0, 0));
    }
    carry_all();
    for Connection([client, mut server]) in small {
        drop(client);
        assert_eq!(server.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
#[ignore = "needs root, Open vSwitch and DHCP clients: run scripts/test"]
fn what_the_overlay_cannot_carry_is_returned_or_cut_up() {
    let site = Site::boot();
    let Site { web, app, far, .. } = &site;
    for (client, dialled, seen_as) in
        [(app, FAR, "198.51.100.10"), (web, FAR, "198.51.100.21"), (app, FAR_V6, "fd01::12")]
    {
        ping(client, dialled);
        let bind = |namespace: &Namespace, address: IpAddr, port| {
            let socket = namespace.enter(|| UdpSocket::bind((address, port))).unwrap();
            socket.set_read_timeout(Some(DEADLINE)).unwrap();
            socket
        };
        let (dialled, mut buffer) = (address(dialled), [0; 4000]);
        let socket = bind(client, address(if dialled.is_ipv4() { "0.0.0.0" } else { "::" }), 0);
        let call = |may_be_cut: bool| {
            far.sysctl("ipv4/ip_no_pmtu_disc", if may_be_cut { "1" } else { "0" });
            let server = bind(far, dialled, 53);
            socket.send_to(b"?", (dialled, 53)).unwrap();
            let (_, peer) = server.recv_from(&mut [0]).unwrap();
            assert_eq!(peer.ip(), address(seen_as));
            move |size| server.send_to(&vec![7; size], peer).unwrap()
        };
        if dialled.is_ipv4() {
            call(true)(1472);
            assert_eq!(socket.recv(&mut buffer).unwrap(), 1472);
        }
        let answer = call(false);
        answer(1450);
        let route = || far.run(format!("ip route get {seen_as}"));
        wait_until("the sender to learn the MTU", || route().contains("mtu 1450"));
        answer(3000);
        assert_eq!(socket.recv(&mut buffer).unwrap(), 3000);
    }
}
