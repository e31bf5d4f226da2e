//! The `flowsnap` command, run as a user runs it.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use flowsnap_testkit::Switch;
use serde_json::Value;

/// The command that was built beside this program.
pub fn flowsnap() -> Command {
    let path: PathBuf = env::current_exe().expect("this program's path").with_file_name("flowsnap");
    assert!(path.exists(), "{} is not built: run scripts/bench", path.display());
    Command::new(path)
}

/// One whole `flowsnap apply` process.
#[derive(Debug)]
pub struct Applied {
    /// From the start of the process to its end.
    pub time: Duration,
    summary: Value,
}

impl Applied {
    /// One of the counters that the command printed, such as `flow_mods`.
    pub fn count(&self, counter: &str) -> usize {
        let count = self.summary[counter].as_u64().and_then(|count| count.try_into().ok());
        count.unwrap_or_else(|| panic!("no `{counter}` in {}", self.summary))
    }
}

/// Applies a configuration to the switch.
pub fn apply(switch: &Switch, toml: &str) -> Applied {
    let file = switch.path("flowsnap.toml");
    fs::write(&file, toml).expect("room for the configuration");
    let mut command = flowsnap();
    command.args(["apply", "--json"]).arg(file).arg("--ovs").arg(switch.dir());

    let start = Instant::now();
    let output = command.output().expect("flowsnap runs");
    let time = start.elapsed();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Applied { time, summary: serde_json::from_slice(&output.stdout).expect("JSON from flowsnap") }
}
