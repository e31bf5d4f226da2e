//! Small numbers for names, that do not depend on the order of arrival.
//!
//! A key's *home* is its hash. Keys are laid out in the order of (home, key), each at its home or
//! else just after the one before. The layout is thus a function of the set of keys, so a restart
//! finds the ids that the switch already has, and two keys that collide still get an id each.
//! Homes have up to 31 bits: ids are almost always at home, and those pushed along cannot overflow.

use std::num::NonZeroU32;

use flowsnap_engine::{Map, Name};

use crate::digest::Digest;
use crate::incremental::Sign;

/// Something that needs an id.
pub(crate) trait Identified: Clone + Ord {
    /// How many bits its homes have. Its ids need one more.
    const BITS: u32 = 31;

    fn digest(&self) -> Digest;

    fn home(&self) -> Id {
        Id(NonZeroU32::MIN.saturating_add((self.digest().finish() >> (64 - Self::BITS)) as u32))
    }
}

/// The number that stands for a key in flows. Zero is left to mean none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(NonZeroU32);

impl Id {
    pub(crate) fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    pub(crate) fn get(self) -> u32 {
        self.0.get()
    }

    fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Identified for Name {
    fn digest(&self) -> Digest {
        Digest::new().text(self)
    }
}

/// The ids of the keys that are in use.
#[derive(Debug, Clone)]
pub(crate) struct Ids<K> {
    slots: Map<Id, Slot<K>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Slot<K> {
    key: K,
    users: usize,
}

impl<K> Default for Ids<K> {
    fn default() -> Self {
        Self { slots: Map::default() }
    }
}

impl<K: Identified> Ids<K> {
    pub(crate) fn id(&self, key: &K) -> Option<Id> {
        self.run_from(key.home()).find(|(_, slot)| slot.key == *key).map(|(id, _)| id)
    }

    pub(crate) fn key(&self, id: Id) -> Option<&K> {
        self.slots.get(&id).map(|slot| &slot.key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &K)> {
        self.slots.iter().map(|(id, slot)| (*id, &slot.key))
    }

    /// Counts one user of `key` more or less. A key has an id while it has users.
    pub(crate) fn count(&mut self, sign: Sign, key: &K) {
        let slot = self.id(key).and_then(|id| self.slots.get_mut(&id));
        match (sign, slot) {
            (Sign::Plus, Some(slot)) => slot.users += 1,
            (Sign::Minus, Some(slot)) if slot.users > 1 => slot.users -= 1,
            _ => self.lay_out_again(sign, key),
        }
    }

    /// The keys that came or went since `older`; `None` if a collision moved a key or gave its id to
    /// another.
    pub(crate) fn changes_since<'a>(&'a self, older: &'a Self) -> Option<Vec<(Sign, Id, &'a K)>> {
        let mut changes = Vec::new();
        for change in older.slots.diff(&self.slots) {
            match (change.old, change.new) {
                (Some(old), Some(new)) if old.key == new.key => {}
                (None, Some(new)) => changes.push((Sign::Plus, *change.key, &new.key)),
                (Some(old), None) if self.id(&old.key).is_none() => {
                    changes.push((Sign::Minus, *change.key, &old.key));
                }
                _ => return None,
            }
        }
        Some(changes)
    }

    /// The taken slots from `start` up to the first free one.
    fn run_from(&self, start: Id) -> impl Iterator<Item = (Id, &Slot<K>)> {
        let ids = std::iter::successors(Some(start), |id| Some(id.next()));
        ids.map_while(|id| Some((id, self.slots.get(&id)?)))
    }

    /// Adds or removes `key`. Only the run at its home can be affected.
    fn lay_out_again(&mut self, sign: Sign, key: &K) {
        let mut free = key.home();
        let run: Vec<_> = self.run_from(free).map(|(id, _)| id).collect();
        let mut slots: Vec<_> = run.iter().filter_map(|id| self.slots.remove(id)).collect();
        match sign {
            Sign::Plus => slots.push(Slot { key: key.clone(), users: 1 }),
            Sign::Minus => slots.retain(|slot| slot.key != *key),
        }
        slots.sort_by_cached_key(|slot| (slot.key.home(), slot.key.clone()));
        for slot in slots {
            let id = free.max(slot.key.home());
            self.slots.insert(id, slot);
            free = id.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Forty keys that share twenty homes.
    impl Identified for u8 {
        fn digest(&self) -> Digest {
            Digest::new().number((self % 20).into())
        }

        fn home(&self) -> Id {
            Id(NonZeroU32::MIN.saturating_add((self.digest().finish() % 30) as u32))
        }
    }

    fn laid_out_afresh(users: &BTreeMap<u8, usize>) -> BTreeMap<u8, Id> {
        let mut keys: Vec<_> = users.iter().filter(|(_, n)| **n > 0).map(|(key, _)| *key).collect();
        keys.sort_by_key(|key| (key.home(), *key));
        let mut free = Id(NonZeroU32::MIN);
        let place = |key: u8| {
            let id = free.max(key.home());
            free = id.next();
            (key, id)
        };
        keys.into_iter().map(place).collect()
    }

    #[test]
    fn colliding_keys_get_the_same_ids_after_any_history_and_every_move_is_reported() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut ids, mut users) = (Ids::default(), BTreeMap::<u8, usize>::new());
        let mut moves = 0;
        for _ in 0..3000 {
            let (older, before) = (ids.clone(), laid_out_afresh(&users));
            let key = rng.random_range(0..40);
            let count = users.entry(key).or_default();
            let sign = if *count > 0 && rng.random_bool(0.8) { Sign::Minus } else { Sign::Plus };
            *count = if sign == Sign::Plus { *count + 1 } else { *count - 1 };
            ids.count(sign, &key);

            let after = laid_out_afresh(&users);
            assert!((0..40).all(|key| ids.id(&key) == after.get(&key).copied()));
            let moved = before.iter().any(|(key, id)| after.get(key).is_some_and(|new| new != id));
            assert_eq!(ids.changes_since(&older).is_none(), moved);
            moves += usize::from(moved);
        }
        assert!(moves > 100, "only {moves} moves were tried");
    }
}
