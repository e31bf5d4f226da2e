//! One large address set that ten ports' rules share.
//!
//! flowsnap's time is the whole `apply` process on an empty switch, bridge and ports included. OVN's
//! is only that of adding the ten rules: its daemons run, and it has the ports and the set already.

use std::time::Duration;

use flowsnap_testkit::workload::{self, AddressSet};
use flowsnap_testkit::{Ovn, Switch};

use super::Options;
use crate::command::apply;
use crate::figure::Figure;
use crate::floor::Bundle;
use crate::measure::{Cost, median, timed};
use crate::peer::{patiently, with_share};
use crate::report::{Goal, Report};

/// One run of one side.
struct Install {
    time: Duration,
    /// The switch's CPU time meanwhile.
    share: Duration,
    peak_memory: u64,
    flows: usize,
}

pub(super) fn run(options: Options) -> Report {
    let workload = AddressSet { addresses: options.size.unwrap_or(10_000) };
    let (mut ours, mut ovn, mut floor) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.runs.max(5) {
        let (install, flows) = on_flowsnap(workload);
        ours.push(install);
        floor.push(ready_made(&flows));
        ovn.push(patiently(|| on_ovn(workload)));
    }
    let time = |runs: &[Install]| median(runs.iter().map(|run| run.time));
    let memory = |runs: &[Install]| Figure::Memory(median(runs.iter().map(|run| run.peak_memory)));
    let (one_address, one_rule) = further_flow_mods(workload);

    let mut report = Report::default();
    report.row("Install", time(&ours)).beside("OVN", time(&ovn)).goal(Goal::Beat(35.0));
    let install = report.row("Install", time(&ours));
    install.beside("ovs-vsctl and ovs-ofctl", median(floor)).goal(Goal::Beat(1.0));
    let share = |runs: &[Install]| median(runs.iter().map(|run| run.share));
    report.row("The switch's CPU time meanwhile", share(&ours)).beside("OVN", share(&ovn));
    report.row("Peak memory", memory(&ours)).beside("OVN", memory(&ovn)).goal(Goal::Beat(10.0));
    let budget = Goal::Bound((workload.addresses + 500).into());
    report.row("Flows", ours[0].flows).beside("OVN", ovn[0].flows).goal(budget);
    report.row("Flow-mods for one more address", one_address).goal(Goal::Bound(1.into()));
    report.row("Flow-mods for one more rule", one_rule).goal(Goal::Bound(20.into()));
    report
}

/// What the whole `apply` costs flowsnap.
pub(super) fn own_cost(addresses: usize) -> Cost {
    let applied = apply(&Switch::start(), &AddressSet { addresses }.toml());
    assert!(applied.count("flow_mods") > addresses);
    applied.cost
}

/// Also gives the flows that the switch ends with.
fn on_flowsnap(workload: AddressSet) -> (Install, Vec<String>) {
    let switch = Switch::start();
    let (Cost { time, peak_memory, .. }, share) =
        with_share(&switch, || apply(&switch, &workload.toml()).cost);
    let flows = switch.dump_flows("br-int");
    (Install { time, share, peak_memory, flows: flows.len() }, flows)
}

fn on_ovn(workload: AddressSet) -> Install {
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    workload.prepare_ovn(&ovn);
    let (time, share) = with_share(&switch, || timed(|| workload.install_on_ovn(&ovn)));
    Install { time, share, peak_memory: ovn.peak_memory(), flows: switch.flow_count("br-int") }
}

/// The floor: OVS's own tools, given the bridge and ports in one transaction and the flows as text.
fn ready_made(flows: &[String]) -> Duration {
    let switch = Switch::start();
    let ports =
        (1..=AddressSet::PORTS).map(|port| format!(" -- add-port br-int {}", workload::name(port)));
    let bridge =
        format!("add-br br-int -- set-fail-mode br-int secure{}", ports.collect::<String>());
    let bundle = Bundle::of(&switch, flows);
    timed(|| {
        switch.vsctl(bridge);
        bundle.install();
    })
}

/// What one more address costs, and then one more rule.
fn further_flow_mods(workload: AddressSet) -> (usize, usize) {
    let switch = Switch::start();
    apply(&switch, &workload.toml());
    let grown = AddressSet { addresses: workload.addresses + 1 }.toml();
    let one_address = apply(&switch, &grown).count("flow_mods");
    let one_rule = apply(&switch, &(grown + &AddressSet::rule(1, 443))).count("flow_mods");
    (one_address, one_rule)
}
