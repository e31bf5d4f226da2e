//! What a change costs on the embedded switch: alone, in a burst, and in memory over a million.
//!
//! A translator exists throughout, so each program's classifiers are built too.

use std::fs;
use std::process::Command;
use std::time::Duration;

use flowsnap::flow::Flow;
use flowsnap::{FlowSet, Flowsnap, Transaction};
use flowsnap_engine::block_on;

use super::Options;
use crate::command::{Finished, flowsnap, metered};
use crate::figure::{Figure, grouped};
use crate::fleet;
use crate::library::{read, start_embedded};
use crate::measure::{median, timed};
use crate::probe::{FIRST_RELEASE, beside_first_release};
use crate::report::{Goal, Report};

const FEW: usize = 300;
const MANY_FLOWS: usize = 100_000;
const LONE_CHANGES: usize = 1000;
const BURST_PORTS: usize = 10_000;

pub(super) fn run(options: Options) -> Report {
    let mut report = Report::default();
    let many = options.size.unwrap_or(30_000);
    let runs = || 0..options.runs;

    let [ours, first] = beside_first_release("changes", BURST_PORTS, options.runs.max(5));
    let rows = [
        ("CPU time for one port added or removed", "lone", 3.0),
        ("The same, in a burst in which nothing cancels", "burst", 2.0),
    ];
    for (what, figure, goal) in rows {
        let row = report.row(what, Figure::Time(ours.get(figure)));
        row.beside(FIRST_RELEASE, Figure::Time(first.get(figure))).goal(Goal::Beat(goal));
    }

    let hosts = [many, FEW].map(|guests| (start_embedded(fleet::config(guests)), guests));
    let times: Vec<_> =
        runs().map(|_| hosts.each_ref().map(|(host, guests)| lone_change(host, *guests))).collect();
    drop(hosts);
    let [beside_many, beside_few] = [0, 1].map(|side| median(times.iter().map(|run| run[side])));
    report
        .row(format!("One port's change beside {} ports", grouped(many)), beside_many)
        .grown_from(&format!("beside {FEW}"), beside_few)
        .goal(Goal::Within(3.0));

    report
        .row(format!("One flow's change in a set of {}", grouped(MANY_FLOWS)), edit(MANY_FLOWS))
        .grown_from(&format!("of {FEW}"), edit(FEW))
        .goal(Goal::Within(3.0));

    let bursts: Vec<_> = (0..options.runs.max(7)).map(|_| burst()).collect();
    let rate = |stage: usize| {
        Figure::Rate(
            2.0 * BURST_PORTS as f64 / median(bursts.iter().map(|run| run[stage])).as_secs_f64(),
        )
    };
    let goal = Goal::Bound(Figure::Rate(50_000.0));
    report.row("A burst of random changes, until installed", random_burst(options)).goal(goal);
    report.row("A burst in which nothing cancels, until visible", rate(0)).goal(goal);
    report.row("The same, until installed", rate(1)).goal(goal);

    let whole = median(runs().map(|_| script_of_arrivals_and_departures()));
    let goal = Goal::Bound(Duration::from_secs(2).into());
    report.row("10,000 ports added and removed, by a whole `churn`", whole).goal(goal);

    report
        .row("Peak memory over 1,000,000 random changes", peak_memory(1_000_000))
        .grown_from("over 200,000", peak_memory(200_000))
        .goal(Goal::Within(1.2));
    report
}

fn install(switch: &Flowsnap, change: Transaction) {
    let version = switch.submit(change).wait().expect("a valid change");
    block_on(switch.installed(version)).expect("the embedded switch runs");
}

/// The median time from submitting a departure or an arrival until its program is published.
fn lone_change(switch: &Flowsnap, guests: usize) -> Duration {
    // A stride that is prime spreads the guests over all networks.
    let chosen = (0..LONE_CHANGES / 2).map(|turn| turn * 7919 % guests);
    let changes = chosen.flat_map(|guest| [fleet::departure(guest), fleet::arrival(guest)]);
    median(changes.map(|change| timed(|| install(switch, change))))
}

/// The median time from submitting other actions for one flow of a set until they are installed.
fn edit(flows: usize) -> Duration {
    let flow = |number: usize, table: usize| -> Flow {
        format!("reg0={number},actions=resubmit(,{table})").parse().expect("a flow")
    };
    let mut config = read("bridges.br0.mode = 'flows'");
    config.put("set", FlowSet::new("br0", (0..flows).map(|number| flow(number, 1))));
    let switch = start_embedded(config);
    median((0..LONE_CHANGES).map(|turn| {
        let mut change = Transaction::new();
        change.put_flows("set", [flow(turn * 7919 % flows, 2 + turn / FEW)]);
        timed(|| install(&switch, change))
    }))
}

/// The times until every port has come and gone in the snapshot, and on the switch. All are
/// installed before the first leaves, so no departure cancels an arrival.
fn burst() -> [Duration; 2] {
    let switch = start_embedded(fleet::tenants(BURST_PORTS));
    let mut totals = [Duration::ZERO; 2];
    for (change, left) in [(fleet::arrival as fn(_) -> _, BURST_PORTS), (fleet::departure, 0)] {
        let visible = timed(|| {
            let answers: Vec<_> =
                (0..BURST_PORTS).map(|guest| switch.submit(change(guest))).collect();
            answers.into_iter().for_each(|answer| _ = answer.wait().expect("a valid change"));
        });
        let version = switch.snapshot().version();
        let installed =
            timed(|| block_on(switch.installed(version)).expect("the embedded switch runs"));
        assert_eq!(switch.program().snapshot().ports().len(), left);
        totals = [totals[0] + visible, totals[1] + visible + installed];
    }
    totals
}

/// The whole process, with its translator thread and its measurements at rest.
fn script_of_arrivals_and_departures() -> Duration {
    let arrival = |guest| {
        let (name, tenant, mac) = (fleet::name(guest), fleet::tenant(guest), fleet::mac(guest));
        let ips = format!("{},{}", fleet::ipv4(guest), fleet::ipv6(guest));
        format!("add-port br-int {name} network={tenant} mac={mac} ips={ips} groups={tenant}\n")
    };
    let departure = |guest| format!("del-port {}\n", fleet::name(guest));
    let lines = (0..BURST_PORTS)
        .map(arrival)
        .chain(["wait\n".into()])
        .chain((0..BURST_PORTS).map(departure));

    let dir = tempfile::tempdir().expect("a temporary directory");
    let (config, script) = (dir.path().join("tenants.toml"), dir.path().join("guests.churn"));
    fs::write(&config, fleet::tenants(BURST_PORTS).to_toml()).expect("room for the configuration");
    fs::write(&script, lines.collect::<String>()).expect("room for the script");
    let mut command = flowsnap();
    command.arg("churn").arg(config).arg("--script").arg(script);
    churn(&command, 2 * BURST_PORTS).cost.time
}

/// With no translator thread, so that the writer and the compiler have a core each.
fn random_burst(options: Options) -> Figure {
    const CHANGES: usize = 200_000;
    let seconds = || random(CHANGES, 0).summary["seconds"].as_f64().expect("a time");
    let times = (0..options.runs).map(|_| Duration::from_secs_f64(seconds()));
    Figure::Rate(CHANGES as f64 / median(times).as_secs_f64())
}

fn peak_memory(changes: usize) -> Figure {
    Figure::Memory(random(changes, 1).cost.peak_memory)
}

fn random(changes: usize, threads: u8) -> Finished {
    let mut command = flowsnap();
    command.args(["churn", &format!("--random={changes}"), &format!("--threads={threads}")]);
    churn(&command, changes)
}

/// Runs the command, and checks that all its transactions took effect.
fn churn(command: &Command, transactions: usize) -> Finished {
    let churned = metered(command);
    assert_eq!([churned.count("transactions"), churned.count("refused")], [transactions, 0]);
    churned
}
