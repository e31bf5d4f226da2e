//! The kinds of object: one module for each, and the one list of them.
//!
//! A kind's module has its type, its table of [keys](crate::document::keys), and its
//! [`Spec`](crate::spec::Spec). All else follows from those and from the list.
//!
//! An object is immutable and normalised, so two spellings of one thing compare equal. Builders
//! accept anything; validation refuses what is wrong when the object is committed.

pub(crate) mod address_set;
pub(crate) mod balancer;
pub(crate) mod bridge;
pub(crate) mod expectation;
pub(crate) mod flow_set;
pub(crate) mod group;
pub(crate) mod host;
pub(crate) mod mirror;
pub(crate) mod network;
pub(crate) mod port;
pub(crate) mod router;
pub(crate) mod service;

pub use address_set::AddressSet;
pub use balancer::{Affinity, Backend, Balancer, MOST_BACKENDS};
pub use bridge::{Bridge, BridgeMode, DEFAULT_BRIDGE, OwnPort};
pub use expectation::{Endpoint, Expectation};
pub use flow_set::FlowSet;
pub use group::{Direction, Group, Helper, Remote, Rule, Verdict, without_name};
pub use host::Host;
pub use mirror::{Mirror, MirrorDirection};
pub use network::{Dhcp, Network, Provider, Subnet};
pub use port::{AddressPair, Limits, Port, VlanMode};
pub use router::{Route, Router, Uplink};
pub use service::Service;

/// Hands the list of kinds to the macro `$generate`. A row has the type, its accessor on a
/// configuration, and its methods on a transaction.
///
/// A kind comes after those that it refers to: documents are read in this order, and a fleet's
/// hosts take changes in it.
macro_rules! with_all_kinds {
    ($generate:ident) => {
        $generate! {
            Bridge: bridges, put_bridge, delete_bridge;
            Host: hosts, put_host, delete_host;
            Network: networks, put_network, delete_network;
            AddressSet: address_sets, put_address_set, delete_address_set;
            Group: groups, put_group, delete_group;
            Router: routers, put_router, delete_router;
            Port: ports, put_port, delete_port;
            Balancer: balancers, put_balancer, delete_balancer;
            Service: services, put_service, delete_service;
            FlowSet: flow_sets, put_flow_set, delete_flow_set;
            Mirror: mirrors, put_mirror, delete_mirror;
            Expectation: expectations;
        }
    };
}

pub(crate) use with_all_kinds;
