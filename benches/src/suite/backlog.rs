//! A very large bundle, and a thousand changes that arrive while it is in flight.
//!
//! flowsnap's time includes validating and compiling the addresses. `ovs-ofctl` gets the final flows
//! ready-made, in one bundle.

use std::net::IpAddr;
use std::time::Duration;

use flowsnap::ovs::Counters;
use flowsnap::{Flowsnap, Group, Prefix, Protocol, Rule, Transaction};
use flowsnap_testkit::workload::{AddressSet, scattered};
use flowsnap_testkit::{Switch, wait_until};

use super::Options;
use crate::floor::Bundle;
use crate::library::{await_installed, start};
use crate::measure::{Cost, median, timed};
use crate::report::{Goal, Report};

const LATE_CHANGES: usize = 1000;

struct Run {
    time: Duration,
    /// Diffs and encodings beyond the one of each that a bundle needs.
    wasted_work: usize,
    further_bundles: usize,
    flows: Vec<String>,
}

pub(super) fn run(options: Options) -> Report {
    let (mut ours, mut floor) = (Vec::new(), Vec::new());
    for _ in 0..options.runs {
        let run = on_flowsnap(options.size.unwrap_or(300_000));
        floor.push(ready_made(&run.flows));
        ours.push(run);
    }
    let most = |figure: fn(&Run) -> usize| ours.iter().map(figure).max().unwrap_or_default();

    let mut report = Report::default();
    let row = report.row("Install", median(ours.iter().map(|run| run.time)));
    row.beside("ovs-ofctl --bundle", median(floor)).goal(Goal::Within(1.2));
    report.row("Flows", most(|run| run.flows.len()));
    report
        .row("Diffs and encodings beyond one each a bundle", most(|run| run.wasted_work))
        .goal(Goal::Bound(0.into()));
    report.row("Further bundles", most(|run| run.further_bundles)).goal(Goal::Bound(1.into()));
    report
}

/// What the large change and the late ones cost this process.
pub(super) fn own_cost(addresses: usize) -> Cost {
    let switch = Switch::start();
    load(&start(&switch, &AddressSet { addresses: 0 }.toml()), addresses)
}

fn load(flowsnap: &Flowsnap, size: usize) -> Cost {
    let mut addresses = scattered().map(|address| Prefix::from(IpAddr::from(address)));
    let mut large = Transaction::new();
    large.add_addresses("big", addresses.by_ref().take(size));
    let encodes = || flowsnap.stats().ovs.encodes;
    let idle = encodes();
    Cost::of(|| {
        flowsnap.submit(large).wait().expect("a valid change");
        wait_until("the bundle to be on its way", || encodes() > idle);
        for (index, address) in addresses.take(LATE_CHANGES).enumerate() {
            flowsnap.submit(late_change(flowsnap, index, address)).wait().expect("a valid change");
        }
        await_installed(flowsnap);
    })
}

fn on_flowsnap(size: usize) -> Run {
    let switch = Switch::start();
    let flowsnap = start(&switch, &AddressSet { addresses: 0 }.toml());
    let counters = || flowsnap.stats().ovs;
    let idle = counters();
    let time = load(&flowsnap, size).time;
    let program = flowsnap.program();
    let flows =
        Vec::from_iter(program.tables().values().flat_map(|it| it.iter()).map(|it| it.to_string()));
    assert_eq!(switch.flow_count("br-int"), flows.len());
    let further_bundles = (counters().bundles - idle.bundles - 1) as usize;
    let waste = |it: Counters| (it.diffs + it.encodes).saturating_sub(2 * it.bundles) as usize;
    let wasted_work = waste(counters()) - waste(idle);
    Run { time, wasted_work, further_bundles, flows }
}

/// One more rule for every ninth change, and else one more address.
fn late_change(flowsnap: &Flowsnap, index: usize, address: Prefix) -> Transaction {
    let mut change = Transaction::new();
    if index.is_multiple_of(9) {
        let name = format!("g{}", index % usize::from(AddressSet::PORTS) + 1);
        let group = Group::clone(flowsnap.snapshot().groups().get(&*name).expect("a group"));
        let rule = Rule::ingress().with_protocol(Protocol::TCP).port(index as u16 + 1);
        change.put_group(name, group.rule(rule.with_remote_set("big")));
    } else {
        change.add_addresses("big", [address]);
    }
    change
}

fn ready_made(flows: &[String]) -> Duration {
    let switch = Switch::start();
    switch.add_bridge("br-int");
    switch.add_ports("br-int", (1..=AddressSet::PORTS).map(|port| (format!("p{port}"), port)));
    let bundle = Bundle::of(&switch, flows);
    timed(|| bundle.install())
}
