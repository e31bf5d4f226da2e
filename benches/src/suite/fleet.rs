//! One daemon of a large fleet: 100 ports to a host, and 200 to a network with a group of its own.
//!
//! Only that daemon runs; the other hosts exist in etcd. A change's time runs from sending it to etcd
//! until the daemon's API says that its switch has confirmed that revision.

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use flowsnap_testkit::{Etcd, Service, Switch};
use serde_json::{Value, json};

use super::Options;
use crate::command::{flowsnap, output};
use crate::figure::{Figure, grouped};
use crate::measure::{median, timed};
use crate::report::{Goal, Report};

const PORTS_ON_A_HOST: usize = 100;
const PORTS_ON_A_NETWORK: usize = 200;
/// A network's ports lie on so many hosts, so a host has ten networks.
const HOSTS_OF_A_NETWORK: usize = 20;
const NETWORKS_OF_A_HOST: usize = PORTS_ON_A_HOST * HOSTS_OF_A_NETWORK / PORTS_ON_A_NETWORK;

fn address(first: u8, index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits((u32::from(first) << 24) + 1 + u32::try_from(index).expect("a small index"))
}

fn port(index: usize, host: usize, network: usize) -> Value {
    let [_, a, b, c] = address(0, index).octets();
    json!({
        "host": format!("h{host}"),
        "network": format!("net{network}"),
        "mac": format!("02:00:00:{a:02x}:{b:02x}:{c:02x}"),
        "ips": [address(10, index)],
        "groups": [format!("net{network}")],
    })
}

fn group(network: usize, service: usize) -> Value {
    json!({ "rules": [
        { "direction": "egress" },
        { "direction": "ingress", "remote_group": format!("net{network}") },
        { "direction": "ingress", "protocol": "tcp", "ports": service },
    ] })
}

fn config(ports: usize) -> Value {
    let mut config = json!({});
    for index in 0..ports {
        let host = index / PORTS_ON_A_HOST;
        let network = host / HOSTS_OF_A_NETWORK * NETWORKS_OF_A_HOST + index % NETWORKS_OF_A_HOST;
        config["ports"][format!("vm{index}")] = port(index, host, network);
        if index % PORTS_ON_A_HOST < NETWORKS_OF_A_HOST {
            config["hosts"][format!("h{host}")] = json!({ "vtep": address(100, host) });
            config["networks"][format!("net{network}")] = json!({ "vni": network + 1 });
            config["groups"][format!("net{network}")] = group(network, 22);
        }
    }
    config
}

fn installed(daemon: &Service, revision: i64) {
    daemon.get(&format!("/v1/bridges?wait=installed&revision={revision}&timeout=100"));
}

pub(super) fn run(options: Options) -> Report {
    let ports = options.size.unwrap_or(100_000).max(2 * PORTS_ON_A_HOST * HOSTS_OF_A_NETWORK);
    let (etcd, switch, mut report) = (Etcd::start(), Switch::start(), Report::default());
    let file = switch.path("fleet.json");
    fs::write(&file, config(ports).to_string()).expect("room for the configuration");
    let apply = || drop(output(flowsnap().arg("apply").arg(&file).args(["--etcd", &etcd.url()])));
    let [all, hosts] = [ports, ports.div_ceil(PORTS_ON_A_HOST)].map(grouped);
    report.row(format!("`apply` of {all} ports on {hosts} hosts"), timed(apply));
    report.row("The same `apply` again", timed(apply));

    let flags = format!("--ovs {} --etcd {} --host h0", switch.dir().display(), etcd.url());
    let (revision, start) = (etcd.revision(), std::time::Instant::now());
    let daemon = Service::start(flowsnap(), flags);
    installed(&daemon, revision);
    report.row("First start, until installed", start.elapsed());
    let restart = || {
        daemon.restart();
        installed(&daemon, revision);
    };
    report
        .row("Restart, until current with etcd", median((0..options.runs).map(|_| timed(restart))));
    report.row(
        "Ports that the host knows",
        daemon.get("/v1/ports").as_object().map_or(0, |all| all.len()),
    );
    report.row("Flows", switch.flow_count("br-int"));
    changes(&etcd, &daemon, ports..ports + 7 * usize::from(options.runs), &mut report);
    report.row("The daemon's peak memory", Figure::Memory(daemon.process().peak_memory()));
    report.row("etcd's peak memory", Figure::Memory(etcd.process().peak_memory()));
    report
}

fn changes(etcd: &Etcd, daemon: &Service, fresh: std::ops::Range<usize>, report: &mut Report) {
    let time = |change: &dyn Fn(usize) -> (String, Value)| -> Duration {
        let changes = fresh.clone().map(change);
        median(changes.map(|(key, value)| timed(|| installed(daemon, etcd.put(&key, value)))))
    };
    let new_port =
        |index, host, network| (format!("/flowsnap/ports/vm{index}"), port(index, host, network));
    let rule =
        time(&|index| ("/flowsnap/groups/net0".to_owned(), group(0, 1000 + index - fresh.start)));
    report.row("A changed rule", rule);
    report.row("A new remote port", time(&|index| new_port(index, 1, 0)));
    let local = time(&|index| new_port(index + fresh.len(), 0, 0));
    report.row("A new local port", local);

    let before = daemon.count("flow_mods");
    let foreign =
        time(&|index| new_port(index + 2 * fresh.len(), HOSTS_OF_A_NETWORK, NETWORKS_OF_A_HOST));
    report.row("A new port on a network that the host lacks", foreign);
    let flow_mods = usize::try_from(daemon.count("flow_mods") - before).expect("few flow-mods");
    report.row("Flow-mods for those", flow_mods).goal(Goal::Bound(0.into()));
}
