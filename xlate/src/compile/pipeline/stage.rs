//! The tables of the networks' bridge.

use std::fmt;

use flowsnap_engine::Direction::{self, Egress, Ingress};
use flowsnap_flow::{Action, TableId};

/// A table of the networks' bridge, named for the question that it answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Which network is the frame on?
    Entry,
    /// Does it come from a known host?
    TunnelPeer,
    /// Which network has its VNI?
    TunnelKey,
    /// Is it untagged, and does its sender have port security?
    Frame,
    /// Which addresses does it claim as its source?
    Source,
    /// Which addresses does it claim in neighbour discovery?
    Discovery,
    /// Are claimed addresses the port's own?
    Claims,
    /// Can it belong to a connection?
    Tracking(Direction),
    /// Does its connection vouch for it?
    Connection(Direction),
    /// What do the rules say?
    Rules(Direction),
    /// What becomes of it and of its connection?
    Verdict(Direction),
    /// What becomes of it, having no connection?
    StatelessVerdict(Direction),
    /// Was its connection recorded?
    Recorded(Direction),
    /// Who has its destination MAC?
    Destination,
    /// Does it ask for the address of a port on another host?
    ArpTarget,
    /// Is it a question rather than an announcement?
    ArpKind,
    /// Where does a broadcast go?
    Broadcast,
    /// Where does a frame for an unknown MAC go?
    Unknown,
    /// Which profiles have ports in this chunk?
    Chunk,
    /// Which ports get it, if their profile admits it?
    Audience,
}

impl Stage {
    /// The stage that `table` of the networks' bridge holds.
    pub fn of(table: TableId) -> Option<Self> {
        let firewall = |direction| {
            let stages = [
                Self::Tracking,
                Self::Connection,
                Self::Rules,
                Self::Verdict,
                Self::StatelessVerdict,
                Self::Recorded,
            ];
            stages.map(|stage| stage(direction))
        };
        let entry = [Self::Entry, Self::TunnelPeer, Self::TunnelKey, Self::Frame];
        let security = [Self::Source, Self::Discovery, Self::Claims];
        let switching = [Self::Destination, Self::ArpTarget, Self::ArpKind];
        let flooding = [Self::Broadcast, Self::Unknown, Self::Chunk, Self::Audience];
        let all: [&[Self]; _] =
            [&entry, &security, &firewall(Egress), &switching, &flooding, &firewall(Ingress)];
        all.into_iter().flatten().copied().find(|stage| stage.table() == table)
    }

    /// Its table.
    pub const fn table(self) -> TableId {
        const fn firewall(direction: Direction) -> u8 {
            match direction {
                Egress => 20,
                Ingress => 40,
            }
        }
        TableId::new(match self {
            Self::Entry => 0,
            Self::TunnelPeer => 1,
            Self::TunnelKey => 2,
            Self::Frame => 3,
            Self::Source => 10,
            Self::Discovery => 11,
            Self::Claims => 12,
            Self::Tracking(direction) => firewall(direction),
            Self::Connection(direction) => firewall(direction) + 1,
            Self::Rules(direction) => firewall(direction) + 2,
            Self::Verdict(direction) => firewall(direction) + 3,
            Self::StatelessVerdict(direction) => firewall(direction) + 4,
            Self::Recorded(direction) => firewall(direction) + 5,
            Self::Destination => 30,
            Self::ArpTarget => 31,
            Self::ArpKind => 32,
            Self::Broadcast => 33,
            Self::Unknown => 34,
            Self::Chunk => 35,
            Self::Audience => 50,
        })
    }

    /// The action that runs this stage and comes back.
    pub(super) const fn run(self) -> Action {
        Action::resubmit(self.table())
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut directed = |direction, name| f.pad(&format!("{direction} {name}"));
        let name = match *self {
            Self::Tracking(direction) => return directed(direction, "tracking"),
            Self::Connection(direction) => return directed(direction, "connection"),
            Self::Rules(direction) => return directed(direction, "rules"),
            Self::Verdict(direction) => return directed(direction, "verdict"),
            Self::StatelessVerdict(direction) => return directed(direction, "stateless verdict"),
            Self::Recorded(direction) => return directed(direction, "recorded"),
            Self::Entry => "entry",
            Self::TunnelPeer => "tunnel peer",
            Self::TunnelKey => "tunnel key",
            Self::Frame => "frame",
            Self::Source => "source",
            Self::Discovery => "discovery",
            Self::Claims => "claims",
            Self::Destination => "destination",
            Self::ArpTarget => "ARP target",
            Self::ArpKind => "ARP kind",
            Self::Broadcast => "broadcast",
            Self::Unknown => "unknown",
            Self::Chunk => "chunk",
            Self::Audience => "audience",
        };
        f.pad(name)
    }
}
