//! Traces of rarer actions, and the reasons that a trace gives.

use flowsnap_testkit::Switch;
use serde_json::json;

use crate::run::{PAIR, Scratch};
use crate::trace::{passes_of, passes_on};

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn rarer_actions_give_the_switch_s_answer() {
    let switch = Switch::start();
    switch.add_bridge("br0");
    switch.add_ports("br0", [("a", 1), ("b", 2), ("c", 3)]);
    let mut cases = Vec::from(
        [
            "mod_dl_src:02:00:00:00:00:09,check_pkt_larger(900)->reg0[0],resubmit(,1)",
            "clone(check_pkt_larger(900)->reg0[0],check_pkt_larger(99)->reg0[1],resubmit(,1)),3",
            "resubmit(,2),3",
            "clone(check_pkt_larger(900)->reg0[0],exit),3",
            "sample(probability=9,collector_set_id=1),2",
            "mod_vlan_vid:3,output(port=2,max_len=64),output(port=1,max_len=64),3",
            "bundle(nw_src,0,active_backup,ofport,members:3,2)",
            "bundle_load(eth_src,0,hrw,ofport,reg1[],members:2),output:reg1[]",
            "mod_tp_src:300,2",
        ]
        .map(String::from),
    );
    for fields in ["eth_src", "nw_src", "nw_dst", "symmetric_l3", "symmetric_l4"] {
        let choose = |how| format!("multipath({fields},77,{how},999,0,pkt_mark[0..9]),2");
        cases.extend(["modulo_n", "hash_threshold"].map(choose));
    }
    let flows = (1..)
        .zip(&cases)
        .map(|(tag, actions)| format!("in_port=1,dl_vlan={tag} actions={actions}\n"));
    let flows = flows.collect::<String>()
        + "table=1,reg0=1 actions=2\ntable=1,reg0=3 actions=3\n\
           table=2 actions=check_pkt_larger(900)->reg0[0],mod_dl_src:02:00:00:00:00:09,2";
    switch.try_run("ovs-ofctl", "add-flows br0 -", &flows).unwrap();
    let scratch =
        Scratch::with("dump", switch.try_run("ovs-ofctl", "--names dump-flows br0", "").unwrap());
    for (tag, actions) in (1..).zip(&cases) {
        for headers in [
            "tcp,nw_src=10.0.0.1,nw_dst=10.9.0.2,tcp_src=4000,tcp_dst=80",
            "udp6,ipv6_src=fd00::1,ipv6_dst=fd07::9,udp_src=5",
            "icmp,icmp_type=8",
            "arp",
        ] {
            let packet = format!("in_port=a,dl_vlan={tag},dl_src=02:00:00:00:01:07,{headers}");
            let ours = scratch.run(format!("trace --json --flows dump {packet}")).json();
            assert_eq!(
                passes_of(&ours)[1],
                passes_on(&switch, "br0", &packet)[1],
                "{actions}: {packet}"
            );
        }
    }
}

#[test]
fn a_trace_says_what_it_cannot_know() {
    let dump = "tcp actions=check_pkt_larger(900)->reg0[0],resubmit(,1)\n\
        table=1,reg0=1 actions=output:3\ntable=1,reg0=0 actions=output:2\n\
        udp actions=multipath(eth_src,0,hrw,2,0,reg0[0]),resubmit(,1)\n\
        sctp actions=bundle(eth_src,0,hrw,ofport,members:2,3)\nicmp actions=dec_ttl,output:2";
    let scratch = Scratch::with("dump", dump);
    let trace = |packet: &str| scratch.run(format!("trace --flows dump in_port=1,{packet}"));
    trace("tcp")
        .says(&["check_pkt_len(size=900,gt(3),le(2))", "Note: the packet has no `pkt_len`"]);
    assert_eq!(trace("tcp,pkt_len=901 --json").json()["outputs"], json!(["3"]));
    trace("udp").says(&["No verdict", "how the switch was built"]);
    trace("sctp").says(&["No verdict", "how the switch was built"]);
    trace("icmp").says(&["the TTL ran out", "omits `nw_ttl`", "to the controller"]);
    trace("icmp,nw_ttl=1").says(&["the TTL ran out"]);
    assert_eq!(trace("icmp,nw_ttl=2 --json").json()["notes"], json!([]));

    scratch.write("dump", format!("actions={}2", "check_pkt_larger(9)->reg0[0],".repeat(60)));
    trace("tcp").says(&["No verdict", "pkt_len"]);
}

#[test]
fn port_security_names_the_source_that_it_refuses_and_the_pair_that_admits_it() {
    const SHARED: &str = "{ ip = '10.0.0.9', mac = '02:00:00:00:09:09' }";
    let host = |pairs: &str| {
        let pairs = format!("[ports.web]\naddress_pairs = [{SHARED}, {pairs}]");
        Scratch::with("host.toml", PAIR.replace("[ports.web]", &pairs))
    };
    for (source, cause) in [
        ("ip,dl_src=02:00:00:00:09:09,nw_src=10.0.0.1", "they are no pair"),
        ("ip,dl_src=02:00:00:00:00:01,nw_src=10.0.0.9", "they are no pair"),
        ("ip,dl_src=02:00:00:00:00:01,nw_src=10.0.0.7", "the address 10.0.0.7 is not web's"),
        ("ip,dl_src=02:00:00:00:00:77,nw_src=10.0.0.1", "the MAC 02:00:00:00:00:77 is not web's"),
        (
            "ipv6,dl_src=02:00:00:00:00:01,ipv6_src=fe80::77",
            "is fe80::ff:fe00:1, made from its MAC",
        ),
    ] {
        let trace = format!("trace --json host.toml in_port=web,dl_dst=02:00:00:00:00:02,{source}");
        let reason = |pairs| {
            host(pairs).run(&trace).json()["drop_reason"].as_str().unwrap_or_default().to_owned()
        };
        let refusal = reason("");
        assert!(refusal.contains(cause), "{refusal}");
        let mended = reason(refusal.split('`').nth(1).unwrap());
        assert!(!mended.contains("port security"), "{mended}");
    }
}

#[test]
fn a_line_of_a_capture_is_a_packet() {
    let line = "09:41:07.250113Z    74 tcp,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02,\
        nw_src=10.0.0.1,nw_dst=10.0.0.2,tp_src=40000,tp_dst=5432,nw_ttl=64";
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.run(["trace", "host.toml", line]).says(&["In at web", "Delivered to db"]);
    scratch
        .run(["trace", "host.toml", &format!("in_port=db {line}")])
        .says(&["In at db", "port security"]);
    let stranger = line.replace(":00:01,", ":00:33,");
    scratch.run(["trace", "host.toml", &stranger]).exits(2, &["add in_port=NAME"]);
    let batch = scratch.run_on_input("trace host.toml --batch -", line).json();
    assert_eq!(batch["outputs"], json!(["db"]));
}
