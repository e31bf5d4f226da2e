//! Who gets a frame when the kernel's cached flows decide, and not ovs-vswitchd.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{panic, thread};

use flowsnap_testkit::workload::{ipv4, mac, name, port_table};
use flowsnap_testkit::{Frame, tcp, wait_until};
use serde_json::{Value, json};

use crate::host::{Host, PAIR};

/// The kernel can put off only nine recirculations of one packet, and drops the rest.
#[test]
fn eight_ports_that_share_a_mac_all_get_each_new_connection() {
    const SHARED: &str = "address_pairs = [{ ip = '10.0.0.100', mac = '00:00:5e:00:01:01' }]\n";
    let (host, sharers) = (Host::start(), 11..=18);
    let taps = host.taps([1, 2].into_iter().chain(sharers.clone()));
    let tables = sharers.clone().map(|n| port_table(n, "net", "web") + SHARED);
    host.apply(&format!("{PAIR}{}", String::from_iter(tables)));

    let everyone = Vec::from_iter(sharers.map(name));
    let ip = Frame::between(mac(1), "00:00:5e:00:01:01").ip(ipv4(1), "10.0.0.100");
    let misses = || {
        let shown = host.switch.appctl("dpctl/show");
        shown.split(' ').find(|word| word.starts_with("missed:")).unwrap().to_owned()
    };
    let mut from_the_cache = 0;
    for port in 4000..4020 {
        let before = misses();
        // The second meets the connection that the first has made.
        for _ in 0..2 {
            let sent = taps.inject(&host.switch, "vm1", [ip.tcp(port, 80, tcp::SYN)]);
            assert_eq!(sent.ports(), everyone, "from port {port}");
        }
        from_the_cache += usize::from(misses() == before);
    }
    assert!(from_the_cache >= 10, "the kernel carried only {from_the_cache} by itself");
}

/// The datapath gives a new port the number of one that has left, which cached flows may still name.
#[test]
fn a_guest_that_replaces_one_of_another_network_gets_none_of_its_packets() {
    let host = Host::start();
    let taps = host.taps([1, 2, 3]);
    let service = host.serve(&format!("{PAIR}[networks.other]\n"));
    let guest = |n, network| json!({ "network": network, "mac": mac(n), "ips": [ipv4(n)], "groups": ["web"] });
    let change = |ports: Value| {
        service.request("PATCH /v1/config?wait=installed", json!({ "ports": ports })).ok();
    };
    let datapath_number = |port: &str| {
        let shown = host.switch.appctl("dpctl/show");
        shown.lines().find_map(|line| line.strip_suffix(port)).unwrap().to_owned()
    };
    let frame = Frame::between(mac(1), mac(2)).ip(ipv4(1), ipv4(2)).tcp(4000, 80, tcp::SYN);

    let mut inherited = 0;
    for round in 0..10 {
        let number = datapath_number("vm2");
        while_repeating(
            || taps.send("vm1", &frame),
            || {
                wait_until("traffic to arrive", || !taps.take_sent().frames("vm2").is_empty());
                change(json!({ "vm2": null, "vm3": guest(3, "other") }));
                service.get("/v1/ports/vm3?wait=active");
                host.switch.appctl("revalidator/wait");
            },
        );
        assert_eq!(taps.take_sent().frames("vm3").len(), 0, "frames in round {round}");
        inherited += usize::from(datapath_number("vm3") == number);
        change(json!({ "vm2": guest(2, "net"), "vm3": null }));
        service.get("/v1/ports/vm2?wait=active");
    }
    assert!(inherited > 0, "no newcomer got the old number, so none was at risk");
}

/// Does `work` while another thread calls `send` 5,000 times a second.
fn while_repeating(send: impl Fn() + Sync, work: impl FnOnce()) {
    let done = AtomicBool::new(false);
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                send();
                thread::sleep(Duration::from_micros(200));
            }
        });
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
        done.store(true, Relaxed);
        outcome
    });
    outcome.unwrap_or_else(|why| panic::resume_unwind(why));
}
