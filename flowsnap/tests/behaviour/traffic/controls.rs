//! Limits, logs and special rules, under the traffic of real kernels.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use flowsnap::watch::LogEntry;
use flowsnap::{Config, Flowsnap, Transaction, Verdict};
use flowsnap_engine::{block_on, block_on_for};
use flowsnap_testkit::{DEADLINE, Namespace, transfer, wait_until};

use super::machine::{Machine, Path, bridge};
use crate::guests::{BASICS, guest, ipv4};

/// How long a stream is measured, its first burst included.
const MEASURED: Duration = Duration::from_secs(4);

/// `vm1` and `vm3` may do anything. `vm2` has these `rules` and `keys`.
fn site(rules: &str, keys: &str) -> String {
    let [one, three] = [1, 3].map(|index| guest(index, "groups = ['all']"));
    let two = guest(2, &format!("groups = ['own']\n{keys}"));
    format!("{}{BASICS}[groups.own]\nrules = [{rules}]\n{one}{two}{three}", bridge("br-int"))
}

fn limited(limits: &str) -> String {
    site("{ direction = 'egress' }, { direction = 'ingress' }", &format!("limits = {{ {limits} }}"))
}

fn change(flowsnap: &Flowsnap, toml: &str) {
    let version = block_on(flowsnap.commit(Transaction::replace(Config::from_toml(toml).unwrap())));
    block_on(flowsnap.installed(version.unwrap())).unwrap();
}

fn dial(from: &Namespace, to: u16, port: u16) -> std::io::Result<TcpStream> {
    from.enter(|| TcpStream::connect_timeout(&(ipv4(to), port).into(), DEADLINE))
}

/// Both ends of a new connection to `port` of guest `index`, the opener's first. Port 0 is any.
fn connect(from: &Namespace, (to, index): (&Namespace, u16), port: u16) -> (TcpStream, TcpStream) {
    let listener = to.enter(|| TcpListener::bind((ipv4(index), port))).unwrap();
    let opener = dial(from, index, listener.local_addr().unwrap().port()).unwrap();
    (opener, listener.accept().unwrap().0)
}

/// The kilobits a second that a new TCP stream delivers, in `time` or until it has brought `most` bytes.
fn rate(from: &Namespace, to: (&Namespace, u16), time: Duration, most: usize) -> u64 {
    let (sender, mut receiver) = connect(from, to, 0);
    receiver.set_read_timeout(Some(DEADLINE)).unwrap();
    let (start, mut bytes, mut buffer) = (Instant::now(), 0, vec![0; 1 << 16]);
    thread::scope(|scope| {
        scope.spawn(|| while (&sender).write_all(&[0; 1 << 16]).is_ok() {});
        // What comes after the end must not count, and neither must a wait for it.
        let mut elapsed = Duration::ZERO;
        while bytes < most && elapsed < time {
            let read = receiver.read(&mut buffer).unwrap();
            elapsed = start.elapsed().min(time);
            bytes += if elapsed < time { read } else { 0 };
        }
        sender.shutdown(Shutdown::Both).unwrap();
        drop(receiver);
        (bytes as u128 * 8 / elapsed.as_millis().max(1)) as u64
    })
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn tcp_gets_its_limit_in_the_limited_direction_only() {
    let machine = Machine::start();
    let [peer, guest] = [1, 2].map(|index| machine.boot(index));
    let flowsnap = machine.apply(&limited(""), None);
    let (kept, its_peer) = connect(&guest, (&peer, 1), 0);
    let (out, back) = ((&guest, (&peer, 1)), (&peer, (&guest, 2)));
    for (key, kbps, limited_way, free_way) in [
        ("egress_kbps", 10_000, out, back),
        ("ingress_kbps", 10_000, back, out),
        ("egress_kbps", 2_000, out, back),
    ] {
        change(&flowsnap, &limited(&format!("{key} = {kbps}")));
        let got = rate(limited_way.0, limited_way.1, MEASURED, usize::MAX);
        let free = rate(free_way.0, free_way.1, MEASURED, 500 * kbps as usize);
        println!("{key} = {kbps}: TCP got {got} kbit/s, and {free} the other way");
        assert!((kbps * 85 / 100..=kbps * 110 / 100).contains(&got), "{got} of {key} = {kbps}");
        assert!(free > 2 * kbps, "{free} against {key} = {kbps}");
    }
    change(&flowsnap, &limited("egress_kbps = 100_000_000, ingress_kbps = 100_000_000"));
    assert!(rate(out.0, out.1, MEASURED, 5_000_000) > 20_000);
    transfer(&kept, &its_peer);
    assert!(block_on(flowsnap.usage()).unwrap().port("vm2").unwrap().dropped.limits > 0);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_guest_that_opens_connections_without_end_costs_its_neighbour_none() {
    let machine = Machine::start();
    let [server, greedy, neighbour] = [1, 2, 3].map(|index| machine.boot(index));
    let _flowsnap = machine.apply(&limited("connections = 20"), None);
    let (kept, its_peer) = connect(&greedy, (&server, 1), 0);
    let socket = greedy.enter(|| UdpSocket::bind((ipv4(2), 0))).unwrap();
    let tracked = || {
        let all = machine.switch.appctl("dpctl/dump-conntrack");
        all.matches(&format!("orig=(src={},", ipv4(2))).count()
    };
    let mut ports = 1000..;
    let mut flood =
        || ports.by_ref().take(100).for_each(|port| _ = socket.send_to(b"?", (ipv4(1), port)));
    // Each of its connections is in its own zone, and in the server's.
    wait_until("the limit to be reached", || (flood(), tracked() >= 2 * 20).1);
    flood();
    Path { from: &greedy, to: &server, address: ipv4(1).into() }.assert_no_tcp(80);
    assert_eq!(tracked(), 2 * 20);
    transfer(&kept, &its_peer);
    let connections = Vec::from_iter((0..30).map(|_| connect(&neighbour, (&server, 1), 0)));
    transfer(&connections[29].0, &connections[29].1);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn special_rules_serve_real_programs_and_are_counted_and_logged() {
    let machine = Machine::start();
    let [client, server] = [1, 2].map(|index| machine.boot(index));
    let rules = "{ name = 'ftp', direction = 'ingress', protocol = 'tcp', ports = 21, helper = 'ftp', log = true },
                 { direction = 'ingress', ports = 113, protocol = 'tcp', action = 'reject' },
                 { direction = 'ingress', ports = 113, protocol = 'udp', action = 'reject' },
                 { direction = 'egress', ports = 25, protocol = 'tcp', action = 'reject' },
                 { direction = 'ingress', ports = 80, protocol = 'tcp', stateless = true },
                 { direction = 'egress', ports = '32768-65535', protocol = 'tcp', stateless = true },
                 { name = 'try', direction = 'ingress', ports = 21, protocol = 'tcp', action = 'deny', audit = true }";
    let flowsnap = machine.apply(&site(rules, ""), None);
    let mut log = flowsnap.packet_log();

    let _listening = [(&server, 2, 113), (&client, 1, 25)].map(|(guest, index, port)| {
        guest.enter(|| TcpListener::bind((ipv4(index), port))).unwrap()
    });
    assert_eq!(dial(&client, 2, 113).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(dial(&server, 1, 25).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let socket = client.enter(|| UdpSocket::bind((ipv4(1), 0))).unwrap();
    socket.connect((ipv4(2), 113)).and(socket.set_read_timeout(Some(DEADLINE))).unwrap();
    socket.send(b"?").unwrap();
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let (request, response) = connect(&client, (&server, 2), 80);
    transfer(&request, &response);
    transfer(&response, &request);

    let (commands, replies) = connect(&client, (&server, 2), 21);
    let say = |mut from: &TcpStream, to: &TcpStream, line: &str| {
        let mut heard = String::new();
        from.write_all(line.as_bytes()).and(to.set_read_timeout(Some(DEADLINE))).unwrap();
        BufReader::new(to).read_line(&mut heard).unwrap();
        assert_eq!(heard, line);
    };
    say(&replies, &commands, "220 ready\r\n");
    say(&commands, &replies, "PASV\r\n");
    let address = ipv4(2).to_string().replace('.', ",");
    say(&replies, &commands, &format!("227 Entering Passive Mode ({address},78,32).\r\n"));
    let (download, file) = connect(&client, (&server, 2), 20_000);
    transfer(&file, &download);
    Path { from: &client, to: &server, address: ipv4(2).into() }.assert_no_tcp(20_001);

    let reports = [(); 2].map(|()| match block_on_for(DEADLINE, log.next()).flatten() {
        Some(LogEntry::Packet(it)) => (it.rule.unwrap().to_string(), it.verdict, it.from_port),
        other => panic!("{other:?}"),
    });
    let port = Some(commands.local_addr().unwrap().port());
    assert_eq!(
        reports,
        [("try".into(), Verdict::Deny, port), ("ftp".into(), Verdict::Allow, port)]
    );
    wait_until("the counters", || {
        let usage = block_on(flowsnap.usage()).unwrap();
        let port = usage.port("vm2").unwrap();
        (400_000..600_000).contains(&port.sent_bytes)
            && (200_000..300_000).contains(&port.received_bytes)
            && port.dropped.ingress_rules >= 3
            && usage.hits("own")[0].packets >= 3
    });
    assert_eq!(block_on_for(Duration::ZERO, log.next()), None, "a connection was reported twice");
}
