//! The bridges that packets are translated through.
//!
//! A clone costs four reference counts and shares everything. An edit copies only the little that
//! leads to what it changes, and never shows in another clone.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use flowsnap_flow::{Key, OfPort, ParseError, Parser};

use crate::bridge::port_key;
use crate::hash_trie::HashTrie;
use crate::port::name_key;
use crate::{Bridge, BridgeId, Port, PortId, PortKind};

/// Bridges that patch ports can join, with their flows and ports. Cheap to clone.
#[derive(Clone)]
pub struct Datapath {
    pub(crate) bridges: HashTrie<Arc<Bridge>>,
    /// Ports by name, patch ports by device name, and tunnel ports by name.
    indexes: [HashTrie<PortId>; 3],
}

const NAMES: usize = 0;
const PATCHES: usize = 1;
const TUNNELS: usize = 2;

/// The indexes that list a port, with its key in each.
fn listings(port: &Port) -> impl Iterator<Item = (usize, u64)> + use<> {
    // A local port goes by its bridge's name, which a port of another bridge is free to have.
    let name = (!port.number().is_reserved()).then_some((NAMES, port.name_key));
    name.into_iter().chain(match port.kind() {
        PortKind::Patch { .. } => Some((PATCHES, port.device_key)),
        PortKind::Tunnel(_) => Some((TUNNELS, port.name_key)),
        _ => None,
    })
}

impl Datapath {
    /// Whether a port is kept for mirrors' copies.
    pub fn is_mirror_output(&self, id: PortId) -> bool {
        self.bridge(id.bridge).is_some_and(|bridge| bridge.is_mirror_output(id.number))
    }

    /// The port with this name, other than a local port.
    pub fn port_named(&self, name: &str) -> Option<PortId> {
        self.listing_of(name).copied()
    }

    /// A port's name, or its number if it is not listed.
    pub fn port_name(&self, id: PortId) -> String {
        self.port(id).map_or_else(|| id.number.to_string(), |port| port.name().to_owned())
    }

    /// The tunnel port that takes a packet from `remote` with this tunnel id. One that names the id
    /// or the far end comes before one that leaves it to the flows. It looks at every tunnel port.
    pub fn receiving_tunnel(&self, remote: IpAddr, id: u64) -> Option<PortId> {
        self.listening_tunnel(remote, id, None)
    }

    /// The same, among the tunnels on `udp_port` if that is known.
    pub fn listening_tunnel(
        &self,
        remote: IpAddr,
        id: u64,
        udp_port: Option<u16>,
    ) -> Option<PortId> {
        let fit = |&port: &PortId| match self.port(port)?.kind() {
            PortKind::Tunnel(tunnel) if udp_port.is_none_or(|it| it == tunnel.udp_port) => {
                Some((tunnel.fit(remote, id)?, port))
            }
            _ => None,
        };
        self.indexes[TUNNELS].values().filter_map(fit).max().map(|(_, port)| port)
    }

    /// The other end of a patch port.
    pub(crate) fn peer(&self, port: &Port) -> Option<(&Bridge, &Port)> {
        let id = self.indexes[PATCHES].get(port.peer_key?)?;
        let bridge = self.bridge(id.bridge)?;
        let peer = bridge.port(id.number)?;
        let mutual = peer.peer_key == Some(port.device_key) && peer.device_key != port.device_key;
        mutual.then_some((bridge, peer))
    }

    pub(crate) fn port_number(&self, bridge: BridgeId, name: &str) -> Option<OfPort> {
        self.port_named(name).filter(|id| id.bridge == bridge).map(|id| id.number)
    }
}

impl Default for Datapath {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Datapath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.bridges()).finish()
    }
}

/// Building a datapath, and looking into it. `flowsnap` shows a datapath, but not this.
pub trait DatapathParts {
    /// A datapath with no bridges.
    fn new() -> Self;

    /// The bridge with this name, to edit. If it is new it has no flows and no ports, not even
    /// its local one.
    fn put_bridge(&mut self, name: &str) -> &mut Bridge;

    /// Removes a bridge with its flows and ports, and says whether there was one.
    fn remove_bridge(&mut self, id: BridgeId) -> bool;

    /// A bridge.
    fn bridge(&self, id: BridgeId) -> Option<&Bridge>;

    /// What [`Datapath::port_named`] gives, where it lies in memory.
    fn listing_of(&self, name: &str) -> Option<&PortId>;

    /// A bridge, to edit its flows and groups.
    fn bridge_mut(&mut self, id: BridgeId) -> Option<&mut Bridge>;

    /// The bridges, in an order that depends only on their names.
    fn bridges(&self) -> impl Iterator<Item = &Bridge>;

    /// Adds a port to the bridge with this name, which is made if need be. It replaces the port
    /// that had its number there, and the one that had its name anywhere.
    fn put_port(&mut self, bridge: &str, port: Port) -> PortId;

    /// Removes a port, and says whether there was one.
    fn remove_port(&mut self, id: PortId) -> bool;

    /// A port.
    fn port(&self, id: PortId) -> Option<&Port>;

    /// Reads a packet as `ofproto/trace` takes it, with the names of this bridge's ports or
    /// devices.
    fn parse_packet(&self, bridge: BridgeId, text: &str) -> Result<Key, ParseError>;
}

impl DatapathParts for Datapath {
    fn new() -> Self {
        Self { bridges: HashTrie::Empty, indexes: [const { HashTrie::Empty }; 3] }
    }

    #[inline]
    fn listing_of(&self, name: &str) -> Option<&PortId> {
        self.indexes[NAMES].get(name_key(name))
    }

    fn put_bridge(&mut self, name: &str) -> &mut Bridge {
        Arc::make_mut(self.bridges.get_or_insert(name_key(name), || Arc::new(Bridge::new(name))))
    }

    fn remove_bridge(&mut self, id: BridgeId) -> bool {
        let Some(bridge) = self.bridges.remove(id.0) else { return false };
        for (index, key) in bridge.ports().flat_map(listings) {
            self.indexes[index].remove(key);
        }
        true
    }

    #[inline]
    fn bridge(&self, id: BridgeId) -> Option<&Bridge> {
        self.bridges.get(id.0).map(|bridge| &**bridge)
    }

    fn bridge_mut(&mut self, id: BridgeId) -> Option<&mut Bridge> {
        self.bridges.get_mut(id.0).map(Arc::make_mut)
    }

    fn bridges(&self) -> impl Iterator<Item = &Bridge> {
        self.bridges.values().map(|bridge| &**bridge)
    }

    fn put_port(&mut self, bridge: &str, port: Port) -> PortId {
        let id = PortId { bridge: BridgeId::of(bridge), number: port.number() };
        self.remove_port(id);
        for (index, key) in listings(&port) {
            if let Some(&namesake) = self.indexes[index].get(key) {
                self.remove_port(namesake);
            }
            self.indexes[index].insert(key, id);
        }
        self.put_bridge(bridge).ports.insert(port_key(id.number), Arc::new(port));
        id
    }

    fn remove_port(&mut self, id: PortId) -> bool {
        let Some(listings) = self.port(id).map(listings) else { return false };
        for (index, key) in listings {
            self.indexes[index].remove(key);
        }
        self.bridge_mut(id.bridge)
            .and_then(|bridge| bridge.ports.remove(port_key(id.number)))
            .is_some()
    }

    fn port(&self, id: PortId) -> Option<&Port> {
        self.bridge(id.bridge)?.port(id.number)
    }

    fn parse_packet(&self, bridge: BridgeId, text: &str) -> Result<Key, ParseError> {
        let by_device =
            |name: &str| self.bridge(bridge)?.ports().find(|port| port.device() == name);
        let number = |name: &str| {
            self.port_number(bridge, name).or_else(|| by_device(name).map(Port::number))
        };
        Parser::lenient().ports(&number).packet(text)
    }
}
