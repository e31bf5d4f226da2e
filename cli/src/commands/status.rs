//! `flowsnap status`: what a daemon has, and what its switch has confirmed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::etcd_flags::EtcdFlags;
use crate::daemon::client::Client;
use crate::failure::Result;
use crate::output::{BAD, GOOD, Output};
use crate::runtime;
use crate::words::{count, list};

const EXAMPLES: &str = "\
Examples:
  flowsnap status --socket /run/flowsnap/flowsnap.sock
  flowsnap status --socket /run/flowsnap/flowsnap.sock --json | jq .ports.vm7
  flowsnap status --etcd http://etcd1:2379";

/// So many ports in trouble are listed; `--json` has them all.
const PORTS_SHOWN: usize = 20;

/// Show what a daemon, or each host of a fleet, has and what its switch has confirmed
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("source").args(["socket", "etcd"]).required(true))]
pub(crate) struct Status {
    /// The daemon's socket
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdFlags,
}

impl Status {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        if let Some(cluster) = self.etcd.cluster()? {
            return runtime::block_on(super::fleet::status(&cluster, output));
        }
        let socket = &self.socket.unwrap_or_default();
        let status = runtime::block_on(Client { socket }.get("/v1/status"))?;
        if output.wants_json() { output.json(&status) } else { print(&status, output) }
    }
}

fn print(status: &Value, output: &mut Output) -> Result {
    let number = |key| status[key].as_u64().unwrap_or(0);
    let (version, installed) = (number("version"), number("installed_version"));
    let switch = if status["target"] == "ovs" { "Open vSwitch" } else { "the embedded switch" };
    match status["outage"].as_str() {
        Some(outage) => writeln!(output, "{BAD}Disconnected{BAD:#}: {outage}")?,
        None if installed < version => {
            writeln!(output, "Installing version {version} on {switch}.")?;
        }
        None => writeln!(output, "{GOOD}Installed{GOOD:#} version {version} on {switch}.")?,
    }
    if let Some(host) = status["host"].as_str() {
        output.item("host", host)?;
    }
    output.item("versions", format!("{version} stored, {installed} installed"))?;
    output.item("installed", count(number("flows"), "flow"))?;
    let sent = [
        ("flow_mods", "flow-mod"),
        ("bundles", "bundle"),
        ("ovsdb_transactions", "OVSDB transaction"),
        ("repairs", "repair"),
    ];
    output.item("sent", list(sent.map(|(key, noun)| count(number(key), noun))))?;
    print_ports(status, output)?;
    print_fleet(&status["etcd"], output)?;
    for (key, label) in [("problems", "problem"), ("warnings", "warning")] {
        let mut lines = status[key].as_array().into_iter().flatten().filter_map(Value::as_str);
        lines.try_for_each(|line| output.item(label, line))?;
    }
    Ok(())
}

fn print_fleet(etcd: &Value, output: &mut Output) -> Result {
    let Some(urls) = etcd["urls"].as_str() else { return Ok(()) };
    let (seen, installed) = (&etcd["revision"], &etcd["installed_revision"]);
    output.item("etcd", format!("{urls}: revision {seen} stored, {installed} installed"))?;
    for trouble in ["outage", "halted"].iter().filter_map(|key| etcd[key].as_str()) {
        output.item("problem", trouble)?;
    }
    Ok(())
}

/// Counts the ports of a daemon's status by state, and lists those that have a reason.
pub(super) fn print_ports(status: &Value, output: &mut Output) -> Result {
    let (mut numbers, mut troubled) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (name, port) in status["ports"].as_object().into_iter().flatten() {
        let state = port["state"].as_str().unwrap_or_default();
        *numbers.entry(state).or_default() += 1;
        troubled.extend(port["reason"].as_str().map(|reason| (state, name, reason)));
    }
    if !numbers.is_empty() {
        output.item(
            "ports",
            list(numbers.iter().map(|(state, number)| format!("{number} {state}"))),
        )?;
    }
    troubled.sort_unstable();
    for (state, name, reason) in troubled.iter().take(PORTS_SHOWN) {
        output.item(state, format!("{name}: {reason}"))?;
    }
    match troubled.len().saturating_sub(PORTS_SHOWN) {
        0 => Ok(()),
        more => output.item("", format!("and {}", count(more, "more port"))),
    }
}
