//! Input past a limit is refused by name, in a process that may not map more than 2 GiB.

use std::process::Command;

use crate::run::{PAIR, Scratch, assert_mentions};

/// Runs a shell's `line`, in which `flowsnap` is the command, and asserts a short refusal.
#[track_caller]
fn assert_refused(scratch: &Scratch, line: &str, phrase: &str) {
    let flowsnap = env!("CARGO_BIN_EXE_flowsnap");
    let script =
        format!("ulimit -v 2097152; flowsnap() {{ timeout 60 {flowsnap} \"$@\"; }}; {line}");
    let mut shell = Command::new("bash");
    let output = shell.args(["-c", &script]).current_dir(scratch.dir()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{line}: {said:.2000}");
    assert!(said.len() < 20_000, "{line}: {} bytes", said.len());
    assert_mentions(&said, &[phrase]);
}

#[test]
fn endless_input_is_refused() {
    let scratch = Scratch::with("host.toml", PAIR);
    scratch.write("set.toml", "address_sets.s.file = '/dev/zero'");
    scratch.write("flows.toml", "flow_sets.s = { bridge = 'b', file = '/dev/zero' }");
    for (line, phrase) in [
        ("flowsnap apply /dev/zero", "256 MiB"),
        ("yes '# more' | flowsnap apply -", "256 MiB"),
        ("flowsnap apply set.toml", "256 MiB"),
        ("flowsnap apply flows.toml", "256 MiB"),
        ("yes 'ip actions=drop' | flowsnap trace --flows - in_port=1", "512 MiB"),
        ("flowsnap trace host.toml --batch /dev/zero", "64 KiB"),
        ("yes wait | flowsnap churn --script -", "256 MiB"),
        ("flowsnap replay host.toml /dev/zero", "not a pcap"),
    ] {
        assert_refused(&scratch, line, phrase);
    }
}

#[test]
fn endless_nesting_is_refused() {
    let (scratch, times) = (Scratch::new(), 100_000);
    let clones = format!("actions={}{}", "clone(".repeat(times), ")".repeat(times));
    for (text, command, phrase) in [
        (format!("a = {}", "[".repeat(times)), "apply file", "nested more than 16"),
        (format!("a = {}", "{ a = ".repeat(times)), "apply file", "nested more than 16"),
        (format!("{}a = 1", "a.".repeat(times)), "apply file", "file:1:"),
        (r#"{"a":"#.repeat(times), "apply file", "nested more than 16"),
        (
            format!("flow_sets.s = {{ bridge = 'b', flows = '{clones}' }}"),
            "apply file",
            "too deeply",
        ),
        (clones.clone(), "trace --flows file in_port=1", "too deeply"),
        (
            format!("actions={}", "clone(".repeat(times)),
            "trace --flows file in_port=1",
            "never closed",
        ),
        (format!("set Group g rules={}", "[{".repeat(times)), "churn --script file", "is missing"),
    ] {
        scratch.write("file", text);
        assert_refused(&scratch, &format!("flowsnap {command}"), phrase);
    }
}

/// Each of these is within the limit of size, and would take gigabytes once parsed.
#[test]
fn a_great_many_small_things_are_refused_before_they_are_kept() {
    let scratch = Scratch::new();
    for (start, thing, times, command, phrase) in [
        ("a = [", "1,", 8_100_000, "apply file", "16,000,000 tokens"),
        (r#"{"a":["#, "[],", 5_400_000, "apply file", "16,000,000 tokens"),
        ("", "\n", 5_000_001, "trace --flows file in_port=1", "5,000,000 lines"),
        ("actions=", "1,", 2_100_000, "trace --flows file in_port=1", "4 MiB"),
        ("", "a\n", 8_000_001, "churn --script file", "8,000,000 words"),
    ] {
        scratch.write("file", start.to_owned() + &thing.repeat(times));
        assert_refused(&scratch, &format!("flowsnap {command}"), phrase);
    }
}

#[test]
fn a_record_that_claims_gigabytes_is_damage() {
    let scratch = Scratch::with("host.toml", PAIR);
    let header = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1];
    let words = header.into_iter().chain([0, 0, u32::MAX, u32::MAX]);
    scratch.write("capture", Vec::from_iter(words.flat_map(u32::to_le_bytes)));
    assert_refused(&scratch, "flowsnap replay host.toml capture", "16 MiB");
}
