//! The `learn` action.

use crate::{Flow, Subfield, TableId};

/// The arguments of a `learn` action: a template for the flow that it adds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Learn {
    /// The new flow's table.
    pub table: TableId,
    /// Its priority.
    pub priority: u16,
    /// Its cookie.
    pub cookie: u64,
    /// Its idle timeout in seconds, or zero.
    pub idle_timeout: u16,
    /// Its hard timeout in seconds, or zero.
    pub hard_timeout: u16,
    /// Its idle timeout once a TCP connection ends, or zero.
    pub fin_idle_timeout: u16,
    /// Its hard timeout once a TCP connection ends, or zero.
    pub fin_hard_timeout: u16,
    /// Tells controllers when it is removed.
    pub send_flow_rem: bool,
    /// Removes the learned flows together with the last flow that learns them.
    pub delete_learned: bool,
    /// The most flows with this table and cookie, or zero for no limit.
    pub limit: u32,
    /// The bit that is set to whether the flow was learned.
    pub result: Option<Subfield>,
    /// Its match and actions.
    pub specs: Vec<LearnSpec>,
}

impl Default for Learn {
    fn default() -> Self {
        Self {
            table: TableId::new(1),
            priority: Flow::DEFAULT_PRIORITY,
            cookie: 0,
            idle_timeout: 0,
            hard_timeout: 0,
            fin_idle_timeout: 0,
            fin_hard_timeout: 0,
            send_flow_rem: false,
            delete_learned: false,
            limit: 0,
            result: None,
            specs: Vec::new(),
        }
    }
}

/// One part of a learned flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LearnSpec {
    /// It matches these bits against the source.
    Match(Subfield, LearnSource),
    /// It loads the source into these bits.
    Load(Subfield, LearnSource),
    /// It outputs to the port that these bits of the learning packet hold.
    Output(Subfield),
}

/// Where a part of a learned flow gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LearnSource {
    /// A constant.
    Value(u128),
    /// Bits of the learning packet.
    Field(Subfield),
}
