//! One translator on a core of its own, while 5,000 ports a second leave and come back.
//!
//! All else (submitting, the writer, the compiler) shares one other core. Stretches of rest and of
//! churn alternate, so that a drift of the machine touches both alike. The packets go between guests
//! that stay, in every network; those that come and go are their neighbours and fellow members.

mod designs;

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use flowsnap::flow::{Field, Key};
use flowsnap::translate::{BridgeId, Continuation, Start};
use flowsnap::{Program, Transaction};
use flowsnap_xlate::{DatapathParts, Translator};
use hdrhistogram::Histogram;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use self::designs::{Design, FullCopy, Locked, Snapshots};
use super::Options;
use crate::figure::Figure;
use crate::fleet;
use crate::report::{Goal, Report};

const CHANGES_A_SECOND: u32 = 5000;
const STRETCH: Duration = Duration::from_secs(1);
/// On a shared machine the rate of one second is a fifth off that of the next.
const STRETCHES_PER_RUN: u32 = 5;
const CONNECTIONS: usize = 1000;
/// So many guests are away at a time, so that no arrival cancels a departure within a batch.
const AWAY: usize = 500;

/// One pass of a packet.
struct Pass {
    resumes: Option<Continuation>,
    key: Key,
    bridge: BridgeId,
}

impl Pass {
    fn start(&self) -> Start<'_> {
        self.resumes.as_ref().map_or(Start::Bridge(self.bridge), Start::Resume)
    }
}

/// The sum of some stretches.
struct Measured {
    nanoseconds: Histogram<u64>,
    changes: usize,
    /// The part of `time` in which they were submitted; the rest went on installing the last.
    submitting: Duration,
    time: Duration,
}

impl Measured {
    fn new() -> Self {
        let nanoseconds = Histogram::new_with_max(60_000_000_000, 2).expect("valid bounds");
        Self { nanoseconds, changes: 0, submitting: Duration::ZERO, time: Duration::ZERO }
    }

    fn rate(&self) -> f64 {
        self.nanoseconds.len() as f64 / self.time.as_secs_f64()
    }

    fn change_rate(&self) -> Figure {
        Figure::Rate(self.changes as f64 / self.submitting.as_secs_f64())
    }

    fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.nanoseconds.value_at_quantile(quantile))
    }
}

pub(super) fn run(options: Options) -> Report {
    let guests = options.size.unwrap_or(10_000);
    let config = fleet::config(guests);
    // This also starts the compiler's thread pool, which must not inherit a single core.
    let passes = passes(&flowsnap::compile(&config, None).expect("a valid fleet"), guests);
    let [own_core, other_core] = two_cores();
    let stretches = u32::from(options.runs) * STRETCHES_PER_RUN;
    let bench = Bench { passes, guests, own_core, stretches };
    let measure_all = || {
        pin_to(other_core);
        let ours = bench.measure(&Snapshots::start(&config));
        (ours, bench.measure(&Locked::start(&config)), bench.measure(&FullCopy::start(&config)))
    };
    let ([rest, churn], [_, locked], [_, copied]) =
        thread::scope(|scope| scope.spawn(measure_all).join()).expect("the measurements end");

    let mut report = Report::default();
    let rate = |measured: &Measured| Figure::Rate(measured.rate());
    let goal = Goal::Within(1.17);
    report.row("Translations under churn", rate(&churn)).beside("at rest", rate(&rest)).goal(goal);
    let peers = [("read-write lock", &locked), ("full copy", &copied)];
    for (name, peer) in peers {
        report.row("Translations under churn", rate(&churn)).beside(name, rate(peer));
    }
    let lag = churn.time.saturating_sub(churn.submitting) / stretches;
    report.row("From the last change until it is installed", lag);
    for (name, peer) in peers {
        report.row("Changes taken", churn.change_rate()).beside(name, peer.change_rate());
    }
    for (label, quantile) in [("median", 0.5), ("99%", 0.99), ("99.99%", 0.9999)] {
        for (name, peer) in [("at rest", &rest)].iter().chain(&peers) {
            let what = format!("One translation, {label}");
            report.row(what, churn.quantile(quantile)).beside(name, peer.quantile(quantile));
        }
    }
    report
}

struct Bench {
    passes: Vec<Pass>,
    guests: usize,
    own_core: usize,
    stretches: u32,
}

impl Bench {
    /// At rest, and under churn.
    fn measure(&self, design: &impl Design) -> [Measured; 2] {
        let [mut rest, mut churn] = [Measured::new(), Measured::new()];
        let mut changes = changes(self.guests);
        for _ in 0..self.stretches {
            self.translate_during(design, &mut rest, || thread::sleep(STRETCH));
            let (count, time) =
                self.translate_during(design, &mut churn, || pace(design, &mut changes));
            churn.changes += count;
            churn.submitting += time;
        }
        [rest, churn]
    }

    fn translate_during<T>(
        &self,
        design: &impl Design,
        sum: &mut Measured,
        work: impl FnOnce() -> T,
    ) -> T {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                pin_to(self.own_core);
                let mut translate = design.translator();
                let start = Instant::now();
                let mut last = start;
                // The limit ends it should `work` panic.
                for pass in
                    self.passes.iter().cycle().take_while(|_| !stop.load(Relaxed)).take(1 << 28)
                {
                    black_box(translate(pass));
                    let now = Instant::now();
                    sum.nanoseconds.saturating_record((now - last).as_nanos() as u64);
                    last = now;
                }
                sum.time += last - start;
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

/// The guests with odd numbers leave in a scattered order, and each comes back a while later.
fn changes(guests: usize) -> impl Iterator<Item = Transaction> {
    let (odd, away) = (guests / 2, AWAY.min(guests / 4));
    let guest = move |turn: usize| turn * 7919 % odd * 2 + 1;
    (0_usize..).flat_map(move |turn| {
        let back = turn.checked_sub(away).map(guest).map(fleet::arrival);
        [fleet::departure(guest(turn))].into_iter().chain(back)
    })
}

/// Every pass of TCP openings between guests with even numbers. Each reaches its destination.
fn passes(program: &Program, guests: usize) -> Vec<Pass> {
    const TRACKED_AND_NEW: u8 = 0x21;
    let (datapath, mut translator, mut passes) =
        (program.datapath(), Translator::new(), Vec::new());
    let port = |guest| datapath.port_named(&fleet::name(guest)).expect("the guest has a port");
    for from in (0..CONNECTIONS).map(|turn| turn * 7919 % (guests / 4) * 4) {
        let to = from + 2;
        let (macs, ips) = ([from, to].map(fleet::mac), [from, to].map(fleet::ipv4));
        let text = format!(
            "in_port={},dl_src={},dl_dst={},tcp,nw_src={},nw_dst={},tp_src=40000,tp_dst=80",
            fleet::name(from),
            macs[0],
            macs[1],
            ips[0],
            ips[1],
        );
        let bridge = port(from).bridge;
        let mut key = datapath.parse_packet(bridge, &text).expect("a valid packet");
        let mut resumes = None;
        loop {
            let pass = passes.push_mut(Pass { resumes, key: key.clone(), bridge });
            let translation = translator.translate(datapath, pass.start(), &pass.key);
            resumes = translation.continuations().first().cloned();
            if resumes.is_none() {
                assert!(translation.outputs().eq([port(to)]), "{text} is not delivered");
                break;
            }
            key.set(Field::CtState, TRACKED_AND_NEW);
        }
    }
    passes
}

/// The first and the last core that this process may use.
fn two_cores() -> [usize; 2] {
    let allowed = sched_getaffinity(Pid::from_raw(0)).expect("this thread's cores");
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    [cores.next_back(), cores.next()].map(|core| core.expect("this benchmark needs two cores"))
}

/// Threads that this one starts stay there too.
fn pin_to(core: usize) {
    let mut cores = CpuSet::new();
    cores
        .set(core)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cores))
        .expect("the core is ours");
}
