//! The hash table that finds a packet's flows, with no lock and no write.
//!
//! A slot is filled once and never emptied, so a reader needs nothing but to hold the table. A flow
//! that is removed only says so itself. When the slots run short, the one writer makes another
//! table of the flows that are left.
//!
//! Each way in has few masks. A lookup finds those first, and then probes once for each.

use std::hash::{BuildHasher, Hasher};
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use super::entry::{Entry, Mask, Way};
use crate::sync::{Hashing, OnceLock};

/// Hears which memory a lookup reads.
pub trait Reads {
    /// The lookup reads the bytes at these addresses.
    fn read_at(&mut self, addresses: Range<usize>);

    /// The lookup reads `value`.
    #[inline]
    fn read<T: ?Sized>(&mut self, value: &T) {
        let start = std::ptr::from_ref(value).addr();
        self.read_at(start..start + size_of_val(value));
    }
}

impl Reads for () {
    #[inline]
    fn read_at(&mut self, _: Range<usize>) {}
}

/// Values by hash, any number for each. At least half of the slots stay empty.
struct Slots<T>(Box<[Slot<T>]>);

type Slot<T> = OnceLock<(u32, Arc<T>)>;

impl<T> Slots<T> {
    fn new(capacity: usize) -> Self {
        Self(iter::repeat_with(OnceLock::new).take(capacity).collect())
    }

    /// The slots in which values with this hash lie. The steps grow, so that many values with one
    /// hash do not block their neighbours.
    #[inline]
    fn path(&self, hash: u32) -> impl Iterator<Item = &Slot<T>> {
        let (mut place, mut step) = (hash as usize, 0);
        iter::repeat_with(move || {
            place = (place + step) & (self.0.len() - 1);
            step += 1;
            &self.0[place]
        })
    }

    /// So many slots from where the path of this hash begins.
    #[inline]
    fn near(&self, hash: u32, count: usize) -> &[Slot<T>] {
        let rest = &self.0[hash as usize & (self.0.len() - 1)..];
        &rest[..count.min(rest.len())]
    }

    #[inline]
    fn get(&self, hash: u32) -> impl Iterator<Item = &Arc<T>> {
        let filled = self.path(hash).map_while(OnceLock::get);
        filled.filter(move |(other, _)| *other == hash).map(|(_, value)| value)
    }

    /// Adds a value unless it is there with this hash, and returns how many slots it passed.
    fn insert(&self, hash: u32, value: &Arc<T>) -> usize {
        let holds_another = |slot: &&Slot<T>| {
            let held = slot.get_or_init(|| (hash, Arc::clone(value)));
            held.0 != hash || !Arc::ptr_eq(&held.1, value)
        };
        self.path(hash).take_while(holds_another).count()
    }
}

pub(super) struct Table<F> {
    /// Random, since guests choose the packets.
    hashing: Hashing,
    masks: Slots<Mask>,
    flows: Slots<Entry<F>>,
}

impl<F> Table<F> {
    /// A table with room for twice as many flows.
    pub(super) fn for_flows(flows: usize) -> Self {
        let capacity = (4 * flows).next_power_of_two().max(4);
        Self {
            hashing: Hashing::default(),
            masks: Slots::new(capacity),
            flows: Slots::new(capacity),
        }
    }

    /// How many flows may ever be put in.
    pub(super) fn room(&self) -> usize {
        self.flows.0.len() / 2
    }

    #[inline]
    fn hash(&self, way: Way, values: impl Iterator<Item = u64>) -> u32 {
        let mut hasher = self.hashing.build_hasher();
        way.into_iter().for_each(|word| hasher.write_u64(word));
        values.for_each(|word| hasher.write_u64(word));
        hasher.finish() as u32
    }

    /// The first flow that covers the packet and is `wanted`. Flows may overlap; those that are
    /// right for one program agree where they do.
    #[inline]
    pub(super) fn find<'t>(
        &'t self,
        way: Way,
        packet: &[u64],
        reads: &mut impl Reads,
        mut wanted: impl FnMut(&'t Arc<Entry<F>>) -> bool,
    ) -> Option<&'t Arc<Entry<F>>> {
        let hash = self.hash(way, iter::empty());
        reads.read(self.masks.near(hash, 4));
        for mask in self.masks.get(hash) {
            let hash = self.hash(way, mask.apply(packet));
            reads.read(self.flows.near(hash, 1));
            for entry in self.flows.get(hash) {
                reads.read::<Entry<F>>(entry);
                if entry.way == way
                    && Arc::ptr_eq(&entry.mask, mask)
                    && mask.apply(packet).zip(&entry.values).all(|(one, other)| one == *other)
                    && wanted(entry)
                {
                    return Some(entry);
                }
            }
        }
        None
    }

    /// The flows for the very same packets, removed ones too.
    pub(super) fn twins<'t>(&'t self, of: &'t Entry<F>) -> impl Iterator<Item = &'t Arc<Entry<F>>> {
        let candidates = self.flows.get(self.hash(of.way, of.values.iter().copied()));
        candidates.filter(|it| it.way == of.way && it.mask == of.mask && it.values == of.values)
    }

    /// Adds a flow, and returns how many slots it passed. Equal masks must be one `Arc`.
    pub(super) fn insert(&self, entry: &Arc<Entry<F>>) -> usize {
        self.masks.insert(self.hash(entry.way, iter::empty()), &entry.mask);
        self.flows.insert(self.hash(entry.way, entry.values.iter().copied()), entry)
    }

    /// The flows that are not removed.
    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry<F>>> {
        let filled = self.flows.0.iter().filter_map(OnceLock::get);
        filled.map(|(_, entry)| entry).filter(|entry| !entry.is_removed())
    }
}
