//! A packet's headers, and where it enters the switch.

use std::cell::Cell;

use flowsnap_flow::{Field, Key, OfPort, ParseError, Parser};
use flowsnap_xlate::translate::{Bridge, BridgeId, Datapath, PortId};

/// The headers of a packet that comes in at a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Packet {
    pub(crate) bridge: BridgeId,
    pub(crate) key: Key,
}

impl Packet {
    /// A packet with the headers in `key` that comes in at `port`, as [`Datapath::port_named`]
    /// gives it.
    pub fn new(port: PortId, key: Key) -> Self {
        Self { bridge: port.bridge, key: key.with(Field::InPort, port.number) }
    }

    /// Where it comes in.
    pub fn in_port(&self) -> PortId {
        PortId { bridge: self.bridge, number: OfPort::new(self.key.get(Field::InPort) as u16) }
    }

    /// Its headers.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Reads `ofproto/trace`'s syntax. A named `in_port` decides the bridge; else it is `bridge`.
    pub(crate) fn parse(
        datapath: &Datapath,
        bridge: BridgeId,
        text: &str,
    ) -> Result<Self, ParseError> {
        let bridge = Cell::new(bridge);
        let number = |name: &str| {
            let port = port_or_device_named(datapath, name)?;
            bridge.set(port.bridge);
            Some(port.number)
        };
        let key = Parser::lenient().ports(&number).packet(text)?;
        Ok(Self { bridge: bridge.get(), key })
    }
}

fn port_or_device_named(datapath: &Datapath, name: &str) -> Option<PortId> {
    let by_device = |bridge: &Bridge| {
        let port = bridge.ports().find(|port| port.device() == name)?;
        Some(PortId { bridge: bridge.id(), number: port.number() })
    };
    datapath.port_named(name).or_else(|| datapath.bridges().find_map(by_device))
}
