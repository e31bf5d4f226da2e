//! Ports that leave the embedded switch and come back: one at a time, and in bursts.
//!
//! Each figure is the CPU time of the whole process for one change, the submitter's included.

use flowsnap::{Flowsnap, Transaction};

use crate::{block_on, fleet, process_cpu_time};

const LONE_CHANGES: usize = 2000;
const BURSTS: usize = 4;

pub(super) fn run(guests: usize) -> Vec<(&'static str, f64)> {
    let flowsnap = crate::start(fleet::config(guests));

    // A stride that is prime spreads the guests over all networks.
    let chosen = || (0..LONE_CHANGES / 2).map(|turn| turn * 7919 % guests);
    let lone = cpu_for_each(LONE_CHANGES, || {
        for change in chosen().flat_map(|guest| [fleet::departure(guest), fleet::arrival(guest)]) {
            install(&flowsnap, [change]);
        }
    });
    // All have left before the first returns, so no change cancels another.
    let burst = cpu_for_each(BURSTS * guests, || {
        for change in [fleet::departure, fleet::arrival].into_iter().cycle().take(BURSTS) {
            install(&flowsnap, (0..guests).map(change));
        }
    });
    assert!(flowsnap.program().flow_count() > 8 * guests, "every port has its flows");
    vec![("lone", lone), ("burst", burst)]
}

fn cpu_for_each(changes: usize, work: impl FnOnce()) -> f64 {
    let before = process_cpu_time();
    work();
    (process_cpu_time() - before).as_secs_f64() / changes as f64
}

/// Submits each change without waiting, and then waits until the switch has them all.
fn install(flowsnap: &Flowsnap, changes: impl IntoIterator<Item = Transaction>) {
    let answers = Vec::from_iter(changes.into_iter().map(|change| flowsnap.submit(change)));
    let versions = answers.into_iter().map(|answer| answer.wait().expect("a valid change"));
    block_on(flowsnap.installed(versions.max().expect("a change"))).expect("the switch runs");
}
