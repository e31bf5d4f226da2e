//! How far the guests that are moving have come, as far as this host has seen.
//!
//! The configuration only says that a guest is on its way. Where it is now, the two hosts find out
//! from its frames, and report.

use crate::{Map, Name, Port, Snapshot};

/// Something that has happened in a port's move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// The guest has left this host.
    Left,
    /// It has spoken on this host.
    Arrived,
    /// Some of its connections have yet to follow it here. This may outlast the move.
    Resuming,
}

impl Milestone {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Left, Self::Arrived, Self::Resuming];
}

/// A port, and what has happened to it.
pub type MilestoneId = (Name, Milestone);

/// The milestones that the host of `snapshot` has seen, each with the other host of its move.
pub fn milestones(snapshot: &Snapshot) -> &Map<MilestoneId, Name> {
    &snapshot.milestones
}

/// The other host of the move of `port`, if that of `snapshot` is one of the two.
pub fn peer_in_move<'a>(snapshot: &Snapshot, port: &'a Port) -> Option<&'a Name> {
    let (target, source, here) = (port.moving_to()?, port.host()?, snapshot.host()?);
    if here == source { Some(target) } else { (here == target).then_some(source) }
}

/// Whether the guest of the port `name` is on the host of `snapshot` now.
pub fn has_guest(snapshot: &Snapshot, name: &Name, port: &Port) -> bool {
    let Some(peer) = peer_in_move(snapshot, port) else { return snapshot.is_local(port) };
    let is_past = |milestone| snapshot.milestones.get(&(name.clone(), milestone)) == Some(peer);
    if snapshot.is_here(port.host()) {
        !is_past(Milestone::Left)
    } else {
        is_past(Milestone::Arrived)
    }
}
