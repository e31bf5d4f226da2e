//! How programs are installed, and how cached flows are kept in step with them.
//!
//! Each installed program has a generation, and each cached flow the generation of the last program
//! that it is known to be right for. A sweep first raises the cache's floor and then collects the
//! flows of each shard; an insertion looks at the floor while it holds its shard. So a flow from an
//! older program is either in time to be collected, or sees the floor and stays out.
//!
//! This file uses nothing of its crate but `super::sync`, so the loom models can compile it as it is.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::cell::{self, Publisher, Watcher};
use crate::sync::{AtomicU64, Mutex, lock};

/// A program with its place in the order of installation.
pub struct Installed<P> {
    /// One more than the program before it had.
    pub generation: u64,
    /// The program.
    pub program: P,
}

/// Publishes programs from any thread.
pub struct Installer<P>(Mutex<Publisher<Installed<P>>>);

impl<P> Installer<P> {
    /// Starts with `program` installed.
    pub fn new(program: P) -> (Self, Watcher<Installed<P>>) {
        let (publisher, watcher) = cell::channel(Installed { generation: 0, program });
        (Self(Mutex::new(publisher)), watcher)
    }

    /// Installs `program`, unless it `is_older` than the present one. `prepare` runs just before,
    /// with the present one and the next.
    pub fn install(
        &self,
        program: P,
        is_older: impl FnOnce(&P, &P) -> bool,
        prepare: impl FnOnce(&P, &Installed<P>),
    ) -> bool {
        let mut publisher = lock(&self.0);
        let present = publisher.load();
        if is_older(&program, &present.program) {
            return false;
        }
        let next = Installed { generation: present.generation + 1, program };
        prepare(&present.program, &next);
        drop(present);
        publisher.publish(next);
        true
    }
}

/// A cached flow.
pub struct Entry<F> {
    /// The flow.
    pub flow: F,
    /// Publishes nothing but itself, since the flow never changes.
    generation: AtomicU64,
}

impl<F> Entry<F> {
    /// A flow that was translated on the program with this generation.
    pub fn new(flow: F, generation: u64) -> Arc<Self> {
        Arc::new(Self { flow, generation: AtomicU64::new(generation) })
    }

    /// The newest generation that it is known to be right for.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Records that the program with this generation gives the same flow.
    pub fn confirm(&self, generation: u64) {
        self.generation.fetch_max(generation, Relaxed);
    }
}

/// Where one shard keeps its flows.
pub trait Table: Default {
    /// What is cached.
    type Flow;

    /// Adds a flow, in place of any for the same packets. Says whether it found room.
    fn insert(&mut self, entry: Arc<Entry<Self::Flow>>) -> bool;

    /// Removes this very flow, but not another that has taken its place.
    fn remove(&mut self, entry: &Arc<Entry<Self::Flow>>);

    /// Every flow.
    fn entries(&self) -> impl Iterator<Item = &Arc<Entry<Self::Flow>>>;
}

/// Flows, spread over tables that each have a lock.
pub struct Cache<T> {
    /// The generation of the newest sweep that has begun. The shards' locks order it.
    floor: AtomicU64,
    shards: Vec<Mutex<T>>,
}

impl<T: Table> Cache<T> {
    /// An empty cache.
    pub fn new(shards: usize) -> Self {
        let shards = (0..shards).map(|_| Mutex::new(T::default())).collect();
        Self { floor: AtomicU64::new(0), shards }
    }

    /// Looks into one shard.
    pub fn read<R>(&self, shard: usize, look: impl FnOnce(&T) -> R) -> R {
        look(&lock(&self.shards[shard]))
    }

    /// Adds a flow, unless a sweep for a newer program has begun.
    pub fn insert(&self, shard: usize, entry: Arc<Entry<T::Flow>>) -> bool {
        let mut table = lock(&self.shards[shard]);
        entry.generation() >= self.floor.load(Relaxed) && table.insert(entry)
    }

    /// Removes a flow.
    pub fn remove(&self, shard: usize, entry: &Arc<Entry<T::Flow>>) {
        lock(&self.shards[shard]).remove(entry);
    }

    /// The flows of one shard.
    pub fn entries(&self, shard: usize) -> Vec<Arc<Entry<T::Flow>>> {
        self.read(shard, |table| {
            // Plain reads wait for memory side by side; the atomic steps of cloning would in turn.
            table.entries().for_each(|entry| _ = black_box(Arc::strong_count(entry)));
            table.entries().cloned().collect()
        })
    }

    /// Begins the sweep for a generation. Once the [`entries`](Self::entries) of each shard have
    /// been taken, and confirmed or removed, the cache holds no older flow and never will again.
    pub fn begin_sweep(&self, generation: u64) {
        self.floor.fetch_max(generation, Relaxed);
    }
}
