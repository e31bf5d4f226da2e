//! Users' own flows inside the pipeline.

use flowsnap::Config;
use flowsnap::preview::check_claims;
use flowsnap::trace::Tracer;
use flowsnap_testkit::Frame;
use flowsnap_testkit::tcp::{ACK, SYN};

use crate::guests::{BASICS, NOBODY, broadcast, guest, ipv4, link, mac, v4, v6};
use crate::lab::{End, Lab};

/// `vm1` to `vm3` admit everything, `vm4` nothing, and `vm5` has no port security.
fn site(hooks: &[(&str, &str, &[&str])]) -> String {
    let keys =
        ["groups = ['all']"; 3].into_iter().chain(["groups = ['out']", "port_security = false"]);
    let guests = String::from_iter(keys.zip(1..).map(|(keys, index)| guest(index, keys)));
    let hooks = hooks.iter().map(|(name, direction, flows)| {
        format!("[flow_sets.{name}]\nhook = '{direction}'\nflows = {flows:?}\n")
    });
    format!("{BASICS}{guests}{}", String::from_iter(hooks))
}

/// Who gets an IPv4 `frame`, and with which type of service.
fn marks(lab: &mut Lab, from: &str, frame: impl AsRef<[u8]>) -> Vec<(End, u8)> {
    let sent = lab.exchange(&from.into(), &[frame.as_ref().to_vec()]);
    let mut marks = Vec::from_iter(sent.into_iter().map(|(end, frame)| (end, frame[15])));
    marks.sort();
    marks
}

fn at(marks: &[(&str, u8)]) -> Vec<(End, u8)> {
    marks.iter().map(|&(end, mark)| (end.into(), mark)).collect()
}

on_both_switches! {
    fn an_egress_hook_drops_what_it_names_and_the_rest_goes_on(lab) {
        let flows = ["in_port=vm1,tcp,tp_dst=25,actions=drop", "in_port=vm1,tcp6,tp_dst=25,actions=drop", "in_port=vm5,arp,actions=drop"];
        lab.apply(&site(&[("h", "egress", &flows)]));
        assert!(!lab.connects(1, 2, 25) && lab.connects(1, 2, 80) && lab.connects(3, 2, 25));
        assert_eq!(lab.send("vm5", link(5, 2).arp_reply(ipv4(5), ipv4(2))), NOBODY);
        assert_eq!(lab.send("vm3", link(3, 2).arp_reply(ipv4(3), ipv4(2))), ["vm2"]);
        lab.apply(&site(&[]));
        assert!(lab.connects(1, 2, 25));
    }

    fn an_ingress_hook_sees_each_receiver_and_replies_too(lab) {
        let flows = ["out_port=vm2,udp,actions=drop", "out_port=vm5,udp6,actions=drop", "in_port=vm3,tcp,tp_src=81,actions=drop"];
        lab.apply(&site(&[("h", "ingress", &flows)]));
        assert_eq!(lab.send("vm1", v4(1, 2).udp(1, 1)), NOBODY);
        assert_eq!(lab.send("vm1", v4(1, 3).udp(1, 1)), ["vm3"]);
        assert_eq!(lab.send("vm1", v6(1, 5).udp(1, 1)), NOBODY);
        assert_eq!(lab.send("vm1", v4(1, 5).udp(1, 1)), ["vm5"]);
        for (server, port, expected) in [(3, 80, &["vm4"][..]), (3, 81, &[]), (2, 81, &["vm4"])] {
            let name = format!("vm{server}");
            assert_eq!(lab.send("vm4", v4(4, server).tcp(5000, port, SYN)), [&*name]);
            assert_eq!(lab.send(&name, v4(server, 4).tcp(port, 5000, SYN | ACK)), expected);
        }
    }

    fn no_hook_gets_a_packet_around_port_security_or_the_rules(lab) {
        let fill = String::from_iter((0..16).map(|it| format!("set_field:1->reg{it},")));
        let (fill, zero) = (format!("actions={fill}next"), "actions=set_field:0->xxreg0,set_field:0->xxreg1,next");
        for flow in [&*fill, zero] {
            lab.apply(&site(&[("a", "egress", &[flow]), ("b", "ingress", &[flow, "out_port=vm4,priority=5,actions=next"])]));
            assert!(lab.connects(1, 2, 80) && lab.connects(1, 5, 80) && !lab.connects(1, 4, 80));
            assert_eq!(lab.send("vm1", link(1, 2).ip(ipv4(3), ipv4(2)).udp(1, 1)), NOBODY);
            let flood = broadcast(1).ip(ipv4(1), "255.255.255.255").udp(1, 1);
            assert_eq!(lab.send("vm1", flood), ["vm2", "vm3", "vm5"]);
        }
    }

    fn hooks_run_in_order_of_name_each_with_its_own_tables_and_registers(lab) {
        let first = ["udp,actions=move:udp_dst[]->reg1[0..15],goto_table:42", "table=42,udp,reg1=7,actions=mod_nw_tos:32,next"];
        let second = ["priority=9,reg1=0,actions=resubmit(,42)", "priority=8,actions=drop", "table=42,udp,nw_tos=32,tp_src=1,actions=drop"];
        lab.apply(&site(&[("a", "egress", &first), ("b", "egress", &second)]));
        assert_eq!(marks(lab, "vm1", v4(1, 2).udp(2, 7)), at(&[("vm2", 32)]));
        assert_eq!(marks(lab, "vm1", v4(1, 2).udp(1, 8)), at(&[("vm2", 0)]));
        assert_eq!(lab.send("vm1", v4(1, 2).udp(1, 7)), NOBODY);
    }

    fn in_a_flood_each_receiver_gets_its_own_verdict_and_mark(lab) {
        let flows = [
            "priority=9,out_port=vm2,udp,tp_dst=1,actions=drop",
            "priority=9,out_port=vm2,udp,tp_dst=2,actions=next",
            "priority=9,out_port=vm5,udp,actions=mod_nw_tos:64,next",
            "priority=8,udp,tp_dst=1,actions=mod_nw_tos:32,next",
            "priority=8,udp,tp_dst=2,actions=drop",
        ];
        let remote = "[hosts.far]\nvtep = '192.0.2.10'\n".to_owned() + &guest(6, "host = 'far'");
        lab.apply(&(site(&[("h", "ingress", &flows)]).replace("[networks.net]", "[networks.net]\nvni = 7") + &remote));
        let flood = |port| broadcast(1).ip(ipv4(1), "255.255.255.255").udp(1, port);
        assert_eq!(marks(lab, "vm1", flood(1)), at(&[("vm3", 32), ("vm5", 64), ("192.0.2.10#7", 0)]));
        assert_eq!(marks(lab, "vm1", flood(2)), at(&[("vm2", 0), ("vm5", 64), ("192.0.2.10#7", 0)]));
        let unknown = Frame::between(mac(1), mac(99)).ip(ipv4(1), ipv4(99)).udp(1, 1);
        assert_eq!(marks(lab, "vm1", unknown), at(&[("vm5", 64)]));
    }
}

#[test]
fn a_trace_names_the_hook_and_a_claim_counts_it() {
    for (direction, port) in [("egress", "in_port=vm1"), ("ingress", "out_port=vm2")] {
        let [v4, v6] = ["udp", "udp6"].map(|udp| format!("{port},{udp},tp_dst=53,actions=drop"));
        let document = site(&[("no-dns", direction, &[&v4, &v6])]);
        let tracer =
            Tracer::new(flowsnap::compile(&Config::from_toml(&document).unwrap(), None).unwrap());
        let packet =
            tracer.packet(&format!("in_port=vm1,udp,nw_dst={},tp_dst=53", ipv4(2))).unwrap();
        let reason = tracer.trace(&tracer.complete(packet), &[]).drop_reason();
        assert_eq!(reason.unwrap(), "the hook no-dns drops it");

        let claim = |port| {
            let claim = format!(
                "[expect.it]\nfrom = 'vm1'\nto = 'vm2'\nprotocol = 'udp'\nport = {port}\nverdict = 'allow'"
            );
            check_claims(&Config::from_toml(&(document.clone() + &claim)).unwrap(), None)
        };
        assert!(claim(54).is_ok());
        assert!(claim(53).unwrap_err().to_string().contains("the hook no-dns drops it"));
    }
}
