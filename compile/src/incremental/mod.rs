//! From one snapshot's flows to the next one's, at the cost of what changed.
//!
//! The flows of a snapshot are the sum of small *units*, each a pure function of the snapshot. To
//! advance, the units that may differ are derived twice: from the old snapshot to withdraw them, and
//! from the new to put them in. A [`FlowTable`] takes in those edits, most of which cancel.
//!
//! So nothing is remembered about a unit, nothing is mutated, and the work is that of the units
//! named. A full compile is the advance from the empty snapshot.

pub(crate) mod flow_table;
mod ids;
mod tally;

use std::collections::BTreeMap;
use std::{mem, thread};

pub use flow_table::{Definitions, FlowChange, FlowTable, definitions};
pub(crate) use flow_table::{Edit, Edits, Sign, Wish};
use flowsnap_engine::Name;
pub(crate) use ids::{Id, Identified, Ids};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
pub(crate) use tally::Tally;

pub(crate) const UNITS_IN_A_TASK: usize = 2048;
/// Fewer units are not worth starting another thread for, whose memory would all be fresh.
const UNITS_FOR_A_THREAD: usize = 8 * UNITS_IN_A_TASK;

/// Runs `work` on up to `threads` threads, which have ended when it returns: the global pool belongs
/// to the embedder. `None` if they could not be started, in which case `work` has not run.
fn in_own_pool<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> Option<R> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut started = Vec::new();
    let pool = ThreadPoolBuilder::new().num_threads(threads.min(cores)).spawn_handler(|worker| {
        let thread = thread::Builder::new().name(format!("flowsnap-compile-{}", worker.index()));
        thread.spawn(|| worker.run()).map(|thread| started.push(thread))
    });
    let outcome = pool.build().ok().map(|pool| pool.install(work));
    // A panic in `work` has been passed on already.
    started.into_iter().for_each(|thread| drop(thread.join()));
    outcome
}

pub(crate) type EditsByBridge<'a> = BTreeMap<&'a Name, Edits>;

/// The edits that `derive` makes of all `tasks`, in the order that [`FlowTable::apply`] needs.
/// `units` says how many units the tasks have between them.
pub(crate) fn sorted_edits<'a, T: Send>(
    tasks: impl Iterator<Item = T>,
    units: usize,
    derive: impl Fn(EditsByBridge<'a>, T) -> EditsByBridge<'a> + Send + Sync,
) -> EditsByBridge<'a> {
    if units <= UNITS_FOR_A_THREAD {
        return on_this_thread(tasks, derive);
    }
    let mut tasks = Vec::from_iter(tasks);
    let shared = in_own_pool(units.div_ceil(UNITS_FOR_A_THREAD), || {
        let shares = tasks.par_drain(..).fold(EditsByBridge::new, &derive);
        let mut all = shares.reduce(EditsByBridge::new, merge);
        all.values_mut().for_each(|edits| edits.flows.par_sort_by_cached_key(Edit::key));
        all
    });
    shared.unwrap_or_else(|| on_this_thread(tasks.into_iter(), derive))
}

fn on_this_thread<'a, T>(
    tasks: impl Iterator<Item = T>,
    derive: impl Fn(EditsByBridge<'a>, T) -> EditsByBridge<'a>,
) -> EditsByBridge<'a> {
    let mut all = tasks.fold(EditsByBridge::new(), derive);
    all.values_mut().for_each(|edits| edits.flows.sort_by_cached_key(Edit::key));
    all
}

fn merge<'a>(mut all: EditsByBridge<'a>, more: EditsByBridge<'a>) -> EditsByBridge<'a> {
    for (bridge, mut edits) in more {
        let held = all.entry(bridge).or_default();
        // Order does not matter yet, so the shorter list is the one to be copied.
        if held.flows.len() < edits.flows.len() {
            mem::swap(held, &mut edits);
        }
        held.flows.extend(edits.flows);
        held.definitions.extend(edits.definitions);
    }
    all
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::sync::Arc;

    #[test]
    fn the_threads_of_a_pool_have_ended_when_its_work_has() {
        thread_local!(static HELD: OnceCell<Arc<()>> = const { OnceCell::new() });
        let token = Arc::new(());
        let hold = |_: rayon::BroadcastContext| HELD.with(|held| held.set(token.clone()).unwrap());
        let holders = super::in_own_pool(2, || rayon::broadcast(hold).len());
        assert!(holders > Some(0));
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
