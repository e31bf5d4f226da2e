//! The outcome of a trace.

use flowsnap_compile::Origin;
use flowsnap_flow::{Flow, TableId};
use flowsnap_xlate::{BridgeId, DatapathAction, DropReason, PortId, StepKind, Trace, Verdict};

use super::{Decision, Pass, Tracer};
use crate::Name;

/// What becomes of one packet, and why.
#[derive(Debug, Clone)]
pub struct Explanation<'a> {
    pub(super) tracer: &'a Tracer,
    pub(super) in_port: PortId,
    pub(crate) trace: Trace,
}

impl Explanation<'_> {
    /// Whether the packet goes anywhere.
    pub fn verdict(&self) -> Verdict {
        self.trace.verdict()
    }

    /// The name of the port that it comes in at.
    pub fn in_port(&self) -> String {
        self.tracer.datapath.port_name(self.in_port)
    }

    /// The network that it is taken onto, if any.
    pub fn network(&self) -> Option<&Name> {
        let ports = self.tracer.program()?.snapshot().ports();
        let mut origins =
            self.visits().filter_map(|(bridge, flow)| self.tracer.origin(bridge, flow));
        origins.find_map(|origin| match origin {
            Origin::Port(port) => ports.get(port)?.network(),
            Origin::Network(network) => Some(network),
            _ => None,
        })
    }

    /// The names of the ports that it leaves by, in order, once for each copy.
    pub fn outputs(&self) -> Vec<String> {
        self.trace.outputs().map(|port| self.tracer.datapath.port_name(port)).collect()
    }

    /// Those of the [`outputs`](Self::outputs) that are mirrors'. They do not count as a delivery.
    pub fn mirror_outputs(&self) -> Vec<String> {
        let datapath = &self.tracer.datapath;
        let copies = self.trace.outputs().filter(|port| datapath.is_mirror_output(*port));
        copies.map(|port| datapath.port_name(port)).collect()
    }

    /// The far ends of the tunnels that it goes into: hosts' names, or else addresses.
    pub fn tunnel_ends(&self) -> Vec<String> {
        let hosts = self.tracer.program().map(|program| program.snapshot().hosts());
        let end = |action: &DatapathAction| {
            let DatapathAction::SetTunnel(header) = action else { return None };
            let host = hosts
                .and_then(|hosts| hosts.iter().find(|(_, host)| host.vtep() == Some(header.dst)));
            Some(host.map_or_else(|| header.dst.to_string(), |(name, _)| name.to_string()))
        };
        self.actions().filter_map(end).collect()
    }

    /// Whether a copy goes to an OpenFlow controller.
    pub fn reaches_controller(&self) -> bool {
        self.actions().any(|action| matches!(action, DatapathAction::Controller(_)))
    }

    /// What the security groups say of it, in the order in which they are asked.
    pub fn decisions(&self) -> Vec<Decision> {
        let mut decisions: Vec<Decision> = Vec::new();
        for decision in self.steps().filter_map(|step| self.tracer.decision(step)) {
            let is_alike = |earlier: &&mut Decision| {
                (earlier.direction, &earlier.grounds) == (decision.direction, &decision.grounds)
            };
            match decisions.iter_mut().find(is_alike) {
                Some(earlier) => earlier.ports.extend(decision.ports),
                None => decisions.push(decision),
            }
        }
        decisions
    }

    /// Why it is dropped, if it is.
    pub fn drop_reason(&self) -> Option<String> {
        let Verdict::Drop(reason) = self.verdict() else { return None };
        let in_own_words = match reason {
            DropReason::Flow(bridge, table) => self.blame(bridge, table),
            _ => None,
        };
        // A flood's last step may be anything, such as skipping the sender.
        let in_own_words = in_own_words.or_else(|| self.denial());
        Some(in_own_words.unwrap_or_else(|| reason.describe(&self.tracer.datapath)))
    }

    /// Why there is no verdict, if there is none.
    pub fn undecided(&self) -> Option<&str> {
        self.trace.undecided()
    }

    /// Its passes through the flows. Each look at connection tracking begins another.
    pub fn passes(&self) -> impl ExactSizeIterator<Item = Pass<'_>> {
        self.trace.passes().iter().map(|pass| Pass { tracer: self.tracer, pass })
    }

    /// What in the configuration made the last flow that was met in `table`.
    fn blame(&self, bridge: BridgeId, table: TableId) -> Option<String> {
        let is_there = |(on, flow): &(BridgeId, &Flow)| (*on, flow.key.table) == (bridge, table);
        let (_, flow) = self.visits().filter(is_there).last()?;
        let origin = self.tracer.origin(bridge, flow)?;
        let stage = self.tracer.stage(bridge, table);
        Some(match (stage, origin) {
            (Some(stage), _) if stage.obeys_rules() => {
                self.denial().unwrap_or_else(|| "the network has no other member".to_owned())
            }
            (_, Origin::Station { .. }) => format!("{origin} cannot be reached from this host"),
            (Some(_), _) => origin.to_string(),
            (None, _) => format!(
                "{} ({origin})",
                DropReason::Flow(bridge, table).describe(&self.tracer.datapath)
            ),
        })
    }

    /// The rules' last word, if it was no.
    fn denial(&self) -> Option<String> {
        let last = self.decisions().pop()?;
        (last.verdict == crate::Verdict::Deny).then(|| last.to_string())
    }

    fn steps(&self) -> impl Iterator<Item = &StepKind> {
        self.trace.passes().iter().flat_map(|pass| pass.steps()).map(|step| &step.kind)
    }

    fn visits(&self) -> impl Iterator<Item = (BridgeId, &Flow)> {
        self.steps().filter_map(|step| match step {
            StepKind::Visit { bridge, flow, .. } => Some((*bridge, flow.as_deref()?)),
            _ => None,
        })
    }

    fn actions(&self) -> impl Iterator<Item = &DatapathAction> {
        self.trace.passes().iter().flat_map(|pass| pass.translation().actions())
    }
}
