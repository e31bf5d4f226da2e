//! Three ways to share a switch between a writer and a handler. All use flowsnap's validation,
//! incremental compiler, classifiers and cache; only the sharing differs.

use std::hint::black_box;

use flowsnap::embedded::EmbeddedSwitch;
use flowsnap::flow::Flow;
use flowsnap::{Config, Flowsnap, Port, Program, Transaction, Version};
use flowsnap_compile::Compile;
use flowsnap_engine::{Draft, Numbering};
use flowsnap_switch::SwitchControl;
use parking_lot::{Mutex, RwLock};

pub(super) trait Design: Sync {
    fn switch(&self) -> &EmbeddedSwitch;

    /// Does whatever a handler must do around each frame.
    fn around(&self, frame: impl FnOnce()) {
        frame();
    }

    fn change(&self, change: Transaction);

    /// Waits until frames meet every change.
    fn settle(&self) {}
}

/// flowsnap as it is.
impl Design for Flowsnap {
    fn switch(&self) -> &EmbeddedSwitch {
        self.embedded().expect("the embedded switch")
    }

    fn change(&self, change: Transaction) {
        drop(self.submit(change));
    }

    fn settle(&self) {
        flowsnap_probe::settle(self);
    }
}

/// A switch whose changes are made one at a time, on the caller's thread.
struct Direct {
    switch: EmbeddedSwitch,
    writer: Mutex<(Draft, Program)>,
}

impl Direct {
    fn new(config: &Config) -> Self {
        let draft =
            Draft::new(config, None, Numbering::Engine, Version::FIRST).expect("a valid fleet");
        let program = Program::compile(&draft.snapshot());
        Self { switch: EmbeddedSwitch::new(&program), writer: Mutex::new((draft, program)) }
    }

    fn compile(&self, change: &Transaction) -> Program {
        let (draft, program) = &mut *self.writer.lock();
        draft.apply(change).expect("a valid change");
        *program = program.next(&draft.snapshot());
        program.clone()
    }
}

/// A frame holds a fair lock for reading. A change is validated and compiled first, and holds it
/// for writing only to be installed, which is the least that such a design pays.
pub(super) struct Locked(Direct, RwLock<()>);

impl Locked {
    pub(super) fn start(config: &Config) -> Self {
        Self(Direct::new(config), RwLock::new(()))
    }
}

impl Design for Locked {
    fn switch(&self) -> &EmbeddedSwitch {
        &self.0.switch
    }

    fn around(&self, frame: impl FnOnce()) {
        let _reading = self.1.read();
        frame();
    }

    fn change(&self, change: Transaction) {
        // The old flows are freed after the lock is given back.
        let (program, _old) = (self.0.compile(&change), self.0.switch.datapath());
        let _writing = self.1.write();
        self.0.switch.install(&program);
    }
}

/// Frames take no lock, but each change copies every port and flow before it is installed. The
/// copies go into plain arrays, which is the least that such a design pays.
pub(super) struct FullCopy(Direct);

impl FullCopy {
    pub(super) fn start(config: &Config) -> Self {
        Self(Direct::new(config))
    }
}

impl Design for FullCopy {
    fn switch(&self) -> &EmbeddedSwitch {
        &self.0.switch
    }

    fn change(&self, change: Transaction) {
        let program = self.0.compile(&change);
        let ports = program.snapshot().ports().values().map(|port| Port::clone(port));
        let flows = program.tables().values().flat_map(|table| table.iter());
        black_box((Vec::from_iter(ports), Vec::from_iter(flows.map(|flow| Flow::clone(flow)))));
        self.0.switch.install(&program);
    }
}
