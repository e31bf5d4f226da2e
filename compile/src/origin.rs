//! Why a flow exists.

use std::fmt;

use flowsnap_engine::{Kind, Name};
use flowsnap_flow::MacAddr;

/// The part of a configuration that wants a flow.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    /// A fixed flow of the pipeline. Holds what is true of a packet that matches it, in words that
    /// can serve as the reason for a drop.
    Pipeline(&'static str),
    /// A port: its way in, an address that it may use, or the way to it for ARP.
    Port(Name),
    /// A network: its way in from a tunnel or provider, or its flooding.
    Network(Name),
    /// The owners of a MAC.
    #[non_exhaustive]
    Station {
        /// The network that the MAC is on.
        network: Name,
        /// The MAC.
        mac: MacAddr,
    },
    /// A host whose tunnel endpoint is heard.
    Host(Name),
    /// A rule.
    #[non_exhaustive]
    Rule {
        /// Its group.
        group: Name,
        /// Its place among the group's rules, from 0.
        index: usize,
    },
    /// An address of a port, as a member of a group that a rule names as its remote.
    #[non_exhaustive]
    Member {
        /// The group.
        group: Name,
        /// The port.
        port: Name,
    },
    /// A group that a rule names as its remote.
    RemoteGroup(Name),
    /// An address set that a rule names as its remote.
    AddressSet(Name),
    /// A user's own flows.
    FlowSet(Name),
    /// An object of a kind that has no variant of its own.
    Object(Kind, Name),
}

impl Origin {
    pub(crate) fn router(name: &Name) -> Self {
        Self::Object(Kind::Router, name.clone())
    }

    /// The object that the flow was made from, unless it is a fixed one.
    pub fn object(&self) -> Option<(Kind, &Name)> {
        Some(match self {
            Self::Pipeline(_) => return None,
            Self::Port(port) | Self::Member { port, .. } => (Kind::Port, port),
            Self::Network(network) | Self::Station { network, .. } => (Kind::Network, network),
            Self::Host(host) => (Kind::Host, host),
            Self::Rule { group, .. } | Self::RemoteGroup(group) => (Kind::Group, group),
            Self::AddressSet(set) => (Kind::AddressSet, set),
            Self::FlowSet(set) => (Kind::FlowSet, set),
            Self::Object(kind, name) => (*kind, name),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pipeline(fact) => f.write_str(fact),
            Self::Port(port) => write!(f, "port {port}"),
            Self::Network(network) => write!(f, "network {network}"),
            Self::Station { network, mac } => write!(f, "MAC {mac} on network {network}"),
            Self::Host(host) => write!(f, "host {host}"),
            Self::Rule { group, index } => write!(f, "rule {} of group {group}", index + 1),
            Self::Member { group, port } => write!(f, "port {port}, a member of group {group}"),
            Self::RemoteGroup(group) => write!(f, "the members of group {group}"),
            Self::AddressSet(set) => write!(f, "address set {set}"),
            Self::FlowSet(set) => write!(f, "flow set {set}"),
            Self::Object(kind, name) => write!(f, "{} {name}", kind.noun()),
        }
    }
}
