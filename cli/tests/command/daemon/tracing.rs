//! `trace --socket`.

use flowsnap_testkit::{Service, Switch};
use serde_json::{Value, json};

use super::{embedded, guest, on};
use crate::run::{Outcome, PAIR, Scratch};

const QUERY: &str = "--fill in_port=web,tcp,nw_dst=10.0.0.2,tp_dst=5432";

fn trace(service: &Service, arguments: &str, input: &str) -> Outcome {
    let socket = service.socket();
    Scratch::new().run_on_input(format!("trace --socket {} {arguments}", socket.display()), input)
}

#[test]
fn a_daemon_s_trace_reads_as_that_of_its_configuration() {
    let (service, scratch) = (embedded(), Scratch::with("host.toml", PAIR));
    for arguments in [QUERY, "in_port=db,udp", &format!("{QUERY} --ct-next trk,inv")] {
        let local = scratch.run(format!("trace host.toml {arguments}"));
        assert_eq!(trace(&service, arguments, "").text(), local.text());
    }
    assert_eq!(trace(&service, &format!("{QUERY} --json"), "").json()["version"], 2);
    trace(&service, "in_port=web,tpc", "").exits(2, &["<PACKET>:1:13", "`tcp`"]);
    trace(&service, "in_port=wbe", "").exits(2, &["no port of this name", "db, web"]);
    scratch.run("trace --socket no.sock in_port=1").exits(1, &["no.sock"]);
}

#[test]
fn a_batch_keeps_its_answers_in_step() {
    let batch =
        trace(&embedded(), "--fill --batch -", "in_port=wbe\nin_port=web,arp,arp_tpa=10.0.0.2\n");
    let lines = Vec::from_iter(batch.stdout.lines().map(|it| it.parse::<Value>().unwrap()));
    assert_eq!((batch.status, lines.len(), &lines[1]["outputs"]), (Some(2), 2, &json!(["db"])));
    assert!(lines[0]["error"].is_string() && lines[1]["passes"][0]["steps"].is_null());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_pending_port_is_said_to_be_pending() {
    let switch = Switch::start();
    let (service, mut port) = (on(&switch), guest(7));
    port["iface_id"] = "tap7".into();
    service.request("PUT /v1/config", PAIR).ok();
    service.request("PUT /v1/ports/late?wait=installed", &port).ok();
    trace(&service, "in_port=late", "").exits(2, &["port `late` is pending", "tap7"]);
    let to_it = format!("--fill in_port=web,udp,nw_dst={}", port["ips"][0].as_str().unwrap());
    trace(&service, &to_it, "").says(&["Note: port late is pending", "Dropped"]);

    switch.plug("br-int", ["tap7"]);
    flowsnap_testkit::wait_until("the port is traced", || {
        trace(&service, "in_port=late", "").status == Some(0)
    });
}
