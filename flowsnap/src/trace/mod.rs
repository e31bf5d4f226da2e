//! Explaining what becomes of a packet, and why, with no switch at hand.
//!
//! ```
//! use flowsnap::trace::Tracer;
//!
//! let config = flowsnap::Config::from_toml(
//!     r#"
//!     [networks.blue]
//!     [groups.quiet]
//!     rules = [{ direction = "egress", protocol = "udp", action = "deny" }]
//!     [ports.vm1]
//!     network = "blue"
//!     mac = "02:00:00:00:00:01"
//!     ips = ["10.0.0.1"]
//!     groups = ["quiet"]
//!     "#,
//! )?;
//! let tracer = Tracer::new(flowsnap::compile(&config, None)?);
//! let packet = tracer.complete(tracer.packet("in_port=vm1,udp,nw_dst=192.0.2.53")?);
//!
//! let why = tracer.trace(&packet, &[]).drop_reason();
//! assert_eq!(why.unwrap(), "egress from vm1: denied by rule 1 of group quiet (deny egress udp)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answers;
mod captured;
mod complete;
mod decision;
mod explanation;
mod limits;
mod notes;
mod provenance;
mod steps;
mod tracking;

use std::str::FromStr;
use std::sync::{Arc, OnceLock};

pub use decision::Decision;
pub use explanation::Explanation;
pub use flowsnap_compile::{Hop, HopKind};
use flowsnap_engine::DEFAULT_BRIDGE;
use flowsnap_flow::{OfPort, ParseError, Parser};
use flowsnap_xlate::{
    BridgeId, Datapath, DatapathParts, FragmentMode, LoadDump, Port, Start, Trace, Tracking,
};
pub use steps::{Pass, Step};
pub(crate) use tracking::Connections;
use tracking::Told;

use crate::atlas::Atlas;
use crate::{Name, Packet, Program};

/// What a dump's bridge is called, since a dump does not say.
const DUMPED_BRIDGE: &str = "the dump";

/// Traces packets through a program, or through anybody's flows.
///
/// ```
/// use flowsnap::trace::Tracer;
///
/// let tracer = Tracer::from_dump("priority=10,tcp,tp_dst=80 actions=output:2")?;
/// let packet = tracer.packet("in_port=1,tcp,tp_dst=80")?;
/// assert_eq!(tracer.trace(&packet, &[]).outputs(), ["2"]);
/// # Ok::<(), flowsnap::flow::ParseError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Tracer {
    datapath: Datapath,
    /// Knows why each flow exists. A dump has none.
    program: Option<Arc<Program>>,
    /// Where a packet starts unless its `in_port` is a name.
    bridge: BridgeId,
    /// Of the program's configuration, once a packet is to be completed.
    atlas: Arc<OnceLock<Atlas>>,
    /// The program's local ports that have no number, once a drop is to be explained.
    pending: Arc<OnceLock<Vec<Name>>>,
}

impl Tracer {
    /// A tracer of a program's flows, which explains them in the configuration's words.
    pub fn new(program: impl Into<Arc<Program>>) -> Self {
        let program = program.into();
        let snapshot = program.snapshot();
        let bridge = snapshot.networks_bridge().or_else(|| program.tables().keys().next());
        let bridge = BridgeId::of(bridge.map_or(DEFAULT_BRIDGE, |name| name));
        let bare = Self::starting_on(program.datapath().clone(), bridge);
        Self { program: Some(program), ..bare }
    }

    /// A tracer of a datapath alone, which cannot say why a flow exists. Packets start on `bridge`
    /// unless their `in_port` is a name.
    pub fn starting_on(datapath: Datapath, bridge: BridgeId) -> Self {
        Self { datapath, program: None, bridge, atlas: Arc::default(), pending: Arc::default() }
    }

    /// A tracer of what `ovs-ofctl dump-flows` printed, in any OpenFlow version.
    ///
    /// A dump does not list ports, so every number counts as one, and `NORMAL` gives no verdict. A
    /// text with the dumps of several bridges is refused.
    pub fn from_dump(flows: &str) -> Result<Self, ParseError> {
        let mut datapath = Datapath::new();
        let bridge = datapath.load_dump(DUMPED_BRIDGE, flows)?;
        Ok(Self::starting_on(datapath, bridge))
    }

    /// Adds what `ovs-ofctl dump-groups` printed to the bridge of [`from_dump`](Self::from_dump).
    pub fn with_groups(mut self, groups: &str) -> Result<Self, ParseError> {
        self.datapath.load_group_dump(DUMPED_BRIDGE, groups)?;
        Ok(self)
    }

    /// Sets how the starting bridge treats fragments, which a dump does not say either.
    #[must_use]
    pub fn with_fragments(mut self, mode: FragmentMode) -> Self {
        if let Some(bridge) = self.datapath.bridge_mut(self.bridge) {
            bridge.set_fragment_mode(mode);
        }
        self
    }

    /// Starts packets whose `in_port` is a number on this bridge, if there is one of that name.
    /// Otherwise they start on the networks' bridge, or without one on the first by name.
    pub fn on_bridge(self, name: &str) -> Option<Self> {
        let bridge = self.datapath.bridge(BridgeId::of(name))?.id();
        Some(Self { bridge, ..self })
    }

    /// The program that it traces, unless it traces a dump.
    pub fn program(&self) -> Option<&Program> {
        self.program.as_deref()
    }

    /// How many flows it has, on all bridges.
    pub fn flow_count(&self) -> usize {
        self.datapath.bridges().map(|bridge| bridge.flow_count()).sum()
    }

    /// Reads a packet as `ovs-appctl ofproto/trace` takes it, such as `in_port=vm1,tcp,tp_dst=22`.
    /// What is not given is zero. A line of `flowsnap capture` comes in at the port that has its
    /// source MAC, unless it is given an `in_port`. With neither it is refused.
    pub fn packet(&self, text: &str) -> Result<Packet, ParseError> {
        let packet = Packet::parse(&self.datapath, self.bridge, text)?;
        if captured::is_captured(text) { self.as_sent(packet, text) } else { Ok(packet) }
    }

    /// Whether a dump names its ports, and the packet comes in at a number that it does not have.
    /// That may be the number of any of them.
    #[doc(hidden)]
    pub fn may_mistake_port(&self, packet: &Packet) -> bool {
        let (datapath, port) = (&self.datapath, packet.in_port());
        let is_named = |it: &Port| !it.number().is_reserved() && it.name().parse::<u16>().is_err();
        self.is_dump()
            && (1..=OfPort::MAX.get()).contains(&port.number.get())
            && datapath.port(port).is_none()
            && datapath.bridges().flat_map(|bridge| bridge.ports()).any(is_named)
    }

    /// Follows a packet through all of its passes. Each look at connection tracking is answered
    /// with the next of `ct_next`, and with `trk,new` once those run out. In a program, a reply or a
    /// related error is taken to belong to a connection that the rules admitted, and the mark and the
    /// translation that one pass commits are there for the next.
    pub fn trace(&self, packet: &Packet, ct_next: &[CtState]) -> Explanation<'_> {
        let connections = self.program.is_some().then(Connections::default);
        let mut told = Told { states: ct_next.iter(), connections };
        self.trace_tracked(packet.bridge.into(), packet, &mut told)
    }

    /// As [`trace`](Self::trace), from any start, and with `tracking` to answer each `ct`.
    pub(crate) fn trace_tracked(
        &self,
        start: Start<'_>,
        packet: &Packet,
        tracking: &mut dyn Tracking,
    ) -> Explanation<'_> {
        let trace = Trace::run_tracked(&self.datapath, start, &packet.key, tracking);
        Explanation { tracer: self, in_port: packet.in_port(), trace }
    }

    /// Ends traces at the patch ports that lead to `bridge`.
    pub(crate) fn stop_at(&mut self, bridge: BridgeId) {
        if let Some(bridge) = self.datapath.bridge_mut(bridge) {
            bridge.set_external(true);
        }
    }

    fn is_dump(&self) -> bool {
        let survey = self.datapath.bridge(self.bridge).and_then(|bridge| bridge.survey());
        survey.is_some_and(|survey| survey.is_from_dump)
    }

    pub(crate) fn datapath(&self) -> &Datapath {
        &self.datapath
    }
}

/// What connection tracking says of a packet. It parses from text such as `trk,est,rpl`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CtState(u8);

impl FromStr for CtState {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Parser::lenient().ct_state(text).map(Self)
    }
}
