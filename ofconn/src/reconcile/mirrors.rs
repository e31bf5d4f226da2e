//! Compares the wanted mirrors with the database.
//!
//! A bridge has at most 32, and all are looked at each time. A mirror is written in the transaction
//! that makes its ports, so its output is never an ordinary port, and no frame goes uncopied.

use std::collections::BTreeSet;

use flowsnap_engine::{DeviceId, Name};

use super::changes::Changes;
use super::marks::{Role, Wanted};
use super::placement::Placement;
use super::wiring::Wiring;
use crate::ovsdb::{Atom, Column, Record, Replica, Table};

/// Adds what the mirrors need. It comes after the changes to ports, and before new bridges.
pub(super) fn wire(wiring: &Wiring, replica: &Replica, changes: &mut Changes) {
    let mut kept = BTreeSet::new();
    for local in wiring.snapshot().local_mirrors() {
        let row_of = |port| port_row(port, wiring, replica, changes);
        let Some(output) = row_of(local.mirror.output()) else { continue };
        let watched = Vec::from_iter(local.ports.iter().copied().filter_map(row_of));
        let wanted = Wanted::mirror(watched, local.mirror.direction(), output);
        let bridge = replica.named(Table::Bridge, local.bridge);
        let mut rows = bridge.into_iter().flat_map(|bridge| ours(bridge, replica));
        match rows.find(|row| local.name == row.name()) {
            Some(row) => {
                kept.insert(row.uuid);
                changes.amend_mirror(row, &wanted);
            }
            None => changes.add_mirror(local.bridge, local.name, wanted),
        }
    }
    for bridge in replica.all(Table::Bridge) {
        for row in ours(bridge, replica).filter(|row| !kept.contains(&row.uuid)) {
            changes.remove_mirror(bridge, row);
        }
    }
}

fn ours<'a>(bridge: Record<'a>, replica: &'a Replica) -> impl Iterator<Item = Record<'a>> {
    replica.children(bridge, Column::Mirrors).filter(|row| Role::Made.is_on(row))
}

/// The Port row that a configured port will have after `changes`, if any.
fn port_row(port: &Name, wiring: &Wiring, replica: &Replica, changes: &Changes) -> Option<Atom> {
    let id = DeviceId::Port(port.clone());
    match wiring.place(&id, wiring.snapshot().devices().get(&id)?, replica) {
        Placement::Found(plug, _) | Placement::Orphaned(plug) | Placement::Closed(plug) => {
            Some(Atom::Uuid(plug.port.uuid))
        }
        Placement::Missing { name, .. } => changes.inserted_port(name),
        _ => None,
    }
}
