//! What is refused: with the file, the line, the cause and a suggestion, and nothing changed.

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use flowsnap_testkit::Switch;
use serde_json::Value;

use crate::run::{PAIR, Scratch, apply, apply_with, state_of};

/// A slip in [`PAIR`]: what it had, what it has now, and what the refusal must mention.
const SLIPS: &[(&str, &str, &[&str])] = &[
    ("groups = [\"client\"]", "gruops = [\"client\"]", &["host.toml:7:", "gruops", "`groups`"]),
    ("[networks.blue]", "[netwroks.blue]", &["host.toml:1:", "netwroks", "`networks`"]),
    ("\"egress\"", "\"egres\"", &["host.toml:16:", "egres", "`egress`"]),
    ("\"10.0.0.2\"", "\"10.0.0.256\"", &["host.toml:12:", "10.0.0.256"]),
    ("ports = 5432", "ports = 70000", &["host.toml:19:", "65535"]),
    ("[\"server\"]", "[\"sever\"]", &["host.toml:13:", "sever", "`server`"]),
    ("remote_group = \"client\"", "remote_group = \"clients\"", &["host.toml:19:", "`client`"]),
    ("00:00:02", "00:00:01", &["host.toml:", "02:00:00:00:00:01", "web", "db"]),
    ("\"10.0.0.2\"", "\"10.0.0.1\"", &["host.toml:", "10.0.0.1", "web", "db"]),
    ("[groups.client]", "[mirrors.spy]\n[groups.client]", &["host.toml:15:", "mirrors"]),
];

#[test]
fn a_slip_is_shown_in_its_line_with_a_suggestion() {
    for (right, wrong, phrases) in SLIPS {
        let scratch = Scratch::with("host.toml", PAIR.replace(right, wrong));
        for command in ["apply host.toml", "compile host.toml"] {
            let outcome = scratch.run(command);
            outcome.exits(2, phrases);
            outcome.exits(2, &["^", "help: "]);
            assert_eq!(outcome.stdout, "");
        }
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_refused_file_leaves_the_switch_untouched() {
    let switch = Switch::start();
    apply(&switch, &PAIR.replace("5432", "3306"));
    let before = state_of(&switch);
    for (right, wrong, phrases) in SLIPS {
        apply_with(&switch, &PAIR.replace(right, wrong), "").exits(2, phrases);
    }
    assert_eq!(state_of(&switch), before);
}

#[test]
fn with_json_a_refusal_is_one_object() {
    let scratch = Scratch::with("host.toml", PAIR.replace("[\"server\"]", "[\"sever\"]"));
    let outcome = scratch.run("apply host.toml --json");
    outcome.exits(2, &["sever"]);
    let refusal: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!((&refusal["file"], &refusal["line"]), (&"host.toml".into(), &13.into()));
    assert!(refusal["path"].as_str().unwrap().starts_with("ports.db.groups"), "{refusal}");
    assert!(refusal["error"].as_str().unwrap().contains("sever"), "{refusal}");
}

#[test]
fn broken_syntax_is_located_in_toml_and_in_json() {
    Scratch::with("a.toml", "[networks.blue]\nvni = \n")
        .run("apply a.toml")
        .exits(2, &["a.toml:2:"]);
    let json = "{\n  \"networks\": {\n    \"blue\": {\"vni\": }\n  }\n}\n";
    Scratch::with("a.json", json).run("apply a.json").exits(2, &["a.json:3:"]);
    Scratch::new().run_on_input("apply -", json).exits(2, &["<stdin>:3:"]);
}

#[test]
fn a_slip_in_an_included_file_is_shown_there() {
    let scratch = Scratch::with("host.toml", "[address_sets.big]\nfile = 'big.txt'\n");
    scratch.run("apply host.toml").exits(2, &["host.toml:2:", "big.txt"]);
    scratch.write("big.txt", "10.0.0.1\n10.0.0.2\n10.0.0.x\n");
    scratch.run("apply host.toml").exits(2, &["big.txt:3:", "10.0.0.x"]);
}

#[test]
fn a_slip_far_along_one_long_line_is_shown_briefly() {
    let addresses: String = (0..250).map(|n| format!("'10.0.0.{n}', ")).collect();
    let config = format!("[address_sets.big]\naddresses = [{addresses}'ten', {addresses}]\n");
    let outcome = Scratch::with("host.toml", config).run("apply host.toml");
    outcome.exits(2, &[&format!("host.toml:2:{}", addresses.len() + 14), "'ten'"]);
    assert!(outcome.stderr.len() < 1000, "{}", outcome.stderr);
}

#[test]
fn a_file_that_is_missing_or_not_text_is_named() {
    Scratch::new().run("apply nowhere.toml").exits(2, &["nowhere.toml", "No such file"]);
    Scratch::with("blob", [0x80, 0x81, 0]).run("apply blob").exits(2, &["blob", "UTF-8"]);
}

#[test]
fn a_misspelt_host_cannot_make_every_port_remote() {
    let fleet = PAIR.replace("\nmac =", "\nhost = 'rack1'\nmac =") + "[hosts.rack1]";
    let scratch = Scratch::with("host.toml", fleet);
    scratch.run("apply host.toml --host rack7").exits(2, &["rack7", "rack1"]);
    scratch.run("apply host.toml").exits(0, &["warning", "--host", "rack1"]);
    assert_eq!(scratch.run("apply host.toml --host rack1").stderr, "");
}

#[test]
fn no_switch_in_the_directory_is_a_quick_error_that_names_the_socket() {
    let scratch = Scratch::with("host.toml", PAIR);
    let (dir, socket) = (scratch.dir().display(), scratch.dir().join("db.sock"));
    let start = Instant::now();
    scratch.run(format!("apply host.toml --ovs {dir}")).exits(1, &[socket.to_str().unwrap()]);

    // A killed server leaves its socket file behind.
    drop(UnixListener::bind(&socket).unwrap());
    scratch.run(format!("apply host.toml --ovs {dir}")).exits(1, &[socket.to_str().unwrap()]);
    assert!(start.elapsed() < Duration::from_secs(10), "it waited for the switch");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_switch_that_never_confirms_ends_in_a_timeout() {
    let switch = Switch::start();
    apply(&switch, PAIR);
    switch.vswitchd().pause();
    apply_with(&switch, PAIR, "--timeout 1").exits(1, &["ovs-vswitchd", "--timeout"]);
}
