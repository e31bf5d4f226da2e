//! Cached frames through the embedded switch, beside the first release and beside Open vSwitch's
//! userspace datapath.

use std::time::{Duration, Instant};

use flowsnap::Program;
use flowsnap_probe::traffic::{self, Datagram};
use flowsnap_testkit::Switch;

use super::Options;
use crate::figure::Figure::{self, Rate, Share, Time};
use crate::fleet;
use crate::measure::median;
use crate::probe::{FIRST_RELEASE, beside_first_release};
use crate::report::{Goal, Report};

/// A dummy port's queue holds 100 frames.
const FRAMES_AT_ONCE: usize = 50;
const ROUNDS: usize = 40;

pub(super) fn run(options: Options) -> Report {
    let (guests, runs) = (options.size.unwrap_or(10_000), options.runs.max(5));
    let [ours, first] = beside_first_release("frames", guests, runs);
    let mut report = Report::default();
    let mut both = |what, name, figure: fn(f64) -> Figure, goal| {
        let row = report.row(what, figure(ours.get(name)));
        row.beside(FIRST_RELEASE, figure(first.get(name))).goal(goal);
    };
    both("A frame of an answered connection", "frame", Time, Goal::Beat(6.0));
    both("A frame of an unanswered one", "unanswered", Time, Goal::Beat(6.0));
    both("Hits under churn", "hits_under_churn", Share, Goal::Bound(Share(0.99)));
    for (what, name, (peer, base), goal) in [
        ("Frames under churn", "rate_under_churn", ("at rest", "rate"), Goal::Within(1.0 / 0.85)),
        ("Frames on two threads", "rate_of_two", ("on one", "rate_of_one"), Goal::Beat(1.8)),
    ] {
        report.row(what, Rate(ours.get(name))).beside(peer, Rate(ours.get(base))).goal(goal);
        report.row(what, Rate(ours.get(name))).beside(FIRST_RELEASE, Rate(first.get(name)));
    }
    let program = flowsnap::compile(&fleet::config(guests), None).expect("a valid fleet");
    let peers = [
        ("Open vSwitch", on_open_vswitch(&program, runs).into()),
        (FIRST_RELEASE, Time(first.get("between_two"))),
    ];
    for (peer, time) in peers {
        report.row("A frame between two guests", Time(ours.get("between_two"))).beside(peer, time);
    }
    report
}

/// What a frame costs a poll-mode thread with the program's flows, less what it costs with none.
fn on_open_vswitch(program: &Program, runs: u8) -> Duration {
    let (switch, connections) = (Switch::start(), traffic::between_two());
    let Datagram { from, to, .. } = &connections[0].request;
    switch.vsctl("set open . other_config:pmd-perf-metrics=true");
    switch.add_bridge("br-int");
    for name in [from, to] {
        let number = program.datapath().port_named(name).expect("the guest has a port").number;
        switch.vsctl(format!(
            "add-port br-int {name} -- set interface {name} type=dummy-pmd ofport_request={number}"
        ));
    }
    let requests = Vec::from_iter(connections.iter().map(|it| &it.request));
    let dropped = median((0..runs).map(|_| time_of_a_frame(&switch, &requests).0));

    let flows = program.tables().values().flat_map(|table| table.iter());
    switch.add_flows("br-int", &flows.map(|flow| format!("{flow}\n")).collect::<String>());
    switch.ofctl("set-frags br-int nx-match");
    switch.appctl("revalidator/purge");
    for datagrams in [&requests, &Vec::from_iter(connections.iter().map(|it| &it.reply))] {
        time_of_a_frame(&switch, datagrams);
    }
    let forwarded = median((0..runs).map(|_| {
        let (time, passes) = time_of_a_frame(&switch, &requests);
        assert_eq!(passes.round(), 3.0, "the connections are answered, and their frames delivered");
        time
    }));
    forwarded.saturating_sub(dropped)
}

fn receive(switch: &Switch, datagrams: &[&Datagram]) {
    let hex = |it: &&Datagram| it.frame.iter().map(|byte| format!("{byte:02x}")).collect();
    let command = ["netdev-dummy/receive".to_owned(), datagrams[0].from.clone()];
    switch.appctl(Vec::from_iter(command.into_iter().chain(datagrams.iter().map(hex))));
}

/// The median time of the poll-mode thread for a frame, and the passes of each.
fn time_of_a_frame(switch: &Switch, datagrams: &[&Datagram]) -> (Duration, f64) {
    let round = || datagrams.chunks(FRAMES_AT_ONCE).for_each(|some| receive(switch, some));
    round();
    switch.appctl("dpif-netdev/pmd-stats-clear");
    let start = Instant::now();
    (0..ROUNDS).for_each(|_| round());
    let (stats, time) = (switch.appctl("dpif-netdev/pmd-perf-show"), start.elapsed());
    let after = |label| number_after(&stats, label);
    let share = median_cycles(&stats) / after("Used TSC cycles:");
    (time.mul_f64(share), after("Datapath passes:") / after("Rx packets:"))
}

/// The middle of the histogram of cycles for a frame. Their mean is several times as much, since
/// the thread also waits for the dummy port's lock while frames are being put in.
fn median_cycles(stats: &str) -> f64 {
    let rows = stats.lines().skip_while(|line| !line.contains("cycles/it")).skip(1);
    let bins = rows.map_while(|row| {
        let mut numbers = row.split_whitespace().skip(4).map(|word| word.parse::<f64>().ok());
        Some((numbers.next()??, numbers.next()??))
    });
    // A dummy port hands over one frame in each iteration.
    let (mut rank, mut lower) = (number_after(stats, "busy iterations:") / 2.0, 0.0);
    for (upper, count) in bins {
        if rank < count {
            return lower + (upper - lower) * rank / count;
        }
        (rank, lower) = (rank - count, upper);
    }
    panic!("most frames are beyond the histogram in {stats}")
}

/// A figure of the poll-mode thread, which is listed first.
fn number_after(stats: &str, label: &str) -> f64 {
    let rest = stats.split_once(label).map(|(_, rest)| rest);
    let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no `{label}` in {stats}"))
}
