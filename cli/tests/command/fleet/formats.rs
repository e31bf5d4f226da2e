//! Newer keys in a fleet that is upgraded host by host.

use std::thread;

use flowsnap_testkit::{Etcd, wait_until};
use serde_json::{Value, json};

use super::{apply, crowded, fleet, host, status_at, three_hosts};
use crate::run::assert_mentions;

const MARKER: &str = "/flowsnap/.applied";

fn on_port(mut config: Value, port: u16) -> Value {
    let hosts = config["hosts"].as_object_mut().unwrap();
    hosts.values_mut().for_each(|host| host["vxlan_port"] = port.into());
    config
}

fn format(etcd: &Etcd) -> Value {
    serde_json::from_str::<Value>(&etcd.list(MARKER)[MARKER]).unwrap()["format"].clone()
}

/// Writes what a daemon of the first release reports.
fn start_older(etcd: &Etcd, host: &str) {
    etcd.put(&format!("/flowsnap/~status/{host}"), json!({ "format": 1, "revision": 0 }));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_newer_key_waits_until_every_live_host_reads_it() {
    let (etcd, h1) = fleet();
    ["h2", "h3"].iter().for_each(|host| start_older(&etcd, host));
    let (newer, before) = (on_port(three_hosts(), 8472), etcd.list("/flowsnap/hosts/"));
    for flags in ["", "--dry-run"] {
        apply(&etcd, &newer, flags).exits(1, &["format 2", "h2", "h3", "host `h1`", "upgrade"]);
    }
    assert_eq!((format(&etcd), etcd.list("/flowsnap/hosts/")), (json!(1), before));

    // The mixed fleet takes all that the first format holds.
    apply(&etcd, &on_port(crowded("web"), 4789), "").text();
    assert_eq!(format(&etcd), 1);

    // One is upgraded, and the other is down.
    let h2 = host(&etcd, "h2");
    etcd.delete("/flowsnap/~status/h3");
    wait_until("the new report", || {
        etcd.list("/flowsnap/~status/h2").values().any(|it| it.contains(r#""format":2"#))
    });
    assert_eq!(apply(&etcd, &newer, "--wait --json").json()["installed"], json!(["h1", "h2"]));
    assert_eq!(format(&etcd), 2);
    for host in [&h1, &h2] {
        assert_eq!(host.get("/v1/hosts"), newer["hosts"]);
        assert_eq!(host.status()["problems"], json!([]));
    }
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn the_format_rises_and_falls_in_the_revision_that_needs_it() {
    let (etcd, h1) = fleet();
    // Two that are staged, and two that fit in one transaction.
    for (config, port, expected) in [
        (crowded("web"), 8472, 2),
        (three_hosts(), 4789, 1),
        (three_hosts(), 8472, 2),
        (three_hosts(), 4789, 1),
    ] {
        let transactions = h1.count("transactions");
        let applied = apply(&etcd, &on_port(config, port), "--wait --json").json();
        let mut then = Etcd::range(MARKER);
        then["revision"] = applied["revision"].clone();
        assert_eq!(
            etcd.call("kv/range", &then)["kvs"][0]["mod_revision"],
            applied["revision"].to_string()
        );
        assert_eq!(format(&etcd), expected);
        assert_eq!(h1.get("/v1/hosts/h2")["vxlan_port"].as_u64().unwrap_or(4789), u64::from(port));
        assert_eq!(h1.count("transactions"), transactions + 1);
    }
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn an_older_host_that_starts_while_an_apply_waits_its_turn_still_stops_it() {
    let etcd = Etcd::start();
    apply(&etcd, &three_hosts(), "").text();
    etcd.put("/flowsnap/~lock", "");
    thread::scope(|scope| {
        let waiting = scope.spawn(|| apply(&etcd, &on_port(crowded("web"), 8472), ""));
        // It takes its lease once it has made its plan.
        wait_until("the apply's lease", || {
            etcd.call("lease/leases", &json!({}))["leases"].is_array()
        });
        start_older(&etcd, "h3");
        etcd.delete("/flowsnap/~lock");
        waiting.join().unwrap().exits(1, &["format 2", "h3"]);
    });
    assert_eq!((format(&etcd), etcd.list("/flowsnap/ports/").len()), (json!(1), 4));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_newer_key_that_is_written_by_hand_waits_for_the_format() {
    let (etcd, h1) = fleet();
    let hosts = on_port(three_hosts(), 8472)["hosts"].clone();
    let put = |name: &str| etcd.put(&format!("/flowsnap/hosts/{name}"), &hosts[name]);
    let status = status_at(&h1, ["h1", "h2"].map(put)[1]);
    assert_mentions(&status["problems"].to_string(), &["hosts/h1", "format 2", "`.applied`"]);

    // The hosts change together, when the last of them has the port.
    let status = status_at(&h1, etcd.put(MARKER, json!({ "format": 2 })));
    assert_mentions(&status["problems"].to_string(), &["hosts/h1", "host `h3` has 4789"]);
    assert_eq!(h1.get("/v1/hosts"), three_hosts()["hosts"]);
    assert_eq!(status_at(&h1, put("h3"))["problems"], json!([]));
    assert_eq!(h1.get("/v1/hosts"), hosts);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn no_newer_key_is_left_behind_when_the_format_falls() {
    let etcd = Etcd::start();
    apply(&etcd, &on_port(three_hosts(), 8472), "").text();
    etcd.put("/flowsnap/hosts/h1", &on_port(three_hosts(), 4789)["hosts"]["h1"]);
    apply(&etcd, &three_hosts(), "").text();
    assert!(etcd.list("/flowsnap/").values().all(|value| !value.contains("vxlan_port")));
}
