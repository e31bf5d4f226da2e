//! The primitives that [`crate::protocol`] is built on. The loom models supply their own.

pub(crate) use std::sync::Mutex;
pub(crate) use std::sync::atomic::AtomicU64;

pub(crate) use flowsnap_engine::cell;
pub(crate) use flowsnap_engine::concurrent::lock;
