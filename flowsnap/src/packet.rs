//! A packet's headers, and where it enters the switch.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use flowsnap_flow::{Field, Key, OfPort, ParseError, Parser};
use flowsnap_xlate::{Bridge, BridgeId, Datapath, DatapathParts, LoadDump, PortId};

use crate::Protocol;

/// For packets that are made up.
pub(crate) const USUAL_TTL: u8 = 64;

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
        PortId::new(self.bridge, OfPort::new(self.key.get(Field::InPort) as u16))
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
            let port =
                port_or_device_named(datapath, name).or_else(|| datapath.port_cut_from(name))?;
            bridge.set(port.bridge);
            Some(port.number)
        };
        let key = Parser::lenient().ports(&number).packet(text)?;
        Ok(Self { bridge: bridge.get(), key })
    }
}

/// The value of a field that holds an IP address.
pub(crate) fn address_in(key: &Key, field: Field) -> IpAddr {
    match field.bits() {
        128 => Ipv6Addr::from_bits(key.get(field)).into(),
        _ => Ipv4Addr::from_bits(key.get(field) as u32).into(),
    }
}

/// Sets the source and the destination of an IP packet, with their ports if its protocol has any.
pub(crate) fn set_sockets(key: &mut Key, [source, destination]: [SocketAddr; 2]) {
    let fields = match source {
        SocketAddr::V4(_) => [Field::Ipv4Src, Field::Ipv4Dst],
        SocketAddr::V6(_) => [Field::Ipv6Src, Field::Ipv6Dst],
    };
    key.set(fields[0], source.ip());
    key.set(fields[1], destination.ip());
    if Protocol::from(key.get(Field::IpProto) as u8).has_ports() {
        key.set(Field::TcpSrc, source.port());
        key.set(Field::TcpDst, destination.port());
    }
}

fn port_or_device_named(datapath: &Datapath, name: &str) -> Option<PortId> {
    let by_device = |bridge: &Bridge| {
        let port = bridge.ports().find(|port| port.device() == name)?;
        Some(PortId::new(bridge.id(), port.number()))
    };
    datapath.port_named(name).or_else(|| datapath.bridges().find_map(by_device))
}
