//! A program here is its version, and a flow is the version that it was translated on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flowsnap_loom_tests::concurrent::cell::Watcher;
use flowsnap_loom_tests::protocol::{Cache, Entry, Installed, Installer, Table};
use loom::sync::atomic::AtomicBool;
use loom::thread::{self, JoinHandle};

use crate::check;

#[derive(Default)]
struct Flows(Vec<Arc<Entry<u32>>>);

impl Table for Flows {
    type Flow = u32;

    fn insert(&mut self, entry: Arc<Entry<u32>>) -> bool {
        self.0.push(entry);
        true
    }

    fn remove(&mut self, entry: &Arc<Entry<u32>>) {
        self.0.retain(|other| !Arc::ptr_eq(other, entry));
    }

    fn entries(&self) -> impl Iterator<Item = &Arc<Entry<u32>>> {
        self.0.iter()
    }
}

struct Switch {
    installer: Installer<u32>,
    installed: Watcher<Installed<u32>>,
    cache: Cache<Flows>,
}

impl Switch {
    fn new() -> Arc<Self> {
        let (installer, installed) = Installer::new(0);
        Arc::new(Self { installer, installed, cache: Cache::new(2) })
    }

    fn spawn<T: 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + 'static,
    ) -> JoinHandle<T> {
        let switch = Arc::clone(self);
        thread::spawn(move || work(&switch))
    }

    fn install(&self, version: u32) {
        self.installer.install(version, |new, old| new < old, |_, _| ());
    }

    fn version(&self) -> u32 {
        self.installed.load().program
    }

    fn handle(&self, shard: usize) {
        let Installed { generation, program } = *self.installed.load();
        self.cache.insert(shard, Entry::new(program, generation));
    }

    fn sweep(&self) {
        let Installed { generation, program } = *self.installed.load();
        self.cache.begin_sweep(generation);
        for entry in (0..2).flat_map(|shard| self.cache.entries(shard)) {
            if entry.generation() < generation {
                (0..2).for_each(|shard| self.cache.remove(shard, &entry));
                self.cache.insert(0, Entry::new(program, generation));
            }
        }
    }

    fn holds_only(&self, version: u32) -> bool {
        (0..2).flat_map(|shard| self.cache.entries(shard)).all(|entry| entry.flow == version)
    }
}

#[test]
fn an_older_program_never_replaces_a_newer_one() {
    check(2, || {
        let switch = Switch::new();
        let installers = [1, 2].map(|version| switch.spawn(move |switch| switch.install(version)));
        let (first, second) = (switch.version(), switch.version());
        assert!(first <= second);
        installers.into_iter().for_each(|installer| installer.join().unwrap());
        assert_eq!(switch.version(), 2);
    });
}

#[test]
fn whoever_sees_a_program_also_sees_its_zones_flushed() {
    check(3, || {
        let (switch, flushed) = (Switch::new(), Arc::new(AtomicBool::new(false)));
        let seen = Arc::clone(&flushed);
        let handler = switch.spawn(move |switch| switch.version() == 0 || seen.load(Relaxed));
        switch.installer.install(1, |_, _| false, |_, _| flushed.store(true, Relaxed));
        assert!(handler.join().unwrap());
    });
}

#[test]
fn a_stale_megaflow_never_outlives_its_sweep() {
    check(3, || {
        let switch = Switch::new();
        let handler = switch.spawn(|switch| (0..2).for_each(|shard| switch.handle(shard)));
        switch.install(1);
        switch.sweep();
        assert!(switch.holds_only(1));
        handler.join().unwrap();
        assert!(switch.holds_only(1));
    });
}

#[test]
fn a_slow_sweep_puts_nothing_in_behind_a_newer_one() {
    check(3, || {
        let switch = Switch::new();
        switch.handle(1);
        switch.install(1);
        let slow = switch.spawn(Switch::sweep);
        switch.install(2);
        switch.sweep();
        slow.join().unwrap();
        assert!(switch.holds_only(2));
    });
}
