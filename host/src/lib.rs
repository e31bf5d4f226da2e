//! A host's configuration on disk, and following etcd.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! `store` needs the feature `state`, and `fleet` the feature `etcd`. Neither uses the other: the
//! fleet hands changes to an engine, and the engine hands each batch to the store.

#[cfg(feature = "etcd")]
pub mod fleet;
#[cfg(feature = "state")]
pub mod store;
