//! What a connector would change on a switch.

use std::fmt;

use flowsnap_flow::Flow;

/// The difference between a switch and a configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The bridges that would change.
    pub bridges: Vec<RowChange>,
    /// The ports that would change, by the names of their interfaces.
    pub ports: Vec<RowChange>,
    /// The mirrors that would change.
    pub mirrors: Vec<RowChange>,
    /// The flow tables that would change. Ports that do not exist yet have guessed numbers.
    pub flows: Vec<FlowChanges>,
    /// How many flows all bridges would have.
    pub total_flows: usize,
    /// The ports that are known to have no device yet.
    pub pending_ports: Vec<String>,
}

impl Plan {
    /// Whether the switch matches the configuration already.
    pub fn is_empty(&self) -> bool {
        self.bridges.is_empty()
            && self.ports.is_empty()
            && self.mirrors.is_empty()
            && self.flows.is_empty()
    }
}

/// A change to one bridge, port, mirror, group or meter.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowChange {
    /// Its name on the switch.
    pub name: String,
    /// What happens to it.
    pub verb: Verb,
}

/// What happens to a bridge, a port or a mirror.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// It is created.
    Add,
    /// Its settings change, or it is adopted.
    Change,
    /// It is deleted.
    Remove,
    /// It is someone else's, and loses what flowsnap had set on it.
    Release,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Add => "add",
            Self::Change => "change",
            Self::Remove => "remove",
            Self::Release => "release",
        })
    }
}

/// The changes to one bridge's flows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowChanges {
    /// The bridge.
    pub bridge: String,
    /// Flows that it does not have.
    pub added: Vec<Flow>,
    /// Flows that it has with other actions, as they would become.
    pub changed: Vec<Flow>,
    /// Flows that it should not have.
    pub removed: Vec<Flow>,
    /// How many more would be removed, that match on fields which flowsnap does not know.
    pub removed_unreadable: usize,
    /// The groups and meters that would change, each named like `group 5`.
    pub groups_and_meters: Vec<RowChange>,
}

impl FlowChanges {
    /// How many flow-mods they take.
    pub fn flow_mods(&self) -> usize {
        self.added.len() + self.changed.len() + self.removed.len() + self.removed_unreadable
    }
}
