//! flowsnap's concurrency protocols, compiled against loom.
//!
//! The modules below are the shipped source files. They take their primitives from `crate::sync`,
//! which here is loom's, so the models in `tests/` need no flag and no second build of the
//! workspace.

#[path = "../../switch/src/cache/mod.rs"]
pub mod cache;
#[path = "../../engine/src/concurrent/mod.rs"]
pub mod concurrent;
mod sync;
