//! Frames with many receivers, each of which has its own ingress rules.
//!
//! A network's flow visits its chunks; a chunk's flow consults the rules once for each profile in
//! it; and an audience's flow outputs to its ports if they allowed the frame. No flow grows with the
//! network, and the switch itself leaves out the sender. [`crate::admit`] bounds the visits.

use flowsnap_engine::{Direction, Map};
use flowsnap_flow::{Action, Field, OfPort};

use super::entry::on_network;
use super::firewall::allowed;
use super::rules::{PROFILE, RULES, choose};
use super::{hooks, overlay, provider};
use crate::Origin;
use crate::incremental::{Id, Sign, Tally};
use crate::pipeline::{
    Change, DROP, Exit, Feature, Guest, Profile, Scope, Seat, Sink, Stage, Tunnel, USUAL,
};

/// Where does a broadcast go?
pub(crate) const BROADCAST: Stage = Stage::named("broadcast");
/// Where does a frame for an unknown MAC go?
pub(crate) const UNKNOWN: Stage = Stage::named("unknown").losing("no port has its destination MAC");
/// Which profiles have ports in this chunk?
const CHUNK_VISIT: Stage = Stage::named("chunk");
/// Which ports get the frame, if their profile admits it?
pub(crate) const AUDIENCE: Stage = Stage::named("audience").denying("denied by ingress rules");

/// The chunk that a flood has come to.
pub(crate) const CHUNK: Field = Field::Reg4;

/// A fixed range of port numbers. Floods go chunk by chunk, so that one more port rewrites one short
/// list of outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Chunk(u16);

const PORTS_IN_A_CHUNK: u16 = 256;

/// How many chunks there can be.
pub(crate) const CHUNKS: usize = OfPort::MAX.get().div_ceil(PORTS_IN_A_CHUNK) as usize;

impl Chunk {
    fn of(number: OfPort) -> Self {
        Self(number.get() / PORTS_IN_A_CHUNK)
    }

    fn get(self) -> u16 {
        self.0
    }
}

/// Some ports of a chunk, a bit for each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Ports([u64; PORTS_IN_A_CHUNK as usize / 64]);

impl Ports {
    fn set(&mut self, number: OfPort, sign: Sign) {
        let place = usize::from(number.get() % PORTS_IN_A_CHUNK);
        let (word, bit) = (&mut self.0[place / 64], 1 << (place % 64));
        *word = if sign == Sign::Plus { *word | bit } else { *word & !bit };
    }

    fn outputs(self, chunk: Chunk) -> Vec<Action> {
        let count = self.0.iter().map(|word| word.count_ones() as usize).sum();
        let mut outputs = Vec::with_capacity(count);
        for (index, mut word) in (0..).zip(self.0) {
            while word != 0 {
                let place = 64 * index + word.trailing_zeros() as u16;
                outputs.push(Action::Output(OfPort::new(chunk.get() * PORTS_IN_A_CHUNK + place)));
                word &= word - 1;
            }
        }
        outputs
    }
}

/// The ports of one chunk and network that get the same verdict on a flooded frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Audience {
    network: Id,
    chunk: Chunk,
    /// `None` for the ports without port security.
    profile: Option<Id>,
}

/// The kinds of frame that have no single receiver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flood {
    /// Broadcast and multicast, for every member.
    Broadcast,
    /// Unicast to a MAC that no port has, for ports without port security.
    Unknown,
}

/// One step of a flood.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FloodTarget {
    Chunk(Chunk),
    /// A port that a hook names, with its profile.
    Port(OfPort, Option<Profile>),
    Host(Tunnel),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Flooding {
    /// By network and kind of flood.
    floods: Tally<(Id, Flood), FloodTarget>,
    /// The profiles of the audiences, by network and chunk.
    chunks: Tally<(Id, Chunk), Option<Profile>>,
    audiences: Map<Audience, Ports>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Network(Id),
    Chunk(Id, Chunk),
    Audience(Audience),
}

impl Feature for Flooding {
    type Unit = Unit;

    const STAGES: &[Stage] = &[BROADCAST, UNKNOWN, CHUNK_VISIT, AUDIENCE];
    const REGISTERS: &[Field] = &[CHUNK];

    fn fixed_flows(sink: &mut Sink<'_>) {
        sink.last(BROADCAST, "the network has no other member", DROP);
        let fact = "no port has its destination MAC, and none takes frames for unknown ones";
        sink.last(UNKNOWN, fact, DROP);
        sink.last(CHUNK_VISIT, "the network has no port in this chunk", DROP);
        sink.last(AUDIENCE, "the receivers' ingress rules do not allow it", DROP);
    }

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<Unit>) -> Option<()> {
        // Ports may trade numbers, so all leave before any comes.
        change.gone.iter().for_each(|guest| self.count(Sign::Minus, guest));
        change.come.iter().for_each(|guest| self.count(Sign::Plus, guest));
        for (sign, outpost) in change.outposts() {
            if let Exit::Tunnel(tunnel) = outpost.exit {
                self.floods.count(
                    sign,
                    (outpost.network, Flood::Broadcast),
                    FloodTarget::Host(tunnel),
                );
            }
        }
        let networks = self.floods.changed_keys(&before.floods).map(|(network, _)| network);
        stale.extend(networks.chain(&change.networks).copied().map(Unit::Network));
        let chunks = self.chunks.changed_keys(&before.chunks);
        stale.extend(chunks.map(|&(network, chunk)| Unit::Chunk(network, chunk)));
        stale.extend(before.audiences.diff(&self.audiences).map(|it| Unit::Audience(*it.key)));
        Some(())
    }

    fn unit_flows(&self, unit: &Unit, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        match *unit {
            Unit::Network(network) => self.network(network, scope, sink),
            Unit::Chunk(network, chunk) => self.chunk(network, chunk, scope, sink),
            Unit::Audience(audience) => self.audience(audience, scope, sink),
        }
    }
}

impl Flooding {
    fn count(&mut self, sign: Sign, guest: &Guest<'_>) {
        let network = guest.network;
        if let Some(twin) = guest.twin {
            self.count_target(sign, guest, FloodTarget::Host(twin));
        }
        let target = match (guest.seat.filter(|_| !guest.is_away), guest.exit) {
            (None, Exit::Tunnel(tunnel)) => FloodTarget::Host(tunnel),
            (None, _) => return,
            (Some(seat), _) if guest.is_singled_out => {
                FloodTarget::Port(seat.number, guest.profile)
            }
            (Some(Seat { number, .. }), _) => {
                let (chunk, profile) = (Chunk::of(number), guest.profile.map(|it| it.id));
                let audience = Audience { network, chunk, profile };
                let ports = self.audiences.get_or_default(audience);
                ports.set(number, sign);
                if *ports == Ports::default() {
                    self.audiences.remove(&audience);
                }
                self.chunks.count(sign, (network, chunk), guest.profile);
                FloodTarget::Chunk(chunk)
            }
        };
        self.count_target(sign, guest, target);
    }

    fn count_target(&mut self, sign: Sign, guest: &Guest<'_>, target: FloodTarget) {
        self.floods.count(sign, (guest.network, Flood::Broadcast), target);
        if !guest.port.port_security() {
            self.floods.count(sign, (guest.network, Flood::Unknown), target);
        }
    }

    /// The first step of both kinds of flood on a network.
    fn network(&self, network: Id, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let (name, keys) = scope.network(network)?;
        let uplink = scope.uplink(keys);
        for (flood, stage) in [(Flood::Broadcast, BROADCAST), (Flood::Unknown, UNKNOWN)] {
            let (mut chunks, mut actions) = (Vec::new(), Vec::new());
            for &target in self.floods.values((network, flood)) {
                match (target, flood) {
                    (FloodTarget::Host(tunnel), _) => actions.extend(overlay::send(tunnel)),
                    (FloodTarget::Port(number, profile), _) => {
                        actions.push(hooks::offer(number, profile));
                    }
                    (FloodTarget::Chunk(chunk), Flood::Broadcast) => {
                        chunks.extend([Action::set(CHUNK, chunk.get()), CHUNK_VISIT.run()]);
                    }
                    (FloodTarget::Chunk(chunk), Flood::Unknown) => {
                        chunks.push(Action::set(CHUNK, chunk.get()));
                        chunks.extend(offer(None));
                    }
                }
            }
            if !chunks.is_empty() && hooks::exist(scope.snapshot, Direction::Ingress) {
                let whose = (Origin::Network(name.clone()), network);
                chunks = vec![hooks::before_flood(sink, whose, flood == Flood::Broadcast, chunks)];
            }
            actions.splice(..0, chunks);
            actions.extend(uplink.into_iter().flat_map(provider::send));
            if !actions.is_empty() {
                sink.flow(
                    stage,
                    USUAL,
                    Origin::Network(name.clone()),
                    on_network(network),
                    actions,
                );
            }
        }
        Some(())
    }

    fn chunk(
        &self,
        network: Id,
        chunk: Chunk,
        scope: Scope<'_>,
        sink: &mut Sink<'_>,
    ) -> Option<()> {
        let (name, _) = scope.network(network)?;
        let actions: Vec<_> =
            self.chunks.values((network, chunk)).copied().flat_map(offer).collect();
        if !actions.is_empty() {
            let here = on_network(network).with(CHUNK, chunk.get());
            sink.flow(CHUNK_VISIT, USUAL, Origin::Network(name.clone()), here, actions);
        }
        Some(())
    }

    fn audience(&self, audience: Audience, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let (name, _) = scope.network(audience.network)?;
        let ports = self.audiences.get(&audience)?;
        let here = on_network(audience.network).with(CHUNK, audience.chunk.get());
        let admitted = match audience.profile {
            None => here.with(PROFILE, 0u32),
            Some(profile) => allowed(here.with(PROFILE, profile.get())),
        };
        sink.long_flow(AUDIENCE, Origin::Network(name.clone()), admitted, || {
            ports.outputs(audience.chunk)
        });
        Some(())
    }
}

/// The actions that offer a frame to the current chunk's ports with `profile`.
fn offer(profile: Option<Profile>) -> impl Iterator<Item = Action> {
    let judge = profile.map(|_| choose(profile).into_iter().chain([RULES.ingress.run()]));
    let unjudged = profile.is_none().then(|| Action::set(PROFILE, 0u32));
    judge.into_iter().flatten().chain(unjudged).chain([AUDIENCE.run()])
}
