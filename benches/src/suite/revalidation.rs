//! Translating cached flows again after a change, on the flows that OVN installs.
//!
//! Both sides have the same flow tables and see the same packets. ovs-vswitchd's figure is the CPU
//! time that its one revalidator spends on rounds after a change, less that of rounds with none.
//! flowsnap's is the whole time of a change that outdates every flow and of the sweep after it, with
//! nothing taken off.

use std::thread::sleep;
use std::time::Duration;

use flowsnap_flow::{Flow, OfPort};
use flowsnap_switch::{EmbeddedSwitch, SwitchControl};
use flowsnap_testkit::workload::{DefaultGroup, ipv4, mac, name};
use flowsnap_testkit::{Frame, Ovn, Switch};
use flowsnap_xlate::{Datapath, DatapathParts, FragmentMode, LoadDump, Port, PortKind};

use super::Options;
use crate::figure::grouped;
use crate::measure::{Cost, median, timed};
use crate::report::{Goal, Report};

const PACKETS_OF_A_PORT: usize = 100;
/// Bounded, so that the pairs of ports, each with megaflows of its own, grow only as the ports do.
const PEERS: usize = 19;
const ROUNDS: u32 = 10;
const SWEEPS: u32 = 20;

/// A packet's ingress port, and its bytes.
type Packet = (String, Vec<u8>);

pub(super) fn run(options: Options) -> Report {
    let ports = options.size.unwrap_or(20);
    let switch = Switch::start();
    let (datapath, packets) = (install_ovn(&switch, ports), traffic(ports));
    fill_switch(&switch, &packets);
    let caches = [1, 2].map(|threads| fill_embedded(&datapath, &packets, threads));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for run in 0..options.runs.max(5) {
        theirs.push(on_switch(&switch, packets.len(), run));
        ours.extend((0..5).map(|_| caches.each_ref().map(on_embedded)));
    }
    let [one_core, two_cores] = [0, 1].map(|cache| median(ours.iter().map(|run| run[cache])));

    let mut report = Report::default();
    let row = report.row("One cached flow, on one core", one_core);
    row.beside("ovs-vswitchd", median(theirs)).goal(Goal::Beat(5.0));
    report.row("On two cores", two_cores).beside("on one", one_core).goal(Goal::Beat(1.7));
    for change in [switch_fragment_mode, switch_bfd, switch_unused_flow] {
        let (time, flows) = median((0..5).map(|_| sweep_after(&caches[0], change)));
        report.row(format!("A change and its sweep, with {} flows outdated", grouped(flows)), time);
    }
    report
}

/// What sweeps of so many cached `flows` on one thread cost this process, which also holds the tables
/// and the cache. A packet leaves about one flow, but more among many ports, so the time is scaled.
pub(super) fn own_cost(flows: usize) -> Cost {
    let ports = flows / PACKETS_OF_A_PORT;
    let datapath = install_ovn(&Switch::start(), ports);
    let embedded = fill_embedded(&datapath, &traffic(ports), 1);
    let cost = Cost::median((0..3).map(|_| Cost::of(|| _ = on_embedded(&embedded))));
    let share = flows as f64 / embedded.stats().megaflows as f64;
    Cost { cpu_time: cost.cpu_time.mul_f64(share), ..cost }
}

/// Leaves OVN's flows in the switch, and gives a copy of them.
fn install_ovn(switch: &Switch, ports: usize) -> Datapath {
    let ovn = Ovn::start(switch);
    let group = DefaultGroup { ports: ports.try_into().expect("fewer than 65,536 ports") };
    DefaultGroup::prepare_ovn(&ovn);
    ovn.plug(group.interfaces());
    group.install_on_ovn(&ovn);
    ovn.nbctl("--wait=hv sync");
    drop(ovn);
    mirror(switch, group)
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

/// New UDP connections from each port in turn: to its neighbour, then to the one after, and so on.
fn traffic(ports: usize) -> Vec<Packet> {
    assert!(ports >= 2, "a packet needs two ports");
    let pair = |turn: usize| {
        let (from, distance) = (turn % ports, 1 + turn / ports % PEERS.min(ports - 1));
        (1 + from as u16, 1 + ((from + distance) % ports) as u16)
    };
    let packet = |(source_port, (from, to))| {
        let frame = Frame::between(mac(from), mac(to)).ip(ipv4(from), ipv4(to));
        (name(from), frame.udp(source_port, 53).to_vec())
    };
    (1024..=u16::MAX).cycle().zip((0..ports * PACKETS_OF_A_PORT).map(pair)).map(packet).collect()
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

fn fill_embedded(datapath: &Datapath, packets: &[Packet], threads: usize) -> EmbeddedSwitch {
    let embedded = EmbeddedSwitch::with_datapath(datapath.clone()).with_revalidators(threads);
    embedded.set_time(Duration::ZERO);
    for (port, frame) in packets {
        assert_eq!(embedded.inject(port.as_str(), frame).ports().len(), 1, "OVN admits the packet");
    }
    embedded
}

fn on_switch(switch: &Switch, packets: usize, run: u8) -> Duration {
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
    assert!(count as usize >= packets, "the switch revalidated only {count} flows");
    full.saturating_sub(plain) / count
}

/// A change that outdates every megaflow, and alters none: no packet here is a fragment.
fn switch_fragment_mode(datapath: &mut Datapath) {
    use FragmentMode::{Normal, NxMatch};
    let bridge = datapath.put_bridge("br-int");
    bridge.set_fragment_mode(if bridge.fragment_mode() == Normal { NxMatch } else { Normal });
}

/// A change that outdates the megaflows of one port.
fn switch_bfd(datapath: &mut Datapath) {
    let port = datapath.port_named(&name(1)).and_then(|id| datapath.port(id)).expect("a port");
    datapath.put_port("br-int", port.clone().with_bfd(!port.has_bfd()));
}

/// The kind of change that ovs-vswitchd gets.
fn switch_unused_flow(datapath: &mut Datapath) {
    let flow: Flow = "table=200,reg0=1,actions=drop".parse().expect("a flow");
    let bridge = datapath.put_bridge("br-int");
    if bridge.remove_flow(&flow.key).is_none() {
        bridge.put_flow(flow.into());
    }
}

/// The time to make and install a change and to sweep, and how many flows that translates.
fn sweep_after(embedded: &EmbeddedSwitch, change: fn(&mut Datapath)) -> (Duration, usize) {
    let (mut datapath, mut flows) = (embedded.datapath(), 0);
    let time = timed(|| {
        for _ in 0..SWEEPS {
            change(&mut datapath);
            embedded.install_datapath(datapath.clone());
            let sweep = embedded.revalidate();
            flows += sweep.confirmed + sweep.changed;
        }
    });
    (time / SWEEPS, flows / SWEEPS as usize)
}

/// The time for each flow, when all are translated.
fn on_embedded(embedded: &EmbeddedSwitch) -> Duration {
    let (time, flows) = sweep_after(embedded, switch_fragment_mode);
    assert_eq!(flows, embedded.stats().megaflows, "every flow is translated");
    time / flows as u32
}
