//! The things that flows are shared by.

use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_engine::{Direction, Name, Port, Remote, Rule, Verdict};
use flowsnap_flow::OfPort;

use super::ids::{Id, Identified};
use crate::digest::Digest;

impl Identified for Name {
    fn digest(&self) -> Digest {
        Digest::new().text(self)
    }
}

/// A sorted list of groups. All ports with the same list share their rule flows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Profile(Arc<[Name]>);

impl Profile {
    /// `None` for a port without port security.
    pub(super) fn of(port: &Port) -> Option<Self> {
        port.port_security().then(|| Self(port.groups().into()))
    }

    pub(super) fn groups(&self) -> &[Name] {
        &self.0
    }
}

impl Identified for Profile {
    fn digest(&self) -> Digest {
        self.0.iter().fold(Digest::new(), |digest, group| digest.text(group))
    }
}

/// A changing collection of addresses that a rule names as its remote.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Addresses {
    Group(Name),
    Set(Name),
}

/// What all rules share that say the same about the same addresses. The addresses are one clause,
/// and the rules' profiles, protocols and ports the other, so the two are never multiplied.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Conjunction {
    pub(super) addresses: Addresses,
    pub(super) direction: Direction,
    pub(super) priority: u16,
    pub(super) verdict: Verdict,
}

impl Conjunction {
    /// `None` for a rule whose remote is fixed.
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let addresses = match rule.remote() {
            Remote::Any | Remote::Prefix(_) => return None,
            Remote::Group(group) => Addresses::Group(group.clone()),
            Remote::Set(set) => Addresses::Set(set.clone()),
            other => unreachable!("no flows are defined for the remote {other:?}"),
        };
        let (direction, priority, verdict) = (rule.direction(), rule.priority(), rule.action());
        Some(Self { addresses, direction, priority, verdict })
    }
}

impl Identified for Conjunction {
    fn digest(&self) -> Digest {
        let (kind, name) = match &self.addresses {
            Addresses::Group(group) => ("group", group),
            Addresses::Set(set) => ("set", set),
        };
        Digest::new()
            .text(kind)
            .text(name)
            .number((self.direction == Direction::Egress).into())
            .number(self.priority.into())
            .number((self.verdict == Verdict::Deny).into())
    }
}

/// A fixed range of port numbers. Floods go chunk by chunk, so that one more port rewrites one short
/// list of outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Chunk(u16);

const PORTS_IN_A_CHUNK: u16 = 256;

/// How many chunks there can be.
pub(crate) const CHUNKS: usize = OfPort::MAX.get().div_ceil(PORTS_IN_A_CHUNK) as usize;

impl Chunk {
    pub(super) fn of(number: OfPort) -> Self {
        Self(number.get() / PORTS_IN_A_CHUNK)
    }

    pub(super) fn get(self) -> u16 {
        self.0
    }
}

/// The ports of one chunk and network that get the same verdict on a flooded frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Audience {
    pub(super) network: Id,
    pub(super) chunk: Chunk,
    /// `None` for the ports without port security.
    pub(super) profile: Option<Id>,
}

/// The kinds of frame that have no single receiver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flood {
    /// Broadcast and multicast, for every member.
    Broadcast,
    /// Unicast to a MAC that no port has, for ports without port security.
    Unknown,
}

/// One step of a flood.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FloodTarget {
    Chunk(Chunk),
    Host(Tunnel),
}

/// The way to a port.
///
/// Ports with security come last in a list of exits: the userspace datapath may hand stray fragments
/// to whatever follows a `ct` action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    /// The port is known, so its frames are not flooded, but it cannot be reached.
    Nowhere,
    Open(OfPort),
    Uplink(Uplink),
    Tunnel(Tunnel),
    Secured {
        zone: u16,
    },
}

/// The way to a provider network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Uplink {
    pub(super) patch: OfPort,
    pub(super) vlan: Option<u16>,
}

/// The way to another host on an overlay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tunnel {
    pub(super) port: OfPort,
    pub(super) vni: u32,
    pub(super) vtep: IpAddr,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The behaviour tests rely on this collision. It also pins the digest, which must never change.
    #[test]
    fn two_known_profiles_want_the_same_id() {
        let homes =
            ["group-6853", "group-30978"].map(|group| Profile([group.into()].into()).home().get());
        assert_eq!(homes, [1_961_786_289; 2]);
    }
}
