//! Takes one frame through the cache, translation and the datapath's actions.

use std::sync::Arc;
use std::{fmt, mem};

use flowsnap_compile::{Cause, limited_by};
use flowsnap_flow::OfPort;
use flowsnap_responder::Outgoing;
use flowsnap_xlate::{
    BridgeId, Continuation, Datapath, DatapathAction, DatapathParts, PortId, Start, Upcall,
    packet_out,
};

use crate::cache::{Reader, Reads, Source, View};
use crate::conntrack::Moment;
use crate::counters::Passes;
use crate::frame::{self, Damage};
use crate::megaflow::{Maker, Megaflow, Question};
use crate::packet::{Outer, Packet};
use crate::step::{Egress, PassId, Step};
use crate::switch::{Loaded, Shared};
use crate::trail::{Trail, Trails};
use crate::usage::{RECEIVED, SENT, Sheet};
use crate::{Delivery, Loss, Outcome};

/// How often a packet may go round again, as in the switch's userspace datapath.
const MAX_RECIRCULATIONS: usize = 8;

/// Where a frame comes in.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// At this port.
    Port(PortId),
    /// At the port with this name.
    Named(flowsnap_engine::Name),
    /// Through whichever tunnel port takes this outer header.
    Tunnel(Outer),
}

impl From<PortId> for Entrance {
    fn from(port: PortId) -> Self {
        Self::Port(port)
    }
}

impl From<&str> for Entrance {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

impl From<Outer> for Entrance {
    fn from(outer: Outer) -> Self {
        Self::Tunnel(outer)
    }
}

impl Entrance {
    fn resolve(
        &self,
        datapath: &Datapath,
        trail: &mut Trail<'_>,
    ) -> Option<(PortId, Option<Outer>)> {
        match self {
            Self::Port(port) => Some((*port, None)),
            Self::Named(name) => {
                let port = datapath.listing_of(name)?;
                trail.read(port);
                Some((*port, None))
            }
            Self::Tunnel(outer) => {
                let port = datapath.listening_tunnel(outer.remote(), outer.id(), outer.udp_port)?;
                Some((port, Some(*outer)))
            }
        }
    }
}

/// Puts frames through an embedded switch. Keep one for each thread.
pub struct Handler {
    shared: Arc<Shared>,
    reader: Reader<Loaded>,
    /// Made at the first miss, which a handler for one frame may never have.
    maker: Option<Box<Maker>>,
    trails: Trails,
    stripe: usize,
    sheet: Arc<Sheet>,
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.shared.sheets.give_back(Arc::clone(&self.sheet));
    }
}

impl Handler {
    pub(crate) fn new(shared: Arc<Shared>, stripe: usize) -> Self {
        Self {
            reader: shared.cache.reader(),
            maker: None,
            trails: Trails::default(),
            stripe,
            sheet: shared.sheets.take(),
            shared,
        }
    }

    /// Handles a frame to its end. All of its passes see one program: the newest when it came in.
    pub fn inject(&mut self, entrance: impl Into<Entrance>, frame: impl AsRef<[u8]>) -> Outcome {
        self.handle(&entrance.into(), frame.as_ref())
    }

    fn handle(&mut self, entrance: &Entrance, frame: &[u8]) -> Outcome {
        let (stripe, serial) = (self.stripe, self.shared.counters.arrival());
        let mut journey = self.journey(serial, frame);
        match entrance.resolve(&journey.view.installed.program.datapath, &mut journey.trail) {
            Some((port, outer)) => {
                journey.count_frame(port, SENT, frame.len());
                journey.begin(port.bridge, &mut Packet::new(frame, serial, port.number, outer));
            }
            None => journey.lose(Loss::NoIngress),
        }
        journey.trail.end();
        if !journey.answers.is_empty() {
            journey.send_answers();
        }
        journey.shared.counters.record(stripe, &journey.outcome, &journey.passes);
        journey.outcome
    }

    pub(crate) fn tick(&mut self) -> Outcome {
        let mut journey = self.journey(self.shared.counters.arrivals(), &[]);
        let Shared { answering, conntrack, .. } = journey.shared;
        journey.answers = answering.tick(journey.view.installed, conntrack, journey.moment.now);
        journey.send_answers();
        journey.outcome
    }

    #[inline]
    fn journey(&mut self, serial: u64, frame: &[u8]) -> Journey<'_> {
        let Self { shared, reader, maker, trails, sheet, .. } = self;
        let trail = trails.follow(frame);
        let view = reader.view(&shared.cache);
        Journey {
            shared,
            maker,
            sheet,
            moment: Moment { now: shared.clock.now(), generation: view.installed.generation },
            view,
            trail,
            passes: Passes::default(),
            answers: Vec::new(),
            outcome: Outcome {
                serial,
                deliveries: Vec::new(),
                loss: None,
                damage: None,
                is_rejected: false,
            },
        }
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}

/// Where a pass begins.
#[derive(Clone, Copy)]
enum Beginning<'a> {
    Bridge(BridgeId),
    /// At a continuation of this flow, which only a miss needs to look at.
    Continuation(&'a Megaflow, usize),
    PacketOut(&'a Continuation),
}

impl<'a> Beginning<'a> {
    fn start(self) -> Start<'a> {
        match self {
            Self::Bridge(bridge) => Start::Bridge(bridge),
            Self::PacketOut(start) => Start::Resume(start),
            Self::Continuation(flow, index) => {
                Start::Resume(&flow.origin.translation.continuations()[index])
            }
        }
    }
}

/// One frame's way through the switch.
struct Journey<'a> {
    shared: &'a Shared,
    view: View<'a, Loaded>,
    maker: &'a mut Option<Box<Maker>>,
    trail: Trail<'a>,
    sheet: &'a Sheet,
    moment: Moment,
    passes: Passes,
    /// What the responder has yet to send.
    answers: Vec<Outgoing>,
    outcome: Outcome,
}

impl Journey<'_> {
    fn begin(&mut self, bridge: BridgeId, packet: &mut Packet) {
        self.outcome.damage = packet.read();
        if self.outcome.damage == Some(Damage::Ethernet) {
            return self.lose(Loss::Runt);
        }
        self.pass(PassId::first(bridge), Beginning::Bridge(bridge), packet, 0);
    }

    /// An answer may come up in its turn. That ends, since every question passes a meter, and the
    /// time stands still.
    #[cold]
    fn send_answers(&mut self) {
        let Some(bridge) = self.view.installed.program.networks else { return };
        let loss = self.outcome.loss;
        self.outcome.is_rejected = matches!(self.outcome.loss(), Some(Loss::Dropped(_)));
        while !self.answers.is_empty() {
            for Outgoing { frame, actions } in mem::take(&mut self.answers) {
                let mut packet = Packet::new(&frame, self.outcome.serial, OfPort::CONTROLLER, None);
                packet.read();
                let start = packet_out(bridge, actions);
                self.pass(PassId::resuming(&start), Beginning::PacketOut(&start), &mut packet, 0);
            }
        }
        self.outcome.loss = loss;
    }

    /// Takes `packet` through a pass and those that follow, which use it up.
    fn pass(&mut self, id: PassId, beginning: Beginning<'_>, packet: &mut Packet, depth: usize) {
        if depth > MAX_RECIRCULATIONS {
            return self.lose(Loss::TooManyPasses);
        }
        packet.recirculation = id.recirculation;
        let (way, key) = (id.way(packet.ingress()), packet.key());
        let (macs, now) = (&self.shared.macs, self.moment.now);
        let (entry, source) = self.view.flow(
            (way, key.words()),
            now,
            &mut self.trail,
            |flow| flow.holds(now),
            |program, stale| {
                let question = Question { way, start: beginning.start(), packet: key };
                self.maker.get_or_insert_default().make(
                    question,
                    &program.datapath,
                    (macs, now),
                    stale,
                )
            },
        );
        self.passes.hits += u64::from(source == Source::Hit);
        self.passes.translations += u64::from(source != Source::Hit);
        self.passes.installs += u64::from(source == Source::Installed);

        let flow = &entry.flow;
        if flow.steps.spilled() {
            self.trail.read(&flow.steps[..]);
        }
        flow.stations.iter().for_each(|stations| stations.learn(macs, now));
        flow.loss.iter().for_each(|loss| self.lose(*loss));
        self.execute(flow, &flow.steps, packet, depth);
    }

    fn lose(&mut self, loss: Loss) {
        self.outcome.loss = Some(loss);
    }

    /// Runs `steps`, the last of which may use `packet` up.
    fn execute(&mut self, flow: &Megaflow, steps: &[Step], packet: &mut Packet, depth: usize) {
        // Tracking can turn one fragment into several, each of which goes on from there.
        let mut released = Vec::new();
        self.run(flow, steps, packet, depth, &mut released);
        while let Some((steps, mut packet)) = released.pop() {
            self.run(flow, steps, &mut packet, depth, &mut released);
        }
    }

    fn run<'f>(
        &mut self,
        flow: &Megaflow,
        mut steps: &'f [Step],
        packet: &mut Packet,
        depth: usize,
        released: &mut Vec<(&'f [Step], Packet)>,
    ) {
        while let Some((step, rest)) = steps.split_first() {
            steps = rest;
            match step {
                Step::Track(request) => {
                    if let Some(fragments) =
                        self.shared.conntrack.track(packet, request, self.moment, &mut self.trail)
                    {
                        if fragments.is_empty() {
                            self.lose(Loss::Held);
                        }
                        return released.extend(fragments.into_iter().rev().map(|it| (rest, it)));
                    }
                }
                &Step::Recirculate(id, index) => {
                    let packet = if rest.is_empty() { &mut *packet } else { &mut packet.clone() };
                    self.pass(id, Beginning::Continuation(flow, index), packet, depth + 1);
                }
                Step::Output(egress) => self.deliver(egress, packet, rest.is_empty()),
                Step::Clone(length) => {
                    let cloned;
                    (cloned, steps) = rest.split_at(*length);
                    self.execute(flow, cloned, &mut packet.clone(), depth);
                }
                &Step::Meter(bridge, id) => {
                    if !self.passes_meter(bridge, id, packet) {
                        if let Some(port) = limited_by(id).filter(|_| self.is_networks(bridge)) {
                            self.sheet.count_drop(port, Cause::Limits);
                        }
                        return self.lose(Loss::Metered);
                    }
                }
                Step::Ask(upcall) => self.ask(upcall, packet),
                &Step::CountDrop(port, cause) => self.sheet.count_drop(port, cause),
                &Step::CountHit(bridge, group) => {
                    if self.is_networks(bridge) {
                        self.sheet.count_hit(group, packet.frame().len());
                    }
                }
                Step::Other(action) => {
                    self.trail.read(&**action);
                    if !self.apply(action, packet) {
                        return self.lose(Loss::Unmodelled);
                    }
                }
            }
        }
    }

    fn passes_meter(&self, bridge: BridgeId, id: u32, packet: &Packet) -> bool {
        let (program, bytes) = (self.view.installed.program.source.as_ref(), packet.frame().len());
        program.is_none_or(|it| self.shared.meters.admit(it, (bridge, id), bytes, self.moment.now))
    }

    #[cold]
    fn ask(&mut self, upcall: &Upcall, packet: &Packet) {
        let passes = upcall.meter.is_none_or(|id| self.passes_meter(upcall.bridge, id, packet));
        let (Shared { answering, conntrack, .. }, asked) = (self.shared, (upcall, packet.frame()));
        self.answers.extend(answering.hear(
            self.view.installed,
            asked,
            conntrack,
            passes,
            self.moment.now,
        ));
        // A copy leaves the packet the reason that it has.
        if upcall.meter.is_none() || self.outcome.loss.is_none() {
            self.lose(Loss::Controller);
        }
    }

    #[inline]
    fn is_networks(&self, bridge: BridgeId) -> bool {
        self.view.installed.program.networks == Some(bridge)
    }

    #[inline]
    fn count_frame(&self, port: PortId, column: usize, bytes: usize) {
        if self.is_networks(port.bridge) {
            self.sheet.count_frame(port.number, column, bytes);
        }
    }

    /// Says whether the action is modelled.
    #[inline(never)]
    fn apply(&mut self, action: &DatapathAction, packet: &mut Packet) -> bool {
        match *action {
            DatapathAction::Controller(_) => self.lose(Loss::Controller),
            DatapathAction::Set { field, value, mask, .. } => packet.set(field, value, mask),
            DatapathAction::PushVlan { tpid, tci, .. } => {
                frame::push_vlan(packet.frame_mut(), tpid, tci);
            }
            DatapathAction::PopVlan => frame::pop_vlan(packet.frame_mut()),
            DatapathAction::SetTunnel(header) => packet.tunnel = Some(header),
            DatapathAction::CtClear => packet.tracked = None,
            DatapathAction::Hash { symmetric, basis, .. } => packet.rehash(symmetric, basis),
            _ => return false,
        }
        true
    }

    fn deliver(&mut self, egress: &Egress, packet: &mut Packet, is_last: bool) {
        self.count_frame(egress.port, RECEIVED, packet.frame().len());
        self.outcome.deliveries.push(Delivery {
            port: egress.port,
            name: egress.name.as_str().to_owned(),
            frame: if is_last { mem::take(packet.frame_mut()) } else { packet.frame().to_vec() },
            tunnel: packet.tunnel.filter(|_| egress.is_tunnel),
            is_copy: egress.is_mirror_output,
            serial: packet.serial,
        });
    }
}
