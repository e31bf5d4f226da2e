//! Our copy of the switch's bridges, ports and interfaces.
//!
//! Applying an update costs what the update holds: the indexes are edited in place, and the names
//! that it touched are handed on, so that nobody has to search the copy for what changed.

use std::collections::{BTreeSet, HashMap};

use super::row::{Atom, Row, Uuid};
use super::schema::{Column, Table};

#[derive(Debug)]
pub(crate) struct RowUpdate {
    pub(super) table: Table,
    pub(super) uuid: Uuid,
    pub(super) change: RowChange,
}

#[derive(Debug)]
pub(super) enum RowChange {
    Insert(Row),
    Modify(Row),
    Delete,
}

/// What updates have touched, before or after their change.
#[derive(Debug, Default)]
pub(crate) struct Touched {
    /// Names of ports and of interfaces.
    pub(crate) interfaces: BTreeSet<String>,
    pub(crate) iface_ids: BTreeSet<String>,
    /// Keys in the `external_ids` of a bridge, or of the switch itself.
    pub(crate) notes: Vec<String>,
    /// An interface has given up its number.
    pub(crate) vacated: bool,
}

/// A row with its identity.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) table: Table,
    pub(crate) uuid: Uuid,
    pub(crate) row: &'a Row,
}

impl<'a> Record<'a> {
    pub(crate) fn name(self) -> &'a str {
        self.row.name()
    }
}

impl std::ops::Deref for Record<'_> {
    type Target = Row;

    fn deref(&self) -> &Row {
        self.row
    }
}

/// An interface, with the port and the bridge that hold it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Plug<'a> {
    pub(crate) interface: Record<'a>,
    pub(crate) port: Record<'a>,
    pub(crate) bridge: Record<'a>,
}

#[derive(Debug, Default)]
pub(crate) struct Replica {
    rows: HashMap<Uuid, (Table, Row)>,
    /// Indexed by table.
    names: [HashMap<String, Uuid>; Table::ALL.len()],
    /// The bridge of each port, and the port of each interface.
    parents: HashMap<Uuid, Uuid>,
    iface_ids: HashMap<String, BTreeSet<Uuid>>,
    /// Interfaces that work under another number than the one they asked for.
    displaced: BTreeSet<Uuid>,
    /// Interfaces whose kernel device went away, or was replaced, while they kept their number.
    orphaned: BTreeSet<Uuid>,
}

impl Replica {
    pub(crate) fn apply(&mut self, updates: Vec<RowUpdate>, touched: &mut Touched) {
        let mut affected = Vec::new();
        for RowUpdate { table, uuid, change } in updates {
            self.note(uuid, touched);
            let old = self.take(uuid);
            let had_number = old.as_ref().and_then(|row| row.integer(Column::Ofport)) > Some(0);
            let (mut row, change) = match (old, change) {
                (_, RowChange::Insert(contents)) => (Row::default(), contents),
                (Some(row), RowChange::Modify(change)) => (row, change),
                _ => {
                    touched.vacated |= had_number;
                    self.parents.remove(&uuid);
                    self.orphaned.remove(&uuid);
                    continue;
                }
            };
            if matches!(table, Table::Root | Table::Bridge) {
                touched.notes.extend(change.pairs(Column::ExternalIds).map(|(key, _)| key.clone()));
            }
            for column in [Column::Ports, Column::Interfaces] {
                for child in change.references(column) {
                    self.set_parent(child, uuid, !row.contains(column, &Atom::Uuid(child)));
                    affected.push(child);
                }
            }
            let device = |row: &Row| (row.integer(Column::Ofport), row.integer(Column::Ifindex));
            let (number, ifindex) = device(&row);
            row.patch(change);
            if device(&row).0 != number {
                touched.vacated |= had_number;
                self.orphaned.remove(&uuid);
            } else if number > Some(0) && ifindex > Some(0) && device(&row).1 != ifindex {
                self.orphaned.insert(uuid);
            }
            self.put(table, uuid, row);
            affected.push(uuid);
        }
        for uuid in affected {
            self.note(uuid, touched);
        }
    }

    fn note(&self, uuid: Uuid, touched: &mut Touched) {
        let Some(record) = self.get(uuid) else { return };
        if matches!(record.table, Table::Port | Table::Interface) {
            for row in self.children(record, Column::Interfaces).chain([record]) {
                touched.interfaces.insert(row.name().into());
                touched.iface_ids.extend(iface_id(&row).map(String::from));
            }
        }
    }

    /// A child that moves may be reported by its new parent before its old one.
    fn set_parent(&mut self, child: Uuid, parent: Uuid, joins: bool) {
        if joins {
            self.parents.insert(child, parent);
        } else if self.parents.get(&child) == Some(&parent) {
            self.parents.remove(&child);
        }
    }

    /// Removes a row and its index entries.
    fn take(&mut self, uuid: Uuid) -> Option<Row> {
        let (table, row) = self.rows.remove(&uuid)?;
        // A row that replaces this one may have taken the name already.
        let names = &mut self.names[table as usize];
        if names.get(row.name()) == Some(&uuid) {
            names.remove(row.name());
        }
        if let Some(id) = iface_id(&row)
            && let Some(holders) = self.iface_ids.get_mut(id)
            && holders.remove(&uuid)
            && holders.is_empty()
        {
            self.iface_ids.remove(id);
        }
        self.displaced.remove(&uuid);
        Some(row)
    }

    fn put(&mut self, table: Table, uuid: Uuid, row: Row) {
        self.names[table as usize].insert(row.name().into(), uuid);
        if let (Table::Interface, Some(id)) = (table, iface_id(&row)) {
            self.iface_ids.entry(id.into()).or_default().insert(uuid);
        }
        if let (Some(asked), Some(got @ 1..)) =
            (row.integer(Column::OfportRequest), row.integer(Column::Ofport))
            && asked != got
        {
            self.displaced.insert(uuid);
        }
        self.rows.insert(uuid, (table, row));
    }

    fn get(&self, uuid: Uuid) -> Option<Record<'_>> {
        self.rows.get(&uuid).map(|(table, row)| Record { table: *table, uuid, row })
    }

    fn parent(&self, child: Record<'_>) -> Option<Record<'_>> {
        self.get(*self.parents.get(&child.uuid)?)
    }

    fn plug_of(&self, interface: Uuid) -> Option<Plug<'_>> {
        let interface = self.get(interface)?;
        let port = self.parent(interface)?;
        Some(Plug { interface, port, bridge: self.parent(port)? })
    }

    pub(crate) fn named(&self, table: Table, name: &str) -> Option<Record<'_>> {
        self.get(*self.names[table as usize].get(name)?)
    }

    /// The one `Open_vSwitch` row, which `ovs-vsctl init` makes.
    pub(crate) fn root(&self) -> Option<Record<'_>> {
        self.named(Table::Root, "")
    }

    pub(crate) fn all(&self, table: Table) -> impl Iterator<Item = Record<'_>> {
        self.names[table as usize].values().filter_map(|&uuid| self.get(uuid))
    }

    pub(crate) fn count(&self, table: Table) -> usize {
        self.names[table as usize].len()
    }

    pub(crate) fn children<'a>(
        &'a self,
        parent: Record<'a>,
        column: Column,
    ) -> impl Iterator<Item = Record<'a>> {
        parent.row.references(column).filter_map(|uuid| self.get(uuid))
    }

    /// What uses `name`: the interface of that name, or one of a bond of that name.
    pub(crate) fn plug(&self, name: &str) -> Option<Plug<'_>> {
        let bonded = || self.named(Table::Port, name)?.row.references(Column::Interfaces).next();
        self.plug_of(self.named(Table::Interface, name).map(|row| row.uuid).or_else(bonded)?)
    }

    pub(crate) fn plugs_with_iface_id(&self, id: &str) -> impl Iterator<Item = Plug<'_>> {
        self.iface_ids.get(id).into_iter().flatten().filter_map(|&uuid| self.plug_of(uuid))
    }

    pub(crate) fn displaced(&self) -> impl Iterator<Item = Plug<'_>> {
        self.displaced.iter().filter_map(|&uuid| self.plug_of(uuid))
    }

    /// Interfaces that hold a number which another one has asked for, and did not ask themselves.
    /// The switch renumbers them at its next reconfiguration. Free unless someone is displaced.
    pub(crate) fn squatters(&self) -> Vec<Plug<'_>> {
        let claim = |plug: Plug<'_>, column| (plug.bridge.uuid, plug.interface.integer(column));
        let claims =
            BTreeSet::from_iter(self.displaced().map(|it| claim(it, Column::OfportRequest)));
        if claims.is_empty() {
            return Vec::new();
        }
        let plugs = self.all(Table::Interface).filter_map(|row| self.plug_of(row.uuid));
        let squats = |plug: &Plug<'_>| {
            let held = claim(*plug, Column::Ofport);
            claims.contains(&held) && held != claim(*plug, Column::OfportRequest)
        };
        plugs.filter(squats).collect()
    }

    pub(crate) fn is_orphaned(&self, interface: Uuid) -> bool {
        self.orphaned.contains(&interface)
    }
}

/// The id under which a hypervisor or a CNI plugin has plugged an interface.
pub(crate) fn iface_id(interface: &Row) -> Option<&str> {
    interface.value(Column::ExternalIds, "iface-id")
}
