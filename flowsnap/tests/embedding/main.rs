//! The library as an embedder uses it.

mod lifecycle;
mod stalls;
mod threads;
mod translation;
