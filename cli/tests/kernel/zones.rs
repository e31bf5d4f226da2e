//! The host's connection table, which flowsnap shares with other software.

use std::fs;

use flowsnap_testkit::workload::{ipv4, mac, name, port_table};
use flowsnap_testkit::{Frame, tcp};

use crate::host::{Host, OUR_ZONES, PAIR};

const STRANGERS: &str = "--proto udp --src 192.0.2.1 --dst 192.0.2.2";

fn plant(host: &Host, zone: u16, tuple: &str) {
    host.namespace.run(format!("conntrack --create {tuple} --timeout 3000 --zone {zone}"));
}

#[test]
fn the_connections_of_others_survive_and_ours_lie_in_our_range() {
    let host = Host::start();
    let pair = host.boot_pair();
    for zone in 1..=5 {
        plant(&host, zone, &format!("{STRANGERS} --sport 1 --dport 2"));
    }
    host.apply(PAIR);
    assert_eq!(host.zones(STRANGERS), (1..=5).collect());

    let ours = pair.connect().zones(&host);
    assert!(ours.len() == 2 && ours.iter().all(|zone| OUR_ZONES.contains(zone)), "{ours:?}");
}

#[test]
fn a_connection_that_no_rule_admitted_admits_no_reply() {
    let host = Host::start();
    let taps = host.taps([1, 2]);
    host.apply(PAIR);
    let ip = |from, to| Frame::between(mac(from), mac(to)).ip(ipv4(from), ipv4(to));
    let send = |from, frame| taps.inject(&host.switch, &name(from), [frame]);
    assert_eq!(send(1, ip(1, 2).tcp(4000, 80, tcp::SYN)).ports(), ["vm2"]);
    assert_eq!(send(2, ip(2, 1).tcp(80, 4000, tcp::SYN | tcp::ACK)).ports(), ["vm1"]);

    let zones = host.zones("--proto tcp");
    assert_eq!(zones.len(), 2);
    let tuple =
        format!("--proto udp --src {} --dst {} --sport 4000 --dport 5000", ipv4(1), ipv4(2));
    zones.into_iter().for_each(|zone| plant(&host, zone, &tuple));
    // Once through ovs-vswitchd, and once through the flows that this caches.
    for _ in 0..2 {
        assert_eq!(send(2, ip(2, 1).udp(5000, 4000)).ports(), [""; 0]);
    }
}

#[test]
fn a_connection_that_no_rule_admitted_keeps_out_no_allowed_one() {
    let host = Host::start();
    let taps = host.taps([1, 2]);
    host.apply(PAIR);
    let ip = |from, to| Frame::between(mac(from), mac(to)).ip(ipv4(from), ipv4(to));
    let send = |from, frame| taps.inject(&host.switch, &name(from), [frame]);
    assert_eq!(send(1, ip(1, 2).tcp(4000, 80, tcp::SYN)).ports(), ["vm2"]);

    let zones = host.zones("--proto tcp");
    assert_eq!(zones.len(), 2);
    // Once through ovs-vswitchd, and once through the flows that this caches.
    for port in [4001, 4002] {
        let (from, to) = (ipv4(2), ipv4(1));
        let backwards = format!(
            "--proto tcp --src {from} --dst {to} --sport 80 --dport {port} --state ESTABLISHED"
        );
        zones.iter().for_each(|zone| plant(&host, *zone, &backwards));
        assert_eq!(send(1, ip(1, 2).tcp(port, 80, tcp::ACK)).ports(), ["vm2"]);
        assert_eq!(send(2, ip(2, 1).tcp(80, port, tcp::ACK)).ports(), ["vm1"]);
    }
}

/// Each flush of a zone reads the whole table, and the switch gives up on a bundle after 10 s.
#[test]
fn two_hundred_ports_install_beside_sixty_thousand_connections() {
    const CONNECTIONS: u16 = 60_000;
    let host = Host::start();
    let taps = host.taps(1..=200);
    let entry = |port| format!("-I {STRANGERS} --sport {port} --dport 2 --timeout 3000\n");
    let file = host.switch.path("connections");
    fs::write(&file, String::from_iter((1..=CONNECTIONS).map(entry))).unwrap();
    host.namespace.run(["conntrack", "--load-file", file.to_str().unwrap()]);

    host.apply(&(3..=200).fold(PAIR.to_owned(), |config, n| config + &port_table(n, "net", "web")));
    assert_eq!(host.namespace.run("conntrack --count").trim(), CONNECTIONS.to_string());
    let syn = Frame::between(mac(1), mac(200)).ip(ipv4(1), ipv4(200)).tcp(4000, 80, tcp::SYN);
    assert_eq!(taps.inject(&host.switch, "vm1", [syn]).ports(), ["vm200"]);
}
