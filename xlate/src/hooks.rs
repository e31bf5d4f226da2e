//! What a translation asks of its caller, and what it can tell.

use std::sync::Arc;

use flowsnap_flow::{Flow, GroupId, Key, MacAddr, OfPort, TableId};

use crate::classifier::Hit;
use crate::{Bridge, BridgeId, CtAction, DropReason, PortId, Subject};

/// The addresses that `normal` has learned. `()` knows none, so `normal` floods.
pub trait MacTable {
    /// The port where `mac` was last seen on this VLAN (zero: none).
    fn port_of(&self, bridge: BridgeId, vlan: u16, mac: MacAddr) -> Option<OfPort>;
}

impl MacTable for () {
    fn port_of(&self, _: BridgeId, _: u16, _: MacAddr) -> Option<OfPort> {
        None
    }
}

/// A source address that `normal` would learn. Every packet of the megaflow has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sighting {
    /// Where it came in.
    pub port: PortId,
    /// Its VLAN, or zero.
    pub vlan: u16,
    /// The address.
    pub mac: MacAddr,
}

/// Watches a translation. `()` watches nothing, and compiles to nothing.
pub trait Observer {
    /// Something happened, `depth` flows and buckets deep in the walk.
    fn observe(&mut self, depth: usize, event: Event<'_>);

    /// The result depends on this part of the datapath.
    #[inline(always)]
    fn consult(&mut self, _: Subject) {}

    /// Whether a packet with no length is to go both ways at `check_pkt_larger`. Otherwise it gets no
    /// verdict there.
    #[inline(always)]
    fn follows_both_lengths(&self) -> bool {
        false
    }
}

impl Observer for () {
    #[inline(always)]
    fn observe(&mut self, _: usize, _: Event<'_>) {}
}

/// A step of a translation.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A table was looked up. The actions of the flow that was found come next.
    Visit(Visit<'a>),
    /// A bucket of a group runs.
    Bucket(GroupId, u32),
    /// The packet leaves by a port.
    Output(PortId),
    /// A copy of the packet goes to a controller.
    Controller,
    /// The packet crosses from the first patch port to the second.
    Patch(PortId, PortId),
    /// The packet is flooded in this bridge.
    Flood(BridgeId),
    /// An output was skipped, or the walk was cut short.
    Refused(DropReason),
    /// A `ct` action forks this packet, which becomes the next continuation.
    Fork(&'a Key, &'a CtAction),
    /// A `ct` action takes this packet, and nothing comes back.
    Record(&'a Key, &'a CtAction),
    /// A select group needs the datapath's hash, and makes the next continuation.
    Hash(GroupId),
    /// The walk ends with no verdict, for this reason.
    Unmodelled(&'a str),
    /// Something that a reader of the result should know.
    Note(&'static str),
    /// What follows is for frames that are longer than this, or else for the others.
    Branch(u16, bool),
}

/// One lookup in a flow table.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub(crate) bridge: &'a Bridge,
    pub(crate) table: TableId,
    pub(crate) packet: &'a Key,
    /// `packet` has its connection's original tuple in place of its own.
    pub(crate) is_swapped: bool,
    pub(crate) hit: Hit<'a>,
}

impl<'a> Visit<'a> {
    /// The bridge.
    pub fn bridge(&self) -> &'a Bridge {
        self.bridge
    }

    /// The table.
    pub fn table(&self) -> TableId {
        self.table
    }

    /// The packet and its registers, as they were looked up.
    pub fn packet(&self) -> &'a Key {
        self.packet
    }

    /// The flow that was found.
    pub fn flow(&self) -> Option<&'a Arc<Flow>> {
        self.hit.flow
    }

    /// The id of the conjunction that led to the flow.
    pub fn conjunction(&self) -> Option<u32> {
        self.hit.conjunction.map(|conjunction| conjunction.id)
    }

    /// The matching clause flows of that conjunction, by clause.
    pub fn clauses(&self) -> Vec<&'a Arc<Flow>> {
        let both = self.bridge.table(self.table).zip(self.hit.conjunction);
        both.map_or_else(Vec::new, |(table, conjunction)| table.clauses(self.packet, conjunction))
    }
}
