//! Whatever someone puts into etcd, or takes out, a host keeps what is good.

use flowsnap_testkit::{Service, wait_until};
use serde_json::{Value, json};

use super::{admitting, apply, fleet, host, names, port, status_at, three_hosts};
use crate::daemon::config_of;
use crate::run::{Scratch, assert_mentions};

fn troubled_keys(status: &Value) -> Vec<&str> {
    let problems = status["etcd"]["problems"].as_array().unwrap();
    problems.iter().map(|problem| problem["key"].as_str().unwrap()).collect()
}

fn await_halt(host: &Service, words: &str) {
    wait_until(words, || host.status()["etcd"]["halted"].to_string().contains(words));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn bad_values_are_reported_by_key_while_the_last_good_ones_stay_and_others_go_on() {
    let (etcd, h1) = fleet();
    let before = config_of(&h1);
    etcd.put("/flowsnap/groups/web", "{ not json");
    etcd.put("/flowsnap/ports/vm1", port(1, "h1", "green", "web"));
    etcd.put("/flowsnap/ports/vm6", json!({ "network": "blue", "mac": "02:00:00:00:00:06" }));
    etcd.put("/flowsnap/address_sets/x", json!({ "file": "list.txt" }));
    etcd.put("/flowsnap/prots/vm7", "{}");
    etcd.delete("/flowsnap/networks/blue");
    let revision = etcd.put("/flowsnap/ports/vm5", port(5, "h1", "blue", "web"));
    let keys =
        ["networks/blue", "address_sets/x", "groups/web", "ports/vm1", "ports/vm6", "prots/vm7"];
    let keys = keys.map(|key| format!("/flowsnap/{key}"));
    for restarted in [false, true] {
        if restarted {
            h1.restart();
        }
        assert_eq!(troubled_keys(&status_at(&h1, revision)), keys);
        assert!(before.diff(&config_of(&h1)).map(|change| change.name).eq(["vm5"]));
    }
    let confirm =
        |port| h1.request(&format!("GET /v1/ports/{port}?revision={revision}&wait=active"), "");
    assert_mentions(&confirm("vm1").with_code(422).to_string(), &["green"]);
    confirm("vm5").ok();
    assert_mentions(&h1.process().log(), &["/flowsnap/groups/web", "not valid JSON"]);
    let status = || Scratch::new().run(format!("status --etcd {}", etcd.url())).stdout;
    wait_until("the report", || status().contains("/flowsnap/ports/vm1"));

    status_at(&h1, etcd.put("/flowsnap/networks/green", "{}"));
    assert_eq!(h1.get("/v1/ports/vm1")["network"], "green");
    etcd.delete("/flowsnap/prots/");
    apply(&etcd, &three_hosts(), "--wait").text();
    assert_eq!((config_of(&h1), &h1.status()["problems"]), (before, &json!([])));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn of_two_ports_in_conflict_a_new_host_takes_the_older_as_running_hosts_did() {
    let (etcd, h1) = fleet();
    let revision = etcd.put("/flowsnap/ports/impostor", port(2, "h3", "blue", "web"));
    for host in [h1, host(&etcd, "h2")] {
        assert_eq!(troubled_keys(&status_at(&host, revision)), ["/flowsnap/ports/impostor"]);
    }
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_prefix_that_is_suddenly_empty_empties_nothing() {
    let (etcd, h1) = fleet();
    let before = config_of(&h1);
    etcd.delete("/flowsnap/");
    await_halt(&h1, "no /flowsnap/hosts/h1");
    etcd.put("/flowsnap/networks/lonely", "{}");
    h1.restart();
    await_halt(&h1, "no /flowsnap/hosts/h1");
    assert_eq!(config_of(&h1), before);

    let mut config = three_hosts();
    config["ports"].as_object_mut().unwrap().remove("vm2");
    apply(&etcd, &config, "--wait").says(&["h1"]);
    assert_eq!(names(&h1, "ports"), ["vm1", "vm3"]);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_newer_format_halts_hosts_and_applies() {
    let (etcd, h1) = fleet();
    let before = config_of(&h1);
    etcd.put("/flowsnap/.applied", json!({ "format": 99 }));
    let revision = etcd.put("/flowsnap/groups/web", admitting("web", 1));
    await_halt(&h1, "newer flowsnap");
    h1.request(&format!("GET /v1/status?revision={revision}&timeout=0.2"), "").with_code(504);
    apply(&etcd, &three_hosts(), "").exits(1, &["newer flowsnap"]);
    assert_eq!(config_of(&h1), before);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_stored_copy_is_not_started_under_another_name() {
    let (etcd, h1) = fleet();
    h1.process().terminate();
    let (state, url) = (h1.dir().join("state"), etcd.url());
    let misspelt = format!("serve --embedded --state {} --etcd {url} --host hl", state.display());
    Scratch::new().run(misspelt).exits(2, &["other than `hl`"]);
}
