//! `flowsnap apply --socket`: hand a configuration to the daemon that keeps the switch.

use std::path::Path;
use std::time::{Duration, Instant};

use flowsnap::preview::check_claims;
use flowsnap::{Config, Kind, Object, Snapshot};
use flowsnap_compile::admit;
use flowsnap_engine::check_as_change;
use flowsnap_host::fleet::Id;
use serde_json::{Map, Value, json};

use super::status::print_ports;
use crate::daemon::client::Client;
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input::{self, Host};
use crate::output::{GOOD, Output, STRONG};
use crate::words::{count, duration};

/// The longest wait that a daemon takes on.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What `apply` was asked for.
pub(super) struct Handover<'a> {
    pub(super) file: &'a Path,
    pub(super) allow_empty: bool,
    pub(super) dry_run: bool,
    pub(super) timeout: Duration,
}

impl Handover<'_> {
    pub(super) async fn via_daemon(&self, socket: &Path, output: &mut Output) -> Result {
        let (start, daemon) = (Instant::now(), Client { socket });
        let before = daemon.get("/v1/status").await?;
        let host = Host { name: before["host"].as_str().map(String::from) };
        let config = self.refuse_empty(host.read_config(self.file, output)?)?;
        output.begin("Checking its claims");
        check_claims(&config, host.name.as_deref())?;
        // Only here can a fault be shown in its line of the file.
        let check = |held: &Config| {
            let host = host.name.as_deref();
            admit(
                &Snapshot::new(&config, host)?,
                &Vec::from_iter(config.networks().keys().cloned()),
            )
            .map_err(|error| config.locate(error))?;
            check_as_change(&config, host, || held.clone())
        };
        if self.dry_run {
            let held = held(&daemon).await?;
            check(&held)?;
            return self.print_changes(changes(&held, &config), "daemon", output);
        }
        let (wait, allow_empty) = (self.timeout.min(LONGEST_WAIT), self.allow_empty);
        let query = format!("wait=installed&timeout={}&allow_empty={allow_empty}", wait.as_secs());
        output.begin("Waiting for the daemon to install it");
        let answer = match daemon.put(&format!("/v1/config?{query}"), config.to_json(), wait).await
        {
            Err(refusal @ Failure::BadInput(_)) => {
                let fault = held(&daemon).await.ok().and_then(|held| check(&held).err());
                return Err(fault.map_or(refusal, Failure::from));
            }
            other => other?,
        };
        let after = daemon.get("/v1/status").await?;
        let summary = summary(&answer["version"], &before, &after, start.elapsed());
        if output.wants_json() {
            return output.json(&summary);
        }
        let (file, time) = (input::name_of(self.file), duration(start.elapsed()));
        let switch = if after["target"] == "ovs" { "Open vSwitch" } else { "the embedded switch" };
        writeln!(
            output,
            "{GOOD}Applied{GOOD:#} {file} to {switch}, through the daemon, in {time}."
        )?;
        let counted = |key, noun| count(summary[key].as_u64().unwrap_or(0), noun);
        output.item("version", &summary["version"])?;
        output.item("installed", counted("flows", "flow"))?;
        output.item("sent", counted("flow_mods", "flow-mod"))?;
        print_ports(&after, output)
    }

    pub(super) fn refuse_empty(&self, config: Config) -> Result<Config> {
        if config.is_empty() && !self.allow_empty {
            let cause = "the configuration is empty, and would remove all that flowsnap made";
            let help = "if that is what you want, give --allow-empty";
            return Err(Failure::bad_input(Diagnostic::from(cause.to_owned()).help(help)));
        }
        Ok(config)
    }

    /// Prints what a dry run has found: each object that would change, with its verb.
    pub(super) fn print_changes(
        &self,
        changes: Vec<(Id, &str)>,
        target: &str,
        output: &mut Output,
    ) -> Result {
        if output.wants_json() {
            let entries = changes
                .iter()
                .map(|((kind, name), verb)| (format!("{}/{name}", kind.key()), json!(verb)));
            let objects = Map::from_iter(entries);
            return output.json(&json!({ "target": target, "dry_run": true, "objects": objects }));
        }
        for ((kind, name), verb) in &changes {
            writeln!(output, "{verb} {} {name}", kind.noun())?;
        }
        let (file, objects) = (input::name_of(self.file), count(changes.len(), "object"));
        writeln!(output, "{STRONG}Dry run:{STRONG:#} {file} would change {objects}.")
    }
}

/// What a daemon holds is read object by object, for its claims may name ports that have gone since.
async fn held(daemon: &Client<'_>) -> Result<Config> {
    let (held, mut config) = (daemon.get("/v1/config").await?, Config::new());
    for &kind in Kind::ALL {
        for (name, object) in held[kind.key()].as_object().into_iter().flatten() {
            config.put(name, Object::from_json(kind, name, &object.to_string())?);
        }
    }
    Ok(config)
}

fn changes(held: &Config, wanted: &Config) -> Vec<(Id, &'static str)> {
    let changes = held.diff(wanted).map(|change| {
        let verb = match (change.old, change.new) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "change",
        };
        ((change.kind, change.name), verb)
    });
    changes.collect()
}

/// What was sent is the growth of the daemon's counters, so it includes others' changes meanwhile.
fn summary(version: &Value, before: &Value, after: &Value, time: Duration) -> Value {
    let growth = |key| {
        let [before, after] = [before, after].map(|status| status[key].as_u64().unwrap_or(0));
        after.saturating_sub(before)
    };
    let ports = after["ports"].as_object().into_iter().flatten();
    let pending = ports.filter(|(_, port)| port["state"] == "pending");
    let pending =
        Map::from_iter(pending.map(|(name, port)| (name.clone(), port["reason"].clone())));
    json!({
        "target": after["target"],
        "dry_run": false,
        "version": version,
        "flows": after["flows"],
        "flow_mods": growth("flow_mods"),
        "bundles": growth("bundles"),
        "ovsdb_transactions": growth("ovsdb_transactions"),
        "pending_ports": pending.len(),
        "pending": pending,
        "seconds": time.as_secs_f64(),
    })
}
