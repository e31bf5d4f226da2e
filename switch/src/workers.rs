//! The threads of an embedded switch: handlers, the compiler and the revalidators' leader.

use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, panic};

use crossbeam_channel::Sender;
use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Snapshot, block_on_for};

use crate::cache::Installed;
use crate::revalidation::{self, MAX_IDLE};
use crate::switch::{Loaded, Shared};
use crate::{EmbeddedSwitch, Entrance, Outcome, SwitchControl, frame, stable_hash};
use flowsnap_compile::{Compile, Program, compile_after};

/// How many frames may wait for one handler.
const QUEUE: usize = 1024;
/// The shortest rest between two sweeps.
const MIN_REST: Duration = Duration::from_millis(20);

/// Starts a switch that runs the present snapshot and each newer one, and keeps its cache
/// revalidated. The returned cell holds the newest program that frames meet; it closes after
/// `snapshots` does.
///
/// The compiler's thread installs each program, which takes less time than waking another thread.
pub fn follow(mut snapshots: Watcher<Snapshot>) -> io::Result<(EmbeddedSwitch, Watcher<Program>)> {
    let first = Program::compile(&snapshots.latest());
    let switch = EmbeddedSwitch::new(&first);
    let (shared, installed) = (Arc::downgrade(&switch.0), switch.0.cache.installed().clone());
    spawn("flowsnap-sweeper", move || keep_revalidated(&shared, installed))?;
    let handle = switch.clone();
    Ok((switch, compile_after(first, snapshots, move |program| _ = handle.install(program))?))
}

impl EmbeddedSwitch {
    /// Starts `count` handler threads, which give what became of each frame to `sink`.
    pub fn start_handlers(
        &self,
        count: usize,
        sink: impl Fn(Outcome) + Send + Sync + 'static,
    ) -> io::Result<Handlers> {
        let sink = Arc::new(sink);
        let mut handlers = Handlers { queues: Vec::new(), threads: Vec::new() };
        for _ in 0..count.max(1) {
            let (queue, frames) = crossbeam_channel::bounded::<(Entrance, Vec<u8>)>(QUEUE);
            let (mut handler, sink) = (self.handler(), Arc::clone(&sink));
            handlers.threads.push(spawn("flowsnap-handler", move || {
                frames
                    .into_iter()
                    .for_each(|(entrance, frame)| sink(handler.inject(entrance, frame)));
            })?);
            handlers.queues.push(queue);
        }
        Ok(handlers)
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

/// Sweeps after each new program, and now and then for idle flows, until the switch is dropped.
fn keep_revalidated(shared: &Weak<Shared>, mut installed: Watcher<Installed<Loaded>>) {
    loop {
        drop(block_on_for(MAX_IDLE, installed.changed()));
        let (Some(shared), started) = (shared.upgrade(), Instant::now()) else { return };
        revalidation::sweep(&shared);
        drop(shared);
        // Under churn the same flows may be outdated over and over. Resting leaves the cores to
        // the packets.
        thread::sleep((4 * started.elapsed()).clamp(MIN_REST, MAX_IDLE));
    }
}

/// Handler threads, each fed through a bounded queue. Dropping it lets them finish and waits.
#[derive(Debug)]
pub struct Handlers {
    queues: Vec<Sender<(Entrance, Vec<u8>)>>,
    threads: Vec<JoinHandle<()>>,
}

impl Handlers {
    /// Queues a frame, waiting while its handler's queue is full. Frames between the same two MAC
    /// addresses, either way, go to one handler and so stay in order.
    ///
    /// # Panics
    ///
    /// If that handler's sink has panicked.
    pub fn send(&self, entrance: impl Into<Entrance>, frame: Vec<u8>) {
        let ends = frame.chunks(6).take(2).fold(0, |ends, mac| ends ^ frame::number(mac));
        let queue = &self.queues[stable_hash(&ends) as usize % self.queues.len()];
        queue.send((entrance.into(), frame)).expect("a handler's sink panicked");
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        self.queues.clear();
        for thread in self.threads.drain(..) {
            if let (Err(cause), false) = (thread.join(), thread::panicking()) {
                panic::resume_unwind(cause);
            }
        }
    }
}
