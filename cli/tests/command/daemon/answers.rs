//! What the daemon says stays true: of retries, of backups, and of names in flows.

use flowsnap_testkit::{Service, Switch};
use serde_json::json;

use super::commands::apply;
use super::{config_of, embedded, flowsnap, on};
use crate::run::{PAIR, Scratch};

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn whatever_asks_for_a_refused_object_gets_502() {
    let switch = Switch::start();
    let service = on(&switch);
    apply(&service, PAIR, "").text();
    let bad = json!({ "bridge": "lab", "type": "nonesuch" });
    service.request("PUT /v1/bridges/lab?wait=installed", "{}").ok();
    for other in ["a", "b"] {
        service.request("PUT /v1/ports/bad?wait=installed", &bad).with_code(502);
        service
            .request("PATCH /v1/config?wait=installed", json!({ "ports": { "bad": bad } }))
            .with_code(502);
        service.request(&format!("PUT /v1/groups/{other}?wait=installed"), "{}").ok();
        service.request("GET /v1/ports/bad?wait=installed", "").with_code(502);
        service.request("GET /v1/ports/bad?wait=active", "").with_code(502);
    }
    assert_eq!(service.status()["ports"]["bad"]["cause"], "refused");
    let whole = config_of(&service).to_toml() + "[groups.c]";
    apply(&service, &whole, "").exits(1, &["port `bad`"]);
    apply(&service, PAIR, "--owner site").text();
    service.request("DELETE /v1/ports/bad?wait=installed", "").ok();
}

#[test]
fn a_backup_restores_after_ports_have_gone_and_claims_have_broken() {
    let service = embedded();
    let claim = |from| json!({ "from": from, "to": "web", "protocol": "udp", "port": 9, "verdict": "deny" });
    let more = json!({
        "expect": { "of-db": claim("db") },
        "ports": { "ids": { "bridge": "br-int" } },
        "mirrors": { "m": { "ports": ["db"], "output": "ids" } },
    });
    service.request("PATCH /v1/config", more).ok();
    service.request("DELETE /v1/ports/db", "").ok();
    let (backup, fresh) = (service.get("/v1/config"), Service::start(flowsnap(), "--embedded"));
    Scratch::with("saved.json", backup.to_string()).run("apply saved.json").says(&["Applied"]);
    apply(&fresh, &backup.to_string(), "").text();
    assert_eq!(fresh.get("/v1/config"), backup);

    let mut broken = claim("10.0.0.77");
    broken["verdict"] = "allow".into();
    service.request("PUT /v1/expect/broken", broken).ok();
    let backup = service.get("/v1/config");
    fresh.request("PUT /v1/config", &backup).with_code(422);
    let saved = Scratch::with("saved.json", backup.to_string());
    saved.run("apply saved.json").exits(1, &["`broken`"]);
    assert_eq!(saved.run("apply saved.json --skip-claims --json").json()["claims"], 0);
    apply(&fresh, &backup.to_string(), "--skip-claims").text();
    assert_eq!(fresh.get("/v1/config"), backup);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_name_in_a_patched_flow_follows_its_port_also_after_a_restart() {
    let switch = Switch::start();
    let service = on(&switch);
    let flows = json!(["in_port=a,actions=output:b"]);
    let lab = json!({
        "bridges": { "lab": { "mode": "flows" } },
        "ports": { "a": { "bridge": "lab", "ofport": 1 }, "b": { "bridge": "lab", "ofport": 2 } },
        "flow_sets": { "f": { "bridge": "lab", "flows": flows } },
    });
    service.request("PATCH /v1/config?wait=installed", lab).ok();
    service.restart();
    service.request("PATCH /v1/config?wait=installed", r#"{"ports": {"b": {"ofport": 9}}}"#).ok();
    assert_eq!(
        switch.ofctl("--no-stats --no-names dump-flows lab").trim(),
        "in_port=1 actions=output:9"
    );
    assert_eq!(service.get("/v1/flow_sets/f")["flows"], flows);
    apply(&service, &config_of(&service).to_toml(), "--dry-run").says(&["0 objects"]);
}
