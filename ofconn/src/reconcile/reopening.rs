//! Devices that are deleted under the userspace datapath.
//!
//! It keeps the port and its number, reports no error, and passes nothing, even when a device of
//! that name is back. The port must be closed and opened again. Removing its rows would do that, but
//! they hold others' settings too, such as QoS. So it is given a type that no switch has, and then
//! its own again.
//!
//! A device that is replaced while no flowsnap runs differs only in its `ifindex`, so the interface
//! gets a note of the one that was opened.

use std::mem;

use super::Reconciler;
use super::database::Database;
use super::marks::Role;
use super::placement::{Placement, number_of};
use crate::Error;
use crate::ovsdb::{Column, Plug, Replica, Table, Transaction};

/// The type of an interface that is closed.
pub(super) const CLOSED: &str = "flowsnap-closed";

/// The key in `external_ids` that has `NUMBER:IFINDEX`.
pub(super) const OPENED: &str = "flowsnap-device";

fn is_in_userspace(plug: Plug<'_>) -> bool {
    plug.bridge.text(Column::DatapathType) == "netdev"
        && matches!(plug.interface.text(Column::Type), "" | "system")
}

/// Whether it has a number, and no device behind that. A dummy has no `ifindex` either, but an MTU.
pub(super) fn has_vanished(plug: Plug<'_>) -> bool {
    let row = plug.interface.row;
    is_in_userspace(plug)
        && number_of(plug).is_some()
        && (row.integer(Column::Ifindex), row.integer(Column::Mtu)) == (Some(0), None)
        && row.text(Column::LinkState) == "down"
}

/// Whether the device that the switch opened is gone, replaced or not.
pub(super) fn is_orphaned(plug: Plug<'_>, replica: &Replica) -> bool {
    let is_another = || {
        let noted = plug.interface.row.value(Column::ExternalIds, OPENED)?.split_once(':')?;
        let now = note_for(plug)?;
        let (number, ifindex) = now.split_once(':')?;
        Some(noted.0 == number && noted.1 != ifindex)
    };
    has_vanished(plug)
        || is_in_userspace(plug)
            && (replica.is_orphaned(plug.interface.uuid) || is_another() == Some(true))
}

fn note_for(plug: Plug<'_>) -> Option<String> {
    let ifindex = plug.interface.integer(Column::Ifindex).filter(|ifindex| *ifindex > 0)?;
    Some(format!("{}:{ifindex}", number_of(plug).filter(|_| is_in_userspace(plug))?))
}

impl Reconciler {
    /// Brings the notes up to date on the interfaces that have changed.
    pub(super) async fn note_devices(&mut self, database: &mut Database) -> Result<(), Error> {
        let mut transaction = Transaction::default();
        for id in mem::take(&mut self.unnoted) {
            if let Some(device) = self.wiring.snapshot().devices().get(&id)
                && let Placement::Found(plug, Role::Made) =
                    self.wiring.place(&id, device, &database.replica)
                && let note = note_for(plug)
                && plug.interface.value(Column::ExternalIds, OPENED) != note.as_deref()
            {
                let (row, key) = (plug.interface.uuid, (Column::ExternalIds, OPENED));
                transaction.set_key(Table::Interface, row, key, note.as_deref());
            }
        }
        if transaction.len() > 0
            && let Some(failure) = database.transact(transaction).await?
        {
            tracing::warn!(
                reason = failure.reason,
                "cannot note which devices the switch has open"
            );
        }
        Ok(())
    }
}
