//! OpenFlow groups.

use crate::{Action, Field, GroupId, OfPort};

/// Lists of actions, of which a flow runs some or all.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Its number.
    pub id: GroupId,
    /// Which buckets run.
    pub kind: GroupKind,
    /// The buckets, in order.
    pub buckets: Vec<Bucket>,
}

impl Group {
    /// The group with these parts.
    pub const fn new(id: GroupId, kind: GroupKind, buckets: Vec<Bucket>) -> Self {
        Self { id, kind, buckets }
    }
}

/// Which buckets of a group run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupKind {
    /// Every one.
    All,
    /// The only one.
    Indirect,
    /// The first that is live.
    FastFailover,
    /// One, by hash and weight.
    Select(Selection),
}

/// How a select group hashes a packet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// The switch chooses; it uses the datapath's hash when it can.
    #[default]
    Default,
    /// The datapath's hash, with the algorithm in the high half of the parameter and the basis
    /// in the low half.
    DpHash(u64),
    /// A hash of some fields.
    Hash {
        /// What the hash starts from.
        basis: u64,
        /// The fields, with their masks.
        fields: Vec<(Field, u128)>,
    },
}

/// One list of actions in a group. It runs as an action set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// Its number within the group.
    pub id: u32,
    /// Its share of a select group's packets.
    pub weight: u16,
    /// It is live only while this port is.
    pub watch_port: Option<OfPort>,
    /// It is live only while this group is.
    pub watch_group: Option<GroupId>,
    /// The actions.
    pub actions: Box<[Action]>,
}

impl Bucket {
    /// A bucket of weight 1 that is always live.
    pub fn new(id: u32, actions: impl Into<Box<[Action]>>) -> Self {
        Self { id, weight: 1, watch_port: None, watch_group: None, actions: actions.into() }
    }
}
