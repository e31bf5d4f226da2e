//! loom's stand-ins for the shipped primitives.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub(crate) use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::AtomicUsize;
pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

pub(crate) use crate::concurrent::{cell, lock};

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
