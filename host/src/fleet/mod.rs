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
//! side, [`member`] a host's, and [`roster`] reads what the hosts report. Which hosts an object
//! concerns is said in `share` alone.

pub mod check;
mod digest;
mod error;
pub mod etcd;
mod format;
mod keyspace;
pub mod layout;
pub mod member;
pub mod publish;
mod reach;
mod replica;
pub mod roster;
mod share;
mod sieve;
mod view;

use flowsnap_engine::{Config, DeviceId, Kind, Name, Object, Snapshot, Transaction};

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
    /// Set if it concerns only other hosts than the one that has found it.
    #[serde(skip)]
    pub is_foreign: bool,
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
    flowsnap_engine::fleet::allow_loose_ends(&mut transaction);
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
