//! Wiring that the switch takes without complaint, and that then does not do what was meant.

use std::collections::HashMap;

use flowsnap_engine::{BridgeMode, DeviceId, Kind, Name, Snapshot};

use super::placement::{is_made, number_of};
use super::problems::{Fault, Problems, Subject, is_provided_by, networks_where};
use super::wiring::Wiring;
use crate::Error;
use crate::ovsdb::{Column, Replica, Table};

/// Brings `problems` up to date, and returns whether it found any. It looks at every interface.
pub(super) fn report(wiring: &Wiring, replica: &Replica, problems: &mut Problems) -> bool {
    let numbers = check_numbers(wiring, replica).err();
    let datapaths = check_datapaths(wiring.snapshot(), replica).err();
    let found = numbers.is_some() || datapaths.is_some();
    problems.set_about(Subject::Numbers, numbers);
    problems.set_about(Subject::Datapaths, datapaths);
    found
}

/// Flow sets name ports by number. The switch leaves a number with whoever asked for it first, who
/// would then get the flows that were meant for our port.
pub(super) fn check_numbers(wiring: &Wiring, replica: &Replica) -> Result<(), Fault> {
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
    let clash = snapshot.devices().iter().find_map(|(id, device)| {
        let DeviceId::Port(port) = id else { return None };
        Some((port, held.get_key_value(&(device.bridge.as_str(), device.ofport_request?))?))
    });
    let Some((port, ((bridge, number), holder))) = clash else { return Ok(()) };
    let error = Error::Refused {
        what: format!("port number {number} on bridge `{bridge}`"),
        reason: format!("the interface `{holder}` has it; remove that, or change the `ofport`"),
    };
    Err((error, vec![(Kind::Port, port.clone())]))
}

/// The switch takes a patch pair between two datapaths, and carries nothing across it.
pub(super) fn check_datapaths(snapshot: &Snapshot, replica: &Replica) -> Result<(), Fault> {
    let Some(networks) = snapshot.networks_bridge() else { return Ok(()) };
    let datapath = |name: &Name| {
        let declared = snapshot.bridges().get(name).and_then(|bridge| bridge.datapath());
        let existing = || Some(replica.named(Table::Bridge, name)?.row.text(Column::DatapathType));
        declared.or_else(existing).filter(|it| !it.is_empty()).unwrap_or("system")
    };
    let ours = datapath(networks);
    let providers = snapshot.networks().values().filter_map(|network| network.provider());
    let Some(bridge) = providers.map(|it| it.bridge()).find(|bridge| datapath(bridge) != ours)
    else {
        return Ok(());
    };
    let error = Error::Refused {
        what: format!("a patch pair to bridge `{bridge}`"),
        reason: format!(
            "that is on the datapath `{}`, and `{networks}` on `{ours}`; give both the same \
             `datapath`",
            datapath(bridge)
        ),
    };
    let users = networks_where(snapshot, |network| is_provided_by(network, bridge));
    Err((error, users.chain([(Kind::Bridge, bridge.clone())]).collect()))
}
