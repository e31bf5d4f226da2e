//! Workloads that measure flowsnap through the public API of release 0.1.0.
//!
//! `scripts/bench` builds this crate twice, against this tree and against that release, so that a
//! benchmark can set the two side by side in one run. To add a workload, write a module in
//! `workloads` and list it there.

pub mod cores;
pub mod fleet;
pub mod traffic;
pub mod workloads;

use std::time::Duration;

use flowsnap::{Config, Flowsnap, Transaction};
use nix::time::{ClockId, clock_gettime};

/// Waits for one of flowsnap's futures.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime =
            tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    }
    RUNTIME.with(|runtime| runtime.block_on(future))
}

/// Starts flowsnap on the embedded switch.
pub fn start(config: Config) -> Flowsnap {
    block_on(Flowsnap::builder(config).embedded().start()).expect("a valid workload")
}

/// Waits until the switch has every change that was submitted, none of which may be refused.
pub fn settle(flowsnap: &Flowsnap) {
    let last = flowsnap.submit(Transaction::new()).wait().expect("the writer runs");
    block_on(flowsnap.installed(last)).expect("the switch runs");
    assert_eq!(flowsnap.stats().engine.refused, 0);
}

/// The CPU time that this thread has used.
pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("a clock").into()
}

/// The CPU time that all threads of this process have used.
pub fn process_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).expect("a clock").into()
}
