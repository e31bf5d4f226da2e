//! Flows written for plain `ovs-ofctl`, which speaks OpenFlow 1.0.

use flowsnap::Config;
use flowsnap_testkit::{Frame, Switch, tcp};

use crate::run::{Scratch, apply};
use crate::trace::{passes_of, passes_on};

const FLOWS: &str = "\
in_port=1,actions=mod_vlan_vid:12,output:2,mod_vlan_pcp:5,output:3
in_port=2,actions=strip_vlan,output:1,push_vlan:0x8100,pop_vlan,mod_vlan_pcp:1,output:3
in_port=3,actions=load:7->reg0[],mod_nw_dst:192.0.2.4,mod_nw_tos:8,resubmit(,253)
table=253,reg0=7,actions=clone(mod_nw_src:192.0.2.5,output:1),output:2
in_port=4,udp,actions=mod_tp_src:9,output:1
in_port=5,actions=mod_tp_src:7,mod_tp_dst:70,output:p1
";

fn config(flows: &str) -> String {
    let ports = (1..=5).map(|it| format!("ports.p{it} = {{ bridge = 'br0', ofport = {it} }}\n"));
    let set = format!("flow_sets.old = {{ bridge = 'br0', flows = '''{flows}''' }}");
    format!("bridges.br0.mode = 'flows'\n{}{set}", ports.collect::<String>())
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn they_do_what_they_do_when_ovs_ofctl_adds_them() {
    // OpenFlow 1.0 cannot push, so the peer gets the same without the pair that cancels out.
    let (theirs, ours, host) = (Switch::start(), Switch::start(), config(FLOWS));
    theirs.add_bridge("br0");
    theirs.add_ports("br0", (1..=5).map(|it| (format!("p{it}"), it)));
    let plain = FLOWS.replace("push_vlan:0x8100,pop_vlan,", "");
    theirs.try_run("ovs-ofctl", "-O OpenFlow10 add-flows br0 -", &plain).unwrap();
    apply(&ours, &host);
    assert_eq!(apply(&ours, &host)["flow_mods"], 0);

    let scratch = Scratch::with("host.toml", &host);
    let dump = theirs.try_run("ovs-ofctl", "--names dump-flows br0", "").unwrap();
    scratch.write("dump", dump);
    let kinds = ["arp", "tcp", "udp,dl_vlan=3,dl_vlan_pcp=2", "sctp6", "udp,nw_frag=later"];
    for packet in (1..=5).flat_map(|port| kinds.map(|kind| format!("in_port=p{port},{kind}"))) {
        let expected = &passes_on(&theirs, "br0", &packet)[1];
        assert_eq!(&passes_on(&ours, "br0", &packet)[1], expected, "{packet}");
        for source in ["host.toml", "--flows dump"] {
            let trace = scratch.run(format!("trace --json {source} {packet}")).json();
            assert_eq!(&passes_of(&trace)[1], expected, "{source} {packet}");
        }
    }

    let link = Frame::between("02:00:00:00:00:01", "02:00:00:00:00:02");
    for (port, link) in
        ["p1", "p2", "p3", "p5"].into_iter().flat_map(|it| [(it, link.clone()), (it, link.vlan(3))])
    {
        let ip = link.ip("10.0.0.1", "10.0.0.2");
        let frames: [Vec<u8>; 3] =
            [ip.tcp(1, 2, tcp::SYN).into(), ip.udp(1, 2).into(), link.rarp()];
        let [ours, theirs] =
            [&ours, &theirs].map(|it| it.inject_all(port, [&frames; 2].into_iter().flatten()));
        assert!(!theirs.is_empty() && ours.iter().eq(theirs.iter()), "{port}");
    }
}

#[test]
fn they_are_stored_as_flows_that_read_back_equal() {
    let config = Config::from_toml(&config(FLOWS)).unwrap();
    assert_eq!(Config::from_json(&config.to_json()).unwrap(), config);
}

#[test]
fn a_change_that_no_packet_of_the_flow_can_take_is_refused() {
    for flow in ["arp,actions=mod_nw_src:192.0.2.1", "icmp,actions=mod_tp_dst:1"] {
        let outcome = Scratch::with("host.toml", config(flow)).run("apply host.toml");
        outcome.exits(2, &["lacks its prerequisite"]);
    }
}

#[test]
fn a_bucket_changes_the_port_of_any_protocol() {
    let group = "groups = 'group_id=1,type=all,bucket=mod_tp_dst:5,output:2', flows";
    let scratch = Scratch::with(
        "host.toml",
        config("actions=group:1").replace("flows =", &format!("{group} =")),
    );
    scratch.run("trace host.toml in_port=p1,udp").says(&["set(udp(dst=5)),p2"]);
}
