//! How flowsnap's own CPU time and peak memory grow when a workload is ten times as large.
//!
//! Each measurement has a process of its own, so that it inherits no memory from the one before.

use std::env;
use std::process::Command;

use super::{Options, address_set, backlog, default_group, port_burst, revalidation};
use crate::command::output;
use crate::figure::{Figure, grouped};
use crate::measure::Cost;
use crate::report::{Goal, Report};

const FACTOR: usize = 10;
const MOST_GROWTH: f64 = 12.0;

struct Workload {
    name: &'static str,
    size: usize,
    unit: &'static str,
    own_cost: fn(usize) -> Cost,
    /// The switch is so slow with the larger size that it runs only once.
    is_slow: bool,
}

const WORKLOADS: [Workload; 5] = [
    Workload {
        name: "address-set",
        size: 10_000,
        unit: "addresses",
        own_cost: address_set::own_cost,
        is_slow: false,
    },
    Workload {
        name: "default-group",
        size: 1000,
        unit: "ports",
        own_cost: default_group::own_cost,
        is_slow: true,
    },
    Workload {
        name: "revalidation",
        size: 20,
        unit: "ports",
        own_cost: revalidation::own_cost,
        is_slow: false,
    },
    Workload {
        name: "port-burst",
        size: 500,
        unit: "guests",
        own_cost: port_burst::own_cost,
        is_slow: true,
    },
    Workload {
        name: "backlog",
        size: 300_000,
        unit: "addresses",
        own_cost: backlog::own_cost,
        is_slow: true,
    },
];

pub(super) fn run(options: Options) -> Report {
    assert!(options.size.is_none(), "`scaling` takes no --size: its workloads have their own");
    let mut report = Report::default();
    for Workload { name, size, unit, is_slow, .. } in WORKLOADS {
        let measure = |size, runs| Cost::median((0..runs).map(|_| in_a_process(name, size)));
        let small = measure(size, options.runs);
        let large = measure(FACTOR * size, if is_slow { 1 } else { options.runs });
        let figures = |cost: Cost| [cost.cpu_time.into(), Figure::Memory(cost.peak_memory)];
        let pairs = figures(large).into_iter().zip(figures(small));
        for (what, (large, small)) in ["CPU time", "memory"].into_iter().zip(pairs) {
            let row =
                report.row(format!("{name}, {} {unit}: {what}", grouped(FACTOR * size)), large);
            row.beside(&format!("for {}", grouped(size)), small).goal(Goal::Within(MOST_GROWTH));
        }
    }
    report
}

fn in_a_process(workload: &str, size: usize) -> Cost {
    let mut command = Command::new(env::current_exe().expect("this program's path"));
    command.args(["--own-cost", workload, "--size", &size.to_string()]);
    Cost::parse(&output(&mut command)).expect("a cost")
}

/// Runs flowsnap's side of one workload in this process. `None` if there is no such workload.
pub fn own_cost(name: &str, size: Option<usize>) -> Option<Cost> {
    let workload = WORKLOADS.iter().find(|workload| workload.name == name)?;
    Some((workload.own_cost)(size.unwrap_or(workload.size)))
}
