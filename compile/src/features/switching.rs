//! Delivery by destination MAC. Nothing is learned: the configuration says who has which MAC.

use flowsnap_engine::MOST_RECEIVERS;
use flowsnap_flow::{Action, Field, MacAddr};

use super::controls::limits;
use super::entry::on_network;
use super::firewall::{TRACKING, ZONE};
use super::flooding::{BROADCAST, UNKNOWN};
use super::{hooks, overlay, provider};
use crate::Origin;
use crate::incremental::{Id, Tally};
use crate::pipeline::matches::multicast;
use crate::pipeline::{Change, Exit, Feature, Scope, Sink, Stage, USUAL};

/// Who has the frame's destination MAC?
pub(crate) const DESTINATION: Stage = Stage::named("destination");

/// A MAC on a network.
type Station = (Id, MacAddr);

#[derive(Debug, Clone, Default)]
pub(crate) struct Switching {
    exits: Tally<Station, Exit>,
}

impl Feature for Switching {
    type Unit = Station;

    const STAGES: &[Stage] = &[DESTINATION];

    fn fixed_flows(sink: &mut Sink<'_>) {
        sink.fixed(DESTINATION, 20, "it is broadcast or multicast", multicast(), [BROADCAST.run()]);
        sink.last(DESTINATION, "no port has its destination MAC", [UNKNOWN.run()]);
    }

    fn advance(
        &mut self,
        before: &Self,
        change: &Change<'_>,
        stale: &mut Vec<Station>,
    ) -> Option<()> {
        for (sign, guest) in change.guests() {
            for exit in guest.exits() {
                guest.macs().for_each(|mac| self.exits.count(sign, (guest.network, mac), exit));
            }
        }
        for (sign, outpost) in change.outposts() {
            self.exits.count(sign, (outpost.network, outpost.mac), outpost.exit);
        }
        stale.extend(self.exits.changed_keys(&before.exits));
        Some(())
    }

    /// The way to every port that has the MAC.
    fn unit_flows(
        &self,
        &(network, mac): &Station,
        scope: Scope<'_>,
        sink: &mut Sink<'_>,
    ) -> Option<()> {
        let mut exits = self.exits.values((network, mac)).peekable();
        exits.peek()?;
        let is_shared = self.exits.values((network, mac)).nth(1).is_some();
        let mut actions = Vec::new();
        for &exit in exits.take(MOST_RECEIVERS) {
            match exit {
                Exit::Nowhere => {}
                Exit::Open(number) | Exit::Limited(number) if sink.has_ingress_hooks() => {
                    actions.extend(hooks::deliver(number));
                }
                Exit::Open(number) => actions.push(Action::output(number)),
                Exit::Limited(number) if is_shared => {
                    actions.push(limits::deliver_shared(number, Action::output(number)));
                }
                Exit::Limited(number) => actions.extend(limits::deliver(number)),
                Exit::Uplink(uplink) => actions.extend(provider::send(uplink)),
                Exit::Tunnel(tunnel) => actions.extend(overlay::send(tunnel)),
                Exit::Secured { zone } => {
                    actions.extend([Action::set(ZONE, zone), TRACKING.ingress.run()]);
                }
            }
        }
        let origin = Origin::Station { network: scope.local.networks.key(network)?.clone(), mac };
        sink.flow(
            DESTINATION,
            USUAL,
            origin,
            on_network(network).with(Field::EthDst, mac),
            actions,
        );
        Some(())
    }
}
