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

mod address_list;
mod answer;
mod callers;
mod collections;
pub mod concurrent;
mod config;
mod device;
mod document;
mod draft;
mod engine;
mod error;
pub mod fleet;
mod format;
mod kinds;
mod labels;
mod later_limits;
mod link;
mod migration;
mod name;
mod neighbour;
mod owner;
mod prefix;
mod protocol;
mod sharing;
mod snapshot;
mod spec;
mod sync;
mod transaction;
mod versions;
mod virtual_addresses;

pub use answer::{Answer, CommitError};
pub use callers::{Callers, callers};
pub use collections::{Change, Map, Set, SetChange, Settings};
pub use concurrent::cell;
pub use concurrent::wait::{block_on, block_on_for};
pub use config::{Config, ObjectChange};
pub use device::{Binding, Device, DeviceId, Incarnation, MAX_DEVICE_NAME};
pub use document::cost::memory_to_read;
pub use document::schema::json_schema;
pub use document::{load_part, read_part};
pub use draft::{Draft, Meter, Numbering, is_restated, overload};
pub use engine::{Engine, EngineBuilder, EngineStats};
pub use error::{
    ConfigError, ConfigErrorKind, Location, broken_claim, gather_faults, too_many_flows,
};
pub use format::{format_of, format_of_config};
pub use kinds::flow_set::hook::{Ending, Hook, HookFlow, MOST_HOOK_TABLES, hook_of, hooks};
pub use kinds::flow_set::names::{by_number, stored_json};
pub use kinds::flow_set::{flow_changes, flow_count, has_flow};
pub use kinds::*;
pub use later_limits::{check_as_change, excesses};
pub use link::{BfdState, BfdStatus, Link, LinkState, PortCause, Report, USUAL_ZONES};
pub use migration::{Milestone, MilestoneId, has_guest, milestones, peer_in_move};
pub use name::Name;
pub use neighbour::{Neighbour, NeighbourId};
pub use owner::{check_owner, with_owned};
pub use prefix::{Family, Prefix, PrefixError};
pub use protocol::{PortRange, Protocol};
pub use sharing::MOST_RECEIVERS;
pub use snapshot::{Load, LocalMirror, Snapshot, Version, neighbours, router_zones};
pub use spec::loose_ends::is_dangling;
pub use spec::{Hosts, Kind, NEWEST_FORMAT, Object, ObjectId};
pub use transaction::{Transaction, mark_as_restating, mark_as_stored};
pub use versions::Versions;
