//! Updates are whole or not at all, and "installed" is true.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt::Write, thread};

use flowsnap_engine::{Prefix, block_on_for, cell};
use flowsnap_ofconn::{Connector, Error, Mode};
use flowsnap_testkit::workload::DefaultGroup;
use flowsnap_testkit::{Switch, tcp, wait_until};

use crate::proxy::{Proxy, Trap};
use crate::rig::*;

/// Only the switch knows that no tunnel option is mapped to this field.
const BAD: &str = "priority=9,tun_metadata0=1 actions=drop";

fn priorities(switch: &Switch) -> Vec<u16> {
    let priority = |flow: &String| flow.strip_prefix("priority=")?.split(' ').next()?.parse().ok();
    switch.dump_flows("br0").iter().filter_map(priority).filter(|&priority| priority > 0).collect()
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_rejected_flow_leaves_a_one_off_applys_table_as_it_was_and_is_named() {
    let switch = Switch::start();
    apply(&switch, &flow_sets(&[("a", &["priority=1 actions=NORMAL"])]));
    let before = switch.dump_flows("br0");
    let too_large = format!("priority=9 actions={}", ["output:1"; 5000].join(","));
    for (bad, reason) in [
        // A starting configuration may lack a group, which the switch finds only at the commit.
        ("priority=9 actions=group:99", "the group does not exist"),
        (BAD, "not acceptable"),
        (&too_large, "bytes"),
    ] {
        let config = flow_sets(&[("a", &["priority=2 actions=NORMAL"]), ("b", &[bad])]);
        let error = apply_with(options(&switch), &config).unwrap_err().to_string();
        for part in ["`br0`", "priority=9", "flow set b", reason] {
            assert!(error.contains(part), "no `{part}` in: {error}");
        }
        assert_eq!(switch.dump_flows("br0"), before);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_rejected_flow_set_keeps_its_last_good_flows_while_others_proceed() {
    let switch = Switch::start();
    let config =
        |a: u8, b: &[&str]| flow_sets(&[("a", &[&format!("priority={a} actions=drop")]), ("b", b)]);
    let rig = Rig::start(&switch, &config(1, &["priority=5 actions=drop"]));
    let broken = ["priority=6 actions=drop", BAD];
    assert!(matches!(rig.change(&config(2, &broken)), Err(Error::Rejected { .. })));
    assert_eq!(priorities(&switch), [2, 5]);
    assert!(rig.connector.status().installed_version() < Some(rig.engine.snapshot().version()));

    assert_eq!(rig.change(&config(3, &broken)), Ok(()), "another object's change");
    assert!(rig.change(&config(3, &["priority=7 actions=drop", BAD])).is_err(), "its own change");
    assert_eq!(priorities(&switch), [3, 5]);

    switch.ofctl("del-flows br0");
    wait_until("the last good flows to return", || priorities(&switch) == [3, 5]);
    drop(rig);
    let rig = Rig::try_start(options(&switch), &config(4, &broken)).unwrap();
    assert!(rig.installed().is_err());
    assert!(priorities(&switch).ends_with(&[4, 5]), "after a restart too");

    rig.change(&config(4, &["priority=8 actions=drop"])).unwrap();
    rig.assert_in_step(&switch);
    assert_eq!(rig.connector.status().problems().count(), 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_full_table_holds_the_networks_bridge_whole_until_the_change_is_taken_back() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    let before = switch.dump_flows("br-int");
    let limit = lines(&switch.ofctl("--no-stats dump-flows br-int table=0")).len();
    switch.vsctl(format!(
        "-- --id=@t create flow_table flow_limit={limit} -- set bridge br-int flow_tables:0=@t"
    ));

    let error = rig.change(&(client_and_server() + &guest(3, "open", ""))).unwrap_err().to_string();
    assert!(error.contains("port vm3") && error.contains("the table is full"), "{error}");
    assert_eq!(switch.dump_flows("br-int"), before);
    assert_eq!((rig.port("vm1").name(), rig.port("vm3").name()), ("active", "pending"));

    rig.change(&client_and_server()).unwrap();
    assert_eq!(
        (switch.dump_flows("br-int"), rig.connector.status().problems().count()),
        (before, 0)
    );
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn transactions_that_keep_failing_hold_up_no_revocation() {
    let switch = Switch::start();
    // With room for three ports, a fourth fails its transaction as a whole, as a full disk would.
    let schema = switch.try_run("ovsdb-client", "get-schema", "").unwrap();
    let mut schema: serde_json::Value = serde_json::from_str(&schema).unwrap();
    schema["tables"]["Port"]["maxRows"] = 3.into();
    let file = switch.path("small.ovsschema");
    std::fs::write(&file, schema.to_string()).unwrap();
    switch.try_run("ovsdb-client", ["convert", file.to_str().unwrap()], "").unwrap();

    let rig = Rig::start(&switch, &client_and_server());
    let revoked = client_and_server().replace("ports = 80", "ports = 443");
    let version = rig.send(&(revoked.clone() + &guest(3, "open", "")));
    let outage = || rig.connector.status().outage().map(Error::to_string);
    wait_until("the failure to show", || {
        outage().is_some_and(|it| it.contains("transaction failed"))
    });
    assert!(!connects(&switch, 1, 2, 80));
    assert!(rig.connector.status().installed_version() < Some(version));

    rig.change(&revoked).unwrap();
    assert_eq!((outage(), rig.counters().disconnections), (None, 0));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_bundle_that_times_out_or_is_cut_short_commits_nothing() {
    let switch = Switch::start();
    switch.vsctl("set open . other_config:bundle-idle-timeout=1");
    apply(&switch, &flow_sets(&[]));
    let proxy = Proxy::start(&switch, "br0");
    let config = flow_sets(&[("a", &["priority=1 actions=drop", "priority=2 actions=drop"])]);
    // The stall goes last: the flow-mod that it delays could spring a later trap.
    for (trap, reason) in [(Trap::CutMidMessage, "proxy.sock"), (Trap::Stall, "timed out")] {
        proxy.set(trap);
        let error = apply_with(proxy.options.clone(), &config).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!(priorities(&switch), [0; 0]);
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_commit_whose_reply_is_lost_is_not_called_installed_and_can_be_undone() {
    let switch = Switch::start();
    let proxy = Proxy::start(&switch, "br0");
    let rig = Rig::start_with(proxy.options.clone(), &flow_sets(&[]));
    let confirmed = rig.connector.status().installed_version();
    proxy.set(Trap::LoseCommitReply);
    rig.send(&flow_sets(&[("a", &["priority=1 actions=NORMAL"])]));
    wait_until("the connection to be lost", || !rig.connector.status().is_connected());
    assert_eq!(priorities(&switch), [1]);
    assert_eq!(rig.connector.status().installed_version(), confirmed);

    rig.send(&flow_sets(&[]));
    proxy.reopen();
    rig.installed().unwrap();
    assert_eq!(priorities(&switch), [0; 0]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn garbage_or_a_cut_ends_the_connection_and_the_change_still_arrives() {
    let switch = Switch::start();
    let proxy = Proxy::start(&switch, "br0");
    let rig = Rig::start_with(proxy.options.clone(), &flow_sets(&[]));
    for (n, trap) in [(1, Trap::Garbage), (2, Trap::CutMidMessage)] {
        proxy.set(trap);
        rig.change(&flow_sets(&[("a", &[&format!("priority={n} actions=drop")])])).unwrap();
        assert!(proxy.has_sprung());
        assert_eq!((priorities(&switch), rig.counters().disconnections), (vec![n], n.into()));
    }
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn toggling_an_unrelated_rule_under_traffic_loses_nothing_and_admits_nothing() {
    let switch = Switch::start();
    let config = client_and_server();
    let toggled =
        config.replace("ports = 80 }", "ports = 80 }, { direction = 'ingress', protocol = 'udp' }");
    let (rig, done) = (Rig::start(&switch, &config), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for config in [&toggled, &config].into_iter().cycle().take_while(|_| !done.load(SeqCst))
            {
                rig.change(config).unwrap();
            }
        });
        let mut outcomes = Vec::new();
        for source in 1024.. {
            let syns = [80, 22].map(|port| segment((1, source), (2, port), tcp::SYN));
            outcomes.push(switch.inject_all("vm1", &syns).frames("vm2") == [syns[0].to_vec()]);
            if outcomes.len() >= 200 && rig.counters().bundles >= 50 || outcomes.len() > 20_000 {
                break;
            }
        }
        done.store(true, SeqCst);
        assert!(outcomes.iter().all(|&right| right) && rig.counters().bundles >= 50);
    });
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn one_address_in_five_thousand_sets_is_split_over_flows_that_the_switch_takes_and_lists() {
    let (mut sets, mut rules) = (String::new(), String::new());
    for n in 1..=5000 {
        writeln!(sets, "s{n}.addresses = ['10.0.0.1']").unwrap();
        write!(
            rules,
            "{{ direction = 'ingress', protocol = 'tcp', ports = {n}, remote_set = 's{n}' }},"
        )
        .unwrap();
    }
    let ports = guest(1, "client", "") + &guest(2, "many", "");
    let config = format!("{BLUE}many.rules = [{rules}]\n[address_sets]\n{sets}{ports}");
    let switch = Switch::start();
    apply(&switch, &config);
    assert_eq!(
        [1, 2500, 5000, 5001].map(|port| connects(&switch, 1, 2, port)),
        [true, true, true, false]
    );
    assert_eq!(apply(&switch, &config).flow_mods, 0);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn nothing_is_compared_or_encoded_while_a_bundle_is_in_flight_and_one_more_carries_it_all() {
    let switch = Switch::start();
    let rule = "listed.rules = [{ direction = 'ingress', remote_set = 'list' }]";
    let config =
        format!("{BLUE}{rule}\n[address_sets.list]\naddresses = []\n{}", guest(1, "listed", ""));
    let mut rig = Rig::start(&switch, &config);
    let address = |n: u32| {
        Prefix::from(std::net::IpAddr::from(std::net::Ipv4Addr::from_bits(0xac10_0000 + 2 * n)))
    };
    let idle = rig.counters();

    switch.vswitchd().pause();
    rig.submit(|change| change.add_addresses("list", (0..5000).map(address)));
    wait_until("the bundle to be on its way", || rig.counters().encodes > idle.encodes);
    let in_flight = rig.counters();
    let last =
        (5000..6000).map(|n| rig.submit(|change| change.add_addresses("list", [address(n)]))).max();
    wait(rig.programs.until(|program| Some(program.snapshot().version()) == last));
    assert_eq!(rig.counters(), in_flight);

    switch.vswitchd().resume();
    rig.installed().unwrap();
    let done = rig.counters();
    assert_eq!(
        [done.diffs - idle.diffs, done.encodes - idle.encodes, done.bundles - idle.bundles],
        [2; 3]
    );
    rig.assert_in_step(&switch);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn connections_outlive_a_long_compile_and_a_stalled_subscriber_blocks_nothing() {
    const SILENCE: Duration = Duration::from_millis(800);
    let switch = Switch::start();
    let (engine, mut compiled) = engine(parse(&client_and_server()));
    let (mut held, programs) = cell::channel(compiled.latest());
    let (intake, options) =
        (engine.clone(), options(&switch).mode(Mode::Once).silence_limit(SILENCE));
    let connector = wait(Connector::start(options, programs, move |it| intake.report(it))).unwrap();
    let _never_read = connector.subscribe();

    let version = engine.snapshot().version();
    assert_eq!(block_on_for(SILENCE * 3, connector.installed(version)), None);
    held.publish(wait(compiled.until(|program| program.snapshot().reports() > 0)).unwrap());
    assert_eq!(wait(connector.installed(version)), Ok(()));
    assert!(connects(&switch, 1, 2, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_closed_bridge_is_filled_over_several_connections_and_an_open_one_by_one_bundle() {
    let (switch, crowd) = (Switch::start(), DefaultGroup { ports: 450 });
    apply(&switch, &DefaultGroup { ports: 0 }.toml());
    switch.plug("br-int", crowd.interfaces());
    let rig = Rig::start(&switch, &crowd.toml());
    rig.assert_in_step(&switch);
    let filled = rig.counters();
    assert!(filled.bundles > 10 && filled.repairs == 0, "{filled:?}");

    switch.ofctl("del-flows br-int");
    rig.await_recovery(&switch);
    let refilled = rig.counters();
    assert!(refilled.bundles > filled.bundles + 10, "{refilled:?}");

    // Packets reach these tables, so they must see all of the change or none.
    rig.change(&DefaultGroup { ports: 1 }.toml()).unwrap();
    let before = rig.counters();
    rig.change(&crowd.toml()).unwrap();
    rig.assert_in_step(&switch);
    assert!(rig.counters().bundles <= before.bundles + 2, "{:?}", rig.counters());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn flows_that_went_ahead_are_taken_back_after_a_refusal_and_sent_again_after_a_wipe() {
    let (switch, crowd) = (Switch::start(), DefaultGroup { ports: 450 });
    apply(&switch, &DefaultGroup { ports: 0 }.toml());
    switch.plug("br-int", crowd.interfaces());
    let before = switch.flow_count("br-int");
    switch
        .vsctl("-- --id=@t create flow_table flow_limit=50 -- set bridge br-int flow_tables:0=@t");
    assert!(matches!(apply_with(options(&switch), &crowd.toml()), Err(Error::Rejected { .. })));
    assert_eq!(switch.flow_count("br-int"), before);
    switch.vsctl("clear bridge br-int flow_tables");

    let proxy = Proxy::start(&switch, "br-int");
    proxy.set(Trap::Wipe);
    let rig = Rig::start_with(proxy.options.clone().mode(Mode::Once), &crowd.toml());
    assert!(proxy.has_sprung());
    rig.assert_in_step(&switch);
}
