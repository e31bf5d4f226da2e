//! More flows than a host may have: refused when new, and kept off the switch when stored.

use flowsnap::{Config, Flowsnap, PortCause, StartError, Transaction};
use flowsnap_testkit::{Etcd, Service, Switch, wait_until, workload};
use serde_json::{Value, json};

use crate::daemon::flowsnap;
use crate::run::{Outcome, Scratch, assert_mentions, state_of};

const REFUSAL: &[&str] = &[
    "host `a` would need 10,00",
    "the limit is 2,000,000",
    "address set `s`",
    "group `g`",
    "fewer distinct priorities",
    "--max-flows",
];

fn group(rules: u16) -> Value {
    let rule = |n| json!({ "direction": "ingress", "remote_set": "s", "priority": n });
    json!({ "rules": Value::from_iter((0..rules).map(rule)) })
}

/// Each rule costs host `a` 10,000 flows, and host `b` none.
fn config(rules: u16) -> Value {
    let addresses = Value::from_iter(workload::scattered().take(10_000).map(|it| it.to_string()));
    let port = |host, number, groups: &[&str]| json!({ "host": host, "network": "net", "mac": workload::mac(number), "groups": groups });
    json!({
        "hosts": { "a": {}, "b": {} },
        "networks": { "net": {} },
        "address_sets": { "s": { "addresses": addresses } },
        "groups": { "g": group(rules) },
        "ports": { "vm1": port("a", 1, &["g"]), "vm2": port("b", 2, &[]) },
    })
}

fn run(command: &str, config: &Value, flags: &str) -> Outcome {
    Scratch::with("c.json", config.to_string()).run(format!("{command} c.json {flags}"))
}

#[test]
fn each_command_that_compiles_refuses_it_and_takes_another_limit() {
    let (large, small) = (config(1000), config(1));
    for (command, flags) in [
        ("apply", ""),
        ("compile", ""),
        ("churn", "--random 1"),
        ("trace", "in_port=vm1"),
        ("diff c.json", ""),
    ] {
        let refused = run(command, &large, &format!("{flags} --host a"));
        refused.exits(2, REFUSAL);
        refused.exits(2, &["c.json:"]);
        let flags = format!("{flags} --host a --max-flows 9000");
        run(command, &small, &flags).exits(2, &["the limit is 9,000"]);
    }
    run("apply", &large, "--host b --max-flows 9000").text();
}

#[tokio::test]
async fn an_embedder_starts_from_it_only_if_it_stores_its_configuration() {
    let [large, small] = [2, 1].map(|it| Config::from_json(&config(it).to_string()).unwrap());
    let builder = || Flowsnap::builder(large.clone()).host("a").max_flows(15_000).embedded();
    assert!(matches!(builder().start().await, Err(StartError::Config(_))));

    let switch = builder().persist(|_, _| Ok(())).start().await.unwrap();
    let status = switch.status();
    assert_eq!((status.installed_version(), status.problems().count()), (None, 1));
    assert_eq!(status.port("vm1").unwrap().name(), "pending");
    assert_eq!(status.port_cause("vm1"), Some(PortCause::SwitchAway));

    switch.commit(Transaction::replace(small)).await.unwrap();
    switch.port_active("vm1").await.unwrap();
    assert_eq!(switch.status().problems().count(), 0);
}

#[test]
fn checking_claims_keeps_to_the_limits_whichever_host_they_are_about() {
    let daemon = Service::start(flowsnap(), "--embedded --host a --max-flows 9000");
    let claimed = |host, rules, addresses: [u16; 2]| {
        let port = |number: u16, count| {
            let ips = Vec::from_iter((0..count).map(|it| workload::ipv4(1000 * number + it)));
            json!({ "host": host, "network": "net", "mac": workload::mac(number), "ips": ips, "groups": ["g"] })
        };
        let rule = |n| json!({ "direction": "ingress", "remote_group": "g", "priority": n });
        json!({
            "hosts": { "a": {}, "b": {} },
            "networks": { "net": {} },
            "groups": { "g": { "rules": Value::from_iter((0..rules).map(rule)) } },
            "ports": { "vm1": port(1, addresses[0]), "vm2": port(2, addresses[1]) },
            "expect": { "c": { "from": "vm1", "to": "vm2", "protocol": "icmp", "verdict": "deny" } },
        })
    };
    for host in ["a", "b"] {
        for route in ["PUT /v1/config", "PUT /v1/config?owner=site"] {
            let refused = daemon.request(route, claimed(host, 100, [100, 1])).with_code(400);
            assert_mentions(&refused.to_string(), &["the limit is 9,000", "group `g`"]);
        }
    }
    let socket = format!("--socket {} --dry-run", daemon.socket().display());
    run("apply", &claimed("b", 100, [100, 1]), &socket).exits(2, &["the limit is 9,000"]);
    let refused = daemon.request("PUT /v1/config", claimed("a", 0, [600, 600])).with_code(400);
    assert_mentions(&refused.to_string(), &["expect.c", "250,000 pairs"]);
    daemon.request("PUT /v1/config", claimed("a", 10, [10, 2])).version();
}

/// Puts into the state file what the first release, which had no limit, would have stored.
fn store_too_much(daemon: &Service) {
    daemon.process().kill();
    let database = redb::Database::open(daemon.dir().join("state/state.redb")).unwrap();
    let write = database.begin_write().unwrap();
    let rows = redb::TableDefinition::<(&str, &str), &str>::new("objects");
    write.open_table(rows).unwrap().insert(("groups", "g"), &*group(1000).to_string()).unwrap();
    write.commit().unwrap();
}

fn awaits_the_mend(daemon: &Service) {
    wait_until("the problem", || daemon.status()["problems"].to_string().contains("left as it is"));
    let status = daemon.status();
    assert_mentions(&status["problems"].to_string(), REFUSAL);
    assert_eq!(status["installed_version"], 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_daemon_refuses_it_and_starts_from_it_with_the_switch_untouched() {
    let switch = Switch::start();
    let daemon = Service::start(flowsnap(), format!("--ovs {} --host a", switch.dir().display()));
    daemon.request("PUT /v1/config?wait=installed", config(1)).version();
    let before = state_of(&switch);
    let refused = daemon.request("PUT /v1/groups/g", group(1000)).with_code(400);
    assert_mentions(&refused.to_string(), REFUSAL);
    assert_eq!(daemon.get("/v1/groups/g")["rules"].as_array().unwrap().len(), 1);

    store_too_much(&daemon);
    daemon.restart();
    awaits_the_mend(&daemon);
    wait_until("the connector", || daemon.status()["outage"].to_string().contains("the limit"));
    daemon.request("PUT /v1/groups/g", group(1001)).with_code(400);
    daemon.request("PUT /v1/groups/g", group(900)).version();
    assert_eq!(state_of(&switch), before);

    daemon.request("PUT /v1/groups/g?wait=installed", group(1)).version();
    let status = daemon.status();
    assert_eq!((&status["problems"], &status["flow_mods"]), (&json!([]), &json!(0)));
    assert_eq!(status["ports"]["vm1"]["state"], "active");
}

#[test]
#[ignore = "needs Open vSwitch and etcd: run scripts/test"]
fn a_fleet_refuses_it_and_a_host_outlives_an_etcd_that_holds_it() {
    let (etcd, switch) = (Etcd::start(), Switch::start());
    let target = format!("--etcd {}", etcd.url());
    run("apply", &config(1000), &target).exits(2, REFUSAL);
    run("apply", &config(1), &format!("{target} --max-flows 9000")).exits(2, &["host `a`"]);
    let a =
        Service::start(flowsnap(), format!("--ovs {} {target} --host a", switch.dir().display()));
    run("apply", &config(1), &target).text();
    wait_until("the port", || a.status()["ports"]["vm1"]["state"] == "active");
    let before = state_of(&switch);

    let revision = etcd.put("/flowsnap/groups/g", group(1000));
    let refused = a.request(&format!("GET /v1/groups/g?revision={revision}"), "").with_code(422);
    assert_mentions(&refused.to_string(), REFUSAL);
    assert_eq!(state_of(&switch), before);

    store_too_much(&a);
    a.restart();
    awaits_the_mend(&a);
    let is_halted = || a.status()["etcd"]["halted"].to_string().contains("the limit is");
    wait_until("the halt", is_halted);
    assert_eq!(state_of(&switch), before);

    a.process().kill();
    std::fs::remove_file(a.dir().join("state/state.redb")).unwrap();
    a.restart();
    wait_until("the halt without a copy", is_halted);
    assert_eq!(state_of(&switch), before);

    // The mend must also reach a host whose copy is too large.
    etcd.put("/flowsnap/groups/g", group(1));
    wait_until("the port", || a.status()["ports"]["vm1"]["state"] == "active");
    etcd.put("/flowsnap/groups/g", group(1000));
    store_too_much(&a);
    a.restart();
    let port = json!({ "host": "a", "network": "net", "mac": workload::mac(3) });
    etcd.put("/flowsnap/ports/vm3", port);
    wait_until("the refusal", || a.status()["problems"].to_string().contains("ports/vm3"));

    run("apply", &config(2), &format!("{target} --wait")).text();
    assert_eq!(a.status()["problems"], json!([]));
    assert!(switch.flow_count("br-int") > 20_000);
}
