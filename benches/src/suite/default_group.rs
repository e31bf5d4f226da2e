//! Many ports in one group that admits its own members.
//!
//! Both sides start with the interfaces plugged and the group's rules in place. The time runs from
//! handing over the ports until all have their flows; for flowsnap it is the whole `apply` process.

use std::time::Duration;

use flowsnap_testkit::workload::DefaultGroup;
use flowsnap_testkit::{Ovn, Switch};

use super::Options;
use crate::command::apply;
use crate::measure::{median, timed};
use crate::report::{Goal, Report};

/// One run of one side.
struct Install {
    time: Duration,
    flows: usize,
    one_more: Duration,
}

pub(super) fn run(options: Options) -> Report {
    let ports = options.size.unwrap_or(120).try_into().expect("fewer than 65,536 ports");
    let workload = DefaultGroup { ports };
    let (mut ours, mut ovn, mut flow_mods) = (Vec::new(), Vec::new(), 0);
    for _ in 0..options.runs {
        let (install, one_more) = on_flowsnap(workload);
        ours.push(install);
        flow_mods = flow_mods.max(one_more);
        ovn.push(on_ovn(workload));
    }
    let time = |runs: &[Install]| median(runs.iter().map(|run| run.time));
    let one_more = |runs: &[Install]| median(runs.iter().map(|run| run.one_more));

    let mut report = Report::default();
    report.row(format!("Install {ports} ports"), time(&ours)).beside("OVN", time(&ovn));
    let flows = report.row("Flows", ours[0].flows).beside("OVN", ovn[0].flows);
    if ports == 120 {
        flows.goal(Goal::Bound(2000.into()));
    }
    report.row("One more port, by a whole `apply`", one_more(&ours)).beside("OVN", one_more(&ovn));
    report.row("Flow-mods for one more port", flow_mods).goal(Goal::Bound(24.into()));
    report
}

fn grown(workload: DefaultGroup) -> DefaultGroup {
    DefaultGroup { ports: workload.ports + 1 }
}

/// Also gives the flow-mods that one more port took.
fn on_flowsnap(workload: DefaultGroup) -> (Install, usize) {
    let switch = Switch::start();
    apply(&switch, &DefaultGroup { ports: 0 }.toml());
    switch.plug("br-int", grown(workload).interfaces());

    let time = apply(&switch, &workload.toml()).time;
    let flows = switch.flow_count("br-int");
    let one_more = apply(&switch, &grown(workload).toml());
    (Install { time, flows, one_more: one_more.time }, one_more.count("flow_mods"))
}

fn on_ovn(workload: DefaultGroup) -> Install {
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    ovn.plug(grown(workload).interfaces());
    DefaultGroup::prepare_ovn(&ovn);

    let time = timed(|| workload.install_on_ovn(&ovn));
    ovn.nbctl("--wait=hv sync");
    let flows = switch.flow_count("br-int");
    let last = grown(workload).ports;
    Install { time, flows, one_more: timed(|| DefaultGroup::add_to_ovn(&ovn, last..=last)) }
}
