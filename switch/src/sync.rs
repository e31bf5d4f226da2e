//! The primitives that [`crate::cache`] is built on. The loom models supply their own.

pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::{Mutex, OnceLock};

pub(crate) use flowsnap_engine::cell;
pub(crate) use flowsnap_engine::concurrent::lock;
pub(crate) use foldhash::fast::RandomState as Hashing;
