use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use flowsnap_loom_tests::concurrent::cell::Watcher;
use flowsnap_loom_tests::concurrent::promise::Pending;
use flowsnap_loom_tests::concurrent::wait::block_on;
use flowsnap_loom_tests::concurrent::writer::{Intake, Machine, Outcome, writer};
use loom::thread::{self, JoinHandle};

use crate::check;

/// A machine that appends text, and whose receipt is the length so far.
#[derive(Default)]
struct Log {
    staged: State,
    committed: State,
}

#[derive(Clone, Default)]
struct State {
    text: String,
    reports: u32,
}

const REFUSED: &str = "refused";
const UNSTORABLE: &str = "!";
const PANIC: &str = "panic";

impl Machine for Log {
    type Change = &'static str;
    type Report = u32;
    type State = State;
    type Receipt = usize;
    type Error = &'static str;

    fn stage(&mut self, change: &'static str) -> Outcome<Self> {
        match change {
            REFUSED => return Err(REFUSED),
            PANIC => resume_unwind(Box::new(PANIC)),
            _ => self.staged.text += change,
        }
        Ok(self.staged.text.len())
    }

    fn commit(&mut self) -> Result<State, &'static str> {
        if self.staged.text.contains(UNSTORABLE) {
            self.staged = self.committed.clone();
            return Err(UNSTORABLE);
        }
        self.committed = self.staged.clone();
        Ok(self.staged.clone())
    }

    fn absorb(&mut self, report: u32) -> State {
        self.staged.reports += report;
        self.committed = self.staged.clone();
        self.staged.clone()
    }

    fn merge(earlier: &mut u32, later: u32) {
        *earlier += later;
    }
}

#[derive(Clone)]
struct Handle {
    intake: Arc<Intake<Log>>,
    states: Watcher<State>,
}

fn start(capacity: usize) -> (Handle, JoinHandle<()>) {
    let (intake, writer, states) = writer(Log::default(), State::default(), capacity);
    let thread = thread::spawn(|| _ = catch_unwind(AssertUnwindSafe(|| writer.run())));
    (Handle { intake, states }, thread)
}

impl Handle {
    fn submit(&self, change: &'static str) -> Option<Pending<Outcome<Log>>> {
        block_on(self.intake.submit(change))
    }

    fn commit(&self, change: &'static str) -> Option<Outcome<Log>> {
        block_on(self.submit(change)?)
    }

    fn spawn<T: 'static>(&self, work: impl FnOnce(Self) -> T + 'static) -> JoinHandle<T> {
        let handle = self.clone();
        thread::spawn(|| work(handle))
    }

    fn text(&self) -> String {
        self.states.load().text.clone()
    }

    fn stop(&self, writer: JoinHandle<()>) -> String {
        self.intake.close();
        writer.join().unwrap();
        self.text()
    }
}

#[test]
fn no_submission_is_lost_or_reordered() {
    check(2, || {
        let (handle, writer) = start(4);
        let other = handle.spawn(|handle| drop(["x", "y"].map(|change| handle.submit(change))));
        drop(["a", "b"].map(|change| handle.submit(change)));
        other.join().unwrap();
        let text = handle.stop(writer);
        assert_eq!(text.replace(['x', 'y'], ""), "ab");
        assert_eq!(text.replace(['a', 'b'], ""), "xy");
    });
}

#[test]
fn an_acknowledged_change_is_visible() {
    check(3, || {
        let (handle, writer) = start(4);
        let mut cached = handle.states.cached();
        assert_eq!(handle.commit("a"), Some(Ok(1)));
        assert_eq!(handle.text(), "a");
        assert_eq!(cached.get().text, "a");
        handle.stop(writer);
    });
}

#[test]
fn a_reader_sees_whole_transactions_and_never_goes_back() {
    check(2, || {
        let (handle, writer) = start(4);
        let reader = handle.spawn(|handle| [handle.text(), handle.text()]);
        handle.intake.report(1);
        drop(["aa", "bb"].map(|change| handle.submit(change)));
        let [first, second] = reader.join().unwrap();
        assert!(["", "aa", "aabb"].contains(&first.as_str()), "saw {first}");
        assert!(second.starts_with(&first), "{second} after {first}");
        assert_eq!(handle.stop(writer), "aabb");
    });
}

#[test]
fn a_sleeping_writer_is_woken_by_each_change_and_report() {
    check(3, || {
        let (mut handle, writer) = start(4);
        handle.intake.report(1);
        handle.intake.report(2);
        assert!(handle.states.wait_until(|state| state.reports == 3).is_some());
        assert_eq!(handle.commit("a"), Some(Ok(1)));
        handle.stop(writer);
    });
}

#[test]
fn a_full_intake_unblocks() {
    check(2, || {
        let (handle, writer) = start(1);
        let other = handle.spawn(|handle| handle.submit("x").is_some());
        assert!(handle.submit("a").is_some() && handle.submit("b").is_some());
        assert!(other.join().unwrap());
        assert_eq!(handle.stop(writer).len(), 3);
    });
}

#[test]
fn shutdown_answers_everyone() {
    check(2, || {
        let (handle, writer) = start(1);
        let submitter = handle.spawn(|handle| {
            ["a", "b"].map(|change| handle.submit(change)).map(|got_in| got_in.map(block_on))
        });
        let text = handle.stop(writer);
        let expected = match text.as_str() {
            "" => [None, None],
            "a" => [Some(Some(Ok(1))), None],
            _ => [Some(Some(Ok(1))), Some(Some(Ok(2)))],
        };
        assert_eq!(submitter.join().unwrap(), expected);
    });
}

#[test]
fn a_panicking_writer_answers_everyone() {
    check(2, || {
        let (handle, writer) = start(1);
        let other = handle.spawn(|handle| handle.commit("x"));
        assert_eq!(handle.commit(PANIC), None);
        let acknowledged = other.join().unwrap().is_some();
        writer.join().unwrap();
        assert_eq!(handle.text(), if acknowledged { "x" } else { "" });
    });
}

#[test]
fn a_refusal_fails_alone() {
    check(3, || {
        let (handle, writer) = start(4);
        let answers = ["a", REFUSED, "b"].map(|change| handle.submit(change).unwrap());
        assert_eq!(handle.stop(writer), "ab");
        assert_eq!(answers.map(block_on), [Some(Ok(1)), Some(Err(REFUSED)), Some(Ok(2))]);
    });
}

#[test]
fn a_batch_that_is_not_stored_is_neither_seen_nor_acknowledged() {
    check(3, || {
        let (handle, writer) = start(4);
        let answers = ["a", UNSTORABLE].map(|change| handle.submit(change).unwrap());
        let text = handle.stop(writer);
        let [good, bad] = answers.map(|answer| block_on(answer).unwrap());
        assert_eq!(bad, Err(UNSTORABLE));
        assert_eq!(text, if good.is_ok() { "a" } else { "" });
    });
}
