//! etcd goes away, and comes back as it was, or not.

use flowsnap_testkit::{Etcd, Service, wait_until};

use super::{apply, apply_at, fleet, names, port, status_at, three_hosts};
use crate::daemon::{config_of, flowsnap};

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
