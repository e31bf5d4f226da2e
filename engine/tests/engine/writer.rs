use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use flowsnap_engine::{
    Answer, CommitError, ConfigError, Engine, EngineBuilder, Kind, Numbering, Report, Snapshot,
    Transaction, Version, block_on_for, cell,
};

use crate::{BASE, change, config, guest};

const PATIENCE: Duration = Duration::from_secs(20);

fn add(number: u32) -> Transaction {
    change(|c| c.put_port(format!("p{number}"), guest(number)))
}

fn outcome(answer: Answer) -> Result<u64, CommitError> {
    block_on_for(PATIENCE, answer).expect("no answer came").map(Version::get)
}

/// Holds the writer in each persist step until the test says how the step ends.
struct Disk {
    candidates: Receiver<Snapshot>,
    results: Sender<Result<(), &'static str>>,
}

impl Disk {
    fn under(builder: EngineBuilder) -> (Engine, Self) {
        let ((entered, candidates), (results, verdicts)) = (mpsc::channel(), mpsc::channel());
        let engine = builder.persist(move |_, candidate| {
            entered.send(candidate.clone())?;
            Ok(verdicts.recv_timeout(PATIENCE).unwrap_or(Ok(()))?)
        });
        (engine.start().unwrap(), Self { candidates, results })
    }

    fn candidate(&self) -> Snapshot {
        self.candidates.recv_timeout(PATIENCE).unwrap()
    }

    fn finish(&self, result: Result<(), &'static str>) {
        self.results.send(result).unwrap();
    }
}

fn builder() -> EngineBuilder {
    Engine::builder(config(BASE))
}

#[test]
fn what_waits_becomes_one_snapshot_and_a_refusal_fails_alone() {
    let (engine, disk) = Disk::under(builder().version(Version::new(40)));
    let first = engine.submit(add(2));
    disk.candidate();
    let passing = change(|c| c.delete_port("p3"));
    let burst = [add(3), add(1), passing, add(4)].map(|transaction| engine.submit(transaction));
    assert_eq!(engine.snapshot().version().get(), 40, "nothing is seen before it is stored");
    disk.finish(Ok(()));
    assert!(disk.candidate().ports().keys().eq(&["p2", "p4", "web1"]));
    disk.finish(Ok(()));

    assert_eq!(outcome(first).unwrap(), 41);
    assert_eq!(burst.map(|answer| outcome(answer).ok()), [Some(42), None, Some(43), Some(44)]);
    let stats = engine.stats();
    assert_eq!((stats.transactions, stats.refused, stats.snapshots), (4, 1, 2));
}

#[test]
fn a_batch_that_cannot_be_stored_is_undone() {
    let (engine, disk) = Disk::under(builder());
    let before = engine.snapshot();
    let displacing = change(|c| c.put_port("p2", guest(2).with_ofport(1)));
    let answer = engine.submit(displacing);
    disk.finish(Err("the disk is full"));
    assert!(outcome(answer).unwrap_err().to_string().contains("the disk is full"));
    assert_eq!(engine.snapshot(), before);

    disk.finish(Ok(()));
    assert_eq!(outcome(engine.submit(Transaction::new())).unwrap(), 2);
    let after = engine.snapshot();
    assert_eq!((after.config(), after.links()), (before.config(), before.links()));
}

#[test]
fn admission_sees_the_candidate_and_the_networks_concerned() {
    let two_at_most = |candidate: &Snapshot, networks: &[flowsnap_engine::Name]| match networks
        .iter()
        .find(|network| candidate.load(network).local_ports > 2)
    {
        Some(network) => Err(ConfigError::at(Kind::Network, network, "too many ports")),
        None => Ok(()),
    };
    let engine = builder().admission(two_at_most).start().unwrap();
    outcome(engine.submit(add(2))).unwrap();
    let Err(CommitError::Refused(error)) = outcome(engine.submit(add(3))) else { panic!() };
    assert_eq!(error.path(), "networks.blue");
    outcome(engine.submit(Transaction::new())).unwrap();
    assert_eq!((engine.snapshot().ports().len(), engine.snapshot().links().len()), (2, 3));

    let mut crowded = config(BASE);
    crowded.put("p2", guest(2));
    crowded.put("p3", guest(3));
    let error = Engine::builder(crowded).admission(two_at_most).start().unwrap_err();
    assert_eq!(error.location().unwrap().line, 2);
}

#[test]
fn a_full_intake_holds_back_changes_but_not_reports() {
    let (engine, disk) = Disk::under(builder().numbering(Numbering::Switch).capacity(1));
    let first = engine.submit(add(2));
    disk.candidate();
    let waiting = engine.submit(add(3));
    assert!(block_on_for(Duration::ZERO, engine.enqueue(add(4))).is_none());
    engine.report(Report::new());
    disk.finish(Ok(()));

    disk.candidate();
    assert_eq!((engine.snapshot().version().get(), engine.snapshot().reports()), (2, 1));
    disk.finish(Ok(()));
    assert_eq!([first, waiting].map(|answer| outcome(answer).unwrap()), [2, 3]);
    assert!(!engine.snapshot().ports().contains_key("p4"));
}

#[test]
fn shutdown_finishes_what_got_in() {
    let engine = builder().start().unwrap();
    let answers: Vec<_> = (2..100).map(|number| engine.submit(add(number))).collect();
    engine.shutdown();
    assert!(answers.into_iter().all(|answer| answer.is_ready() && outcome(answer).is_ok()));
    assert!(matches!(outcome(engine.submit(add(100))), Err(CommitError::Stopped)));
    assert_eq!(engine.snapshot().ports().len(), 99);
}

#[test]
fn a_panic_in_the_writer_is_answered_and_leaves_the_last_snapshot() {
    let engine = builder().persist(|_, _| panic!("a bug in the hook")).start().unwrap();
    assert!(matches!(outcome(engine.submit(add(2))), Err(CommitError::WriterPanicked)));
    assert_eq!(block_on_for(PATIENCE, engine.watch().changed()), Some(None));
    assert!(matches!(outcome(engine.submit(add(3))), Err(CommitError::Stopped)));
    assert_eq!(engine.snapshot().ports().len(), 1);
}

#[test]
fn the_publisher_frees_what_a_reader_held_last() {
    struct Traced(Arc<Mutex<Vec<ThreadId>>>);
    impl Drop for Traced {
        fn drop(&mut self) {
            self.0.lock().unwrap().push(thread::current().id());
        }
    }

    let freed_by = Arc::new(Mutex::new(Vec::new()));
    let (mut publisher, watcher) = cell::channel(Traced(Arc::clone(&freed_by)));
    let held = watcher.load();
    publisher.publish(Traced(Arc::default()));
    thread::spawn(move || drop(held)).join().unwrap();
    assert!(freed_by.lock().unwrap().is_empty());
    publisher.publish(Traced(Arc::default()));
    assert_eq!(*freed_by.lock().unwrap(), [thread::current().id()]);
}

#[test]
fn computed_edits_see_all_that_came_before_them_in_their_batch() {
    let (engine, disk) = Disk::under(Engine::builder(config(BASE)));
    let first = engine.submit(add(2));
    disk.candidate();
    let add_next = || Transaction::compute(|now| Ok(add(now.ports().len() as u32 + 1)));
    let give_up = Transaction::compute(|_| Err(ConfigError::new("no")));
    let stale = Transaction::compute(|_| Ok(add(9).expect_version(Version::FIRST).clone()));
    let answers = [add_next(), give_up, stale, add_next()].map(|change| engine.submit(change));
    disk.finish(Ok(()));
    disk.finish(Ok(()));

    assert_eq!(outcome(first).unwrap(), 2);
    assert_eq!(answers.map(|answer| outcome(answer).ok()), [Some(3), None, None, Some(4)]);
    assert!(engine.snapshot().ports().keys().map(|it| it.as_str()).eq(["p2", "p3", "p4", "web1"]));
}
