//! A persistent, path-compressed binary trie that counts prefixes.
//!
//! Values are aligned to the top of 128 bits, whatever their width.

use std::sync::Arc;

#[derive(Clone, Default)]
pub(super) struct PrefixTrie(Option<Arc<Node>>);

/// A prefix that is stored, or one where two stored ones part.
#[derive(Clone)]
struct Node {
    prefix: u128,
    length: u8,
    count: u32,
    children: [PrefixTrie; 2],
}

/// What a trie knows about a value.
#[derive(Clone, Copy)]
pub(super) struct Found {
    /// Bit `n - 1` is set if a stored prefix of length `n` covers the value.
    lengths: u128,
    /// Any value that shares this many leading bits has the same answer.
    pub(super) examined: u8,
}

impl Found {
    pub(super) fn has_length(&self, length: u8) -> bool {
        self.lengths >> (length - 1) & 1 != 0
    }
}

/// The mask of the top `length` bits.
pub(super) fn top_bits(length: u8) -> u128 {
    !u128::MAX.checked_shr(length.into()).unwrap_or(0)
}

fn bit_after(value: u128, length: u8) -> usize {
    (value << length >> 127) as usize
}

impl Node {
    fn shared_length(&self, value: u128) -> u8 {
        ((self.prefix ^ value).leading_zeros() as u8).min(self.length)
    }
}

impl PrefixTrie {
    pub(super) fn insert(&mut self, value: u128, length: u8) {
        let node = |length, count| Node {
            prefix: value & top_bits(length),
            length,
            count,
            children: Default::default(),
        };
        let Some(here) = &mut self.0 else {
            self.0 = Some(Arc::new(node(length, 1)));
            return;
        };
        let shared = here.shared_length(value).min(length);
        if shared < here.length {
            let below = std::mem::replace(here, Arc::new(node(shared, 0)));
            let side = bit_after(below.prefix, shared);
            Arc::make_mut(here).children[side] = Self(Some(below));
        }
        let here = Arc::make_mut(here);
        if here.length == length {
            here.count += 1;
        } else {
            here.children[bit_after(value, here.length)].insert(value, length);
        }
    }

    /// Takes away one count of a prefix that was inserted.
    pub(super) fn remove(&mut self, value: u128, length: u8) {
        let Some(here) = self.0.as_mut().map(Arc::make_mut) else { return };
        if here.length == length {
            here.count -= 1;
        } else {
            here.children[bit_after(value, here.length)].remove(value, length);
        }
        if let (0, [Self(None), only] | [only, Self(None)]) = (here.count, &mut here.children) {
            *self = std::mem::take(only);
        }
    }

    pub(super) fn find(&self, value: u128) -> Found {
        let mut found = Found { lengths: 0, examined: 0 };
        let mut next = &self.0;
        while let Some(node) = next {
            let shared = node.shared_length(value);
            if shared < node.length {
                found.examined = shared + 1;
                break;
            }
            if node.count > 0 {
                found.lengths |= 1 << (node.length - 1);
            }
            if node.children.iter().all(|child| child.0.is_none()) {
                found.examined = node.length;
                break;
            }
            found.examined = node.length + 1;
            next = &node.children[bit_after(value, node.length)].0;
        }
        found
    }

    /// The least stored value.
    pub(super) fn first(&self) -> Option<u128> {
        let node = self.0.as_ref()?;
        node.children.iter().find_map(Self::first).or(Some(node.prefix))
    }

    /// The greatest stored value.
    pub(super) fn last(&self) -> Option<u128> {
        let node = self.0.as_ref()?;
        node.children.iter().rev().find_map(Self::last).or(Some(node.prefix))
    }
}
