//! What the comparisons with OVN share: a second try when it falls silent, and the switch's part.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use flowsnap_testkit::{OvnSilence, Switch};

const ATTEMPTS: usize = 3;

static REPEATS: AtomicUsize = AtomicUsize::new(0);

/// Does `run`, which starts an OVN of its own. If that stops answering, it says so and starts over.
pub fn patiently<T>(run: impl Fn() -> T) -> T {
    for _ in 1..ATTEMPTS {
        match panic::catch_unwind(AssertUnwindSafe(&run)) {
            Ok(result) => return result,
            Err(cause) if cause.is::<OvnSilence>() => eprintln!("The run is repeated."),
            Err(cause) => panic::resume_unwind(cause),
        }
        REPEATS.fetch_add(1, Relaxed);
    }
    run()
}

/// How many runs were repeated since this was last asked.
pub fn take_repeats() -> usize {
    REPEATS.swap(0, Relaxed)
}

/// Also gives the CPU time that ovs-vswitchd and its ovsdb-server spend during `work`.
pub fn with_share<T>(switch: &Switch, work: impl FnOnce() -> T) -> (T, Duration) {
    let spent = || switch.vswitchd().cpu_time() + switch.ovsdb().cpu_time();
    let before = spent();
    (work(), spent().saturating_sub(before))
}
