//! Too many ports on one MAC: refused when new, and a problem when stored.

use flowsnap::{Config, Flowsnap, SwitchError, Transaction};
use flowsnap_testkit::{Etcd, Service, Switch, wait_until, workload};
use serde_json::{Value, json};

use crate::daemon::flowsnap;
use crate::run::{Outcome, Scratch, apply_with, assert_mentions, state_of};

const REFUSAL: &[&str] = &["02:00:00:00:ff:ff", "the limit is 8", "`address_pairs`"];

fn sharer(number: u16) -> Value {
    let pair = json!({ "ip": "10.9.9.9", "mac": "02:00:00:00:ff:ff" });
    json!({ "host": "a", "network": "blue", "mac": workload::mac(number), "address_pairs": [pair] })
}

/// Ports `p01` and so on, on host `a`.
fn sharing(ports: u16) -> Value {
    let ports = Value::from_iter((1..=ports).map(|it| (format!("p{it:02}"), sharer(it))));
    json!({ "hosts": { "a": {}, "b": {} }, "networks": { "blue": {} }, "ports": ports })
}

/// [`sharing`], with a change that has nothing to do with it, and a claim.
fn edited(ports: u16) -> Value {
    let mut config = sharing(ports);
    config["ports"]["p01"]["ips"] = json!(["10.0.0.1"]);
    config["expect"]["shut"] = json!({ "from": "192.0.2.9", "to": "p01", "protocol": "tcp", "port": 22, "verdict": "deny" });
    config
}

/// Each object's kind, name and JSON.
fn objects(config: &Value) -> impl Iterator<Item = (&str, &str, String)> {
    config.as_object().unwrap().iter().flat_map(|(kind, all)| {
        let all = all.as_object().unwrap().iter();
        all.map(move |(name, object)| (kind.as_str(), name.as_str(), object.to_string()))
    })
}

fn run(command: &str, config: &Value, flags: &str) -> Outcome {
    Scratch::with("c.json", format!("{config:#}")).run(format!("{command} c.json {flags}"))
}

/// Applies files to a store that holds ten sharers, until `problem` finds that mended.
fn mend(target: &str, wait: &str, problem: impl Fn(Option<&str>)) {
    problem(Some("10 ports"));
    for flags in ["--dry-run", wait] {
        let flags = format!("{target} {flags}");
        let refused = run("apply", &edited(11), &flags);
        refused.exits(2, REFUSAL);
        refused.exits(2, &["c.json:", "port `p11`", "11 ports"]);
        run("apply", &edited(10), &flags).text();
    }
    let flags = format!("{target} {wait}");
    run("apply", &edited(9), &flags).text();
    problem(Some("9 ports"));
    run("apply", &edited(10), &flags).exits(2, REFUSAL);
    run("apply", &edited(8), &flags).text();
    problem(None);
}

#[test]
fn a_file_past_the_limit_is_refused_whichever_host_reads_it() {
    for (command, flags) in [
        ("apply", "--host a"),
        ("compile", "--host a"),
        ("apply", "--host b"),
        ("churn", "--host a --random 1"),
    ] {
        run(command, &sharing(8), flags).text();
        let refused = run(command, &sharing(9), flags);
        refused.exits(2, REFUSAL);
        refused.exits(2, &["c.json:", "ports.p09.address_pairs"]);
    }
}

#[test]
fn a_diff_starts_from_an_excess_and_refuses_a_larger_one() {
    let scratch = Scratch::with("old.json", sharing(10).to_string());
    scratch.write("fewer.json", edited(9).to_string());
    scratch.write("more.json", sharing(11).to_string());
    assert_mentions(&scratch.run("diff old.json fewer.json --host a").stdout, &["p10"]);
    scratch.run("diff old.json more.json --host a").exits(2, REFUSAL);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_refused_file_leaves_the_switch_alone() {
    let switch = Switch::start();
    apply_with(&switch, &sharing(8).to_string(), "--host a").text();
    let before = state_of(&switch);
    apply_with(&switch, &sharing(9).to_string(), "--host a").exits(2, REFUSAL);
    assert_eq!(state_of(&switch), before);
}

#[tokio::test]
async fn an_embedder_s_own_store_runs_with_a_problem() {
    let stored = Config::from_json(&sharing(9).to_string()).unwrap();
    let switch = Flowsnap::builder(stored).host("a").embedded().start().await.unwrap();
    switch.port_active("p09").await.unwrap();
    let status = switch.status();
    assert!(matches!(Vec::from_iter(status.problems())[..], [SwitchError::PastLimit { .. }]));

    let mut mended = Transaction::new();
    mended.delete_port("p09");
    switch.installed(switch.commit(mended).await.unwrap()).await.unwrap();
    assert_eq!(switch.status().problems().count(), 0);
}

fn a_state_file_runs_until_it_is_mended(switch: &str) {
    // The rows that the first release, which had no limit, would have written.
    let daemon = Service::start(flowsnap(), format!("{switch} --host a"));
    daemon.request("PUT /v1/config", sharing(8)).version();
    daemon.process().kill();
    let database = redb::Database::open(daemon.dir().join("state/state.redb")).unwrap();
    let write = database.begin_write().unwrap();
    let rows = redb::TableDefinition::<(&str, &str), &str>::new("objects");
    for (kind, name, json) in objects(&sharing(10)) {
        write.open_table(rows).unwrap().insert((kind, name), &*json).unwrap();
    }
    write.commit().unwrap();
    drop(database);
    daemon.restart();

    daemon.get("/v1/ports/p10?wait=active");
    let refused = daemon.request("PUT /v1/ports/p11", sharer(11)).with_code(400);
    assert_eq!(refused["path"], "ports.p11.address_pairs");
    let socket = format!("--socket {}", daemon.socket().display());
    mend(&socket, "", |problem| {
        let problems = daemon.get("/v1/status?wait=installed")["problems"].clone();
        assert_eq!(problems.as_array().unwrap().len(), problem.iter().count(), "{problems}");
        Scratch::new().run(format!("status {socket}")).says(problem.as_slice());
    });
}

#[test]
fn a_state_file_runs_on_the_embedded_switch_until_it_is_mended() {
    a_state_file_runs_until_it_is_mended("--embedded");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_state_file_runs_on_a_real_switch_until_it_is_mended() {
    let switch = Switch::start();
    a_state_file_runs_until_it_is_mended(&format!("--ovs {}", switch.dir().display()));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_fleet_runs_until_it_is_mended() {
    let etcd = Etcd::start();
    let target = format!("--etcd {}", etcd.url());
    run("apply", &sharing(9), &target).exits(2, &["host `a`", "the limit is 8"]);
    let stored = sharing(10);
    let put = |(kind, name, json)| etcd.put(&format!("/flowsnap/{kind}/{name}"), json);
    let revision = objects(&stored).map(put).max().unwrap();
    let [a, b] =
        ["a", "b"].map(|it| Service::start(flowsnap(), format!("--embedded {target} --host {it}")));
    a.get(&format!("/v1/ports/p10?revision={revision}&wait=active"));

    let revision = etcd.put("/flowsnap/ports/p11", sharer(11));
    let refused = a.request(&format!("GET /v1/ports/p11?revision={revision}"), "").with_code(422);
    assert_mentions(&refused.to_string(), REFUSAL);
    let revision = etcd.delete("/flowsnap/ports/p11");
    assert_eq!(b.get(&format!("/v1/status?revision={revision}"))["problems"], json!([]));

    mend(&target, "--wait", |problem| {
        let status = |flags| Scratch::new().run(format!("status {target} {flags}"));
        wait_until("the report", || {
            let report = status("--json").json()["hosts"]["a"].clone();
            let problems = report["problems"].as_array().unwrap();
            problems.len() == problem.iter().count()
                && problem.is_none_or(|it| problems[0]["error"].as_str().unwrap().starts_with(it))
                && report["refusals"] == json!([])
        });
        status("").says(problem.as_slice());
        assert_eq!(a.status()["problems"].as_array().unwrap().len(), problem.iter().count());
    });
}
