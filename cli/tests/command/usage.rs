//! What all commands share: help, exit statuses and pipes.

use std::io::Read;
use std::process::Stdio;

use flowsnap_testkit::workload::AddressSet;

use crate::run::Scratch;

#[test]
fn every_command_s_help_has_examples() {
    let scratch = Scratch::new();
    scratch.run("--help").says(&["apply", "compile", "trace", "replay", "Exit status"]);
    for command in ["apply", "compile", "trace", "replay"] {
        scratch.run([command, "--help"]).says(&["Examples:", &format!("  flowsnap {command} ")]);
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let scratch = Scratch::with("host.toml", "");
    scratch.run("").exits(2, &["Usage"]);
    scratch.run("aply host.toml").exits(2, &["apply"]);
    scratch.run("apply").exits(2, &["<CONFIG>"]);
    scratch.run("apply host.toml --adopt br0").exits(2, &["--ovs"]);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let scratch = Scratch::with("big.toml", AddressSet { addresses: 5000 }.toml());
    let mut command = scratch.command("compile big.toml");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();

    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let scratch = Scratch::with("host.toml", "[networks.blue]");
    let full = std::fs::File::create("/dev/full").unwrap();
    let output = scratch.command("compile host.toml").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"));
}
