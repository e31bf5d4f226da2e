//! Calls that cannot succeed, and what they leave.

use flowsnap_testkit::wait_until;
use serde_json::{Value, json};

use super::node::{Container, answer};
use super::{assert_fails, node};
use crate::run::Scratch;

#[test]
fn the_command_is_a_plugin_only_without_arguments() {
    let scratch = Scratch::with("input", "[1]");
    let plugin = |arguments: &str, command| {
        let mut plugin = scratch.command(arguments);
        plugin.env("CNI_COMMAND", command);
        plugin.stdin(std::fs::File::open(scratch.dir().join("input")).unwrap());
        answer(&mut plugin)
    };
    assert_eq!(plugin("", "VERSION").unwrap()["supportedVersions"][4], "1.1.0");
    assert!(plugin("schema", "VERSION").unwrap()["properties"].is_object());
    assert_fails(plugin("", "ADD"), 6, "no JSON object");
    assert_fails(plugin("", "MOVE"), 4, "CNI_COMMAND");
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_failed_add_leaves_nothing() {
    let (node, container) = (node(), Container::new("one"));
    let mut far_gateway = node.settings["ipam"].clone();
    far_gateway["routes"] = json!([{ "dst": "0.0.0.0/0", "gw": "10.9.9.9" }]);
    let mut bad_range = node.settings["ipam"].clone();
    bad_range["ranges"] = json!([[{ "subnet": "10.5.0.0/32" }]]);
    let mut elsewhere = node.settings["ipam"].clone();
    elsewhere["ranges"] = json!([[{ "subnet": "10.6.0.0/24" }]]);
    for (changes, code, phrase) in [
        (json!({ "ipam": elsewhere }), 7, "in no subnet of network"),
        (json!({ "cniVersion": "0.2.0" }), 1, "use one of 0.3.0"),
        (json!({ "ipMasq": true }), 2, "`ipMasq`, with the value true"),
        (json!({ "network": null }), 7, "`network`"),
        (json!({ "network": "../status" }), 7, "is no name"),
        (json!({ "network": "nowhere" }), 7, "no network `nowhere`"),
        (json!({ "groups": "web" }), 7, "`groups`"),
        (json!({ "mtu": 70000 }), 7, "`mtu`"),
        (json!({ "runtimeConfig": { "mac": "ff:ff:ff:ff:ff:ff" } }), 7, "no unicast MAC"),
        (json!({ "ipam": {} }), 7, "`ipam.type`"),
        (json!({ "ipam": { "type": "../cni/static" } }), 7, "no IPAM plugin"),
        (json!({ "ipam": { "type": "flowsnap" } }), 7, "no IPAM plugin"),
        (json!({ "ipam": { "type": "absent" } }), 4, "no plugin `absent`"),
        (json!({ "ipam": { "type": "static" } }), 7, "gave no address"),
        (json!({ "ipam": bad_range }), 999, "host-local: "),
        (json!({ "ipam": far_gateway }), 5, "the route to 0.0.0.0/0"),
        (json!({ "groups": ["wbe"] }), 100, "no group `wbe`"),
        (json!({ "socket": node.daemon.dir().join("none") }), 11, "cannot talk to a daemon"),
    ] {
        assert_fails(node.call("ADD", &container, changes), code, phrase);
        assert_eq!(node.parts(), [0; 3], "{phrase}");
    }
    for (variable, value, code) in [
        ("CNI_NETNS", "", 4),
        ("CNI_NETNS", "/dev/null", 4),
        ("CNI_NETNS", "/proc/self/ns/net", 4),
        ("CNI_NETNS", "/proc/self/ns/uts", 5),
        ("CNI_NETNS", "/proc/self/ns/none", 3),
        ("CNI_IFNAME", "eth%d", 4),
        ("CNI_IFNAME", "sixteen-bytes-xx", 4),
        ("CNI_CONTAINERID", "a/b", 4),
    ] {
        let mut add = node.plugin("ADD", Value::Null);
        assert_fails(answer(add.envs(container.variables()).env(variable, value)), code, variable);
    }
    assert_eq!(node.parts(), [0; 3]);
    node.call("DEL", &container, json!({ "network": null, "ipam": null, "ipMasq": true })).unwrap();
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn a_refused_add_takes_nothing_from_a_running_container() {
    let node = node();
    let [first, twin, second] = ["first", "first", "second"].map(Container::new);
    let result = node.add(&first);
    assert_fails(node.call("ADD", &first, Value::Null), 101, "eth0 already");
    assert_fails(node.call("ADD", &twin, Value::Null), 101, "attached already");
    let ipam = json!({ "type": "static", "addresses": [{ "address": "10.5.0.2/24" }] });
    assert_fails(node.call("ADD", &second, json!({ "ipam": ipam })), 100, "cni");
    assert_eq!(node.parts(), [1, 1, 2]);
    node.call("CHECK", &first, json!({ "prevResult": result })).unwrap();

    // As after a reboot, the namespace goes with no DEL, and the container starts again.
    drop(first);
    wait_until("its veth to go", || node.veths() == 0);
    node.add(&twin);
    assert_eq!(node.parts(), [1, 1, 2]);
    let mut del = node.plugin("DEL", Value::Null);
    answer(del.envs(twin.variables()).env_remove("CNI_NETNS")).unwrap();
    assert_eq!(node.parts(), [0; 3]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn an_address_is_kept_until_the_daemon_has_deleted_its_port() {
    let (node, container) = (node(), Container::new("one"));
    let status = |changes| answer(&mut node.plugin("STATUS", changes));
    assert_eq!(status(json!({ "cniVersion": "1.1.0" })), Ok(Value::Null));
    assert_fails(status(json!({ "groups": ["wbe"] })), 50, "no group `wbe`");
    node.add(&container);

    node.daemon.process().kill();
    assert_fails(status(Value::Null), 50, "cannot talk");
    assert_fails(node.call("DEL", &container, Value::Null), 11, "cannot talk");
    assert_eq!((node.veths(), node.leases()), (0, 2));
    node.daemon.restart();
    node.call("DEL", &container, Value::Null).unwrap();
    assert_eq!(node.parts(), [0; 3]);
}

#[test]
#[ignore = "needs Open vSwitch and root: run scripts/test"]
fn without_the_switch_add_fails_and_del_works() {
    let node = node();
    let [early, late] = ["early", "late"].map(Container::new);
    node.add(&early);
    node.switch.ovsdb().kill();
    wait_until("the daemon to notice", || node.daemon.status()["connected"] == false);

    assert_fails(answer(&mut node.plugin("STATUS", Value::Null)), 51, "the switch is away");
    assert_fails(node.call("ADD", &late, json!({ "timeout": 1 })), 11, "is not active after 1 s");
    node.call("DEL", &early, json!({ "timeout": 1 })).unwrap();
    assert_eq!(node.parts(), [0; 3]);
}
