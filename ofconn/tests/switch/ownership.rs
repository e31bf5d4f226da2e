//! What is flowsnap's on a switch, and what is not.

use std::os::unix::net::UnixListener;
use std::time::Duration;

use flowsnap_engine::Kind;
use flowsnap_ofconn::{Error, Mode, Options, Target, Verb};
use flowsnap_testkit::{Switch, wait_for, wait_until};

use crate::rig::*;

fn get(switch: &Switch, what: &str) -> String {
    switch.vsctl(format!("get {what}")).trim().replace('"', "")
}

#[test]
fn a_missing_switch_is_an_error_that_names_the_socket() {
    let directory = tempfile::tempdir().unwrap();
    let error = apply_with(Options::new(Target::run_dir(directory.path())), BLUE).unwrap_err();
    assert!(
        error.to_string().contains(directory.path().join("db.sock").to_str().unwrap()),
        "{error}"
    );
}

#[test]
fn a_server_that_says_nothing_is_given_up_even_behind_a_long_path() {
    let top = tempfile::tempdir().unwrap();
    let _listener = UnixListener::bind(top.path().join("db.sock")).unwrap();
    let long = top.path().join("d".repeat(120));
    std::os::unix::fs::symlink(top.path(), &long).unwrap();
    let options = Options::new(Target::run_dir(long)).silence_limit(Duration::from_millis(100));
    let error = apply_with(options, BLUE).unwrap_err();
    assert!(error.to_string().contains("silent"), "{error}");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_dead_vswitchd_or_an_unavailable_datapath_fails_an_apply_by_name() {
    let switch = Switch::start();
    let error = apply_with(options(&switch), "bridges.br0.datapath = 'nonesuch'").unwrap_err();
    assert!(error.to_string().contains("`datapath`"), "{error}");
    apply(&switch, "bridges.br0.datapath = 'dummy'");
    switch.vswitchd().kill();
    let error = apply_with(options(&switch), "[bridges.br0]").unwrap_err();
    assert!(error.to_string().contains("br0.mgmt"), "{error}");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_provider_bridge_on_another_datapath_is_refused_before_anything_is_made() {
    let switch = Switch::start();
    switch.vsctl("add-br theirs -- set bridge theirs datapath_type=dummy");
    let before = next_cfg(&switch);
    let external = "bridges.theirs.external = true\nnetworks.out.provider.bridge = 'theirs'\n";
    let ours = "bridges.br-int.datapath = 'dummy'\n";
    let undeclared = format!("{ours}bridges.new = {{}}\nnetworks.out.provider.bridge = 'new'");
    for config in [external, &undeclared] {
        let error = apply_with(options(&switch), config).unwrap_err();
        assert!(error.to_string().contains("the same `datapath`"), "{error}");
    }
    assert_eq!(next_cfg(&switch), before);
    apply(&switch, &format!("{ours}{external}"));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_stranger_who_holds_a_ports_number_does_not_get_its_flows() {
    let switch = Switch::start();
    let bridge = "bridges.br0.mode = 'flows'\n";
    apply(&switch, bridge);
    switch.vsctl("add-port br0 theirs -- set interface theirs ofport_request=1");
    let flows = "flow_sets.own = { bridge = 'br0', flows = ['in_port=ours,actions=normal'] }";
    let config = |n| format!("{bridge}ports.ours = {{ bridge = 'br0', ofport = {n} }}\n{flows}");
    let error = apply_with(options(&switch), &config(1)).unwrap_err();
    assert!(error.to_string().contains("`theirs`"), "{error}");
    assert_eq!(switch.flow_count("br0"), 0);
    apply(&switch, &config(2));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn miswiring_that_a_later_change_brings_is_a_problem_until_it_is_mended() {
    let switch = Switch::start();
    let base = "bridges = { br0.mode = 'flows', br-int.datapath = 'dummy', new = {} }\n";
    let rig = Rig::start_with(options(&switch).mode(Mode::Patient), base);
    let problems = || rig.connector.status().problems().count();

    let provider = format!("{base}networks.out.provider.bridge = 'new'");
    let error = rig.change(&provider).unwrap_err();
    assert!(error.to_string().contains("the same `datapath`"), "{error}");
    rig.change(base).unwrap();
    assert_eq!(problems(), 0);

    switch.vsctl("add-port br0 theirs -- set interface theirs ofport_request=1");
    let error = rig.change(&format!("{base}ports.ours = {{ bridge = 'br0', ofport = 1 }}"));
    assert!(error.unwrap_err().to_string().contains("`theirs`"));
    switch.vsctl("del-port theirs");
    wait_until("the problem to go", || problems() == 0);
    assert_eq!(switch.ofport("ours"), 1);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_switch_is_reached_by_tcp_given_an_address_for_each_bridge() {
    let switch = Switch::start();
    let control = switch.path("conf.ctl");
    let add = ["-t", control.to_str().unwrap(), "ovsdb-server/add-remote", "ptcp:0:127.0.0.1"];
    switch.try_run("ovs-appctl", add, "").unwrap();
    let port_in =
        |log: String| log.split("listening on port ").nth(1)?.lines().next().map(String::from);
    let port = wait_for("the database to listen", || port_in(switch.ovsdb().log()));
    let target: Target = format!("tcp:127.0.0.1:{port}").parse().unwrap();
    let error = apply_with(Options::new(target.clone()), &client_and_server()).unwrap_err();
    assert!(matches!(error, Error::NoEndpoint { .. }), "{error}");

    switch.vsctl("set-controller br-int ptcp:0:127.0.0.1");
    let port = wait_for("the bridge to listen", || port_in(switch.vswitchd().log()));
    let target = target.bridge("br-int", format!("tcp:127.0.0.1:{port}").parse().unwrap());
    apply_with(Options::new(target), &client_and_server()).unwrap();
    assert!(connects(&switch, 1, 2, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_strangers_bridge_is_refused_until_adopted_and_is_never_deleted() {
    let switch = Switch::start();
    switch.vsctl("add-br br-int -- add-port br-int uplink -- add-port br-int vm1");
    let (before, flows) = (next_cfg(&switch), switch.dump_flows("br-int"));
    let error = apply_with(options(&switch), &client_and_server()).unwrap_err();
    let Error::NotOurs { cut_off, .. } = &error else { panic!("{error}") };
    assert_eq!((&cut_off.ports[..], cut_off.flows), (&["uplink".to_owned()][..], Some(1)));
    assert_eq!((next_cfg(&switch), switch.dump_flows("br-int")), (before, flows));

    switch.vsctl("set bridge br-int protocols=OpenFlow13");
    apply_with(options(&switch).adopt("br-int"), &client_and_server()).unwrap();
    assert!(connects(&switch, 1, 2, 80));
    assert_eq!(apply(&switch, &client_and_server()).ovsdb_transactions, 0);

    apply(&switch, "[bridges.other]");
    assert_eq!(lines(&switch.vsctl("list-ports br-int")), ["uplink", "vm1"]);
    assert_eq!(switch.flow_count("br-int"), 0);
    for row in ["bridge br-int", "interface vm1"] {
        assert_eq!(get(&switch, &format!("{row} external_ids")), "{}");
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_name_that_is_someone_elses_stops_a_start_and_later_only_its_own_port() {
    let switch = Switch::start();
    switch.vsctl("add-br theirs -- add-port theirs vm2");
    let error = apply_with(options(&switch), &client_and_server()).unwrap_err();
    assert!(error.to_string().contains("`vm2` on bridge `theirs`"), "{error}");
    assert_eq!(lines(&switch.vsctl("list-br")), ["theirs"]);

    let rig = Rig::start(&switch, BLUE);
    assert_eq!(rig.change(&client_and_server()), Err(error));
    assert_eq!((rig.port("vm1").name(), rig.port("vm2").name()), ("active", "failed"));
    switch.vsctl("del-port vm2");
    rig.await_recovery(&switch);
    assert_eq!(rig.installed(), Ok(()));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn changed_and_removed_keys_reach_the_switch_and_others_keys_stay() {
    let switch = Switch::start();
    let config = |other_config: &str, port: &str| {
        format!(
            "bridges.br0 = {{ {other_config} }}\n[bridges.br1]\n[ports.t]\ntype = 'vxlan'\n{port}"
        )
    };
    apply(
        &switch,
        &config(
            r#"other_config = { mac-aging-time = "7", 'a"b,c' = "x\"]}" }"#,
            "bridge = 'br0'\ntag = 5\nbfd.enable = true\noptions = { remote_ip = '192.0.2.1', key = '9' }",
        ),
    );
    assert_eq!(get(&switch, "port t tag"), "5");
    assert!(
        switch
            .rows("Bridge", &["other_config"])
            .iter()
            .any(|row| row["other_config"][1][0][1] == "x\"]}")
    );
    switch.vsctl("set bridge br0 other_config:theirs=1 -- set interface t external_ids:theirs=1 options:tos=8");

    let port = "trunks = [3, 4]\noptions.remote_ip = '192.0.2.2'";
    let second = config("other_config.mac-aging-time = '8'", &format!("bridge = 'br0'\n{port}"));
    apply(&switch, &second);
    assert_eq!(get(&switch, "bridge br0 other_config"), "{mac-aging-time=8, theirs=1}");
    assert_eq!(get(&switch, "port t tag trunks"), "[]\n[3, 4]");
    let interface =
        get(&switch, "interface t options bfd external_ids:theirs external_ids:flowsnap");
    assert_eq!(lines(&interface), ["{remote_ip=192.0.2.2, tos=8}", "{}", "1", "1:made"]);
    assert_eq!(apply(&switch, &second).ovsdb_transactions, 0);

    apply(&switch, &config("", &format!("bridge = 'br1'\n{port}")));
    assert_eq!(switch.vsctl("port-to-br t").trim(), "br1");
    assert_eq!(get(&switch, "bridge br0 other_config"), "{theirs=1}");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_internal_port_gets_its_mac_and_mtu_and_a_provider_bridge_only_a_patch_port() {
    let switch = Switch::start();
    let provider =
        "bridges.phys.external = true\nnetworks.red.provider = { bridge = 'phys', vlan = 7 }";
    let config = [provider, BLUE, &guest(1, "open", "type = 'internal'\nmtu = 1400")].concat();
    let error = apply_with(options(&switch), &config).unwrap_err();
    assert!(matches!(error, Error::MissingBridge { .. }), "{error}");

    switch.vsctl("add-br phys");
    let flows = switch.dump_flows("phys");
    apply(&switch, &config);
    assert_eq!(get(&switch, "interface vm1 mac_in_use mtu"), "02:00:00:00:00:01\n1400");
    assert_eq!(lines(&switch.vsctl("list-ports phys")).len(), 1);
    apply(&switch, BLUE);
    assert_eq!(
        (switch.vsctl("list-ports phys"), switch.dump_flows("phys")),
        (String::new(), flows)
    );
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn our_bridge_stays_without_flows_for_as_long_as_it_has_others_ports() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, "[bridges.br0]");
    switch.vsctl("add-port br0 theirs");
    rig.submit(|change| change.delete(Kind::Bridge, "br0"));
    rig.installed().unwrap();
    assert_eq!(switch.flow_count("br0"), 0);
    switch.vsctl("del-port theirs");
    wait_until("the bridge to go", || switch.vsctl("list-br").is_empty());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_empty_configuration_removes_things_only_when_allowed() {
    let switch = Switch::start();
    apply(&switch, "[bridges.br0]");
    let error = apply_with(options(&switch), "").unwrap_err();
    assert_eq!(error.to_string(), "the configuration is empty, and would remove br0");

    let rig = Rig::start(&switch, "");
    assert_eq!(switch.flow_count("br0"), 1);
    rig.connector.allow_empty();
    wait_until("the bridge to go", || switch.vsctl("list-br").is_empty());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_mark_of_a_newer_release_is_refused() {
    let switch = Switch::start();
    switch.vsctl(r#"add-br br0 -- set bridge br0 external_ids:flowsnap="2:made""#);
    let error = apply_with(options(&switch).adopt("br0"), "[bridges.br0]").unwrap_err();
    assert!(matches!(error, Error::NewerMark { .. }), "{error}");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_second_flowsnap_is_locked_out_but_may_plan() {
    let switch = Switch::start();
    let first = Rig::start(&switch, &client_and_server());
    let second = Rig::try_start(options(&switch).mode(Mode::Patient), BLUE);
    assert!(matches!(second.err(), Some(Error::Locked { .. })));
    assert!(plan(options(&switch), &client_and_server()).unwrap().is_empty());
    drop(first);
    apply(&switch, BLUE);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_plan_writes_nothing_and_says_what_an_apply_then_does() {
    let switch = Switch::start();
    apply(&switch, &client_and_server());
    let next =
        [BLUE, "[bridges.br0]\n", &guest(1, "client", "mtu = 1400"), &guest(3, "web", "")].concat();
    let before = (next_cfg(&switch), switch.dump_flows("br-int"));
    let plan = plan(options(&switch), &next).unwrap();
    assert_eq!((next_cfg(&switch), switch.dump_flows("br-int")), before);

    let rows = plan.bridges.iter().chain(&plan.ports).map(|row| (row.verb, row.name.as_str()));
    let expected =
        [(Verb::Add, "br0"), (Verb::Change, "vm1"), (Verb::Add, "vm3"), (Verb::Remove, "vm2")];
    assert_eq!(Vec::from_iter(rows), expected);
    apply(&switch, &next);
    let after = [switch.dump_flows("br-int"), switch.dump_flows("br0")].concat();
    let planned: usize = plan.flows.iter().map(|it| it.added.len() + it.changed.len()).sum();
    assert_eq!(after.iter().filter(|flow| !before.1.contains(flow)).count(), planned);
    assert_eq!(plan.total_flows, switch.flow_count("br-int") + switch.flow_count("br0"));
}
