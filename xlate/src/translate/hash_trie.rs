//! A persistent map from 64-bit keys, built for lookups.
//!
//! A node is a short sorted array, or a 32-way branch on the key's next five bits, highest first.
//! Nodes hold their children's pointers inline, so a lookup is one load for each level and a scan
//! of at most eight keys. A change copies only the nodes on its path that a clone still shares.
//! Keys should be well spread, as hashes are; iteration is in key order whatever the history.

use std::ops::ControlFlow;
use std::sync::Arc;

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;
const LEAF_CAPACITY: usize = 8;

/// Public only so that a benchmark can set it beside other maps.
#[doc(hidden)]
#[derive(Clone, Default)]
pub enum HashTrie<V> {
    #[default]
    Empty,
    Leaf(Arc<[(u64, V)]>),
    Branch(Arc<[HashTrie<V>; WIDTH]>),
}

fn slot(key: u64, level: u32) -> usize {
    (key << (level * BITS) >> (u64::BITS - BITS)) as usize
}

impl<V: Clone> HashTrie<V> {
    /// The value at `key`.
    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        let (mut node, mut rest) = (self, key);
        loop {
            match node {
                Self::Leaf(entries) => {
                    return entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1);
                }
                Self::Branch(children) => (node, rest) = (&children[slot(rest, 0)], rest << BITS),
                Self::Empty => return None,
            }
        }
    }

    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        let Self::Leaf(entries) = self.leaf_mut(key).0 else { return None };
        let index = entries.iter().position(|entry| entry.0 == key)?;
        Some(&mut Arc::make_mut(entries)[index].1)
    }

    /// The value at `key`, which is made first if there is none.
    pub(super) fn get_or_insert(&mut self, key: u64, make: impl FnOnce() -> V) -> &mut V {
        let (node, level) = self.leaf_mut(key);
        let entries = node.entries();
        if let Err(index) = entries.binary_search_by_key(&key, |entry| entry.0) {
            let (before, after) = entries.split_at(index);
            let grown = before.iter().cloned().chain([(key, make())]).chain(after.iter().cloned());
            *node = Self::from_sorted(grown.collect(), level);
        }
        node.value_mut(key, level)
    }

    /// Sets the value at `key`.
    pub fn insert(&mut self, key: u64, value: V) {
        *self.get_or_insert(key, || value.clone()) = value.clone();
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<V> {
        let value = self.get(key)?.clone();
        self.remove_at(key, 0);
        Some(value)
    }

    fn remove_at(&mut self, key: u64, level: u32) {
        let emptied = match self {
            Self::Branch(children) => {
                Arc::make_mut(children)[slot(key, level)].remove_at(key, level + 1);
                children.iter().all(|child| matches!(child, Self::Empty))
            }
            Self::Leaf(entries) => {
                *entries = entries.iter().filter(|entry| entry.0 != key).cloned().collect();
                entries.is_empty()
            }
            Self::Empty => true,
        };
        if emptied {
            *self = Self::Empty;
        }
    }

    /// Calls `visit` on each value in key order, until it breaks.
    pub(super) fn try_for_each<'a>(
        &'a self,
        visit: &mut impl FnMut(&'a V) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self {
            Self::Branch(children) => {
                children.iter().try_for_each(|child| child.try_for_each(visit))
            }
            _ => self.entries().iter().try_for_each(|entry| visit(&entry.1)),
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        let mut values = Vec::new();
        let _ = self.try_for_each(&mut |value| {
            values.push(value);
            ControlFlow::Continue(())
        });
        values.into_iter()
    }

    fn entries(&self) -> &[(u64, V)] {
        if let Self::Leaf(entries) = self { entries } else { &[] }
    }

    /// The node, never a branch, where `key` belongs, and its level.
    fn leaf_mut(&mut self, key: u64) -> (&mut Self, u32) {
        let (mut node, mut level) = (self, 0);
        while let Self::Branch(children) = node {
            node = &mut Arc::make_mut(children)[slot(key, level)];
            level += 1;
        }
        (node, level)
    }

    fn value_mut(&mut self, key: u64, level: u32) -> &mut V {
        match self {
            Self::Branch(children) => {
                Arc::make_mut(children)[slot(key, level)].value_mut(key, level + 1)
            }
            Self::Leaf(entries) => {
                let index = entries.partition_point(|entry| entry.0 < key);
                &mut Arc::make_mut(entries)[index].1
            }
            Self::Empty => unreachable!("the key was just inserted"),
        }
    }

    fn from_sorted(entries: Arc<[(u64, V)]>, level: u32) -> Self {
        if entries.len() <= LEAF_CAPACITY {
            return Self::Leaf(entries);
        }
        let mut children = std::array::from_fn(|_| Self::Empty);
        for run in entries.chunk_by(|a, b| slot(a.0, level) == slot(b.0, level)) {
            children[slot(run[0].0, level)] = Self::from_sorted(run.into(), level + 1);
        }
        Self::Branch(Arc::new(children))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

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
        for (trie, plain) in versions {
            assert!(trie.values().eq(plain.values()));
        }
    }
}
