//! The state folder: what was acknowledged stays, and what cannot be read is left alone.

use std::fs;
use std::path::PathBuf;

use flowsnap::Config;
use flowsnap_testkit::{Service, Switch, workload};
use redb::{ReadableDatabase, ReadableTable};
use serde_json::json;

use super::disk::Disk;
use super::{config_of, embedded, flowsnap, guest};
use crate::run::{Outcome, PAIR, SHOP, Scratch, apply, assert_mentions, state_of};

fn state_file(service: &Service) -> PathBuf {
    service.dir().join("state/state.redb")
}

#[test]
fn a_killed_daemon_has_every_change_and_its_versions_go_on() {
    let service = embedded();
    let lab = "[bridges.lab]\nmode = 'flows'\n[flow_sets.x]\nbridge = 'lab'\nflows = ['arp,actions=normal']";
    service.request("PUT /v1/config", format!("{SHOP}\n{lab}")).ok();
    let edit = json!({ "add": ["192.0.2.7"], "remove": ["203.0.113.0/26"] });
    service.request("POST /v1/address_sets/admins/addresses", edit).ok();
    service.request("PUT /v1/address_sets/again", json!({ "addresses": ["10.9.9.9"] })).ok();
    service.request("DELETE /v1/address_sets/again", "").ok();
    service.request("PUT /v1/address_sets/again", "{}").ok();
    let version = service.request("DELETE /v1/ports/app1", "").version();
    let before = config_of(&service);

    service.restart();
    assert_eq!((config_of(&service), service.count("version")), (before, version));
    assert_eq!(service.request("PUT /v1/groups/x", "{}").version(), version + 1);
}

#[test]
fn one_more_address_in_a_large_set_writes_a_few_pages() {
    let service = embedded();
    let addresses = Vec::from_iter(workload::scattered().take(20_000));
    service.request("PUT /v1/address_sets/big", json!({ "addresses": addresses })).ok();
    let bytes_written = || {
        let counters = fs::read_to_string(format!("/proc/{}/io", service.process().pid())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok()).unwrap()
    };
    let before = bytes_written();
    service.request("POST /v1/address_sets/big/addresses", json!({ "add": ["10.9.9.9"] })).ok();
    let written = bytes_written() - before;
    assert!((4096..=16 * 4096).contains(&written), "{written} bytes");
}

/// Starts a daemon on a state file with these `bytes`, which it must refuse and leave as it is.
fn refusal_of(bytes: &[u8]) -> Outcome {
    let scratch = Scratch::with("state.redb", bytes);
    let outcome = scratch.run("serve --state . --embedded");
    assert!(fs::read(scratch.dir().join("state.redb")).unwrap() == bytes, "the file was changed");
    outcome
}

#[test]
fn a_damaged_file_stops_the_start_and_stays_as_it_is() {
    let service = embedded();
    service.process().terminate();
    let good = fs::read(state_file(&service)).unwrap();
    let mut one_digit = good.clone();
    for at in (0..good.len()).filter(|&at| good[at..].starts_with(b"5432")) {
        one_digit[at] = b'6';
    }
    let mut zeroed = good.clone();
    zeroed[4096..].fill(0);
    for bytes in [&[], PAIR.as_bytes(), &good[..100], &good[..8192], &one_digit, &zeroed] {
        refusal_of(bytes).exits(1, &["state.redb is damaged", "restore it"]);
    }
}

#[test]
fn a_newer_file_stops_the_start_and_stays_as_it_is() {
    let service = embedded();
    service.process().kill();
    let database = redb::Database::open(state_file(&service)).unwrap();
    let transaction = database.begin_write().unwrap();
    let header = redb::TableDefinition::<&str, u64>::new("header");
    transaction.open_table(header).unwrap().insert("format", 99).unwrap();
    transaction.commit().unwrap();
    // Still open, so the copy is one that redb would repair.
    refusal_of(&fs::read(state_file(&service)).unwrap())
        .exits(1, &["format 99", "newer", "upgrade"]);
}

#[test]
fn the_file_is_in_a_newer_format_only_while_it_holds_a_newer_key() {
    let service = embedded();
    for (host, format) in
        [(json!({}), 1), (json!({ "vxlan_port": 8472 }), 2), (json!({ "vxlan_port": 4789 }), 1)]
    {
        service.request("PUT /v1/hosts/a", &host).version();
        let stored = config_of(&service);
        service.process().kill();
        let database = redb::Database::open(state_file(&service)).unwrap();
        let header = redb::TableDefinition::<&str, u64>::new("header");
        let header = database.begin_read().unwrap().open_table(header).unwrap();
        assert_eq!(header.get("format").unwrap().unwrap().value(), format, "{host}");
        drop((header, database));
        service.restart();
        assert_eq!(config_of(&service), stored);
    }
}

#[test]
#[ignore = "needs root: run scripts/test"]
fn a_full_disk_refuses_changes_until_there_is_room() {
    let disk = Disk::of_mib(2);
    let service = Service::start(disk.under(&flowsnap()), "--embedded");
    service.request("PUT /v1/config", PAIR).ok();
    disk.fill(0);

    let big = json!({ "addresses": Vec::from_iter(workload::scattered().take(10_000)) });
    for _ in 0..2 {
        let refusal = service.request("PUT /v1/address_sets/big", &big).with_code(507);
        assert_mentions(&refusal.to_string(), &["No space left", "nothing has changed"]);
        assert_eq!(config_of(&service), Config::from_toml(PAIR).unwrap());
    }

    service.restart();
    disk.make_room();
    assert_eq!(service.request("PUT /v1/ports/vm7", guest(7)).version(), 3);
    let before = config_of(&service);
    service.restart();
    assert_eq!(config_of(&service), before);
}

#[test]
#[ignore = "needs root: run scripts/test"]
fn a_write_that_fills_the_disk_gives_the_room_back() {
    let disk = Disk::of_mib(1);
    let service = Service::start(disk.under(&flowsnap()), "--embedded");
    service.request("PUT /v1/config", PAIR).ok();
    let room = || (disk.fill(0), disk.make_room()).0;
    let before = room();
    let big = json!({ "addresses": Vec::from_iter(workload::scattered().take(50_000)) });
    service.request("PUT /v1/address_sets/big", &big).with_code(507);
    assert!(room() >= before - (64 << 10), "{} of {before} bytes are left", room());
    assert_eq!(service.request("PUT /v1/ports/vm7", guest(7)).version(), 3);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_first_change_that_is_not_stored_does_not_empty_the_switch() {
    let (switch, disk) = (Switch::start(), Disk::of_mib(2));
    apply(&switch, PAIR);
    let (before, flags) = (state_of(&switch), format!("--ovs {}", switch.dir().display()));
    let service = Service::start(disk.under(&flowsnap()), flags);
    disk.fill(0);
    // This one uses up the pages that the file has to spare.
    let big = json!({ "addresses": Vec::from_iter(workload::scattered().take(10_000)) });
    service.request("PUT /v1/address_sets/big?allow_empty=true", &big).with_code(507);
    disk.fill(0);
    service.request("PUT /v1/config?allow_empty=true", "{}").with_code(507);

    // Nor is the permission stored with the next write.
    disk.make_room();
    service.request("PATCH /v1/config?allow_empty=true&wait=installed", "{}").ok();
    service.request("PUT /v1/groups/spare", "{}").with_code(409);
    assert_eq!(state_of(&switch), before);
    service.request("PUT /v1/config?allow_empty=true&wait=installed", "{}").ok();
    assert_eq!(switch.vsctl("list-br"), "");
}
