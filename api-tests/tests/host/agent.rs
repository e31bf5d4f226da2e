//! `examples/agent.rs`, killed and started again.

use std::path::Path;
use std::process::Command;

use flowsnap::state::Folder;
use flowsnap_testkit::{Daemon, Switch, wait_until};

/// Runs the agent until it has done its work, kills it with SIGKILL, and gives what it printed.
fn run_and_kill(dir: &Path, log: &str, run_dir: Option<&Path>) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agent"));
    command.arg(dir.join("state")).args(run_dir);
    let agent = Daemon::spawn(command, dir.join(log));
    wait_until("the agent to settle", || {
        assert_eq!(agent.exit_status(), None, "{}", agent.log());
        agent.log().contains("running until killed")
    });
    agent.kill();
    agent.log()
}

#[test]
fn the_agent_has_its_guests_and_its_version_after_a_kill() {
    let dir = tempfile::tempdir().unwrap();
    let stored = || Folder::open(dir.path().join("state")).unwrap().config().unwrap().clone();
    let first = run_and_kill(dir.path(), "first", None);
    assert!(first.starts_with("started at version 1 with 0 guests"), "{first}");
    let before = stored();

    let second = run_and_kill(dir.path(), "second", None);
    assert!(second.starts_with("started at version 102 with 100 guests"), "{second}");
    // So it found the tighter firewall, and not the one that it gives the builder.
    assert!(second.contains("version 102 is installed"), "{second}");
    assert_eq!(stored(), before);
}

#[test]
#[ignore = "needs Open vSwitch: run scripts/test"]
fn a_real_switch_has_the_same_flows_after_the_agent_is_back() {
    let (dir, ovs) = (tempfile::tempdir().unwrap(), Switch::start());
    run_and_kill(dir.path(), "first", Some(ovs.dir()));
    let flows = ovs.dump_flows("br-int");
    assert!(flows.len() > 100);

    let second = run_and_kill(dir.path(), "second", Some(ovs.dir()));
    assert!(second.starts_with("started at version 102 with 100 guests"), "{second}");
    assert_eq!(ovs.dump_flows("br-int"), flows);
}
