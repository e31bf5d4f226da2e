//! Real threads on the real arc-swap and persistent maps, which loom cannot see into.

use std::sync::Arc;
use std::thread;

use flowsnap_engine::cell::Watcher;
use flowsnap_engine::{Engine, Snapshot, Transaction};

use crate::{BASE, config, guest};

const SUBMITTERS: u32 = 4;
const ROUNDS: u32 = 400;

/// Replaces a submitter's pair of ports with the next pair, so it is refused if it comes out of
/// order, and half of it would show as an odd count.
fn next_pair(submitter: u32, round: u32) -> Transaction {
    let mut transaction = Transaction::new();
    for side in 0..2 {
        let name = |round| format!("p{submitter}-{round}-{side}");
        transaction.put_port(name(round), guest(2 + 2 * (submitter * ROUNDS + round) + side));
        if round > 0 {
            transaction.delete_port(name(round - 1));
        }
    }
    transaction
}

fn submit(engine: &Engine, submitter: u32) {
    for burst in (0..ROUNDS).step_by(8) {
        let answers: Vec<_> =
            (burst..burst + 8).map(|round| engine.submit(next_pair(submitter, round))).collect();
        for answer in answers {
            let version = answer.wait().unwrap();
            assert!(engine.snapshot().version() >= version);
        }
    }
}

/// Reads until the last version, and checks that each snapshot is whole.
fn read(mut next: impl FnMut() -> Option<Arc<Snapshot>>) {
    let mut version = 0;
    while version <= u64::from(SUBMITTERS * ROUNDS) {
        let snapshot = next().expect("the engine stopped early");
        assert!(snapshot.version().get() >= version);
        version = snapshot.version().get();
        assert_eq!(snapshot.ports().len() % 2, 1);
        assert!(snapshot.ports_on("blue").iter().eq(snapshot.ports().keys()));
        assert_eq!(snapshot.links().len(), snapshot.ports().len() + 1);
    }
}

fn spin(watcher: &Watcher<Snapshot>) {
    let (mut cached, mut closing) = (watcher.cached(), watcher.clone());
    read(|| {
        thread::yield_now();
        let changed = flowsnap_engine::block_on_for(std::time::Duration::ZERO, closing.changed());
        (changed != Some(None)).then(|| Arc::clone(cached.get()))
    });
}

#[test]
fn readers_see_whole_snapshots_in_order_while_submitters_crowd_a_small_intake() {
    let engine = &Engine::builder(config(BASE)).capacity(6).start().unwrap();
    let first = Arc::downgrade(&engine.snapshot());
    thread::scope(|scope| {
        let (spinning, mut sleeping) = (engine.watch(), engine.watch());
        scope.spawn(move || spin(&spinning));
        scope.spawn(move || read(|| sleeping.wait_changed()));
        let submitters: Vec<_> =
            (0..SUBMITTERS).map(|id| scope.spawn(move || submit(engine, id))).collect();
        let results: Vec<_> = submitters.into_iter().map(|thread| thread.join()).collect();
        // Ends the readers even if a submitter failed.
        engine.shutdown();
        assert!(results.iter().all(Result::is_ok));
    });
    assert_eq!(engine.stats().transactions, u64::from(SUBMITTERS * ROUNDS));
    assert!(first.upgrade().is_none(), "old snapshots are freed");
}
