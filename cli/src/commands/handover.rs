//! `flowsnap apply --socket`: hand a configuration to the daemon that keeps the switch.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use flowsnap::{Config, ConfigError, ObjectChange, Snapshot};
use flowsnap_compile::{USUAL_MAX_FLOWS, admit};
use flowsnap_engine::{check_as_change, read_part, with_owned};
use flowsnap_host::fleet::Id;
use serde_json::{Map, Value, json};

use super::status::print_ports;
use crate::claims;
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
    pub(super) owner: Option<&'a str>,
    pub(super) skip_claims: bool,
    pub(super) dry_run: bool,
    pub(super) timeout: Duration,
}

impl Handover<'_> {
    pub(super) async fn via_daemon(&self, socket: &Path, output: &mut Output) -> Result {
        let (start, daemon) = (Instant::now(), Client { socket });
        let before = daemon.get("/v1/status").await?;
        let host = Host { name: before["host"].as_str().map(String::from) };
        let document = self.read(output)?;
        let config = match self.owner {
            Some(owner) => with_owned(&held(&daemon).await?, &document, owner)?,
            None => document.clone(),
        };
        host.check(&config)?;
        self.warn_of_whole(&document, &config, output);
        let max_flows = before["max_flows"].as_u64().and_then(|it| it.try_into().ok());
        let max_flows = max_flows.unwrap_or(USUAL_MAX_FLOWS);
        self.check_claims(&document, &config, host.name.as_deref(), max_flows, output)?;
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
        let mut query =
            format!("wait=installed&timeout={}&allow_empty={allow_empty}", wait.as_secs());
        query.extend(self.owner.map(|owner| format!("&owner={owner}")));
        query.extend(self.skip_claims.then_some("&skip_claims=true"));
        output.begin("Waiting for the daemon to install it");
        let answer =
            match daemon.put(&format!("/v1/config?{query}"), document.to_json(), wait).await {
                Err(refusal @ Failure::BadInput(_)) => {
                    let fault = held(&daemon).await.ok().and_then(|held| check(&held).err());
                    // Of another owner's object, the daemon knows better what this file has done to it.
                    let fault =
                        fault.filter(|fault| self.owner.is_none() || fault.location().is_some());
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

    /// Prints the warnings that an owner's `document` draws only beside the others' objects.
    pub(super) fn warn_of_whole(&self, document: &Config, whole: &Config, output: &mut Output) {
        if self.owner.is_some() {
            let told = document.warnings();
            let told = HashSet::<_>::from_iter(told.iter().map(ConfigError::cause));
            let untold = whole.warnings().into_iter().filter(|it| !told.contains(it.cause()));
            untold.for_each(|warning| output.warn(&(&warning).into()));
        }
    }

    pub(super) fn check_claims(
        &self,
        document: &Config,
        whole: &Config,
        host: Option<&str>,
        max_flows: usize,
        output: &mut Output,
    ) -> Result {
        if !self.skip_claims {
            output.begin("Checking its claims");
            claims::check(document, whole, host, max_flows)?;
        }
        Ok(())
    }

    /// Reads the file, and refuses one that is empty by mistake.
    pub(super) fn read(&self, output: &mut Output) -> Result<Config> {
        let config = match self.owner {
            Some(_) => input::read_owned(self.file, output)?,
            None => input::read_config(self.file, output)?,
        };
        if config.is_empty() && !self.allow_empty {
            let whose = if self.owner.is_some() { "its owner has" } else { "flowsnap made" };
            let cause = format!("the configuration is empty, and would remove all that {whose}");
            let help = "if that is what you want, give --allow-empty";
            return Err(Failure::bad_input(Diagnostic::from(cause).help(help)));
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

async fn held(daemon: &Client<'_>) -> Result<Config> {
    // Release 0.1.0 does not list what dangles, so this cannot be read as a whole document.
    let text = daemon.get("/v1/config").await?.to_string();
    Ok(read_part(text.as_bytes(), "the daemon's configuration", None)?)
}

fn changes(held: &Config, wanted: &Config) -> Vec<(Id, &'static str)> {
    // The flows that are held name their ports, and have no numbers for them.
    let differs = |it: &ObjectChange| {
        let [old, new] =
            [&it.old, &it.new].map(|side| side.as_ref().map(|side| side.to_json(&it.name)));
        old != new
    };
    let changes = held.diff(wanted).filter(differs).map(|change| {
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
