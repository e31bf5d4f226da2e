//! The `flowsnap` command, run as a user runs it.

use std::process::Command;
use std::{env, fs};

use flowsnap_testkit::Switch;
use serde_json::Value;

use crate::measure::Cost;

/// A program that was built beside this one.
pub(crate) fn sibling(name: &str) -> Command {
    let path = env::current_exe().expect("this program's path").with_file_name(name);
    assert!(path.exists(), "{} is not built: run scripts/bench", path.display());
    Command::new(path)
}

/// The command.
pub fn flowsnap() -> Command {
    sibling("flowsnap")
}

/// Runs a command that must succeed, and gives what it prints.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// One whole `flowsnap` process.
#[derive(Debug)]
pub struct Finished {
    /// From the start of the process to its end.
    pub cost: Cost,
    /// What it printed.
    pub summary: Value,
}

impl Finished {
    /// One of the counters that the command printed, such as `flow_mods`.
    pub fn count(&self, counter: &str) -> usize {
        let count = self.summary[counter].as_u64().and_then(|count| count.try_into().ok());
        count.unwrap_or_else(|| panic!("no `{counter}` in {}", self.summary))
    }
}

/// Runs [`flowsnap()`] with its arguments and `--json`, and measures it.
pub fn metered(command: &Command) -> Finished {
    let mut meter = sibling("meter");
    let output = output(meter.arg(command.get_program()).args(command.get_args()).arg("--json"));
    let (summary, cost) = output.trim_end().rsplit_once('\n').expect("a summary and a cost");
    Finished {
        cost: Cost::parse(cost).expect("the meter's line"),
        summary: serde_json::from_str(summary).expect("JSON from flowsnap"),
    }
}

/// Applies a configuration to the switch.
pub fn apply(switch: &Switch, toml: &str) -> Finished {
    let file = switch.path("flowsnap.toml");
    fs::write(&file, toml).expect("room for the configuration");
    metered(flowsnap().arg("apply").arg(file).arg("--ovs").arg(switch.dir()))
}
