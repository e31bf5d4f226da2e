//! The outcome of a trace.

use flowsnap_compile::{Compile, Itinerary, Origin, is_own_mac, refused_source};
use flowsnap_flow::{Field, Flow, MacAddr, OfPort, TableId};
use flowsnap_xlate::{
    BridgeId, DatapathAction, DropReason, PortId, StepKind, Trace, Verdict, aside_tag,
};

use super::{Decision, Hop, Pass, Tracer};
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
        match self.trace.verdict() {
            _ if self.doubt().is_some() => Verdict::Unknown,
            Verdict::Forward => self.drop_behind_flood().map_or(Verdict::Forward, Verdict::Drop),
            verdict => verdict,
        }
    }

    /// A trace knows no learned MACs, so a provider's bridge floods a frame for one of our routers.
    /// Those copies are nobody's, and must not hide that the router has dropped it.
    fn drop_behind_flood(&self) -> Option<DropReason> {
        let networks = BridgeId::of(self.tracer.program()?.snapshot().networks_bridge()?);
        let destination = self.trace.passes().first()?.packet().get(Field::EthDst);
        let leaves = |step: &StepKind| match step {
            StepKind::Output(port) | StepKind::Patch(port, _) => port.bridge == networks,
            step => matches!(step, StepKind::Controller),
        };
        let is_lost = is_own_mac(MacAddr::from_bits(destination as u64))
            && self.steps().any(|step| matches!(step, StepKind::Flood(_)))
            && !self.steps().any(leaves);
        let decides = |(on, flow): &(_, &Flow)| *on == networks && aside_tag(flow.cookie).is_none();
        let (_, last) = self.visits().filter(decides).last().filter(|_| is_lost)?;
        Some(DropReason::Flow(networks, last.key.table))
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
        self.placed_decisions().into_iter().map(|(_, decision)| decision).collect()
    }

    /// What routers, balancers and services do with it, in order.
    pub fn hops(&self) -> Vec<Hop> {
        self.placed_hops().map(|(_, hop)| hop).collect()
    }

    /// Its [`decisions`](Self::decisions) and [`hops`](Self::hops) as sentences, in order.
    pub fn story(&self) -> Vec<String> {
        self.story_of(|_| true)
    }

    pub(crate) fn story_of(&self, is_told: impl Fn(&Hop) -> bool) -> Vec<String> {
        let decisions = self.placed_decisions().into_iter().map(|(at, it)| (at, it.to_string()));
        let hops = self.placed_hops().filter(|(_, hop)| is_told(hop));
        let mut story = Vec::from_iter(decisions.chain(hops.map(|(at, it)| (at, it.to_string()))));
        story.sort();
        story.into_iter().map(|(_, sentence)| sentence).collect()
    }

    fn itinerary(&self) -> Option<Itinerary<'_>> {
        Itinerary::new(self.tracer.program()?.directory())
    }

    /// Each with the number of its step.
    fn placed_hops(&self) -> impl Iterator<Item = (usize, Hop)> {
        let mut itinerary = self.itinerary();
        let steps = self.steps().enumerate();
        steps.filter_map(move |(at, step)| Some((at, itinerary.as_mut()?.read(step)?)))
    }

    fn placed_decisions(&self) -> Vec<(usize, Decision)> {
        let mut decisions: Vec<(usize, Decision)> = Vec::new();
        for (at, step) in self.steps().enumerate() {
            let Some(decision) = self.tracer.decision(step) else { continue };
            let is_alike = |(_, earlier): &&mut (usize, Decision)| {
                (earlier.direction, &earlier.grounds) == (decision.direction, &decision.grounds)
            };
            match decisions.iter_mut().find(is_alike) {
                Some((_, earlier)) => earlier.ports.extend(decision.ports),
                None => decisions.push((at, decision)),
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
        self.trace.undecided().or(self.doubt())
    }

    fn doubt(&self) -> Option<&'static str> {
        let itinerary = self.itinerary()?;
        self.trace.passes().iter().find_map(|pass| itinerary.doubt(&pass.steps().first()?.kind))
    }

    /// Its passes through the flows. Each look at connection tracking begins another.
    pub fn passes(&self) -> impl ExactSizeIterator<Item = Pass<'_>> {
        self.trace.passes().iter().map(|pass| Pass { tracer: self.tracer, pass })
    }

    /// What in the configuration made the last flow that was met in `table`.
    fn blame(&self, bridge: BridgeId, table: TableId) -> Option<String> {
        let (itinerary, steps) = (self.itinerary(), Vec::from_iter(self.steps()));
        let is_there = |(on, flow): (BridgeId, &Flow)| (on, flow.key.table) == (bridge, table);
        let last = steps.iter().rposition(|step| visit(step).is_some_and(is_there))?;
        let is_aside = |step| itinerary.as_ref().is_some_and(|it| it.is_aside(step));
        let step =
            steps[..=last].iter().copied().rfind(|&it| visit(it).is_some() && !is_aside(it))?;
        if let Some(loss) = itinerary.as_ref().and_then(|it| it.loss(step)) {
            return Some(loss);
        }
        if let Some(cause) = self.spoofing(step) {
            return Some(cause);
        }
        let (bridge, flow) = visit(step)?;
        let table = flow.key.table;
        let origin = self.tracer.origin(bridge, flow)?;
        let stage = self.tracer.stage(bridge, table);
        Some(match (stage, origin) {
            (Some(stage), _) if stage.obeys_rules() => {
                self.denial().unwrap_or_else(|| "the network has no other member".to_owned())
            }
            (_, Origin::Station { .. }) => format!("{origin} cannot be reached from this host"),
            (Some(_), Origin::FlowSet(hook)) => format!("the hook {hook} drops it"),
            (Some(_), _) => origin.to_string(),
            (None, _) => format!(
                "{} ({origin})",
                DropReason::Flow(bridge, table).describe(&self.tracer.datapath)
            ),
        })
    }

    /// Which source port security has refused at this step, if it has.
    fn spoofing(&self, step: &StepKind) -> Option<String> {
        let StepKind::Visit { bridge, table, packet, .. } = step else { return None };
        self.tracer.stage(*bridge, *table)?;
        let sender = PortId::new(*bridge, OfPort::new(packet.get(Field::InPort) as u16));
        let name = self.tracer.datapath.port_name(sender);
        let port = self.tracer.program()?.snapshot().ports().get(name.as_str())?;
        refused_source(*table, packet, &name, port)
    }

    /// The rules' last word, if it was no.
    fn denial(&self) -> Option<String> {
        let last = self.decisions().pop()?;
        (last.verdict == crate::Verdict::Deny).then(|| last.to_string())
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &StepKind> {
        self.trace.passes().iter().flat_map(|pass| pass.steps()).map(|step| &step.kind)
    }

    fn visits(&self) -> impl Iterator<Item = (BridgeId, &Flow)> {
        self.steps().filter_map(visit)
    }

    fn actions(&self) -> impl Iterator<Item = &DatapathAction> {
        self.trace.passes().iter().flat_map(|pass| pass.translation().actions())
    }
}

fn visit(step: &StepKind) -> Option<(BridgeId, &Flow)> {
    match step {
        StepKind::Visit { bridge, flow, .. } => Some((*bridge, flow.as_deref()?)),
        _ => None,
    }
}
