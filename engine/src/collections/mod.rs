//! Ordered persistent collections.
//!
//! A clone costs O(1) and shares every node. An edit copies only the shared nodes on its path, so
//! many edits between two clones copy each node once. `diff` skips what two relatives still share,
//! which is what lets each stage pay for a change and not for what exists. Only clones share:
//! a collection rebuilt from equal items is compared item by item.

mod tree;
mod walk;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::{fmt, mem};

use tree::{Node, search};
use walk::{Diff, Walk};

/// Keys and values that go to a map column of OVSDB as they are.
pub type Settings = BTreeMap<String, String>;

/// Adds `item` to a sorted list, unless it is there.
pub(crate) fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(position) = list.binary_search(&item) {
        list.insert(position, item);
    }
}

/// An ordered map whose clones share structure.
pub struct Map<K, V> {
    root: Option<Node<K, V>>,
    len: usize,
}

/// One key on which two maps differ.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change<'a, K, V> {
    /// The key.
    pub key: &'a K,
    /// Its value in the older map.
    pub old: Option<&'a V>,
    /// Its value in the newer map.
    pub new: Option<&'a V>,
}

impl<K: Ord + Clone, V: Clone> Map<K, V> {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value of `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.root.as_ref()?.get(key)
    }

    /// Whether `key` has a value.
    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    /// The entries, by rising key.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        Walk::all(self.root.as_ref())
    }

    /// The keys, rising.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    /// The values, by rising key.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// The entries whose keys lie in `range`.
    pub fn range<R: RangeBounds<K>>(&self, range: R) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        Walk::range(self.root.as_ref(), range.start_bound(), range.end_bound())
    }

    /// Sets the value of `key`, and returns the one it had.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let entries = Node::leaf_for(&mut self.root, &key);
        match search(entries, &key) {
            Ok(index) => Some(mem::replace(&mut entries[index], (key, value)).1),
            Err(index) => {
                entries.insert(index, (key, value));
                self.len += 1;
                None
            }
        }
    }

    /// Removes `key`, and returns the value it had.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        Node::remove(&mut self.root, key).inspect(|_| self.len -= 1)
    }

    /// Inserts or removes, and returns the value that `key` had.
    pub fn set(&mut self, key: &K, value: Option<V>) -> Option<V> {
        match value {
            Some(value) => self.insert(key.clone(), value),
            None => self.remove(key),
        }
    }

    /// The value of `key`, to change in place.
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.root.as_mut()?.get_mut(key)
    }

    /// The value of `key`, to change in place; the default is inserted if it had none.
    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        let entries = Node::leaf_for(&mut self.root, &key);
        let index = search(entries, &key).unwrap_or_else(|index| {
            entries.insert(index, (key, V::default()));
            self.len += 1;
            index
        });
        &mut entries[index].1
    }

    /// Whether one map is an unedited clone of the other, in O(1).
    pub fn ptr_eq(&self, other: &Self) -> bool {
        match (&self.root, &other.root) {
            (Some(one), Some(other)) => one.ptr_eq(other),
            (one, other) => one.is_none() && other.is_none(),
        }
    }

    /// The keys on which `newer` differs from this map, rising.
    pub fn diff<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = Change<'a, K, V>>
    where
        V: PartialEq,
    {
        let differs = !self.ptr_eq(newer);
        let walk = |map: &'a Self| Walk::all(map.root.as_ref().filter(|_| differs));
        Diff { old: walk(self), new: walk(newer) }
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { root: None, len: 0 }
    }
}

impl<K, V> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), len: self.len }
    }
}

impl<K: Ord + Clone, V: Clone + PartialEq> PartialEq for Map<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.diff(other).next().is_none()
    }
}

impl<K: Ord + Clone, V: Clone + Eq> Eq for Map<K, V> {}

impl<K: Ord + fmt::Debug, V: fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(Walk::all(self.root.as_ref())).finish()
    }
}

impl<K: Ord + Clone, V: Clone> FromIterator<(K, V)> for Map<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        entries.into_iter().for_each(|(key, value)| _ = map.insert(key, value));
        map
    }
}

/// An ordered set whose clones share structure.
pub struct Set<K>(Map<K, ()>);

/// One item on which two sets differ.
#[derive(Debug, PartialEq, Eq)]
pub enum SetChange<'a, K> {
    /// Only the newer set has it.
    Added(&'a K),
    /// Only the older set has it.
    Removed(&'a K),
}

impl<K: Ord + Clone> Set<K> {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `item` is in the set.
    pub fn contains<Q: Ord + ?Sized>(&self, item: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.contains_key(item)
    }

    /// The items, rising.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &K> {
        self.0.keys()
    }

    /// The items that lie in `range`.
    pub fn range<R: RangeBounds<K>>(&self, range: R) -> impl DoubleEndedIterator<Item = &K> {
        self.0.range(range).map(|(item, ())| item)
    }

    /// Adds `item`, and says whether it is new.
    pub fn insert(&mut self, item: K) -> bool {
        self.0.insert(item, ()).is_none()
    }

    /// Removes `item`, and says whether it was there.
    pub fn remove<Q: Ord + ?Sized>(&mut self, item: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.remove(item).is_some()
    }

    /// Whether one set is an unedited clone of the other, in O(1).
    pub fn ptr_eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    /// The items on which `newer` differs from this set, rising.
    pub fn diff<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = SetChange<'a, K>> {
        self.0.diff(&newer.0).map(|change| match change.new {
            Some(()) => SetChange::Added(change.key),
            None => SetChange::Removed(change.key),
        })
    }

    /// A set equal to `target` that shares all it can with this one.
    pub(crate) fn edited_into(&self, target: &Self) -> Self {
        let mut edited = self.clone();
        for change in self.diff(target) {
            match change {
                SetChange::Added(item) => edited.insert(item.clone()),
                SetChange::Removed(item) => edited.remove(item),
            };
        }
        edited
    }
}

impl<K> Default for Set<K> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K> Clone for Set<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Ord + Clone> PartialEq for Set<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K: Ord + Clone> Eq for Set<K> {}

impl<K: Ord + fmt::Debug> fmt::Debug for Set<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(Walk::all(self.0.root.as_ref()).map(|(item, ())| item)).finish()
    }
}

impl<K: Ord + Clone> FromIterator<K> for Set<K> {
    fn from_iter<I: IntoIterator<Item = K>>(items: I) -> Self {
        Self(items.into_iter().map(|item| (item, ())).collect())
    }
}
