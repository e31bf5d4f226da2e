//! How flowsnap marks its rows in the database, and brings one row to what is wanted.
//!
//! Two `external_ids` hold all that a later run needs. `flowsnap` is `FORMAT:ROLE`, and
//! `flowsnap-keys` lists the settings that are ours on a row where others may have theirs, so that
//! one which leaves the configuration can be removed. A bridge also has `flowsnap-host`, if it was set
//! up for a named host. Switches store these: keep reading format 1.

use std::collections::BTreeSet;

use flowsnap_engine::{
    Bridge, BridgeMode, Device, MirrorDirection, Name, OwnPort, Settings, VlanMode,
};

use crate::Error;
use crate::ovsdb::{Atom, Column, Datum, Record, Row, Table, Transaction};

const MARK: &str = "flowsnap";
const KEYS: &str = "flowsnap-keys";
const HOST: &str = "flowsnap-host";
const FORMAT: &str = "1";

/// What a row is to flowsnap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// We made it, and delete it when it is no longer wanted.
    Made,
    /// Someone else's bridge, whose flows are ours.
    Adopted,
    /// Someone else's port or interface, on which we have settings.
    Borrowed,
}

impl Role {
    fn word(self) -> &'static str {
        match self {
            Self::Made => "made",
            Self::Adopted => "adopted",
            Self::Borrowed => "borrowed",
        }
    }

    /// The role that a row is marked with. Any other word is another tool's, such as a capture's.
    pub(super) fn of(row: &Row) -> Result<Option<Self>, Error> {
        let Some(mark) = row.value(Column::ExternalIds, MARK) else { return Ok(None) };
        let Some((FORMAT, word)) = mark.split_once(':') else {
            return Err(Error::NewerMark { name: row.name().into(), mark: mark.into() });
        };
        Ok([Self::Made, Self::Adopted, Self::Borrowed].into_iter().find(|role| role.word() == word))
    }

    pub(super) fn is_on(self, row: &Row) -> bool {
        Self::of(row) == Ok(Some(self))
    }
}

/// The `external_ids` of a capture's rows, which the reconciler takes for a stranger's.
pub(super) fn capture_mark() -> Datum {
    Datum::map([(MARK.into(), format!("{FORMAT}:capture"))])
}

pub(super) fn is_capture(row: &Row) -> bool {
    row.value(Column::ExternalIds, MARK).and_then(|mark| mark.split_once(':'))
        == Some((FORMAT, "capture"))
}

/// The host that a bridge was set up for.
pub(super) fn host_of(bridge: &Row) -> Option<&str> {
    bridge.value(Column::ExternalIds, HOST)
}

fn vlan_columns(mode: Option<VlanMode>, tag: Option<u16>, trunks: &[u16]) -> [(Column, Datum); 3] {
    let mode = mode.filter(|mode| *mode != VlanMode::Auto).map(|mode| mode.to_string());
    [
        (Column::Tag, Datum::integer(tag)),
        (Column::Trunks, Datum::set(trunks.iter().map(|&vlan| Atom::Integer(vlan.into())))),
        (Column::VlanMode, Datum::text(&mode.unwrap_or_default())),
    ]
}

/// Whether a row has settings that are ours, beside those that always are.
pub(super) fn has_our_keys(row: &Row) -> bool {
    row.value(Column::ExternalIds, KEYS).is_some()
}

/// What the configuration says about one row.
#[derive(Debug, Default)]
pub(super) struct Wanted<'a> {
    /// `None` removes the mark, and our settings with it.
    role: Option<Role>,
    /// Whole columns. An empty one is cleared on a row that we made, and else left to its owner.
    columns: Vec<(Column, Datum)>,
    /// Columns that are ours only while they are wanted, on any row. None is empty.
    given: Vec<(Column, Datum)>,
    /// Keys of maps, whose other keys are left alone.
    maps: Vec<(Column, &'a Settings)>,
    host: Option<&'a Name>,
}

impl<'a> Wanted<'a> {
    pub(super) fn bridge(bridge: &'a Bridge, role: Role) -> Self {
        // Without its flows a secure bridge forwards nothing. A learning one may be the host's own
        // way out, so it must work after a restart of the switch, whether or not flowsnap runs.
        let is_ordinary = bridge.mode() == BridgeMode::Learning;
        let fail_mode = if is_ordinary { Datum::Empty } else { Datum::text("secure") };
        let mut columns = vec![(Column::FailMode, fail_mode)];
        columns.extend(bridge.datapath().map(|kind| (Column::DatapathType, Datum::text(kind))));
        let maps = Vec::from_iter(bridge.other_config().map(|map| (Column::OtherConfig, map)));
        Self { role: Some(role), columns, maps, ..Self::default() }
    }

    pub(super) fn for_host(self, host: Option<&'a Name>) -> Self {
        Self { host, ..self }
    }

    /// The port or the interface that gives a bridge its `LOCAL` port. Only the settings that `own`
    /// gives are ours, since hosts often keep theirs there.
    pub(super) fn local(table: Table, own: &OwnPort, role: Role) -> Self {
        let mut given = match table {
            Table::Port => vlan_columns(own.vlan_mode(), own.tag(), own.trunks()).to_vec(),
            _ => vec![(Column::MtuRequest, Datum::integer(own.mtu()))],
        };
        given.retain(|(_, datum)| *datum != Datum::Empty);
        let is_typed = table == Table::Interface && role == Role::Made;
        let columns = Vec::from_iter(is_typed.then(|| (Column::Type, Datum::text("internal"))));
        Self { role: Some(role), columns, given, ..Self::default() }.unmarked_if_idle()
    }

    pub(super) fn port(device: &Device, role: Role) -> Self {
        let [tag, trunks, mode] = vlan_columns(device.vlan_mode, device.tag, &device.trunks);
        // Release 0.1.0 had no key for the mode, so one that was set by hand stays.
        let given = Vec::from_iter(Some(mode).filter(|(_, datum)| *datum != Datum::Empty));
        Self { role: Some(role), columns: vec![tag, trunks], given, ..Self::default() }
            .unmarked_if_idle()
    }

    pub(super) fn interface(device: &'a Device, role: Role) -> Self {
        let mac = device.mac.map_or(Datum::Empty, |mac| Datum::text(&mac.to_string()));
        let columns = vec![
            (Column::Type, Datum::text(&device.device_type)),
            (Column::OfportRequest, Datum::integer(device.ofport_request)),
            (Column::MtuRequest, Datum::integer(device.mtu)),
            (Column::Mac, mac),
        ];
        let maps = vec![(Column::Options, &device.options), (Column::Bfd, &device.bfd)];
        let wanted = Self { role: Some(role), columns, maps, ..Self::default() };
        // The mark is what lets a later run use someone else's interface by name.
        if device.interface().is_some() { wanted } else { wanted.unmarked_if_idle() }
    }

    /// A mirror of the `watched` Port rows.
    pub(super) fn mirror(watched: Vec<Atom>, direction: MirrorDirection, output: Atom) -> Self {
        let selected = |copies: bool| Datum::set(watched.iter().filter(|_| copies).cloned());
        let columns = vec![
            (Column::SelectSrcPort, selected(direction.copies_from())),
            (Column::SelectDstPort, selected(direction.copies_to())),
            (Column::OutputPort, Datum::One(output)),
        ];
        Self { role: Some(Role::Made), columns, ..Self::default() }
    }

    /// Binding to someone else's port writes nothing, unless there is something to set.
    fn unmarked_if_idle(self) -> Self {
        let idle = self.role == Some(Role::Borrowed) && self.keys().is_empty();
        if idle { Self::default() } else { self }
    }

    /// Our settings, each as `COLUMN` or `COLUMN:KEY`.
    fn keys(&self) -> BTreeSet<String> {
        let in_maps = self.maps.iter().flat_map(|(column, map)| {
            map.keys().map(move |key| format!("{}:{key}", column.name()))
        });
        let borrowed = self.role == Some(Role::Borrowed);
        let set = self.columns.iter().filter(|(_, datum)| borrowed && *datum != Datum::Empty);
        in_maps.chain(set.chain(&self.given).map(|(column, _)| column.name().into())).collect()
    }

    fn marks(&self, keys: &BTreeSet<String>) -> [(&'static str, Option<String>); 3] {
        let list = (!keys.is_empty()).then(|| serde_json::json!(keys).to_string());
        let role = self.role.map(|role| format!("{FORMAT}:{}", role.word()));
        [(MARK, role), (KEYS, list), (HOST, self.host.map(Name::to_string))]
    }

    /// The database cannot store the character NUL, and hangs up on whoever sends it.
    pub(super) fn is_storable(&self) -> bool {
        let in_maps = self.maps.iter().flat_map(|(_, map)| map.keys().chain(map.values()));
        let in_columns = self.columns.iter().filter_map(|(_, datum)| match datum {
            Datum::One(Atom::Text(text)) => Some(text),
            _ => None,
        });
        !in_maps.chain(in_columns).any(|text| text.contains('\0'))
    }

    /// A new row called `name`.
    pub(super) fn into_row(self, name: &str) -> Row {
        let marks = self.marks(&self.keys()).into_iter();
        let marks = Datum::map(marks.filter_map(|(key, value)| Some((key.into(), value?))));
        let maps = self.maps.into_iter().map(|(column, map)| (column, Datum::map(map.clone())));
        let row = Row::default().with(Column::Name, Datum::text(name));
        let columns = self
            .columns
            .into_iter()
            .chain(self.given)
            .chain(maps)
            .chain([(Column::ExternalIds, marks)]);
        columns.fold(row, |row, (column, datum)| row.with(column, datum))
    }

    /// Adds to `transaction` whatever `record` lacks, which is mostly nothing.
    pub(super) fn amend(&self, record: Record<'_>, transaction: &mut Transaction) {
        let mut set_key = |column, key: &str, value: Option<&str>| {
            if record.value(column, key) != value {
                transaction.set_key(record.table, record.uuid, (column, key), value);
            }
        };
        let keys = self.keys();
        let listed = record.value(Column::ExternalIds, KEYS).map(serde_json::from_str);
        let listed: BTreeSet<String> = listed.and_then(Result::ok).unwrap_or_default();
        let mut columns = Row::default();
        for dropped in listed.difference(&keys) {
            let (column, key) =
                dropped.split_once(':').map_or((&**dropped, None), |(c, k)| (c, Some(k)));
            match (Column::named(column).filter(|c| record.table.columns().contains(c)), key) {
                (Some(column), Some(key)) => set_key(column, key, None),
                (Some(column), None) => columns = columns.with(column, Datum::Empty),
                (None, _) => {}
            }
        }
        for (column, map) in &self.maps {
            map.iter().for_each(|(key, value)| set_key(*column, key, Some(value)));
        }
        for (key, value) in self.marks(&keys) {
            set_key(Column::ExternalIds, key, value.as_deref());
        }
        for (column, datum) in self.columns.iter().chain(&self.given) {
            let ours = *datum != Datum::Empty || self.role != Some(Role::Borrowed);
            let means_empty = *column == Column::FailMode && record.text(*column) == "standalone";
            let found = if means_empty { &Datum::Empty } else { record.get(*column) };
            if ours && found != datum {
                columns = columns.with(*column, datum.clone());
            }
        }
        if columns != Row::default() {
            transaction.update(record.table, record.uuid, &columns);
        }
    }
}
