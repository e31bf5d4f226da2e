//! The `flowsnap` command: arguments, output and HTTP.
//!
//! It is a library so that its parsers can be fuzzed, and makes no promise of stability as one. To
//! embed flowsnap, depend on [`flowsnap`](https://docs.rs/flowsnap).

mod claims;
mod cni;
mod commands;
mod daemon;
mod diagnostic;
mod failure;
mod input;
mod netlink;
mod output;
mod pcap;
mod progress;
mod runtime;
mod words;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::output::Output;

/// Where the fuzzer enters the private parsers. Each takes any bytes, and panics on a bug.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::commands::churn::script::fuzzing::script;
    pub use crate::pcap::fuzzing::pcap;
}

const AFTER_HELP: &str = "\
Examples:
  flowsnap apply host.toml                              check it, and try it with no real switch
  flowsnap apply host.toml --ovs /var/run/openvswitch   make Open vSwitch match it
  flowsnap trace host.toml --fill in_port=vm1,tcp,nw_dst=10.0.0.2,tp_dst=22
  flowsnap help apply                                   a command's options and examples

Without --ovs, commands use an embedded switch, so they need no Open vSwitch and no privileges.

Exit status: 0 done, 1 failed, 2 bad input or usage.";

/// Turns networks, ports and security groups into flows on Open vSwitch.
#[derive(Debug, Parser)]
#[command(name = "flowsnap", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object, also on failure
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

/// Runs the command that this process's arguments name, and gives its exit status.
pub fn run() -> ExitCode {
    if cni::is_called() {
        return cni::run();
    }
    let Arguments { command, json } = Arguments::parse();
    let mut output = Output::new(json);
    match command.run(&mut output).and_then(|()| output.flush()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(&mut output),
    }
}
