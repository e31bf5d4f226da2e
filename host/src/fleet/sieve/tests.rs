use flowsnap_testkit::world::Dice;
use serde_json::{Value, json};

use super::*;

fn without_copy() -> Sieve {
    Sieve::new(&Config::new(), Some(&"h".into())).unwrap()
}

fn port(network: &str, last: u8, address: u8) -> Value {
    let (mac, ip) = (format!("02:00:00:00:00:{last:02}"), format!("10.0.0.{address}"));
    json!({ "host": "h", "network": network, "mac": mac, "ips": [ip] })
}

/// Settles `changes`, where `null` deletes, and gives the names of the objects at fault.
fn settle(sieve: &mut Sieve, changes: Value) -> Vec<String> {
    let revision = sieve.stamps.values().map(|stamp| stamp.revision).max().unwrap_or(0) + 1;
    for (key, value) in changes.as_object().unwrap() {
        let (kind, name) = key.split_once('/').unwrap();
        let value = (!value.is_null()).then(|| value.to_string().into());
        sieve.offer(
            ((Kind::from_key(kind).unwrap(), name.into()), value),
            Stamp { revision, is_first: false },
        );
    }
    sieve.settle();
    sieve.faults().keys().map(|(_, name)| name.to_string()).collect()
}

fn with_two_ports() -> Sieve {
    let mut sieve = without_copy();
    let all = json!({
        "hosts/h": {}, "networks/blue": {}, "ports/a": port("blue", 1, 1), "ports/b": port("blue", 2, 2),
    });
    assert_eq!(settle(&mut sieve, all), [""; 0]);
    sieve
}

#[test]
fn a_port_that_comes_before_its_network_goes_in_with_it() {
    let mut sieve = with_two_ports();
    assert_eq!(settle(&mut sieve, json!({ "ports/c": port("red", 3, 3) })), ["c"]);
    assert_eq!(settle(&mut sieve, json!({ "networks/red": {} })), [""; 0]);
    assert!(sieve.snapshot().ports_on("red").contains("c"));
}

#[test]
fn a_network_that_is_deleted_in_use_goes_with_its_last_port() {
    let mut sieve = with_two_ports();
    assert_eq!(settle(&mut sieve, json!({ "networks/blue": null, "ports/a": null })), ["blue"]);
    assert_eq!(settle(&mut sieve, json!({ "ports/b": null })), [""; 0]);
    assert!(sieve.snapshot().networks().is_empty());
}

#[test]
fn changes_that_need_each_other_go_in_beside_bad_ones() {
    let mut sieve = with_two_ports();
    let admits = |group| json!({ "rules": [{ "direction": "ingress", "remote_group": group }] });
    let changes = json!({
        "ports/a": port("blue", 1, 2), "ports/b": port("blue", 2, 1),
        "groups/x": admits("y"), "groups/y": admits("x"), "groups/z": admits("ghost"),
        "ports/c": { "mac": 7 }, "hosts/h": null,
    });
    assert_eq!(settle(&mut sieve, changes), ["h", "z", "c"]);
    let snapshot = sieve.snapshot();
    assert_eq!(snapshot.ports().get("a").unwrap().ips()[0].to_string(), "10.0.0.2");
    assert_eq!(snapshot.groups().len(), 2);
}

/// Few addresses and names, so that most values conflict with one or refer to a bad one.
fn any_value(dice: &mut Dice) -> (String, Value) {
    let mut pick = |count: u8| dice.below(count);
    let (key, value) = match pick(8) {
        0 => (format!("networks/n{}", pick(3)), json!({ "vni": 1 + pick(4) })),
        1 => (format!("groups/g{}", pick(2)), json!({})),
        _ => {
            let mut port = port(&format!("n{}", pick(3)), 1 + pick(6), 1 + pick(4));
            port["groups"] = json!([format!("g{}", pick(2))]);
            (format!("ports/p{}", pick(5)), port)
        }
    };
    match pick(8) {
        0 => (key, Value::Null),
        1 => (key, json!({ "host": "h", "mac": 7 })),
        _ => (key, value),
    }
}

#[test]
fn a_host_that_saw_any_history_agrees_with_one_that_reads_its_end() {
    let (mut sealed, mut agreed) = (0, 0);
    for seed in 0..10 {
        let (mut dice, mut running) = (Dice::new(seed), without_copy());
        let mut etcd = BTreeMap::new();
        for revision in 1..60 {
            let (key, value) = match revision {
                1 => ("hosts/h".to_owned(), json!({ "vtep": "192.0.2.1" })),
                _ => any_value(&mut dice),
            };
            let (kind, name) = key.split_once('/').unwrap();
            let id: Id = (Kind::from_key(kind).unwrap(), name.into());
            let value = (!value.is_null()).then(|| Bytes::from(value.to_string()));
            let stamp = Stamp { revision, is_first: false };
            running.offer((id.clone(), value.clone()), stamp);
            running.settle();
            etcd.insert(id, (value, stamp));

            let mut fresh = without_copy();
            fresh.start_over();
            etcd.iter()
                .for_each(|(id, (value, stamp))| fresh.offer((id.clone(), value.clone()), *stamp));
            fresh.settle();
            let [ours, theirs] = [&running, &fresh].map(|sieve| sieve.snapshot().config().clone());
            for (id @ (kind, name), (value, _)) in &etcd {
                let at = format!("seed {seed}, revision {revision}, {name}");
                if *kind == Kind::Port {
                    let is_plugged = [&ours, &theirs].map(|it| it.contains(*kind, name));
                    assert_eq!(is_plugged, [value.is_some(); 2], "{at}");
                }
                if value.is_some() && !fresh.faults.contains_key(id) {
                    assert_eq!(ours.get(*kind, name), theirs.get(*kind, name), "{at}");
                    assert!(!running.faults.contains_key(id), "{at}");
                    agreed += 1;
                } else if value.is_some() && !running.faults.contains_key(id) {
                    // Only a last good version of something that it needs can have let it in.
                    let needs = references(&ours.get(*kind, name).unwrap());
                    assert!(needs.iter().any(|id| running.faults.contains_key(id)), "{at}");
                }
                sealed += usize::from(fresh.is_sealed(id));
            }
        }
    }
    assert!(sealed > 200 && agreed > 200, "{sealed} sealed, {agreed} agreed");
}
