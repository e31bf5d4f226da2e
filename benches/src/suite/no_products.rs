//! Two configurations whose cost could be the product of their parts, through `flowsnap apply`.

use std::fs;

use flowsnap_testkit::workload::{Claims, Remotes, SharedRules};

use super::Options;
use crate::command::{Finished, flowsnap, metered};
use crate::figure::{Figure, grouped};
use crate::measure::Cost;
use crate::report::{Goal, Report};

pub(super) fn run(options: Options) -> Report {
    let mut report = Report::default();
    let ports = options.size.map_or(1000, |size| size.try_into().expect("fewer than 65,536 ports"));
    for (what, groups, remotes, ranked) in [
        ("an address each", 1, Remotes::Prefixes, false),
        ("all the ports", 1, Remotes::Everyone, false),
        ("a group and a priority each", 1, Remotes::Groups, true),
        ("a set and a priority each", 1, Remotes::Sets, true),
        ("the same, in ten groups", 10, Remotes::Sets, true),
    ] {
        let flows =
            apply(&SharedRules { ports, groups, remotes, ranked }.toml(), &[]).count("flows");
        let row = report.row(format!("Flows for {} rules: {what}", grouped(ports.into())), flows);
        row.goal(Goal::Bound((20 * usize::from(ports)).into()));
    }

    let toml = Claims { claims: 400, ports: 4000, hosts: 200 }.toml();
    let cost = Cost::median((0..options.runs).map(|_| {
        let applied = apply(&toml, &["--host", "h0"]);
        assert_eq!(applied.count("claims"), 400);
        applied.cost
    }));
    report.row("Time for 400 claims", cost.time).goal(Goal::Bound(Figure::Time(2.0)));
    let memory = report.row("Peak memory for them", Figure::Memory(cost.peak_memory));
    memory.goal(Goal::Bound(Figure::Memory(150 << 20)));
    report
}

/// Applies a configuration to the embedded switch.
fn apply(toml: &str, arguments: &[&str]) -> Finished {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let file = folder.path().join("flowsnap.toml");
    fs::write(&file, toml).expect("room for the configuration");
    metered(flowsnap().arg("apply").arg(file).args(arguments))
}
