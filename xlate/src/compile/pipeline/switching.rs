//! Delivery by destination MAC. Nothing is learned: the configuration says who has which MAC.

use flowsnap_engine::{Direction, Name};
use flowsnap_flow::{Action, Field, MacAddr};

use super::matches::{multicast, on_network};
use super::registers::ZONE;
use super::sink::USUAL;
use super::{Sink, Stage, overlay, provider};
use crate::Origin;
use crate::compile::ids::Id;
use crate::compile::keys::Exit;
use crate::compile::plan::Ways;

/// A stored configuration may share a MAC more widely than a change may. Without a bound its flow
/// would outgrow an OpenFlow message, and the switch would reject the whole table.
const MOST_EXITS: usize = flowsnap_engine::MOST_RECEIVERS;

pub(super) fn fixed_flows(sink: &mut Sink<'_>) {
    let fact = "it is broadcast or multicast";
    sink.fixed(Stage::Destination, 20, fact, multicast(), [Stage::Broadcast.run()]);
    sink.last(Stage::Destination, "no port has its destination MAC", [Stage::Unknown.run()]);
}

/// The way to every port that has `mac`.
pub(in crate::compile) fn station(
    sink: &mut Sink<'_>,
    name: &Name,
    network: Id,
    mac: MacAddr,
    ways: &Ways,
) {
    let mut exits = ways.stations.values((network, mac)).peekable();
    if exits.peek().is_none() {
        return;
    }
    let mut actions = Vec::new();
    for &exit in exits.take(MOST_EXITS) {
        match exit {
            Exit::Nowhere => {}
            Exit::Open(number) => actions.push(Action::output(number)),
            Exit::Uplink(uplink) => actions.extend(provider::send(uplink)),
            Exit::Tunnel(tunnel) => actions.extend(overlay::send(tunnel)),
            Exit::Secured { zone } => {
                actions
                    .extend([Action::set(ZONE, zone), Stage::Tracking(Direction::Ingress).run()]);
            }
        }
    }
    let origin = Origin::Station { network: name.clone(), mac };
    let addressed = on_network(network).with(Field::EthDst, mac);
    sink.flow(Stage::Destination, USUAL, origin, addressed, actions);
}
