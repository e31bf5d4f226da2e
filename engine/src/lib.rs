//! Configuration, validation, snapshots and the coalescing writer of flowsnap.
//!
//! This crate is an internal part of [`flowsnap`](https://docs.rs/flowsnap), which is the one to
//! depend on. It makes no promise of stability of its own: any release may change anything here
//! that `flowsnap` does not show.
//!
//! A [`Config`] holds objects, read from TOML or JSON or built in code. An [`Engine`] starts from
//! one, takes [`Transaction`]s from any thread, and publishes immutable [`Snapshot`]s that share
//! structure. Validating a change, and finding what it changed, cost what it touches and not what
//! exists.

mod answer;
mod check;
mod collections;
#[doc(hidden)]
pub mod concurrent;
mod config;
mod device;
mod document;
mod draft;
mod engine;
mod error;
mod format;
mod link;
mod model;
mod name;
mod prefix;
mod sharing;
mod snapshot;
mod sync;
mod transaction;

pub use answer::{Answer, CommitError};
pub use collections::{Change, Map, Set, SetChange};
pub use concurrent::cell;
pub use concurrent::wait::{block_on, block_on_for};
pub use config::{Config, ObjectChange};
pub use device::{Binding, Device, DeviceId, Incarnation, MAX_DEVICE_NAME};
pub use draft::{Draft, Numbering};
pub use engine::{Engine, EngineBuilder, EngineStats};
pub use error::{ConfigError, ConfigErrorKind, Location};
pub use format::{NEWEST_FORMAT, format_of};
pub use link::{BfdState, BfdStatus, Link, LinkState, Report, USUAL_ZONES};
pub use model::{
    AddressPair, AddressSet, Bridge, BridgeMode, DEFAULT_BRIDGE, Direction, Endpoint, Expectation,
    FlowSet, Group, Host, Kind, Mirror, MirrorDirection, Network, Object, Port, PortRange,
    Protocol, Provider, Remote, Rule, Settings, Verdict,
};
pub use name::Name;
pub use prefix::{Family, Prefix, PrefixError};
pub use sharing::{MOST_RECEIVERS, check_sharing, excesses};
pub use snapshot::{Load, LocalMirror, Snapshot, Version};
pub use transaction::Transaction;
