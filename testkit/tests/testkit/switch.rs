use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use flowsnap_testkit::{Daemon, Switch, wait_for, wait_until};

fn three_ports() -> Switch {
    let switch = Switch::start();
    switch.add_bridge("br0");
    switch.add_ports("br0", [("a", 1), ("b", 2), ("c", 3)]);
    switch
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn an_injection_reports_exactly_its_own_frames() {
    let switch = three_ports();
    assert!(switch.inject("a", [2; 60]).is_empty());
    switch.add_flows("br0", "in_port=1 actions=2,3,3,local");
    for fill in (0..200).step_by(2) {
        let sent = switch.inject("a", [fill; 60]);
        assert_eq!(sent.ports(), ["b", "br0", "c", "c"]);
        assert_eq!(sent.frames("b"), [[fill; 60]]);
    }
    switch.add_flows("br0", "in_port=1 actions=2");
    assert_eq!(switch.inject_all("a", [[2; 60]; 100]).ports(), ["b"; 100]);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_restarted_switch_keeps_its_ports_and_loses_its_flows() {
    let switch = three_ports();
    switch.add_flows("br0", "actions=2");
    assert_eq!(switch.dump_flows("br0"), ["actions=output:2"]);
    assert!(switch.appctl("ofproto/trace br0 in_port=1").contains("output:2"));
    assert!(switch.try_appctl("ofproto/trace nowhere in_port=1").is_err());

    switch.restart_ovsdb();
    switch.restart_vswitchd();
    assert_eq!((switch.flow_count("br0"), switch.ofport("c")), (0, 3));
    assert!(switch.inject("a", [2; 60]).is_empty());
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn daemons_outlive_the_starting_thread_but_not_the_switch() {
    let switch = thread::spawn(three_ports).join().unwrap();
    assert_eq!(switch.ofport("a"), 1);
    assert!(switch.vswitchd().cpu_time() > Duration::ZERO);
    assert!(switch.vswitchd().peak_memory() > 1 << 20);

    let (process, dir) = (format!("/proc/{}", switch.vswitchd().pid()), switch.dir().to_owned());
    drop(switch);
    assert!(!Path::new(&process).exists() && !dir.exists());
}

/// The test runs a second copy of itself, which starts a switch and waits to be killed.
#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn daemons_end_with_a_killed_test() {
    const IS_VICTIM: &str = "TESTKIT_VICTIM";
    if env::var_os(IS_VICTIM).is_some() {
        let switch = Switch::start();
        println!("\ndaemons {} {} started", switch.vswitchd().pid(), switch.ovsdb().pid());
        loop {
            thread::park();
        }
    }
    let scratch = tempfile::tempdir().unwrap();
    let mut victim = Command::new(env::current_exe().unwrap());
    victim.args(["daemons_end_with_a_killed_test", "--ignored", "--nocapture"]);
    victim.env(IS_VICTIM, "1").env("TMPDIR", scratch.path());
    let victim = Daemon::spawn(victim, scratch.path().join("log"));
    let pids = wait_for("the victim's switch", || {
        Some(victim.log().split_once("\ndaemons ")?.1.split_once(" started")?.0.to_owned())
    });
    let runs = |pid| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };

    assert!(pids.split(' ').all(runs));
    victim.kill();
    wait_until("the daemons to end", || !pids.split(' ').any(runs));
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn the_pid_file_leads_to_the_control_socket_also_after_a_restart() {
    let switch = Switch::start();
    for _ in 0..2 {
        let version = switch.try_run("ovs-appctl", "version", "").unwrap();
        assert_eq!(version, switch.appctl("version"));
        switch.restart_vswitchd();
    }
}
