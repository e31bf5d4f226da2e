//! What a release wrote or offered keeps working.
//!
//! The files in `1/` were made by release 0.1.0, and those in `2/` by 0.1.1.
//! Never change them: a new format gets a new folder.

use std::fs::{self, File};
use std::process::Command;

use flowsnap::Config;
use flowsnap_engine::NEWEST_FORMAT;
use flowsnap_engine::format_of_config;
use flowsnap_testkit::{Etcd, Service, Switch};
use serde_json::json;

use crate::daemon::{config_of, flowsnap};
use crate::run::{Scratch, apply_with};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/released");

fn read(format: u32, file: &str) -> String {
    fs::read_to_string(format!("{FOLDER}/{format}/{file}")).unwrap()
}

fn config(format: u32) -> Config {
    let config = Config::from_toml(&read(format, "config.toml")).unwrap();
    assert_eq!(format_of_config(&config), format);
    config
}

#[test]
fn every_flag_is_still_there() {
    for line in (read(1, "flags.txt") + &read(2, "flags.txt")).lines() {
        let (command, flags) = line.split_once(' ').unwrap();
        let help = Scratch::new().run([command, "-h"]);
        let listed = Vec::from_iter(help.text().split([' ', ',', '\n']));
        for flag in flags.split(' ') {
            assert!(listed.contains(&flag), "{command} has no {flag}");
        }
    }
}

#[test]
fn a_configuration_still_applies_and_keeps_its_claim() {
    for format in 1..=NEWEST_FORMAT {
        let scratch = Scratch::with("config.toml", read(format, "config.toml"));
        assert_eq!(scratch.run("apply config.toml --host a --json").json()["claims"], 1);
    }
}

#[test]
fn a_state_file_still_opens_whole() {
    for format in 1..=NEWEST_FORMAT {
        let service = Service::start(flowsnap(), "--embedded --host a");
        service.process().kill();
        let state = File::create(service.dir().join("state/state.redb")).unwrap();
        let mut unpack = Command::new("gzip");
        unpack
            .args(["--decompress", "--stdout", &format!("{FOLDER}/{format}/state.redb.gz")])
            .stdout(state);
        assert!(unpack.status().unwrap().success());

        service.restart();
        assert_eq!((config_of(&service), service.count("version")), (config(format), 2));
    }
}

#[test]
#[ignore = "needs etcd: run scripts/test"]
fn values_in_etcd_still_mean_the_same() {
    for format in 1..=NEWEST_FORMAT {
        let etcd = Etcd::start();
        let values = read(format, "etcd.txt");
        let pairs = values.lines().filter_map(|line| line.split_once(' '));
        let revision = pairs.map(|(key, value)| etcd.put(key, value)).max().unwrap();
        let host = Service::start(flowsnap(), format!("--embedded --etcd {} --host a", etcd.url()));
        host.get(&format!("/v1/status?wait=installed&revision={revision}"));
        assert_eq!(config_of(&host).ports(), config(format).ports());

        let scratch = Scratch::with("config.toml", read(format, "config.toml"));
        let plan = scratch.run(format!("apply config.toml --etcd {} --dry-run --json", etcd.url()));
        assert_eq!(plan.json()["objects"], json!({}));
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn marks_on_a_switch_still_say_what_is_ours() {
    let switch = Switch::start();
    for (bridge, role) in [("made", "made"), ("taken", "adopted")] {
        switch.add_bridge(bridge);
        switch.vsctl(format!(r#"set bridge {bridge} external_ids:flowsnap="1:{role}""#));
    }
    switch.add_ports("taken", [("ours", 1), ("lent", 2)]);
    for interface in ["made", "ours"] {
        switch.vsctl(format!(r#"set interface {interface} external_ids:flowsnap="1:made""#));
    }
    switch.vsctl(r#"set interface lent external_ids:flowsnap="1:borrowed" mtu_request=1400"#);
    switch.vsctl(r#"set interface lent external_ids:flowsnap-keys="[\"mtu_request\"]""#);
    switch.vsctl("set bridge taken external_ids:flowsnap-host=a");

    apply_with(&switch, &read(1, "config.toml").replace("external = true", ""), "--host b")
        .exits(2, &["--host a"]);
    apply_with(&switch, "", "--allow-empty").text();
    assert_eq!(switch.vsctl("list-br -- list-ports taken"), "taken\nlent\n");
    assert_eq!(switch.vsctl("get interface lent mtu_request external_ids"), "[]\n{}\n");
}
