//! How flowsnap's own CPU time and peak memory grow when a workload is ten times as large.
//!
//! Each measurement has a process of its own, so that it inherits no memory from the one before.

use std::time::{Duration, Instant};

use super::{Options, address_set, backlog, default_group, port_burst, revalidation};
use crate::command::{output, sibling};
use crate::figure::{Figure, grouped};
use crate::measure::Cost;
use crate::report::{Goal, Report};

const FACTOR: usize = 10;
const MOST_GROWTH: f64 = 12.0;

/// A name, the smaller size, what that counts, and flowsnap's side of the workload.
type Workload = (&'static str, usize, &'static str, fn(usize) -> Cost);

// The switch's own time grows with the square of its ports, and 5,000 take it minutes. So workloads
// of ports are smaller there, and have their full size on the embedded switch. `backlog` is
// halved, so that ten times as much is within the default limit on flows.
const WORKLOADS: [Workload; 7] = [
    ("address-set", 10_000, "addresses", address_set::own_cost),
    ("default-group", 200, "ports", default_group::own_cost),
    ("default-group, embedded", 1000, "ports", default_group::embedded_cost),
    ("revalidation", 2000, "cached flows", revalidation::own_cost),
    ("port-burst", 150, "guests", port_burst::own_cost),
    ("port-burst, embedded", 500, "guests", port_burst::embedded_cost),
    ("backlog", 150_000, "addresses", backlog::own_cost),
];

/// A workload is not run again once it has taken this long.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn run(options: Options) -> Report {
    assert!(options.size.is_none(), "`scaling` takes no --size: its workloads have their own");
    let mut report = Report::default();
    for (name, size, unit, _) in WORKLOADS {
        let start = Instant::now();
        let turns = (0..options.runs.max(5)).take_while(|_| start.elapsed() < PATIENCE);
        let runs =
            Vec::from_iter(turns.map(|_| [1, FACTOR].map(|by| in_a_process(name, by * size))));
        let [small, large] = [0, 1].map(|side| Cost::median(runs.iter().map(|run| run[side])));
        let figures = |cost: Cost| [cost.cpu_time.into(), Figure::Memory(cost.peak_memory)];
        let pairs = figures(large).into_iter().zip(figures(small));
        for (what, (large, small)) in ["CPU time", "memory"].into_iter().zip(pairs) {
            let row =
                report.row(format!("{name}: {what} for {} {unit}", grouped(FACTOR * size)), large);
            row.grown_from(&format!("for {}", grouped(size)), small)
                .goal(Goal::Within(MOST_GROWTH));
        }
    }
    report
}

fn in_a_process(workload: &str, size: usize) -> Cost {
    let mut command = sibling("flowsnap-benches");
    command.args(["--own-cost", workload, "--size", &size.to_string()]);
    Cost::parse(&output(&mut command)).expect("a cost")
}

/// Runs flowsnap's side of one workload in this process. `None` if there is no such workload.
pub fn own_cost(name: &str, size: Option<usize>) -> Option<Cost> {
    let (_, usual, _, measure) = WORKLOADS.into_iter().find(|workload| workload.0 == name)?;
    Some(measure(size.unwrap_or(usual)))
}
