//! Translating cached flows again after a change, on the flows that OVN installs.
//!
//! Both sides have the same flow tables and see the same packets. ovs-vswitchd's figure is the CPU
//! time that its one revalidator spends on rounds after a change, less that of rounds with none.
//! flowsnap's is the whole time of a sweep on one thread, with nothing taken off.

use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

use flowsnap_flow::OfPort;
use flowsnap_testkit::workload::{DefaultGroup, ipv4, mac, name};
use flowsnap_testkit::{Frame, Ovn, Switch};
use flowsnap_xlate::embedded::EmbeddedSwitch;
use flowsnap_xlate::translate::{Datapath, Port, PortKind, Translator};

use super::Options;
use crate::measure::{median, timed};
use crate::report::{Goal, Report};

const PACKETS: usize = 2000;
const ROUNDS: u32 = 10;
const SWEEPS: u32 = 50;

/// A packet's ingress port, and its bytes.
type Packet = (String, Vec<u8>);

pub(super) fn run(options: Options) -> Report {
    let ports = options.size.map_or(20, |size| u16::try_from(size.max(2)).expect("fewer ports"));
    let switch = Switch::start();
    let ovn = Ovn::start(&switch);
    let group = DefaultGroup { ports };
    DefaultGroup::prepare_ovn(&ovn);
    ovn.plug(group.interfaces());
    group.install_on_ovn(&ovn);
    ovn.nbctl("--wait=hv sync");
    ovn.controller().kill();

    let (datapath, packets) = (mirror(&switch, group), traffic(ports));
    fill_switch(&switch, &packets);
    let embedded = fill_embedded(&datapath, &packets);
    let (mut ours, mut theirs, mut alone) = (Vec::new(), Vec::new(), Vec::new());
    for run in 0..options.runs {
        theirs.push(on_switch(&switch, run));
        ours.push(on_embedded(&embedded, &datapath));
        alone.push(translation_alone(&embedded, &datapath));
    }

    let mut report = Report::default();
    let row = report.row("Revalidating one cached flow", median(ours));
    row.beside("ovs-vswitchd", median(theirs)).goal(Goal::Beat(3.0));
    report.row("Of which translation", median(alone));
    report.row("Cached flows", embedded.stats().megaflows);
    report
}

fn mirror(switch: &Switch, group: DefaultGroup) -> Datapath {
    let mut datapath = Datapath::new();
    for name in group.interfaces() {
        let number = OfPort::new(switch.ofport(&name));
        datapath.put_port("br-int", Port::new(number, name, PortKind::System));
    }
    let dump = switch.dump_flows("br-int").join("\n");
    datapath.load_dump("br-int", &dump).expect("the switch's own dump");
    datapath
}

/// New UDP connections between every pair of ports.
fn traffic(ports: u16) -> Vec<Packet> {
    let pairs = (1..=ports).flat_map(|from| (1..=ports).map(move |to| (from, to)));
    let packet = |(source_port, (from, to))| {
        let frame = Frame::between(mac(from), mac(to)).ip(ipv4(from), ipv4(to));
        (name(from), frame.udp(source_port, 53).to_vec())
    };
    (1024..).zip(pairs.filter(|(from, to)| from != to).cycle()).take(PACKETS).map(packet).collect()
}

/// Without megaflows each packet leaves a flow for each pass, which is enough to time.
fn fill_switch(switch: &Switch, packets: &[Packet]) {
    switch.vsctl("set open . other_config:n-revalidator-threads=1 other_config:max-idle=3600000");
    switch.appctl("upcall/disable-megaflows");
    switch.appctl("time/stop");
    for (port, frame) in packets {
        let hex: String = frame.iter().map(|byte| format!("{byte:02x}")).collect();
        switch.appctl(["netdev-dummy/receive", port, &hex]);
    }
}

fn fill_embedded(datapath: &Datapath, packets: &[Packet]) -> EmbeddedSwitch {
    let embedded = EmbeddedSwitch::with_datapath(datapath.clone()).with_revalidators(1);
    embedded.set_time(Duration::ZERO);
    for (port, frame) in packets {
        assert_eq!(embedded.inject(port.as_str(), frame).ports().len(), 1, "OVN admits the packet");
    }
    embedded
}

fn on_switch(switch: &Switch, run: u8) -> Duration {
    let translations = || -> u32 {
        switch.appctl("coverage/read-counter xlate_actions").trim().parse().expect("a count")
    };
    // Counters reach their totals only as time passes.
    let settle = || {
        (0..7).for_each(|_| drop(switch.appctl("time/warp 1000")));
        sleep(Duration::from_millis(500));
    };
    let rounds = |provoke: &dyn Fn(u32)| {
        settle();
        let cpu = || switch.vswitchd().thread_cpu_time("revalidator");
        let (cpu_before, count_before) = (cpu(), translations());
        for round in 0..ROUNDS {
            provoke(round);
            sleep(Duration::from_millis(250));
        }
        let spent = cpu() - cpu_before;
        settle();
        (spent, translations() - count_before)
    };
    let (plain, _) = rounds(&|_| drop(switch.appctl("time/warp 1000")));
    let (full, count) = rounds(&|round| {
        switch.ofctl([
            "add-flow",
            "br-int",
            &format!("table=200,reg0={round},reg1={run},actions=drop"),
        ]);
    });
    assert!(count as usize >= PACKETS, "the switch revalidated only {count} flows");
    full.saturating_sub(plain) / count
}

fn on_embedded(embedded: &EmbeddedSwitch, datapath: &Datapath) -> Duration {
    let mut flows = 0;
    let time = timed(|| {
        for _ in 0..SWEEPS {
            embedded.install_datapath(datapath.clone());
            flows += embedded.revalidate().confirmed;
        }
    });
    assert_eq!(flows, SWEEPS as usize * embedded.stats().megaflows, "every flow is translated");
    time / flows as u32
}

fn translation_alone(embedded: &EmbeddedSwitch, datapath: &Datapath) -> Duration {
    let (flows, mut translator) = (embedded.megaflows(), Translator::new());
    let time = timed(|| {
        for flow in (0..SWEEPS).flat_map(|_| &flows) {
            black_box(translator.translate(datapath, flow.start(), flow.packet()));
        }
    });
    time / SWEEPS / flows.len() as u32
}
