//! Open vSwitch's own tools, which read a bridge in whichever OpenFlow version it allows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

const TIMEOUT: &str = "--timeout=60";
pub(super) const ANY_VERSION: &str =
    "OpenFlow10,OpenFlow11,OpenFlow12,OpenFlow13,OpenFlow14,OpenFlow15";

/// The tools, aimed at one switch. None of their commands here changes anything.
pub(super) struct Tools {
    run_dir: PathBuf,
}

impl Tools {
    pub(super) fn at(run_dir: &Path) -> Self {
        Self { run_dir: std::path::absolute(run_dir).unwrap_or_else(|_| run_dir.to_owned()) }
    }

    pub(super) fn database(&self) -> Result<Database> {
        let socket = format!("--db=unix:{}", self.run_dir.join("db.sock").display());
        let lists = ["Bridge", "Port", "Interface", "Mirror"].map(|table| ["--", "list", table]);
        let arguments = [&[socket.as_str(), "--format=json"][..], lists.as_flattened()].concat();
        let printed = self.run("ovs-vsctl", &arguments)?;
        let mut database = Database::default();
        for (index, table) in serde_json::Deserializer::from_str(&printed).into_iter().enumerate() {
            let table: Value = table.map_err(|error| {
                Failure::failed(format!("cannot read what ovs-vsctl printed: {error}"))
            })?;
            let headings = Vec::from_iter(list(&table["headings"]).filter_map(Value::as_str));
            for cells in list(&table["data"]) {
                let row = Row(headings.iter().copied().zip(list(cells).cloned()).collect());
                let id = row.references("_uuid").next().unwrap_or_default().to_owned();
                database.bridges.extend((index == 0).then(|| id.clone()));
                database.rows.insert(id, row);
            }
        }
        Ok(database)
    }

    pub(super) fn ofctl(&self, versions: &str, command: &str, bridge: &str) -> Result<String> {
        let socket = format!("unix:{}/{bridge}.mgmt", self.run_dir.display());
        self.run("ovs-ofctl", &["--no-names", "--color=never", "-O", versions, command, &socket])
    }

    pub(super) fn learned_macs(&self, bridge: &str) -> Result<String> {
        self.run("ovs-appctl", &["--", "fdb/show", bridge])
    }

    fn run(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(tool);
        command.arg(TIMEOUT).args(arguments).env("OVS_RUNDIR", &self.run_dir).stdin(Stdio::null());
        let failure = |cause: String, help| Failure::failed(Diagnostic::from(cause).help(help));
        let output = command.output().map_err(|error| {
            failure(
                format!("cannot run {tool}: {error}"),
                "a live trace needs Open vSwitch's tools on PATH",
            )
        })?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let why = said
                .lines()
                .last()
                .map_or_else(|| format!("{tool}: {}", output.status), String::from);
            let cause = format!("cannot read Open vSwitch at {}: {why}", self.run_dir.display());
            return Err(failure(
                cause,
                "check that it runs there, and that you may use its sockets",
            ));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The switch's bridges, ports, interfaces and mirrors, at one moment.
#[derive(Default)]
pub(super) struct Database {
    rows: HashMap<String, Row>,
    bridges: Vec<String>,
}

impl Database {
    pub(super) fn bridges(&self) -> impl Iterator<Item = &Row> {
        self.bridges.iter().filter_map(|id| self.rows.get(id))
    }

    /// The rows that a column refers to.
    pub(super) fn children<'a>(
        &'a self,
        row: &'a Row,
        column: &'a str,
    ) -> impl Iterator<Item = &'a Row> {
        row.references(column).filter_map(|id| self.rows.get(id))
    }
}

/// A row, with its values as OVSDB writes them. A column that this release lacks reads as empty.
pub(super) struct Row(Value);

impl Row {
    pub(super) fn name(&self) -> &str {
        self.text("name")
    }

    pub(super) fn text(&self, column: &str) -> &str {
        self.0[column].as_str().unwrap_or_default()
    }

    pub(super) fn is_on(&self, column: &str) -> bool {
        self.0[column] == true
    }

    pub(super) fn numbers(&self, column: &str) -> Vec<u16> {
        self.members(column).iter().filter_map(|it| it.as_u64()?.try_into().ok()).collect()
    }

    pub(super) fn pairs(&self, column: &str) -> impl Iterator<Item = (&str, &str)> {
        list(&self.0[column][1]).filter_map(|pair| pair[0].as_str().zip(pair[1].as_str()))
    }

    pub(super) fn value(&self, column: &str, key: &str) -> Option<&str> {
        self.pairs(column).find(|pair| pair.0 == key).map(|pair| pair.1)
    }

    fn references(&self, column: &str) -> impl Iterator<Item = &str> {
        self.members(column).iter().filter_map(|member| member[1].as_str())
    }

    /// A set of one member is written as that member.
    fn members(&self, column: &str) -> &[Value] {
        match &self.0[column] {
            set if set[0] == "set" => set[1].as_array().map_or(&[], Vec::as_slice),
            only => std::slice::from_ref(only),
        }
    }
}
