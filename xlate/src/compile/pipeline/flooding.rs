//! Frames with many receivers, each of which has its own ingress rules.
//!
//! A network's flow visits its chunks; a chunk's flow consults the rules once for each profile in
//! it; and an audience's flow outputs to its ports if they allowed the frame. No flow grows with the
//! network, and the switch itself leaves out the sender. [`crate::admit`] bounds the visits.

use flowsnap_engine::{Direction, Name};
use flowsnap_flow::Action;

use super::matches::on_network;
use super::registers::{ALLOWED, CHUNK, PROFILE};
use super::sink::{DROP, USUAL};
use super::{Sink, Stage, overlay, provider};
use crate::Origin;
use crate::compile::ids::Id;
use crate::compile::keys::{Audience, Chunk, Flood, FloodTarget, Uplink};
use crate::compile::plan::Ways;

pub(super) fn fixed_flows(sink: &mut Sink<'_>) {
    sink.last(Stage::Broadcast, "the network has no other member", DROP);
    let fact = "no port has its destination MAC, and none takes frames for unknown ones";
    sink.last(Stage::Unknown, fact, DROP);
    sink.last(Stage::Chunk, "the network has no port in this chunk", DROP);
    sink.last(Stage::Audience, "the receivers' ingress rules do not allow it", DROP);
}

/// The first step of both kinds of flood on a network.
pub(in crate::compile) fn network(
    sink: &mut Sink<'_>,
    name: &Name,
    network: Id,
    ways: &Ways,
    uplink: Option<Uplink>,
) {
    for (flood, stage) in [(Flood::Broadcast, Stage::Broadcast), (Flood::Unknown, Stage::Unknown)] {
        let mut actions = Vec::new();
        for &target in ways.floods.values((network, flood)) {
            match (target, flood) {
                (FloodTarget::Host(tunnel), _) => actions.extend(overlay::send(tunnel)),
                (FloodTarget::Chunk(chunk), Flood::Broadcast) => {
                    actions.extend([Action::set(CHUNK, chunk.get()), Stage::Chunk.run()]);
                }
                (FloodTarget::Chunk(chunk), Flood::Unknown) => {
                    actions.push(Action::set(CHUNK, chunk.get()));
                    actions.extend(offer(None));
                }
            }
        }
        actions.extend(uplink.into_iter().flat_map(provider::send));
        if !actions.is_empty() {
            sink.flow(stage, USUAL, Origin::Network(name.clone()), on_network(network), actions);
        }
    }
}

pub(in crate::compile) fn chunk(
    sink: &mut Sink<'_>,
    name: &Name,
    network: Id,
    chunk: Chunk,
    ways: &Ways,
) {
    let actions: Vec<_> = ways.chunks.values((network, chunk)).copied().flat_map(offer).collect();
    if !actions.is_empty() {
        let here = on_network(network).with(CHUNK, chunk.get());
        sink.flow(Stage::Chunk, USUAL, Origin::Network(name.clone()), here, actions);
    }
}

pub(in crate::compile) fn audience(
    sink: &mut Sink<'_>,
    name: &Name,
    audience: Audience,
    ways: &Ways,
) {
    let outputs: Vec<_> = ways.audiences.values(audience).copied().map(Action::output).collect();
    if outputs.is_empty() {
        return;
    }
    let here = on_network(audience.network).with(CHUNK, audience.chunk.get());
    let admitted = match audience.profile {
        None => here.with(PROFILE, 0u32),
        Some(profile) => here.with(PROFILE, profile.get()).with(ALLOWED, 1u32),
    };
    sink.flow(Stage::Audience, USUAL, Origin::Network(name.clone()), admitted, outputs);
}

/// The actions that offer a frame to the current chunk's ports with `profile`.
fn offer(profile: Option<Id>) -> impl Iterator<Item = Action> {
    let rules = profile.map(|_| Stage::Rules(Direction::Ingress).run());
    let choose = Action::set(PROFILE, profile.map_or(0, Id::get));
    [choose].into_iter().chain(rules).chain([Stage::Audience.run()])
}
