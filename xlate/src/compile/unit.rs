//! The smallest parts that are compiled on their own.

use flowsnap_engine::{BridgeMode, Name, Prefix};
use flowsnap_flow::MacAddr;

use super::ids::Id;
use super::keys::{Audience, Chunk};
use super::pipeline::{self, Sink, flooding, overlay, provider, rules, switching};
use super::plan::Scope;
use crate::Origin;

/// Names some flows. A unit whose subject a scope does not have has no flows there.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    /// What a bridge has in its mode, whatever else is configured.
    Bridge(Name),
    FlowSet(Name),
    /// A network's ways in and the first step of its floods.
    Network(Id),
    Station(Id, MacAddr),
    Chunk(Id, Chunk),
    Audience(Audience),
    Tunnel,
    Host(Name),
    /// A group's rules, for a profile.
    Rules(Id, Name),
    /// The verdict of a conjunction.
    Conjunction(Id),
    /// An address of a set, for a conjunction.
    Address(Id, Prefix),
    /// A port's addresses as a member of a group, for a conjunction.
    Member(Id, Name),
}

impl Unit {
    /// The bridge that its flows go on.
    pub(super) fn bridge<'a>(&'a self, scope: Scope<'a>) -> Option<&'a Name> {
        let snapshot = scope.snapshot;
        match self {
            Self::Bridge(name) => (!snapshot.bridges().get(name)?.is_external()).then_some(name),
            Self::FlowSet(name) => Some(snapshot.flow_sets().get(name)?.bridge()),
            _ => snapshot.networks_bridge(),
        }
    }

    /// Puts its flows into `sink`. Returns `None` where it finds that it has none.
    pub(super) fn derive(&self, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let Scope { snapshot, plan } = scope;
        match self {
            Self::Bridge(name) => match snapshot.bridges().get(name)?.mode() {
                BridgeMode::Networks => pipeline::fixed_flows(sink),
                BridgeMode::Learning => pipeline::learning_switch(sink),
                BridgeMode::Flows => {}
                other => unreachable!("no flows are defined for the mode {other}"),
            },
            Self::FlowSet(name) => {
                for flow in snapshot.flow_sets().get(name)?.flows() {
                    sink.wish(Origin::FlowSet(name.clone()), flow.clone());
                }
            }
            &Self::Network(id) => {
                let name = plan.networks.key(id)?;
                let network = snapshot.networks().get(name)?;
                let uplink = scope.uplink(network);
                flooding::network(sink, name, id, &plan.ways, uplink);
                provider::entry(sink, name, id, uplink);
                overlay::key(sink, name, id, network.vni());
            }
            &Self::Station(network, mac) => {
                switching::station(sink, plan.networks.key(network)?, network, mac, &plan.ways);
            }
            &Self::Chunk(network, chunk) => {
                flooding::chunk(sink, plan.networks.key(network)?, network, chunk, &plan.ways);
            }
            &Self::Audience(audience) => {
                flooding::audience(
                    sink,
                    plan.networks.key(audience.network)?,
                    audience,
                    &plan.ways,
                );
            }
            Self::Tunnel => overlay::tunnel(sink, scope.tunnel_port()?),
            Self::Host(name) => {
                let is_peer = scope.tunnel_port().is_some() && snapshot.host() != Some(name);
                overlay::peer(sink, name, snapshot.hosts().get(name)?.vtep().filter(|_| is_peer)?);
            }
            Self::Rules(profile, group) => rules::group(sink, scope, *profile, group)?,
            &Self::Conjunction(id) => rules::conjunction(sink, id, plan.conjunctions.key(id)?),
            &Self::Address(id, prefix) => rules::address(sink, scope, id, prefix)?,
            Self::Member(id, port) => rules::member(sink, scope, *id, port)?,
        }
        Some(())
    }
}
