//! Takes one frame through the cache, translation and the datapath's actions.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flowsnap_engine::cell::Cached as Current;
use flowsnap_flow::Key;

use crate::conntrack::Moment;
use crate::frame::{self, Damage};
use crate::macs::Recording;
use crate::megaflow::{Cached, Ingress, Megaflow, Pass};
use crate::packet::{Outer, Packet};
use crate::protocol::{Entry, Installed};
use crate::switch::{Loaded, Shared};
use crate::{Delivery, Loss, Outcome};
use flowsnap_xlate::{
    Datapath, DatapathAction, DatapathParts, PortId, PortKind, Translator, Verdict,
};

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
    fn resolve(&self, datapath: &Datapath) -> Option<(PortId, Option<Outer>)> {
        match self {
            Self::Port(port) => Some((*port, None)),
            Self::Named(name) => Some((datapath.port_named(name)?, None)),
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
    installed: Current<Installed<Loaded>>,
    translator: Translator,
}

impl Handler {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { installed: shared.installed.cached(), translator: Translator::new(), shared }
    }

    /// Handles a frame to its end. All of its passes see one program: the newest when it came in.
    pub fn inject(&mut self, entrance: impl Into<Entrance>, frame: impl AsRef<[u8]>) -> Outcome {
        let Self { shared, installed, translator } = self;
        let Installed { generation, program } = &**installed.get();
        let serial = shared.counters.frames.fetch_add(1, Relaxed);
        let mut journey = Journey {
            shared,
            translator,
            datapath: &program.datapath,
            moment: Moment { now: shared.clock.now(), generation: *generation },
            outcome: Outcome { serial, deliveries: Vec::new(), loss: None, damage: None },
        };
        match entrance.into().resolve(&program.datapath) {
            Some((port, outer)) => {
                let packet = Packet::new(frame.as_ref(), serial, port.number, outer);
                journey.pass(Pass::First(port.bridge), packet, 0);
            }
            None => journey.outcome.loss = Some(Loss::NoIngress),
        }
        shared.counters.record(&journey.outcome);
        journey.outcome
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}

/// One frame's way through the switch.
struct Journey<'a> {
    shared: &'a Shared,
    translator: &'a mut Translator,
    datapath: &'a Datapath,
    moment: Moment,
    outcome: Outcome,
}

impl Journey<'_> {
    fn pass(&mut self, pass: Pass, mut packet: Packet, depth: usize) {
        packet.recirculation = pass.recirculation_id();
        let (key, damage) = packet.key();
        if depth == 0 {
            self.outcome.damage = damage;
        }
        if damage == Some(Damage::Ethernet) {
            return self.lose(Loss::Runt);
        } else if depth > MAX_RECIRCULATIONS {
            return self.lose(Loss::TooManyPasses);
        }
        let flow = &self.megaflow(Ingress::new(pass, &key), key).flow;
        for sighting in flow.translation.sightings() {
            self.shared.macs.learn(sighting, self.moment.now);
        }
        match flow.translation.verdict() {
            Verdict::Forward => {}
            Verdict::Drop(reason) => self.lose(Loss::Dropped(reason)),
            _ => self.lose(Loss::Unmodelled),
        }
        self.execute(flow, flow.translation.actions(), packet, depth);
    }

    fn lose(&mut self, loss: Loss) {
        self.outcome.loss = Some(loss);
    }

    /// The flow for a packet. A cached one that is not known to be right for this program is checked
    /// first, so a packet never gets an old verdict while a sweep is on its way.
    fn megaflow(&mut self, ingress: Ingress, key: Key) -> Cached {
        let (Shared { cache, macs, counters, .. }, Moment { now, generation }) =
            (self.shared, self.moment);
        let shard = ingress.shard();
        let found = cache.read(shard, |flows| flows.lookup(&ingress, &key).cloned());
        if let Some(cached) = &found {
            cached.flow.touch(now);
        }
        let is_right = |cached: &Cached| {
            cached.generation() == generation
                && cached.flow.lookups.iter().all(|lookup| macs.still_answers(lookup, now))
        };
        if let Some(cached) = found.as_ref().filter(|cached| is_right(cached)) {
            counters.hits.fetch_add(1, Relaxed);
            return Arc::clone(cached);
        }

        counters.translations.fetch_add(1, Relaxed);
        let recording = Recording::new(macs, now);
        let start = ingress.pass.start();
        let fresh = self.translator.translate_with(self.datapath, start, &key, &recording, &mut ());
        let lookups = recording.into_lookups();
        let is_ahead = found.as_ref().is_some_and(|cached| cached.generation() > generation);
        match found {
            Some(cached) if cached.flow.translation == *fresh && cached.flow.lookups == lookups => {
                cached.confirm(generation);
                return cached;
            }
            Some(cached) if !is_ahead => cache.remove(shard, &cached),
            _ => {}
        }
        let entry = Entry::new(Megaflow::new(ingress, key, fresh, lookups, now), generation);
        if !is_ahead && cache.insert(shard, Arc::clone(&entry)) {
            counters.installs.fetch_add(1, Relaxed);
        }
        entry
    }

    fn execute(
        &mut self,
        flow: &Megaflow,
        actions: &[DatapathAction],
        first: Packet,
        depth: usize,
    ) {
        // Tracking can turn one fragment into several, each of which goes on from there.
        let mut work = smallvec::SmallVec::<[_; 1]>::from_buf([(actions, first)]);
        while let Some((mut actions, mut packet)) = work.pop() {
            while let Some((action, rest)) = actions.split_first() {
                actions = rest;
                match *action {
                    DatapathAction::Ct(ref ct) => {
                        let released = self.shared.conntrack.track(packet, ct, self.moment);
                        if released.is_empty() {
                            self.lose(Loss::Held);
                        }
                        work.extend(released.into_iter().rev().map(|packet| (rest, packet)));
                        break;
                    }
                    DatapathAction::Clone(length) => {
                        let (cloned, after) = rest.split_at(length);
                        self.execute(flow, cloned, packet.clone(), depth);
                        actions = after;
                    }
                    DatapathAction::Recirculate(index) => {
                        self.pass(flow.next_passes[index].clone(), packet.clone(), depth + 1);
                    }
                    DatapathAction::Output(port) => self.deliver(port, &packet),
                    DatapathAction::Controller(_) => self.lose(Loss::Controller),
                    DatapathAction::Set { field, value, mask, .. } => {
                        packet.set(field, value, mask);
                    }
                    DatapathAction::PushVlan { tpid, tci, .. } => {
                        frame::push_vlan(&mut packet.frame, tpid, tci);
                    }
                    DatapathAction::PopVlan => frame::pop_vlan(&mut packet.frame),
                    DatapathAction::SetTunnel(header) => packet.tunnel = Some(header),
                    DatapathAction::CtClear => packet.tracked = None,
                    DatapathAction::Hash { symmetric, basis, .. } => {
                        packet.rehash(symmetric, basis);
                    }
                    // Frames come when their caller likes, so a rate would mean nothing.
                    DatapathAction::Meter(_) => {}
                    _ => return self.lose(Loss::Unmodelled),
                }
            }
        }
    }

    fn deliver(&mut self, port: PortId, packet: &Packet) {
        let kind = self.datapath.port(port).map(|port| port.kind());
        self.outcome.deliveries.push(Delivery {
            port,
            name: self.datapath.port_name(port),
            frame: packet.frame.clone(),
            tunnel: packet.tunnel.filter(|_| matches!(kind, Some(PortKind::Tunnel(_)))),
            is_copy: self.datapath.is_mirror_output(port),
            serial: packet.serial,
        });
    }
}
