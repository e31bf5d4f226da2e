//! Clients that are many, slow or greedy get their share, and no more.

use std::thread;

use flowsnap_testkit::{Connection, Service, Switch, wait_for, wait_until, workload};
use serde_json::{Value, json};

use super::{capped, embedded, flowsnap, guest, metric, on, tiny_tables};
use crate::run::{PAIR, Scratch, assert_mentions};

const MIB: u64 = 1 << 20;

/// Clients that have each sent `bytes`, and do no more.
fn crowd(service: &Service, count: usize, bytes: &str) -> Vec<Connection> {
    let client = |_| {
        let mut connection = service.connect().unwrap();
        connection.send_raw(bytes).unwrap();
        connection
    };
    (0..count).map(client).collect()
}

fn getters(service: &Service, count: usize, path: &str) -> Vec<Connection> {
    crowd(service, count, &format!("GET {path} HTTP/1.1\r\n\r\n"))
}

fn answered(service: &Service, route: &str, code: u16) -> u64 {
    metric(service, &format!("requests_total{{route=\"{route}\",code=\"{code}\"}}"))
}

/// Gives the daemon [`PAIR`], and a port `late` whose device does not exist.
fn declare_late_port(service: &Service) {
    let mut late = guest(3);
    late["iface_id"] = "late".into();
    service.request("PUT /v1/config", PAIR).ok();
    service.request("PUT /v1/ports/late?wait=installed", late).ok();
}

fn addresses(count: usize) -> Value {
    json!({ "addresses": Vec::from_iter(workload::scattered().take(count)) })
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn waits_past_the_limit_leave_room_for_the_switch_for_changes_and_for_health_checks() {
    let switch = Switch::start();
    let service =
        Service::start(capped("--nofile=256"), format!("--ovs {}", switch.dir().display()));
    declare_late_port(&service);
    let flows = switch.flow_count("br-int");
    let mut waits = getters(&service, 300, "/v1/ports/late?wait=active&timeout=600");
    wait_until("the refusals", || answered(&service, "/v1/{kind}/{name}", 429) == 300 - 96);

    switch.restart_vswitchd();
    wait_until("the flows", || switch.flow_count("br-int") == flows);
    let refusal = service.request("PUT /v1/ports/vm7?wait=active", guest(7));
    assert_mentions(&refusal.with_code(429).to_string(), &["96 waits", "--max-connections"]);
    assert_eq!((refusal.header("retry-after"), service.count("version")), (Some("1"), 3));
    service.request("GET /v1/events", "").with_code(429);
    assert_eq!(service.request("PUT /v1/ports/vm7?wait=installed", guest(7)).version(), 4);
    service.get("/v1/ports/vm7?wait=active");

    switch.plug("br-int", ["late"]);
    assert_eq!(
        waits.iter_mut().map(|it| it.receive().unwrap()).filter(|it| it.code == 200).count(),
        96
    );
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_wait_for_a_port_costs_nothing_to_changes_of_other_ports() {
    let switch = Switch::start();
    let service = on(&switch);
    declare_late_port(&service);
    let mut waits = getters(&service, 200, "/v1/ports/late?wait=active");
    wait_until("the waits", || metric(&service, "waits") == 200);
    let before = metric(&service, "wait_checks_total");
    for n in 10..20 {
        service.request(&format!("PUT /v1/ports/vm{n}?wait=installed"), guest(n)).ok();
    }
    // Each change's own wait looks once or twice.
    assert!((10..=20).contains(&(metric(&service, "wait_checks_total") - before)));
    switch.plug("br-int", ["late"]);
    waits.iter_mut().for_each(|wait| drop(wait.receive().unwrap().ok()));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_wait_for_a_version_costs_nothing_to_later_changes() {
    let switch = Switch::start();
    let service = on(&switch);
    service.request("PUT /v1/config?wait=installed", PAIR).ok();
    switch.vswitchd().kill();
    wait_until("the outage", || service.status()["connected"] == false);
    service.request("PUT /v1/groups/server", "{}").ok();
    let before = metric(&service, "wait_checks_total");
    let mut waits = getters(&service, 200, "/v1/status?wait=installed");
    wait_until("the waits", || metric(&service, "waits") == 200);
    for n in 0..10 {
        service.request(&format!("PUT /v1/groups/g{n}"), "{}").ok();
    }
    switch.restart_vswitchd();
    waits.iter_mut().for_each(|wait| drop(wait.receive().unwrap().ok()));
    assert_eq!(metric(&service, "wait_checks_total") - before, 2 * 200, "at the start and the end");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_read_that_waits_through_an_outage_keeps_no_old_configuration() {
    let switch = Switch::start();
    switch.ovsdb().kill();
    let service = on(&switch);
    service.request("PUT /v1/config", PAIR).ok();
    let mut reader = getters(&service, 1, "/v1/groups?wait=installed");
    wait_until("the wait", || metric(&service, "waits") == 1);
    service.request("PUT /v1/groups/later", "{}").ok();
    switch.restart_ovsdb();
    let answer = reader[0].receive().unwrap();
    assert!(answer.ok()["later"].is_object() && answer.header("etag") == Some("\"3\""));
    assert_eq!(service.count("installed_version"), 3);
}

#[test]
fn a_client_that_goes_gives_up_its_wait_and_its_change_is_made() {
    let service = Service::start(flowsnap(), "--ovs no-such-folder");
    let change =
        "PUT /v1/groups/g?wait=installed&timeout=600 HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}";
    let clients = (crowd(&service, 5, change), getters(&service, 5, "/v1/events"));
    wait_until("the waits", || metric(&service, "waits") == 10);
    drop(clients);
    wait_until("their end", || metric(&service, "waits") + metric(&service, "connections") == 1);
    assert_eq!(service.count("version"), 6);
}

#[test]
fn idle_and_stalled_clients_are_cut_off_only_when_another_needs_the_room() {
    let service = Service::start(flowsnap(), "--embedded --max-connections 16");
    let stalls = ["", "GET /v1/sta", "PUT /v1/groups/x HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"];
    let mut crowds = Vec::from(stalls.map(|bytes| crowd(&service, 4, bytes)));
    assert_eq!(metric(&service, "evictions_total"), 0);

    crowds.extend(stalls.map(|bytes| crowd(&service, 5, bytes)));
    assert_eq!(service.request("PUT /v1/groups/y", "{}").version(), 2);
    assert!(metric(&service, "evictions_total") >= 12);
    assert!(crowds[0][0].receive().is_err(), "the oldest goes first");
}

#[test]
fn more_clients_than_connections_are_all_served_in_turn() {
    let service = Service::start(flowsnap(), "--embedded --max-connections 8");
    let change = "PUT /v1/groups/g HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}";
    for mut client in crowd(&service, 200, change) {
        client.receive().unwrap().ok();
    }
    assert_eq!(service.count("version"), 201);
}

#[test]
fn a_hundred_readers_of_a_large_configuration_share_one_copy() {
    let service = embedded();
    service.request("PUT /v1/address_sets/big?wait=installed", addresses(40_000)).ok();
    let alone = service.request("GET /v1/config", "").text;
    let before = service.process().peak_memory();

    let mut readers = getters(&service, 100, "/v1/config");
    wait_until("the answers", || answered(&service, "/v1/config", 200) == 102);
    assert!(service.process().peak_memory() < before + 20 * alone.len() as u64);
    service.request("DELETE /v1/address_sets/big", "").ok();
    assert_eq!(service.get("/v1/config").get("address_sets"), None);
    assert!(readers.iter_mut().all(|reader| reader.receive().unwrap().text == alone));
}

#[test]
fn slow_readers_hold_only_so_much_memory_and_only_for_so_long() {
    let service = Service::start(flowsnap(), "--embedded --request-memory 16");
    service.request("PUT /v1/address_sets/big", addresses(40_000)).ok();
    let mut readers = getters(&service, 3, "/v1/address_sets/big");
    wait_until("the answers", || answered(&service, "/v1/{kind}/{name}", 200) == 4);

    let refusal = service.request("GET /v1/address_sets/big", "");
    assert_mentions(&refusal.with_code(503).to_string(), &["yet to read", "2 MiB"]);
    assert_eq!(refusal.header("retry-after"), Some("1"));
    service.request("PUT /v1/groups/small", "{}").ok();
    service.get("/v1/groups/small");

    wait_until("room", || service.request("GET /v1/address_sets/big", "").code == 200);
    assert!(readers[0].receive().is_err());
}

#[test]
fn slow_senders_hold_only_so_much_memory_and_commands_ask_again() {
    let service = Service::start(flowsnap(), "--embedded --request-memory 16");
    let sent = " ".repeat((4 << 20) - 1000);
    let head = format!("PUT /v1/groups/x HTTP/1.1\r\nContent-Length: {}\r\n\r\n", 4 << 20);
    let sender = crowd(&service, 1, &(head + &sent));
    let probe = || service.request("PUT /v1/groups/x", " ".repeat(300_000));
    let refusal = wait_for("a refusal", || Some(probe()).filter(|reply| reply.code != 400));
    assert_mentions(&refusal.with_code(503).to_string(), &["other requests", "4 MiB"]);
    service.request("PUT /v1/groups/small", "{}").ok();

    let config = json!({ "address_sets": { "big": addresses(5000) } }).to_string();
    let apply = format!("apply config.json --socket {}", service.socket().display());
    thread::scope(|scope| {
        scope.spawn(|| Scratch::with("config.json", config).run(apply).says(&["Applied"]));
        wait_until("its refusal", || answered(&service, "/v1/config", 503) > 0);
        drop(sender);
    });
}

#[test]
fn a_body_that_would_take_too_much_memory_is_refused_unread() {
    let service = Service::start(capped(&format!("--data={}", 256 * MIB)), "--embedded");
    let objects =
        format!(r#"{{"groups": {{"g": {{"rules": [{}1]}}}}}}"#, r#"{"a":1},"#.repeat(50_000));
    for (head, body) in [
        ("PUT /v1/config", tiny_tables(5000)),
        ("PUT /v1/config", format!("x = [{}]", "{a=1},".repeat(50_000))),
        ("PUT /v1/config?owner=a\nContent-Type: application/json", tiny_tables(5000)),
        ("PUT /v1/config", objects.clone()),
        ("PUT /v1/flow_sets/f", json!({ "flows": vec!["actions=1"; 70_000] }).to_string()),
        ("PUT /v1/groups/g", format!("[/*'''*/{objects}]")),
        ("PATCH /v1/config", objects.clone()),
        ("POST /v1/trace", objects),
    ] {
        let refusal = service.request(head, body).with_code(413).to_string();
        assert_mentions(&refusal, &["the limit is 64 MiB", "--request-memory"]);
    }
    service.request("PUT /v1/address_sets/big", addresses(30_000)).ok();
}

#[test]
fn what_is_let_in_stays_within_the_limit_however_many_send_it() {
    let list = |item: &str, count| format!("[{}1]", item.repeat(count));
    let rules = |item, count| format!(r#"{{"groups":{{"g":{{"rules":{}}}}}}}"#, list(item, count));
    for (head, body) in [
        ("PUT /v1/config", tiny_tables(1600)),
        ("PUT /v1/config", format!("x={}", list("{a=1},", 16_000))),
        ("PUT /v1/config", format!("x={}", list("1,", 85_000))),
        ("PUT /v1/config", format!("x={}", list("[[[[1]]]],", 14_000))),
        ("PUT /v1/config", rules("[[[[1]]]],", 28_000)),
        ("PATCH /v1/config", rules(r#"{"a":1},"#, 20_000)),
    ] {
        let service = Service::start(flowsnap(), "--embedded --request-memory 32");
        let before = service.process().peak_memory();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| service.request(head, &body).with_code(400));
            }
        });
        let growth = service.process().peak_memory() - before;
        assert!(growth < 40 * MIB, "{head} {body:.40}: {} MiB", growth / MIB);
    }
}
