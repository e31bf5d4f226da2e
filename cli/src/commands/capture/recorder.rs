//! The loop that moves frames from the listeners to the sink.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::failed_to;
use super::listener::Listener;
use super::sink::Sink;
use crate::failure::{Failure, Result};

/// While frames flow, the recorder sleeps between batches. If it waited on the socket, the switch
/// would have to wake it for each frame, at the watched port's expense.
const BETWEEN_BATCHES: Duration = Duration::from_millis(2);
/// So many frames are taken from one listener before the others have their turn.
const BATCH: usize = 1024;
const IDLE_MILLISECONDS: u8 = 50;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) captured: u64,
    pub(super) dropped: u64,
}

pub(super) struct Recorder {
    listeners: Vec<Listener>,
    sink: Sink,
    buffer: Vec<u8>,
    limit: u64,
    /// Once it is set, the recorder ends as soon as it has caught up.
    stop: Arc<AtomicBool>,
    counts: Counts,
}

impl Recorder {
    pub(super) fn new(
        listeners: Vec<Listener>,
        sink: Sink,
        snaplen: u32,
        limit: Option<u64>,
        stop: Arc<AtomicBool>,
    ) -> Self {
        let (buffer, limit) = (vec![0; snaplen as usize], limit.unwrap_or(u64::MAX));
        Self { listeners, sink, buffer, limit, stop, counts: Counts::default() }
    }

    pub(super) fn run(mut self) -> Result<Counts> {
        match self.record() {
            Ok(()) | Err(Failure::ClosedPipe) => Ok(self.counts),
            Err(failure) => Err(failure),
        }
    }

    fn record(&mut self) -> Result {
        while self.counts.captured < self.limit {
            let is_last = self.stop.load(Ordering::Relaxed);
            let taken = self.take_batches()?;
            self.sink.flush()?;
            match taken {
                BATCH => {}
                _ if is_last => break,
                0 => self.wait()?,
                _ => thread::sleep(BETWEEN_BATCHES),
            }
        }
        Ok(())
    }

    /// Gives the size of the largest batch.
    fn take_batches(&mut self) -> Result<usize> {
        let unreadable = |error| failed_to("read from the capture's link", error);
        let mut largest = 0;
        for listener in &mut self.listeners {
            let mut taken = 0;
            while taken < BATCH
                && self.counts.captured < self.limit
                && let Some(frame) = listener.receive(&mut self.buffer).map_err(unreadable)?
            {
                self.sink.write(&frame)?;
                self.counts.captured += 1;
                taken += 1;
            }
            self.counts.dropped += listener.take_dropped().map_err(unreadable)?;
            largest = largest.max(taken);
        }
        Ok(largest)
    }

    /// Waits for a frame. A reader that goes away is noticed even if none comes.
    fn wait(&self) -> Result {
        let sink = PollFd::new(self.sink.as_fd(), PollFlags::empty());
        let listeners = self.listeners.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
        let mut watched = Vec::from_iter([sink].into_iter().chain(listeners));
        match poll(&mut watched, IDLE_MILLISECONDS) {
            Ok(_) if watched[0].any() == Some(true) => Err(Failure::ClosedPipe),
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(failed_to("wait for frames", error)),
        }
    }
}
