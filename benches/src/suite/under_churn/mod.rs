//! One handler on a core of its own, while 1,000 ports a second leave and come back.
//!
//! All else (submitting, the writer, the compiler, the installer) shares one other core. Stretches of
//! rest and of churn alternate, so that a drift of the machine touches both alike. The frames go
//! between guests that stay, in every network; those that come and go are their neighbours and
//! fellow members.

mod designs;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use flowsnap::Transaction;
use flowsnap_probe::cores::{pin_to, two_cores};
use flowsnap_probe::traffic::{self, Datagram};
use hdrhistogram::Histogram;

use self::designs::{Design, FullCopy, Locked};
use super::Options;
use crate::figure::Figure;
use crate::fleet;
use crate::report::{Goal, Report};

const CHANGES_A_SECOND: u32 = 1000;
const STRETCH: Duration = Duration::from_millis(500);
const STRETCHES_PER_RUN: u32 = 5;

/// Some stretches.
struct Measured {
    nanoseconds: Histogram<u64>,
    /// The frames a second of each.
    rates: Vec<u64>,
    changes: usize,
    submitting: Duration,
}

impl Measured {
    fn new() -> Self {
        let nanoseconds = Histogram::new_with_max(60_000_000_000, 2).expect("valid bounds");
        Self { nanoseconds, rates: Vec::new(), changes: 0, submitting: Duration::ZERO }
    }

    /// The rate of the slowest stretch (0), of the fastest (1), or of one in between.
    fn rate(&self, quantile: f64) -> Figure {
        let mut rates = self.rates.clone();
        rates.sort_unstable();
        Figure::Rate(rates[((rates.len() - 1) as f64 * quantile) as usize] as f64)
    }

    fn change_rate(&self) -> Figure {
        Figure::Rate(self.changes as f64 / self.submitting.as_secs_f64())
    }

    fn time(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.nanoseconds.value_at_quantile(quantile))
    }
}

pub(super) fn run(options: Options) -> Report {
    let guests = options.size.unwrap_or(10_000);
    let config = fleet::config(guests);
    // This starts the compiler's thread pool, which must not inherit a single core.
    flowsnap::compile(&config, None).expect("a valid fleet");
    let [own_core, other_core] = two_cores();
    let bench = Bench { guests, own_core, stretches: u32::from(options.runs) * STRETCHES_PER_RUN };
    let measure_all = || {
        pin_to(other_core);
        let ours = bench.measure(&flowsnap_probe::start(config.clone()));
        let locked = bench.measure(&Locked::start(&config));
        (ours, locked, bench.measure(&FullCopy::start(&config)))
    };
    let ([rest, churn], [_, locked], [_, copied]) =
        thread::scope(|scope| scope.spawn(measure_all).join()).expect("the measurements end");

    let mut report = Report::default();
    let peers = [("at rest", &rest), ("fair lock", &locked), ("full copy", &copied)];
    for (what, quantile) in
        [("Frames", 0.5), ("In the slowest stretch", 0.0), ("In the fastest", 1.0)]
    {
        for (name, peer) in peers {
            let row = report.row(what, churn.rate(quantile)).beside(name, peer.rate(quantile));
            if (what, name) == ("Frames", "at rest") {
                row.goal(Goal::Within(1.0 / 0.85));
            }
        }
    }
    for (name, peer) in &peers[1..] {
        report.row("Changes taken", churn.change_rate()).beside(name, peer.change_rate());
    }
    for (what, quantile) in [("One frame, median", 0.5), ("One frame, 99.9%", 0.999)] {
        for (name, peer) in peers {
            report.row(what, churn.time(quantile)).beside(name, peer.time(quantile));
        }
    }
    report
}

struct Bench {
    guests: usize,
    own_core: usize,
    stretches: u32,
}

impl Bench {
    /// At rest, and under churn.
    fn measure(&self, design: &impl Design) -> [Measured; 2] {
        let connections = traffic::scattered(self.guests, 0);
        let frames = traffic::establish(&mut design.switch().handler(), connections);
        let [mut rest, mut churn] = [Measured::new(), Measured::new()];
        let mut changes = fleet::churn(self.guests);
        for _ in 0..self.stretches {
            self.send_during(design, &frames, &mut rest, || thread::sleep(STRETCH));
            let (count, time) =
                self.send_during(design, &frames, &mut churn, || pace(design, &mut changes));
            churn.changes += count;
            churn.submitting += time;
        }
        [rest, churn]
    }

    fn send_during<T>(
        &self,
        design: &impl Design,
        frames: &[Datagram],
        sum: &mut Measured,
        work: impl FnOnce() -> T,
    ) -> T {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                pin_to(self.own_core);
                let (mut handler, start) = (design.switch().handler(), Instant::now());
                let (mut last, before) = (start, sum.nanoseconds.len());
                // The limit ends it should `work` panic.
                for frame in frames.iter().cycle().take_while(|_| !stop.load(Relaxed)).take(1 << 26)
                {
                    design.around(|| frame.send(&mut handler));
                    let now = Instant::now();
                    sum.nanoseconds.saturating_record((now - last).as_nanos() as u64);
                    last = now;
                }
                let sent = (sum.nanoseconds.len() - before) as f64;
                sum.rates.push((sent / (last - start).as_secs_f64()) as u64);
            });
            let outcome = work();
            stop.store(true, Relaxed);
            outcome
        })
    }
}

/// Submits changes on schedule for one stretch, or as many as the design can take, and gives their
/// number and the time that submitting took, once all are installed.
fn pace(
    design: &impl Design,
    changes: &mut impl Iterator<Item = Transaction>,
) -> (usize, Duration) {
    let (start, interval) = (Instant::now(), Duration::from_secs(1) / CHANGES_A_SECOND);
    let schedule =
        (0..).map(|turn| interval * turn).take_while(|due| start.elapsed().max(*due) < STRETCH);
    let mut submitted = 0;
    for (due, change) in schedule.zip(changes) {
        thread::sleep(due.saturating_sub(start.elapsed()));
        design.change(change);
        submitted += 1;
    }
    let time = start.elapsed();
    design.settle();
    (submitted, time)
}
