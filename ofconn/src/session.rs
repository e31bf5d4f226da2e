//! What the OpenFlow and OVSDB sessions have in common.
//!
//! A session is a state machine without I/O. Requests, received bytes and the time go in; bytes to
//! send, events and a deadline come out. Any [`Fault`] ends it for good.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};

/// One connection's protocol state.
pub(crate) trait Session: Send + 'static {
    type Request: Send;
    type Event: Send;

    fn handle_request(&mut self, request: Self::Request);

    /// Consumes every whole message in `input`, and leaves the rest for the next call.
    fn handle_input(&mut self, input: &mut BytesMut, now: Instant) -> Result<(), Fault>;

    /// To be called once [`Session::deadline`] has passed.
    fn handle_timeout(&mut self, now: Instant) -> Result<(), Fault>;

    fn deadline(&self) -> Instant;

    fn outbox(&mut self) -> &mut Outbox;

    fn poll_event(&mut self) -> Option<Self::Event>;
}

/// Why a session ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the switch closed the connection")]
    Closed,
    #[error("{0}")]
    Io(String),
    #[error("the switch was silent for {0:.1?}")]
    Silent(Duration),
    #[error("the switch sent something unintelligible: {0}")]
    Garbage(String),
    #[error("{0}")]
    Refused(String),
}

impl Fault {
    pub(crate) fn garbage(what: impl ToString) -> Self {
        Self::Garbage(what.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

/// Bytes waiting to be written. A large bundle is queued as it is, without a copy.
#[derive(Debug, Default)]
pub(crate) struct Outbox(VecDeque<Bytes>);

impl Outbox {
    pub(crate) fn push(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.0.push_back(bytes.into());
        }
    }

    /// The next bytes to write; empty if there are none.
    pub(crate) fn front(&self) -> &[u8] {
        self.0.front().map_or(&[], |bytes| bytes)
    }

    /// Forgets the first `written` bytes of [`Outbox::front`].
    pub(crate) fn advance(&mut self, written: usize) {
        if let Some(front) = self.0.front_mut() {
            front.advance(written);
        }
        self.0.pop_front_if(|front| front.is_empty());
    }

    #[cfg(test)]
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.0.drain(..).flatten().collect()
    }
}

/// Decides when to probe a quiet peer, and when to give it up.
#[derive(Debug)]
pub(crate) struct Liveness {
    limit: Duration,
    /// Extra time for work that the peer was given: it answers nothing while it commits.
    allowance: Duration,
    heard: Instant,
    probed: bool,
}

impl Liveness {
    /// The opening messages serve as the first probe.
    pub(crate) fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, allowance: Duration::ZERO, heard: now, probed: true }
    }

    pub(crate) fn heard(&mut self, now: Instant) {
        self.heard = now;
        self.probed = false;
    }

    pub(crate) fn allow(&mut self, allowance: Duration) {
        self.allowance = allowance;
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.heard + if self.probed { self.limit + self.allowance } else { self.limit / 4 }
    }

    /// Whether a probe is due; an error if the last one went unanswered.
    pub(crate) fn should_probe(&mut self, now: Instant) -> Result<bool, Fault> {
        if now < self.deadline() {
            return Ok(false);
        }
        if self.probed {
            return Err(Fault::Silent(now - self.heard));
        }
        // If this process was stopped, the time until now says nothing about the peer.
        self.heard = now - self.limit / 4;
        self.probed = true;
        Ok(true)
    }
}
