//! `flowsnap diff`: what a change of configuration would do.

use std::path::PathBuf;

use flowsnap::flow::{Flow, FlowChange, FlowTable};
use flowsnap::preview::{Connection, Effect, Impact, Traffic};
use flowsnap::{Config, Name, ObjectChange, Program};
use serde_json::{Map, Value, json};

use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::output::{BAD, GOOD, Output, STRONG};
use crate::words::count;
use crate::{input, pcap};

const EXAMPLES: &str = "\
Examples:
  flowsnap diff host.toml next.toml
  git show HEAD:host.toml | flowsnap diff - host.toml --traffic monday.pcap";

/// So many flows of each bridge are listed without `--all`.
const FLOWS_SHOWN: usize = 20;

/// Show the objects and flows that a change would alter, and the connections it would cut or open
///
/// It needs no switch. To compare a file with a live switch, use `apply --dry-run`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Diff {
    /// The configuration as it is; `-` is standard input
    old: PathBuf,
    /// The configuration as it would be
    new: PathBuf,
    /// Judge the connections of this pcap or pcapng file under both
    #[arg(long, value_name = "PCAP")]
    traffic: Option<PathBuf>,
    /// Where connections come in whose source MAC no port has [default: the provider]
    #[arg(long, value_name = "PORT", requires = "traffic")]
    default_port: Option<String>,
    #[command(flatten)]
    host: input::Host,
    #[command(flatten)]
    limit: input::Limit,
    /// List every flow that would change, however many
    #[arg(long)]
    all: bool,
}

/// A flow whose actions change is in both lists.
struct BridgeChanges<'a> {
    bridge: &'a Name,
    removed: Vec<&'a Flow>,
    added: Vec<&'a Flow>,
}

#[derive(Default)]
struct Judged {
    cut: Vec<Value>,
    opened: Vec<Value>,
    unknown: Vec<Value>,
    connections: usize,
    other_frames: u64,
}

impl Diff {
    pub(crate) fn run(self, output: &mut Output) -> Result {
        let paths = [&self.old, &self.new].into_iter().chain(&self.traffic);
        input::check_one_stdin(paths.map(PathBuf::as_path))?;
        output.begin("Compiling both configurations");
        let (old, new) =
            (self.host.read_config(&self.old, output)?, self.host.read_config(&self.new, output)?);
        let (host, max_flows) = (self.host.name.as_deref(), self.limit.max_flows);
        let [before, after] = flowsnap::preview::programs_within(&old, &new, host, max_flows)?;
        let (objects, flows) = (Vec::from_iter(old.diff(&new)), flow_changes(&before, &after));
        let judged = self.judge(&old, &new, output)?;
        if output.wants_json() {
            return output.json(&to_json(&objects, &flows, judged));
        }
        for change in &objects {
            writeln!(output, "{} {} {}", verb(change), change.kind.noun(), change.name)?;
        }
        flows.iter().try_for_each(|changes| self.print_flows(changes, output))?;
        for (style, word, list) in [(BAD, "cut", &judged.cut), (GOOD, "opened", &judged.opened)] {
            for entry in list {
                let [connection, before, after] = ["connection", "before", "after"]
                    .map(|key| entry[key].as_str().unwrap_or_default());
                writeln!(
                    output,
                    "{style}{word}{style:#} {connection}\n  was: {before}\n  now: {after}"
                )?;
            }
        }
        let (added, removed) = totals(&flows);
        let (objects, added) = (count(objects.len(), "object"), count(added, "flow"));
        writeln!(
            output,
            "{STRONG}{objects} would change:{STRONG:#} {added} added, {removed} removed."
        )?;
        if self.traffic.is_some() { print_traffic_summary(&judged, output) } else { Ok(()) }
    }

    fn judge(&self, old: &Config, new: &Config, output: &mut Output) -> Result<Judged> {
        let Some(path) = &self.traffic else { return Ok(Judged::default()) };
        let mut impact = Impact::new(old, new, self.host.name.as_deref());
        if let Some(port) = &self.default_port {
            if [old, new].iter().all(|config| !config.ports().contains_key(port.as_str())) {
                return Err(Failure::bad_input(format!(
                    "neither configuration has a port `{port}`"
                )));
            }
            impact = impact.strangers_enter_at(port);
        }
        let mut traffic = Traffic::new();
        output.begin("Reading frames");
        pcap::read(path, |frame| {
            output.count_one();
            traffic.add(frame.bytes);
            Ok(())
        })?;
        let (connections, other_frames) = (traffic.connections().len(), traffic.other_frames());
        let mut judged = Judged { connections, other_frames, ..Judged::default() };
        output.begin(format!("Judging {}", count(connections, "connection")));
        for connection in traffic.connections() {
            output.count_one();
            match impact.on(connection)? {
                Effect::Cut { before, after, .. } => {
                    judged.cut.push(entry(connection, &before, &after));
                }
                Effect::Opened { before, after, .. } => {
                    judged.opened.push(entry(connection, &before, &after));
                }
                Effect::Unknown(why) => {
                    judged
                        .unknown
                        .push(json!({ "connection": connection.to_string(), "reason": why }));
                }
                _ => {}
            }
        }
        Ok(judged)
    }

    fn print_flows(&self, changes: &BridgeChanges, output: &mut Output) -> Result {
        writeln!(output, "flows of {}:", changes.bridge)?;
        for (sign, style, flows) in [('-', BAD, &changes.removed), ('+', GOOD, &changes.added)] {
            let shown = if self.all { flows.len() } else { FLOWS_SHOWN };
            for flow in flows.iter().take(shown) {
                writeln!(output, "  {style}{sign}{style:#} {flow}")?;
            }
            if let more @ 1.. = flows.len().saturating_sub(shown) {
                writeln!(
                    output,
                    "  {style}{sign}{style:#} {} (see --all)",
                    count(more, "more flow")
                )?;
            }
        }
        Ok(())
    }
}

fn verb(change: &ObjectChange) -> &'static str {
    match (&change.old, &change.new) {
        (None, _) => "add",
        (_, None) => "remove",
        _ => "change",
    }
}

fn flow_changes<'a>(before: &'a Program, after: &'a Program) -> Vec<BridgeChanges<'a>> {
    let all = |table: Option<&'a FlowTable>| {
        Vec::from_iter(table.into_iter().flat_map(FlowTable::iter).map(|flow| &**flow))
    };
    let bridges = before.tables().diff(after.tables()).map(|table| {
        let (Some(old), Some(new)) = (table.old, table.new) else {
            return BridgeChanges {
                bridge: table.key,
                removed: all(table.old),
                added: all(table.new),
            };
        };
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for change in new.changes_since(old) {
            let (FlowChange::Put(flow) | FlowChange::Remove(flow)) = change;
            removed.extend(old.get(&flow.key).map(|flow| &**flow));
            added.extend(new.get(&flow.key).map(|flow| &**flow));
        }
        BridgeChanges { bridge: table.key, removed, added }
    });
    bridges.filter(|changes| changes.added != changes.removed).collect()
}

/// How many flows are added, and how many removed.
fn totals(flows: &[BridgeChanges]) -> (usize, usize) {
    (flows.iter().map(|it| it.added.len()).sum(), flows.iter().map(|it| it.removed.len()).sum())
}

fn entry(connection: &Connection, before: &str, after: &str) -> Value {
    let (from, to, protocol) = (connection.from(), connection.to(), connection.protocol());
    json!({
        "connection": connection.to_string(),
        "protocol": protocol.to_string(),
        "from": from.ip(),
        "from_port": protocol.has_ports().then(|| from.port()),
        "to": to.ip(),
        "to_port": protocol.has_ports().then(|| to.port()),
        "frames": connection.frames(),
        "before": before,
        "after": after,
    })
}

fn print_traffic_summary(judged: &Judged, output: &mut Output) -> Result {
    let (cut, opened) = (judged.cut.len(), judged.opened.len());
    let connections = count(judged.connections, "captured connection");
    writeln!(
        output,
        "{STRONG}Of {connections},{STRONG:#} {cut} would be cut and {opened} opened."
    )?;
    if judged.other_frames > 0 {
        let frames = count(judged.other_frames, "frame");
        writeln!(output, "{frames} of no connection, such as ARP and multicast, went unjudged.")?;
    }
    if let Some(first) = judged.unknown.first() {
        output.flush()?;
        let [connection, reason] =
            ["connection", "reason"].map(|key| first[key].as_str().unwrap_or_default());
        Diagnostic::from(format!(
            "{} could not be judged",
            count(judged.unknown.len(), "connection")
        ))
        .note(format!("the first is {connection}: {reason}"))
        .help("--default-port says where strangers come in, and --json lists them all")
        .print_as_warning();
    }
    Ok(())
}

fn to_json(objects: &[ObjectChange], flows: &[BridgeChanges], judged: Judged) -> Value {
    let object =
        |it: &ObjectChange| json!({ "kind": it.kind.key(), "name": *it.name, "change": verb(it) });
    let texts = |flows: &[&Flow]| Vec::from_iter(flows.iter().map(ToString::to_string));
    let bridge = |it: &BridgeChanges| {
        (it.bridge.to_string(), json!({ "added": texts(&it.added), "removed": texts(&it.removed) }))
    };
    let (added, removed) = totals(flows);
    json!({
        "objects": Vec::from_iter(objects.iter().map(object)),
        "flows": Map::from_iter(flows.iter().map(bridge)),
        "flows_added": added,
        "flows_removed": removed,
        "connections": judged.connections,
        "connections_cut": judged.cut.len(),
        "connections_opened": judged.opened.len(),
        "connections_unjudged": judged.unknown.len(),
        "other_frames": judged.other_frames,
        "cut": judged.cut,
        "opened": judged.opened,
        "unjudged": judged.unknown,
    })
}
