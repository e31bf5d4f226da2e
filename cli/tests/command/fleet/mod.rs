//! A fleet on a real etcd.

mod access;
mod applying;
mod by_hand;
mod formats;
mod lost_state;
mod outages;
mod owners;
mod refusals;
mod reports;
mod traffic;

use flowsnap_testkit::{Etcd, Service, workload};
use serde_json::{Value, json};

use crate::daemon::flowsnap;
use crate::run::{Outcome, Scratch};

fn port(number: u16, host: &str, network: &str, group: &str) -> Value {
    let (mac, ip) = (workload::mac(number), workload::ipv4(number));
    json!({ "host": host, "network": network, "mac": mac, "ips": [ip], "groups": [group] })
}

/// A group that may open anything, and admits its own members on one TCP port.
fn admitting(group: &str, service: u16) -> Value {
    let ingress = json!({ "direction": "ingress", "protocol": "tcp", "ports": service, "remote_group": group });
    json!({ "rules": [{ "direction": "egress" }, ingress] })
}

/// Three hosts with a guest each on `blue`; `h3` has another on `red`.
fn three_hosts() -> Value {
    json!({
        "hosts": { "h1": { "vtep": "192.0.2.1" }, "h2": { "vtep": "192.0.2.2" }, "h3": { "vtep": "192.0.2.3" } },
        "networks": { "blue": { "vni": 1 }, "red": { "vni": 2 } },
        "groups": { "web": admitting("web", 80), "db": admitting("db", 5432) },
        "ports": {
            "vm1": port(1, "h1", "blue", "web"),
            "vm2": port(2, "h2", "blue", "web"),
            "vm3": port(3, "h3", "blue", "web"),
            "vm4": port(4, "h3", "red", "db"),
        },
    })
}

/// [`three_hosts`], and more ports on `h2` than fit in one etcd transaction.
fn crowded(group: &str) -> Value {
    let mut config = three_hosts();
    for number in 100..400 {
        config["ports"][workload::name(number)] = port(number, "h2", "blue", group);
    }
    config
}

fn apply_at(urls: &str, config: &Value, flags: &str) -> Outcome {
    let scratch = Scratch::with("fleet.json", format!("{config:#}"));
    scratch.run(format!("apply fleet.json --etcd {urls} {flags}"))
}

fn apply(etcd: &Etcd, config: &Value, flags: &str) -> Outcome {
    apply_at(&etcd.url(), config, flags)
}

/// A daemon on the embedded switch.
fn host(etcd: &Etcd, name: &str) -> Service {
    Service::start(flowsnap(), format!("--embedded --etcd {} --host {name}", etcd.url()))
}

/// An etcd that has [`three_hosts`], and `h1`, which has installed that.
fn fleet() -> (Etcd, Service) {
    let etcd = Etcd::start();
    let h1 = host(&etcd, "h1");
    apply(&etcd, &three_hosts(), "--wait").text();
    (etcd, h1)
}

/// A host's status, once it has installed `revision`.
#[track_caller]
fn status_at(host: &Service, revision: i64) -> Value {
    host.get(&format!("/v1/status?wait=installed&revision={revision}"))
}

/// The names of the objects of one kind that a host has.
fn names(host: &Service, kind: &str) -> Vec<String> {
    host.get(&format!("/v1/{kind}")).as_object().unwrap().keys().cloned().collect()
}
