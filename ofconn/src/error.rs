//! What can go wrong between flowsnap and a switch.

use std::fmt;

/// Why the switch could not be brought to the configuration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text names no socket.
    #[error("`{text}` is not a switch's address: use a run directory, unix:PATH or tcp:HOST:PORT")]
    #[non_exhaustive]
    BadEndpoint {
        /// What was given.
        text: String,
    },
    /// The database is reached by TCP, and nothing says where this bridge listens.
    #[error("no OpenFlow address is known for bridge `{bridge}`: give one, or use a run directory")]
    #[non_exhaustive]
    NoEndpoint {
        /// The bridge.
        bridge: String,
    },
    /// A connection could not be made, or it ended.
    #[error("cannot talk to Open vSwitch at {endpoint}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// The socket.
        endpoint: String,
        /// What happened.
        reason: String,
    },
    /// The switch is of a release that flowsnap does not support.
    #[error("Open vSwitch {version} is too old: flowsnap needs 2.15 or later")]
    #[non_exhaustive]
    TooOld {
        /// The release that it names.
        version: String,
    },
    /// The text, given or remembered by the switch, is no usable range of conntrack zones.
    #[error("`{text}` is not a range of conntrack zones: give FIRST-LAST, rising, from 1 to 65535")]
    #[non_exhaustive]
    BadZones {
        /// What was given.
        text: String,
    },
    /// Another flowsnap holds the switch's lock.
    #[error("another flowsnap manages the switch at {endpoint}: stop it, or send the change to it")]
    #[non_exhaustive]
    Locked {
        /// The database's socket.
        endpoint: String,
    },
    /// The bridge exists, but flowsnap neither made nor adopted it.
    #[error(
        "bridge `{bridge}` was not made by flowsnap: adopt it, or choose another name{cut_off}"
    )]
    #[non_exhaustive]
    NotOurs {
        /// The bridge.
        bridge: String,
        /// What adopting it would do.
        cut_off: CutOff,
    },
    /// A bridge that is declared `external` does not exist.
    #[error("the external bridge `{bridge}` does not exist: create it, or drop `external`")]
    #[non_exhaustive]
    MissingBridge {
        /// The bridge.
        bridge: String,
    },
    /// A name that flowsnap needs belongs to an interface that it did not make.
    #[error(
        "the interface `{interface}` on bridge `{bridge}` was not made by flowsnap: remove it, \
         choose another name, or bind to it with `iface_id`"
    )]
    #[non_exhaustive]
    NameTaken {
        /// The name.
        interface: String,
        /// Where the other interface is.
        bridge: String,
    },
    /// A bridge or port bears a mark that this release cannot read.
    #[error("`{name}` has the mark `{mark}` of a newer flowsnap: upgrade this one")]
    #[non_exhaustive]
    NewerMark {
        /// The bridge or port.
        name: String,
        /// Its `external_ids:flowsnap`.
        mark: String,
    },
    /// The configuration is empty, and was not allowed to remove things.
    #[error("the configuration is empty, and would remove {}", Listed(removals))]
    #[non_exhaustive]
    EmptyConfiguration {
        /// The bridges and interfaces that it would remove.
        removals: Vec<String>,
    },
    /// The switch was set up for another of the configuration's hosts, whose ports it would lose.
    #[error("bridge `{bridge}` was set up for host `{host}`, whose ports would now be removed")]
    #[non_exhaustive]
    OtherHost {
        /// The bridge. Adopting it lifts the refusal.
        bridge: String,
        /// The host.
        host: String,
    },
    /// The switch would not make or change a bridge or a port.
    #[error("the switch refused {what}: {reason}")]
    #[non_exhaustive]
    Refused {
        /// Such as ``port `vm7` ``.
        what: String,
        /// The switch's words.
        reason: String,
    },
    /// The switch would not take these flows.
    #[error("bridge `{bridge}` rejected {}", Listed(flows))]
    #[non_exhaustive]
    Rejected {
        /// The bridge.
        bridge: String,
        /// From one to a hundred of the flows.
        flows: Vec<RejectedFlow>,
    },
    /// The configuration was stored before a limit that it is past. It runs, and fails no wait.
    /// Only one that needs too many flows does not run: waits then last until it is mended.
    #[error("{reason}")]
    #[non_exhaustive]
    PastLimit {
        /// The limit, the harm and the mend.
        reason: String,
    },
    /// Several interfaces have one port's `iface-id`. It fails no wait for a version.
    #[error("port `{port}`: {reason}")]
    #[non_exhaustive]
    DuplicateDevice {
        /// The port.
        port: String,
        /// The interfaces, and the mend.
        reason: String,
    },
    /// The port that is waited for is not one of this host's.
    #[error("this host has no port `{port}`")]
    #[non_exhaustive]
    NoSuchPort {
        /// The port.
        port: String,
    },
    /// The connector, or the engine that it follows, has ended.
    #[error("the connector has stopped")]
    Stopped,
}

impl Error {
    #[doc(hidden)]
    pub fn no_such_port(port: &str) -> Self {
        Self::NoSuchPort { port: port.into() }
    }

    #[doc(hidden)]
    pub fn past_limit(reason: String) -> Self {
        Self::PastLimit { reason }
    }

    pub(crate) fn unreachable(endpoint: &crate::Endpoint, reason: impl ToString) -> Self {
        Self::Unreachable { endpoint: endpoint.to_string(), reason: reason.to_string() }
    }
}

/// A flow that the switch would not take.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectedFlow {
    /// The flow, or else the group or meter, in `ovs-ofctl` syntax.
    pub flow: String,
    /// The objects and rules that it came from.
    pub origin: String,
    /// Why it was rejected.
    pub reason: String,
}

impl fmt::Display for RejectedFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 400;
        let Self { flow, origin, reason } = self;
        let more = if flow.len() > SHOWN { "..." } else { "" };
        let kinds = [("group_id=", "group"), ("meter=", "meter")];
        let noun =
            kinds.iter().find(|(start, _)| flow.starts_with(start)).map_or("flow", |it| it.1);
        write!(f, "the {noun} `{flow:.SHOWN$}{more}` of {origin}: {reason}")
    }
}

/// What adopting a bridge would take from those who use it now.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CutOff {
    /// The ports that the configuration does not name, and that would carry no more traffic.
    pub ports: Vec<String>,
    /// How many flows would be replaced, if the bridge said.
    pub flows: Option<usize>,
    /// How many controllers it has, whose flows would be removed as they come.
    pub controllers: usize,
}

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut effects = Vec::new();
        if let Some(flows @ 1..) = self.flows {
            effects.push(format!("replace its {flows} flow(s)"));
        }
        if self.controllers > 0 {
            effects.push(format!("override its {} controller(s)", self.controllers));
        }
        if !self.ports.is_empty() {
            effects.push(format!("cut off the port(s) {}", Listed(&self.ports)));
        }
        match effects.as_slice() {
            [] => Ok(()),
            _ => write!(f, ". Adopting it would {}", effects.join(" and ")),
        }
    }
}

/// The first items of a list, and how many more there are.
struct Listed<'a, T>(&'a [T]);

impl<T: fmt::Display> fmt::Display for Listed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 10;
        for (index, item) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { ", " })?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
