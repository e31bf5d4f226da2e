use std::net::IpAddr;

use flowsnap_compile::{Question, RoutingError};
use flowsnap_flow::Action;
use flowsnap_testkit::{Frame, Ip, tcp};

use crate::{GATEWAY, MAC, Seen, parse, routed};

/// The guest, a far address and the router, in each IP version.
const FAMILIES: [[&str; 3]; 2] =
    [["10.0.0.5", "192.0.2.9", "10.0.0.1"], ["fd00::5", "fd09::9", "fd00::1"]];

const DO_NOT_FRAGMENT: u8 = 0x40;

fn ip(from: &str, to: &str) -> Ip {
    Frame::between(MAC, GATEWAY).ip(from, to)
}

#[test]
fn an_error_quotes_as_much_as_every_receiver_takes() {
    let mut rig = routed("true");
    for (error, heads) in [
        (RoutingError::TimeExceeded, [[11, 0, 0, 0], [3, 0, 0, 0]]),
        (RoutingError::NoRoute, [[3, 0, 0, 0], [1, 0, 0, 0]]),
        (RoutingError::TooBig(1450), [[3, 4, 5, 0xaa], [2, 0, 5, 0xaa]]),
    ] {
        for (([own, far, router], head), length) in FAMILIES.into_iter().zip(heads).zip([576, 1280])
        {
            let mut datagram = Vec::from(ip(own, far).payload([7; 1440]).udp(1, 2));
            if parse::<IpAddr>(own).is_ipv4() {
                datagram[20] |= DO_NOT_FRAGMENT;
            }
            let answer = rig.ask(Question::Error(error, parse(router)), &datagram).unwrap();
            let Seen { from, to, transport, length: sent, .. } = Seen::of(&answer.frame);
            assert_eq!([from, to], [format!("{GATEWAY} {router}"), format!("{MAC} {own}")]);
            assert_eq!(([0, 1, 6, 7].map(|at| transport[at]), sent), (head, length));
            assert!(datagram[14..].starts_with(&transport[8..]));
            assert_eq!(answer.actions, rig.switched());
        }
    }
}

#[test]
fn errors_later_fragments_and_multicast_are_never_returned() {
    let mut rig = routed("true");
    for ([own, far, router], group) in FAMILIES.into_iter().zip(["224.0.0.9", "ff05::9"]) {
        let question = Question::Error(RoutingError::TimeExceeded, parse(router));
        let pieces = ip(own, far).payload([7; 2000]).udp(1, 2).fragments(1400);
        for question in [question, Question::Refused] {
            assert!(rig.ask(question, &pieces[0]).is_some());
            assert!(rig.ask(question, ip(own, far).echo_request(1)).is_some());
            for frame in [
                pieces[1].clone(),
                ip(own, far).port_unreachable(&ip(far, own).udp(1, 2)).into(),
                ip(own, group).udp(1, 2).into(),
                ip(group, far).udp(1, 2).into(),
                Frame::between(MAC, Frame::BROADCAST).ip(own, far).udp(1, 2).into(),
            ] {
                assert_eq!(rig.ask(question, frame), None);
            }
        }
    }
}

#[test]
fn a_refusal_is_what_a_closed_port_answers() {
    let mut rig = routed("true");
    for ([own, far, _], unreachable) in FAMILIES.into_iter().zip([[3, 3], [1, 4]]) {
        let mut refuse = |frame: flowsnap_testkit::Datagram| {
            let answer = rig.ask(Question::Refused, frame)?;
            assert_eq!(answer.actions, [Action::output(rig.guest())]);
            let seen = Seen::of(&answer.frame);
            assert_eq!(seen.from, format!("{GATEWAY} {far}"));
            Some(seen.transport)
        };
        let segment = |flags| ip(own, far).tcp_numbered(1, 80, flags, (100, 200));
        let reset = refuse(segment(tcp::SYN)).unwrap();
        assert_eq!(
            (&reset[..12], reset[13]),
            (&[0, 80, 0, 1, 0, 0, 0, 0, 0, 0, 0, 101][..], tcp::RST | tcp::ACK)
        );
        let reset = refuse(segment(tcp::ACK)).unwrap();
        assert_eq!((&reset[4..8], reset[13]), (&[0, 0, 0, 200][..], tcp::RST));
        assert_eq!(refuse(segment(tcp::RST)), None);
        assert_eq!(refuse(ip(own, far).udp(1, 53)).unwrap()[..2], unreachable);
    }
}

#[test]
fn ipv4_that_may_be_cut_up_is_and_a_fragments_sender_is_told_too() {
    let (mut rig, [own, far, router]) = (routed("true"), FAMILIES[0]);
    let question = Question::Error(RoutingError::TooBig(1420), parse(router));
    let (packet, datagram) = (rig.packet(rig.guest()), ip(own, far).payload([7; 3000]).udp(1, 2));
    let mut frames = |frame: &[u8]| {
        Vec::from_iter(rig.hear(question, &packet, frame).into_iter().map(|answer| answer.frame))
    };
    // The identification is the test kit's, and the checksum follows from it.
    let essence = |frame: &Vec<u8>| [&frame[..18], &frame[20..24], &frame[26..]].concat();
    let wanted = Vec::from_iter(datagram.fragments(1400).iter().map(essence));
    assert_eq!(Vec::from_iter(frames(&datagram).iter().map(essence)), wanted);

    let answers = frames(&datagram.fragments(2800)[0]);
    assert_eq!(Vec::from_iter(answers[..2].iter().map(essence)), wanted[..2]);
    assert_eq!(Seen::of(&answers[2]).transport[..2], [3, 4]);
}
