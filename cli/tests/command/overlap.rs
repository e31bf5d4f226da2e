//! A group that is a rule's remote, on networks with equal addresses.

use flowsnap_testkit::{Service, wait_until, workload};
use serde_json::{Value, json};

use crate::daemon::flowsnap;
use crate::run::{Scratch, assert_mentions};

const WARNING: &[&str] = &["group `web`", "group `db`", "overlap", "`a1`", "`b2`", "10.0.0.1"];

/// `b2` is no member, yet a rule would take it for `a1`.
fn config() -> Value {
    let port = |network, number, ip, groups: &[&str]| json!({ "network": network, "mac": workload::mac(number), "ips": [ip], "groups": groups });
    json!({
        "networks": { "a": {}, "b": {} },
        "groups": { "web": {}, "db": { "rules": [{ "direction": "ingress", "remote_group": "web" }] } },
        "ports": {
            "a1": port("a", 1, "10.0.0.1", &["web"]),
            "b1": port("b", 2, "10.0.0.2", &["web"]),
            "b2": port("b", 3, "10.0.0.1", &["db"]),
        },
    })
}

#[test]
fn apply_warns_only_if_the_group_is_a_remote_and_spans_equal_addresses() {
    let warnings = |config: Value| {
        Scratch::with("c.json", config.to_string()).run("apply c.json --json").json()["warnings"]
            .take()
    };
    assert_mentions(&warnings(config()).to_string(), WARNING);
    for (place, harmless) in [
        ("/groups/db/rules", json!([])),
        ("/ports/b1/groups", json!([])),
        ("/ports/b2/ips", json!(["10.0.0.3"])),
    ] {
        let mut config = config();
        *config.pointer_mut(place).unwrap() = harmless;
        assert_eq!(warnings(config), Value::Null, "{place}");
    }

    let mut crowded = config();
    for stranger in ["A", "c"] {
        crowded["networks"][stranger] = json!({});
        crowded["ports"][stranger] =
            json!({ "network": stranger, "mac": workload::mac(9), "ips": ["10.0.0.1"] });
    }
    assert_mentions(&warnings(crowded).to_string(), WARNING);

    for (subnet, overlaps) in [("10.0.0.0/16", true), ("10.0.1.0/24", false)] {
        let mut config = config();
        config["ports"]["b1"]["ips"] = json!(["10.0.1.2"]);
        config["ports"]["b2"]["ips"] = json!(["10.0.1.3"]);
        config["networks"]["a"]["subnets"] = json!([{ "prefix": "10.0.0.0/24" }]);
        config["networks"]["b"]["subnets"] = json!([{ "prefix": subnet }]);
        assert_eq!(warnings(config).to_string().contains("`a` has 10.0.0.0/24"), overlaps);
    }
}

#[test]
fn a_daemon_shows_and_logs_it_until_it_is_mended() {
    let daemon = Service::start(flowsnap(), "--embedded");
    daemon.request("PUT /v1/config", config()).version();
    assert_mentions(&daemon.status()["warnings"].to_string(), WARNING);
    Scratch::new().run(format!("status --socket {}", daemon.socket().display())).says(WARNING);
    wait_until("the warning", || daemon.process().log().contains("addresses overlap"));

    daemon.request("DELETE /v1/ports/b2", "").version();
    assert_eq!(daemon.status()["warnings"], json!([]));
}

#[test]
fn an_owner_is_warned_of_what_its_ports_do_to_anothers_group() {
    let (daemon, mut site) = (Service::start(flowsnap(), "--embedded"), config());
    let guests = json!({ "ports": site.as_object_mut().unwrap().remove("ports") });
    daemon.request("PUT /v1/config?owner=site", site).version();
    let apply = format!("apply c.json --owner agent --json --socket {}", daemon.socket().display());
    let warnings = Scratch::with("c.json", guests.to_string()).run(apply).json()["warnings"].take();
    assert_eq!(warnings.as_array().map(Vec::len), Some(1));
    assert_mentions(&warnings.to_string(), WARNING);
}
