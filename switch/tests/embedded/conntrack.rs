//! Every frame here goes through both switches, which must agree to the byte.

use flowsnap_testkit::tcp::{ACK, FIN, RST, SYN};
use flowsnap_testkit::{Datagram, Frame};

use crate::{A, B, HOSTS, Twins, both_ways, state, tracking};

fn states<const N: usize>(twins: &Twins, packets: [Datagram; N]) -> [String; N] {
    packets.map(|packet| twins.state(packet))
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_connection_is_new_until_it_is_answered() {
    let twins = Twins::start(&tracking("commit,zone=5"));
    for (there, back) in HOSTS.map(both_ways) {
        let opening = ["new", "new", "est+rpl", "est"];
        let udp = || there.udp(4000, 53);
        assert_eq!(states(&twins, [udp(), udp(), back.udp(53, 4000), udp()]), opening);
        let ping = || there.echo_request(7);
        assert_eq!(states(&twins, [ping(), ping(), back.echo_reply(7), ping()]), opening);
        let tcp = |flags| there.tcp(4000, 80, flags);
        let handshake = [tcp(SYN), tcp(SYN), back.tcp(80, 4000, SYN | ACK), tcp(ACK)];
        assert_eq!(states(&twins, handshake), opening);
        let by_address = [there.sctp(1, 2), back.sctp(8, 9), there.protocol(47), back.protocol(47)];
        assert_eq!(states(&twins, by_address), ["new", "est+rpl", "new", "est+rpl"]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn without_a_commit_nothing_is_remembered_and_some_packets_cannot_open() {
    let twins = Twins::start(&tracking("zone=5"));
    for (there, back) in HOSTS.map(both_ways) {
        assert_eq!(states(&twins, [there.udp(1, 2), back.udp(2, 1)]), ["new"; 2]);
        assert_eq!(states(&twins, [ACK, FIN | ACK, RST].map(|f| there.tcp(1, 2, f))), ["new"; 3]);
        let error = there.port_unreachable(&back.udp(2, 1));
        let odd = [there.tcp(1, 2, SYN | ACK), there.echo_reply(1), there.udp(0, 2), error];
        assert_eq!(states(&twins, odd), ["inv"; 4]);
        (0..64).for_each(|flags| _ = twins.state(there.tcp(1, 2, flags)));
        (0..20).chain(126..140).for_each(|kind| _ = twins.state(there.icmp(kind, 0)));
        let mut corrupt = there.payload("data").udp(1, 2).to_vec();
        *corrupt.last_mut().unwrap() ^= 1;
        assert_eq!(twins.state(corrupt), "inv");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_error_is_related_only_if_it_goes_to_the_sender_of_what_it_quotes() {
    let twins = Twins::start(&tracking("commit,zone=5"));
    for (hosts, stranger) in HOSTS.into_iter().zip(["10.0.0.9", "fd00::9"]) {
        let (there, back) = both_ways(hosts);
        let (router, astray) =
            (both_ways([hosts[0], stranger]).1, both_ways([stranger, hosts[1]]).1);
        for opener in [there.udp(4000, 53), there.tcp(4000, 80, SYN), there.echo_request(3)] {
            twins.state(&opener);
            let errors = [&back, &router, &astray].map(|from| from.port_unreachable(&opener));
            assert_eq!(states(&twins, errors), ["rel+rpl", "rel+rpl", "inv"]);
        }
        assert_eq!(twins.state(there.port_unreachable(&back.udp(53, 4000))), "rel");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn marks_and_labels_stay_with_their_connection_and_zone() {
    let commit = "commit,zone=5,exec(load:6->ct_mark[0..3],load:9->ct_label[124..127])";
    let twins = Twins::start(&format!(
        "{}in_port=2,ip actions=ct({commit})\n\
         in_port=2,ip,nw_ttl=9,priority=40000 actions=ct(commit,force,zone=5,exec(load:1->ct_mark[7]))\n\
         in_port=1,ip,nw_ttl=9 actions=ct(zone=6,table=1)",
        tracking("zone=5")
    ));
    let (there, back) = both_ways(HOSTS[0]);
    let label_and_mark = |packet| twins.send("p1", packet)[0][9..11].to_vec();
    twins.send("p2", there.udp(1, 2));
    assert_eq!(label_and_mark(back.udp(2, 1)), [0x90, 6]);
    assert_eq!(label_and_mark(back.ttl(9).udp(2, 1)), [0, 0]);
    twins.send("p2", there.ttl(9).udp(1, 2));
    assert_eq!(label_and_mark(back.udp(2, 1)), [0x90, 0x86]);
    twins.send("p2", back.ttl(9).udp(2, 1));
    assert_eq!(label_and_mark(there.udp(1, 2)), [0, 0x80], "forced the other way, it starts anew");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn translation_is_undone_for_replies_and_errors() {
    let twins = Twins::start(&format!(
        "{}ip,nw_src=10.0.0.1 actions=ct(commit,zone=5,nat(src=192.0.2.1),table=1)\n\
         ipv6,ipv6_src=fd00::1 actions=ct(commit,zone=5,nat(src=2001:db8::1),table=1)\n\
         tcp,nw_src=10.0.0.3 actions=ct(commit,zone=5,nat(dst=192.0.2.7:8080),table=1)",
        tracking("zone=5,nat")
    ));
    for (hosts, public) in HOSTS.into_iter().zip(["192.0.2.1", "2001:db8::1"]) {
        let ((there, _), (outside, back)) = (both_ways(hosts), both_ways([public, hosts[1]]));
        let error = back.port_unreachable(&outside.udp(4000, 53));
        let udp = [there.udp(4000, 53), error, back.udp(53, 4000), there.udp(4000, 53)];
        assert_eq!(states(&twins, udp), ["new+snat", "rel+rpl+dnat", "est+rpl+dnat", "est+snat"]);
        let ping = [there.echo_request(1), back.echo_reply(1)];
        assert_eq!(states(&twins, ping), ["new+snat", "est+rpl+dnat"]);
    }
    let (there, back) =
        (both_ways(["10.0.0.3", "10.0.0.2"]).0, both_ways(["10.0.0.3", "192.0.2.7"]).1);
    let handshake = [there.tcp(4000, 80, SYN), back.tcp(8080, 4000, SYN | ACK)];
    assert_eq!(states(&twins, handshake), ["new+dnat", "est+rpl+snat"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_translated_packet_finds_its_connection_again() {
    let twins = Twins::start(&format!(
        "{}in_port=1,ip actions=ct(commit,zone=5,nat(dst=192.0.2.7),table=2)\n\
         table=2,ip actions=ct(zone=5,table=1)",
        tracking("zone=5")
    ));
    let (there, back) = (both_ways(HOSTS[0]).0, both_ways(["10.0.0.1", "192.0.2.7"]).1);
    let packets = [there.udp(1, 2), back.udp(2, 1), there.udp(1, 2)];
    assert_eq!(states(&twins, packets), ["new+dnat", "est+rpl+snat", "est+dnat"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn fragments_wait_for_their_datagram_and_share_its_state() {
    let twins = Twins::start(&tracking("commit,zone=5"));
    let states =
        |frame: &Vec<u8>| -> Vec<_> { twins.send("p1", frame).iter().map(|f| state(f)).collect() };
    for (there, back) in HOSTS.map(both_ways) {
        let request = there.payload([1; 3000]).udp(4000, 53).fragments(1400);
        let reply = back.payload([2; 3000]).udp(53, 4000).fragments(1400);
        assert!(states(&request[0]).is_empty() && states(&request[1]).is_empty());
        assert_eq!(states(&request[2]), ["new"; 3]);
        assert!(states(&reply[2]).is_empty() && states(&reply[0]).is_empty());
        assert_eq!(states(&reply[1]), ["est+rpl"; 3]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_small_fragment_is_invalid_from_the_same_size_on() {
    let twins = Twins::start(&tracking("commit,zone=5"));
    for (network, sizes) in [("10.0.0.", 1152..1216), ("fd00::", 1208..1288)] {
        let passed_at_once = sizes.step_by(8).enumerate().map(|(host, size)| {
            let ip =
                Frame::between(A, B).ip(format!("{network}{}", host + 10), format!("{network}2"));
            twins.send("p1", &ip.payload([1; 2000]).udp(1, 2).fragments(size)[0]).len()
        });
        let passed_at_once: Vec<_> = passed_at_once.collect();
        assert!(passed_at_once.starts_with(&[1]) && passed_at_once.ends_with(&[0]));
    }
}
