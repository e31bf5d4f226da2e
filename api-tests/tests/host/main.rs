//! The Cargo features `state` and `etcd`, as an embedder uses them, with no async runtime at all.

mod agent;
mod etcd;
mod state;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use flowsnap::{Flowsnap, Network, Transaction};
use flowsnap_testkit::DEADLINE;

/// The least executor that there can be. It takes only futures that could move between threads.
fn block_on<T>(work: impl Future<Output = T> + Send) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut work, start) = (pin!(work), Instant::now());
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        thread::park_timeout(DEADLINE);
        assert!(start.elapsed() < DEADLINE, "no answer in time");
    }
}

fn adding_network(name: &str) -> Transaction {
    let mut change = Transaction::new();
    change.put_network(name, Network::local());
    change
}

fn networks(switch: &Flowsnap) -> Vec<String> {
    switch.snapshot().networks().keys().map(ToString::to_string).collect()
}
