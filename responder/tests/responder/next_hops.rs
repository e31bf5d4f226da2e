use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use flowsnap_compile::{Compile, Directory, Question};
use flowsnap_engine::neighbours;
use flowsnap_flow::{Field, Flow, MacAddr};
use flowsnap_responder::Responder;
use flowsnap_testkit::Frame;

use crate::{MAC, Rig, SUBNETS, Seen, parse, routed, site};

const HOP: &str = "10.0.0.9";
const HOPS_MAC: &str = "02:00:00:00:00:09";
const OTHER_MAC: &str = "02:00:00:00:00:0a";

impl Rig {
    /// Whom the router's own flows ask from.
    fn asker(&self, hop: IpAddr) -> (MacAddr, IpAddr) {
        let askers = self.program.directory().askers().into_iter();
        askers.filter(|(_, it)| it.is_ipv4() == hop.is_ipv4()).min().expect("a flow that asks")
    }

    /// The frames that a routed one for `hop` causes.
    fn route(&mut self, hop: IpAddr, frame: &[u8]) -> Vec<Vec<u8>> {
        let register = if hop.is_ipv4() { Field::Reg11 } else { Field::Xxreg2 };
        let ((mac, from), packet) =
            (self.asker(hop), self.packet(self.guest()).with(register, hop));
        let sent = self.hear(Question::NextHop(mac, from), &packet, frame);
        assert!(sent.iter().all(|it| it.actions == self.switched()));
        sent.into_iter().map(|it| it.frame).collect()
    }

    fn tell(&mut self, frame: impl AsRef<[u8]>) -> Vec<Vec<u8>> {
        let sent = self.hear(Question::Announcement, &self.packet(self.guest()), frame.as_ref());
        self.settle();
        sent.into_iter().map(|it| it.frame).collect()
    }

    fn learned(&self) -> Vec<String> {
        let known = neighbours(self.program.snapshot()).iter();
        known.map(|((_, address), it)| format!("{address} {}", it.mac)).collect()
    }

    fn flows(&self) -> Vec<Flow> {
        let flows = self.program.tables().get("br-int").unwrap().iter();
        let is_learned = |it: &Flow| {
            it.key.table == Directory::NEIGHBOURS
                && self.program.directory().neighbour_in(it).is_some()
        };
        flows.map(|it| Flow::clone(it)).filter(is_learned).collect()
    }

    /// Lets a second pass, at whose end each learned flow has counted `packets`. Gives the receiver
    /// of each ARP request.
    fn second(&mut self, packets: u64) -> Vec<String> {
        self.now += Duration::from_secs(1);
        if self.responder.tick(self.now) {
            self.responder.count(self.flows().into_iter().map(|it| (it, packets)), self.now);
        }
        self.settle();
        let requests =
            self.responder.take_frames().into_iter().filter(|it| it.frame[12..14] == [8, 6]);
        requests.map(|it| MacAddr::new(it.frame[..6].try_into().unwrap()).to_string()).collect()
    }
}

fn datagram(to: &str, port: u16) -> Vec<u8> {
    Frame::between(MAC, to).ip("10.0.0.5", "192.0.2.1").udp(1, port).into()
}

fn claim(mac: &str, address: &str) -> Vec<u8> {
    Frame::between(mac, Frame::BROADCAST).arp_request(address, address)
}

fn resolved() -> Rig {
    let mut rig = routed("true");
    rig.route(parse(HOP), &datagram(MAC, 1));
    rig.tell(claim(HOPS_MAC, HOP));
    rig
}

#[test]
fn frames_wait_for_the_answer_and_keep_their_order() {
    let (mut rig, hop) = (routed("true"), parse(HOP));
    let (mac, from) = rig.asker(hop);
    let request = Frame::between(mac, Frame::BROADCAST).arp_request(from, HOP);
    assert_eq!(rig.route(hop, &datagram(MAC, 1)), [request]);
    assert!(rig.route(hop, &datagram(MAC, 2)).is_empty());
    let released = rig.tell(Frame::between(HOPS_MAC, mac).arp_reply(HOP, from));
    assert_eq!(released, [datagram(HOPS_MAC, 1), datagram(HOPS_MAC, 2)]);
    assert_eq!(rig.flows().len(), 1);
    // One that came up before the flow was in.
    assert_eq!(rig.route(hop, &datagram(MAC, 3)), [datagram(HOPS_MAC, 3)]);
}

#[test]
fn an_ipv6_next_hop_is_solicited() {
    let (mut rig, hop) = (routed("true"), parse("fd00::12:3456"));
    let asked = Seen::of(&rig.route(hop, &datagram(MAC, 1))[0]);
    assert_eq!(
        (&*asked.to, asked.ttl, asked.transport[0]),
        ("33:33:ff:12:34:56 ff02::1:ff12:3456", 255, 135)
    );
    let (mac, from) = rig.asker(hop);
    let answer =
        Frame::between(OTHER_MAC, mac).ip(hop, from).neighbour_advertisement(hop, Some(HOPS_MAC));
    assert_eq!(rig.tell(answer), [datagram(HOPS_MAC, 1)]);
    assert_eq!(rig.learned(), [format!("{hop} {HOPS_MAC}")]);
}

#[test]
fn only_what_was_asked_for_is_learned_and_it_follows_a_new_mac() {
    let mut rig = resolved();
    rig.tell(claim(OTHER_MAC, "10.0.0.10"));
    rig.tell(claim("03:00:00:00:00:01", HOP));
    assert_eq!(rig.learned(), [format!("{HOP} {HOPS_MAC}")]);
    rig.tell(claim(OTHER_MAC, HOP));
    assert_eq!(rig.learned(), [format!("{HOP} {OTHER_MAC}")]);
}

#[test]
fn one_in_use_keeps_its_flow_and_an_idle_one_is_forgotten() {
    let (mut rig, mut checks) = (resolved(), 0);
    for packets in 1..=200 {
        for receiver in rig.second(packets) {
            assert_eq!(receiver, HOPS_MAC);
            checks += 1;
            rig.tell(claim(HOPS_MAC, HOP));
        }
        assert_eq!(rig.flows().len(), 1);
    }
    assert_eq!(checks, 10);
    for _ in 0..60 {
        if !rig.second(200).is_empty() {
            rig.tell(claim(HOPS_MAC, HOP));
        }
    }
    assert_eq!((rig.flows(), rig.learned()), (vec![], vec![]));
}

#[test]
fn one_that_falls_silent_is_asked_of_everybody_and_then_given_up() {
    let mut rig = resolved();
    let asked = Vec::from_iter((1..30).flat_map(|packets| rig.second(packets)));
    assert_eq!(asked, [HOPS_MAC, Frame::BROADCAST, Frame::BROADCAST]);
    assert!(rig.learned().is_empty());
}

#[test]
fn a_later_run_refreshes_what_it_inherits_unless_the_router_has_gone() {
    let mut rig = resolved();
    let (id, read_back) = rig.program.directory().neighbour_in(&rig.flows()[0]).unwrap();
    assert_eq!(neighbours(rig.program.snapshot()).get(&id), Some(&read_back));
    rig.responder = Responder::default();
    rig.settle();
    assert_eq!(Vec::from_iter((1..=20).flat_map(|packets| rig.second(packets))), [HOPS_MAC]);
    rig.tell(claim(HOPS_MAC, HOP));
    rig.change(&site("", SUBNETS));
    assert_eq!((21..=40).flat_map(|packets| rig.second(packets)).count(), 0);
    assert!(rig.learned().is_empty());
}

#[test]
fn a_scan_makes_way_for_a_real_next_hop_and_displaces_no_known_one() {
    let mut rig = resolved();
    let (mac, from) = rig.asker(parse(HOP));
    let scanned = |index: u32| Ipv4Addr::from_bits(0x0b00_0000 + index);
    for index in 0..5000 {
        let packet = rig.packet(rig.guest()).with(Field::Reg11, scanned(index));
        assert_eq!(rig.hear(Question::NextHop(mac, from), &packet, &datagram(MAC, 1)).len(), 1);
    }
    assert!(rig.tell(claim(OTHER_MAC, &scanned(0).to_string())).is_empty());
    assert_eq!(rig.tell(claim(OTHER_MAC, &scanned(4999).to_string())).len(), 1);
    assert_eq!(rig.learned()[0], format!("{HOP} {HOPS_MAC}"));
}

#[test]
fn only_so_much_waits_for_one_next_hop() {
    let mut rig = routed("true");
    (0..100).for_each(|_| drop(rig.route(parse(HOP), &[0; 1024])));
    assert_eq!(rig.tell(claim(HOPS_MAC, HOP)).len(), 80);
}
