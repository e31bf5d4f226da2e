//! Either side may restart at any time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use flowsnap_engine::block_on_for;
use flowsnap_ofconn::Mode;
use flowsnap_testkit::world::Dice;
use flowsnap_testkit::{Switch, wait_until};

use crate::rig::*;

/// Networks of all three kinds, a remote port, a patch pair with BFD, and a flow set.
pub(crate) fn everything() -> String {
    let head = r#"
        hosts = { a.vtep = "192.0.2.1", b.vtep = "192.0.2.2" }
        bridges = { phys = {}, own = { mode = "flows", other_config.mac-aging-time = "9" } }
        flow_sets.mine = { bridge = "own", flows = ["arp actions=NORMAL"] }
        networks.red.provider = { bridge = "phys", vlan = 7 }
        ports.l = { bridge = "phys", type = "patch", options.peer = "r", bfd.enable = true }
        ports.r = { bridge = "own", type = "patch", options.peer = "l", bfd.enable = true }
        ports.lan = { network = "red", mac = "02:00:00:00:01:01", type = "internal", port_security = false }
    "#;
    let guests = client_and_server() + &guest(3, "open", "host = 'b'");
    head.to_owned() + &guests.replace("[networks.blue]", "[networks.blue]\nvni = 5")
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn restarts_under_traffic_with_the_configuration_late_lose_no_packet() {
    let (switch, done) = (Switch::start(), AtomicBool::new(false));
    apply(&switch, &client_and_server());
    thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let running = std::iter::repeat(()).take_while(|()| !done.load(SeqCst));
            Vec::from_iter(running.map(|()| connects(&switch, 1, 2, 80)))
        });
        let restart = |_| {
            let rig = Rig::start(&switch, "");
            rig.change(&client_and_server()).unwrap();
            rig.counters().flow_mods + rig.counters().zone_flushes
        };
        let restarts = scope.spawn(move || (0..10).map(restart).sum::<u64>()).join();
        done.store(true, SeqCst);
        let delivered = traffic.join().unwrap();
        assert!(!delivered.is_empty() && delivered.iter().all(|&it| it));
        assert_eq!(restarts.unwrap(), 0);
    });
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn what_was_removed_while_down_goes_and_others_bridges_and_ports_stay() {
    let switch = Switch::start();
    apply(&switch, &(client_and_server() + &guest(3, "open", "") + "[bridges.br0]"));
    switch.vsctl("add-br theirs -- add-port br-int visitor");
    assert!(connects(&switch, 1, 2, 80));

    let rig = Rig::start(&switch, &client_and_server().replace("ports = 80", "ports = 443"));
    rig.assert_in_step(&switch);
    assert!(!connects(&switch, 1, 2, 80));
    assert_eq!(lines(&switch.vsctl("list-br")), ["br-int", "theirs"]);
    assert_eq!(lines(&switch.vsctl("list-ports br-int")), ["visitor", "vm1", "vm2"]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn everything_returns_after_vswitchd_and_then_ovsdb_server_are_killed() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &everything());
    let mut statuses = rig.connector.subscribe();

    switch.vswitchd().kill();
    while wait(statuses.next()).unwrap().is_connected() {}
    // Another bridge's connection may have been the first to end.
    wait_until("the port to show it", || rig.port("vm1").name() == "pending");
    switch.restart_vswitchd();
    rig.await_recovery(&switch);
    assert_eq!(switch.ofctl("get-frags br-int").trim(), "nx-match");
    assert!(connects(&switch, 1, 2, 80));

    switch.ovsdb().kill();
    wait_until("the outage to show", || !rig.connector.status().is_connected());
    let version = rig.send(&(everything() + &guest(4, "web", "")));
    switch.restart_ovsdb();
    wait(rig.connector.installed(version)).unwrap();
    rig.assert_in_step(&switch);
    assert!(connects(&switch, 1, 4, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn vswitchd_dying_over_a_transaction_shows_at_once_and_the_port_comes_when_it_returns() {
    let switch = Switch::start();
    let rig = Rig::start(&switch, &client_and_server());
    switch.vswitchd().pause();
    rig.send(&(client_and_server() + &guest(3, "web", "")));
    wait_until("the transaction", || rig.counters().ovsdb_transactions == 2);
    switch.vswitchd().kill();
    wait_until("the outage to show", || rig.port("vm1").name() == "pending");
    switch.restart_vswitchd();
    rig.installed().unwrap();
    assert!(connects(&switch, 1, 3, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_switch_that_hangs_is_given_up_and_taken_back() {
    let switch = Switch::start();
    let options = options(&switch).silence_limit(Duration::from_millis(600));
    let rig = Rig::start_with(options, &client_and_server());
    for daemon in [switch.vswitchd(), switch.ovsdb()] {
        daemon.pause();
        let outage = || rig.connector.status().outage().map(ToString::to_string);
        wait_until("the silence to be noticed", || {
            outage().is_some_and(|it| it.contains("silent"))
        });
        daemon.resume();
        rig.await_recovery(&switch);
    }
    assert_eq!((rig.counters().bundles, rig.counters().repairs), (1, 0));
}

#[test]
fn a_patient_connector_backs_off_from_a_server_that_hangs_up() {
    let directory = tempfile::tempdir().unwrap();
    let listener =
        std::os::unix::net::UnixListener::bind(directory.path().join("db.sock")).unwrap();
    let (attempt, attempts) = std::sync::mpsc::channel();
    thread::spawn(move || listener.incoming().try_for_each(|_| attempt.send(())));
    let options = flowsnap_ofconn::Options::new(flowsnap_ofconn::Target::run_dir(directory.path()));
    let rig = Rig::try_start(options.mode(Mode::Patient), BLUE).unwrap();

    let installed = rig.connector.installed(rig.engine.snapshot().version());
    assert_eq!(block_on_for(Duration::from_secs(1), installed), None);
    assert!(rig.connector.status().outage().unwrap().to_string().contains("db.sock"));
    let attempts = attempts.try_iter().count();
    assert!((2..=10).contains(&attempts), "{attempts} attempts in a second");
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_patient_connector_may_start_before_the_switch() {
    let switch = Switch::start();
    switch.vswitchd().kill();
    switch.ovsdb().kill();
    let rig = Rig::try_start(options(&switch).mode(Mode::Patient), &client_and_server()).unwrap();
    switch.restart_ovsdb();
    switch.restart_vswitchd();
    rig.installed().unwrap();
    assert!(connects(&switch, 1, 2, 80));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn random_faults_during_a_random_history_all_heal() {
    let (switch, mut dice) = (Switch::start(), Dice::new(11));
    let mut world = dice.world();
    let rig = Rig::start(&switch, &world.to_json());
    for _ in 0..20 {
        dice.change(&mut world);
        rig.send(&world.to_json());
        // A fault may miss its target, which the change has just removed.
        match dice.below(6) {
            0 => switch.restart_vswitchd(),
            1 => drop(switch.try_ofctl("del-flows br-int", "")),
            2 => drop(switch.try_ofctl("add-flow br-int priority=65535,actions=NORMAL", "")),
            3 => drop(switch.try_vsctl("del-br br-int")),
            4 => drop(switch.try_vsctl("set-fail-mode br-int standalone")),
            _ => {
                let port = dice.any(lines(&switch.vsctl("list-ports br-int"))).map(String::from);
                port.map(|port| switch.try_vsctl(["del-port", &port]));
            }
        }
        rig.installed().unwrap();
        rig.await_recovery(&switch);
    }
}
