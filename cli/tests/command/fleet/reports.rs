//! Who writes to etcd for a change, and what a wait makes of that.

use std::collections::BTreeMap;

use flowsnap_testkit::{Etcd, Service, wait_until};
use serde_json::{Value, json};

use super::{admitting, apply, crowded, host, port, status_at, three_hosts};
use crate::run::Scratch;

const HOSTS: [&str; 3] = ["h1", "h2", "h3"];

/// A fleet of which every host is up, and which is therefore in format 2.
fn quiet_fleet() -> (Etcd, [Service; 3]) {
    let etcd = Etcd::start();
    let hosts = HOSTS.map(|name| host(&etcd, name));
    apply(&etcd, &three_hosts(), "--wait").text();
    assert_eq!(format(&etcd), 2);
    (etcd, hosts)
}

fn format(etcd: &Etcd) -> Value {
    let marker = etcd.list("/flowsnap/.applied").into_values().next().unwrap();
    serde_json::from_str::<Value>(&marker).unwrap()["format"].clone()
}

fn status(etcd: &Etcd) -> Value {
    Scratch::new().run(format!("status --etcd {} --json", etcd.url())).json()
}

fn states(etcd: &Etcd) -> [Value; 3] {
    let status = status(etcd);
    HOSTS.map(|host| status["hosts"][host]["state"].clone())
}

/// How often each host has written its report.
fn writes(etcd: &Etcd) -> BTreeMap<&'static str, Value> {
    let count = |host| {
        let key = Etcd::range(&format!("/flowsnap/~status/{host}"));
        (host, etcd.call("kv/range", &key)["kvs"][0]["version"].clone())
    };
    HOSTS.map(count).into()
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn only_the_hosts_that_a_change_concerns_write() {
    let (etcd, hosts) = quiet_fleet();
    let writers_for = |change: &dyn Fn() -> i64| {
        let (before, revision) = (writes(&etcd), change());
        hosts.iter().for_each(|host| drop(status_at(host, revision)));
        wait_until("the reports", || states(&etcd) == ["installed"; 3]);
        let after = writes(&etcd);
        Vec::from_iter(HOSTS.into_iter().filter(|host| before[host] != after[host]))
    };
    let applied = |config: &Value| {
        let summary = apply(&etcd, config, "--wait --json").json();
        assert_eq!(summary["installed"], json!(HOSTS));
        summary["revision"].as_i64().unwrap()
    };
    let mut config = three_hosts();
    config["groups"]["db"] = admitting("db", 1);
    assert_eq!(writers_for(&|| applied(&config)), ["h3"]);
    // Too large for one transaction of etcd.
    for number in 100..400 {
        config["ports"][format!("vm{number}")] = port(number, "h3", "red", "db");
    }
    assert_eq!(writers_for(&|| applied(&config)), ["h3"]);
    assert_eq!(writers_for(&|| etcd.put("/flowsnap/networks/unused", "{}")), [""; 0]);
    assert_eq!(writers_for(&|| etcd.delete("/flowsnap/ports/vm4")), ["h3"]);

    // Bad values stay with their hosts too, and the fleet's status has them all.
    assert_eq!(writers_for(&|| etcd.put("/flowsnap/groups/junk", "{ not json")), [""; 0]);
    assert_eq!(writers_for(&|| etcd.put("/flowsnap/groups/db", "{ not json")), ["h3"]);
    assert!(status(&etcd)["problems"]["/flowsnap/groups/junk"].is_string());
    assert_eq!(writers_for(&|| etcd.put("/flowsnap/groups/web", admitting("web", 1))), HOSTS);
    assert_eq!(writers_for(&|| applied(&crowded("web"))), HOSTS);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_wait_knows_a_silent_host_that_is_current_from_one_that_is_not() {
    let (etcd, [_h1, _h2, h3]) = quiet_fleet();
    let mut config = three_hosts();
    h3.process().pause();
    config["networks"]["unused"] = json!({});
    assert_eq!(apply(&etcd, &config, "--wait --json").json()["installed"], json!(HOSTS));

    // It lacks a deletion, which the later applies do not repeat, and then a change that was undone.
    etcd.delete("/flowsnap/ports/vm4");
    assert_eq!(states(&etcd), ["installed", "installed", "lagging"]);
    let mut without = config.clone();
    without["ports"].as_object_mut().unwrap().remove("vm4");
    for config in [&without, &config] {
        apply(&etcd, config, "--wait --timeout 1").exits(1, &["not installed on h3"]);
    }
    h3.process().resume();
    apply(&etcd, &config, "--wait").text();

    etcd.delete("/flowsnap/~status/");
    wait_until("the reports to come back", || states(&etcd) == ["installed"; 3]);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn hosts_answer_every_revision_while_one_runs_the_first_release() {
    let etcd = Etcd::start();
    let _hosts = ["h1", "h2"].map(|name| host(&etcd, name));
    let report = |revision: i64| {
        let report = json!({ "format": 1, "revision": revision, "installed_revision": revision });
        etcd.put("/flowsnap/~status/h3", report)
    };
    // A host that is down may be such a one.
    apply(&etcd, &three_hosts(), "--wait").text();
    report(etcd.revision());
    let mut config = three_hosts();
    config["networks"]["unused"] = json!({});
    apply(&etcd, &config, "--wait --timeout 1").exits(1, &["not installed on h3"]);
    let revision = apply(&etcd, &config, "--json").json()["revision"].as_i64().unwrap();
    report(revision);
    apply(&etcd, &config, "--wait").text();
    // This is all that an older command goes by.
    for written in etcd.list("/flowsnap/~status/").values() {
        assert_eq!(serde_json::from_str::<Value>(written).unwrap()["installed_revision"], revision);
    }
    assert_eq!(format(&etcd), 1);

    let h3 = host(&etcd, "h3");
    apply(&etcd, &config, "--wait").text();
    assert!(h3.process().terminate().success());
    apply(&etcd, &three_hosts(), "--wait").text();
    assert_eq!(format(&etcd), 2);

    report(0);
    apply(&etcd, &three_hosts(), "").text();
    assert_eq!(format(&etcd), 1);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_wait_fails_when_no_host_is_up_or_one_refuses_an_object() {
    let etcd = Etcd::start();
    apply(&etcd, &three_hosts(), "--wait").exits(1, &["is in etcd", "no host is up"]);

    // As the first release reports it.
    let refuse = |key: &str| {
        let (revision, problem) = (etcd.revision(), json!({ "key": key, "error": "it is odd" }));
        let report =
            json!({ "revision": revision, "installed_revision": revision, "problems": [problem] });
        etcd.put("/flowsnap/~status/h2", report);
        apply(&etcd, &three_hosts(), "--wait")
    };
    refuse("/flowsnap/ports/vm2").exits(1, &["h2: it refuses /flowsnap/ports/vm2: it is odd"]);
    refuse("/flowsnap/prots/vm2").text();

    let revision = etcd.revision();
    let report =
        json!({ "revision": revision, "installed_revision": revision, "refusals": ["no"] });
    etcd.put("/flowsnap/~status/h2", report);
    apply(&etcd, &three_hosts(), "--wait").exits(1, &["h2: no"]);
}
