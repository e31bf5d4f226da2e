//! Three ways to share flows between a writer and a translator. All use flowsnap's validation,
//! incremental compiler and classifiers; only the sharing differs.

use std::hint::black_box;
use std::sync::{Mutex, RwLock};

use flowsnap::flow::Flow;
use flowsnap::translate::Verdict;
use flowsnap::{Config, Flowsnap, Port, Program, Transaction, Version};
use flowsnap_compile::Compile;
use flowsnap_engine::cell::{self, Publisher, Watcher};
use flowsnap_engine::{Draft, Numbering, block_on};
use flowsnap_xlate::Translator;

use super::Pass;

pub(super) trait Design: Sync {
    fn translator(&self) -> impl FnMut(&Pass) -> Verdict;

    fn change(&self, change: Transaction);

    /// Waits until translators see every change.
    fn settle(&self) {}
}

/// flowsnap as it is.
pub(super) struct Snapshots(Flowsnap);

impl Snapshots {
    pub(super) fn start(config: &Config) -> Self {
        let builder = Flowsnap::builder(config.clone()).embedded();
        let switch = block_on(builder.start()).expect("a valid fleet");
        switch.translator();
        Self(switch)
    }
}

impl Design for Snapshots {
    fn translator(&self) -> impl FnMut(&Pass) -> Verdict {
        let mut translator = self.0.translator();
        move |pass| translator.translate_with(pass.start(), &pass.key, &()).verdict()
    }

    fn change(&self, change: Transaction) {
        drop(self.0.submit(change));
    }

    fn settle(&self) {
        let last = self.0.submit(Transaction::new()).wait().expect("the writer runs");
        block_on(self.0.installed(last)).expect("the embedded switch runs");
        assert_eq!(self.0.stats().engine.refused, 0);
    }
}

/// A configuration and its program, changed on the caller's thread.
struct State {
    draft: Draft,
    program: Program,
}

impl State {
    fn new(config: &Config) -> Self {
        let draft =
            Draft::new(config, None, Numbering::Engine, Version::FIRST).expect("a valid fleet");
        let program = Program::compile(&draft.snapshot());
        program.datapath();
        Self { draft, program }
    }

    fn apply(&mut self, change: &Transaction) {
        self.draft.apply(change).expect("a valid change");
        self.program = self.program.next(&self.draft.snapshot());
    }
}

/// A change holds the lock for writing, and a translation for reading.
pub(super) struct Locked(RwLock<State>);

impl Locked {
    pub(super) fn start(config: &Config) -> Self {
        Self(RwLock::new(State::new(config)))
    }
}

impl Design for Locked {
    fn translator(&self) -> impl FnMut(&Pass) -> Verdict {
        let mut translator = Translator::new();
        move |pass| {
            let state = self.0.read().expect("no writer panics");
            translator.translate(state.program.datapath(), pass.start(), &pass.key).verdict()
        }
    }

    fn change(&self, change: Transaction) {
        self.0.write().expect("no writer panics").apply(&change);
    }
}

/// Readers take no lock, but each change copies every port and flow before it is published. The
/// copies go into plain arrays, which is the least that such a design pays.
pub(super) struct FullCopy {
    writer: Mutex<(State, Publisher<Program>)>,
    programs: Watcher<Program>,
}

impl FullCopy {
    pub(super) fn start(config: &Config) -> Self {
        let state = State::new(config);
        let (publisher, programs) = cell::channel(state.program.clone());
        Self { writer: Mutex::new((state, publisher)), programs }
    }
}

impl Design for FullCopy {
    fn translator(&self) -> impl FnMut(&Pass) -> Verdict {
        let (mut programs, mut translator) = (self.programs.cached(), Translator::new());
        move |pass| {
            translator.translate(programs.get().datapath(), pass.start(), &pass.key).verdict()
        }
    }

    fn change(&self, change: Transaction) {
        let (state, publisher) = &mut *self.writer.lock().expect("no writer panics");
        state.apply(&change);
        let ports = state.program.snapshot().ports().values().map(|port| Port::clone(port));
        let flows = state.program.tables().values().flat_map(|table| table.iter());
        black_box((
            ports.collect::<Vec<_>>(),
            flows.map(|flow| Flow::clone(flow)).collect::<Vec<_>>(),
        ));
        publisher.publish(state.program.clone());
    }
}
