//! Time and memory, and the middle of several runs.

use std::fmt::{self, Display};
use std::fs;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// How long `work` takes.
pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The middle value; of an even number, the upper one.
pub fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort();
    values.swap_remove(values.len() / 2)
}

/// What a process spent. Between processes it travels as the line that `meter` prints.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// By the clock.
    pub time: Duration,
    /// Of all its threads, in the kernel too. It leaves out waiting for the switch.
    pub cpu_time: Duration,
    /// The most resident memory, in bytes.
    pub peak_memory: u64,
}

impl Cost {
    /// What this process spends on `work`. The peak is that of its whole life so far.
    pub fn of(work: impl FnOnce()) -> Self {
        let cpu_time = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
        let before = cpu_time();
        let time = timed(work);
        let cpu_time = cpu_time() - before;
        let status = fs::read_to_string("/proc/self/status").expect("this process's status");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let kib: u64 = kib.and_then(|kib| kib.trim().parse().ok()).expect("a VmHWM line");
        Self { time, cpu_time, peak_memory: kib << 10 }
    }

    /// Reads the line that `meter` prints.
    pub fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u64>().ok());
        Some(Self {
            time: Duration::from_micros(numbers.next()??),
            cpu_time: Duration::from_micros(numbers.next()??),
            peak_memory: numbers.next()?? << 10,
        })
    }

    /// The median of each figure.
    pub fn median(runs: impl IntoIterator<Item = Self>) -> Self {
        let runs = Vec::from_iter(runs);
        Self {
            time: median(runs.iter().map(|run| run.time)),
            cpu_time: median(runs.iter().map(|run| run.cpu_time)),
            peak_memory: median(runs.iter().map(|run| run.peak_memory)),
        }
    }
}

impl Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (time, cpu_time) = (self.time.as_micros(), self.cpu_time.as_micros());
        write!(f, "{time} {cpu_time} {}", self.peak_memory >> 10)
    }
}
