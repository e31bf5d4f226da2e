//! Counters, hits and the packet log.

use flowsnap_testkit::{Frame, Service, Switch, tcp, wait_until};
use serde_json::json;

use super::events::Listener;
use super::{embedded, flowsnap, metric};
use crate::run::assert_mentions;

const SITE: &str = "
networks.blue = {}
groups.open.rules = [{ direction = 'egress' }]
groups.db.rules = [
  { name = 'sql', direction = 'ingress', protocol = 'tcp', ports = 5432, log = true },
  { direction = 'ingress', protocol = 'icmp' },
  { name = 'idle', direction = 'egress' },
]
[ports]
web = { network = 'blue', mac = '02:00:00:00:00:01', ips = ['10.0.0.1'], groups = ['open'] }
db = { network = 'blue', mac = '02:00:00:00:00:02', ips = ['10.0.0.2'], groups = ['db'], log_denied = true }
";

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn traffic_shows_in_counters_hits_metrics_events_and_the_log() {
    let switch = Switch::start();
    let service =
        Service::start(flowsnap(), format!("--ovs {} --port-metrics", switch.dir().display()));
    service.request("PUT /v1/config?wait=installed", SITE).ok();
    let mut listener = Listener::to(&service);
    let ip = Frame::between("02:00:00:00:00:01", "02:00:00:00:00:02").ip("10.0.0.1", "10.0.0.2");
    switch.receive("web", [5432, 22].map(|port| ip.tcp(40000, port, tcp::SYN)));

    let report = json!({
        "port": "db", "direction": "ingress", "verdict": "allow", "audit": false,
        "group": "db", "rule": "sql", "rule_number": 1,
        "protocol": "tcp", "from": "10.0.0.1", "from_port": 40000, "to": "10.0.0.2", "to_port": 5432,
    });
    assert_eq!(listener.until("packet", "port", "db"), report);
    let denied = listener.until("packet", "port", "db");
    assert_eq!(
        [&denied["verdict"], &denied["rule"], &denied["to_port"]],
        [&json!("deny"), &json!(null), &json!(22)]
    );
    assert_mentions(
        &service.process().log(),
        &["packet", "rule=\"sql\"", "verdict=deny", "to_port=22"],
    );

    let counters = json!({
        "sent_packets": 0, "sent_bytes": 0, "received_packets": 1, "received_bytes": 54,
        "dropped": { "spoofed": 0, "egress_rules": 0, "ingress_rules": 1, "limits": 0 },
    });
    let hits = json!({ "rules": [
        { "name": "sql", "packets": 1, "bytes": 54 }, { "name": "idle", "packets": 0, "bytes": 0 },
    ]});
    let is_counted = || {
        service.get("/v1/ports/db/counters") == counters
            && service.get("/v1/groups/db/hits") == hits
    };
    wait_until("the counters", is_counted);
    assert_eq!(metric(&service, r#"port_sent_packets_total{port="web"}"#), 2);
    assert_eq!(
        metric(&service, r#"port_dropped_packets_total{port="db",cause="ingress_rules"}"#),
        1
    );
    assert_eq!(metric(&service, r#"rule_bytes_total{group="db",rule="sql"}"#), 54);

    service.restart();
    service.get("/v1/status?wait=installed");
    assert!(is_counted());

    let mut listener = Listener::to(&service);
    switch.receive("web", (0..400).map(|port| ip.udp(40000, 1 + port)));
    assert!(listener.until("left_out", "port", "db")["reports"].as_u64() > Some(0));

    switch.vswitchd().kill();
    wait_until("the outage", || service.status()["connected"] == false);
    service.request("GET /v1/ports/db/counters", "").with_code(503);
    assert_eq!(metric(&service, "connected"), 0);
}

#[test]
fn only_this_hosts_guests_have_counters() {
    let service = embedded();
    let more = json!({
        "hosts": { "far": {} }, "bridges": { "lab": {} },
        "ports": { "plain": { "bridge": "lab" }, "away": { "network": "blue", "host": "far", "mac": "02:00:00:00:00:09" } },
    });
    service.request("PATCH /v1/config?wait=installed", more).ok();
    assert_eq!(service.get("/v1/ports/web/counters")["dropped"]["limits"], 0);
    assert_eq!(service.get("/v1/groups/client/hits"), json!({ "rules": [] }));
    for (path, words) in [
        ("ports/plain/counters", "on no network"),
        ("ports/away/counters", "on another host"),
        ("ports/nobody/counters", "no such port"),
        ("groups/nobody/hits", "no such group"),
    ] {
        assert_mentions(
            &service.request(&format!("GET /v1/{path}"), "").with_code(404).to_string(),
            &[words],
        );
    }
    assert!(!service.request("GET /metrics", "").text.contains("port_sent"));
}
