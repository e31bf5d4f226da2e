//! `compile`.

use flowsnap_testkit::Switch;

use crate::run::{PAIR, SHOP, Scratch, apply};

fn flow_lines(output: &str) -> Vec<&str> {
    output.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

#[test]
fn the_output_says_what_else_the_bridge_needs() {
    let outcome = Scratch::with("host.toml", PAIR).run("compile host.toml");
    outcome.says(&["#   ovs-ofctl set-frags br-int nx-match", "1  db", "2  web", "conjunction("]);
}

#[test]
fn one_bridge_is_printed_and_the_others_are_named() {
    let scratch = Scratch::with("shop.toml", SHOP);
    scratch.run("compile shop.toml").says(&["# Bridge br-int", "--bridge br-uplink"]);
    let uplink = scratch.run("compile shop.toml --bridge br-uplink");
    assert!(flow_lines(uplink.text()).iter().all(|flow| flow.contains("NORMAL")), "{uplink:?}");
    assert!(!uplink.stdout.contains("set-frags"));
    scratch.run("compile shop.toml --bridge br-up").exits(2, &["br-up", "br-uplink"]);
}

#[test]
fn toml_json_and_standard_input_give_the_same_flows() {
    let json = r#"{
        "networks": { "blue": {} },
        "ports": { "a": { "network": "blue", "mac": "02:00:00:00:00:01", "ips": ["10.0.0.1"] } }
    }"#;
    let toml = "[networks.blue]\n[ports.a]\nnetwork = 'blue'\nmac = '02:00:00:00:00:01'\nips = ['10.0.0.1']";
    let scratch = Scratch::with("a.toml", toml);
    scratch.write("a.json", json);

    let expected = scratch.run("compile a.toml");
    assert!(expected.text().contains("02:00:00:00:00:01"));
    assert_eq!(scratch.run("compile a.json").text(), expected.text());
    assert_eq!(scratch.run_on_input("compile -", json).text(), expected.text());
    assert_eq!(scratch.run_on_input("compile -", toml).text(), expected.text());

    let listed = scratch.run("compile a.toml --json").json();
    assert_eq!(listed["flows"].as_array().unwrap(), &flow_lines(expected.text()));
    assert_eq!(listed["ports"]["a"], 1);
}

#[test]
fn the_host_decides_which_ports_are_local() {
    let scratch = Scratch::with("shop.toml", SHOP);
    assert!(scratch.run("compile shop.toml --json").json()["ports"]["app2"].is_null());
    assert!(scratch.run("compile shop.toml --json --host rack2").json()["ports"]["app2"].is_u64());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn ovs_ofctl_takes_the_output_and_ends_with_what_apply_installs() {
    let scratch = Scratch::with("shop.toml", SHOP);
    let by_hand = Switch::start();
    for bridge in ["br-int", "br-uplink"] {
        let compiled = scratch.run(["compile", "shop.toml", "--bridge", bridge]);
        by_hand.add_bridge(bridge);
        by_hand.try_ofctl(["add-flows", bridge, "-"], compiled.text()).unwrap();
        assert_eq!(by_hand.flow_count(bridge), flow_lines(compiled.text()).len());
    }

    // With the numbers pinned, the switch chooses the same ones as `compile`.
    let pinned = PAIR
        .replace("[ports.web]", "[ports.web]\nofport = 7")
        .replace("[ports.db]", "[ports.db]\nofport = 8");
    by_hand.ofctl("del-flows br-int");
    by_hand.add_flows("br-int", scratch.run_on_input("compile -", &pinned).text());
    let applied = Switch::start();
    apply(&applied, &pinned);
    assert_eq!(by_hand.dump_flows("br-int"), applied.dump_flows("br-int"));
}
