//! Live migration between embedded switches, frame by frame. `traffic::migration` has real guests.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::mpsc;
use std::time::Duration;

use flowsnap::embedded::{EmbeddedSwitch, Entrance, Outcome, Outer};
use flowsnap::preview::check_claims;
use flowsnap::trace::Tracer;
use flowsnap::{Config, Program, Transaction, Version};
use flowsnap_compile::{Compile, HANDOVER_TYPE};
use flowsnap_engine::{Draft, Numbering, Report};
use flowsnap_switch::SwitchControl;
use flowsnap_testkit::tcp::{ACK, RST, SYN};

use crate::guests::{BASICS, NOBODY, broadcast, guest, ipv4, link, mac, v4};

const HOME: &str = "host = 'h0'";
const MOVING: &str = "host = 'h0'\nmoving_to = 'h1'";
const MOVED: &str = "host = 'h1'";

/// `vm1` moves, and may only open connections. `vm2` is on a third host.
fn document(network: &str, place: &str) -> Config {
    let hosts = "hosts = { h0.vtep = '192.0.2.10', h1.vtep = '192.0.2.11', h2.vtep = '192.0.2.12' }
        bridges.br-ex = {}
        groups.ftp.rules = [{ direction = 'ingress', protocol = 'tcp', ports = 21, helper = 'ftp' }]
        ports.wire.bridge = 'br-ex'
        expect.out = { from = 'vm1', to = 'vm2', protocol = 'udp', port = 53, verdict = 'allow' }
        expect.in = { from = 'vm2', to = 'vm1', protocol = 'udp', port = 53, verdict = 'deny' }\n";
    let basics = BASICS.replace("[networks.net]", &format!("[networks.net]\n{network}"));
    let groups = if place.contains("groups") { "" } else { "groups = ['out']" };
    let ports =
        guest(1, &format!("{groups}\n{place}")) + &guest(2, "groups = ['all']\nhost = 'h2'");
    Config::from_toml(&format!("{hosts}{basics}{ports}")).unwrap()
}

struct Host {
    draft: Draft,
    program: Program,
    switch: EmbeddedSwitch,
    reports: mpsc::Receiver<Report>,
}

impl Host {
    fn install(&mut self) {
        self.program = self.program.next(&self.draft.snapshot());
        assert!(self.program.tables() == Program::compile(&self.draft.snapshot()).tables());
        self.switch.install(&self.program);
    }
}

/// Three hosts, joined by tunnels and by a provider's hub.
struct Fleet {
    network: &'static str,
    hosts: Vec<Host>,
    now: Duration,
    /// Whether the hosts' next message is lost.
    loses: Box<dyn FnMut() -> bool>,
    /// What guests have got, and where: `vm1@0`.
    got: Vec<(String, Vec<u8>)>,
    /// The hosts from which the provider has seen the guest's MAC come.
    seen_at: Vec<usize>,
}

fn vtep(host: usize) -> IpAddr {
    [192, 0, 2, 10 + host as u8].into()
}

impl Fleet {
    fn start(network: &'static str) -> Self {
        let host = |name| {
            let draft =
                Draft::new(&document(network, HOME), Some(name), Numbering::Engine, Version::FIRST)
                    .unwrap();
            let (program, (sender, reports)) =
                (Program::compile(&draft.snapshot()), mpsc::channel());
            let switch = EmbeddedSwitch::new(&program);
            switch.set_time(Duration::ZERO);
            switch.report_to(move |report| sender.send(report).unwrap());
            Host { draft, program, switch, reports }
        };
        let (hosts, loses) = (["h0", "h1", "h2"].map(host).into(), Box::new(|| false));
        Self { network, hosts, now: Duration::ZERO, loses, got: Vec::new(), seen_at: Vec::new() }
    }

    fn on_overlay() -> Self {
        Self::start("vni = 1")
    }

    fn place(&mut self, place: &str) {
        for host in &mut self.hosts {
            host.draft.apply(&Transaction::replace(document(self.network, place))).unwrap();
            host.install();
        }
        self.pass(50);
    }

    /// Lets so many milliseconds go by.
    fn pass(&mut self, milliseconds: u32) {
        for _ in 0..milliseconds.div_ceil(5) {
            self.now += Duration::from_millis(5);
            for index in 0..self.hosts.len() {
                let host = &mut self.hosts[index];
                host.switch.set_time(self.now);
                while let Ok(report) = host.reports.try_recv() {
                    host.draft.report(report);
                    host.install();
                }
                let outcome = host.switch.tick();
                self.carry(index, outcome);
            }
        }
    }

    fn carry(&mut self, from: usize, outcome: Outcome) {
        let mut waiting = VecDeque::from([(from, outcome)]);
        while let Some((from, outcome)) = waiting.pop_front() {
            for delivery in outcome.deliveries() {
                let frame = &delivery.frame;
                if frame[12..14] == HANDOVER_TYPE.to_be_bytes() && (self.loses)() {
                    continue;
                }
                let mut hand = |to: usize, entrance: Entrance| {
                    waiting.push_back((to, self.hosts[to].switch.inject(entrance, frame)));
                };
                if let Some(header) = &delivery.tunnel {
                    let to = (0..3).find(|&it| vtep(it) == header.dst).unwrap();
                    hand(to, Outer::new(vtep(from), header.dst, header.id).into());
                } else if delivery.name == "wire" {
                    (0..3).filter(|&to| to != from).for_each(|to| hand(to, "wire".into()));
                    self.seen_at
                        .extend((frame[6..12] == broadcast(1).rarp()[6..12]).then_some(from));
                    self.seen_at.dedup();
                } else if delivery.name.starts_with("vm") {
                    self.got.push((format!("{}@{from}", delivery.name), frame.clone()));
                }
            }
        }
    }

    /// Who gets `frame`, when `from` sends it.
    fn send(&mut self, from: &str, frame: impl AsRef<[u8]>) -> Vec<String> {
        let (port, host) = from.split_once('@').unwrap();
        let (host, frame): (usize, _) = (host.parse().unwrap(), frame.as_ref());
        self.got.clear();
        self.carry(host, self.hosts[host].switch.inject(port, frame));
        self.receivers(frame)
    }

    fn receivers(&self, frame: &[u8]) -> Vec<String> {
        self.got.iter().filter(|(_, it)| it == frame).map(|(port, _)| port.clone()).collect()
    }

    fn switch_over(&mut self) {
        self.send("vm1@1", broadcast(1).rarp());
        self.pass(30);
    }

    /// Asserts that this copy of the guest, and no other, sends and receives.
    #[track_caller]
    fn assert_live(&mut self, copy: &str) {
        assert_eq!(self.send("vm2@2", broadcast(2).arp_request(ipv4(2), ipv4(1))), [copy]);
        assert_eq!(self.send("vm2@2", link(2, 1).arp_reply(ipv4(2), ipv4(1))), [copy]);
        assert_eq!(self.send(copy, v4(1, 2).udp(1, 1)), ["vm2@2"]);
        if copy != "vm1@0" {
            assert_eq!(self.send("vm1@0", v4(1, 2).udp(1, 1)), NOBODY);
        }
    }

    fn connect(&mut self, port: u16) {
        assert_eq!(self.send("vm1@0", v4(1, 2).tcp(port, 80, SYN)), ["vm2@2"]);
        assert_eq!(self.send("vm2@2", v4(2, 1).tcp(80, port, SYN | ACK)), ["vm1@0"]);
        assert_eq!(self.send("vm1@0", v4(1, 2).tcp(port, 80, ACK)), ["vm2@2"]);
        assert_eq!(self.send("vm1@0", v4(1, 2).udp(port, 53)), ["vm2@2"]);
    }

    /// Whether the server can speak first on those two connections.
    #[track_caller]
    fn goes_on(&mut self, port: u16) -> bool {
        let server = v4(2, 1).payload([1]);
        let [tcp, udp] =
            [server.tcp(80, port, ACK), server.udp(53, port)].map(|it| self.send("vm2@2", it));
        assert_eq!(tcp, udp);
        tcp == ["vm1@1"]
    }

    fn assert_no_trace(&self, place: &str) {
        for Host { draft, program, .. } in &self.hosts {
            assert_eq!(draft.snapshot().config(), &document(self.network, place));
            assert!(flowsnap_engine::milestones(&draft.snapshot()).is_empty());
            assert!(!program.directory().has_questions());
        }
    }
}

#[test]
fn only_one_copy_is_live_and_the_first_frame_of_any_kind_switches_over() {
    for network in ["vni = 1", "provider.bridge = 'br-ex'"] {
        let mut fleet = Fleet::start(network);
        fleet.assert_live("vm1@0");
        fleet.place(MOVING);
        fleet.assert_live("vm1@0");
        fleet.send("vm1@1", link(9, 2).ethertype(0x88cc, &[0; 46]));
        let first = v4(1, 2).udp(2, 2);
        assert_eq!(fleet.send("vm1@1", &first), NOBODY);
        fleet.pass(30);
        assert_eq!(fleet.receivers(first.as_ref()), ["vm2@2"]);
        fleet.assert_live("vm1@1");
        fleet.place(MOVED);
        fleet.assert_live("vm1@1");
        fleet.assert_no_trace(MOVED);
        assert_eq!(fleet.seen_at, if network.contains("provider") { &[0, 1][..] } else { &[] });
    }
}

#[test]
fn exactly_the_admitted_connections_follow() {
    let mut fleet = Fleet::on_overlay();
    fleet.connect(4000);
    fleet.place(MOVING);
    fleet.connect(4001);
    fleet.switch_over();
    assert!(fleet.goes_on(4000) && fleet.goes_on(4001));
    assert!(!fleet.goes_on(4002));
    assert_eq!(fleet.send("vm2@2", v4(2, 1).tcp(81, 4000, ACK)), NOBODY);
    assert_eq!(fleet.send("vm2@2", v4(2, 1).tcp(80, 4002, SYN)), NOBODY);
}

#[test]
fn an_idle_connection_is_probed_and_then_lasts_like_any_other() {
    let mut fleet = Fleet::on_overlay();
    [4000, 4001].into_iter().for_each(|port| fleet.connect(port));
    fleet.place(MOVING);
    fleet.switch_over();
    let probes = Vec::from_iter(fleet.got.iter().filter(|(port, _)| port == "vm1@1"));
    assert_eq!(probes.len(), 2);
    let acknowledged = u32::from_be_bytes(probes[0].1[42..46].try_into().unwrap());

    fleet.send("vm1@1", v4(1, 2).tcp(4000, 80, ACK));
    let unknown = v4(1, 2).tcp_numbered(4001, 80, RST, (acknowledged, 0));
    assert_eq!(fleet.send("vm1@1", unknown), NOBODY);
    fleet.place(MOVED);
    fleet.assert_no_trace(MOVED);
    fleet.now += Duration::from_secs(3600);
    fleet.pass(1);
    assert_eq!(fleet.send("vm2@2", v4(2, 1).payload([1]).tcp(80, 4000, ACK)), ["vm1@1"]);
    assert_eq!(fleet.send("vm2@2", v4(2, 1).payload([1]).tcp(80, 4001, ACK)), NOBODY);
}

#[test]
fn the_answers_to_probes_do_not_count_against_a_limit_on_packets() {
    let mut fleet = Fleet::on_overlay();
    (4000..4050).for_each(|port| fleet.connect(port));
    fleet.place(&format!("{MOVING}\nlimits.egress_pps = 1"));
    fleet.switch_over();
    (4000..4050).for_each(|port| _ = fleet.send("vm1@1", v4(1, 2).tcp(port, 80, ACK)));
    fleet.pass(11_000);
    assert!((4000..4050).all(|port| fleet.goes_on(port)));
    let passes = |_: &u16| fleet.send("vm1@1", v4(1, 2).tcp(4000, 80, ACK)) == ["vm2@2"];
    assert_eq!((0..50).filter(passes).count(), 10, "the limit holds again");
}

#[test]
fn ftp_keeps_its_data_connections_and_its_helper() {
    let (mut fleet, groups) = (Fleet::on_overlay(), "groups = ['ftp']");
    let listing = |index, port: u16| {
        format!("{},{},{}", ipv4(index).to_string().replace('.', ","), port >> 8, port & 255)
    };
    let mut next = [100, 500];
    // The client is side 0, and the server is on `host`.
    let mut say = |fleet: &mut Fleet, host: u8, side: usize, flags, text: &str| {
        let (ends, guests, ports) = (["vm2@2".into(), format!("vm1@{host}")], [2, 1], [4000, 21]);
        let (packet, other) = (v4(guests[side], guests[1 - side]).payload(text), 1 - side);
        let frame =
            packet.tcp_numbered(ports[side], ports[other], flags, (next[side], next[other]));
        next[side] += text.len() as u32 + u32::from(flags & SYN != 0);
        assert_eq!(fleet.send(&ends[side], frame), [&*ends[other]], "{text}");
    };
    let opens = |fleet: &mut Fleet, [from, to]: [&str; 2], (a, b), port| {
        fleet.send(from, v4(a, b).tcp(20, port, SYN)) == [to]
            && fleet.send(to, v4(b, a).tcp(port, 20, SYN | ACK)) == [from]
            && fleet.send(from, v4(a, b).tcp(20, port, ACK)) == [to]
    };
    fleet.place(&format!("{HOME}\n{groups}"));
    for (side, flags) in [(0, SYN), (1, SYN | ACK), (0, ACK)] {
        say(&mut fleet, 0, side, flags, "");
    }
    say(&mut fleet, 0, 1, ACK, &format!("227 Passive ({})\r\n", listing(1, 5000)));
    assert!(opens(&mut fleet, ["vm2@2", "vm1@0"], (2, 1), 5000));
    say(&mut fleet, 0, 0, ACK, &format!("PORT {}\r\n", listing(2, 5001)));
    assert!(opens(&mut fleet, ["vm1@0", "vm2@2"], (1, 2), 5001));

    fleet.place(&format!("{MOVING}\n{groups}"));
    fleet.switch_over();
    for _ in 0..2 {
        assert_eq!(fleet.send("vm2@2", v4(2, 1).payload([1]).tcp(20, 5000, ACK)), ["vm1@1"]);
        assert_eq!(fleet.send("vm1@1", v4(1, 2).payload([1]).tcp(20, 5001, ACK)), ["vm2@2"]);
        assert_eq!(fleet.send("vm2@2", v4(2, 1).payload([1]).tcp(5001, 20, ACK)), ["vm1@1"]);
    }
    say(&mut fleet, 1, 0, ACK, "PASV\r\n");
    say(&mut fleet, 1, 1, ACK, &format!("227 Passive ({})\r\n", listing(1, 5002)));
    assert!(!opens(&mut fleet, ["vm2@2", "vm1@1"], (2, 1), 5003));
    assert!(opens(&mut fleet, ["vm2@2", "vm1@1"], (2, 1), 5002));
}

#[test]
fn a_connection_that_first_shows_old_numbers_catches_up() {
    let mut fleet = Fleet::on_overlay();
    fleet.connect(4000);
    fleet.place(MOVING);
    fleet.switch_over();
    assert!(fleet.goes_on(4000));
    fleet.send("vm1@1", v4(1, 2).tcp_numbered(4000, 80, ACK, (1001, 1_000_000)));
    let leaves = fleet.hosts[1]
        .switch
        .inject("vm1", v4(1, 2).tcp_numbered(4000, 80, ACK, (1001, 1_000_000)));
    assert!(leaves.loss().is_none() && leaves.deliveries().len() == 1, "{leaves:?}");
}

#[test]
fn connections_that_never_speak_are_given_up_after_ten_seconds() {
    let mut fleet = Fleet::on_overlay();
    fleet.connect(4000);
    fleet.place(MOVING);
    fleet.switch_over();
    fleet.place(MOVED);
    assert!(fleet.hosts[1].program.directory().has_questions());
    fleet.now += Duration::from_secs(10);
    fleet.pass(20);
    fleet.assert_no_trace(MOVED);
    assert_eq!(fleet.send("vm2@2", v4(2, 1).tcp(80, 4000, ACK)), NOBODY);
    assert_eq!(fleet.send("vm1@1", v4(1, 2).tcp(4000, 80, ACK)), ["vm2@2"]);
    assert!(fleet.goes_on(4000));
}

#[test]
fn a_thousand_connections_follow_though_messages_are_lost() {
    let (mut fleet, ports) = (Fleet::on_overlay(), 4000..4500);
    fleet.place(MOVING);
    ports.clone().for_each(|port| fleet.connect(port));
    let mut count = 0;
    fleet.loses = Box::new(move || {
        count += 1;
        count % 23 == 1
    });
    fleet.switch_over();
    fleet.pass(400);
    for port in ports {
        fleet.now += Duration::from_millis(1);
        fleet.hosts[1].switch.set_time(fleet.now);
        assert!(fleet.goes_on(port), "{port}");
    }
}

#[test]
fn the_connections_read_ahead_serve_if_the_source_is_silent_or_the_move_is_ended_early() {
    let mut fleet = Fleet::on_overlay();
    fleet.connect(4000);
    fleet.place(MOVING);
    fleet.loses = Box::new(|| true);
    fleet.switch_over();
    fleet.pass(500);
    assert_eq!(fleet.send("vm1@1", v4(1, 2).udp(1, 1)), ["vm2@2"]);
    assert!(fleet.send("vm2@2", v4(2, 1).udp(53, 4000)).contains(&"vm1@1".into()));
    fleet.loses = Box::new(|| false);
    fleet.pass(1100);
    fleet.assert_live("vm1@1");

    let mut fleet = Fleet::on_overlay();
    fleet.connect(4000);
    fleet.place(MOVING);
    fleet.place(MOVED);
    assert!(fleet.goes_on(4000));
}

#[test]
fn calling_a_move_off_leaves_no_trace_and_shows_the_provider_the_way_back() {
    for switches_over in [false, true] {
        let mut fleet = Fleet::start("provider.bridge = 'br-ex'");
        let before = Vec::from_iter(fleet.hosts.iter().map(|it| it.program.tables().clone()));
        fleet.connect(4000);
        fleet.place(MOVING);
        if switches_over {
            fleet.switch_over();
        }
        fleet.place(HOME);
        assert_eq!(fleet.seen_at, if switches_over { &[0, 1, 0][..] } else { &[0] });
        assert_eq!(fleet.send("vm2@2", v4(2, 1).udp(53, 4000)), ["vm1@0"]);
        fleet.assert_no_trace(HOME);
        assert!(fleet.hosts.iter().map(|it| it.program.tables()).eq(&before));
        fleet.place(MOVING);
        fleet.assert_live("vm1@0");
    }
}

#[test]
fn a_message_counts_only_from_the_other_host_and_outside_every_network() {
    let mut fleet = Fleet::on_overlay();
    fleet.loses = Box::new(|| true);
    fleet.place(MOVING);
    fleet.send("vm1@1", broadcast(1).rarp());
    fleet.hosts[1].switch.set_time(fleet.now + Duration::from_millis(5));
    let arrived = fleet.hosts[1].switch.tick().deliveries()[0].frame.clone();
    for (from, vni, is_heard) in [(1, 1, false), (2, 0, false), (1, 0, true)] {
        fleet.hosts[0].switch.inject(Outer::new(vtep(from), vtep(0), vni), &arrived);
        fleet.pass(10);
        assert_eq!(fleet.send("vm1@0", v4(1, 2).udp(1, 1)).is_empty(), is_heard);
    }
}

#[test]
fn traces_say_where_the_guest_is_and_claims_hold_meanwhile() {
    let mut fleet = Fleet::on_overlay();
    fleet.place(MOVING);
    let trace = |fleet: &Fleet, host: usize, packet: &str| {
        let tracer = Tracer::new(fleet.hosts[host].program.clone());
        let explanation = tracer.trace(&tracer.complete(tracer.packet(packet).unwrap()), &[]);
        format!(
            "{:?}",
            (explanation.answers(), explanation.drop_reason(), explanation.tunnel_ends())
        )
    };
    assert!(
        trace(&fleet, 2, &format!("in_port=vm2,udp,dl_dst={}", mac(1))).contains(r#"["h0", "h1"]"#)
    );
    assert!(trace(&fleet, 1, "in_port=vm1,udp").contains("takes the guest over"));
    fleet.switch_over();
    assert!(trace(&fleet, 0, "in_port=vm1,udp").contains("its guest has moved to another host"));
    assert_eq!(check_claims(&document("vni = 1", MOVING), Some("h1")).unwrap().len(), 2);
}
