//! Blocking on a future, so that threads and tasks share one way of being woken.

use std::pin::pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::lock;
use crate::sync::{Condvar, Mutex};

struct Signal {
    raised: Mutex<bool>,
    condition: Condvar,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *lock(&self.raised) = true;
        self.condition.notify_one();
    }
}

impl Signal {
    /// Waits for a wake-up and takes it. Returns `false` if the deadline came first.
    fn take(&self, deadline: Option<Instant>) -> bool {
        let mut raised = lock(&self.raised);
        while !*raised {
            raised = match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                None => self.condition.wait(raised).unwrap_or_else(PoisonError::into_inner),
                Some(Duration::ZERO) => return false,
                Some(left) => {
                    let woken = self.condition.wait_timeout(raised, left);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        *raised = false;
        true
    }
}

/// Blocks this thread until `future` is ready. The future must need no runtime.
pub fn block_on<F: Future>(future: F) -> F::Output {
    run(future, None).expect("only a deadline ends the wait early")
}

/// Like [`block_on`], but gives up with `None` after `limit`.
pub fn block_on_for<F: Future>(limit: Duration, future: F) -> Option<F::Output> {
    run(future, Instant::now().checked_add(limit))
}

fn run<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    let signal = Arc::new(Signal { raised: Mutex::new(false), condition: Condvar::new() });
    let waker = Waker::from(Arc::clone(&signal));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        if !signal.take(deadline) {
            return None;
        }
    }
}
