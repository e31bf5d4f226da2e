//! A megaflow's actions, in the form in which a handler runs them.
//!
//! A hit mostly waits for memory. So the usual actions are small, and come with all that they would
//! otherwise look up in the datapath. That stays right because a change to a port outdates every
//! megaflow that sends to it.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use flowsnap_compile::{Cause, counts_hits};
use flowsnap_engine::Name;
use flowsnap_flow::{GroupId, OfPort};
use flowsnap_xlate::{
    BridgeId, Consulted, Continuation, Datapath, DatapathAction, DatapathParts, PortId, PortKind,
    Subject, Translation, Upcall, bridge_number, counted_tags, meter_bridge,
};

use crate::cache::Way;
use crate::conntrack::Request;

/// One for each datapath action, after those that count.
#[derive(Debug)]
pub(crate) enum Step {
    Track(Request),
    /// To the translation's continuation with this index.
    Recirculate(PassId, usize),
    Output(Egress),
    /// Runs this many of the following steps on a copy of the packet.
    Clone(usize),
    Meter(BridgeId, u32),
    Ask(Box<Upcall>),
    Other(Box<DatapathAction>),
    CountDrop(OfPort, Cause),
    /// Only a group of the networks' bridge is a rule's.
    CountHit(BridgeId, GroupId),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Egress {
    pub(crate) port: PortId,
    pub(crate) name: Name,
    pub(crate) is_tunnel: bool,
    pub(crate) is_mirror_output: bool,
}

impl Step {
    pub(crate) fn new(action: &DatapathAction, of: &Translation, datapath: &Datapath) -> Self {
        match *action {
            DatapathAction::Ct(ref ct) => Self::Track(ct.into()),
            DatapathAction::Recirculate(index) => {
                Self::Recirculate(PassId::resuming(&of.continuations()[index]), index)
            }
            DatapathAction::Output(port) => Self::Output(Egress::new(port, datapath)),
            DatapathAction::Clone(length) => Self::Clone(length),
            DatapathAction::Meter(id) if let Some(bridge) = meter_bridge(of, id) => {
                Self::Meter(bridge, id)
            }
            DatapathAction::Controller(ref it) if let Some(upcall) = Upcall::of(of, it) => {
                Self::Ask(Box::new(upcall.clone()))
            }
            other => Self::Other(Box::new(other)),
        }
    }

    /// The steps that stand for the counters of the flows and groups that a translation has met.
    pub(crate) fn counting(of: &Translation, consulted: &Consulted) -> impl Iterator<Item = Self> {
        let drops = counted_tags(of).iter().filter_map(|&tag| Cause::of_tag(tag));
        let drops = drops.map(|(port, cause)| Self::CountDrop(port, cause));
        drops.chain(consulted.subjects().iter().filter_map(|subject| match *subject {
            Subject::Group(bridge, id) if counts_hits(id) => Some(Self::CountHit(bridge, id)),
            _ => None,
        }))
    }

    /// Whether its action would become the same step on `datapath`.
    pub(crate) fn is_current(&self, datapath: &Datapath) -> bool {
        !matches!(self, Self::Output(egress) if *egress != Egress::new(egress.port, datapath))
    }
}

impl Egress {
    fn new(port: PortId, datapath: &Datapath) -> Self {
        let listed = datapath.port(port);
        Self {
            port,
            name: listed.map_or_else(|| datapath.port_name(port).into(), |it| it.name().into()),
            is_tunnel: listed.is_some_and(|it| matches!(it.kind(), PortKind::Tunnel(_))),
            is_mirror_output: datapath.is_mirror_output(port),
        }
    }
}

/// Stands for where a pass begins: a bridge, or a continuation.
///
/// A continuation's is 96 bits of a hash with a secret key. So it needs no table and outlives every
/// flow, and neither accident nor a guest can make two meet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PassId {
    hash: u64,
    /// Zero for a first pass, and only for that.
    pub(crate) recirculation: u32,
}

impl PassId {
    pub(crate) fn first(bridge: BridgeId) -> Self {
        Self { hash: bridge_number(bridge), recirculation: 0 }
    }

    pub(crate) fn resuming(continuation: &Continuation) -> Self {
        static HASHING: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let [hash, more] = [0u8, 1].map(|part| HASHING.hash_one((part, continuation)));
        Self { hash, recirculation: (more as u32).max(1) }
    }

    /// The way into this pass of a packet with this [ingress](crate::packet::Packet::ingress).
    #[inline]
    pub(crate) fn way(self, ingress: u32) -> Way {
        [self.hash, u64::from(self.recirculation) << 32 | u64::from(ingress)]
    }
}
