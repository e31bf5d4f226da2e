//! From etcd's keys to the values that are in effect, by the rules in [`layout`](super::layout).
//!
//! It keeps only what a large apply has staged, and hands every other value straight on.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use bytes::Bytes;
use flowsnap_engine::fleet::check_placed;
use flowsnap_engine::{ConfigError, Object};

use super::Id;
use super::etcd::Entry;
use super::layout::{BadMarker, Key, Layout, Marker};

/// The new value of an object; `None` if it is gone.
pub(super) type Update = (Id, Option<Bytes>);

pub(super) struct Keyspace {
    layout: Layout,
    pub(super) marker: Result<Marker, BadMarker>,
    pub(super) staged: BTreeMap<Id, Option<Bytes>>,
    /// Keys that are nothing of ours.
    pub(super) strays: BTreeSet<String>,
    updates: Vec<Update>,
    /// Set when a staged value has gone without being moved, and so has uncovered one that was not
    /// kept. Only reading everything again tells what is in effect then.
    pub(super) is_lost: bool,
}

impl Keyspace {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            marker: Ok(Marker::default()),
            staged: BTreeMap::new(),
            strays: BTreeSet::new(),
            updates: Vec::new(),
            is_lost: false,
        }
    }

    pub(super) fn is_staged_in_effect(&self) -> bool {
        self.marker.as_ref().is_ok_and(|marker| marker.staged)
    }

    /// Takes in one key of a listing, in etcd's order, or one event of a watch.
    pub(super) fn take(&mut self, Entry { key, value, .. }: Entry) {
        let in_effect = self.is_staged_in_effect();
        match (self.layout.parse(&key), value) {
            (Key::Marker, value) => {
                self.marker = value.map_or(Ok(Marker::default()), |bytes| Marker::read(&bytes));
                match (in_effect, self.is_staged_in_effect()) {
                    (false, true) => self.updates.extend(self.staged.clone()),
                    (true, false) => self.is_lost |= !self.staged.is_empty(),
                    _ => {}
                }
            }
            (Key::Staged(id), Some(value)) => {
                let value = Some(value).filter(|value| !value.is_empty());
                self.updates.extend(in_effect.then(|| (id.clone(), value.clone())));
                self.staged.insert(id, value);
            }
            (Key::Staged(id), None) => {
                self.is_lost |= self.staged.remove(&id).is_some() && in_effect;
            }
            (Key::Object(id), value) => match self.staged.get(&id).filter(|_| in_effect) {
                // The value is the same, but only now does it have a revision of its own.
                Some(staged) if *staged == value => {
                    self.staged.remove(&id);
                    self.updates.push((id, value));
                }
                Some(_) => {}
                None => self.updates.push((id, value)),
            },
            (Key::Unknown, Some(_)) => drop(self.strays.insert(key)),
            (Key::Unknown, None) => drop(self.strays.remove(&key)),
        }
    }

    /// What has changed since the last call, oldest first.
    pub(super) fn updates(&mut self) -> Vec<Update> {
        mem::take(&mut self.updates)
    }
}

/// Reads the value of an object's key.
pub(super) fn parse((kind, name): &Id, value: &[u8]) -> Result<Object, ConfigError> {
    let text =
        str::from_utf8(value).map_err(|_| ConfigError::at(*kind, name, "it is not UTF-8"))?;
    let object = Object::from_json(*kind, name, text)?;
    check_placed(name, &object).map(|()| object)
}
