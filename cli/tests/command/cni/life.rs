//! Containers that come, work and go.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use flowsnap_testkit::DEADLINE;
use serde_json::{Value, json};

use super::node::{Container, answer};
use super::{assert_fails, node};
use crate::run::assert_mentions;

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn containers_talk_as_their_groups_allow_and_leave_nothing() {
    let node = node();
    let [client, server] = ["client", "server"].map(Container::new);
    let pod = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0";
    let mut add = node.plugin("ADD", Value::Null);
    let result = answer(add.envs(client.variables()).env("CNI_ARGS", pod)).unwrap();
    let port = result["interfaces"][0]["name"].as_str().unwrap();
    assert_eq!(node.daemon.status()["ports"][port]["state"], "active");
    assert!(node.daemon.get("/v1/ports?label=cni.pod=web-0")[port].is_object());
    let inside = json!({ "name": "eth0", "mac": "0a:f4:0a:05:00:02", "sandbox": client.path() });
    assert_eq!(result["interfaces"][1], inside);
    let ip = json!({ "address": "10.5.0.2/24", "gateway": "10.5.0.1", "interface": 1 });
    assert_eq!((&result["cniVersion"], &result["ips"][0]), (&json!("1.0.0"), &ip));
    assert_eq!(result["dns"], json!({ "nameservers": ["192.0.2.53"] }));
    assert_mentions(&client.inside.run("ip link show eth0"), &["mtu 1450"]);
    assert_mentions(&client.inside.run("ip route"), &["default via 10.5.0.1 dev eth0"]);
    assert_mentions(&client.inside.run("ip -6 route"), &["via fd05::1 dev eth0"]);
    assert!(!client.offloads_checksums());

    node.add(&server);
    client.talk_to(&server, "10.5.0.3:80");
    client.talk_to(&server, "[fd05::3]:80");
    let closed = server.inside.enter(|| TcpListener::bind("10.5.0.3:22")).unwrap();
    let (closed, patience) = (closed.local_addr().unwrap(), Duration::from_millis(300));
    client.inside.enter(|| TcpStream::connect_timeout(&closed, patience)).unwrap_err();

    for container in [&client, &client, &server] {
        assert_eq!(node.call("DEL", container, Value::Null), Ok(Value::Null));
    }
    assert_eq!(node.parts(), [0; 3]);
    assert!(!node.switch.vsctl("list-ports br-int").contains("cni"));
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn the_hosts_end_of_the_pair_is_no_way_past_the_rules() {
    let (node, container) = (node(), Container::new("one"));
    let result = node.add(&container);
    let [end, mac] = ["name", "mac"].map(|key| result["interfaces"][0][key].as_str().unwrap());
    node.host.run("ip address add 192.0.2.9/32 dev lo");
    container.inside.ip([
        "route add 192.0.2.9 dev eth0".into(),
        format!("neighbour add 192.0.2.9 lladdr {mac} dev eth0"),
    ]);
    let listener = node.host.enter(|| UdpSocket::bind("192.0.2.9:9000")).unwrap();
    listener.set_read_timeout(Some(DEADLINE)).unwrap();
    let sender = container.inside.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    sender.send_to(b"guarded", "192.0.2.9:9000").unwrap();
    // Without the plugin's setting, the same datagram does arrive.
    node.host.sysctl("ipv4/conf/all/rp_filter", "0");
    node.host.sysctl(&format!("ipv4/conf/{end}/rp_filter"), "0");
    sender.send_to(b"exposed", "192.0.2.9:9000").unwrap();
    let mut first = [0; 7];
    listener.recv(&mut first).unwrap();
    assert_eq!(&first, b"exposed");
    assert_eq!(node.host.run(format!("ip -oneline address show dev {end}")), "");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn many_are_added_and_deleted_at_once() {
    let node = node();
    let containers = Vec::from_iter((0..12).map(|n| Container::new(&format!("c{n}"))));
    for (command, parts) in [("ADD", [12, 12, 24]), ("DEL", [0; 3])] {
        thread::scope(|scope| {
            for container in &containers {
                scope.spawn(|| node.call(command, container, Value::Null).unwrap());
            }
        });
        assert_eq!(node.parts(), parts);
    }
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn each_version_gets_its_own_form_and_a_chain_keeps_its_results() {
    let (node, container) = (node(), Container::new("one"));
    let versions = answer(&mut node.plugin("VERSION", Value::Null)).unwrap();
    assert_eq!(versions["cniVersion"], "1.0.0");
    for version in versions["supportedVersions"].as_array().unwrap() {
        let earlier = json!({ "cniVersion": version, "interfaces": [{ "name": "lo" }] });
        let changes = json!({
            "cniVersion": version, "prevResult": earlier, "mtu": 1400,
            "runtimeConfig": { "mac": "02:00:00:00:00:07" }, "dns": { "search": ["shop.example"] },
        });
        let result = node.call("ADD", &container, changes).unwrap();
        assert_eq!((&result["cniVersion"], &result["ips"][1]["interface"]), (version, &json!(2)));
        assert_eq!(result["ips"][1]["version"] == "6", version.as_str() < Some("1"));
        assert_eq!(result["interfaces"][2]["mtu"] == 1400, version == "1.1.0");
        assert_eq!(result["dns"], json!({ "search": ["shop.example"] }));
        assert_mentions(&container.inside.run("ip link show eth0"), &["mtu 1400", "00:00:07"]);
        let changes = json!({ "cniVersion": version, "prevResult": result });
        if version.as_str() >= Some("0.4.0") {
            node.call("CHECK", &container, changes.clone()).unwrap();
        }
        node.call("DEL", &container, changes).unwrap();
        assert_eq!(node.parts(), [0; 3]);
    }
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn check_finds_each_part_that_has_changed() {
    let (node, container) = (node(), Container::new("one"));
    let after = |damage: &dyn Fn(&str), phrase| {
        let result = node.add(&container);
        let check = || node.call("CHECK", &container, json!({ "prevResult": result }));
        assert_eq!(check(), Ok(Value::Null));
        damage(result["interfaces"][0]["name"].as_str().unwrap());
        assert_mentions(&check().unwrap_err().to_string(), &[phrase]);
        node.call("DEL", &container, Value::Null).unwrap();
    };
    for (command, phrase) in [
        ("route del default", "no route to 0.0.0.0/0"),
        ("address flush dev eth0", "lacks the address"),
        ("link set eth0 down", "eth0 is down"),
        ("link set eth0 address 02:00:00:00:00:09", "another MAC"),
        ("link del eth0", "eth0 has gone"),
    ] {
        after(&|_| container.inside.ip([command]), phrase);
    }
    for (patch, phrase) in [
        (json!({ "groups": [] }), "left the group `web`"),
        (json!({ "ips": [] }), "it lacks 10.5.0."),
        (Value::Null, "has no port"),
    ] {
        let patch = |port: &str| json!({ "ports": { port: patch } });
        after(&|port| drop(node.daemon.request("PATCH /v1/config", patch(port)).ok()), phrase);
    }
    after(&|port| node.host.ip([format!("link set {port} down")]), "is down");
    after(&|_| fs::remove_dir_all(node.daemon.dir().join("leases")).unwrap(), "host-local");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn gc_removes_only_its_networks_unlisted_attachments() {
    let node = node();
    let [kept, stale, gone, other] = ["kept", "stale", "gone", "other"].map(Container::new);
    [&kept, &stale, &gone].into_iter().for_each(|container| _ = node.add(container));
    let ipam = json!({ "type": "static", "addresses": [{ "address": "10.5.0.200/24" }] });
    node.call("ADD", &other, json!({ "name": "office", "ipam": ipam })).unwrap();
    drop(gone);

    assert_fails(answer(&mut node.plugin("GC", Value::Null)), 7, "valid-attachments");
    let gc = |valid| {
        let changes = json!({ "cniVersion": "1.1.0", "cni.dev/valid-attachments": valid });
        assert_eq!(answer(&mut node.plugin("GC", changes)), Ok(Value::Null));
    };
    let valid = |id, interface| json!({ "containerID": id, "ifname": interface });
    gc(json!([valid("kept", "eth0"), valid("stale", "eth1")]));
    assert_eq!(node.parts(), [2, 2, 2]);
    kept.talk_to(&other, "10.5.0.200:80");
    gc(Value::Null);
    assert_eq!(node.parts(), [1, 1, 0]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_new_ipam_plugin_gets_gc_and_status_and_may_shape_its_routes() {
    let (node, container) = (node(), Container::new("one"));
    let script = r#"#!/bin/sh
        case $CNI_COMMAND in
        VERSION) echo '{"supportedVersions": ["1.1.0"]}' ;;
        ADD) echo '{"ips": [{"address": "10.5.0.9/24", "gateway": "10.5.0.1"}], "routes": [
            {"dst": "10.6.0.0/16", "mtu": 1300, "advmss": 1200, "priority": 9, "table": 300},
            {"dst": "10.7.0.0/16", "scope": 253}]}' ;;
        *) echo "{\"code\": 50, \"msg\": \"asked for $CNI_COMMAND\"}"; exit 1 ;;
        esac"#;
    // Another test's child could inherit a file that is open here, and it could not be run then.
    let [draft, path] = ["draft", "newest"].map(|name| node.daemon.dir().join(name));
    fs::write(&draft, script).unwrap();
    node.host.run(["install", draft.to_str().unwrap(), path.to_str().unwrap()]);
    let changes = json!({ "cniVersion": "1.1.0", "ipam": { "type": "newest" }, "cni.dev/valid-attachments": [] });
    for command in ["GC", "STATUS"] {
        let asked = format!("newest: asked for {command}");
        assert_fails(answer(&mut node.plugin(command, changes.clone())), 50, &asked);
    }
    node.call("ADD", &container, changes).unwrap();
    let routes = [
        "10.6.0.0/16 via 10.5.0.1 dev eth0 table 300 metric 9 mtu 1300 advmss 1200",
        "10.7.0.0/16 dev eth0 scope link",
    ];
    assert_mentions(&container.inside.run("ip route show table all"), &routes);
}
