//! The interfaces that this host's switch needs.

use std::net::IpAddr;

use flowsnap_flow::MacAddr;

use crate::kinds::host::DEFAULT_VXLAN_PORT;
use crate::{Name, Port, Settings, Version, VlanMode};

/// The longest name of a device, in bytes.
pub const MAX_DEVICE_NAME: usize = 15;

/// Users' names start with a letter or digit, so no derived name can clash with one.
const TUNNEL_NAME: &str = "_vxlan";

/// What an interface is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceId {
    /// A port of the configuration.
    Port(Name),
    /// The flow-based VXLAN port that serves every overlay.
    Tunnel,
    /// The end, on the networks' bridge, of the patch pair to this provider bridge.
    PatchTo(Name),
    /// The end of that pair on the provider bridge itself.
    PatchAt(Name),
}

/// One life of a device. A port that is deleted and added again, or whose network or MAC changes,
/// gets a new one and must inherit no connections. Comparable only within one run of the engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub(crate) Version);

impl Incarnation {
    /// The life of what is the same for as long as it has its name.
    pub const ONLY: Self = Self(Version::FIRST);

    /// The version with which this life began.
    pub fn since(self) -> Version {
        self.0
    }
}

/// How a device's interface is found on the switch.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Binding {
    /// We create it, with this name.
    Interface(Name),
    /// Someone else plugs it, with this `external_ids:iface-id`.
    IfaceId(String),
}

/// An interface that the switch needs, with all that its database must be told.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The bridge that it belongs on.
    pub bridge: Name,
    /// Who creates it, and how it is found.
    pub binding: Binding,
    /// The interface's `type`; empty for a system device.
    pub device_type: String,
    /// The interface's `options`.
    pub options: Settings,
    /// The interface's `ofport_request`.
    pub ofport_request: Option<u16>,
    /// The interface's `mtu_request`.
    pub mtu: Option<u16>,
    /// The interface's `mac`, for an internal port.
    pub mac: Option<MacAddr>,
    /// The port's `tag`.
    pub tag: Option<u16>,
    /// The port's `trunks`, sorted.
    pub trunks: Vec<u16>,
    /// The port's `vlan_mode`.
    pub vlan_mode: Option<VlanMode>,
    /// The interface's `bfd`.
    pub bfd: Settings,
    /// Which life of the device this is.
    pub incarnation: Incarnation,
}

impl Device {
    /// The interface's name, unless someone else plugs it.
    pub fn interface(&self) -> Option<&Name> {
        match &self.binding {
            Binding::Interface(name) => Some(name),
            Binding::IfaceId(_) => None,
        }
    }

    pub(crate) fn of_port(name: &Name, port: &Port, bridge: Name, life: Incarnation) -> Self {
        Self {
            bridge,
            binding: match &port.iface_id {
                Some(iface_id) => Binding::IfaceId(iface_id.clone()),
                None => Binding::Interface(port.interface().unwrap_or(name).clone()),
            },
            device_type: port.device_type.clone().unwrap_or_default(),
            options: port.options.clone(),
            ofport_request: port.ofport,
            mtu: port.mtu,
            mac: port.mac.filter(|_| port.is_internal()),
            tag: port.tag,
            trunks: port.trunks.clone(),
            vlan_mode: port.vlan_mode,
            bfd: port.bfd.clone(),
            incarnation: life,
        }
    }

    pub(crate) fn tunnel(
        bridge: Name,
        vtep: Option<IpAddr>,
        udp_port: u16,
        life: Incarnation,
    ) -> Self {
        let mut port = Port::unplaced()
            .with_type("vxlan")
            .with_option("remote_ip", "flow")
            .with_option("key", "flow");
        if let Some(vtep) = vtep {
            port = port.with_option("local_ip", vtep.to_string());
        }
        // Without the option at the default, the row is the one that release 0.1.0 wrote.
        if udp_port != DEFAULT_VXLAN_PORT {
            port = port.with_option("dst_port", udp_port.to_string());
        }
        Self::of_port(&TUNNEL_NAME.into(), &port, bridge, life)
    }

    pub(crate) fn patch(bridge: Name, name: &Name, peer: &Name, life: Incarnation) -> Self {
        let port = Port::unplaced().with_type("patch").with_option("peer", peer.as_str());
        Self::of_port(name, &port, bridge, life)
    }
}

/// The interface names of [`DeviceId::PatchTo`] and [`DeviceId::PatchAt`] for a provider bridge.
///
/// Switches store these names, so they must never change.
pub(crate) fn patch_names(bridge: &str) -> [Name; 2] {
    const ROOM: usize = MAX_DEVICE_NAME - "_to_".len();
    let tail = if bridge.len() <= ROOM {
        format!("_{bridge}")
    } else {
        format!("-{:0ROOM$x}", fnv1a(bridge) & ((1 << (4 * ROOM)) - 1))
    };
    ["_to", "_at"].map(|end| format!("{end}{tail}").into())
}

fn fnv1a(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
