//! The objects of a configuration.
//!
//! Each is immutable and normalised, so two spellings of one thing compare equal. Builders accept
//! anything; validation refuses what is wrong when the object is committed.

mod address_set;
mod bridge;
mod expectation;
mod flow_set;
mod mirror;
mod network;
mod object;
mod port;
mod protocol;
mod rule;

use std::collections::BTreeMap;

pub use address_set::AddressSet;
pub use bridge::{Bridge, BridgeMode, DEFAULT_BRIDGE};
pub use expectation::{Endpoint, Expectation};
pub use flow_set::FlowSet;
pub use mirror::{Mirror, MirrorDirection};
pub(crate) use network::DEFAULT_VXLAN_PORT;
pub use network::{Host, Network, Provider};
pub(crate) use object::Keyword;
pub use object::{Kind, Object};
pub use port::{AddressPair, Port};
pub(crate) use protocol::NAMES as PROTOCOL_NAMES;
pub use protocol::{PortRange, Protocol};
pub use rule::{Direction, Group, Remote, Rule, Verdict};

/// Keys and values that go to a map column of OVSDB as they are.
pub type Settings = BTreeMap<String, String>;

/// Adds `item` to a sorted list, unless it is there.
fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(position) = list.binary_search(&item) {
        list.insert(position, item);
    }
}
