//! `status` and `apply --socket`.

use flowsnap::Config;
use flowsnap_testkit::{Service, Switch};

use super::{config_of, embedded, on};
use crate::run::{Outcome, PAIR, SHOP, Scratch};

pub(super) fn apply(service: &Service, config: &str, flags: &str) -> Outcome {
    let scratch = Scratch::with("host.toml", config);
    scratch.write("list.txt", "192.0.2.1\n");
    scratch.run(format!("apply host.toml --socket {} {flags}", service.socket().display()))
}

#[test]
fn apply_hands_over_a_file_with_its_lists_and_status_shows_it() {
    let service = embedded();
    let config = format!("{SHOP}\n[address_sets.listed]\nfile = 'list.txt'");
    apply(&service, &config, "--dry-run").says(&["add port app1", "remove port web"]);
    assert_eq!(service.count("version"), 2);
    apply(&service, &config, "").says(&["Applied", "embedded switch", "1 remote"]);
    assert_eq!(service.get("/v1/address_sets/listed")["addresses"][0], "192.0.2.1");

    let status = format!("status --socket {}", service.socket().display());
    Scratch::new().run(&status).says(&["Installed version 3", "4 active, 1 remote"]);
    assert_eq!(Scratch::new().run(status + " --json").json(), service.status());
}

#[test]
fn a_refused_file_is_blamed_by_its_line_and_changes_nothing() {
    let service = embedded();
    let dangling = PAIR.replace("[\"server\"]", "[\"sever\"]");
    apply(&service, &dangling, "").exits(2, &["host.toml:13", "sever"]);
    apply(&service, "", "").exits(2, &["--allow-empty"]);
    assert_eq!(config_of(&service), Config::from_toml(PAIR).unwrap());

    apply(&service, "", "--allow-empty").text();
    assert!(config_of(&service).is_empty());
}

#[test]
fn a_missing_daemon_is_named() {
    let scratch = Scratch::with("host.toml", PAIR);
    for command in ["status", "apply host.toml"] {
        scratch.run(format!("{command} --socket no.sock")).exits(1, &["no.sock", "flowsnap serve"]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn apply_through_the_daemon_counts_what_it_sent() {
    let switch = Switch::start();
    let service = on(&switch);
    let first = apply(&service, PAIR, "--json").json();
    assert!(first["target"] == "ovs" && first["flow_mods"].as_u64() >= first["flows"].as_u64());
    assert_eq!(first["flows"], switch.flow_count("br-int"));
    let again = apply(&service, PAIR, "--json").json();
    assert_eq!(
        [&again["flow_mods"], &again["ovsdb_transactions"], &again["pending_ports"]],
        [0; 3]
    );
}
