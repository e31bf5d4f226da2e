//! Follows a packet through all of its passes, as `ofproto/trace` does.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_flow::protocol::ct_state;
use flowsnap_flow::{Field, Flow, GroupId, Key, NatKind, TableId};

use crate::survey::SurveyedMacs;
use crate::{
    BridgeId, Continuation, CtAction, Datapath, DropReason, Event, Observer, PortId, Start,
    Translation, Translator, Verdict,
};

/// Flows can recirculate for ever. No datapath follows a packet this deep.
const MAX_DEPTH: usize = 32;
/// Bounds the memory of a trace. A flood to 30,000 ports fits.
const MAX_STEPS: usize = 100_000;

/// The whole way of one packet.
#[derive(Clone, Debug)]
pub struct Trace {
    passes: Vec<Pass>,
    is_delivered: bool,
    undecided: Option<String>,
}

/// One translation within a [`Trace`].
#[derive(Clone, Debug)]
pub struct Pass {
    bridge: BridgeId,
    packet: Key,
    steps: Vec<Step>,
    translation: Translation,
    megaflow: String,
    actions: String,
}

/// Something that happened in a [`Pass`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// How many flows and buckets deep it happened.
    pub depth: usize,
    /// What happened.
    pub kind: StepKind,
}

/// The kinds of [`Step`]: each [`Event`], kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StepKind {
    /// A table was looked up.
    #[non_exhaustive]
    Visit {
        /// The bridge.
        bridge: BridgeId,
        /// The table.
        table: TableId,
        /// The packet and its registers, as they were looked up.
        packet: Box<Key>,
        /// The flow that was found.
        flow: Option<Arc<Flow>>,
        /// The conjunction that led to it.
        conjunction: Option<u32>,
        /// That conjunction's matching clause flows, by clause.
        clauses: Vec<Arc<Flow>>,
    },
    /// A bucket of a group ran.
    Bucket(GroupId, u32),
    /// The packet left by a port.
    Output(PortId),
    /// A copy of the packet went to a controller.
    Controller,
    /// The packet crossed from the first patch port to the second.
    Patch(PortId, PortId),
    /// The packet was flooded in this bridge.
    Flood(BridgeId),
    /// An output was skipped, or the walk was cut short.
    Refused(DropReason),
    /// A copy went to connection tracking in this zone, and goes on in a later pass.
    Fork(u16),
    /// Connection tracking gave that copy another address or port.
    Translated {
        /// The packet as it went there.
        before: Box<Key>,
        /// The packet as it came back.
        after: Box<Key>,
    },
    /// A select group asked the datapath for the packet's hash.
    Hash(GroupId),
    /// The walk ended with no verdict, for this reason.
    Unmodelled(String),
    /// Something that a reader of the result should know.
    Note(&'static str),
    /// What follows is for frames that are longer than this, or else for the others.
    Branch(u16, bool),
}

/// Plays connection tracking for a [`Trace`].
pub trait Tracking {
    /// Turns a packet that `ct` forks into the one that comes back. It has its zone already.
    fn track(&mut self, packet: &mut Key, ct: &CtAction);

    /// Takes in a `ct` from which nothing comes back.
    fn record(&mut self, _: &Key, _: &CtAction) {}
}

/// Gives each fork the next of some states.
struct States<'a>(std::slice::Iter<'a, u8>);

impl Tracking for States<'_> {
    fn track(&mut self, packet: &mut Key, ct: &CtAction) {
        assume_translated(packet, ct);
        let state = self.0.next().copied();
        packet.set(Field::CtState, state.unwrap_or(ct_state::TRACKED | ct_state::NEW));
    }
}

struct Recorder<'a> {
    tracking: &'a mut dyn Tracking,
    steps: Vec<Step>,
    /// For each continuation, the packet that resumes it, if a trace can know.
    forks: Vec<Option<Key>>,
    undecided: Option<String>,
}

impl Observer for Recorder<'_> {
    fn observe(&mut self, depth: usize, event: Event<'_>) {
        let kind = match event {
            Event::Visit(visit) => StepKind::Visit {
                bridge: visit.bridge().id(),
                table: visit.table(),
                packet: Box::new(visit.packet().clone()),
                flow: visit.flow().cloned(),
                conjunction: visit.conjunction(),
                clauses: visit.clauses().into_iter().cloned().collect(),
            },
            Event::Bucket(group, bucket) => StepKind::Bucket(group, bucket),
            Event::Output(port) => StepKind::Output(port),
            Event::Controller => StepKind::Controller,
            Event::Patch(from, to) => StepKind::Patch(from, to),
            Event::Flood(bridge) => StepKind::Flood(bridge),
            Event::Refused(reason) => StepKind::Refused(reason),
            Event::Fork(packet, ct) => {
                use Field::{Ipv4Dst, Ipv4Src, Ipv6Dst, Ipv6Src, TcpDst, TcpSrc};
                const ENDS: Key =
                    Key::mask_of(&[Ipv4Src, Ipv4Dst, Ipv6Src, Ipv6Dst, TcpSrc, TcpDst]);
                let mut fork = packet.clone().with(Field::CtZone, ct.zone);
                self.tracking.track(&mut fork, ct);
                self.forks.push(Some(fork.clone()));
                self.steps.push(Step { depth, kind: StepKind::Fork(ct.zone) });
                if fork.masked(&ENDS) == packet.masked(&ENDS) {
                    return;
                }
                StepKind::Translated { before: Box::new(packet.clone()), after: Box::new(fork) }
            }
            Event::Record(packet, ct) => return self.tracking.record(packet, ct),
            Event::Hash(group) => {
                self.forks.push(None);
                self.undecided = Some(format!(
                    "group {group} picks a bucket by the datapath's hash: give the packet a `dp_hash`"
                ));
                StepKind::Hash(group)
            }
            Event::Unmodelled(what) => {
                self.undecided = Some(what.to_owned());
                StepKind::Unmodelled(what.to_owned())
            }
            Event::Note(note) => StepKind::Note(note),
            Event::Branch(length, is_longer) => StepKind::Branch(length, is_longer),
        };
        self.steps.push(Step { depth, kind });
    }

    fn follows_both_lengths(&self) -> bool {
        true
    }
}

/// Translates `packet` as `ofproto/trace` does, which has no connections: to the start of the ranges.
pub fn assume_translated(packet: &mut Key, ct: &CtAction) {
    let nat = ct.nat.unwrap_or_default();
    let [ipv4, ipv6, port] = match nat.kind {
        NatKind::Existing => return,
        NatKind::Source => [Field::Ipv4Src, Field::Ipv6Src, Field::TcpSrc],
        NatKind::Destination => [Field::Ipv4Dst, Field::Ipv6Dst, Field::TcpDst],
    };
    match nat.addresses {
        Some((IpAddr::V4(first), _)) => packet.set(ipv4, first),
        Some((IpAddr::V6(first), _)) => packet.set(ipv6, first),
        None => return,
    }
    if let Some((first @ 1.., _)) = nat.ports {
        packet.set(port, first);
    }
}

impl Trace {
    /// Traces a packet that enters `bridge`.
    ///
    /// Forks at `ct` actions are followed breadth first. Each takes the next of `ct_next` as its
    /// connection state, and `trk,new` once those run out.
    pub fn run(datapath: &Datapath, bridge: BridgeId, packet: &Key, ct_next: &[u8]) -> Self {
        Self::run_tracked(datapath, bridge.into(), packet, &mut States(ct_next.iter()))
    }

    /// As [`run`](Self::run), from any start, and with `tracking` to answer each `ct`.
    pub fn run_tracked(
        datapath: &Datapath,
        first: Start<'_>,
        packet: &Key,
        tracking: &mut dyn Tracking,
    ) -> Self {
        let mut trace = Self { passes: Vec::new(), is_delivered: false, undecided: None };
        let mut translator = Translator::new();
        let mut waiting = VecDeque::from([(None::<Continuation>, packet.clone(), 0)]);
        let (mut next_id, mut steps) = (1, 0);
        while let Some((continuation, packet, depth)) = waiting.pop_front() {
            if depth == MAX_DEPTH || steps > MAX_STEPS {
                trace.undecided = Some("the packet recirculates without end".to_owned());
                break;
            }
            let start = continuation.as_ref().map_or(first, Start::Resume);
            let bridge = match start {
                Start::Bridge(bridge) => bridge,
                Start::Resume(continuation) => continuation.bridge(),
            };
            let mut recorder =
                Recorder { tracking, steps: Vec::new(), forks: Vec::new(), undecided: None };
            let translation = translator.translate_with(
                datapath,
                start,
                &packet,
                &SurveyedMacs(datapath),
                &mut recorder,
            );
            let actions = translation.actions_text(datapath, &packet, next_id);
            for (continuation, fork) in translation.continuations().iter().zip(recorder.forks) {
                if let Some(mut fork) = fork {
                    fork.set(Field::RecircId, next_id);
                    waiting.push_back((Some(continuation.clone()), fork, depth + 1));
                }
                next_id += 1;
            }
            trace.is_delivered |= translation.actions().iter().any(|it| it.delivers(datapath));
            steps += 1 + recorder.steps.len();
            trace.undecided = trace.undecided.or(recorder.undecided);
            trace.passes.push(Pass {
                megaflow: translation.megaflow_text(datapath, bridge, &packet),
                translation: translation.clone(),
                steps: recorder.steps,
                bridge,
                packet,
                actions,
            });
        }
        trace
    }

    /// The passes, in the order in which `ofproto/trace` prints them. There is at least one.
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// The ports that the packet leaves by, over all passes.
    pub fn outputs(&self) -> impl Iterator<Item = PortId> {
        self.passes.iter().flat_map(|pass| pass.translation.outputs())
    }

    /// What becomes of the packet in the end. If every copy is dropped, the last pass says why.
    pub fn verdict(&self) -> Verdict {
        match self.passes.last() {
            _ if self.undecided.is_some() => Verdict::Unknown,
            Some(last) if !self.is_delivered => last.translation.verdict(),
            _ => Verdict::Forward,
        }
    }

    /// Why the verdict is [`Verdict::Unknown`].
    pub fn undecided(&self) -> Option<&str> {
        self.undecided.as_deref()
    }
}

impl Pass {
    /// The bridge where it starts.
    pub fn bridge(&self) -> BridgeId {
        self.bridge
    }

    /// The packet as it starts, with the connection state that it was given.
    pub fn packet(&self) -> &Key {
        &self.packet
    }

    /// What happened, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The result.
    pub fn translation(&self) -> &Translation {
        &self.translation
    }

    /// The megaflow, as `ofproto/trace --names` writes it.
    pub fn megaflow(&self) -> &str {
        &self.megaflow
    }

    /// The datapath actions, as `ofproto/trace --names` writes them.
    pub fn actions(&self) -> &str {
        &self.actions
    }
}
