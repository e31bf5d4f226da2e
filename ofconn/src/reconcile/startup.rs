//! What must hold before anything on a switch is changed.

use flowsnap_engine::{BridgeMode, Snapshot};

use super::changes::Changes;
use super::channel::Channel;
use super::marks::host_of;
use super::miswiring::{check_datapaths, check_numbers};
use super::wiring::Wiring;
use super::{Context, zone_record};
use crate::ovsdb::{Column, Replica, Table};
use crate::{CutOff, Error};

/// Fails if a bridge, a name or a number that the configuration needs is someone else's, or if a
/// provider bridge is out of reach.
pub(super) async fn check_for_obstacles(
    wiring: &Wiring,
    replica: &Replica,
    context: &Context,
) -> Result<(), Error> {
    match wiring.obstacle(replica) {
        Some(Error::NotOurs { bridge, .. }) => {
            let count = async { Channel::open(context, &bridge).await?.count().await };
            let cut_off = CutOff { flows: count.await.ok(), ..cut_off(&bridge, wiring, replica) };
            Err(Error::NotOurs { bridge, cut_off })
        }
        Some(error) => Err(error),
        None => check_host(wiring.snapshot(), replica, context)
            .and(zone_record::range(&context.options, replica).map(drop))
            .and(check_numbers(wiring, replica).map_err(|(error, _)| error))
            .and(check_datapaths(wiring.snapshot(), replica).map_err(|(error, _)| error)),
    }
}

/// With a forgotten or misspelt host, this machine's guests would look remote and be removed.
pub(super) fn check_host(
    snapshot: &Snapshot,
    replica: &Replica,
    context: &Context,
) -> Result<(), Error> {
    for bridge in replica.all(Table::Bridge) {
        if let Some(host) = host_of(bridge.row)
            && snapshot.host().is_none_or(|ours| *ours != host)
            && !snapshot.ports_of(host).is_empty()
            && !context.options.adopt.contains(bridge.name())
        {
            return Err(Error::OtherHost { bridge: bridge.name().into(), host: host.into() });
        }
    }
    Ok(())
}

fn cut_off(name: &str, wiring: &Wiring, replica: &Replica) -> CutOff {
    let Some(bridge) = replica.named(Table::Bridge, name) else { return CutOff::default() };
    let mode = wiring.snapshot().bridges().get(name).map(|wanted| wanted.mode());
    let is_cut_off = |port: &str| {
        mode != Some(BridgeMode::Learning)
            && port != name
            && !replica.plug(port).is_some_and(|plug| wiring.names(plug))
    };
    let ports = replica.children(bridge, Column::Ports).map(|port| port.name());
    let mut ports = Vec::from_iter(ports.filter(|port| is_cut_off(port)).map(String::from));
    ports.sort();
    CutOff { ports, flows: None, controllers: bridge.members(Column::Controller).count() }
}

/// Fails if an empty configuration has anything to remove.
pub(super) fn check_nothing_is_removed(
    wiring: &mut Wiring,
    replica: &Replica,
) -> Result<(), Error> {
    let mut changes = Changes::default();
    wiring.rewire(replica, &mut changes);
    let rows = changes.bridges.into_iter().chain(changes.ports).map(|change| change.name);
    let emptied = wiring.managed_bridges(replica).into_iter().map(|name| name.to_string());
    let mut removals = Vec::from_iter(rows.chain(emptied));
    removals.sort();
    removals.dedup();
    if removals.is_empty() { Ok(()) } else { Err(Error::EmptyConfiguration { removals }) }
}
