//! The tables of the state file.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | `header` | `format`, `version`, `mandate` | a number |
//! | `objects` | kind, name | the object's JSON; an address set's has only its labels |
//! | `addresses` | set, prefix | nothing |
//!
//! Each address has its own row, so that one more costs one row, however large its set.
//!
//! `format` is the lowest that holds the objects, so it falls again when the newer keys go. Without
//! it an older flowsnap would call a newer key damage, and advise moving the file away.

use std::collections::BTreeMap;

use flowsnap_engine::{
    AddressSet, Config, Kind, NEWEST_FORMAT, Object, ObjectChange, Prefix, Set, SetChange, Version,
    format_of_config, stored_json,
};
use redb::{Database, ReadTransaction, ReadableTable, TableDefinition};

const FORMAT: u64 = NEWEST_FORMAT as u64;

const HEADER: TableDefinition<&str, u64> = TableDefinition::new("header");
const OBJECTS: TableDefinition<(&str, &str), &str> = TableDefinition::new("objects");
const ADDRESSES: TableDefinition<(&str, &str), ()> = TableDefinition::new("addresses");

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub(super) version: Version,
    pub(super) mandate: bool,
}

/// What is wrong with a state file, as the rest of a sentence about it.
#[derive(Debug)]
pub(super) enum Unreadable {
    Newer(u64),
    Damaged(String),
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Newer(format) => write!(f, "has format {format}, from a newer flowsnap"),
            Self::Damaged(cause) => write!(f, "is damaged: {cause}"),
        }
    }
}

impl<E: std::error::Error> From<E> for Unreadable {
    fn from(error: E) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub(super) fn read(file: &ReadTransaction) -> Result<(Header, Config), Unreadable> {
    let header = read_header(file)?;
    let mut addresses = BTreeMap::<String, Vec<Prefix>>::new();
    for row in file.open_table(ADDRESSES)?.iter()? {
        let (key, _) = row?;
        let (set, prefix) = key.value();
        addresses.entry(set.to_owned()).or_default().push(prefix.parse()?);
    }
    let mut config = Config::new();
    for row in file.open_table(OBJECTS)?.iter()? {
        let (key, json) = row?;
        let (kind, name) = key.value();
        let Some(kind) = Kind::from_key(kind) else {
            return Err(Unreadable::Damaged(format!("`{kind}` is no kind of object")));
        };
        let object = match Object::from_json(kind, name, json.value())? {
            Object::AddressSet(set) => {
                let addresses = addresses.remove(name).unwrap_or_default();
                AddressSet::clone(&set).with_addresses(addresses).into()
            }
            object => object,
        };
        config.put(name, object);
    }
    Ok((header, config))
}

fn read_header(file: &ReadTransaction) -> Result<Header, Unreadable> {
    let table = file.open_table(HEADER)?;
    let number = |key| match table.get(key)? {
        Some(number) => Ok(number.value()),
        None => Err(Unreadable::Damaged(format!("it has no `{key}`"))),
    };
    match number("format")? {
        1..=FORMAT => Ok(Header {
            version: Version::new(number("version")?),
            mandate: number("mandate")? != 0,
        }),
        other => Err(Unreadable::Newer(other)),
    }
}

/// Turns a file that holds `before` into one that holds `after`, durably.
pub(super) fn write(
    database: &Database,
    Header { version, mandate }: Header,
    before: &Config,
    after: &Config,
) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut header = transaction.open_table(HEADER)?;
    let mut objects = transaction.open_table(OBJECTS)?;
    let mut addresses = transaction.open_table(ADDRESSES)?;
    for (key, number) in [
        ("format", format_of_config(after).into()),
        ("version", version.get()),
        ("mandate", mandate.into()),
    ] {
        header.insert(key, number)?;
    }
    let none = Set::new();
    for ObjectChange { kind, name, old, new, .. } in before.diff(after) {
        let key = (kind.key(), name.as_str());
        match &new {
            Some(Object::AddressSet(set))
                if old.as_ref().is_some_and(|old| old.labels() == set.labels()) => {}
            Some(Object::AddressSet(set)) => {
                let bare = Object::from(AddressSet::new()).with_labels(set.labels().clone());
                objects.insert(key, &*bare.to_json(&name))?;
            }
            Some(object) => drop(objects.insert(key, &*stored_json(object, &name))?),
            None => drop(objects.remove(key)?),
        }
        let [old, new] = [&old, &new].map(|object| match object {
            Some(Object::AddressSet(set)) => set.addresses(),
            _ => &none,
        });
        for change in old.diff(new) {
            match change {
                SetChange::Added(prefix) => addresses.insert((&*name, &*prefix.to_string()), ())?,
                SetChange::Removed(prefix) => addresses.remove((&*name, &*prefix.to_string()))?,
            };
        }
    }
    drop((header, objects, addresses));
    Ok(transaction.commit()?)
}
