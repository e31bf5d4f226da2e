//! A trace's passes, step by step, in words with the flows beneath.

use std::sync::Arc;

use flowsnap_compile::sockets;
use flowsnap_flow::{Field, Flow, OfPort, Printer, TableId};
use flowsnap_xlate::{self as translate, BridgeId, DatapathParts, PortId, StepKind, Verdict};

use super::Tracer;

/// One translation within a trace.
#[derive(Debug, Clone, Copy)]
pub struct Pass<'a> {
    pub(super) tracer: &'a Tracer,
    pub(super) pass: &'a translate::Pass,
}

/// Something that happened in a [`Pass`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The table that was looked up, if the step is a lookup.
    pub table: Option<TableId>,
    /// What happened, or what the table is for and why the packet met that flow.
    pub summary: String,
    /// The flow that was found, after the clauses of its conjunction if it has one.
    pub flows: Vec<String>,
}

impl<'a> Pass<'a> {
    /// The megaflow, as `ofproto/trace --names` writes it.
    pub fn megaflow(&self) -> &'a str {
        self.pass.megaflow()
    }

    /// The datapath actions, as `ofproto/trace --names` writes them, or `unknown` if the pass met
    /// something that is not modelled.
    pub fn actions(&self) -> &'a str {
        match self.pass.translation().verdict() {
            Verdict::Unknown => "unknown",
            _ => self.pass.actions(),
        }
    }

    /// What connection tracking was taken to say before this pass, such as `new|trk`.
    pub fn ct_state(&self) -> Option<String> {
        let (field, state) = (Field::CtState, self.pass.packet().get(Field::CtState));
        (state != 0).then(|| field.display(state, field.full_mask()).to_string())
    }

    /// What happened, in order.
    pub fn steps(&self) -> impl Iterator<Item = Step> + use<'a> {
        let tracer = self.tracer;
        self.pass.steps().iter().map(|step| tracer.describe(&step.kind))
    }
}

impl Tracer {
    fn describe(&self, step: &StepKind) -> Step {
        let name = |port: &PortId| self.datapath.port_name(*port);
        let summary = match step {
            StepKind::Visit { bridge, table, flow, clauses, .. } => {
                let flows = clauses.iter().chain(flow).map(|flow| self.flow_text(*bridge, flow));
                let summary = self.describe_visit(step, *bridge, *table, flow.as_ref());
                let flows = flows.collect();
                // The number of a table that a dump names is made up.
                return match self.table_name(*bridge, *table) {
                    Some(name) if flow.is_some() => {
                        Step { table: None, summary: format!("table {name}"), flows }
                    }
                    Some(name) => {
                        Step { table: None, summary: format!("table {name}: {summary}"), flows }
                    }
                    None => Step { table: Some(*table), summary, flows },
                };
            }
            StepKind::Bucket(group, bucket) => format!("bucket {bucket} of group {group}"),
            StepKind::Output(port) => format!("out of {}", name(port)),
            StepKind::Patch(from, to) => {
                let bridge = self.datapath.bridge(to.bridge).map_or("", |bridge| bridge.name());
                format!("through patch port {} into bridge {bridge}, at {}", name(from), name(to))
            }
            StepKind::Flood(_) if self.is_dump() => {
                "flooded, to the ports that the dump mentions; the bridge may have more".to_owned()
            }
            StepKind::Flood(_) => "flooded".to_owned(),
            StepKind::Refused(reason) => format!("skipped: {}", reason.describe(&self.datapath)),
            StepKind::Fork(zone) => {
                let limit = self.zone_limit(*zone).unwrap_or_default();
                format!("to connection tracking in zone {zone}{limit}, and on in a later pass")
            }
            StepKind::Translated { before, after } => {
                let [before, after] = [before, after].map(|packet| {
                    sockets(packet).map_or(String::new(), |[from, to]| format!("{from} > {to}"))
                });
                format!("translated from {before} to {after}")
            }
            StepKind::Hash(group) => format!("group {group} asks the datapath for a hash"),
            StepKind::Unmodelled(why) => why.clone(),
            StepKind::Note(note) => (*note).to_owned(),
            StepKind::Branch(size, true) => format!("if the frame has more than {size} bytes:"),
            StepKind::Branch(size, false) => format!("if it has {size} bytes at most:"),
            StepKind::Controller => "to the controller".to_owned(),
            other => format!("{other:?}"),
        };
        Step { table: None, summary, flows: Vec::new() }
    }

    fn describe_visit(
        &self,
        step: &StepKind,
        bridge: BridgeId,
        table: TableId,
        flow: Option<&Arc<Flow>>,
    ) -> String {
        let Some(flow) = flow else { return "no flow matches".to_owned() };
        if let Some(decision) = self.decision(step) {
            return decision.to_string();
        }
        match (self.stage(bridge, table), self.origin(bridge, flow)) {
            (Some(stage), Some(origin)) => {
                format!("{stage}: {origin}{}", self.rate_limit(flow).unwrap_or_default())
            }
            (None, Some(origin)) => origin.to_string(),
            (_, None) => String::new(),
        }
    }

    fn flow_text(&self, bridge: BridgeId, flow: &Flow) -> String {
        let name = |number: OfPort| {
            let name = self.datapath.port(PortId::new(bridge, number))?.name();
            // A dump's port that has no name goes by its number, which the printer would quote.
            (name != number.to_string()).then(|| name.to_owned())
        };
        let table = |table| self.table_name(bridge, table).map(String::from);
        Printer::with_port_names(&name).with_table_names(&table).flow(flow).to_string()
    }

    fn table_name(&self, bridge: BridgeId, table: TableId) -> Option<&str> {
        self.datapath.bridge(bridge)?.table_name(table)
    }
}
