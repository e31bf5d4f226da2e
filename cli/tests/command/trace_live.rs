//! `trace --ovs`, on bridges that flowsnap did not make.

use flowsnap_testkit::{Frame, Switch};
use serde_json::json;

use crate::run::{Outcome, Scratch, state_of};
use crate::trace::{passes_of, passes_on};

fn trace(switch: &Switch, flags: &str, packet: &str) -> Outcome {
    let mut arguments = vec!["trace", "--ovs", switch.dir().to_str().unwrap(), packet];
    arguments.extend(flags.split_whitespace());
    Scratch::new().run(arguments)
}

/// `edge` has its own flows and speaks only old versions. It is patched to the learning bridge `lan`.
fn site() -> Switch {
    let switch = Switch::start();
    switch.add_bridge("edge");
    switch.add_ports("edge", [("wan", 1), ("main", 2), ("spare", 3), ("tap", 4)]);
    switch.vsctl(
        "add-br lan -- add-port lan a tag=5 -- add-port lan b tag=5 -- add-port lan c tag=6 \
         -- add-port lan d vlan_mode=native-untagged tag=6 trunks=7 \
         -- add-port lan to-edge -- set interface to-edge type=patch options:peer=to-lan \
         -- add-port edge to-lan -- set interface to-lan type=patch options:peer=to-edge ofport_request=9 \
         -- --id=@wan get port wan -- --id=@tap get port tap \
         -- --id=@m create mirror name=m select_dst_port=@wan output_port=@tap -- set bridge edge mirrors=@m",
    );
    let failover = "group_id=1,type=ff,bucket=watch_port:2,output:2,bucket=watch_port:3,output:3";
    switch.ofctl(["add-group", "edge", failover]);
    switch.add_flows(
        "edge",
        "in_port=1,ip actions=mod_vlan_vid:5,output:9\nin_port=1,arp actions=group:1
         in_port=1,rarp actions=output:77,bundle(eth_src,0,active_backup,ofport,members:2,3)
         in_port=2,tcp,tp_dst=22 actions=output:1\nin_port=9,dl_vlan=6 actions=drop",
    );
    switch.ofctl("set-frags edge nx-match");
    switch.vsctl("set bridge edge protocols=OpenFlow10,OpenFlow13");
    switch
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn it_gives_the_switch_s_answer_and_changes_nothing() {
    let switch = site();
    let mod_port =
        |change: &str| switch.try_run("ovs-ofctl", format!("mod-port {change}"), "").unwrap();
    let agrees = |bridge: &str, packet: &str, outputs: &[&str]| {
        let ours = trace(&switch, &format!("--json --bridge {bridge}"), packet).json();
        assert_eq!(passes_of(&ours)[1], passes_on(&switch, bridge, packet)[1], "{packet}");
        assert_eq!(ours["outputs"], json!(outputs), "{packet}");
    };
    switch.inject("b", Frame::between("02:00:00:00:00:0b", Frame::BROADCAST).rarp());
    let (database, macs) = (
        || switch.vsctl("list bridge -- list port"),
        || switch.appctl("fdb/show lan").lines().count(),
    );
    let before = (database(), macs());
    let to_b = "in_port=wan,ip,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:0b";
    agrees("edge", to_b, &["b"]);
    agrees("edge", "in_port=1,arp", &["main"]);
    agrees("edge", "in_port=1,rarp", &["main"]);
    agrees("edge", "in_port=2,tcp,nw_frag=first,tcp_dst=22", &["wan", "tap"]);
    agrees("lan", "in_port=a,dl_vlan=5", &[]);
    assert_eq!((database(), macs()), before);

    mod_port("lan lan no-flood");
    agrees("lan", "in_port=c,dl_src=02:00:00:00:00:0c,dl_dst=ff:ff:ff:ff:ff:ff", &["d"]);
    mod_port("edge main down");
    agrees("edge", "in_port=1,arp", &["spare"]);
    agrees("edge", "in_port=1,rarp", &["spare"]);
    mod_port("lan b no-forward");
    agrees("edge", to_b, &[]);
    trace(&switch, "", to_b).says(&["into bridge lan", "port b is stopped"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_captured_frame_starts_where_its_source_was_learned_and_loses_the_mirror_s_tag() {
    let switch = site();
    for (port, mac) in [("a", "02:00:00:00:00:0a"), ("b", "02:00:00:00:00:0b")] {
        switch.inject(port, Frame::between(mac, Frame::BROADCAST).rarp());
    }
    let line =
        "10:00:00.000001Z    64 ip,dl_vlan=5,dl_src=02:00:00:00:00:0a,dl_dst=02:00:00:00:00:0b";
    trace(&switch, "--bridge lan", line).says(&["In at a", "Delivered to b\n"]);
    trace(&switch, "--bridge lan", &line.replace(":0a", ":0c")).exits(2, &["add in_port=NAME"]);
    trace(&switch, "--bridge lan --fill", line).exits(0, &["--fill has no effect"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn what_is_pending_missing_or_not_modelled_is_named() {
    let switch = Switch::start();
    trace(&switch, "", "in_port=1").exits(2, &["has no bridge"]);
    switch.vsctl(
        "add-br lan -- add-port lan a -- add-port lan late -- set interface late type=patch",
    );
    let before = state_of(&switch);
    trace(&switch, "--bridge lan", "in_port=late").exits(2, &["port `late` is pending", "peer"]);
    trace(&switch, "--bridge lan", "in_port=never").exits(2, &["no port of this name"]);
    trace(&switch, "--bridge wan", "in_port=1").exits(2, &["no bridge `wan`", "one of: lan"]);
    assert_eq!(state_of(&switch), before);
    switch.vsctl("add-bond lan both x y");
    trace(&switch, "--bridge lan", "in_port=a").says(&["No verdict", "a bond"]);
    Scratch::new()
        .run("trace --ovs nowhere in_port=1")
        .exits(1, &["cannot read Open vSwitch", "nowhere"]);
}
