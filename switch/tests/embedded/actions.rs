use flowsnap_flow::protocol::frag;
use flowsnap_flow::{Field, Key};
use flowsnap_switch::extract;
use flowsnap_testkit::Frame;

use crate::extraction::samples;
use crate::{A, B, Twins, embedded};

/// Flows that change every field that a datapath can, with `prefix` before each.
pub(crate) fn rewriting(prefix: &str) -> String {
    let ipv4 = "set_field:192.0.2.1->ip_src,load:5->ip_dst[8..11],mod_nw_tos:32,dec_ttl";
    let ipv6 = "set_field:2001:db8::1->ipv6_src,load:5->ipv6_dst[70..79],\
        set_field:0x12345->ipv6_label,mod_nw_ecn:1,dec_ttl";
    let mut flows = vec![
        "priority=1 actions=mod_dl_src:02:11:22:33:44:55,load:3->eth_dst[8..9]".to_owned(),
        "arp actions=set_field:2->arp_op,move:arp_sha->arp_tha,set_field:192.0.2.9->arp_spa".into(),
        "icmp actions=set_field:13->icmp_type,set_field:3->icmp_code".into(),
        "icmp6,icmp_type=135 actions=set_field:fd00::9->nd_target,set_field:02:00:00:00:00:09->nd_sll"
            .into(),
        "icmp6,icmp_type=136 actions=set_field:02:00:00:00:00:09->nd_tll".into(),
        format!("priority=2,ip actions={ipv4}"),
        format!("priority=2,ipv6 actions={ipv6}"),
    ];
    for protocol in ["tcp", "udp", "sctp"] {
        let ports = format!("set_field:99->{protocol}_src,load:1->{protocol}_dst[15]");
        flows.push(format!("{protocol} actions={ipv4},{ports}"));
        flows.push(format!("{protocol}6 actions={ipv6},{ports}"));
    }
    flows.iter().map(|flow| format!("{prefix}{flow},output:2\n")).collect()
}

fn is_later_fragment(frame: &[u8]) -> bool {
    let mut key = Key::ZERO;
    extract(frame, &mut key).is_ok() && key.get(Field::IpFrag) as u8 & frag::LATER != 0
}

#[test]
fn rewriting_a_later_fragment_leaves_its_data_alone() {
    let switch = embedded(&rewriting(""));
    let later: Vec<_> = samples().into_iter().filter(|frame| is_later_fragment(frame)).collect();
    assert_eq!(later.len(), 2);
    for frame in later {
        let outcome = switch.inject("p1", &frame);
        let sent = &outcome.deliveries()[0].frame;
        assert!(*sent != frame && sent.ends_with(&[7; 24]));
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn rewritten_frames_equal_the_switchs_checksums_included() {
    let twins = Twins::start(&rewriting(""));
    // Open vSwitch 3.1 damages the data of a later fragment, taking it for a UDP header.
    for frame in samples().into_iter().filter(|frame| !is_later_fragment(frame)) {
        let sent = twins.send("p1", &frame);
        assert!(sent.len() == 1 && sent[0] != frame);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn tags_and_clones_leave_the_switchs_frames() {
    let twins = Twins::start(
        "vlan_tci=0 actions=clone(mod_vlan_vid:5,output:2),output:3\n\
         vlan_tci=0x1000/0x1000 actions=mod_vlan_pcp:3,output:2,strip_vlan,output:3",
    );
    for frame in samples() {
        assert_eq!(twins.send("p1", frame).len(), 2);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn normal_floods_until_it_has_learned_and_follows_a_move() {
    let twins = Twins::start("actions=normal");
    let [there, back] =
        [(A, B), (B, A)].map(|(from, to)| Frame::between(from, to).ethertype(0x9000, &[0; 46]));
    let ports = |port, frame| {
        twins.real.appctl("revalidator/purge");
        twins.send(port, frame).len()
    };
    assert_eq!([ports("p1", &there), ports("p2", &back), ports("p1", &there)], [3, 1, 1]);
    assert_eq!([ports("p3", &back), ports("p1", &there), ports("p3", &there)], [1, 1, 0]);
}
