//! Cached translations, and the table that finds them.
//!
//! Every mask covers the way in: the port, and the continuation of a later pass. So flows are first
//! split by that, which leaves few masks to try for a packet, each with one hash lookup. Flows may
//! overlap; those that are right for one program agree where they do.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use flowsnap_flow::{Field, Key};
use smallvec::SmallVec;

use crate::macs::Lookup;
use crate::protocol::{Entry, Table};
use crate::stable_hash;
use flowsnap_xlate::{BridgeId, Continuation, Start, Translation};

pub(crate) const SHARDS: usize = 64;
/// The most flows in one shard. Past it, packets are translated each time.
const CAPACITY: usize = 200_000;

/// Where a pass begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Pass {
    First(BridgeId),
    /// The number is a hash of the continuation, so it needs no table and outlives every flow.
    Resumed(u32, Arc<Continuation>),
}

impl Pass {
    fn resuming(continuation: &Continuation) -> Self {
        Self::Resumed((stable_hash(continuation) as u32).max(1), Arc::new(continuation.clone()))
    }

    pub(crate) fn start(&self) -> Start<'_> {
        match self {
            Self::First(bridge) => Start::Bridge(*bridge),
            Self::Resumed(_, continuation) => Start::Resume(continuation),
        }
    }

    pub(crate) fn recirculation_id(&self) -> u32 {
        match self {
            Self::First(_) => 0,
            Self::Resumed(id, _) => *id,
        }
    }
}

/// A packet's way in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Ingress {
    pub(crate) pass: Pass,
    port: u16,
    /// A mask names no tunnel field unless its packet had an outer header. So it cannot tell such
    /// packets from others, which meet at one number when a tunnel takes over a port's.
    has_outer_header: bool,
}

impl Ingress {
    pub(crate) fn new(pass: Pass, packet: &Key) -> Self {
        let has_outer_header = packet.get(Field::TunDst) | packet.get(Field::TunIpv6Dst) != 0;
        Self { pass, port: packet.get(Field::InPort) as u16, has_outer_header }
    }

    pub(crate) fn shard(&self) -> usize {
        (self.pass.recirculation_id() as usize ^ usize::from(self.port)) % SHARDS
    }
}

impl Hash for Ingress {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.pass.recirculation_id()) << 16 | u64::from(self.port));
    }
}

/// A translation, kept for every packet that agrees with the first on the bits of its mask.
#[derive(Debug)]
pub(crate) struct Megaflow {
    pub(crate) ingress: Ingress,
    pub(crate) packet: Key,
    pub(crate) translation: Translation,
    /// One for each of the translation's continuations.
    pub(crate) next_passes: Vec<Pass>,
    pub(crate) lookups: Vec<Lookup>,
    used_millis: AtomicU64,
}

impl Megaflow {
    pub(crate) fn new(
        ingress: Ingress,
        packet: Key,
        translation: &Translation,
        lookups: Vec<Lookup>,
        used: Duration,
    ) -> Self {
        let next_passes = translation.continuations().iter().map(Pass::resuming).collect();
        let (translation, used_millis) = (translation.clone(), millis(used).into());
        Self { ingress, packet, translation, next_passes, lookups, used_millis }
    }

    pub(crate) fn used(&self) -> Duration {
        Duration::from_millis(self.used_millis.load(Relaxed))
    }

    /// Reads a little of each cache line that revalidating it will need. Done for several flows in a
    /// row, their waits for memory overlap.
    pub(crate) fn preload(&self) {
        const WORDS_IN_A_LINE: usize = 8;
        for key in [&self.packet, self.translation.mask()] {
            black_box(key.words().iter().step_by(WORDS_IN_A_LINE).fold(0, |all, word| all | word));
        }
        black_box(self.used_millis.load(Relaxed));
        self.translation.actions().iter().for_each(|action| _ = black_box(*action));
        self.translation.continuations().iter().for_each(Continuation::preload);
        if let Pass::Resumed(_, continuation) = &self.ingress.pass {
            continuation.preload();
        }
    }

    pub(crate) fn touch(&self, now: Duration) {
        self.used_millis.store(millis(now), Relaxed);
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

pub(crate) type Cached = Arc<Entry<Megaflow>>;

/// The masked words of a packet, without those that the mask leaves empty.
type Masked = SmallVec<[u64; 12]>;

/// The flows that share a way in and a mask.
struct Subtable {
    mask: Key,
    flows: HashMap<Masked, Cached>,
}

impl Subtable {
    fn masked(&self, packet: &Key) -> Masked {
        let words = self.mask.words().iter().zip(packet.words());
        words.filter(|(mask, _)| **mask != 0).map(|(mask, word)| mask & word).collect()
    }
}

#[derive(Default)]
pub(crate) struct Megaflows {
    subtables: HashMap<Ingress, Vec<Subtable>>,
    len: usize,
}

impl Megaflows {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn lookup(&self, ingress: &Ingress, packet: &Key) -> Option<&Cached> {
        let subtables = self.subtables.get(ingress)?;
        subtables.iter().find_map(|subtable| subtable.flows.get(&subtable.masked(packet)))
    }
}

impl Table for Megaflows {
    type Flow = Megaflow;

    fn insert(&mut self, entry: Cached) -> bool {
        if self.len == CAPACITY {
            return false;
        }
        let mask = entry.flow.translation.mask();
        let subtables = self.subtables.entry(entry.flow.ingress.clone()).or_default();
        let position = subtables.iter().position(|it| it.mask == *mask).unwrap_or_else(|| {
            subtables.push(Subtable { mask: mask.clone(), flows: HashMap::new() });
            subtables.len() - 1
        });
        let subtable = &mut subtables[position];
        let replaced = subtable.flows.insert(subtable.masked(&entry.flow.packet), entry);
        self.len += usize::from(replaced.is_none());
        true
    }

    fn remove(&mut self, entry: &Cached) {
        let Megaflow { ingress, packet, translation, .. } = &entry.flow;
        let Some(subtables) = self.subtables.get_mut(ingress) else { return };
        if let Some(subtable) = subtables.iter_mut().find(|it| it.mask == *translation.mask()) {
            let key = subtable.masked(packet);
            if subtable.flows.get(&key).is_some_and(|held| Arc::ptr_eq(held, entry)) {
                subtable.flows.remove(&key);
                self.len -= 1;
            }
        }
        subtables.retain(|subtable| !subtable.flows.is_empty());
        if subtables.is_empty() {
            self.subtables.remove(ingress);
        }
    }

    fn entries(&self) -> impl Iterator<Item = &Cached> {
        self.subtables.values().flatten().flat_map(|subtable| subtable.flows.values())
    }
}

/// One flow of the cache, to look at.
#[derive(Debug, Clone)]
pub struct CachedFlow {
    pub(crate) pass: Pass,
    pub(crate) packet: Key,
    pub(crate) translation: Translation,
}

impl CachedFlow {
    /// Where its pass begins.
    pub fn start(&self) -> Start<'_> {
        self.pass.start()
    }

    /// The packet that it was made for.
    pub fn packet(&self) -> &Key {
        &self.packet
    }

    /// Its mask and actions.
    pub fn translation(&self) -> &Translation {
        &self.translation
    }
}
