//! The thread that keeps a program up with the snapshots.

use std::{io, thread};

use flowsnap_engine::Snapshot;
use flowsnap_engine::cell::{self, Watcher};

use crate::{Compile, Program};

/// Compiles the present snapshot, and then each newer one on a thread of its own.
///
/// The first program is complete, so whoever installs it never sweeps flows that are merely late.
/// Snapshots that come and go during a compile are skipped. When `snapshots` closes, the last one is
/// compiled, the returned cell closes too, and the thread ends.
pub fn start_compiler(mut snapshots: Watcher<Snapshot>) -> io::Result<Watcher<Program>> {
    compile_after(Program::compile(&snapshots.latest()), snapshots, |_| {})
}

/// The same, from a `first` program. Each later one is given to `install` before it is published.
pub fn compile_after(
    first: Program,
    mut snapshots: Watcher<Snapshot>,
    mut install: impl FnMut(&Program) + Send + 'static,
) -> io::Result<Watcher<Program>> {
    let (mut programs, watcher) = cell::channel(first);
    thread::Builder::new().name("flowsnap-compiler".into()).spawn(move || {
        while let Some(snapshot) = snapshots.wait_changed() {
            let program = programs.load().next(&snapshot);
            install(&program);
            programs.publish(program);
        }
    })?;
    Ok(watcher)
}
