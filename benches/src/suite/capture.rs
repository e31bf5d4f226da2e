//! What a capture costs the port that it watches.
//!
//! One TCP stream crosses the userspace datapath. Each tool records whole frames, in both
//! directions, to `/dev/null`. The three set-ups take turns, each on a switch of its own.

use std::process::Command;

use flowsnap_testkit::{Daemon, Namespace, Switch, wait_until};

use super::Options;
use crate::command::flowsnap;
use crate::figure::Figure;
use crate::measure::median;
use crate::report::{Goal, Report};
use crate::stream::bits_per_second;

/// A tool's command, and what it prints once it records.
type Tool = fn(&Namespace, &Switch) -> (Command, &'static str);

pub(super) fn run(options: Options) -> Report {
    let tools: [Option<Tool>; 3] = [None, Some(ours), Some(ovs_tcpdump)];
    let runs = Vec::from_iter((0..options.runs.max(7)).map(|_| tools.map(throughput)));
    let [alone, ours, theirs] =
        [0, 1, 2].map(|tool| Figure::Throughput(median(runs.iter().map(|run| run[tool]))));

    let mut report = Report::default();
    report.row("The watched port", ours).beside("no capture", alone);
    report.row("The watched port", ours).beside("ovs-tcpdump", theirs).goal(Goal::Beat(1.0));
    report
}

fn ours(host: &Namespace, switch: &Switch) -> (Command, &'static str) {
    let mut command = host.command(&flowsnap().get_program().to_string_lossy());
    command.args(["capture", "vm1", "-w", "/dev/null", "--ovs"]).arg(switch.dir());
    (command, "Capturing")
}

fn ovs_tcpdump(host: &Namespace, switch: &Switch) -> (Command, &'static str) {
    let mut command = host.command("ovs-tcpdump");
    command.env("OVS_RUNDIR", switch.dir()).args(["-i", "vm1", "-w", "/dev/null"]);
    (command, "listening on")
}

fn throughput(tool: Option<Tool>) -> u64 {
    let host = Namespace::create();
    let sender = host.guest("vm1", "02:00:00:00:00:01", &["10.0.0.1/24"]);
    let receiver = host.guest("vm2", "02:00:00:00:00:02", &["10.0.0.2/24"]);
    let switch = Switch::start_in(&host);
    switch.add_bridge("br0");
    switch.add_ports("br0", [("vm1", 1), ("vm2", 2)]);
    switch.add_flows("br0", "in_port=1,actions=2\nin_port=2,actions=1");

    let recorder = tool.map(|tool| {
        let (command, ready) = tool(&host, &switch);
        let recorder = Daemon::spawn(command, switch.path("capture.log"));
        wait_until("the capture to begin", || {
            assert_eq!(recorder.exit_status(), None, "{}", recorder.log());
            recorder.log().contains(ready)
        });
        switch.vsctl("init");
        recorder
    });
    let rate = bits_per_second(&sender, &receiver, [10, 0, 0, 2].into());
    if let Some(recorder) = recorder {
        recorder.terminate();
    }
    rate
}
