//! Many ports in one group that admits its own members.
//!
//! Both sides start with the interfaces plugged and the group's rules in place. The time runs from
//! handing over the ports until all have their flows; for flowsnap it is the whole `apply` process.

use std::time::Duration;

use flowsnap_testkit::workload::{DefaultGroup, port_table};
use flowsnap_testkit::{Ovn, Switch};

use super::Options;
use crate::command::apply;
use crate::figure::grouped;
use crate::fleet::NETWORK_SIZE;
use crate::library::{read, start_embedded};
use crate::measure::{Cost, median, timed};
use crate::peer::{patiently, with_share};
use crate::report::{Goal, Report};

/// One run of one side.
struct Install {
    time: Duration,
    /// The switch's CPU time meanwhile.
    share: Duration,
    flows: usize,
    one_more: Duration,
}

pub(super) fn run(options: Options) -> Report {
    let mut report = Report::default();
    for ports in options.size.map_or(vec![120, 1000], |ports| vec![ports]) {
        compare(workload(ports), options, &mut report);
    }
    report
}

fn workload(ports: usize) -> DefaultGroup {
    DefaultGroup { ports: ports.try_into().expect("fewer than 65,536 ports") }
}

fn compare(workload: DefaultGroup, options: Options, report: &mut Report) {
    let (mut ours, mut ovn, mut flow_mods) = (Vec::new(), Vec::new(), 0);
    for _ in 0..options.runs.max(5) {
        let (install, one_more) = on_flowsnap(workload);
        ours.push(install);
        flow_mods = flow_mods.max(one_more);
        ovn.push(patiently(|| on_ovn(workload)));
    }
    let time = |runs: &[Install]| median(runs.iter().map(|run| run.time));
    let one_more = |runs: &[Install]| median(runs.iter().map(|run| run.one_more));

    let ports = grouped(workload.ports.into());
    let install =
        report.row(format!("Install {ports} ports"), time(&ours)).beside("OVN", time(&ovn));
    if workload.ports == 1000 {
        install.goal(Goal::Beat(25.0));
    }
    let share = |runs: &[Install]| median(runs.iter().map(|run| run.share));
    report.row("The switch's CPU time meanwhile", share(&ours)).beside("OVN", share(&ovn));
    let flows = report.row(format!("Flows for {ports} ports"), ours[0].flows);
    flows.beside("OVN", ovn[0].flows).goal(Goal::Bound((15 * usize::from(workload.ports)).into()));
    report.row("One more port, by a whole `apply`", one_more(&ours)).beside("OVN", one_more(&ovn));
    report.row("Its flow-mods", flow_mods).goal(Goal::Bound(24.into()));
}

/// What the whole `apply` costs flowsnap.
pub(super) fn own_cost(ports: usize) -> Cost {
    let applied = apply(&plugged(workload(ports)), &workload(ports).toml());
    assert!(applied.count("flow_mods") > 8 * ports, "every port has its flows");
    applied.cost
}

/// What it costs this process to read the workload and run it on the embedded switch. One network
/// cannot flood to 10,000 ports, so the group spans several.
pub(super) fn embedded_cost(ports: usize) -> Cost {
    let mut toml = DefaultGroup { ports: 0 }.toml();
    for port in 1..=workload(ports).ports {
        let place = usize::from(port - 1);
        let network = format!("net{}", place / NETWORK_SIZE);
        if place.is_multiple_of(NETWORK_SIZE) {
            toml += &format!("\n[networks.{network}]\n");
        }
        toml += &port_table(port, &network, "default");
    }
    let mut switch = None;
    let cost = Cost::of(|| switch = Some(start_embedded(read(&toml))));
    assert!(switch.is_some_and(|switch| switch.program().flow_count() > 8 * ports));
    cost
}

/// A switch with the group's rules, and with the workload's interfaces but not its ports.
fn plugged(workload: DefaultGroup) -> Switch {
    let switch = Switch::start();
    apply(&switch, &DefaultGroup { ports: 0 }.toml());
    switch.plug("br-int", workload.interfaces());
    switch
}

fn grown(workload: DefaultGroup) -> DefaultGroup {
    DefaultGroup { ports: workload.ports + 1 }
}

/// Also gives the flow-mods that one more port took.
fn on_flowsnap(workload: DefaultGroup) -> (Install, usize) {
    let switch = plugged(grown(workload));
    let (time, share) = with_share(&switch, || apply(&switch, &workload.toml()).cost.time);
    let flows = switch.flow_count("br-int");
    let one_more = apply(&switch, &grown(workload).toml());
    (Install { time, share, flows, one_more: one_more.cost.time }, one_more.count("flow_mods"))
}

fn on_ovn(workload: DefaultGroup) -> Install {
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    ovn.plug(grown(workload).interfaces());
    DefaultGroup::prepare_ovn(&ovn);

    let (time, share) = with_share(&switch, || timed(|| workload.install_on_ovn(&ovn)));
    ovn.nbctl("--wait=hv sync");
    let flows = switch.flow_count("br-int");
    let last = grown(workload).ports;
    Install { time, share, flows, one_more: timed(|| DefaultGroup::add_to_ovn(&ovn, last..=last)) }
}
