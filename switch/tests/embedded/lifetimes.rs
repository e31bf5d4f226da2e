//! What the switch forgets, and when.

use std::time::Duration;

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Config, Draft, Numbering, Transaction, Version};
use flowsnap_switch::{EmbeddedSwitch, Loss, Outer, SwitchControl};
use flowsnap_testkit::Frame;
use flowsnap_testkit::tcp::{ACK, SYN};

use crate::{A, B, HOSTS, both_ways, embedded, state, tracking};

fn at(switch: &EmbeddedSwitch, seconds: u64) -> &EmbeddedSwitch {
    switch.set_time(Duration::from_secs(seconds));
    switch
}

#[test]
fn connections_expire_on_the_supplied_clock() {
    let switch = embedded(&tracking("commit,zone=5"));
    let state =
        |seconds, frame| state(&at(&switch, seconds).inject("p1", frame).deliveries()[0].frame);
    let (there, back) = both_ways(HOSTS[0]);
    for opening in
        [there.udp(1, 2), there.tcp(1, 2, SYN), back.tcp(2, 1, SYN | ACK), there.tcp(1, 2, ACK)]
    {
        state(0, opening);
    }
    assert_eq!(state(59, back.udp(2, 1)), "est+rpl");
    assert_eq!(state(90, back.udp(2, 1)), "new");
    assert_eq!(state(86_000, back.tcp(2, 1, ACK)), "est+rpl");
    assert_eq!(switch.stats().connections, 1);
    assert_eq!(state(200_000, back.tcp(2, 1, ACK)), "new");
}

#[test]
fn a_datagram_that_takes_too_long_or_repeats_a_piece_never_passes_as_sound() {
    let switch = embedded(&tracking("commit,zone=5"));
    let fragments = both_ways(HOSTS[0]).0.payload([1; 2000]).udp(1, 2).fragments(1400);
    assert_eq!(at(&switch, 0).inject("p1", &fragments[0]).loss(), Some(Loss::Held));
    assert_eq!(state(&switch.inject("p1", &fragments[0]).deliveries()[0].frame), "inv");
    assert_eq!(at(&switch, 15).inject("p1", &fragments[1]).loss(), Some(Loss::Held));
    let completed = switch.inject("p1", &fragments[0]);
    assert!(completed.deliveries().iter().map(|it| it.serial).eq([3, 2]));
    assert_eq!(switch.stats().delivered, 3);
}

#[test]
fn two_sources_behind_one_address_get_ports_of_their_own() {
    let switch = embedded(
        "in_port=1,ip actions=ct(commit,nat(src=192.0.2.1)),output:2\n\
         in_port=2,ip actions=ct(nat,table=1)\ntable=1 actions=output:1",
    );
    let inside = [["10.0.0.1", "10.9.9.9"], ["10.0.0.2", "10.9.9.9"]].map(both_ways);
    let ports = inside.each_ref().map(|(there, _)| {
        let sent = switch.inject("p1", there.udp(4000, 53));
        u16::from_be_bytes(*sent.deliveries()[0].frame[34..].first_chunk().unwrap())
    });
    assert_eq!(ports, [4000, 4001]);
    for ((_, back), port) in inside.iter().zip(ports) {
        let reply = switch.inject("p2", both_ways(["192.0.2.1", "10.9.9.9"]).1.udp(53, port));
        assert_eq!(reply.deliveries()[0].frame, back.udp(53, 4000).to_vec());
    }
}

#[test]
fn a_learned_address_ages_out_even_under_a_cached_flow() {
    let switch = embedded("actions=normal");
    let frame = |from, to| Frame::between(from, to).ethertype(0x9000, &[]);
    at(&switch, 0).inject("p2", frame(B, A));
    assert_eq!(at(&switch, 299).inject("p1", frame(A, B)).ports(), ["p2"]);
    assert_eq!(at(&switch, 300).inject("p1", frame(A, B)).ports(), ["br0", "p2", "p3"]);
}

#[test]
fn a_loop_of_recirculations_ends() {
    let switch = embedded("ip actions=ct(table=1)\ntable=1,ip actions=ct(table=1)");
    let outcome = switch.inject("p1", both_ways(HOSTS[0]).0.udp(1, 2));
    assert_eq!(outcome.loss(), Some(Loss::TooManyPasses));
}

const CLIENTS: &str = "
hosts.far.vtep = '192.0.2.2'
networks.blue.vni = 100
groups.out.rules = [{ direction = 'egress' }]
ports.a = { network = 'blue', mac = '02:00:00:00:00:0a', ips = ['10.0.0.1'], groups = ['out'] }
ports.c = { network = 'blue', mac = '02:00:00:00:00:0c', ips = ['10.0.0.3'], groups = ['out'] }
ports.b = { network = 'blue', mac = '02:00:00:00:00:0b', ips = ['10.0.0.2'], host = 'far' }
";

#[test]
fn a_port_that_is_added_again_inherits_no_connection_and_others_keep_theirs() {
    let config = Config::from_toml(CLIENTS).unwrap();
    let mut draft = Draft::new(&config, None, Numbering::Engine, Version::FIRST).unwrap();
    let first = Program::compile(&draft.snapshot());
    let switch = EmbeddedSwitch::new(&first);
    let tunnel = Outer::new([192, 0, 2, 2].into(), [192, 0, 2, 1].into(), 100);
    let clients = [("a", A, "10.0.0.1"), ("c", "02:00:00:00:00:0c", "10.0.0.3")];
    let replies_arrive = || {
        clients.map(|(name, mac, ip)| {
            switch.inject(tunnel, Frame::between(B, mac).ip("10.0.0.2", ip).udp(53, 4000)).ports()
                == [name]
        })
    };
    assert_eq!(replies_arrive(), [false, false]);
    for (name, mac, ip) in clients {
        let sent = switch.inject(name, Frame::between(mac, B).ip(ip, "10.0.0.2").udp(4000, 53));
        let header = sent.deliveries()[0].tunnel.unwrap();
        assert_eq!((header.id, header.dst), (100, [192, 0, 2, 2].into()));
    }
    assert_eq!(replies_arrive(), [true, true]);

    let same = config.get(flowsnap_engine::Kind::Port, "a").unwrap();
    draft.apply(Transaction::new().delete_port("a").put("a", same)).unwrap();
    assert!(switch.install(&first.next(&draft.snapshot())));
    assert!(!switch.install(&first), "an older program is turned away");
    assert_eq!(replies_arrive(), [false, true]);
}
