//! A fleet of hosts that share one configuration in etcd.
//!
//! ```text
//! apply ─▶ etcd ─▶ keyspace ─▶ sieve ─▶ view ─▶ the host's engine
//!           ▲      what is in   what is  what this          │
//!           │      effect       valid    host needs         │
//!           └────────── report: the installed revision ◀────┘
//! ```
//!
//! [`layout`] says what the keys mean, and how a large apply is atomic. [`publish`] is the writing
//! side, [`member`] a host's, and [`roster`] reads what the hosts report.

pub mod check;
mod error;
pub mod etcd;
mod format;
mod keyspace;
pub mod layout;
pub mod member;
pub mod publish;
pub mod roster;
mod sieve;
mod view;

use flowsnap_engine::{Config, ConfigError, DeviceId, Kind, Name, Object, Snapshot, Transaction};

pub use self::error::{JoinError, PublishError};

/// An object's kind and name.
pub type Id = (Kind, Name);

/// An etcd revision.
pub type Revision = i64;

/// Something in etcd that needs mending.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Problem {
    /// The key in etcd that it concerns.
    pub key: String,
    /// What is wrong.
    pub error: String,
    /// Set if the host acts on it all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_effect: bool,
}

/// What etcd asks of an object, beyond what a file does.
fn check_placed(name: &str, object: &Object) -> Result<(), ConfigError> {
    match object {
        Object::Port(port) if port.network().is_some() && port.host().is_none() => Err(
            ConfigError::at(Kind::Port, name, "in etcd, a port on a network must have a `host`")
                .suggest("without one, every host would take it for its own"),
        ),
        _ => Ok(()),
    }
}

/// The objects that must exist beside `object`.
fn references(object: &Object) -> Vec<Id> {
    let to = |kind| move |name: &Name| (kind, name.clone());
    match object {
        Object::Network(network) => {
            Vec::from_iter(network.provider().map(|provider| to(Kind::Bridge)(provider.bridge())))
        }
        Object::Group(group) => (group.rules().iter())
            .filter_map(|rule| match rule.remote() {
                flowsnap_engine::Remote::Group(name) => Some(to(Kind::Group)(name)),
                flowsnap_engine::Remote::Set(name) => Some(to(Kind::AddressSet)(name)),
                _ => None,
            })
            .collect(),
        Object::Port(port) => (port.groups().iter().map(to(Kind::Group)))
            .chain(port.network().map(to(Kind::Network)))
            .chain(port.bridge().map(to(Kind::Bridge)))
            .chain(port.host().map(to(Kind::Host)))
            .collect(),
        Object::FlowSet(set) => vec![to(Kind::Bridge)(set.bridge())],
        Object::Mirror(mirror) => vec![to(Kind::Port)(mirror.output())],
        _ => Vec::new(),
    }
}

/// The transaction that sets each object, or with `None` deletes it.
fn transaction(edits: impl IntoIterator<Item = (Id, Option<Object>)>) -> Transaction {
    let mut transaction = Transaction::new();
    for ((kind, name), object) in edits {
        match object {
            Some(object) => transaction.put(name, object),
            None => transaction.delete_if_exists(kind, name),
        };
    }
    transaction
}

/// The ports on a snapshot's own host, at the cost of those alone.
fn own_ports(snapshot: &Snapshot) -> impl Iterator<Item = &Name> {
    snapshot.devices().keys().filter_map(|device| match device {
        DeviceId::Port(name) => Some(name),
        _ => None,
    })
}

fn ids(config: &Config) -> impl Iterator<Item = Id> {
    Kind::ALL.iter().flat_map(|&kind| config.names(kind).map(move |name| (kind, name.clone())))
}
