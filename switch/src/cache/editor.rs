//! Every change to the cache's flows, one at a time.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use super::entry::{Entry, Mask};
use super::table::Table;
use crate::sync::cell::{self, Publisher, Watcher};

/// The most flows. Past it, other packets are translated each time.
const CAPACITY: usize = 1_000_000;

pub(super) type Entries<F> = Vec<Arc<Entry<F>>>;

pub(super) struct Editor<F> {
    /// The generation of the newest program whose installation has begun. Only that program's
    /// translations are taken, since nothing would check an older one against the change.
    floor: u64,
    table: Arc<Table<F>>,
    publisher: Publisher<Table<F>>,
    masks: HashSet<Arc<Mask>>,
    /// The flows that are not removed.
    pub(super) len: usize,
    /// The table's slots that are filled.
    filled: usize,
    /// The slots that insertions have passed. They add up when a flow is replaced over and over.
    passed: usize,
    /// The flows that came in since the floor was raised.
    newcomers: Entries<F>,
    /// Every outdated flow that no sweep has taken, and some that no longer are outdated.
    outdated: Entries<F>,
    /// No flow was last used before this second.
    pub(super) oldest_use: u64,
}

impl<F> Editor<F> {
    pub(super) fn new() -> (Self, Watcher<Table<F>>) {
        let table = Arc::new(Table::for_flows(0));
        let (publisher, tables) = cell::channel(Arc::clone(&table));
        let editor = Self {
            floor: 0,
            table,
            publisher,
            masks: HashSet::new(),
            len: 0,
            filled: 0,
            passed: 0,
            newcomers: Vec::new(),
            outdated: Vec::new(),
            oldest_use: u64::MAX,
        };
        (editor, tables)
    }

    /// Whether translations on the program of this generation are taken.
    pub(super) fn accepts(&self, generation: u64) -> bool {
        generation >= self.floor
    }

    /// Turns away older programs' flows from now on, and gives those that came since the last call.
    pub(super) fn raise_floor(&mut self, generation: u64) -> Entries<F> {
        self.floor = generation;
        mem::take(&mut self.newcomers)
    }

    /// Adds a flow in place of any for the same packets. Says whether it found room.
    pub(super) fn insert(&mut self, mut entry: Entry<F>) -> (Arc<Entry<F>>, bool) {
        self.len -= self.table.twins(&entry).filter(|twin| twin.remove()).count();
        if self.len == CAPACITY {
            return (Arc::new(entry), false);
        }
        if self.filled == self.table.room() || self.passed > 4 * self.table.room() {
            self.rebuild();
        }
        match self.masks.get(&entry.mask) {
            Some(known) => entry.mask = Arc::clone(known),
            None => _ = self.masks.insert(Arc::clone(&entry.mask)),
        }
        let entry = Arc::new(entry);
        self.passed += self.table.insert(&entry);
        (self.len, self.filled) = (self.len + 1, self.filled + 1);
        self.oldest_use = self.oldest_use.min(entry.used());
        self.newcomers.push(Arc::clone(&entry));
        (entry, true)
    }

    /// Says whether the flow was still there.
    pub(super) fn remove(&mut self, entry: &Entry<F>) -> bool {
        let was_there = entry.remove();
        self.len -= usize::from(was_there);
        was_there
    }

    /// Leaves outdated flows for the next sweep.
    pub(super) fn queue(&mut self, entries: impl IntoIterator<Item = Arc<Entry<F>>>) {
        self.outdated.extend(entries);
        if self.outdated.len() > 2 * self.len {
            self.outdated = self.take_outdated();
        }
    }

    /// The outdated flows, each once.
    pub(super) fn take_outdated(&mut self) -> Entries<F> {
        let mut entries = mem::take(&mut self.outdated);
        entries.retain(|entry| entry.is_outdated());
        entries.sort_unstable_by_key(Arc::as_ptr);
        entries.dedup_by_key(|entry| Arc::as_ptr(entry));
        entries
    }

    /// Frees removed flows, if they are many.
    pub(super) fn tidy(&mut self) {
        if self.filled > 2 * self.len {
            self.rebuild();
        }
        self.publisher.reclaim();
    }

    fn rebuild(&mut self) {
        let table = Arc::new(Table::for_flows(self.len));
        self.masks.clear();
        for entry in self.table.entries() {
            table.insert(entry);
            self.masks.insert(Arc::clone(&entry.mask));
        }
        self.newcomers.retain(|entry| !entry.is_removed());
        (self.table, self.filled, self.passed) = (Arc::clone(&table), self.len, 0);
        self.publisher.publish(table);
    }
}
