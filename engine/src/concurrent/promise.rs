//! One value, handed from one thread to another. The receiver always hears something.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::lock;
use crate::sync::Mutex;

enum State<T> {
    Waiting(Option<Waker>),
    Settled(Option<T>),
}

/// The sending end. Dropping it, also in a panic, tells the receiver that nothing will come.
pub struct Promise<T> {
    state: Arc<Mutex<State<T>>>,
    value: Option<T>,
}

/// The receiving end: a future of the value, or of `None` if the promise was dropped.
pub struct Pending<T>(Arc<Mutex<State<T>>>);

/// Makes both ends.
pub fn promise<T>() -> (Promise<T>, Pending<T>) {
    let state = Arc::new(Mutex::new(State::Waiting(None)));
    (Promise { state: Arc::clone(&state), value: None }, Pending(state))
}

impl<T> Promise<T> {
    /// Hands over the value.
    pub fn keep(mut self, value: T) {
        self.value = Some(value);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        let settled = State::Settled(self.value.take());
        let before = std::mem::replace(&mut *lock(&self.state), settled);
        if let State::Waiting(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T> Pending<T> {
    /// Whether awaiting it would return at once.
    pub fn is_ready(&self) -> bool {
        matches!(*lock(&self.0), State::Settled(_))
    }
}

impl<T> Future for Pending<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        match &mut *lock(&self.0) {
            State::Settled(value) => Poll::Ready(value.take()),
            State::Waiting(waker) => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}
