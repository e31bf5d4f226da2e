//! The switch's limits on a translation, and ours.

use flowsnap_testkit::Switch;
use flowsnap_xlate::{Datapath, DatapathParts, DropReason, LoadDump, Verdict};

use crate::oracle::{self, Probe, Score};
use crate::{add_flows, lab};

fn bridge(flows: &str) -> Datapath {
    let mut datapath = Datapath::new();
    lab::bridge(&mut datapath, "br", 2);
    add_flows(&mut datapath, "br", flows);
    datapath
}

/// Resubmits to the first table `count` times, one within the other.
fn nested(count: u32) -> String {
    let step = |n| format!("reg0={n} actions=load:{}->reg0,resubmit(,0),note:01\n", n + 1);
    (0..count).map(step).collect::<String>() + &format!("reg0={count} actions=output:2")
}

/// Resubmits 64 times to a table that resubmits 63 times, and then `extra` times more.
fn wide(extra: usize, leaf: &str) -> String {
    let resubmits = |table: u8, count| format!("resubmit(,{table}),").repeat(count);
    format!(
        "actions=output:2,{}{}\ntable=1 actions={}\ntable=2 actions={leaf}",
        resubmits(1, 64),
        resubmits(3, extra),
        resubmits(2, 63)
    )
}

fn forward(tables: u8) -> String {
    let step = |n| format!("table={n} actions=resubmit(,{}),note:01\n", n + 1);
    (0..tables).map(step).collect::<String>() + &format!("table={tables} actions=output:2")
}

fn cases() -> [(String, Verdict); 7] {
    [
        (nested(64), Verdict::Forward),
        (nested(65), Verdict::Drop(DropReason::TooDeep)),
        (forward(253), Verdict::Forward),
        (wide(0, "drop"), Verdict::Forward),
        (wide(1, "drop"), Verdict::Drop(DropReason::TooManyResubmits)),
        (wide(0, "2,2,2"), Verdict::Forward),
        (
            wide(0, "push:reg0,push:reg0,push:reg0,push:reg0"),
            Verdict::Drop(DropReason::StackTooDeep),
        ),
    ]
}

#[test]
fn a_translation_fails_just_past_each_limit() {
    for (index, (flows, verdict)) in cases().into_iter().enumerate() {
        assert_eq!(
            crate::trace(&bridge(&flows), "br", "in_port=1", &[]).verdict(),
            verdict,
            "{index}"
        );
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_limits_are_the_switchs() {
    let switch = Switch::start();
    oracle::wire(&switch, &bridge(""), |_| unreachable!());
    for (flows, _) in cases() {
        let datapath = bridge(&flows);
        oracle::install(&switch, datapath.bridges().next().unwrap(), "");
        Score::default().compare(&switch, &datapath, &Probe::new("br", "in_port=1"));
    }
}

#[test]
fn no_table_overflows_a_threads_stack() {
    let clones = |inner| format!("{}{inner}{},note:01", "clone(".repeat(90), ")".repeat(90));
    let flows = format!("actions={}", clones("resubmit(,0)"));
    let verdict = crate::trace(&bridge(&flows), "br", "in_port=1", &[]).verdict();
    assert_eq!(verdict, Verdict::Drop(DropReason::TooDeep));
}

#[test]
fn groups_that_double_at_every_level_come_to_an_end() {
    let level = |n| format!("group_id={n},type=all,bucket=group:{0},bucket=group:{0}\n", n + 1);
    let mut datapath = bridge("actions=group:0");
    datapath
        .load_group_dump("br", &((0..50).map(level).collect::<String>() + "group_id=50,type=all"))
        .unwrap();
    let verdict = crate::trace(&datapath, "br", "in_port=1", &[]).verdict();
    assert_eq!(verdict, Verdict::Drop(DropReason::TooManyResubmits));
}

#[test]
fn a_trace_of_endless_recirculation_gives_no_verdict() {
    let trace = crate::trace(&bridge("ip actions=ct(table=0)"), "br", "in_port=1,ip", &[]);
    assert_eq!(trace.verdict(), Verdict::Unknown);
    assert_eq!(trace.undecided(), Some("the packet recirculates without end"));
}
