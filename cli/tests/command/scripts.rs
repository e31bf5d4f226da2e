//! Shell scripts that people have for `ovs-vsctl`, played by `churn`, and the keys that they need.

use flowsnap_testkit::Switch;

use crate::run::{Outcome, Scratch, apply, apply_with};
use crate::trace::passes_on;

fn play(switch: &Switch, script: &str) -> Outcome {
    let flags = format!("--ovs {} --threads 0 --json", switch.dir().display());
    Scratch::new().run_on_input(format!("churn --script - {flags}"), script)
}

/// What a script can have set on each port, the bridges' own included.
fn ports(switch: &Switch) -> Vec<String> {
    let lists = "--format=csv --columns=name,tag,trunks,vlan_mode list Port \
        -- --columns=name,type,options,mac,mtu_request,error list Interface";
    let mut rows = Vec::from_iter(switch.vsctl(lists).lines().map(String::from));
    rows.sort();
    rows
}

#[track_caller]
fn assert_plays_as_ovs_vsctl(script: &str) {
    let (theirs, ours) = (Switch::start(), Switch::start());
    theirs.try_run("sh", ["-es"], script).unwrap();
    let report = play(&ours, script).json();
    assert_eq!(report["refused"], 0, "{report}");
    assert_eq!(ports(&ours), ports(&theirs));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn vlan_settings_may_come_in_any_order() {
    let mut script = "ovs-vsctl add-br br0\n".to_owned();
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let modes = ["access", "trunk", "native-tagged", "native-untagged", "[]"];
    for (port, (order, mode)) in
        orders.iter().flat_map(|it| modes.map(|mode| (it, mode))).enumerate()
    {
        let columns = ["tag=8", "trunks=9,11", &format!("'vlan_mode={mode}'")];
        script += &format!("ovs-vsctl --no-wait add-port br0 p{port}\n");
        script.extend(
            order.map(|it| format!("ovs-vsctl --no-wait set port p{port} {}\n", columns[it])),
        );
    }
    assert_plays_as_ovs_vsctl(
        &(script + "ovs-vsctl clear port p4 tag -- clear port p1 vlan_mode\n"),
    );
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn own_ports_fake_bridges_macs_and_long_patch_names_are_played() {
    assert_plays_as_ovs_vsctl(
        r#"ovs-vsctl add-br br0 -- add-br br1 -- set port br1 tag=3 -- set interface br1 type=internal
        ovs-vsctl set interface br0 mtu_request=1300 2>/dev/null || true
        ovs-vsctl set port br0 trunks=4,5
        ovs-vsctl set port br0 vlan_mode=native-tagged tag=4
        ovs-vsctl clear port br1 tag
        ovs-vsctl add-port br0 host0 -- set interface host0 type=internal mac=\"02:00:00:00:07:07\"
        ovs-vsctl add-port br0 from-the-first-to-the-second tag=2
        ovs-vsctl set interface from-the-first-to-the-second type=patch
        ovs-vsctl add-port br1 from-the-second-to-the-first -- set interface from-the-second-to-the-first \
            type=patch options:peer=from-the-first-to-the-second
        ovs-vsctl set interface from-the-first-to-the-second options:peer=from-the-second-to-the-first
        ovs-vsctl add-br v7 br0 7 -- add-br v8 br0 8
        ovs-vsctl add-port v7 kept -- add-port v7 brief -- add-port v8 gone -- add-port br0 too tag=8
        ovs-vsctl del-port v7 brief
        ovs-vsctl del-br v8
        exit 0
        ovs-vsctl del-br br0"#,
    );
}

#[test]
fn other_programs_draw_a_warning_and_are_never_run() {
    let script = "#!/bin/bash\nNAME=x\ntouch ran\nsudo -E ip link add $NAME type veth > ran\n\
        sudo -u root /usr/bin/ovs-vsctl add-br br0 >/dev/null 2>&1\necho \"$NAME\" | tee ran\n\
        ovs-ofctl add-flow br0 'actions=resubmit(,1)'\novs-vsctl add-port br0 p\n";
    let scratch = Scratch::new();
    let outcome = scratch.run_on_input("churn --script - --threads 0 --json", script);
    outcome.exits(0, &["`touch` has no effect", "`ip` has no effect", "`ovs-ofctl` has no effect"]);
    let report = outcome.json();
    assert_eq!([&report["transactions"], &report["refused"], &report["ports"]], [2, 0, 1]);
    assert!(!scratch.dir().join("ran").exists());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn every_vlan_mode_is_traced_as_the_switch_has_it() {
    let mut host = "bridges.br0.own_port = { tag = 9, mtu = 1300 }\n".to_owned();
    let modes = ["access", "trunk", "native-tagged", "native-untagged", "auto"];
    let columns = [", tag = 8, trunks = [9]", ", trunks = [8]", ", tag = 8", ""];
    let settings =
        Vec::from_iter(modes.iter().flat_map(|mode| columns.map(|it| format!("'{mode}'{it}"))));
    for (port, settings) in settings.iter().enumerate() {
        host += &format!("ports.p{port} = {{ bridge = 'br0', vlan_mode = {settings} }}\n");
    }
    let switch = Switch::start();
    apply(&switch, &host);
    assert_eq!(apply(&switch, &host)["ovsdb_transactions"], 0);
    let tags = ["", ",dl_vlan=8", ",dl_vlan=9", ",dl_vlan=10"];
    let packets = Vec::from_iter(
        (0..settings.len()).flat_map(|port| tags.map(|tag| format!("in_port=p{port}{tag}"))),
    );
    let batch = Scratch::with("host.toml", &host)
        .run_on_input("trace host.toml --batch -", packets.join("\n"));
    assert_eq!(batch.text().lines().count(), packets.len());
    for (packet, line) in packets.iter().zip(batch.text().lines()) {
        let ours: serde_json::Value = line.parse().unwrap();
        let ours = ours["passes"][0]["actions"].as_str().unwrap();
        assert_eq!(
            receivers(ours, packet),
            receivers(&passes_on(&switch, "br0", packet)[1], packet),
            "{packet}"
        );
    }
}

/// The ports of a flood, each with whether it gets a tag, in an order of their own.
fn receivers(actions: &str, packet: &str) -> Vec<(String, bool)> {
    let (mut ports, mut is_tagged) = (Vec::new(), packet.contains("dl_vlan"));
    for action in actions.split(',') {
        match action {
            "pop_vlan" => is_tagged = false,
            _ if action.contains('=') => is_tagged = true,
            port => ports.push((port.to_owned(), is_tagged)),
        }
    }
    ports.sort();
    ports
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn only_the_given_settings_of_an_own_port_are_flowsnap_s() {
    let switch = Switch::start();
    switch.vsctl("add-br br0 -- set interface br0 mtu_request=1200");
    let settings = || switch.vsctl("get port br0 tag -- get interface br0 mtu_request");
    apply_with(&switch, "bridges.br0.own_port.tag = 4", "--adopt br0").text();
    assert_eq!(settings(), "4\n1200\n");
    apply(&switch, "bridges.br0 = {}");
    assert_eq!(settings(), "[]\n1200\n");
    apply(&switch, "bridges.br0.own_port.tag = 5");
    apply(&switch, "bridges.br1 = {}");
    assert_eq!(settings(), "[]\n1200\n");
    assert_eq!(switch.vsctl("get port br0 external_ids"), "{}\n");
}
