//! What all commands share: help, progress, exit statuses and pipes.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use flowsnap_testkit::workload::AddressSet;

use crate::run::{PAIR, Scratch, assert_mentions};

#[test]
fn every_command_s_help_has_examples() {
    let scratch = Scratch::new();
    let help = scratch.run("--help");
    help.says(&["Examples:", "Exit status"]);
    let listed = help.stdout.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let commands = Vec::from_iter(names.filter_map(|line| line.split_whitespace().next()));
    assert!(commands.contains(&"apply") && commands.contains(&"serve"), "{commands:?}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        scratch.run([command, "--help"]).says(&["Examples:", &format!("  flowsnap {command} ")]);
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let scratch = Scratch::new();
    let script = scratch.write("script", scratch.run("completions bash").text());
    let complete = |before: &str, word: &str| {
        let last = before.split(' ').next_back().unwrap();
        let program = format!(
            "source {}; COMP_WORDS=({before} {word}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _flowsnap flowsnap {word} {last}; echo ${{COMPREPLY[*]}}",
            script.display()
        );
        String::from_utf8(Command::new("bash").args(["-c", &program]).output().unwrap().stdout)
    };
    assert_eq!(complete("flowsnap", "ap").unwrap(), "apply\n");
    assert_eq!(complete("flowsnap apply", "--dr").unwrap(), "--dry-run\n");
}

#[test]
fn manual_pages_have_the_options_and_keep_the_examples_lines() {
    let scratch = Scratch::new();
    let written = scratch.run("man man1 --json").json();
    assert_eq!(written["pages"][0], "flowsnap.1");
    let page = std::fs::read_to_string(scratch.dir().join("man1/flowsnap-serve.1")).unwrap();
    assert_mentions(
        &page,
        &[r"\-\-state", r"\-\-json", ".SH EXAMPLES\n.nf\n", "openvswitch \\e\n"],
    );
    scratch.run("man man1/flowsnap.1").exits(1, &["cannot write to man1/flowsnap.1"]);
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_clears_it() {
    let scratch = Scratch::new();
    let flowsnap = env!("CARGO_BIN_EXE_flowsnap");
    // The input comes only once the line has been seen.
    let slow = format!("mkfifo slow; cat slow | {flowsnap} apply -");
    let mut terminal = Command::new("timeout");
    terminal.args(["60", "script", "-qec", &slow, "/dev/null"]).current_dir(scratch.dir());
    terminal.envs([("TERM", "xterm"), ("NO_COLOR", "1")]).stdin(Stdio::null());
    let mut child = terminal.stdout(Stdio::piped()).spawn().unwrap();
    let (mut screen, mut seen) = (BufReader::new(child.stdout.take().unwrap()), Vec::new());
    screen.read_until(b'>', &mut seen).unwrap();
    assert_mentions(&String::from_utf8(seen).unwrap(), &[" s  Reading <stdin>"]);

    scratch.write("slow", PAIR);
    assert_mentions(&io::read_to_string(screen).unwrap(), &["\r\x1b[KApplied <stdin>"]);
    assert!(child.wait().unwrap().success());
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
fn no_command_minds_that_its_reader_has_gone() {
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.write("none.toml", "");
    for command in [
        "--help",
        "apply host.toml",
        "apply host.toml --json",
        "trace host.toml in_port=web",
        "diff none.toml host.toml",
        "churn --random 10 --threads 0",
        "completions zsh",
    ] {
        let (_, writer) = io::pipe().unwrap();
        let output = scratch.command(command).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{command}");
    }
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let scratch = Scratch::with("host.toml", "[networks.blue]");
    let full = std::fs::File::create("/dev/full").unwrap();
    let output = scratch.command("compile host.toml").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"));
}
