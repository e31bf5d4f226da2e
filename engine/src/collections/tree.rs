//! The persistent B+ tree behind [`Map`](super::Map).
//!
//! A lone change costs the copy of one path, and then a diff in each stage. imbl's tree spent most
//! of a change on those two, so this one is built for them. Leaves are narrow, since a copy clones
//! every entry. A branch keeps its keys apart from its children, so its copy clones no key. And
//! [`walk`](super::walk) skips a shared node without reading it.
//!
//! Invariants: no node is empty, and all leaves are equally deep. Neighbours are joined when one
//! runs low and both fit in one node.

use std::borrow::Borrow;

use arrayvec::ArrayVec;
// It has no weak count, so an edit in place needs no atomic write.
use triomphe::Arc;

const LEAF_WIDTH: usize = 10;
const BRANCH_WIDTH: usize = 16;

pub(super) enum Node<K, V> {
    Leaf(Arc<ArrayVec<(K, V), LEAF_WIDTH>>),
    Branch(Arc<Branch<K, V>>),
}

#[derive(Clone)]
pub(super) struct Branch<K, V> {
    /// The keys under `children[n]` are below `bounds[n]`, and those after it are not.
    bounds: Arc<ArrayVec<K, { BRANCH_WIDTH - 1 }>>,
    pub(super) children: ArrayVec<Node<K, V>, BRANCH_WIDTH>,
}

impl<K, V> Clone for Node<K, V> {
    fn clone(&self) -> Self {
        match self {
            Self::Leaf(entries) => Self::Leaf(Arc::clone(entries)),
            Self::Branch(branch) => Self::Branch(Arc::clone(branch)),
        }
    }
}

/// Where `key` is among `entries`, or where it would go.
pub(super) fn search<K: Borrow<Q>, V, Q: Ord + ?Sized>(
    entries: &[(K, V)],
    key: &Q,
) -> Result<usize, usize> {
    entries.binary_search_by(|(other, _)| other.borrow().cmp(key))
}

impl<K, V> Branch<K, V> {
    /// The child that `key` belongs under.
    pub(super) fn place<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.bounds.partition_point(|bound| bound.borrow().cmp(key).is_le())
    }
}

impl<K, V> Node<K, V> {
    pub(super) fn ptr_eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Leaf(one), Self::Leaf(other)) => Arc::ptr_eq(one, other),
            (Self::Branch(one), Self::Branch(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    /// How many entries or children it has, and how many it can have.
    fn fill(&self) -> (usize, usize) {
        match self {
            Self::Leaf(entries) => (entries.len(), LEAF_WIDTH),
            Self::Branch(branch) => (branch.children.len(), BRANCH_WIDTH),
        }
    }

    fn is_full(&self) -> bool {
        let (len, width) = self.fill();
        len == width
    }

    pub(super) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(entries) => return Some(&entries[search(entries, key).ok()?].1),
                Self::Branch(branch) => node = &branch.children[branch.place(key)],
            }
        }
    }
}

impl<K: Ord + Clone, V: Clone> Node<K, V> {
    pub(super) fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Leaf(entries) => {
                let index = search(entries, key).ok()?;
                Some(&mut Arc::make_mut(entries)[index].1)
            }
            Self::Branch(branch) => {
                let index = branch.place(key);
                Arc::make_mut(branch).children[index].get_mut(key)
            }
        }
    }

    /// The leaf that `key` belongs in, with room for one more entry, which the caller must add if
    /// it is empty. Full nodes are split on the way down, so nothing has to come back up.
    pub(super) fn leaf_for<'a>(
        root: &'a mut Option<Self>,
        key: &K,
    ) -> &'a mut ArrayVec<(K, V), LEAF_WIDTH> {
        if let Some(full) = root.take_if(|root| root.is_full()) {
            let branch = Branch { bounds: Arc::default(), children: ArrayVec::from_iter([full]) };
            *root = Some(Self::Branch(Arc::new(branch)));
        }
        let mut node = root.get_or_insert_with(|| Self::Leaf(Arc::default()));
        loop {
            let branch = match node {
                Self::Leaf(entries) => return Arc::make_mut(entries),
                Self::Branch(branch) => Arc::make_mut(branch),
            };
            let mut index = branch.place(key);
            if branch.children[index].is_full() {
                let (bound, upper) = branch.children[index].split(key);
                let goes_up = bound <= *key;
                Arc::make_mut(&mut branch.bounds).insert(index, bound);
                branch.children.insert(index + 1, upper);
                index += usize::from(goes_up);
            }
            node = &mut branch.children[index];
        }
    }

    /// Splits off the upper part of a full node, to make room for `key`. Keys that come in rising
    /// order leave nodes more than half full.
    fn split(&mut self, key: &K) -> (K, Self) {
        let cut = |width: usize, is_last: bool| if is_last { width - width / 4 } else { width / 2 };
        match self {
            Self::Leaf(entries) => {
                let cut = cut(LEAF_WIDTH, entries[LEAF_WIDTH - 1].0 < *key);
                let upper = ArrayVec::from_iter(Arc::make_mut(entries).drain(cut..));
                (upper[0].0.clone(), Self::Leaf(Arc::new(upper)))
            }
            Self::Branch(branch) => {
                let cut = cut(BRANCH_WIDTH, branch.place(key) == BRANCH_WIDTH - 1);
                let Branch { bounds, children } = Arc::make_mut(branch);
                let mut bounds = Arc::make_mut(bounds).drain(cut - 1..);
                let bound = bounds.next().expect("a full branch has a bound between its parts");
                let (bounds, children) = (Arc::new(bounds.collect()), children.drain(cut..));
                (bound, Self::Branch(Arc::new(Branch { bounds, children: children.collect() })))
            }
        }
    }

    pub(super) fn remove<Q: Ord + ?Sized>(root: &mut Option<Self>, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let value = root.as_mut()?.remove_below(key)?;
        while let Some(node) = root {
            match node {
                _ if node.fill().0 == 0 => *root = None,
                Self::Branch(only) if only.children.len() == 1 => *node = only.children[0].clone(),
                _ => break,
            }
        }
        Some(value)
    }

    /// It may leave this node empty.
    fn remove_below<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Leaf(entries) => {
                let index = search(entries, key).ok()?;
                Some(Arc::make_mut(entries).remove(index).1)
            }
            Self::Branch(branch) => {
                let (index, branch) = (branch.place(key), Arc::make_mut(branch));
                let value = branch.children[index].remove_below(key)?;
                branch.tidy(index);
                Some(value)
            }
        }
    }
}

impl<K: Ord + Clone, V: Clone> Branch<K, V> {
    /// Removes a child that has become empty, or joins one that has run low to a neighbour.
    fn tidy(&mut self, index: usize) {
        let (len, width) = self.children[index].fill();
        if len == 0 {
            self.children.remove(index);
            Arc::make_mut(&mut self.bounds).pop_at(index.saturating_sub(1));
        } else if len <= width / 4 {
            let fits =
                |at: &usize| self.children.get(*at).is_some_and(|it| len + it.fill().0 < width);
            let neighbours = index.checked_sub(1).into_iter().chain([index + 1]);
            if let Some(lower) = neighbours.filter(fits).map(|other| other.min(index)).next() {
                self.join(lower);
            }
        }
    }

    /// Moves all that the child after `lower` has into that one.
    fn join(&mut self, lower: usize) {
        let bound = Arc::make_mut(&mut self.bounds).remove(lower);
        let upper = self.children.remove(lower + 1);
        match (&mut self.children[lower], upper) {
            (Node::Leaf(lower), Node::Leaf(upper)) => {
                Arc::make_mut(lower).extend(Arc::unwrap_or_clone(upper));
            }
            (Node::Branch(lower), Node::Branch(upper)) => {
                let (lower, upper) = (Arc::make_mut(lower), Arc::unwrap_or_clone(upper));
                let bounds = [bound].into_iter().chain(Arc::unwrap_or_clone(upper.bounds));
                Arc::make_mut(&mut lower.bounds).extend(bounds);
                lower.children.extend(upper.children);
            }
            _ => unreachable!("all leaves are equally deep"),
        }
    }
}
