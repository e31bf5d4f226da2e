//! Labels, and several owners on one daemon.

use flowsnap_testkit::{Service, Switch};
use serde_json::json;

use super::commands::apply;
use super::{config_of, embedded, guest, on};
use crate::run::{PAIR, Scratch, assert_mentions};

fn listed(service: &Service, query: &str) -> Vec<String> {
    service.get(&format!("/v1/{query}")).as_object().unwrap().keys().cloned().collect()
}

#[test]
fn labels_select_objects_and_survive_a_restart() {
    let service = embedded();
    let labels = json!({
        "ports": { "web": { "labels": { "tier": "a=b c", "pod": "1" } }, "db": { "labels": { "pod": "2" } } },
        "address_sets": { "s": { "addresses": ["192.0.2.1"], "labels": { "pod": "1" } } },
    });
    service.request("PATCH /v1/config", labels).ok();
    service
        .request("PATCH /v1/config", r#"{"address_sets": {"s": {"labels": {"pod": "3"}}}}"#)
        .ok();
    let before = config_of(&service);
    service.restart();
    assert_eq!(config_of(&service), before);
    assert_eq!(listed(&service, "ports?label=pod"), ["db", "web"]);
    assert_eq!(listed(&service, "ports?label=pod=1&label=tier=a=b%20c"), ["web"]);
    assert_eq!(listed(&service, "ports?label=pod=2&label=tier"), [""; 0]);
    assert_eq!(listed(&service, "address_sets?label=pod=3"), ["s"]);
    for stray in ["GET /v1/config?label=a", "GET /v1/ports?label=", "PUT /v1/groups/g?owner=a"] {
        service.request(stray, "{}").with_code(400);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_change_of_labels_alone_sends_the_switch_nothing() {
    let switch = Switch::start();
    let service = on(&switch);
    apply(&service, PAIR, "").text();
    let sent = apply(&service, PAIR, "--owner site --json").json();
    assert_eq!([&sent["flow_mods"], &sent["bundles"], &sent["ovsdb_transactions"]], [0; 3]);
    assert_eq!(listed(&service, "groups?label=owner=site"), ["client", "server"]);
    let web = &service.status()["ports"]["web"];
    assert_eq!(
        [&web["state"], &web["cause"], &web["link"]],
        [&json!("active"), &json!(null), &json!("up")]
    );
}

#[test]
fn an_owner_replaces_only_its_own_objects_and_may_refer_to_the_others() {
    let service = embedded();
    apply(&service, PAIR, "--owner site").text();
    let claim =
        |to| json!({ "from": "vm3", "to": to, "protocol": "udp", "port": 9, "verdict": "deny" });
    let pods =
        json!({ "ports": { "vm3": guest(3), "vm4": guest(4) }, "expect": { "c": claim("db") } });
    service.request("PUT /v1/config?owner=cni", &pods).ok();
    service.request("PUT /v1/ports/vm9", guest(9)).ok();
    apply(&service, PAIR, "--owner site --dry-run").says(&["0 objects"]);

    let fewer = json!({ "ports": { "vm3": guest(3) }, "expect": { "c": claim("db") } }).to_string();
    apply(&service, &fewer, "--owner cni --dry-run").says(&["remove port vm4", "1 object"]);
    apply(&service, &fewer, "--owner cni").text();
    assert_eq!(listed(&service, "ports"), ["db", "vm3", "vm9", "web"]);
    assert_eq!(listed(&service, "ports?label=owner=cni"), ["vm3"]);

    let before = config_of(&service);
    let refusal = service.request("PUT /v1/config?owner=cni", "[networks.blue]").with_code(400);
    assert_mentions(&refusal.to_string(), &["networks.blue", "`site`"]);
    service.request("PUT /v1/config?owner=cni", fewer.replace("deny", "allow")).with_code(422);
    service.request("PUT /v1/config?owner=cni", fewer.replace("\"db\"", "\"bd\"")).with_code(400);
    service.request("PUT /v1/config?owner=cni", "{}").with_code(400);
    apply(&service, "[hosts.h]\nlabels.owner = 'x'", "--owner cni").exits(2, &["host.toml:2"]);
    apply(&service, "[hosts.h]", "--owner site").exits(2, &["is gone, but port"]);
    assert_eq!(config_of(&service), before);

    apply(&service, "", "--owner cni --allow-empty").text();
    assert_eq!(listed(&service, "ports"), ["db", "vm9", "web"]);
}

#[test]
fn an_owner_is_refused_where_nothing_stores_the_others_objects() {
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.run("apply host.toml --ovs . --owner site").exits(2, &["stored", "--socket"]);
}
