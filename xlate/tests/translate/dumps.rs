//! Traces through somebody's dump, with no switch at hand.

use flowsnap_flow::{Field, MacAddr, OfPort, TableId};
use flowsnap_testkit::Switch;
use flowsnap_xlate::{
    BridgeId, Datapath, DatapathParts, DropReason, LoadDump, MacTable, Start, StepKind, Translator,
    Verdict,
};

use crate::oracle::{self, Probe, Score};
use crate::{lab, trace};

const FIREWALL: &str = "priority=9,ip,ct_state=-trk actions=load:7->reg0,ct(table=1,zone=5)
    table=1,priority=9,ct_state=+est actions=output:2
    table=1,priority=5,ip,nw_src=10.0.0.0/8 actions=conjunction(3,1/2)
    table=1,priority=5,tcp,tp_dst=22 actions=conjunction(3,2/2)
    table=1,priority=5,conj_id=3,reg0=7,ip actions=ct(commit,zone=5),mod_vlan_vid:4,output:3
    table=1,priority=0 actions=drop";
const SSH: &str = "in_port=1,tcp,nw_src=10.0.0.1,tcp_dst=22";

fn load(flows: &str) -> Datapath {
    let mut datapath = Datapath::new();
    datapath.load_dump("br", flows).unwrap();
    datapath
}

#[test]
fn a_trace_names_the_conjunction_and_its_clauses() {
    let trace = trace(&load(FIREWALL), "br", SSH, &[]);
    let actions: Vec<_> = trace.passes().iter().map(|pass| pass.actions()).collect();
    assert_eq!(actions, ["ct(zone=5),recirc(0x1)", "ct(commit,zone=5),push_vlan(vid=4,pcp=0),3"]);
    let StepKind::Visit { conjunction, clauses, .. } = &trace.passes()[1].steps()[0].kind else {
        panic!("{trace:?}")
    };
    let clauses: Vec<_> = clauses.iter().map(|flow| flow.key.matches.to_string()).collect();
    assert_eq!(*conjunction, Some(3));
    assert_eq!(clauses, ["ip,nw_src=10.0.0.0/8", "tcp,tp_dst=22"]);
}

#[test]
fn a_drop_says_where_it_happened() {
    let (datapath, web) = (load(FIREWALL), "in_port=1,tcp,nw_src=10.0.0.1,tcp_dst=80");
    let why = |packet, states| match trace(&datapath, "br", packet, states).verdict() {
        Verdict::Drop(reason) => reason.describe(&datapath),
        other => format!("{other:?}"),
    };
    assert_eq!(why(web, &[]), "dropped by a flow in table 1 of br");
    assert_eq!(why(web, &["trk,est"]), "Forward");
    assert_eq!(why("in_port=2,ip", &["trk,est"]), "port 2 is where the packet came in");
    assert_eq!(why("in_port=1,arp", &[]), "no flow matches in table 0 of br");
}

#[test]
fn an_action_that_is_not_modelled_voids_only_the_traces_that_reach_it() {
    let datapath =
        load("ip actions=output:2,push_mpls:0x8847\narp actions=output:3\nrarp actions=group:4");
    assert_eq!(trace(&datapath, "br", "in_port=1,arp", &[]).verdict(), Verdict::Forward);
    for (packet, culprit) in [("in_port=1,ip", "push_mpls:0x8847"), ("in_port=1,rarp", "group:4")] {
        let trace = trace(&datapath, "br", packet, &[]);
        assert_eq!((trace.verdict(), trace.outputs().count()), (Verdict::Unknown, 0));
        assert!(trace.undecided().unwrap().contains(culprit));
    }
}

#[test]
fn a_dump_with_port_names_is_traced_by_name() {
    let datapath = load("in_port=\"tap-1\" actions=output:vm2,output:7,FLOOD");
    let trace = trace(&datapath, "br", "in_port=tap-1", &[]);
    assert_eq!(trace.passes()[0].actions(), "vm2,7,7,vm2,LOCAL");
}

#[test]
fn a_dump_with_a_bad_line_changes_nothing() {
    let mut datapath = Datapath::new();
    let error =
        datapath.load_dump("br", "in_port=vm1 actions=drop\nip,nw_src=x actions=drop").unwrap_err();
    assert_eq!((error.line(), error.token(), datapath.bridges().count()), (2, "x", 0));
}

#[test]
fn a_select_group_resumes_with_the_hash_and_then_the_actions_after_it() {
    let mut datapath =
        load("actions=load:4->reg0,resubmit(,1),output:reg0\ntable=1 actions=group:1,output:5");
    let bridge =
        datapath.load_group_dump("br", "group_id=1,type=select,bucket=2,bucket=3").unwrap();
    let packet = datapath.parse_packet(bridge, "in_port=1").unwrap();
    let mut translator = Translator::new();
    let first = translator.translate(&datapath, bridge, &packet).clone();
    assert_eq!(first.actions_text(&datapath, &packet, 1), "hash(sym_l4(0)),recirc(0x1)");
    for (hash, actions) in [(2u32, "2,5,4"), (3, "3,5,4")] {
        let packet = packet.clone().with(Field::DpHash, hash);
        let second = translator.translate(&datapath, &first.continuations()[0], &packet);
        assert_eq!(second.actions_text(&datapath, &packet, 2), actions);
    }
}

struct Learned(u16, MacAddr, OfPort);

impl MacTable for Learned {
    fn port_of(&self, _: BridgeId, vlan: u16, mac: MacAddr) -> Option<OfPort> {
        ((vlan, mac) == (self.0, self.1)).then_some(self.2)
    }
}

#[test]
fn normal_sends_to_the_port_that_it_learned() {
    let mut datapath = lab::datapath();
    crate::add_flows(&mut datapath, "lan", "actions=normal");
    let bridge = BridgeId::of("lan");
    let packet = |text| datapath.parse_packet(bridge, text).unwrap();
    let request = packet("in_port=2,dl_src=02:00:00:00:00:02,dl_dst=02:00:00:00:00:04");
    let reply = packet("in_port=4,dl_vlan=5,dl_src=02:00:00:00:00:04,dl_dst=02:00:00:00:00:02");
    let mut translator = Translator::new();
    let flooded = translator.translate(&datapath, bridge, &request);
    assert_eq!(flooded.outputs().count(), 6);
    let seen = flooded.sightings()[0];
    let macs = Learned(seen.vlan, seen.mac, seen.port.number);
    let sent = translator.translate_with(&datapath, Start::Bridge(bridge), &reply, &macs, &mut ());
    assert_eq!(sent.actions_text(&datapath, &reply, 1), "pop_vlan,lan2");
}

#[test]
fn a_tunnel_with_a_fixed_far_end_takes_its_packets_first() {
    let datapath = lab::datapath();
    let receiver = |remote: &str, id| datapath.receiving_tunnel(remote.parse().unwrap(), id);
    assert_eq!(receiver("192.0.2.7", 9), datapath.port_named("fixed"));
    assert_eq!(receiver("192.0.2.7", 8), datapath.port_named("vx"));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn dumps_of_every_version_trace_as_the_switch_does() {
    let switch = Switch::start();
    let mut ports = Datapath::new();
    lab::bridge(&mut ports, "br", 3);
    oracle::wire(&switch, &ports, |_| unreachable!());
    switch.add_flows("br", FIREWALL);
    let versions = ["OpenFlow12", "OpenFlow13", "OpenFlow14", "OpenFlow15"];
    let dump = |version, style| {
        switch.try_run("ovs-ofctl", ["-O", version, style, "dump-flows", "br"], "")
    };
    let styled = |style| [dump("OpenFlow10", style), dump("OpenFlow15", style)];
    let dumps = versions.iter().map(|version| dump(version, "--no-names"));
    let dumps = dumps.chain(["--names", "--no-stats", "--rsort"].into_iter().flat_map(styled));
    for text in dumps.chain([switch.try_appctl("bridge/dump-flows br")]) {
        let mut datapath = ports.clone();
        let bridge = datapath.load_dump("br", &text.unwrap()).unwrap();
        let (ours, _) = Score::default().compare(&switch, &datapath, &Probe::new("br", SSH));
        assert_eq!(ours.outputs().count(), 1);
        let (ours, _) =
            Score::default().compare(&switch, &datapath, &Probe::new("br", "in_port=1,udp"));
        assert_eq!(ours.verdict(), Verdict::Drop(DropReason::Flow(bridge, TableId::new(1))));
    }
}
