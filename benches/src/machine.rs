//! What the benchmarks ran on.

use std::process::Command;
use std::{fs, thread};

use crate::command::output;

/// A table of the hardware, and of the versions of the compiler and the peers.
pub fn table() -> String {
    let cores = thread::available_parallelism().expect("a number of cores");
    let processor = setting("/proc/cpuinfo", "model name", ':');
    let rows = [
        ("Processor", format!("{cores} cores of {processor}")),
        ("System", setting("/etc/os-release", "PRETTY_NAME", '=')),
        ("Rust", version(Command::new("rustc"))),
        ("Open vSwitch", version(Command::new("ovs-vsctl"))),
        ("OVN", version(Command::new("ovn-nbctl"))),
        ("etcd", version(Command::new("etcd"))),
    ];
    let rows = rows.map(|(what, value)| format!("| {what} | {value} |\n"));
    format!("| | |\n|---|---|\n{}", rows.concat())
}

/// The value of `key` in a file of keys and values.
fn setting(file: &str, key: &str, separator: char) -> String {
    let text = fs::read_to_string(file).unwrap_or_default();
    let value =
        text.lines().find_map(|line| Some(line.strip_prefix(key)?.split_once(separator)?.1));
    value.map_or("unknown", |value| value.trim_matches([' ', '"'])).to_owned()
}

fn version(mut program: Command) -> String {
    let text = output(program.arg("--version"));
    let number =
        text.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    number.unwrap_or("unknown").to_owned()
}
