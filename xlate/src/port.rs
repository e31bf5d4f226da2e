//! Ports, as far as translation cares.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use flowsnap_flow::OfPort;

use crate::{BridgeId, Tunnel};

/// What stands for the name of a bridge or port in maps. Names come from the operator, and 64
/// bits leave no room for an accident.
pub(crate) fn name_key(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// A port among all of a datapath's bridges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PortId {
    /// Its bridge.
    pub bridge: BridgeId,
    /// Its number there.
    pub number: OfPort,
}

impl PortId {
    /// The port with this number on `bridge`.
    pub const fn new(bridge: BridgeId, number: OfPort) -> Self {
        Self { bridge, number }
    }
}

/// What a port leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortKind {
    /// A device.
    System,
    /// A device that the switch makes for the host's own stack.
    Internal,
    /// Another bridge. It carries packets only while the peer names this port in turn.
    Patch {
        /// The device name of the port at the other end.
        peer: Arc<str>,
    },
    /// Another host.
    Tunnel(Box<Tunnel>),
}

/// How `normal` treats VLANs on a port. An empty list of trunks means every VLAN.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VlanMode {
    /// Carries these VLANs, tagged.
    Trunk(Vec<u16>),
    /// Carries one VLAN, untagged.
    Access(u16),
    /// A trunk where untagged frames belong to the first VLAN, which leaves tagged.
    NativeTagged(u16, Vec<u16>),
    /// A trunk where untagged frames belong to the first VLAN, which leaves untagged.
    NativeUntagged(u16, Vec<u16>),
}

impl VlanMode {
    /// The mode that the switch gives a port with this `tag` and these `trunks`.
    pub fn new(tag: Option<u16>, trunks: impl IntoIterator<Item = u16>) -> Self {
        tag.map_or_else(|| Self::Trunk(trunks.into_iter().collect()), Self::Access)
    }

    /// The same for a port with this `vlan_mode`, which is empty if it has none.
    pub fn named(mode: &str, tag: Option<u16>, trunks: &[u16]) -> Self {
        match (mode, tag) {
            ("access", _) => Self::Access(tag.unwrap_or(0)),
            ("native-tagged", _) => Self::NativeTagged(tag.unwrap_or(0), trunks.into()),
            ("native-untagged", _) => Self::NativeUntagged(tag.unwrap_or(0), trunks.into()),
            ("trunk", _) => Self::Trunk(trunks.into()),
            _ => Self::new(tag, trunks.iter().copied()),
        }
    }

    pub(crate) fn carries(&self, vlan: u16) -> bool {
        let trunks = |trunks: &[u16]| trunks.is_empty() || trunks.contains(&vlan);
        match self {
            // With no VLAN of its own it still lets untagged frames in, whatever it trunks.
            Self::Trunk(list) | Self::NativeTagged(0, list) | Self::NativeUntagged(0, list) => {
                trunks(list)
            }
            Self::Access(own) => *own == vlan,
            Self::NativeTagged(own, list) | Self::NativeUntagged(own, list) => {
                *own == vlan || vlan != 0 && trunks(list)
            }
        }
    }

    /// The VLAN of a frame that arrives with this id (zero: none), if it is let in.
    pub(crate) fn admit(&self, id: u16) -> Option<u16> {
        match *self {
            Self::Access(own) | Self::NativeTagged(own, _) | Self::NativeUntagged(own, _)
                if id == 0 =>
            {
                Some(own)
            }
            Self::Access(_) => None,
            _ => self.carries(id).then_some(id),
        }
    }
}

/// A port of a bridge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    number: OfPort,
    name: Arc<str>,
    kind: PortKind,
    vlans: VlanMode,
    bfd: bool,
    device: Option<Arc<str>>,
    pub(crate) name_key: u64,
    pub(crate) device_key: u64,
    pub(crate) peer_key: Option<u64>,
}

impl Port {
    /// A port that trunks every VLAN and runs no BFD.
    pub fn new(number: OfPort, name: impl Into<Arc<str>>, kind: PortKind) -> Self {
        let name = name.into();
        let peer_key = match &kind {
            PortKind::Patch { peer } => Some(name_key(peer)),
            _ => None,
        };
        let vlans = VlanMode::Trunk(Vec::new());
        let (name_key, device_key) = (name_key(&name), name_key(&name));
        Self { number, name, kind, vlans, bfd: false, device: None, name_key, device_key, peer_key }
    }

    /// This port with a device whose name differs from its own.
    #[must_use]
    pub fn with_device(self, device: &str) -> Self {
        Self { device: Some(device.into()), device_key: name_key(device), ..self }
    }

    /// This port with another VLAN mode.
    #[must_use]
    pub fn with_vlans(self, vlans: VlanMode) -> Self {
        Self { vlans, ..self }
    }

    /// This port with BFD on or off. While it is on, the port keeps BFD packets for itself.
    #[must_use]
    pub fn with_bfd(self, bfd: bool) -> Self {
        Self { bfd, ..self }
    }

    /// Its number in its bridge.
    pub fn number(&self) -> OfPort {
        self.number
    }

    /// Its name, which no other port of the datapath has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of its device, which patch ports and the switch's own traces go by.
    pub fn device(&self) -> &str {
        self.device.as_ref().unwrap_or(&self.name)
    }

    /// What it leads to.
    pub fn kind(&self) -> &PortKind {
        &self.kind
    }

    /// How `normal` treats VLANs on it.
    pub fn vlans(&self) -> &VlanMode {
        &self.vlans
    }

    /// Whether it runs BFD.
    pub fn has_bfd(&self) -> bool {
        self.bfd
    }
}
