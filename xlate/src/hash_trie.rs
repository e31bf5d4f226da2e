//! A persistent map from 64-bit keys, built for lookups.
//!
//! A node is one entry, a short sorted array, or a 32-way branch on the key's next five bits,
//! highest first. Nodes hold their children inline, so a lookup is one load for each level and a scan
//! of at most eight keys. A change copies only the nodes on its path that a clone still shares, and
//! edits the others in place. Keys should be well spread, as hashes are; iteration is in key order
//! whatever the history.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::{array, mem};

use arrayvec::ArrayVec;

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;
const LEAF_CAPACITY: usize = 8;

/// Public only so that a benchmark can set it beside other maps.
#[derive(Clone, Default)]
pub enum HashTrie<V> {
    /// No entry.
    #[default]
    Empty,
    /// One entry, which needs no allocation.
    One(u64, V),
    /// A few entries.
    Leaf(Arc<ArrayVec<(u64, V), LEAF_CAPACITY>>),
    /// The entries, split by the next bits of their keys.
    Branch(Arc<[HashTrie<V>; WIDTH]>),
}

fn slot(key: u64, level: u32) -> usize {
    (key << (level * BITS) >> (u64::BITS - BITS)) as usize
}

impl<V: Clone> HashTrie<V> {
    /// The value at `key`.
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&V> {
        self.get_below(key, 0)
    }

    #[inline(always)]
    fn get_below(&self, key: u64, level: u32) -> Option<&V> {
        let (mut node, mut rest) = (self, key.unbounded_shl(level * BITS));
        while let Self::Branch(children) = node {
            (node, rest) = (&children[slot(rest, 0)], rest << BITS);
        }
        match node {
            Self::One(only, value) => (*only == key).then_some(value),
            Self::Leaf(entries) => {
                entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
            }
            _ => None,
        }
    }

    pub(crate) fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.get(key)?;
        Some(self.get_or_insert(key, || unreachable!("the key is there")))
    }

    /// The value at `key`, which is made first if there is none.
    pub(crate) fn get_or_insert(&mut self, key: u64, make: impl FnOnce() -> V) -> &mut V {
        self.entry(key, 0, make)
    }

    fn entry(&mut self, key: u64, level: u32, make: impl FnOnce() -> V) -> &mut V {
        let is_full = match &*self {
            Self::One(only, _) => *only != key,
            Self::Leaf(entries) => entries.len() == LEAF_CAPACITY && self.get(key).is_none(),
            _ => false,
        };
        if is_full {
            *self = mem::take(self).widened(level);
        }
        match self {
            Self::Empty => {
                *self = Self::One(key, make());
                let Self::One(_, value) = self else { unreachable!("it was just made") };
                value
            }
            Self::One(_, value) => value,
            Self::Leaf(entries) => {
                let entries = Arc::make_mut(entries);
                let index = entries.iter().take_while(|entry| entry.0 < key).count();
                if entries.get(index).is_none_or(|entry| entry.0 != key) {
                    entries.insert(index, (key, make()));
                }
                &mut entries[index].1
            }
            Self::Branch(children) => {
                Arc::make_mut(children)[slot(key, level)].entry(key, level + 1, make)
            }
        }
    }

    /// The same entries, in the next larger kind of node.
    fn widened(self, level: u32) -> Self {
        match self {
            Self::One(key, value) => Self::Leaf(Arc::new(ArrayVec::from_iter([(key, value)]))),
            Self::Leaf(entries) => {
                let mut children: [Self; WIDTH] = array::from_fn(|_| Self::Empty);
                for (key, value) in Arc::unwrap_or_clone(entries) {
                    children[slot(key, level)].put(key, level + 1, value);
                }
                Self::Branch(Arc::new(children))
            }
            widest => widest,
        }
    }

    /// Sets the value at `key`.
    pub fn insert(&mut self, key: u64, value: V) {
        self.put(key, 0, value);
    }

    fn put(&mut self, key: u64, level: u32, value: V) {
        let mut unused = Some(value);
        let place = self.entry(key, level, || unused.take().expect("it is made once"));
        if let Some(value) = unused {
            *place = value;
        }
    }

    pub(crate) fn remove(&mut self, key: u64) -> Option<V> {
        let value = self.get(key)?.clone();
        self.edit(key, |_| false);
        Some(value)
    }

    /// Changes the value at `key`, if there is one, and removes it unless `keeps` says otherwise.
    pub(crate) fn edit(&mut self, key: u64, keeps: impl FnOnce(&mut V) -> bool) {
        self.edit_below(key, 0, keeps);
    }

    fn edit_below(&mut self, key: u64, level: u32, keeps: impl FnOnce(&mut V) -> bool) {
        let emptied = match self {
            Self::Empty => true,
            Self::One(only, value) => *only == key && !keeps(value),
            Self::Leaf(entries) => {
                let entries = Arc::make_mut(entries);
                if let Some(index) = entries.iter().position(|entry| entry.0 == key)
                    && !keeps(&mut entries[index].1)
                {
                    entries.remove(index);
                }
                entries.is_empty()
            }
            Self::Branch(children) => {
                let (children, slot) = (Arc::make_mut(children), slot(key, level));
                children[slot].edit_below(key, level + 1, keeps);
                children[slot].is_empty() && children.iter().all(Self::is_empty)
            }
        };
        if emptied {
            *self = Self::Empty;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// Calls `visit` on each value in key order, until it breaks.
    pub(crate) fn try_for_each<'a>(
        &'a self,
        visit: &mut impl FnMut(&'a V) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self {
            Self::Empty => ControlFlow::Continue(()),
            Self::One(_, value) => visit(value),
            Self::Leaf(entries) => entries.iter().try_for_each(|entry| visit(&entry.1)),
            Self::Branch(children) => {
                children.iter().try_for_each(|child| child.try_for_each(visit))
            }
        }
    }

    /// Calls `visit` with the two values of each key, but for those in nodes that the tries share.
    pub(crate) fn compare(&self, other: &Self, visit: &mut impl FnMut(Option<&V>, Option<&V>)) {
        self.compare_below(other, 0, visit);
    }

    fn compare_below(
        &self,
        other: &Self,
        level: u32,
        visit: &mut impl FnMut(Option<&V>, Option<&V>),
    ) {
        match (self, other) {
            (Self::Empty, Self::Empty) => {}
            (Self::One(one, old), Self::One(two, new)) if one == two => visit(Some(old), Some(new)),
            (Self::Leaf(one), Self::Leaf(two)) if Arc::ptr_eq(one, two) => {}
            (Self::Branch(one), Self::Branch(two)) if Arc::ptr_eq(one, two) => {}
            (Self::Branch(one), Self::Branch(two)) => {
                for (old, new) in one.iter().zip(two.iter()) {
                    old.compare_below(new, level + 1, visit);
                }
            }
            _ => {
                self.for_each_entry(&mut |key, old| visit(Some(old), other.get_below(key, level)));
                other.for_each_entry(&mut |key, new| {
                    if self.get_below(key, level).is_none() {
                        visit(None, Some(new));
                    }
                });
            }
        }
    }

    fn for_each_entry(&self, visit: &mut impl FnMut(u64, &V)) {
        match self {
            Self::Empty => {}
            Self::One(key, value) => visit(*key, value),
            Self::Leaf(entries) => entries.iter().for_each(|(key, value)| visit(*key, value)),
            Self::Branch(children) => children.iter().for_each(|it| it.for_each_entry(visit)),
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        let mut values = Vec::new();
        let _ = self.try_for_each(&mut |value| {
            values.push(value);
            ControlFlow::Continue(())
        });
        values.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::HashTrie;

    #[test]
    fn agrees_with_a_plain_map_and_leaves_clones_alone() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut trie, mut plain) = (HashTrie::Empty, BTreeMap::new());
        let mut versions = Vec::new();
        for step in 0..20_000u32 {
            // Keys that differ only in their lowest bits make the deepest paths.
            let key = rng.random_range(0..300u64) << [0, 30, 55][rng.random_range(0..3)];
            if rng.random_bool(if step < 10_000 { 0.7 } else { 0.1 }) {
                trie.insert(key, step);
                plain.insert(key, step);
            } else {
                assert_eq!(trie.remove(key), plain.remove(&key));
            }
            assert_eq!(trie.get(key), plain.get(&key));
            versions.extend((step % 500 == 0).then(|| (trie.clone(), plain.clone())));
        }
        for pair in versions.windows(2) {
            let mut changed = Vec::new();
            pair[0].0.compare(&pair[1].0, &mut |old, new| {
                changed.extend((old != new).then_some((old.copied(), new.copied())));
            });
            let keys: BTreeSet<_> = pair.iter().flat_map(|(_, plain)| plain.keys()).collect();
            let values = |key| (pair[0].1.get(key).copied(), pair[1].1.get(key).copied());
            let mut expected =
                Vec::from_iter(keys.into_iter().map(values).filter(|it| it.0 != it.1));
            expected.sort_unstable();
            changed.sort_unstable();
            assert_eq!(changed, expected);
        }
        for (trie, plain) in versions {
            assert!(trie.values().eq(plain.values()));
        }
        plain.into_keys().for_each(|key| trie.edit(key, |_| false));
        assert!(trie.is_empty());
    }
}
