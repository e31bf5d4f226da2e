//! `apply`, mostly on a real switch.

use flowsnap_testkit::{Frame, Switch, tcp};
use serde_json::json;

use crate::run::{PAIR, SHOP, Scratch, apply, apply_with, state_of};

const WEB: &str = "02:00:00:00:00:01";
const DB: &str = "02:00:00:00:00:02";

fn flow_set(flows: &[&str]) -> String {
    format!(
        "[bridges.lab]\nmode = 'flows'\n\n[flow_sets.mine]\nbridge = 'lab'\nflows = {flows:?}\n"
    )
}

#[test]
fn without_a_switch_the_example_goes_to_the_embedded_one() {
    let scratch = Scratch::with("shop.toml", SHOP);
    scratch.run("apply shop.toml").says(&["embedded switch", "flows"]);

    let summary = scratch.run("apply shop.toml --json").json();
    assert_eq!(summary["target"], "embedded");
    assert!(summary["flows"].as_u64() > Some(50) && summary["seconds"].as_f64() > Some(0.0));
    assert_eq!((&summary["ovsdb_transactions"], &summary["pending_ports"]), (&json!(0), &json!(0)));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn packets_get_the_verdicts_that_the_file_asks_for() {
    let switch = Switch::start();
    apply_with(&switch, PAIR, "").says(&["Open vSwitch", "flows"]);
    let out = Frame::between(WEB, DB).ip("10.0.0.1", "10.0.0.2");
    let back = Frame::between(DB, WEB).ip("10.0.0.2", "10.0.0.1");

    assert_eq!(switch.inject("web", out.tcp(40000, 5432, tcp::SYN)).ports(), ["db"]);
    assert_eq!(switch.inject("db", back.tcp(5432, 40000, tcp::SYN | tcp::ACK)).ports(), ["web"]);
    assert!(switch.inject("web", out.tcp(40000, 22, tcp::SYN)).is_empty());
    assert!(switch.inject("db", back.tcp(40000, 80, tcp::SYN)).is_empty());
    let spoofed = Frame::between(WEB, DB).ip("10.0.0.9", "10.0.0.2").tcp(40001, 5432, tcp::SYN);
    assert!(switch.inject("web", spoofed).is_empty());

    let large = out.payload([0; 2000]);
    let fragments = |service| large.tcp(40002, service, tcp::SYN).fragments(1400);
    assert_eq!(switch.inject_all("web", fragments(5432)).ports(), ["db", "db"]);
    assert!(switch.inject_all("web", fragments(22)).is_empty());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_example_makes_its_bridges_and_ports() {
    let switch = Switch::start();
    let summary = apply(&switch, SHOP);
    assert_eq!(summary["pending_ports"], 0);
    assert_eq!(summary["flows"], switch.flow_count("br-int") + switch.flow_count("br-uplink"));
    assert_eq!(switch.vsctl("port-to-br eth1").trim(), "br-uplink");

    let link = Frame::between("02:00:00:00:00:99", "52:54:00:31:00:10").vlan(310);
    let visit = |service| link.ip("192.0.2.80", "198.51.100.10").tcp(40000, service, tcp::SYN);
    assert!(switch.inject("eth1", visit(443)).ports().contains(&"edge"));
    assert!(!switch.inject("eth1", visit(22)).ports().contains(&"edge"));
}

/// The same document with its tables, and the items of its one-line lists, in reverse.
fn reordered(toml: &str) -> String {
    let reverse_list = |line: &str| match line.split_once(" = [\"") {
        Some((key, list)) => {
            let items: Vec<_> = list.trim_end_matches("\"]").rsplit("\", \"").collect();
            format!("{key} = {items:?}\n")
        }
        None => format!("{line}\n"),
    };
    let mut lines: Vec<_> = toml.lines().map(reverse_list).collect();
    for rules in lines.chunk_by_mut(|a, b| a.starts_with("  ") && b.starts_with("  ")) {
        rules.reverse();
    }
    lines.concat().rsplit("\n\n").collect::<Vec<_>>().join("\n\n")
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn applying_again_in_any_order_touches_nothing() {
    let switch = Switch::start();
    let flows = apply(&switch, SHOP)["flows"].take();
    let (state, database) = (state_of(&switch), switch.path("conf.db"));
    let own_writes = || std::fs::read_to_string(&database).unwrap().matches("next_cfg").count();
    let writes = own_writes();

    assert_ne!(reordered(SHOP).trim(), SHOP.trim());
    for config in [SHOP.to_owned(), reordered(SHOP)] {
        let summary = apply(&switch, &config);
        for counter in ["flow_mods", "bundles", "ovsdb_transactions"] {
            assert_eq!(summary[counter], 0, "{summary}");
        }
        assert_eq!(summary["flows"], flows);
    }
    assert_eq!((state_of(&switch), own_writes()), (state, writes));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_switch_decodes_what_we_send_and_we_what_it_has() {
    let switch = Switch::start();
    switch.appctl("vlog/set vconn:console:dbg");
    switch.appctl("vlog/disable-rate-limit vconn");
    apply(&switch, SHOP);
    let ours = switch.dump_flows("br-int");
    let log = switch.vswitchd().log();
    assert!(log.matches("OFPT_BUNDLE_ADD_MESSAGE").count() >= ours.len(), "{log}");
    assert!(!log.contains("decode error") && !log.contains("OFPT_ERROR"), "{log}");

    switch.add_flows(
        "br-int",
        "table=9,priority=7,tcp,tcp_flags=+syn,idle_timeout=600 actions=learn(table=8,eth_dst=eth_src),note:01
         priority=9,mpls,mpls_label=5 actions=pop_mpls:0x0800,write_actions(output:1),goto_table:3
         table=200,vlan_tci=0/0xffff,tun_id=5,xxreg1=1 actions=controller(reason=no_match,userdata=01)",
    );
    assert_eq!(apply(&switch, SHOP)["flow_mods"], 3);
    assert_eq!(switch.dump_flows("br-int"), ours);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_flow_that_the_switch_rejects_is_named_and_changes_nothing() {
    let switch = Switch::start();
    apply(&switch, &flow_set(&["priority=5,arp,actions=normal"]));
    let before = switch.dump_flows("lab");

    // Only the switch knows that no tunnel option is mapped to this field.
    let config =
        flow_set(&["priority=6,ip,actions=normal", "priority=7,tun_metadata0=1,actions=drop"]);
    apply_with(&switch, &config, "").exits(1, &["mine", "priority=7", "tun_metadata0"]);
    assert_eq!(switch.dump_flows("lab"), before);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_port_that_nobody_has_plugged_yet_is_pending() {
    let switch = Switch::start();
    let config = PAIR.replace("[ports.db]", "[ports.db]\niface_id = 'db'");
    let summary = apply(&switch, &config);
    assert!(summary["pending_ports"] == 1 && summary["pending"]["db"].is_string(), "{summary}");
    apply_with(&switch, &config, "").says(&["pending", "db"]);

    switch.plug("br-int", ["db"]);
    assert_eq!(apply(&switch, &config)["pending_ports"], 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_stranger_s_bridge_is_taken_only_when_adopted() {
    let switch = Switch::start();
    switch.add_bridge("br-int");
    switch.add_ports("br-int", [("legacy0", 1)]);
    switch.add_flows("br-int", "actions=normal");
    let before = state_of(&switch);

    apply_with(&switch, PAIR, "").exits(2, &["br-int", "legacy0", "--adopt br-int"]);
    assert_eq!(state_of(&switch), before);

    apply_with(&switch, PAIR, "--adopt br-int").text();
    assert_eq!(switch.vsctl("list-ports br-int"), "db\nlegacy0\nweb\n");
    assert_eq!(apply(&switch, PAIR)["flow_mods"], 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_forgotten_or_misspelt_host_removes_no_guest() {
    let switch = Switch::start();
    let fleet = PAIR.replace("[ports.web]", "[hosts.a]\n[hosts.b]\n[ports.web]\nhost = 'a'");
    apply_with(&switch, &fleet, "--host a").text();
    let before = state_of(&switch);

    for slip in ["", "--host aa", "--host b"] {
        apply_with(&switch, &fleet, slip).exits(2, &["--host a", "--adopt br-int"]);
        assert_eq!(state_of(&switch), before);
    }
    apply_with(&switch, &fleet, "--host b --adopt br-int").text();
    assert_eq!(switch.vsctl("list-ports br-int"), "db\n");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_empty_file_removes_nothing_unless_allowed() {
    let switch = Switch::start();
    apply(&switch, PAIR);
    let before = state_of(&switch);

    apply_with(&switch, "# nothing\n", "").exits(2, &["empty", "--allow-empty"]);
    assert_eq!(state_of(&switch), before);

    apply_with(&switch, "# nothing\n", "--allow-empty").text();
    assert_eq!(switch.vsctl("list-br"), "");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_dry_run_says_what_would_change_and_writes_nothing() {
    let switch = Switch::start();
    let blank = state_of(&switch);
    apply_with(&switch, PAIR, "--dry-run").says(&["br-int", "web", "db"]);
    assert_eq!(state_of(&switch), blank);

    apply(&switch, PAIR);
    let before = state_of(&switch);
    let changed = PAIR.replace("5432", "3306");
    apply_with(&switch, &changed, "--dry-run").says(&["tp_dst=3306", "tp_dst=5432"]);
    let planned = apply_with(&switch, &changed, "--dry-run --json").json();
    assert_eq!(state_of(&switch), before);
    assert_eq!(planned["flow_mods"], apply(&switch, &changed)["flow_mods"]);
}
