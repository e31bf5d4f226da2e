//! Rules that reject.

use flowsnap_testkit::tcp;

use super::site;
use crate::guests::{NOBODY, v4, v6};

/// Where a frame's transport header starts.
fn transport(frame: &[u8]) -> &[u8] {
    &frame[if frame[12..14] == [8, 0] { 34 } else { 54 }..]
}

on_both_switches! {
    fn a_rejected_packet_is_answered_and_goes_no_further(lab) {
        let rules = ["ingress", "egress"].map(|it| format!("direction = '{it}', action = 'reject'"));
        lab.apply(&site(&[&rules[0], &rules[1]], ""));
        for (ip, unreachable) in [(v4 as fn(u16, u16) -> _, [3, 3]), (v6, [1, 4])] {
            for (from, to) in [(1, 2), (2, 1)] {
                let (sender, back) = (format!("vm{from}"), ip(to, from).udp(0, 0));
                let (end, reset) = lab.answer_to(&sender, ip(from, to).tcp(4000, 80, tcp::SYN));
                assert_eq!((end, &reset[..12]), (sender.as_str().into(), &back[..12]));
                let segment = transport(&reset);
                assert_eq!(segment[..4], [0, 80, 0x0f, 0xa0]);
                assert_eq!((&segment[8..12], segment[13]), (&1001u32.to_be_bytes()[..], tcp::RST | tcp::ACK));

                for packet in [ip(from, to).udp(4000, 53), ip(from, to).echo_request(from)] {
                    let (end, error) = lab.answer_to(&sender, &packet);
                    assert_eq!((end, &transport(&error)[..2]), (sender.as_str().into(), &unreachable[..]));
                    assert!(error.ends_with(&packet.ip_packet()));
                }
            }
        }
        let drops = |it: &flowsnap::watch::Usage| it.port("vm2").map(|it| (it.dropped.egress_rules, it.dropped.ingress_rules));
        lab.counts(drops, Some((6, 6)));
    }

    fn a_rejection_wins_a_tie_and_loses_to_a_higher_priority(lab) {
        let rule = |keys| format!("direction = 'ingress', protocol = 'udp', {keys}");
        lab.apply(&site(&[
            &rule("action = 'deny'"),
            &rule("action = 'reject', ports = '1-3', remote_group = 'all'"),
            &rule("ports = 2, priority = 1"),
            &rule("ports = 3, priority = 1, action = 'deny'"),
        ], ""));
        assert_eq!([2, 3, 4].map(|port| lab.send("vm1", v4(1, 2).udp(9, port))), [vec!["vm2"], NOBODY.into(), NOBODY.into()]);
        let rejected = v4(1, 2).udp(9, 1);
        assert!(lab.answer_to("vm1", &rejected).1.ends_with(&rejected.ip_packet()));
    }
}

#[test]
fn answers_are_limited_for_each_rejecting_port() {
    let lab = &mut crate::lab::Lab::embedded();
    let site = site(&["direction = 'ingress', action = 'reject'"], "");
    lab.apply(&(site + &crate::guests::guest(4, "groups = ['own']")));
    let flood = |to| (0..200).map(move |port| v4(1, to).udp(1000 + port, 53));
    assert_eq!([2, 4].map(|to| lab.passes("vm1", flood(to), "vm1")), [50, 50]);
}
