//! Why a host cannot join a fleet, and why a configuration was not published to one.

use std::time::Duration;

use flowsnap_engine::{ConfigError, Name};

use super::{Id, etcd};

/// What is wrong with the settings for a fleet. An etcd that is away is not an error: the host runs
/// on what it has.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// No URL was given.
    #[error("no URL of etcd was given")]
    NoUrl,
    /// A URL is malformed, or is neither `http` nor `https`.
    #[error("`{url}` is no URL of etcd")]
    #[non_exhaustive]
    BadUrl {
        /// The URL.
        url: String,
    },
    /// A URL has a user in it. It is not repeated here, since it may have a password too.
    #[error("a URL of etcd holds a user")]
    UserInUrl,
    /// Certificates were given, and a URL is `http`.
    #[error("{url} would not use the certificates")]
    #[non_exhaustive]
    PlainUrl {
        /// The URL.
        url: String,
    },
    /// A certificate or a key cannot be used.
    #[error("cannot set up TLS for {url}: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The URL that they are for.
        url: String,
        /// What is wrong.
        cause: String,
    },
    /// The prefix names no folder.
    #[error("the prefix would take in all of etcd; name a folder, such as /flowsnap")]
    NoPrefix,
    /// The host has no name, so it cannot know which ports are its own.
    #[error("a host of a fleet needs its name: call `host`")]
    NoHost,
    /// The configuration to start from is another host's share of the fleet.
    #[error("the state folder holds the copy of a host other than `{host}`")]
    #[non_exhaustive]
    OtherHost {
        /// This host's name.
        host: Name,
    },
}

/// Why a configuration was not published, or may not have been.
#[derive(Debug)]
pub enum PublishError {
    /// It is invalid, or too large for etcd.
    Config(ConfigError),
    /// etcd failed before anything was written.
    Etcd(etcd::Error),
    /// etcd failed during the writing. Hosts have all of it or none.
    Interrupted(etcd::Error),
    /// A newer flowsnap has written the fleet, as this sentence says.
    Newer(String),
    /// Another apply has kept its turn for too long.
    Locked {
        /// The lock's key.
        lock: String,
        /// How long this one has waited.
        patience: Duration,
    },
    /// Some live hosts could not read it.
    OlderHosts {
        /// The format that it needs.
        format: u32,
        /// The hosts that do not read that.
        hosts: Vec<String>,
        /// An object that needs it.
        example: Option<Id>,
    },
}

impl From<ConfigError> for PublishError {
    fn from(error: ConfigError) -> Self {
        Self::Config(error)
    }
}

impl From<etcd::Error> for PublishError {
    fn from(error: etcd::Error) -> Self {
        Self::Etcd(error)
    }
}
