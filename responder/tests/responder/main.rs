//! The responder alone, with a clock that the tests move.

mod dhcp4;
mod dhcp6;
mod discovery;
mod errors;
mod next_hops;

use std::net::IpAddr;
use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use flowsnap_compile::{Compile, Program, Question};
use flowsnap_engine::{Config, Engine, Report, Transaction};
use flowsnap_flow::{Action, Field, Key, MacAddr, OfPort};
use flowsnap_responder::{Asked, Outgoing, Responder};

const MAC: &str = "02:00:00:00:00:01";
const GATEWAY: &str = "0e:f0:00:00:00:01";
const SUBNETS: &str = "subnets = [{ prefix = '10.0.0.0/24', gateway = '10.0.0.1' }, \
                       { prefix = 'fd00::/64', gateway = 'fd00::1' }]";
const ROUTER: &str = "routers.r.networks = ['net']";

/// The guest `vm` on a network with these keys.
fn site(others: &str, network: &str) -> String {
    format!(
        "{others}\n[networks.net]\n{network}\n[ports.vm]\nnetwork = 'net'\nmac = '{MAC}'\n\
         ips = ['10.0.0.5', 'fd00::5']\nhostname = 'vm.example'"
    )
}

fn routed(dhcp: &str) -> Rig {
    Rig::new(&site(ROUTER, &format!("{SUBNETS}\ndhcp = {dhcp}")))
}

struct Rig {
    engine: Engine,
    program: Program,
    responder: Responder,
    now: Duration,
}

impl Rig {
    fn new(config: &str) -> Self {
        let engine = Engine::builder(Config::from_toml(config).unwrap()).start().unwrap();
        let (program, responder, now) = Default::default();
        let mut rig = Self { engine, program, responder, now };
        rig.settle();
        rig
    }

    fn change(&mut self, config: &str) {
        self.engine
            .submit(Transaction::replace(Config::from_toml(config).unwrap()))
            .wait()
            .unwrap();
        self.settle();
    }

    /// Reports what was learned, and follows the program that comes of it.
    fn settle(&mut self) {
        let (mut report, reports) = (Report::new(), self.engine.snapshot().reports());
        self.responder.take_news().into_iter().for_each(|(id, it)| report.set_neighbour(id, it));
        if !report.is_empty() {
            self.engine.report(report);
            self.engine.watch().wait_until(|snapshot| snapshot.reports() > reports);
        }
        self.program = self.program.next(&self.engine.snapshot());
        self.responder.follow(&self.program, self.now);
    }

    fn guest(&self) -> OfPort {
        self.program.snapshot().link("vm").unwrap().number().unwrap()
    }

    /// The actions that deliver a frame by its destination.
    fn switched(&self) -> Vec<Action> {
        self.program.directory().switch_on(&"net".into()).unwrap()
    }

    fn packet(&self, in_port: OfPort) -> Key {
        let Action::SetField(network) = &self.switched()[0] else { panic!("no network is set") };
        Key::ZERO.with(Field::InPort, in_port).with(network.field(), network.value())
    }

    fn hear(&mut self, question: Question, packet: &Key, frame: &[u8]) -> Vec<Outgoing> {
        self.responder.hear(Asked { question, packet, frame }, self.now);
        self.responder.take_frames()
    }

    /// The answer to the guest, if there is one.
    fn ask(&mut self, question: Question, frame: impl AsRef<[u8]>) -> Option<Outgoing> {
        let mut answers = self.hear(question, &self.packet(self.guest()), frame.as_ref());
        assert!(answers.len() <= 1);
        answers.pop()
    }

    /// The answer about a lease, which nobody else may see.
    fn lease(&mut self, frame: impl AsRef<[u8]>) -> Option<Seen> {
        let answer = self.ask(Question::Lease, frame)?;
        assert_eq!(answer.actions, [Action::output(self.guest())]);
        Some(Seen::of(&answer.frame))
    }
}

/// An IP packet whose checksums are right.
#[derive(Debug, PartialEq)]
struct Seen {
    /// Such as `02:00:00:00:00:01 10.0.0.5`.
    from: String,
    to: String,
    ttl: u8,
    length: usize,
    /// From the transport header on.
    transport: Vec<u8>,
}

impl Seen {
    fn of(frame: &[u8]) -> Self {
        let packet = SlicedPacket::from_ethernet(frame).unwrap();
        let (net, transport) = (packet.net.unwrap(), packet.transport.unwrap());
        let (from, to, ttl): (IpAddr, IpAddr, _) = match &net {
            NetSlice::Ipv4(ip) => {
                assert_eq!(sum(&[ip.header().slice()]), 0xffff);
                (ip.header().source().into(), ip.header().destination().into(), ip.header().ttl())
            }
            NetSlice::Ipv6(ip) => {
                let header = ip.header();
                (header.source().into(), header.destination().into(), header.hop_limit())
            }
            NetSlice::Arp(_) => panic!("it is ARP"),
        };
        let payload = net.ip_payload_ref().unwrap();
        let addresses = if from.is_ipv4() { &frame[26..34] } else { &frame[22..54] };
        let length = (payload.payload.len() as u16).to_be_bytes();
        let pseudo = [addresses, &[0, payload.ip_number.0], &length].concat();
        let pseudo = if matches!(transport, TransportSlice::Icmpv4(_)) { &[] } else { &pseudo[..] };
        assert_eq!(sum(&[pseudo, payload.payload]), 0xffff, "the transport's checksum");
        let mac = |at: usize| MacAddr::new(frame[at..at + 6].try_into().unwrap());
        let (from, to) = (format!("{} {from}", mac(6)), format!("{} {to}", mac(0)));
        Self { from, to, ttl, length: frame.len() - 14, transport: payload.payload.to_vec() }
    }
}

fn sum(parts: &[&[u8]]) -> u32 {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    (parts.concat().chunks(2).map(word).sum::<u32>() - 1) % 0xffff + 1
}

fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}
