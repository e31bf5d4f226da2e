//! Several owners in one etcd, and port names in the flows that go there.

use flowsnap_testkit::Etcd;
use serde_json::json;

use super::{apply, host, names, port, three_hosts};

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn an_owner_writes_and_deletes_only_its_own_keys() {
    let etcd = Etcd::start();
    let h1 = host(&etcd, "h1");
    apply(&etcd, &three_hosts(), "--owner site").text();
    etcd.put("/flowsnap/groups/malformed", "[");
    let pod = |number: u16| json!({ "ports": { format!("pod{number}"): port(number, "h1", "blue", "web") } });
    apply(&etcd, &pod(7), "--owner cni").text();
    let summary = apply(&etcd, &pod(8), "--owner cni --json").json();
    assert_eq!([&summary["written"], &summary["deleted"]], [1, 1]);
    apply(&etcd, &three_hosts(), "--owner site").says(&["matched already"]);
    h1.get(&format!("/v1/status?revision={}", summary["revision"]));
    assert_eq!(names(&h1, "ports?label=owner=cni"), ["pod8"]);
    assert_eq!(etcd.list("/flowsnap/groups/").len(), 3);

    apply(&etcd, &pod(8), "--owner site").exits(2, &["fleet.json", "`cni`"]);
    let homeless = json!({ "ports": { "p": { "network": "blue", "mac": "02:00:00:00:09:09" } } });
    apply(&etcd, &homeless, "--owner cni").exits(2, &["must have a `host`"]);
    assert_eq!(etcd.list("/flowsnap/ports/").len(), 5);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_port_name_in_a_flow_follows_a_write_to_the_port_alone() {
    let (etcd, mut config) = (Etcd::start(), three_hosts());
    let h1 = host(&etcd, "h1");
    config["bridges"]["lab"]["mode"] = "flows".into();
    config["ports"]["out"] = json!({ "bridge": "lab", "ofport": 1 });
    config["flow_sets"]["f"] = json!({ "bridge": "lab", "flows": ["actions=output:out"] });
    apply(&etcd, &config, "").text();
    apply(&etcd, &config, "").says(&["matched already"]);
    let revision = etcd.put("/flowsnap/ports/out", r#"{"bridge": "lab", "ofport": 5}"#);
    let status = h1.get(&format!("/v1/status?wait=installed&revision={revision}"));
    assert_eq!((&status["problems"], &status["ports"]["out"]["ofport"]), (&json!([]), &json!(5)));
    assert_eq!(h1.get("/v1/flow_sets/f")["flows"], json!(["actions=output:out"]));
}
