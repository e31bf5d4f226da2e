//! A table of 10,000 flows that someone wipes.
//!
//! The time runs from starting `ovs-ofctl del-flows` until the switch has confirmed the repair.

use flowsnap_testkit::workload::AddressSet;
use flowsnap_testkit::{Switch, wait_until};

use super::Options;
use crate::figure::Figure;
use crate::floor::Bundle;
use crate::library::start;
use crate::measure::{median, timed};
use crate::report::{Goal, Report};

pub(super) fn run(options: Options) -> Report {
    let workload = AddressSet { addresses: options.size.unwrap_or(10_000) }.toml();
    let (mut ours, mut floor) = (Vec::new(), Vec::new());
    for _ in 0..options.runs {
        let switch = Switch::start();
        let flowsnap = start(&switch, &workload);
        let flows = switch.dump_flows("br-int");
        ours.push(timed(|| {
            switch.ofctl("del-flows br-int");
            wait_until("the repair", || flowsnap.stats().ovs.repairs > 0);
        }));
        assert_eq!(switch.dump_flows("br-int"), flows);

        drop(flowsnap);
        let bundle = Bundle::of(&switch, &flows);
        floor.push(timed(|| {
            switch.ofctl("del-flows br-int");
            bundle.install();
        }));
    }
    let mut report = Report::default();
    let row = report.row("Wipe and repair", median(ours));
    row.beside("ovs-ofctl, with the flows at hand", median(floor));
    row.goal(Goal::Bound(Figure::Time(1.0)));
    report
}
