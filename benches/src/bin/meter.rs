//! Runs a command, and then prints one more line: its time and CPU time in microseconds, and its
//! peak resident memory in KiB.
//!
//! A process inherits its parent's peak, so only a small parent such as this can measure it.

use std::env;
use std::process::{Command, ExitCode};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

fn main() -> ExitCode {
    let mut words = env::args_os().skip(1);
    let mut command = Command::new(words.next().expect("a command to run"));
    let start = Instant::now();
    let status = command.args(words).status().expect("the command starts");
    let time = start.elapsed().as_micros();
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the command's usage");
    let cpu_time = (usage.user_time() + usage.system_time()).num_microseconds();
    println!("{time} {cpu_time} {}", usage.max_rss());
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
