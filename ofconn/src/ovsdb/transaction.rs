//! Builds one transaction. Names and values travel as JSON strings, so no text needs quoting.

use serde_json::{Value, json};

use super::row::{Atom, Datum, Row, Uuid};
use super::schema::{Column, Table};

/// The operations of one atomic change to the database.
#[derive(Debug, Default)]
pub(crate) struct Transaction(Vec<Value>);

impl Transaction {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The row vanishes again unless the same transaction refers to the returned atom.
    pub(crate) fn insert(&mut self, table: Table, row: &Row) -> Atom {
        let inserted = Atom::Inserted(self.len());
        let name = inserted.to_json()[1].take();
        let row: Value = (row.iter().filter(|(_, datum)| **datum != Datum::Empty))
            .map(|(column, datum)| (column.name(), datum.to_json(column)))
            .collect();
        self.0.push(json!({"op": "insert", "table": table.name(), "uuid-name": name, "row": row}));
        inserted
    }

    pub(crate) fn update(&mut self, table: Table, uuid: Uuid, columns: &Row) {
        let (table, row) = (table.name(), columns.to_json());
        self.0.push(json!({"op": "update", "table": table, "where": only(uuid), "row": row}));
    }

    /// Sets or removes one key of a map, and leaves the other keys to whoever set them.
    pub(crate) fn set_key(
        &mut self,
        table: Table,
        uuid: Uuid,
        (column, key): (Column, &str),
        value: Option<&str>,
    ) {
        let delete = json!([column.name(), "delete", key]);
        let insert = value.map(|value| json!([column.name(), "insert", ["map", [[key, value]]]]));
        self.mutate(table, uuid, std::iter::once(delete).chain(insert).collect());
    }

    /// Removes the `stale` keys of a map and adds the `fresh` pairs, in one pass over the map.
    pub(crate) fn replace_keys(
        &mut self,
        (table, uuid, column): (Table, Uuid, Column),
        stale: &[&String],
        fresh: &[(&String, String)],
    ) {
        let delete = json!([column.name(), "delete", ["set", stale]]);
        self.mutate(table, uuid, json!([delete, [column.name(), "insert", ["map", fresh]]]));
    }

    /// Takes members out of a set and puts others in.
    pub(crate) fn exchange(
        &mut self,
        table: Table,
        uuid: Uuid,
        column: Column,
        (removed, added): (Vec<Atom>, Vec<Atom>),
    ) {
        let mutation =
            |verb, atoms| json!([column.name(), verb, Datum::set(atoms).to_json(column)]);
        self.mutate(table, uuid, json!([mutation("delete", removed), mutation("insert", added)]));
    }

    /// Asks ovs-vswitchd to say, through `cur_cfg`, when it has acted on this transaction.
    pub(crate) fn request_confirmation(&mut self, root: Uuid) {
        self.mutate(Table::Root, root, json!([[Column::NextCfg.name(), "+=", 1]]));
    }

    fn mutate(&mut self, table: Table, uuid: Uuid, mutations: Value) {
        let (table, rows) = (table.name(), only(uuid));
        self.0.push(json!({"op": "mutate", "table": table, "where": rows, "mutations": mutations}));
    }

    pub(super) fn into_operations(self) -> Vec<Value> {
        self.0
    }
}

fn only(uuid: Uuid) -> Value {
    json!([["_uuid", "==", uuid.to_json()]])
}
