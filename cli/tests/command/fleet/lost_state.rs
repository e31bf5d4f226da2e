//! A host that has lost its state folder meets bad values.

use std::fs;

use flowsnap_testkit::{Etcd, Service, Switch, wait_until, workload};
use serde_json::{Value, json};

use super::{admitting, apply, fleet, host, names, port, status_at, three_hosts};
use crate::daemon::flowsnap;
use crate::run::{assert_mentions, state_of};

fn lose_state(host: &Service) {
    host.process().kill();
    fs::remove_dir_all(host.dir().join("state")).unwrap();
    host.restart();
}

/// Whether `vm1` may open a connection to the web server of guest `to`.
fn reaches(host: &Service, to: u16) -> bool {
    let ([own_mac, mac], [own_ip, ip]) = ([1, to].map(workload::mac), [1, to].map(workload::ipv4));
    let packet = format!(
        "in_port=vm1,tcp,dl_src={own_mac},dl_dst={mac},nw_src={own_ip},nw_dst={ip},tp_src=999,tp_dst=80"
    );
    host.request("POST /v1/trace", json!({ "packet": packet })).ok()["verdict"] == "forward"
}

/// [`three_hosts`], where `web` also refers to a set, and `vm5` is beside `vm1`.
fn guarded() -> Value {
    let mut config = three_hosts();
    config["address_sets"]["banned"] = json!({ "addresses": ["198.51.100.7"] });
    config["groups"]["open"] = admitting("open", 80);
    let rules = config["groups"]["web"]["rules"].as_array_mut().unwrap();
    rules.push(json!({ "direction": "egress", "action": "deny", "remote_set": "banned" }));
    rules.push(json!({ "direction": "egress", "action": "deny", "remote_group": "db" }));
    config["ports"]["vm5"] = port(5, "h1", "blue", "open");
    config
}

#[test]
#[ignore = "needs etcd and Open vSwitch: run scripts/test"]
fn a_guest_stays_plugged_and_denies_all_whichever_of_its_objects_is_bad() {
    let (etcd, switch) = (Etcd::start(), Switch::start());
    let flags = format!("--ovs {} --etcd {} --host h1", switch.dir().display(), etcd.url());
    let h1 = Service::start(flowsnap(), flags);
    let mut config = guarded();
    config["ports"]["vm1"]["interface"] = "tap1".into();
    apply(&etcd, &config, "--wait").text();
    let row = || switch.vsctl("get interface tap1 _uuid");
    let (plugged, mut misspelt) = (row(), config["ports"]["vm1"].clone());
    misspelt["mac"] = 7.into();
    for (key, value) in [
        ("groups/web", Some("{ not json".to_owned())),
        ("groups/db", None),
        ("address_sets/banned", Some(r#"{"addresses": ["x"]}"#.to_owned())),
        ("networks/blue", Some(r#"{"vni": 0}"#.to_owned())),
        ("hosts/h1", Some("[]".to_owned())),
        ("ports/vm1", Some(misspelt.to_string())),
        ("ports/vm1", Some(port(1, "hl", "blue", "web").to_string())),
        ("ports/vm1", Some("{ not json".to_owned())),
    ] {
        let key = format!("/flowsnap/{key}");
        let revision = value.map_or_else(|| etcd.delete(&key), |value| etcd.put(&key, value));
        status_at(&h1, revision);
        assert!(reaches(&h1, 2), "{key}");

        for restart in [lose_state, Service::restart] {
            restart(&h1);
            let problems = status_at(&h1, revision)["problems"].to_string();
            assert_mentions(&problems, &["/flowsnap/ports/vm1", "denies all"]);
            assert_eq!((row(), reaches(&h1, 2)), (plugged.clone(), false), "{key}");
        }
        apply(&etcd, &config, "--wait").text();
        assert_eq!((row(), reaches(&h1, 2)), (plugged.clone(), true), "{key}");
        assert!(!h1.get("/v1/config").to_string().contains("flowsnap:"));
    }
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn other_ports_go_on_beside_one_that_denies_all() {
    let etcd = Etcd::start();
    apply(&etcd, &guarded(), "").text();
    etcd.put("/flowsnap/groups/web", "{ not json");
    let h1 = host(&etcd, "h1");
    status_at(&h1, etcd.put("/flowsnap/groups/open", admitting("open", 443)));
    assert_eq!(h1.get("/v1/ports/vm5"), guarded()["ports"]["vm5"]);
    assert_eq!(h1.get("/v1/groups/open")["rules"][1]["ports"], "443");
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_rule_still_denies_a_member_that_is_bad_and_allows_it_nothing() {
    let (etcd, h1) = fleet();
    // The denied address is behind `vm2`, which is a router.
    let to_vm4 = |host: &Service| {
        let (from, via) = (workload::mac(1), workload::mac(2));
        let (source, target) = (workload::ipv4(1), workload::ipv4(4));
        let packet = format!(
            "in_port=vm1,tcp,dl_src={from},dl_dst={via},nw_src={source},nw_dst={target},tp_dst=1"
        );
        host.request("POST /v1/trace", json!({ "packet": packet })).ok()["verdict"].clone()
    };
    assert_eq!(to_vm4(&h1), "forward");
    for key in ["ports/vm4", "networks/red", "hosts/h3"] {
        apply(&etcd, &guarded(), "--wait").text();
        let revision = etcd.put(&format!("/flowsnap/{key}"), "{ not json");
        for restart in [lose_state, Service::restart] {
            restart(&h1);
            status_at(&h1, revision);
            assert_eq!((to_vm4(&h1), reaches(&h1, 2)), (json!("drop"), true), "{key}");
            assert!(!names(&h1, "ports").contains(&"vm4".to_owned()));
        }
    }
}

#[test]
#[ignore = "needs etcd and Open vSwitch: run scripts/test"]
fn the_switch_is_left_as_it_is_where_nothing_can_stand_in() {
    let (etcd, switch) = (Etcd::start(), Switch::start());
    let flags = format!("--ovs {} --etcd {} --host h1", switch.dir().display(), etcd.url());
    let h1 = Service::start(flowsnap(), flags);
    let mut config = guarded();
    config["bridges"]["edge"] = json!({ "mode": "flows" });
    config["ports"]["uplink"] = json!({ "host": "h1", "bridge": "edge" });
    config["flow_sets"]["guard"] = json!({ "bridge": "edge", "flows": ["ip actions=drop"] });
    let unreadable = ["bridges/edge", "flow_sets/guard", "ports/uplink", "ports/vm1", "ports/vm4"];
    let mut no_device = config["ports"]["vm5"].clone();
    no_device["interface"] = json!(["tap5"]);
    let unreadable = unreadable.into_iter().map(|key| (key, "{ not json".to_owned()));
    for (key, value) in unreadable.chain([("ports/vm5", no_device.to_string())]) {
        apply(&etcd, &config, "--wait").text();
        let before = state_of(&switch);
        etcd.put(&format!("/flowsnap/{key}"), value);
        etcd.compact();
        lose_state(&h1);
        wait_until(key, || h1.status()["etcd"]["halted"].to_string().contains(key));
        assert_eq!(state_of(&switch), before, "{key}");
    }

    // A key that never had another value cannot be what anything runs on.
    apply(&etcd, &config, "--wait").text();
    etcd.put("/flowsnap/ports/junk", "{ not json");
    etcd.put("/flowsnap/ports/too-long-for-a-device", port(6, "h1", "blue", "web"));
    let revision = etcd.put("/flowsnap/bridges/junk", "{ not json");
    lose_state(&h1);
    status_at(&h1, revision);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn the_winner_of_a_conflict_follows_from_what_etcd_holds() {
    let (etcd, h1) = fleet();
    let h2 = host(&etcd, "h2");
    let impostor = || etcd.put("/flowsnap/ports/impostor", port(2, "h3", "blue", "web"));
    let rewritten = || etcd.put("/flowsnap/ports/vm2", port(2, "h2", "blue", "web"));
    let malformed = || etcd.put("/flowsnap/ports/vm2", json!({ "host": "h2", "mac": 7 }));
    let steps: [(&dyn Fn() -> i64, _); 4] = [
        (&impostor, "vm2"),
        (&rewritten, "impostor"),
        (&impostor, "vm2"),
        (&malformed, "impostor"),
    ];
    for (write, winner) in steps {
        let (revision, h3) = (write(), host(&etcd, "h3"));
        for host in [&h1, &h3] {
            status_at(host, revision);
            let ports = host.get("/v1/ports");
            let claimants = ["vm2", "impostor"].into_iter();
            let holders = Vec::from_iter(claimants.filter(|it| ports[it]["network"] == "blue"));
            assert_eq!(holders, [winner]);
        }
        assert_eq!(status_at(&h2, revision)["ports"]["vm2"]["state"], "active");
    }
}
