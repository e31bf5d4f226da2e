//! What a wait says of a host whose switch refuses something.

use flowsnap_testkit::{Etcd, Service, Switch, wait_until};
use serde_json::{Value, json};

use super::{admitting, apply, port, status_at};
use crate::daemon::flowsnap;
use crate::run::Scratch;

fn one_host() -> Value {
    json!({
        "hosts": { "h1": {} },
        "bridges": { "lab": { "mode": "flows" } },
        "networks": { "blue": {} },
        "groups": { "web": admitting("web", 80) },
        "ports": { "vm1": port(1, "h1", "blue", "web") },
    })
}

fn start() -> (Service, Switch, Etcd) {
    let (etcd, switch) = (Etcd::start(), Switch::start());
    let flags = format!("--ovs {} --etcd {} --host h1", switch.dir().display(), etcd.url());
    (Service::start(flowsnap(), flags), switch, etcd)
}

fn report(etcd: &Etcd) -> Value {
    Scratch::new().run(format!("status --etcd {} --json", etcd.url())).json()["hosts"]["h1"].take()
}

/// Applies `config` while the switch stands still, and sees that a wait does not give up early.
fn apply_slowly(etcd: &Etcd, switch: &Switch, config: &Value) {
    switch.vswitchd().pause();
    let revision = apply(etcd, config, "--json").json()["revision"].as_i64();
    wait_until("the host to hear of it", || report(etcd)["revision"].as_i64() >= revision);
    apply(etcd, config, "--wait --timeout 4").exits(1, &["still waiting for h1"]);
    switch.vswitchd().resume();
    assert_eq!(apply(etcd, config, "--wait --json").json()["installed"], json!(["h1"]));
}

#[test]
#[ignore = "needs etcd and Open vSwitch: run scripts/test"]
fn a_wait_fails_for_as_long_as_the_file_has_what_a_switch_refuses() {
    let (_h1, switch, etcd) = start();
    let bad_objects = [
        ("ports", json!({ "bridge": "lab", "type": "nonesuch" })),
        ("flow_sets", json!({ "bridge": "lab", "flows": ["tun_metadata0=1 actions=drop"] })),
    ];
    for (kind, bad) in bad_objects {
        let mut config = one_host();
        config[kind]["bad"] = bad;
        // The host installs the changed rule around the object.
        for service in [80, 80, 81, 81] {
            config["groups"]["web"] = admitting("web", service);
            apply(&etcd, &config, "--wait").exits(1, &["not installed on h1", "bad"]);
        }
        assert_eq!(apply(&etcd, &config, "--json").json()["lagging"], json!(["h1"]));
        let pod = json!({ "ports": { "pod": port(2, "h1", "blue", "web") } });
        apply(&etcd, &pod, "--owner cni --wait").text();
        apply(&etcd, &one_host(), "--wait").text();
    }

    let mut config = one_host();
    config["ports"]["bad"] = json!({ "bridge": "lab", "type": "nonesuch" });
    apply(&etcd, &config, "--wait").exits(1, &["`bad`"]);
    // Until the switch has answered for the mend, the old refusal says nothing of it.
    apply_slowly(&etcd, &switch, &one_host());
}

#[test]
#[ignore = "needs etcd and Open vSwitch: run scripts/test"]
fn two_interfaces_with_one_iface_id_are_reported_and_end_no_wait() {
    let ((h1, switch, etcd), mut config) = (start(), one_host());
    config["ports"]["vm1"]["iface_id"] = "vm1".into();
    status_at(&h1, apply(&etcd, &config, "--json").json()["revision"].as_i64().unwrap());
    for tap in ["first", "second"] {
        switch.vsctl(format!(
            "add-port br-int {tap} -- set interface {tap} external_ids:iface-id=vm1"
        ));
    }
    wait_until("the problem", || report(&etcd)["problems"].to_string().contains("second"));
    assert_eq!(report(&etcd)["refusals"], json!([]));
    config["groups"]["web"] = admitting("web", 81);
    apply(&etcd, &config, "--wait").text();
}
