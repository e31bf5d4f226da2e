//! Going through one [tree](super::tree), or through two side by side.

use std::collections::VecDeque;
use std::ops::Bound;
use std::{mem, ptr};

use super::Change;
use super::tree::{Node, search};

/// Some neighbours that are yet to be visited. Never empty.
enum Run<'a, K, V> {
    Entries(&'a [(K, V)]),
    Nodes(&'a [Node<K, V>]),
}

/// The entries of a tree, by rising key. It opens a node only when it gets there.
pub(super) struct Walk<'a, K, V> {
    /// What is left of the first leaf. A tree of one leaf needs nothing else, and no allocation.
    first: &'a [(K, V)],
    rest: VecDeque<Run<'a, K, V>>,
}

impl<'a, K: Ord, V> Walk<'a, K, V> {
    pub(super) fn all(root: Option<&'a Node<K, V>>) -> Self {
        let mut walk = Self { first: &[], rest: VecDeque::new() };
        root.into_iter().for_each(|root| walk.open(root));
        walk
    }

    pub(super) fn range(root: Option<&'a Node<K, V>>, start: Bound<&K>, end: Bound<&K>) -> Self {
        let mut walk = Self::all(None);
        root.into_iter().for_each(|root| walk.append(root, start, end));
        walk
    }

    /// Adds what `node` has between the bounds.
    fn append(&mut self, node: &'a Node<K, V>, start: Bound<&K>, end: Bound<&K>) {
        match node {
            Node::Leaf(entries) => {
                let before = |key| search(entries, key).unwrap_or_else(|place| place);
                let after = |key| search(entries, key).map_or_else(|place| place, |at| at + 1);
                let from = match start {
                    Bound::Included(key) => before(key),
                    Bound::Excluded(key) => after(key),
                    Bound::Unbounded => 0,
                };
                let to = match end {
                    Bound::Included(key) => after(key),
                    Bound::Excluded(key) => before(key),
                    Bound::Unbounded => entries.len(),
                };
                match entries.get(from..to).unwrap_or_default() {
                    [] => {}
                    some if self.first.is_empty() && self.rest.is_empty() => self.first = some,
                    some => self.rest.push_back(Run::Entries(some)),
                }
            }
            Node::Branch(branch) => {
                let place = |bound: Bound<&K>| match bound {
                    Bound::Included(key) | Bound::Excluded(key) => Some(branch.place(key)),
                    Bound::Unbounded => None,
                };
                let (children, from, to) = (&branch.children, place(start), place(end));
                if let Some(from) = from {
                    if let Some(to) = to.filter(|to| *to <= from) {
                        return self.append(&children[to], start, end);
                    }
                    self.append(&children[from], start, Bound::Unbounded);
                }
                let whole = &children[from.map_or(0, |it| it + 1)..to.unwrap_or(children.len())];
                self.rest.extend((!whole.is_empty()).then_some(Run::Nodes(whole)));
                if let Some(to) = to {
                    self.append(&children[to], Bound::Unbounded, end);
                }
            }
        }
    }

    /// Puts the contents of `node` in front. Nothing may be left of the first leaf.
    fn open(&mut self, node: &'a Node<K, V>) {
        match node {
            Node::Leaf(entries) => self.first = entries,
            Node::Branch(branch) => {
                self.rest.reserve(4);
                self.rest.push_front(Run::Nodes(&branch.children));
            }
        }
    }

    /// The closed nodes that come after the first leaf.
    fn next_nodes(&self) -> &'a [Node<K, V>] {
        match self.rest.front() {
            Some(Run::Nodes(nodes)) => nodes,
            _ => &[],
        }
    }

    /// Passes over so many of the [`next_nodes`](Self::next_nodes).
    fn skip_nodes(&mut self, count: usize) {
        match &self.next_nodes()[count..] {
            [] => drop(self.rest.pop_front()),
            others => self.rest[0] = Run::Nodes(others),
        }
    }

    /// Goes one level down towards the next entry, unless it is there or there is none. Returns
    /// whether it did.
    fn descend(&mut self) -> bool {
        match self.rest.front().filter(|_| self.first.is_empty()) {
            None => return false,
            Some(&Run::Entries(entries)) => {
                self.rest.pop_front();
                self.first = entries;
            }
            Some(&Run::Nodes(nodes)) => {
                self.skip_nodes(1);
                self.open(&nodes[0]);
            }
        }
        true
    }
}

impl<'a, K: Ord, V> Iterator for Walk<'a, K, V> {
    type Item = (&'a K, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.first.is_empty() && self.descend() {}
        self.first.split_off_first().map(|(key, value)| (key, value))
    }
}

impl<K: Ord, V> DoubleEndedIterator for Walk<'_, K, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let entry = loop {
            match self.rest.pop_back() {
                None => break self.first.split_off_last(),
                Some(Run::Entries(mut entries)) => {
                    let last = entries.split_off_last();
                    self.rest.extend((!entries.is_empty()).then_some(Run::Entries(entries)));
                    break last;
                }
                Some(Run::Nodes(nodes)) => {
                    let (last, others) = nodes.split_last()?;
                    self.rest.extend((!others.is_empty()).then_some(Run::Nodes(others)));
                    self.rest.push_back(match last {
                        Node::Leaf(entries) => Run::Entries(entries),
                        Node::Branch(branch) => Run::Nodes(&branch.children),
                    });
                }
            }
        };
        entry.map(|(key, value)| (key, value))
    }
}

/// The keys on which two trees differ. It reads only the nodes that they do not share, and at most
/// one more path for each of those.
pub(super) struct Diff<'a, K, V> {
    pub(super) old: Walk<'a, K, V>,
    pub(super) new: Walk<'a, K, V>,
}

impl<K: Ord, V> Diff<'_, K, V> {
    /// Skips what is shared, until each side is at an entry or at its end.
    fn settle(&mut self) {
        let Self { old, new } = self;
        loop {
            if ptr::eq(old.first, new.first) {
                _ = (mem::take(&mut old.first), mem::take(&mut new.first));
            }
            if old.first.is_empty() && new.first.is_empty() {
                let pairs = old.next_nodes().iter().zip(new.next_nodes());
                if let shared @ 1.. = pairs.take_while(|(old, new)| old.ptr_eq(new)).count() {
                    old.skip_nodes(shared);
                    new.skip_nodes(shared);
                    continue;
                }
            }
            if !(old.descend() | new.descend()) {
                return;
            }
        }
    }
}

impl<'a, K: Ord, V: PartialEq> Iterator for Diff<'a, K, V> {
    type Item = Change<'a, K, V>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if self.old.first.is_empty() || self.new.first.is_empty() {
                self.settle();
            }
            let (old, new) = (&mut self.old.first, &mut self.new.first);
            let order = match (old.first(), new.first()) {
                (Some((old, _)), Some((new, _))) => old.cmp(new),
                (old, new) => old.is_none().cmp(&new.is_none()),
            };
            let old = if order.is_le() { old.split_off_first() } else { None };
            let new = if order.is_ge() { new.split_off_first() } else { None };
            let key = &old.or(new)?.0;
            let (old, new) = (old.map(|it| &it.1), new.map(|it| &it.1));
            if old != new {
                return Some(Change { key, old, new });
            }
        }
    }
}
