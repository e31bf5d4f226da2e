//! What the program knows of a step of a trace. For a dump, all of these give `None`.

use flowsnap_compile::{FlowTable, Origin, Ruling, Stage};
use flowsnap_flow::{Flow, TableId};
use flowsnap_xlate::{BridgeId, DatapathParts, PortId, StepKind};

use super::Tracer;
use super::decision::{Decision, grounds};

impl Tracer {
    fn flows_of(&self, bridge: BridgeId) -> Option<&FlowTable> {
        self.program()?.tables().get(self.datapath.bridge(bridge)?.name())
    }

    pub(super) fn origin(&self, bridge: BridgeId, flow: &Flow) -> Option<&Origin> {
        self.flows_of(bridge)?.origins(&flow.key).next()
    }

    pub(super) fn stage(&self, bridge: BridgeId, table: TableId) -> Option<Stage> {
        let networks = self.program()?.snapshot().networks_bridge()?;
        Stage::of(table).filter(|_| BridgeId::of(networks) == bridge)
    }

    pub(super) fn decision(&self, step: &StepKind) -> Option<Decision> {
        let StepKind::Visit { bridge, table, .. } = *step else { return None };
        self.stage(bridge, table)?;
        let ruling = Ruling::of(self.flows_of(bridge)?, step)?;
        let name = |&number| self.datapath.port_name(PortId::new(bridge, number));
        let ports: Vec<_> = ruling.ports.iter().map(name).collect();
        Some(Decision {
            grounds: grounds(
                self.program()?.snapshot(),
                ports.first()?,
                ruling.verdict,
                ruling.origin,
            ),
            direction: ruling.direction,
            verdict: ruling.verdict,
            origin: ruling.origin.clone(),
            ports,
        })
    }
}
