//! `flowsnap compile`: a configuration's flows, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use flowsnap::flow::{Flow, FlowTable};
use flowsnap::{Name, Program};
use flowsnap_compile::Stage;
use flowsnap_engine::DeviceId;
use serde_json::json;

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::input;
use crate::output::Output;
use crate::words::{count, list};

const EXAMPLES: &str = "\
Examples:
  flowsnap compile host.toml
  flowsnap compile host.toml --bridge br-ex | ovs-ofctl -O OpenFlow15 add-flows br-ex -";

/// Print the flows of one bridge, as `ovs-ofctl add-flows` takes them
///
/// No switch is asked, so a port without an `ofport` is numbered by its name; a comment lists the
/// numbers.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Compile {
    /// The configuration, in TOML or JSON; `-` is standard input
    config: PathBuf,
    /// The bridge to print [default: the networks' bridge, or else the only one]
    #[arg(long)]
    bridge: Option<String>,
    #[command(flatten)]
    host: input::Host,
    #[command(flatten)]
    limit: input::Limit,
}

impl Compile {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        output.begin(format!("Compiling {}", input::name_of(&self.config)));
        let program = flowsnap::compile_within(
            &self.host.read_config(&self.config, output)?,
            self.host.name.as_deref(),
            self.limit.max_flows,
        )?;
        let (bridge, flows) = self.choose_bridge(&program)?;
        let listing = Listing { program: &program, bridge, flows };
        if output.wants_json() { listing.print_json(output) } else { listing.print(output) }
    }

    fn choose_bridge<'a>(&self, program: &'a Program) -> Result<(&'a Name, &'a FlowTable)> {
        let tables = program.tables();
        let only = tables.keys().next().filter(|_| tables.len() == 1);
        let default = program.snapshot().networks_bridge().or(only);
        let wanted = self.bridge.as_deref().or(default.map(Name::as_str));
        tables.iter().find(|(name, _)| wanted == Some(name.as_str())).ok_or_else(|| {
            let file = input::name_of(&self.config);
            let cause = Diagnostic::from(match wanted {
                Some(bridge) => format!("{file} has no flows for a bridge `{bridge}`"),
                None if tables.is_empty() => format!("{file} has no flows for any bridge"),
                None => format!("{file} has several bridges"),
            });
            Failure::bad_input(match list(tables.keys()) {
                bridges if bridges.is_empty() => cause.help("declare a network or a bridge"),
                bridges => cause.help(format!("give --bridge one of: {bridges}")),
            })
        })
    }
}

struct Listing<'a> {
    program: &'a Program,
    bridge: &'a Name,
    flows: &'a FlowTable,
}

impl Listing<'_> {
    fn print_json(&self, output: &mut Output) -> Result {
        let ports = self.ports().into_iter().map(|(number, name)| (name, number));
        let mut listing = json!({
            "bridge": self.bridge.as_str(),
            "ports": ports.collect::<BTreeMap<_, _>>(),
            "fragments": if self.carries_networks() { "nx-match" } else { "normal" },
            "flows": self.in_reading_order().iter().map(ToString::to_string).collect::<Vec<_>>(),
        });
        for (kind, lines) in self.definitions().into_iter().filter(|(_, lines)| !lines.is_empty()) {
            listing[format!("{kind}s")] = lines.into();
        }
        output.json(&listing)
    }

    fn definitions(&self) -> [(&str, Vec<String>); 2] {
        [
            ("meter", self.flows.meters().map(ToString::to_string).collect()),
            ("group", self.flows.groups().map(ToString::to_string).collect()),
        ]
    }

    fn print(&self, output: &mut Output) -> Result {
        self.print_heading(output)?;
        for flows in self.in_reading_order().chunk_by(|a, b| a.key.table == b.key.table) {
            let table = flows[0].key.table;
            match Stage::of(table).filter(|_| self.carries_networks()) {
                Some(stage) => writeln!(output, "\n# Table {table}: {stage}")?,
                None => writeln!(output, "\n# Table {table}")?,
            }
            flows.iter().try_for_each(|flow| writeln!(output, "{flow}"))?;
        }
        Ok(())
    }

    fn print_heading(&self, output: &mut Output) -> Result {
        let bridge = self.bridge;
        writeln!(output, "# Bridge {bridge}: {}.", count(self.flows.len(), "flow"))?;
        for other in self.program.tables().keys().filter(|other| *other != bridge) {
            writeln!(output, "# The flows of {other} are printed with --bridge {other}.")?;
        }
        if self.carries_networks() {
            writeln!(output, "#\n# For fragments to get their datagram's verdict, it also needs:")?;
            writeln!(output, "#   ovs-ofctl set-frags {bridge} nx-match")?;
        }
        for (kind, lines) in self.definitions().into_iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(output, "#\n# First, with `ovs-ofctl add-{kind}`:")?;
            lines.iter().try_for_each(|line| writeln!(output, "#   {line}"))?;
        }
        let ports = self.ports();
        if !ports.is_empty() {
            writeln!(output, "#\n# Port numbers:")?;
        }
        ports.iter().try_for_each(|(number, name)| writeln!(output, "# {number:>5}  {name}"))
    }

    fn carries_networks(&self) -> bool {
        self.program.snapshot().networks_bridge() == Some(self.bridge)
    }

    /// By table, and in each by falling priority.
    fn in_reading_order(&self) -> Vec<&Flow> {
        let mut flows: Vec<_> = self.flows.iter().map(AsRef::as_ref).collect();
        flows.sort_by_key(|flow: &&Flow| (flow.key.table, Reverse(flow.key.priority)));
        flows
    }

    fn ports(&self) -> BTreeMap<u16, &str> {
        let snapshot = self.program.snapshot();
        let devices = snapshot.devices().iter().filter(|(_, device)| device.bridge == *self.bridge);
        let numbered = devices.filter_map(|(id, device)| {
            let name = match id {
                DeviceId::Port(port) => port,
                _ => device.interface()?,
            };
            Some((snapshot.number(id)?.get(), name.as_str()))
        });
        numbered.collect()
    }
}
