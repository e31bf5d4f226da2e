//! The switch is the judge: its connection tracker calls a packet with a wrong checksum invalid.

use flowsnap_testkit::{Frame, Switch, tcp};

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";

fn bridge(ports: &[&str], flows: &str) -> Switch {
    let switch = Switch::start();
    switch.add_bridge("br0");
    switch.add_ports("br0", ports.iter().zip(1..));
    switch.add_flows("br0", flows);
    switch
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_connection_tracker_accepts_what_is_built() {
    let switch = bridge(
        &["in", "new", "est", "rel", "inv"],
        "ip actions=ct(commit,table=1)
         ipv6 actions=ct(commit,table=1)
         table=1,priority=4,ct_state=+inv actions=5
         table=1,priority=3,ct_state=+rel actions=4
         table=1,priority=2,ct_state=+est actions=3
         table=1,priority=1,ct_state=+new actions=2",
    );
    for (a, b) in [("10.0.0.1", "10.0.0.2"), ("fd00::1", "fd00::2")] {
        let (there, back) = (Frame::between(A, B).ip(a, b), Frame::between(B, A).ip(b, a));
        let query = there.payload("odd").udp(7, 53);
        let mut damaged = there.tcp(9, 22, tcp::SYN).to_vec();
        *damaged.last_mut().unwrap() ^= 1;
        for (frame, state) in [
            (there.tcp(7, 22, tcp::SYN).to_vec(), "new"),
            (back.tcp(22, 7, tcp::SYN | tcp::ACK).to_vec(), "est"),
            (there.tcp(7, 22, tcp::ACK).to_vec(), "est"),
            (query.to_vec(), "new"),
            (back.port_unreachable(&query).to_vec(), "rel"),
            (there.echo_request(3).to_vec(), "new"),
            (back.echo_reply(3).to_vec(), "est"),
            (damaged, "inv"),
        ] {
            assert_eq!(switch.inject("in", &frame).ports(), [state], "{frame:02x?}");
        }
        let fragments = there.payload([7; 3000]).udp(8, 53).fragments(1400);
        assert_eq!(switch.inject_all("in", fragments).ports(), ["new"; 3], "fragments from {a}");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_switch_reads_the_fields_that_were_written() {
    let switch = bridge(&["in", "out"], "");
    let link = Frame::between(A, B);
    let (v4, v6) = (link.ip("10.0.0.1", "10.0.0.2"), link.ip("fd00::1", "fd00::2"));
    let (solicitation, advertisement) = (
        v6.neighbour_solicitation("fd00::9", Some(A)),
        v6.neighbour_advertisement("fd00::9", Some(B)),
    );
    for (frame, fields) in [
        (
            link.arp_request("10.0.0.1", "10.0.0.2"),
            format!("arp,arp_op=1,arp_sha={A},arp_tpa=10.0.0.2"),
        ),
        (link.vlan(7).rarp(), "rarp,dl_vlan=7,arp_op=3".into()),
        (v4.ttl(9).tos(0x20).sctp(5, 6).into(), "sctp,nw_ttl=9,nw_tos=32,tp_src=5,tp_dst=6".into()),
        (solicitation.into(), format!("icmp6,icmp_type=135,nd_target=fd00::9,nd_sll={A}")),
        (advertisement.into(), format!("icmp6,icmp_type=136,nd_target=fd00::9,nd_tll={B}")),
        (
            v6.tos(0x20).icmp(143, 0).with_router_alert().into(),
            "icmp6,nw_tos=32,icmp_type=143".into(),
        ),
    ] {
        switch.ofctl("del-flows br0");
        switch.add_flows("br0", &format!("{fields} actions=2"));
        assert_eq!(switch.inject("in", frame).ports(), ["out"], "{fields}");
    }
}
