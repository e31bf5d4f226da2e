//! The primitives that [`super::protocol`] is built on. The loom models supply their own.

pub(super) use std::sync::Mutex;
pub(super) use std::sync::atomic::AtomicU64;

pub(super) use flowsnap_engine::cell;
pub(super) use flowsnap_engine::concurrent::lock;
