//! Router and neighbour advertisements.

use std::net::Ipv6Addr;
use std::time::Duration;

use flowsnap_compile::Question;
use flowsnap_flow::{Action, OfPort};
use flowsnap_testkit::Frame;

use crate::{GATEWAY, MAC, Rig, SUBNETS, Seen, parse, routed, site};

const ALL_NODES: &str = "33:33:00:00:00:01 ff02::1";

fn solicit(rig: &mut Rig, from: &str, ttl: u8) -> Option<Seen> {
    let ip = Frame::between(MAC, "33:33:00:00:00:02").ip(from, "ff02::2");
    let mut frame = Vec::from(ip.router_solicitation(None));
    frame[21] = ttl;
    rig.lease(frame)
}

fn option(advertisement: &Seen, kind: u8) -> &[u8] {
    let mut rest = &advertisement.transport[16..];
    while rest[0] != kind {
        rest = &rest[usize::from(rest[1]) * 8..];
    }
    &rest[2..usize::from(rest[1]) * 8]
}

/// The second at which each advertisement comes, until `end`.
fn periodic(rig: &mut Rig, end: u64) -> Vec<(u64, Seen)> {
    let mut sent = Vec::new();
    while let Some(due) = rig.responder.deadline().filter(|it| *it <= Duration::from_secs(end)) {
        rig.now = due;
        assert!(!rig.responder.tick(due));
        for it in rig.responder.take_frames() {
            assert_eq!(it.actions, [Action::output(rig.guest())]);
            sent.push((due.as_secs(), Seen::of(&it.frame)));
        }
    }
    sent
}

#[test]
fn an_advertisement_sends_the_guest_to_dhcpv6() {
    let seen = solicit(&mut routed("{ dns = ['fd00::53'], mtu = 1400 }"), "fe80::1", 255).unwrap();
    assert_eq!(
        [&seen.from, &seen.to],
        [&format!("{GATEWAY} fe80::cf0:ff:fe00:1"), &format!("{MAC} fe80::1")]
    );
    let (managed_and_other, on_link_only) = (0xc0, 0x80);
    assert_eq!((seen.ttl, &seen.transport[5..8]), (255, &[managed_and_other, 0xff, 0xff][..]));
    assert_eq!(option(&seen, 3)[..2], [64, on_link_only]);
    assert_eq!(option(&seen, 3)[14..], parse::<Ipv6Addr>("fd00::").octets());
    assert_eq!(option(&seen, 5)[4..], 1400u16.to_be_bytes());
    assert_eq!(option(&seen, 25)[6..], parse::<Ipv6Addr>("fd00::53").octets());
}

#[test]
fn periodic_advertisements_equal_the_answer_to_a_guest_with_no_address() {
    let mut rig = routed("true");
    let solicited = solicit(&mut rig, "::", 255).unwrap();
    assert_eq!(solicited.to, ALL_NODES);
    assert_eq!(solicit(&mut rig, "::", 254), None);
    let (times, sent): (Vec<_>, Vec<_>) = periodic(&mut rig, 500).into_iter().unzip();
    assert_eq!(times, [1, 17, 33, 233, 433]);
    assert!(sent.iter().all(|it| *it == solicited));
}

#[test]
fn guests_soon_hear_that_the_router_has_gone() {
    let mut rig = routed("true");
    periodic(&mut rig, 40);
    rig.change(&site("", &format!("{SUBNETS}\ndhcp = true")));
    let [(34, seen)] = &periodic(&mut rig, 40)[..] else { panic!("one was due") };
    assert_eq!(seen.transport[6..8], [0, 0]);

    rig.change(&site("", "subnets = [{ prefix = '10.0.0.0/24' }]\ndhcp = true"));
    assert_eq!((periodic(&mut rig, 1000), rig.responder.deadline()), (vec![], None));
}

#[test]
fn a_neighbour_solicitation_is_answered_as_a_router_would() {
    let (mut rig, question) = (routed("true"), Question::Solicitation(parse(GATEWAY)));
    let link = Frame::between(MAC, "33:33:ff:00:00:01");
    for (from, to, flags) in
        [("fd00::5", format!("{MAC} fd00::5"), 0xe0), ("::", ALL_NODES.into(), 0xa0)]
    {
        let frame = link.ip(from, "ff02::1:ff00:1").neighbour_solicitation("fd00::1", None);
        let answer = rig.ask(question, &frame).unwrap();
        let seen = Seen::of(&answer.frame);
        assert_eq!((seen.from, seen.to, seen.ttl), (format!("{GATEWAY} fd00::1"), to, 255));
        assert_eq!((seen.transport[0], seen.transport[4]), (136, flags));
        assert_eq!(seen.transport[24..], [2, 1, 0x0e, 0xf0, 0, 0, 0, 1]);
        assert_eq!(answer.actions, [Action::output(rig.guest())]);
        let from_afar = rig.hear(question, &rig.packet(OfPort::new(999)), frame.as_ref());
        assert_eq!(from_afar[0].actions, rig.switched());
    }
}
