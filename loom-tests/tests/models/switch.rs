//! The shipped cache, with toy programs. Handlers, sweeps and installers make their real decisions;
//! only translation is replaced, by reading a packet's verdict from the program.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flowsnap_loom_tests::cache::{self, Cache, Entry, Reader, Source, Way};
use loom::sync::atomic::AtomicBool;
use loom::thread::{self, JoinHandle};

use crate::check;

const WAY: Way = [1, 2];

/// A version, and the verdict for packet 0. Other packets always get the same one.
#[derive(Clone, Copy)]
struct Program(u32, char);

impl Program {
    fn verdict(self, packet: u64) -> char {
        if packet == 0 { self.1 } else { '-' }
    }

    fn translate(self, packet: u64, cached: Option<&Flow>) -> Option<Flow> {
        let fresh = Flow { packet: [packet], verdict: self.verdict(packet) };
        (cached != Some(&fresh)).then_some(fresh)
    }
}

impl cache::Program for Program {
    type Flow = Flow;
    type Dependents = Dependents;
}

#[derive(PartialEq)]
struct Flow {
    packet: [u64; 1],
    verdict: char,
}

impl cache::Flow for Flow {
    fn way(&self) -> Way {
        WAY
    }

    fn packet(&self) -> &[u64] {
        &self.packet
    }

    fn mask(&self) -> &[u64] {
        &[u64::MAX]
    }
}

/// Every change may affect packet 0, and none any other.
#[derive(Default)]
struct Dependents(Vec<Arc<Entry<Flow>>>);

impl cache::Dependents<Program> for Dependents {
    fn extend(&mut self, entries: Vec<Arc<Entry<Flow>>>) {
        self.0.extend(entries);
    }

    fn affected(&mut self, _: &Program, _: &Program, found: impl FnMut(&Arc<Entry<Flow>>)) {
        self.0.iter().filter(|entry| entry.flow.packet == [0]).for_each(found);
    }

    fn tidy(&mut self, _: usize) {
        self.0.retain(|entry| !entry.is_removed());
    }
}

struct Switch(Cache<Program>);

impl Switch {
    fn new() -> Arc<Self> {
        Arc::new(Self(Cache::new(Program(0, 'a'))))
    }

    /// One whose flow for packet 0 is outdated by version 1.
    fn outdated_by(verdict: char) -> Arc<Self> {
        let switch = Self::new();
        switch.handle(0);
        switch.install(1, verdict);
        switch
    }

    fn spawn<T: 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + 'static,
    ) -> JoinHandle<T> {
        let switch = Arc::clone(self);
        thread::spawn(move || work(&switch))
    }

    fn install(&self, version: u32, verdict: char) {
        self.0.install(Program(version, verdict), |new, old| new.0 < old.0, |_, _| ());
    }

    fn version(&self) -> u32 {
        self.0.installed().load().program.0
    }

    fn handle(&self, packet: u64) -> Source {
        self.handle_with(&mut self.0.reader(), packet)
    }

    /// Fails unless the packet gets the verdict of the program that it is handled on.
    fn handle_with(&self, reader: &mut Reader<Program>, packet: u64) -> Source {
        let view = reader.view(&self.0);
        let translate =
            |program: &Program, cached: Option<&Flow>| program.translate(packet, cached);
        // Packet 0 is the first to be idle.
        let now = Duration::from_secs(packet);
        let (entry, source) = view.flow((WAY, &[packet]), now, &mut (), |_| true, translate);
        assert_eq!(entry.flow.verdict, view.installed.program.verdict(packet));
        source
    }

    fn sweep(&self) {
        let outdated = self.0.take_outdated();
        self.0.refresh(&outdated, |program, flow| program.translate(flow.packet[0], Some(flow)));
    }
}

#[test]
fn an_older_program_never_replaces_a_newer_one() {
    check(2, || {
        let switch = Switch::new();
        let installers = [1, 2].map(|version| switch.spawn(move |it| it.install(version, 'a')));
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
        switch.0.install(Program(1, 'a'), |_, _| false, |_, _| flushed.store(true, Relaxed));
        assert!(handler.join().unwrap());
    });
}

#[test]
fn whoever_sees_a_program_also_sees_its_flows_outdated() {
    check(3, || {
        let switch = Switch::new();
        [0, 1].into_iter().for_each(|packet| _ = switch.handle(packet));
        let handler = switch.spawn(|switch| [0, 1].map(|packet| switch.handle(packet)));
        switch.install(1, 'b');
        assert_eq!(handler.join().unwrap()[1], Source::Hit);
    });
}

#[test]
fn a_slow_handler_caches_nothing_behind_a_change() {
    check(3, || {
        let switch = Switch::new();
        let slow = switch.spawn(|switch| switch.handle(0));
        switch.install(1, 'b');
        slow.join().unwrap();
        switch.handle(0);
    });
}

#[test]
fn a_slow_handler_confirms_nothing_behind_a_change() {
    check(3, || {
        let switch = Switch::outdated_by('a');
        let slow = switch.spawn(|switch| switch.handle(0));
        switch.install(2, 'b');
        slow.join().unwrap();
        switch.handle(0);
    });
}

/// A flow is confirmed for version 2, while a handler may still have version 1, which differs.
fn confirming_with(confirm: fn(&Switch)) {
    check(3, move || {
        let switch = Switch::outdated_by('b');
        let slow = switch.spawn(|switch| switch.handle(0));
        switch.install(2, 'a');
        confirm(&switch);
        slow.join().unwrap();
        assert_eq!(switch.handle(0), Source::Hit);
    });
}

#[test]
fn a_handler_confirms_a_flow_for_exactly_its_own_program() {
    confirming_with(|switch| _ = switch.handle(0));
}

#[test]
fn a_sweep_confirms_a_flow_for_exactly_its_own_program() {
    confirming_with(Switch::sweep);
}

#[test]
fn a_slow_sweep_leaves_its_flows_to_the_next() {
    for verdict in ['a', 'b'] {
        check(3, move || {
            let switch = Switch::outdated_by(verdict);
            let slow = switch.spawn(Switch::sweep);
            switch.install(2, 'c');
            slow.join().unwrap();
            switch.sweep();
            assert_eq!(switch.handle(0), Source::Hit);
        });
    }
}

#[test]
fn two_handlers_that_miss_together_leave_one_flow() {
    check(3, || {
        let switch = Switch::new();
        let other = switch.spawn(|switch| switch.handle(0));
        switch.handle(0);
        other.join().unwrap();
        assert_eq!((switch.0.flow_count(), switch.0.entries().len()), (1, 1));
    });
}

/// The first thread is the one that grows it. loom reorders a write only with the last read before it,
/// which would otherwise be the grower's own.
#[test]
fn a_table_that_grows_loses_no_flow() {
    check(2, || {
        let switch = Switch::new();
        [0, 1].into_iter().for_each(|packet| _ = switch.handle(packet));
        let handler = switch.spawn(|switch| switch.handle(1));
        switch.handle(2);
        assert_eq!(handler.join().unwrap(), Source::Hit);
    });
}

#[test]
fn a_table_that_grows_hides_no_flow_from_a_change() {
    check(2, || {
        let switch = Switch::new();
        let mut reader = switch.0.reader();
        [0, 1].into_iter().for_each(|packet| _ = switch.handle(packet));
        let grower = switch.spawn(|switch| switch.handle(2));
        switch.install(1, 'b');
        switch.handle_with(&mut reader, 0);
        grower.join().unwrap();
    });
}

#[test]
fn a_flow_that_was_removed_as_idle_never_comes_back() {
    check(3, || {
        let switch = Switch::outdated_by('a');
        switch.handle(1);
        let handler = switch.spawn(|switch| switch.handle(0));
        switch.0.remove_idle(0);
        handler.join().unwrap();
        assert_eq!(switch.0.flow_count(), switch.0.entries().len());
    });
}
