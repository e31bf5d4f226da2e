//! Each route, used as intended.

use std::collections::BTreeSet;
use std::thread;

use flowsnap::Config;
use flowsnap_testkit::Service;
use serde_json::json;

use super::{config_of, embedded, guest};
use crate::run::{PAIR, SHOP, assert_mentions};

#[test]
fn a_whole_configuration_goes_in_as_toml_or_json_and_comes_back_the_same() {
    let service = embedded();
    assert_eq!(config_of(&service), Config::from_toml(PAIR).unwrap());

    let shop = Config::from_toml(SHOP).unwrap();
    let head = "PUT /v1/config?wait=installed\nContent-Type: application/json";
    assert_eq!(service.request(head, shop.to_json()).version(), 3);
    assert_eq!(config_of(&service), shop);

    let status = service.status();
    assert_eq!([&status["version"], &status["installed_version"]], [3, 3]);
    assert!(status["connected"] == true && status["flows"].as_u64() > Some(50));
    assert_eq!(status["ports"]["app1"]["state"], "active");
    assert_eq!(status["ports"]["app2"]["state"], "remote");
}

#[test]
fn objects_are_put_listed_read_and_deleted() {
    let service = embedded();
    assert_eq!(service.request("PUT /v1/ports/vm7?wait=active", guest(7)).version(), 3);
    assert_eq!(service.get("/v1/ports/vm7"), guest(7));
    assert!(service.get("/v1/ports").as_object().unwrap().keys().eq(["db", "vm7", "web"]));

    assert_eq!(service.request("DELETE /v1/ports/vm7", "").version(), 4);
    for method in ["GET", "DELETE"] {
        let refusal = service.request(&format!("{method} /v1/ports/vm7"), "").with_code(404);
        assert_eq!(refusal["path"], "ports.vm7");
    }
}

#[test]
fn addresses_are_added_and_removed_in_any_spelling() {
    let service = embedded();
    service
        .request("PUT /v1/address_sets/a", json!({ "addresses": ["10.0.0.1", "10.1.0.0/16"] }))
        .ok();
    let edit = json!({ "add": ["FD00::1"], "remove": ["10.0.0.1/32", "192.0.2.9"] });
    service.request("POST /v1/address_sets/a/addresses", &edit).ok();
    assert_eq!(service.get("/v1/address_sets/a")["addresses"], json!(["10.1.0.0/16", "fd00::1"]));
    service.request("POST /v1/address_sets/b/addresses", edit).with_code(404);
}

#[test]
fn a_patch_merges_as_one_transaction() {
    let service = embedded();
    let patch = json!({
        "ports": { "db": null, "never": null, "web": { "groups": null, "mtu": 1400 }, "vm7": guest(7) },
        "groups": { "server": null },
    });
    assert_eq!(service.request("PATCH /v1/config", patch).version(), 3);
    let web =
        json!({ "network": "blue", "mac": "02:00:00:00:00:01", "ips": ["10.0.0.1"], "mtu": 1400 });
    assert_eq!(service.get("/v1/ports"), json!({ "web": web, "vm7": guest(7) }));

    let before = config_of(&service);
    let half_bad = json!({ "ports": { "vm8": guest(8), "web": { "network": "red" } } });
    let refusal = service.request("PATCH /v1/config", half_bad).with_code(400);
    assert_eq!(refusal["path"], "ports.web.network");
    assert_eq!(config_of(&service), before);
}

#[test]
fn if_match_makes_a_change_conditional() {
    let service = embedded();
    let read = service.request("GET /v1/ports/web", "");
    let head = format!("PUT /v1/ports/vm7\nIf-Match: {}", read.header("etag").unwrap());
    assert_eq!(service.request(&head, guest(7)).version(), 3);
    service.request(&head, guest(7)).with_code(412);
    service.request("PATCH /v1/config\nIf-Match: 2", "{}").with_code(412);
    assert_eq!(service.request("DELETE /v1/ports/vm7\nIf-Match: 3", "").version(), 4);
}

#[test]
fn an_empty_configuration_must_be_meant() {
    let service = embedded();
    let wipe = json!({ "ports": null, "groups": null, "networks": { "blue": null } }).to_string();
    for (method, body) in [("PUT", ""), ("PUT", "{}"), ("PATCH", &wipe)] {
        let refusal = service.request(&format!("{method} /v1/config"), body).with_code(400);
        assert_mentions(&refusal.to_string(), &["empty", "allow_empty=true"]);
    }
    assert_eq!(service.request("PUT /v1/config?allow_empty=true", "{}").version(), 3);
    assert!(config_of(&service).is_empty());
}

#[test]
fn a_trace_sees_the_change_that_was_just_answered() {
    let service = embedded();
    let question = json!({ "packet": "in_port=web,tcp,nw_dst=10.0.0.2,tp_dst=5432", "fill": true });
    assert_eq!(service.request("POST /v1/trace", &question).ok()["outputs"], json!(["db"]));

    service.request("PUT /v1/groups/server", "{}").ok();
    let answer = service.request("POST /v1/trace", &question).ok();
    assert!(answer["outputs"] == json!([]) && answer["drop_reason"].is_string(), "{answer}");

    let mut reply = question;
    reply["ct_next"] = json!(["trk,est,rpl", "trk,est,rpl"]);
    assert_eq!(service.request("POST /v1/trace", reply).ok()["outputs"], json!(["db"]));
}

/// Has 64 clients send eight requests each, all at once, and gives the versions that they got.
fn crowd(service: &Service, request: impl Fn(u16) -> (String, String) + Sync) -> BTreeSet<u64> {
    let client = |index: u16| {
        let mut connection = service.connect().unwrap();
        let requests = (0..8).map(|turn| request(10 + index * 8 + turn));
        Vec::from_iter(
            requests.map(|(head, body)| connection.request(&head, body).unwrap().version()),
        )
    };
    thread::scope(|scope| {
        let clients = Vec::from_iter((0..64).map(|index| scope.spawn(move || client(index))));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

#[test]
fn sixty_four_clients_share_their_durable_writes() {
    let service = embedded();
    let versions = crowd(&service, |n| (format!("PUT /v1/ports/vm{n}"), guest(n).to_string()));
    assert!(versions.into_iter().eq(3..3 + 512));
    let writes = service.count("store_writes");
    assert!(writes <= 512 / 2, "{writes} writes");
    service.restart();
    assert_eq!(config_of(&service).ports().len(), 2 + 512);
}

#[test]
fn patches_to_one_object_at_once_lose_nothing() {
    let service = embedded();
    crowd(&service, |n| {
        let patch = json!({ "bridges": { "br0": { "other_config": { format!("key{n}"): "x" } } } });
        ("PATCH /v1/config".to_owned(), patch.to_string())
    });
    assert_eq!(service.get("/v1/bridges/br0")["other_config"].as_object().unwrap().len(), 512);
}

#[test]
fn metrics_count_the_work_and_hold_no_text_of_a_client() {
    let service = embedded();
    service.request("PUT /v1/ports/vm7?wait=installed", guest(7)).ok();
    service.request("DELETE /v1/ports/secret", "").with_code(404);
    service.request("GET /secret", "").with_code(404);
    let page = service.request("GET /metrics", "").text;
    let lines = [
        "\nflowsnap_version 3\n",
        "\nflowsnap_transactions_total 2\n",
        "\nflowsnap_refused_total 1\n",
        "\nflowsnap_ports{state=\"active\"} 3\n",
        "\nflowsnap_store_write_seconds_count 2\n",
        "\nflowsnap_install_seconds_count 2\n",
        "\nflowsnap_requests_total{route=\"/v1/{kind}/{name}\",code=\"404\"} 1\n",
    ];
    assert_mentions(&page, &lines);
    assert!(!page.contains("secret"));
}
