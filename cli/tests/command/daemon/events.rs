//! The event stream, and what else follows each change: the log of repairs and the time to install.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::net::UnixStream;

use flowsnap_testkit::{DEADLINE, Daemon, Service, Switch, wait_until};
use serde_json::{Map, Value, json};

use super::{embedded, flowsnap, guest, metric, on};
use crate::run::{PAIR, Scratch, assert_mentions};

pub(super) struct Listener {
    lines: Lines<BufReader<UnixStream>>,
    /// The ports as the events so far have them.
    ports: BTreeMap<String, Value>,
}

impl Listener {
    pub(super) fn to(service: &Service) -> Self {
        let mut stream = UnixStream::connect(service.socket()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        // This version has no chunks.
        stream.write_all(b"GET /v1/events HTTP/1.0\r\n\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines();
        let head = lines.by_ref().map(Result::unwrap).take_while(|line| !line.is_empty());
        assert_mentions(&String::from_iter(head), &["200 OK", "text/event-stream"]);
        Self { lines, ports: BTreeMap::new() }
    }

    fn next(&mut self) -> (String, Value) {
        let mut field = |name| {
            let mut lines = self.lines.by_ref().map(|line| line.expect("an event"));
            lines.find_map(|line| line.strip_prefix(name).map(String::from)).unwrap()
        };
        let (name, data) = (field("event: "), field("data: "));
        let data: Value = serde_json::from_str(&data).unwrap();
        if name == "port" {
            let mut port = data.as_object().unwrap().clone();
            let name = port.remove("port").unwrap().as_str().unwrap().to_owned();
            self.ports.insert(name, port.into());
            self.ports.retain(|_, port| port["state"] != "deleted");
        }
        (name, data)
    }

    /// The next event called `name` whose `key` has `value`.
    pub(super) fn until(&mut self, name: &str, key: &str, value: impl Into<Value>) -> Value {
        let (value, mut events) = (value.into(), std::iter::repeat_with(|| self.next()));
        events.find(|event| event.0 == name && event.1[key] == value).unwrap().1
    }

    /// Reads on until the ports are as the status has them. A missing event fails the read.
    fn catch_up(&mut self, service: &Service) {
        while json!(self.ports) != service.status()["ports"] {
            self.next();
        }
    }
}

fn add_guests(service: &Service, numbers: std::ops::Range<u16>) -> u64 {
    let ports = Map::from_iter(numbers.map(|n| (format!("vm{n}"), guest(n))));
    service.request("PATCH /v1/config?wait=installed", json!({ "ports": ports })).version()
}

#[test]
fn a_change_is_announced_at_the_cost_of_the_ports_that_it_changes() {
    let service = embedded();
    add_guests(&service, 10..500);
    let mut listener = Listener::to(&service);
    service.request("PUT /v1/ports/vm7?wait=installed", guest(7)).ok();
    assert_eq!(listener.next(), ("version".into(), json!({ "version": 4 })));
    listener.until("installed", "version", 4);
    assert_eq!(json!(listener.ports), json!({ "vm7": service.status()["ports"]["vm7"] }));

    service.request("DELETE /v1/ports/vm7", "").ok();
    assert_eq!(listener.until("port", "port", "vm7"), json!({ "port": "vm7", "state": "deleted" }));
    assert!((2..=4).contains(&metric(&service, "event_port_checks_total")));
    assert_eq!(service.request("GET /v1/events?since=1", "").with_code(400)["path"], "since");
}

#[test]
fn a_listener_that_falls_behind_is_told_so_and_holds_up_nobody() {
    let service = Service::start(flowsnap(), "--embedded --request-memory 8");
    service.request("PUT /v1/config", PAIR).ok();
    let (mut slow, mut quick) = (Listener::to(&service), Listener::to(&service));
    let plain = |n| (format!("{n}-{}", "x".repeat(50)), json!({ "host": "far", "bridge": "br0" }));
    let ports = Map::from_iter((0..400).map(plain));
    service.request("PATCH /v1/config", r#"{"hosts": {"far": {}}, "bridges": {"br0": {}}}"#).ok();
    for round in 0..20 {
        let value = |(name, port): (&String, &Value)| {
            (name.clone(), if round % 2 == 0 { port.clone() } else { Value::Null })
        };
        let patch = json!({ "ports": Map::from_iter(ports.iter().map(value)) });
        let version = service.request("PATCH /v1/config", patch).version();
        quick.until("installed", "version", version);
        assert_eq!(quick.ports.keys().filter(|it| it.ends_with('x')).count(), [400, 0][round % 2]);
    }
    let lost = std::iter::repeat_with(|| slow.next()).find(|event| event.0 == "lost").unwrap();
    assert!(lost.1["events"].as_u64().unwrap() > 1000, "{lost:?}");
    let version = service.request("PUT /v1/groups/later", "{}").version();
    assert_eq!(slow.next(), ("version".into(), json!({ "version": version })));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_events_follow_a_real_switch_through_its_troubles() {
    let switch = Switch::start();
    let service = on(&switch);
    service.get("/v1/status?wait=installed");
    let mut listener = Listener::to(&service);
    let mut late = guest(7);
    late["iface_id"] = "tap7".into();
    service.request("PUT /v1/config", PAIR).ok();
    service.request("PUT /v1/ports/vm7?wait=installed", late).ok();
    listener.catch_up(&service);
    switch.plug("br-int", ["tap7"]);
    service.get("/v1/ports/vm7?wait=active");
    listener.catch_up(&service);

    switch.ofctl("add-flow br-int priority=60000,actions=flood");
    assert_eq!(listener.until("repair", "repairs", 1)["repair"], "bridge `br-int`: 1 flow-mod");
    switch.vsctl("del-port web");
    listener.until("repair", "repair", "the database: add port `web`");
    let logged = ["repaired bridge `br-int`: 1 flow-mod", "repaired the database: add port `web`"];
    assert_mentions(&service.process().log(), &logged);

    switch.add_bridge("theirs");
    service.request("PUT /v1/bridges/theirs?wait=installed", "{}").with_code(502);
    let problem = listener.until("problem", "present", true)["problem"].clone();
    assert_eq!(service.status()["problems"], json!([problem]));
    service.request("DELETE /v1/bridges/theirs", "").ok();
    assert_eq!(listener.until("problem", "present", false)["problem"], problem);

    switch.ovsdb().kill();
    assert!(listener.until("switch", "connected", false)["outage"].is_string());
    let version = service.request("PUT /v1/ports/vm8", guest(8)).version();
    listener.until("version", "version", version);
    listener.catch_up(&service);
    assert!(listener.ports.values().all(|port| port["state"] == "pending"));
    switch.restart_ovsdb();
    listener.until("switch", "connected", true);
    service.get("/v1/ports/vm8?wait=active");
    listener.catch_up(&service);
}

#[test]
fn the_command_prints_a_line_for_each_event_until_the_daemon_stops() {
    let (service, scratch) = (embedded(), Scratch::new());
    service.get("/v1/status?wait=installed");
    let events = format!("events --socket {}", service.socket().display());
    let command = Daemon::spawn(scratch.command(events.as_str()), scratch.dir().join("printed"));
    wait_until("it to listen", || metric(&service, "waits") == 1);
    service.request("PUT /v1/groups/x", "{}").ok();
    let lines = "{\"event\":\"version\",\"version\":3}\n{\"event\":\"installed\",\"version\":3}\n";
    let parse = |text: &str| Vec::from_iter(text.lines().map(|it| it.parse::<Value>().ok()));
    wait_until(lines, || parse(&command.log()) == parse(lines));

    assert!(service.process().terminate().success());
    wait_until("its end", || command.exit_status().is_some_and(|status| status.success()));
    assert!(!fs::exists(service.socket()).unwrap());
    scratch.run(events).exits(1, &["cannot talk to a daemon"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn changes_that_share_a_bundle_are_each_timed() {
    let switch = Switch::start();
    let service = on(&switch);
    service.request("PUT /v1/config?wait=installed", PAIR).ok();
    switch.ovsdb().kill();
    for n in 10..30 {
        service.request(&format!("PUT /v1/ports/vm{n}"), guest(n)).ok();
    }
    assert_eq!(metric(&service, "install_seconds_count"), 1);
    switch.restart_ovsdb();
    assert!(service.get("/v1/status?wait=installed")["bundles"].as_u64() < Some(10));
    assert_eq!(metric(&service, "install_seconds_count"), 21);
}
