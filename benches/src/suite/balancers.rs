//! Many TCP balancers of ten backends each, on a network of 100 guests, through the daemon.

use std::time::Duration;

use flowsnap_testkit::workload::{DefaultGroup, ipv4};
use flowsnap_testkit::{Args, Ovn, Switch};
use serde_json::{Map, Value, json};

use super::Options;
use super::daemon::serve_ports;
use super::tenants::Run;
use crate::figure::grouped;
use crate::measure::{median, timed};
use crate::peer::with_share;
use crate::report::{Goal, Report};

const GUESTS: u16 = 100;
const BACKENDS: usize = 10;
/// How many balancers then get one more backend, one by one.
const GROWN: usize = 7;

pub(super) fn run(options: Options) -> Report {
    let count = options.size.unwrap_or(2000);
    let [ours, ovn] = Run::medians(options.runs, || on_flowsnap(count), || on_ovn(count));
    let mut report = Report::default();
    let install = report.row(format!("Install {} balancers", grouped(count)), ours.time);
    install.beside("OVN", ovn.time).goal(Goal::Beat(4.0));
    report.row("The switch's CPU time meanwhile", ours.share).beside("OVN", ovn.share);
    report.row("Flows", ours.flows).beside("OVN", ovn.flows);
    let one_more = report.row("One more backend", ours.one_more);
    one_more.beside("OVN", ovn.one_more).goal(Goal::Beat(15.0));
    report
}

fn address(balancer: usize) -> String {
    format!("10.96.{}.{}", balancer >> 8, balancer & 255)
}

fn backends(balancer: usize, count: usize) -> Vec<String> {
    let guest = |index| ((balancer * 7 + index) % usize::from(GUESTS)) as u16 + 1;
    (0..count).map(|index| format!("{}:8080", ipv4(guest(index)))).collect()
}

fn one_by_one(count: usize, grow: impl Fn(usize) -> Duration) -> Duration {
    median((0..GROWN.min(count)).map(grow))
}

fn on_flowsnap(count: usize) -> Run {
    let switch = Switch::start();
    let service = serve_ports(&switch, GUESTS, 0);
    let keys = |it, size| -> Value {
        json!({ "network": "net", "address": address(it), "port": 80, "backends": backends(it, size) })
    };
    let request = |head: &str, body: Value| {
        let body = body.to_string();
        timed(|| drop(service.request(&format!("{head}?wait=installed"), body).ok()))
    };
    let all = Map::from_iter((0..count).map(|it| (format!("lb{it}"), keys(it, BACKENDS))));
    let (time, share) =
        with_share(&switch, || request("PATCH /v1/config", json!({ "balancers": all })));
    assert_eq!(switch.ofctl("dump-groups br-int").matches("group_id=").count(), count);
    let (flows, memory) = (switch.flow_count("br-int"), service.process().peak_memory());
    let grow = |it| request(&format!("PUT /v1/balancers/lb{it}"), keys(it, BACKENDS + 1));
    Run { time, share, flows, memory, one_more: one_by_one(count, grow) }
}

fn on_ovn(count: usize) -> Run {
    let (switch, guests) = (Switch::start(), DefaultGroup { ports: GUESTS });
    let ovn = Ovn::start(&switch);
    ovn.plug(guests.interfaces());
    DefaultGroup::prepare_ovn(&ovn);
    guests.install_on_ovn(&ovn);
    let keys = |it, size| format!("lb{it} {}:80 {} tcp", address(it), backends(it, size).join(","));
    let request = |commands: String| {
        ovn.nbctl("--wait=hv sync");
        let args = format!("--wait=hv {commands}").words();
        with_share(&switch, || timed(|| drop(ovn.nbctl(args))))
    };
    let add = |it| format!(" -- lb-add {} -- ls-lb-add net lb{it}", keys(it, BACKENDS));
    let (time, share) = request((0..count).map(add).collect());
    let (flows, memory) = (switch.flow_count("br-int"), ovn.peak_memory());
    let grow = |it| request(format!("--may-exist lb-add {}", keys(it, BACKENDS + 1))).0;
    Run { time, share, flows, memory, one_more: one_by_one(count, grow) }
}
