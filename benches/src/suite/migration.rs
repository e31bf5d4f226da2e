//! A guest that moves between two hosts, while a guest on a third talks to it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, thread};

use flowsnap::Transaction;
use flowsnap_engine::block_on;
use flowsnap_testkit::{DEADLINE, Migrant, Namespace, Ovn, Switch, wait_until};

use super::Options;
use crate::library::{await_installed, read};
use crate::measure::median;
use crate::report::{Goal, Report};

const HOSTS: [&str; 3] = ["hv1", "hv2", "hv3"];
const VM: (&str, &str) = ("02:00:00:00:00:01", "10.0.0.1");
const PEER: (&str, &str) = ("02:00:00:00:00:02", "10.0.0.2");
const ECHO: u16 = 7;

const BETWEEN_DATAGRAMS: Duration = Duration::from_millis(1);
/// Between the steps of a move.
const PAUSE: Duration = Duration::from_millis(150);
/// How long the server's first word may take.
const STALL: Duration = Duration::from_millis(500);

pub(super) fn run(options: Options) -> Report {
    let moves = options.size.unwrap_or(20);
    let (ours, ovn) = (on_flowsnap(moves), on_ovn(moves));
    let longest = |run: &Run| run.gaps.iter().copied().max().unwrap_or_default();
    let mut report = Report::default();
    report
        .row(format!("The longest gap in {moves} moves"), longest(&ours))
        .beside("OVN", longest(&ovn))
        .goal(Goal::Bound(Duration::from_millis(100).into()));
    report
        .row("The median of each move's longest", median(ours.gaps))
        .beside("OVN", median(ovn.gaps));
    report.row("Idle connections that stall", ours.stalls).goal(Goal::Bound(0.into()));
    report.row("The same with OVN", ovn.stalls);
    report
}

struct Run {
    gaps: Vec<Duration>,
    stalls: usize,
}

struct Site {
    switches: [Switch; 3],
    vm: Migrant,
    peer: Namespace,
    _hosts: [Namespace; 3],
    _underlay: Namespace,
}

fn vtep(host: usize) -> String {
    format!("192.0.2.{}", 1 + host)
}

impl Site {
    /// Both guests' interfaces are plugged for good, as a hypervisor would have them during a move.
    fn boot() -> Self {
        let (underlay, hosts) = (Namespace::create(), HOSTS.map(|_| Namespace::create()));
        underlay.run("ip link add name hub up type bridge");
        let switches = std::array::from_fn(|index| {
            let (host, switch) = (&hosts[index], Switch::start_in(&hosts[index]));
            host.link("wire", &underlay, HOSTS[index]);
            underlay.run(["ip", "link", "set", HOSTS[index], "master", "hub"]);
            switch.add_bridge("underlay");
            switch.add_ports("underlay", [("wire", 1)]);
            switch.add_flows("underlay", "actions=normal");
            let address = format!("address add {}/24 dev underlay", vtep(index));
            host.ip(["link set wire arp off", &address, "link set underlay up"]);
            switch
        });
        let vm = Migrant::boot([&hosts[0], &hosts[1]], "vm", VM.0, &[&format!("{}/24", VM.1)]);
        let peer = hosts[2].guest("peer", PEER.0, &[&format!("{}/24", PEER.1)]);
        Self { switches, vm, peer, _hosts: hosts, _underlay: underlay }
    }

    fn plug(&self) {
        for (switch, port) in self.switches.iter().zip(["vm", "vm", "peer"]) {
            switch.plug("br-int", [port]);
        }
    }

    /// `place` puts the guest on a host, or on its way from there to another, and waits for the hosts.
    fn measure(&self, moves: usize, place: impl Fn(usize, Option<usize>)) -> Run {
        let bind = |at: &Namespace, address| {
            let socket = at.enter(|| UdpSocket::bind((address, ECHO))).expect("a free port");
            socket.set_read_timeout(Some(PAUSE)).expect("an open socket");
            socket
        };
        let (server, client) = (bind(&self.vm.namespace, VM.1), bind(&self.peer, PEER.1));
        let (echoes, stops) = (Mutex::new(Vec::new()), AtomicBool::new(false));
        let repeat = |step: &dyn Fn()| {
            while !stops.load(Relaxed) {
                step();
            }
        };
        thread::scope(|scope| {
            let _stop = Stop(&stops);
            scope.spawn(|| {
                repeat(&|| {
                    _ = server.recv_from(&mut [0]).and_then(|(_, it)| server.send_to(&[0], it));
                });
            });
            scope.spawn(|| {
                repeat(&|| {
                    client.send_to(&[0], (VM.1, ECHO)).ok();
                    thread::sleep(BETWEEN_DATAGRAMS);
                });
            });
            scope.spawn(|| {
                repeat(&|| {
                    let echo = client.recv(&mut [0]).map(|_| Instant::now());
                    echoes.lock().unwrap().extend(echo);
                });
            });
            self.make_moves(moves, place, || mem::take(&mut *echoes.lock().unwrap()))
        })
    }

    fn make_moves(
        &self,
        moves: usize,
        place: impl Fn(usize, Option<usize>),
        take_echoes: impl Fn() -> Vec<Instant>,
    ) -> Run {
        let listener = self.peer.enter(|| TcpListener::bind((PEER.1, 80))).expect("a free port");
        let (mut run, address) =
            (Run { gaps: Vec::new(), stalls: 0 }, listener.local_addr().unwrap());
        let next_echoes = || {
            let (now, mut echoes) = (Instant::now(), Vec::new());
            wait_until("an echo", || {
                echoes.extend(take_echoes());
                echoes.last().is_some_and(|last| *last > now)
            });
            echoes
        };
        // The first move resolves the tunnels' ends, and does not count.
        for count in 0..=moves {
            let (from, to) = (count % 2, 1 - count % 2);
            let client = self.vm.namespace.enter(|| TcpStream::connect_timeout(&address, DEADLINE));
            let (mut client, (mut server, _)) =
                (client.expect("a connection"), listener.accept().unwrap());
            let mut echoes = Vec::from_iter(next_echoes().pop());
            place(from, Some(to));
            thread::sleep(PAUSE);
            self.vm.move_to(to);
            self.vm.announce();
            thread::sleep(PAUSE);
            place(to, None);
            thread::sleep(PAUSE);
            echoes.extend(next_echoes());

            server.write_all(&[1]).expect("an open connection");
            client.set_read_timeout(Some(STALL)).expect("an open socket");
            let has_stalled = client.read_exact(&mut [0]).is_err();
            if count > 0 {
                run.gaps.extend(echoes.array_windows().map(|[one, next]| *next - *one).max());
                run.stalls += usize::from(has_stalled);
            }
        }
        run
    }
}

/// Ends the traffic also when a run fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn document(from: usize, to: Option<usize>) -> String {
    let hosts =
        String::from_iter((0..3).map(|it| format!("hosts.{}.vtep = '{}'\n", HOSTS[it], vtep(it))));
    let port = |name, (mac, ip), host| {
        format!(
            "[ports.{name}]\nnetwork = 'net'\nmac = '{mac}'\nips = ['{ip}']\ngroups = ['{name}']\n\
             iface_id = '{name}'\nhost = '{host}'\n"
        )
    };
    let moving = to.map_or_else(String::new, |to| format!("moving_to = '{}'", HOSTS[to]));
    format!(
        "{hosts}bridges.br-int.datapath = 'netdev'\nnetworks.net.vni = 1
         groups.vm.rules = [{{ direction = 'egress' }}, {{ direction = 'ingress', protocol = 'udp', ports = {ECHO} }}]
         groups.peer.rules = [{{ direction = 'egress' }}, {{ direction = 'ingress' }}]\n{}{}{moving}",
        port("peer", PEER, HOSTS[2]),
        port("vm", VM, HOSTS[from]),
    )
}

fn on_flowsnap(moves: usize) -> Run {
    let site = Site::boot();
    let start = |(switch, host): (&Switch, &str)| {
        let builder = flowsnap::Flowsnap::builder(read(&document(0, None))).ovs(switch.dir());
        block_on(builder.host(host).start()).expect("a start")
    };
    let flowsnaps = Vec::from_iter(site.switches.iter().zip(HOSTS).map(start));
    flowsnaps.iter().for_each(await_installed);
    site.plug();
    site.measure(moves, |from, to| {
        for flowsnap in &flowsnaps {
            block_on(flowsnap.commit(Transaction::replace(read(&document(from, to)))))
                .expect("a valid move");
        }
        flowsnaps.iter().for_each(await_installed);
    })
}

fn on_ovn(moves: usize) -> Run {
    let site = Site::boot();
    let ovn = Ovn::start(&site.switches[0]);
    site.switches[0].vsctl(format!("set open . external_ids:ovn-encap-ip={}", vtep(0)));
    let _controllers = [1, 2].map(|it| ovn.add_chassis(&site.switches[it], HOSTS[it], &vtep(it)));
    ovn.nbctl("ls-add net");
    for (name, (mac, ip), host) in [("vm", VM, HOSTS[0]), ("peer", PEER, HOSTS[2])] {
        ovn.nbctl(format!("lsp-add net {name} -- lsp-set-options {name} requested-chassis={host}"));
        for command in ["lsp-set-addresses", "lsp-set-port-security"] {
            ovn.nbctl([command, name, &format!("{mac} {ip}")]);
        }
    }
    for (direction, priority, packets, verdict) in [
        ("from-lport", "2", "ip".to_owned(), "allow-related"),
        ("to-lport", "2", format!(r#"outport == "vm" && udp.dst == {ECHO}"#), "allow-related"),
        ("to-lport", "2", r#"outport == "peer" && ip"#.to_owned(), "allow-related"),
        ("to-lport", "1", "ip".to_owned(), "drop"),
    ] {
        ovn.nbctl(["acl-add", "net", direction, priority, &packets, verdict]);
    }
    site.plug();
    ovn.await_ports(2);
    site.measure(moves, |from, to| {
        let more =
            to.map_or_else(String::new, |to| format!(",{} activation-strategy=rarp", HOSTS[to]));
        ovn.nbctl(format!("--wait=hv lsp-set-options vm requested-chassis={}{more}", HOSTS[from]));
    })
}
