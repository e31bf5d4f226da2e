//! `trace --flows`, on dumps as people have them.

use flowsnap_testkit::Switch;
use serde_json::{Value, json};

use crate::run::Scratch;
use crate::trace::{passes_of, passes_on};

const FLOWS: &str = "priority=9,in_port=1,tcp,tp_dst=80 actions=mod_vlan_vid:5,resubmit(,1)
priority=0 actions=drop
table=1,ip,nw_dst=10.0.0.0/8 actions=mod_nw_src:10.9.9.9,dec_ttl,output:2
";
const WEB: &str = "in_port=1,tcp,nw_dst=10.1.2.3,nw_ttl=9,tp_dst=80";

fn trace(dump: impl AsRef<[u8]>, arguments: &str) -> Value {
    Scratch::with("dump", dump).run(format!("trace --json --flows dump {arguments}")).json()
}

#[test]
fn every_numbered_port_exists_and_a_miss_names_its_table() {
    assert_eq!(trace(FLOWS, WEB)["outputs"], json!(["2"]));
    let missed = trace(FLOWS, "in_port=1,tcp,nw_dst=192.0.2.1,tp_dst=80");
    assert!(
        missed["drop_reason"].as_str().unwrap().contains("no flow matches in table 1"),
        "{missed}"
    );
    Scratch::new()
        .run_on_input(["trace", "--flows", "-", WEB], FLOWS)
        .says(&["nw_dst=10.0.0.0/8", "Delivered to 2"]);
}

#[test]
fn a_dump_traces_alike_however_it_was_saved() {
    let windows = format!("\u{feff}{}", FLOWS.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(trace(windows, WEB), trace(FLOWS, WEB));
    assert_eq!(trace(utf16, WEB), trace(FLOWS, WEB));
    assert_eq!(trace(format!("# br0\n{FLOWS}").replace('\n', "\r"), WEB), trace(FLOWS, WEB));
}

#[test]
fn an_empty_dump_gets_a_warning() {
    let outcome = Scratch::new().run(["trace", "--flows", "-", WEB]);
    outcome.exits(0, &["warning", "<stdin> has no flows"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn dumps_of_every_version_and_style_give_the_switch_s_answer() {
    let switch = Switch::start();
    switch.add_bridge("br0");
    switch.add_ports("br0", [("left", 1), ("right", 2)]);
    switch.try_run("ovs-ofctl", "add-flows br0 -", FLOWS).unwrap();
    let expected = passes_on(&switch, "br0", WEB);

    for version in ["OpenFlow10", "OpenFlow13", "OpenFlow15"] {
        let dump = |style| {
            switch.try_run("ovs-ofctl", format!("-O {version} {style} dump-flows br0"), "").unwrap()
        };
        let named = trace(dump("--names"), &WEB.replace("in_port=1", "in_port=left"));
        assert_eq!(passes_of(&named), expected, "{version}");
        for style in ["--no-names", "--no-names --no-stats", "--no-names --rsort"] {
            let by_number =
                expected.iter().map(|text| text.replace("left", "1").replace("right", "2"));
            assert_eq!(
                passes_of(&trace(dump(style), WEB)),
                by_number.collect::<Vec<_>>(),
                "{version} {style}"
            );
        }
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_packet_in_the_datapath_s_syntax_gets_the_switch_s_answer() {
    let switch = Switch::start();
    switch.add_bridge("br0");
    switch.add_ports("br0", [("left", 1), ("right", 2)]);
    switch.try_run("ovs-ofctl", "add-flows br0 -", FLOWS).unwrap();
    let dump = switch.try_run("ovs-ofctl", "--names dump-flows br0", "").unwrap();
    let web = "eth_type(0x0800),ipv4(src=10.0.0.1,dst=10.1.2.3,proto=6,tos=0,ttl=9,frag=no),tcp(src=9,dst=80)";
    for headers in [web.to_owned(), format!("eth_type(0x8100),vlan(vid=7,pcp=3),encap({web})")] {
        let packet =
            format!("in_port(left),eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),{headers}");
        let ours = trace(&dump, &packet);
        assert_eq!(ours["outputs"], json!(["right"]));
        assert_eq!(passes_of(&ours), passes_on(&switch, "ovs-system", &packet));
    }
}

#[test]
fn a_port_number_in_the_datapath_s_syntax_gets_a_warning() {
    let outcome = Scratch::with("dump", FLOWS).run("trace --flows dump in_port(1),eth()");
    outcome.exits(0, &["warning", "OpenFlow port"]);
}

#[test]
fn a_port_number_in_a_dump_with_names_gets_a_warning() {
    let scratch =
        Scratch::with("dump", "priority=9,in_port=eth0 actions=drop\nactions=output:eth1");
    scratch.run("trace --flows dump in_port=1").exits(0, &["warning", "names its ports"]);
    scratch.run("trace --flows dump in_port=eth2").exits(2, &["any other port as a number"]);
    assert_eq!(scratch.run("trace --flows dump in_port=eth0").stderr, "");
    assert_eq!(Scratch::with("dump", FLOWS).run("trace --flows dump in_port=7").stderr, "");
}

#[test]
fn groups_come_from_their_own_dump() {
    let scratch = Scratch::with("flows", "actions=group:7");
    scratch.write("groups", "OFPST_GROUP_DESC reply (OF1.3) (xid=0x2):\n group_id=7,type=all,bucket=actions=output:2,bucket=actions=output:3\n");
    assert_eq!(
        scratch.run("trace --json --flows flows --groups groups in_port=1").json()["outputs"],
        json!(["2", "3"])
    );
    scratch.run("trace --flows flows in_port=1").says(&["No verdict", "group"]);
}

#[test]
fn the_bridge_s_fragment_mode_can_be_given() {
    let fragment = format!("{WEB},nw_frag=first");
    assert_eq!(trace(FLOWS, &fragment)["outputs"], json!([]));
    assert_eq!(trace(FLOWS, &format!("{fragment} --frags nx-match"))["outputs"], json!(["2"]));
}

#[test]
fn an_action_that_is_not_modelled_matters_only_when_reached() {
    let dump = format!("{FLOWS}priority=5,udp actions=output:2,push_mpls:0x8847\n");
    assert_eq!(trace(&dump, WEB)["outputs"], json!(["2"]));

    let reached = trace(&dump, "in_port=1,udp");
    assert_eq!((&reached["verdict"], &reached["drop_reason"]), (&json!("unknown"), &Value::Null));
    assert_eq!(
        (&reached["outputs"], &reached["passes"][0]["actions"]),
        (&json!([]), &json!("unknown"))
    );
    Scratch::with("dump", dump)
        .run("trace --flows dump in_port=1,udp")
        .says(&["No verdict", "push_mpls"]);
}

#[test]
fn an_unparsable_line_is_shown_with_its_number_and_token() {
    let scratch = Scratch::with("dump", FLOWS.replace("10.0.0.0/8", "10.0.0/8"));
    scratch.run(["trace", "--flows", "dump", WEB]).exits(2, &["dump:3:", "10.0.0", "^"]);
    scratch.write("binary", [0x7f, b'E', b'L', b'F', 0xff, 0, 0x1b, b'\n']);
    scratch.run(["trace", "--flows", "binary", WEB]).exits(2, &["binary:1:"]);
    scratch.run(["trace", "--flows", "nowhere", WEB]).exits(2, &["nowhere"]);
}
