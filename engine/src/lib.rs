//! Configuration, validation, snapshots and the coalescing writer of flowsnap.

mod collections;
mod config;
mod device;
mod link;
mod model;
mod name;
mod prefix;
mod snapshot;

pub use collections::{Change, Map, Set, SetChange};
pub use config::{Config, ObjectChange};
#[doc(hidden)]
pub use device::{Binding, Device, DeviceId, Incarnation};
pub use link::{BfdState, BfdStatus, Link, LinkState, Report};
pub use model::{
    AddressPair, AddressSet, Bridge, BridgeMode, DEFAULT_BRIDGE, Direction, Endpoint, Expectation,
    FlowSet, Group, Host, Kind, Network, Object, Port, PortRange, Protocol, Provider, Remote, Rule,
    Settings, Verdict,
};
pub use name::Name;
pub use prefix::{Family, Prefix, PrefixError};
pub use snapshot::{Load, Snapshot, Version};
