//! loom's stand-ins for the shipped primitives.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

// loom needs each run of a model to take the same steps.
pub(crate) use foldhash::fast::FixedState as Hashing;
pub(crate) use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::{AtomicBool, AtomicUsize};
pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

pub(crate) use crate::concurrent::{cell, lock};

/// The standard one, behind a flag that loom sees. Only one thread at a time may fill it.
pub(crate) struct OnceLock<T> {
    is_set: AtomicBool,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self { is_set: AtomicBool::new(false), value: std::sync::OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get()).flatten()
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let value = self.value.get_or_init(make);
            self.is_set.store(true, Release);
            value
        })
    }
}

/// arc-swap, as an index into every value so far. A loom lock would order more than arc-swap
/// does; loom does not see the standard one.
pub(crate) struct Slot<T> {
    current: AtomicUsize,
    values: std::sync::Mutex<Vec<Arc<T>>>,
}

impl<T> Slot<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self { current: AtomicUsize::new(0), values: vec![value].into() }
    }

    pub(crate) fn load(&self) -> Arc<T> {
        self.value(self.current.load(Acquire))
    }

    pub(crate) fn swap(&self, value: Arc<T>) -> Arc<T> {
        let mut values = self.values.lock().unwrap();
        let index = values.len();
        values.push(value);
        drop(values);
        self.value(self.current.swap(index, AcqRel))
    }

    fn value(&self, index: usize) -> Arc<T> {
        Arc::clone(&self.values.lock().unwrap()[index])
    }
}
