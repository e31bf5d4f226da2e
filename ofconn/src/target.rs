//! Where a switch listens.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::Error;

/// One socket, written as Open vSwitch writes it: `unix:PATH` or `tcp:HOST:PORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A Unix socket.
    Unix(PathBuf),
    /// A TCP address, as `HOST:PORT`.
    Tcp(String),
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let has_port = |address: &str| {
            let parts = address.rsplit_once(':');
            parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
        };
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("tcp", address)) if has_port(address) => Ok(Self::Tcp(address.into())),
            _ => Err(Error::BadEndpoint { text: text.into() }),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp:{address}"),
        }
    }
}

/// A switch: its database, and an OpenFlow listener for each bridge.
///
/// It parses from a run directory, or from the database's [`Endpoint`].
///
/// ```
/// # mod flowsnap { pub use flowsnap_ofconn as ovs; }
/// use flowsnap::ovs::Target;
///
/// let local = Target::run_dir("/var/run/openvswitch");
/// assert_eq!(local, "unix:/var/run/openvswitch/db.sock".parse()?);
///
/// let remote = Target::database("tcp:192.0.2.1:6640".parse()?)
///     .bridge("br-int", "tcp:192.0.2.1:6653".parse()?);
/// # Ok::<(), flowsnap_ofconn::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub(crate) database: Endpoint,
    pub(crate) run_dir: Option<PathBuf>,
    bridges: BTreeMap<String, Endpoint>,
}

impl Target {
    /// The switch whose sockets, `db.sock` and `BRIDGE.mgmt`, are in `directory`.
    pub fn run_dir(directory: impl AsRef<Path>) -> Self {
        Self::database(Endpoint::Unix(directory.as_ref().join("db.sock")))
    }

    /// The switch with this database. Bridges are sought beside a Unix socket; with a TCP one,
    /// each needs [`Target::bridge`].
    pub fn database(database: Endpoint) -> Self {
        let run_dir = match &database {
            Endpoint::Unix(path) => path.parent().map(Path::to_owned),
            Endpoint::Tcp(_) => None,
        };
        Self { database, run_dir, bridges: BTreeMap::new() }
    }

    /// Reaches the bridge `name` at `endpoint`.
    #[must_use]
    pub fn bridge(mut self, name: impl Into<String>, endpoint: Endpoint) -> Self {
        self.bridges.insert(name.into(), endpoint);
        self
    }

    pub(crate) fn openflow(&self, bridge: &str) -> Result<Endpoint, Error> {
        let beside_database =
            || Some(Endpoint::Unix(self.run_dir.as_ref()?.join(format!("{bridge}.mgmt"))));
        let endpoint = self.bridges.get(bridge).cloned().or_else(beside_database);
        endpoint.ok_or_else(|| Error::NoEndpoint { bridge: bridge.into() })
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once(':') {
            Some(("unix" | "tcp" | "ssl", _)) => text.parse().map(Self::database),
            _ if text.is_empty() => Err(Error::BadEndpoint { text: text.into() }),
            _ => Ok(Self::run_dir(text)),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.fmt(f)
    }
}
