//! The groups and meters that must exist before something that names them.

use std::fmt;

use crate::{Action, Group, GroupId};

/// A group or a meter of a bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Need {
    /// The meter with this number.
    Meter(u32),
    /// The group with this number.
    Group(GroupId),
}

impl Need {
    /// What `actions` name, at any depth.
    pub fn of_actions(actions: &[Action]) -> Vec<Self> {
        let own = |action: &Action| match action {
            Action::Group(id) => Some(Self::Group(*id)),
            Action::Meter(id) => Some(Self::Meter(*id)),
            Action::Controller(controller) => controller.meter.map(Self::Meter),
            _ => None,
        };
        let all = |action| own(action).into_iter().chain(Self::of_actions(Action::nested(action)));
        actions.iter().flat_map(all).collect()
    }

    /// What the buckets of `group` name or watch.
    pub fn of_group(group: &Group) -> Vec<Self> {
        let buckets = group.buckets.iter();
        let watched = buckets.clone().filter_map(|bucket| bucket.watch_group).map(Self::Group);
        buckets.flat_map(|bucket| Self::of_actions(&bucket.actions)).chain(watched).collect()
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Meter(id) => write!(f, "meter {id}"),
            Self::Group(id) => write!(f, "group {id}"),
        }
    }
}

/// A group or a meter, with all that it says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Definition {
    /// A meter.
    Meter(crate::Meter),
    /// A group.
    Group(Group),
}

impl Definition {
    /// The need that it meets.
    pub fn id(&self) -> Need {
        match self {
            Self::Meter(meter) => Need::Meter(meter.id),
            Self::Group(group) => Need::Group(group.id),
        }
    }

    /// What must exist before it.
    pub fn needs(&self) -> Vec<Need> {
        match self {
            Self::Meter(_) => Vec::new(),
            Self::Group(group) => Need::of_group(group),
        }
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Meter(meter) => meter.fmt(f),
            Self::Group(group) => group.fmt(f),
        }
    }
}
