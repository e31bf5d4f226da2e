//! Many containers at once through the CNI plugin, beside the `bridge` plugin.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Duration;

use flowsnap_testkit::{Namespace, Service, Switch};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Options;
use crate::command::flowsnap;
use crate::measure::{median, timed};
use crate::report::Report;

/// Where Debian's containernetworking-plugins has them.
const PLUGINS: &str = "/usr/lib/cni";
const CONFIG: &str = r#"
bridges.br-int.datapath = "netdev"
networks.pods = {}
groups.pods.rules = [{ direction = "egress" }, { direction = "ingress", remote_group = "pods" }]
"#;
const PHASES: [&str; 3] = ["ADD, all at once", "One more ADD", "DEL, all at once"];

type Times = [Duration; PHASES.len()];

pub(super) fn run(options: Options) -> Report {
    let containers = options.size.unwrap_or(100);
    let (mut ours, mut theirs, mut transactions) = (vec![], vec![], 0);
    for _ in 0..options.runs {
        let (times, count) = on_flowsnap(containers);
        ours.push(times);
        transactions = transactions.max(count);
        theirs.push(on_bridge(containers));
    }
    let mut report = Report::default();
    for (phase, what) in PHASES.into_iter().enumerate() {
        let time = |runs: &[Times]| median(runs.iter().map(|times| times[phase]));
        report.row(what, time(&ours)).beside("bridge", time(&theirs));
    }
    report.row("Most OVSDB transactions in a run", transactions);
    report
}

/// Also gives the number of OVSDB transactions.
fn on_flowsnap(containers: usize) -> (Times, usize) {
    let host = Namespace::create();
    let switch = Switch::start_in(&host);
    let daemon = Service::start(flowsnap(), format!("--ovs {}", switch.dir().display()));
    daemon.request("PUT /v1/config?wait=installed", CONFIG).ok();
    let before = daemon.count("ovsdb_transactions");
    let settings = json!({
        "type": "flowsnap", "socket": daemon.socket(), "network": "pods", "groups": ["pods"],
    });
    let times = come_and_go(&host, Path::new(flowsnap().get_program()), settings, containers);
    (times, (daemon.count("ovsdb_transactions") - before) as usize)
}

fn on_bridge(containers: usize) -> Times {
    let host = Namespace::create();
    host.ip(["link add pods type bridge", "link set pods up"]);
    let settings = json!({ "type": "bridge", "bridge": "pods" });
    come_and_go(&host, &Path::new(PLUGINS).join("bridge"), settings, containers)
}

fn come_and_go(host: &Namespace, plugin: &Path, mut settings: Value, containers: usize) -> Times {
    let dir = TempDir::new().expect("a temporary directory");
    (settings["cniVersion"], settings["name"]) = ("1.0.0".into(), "pods".into());
    settings["ipam"] =
        json!({ "type": "host-local", "subnet": "10.5.0.0/16", "dataDir": dir.path() });
    let input = dir.path().join("settings.json");
    fs::write(&input, settings.to_string()).expect("room for the settings");
    let namespaces = Vec::from_iter((0..=containers).map(|_| Namespace::create()));
    let handle = |it: &Namespace| it.enter(|| File::open("/proc/thread-self/ns/net"));
    let handles = Vec::from_iter(namespaces.iter().map(|it| handle(it).expect("a handle")));

    let start = |command: &str, container: &File| {
        let number = container.as_raw_fd();
        let mut call = Command::new(plugin);
        call.envs([("CNI_COMMAND", command), ("CNI_PATH", PLUGINS), ("CNI_IFNAME", "eth0")]);
        call.env("CNI_CONTAINERID", format!("c{number}"));
        call.env("CNI_NETNS", format!("/proc/{}/fd/{number}", process::id()));
        call.stdin(File::open(&input).expect("the settings")).stdout(Stdio::piped());
        call.spawn().expect("the plugin, which scripts/bench installs")
    };
    let at_once = |command: &str, containers: &[File]| {
        let call_all = || {
            for call in Vec::from_iter(containers.iter().map(|it| start(command, it))) {
                let output = call.wait_with_output().expect("the plugin's answer");
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
            }
        };
        host.enter(|| timed(call_all))
    };
    let veths = || host.run("ip -oneline link show type veth").lines().count();
    let (crowd, last) = handles.split_at(containers);
    let (add, one_more) = (at_once("ADD", crowd), at_once("ADD", last));
    assert_eq!(veths(), containers + 1);
    namespaces[containers].run("ping -c 1 -w 10 10.5.0.2");
    let del = at_once("DEL", crowd);
    assert_eq!(veths(), 1);
    [add, one_more, del]
}
