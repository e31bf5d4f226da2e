//! What a change costs etcd in a fleet of 50 daemons, in each format.
//!
//! Every write to etcd is a revision, so the hosts' writes are the revisions that the change itself
//! has not made. They are counted once every host has installed the change and said so.

use std::fs;
use std::time::Duration;

use flowsnap_testkit::{Etcd, Service, wait_until, workload};
use serde_json::{Value, json};

use super::Options;
use crate::command::{flowsnap, output};
use crate::report::{Goal, Report};

const HOSTS_OF_A_NETWORK: usize = 5;
const CHANGES: usize = 5;
/// Longer than a host pauses between writes, so that no two changes share one.
const GAP: Duration = Duration::from_millis(200);

fn group(service: usize) -> Value {
    json!({ "rules": [{ "direction": "ingress", "protocol": "tcp", "ports": service }] })
}

/// Each host has one port, in the group of its network and in one that all share.
fn config(hosts: usize) -> Value {
    let mut config = json!({ "groups": { "all": group(22), "unused": group(22) } });
    for host in 0..hosts {
        let (number, network) = (u16::try_from(host + 1).expect("few"), host / HOSTS_OF_A_NETWORK);
        let (name, ip) = (format!("net{network}"), workload::ipv4(number));
        config["hosts"][format!("h{host}")] = json!({ "vtep": ip });
        config["networks"][&name] = json!({ "vni": network + 1 });
        config["groups"][&name] = group(22);
        config["ports"][format!("vm{host}")] = json!({
            "host": format!("h{host}"),
            "network": name,
            "mac": workload::mac(number),
            "ips": [ip],
            "groups": [name, "all"],
        });
    }
    config
}

struct Fleet {
    daemons: Vec<Service>,
    etcd: Etcd,
}

impl Fleet {
    fn await_reports(&self, revision: i64) {
        for daemon in &self.daemons {
            daemon.get(&format!("/v1/bridges?wait=installed&revision={revision}"));
        }
        wait_until("every host's report", || {
            let status = output(flowsnap().args(["status", "--json", "--etcd", &self.etcd.url()]));
            let status: Value = serde_json::from_str(&status).expect("JSON from flowsnap");
            let hosts = status["hosts"].as_object().expect("hosts");
            hosts.values().all(|host| host["state"] == "installed")
        });
        std::thread::sleep(GAP);
    }

    fn set_format(&self, format: u32) {
        self.await_reports(self.etcd.put("/flowsnap/.applied", json!({ "format": format })));
    }

    /// The hosts' writes for each change of a group, on average and rounded up.
    fn writes_for(&self, name: &str) -> usize {
        let before = self.etcd.revision();
        for _ in 0..CHANGES {
            let service = 1 + usize::try_from(self.etcd.revision()).expect("a revision") % 65_535;
            self.await_reports(self.etcd.put(&format!("/flowsnap/groups/{name}"), group(service)));
        }
        let revisions = usize::try_from(self.etcd.revision() - before).expect("rising revisions");
        (revisions - CHANGES).div_ceil(CHANGES)
    }

    fn size(&self) -> usize {
        let status = self.etcd.call("maintenance/status", &json!({}));
        status["dbSizeInUse"].as_str().and_then(|size| size.parse().ok()).expect("a size")
    }
}

pub(super) fn run(options: Options) -> Report {
    let (hosts, etcd) = (options.size.unwrap_or(50).max(HOSTS_OF_A_NETWORK), Etcd::start());
    let flags = |host| format!("--embedded --etcd {} --host h{host}", etcd.url());
    let daemons = Vec::from_iter((0..hosts).map(|host| Service::start(flowsnap(), flags(host))));
    let file = daemons[0].dir().join("fleet.json");
    fs::write(&file, config(hosts).to_string()).expect("room for the configuration");
    output(flowsnap().arg("apply").arg(&file).args(["--wait", "--etcd", &etcd.url()]));

    let (fleet, mut report) = (Fleet { daemons, etcd }, Report::default());
    let (size, revision) = (fleet.size(), fleet.etcd.revision());
    let cases = [("unused", 0), ("net0", HOSTS_OF_A_NETWORK), ("all", hosts)];
    let [loud, quiet] = [1, 2].map(|format| {
        fleet.set_format(format);
        cases.map(|(group, _)| fleet.writes_for(group))
    });
    for (((_, concerned), loud), quiet) in cases.into_iter().zip(loud).zip(quiet) {
        let what = format!("Writes for a change that concerns {concerned} of {hosts} hosts");
        report.row(what, quiet).goal(Goal::Bound((2 * concerned).into()));
        report.row(format!("The same for {concerned}, in format 1"), loud);
    }
    let writes = usize::try_from(fleet.etcd.revision() - revision).expect("rising revisions");
    report.row("Bytes of etcd's history for each write", (fleet.size() - size) / writes);
    report
}
