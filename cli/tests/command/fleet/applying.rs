//! `apply --etcd` and `status --etcd`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use flowsnap_testkit::{Etcd, Service, Switch, wait_until, workload};
use serde_json::{Value, json};

use super::{admitting, apply, crowded, fleet, host, names, port, status_at, three_hosts};
use crate::daemon::flowsnap;
use crate::run::{Scratch, assert_mentions};

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn only_what_differs_is_written() {
    let (etcd, mut config) = (Etcd::start(), three_hosts());
    assert_eq!(apply(&etcd, &config, "--json").json()["written"], 11);
    assert_eq!(etcd.list("/flowsnap/networks/")["/flowsnap/networks/red"], r#"{"vni":2}"#);

    let revision = etcd.put("/flowsnap/networks/red", r#"{ "vni": "2" }"#);
    apply(&etcd, &config, "").says(&["etcd matched already"]);
    config["groups"]["web"] = admitting("web", 443);
    config["ports"].as_object_mut().unwrap().remove("vm4");
    apply(&etcd, &config, "--dry-run").says(&["change group web", "remove port vm4", "2 objects"]);
    assert_eq!(etcd.revision(), revision);

    let summary = apply(&etcd, &config, "--json").json();
    assert_eq!([&summary["written"], &summary["deleted"]], [1, 1]);
    assert_eq!(etcd.list("/flowsnap/ports/").len(), 3);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn what_any_host_would_refuse_is_refused_before_anything_is_written() {
    let etcd = Etcd::start();
    let refusal = |edit: &dyn Fn(&mut Value)| {
        let mut config = three_hosts();
        edit(&mut config);
        apply(&etcd, &config, "")
    };
    refusal(&|it| it["ports"]["vm1"]["host"] = Value::Null)
        .exits(2, &["fleet.json", "must have a `host`"]);
    refusal(&|it| it["ports"]["vm1"]["network"] = "green".into())
        .exits(2, &["fleet.json", "green"]);
    refusal(&|it| it["ports"]["vm4"]["interface"] = "vm3".into()).exits(2, &["device name `vm3`"]);
    refusal(&|it| *it = json!({})).exits(2, &["--allow-empty"]);
    refusal(&|it| *it = json!({ "networks": { "blue": {} } })).exits(2, &["no `hosts`"]);
    let claim =
        json!({ "from": "vm1", "to": "vm2", "protocol": "tcp", "port": 22, "verdict": "allow" });
    refusal(&|it| it["expect"]["ssh-works"] = claim.clone()).exits(1, &["ssh-works"]);
    let addresses = Vec::from_iter(workload::scattered().take(100_000));
    refusal(&|it| it["address_sets"]["big"] = json!({ "addresses": addresses }))
        .exits(2, &["split this"]);
    let too_wide = |config: &mut Value| {
        for number in 10..700 {
            let name = workload::name(number);
            config["ports"][&name] = port(number, &name, "blue", "web");
            config["hosts"][name] = json!({ "vtep": workload::ipv4(number) });
        }
    };
    refusal(&too_wide).exits(2, &["64 KiB"]);
    assert_eq!(etcd.revision(), 1);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_host_has_only_what_concerns_it_and_its_api_says_where_changes_go() {
    let (etcd, h1) = fleet();
    assert_eq!(names(&h1, "ports"), ["vm1", "vm2", "vm3"]);
    assert_eq!([names(&h1, "networks"), names(&h1, "groups")], [["blue"], ["web"]]);
    let refusal = h1.request("PUT /v1/networks/green", "{}").with_code(409);
    assert_mentions(&refusal.to_string(), &[&etcd.url(), "/flowsnap/KIND/NAME"]);

    // A rule that names a group needs its members, whatever their network.
    status_at(&h1, etcd.put("/flowsnap/groups/web", admitting("db", 80)));
    assert_eq!(names(&h1, "ports"), ["vm1", "vm2", "vm3", "vm4"]);
    status_at(&h1, etcd.delete("/flowsnap/ports/vm1"));
    assert_eq!([names(&h1, "ports"), names(&h1, "bridges")], [vec![], vec!["br-int"]]);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_host_has_its_own_mirrors_with_the_ports_that_are_there() {
    let (etcd, h1) = fleet();
    let mut config = three_hosts();
    for (name, host) in [("tap1", "h1"), ("tap2", "h2")] {
        config["ports"][name] = json!({ "host": host, "bridge": "br-int" });
        config["mirrors"][name] = json!({ "ports": ["vm1", "vm2"], "output": name });
    }
    config["bridges"]["br-int"] = json!({});
    apply(&etcd, &config, "--wait").text();
    let watching = |ports: &[&str]| json!({ "tap1": { "ports": ports, "output": "tap1" } });
    assert_eq!(h1.get("/v1/mirrors"), watching(&["vm1"]));
    status_at(&h1, etcd.put("/flowsnap/ports/vm2", port(2, "h1", "blue", "web")));
    assert_eq!(h1.get("/v1/mirrors"), watching(&["vm1", "vm2"]));
    status_at(&h1, etcd.delete("/flowsnap/ports/vm1"));
    assert_eq!(h1.get("/v1/mirrors"), watching(&["vm2"]));

    // The last one leaves, and a host that starts afterwards takes the mirror as it does.
    let revision = etcd.put("/flowsnap/ports/vm2", port(2, "h2", "blue", "web"));
    for host in [&h1, &host(&etcd, "h1")] {
        let status = status_at(host, revision);
        assert_eq!([&status["problems"], &status["etcd"]["halted"]], [&json!([]), &Value::Null]);
        assert_eq!(names(host, "ports"), ["tap1"]);
    }
    h1.restart();
    status_at(&h1, etcd.put("/flowsnap/ports/vm1", port(1, "h1", "blue", "web")));
    assert_eq!(h1.get("/v1/mirrors"), watching(&["vm1"]));
}

#[test]
#[ignore = "needs etcd and Open vSwitch: run scripts/test"]
fn a_change_on_a_network_that_a_host_lacks_costs_it_no_flow_mod_and_no_write() {
    let (etcd, switch) = (Etcd::start(), Switch::start());
    let flags = format!("--ovs {} --etcd {} --host h1", switch.dir().display(), etcd.url());
    let h1 = Service::start(flowsnap(), flags);
    apply(&etcd, &three_hosts(), "--wait").text();
    let work =
        |status: Value| ["flow_mods", "store_writes"].map(|key| status[key].as_u64().unwrap());
    let before = work(h1.status());

    etcd.put("/flowsnap/hosts/h4", json!({ "vtep": "192.0.2.4" }));
    etcd.put("/flowsnap/ports/vm5", port(5, "h4", "red", "db"));
    assert_eq!(work(status_at(&h1, etcd.put("/flowsnap/groups/db", admitting("db", 1)))), before);
    let after = work(status_at(&h1, etcd.put("/flowsnap/ports/vm5", port(5, "h4", "blue", "db"))));
    assert!(after[0] > before[0] && after[1] == before[1] + 1);

    switch.vswitchd().kill();
    let status = || Scratch::new().run(format!("status --etcd {} --json", etcd.url())).json();
    wait_until("a host without its switch to lag", || {
        status()["hosts"]["h1"]["state"] == "lagging"
    });
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn no_host_acts_on_half_of_a_large_apply_and_two_at_once_take_turns() {
    let (etcd, h1) = fleet();
    let done = AtomicBool::new(false);
    let members = |group| {
        let ports = h1.get("/v1/ports");
        let all = ports.as_object().unwrap();
        (all.len(), all.values().filter(|port| port["groups"][0] == group).count())
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                let seen = members("db");
                assert!([(3, 0), (303, 0), (303, 300)].contains(&seen), "{seen:?}");
                thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let etcd = &etcd;
        let applies =
            ["web", "db"].map(|it| scope.spawn(move || apply(etcd, &crowded(it), "--wait --json")));
        let outcomes = applies.map(|apply| apply.join());
        done.store(true, Relaxed);
        let [web, db] = outcomes.map(|outcome| outcome.unwrap().json()["revision"].as_i64());
        assert_eq!(members("db"), (303, if db > web { 300 } else { 0 }));
    });
    assert_eq!(h1.count("transactions"), 3);
    assert_eq!(
        (etcd.list("/flowsnap/ports/").len(), etcd.list("/flowsnap/.staged/").len()),
        (304, 0)
    );
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn an_apply_that_died_has_taken_effect_whole_or_not_at_all_and_the_next_tidies_up() {
    let (etcd, h1) = fleet();
    let stage = || {
        etcd.put("/flowsnap/.staged/ports/vm2", "");
        etcd.put("/flowsnap/.staged/ports/vm5", port(5, "h1", "blue", "web"))
    };
    let both_have = |revision, ports: &[&str]| {
        for host in [&h1, &host(&etcd, "h1")] {
            status_at(host, revision);
            assert_eq!(names(host, "ports"), ports);
        }
    };
    both_have(stage(), &["vm1", "vm2", "vm3"]);
    assert_eq!(apply(&etcd, &three_hosts(), "--json").json()["written"], 0);
    assert!(etcd.list("/flowsnap/.staged/").is_empty());

    stage();
    both_have(
        etcd.put("/flowsnap/.applied", json!({ "format": 1, "staged": true })),
        &["vm1", "vm3", "vm5"],
    );
    assert_mentions(&h1.status()["problems"].to_string(), &["/flowsnap/.applied", "not finished"]);
    let summary = apply(&etcd, &three_hosts(), "--json").json();
    assert_eq!([&summary["written"], &summary["deleted"]], [1, 1]);
    both_have(summary["revision"].as_i64().unwrap(), &["vm1", "vm2", "vm3"]);
    assert!(etcd.list("/flowsnap/.staged/").is_empty() && h1.status()["problems"] == json!([]));
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_wait_names_the_host_that_lags_and_status_shows_the_fleet() {
    let (etcd, _h1) = fleet();
    let h2 = Service::start(flowsnap(), format!("--ovs no-switch --etcd {} --host h2", etcd.url()));
    let late = apply(&etcd, &three_hosts(), "--wait --timeout 1");
    late.exits(1, &["not installed on h2", "no-switch/db.sock"]);
    assert!(!late.stderr.contains("h1"));

    let status = |flags| Scratch::new().run(format!("status --etcd {} {flags}", etcd.url()));
    status("").says(&["1 host installed, 1 lagging, 1 down"]);
    let states =
        || ["h1", "h2", "h3"].map(|host| status("--json").json()["hosts"][host]["state"].clone());
    assert_eq!(states(), ["installed", "lagging", "down"]);

    // A daemon that is killed withdraws nothing, so this waits for its lease.
    h2.process().kill();
    let summary = apply(&etcd, &three_hosts(), "--wait --json").json();
    assert_eq!([&summary["installed"], &summary["down"]], [&json!(["h1"]), &json!(["h2", "h3"])]);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn an_empty_apply_that_is_meant_empties_the_hosts_and_a_host_that_stops_is_not_awaited() {
    let (etcd, h1) = fleet();
    let h2 = host(&etcd, "h2");
    wait_until("h2 to have ports", || !names(&h2, "ports").is_empty());
    assert!(h2.process().terminate().success());
    assert_eq!(
        apply(&etcd, &json!({}), "--allow-empty --wait --json").json()["installed"],
        json!(["h1"])
    );
    assert_eq!(h1.get("/v1/config"), json!({ "format": 1 }));

    h2.restart();
    wait_until("h2 to catch up", || names(&h2, "ports").is_empty());
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_broken_claim_across_hosts_keeps_a_file_out_of_etcd() {
    let (etcd, mut config) = (Etcd::start(), three_hosts());
    let claim =
        json!({ "from": "vm1", "to": "vm2", "protocol": "tcp", "port": 22, "verdict": "allow" });
    config["expect"] = json!({ "managed": claim });
    apply(&etcd, &config, "").exits(1, &["managed", "ingress to vm2"]);
    assert!(etcd.list("/flowsnap/").is_empty());

    config["expect"]["managed"]["port"] = 80.into();
    apply(&etcd, &config, "").text();
}
