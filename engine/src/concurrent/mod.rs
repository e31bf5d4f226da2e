//! The protocols between threads, generic over what they carry.
//!
//! This folder uses nothing of its crate but `crate::sync`. The loom models compile these very
//! files against another `sync`, so what they check is what ships.

pub mod cell;
pub mod promise;
pub mod wait;
pub mod writer;

use std::sync::PoisonError;

use crate::sync::{Mutex, MutexGuard};

/// Locks a mutex, ignoring poison.
///
/// No lock here is held over a step that could leave its data half changed, and answers must still
/// get through while a thread unwinds.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
