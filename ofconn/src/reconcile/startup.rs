//! What must hold before anything on a switch is changed.

use std::collections::HashMap;

use flowsnap_engine::{BridgeMode, Name, Snapshot};

use super::Context;
use super::changes::Changes;
use super::channel::Channel;
use super::marks::host_of;
use super::placement::{is_made, number_of};
use super::wiring::Wiring;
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
            .and(check_numbers(wiring, replica))
            .and(check_datapaths(wiring.snapshot(), replica)),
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

/// Flow sets name ports by number. The switch leaves a number with whoever asked for it first, who
/// would then get the flows that were meant for our port.
fn check_numbers(wiring: &Wiring, replica: &Replica) -> Result<(), Error> {
    let snapshot = wiring.snapshot();
    let has_flow_sets = |bridge: &str| {
        snapshot.bridges().get(bridge).is_some_and(|it| it.mode() == BridgeMode::Flows)
    };
    let plugs = replica.all(Table::Interface).filter_map(|row| replica.plug(row.name()));
    let held: HashMap<_, _> = plugs
        .filter(|&plug| has_flow_sets(plug.bridge.name()) && !is_made(plug) && !wiring.names(plug))
        .filter_map(|plug| {
            let number = number_of(plug)?.get();
            let is_requested = plug.interface.integer(Column::OfportRequest) == Some(number.into());
            is_requested.then(|| ((plug.bridge.name(), number), plug.interface.name()))
        })
        .collect();
    let clash = snapshot
        .devices()
        .values()
        .find_map(|device| held.get_key_value(&(device.bridge.as_str(), device.ofport_request?)));
    clash.map_or(Ok(()), |((bridge, number), holder)| {
        Err(Error::Refused {
            what: format!("port number {number} on bridge `{bridge}`"),
            reason: format!("the interface `{holder}` has it; remove that, or change the `ofport`"),
        })
    })
}

/// The switch takes a patch pair between two datapaths, and carries nothing across it.
fn check_datapaths(snapshot: &Snapshot, replica: &Replica) -> Result<(), Error> {
    let Some(networks) = snapshot.networks_bridge() else { return Ok(()) };
    let datapath = |name: &Name| {
        let declared = snapshot.bridges().get(name).and_then(|bridge| bridge.datapath());
        let existing = || Some(replica.named(Table::Bridge, name)?.row.text(Column::DatapathType));
        declared.or_else(existing).filter(|it| !it.is_empty()).unwrap_or("system")
    };
    let ours = datapath(networks);
    let providers = snapshot.networks().values().filter_map(|network| network.provider());
    match providers.map(|provider| provider.bridge()).find(|bridge| datapath(bridge) != ours) {
        None => Ok(()),
        Some(bridge) => Err(Error::Refused {
            what: format!("a patch pair to bridge `{bridge}`"),
            reason: format!(
                "that is on the datapath `{}`, and `{networks}` on `{ours}`; give both the same \
                 `datapath`",
                datapath(bridge)
            ),
        }),
    }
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
