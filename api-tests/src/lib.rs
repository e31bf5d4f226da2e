//! flowsnap as an embedder sees it: the manual's examples here, and in `tests/` the released API
//! and the Cargo features.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
mod embedding {}
