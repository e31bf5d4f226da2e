//! Keeping threads on cores of their own.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The last and the first core that this thread may use.
pub fn two_cores() -> [usize; 2] {
    let allowed = sched_getaffinity(Pid::from_raw(0)).expect("this thread's cores");
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    [cores.next_back(), cores.next()].map(|core| core.expect("this benchmark needs two cores"))
}

/// Keeps this thread on one core. Threads that it starts stay there too.
pub fn pin_to(core: usize) {
    let mut cores = CpuSet::new();
    cores
        .set(core)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cores))
        .expect("the core is ours");
}
