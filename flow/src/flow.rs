//! Flows and their identity.

use crate::{Action, Match, TableId};

/// What identifies a flow in a bridge. Adding a flow with the same key replaces it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct FlowKey {
    /// The table.
    pub table: TableId,
    /// The priority; the highest wins.
    pub priority: u16,
    /// The packets that it applies to.
    #[doc(hidden)]
    pub matches: Match,
}

impl FlowKey {
    /// The key with these parts.
    #[doc(hidden)]
    pub const fn new(table: TableId, priority: u16, matches: Match) -> Self {
        Self { table, priority, matches }
    }
}

/// The flags of a flow, with their OpenFlow 1.3 values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowFlags(u16);

impl FlowFlags {
    /// Tells controllers when the flow is removed.
    pub const SEND_FLOW_REM: Self = Self(1);
    /// Refuses the flow if another of its priority overlaps it.
    pub const CHECK_OVERLAP: Self = Self(2);
    /// Zeroes the counters of the flow that it replaces.
    pub const RESET_COUNTS: Self = Self(4);
    /// Packets need not be counted.
    pub const NO_PACKET_COUNTS: Self = Self(8);
    /// Bytes need not be counted.
    pub const NO_BYTE_COUNTS: Self = Self(16);

    /// The flags with this wire value.
    pub const fn from_bits(bits: u16) -> Self {
        Self(bits)
    }

    /// The wire value.
    pub const fn bits(self) -> u16 {
        self.0
    }

    /// Whether all of `flags` are set.
    pub const fn contains(self, flags: Self) -> bool {
        self.0 & flags.0 == flags.0
    }
}

/// An entry of a flow table. It parses from, and prints as, `ovs-ofctl` text.
///
/// ```
/// # mod flowsnap { pub use flowsnap_flow as flow; }
/// use flowsnap::flow::Flow;
///
/// let flow: Flow = "priority=10,tcp,tp_dst=80,actions=output:2".parse()?;
/// assert_eq!(flow.key.priority, 10);
/// assert_eq!(flow.to_string().parse::<Flow>()?, flow);
/// # Ok::<(), flowsnap::flow::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Flow {
    /// Its identity.
    pub key: FlowKey,
    /// A number for its owner's use.
    pub cookie: u64,
    /// Seconds without a packet after which the switch removes it, or zero.
    pub idle_timeout: u16,
    /// Seconds after which the switch removes it, or zero.
    pub hard_timeout: u16,
    /// How long it is spared when a full table evicts flows.
    pub importance: u16,
    /// Its flags.
    #[doc(hidden)]
    pub flags: FlowFlags,
    /// Its actions and instructions; none means drop.
    #[doc(hidden)]
    pub actions: Box<[Action]>,
}

impl Flow {
    /// The priority of a flow that names none.
    pub const DEFAULT_PRIORITY: u16 = 0x8000;

    /// A permanent flow with no cookie.
    #[doc(hidden)]
    pub fn new(key: FlowKey, actions: impl Into<Box<[Action]>>) -> Self {
        Self {
            key,
            cookie: 0,
            idle_timeout: 0,
            hard_timeout: 0,
            importance: 0,
            flags: FlowFlags::default(),
            actions: actions.into(),
        }
    }

    /// This flow with a cookie.
    #[must_use]
    pub fn with_cookie(mut self, cookie: u64) -> Self {
        self.cookie = cookie;
        self
    }

    /// Whether it is a clause of conjunctive matches, and so never runs itself.
    #[inline]
    pub fn is_clause(&self) -> bool {
        let first = self.actions.iter().find(|action| !matches!(action, Action::Note(_)));
        matches!(first, Some(Action::Conjunction(_)))
    }
}
