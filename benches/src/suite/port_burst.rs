//! A burst of ports, one transaction each, on a real switch.
//!
//! flowsnap's time runs from the first submission until the switch has confirmed the last.

use std::net::IpAddr;
use std::time::Duration;

use flowsnap::{Flowsnap, Kind, Port, Transaction};
use flowsnap_testkit::Switch;
use flowsnap_testkit::workload::{self, DefaultGroup};

use super::Options;
use crate::library::{await_installed, read, start, start_embedded};
use crate::measure::{Cost, median, timed};
use crate::report::{Goal, Report};

/// The times to add all ports, and to remove them again.
type Times = [Duration; 2];

pub(super) fn run(options: Options) -> Report {
    let ports = options.size.map_or(500, |size| size.try_into().expect("at most 65,535 ports"));
    let (mut plain, mut guests, mut floor, mut transactions) = (vec![], vec![], vec![], 0);
    for _ in 0..options.runs.max(5) {
        let (times, count) = on_flowsnap(ports, "[bridges.br0]", |_| Port::plain("br0"));
        plain.push(times);
        let (times, more) = on_flowsnap(ports, &DefaultGroup { ports: 0 }.toml(), guest);
        guests.push(times);
        transactions = transactions.max(count).max(more);
        floor.push(on_vsctl(ports, usize::MAX));
    }
    let one_by_one = on_vsctl(ports, 1);

    let mut report = Report::default();
    for (phase, verb) in ["Add", "Remove"].into_iter().enumerate() {
        let time = |runs: &[Times]| median(runs.iter().map(|times| times[phase]));
        for (kind, runs) in [("guests, with their flows", &guests), ("plain ports", &plain)] {
            let row = report.row(format!("{verb} {kind}"), time(runs));
            row.beside("one ovs-vsctl transaction", time(&floor)).goal(Goal::Within(1.5));
        }
        let row = report.row(format!("{verb} plain ports"), time(&plain));
        row.beside("ovs-vsctl for each", one_by_one[phase]);
    }
    report.row("Most OVSDB transactions to add and remove", transactions);
    report
}

/// What adding so many guests, and removing them again, costs this process.
pub(super) fn own_cost(ports: usize) -> Cost {
    let switch = Switch::start();
    come_and_go(&start(&switch, &DefaultGroup { ports: 0 }.toml()), ports)
}

/// The same on the embedded switch.
pub(super) fn embedded_cost(ports: usize) -> Cost {
    come_and_go(&start_embedded(read(&DefaultGroup { ports: 0 }.toml())), ports)
}

fn come_and_go(flowsnap: &Flowsnap, ports: usize) -> Cost {
    let ports = ports.try_into().expect("at most 65,535 ports");
    Cost::of(|| {
        burst(flowsnap, ports, |it, n| it.put_port(workload::name(n), guest(n)));
        assert!(flowsnap.program().flow_count() > 8 * usize::from(ports), "all have their flows");
        burst(flowsnap, ports, |it, n| it.delete(Kind::Port, workload::name(n)));
    })
}

fn guest(number: u16) -> Port {
    let port = Port::on("net", workload::mac(number).parse().expect("a MAC")).group("default");
    port.ip(IpAddr::from(workload::ipv4(number))).ip(IpAddr::from(workload::ipv6(number)))
}

/// Also gives the number of OVSDB transactions.
fn on_flowsnap(ports: u16, base: &str, port: impl Fn(u16) -> Port) -> (Times, usize) {
    let switch = Switch::start();
    let flowsnap = start(&switch, base);
    let transactions = || flowsnap.stats().ovs.ovsdb_transactions as usize;
    let interfaces = || switch.rows("Interface", &["name"]).len();
    let before = (transactions(), interfaces());
    let add = burst(&flowsnap, ports, |it, n| it.put_port(workload::name(n), port(n)));
    assert_eq!(interfaces(), before.1 + usize::from(ports));
    let remove = burst(&flowsnap, ports, |it, n| it.delete(Kind::Port, workload::name(n)));
    assert_eq!(interfaces(), before.1);
    ([add, remove], transactions() - before.0)
}

fn burst(
    flowsnap: &Flowsnap,
    ports: u16,
    edit: impl Fn(&mut Transaction, u16) -> &mut Transaction,
) -> Duration {
    let submit = |number| {
        let mut transaction = Transaction::new();
        edit(&mut transaction, number);
        flowsnap.submit(transaction)
    };
    timed(|| {
        for answer in Vec::from_iter((1..=ports).map(submit)) {
            answer.wait().expect("a valid change");
        }
        await_installed(flowsnap);
    })
}

fn on_vsctl(ports: u16, ports_per_call: usize) -> Times {
    let switch = Switch::start();
    switch.add_bridge("br0");
    ["add-port", "del-port"].map(|verb| {
        let commands =
            Vec::from_iter((1..=ports).map(|n| format!("{verb} br0 {}", workload::name(n))));
        timed(|| {
            commands.chunks(ports_per_call).for_each(|call| drop(switch.vsctl(call.join(" -- "))));
        })
    })
}
