//! One live line on standard error that says what long work is doing. Only a terminal gets it.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::words::number;

pub(crate) const TICK: Duration = Duration::from_millis(100);
/// Work that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";
/// A line that wraps cannot be drawn over.
const WIDTH: usize = 79;

fn is_live() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Replaces the live line; an empty one makes room for other output.
pub(crate) fn draw(line: &str) {
    if is_live() {
        _ = write!(io::stderr().lock(), "{CLEAR_LINE}{line:.WIDTH$}");
    }
}

#[derive(Default)]
struct Step {
    text: Mutex<String>,
    done: AtomicU64,
}

impl Step {
    fn line(&self, time: Duration) -> String {
        let (text, seconds) = (self.text.lock(), time.as_secs_f64());
        let text = text.unwrap_or_else(PoisonError::into_inner);
        match self.done.load(Relaxed) {
            0 => format!("{seconds:5.1} s  {text}"),
            done => format!("{seconds:5.1} s  {text}: {}", number(done)),
        }
    }
}

/// Keeps the line up to date from a thread of its own, until it is ended.
pub(crate) struct Progress {
    step: Arc<Step>,
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Progress {
    /// `None` where nobody would see it.
    pub(crate) fn start() -> Option<Self> {
        let (running, ended) = is_live().then(mpsc::channel)?;
        let (step, start) = (Arc::<Step>::default(), Instant::now());
        let shown = step.clone();
        let redraw = move || {
            let mut pause = DELAY;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                draw(&shown.line(start.elapsed()));
                pause = TICK;
            }
            if pause == TICK {
                draw("");
            }
        };
        let thread = thread::Builder::new().name("progress".into()).spawn(redraw).ok()?;
        Some(Self { step, running, thread })
    }

    pub(crate) fn begin(&self, step: String) {
        *self.step.text.lock().unwrap_or_else(PoisonError::into_inner) = step;
        self.step.done.store(0, Relaxed);
    }

    pub(crate) fn count_one(&self) {
        self.step.done.fetch_add(1, Relaxed);
    }

    /// Returns once the line is gone.
    pub(crate) fn end(self) {
        drop(self.running);
        _ = self.thread.join();
    }
}
