//! What the switch reports about devices.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use flowsnap_flow::OfPort;

use crate::{Callers, Device, DeviceId, MilestoneId, Name, Neighbour, NeighbourId};

/// The conntrack zones that are flowsnap's unless others are chosen. OVN and most other software
/// count theirs upward from 1.
pub const USUAL_ZONES: RangeInclusive<u16> = 32_768..=63_999;

/// A device's state on the switch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Whether it has a number, and why not.
    pub state: LinkState,
    /// Its BFD session, if it has one.
    pub bfd: Option<BfdStatus>,
    /// The conntrack zone that holds its connections. A port on a network carries traffic only once
    /// it has one.
    pub zone: Option<u16>,
    /// Whether its link is up, if the switch says.
    pub is_up: Option<bool>,
    /// What keeps it from a number, or from being relied on though it has one.
    pub cause: Option<PortCause>,
    /// That cause in words, if it has a number.
    pub hindrance: Option<Arc<str>>,
}

/// Why a port is not active.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortCause {
    /// Its device does not exist, or no interface has its `iface-id`.
    NoDevice,
    /// Several interfaces have its `iface-id`.
    DuplicateDevice,
    /// Its device was replaced, and the switch still holds the old one.
    StaleDevice,
    /// Someone has set it down, or has told the switch not to forward its frames.
    Stopped,
    /// The switch refused it, its bridge or its flows.
    Refused,
    /// Every conntrack zone has another port.
    NoZone,
    /// The switch cannot be reached.
    SwitchAway,
    /// The switch waits for `flow-restore-wait` to be cleared.
    Restoring,
    /// Its interface or its flows are on their way.
    Installing,
}

impl PortCause {
    /// Its fixed word, such as `no_device`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoDevice => "no_device",
            Self::DuplicateDevice => "duplicate_device",
            Self::StaleDevice => "stale_device",
            Self::Stopped => "stopped",
            Self::Refused => "refused",
            Self::NoZone => "no_zone",
            Self::SwitchAway => "switch_away",
            Self::Restoring => "restoring",
            Self::Installing => "installing",
        }
    }
}

/// Whether a device has a port number.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// It has this one.
    Attached(OfPort),
    /// It may get one unaided, for example when its device appears. Holds the reason.
    Waiting(Arc<str>),
    /// The switch refused it. Holds the error.
    Failed(Arc<str>),
}

/// The state of a BFD session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BfdState {
    /// Turned off by an operator.
    AdminDown,
    /// The peer is not heard.
    Down,
    /// The peer is heard, but does not hear us yet.
    Init,
    /// Both ends hear each other.
    Up,
}

/// A BFD session, as the switch reports it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BfdStatus {
    /// The state of our end.
    pub state: BfdState,
    /// Whether the switch holds the link fit for traffic.
    pub forwarding: bool,
    /// Why the state last changed.
    pub diagnostic: Arc<str>,
}

impl BfdStatus {
    /// A status from its parts.
    pub fn new(state: BfdState, forwarding: bool, diagnostic: &str) -> Self {
        Self { state, forwarding, diagnostic: diagnostic.into() }
    }
}

impl Link {
    /// A link in `state`, with the zone that its number would get on a fresh switch.
    #[doc(hidden)]
    pub fn new(state: LinkState, bfd: Option<BfdStatus>) -> Self {
        let link = Self { state, bfd, zone: None, is_up: None, cause: None, hindrance: None };
        // Past the usual range the zones go on, and around, so that each number has its own.
        let zone = |number: OfPort| {
            let (zone, wraps) = USUAL_ZONES.start().overflowing_add(number.get().checked_sub(1)?);
            Some(zone + u16::from(wraps))
        };
        Self { zone: link.number().and_then(zone), ..link }
    }

    /// Its port number, if it has one.
    pub fn number(&self) -> Option<OfPort> {
        match self.state {
            LinkState::Attached(number) => Some(number),
            LinkState::Waiting(_) | LinkState::Failed(_) => None,
        }
    }
}

/// News from the switch, which a snapshot takes in all at once.
///
/// The last word on a device stands until it is replaced or cleared, even while the device is
/// deleted and added again. It shows in [`Snapshot::links`](crate::Snapshot::links) whenever the
/// device is wanted with the bridge and binding that it was reported for, so a number is never
/// taken to be another interface's.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub(crate) links: BTreeMap<DeviceId, Option<(Arc<Device>, Link)>>,
    pub(crate) router_zones: BTreeMap<Name, Option<u16>>,
    pub(crate) callers: Option<Callers>,
    pub(crate) neighbours: BTreeMap<NeighbourId, Option<Neighbour>>,
    pub(crate) milestones: BTreeMap<MilestoneId, Option<Name>>,
}

impl Report {
    /// A report with no news.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that the interface found for `device` is in the state `link`.
    pub fn set(&mut self, id: DeviceId, device: &Arc<Device>, link: Link) {
        self.links.insert(id, Some((Arc::clone(device), link)));
    }

    /// Withdraws what was said about a device.
    pub fn clear(&mut self, id: DeviceId) {
        self.links.insert(id, None);
    }

    /// Says which conntrack zone the uplink of `router` has, if any.
    pub fn set_router_zone(&mut self, router: Name, zone: Option<u16>) {
        self.router_zones.insert(router, zone);
    }

    /// Says what is known of a next hop, if anything.
    pub fn set_neighbour(&mut self, id: NeighbourId, neighbour: Option<Neighbour>) {
        self.neighbours.insert(id, neighbour);
    }

    /// Says that a port's move with the host `peer` has reached a milestone, or withdraws that.
    pub fn set_milestone(&mut self, id: MilestoneId, peer: Option<Name>) {
        self.milestones.insert(id, peer);
    }

    /// Says which addresses stand for the guests in services.
    pub fn set_callers(&mut self, callers: Callers) {
        self.callers = Some(callers);
    }

    /// Whether it has no news.
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
            && self.router_zones.is_empty()
            && self.callers.is_none()
            && self.neighbours.is_empty()
            && self.milestones.is_empty()
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.links.extend(later.links);
        self.router_zones.extend(later.router_zones);
        self.callers = later.callers.or(self.callers.take());
        self.neighbours.extend(later.neighbours);
        self.milestones.extend(later.milestones);
    }
}
