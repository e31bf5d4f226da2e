//! Several bridges in one translation.

use flowsnap_testkit::Switch;
use flowsnap_xlate::{Datapath, DatapathParts, DropReason, Verdict};

use crate::oracle::{self, Probe, Score};
use crate::{add_flows, lab};

const PACKET: &str = "in_port=1,tcp,dl_dst=02:00:00:00:00:01,nw_dst=10.0.0.1,nw_ttl=9,tcp_dst=80";

/// Three bridges, each patched to the next by port 10, which arrives on port 11.
fn bridges(flows: [&str; 3], ring: bool) -> Datapath {
    let mut datapath = Datapath::new();
    for (name, flows) in ["a", "b", "c"].into_iter().zip(flows) {
        lab::bridge(&mut datapath, name, 2);
        add_flows(&mut datapath, name, flows);
    }
    for (from, to) in [("a", "b"), ("b", "c")].into_iter().chain(ring.then_some(("c", "a"))) {
        lab::patch(&mut datapath, [(from, lab::PATCH), (to, lab::PATCH_BACK)]);
    }
    datapath
}

fn chain() -> Datapath {
    bridges(
        [
            "in_port=1 actions=load:1->reg0,mod_vlan_vid:5,output:10,output:2",
            "reg0=0,dl_vlan=5,ip,nw_dst=10.0.0.0/8 actions=pop_vlan,dec_ttl,output:10,exit,output:2",
            "in_port=11,tcp,tp_dst=80 actions=mod_dl_dst:02:00:00:00:00:09,output:1",
        ],
        false,
    )
}

fn ring(actions: &str) -> Datapath {
    bridges([&format!("ip actions={actions}"); 3].map(String::as_str), true)
}

#[test]
fn a_chain_of_three_bridges_gives_one_megaflow() {
    let trace = crate::trace(&chain(), "a", PACKET, &[]);
    let [pass] = trace.passes() else { panic!("{trace:?}") };
    assert_eq!(
        pass.megaflow(),
        "recirc_id=0,eth,tcp,in_port=a1,dl_dst=02:00:00:00:00:01,nw_dst=10.0.0.0/8,nw_ttl=9,nw_frag=no,tp_dst=80"
    );
    assert_eq!(
        pass.actions(),
        "set(eth(dst=02:00:00:00:00:09)),set(ipv4(ttl=8)),c1,\
         set(eth(dst=02:00:00:00:00:01)),set(ipv4(ttl=9)),push_vlan(vid=5,pcp=0),a2"
    );
}

#[test]
fn a_loop_of_patch_ports_ends_at_the_depth_limit() {
    let verdict = crate::trace(&ring("output:10"), "a", PACKET, &[]).verdict();
    assert_eq!(verdict, Verdict::Drop(DropReason::TooDeep));
    assert_eq!(crate::trace(&ring("output:2,output:10"), "a", PACKET, &[]).outputs().count(), 65);
}

#[test]
fn a_patch_port_needs_a_peer_that_names_it() {
    let mut datapath = chain();
    let near = datapath.port_named("bp10").unwrap();
    datapath.remove_port(datapath.port_named("cp11").unwrap());
    let trace =
        crate::trace(&datapath, "b", "in_port=1,dl_vlan=5,ip,nw_dst=10.0.0.1,nw_ttl=9", &[]);
    assert_eq!(trace.verdict(), Verdict::Drop(DropReason::NoPeer(near)));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn chains_and_loops_end_as_they_do_in_the_switch() {
    let switch = Switch::start();
    oracle::wire(&switch, &ring("drop"), |_| unreachable!());
    let loops = [
        "output:10",
        "output:2,output:10",
        "output:10,output:2",
        "dec_ttl,output:10",
        "output:10,output:10,output:1",
    ];
    let mut score = Score::default();
    for datapath in loops.map(ring).into_iter().chain([chain()]) {
        datapath.bridges().for_each(|bridge| oracle::install(&switch, bridge, ""));
        score.compare(&switch, &datapath, &Probe::new("a", PACKET));
    }
    assert_eq!((score.passes, score.equal_megaflows), (6, 6));
}
