use flowsnap_flow::{Field, Key, MacAddr, Parser};
use flowsnap_switch::{Damage, Loss, extract};
use flowsnap_testkit::{Frame, tcp};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{A, B, HOSTS, Twins, both_ways, embedded, hex, tracking};

/// A sound frame of every kind that has fields of its own.
pub(crate) fn samples() -> Vec<Vec<u8>> {
    let link = Frame::between(A, B);
    let ipv6 = link.ip("fd00::1", "fd00::2").ttl(255);
    let mut frames = vec![
        link.arp_request("10.0.0.1", "10.0.0.2"),
        link.vlan(0xa005).arp_reply("10.0.0.1", "10.0.0.2"),
        link.rarp(),
        link.ethertype(0x8847, &[0x12, 0x34, 0x5b, 0x40, 0, 0]),
        link.ethertype(12, &[0xaa, 0xaa, 3, 0, 0, 0, 0x80, 0x9b, 1, 2, 3, 4]),
        link.ethertype(4, &[0x42, 0x42, 3, 0]),
        link.tag(0x88a8, 7).vlan(8).ip("10.0.0.1", "10.0.0.2").udp(1, 2).to_vec(),
        link.vlan(0).ip("10.0.0.1", "10.0.0.2").udp(1, 2).to_vec(),
        ipv6.udp(4000, 53).with_router_alert().to_vec(),
        ipv6.neighbour_solicitation("fd00::2", Some(A)).to_vec(),
        ipv6.neighbour_advertisement("fd00::1", Some(A)).to_vec(),
    ];
    for (ip, _) in HOSTS.map(both_ways) {
        let (ip, udp) = (ip.tos(0x2e).payload("some data"), ip.udp(4000, 53));
        let datagrams = [
            ip.tcp(4000, 80, tcp::SYN),
            ip.udp(4000, 53),
            ip.sctp(4000, 9),
            ip.echo_request(7),
            ip.port_unreachable(&udp),
            ip.protocol(112),
        ];
        frames.extend(datagrams.map(|datagram| datagram.to_vec()));
        frames.extend(ip.payload([7; 40]).udp(4000, 53).fragments(24));
    }
    frames
}

fn damaged(frame: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    let mut frame = frame.to_vec();
    if rng.random_bool(0.3) {
        frame.truncate(rng.random_range(14..frame.len()));
    } else {
        let at = rng.random_range(12..frame.len());
        frame[at] =
            [0, 1, 44, 58, frame[at] ^ 1, frame[at] ^ 8, rng.random()][rng.random_range(0..7)];
    }
    frame
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn sound_and_damaged_frames_have_the_fields_that_the_switch_reads() {
    let twins = Twins::start("actions=drop");
    let mut rng = SmallRng::seed_from_u64(1);
    for sample in samples() {
        let variants: Vec<_> = (0..100).map(|_| damaged(&sample, &mut rng)).collect();
        for frame in std::iter::once(sample).chain(variants) {
            let trace = twins.real.appctl(["ofproto/trace", "br0", "in_port=1", &hex(&frame)]);
            let flow = trace.lines().find_map(|line| line.strip_prefix("Flow: ")).unwrap();
            let mut ours = Key::ZERO.with(Field::InPort, 1u16);
            _ = extract(&frame, &mut ours);
            ours.set(Field::VlanTpid, 0u8);
            assert_eq!(ours, printed_key(flow), "{flow}\n{}", hex(&frame));
        }
    }
}

/// The packet that the switch printed, without what no flow can match. It prints no tag's type.
fn printed_key(flow: &str) -> Key {
    // It prints these even where the syntax of a match does not allow them.
    let loose = [
        ("nd_sll", Field::NdSll),
        ("nd_tll", Field::NdTll),
        ("tp_src", Field::TcpSrc),
        ("tp_dst", Field::TcpDst),
        ("igmp_type", Field::TcpSrc),
        ("igmp_code", Field::TcpDst),
    ];
    let unmatchable = ["igmp_group", "mpls_lse", "vlan_tci1", "nd_reserved", "nd_options"];
    let (mut text, mut values) = (Vec::new(), Vec::new());
    for item in flow.split(',') {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        if let Some((_, field)) = loose.iter().find(|(known, _)| *known == name) {
            let mac = value.parse().map(MacAddr::to_bits);
            values.push((*field, mac.unwrap_or_else(|_| value.parse().unwrap())));
        } else if !unmatchable.iter().any(|prefix| name.starts_with(prefix)) {
            text.push(item);
        }
    }
    let key = Parser::lenient().packet(&text.join(",")).unwrap_or_else(|e| panic!("{flow}: {e}"));
    values
        .into_iter()
        .fold(key.with(Field::VlanTpid, 0u8), |key, (field, value)| key.with(field, value))
}

#[test]
fn cut_frames_are_counted_and_still_get_a_verdict() {
    let switch = embedded("actions=output:2");
    let frame = both_ways(HOSTS[0]).0.udp(1, 2);
    let short_udp = both_ways(HOSTS[0]).0.payload([0; 4]).protocol(17);
    assert_eq!(switch.inject("p1", &frame[..13]).loss(), Some(Loss::Runt));
    for (frame, damage) in [
        (&frame[..], None),
        (&frame[..30], Some(Damage::Network)),
        (&short_udp, Some(Damage::Transport)),
    ] {
        let outcome = switch.inject("p1", frame);
        assert_eq!((outcome.damage(), outcome.ports()), (damage, vec!["p2"]));
    }
    let stats = switch.stats();
    assert_eq!((stats.frames, stats.delivered, stats.damaged), (4, 3, 3));
}

#[test]
fn a_wrong_checksum_is_invalid_unless_checksums_are_trusted() {
    let mut unfinished = both_ways(HOSTS[0]).0.tcp(1, 2, tcp::SYN).to_vec();
    unfinished[50] ^= 1;
    let switch = || embedded(&tracking("zone=1"));
    let states = [switch(), switch().trusting_checksums()]
        .map(|switch| crate::state(&switch.inject("p1", &unfinished).deliveries()[0].frame));
    assert_eq!(states, ["inv", "new"]);
}

#[test]
fn no_damage_brings_down_tracking_or_rewriting() {
    let flows = tracking("commit,zone=1,nat(src)") + &crate::actions::rewriting("table=2,");
    let mut handler = embedded(&flows.replace("output:3\n", "resubmit(,2),output:3\n")).handler();
    let mut rng = SmallRng::seed_from_u64(2);
    let mut delivered = 0;
    for sample in samples() {
        for _ in 0..300 {
            let mut frame = damaged(&sample, &mut rng);
            if frame.len() > 14 {
                frame = damaged(&frame, &mut rng);
            }
            delivered += handler.inject("p1", frame).deliveries().len();
        }
    }
    assert!(delivered > 3000, "only {delivered} frames came through");
}
