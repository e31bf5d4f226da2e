//! etcd goes away, and comes back as it was, or not.

use flowsnap_testkit::{Etcd, Service, wait_until};
use serde_json::json;

use super::{apply, apply_at, fleet, host, names, port, status_at, three_hosts};
use crate::daemon::{config_of, flowsnap};
use crate::run::{Scratch, assert_mentions};

fn await_outage(host: &Service) {
    wait_until("the outage", || host.status()["etcd"]["outage"].is_string());
}

fn full_reads(host: &Service) -> usize {
    host.process().log().matches("has read the fleet").count()
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_host_resumes_its_watch_after_an_outage_and_reads_everything_after_a_compaction() {
    let (etcd, h1) = fleet();
    let reads = full_reads(&h1);
    for (number, compacted) in [(5, false), (6, true)] {
        etcd.process().kill();
        await_outage(&h1);
        h1.process().pause();
        etcd.restart();
        etcd.delete(&format!("/flowsnap/ports/vm{}", number - 3));
        let revision =
            etcd.put(&format!("/flowsnap/ports/vm{number}"), port(number, "h1", "blue", "web"));
        if compacted {
            etcd.compact();
        }
        h1.process().resume();
        status_at(&h1, revision);
        assert_eq!(full_reads(&h1), reads + usize::from(compacted));
    }
    assert_eq!(names(&h1, "ports"), ["vm1", "vm5", "vm6"]);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_host_starts_from_its_copy_and_follows_an_etcd_that_was_rebuilt() {
    let (etcd, h1) = fleet();
    let before = config_of(&h1);
    etcd.process().kill();
    apply(&etcd, &three_hosts(), "").exits(1, &[&etcd.url(), "Connection refused"]);
    h1.restart();
    await_outage(&h1);
    assert_eq!(config_of(&h1), before);
    etcd.restart();
    status_at(&h1, etcd.put("/flowsnap/ports/vm5", port(5, "h1", "blue", "web")));

    // The new etcd has the old one's id, and gets past its revision before the host looks.
    let reached = etcd.revision();
    h1.process().pause();
    etcd.restart_empty();
    apply(&etcd, &three_hosts(), "").text();
    while etcd.put("/elsewhere", "") <= reached {}
    h1.process().resume();
    wait_until("the host to drop what the new etcd lacks", || config_of(&h1) == before);
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_fleet_outlives_each_member_of_its_etcd() {
    let members: [Etcd; 3] = Etcd::cluster("");
    let urls = members.each_ref().map(Etcd::url).join(",");
    let h1 = Service::start(flowsnap(), format!("--embedded --etcd {urls} --host h1"));
    let mut config = three_hosts();
    for (index, number) in (0..3).zip(5..) {
        members[index].process().kill();
        members[(index + 1) % 3].await_ready();
        config["ports"][format!("vm{number}")] = port(number, "h1", "blue", "web");
        let revision = apply_at(&urls, &config, "--json").json()["revision"].as_i64().unwrap();
        assert_eq!(status_at(&h1, revision)["ports"][format!("vm{number}")]["state"], "active");
        members[index].restart();
    }
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn a_full_etcd_is_named_with_its_mend_which_works() {
    const MEND: &[&str] = &["it is full", "compact", "defrag", "alarm disarm"];
    let [etcd] = Etcd::cluster("--quota-backend-bytes=1000000");
    let h1 = host(&etcd, "h1");
    apply(&etcd, &three_hosts(), "--wait").text();
    let ballast = json!({ "key": Etcd::range("/ballast")["key"], "value": "A".repeat(100_000) });
    wait_until("etcd to fill", || etcd.try_call("kv/put", &ballast).is_err());

    let mut config = three_hosts();
    config["ports"]["vm5"] = port(5, "h1", "blue", "web");
    apply(&etcd, &config, "").exits(1, MEND);
    Scratch::new().run(format!("status --etcd {}", etcd.url())).exits(1, MEND);
    // Deletions still get through, and the host follows them.
    status_at(&h1, etcd.delete("/flowsnap/ports/vm2"));
    wait_until("the host to notice", || h1.status()["problems"] != json!([]));
    assert_mentions(&h1.status()["problems"].to_string(), MEND);

    etcd.compact();
    etcd.call("maintenance/defragment", &json!({}));
    let mut alarm =
        etcd.call("maintenance/alarm", &json!({ "action": "GET" }))["alarms"][0].clone();
    alarm["action"] = "DEACTIVATE".into();
    etcd.call("maintenance/alarm", &alarm);
    wait_until("the host to report again", || h1.status()["problems"] == json!([]));
    assert_eq!(apply(&etcd, &config, "--wait --json").json()["installed"], json!(["h1"]));
}
