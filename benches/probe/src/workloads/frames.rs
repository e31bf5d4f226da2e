//! Cached frames through the embedded switch: on one thread, on two, and under churn.

use std::thread;
use std::time::{Duration, Instant};

use flowsnap::Flowsnap;
use flowsnap::embedded::{EmbeddedSwitch, Handler};

use crate::cores::{pin_to, two_cores};
use crate::traffic::{self, Datagram};
use crate::{fleet, settle, thread_cpu_time};

const STRETCH: Duration = Duration::from_millis(500);
const CHANGE_INTERVAL: Duration = Duration::from_millis(1);
const TURN: Duration = Duration::from_millis(100);
const ROUNDS: u32 = 5;

struct Stretch {
    /// Frames a second, by the clock.
    rate: f64,
    /// The thread's CPU time for each frame.
    cpu: f64,
}

pub(super) fn run(guests: usize) -> Vec<(&'static str, f64)> {
    let flowsnap = crate::start(fleet::config(guests));
    let switch = flowsnap.embedded().expect("the embedded switch");
    let establish = |connections| traffic::establish(&mut switch.handler(), connections);

    let first = establish(traffic::scattered(guests, 0));
    let rest = send(switch, &first, STRETCH);
    let before = switch.stats();
    let churn = during_churn(&flowsnap, guests, || send(switch, &first, 4 * STRETCH));
    let after = switch.stats();
    let (hits, misses) = (after.hits - before.hits, after.translations - before.translations);

    let second = establish(traffic::scattered(guests, 1));
    first.iter().for_each(|datagram| datagram.send(&mut switch.handler()));
    let (rate_of_one, rate_of_two) = on_one_and_two_cores(switch, [&first, &second]);

    let unanswered = Vec::from_iter(traffic::scattered(guests, 2).into_iter().map(|it| it.request));
    (0..2).for_each(|_| unanswered.iter().for_each(|it| it.send(&mut switch.handler())));
    vec![
        ("frame", rest.cpu),
        ("unanswered", send(switch, &unanswered, STRETCH).cpu),
        ("between_two", send(switch, &establish(traffic::between_two()), STRETCH).cpu),
        ("rate", rest.rate),
        ("rate_of_one", rate_of_one),
        ("rate_of_two", rate_of_two),
        ("rate_under_churn", churn.rate),
        ("frame_under_churn", churn.cpu),
        ("hits_under_churn", hits as f64 / (hits + misses) as f64),
    ]
}

/// Frames a second of one thread alone, and of two together. A shared machine's cores change their
/// speed from one moment to the next, so short turns of the one, the other and both alternate.
fn on_one_and_two_cores(switch: &EmbeddedSwitch, sets: [&[Datagram]; 2]) -> (f64, f64) {
    let (cores, clock) = (two_cores(), Instant::now() + TURN);
    let take_turns = |own: usize| {
        pin_to(cores[own]);
        let mut handler = switch.handler();
        let mut rate_in = |turn: u32| {
            thread::sleep((clock + TURN * turn).saturating_duration_since(Instant::now()));
            // It ends a little early, since it stops only after a whole set.
            send_with(&mut handler, sets[own], TURN * 9 / 10).rate / f64::from(ROUNDS)
        };
        (0..ROUNDS).fold((0.0, 0.0), |(alone, together), round| {
            (alone + rate_in(3 * round + own as u32), together + rate_in(3 * round + 2))
        })
    };
    let [one, other] = thread::scope(|scope| {
        let threads = [0, 1].map(|own| scope.spawn(move || take_turns(own)));
        threads.map(|thread| thread.join().expect("every frame is delivered"))
    });
    (f64::midpoint(one.0, other.0), one.1 + other.1)
}

fn send(switch: &EmbeddedSwitch, datagrams: &[Datagram], time: Duration) -> Stretch {
    send_with(&mut switch.handler(), datagrams, time)
}

/// Sends the datagrams in turn, over and over.
fn send_with(handler: &mut Handler, datagrams: &[Datagram], time: Duration) -> Stretch {
    let (start, cpu, mut frames) = (Instant::now(), thread_cpu_time(), 0.0);
    while start.elapsed() < time {
        datagrams.iter().for_each(|datagram| datagram.send(handler));
        frames += datagrams.len() as f64;
    }
    let cpu = (thread_cpu_time() - cpu).as_secs_f64() / frames;
    Stretch { rate: frames / start.elapsed().as_secs_f64(), cpu }
}

/// Does `work` on another thread, while this one submits changes on schedule.
fn during_churn<T: Send>(flowsnap: &Flowsnap, guests: usize, work: impl FnOnce() -> T + Send) -> T {
    let mut changes = fleet::churn(guests);
    // At first guests only leave.
    changes.by_ref().take(guests / 20).for_each(|change| drop(flowsnap.submit(change)));
    settle(flowsnap);
    let outcome = thread::scope(|scope| {
        let (worker, start) = (scope.spawn(work), Instant::now());
        for (turn, change) in (0..).zip(changes).take_while(|_| !worker.is_finished()) {
            thread::sleep((CHANGE_INTERVAL * turn).saturating_sub(start.elapsed()));
            drop(flowsnap.submit(change));
        }
        worker.join().expect("every frame is delivered")
    });
    settle(flowsnap);
    outcome
}
