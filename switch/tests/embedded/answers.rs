//! Packets that come up, and meters.

use std::sync::mpsc;
use std::time::Duration;

use flowsnap_compile::{Compile, GATEWAY_MAC, Program, outside_mac};
use flowsnap_engine::{Config, Engine};
use flowsnap_switch::{EmbeddedSwitch, Loss, SwitchControl};
use flowsnap_testkit::Frame;

use crate::{A, B};

const SITE: &str = "
groups.out.rules = [{ direction = 'egress' }]
networks.public.subnets = [{ prefix = '198.51.100.0/24', gateway = '198.51.100.1' }]
routers.r = { networks = ['net'], uplink = { network = 'public', ips = ['198.51.100.10'], snat = false } }
[networks.net]
subnets = [{ prefix = '10.0.0.0/24', gateway = '10.0.0.1' }, { prefix = 'fd00::/64', gateway = 'fd00::1' }]
dhcp = true
[ports]
vm = { network = 'net', mac = '02:00:00:00:00:0a', ips = ['10.0.0.5', 'fd00::5'], groups = ['out'] }
isp = { network = 'public', mac = '02:00:00:00:00:0b', port_security = false }
";

fn start(config: &str) -> (Engine, EmbeddedSwitch) {
    let engine = Engine::builder(Config::from_toml(config).unwrap()).start().unwrap();
    let switch = EmbeddedSwitch::new(&Program::compile(&engine.snapshot()));
    switch.set_time(Duration::ZERO);
    (engine, switch)
}

#[test]
fn a_guest_gets_answers_at_the_rate_of_its_meter() {
    let (_engine, switch) = start(SITE);
    let solicitation =
        Frame::between(A, "33:33:00:00:00:02").ip("::", "ff02::2").router_solicitation(None);
    let answered =
        || (0..80).filter(|_| switch.inject("vm", &solicitation).ports() == ["vm"]).count();
    assert_eq!(answered(), 50);
    assert_eq!(switch.inject("vm", &solicitation).loss(), Some(Loss::Metered));
    switch.set_time(Duration::from_millis(100));
    assert_eq!(answered(), 10);
}

#[test]
fn a_meter_of_kilobits_counts_frames_by_their_size() {
    let (_engine, switch) = start(
        "bridges.br0.mode = 'flows'
        ports = { a = { bridge = 'br0', ofport = 1 }, b = { bridge = 'br0', ofport = 2 } }
        [flow_sets.limit]
        bridge = 'br0'
        meters = ['meter=1,kbps,bands=type=drop,rate=80']
        flows = ['actions=meter:1,output:2']",
    );
    assert_eq!((0..20).filter(|_| switch.inject("a", [0; 1000]).loss().is_none()).count(), 10);
}

#[test]
fn an_error_comes_back_through_the_guests_firewall() {
    let (_engine, switch) = start(SITE);
    let dying = Frame::between(A, GATEWAY_MAC).ip("10.0.0.5", "192.0.2.9").ttl(1).udp(1, 53);
    let outcome = switch.inject("vm", dying);
    assert_eq!((outcome.ports(), outcome.deliveries()[0].frame[34]), (vec!["vm"], 11));
}

#[test]
fn the_first_packet_waits_for_its_next_hop_which_then_becomes_a_flow() {
    let (engine, switch) = start(SITE);
    let (reports, reported) = mpsc::channel();
    switch.report_to(move |report| reports.send(report).unwrap());
    let uplink = outside_mac([198, 51, 100, 10].into());
    let datagram = |from: &dyn ToString, to: &dyn ToString, ttl| {
        Frame::between(from.to_string(), to.to_string())
            .ip("10.0.0.5", "192.0.2.9")
            .ttl(ttl)
            .udp(1, 53)
    };
    let only = |port, frame: &[u8]| match switch.inject(port, frame).deliveries() {
        [only] if only.name == "isp" => only.frame.clone(),
        others => panic!("{others:?}"),
    };
    let (sent, routed) = (datagram(&A, &GATEWAY_MAC, 64), Vec::from(datagram(&uplink, &B, 63)));
    let request =
        Frame::between(uplink, Frame::BROADCAST).arp_request("198.51.100.10", "198.51.100.1");
    assert_eq!(only("vm", sent.as_ref()), request);
    assert_eq!(
        only("isp", &Frame::between(B, uplink).arp_reply("198.51.100.1", "198.51.100.10")),
        routed
    );

    engine.report(reported.try_recv().unwrap());
    switch.install(&Program::compile(&engine.watch().wait_until(|it| it.reports() > 0).unwrap()));
    // More than the guest's meter would let come up.
    (0..100).for_each(|_| assert_eq!(only("vm", sent.as_ref()), routed));
}

#[test]
fn what_nobody_asked_for_is_sent_once_when_it_is_due() {
    let (_engine, switch) = start(SITE);
    assert_eq!(switch.tick().ports(), ["isp"]);
    switch.set_time(Duration::from_secs(1));
    assert_eq!(switch.tick().ports(), ["vm"]);
    assert!(switch.tick().deliveries().is_empty());
}
