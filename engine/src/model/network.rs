use std::net::IpAddr;

use crate::Name;

pub(crate) const DEFAULT_VXLAN_PORT: u16 = 4789;

/// A machine of the fleet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub(crate) vtep: Option<IpAddr>,
    /// `None` for the default, however that was spelled.
    pub(crate) vxlan_port: Option<u16>,
}

impl Host {
    /// A host that takes part in no overlay.
    pub fn new() -> Self {
        Self::default()
    }

    /// A host with a VXLAN endpoint.
    pub fn at(vtep: impl Into<IpAddr>) -> Self {
        Self { vtep: Some(vtep.into()), vxlan_port: None }
    }

    /// Sets the UDP port of the overlays, 4789 by default. All hosts must have the same.
    #[must_use]
    pub fn with_vxlan_port(self, port: u16) -> Self {
        Self { vxlan_port: Some(port).filter(|port| *port != DEFAULT_VXLAN_PORT), ..self }
    }

    /// The address of its VXLAN endpoint.
    pub fn vtep(&self) -> Option<IpAddr> {
        self.vtep
    }

    /// The UDP port of the overlays.
    pub fn vxlan_port(&self) -> u16 {
        self.vxlan_port.unwrap_or(DEFAULT_VXLAN_PORT)
    }
}

/// A layer 2 network.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Bridge, Config, Host, Network};
///
/// let mut config = Config::new();
/// config.put("rack1", Host::at([192, 0, 2, 1]));
/// config.put("tenant", Network::overlay(100));
/// config.put("br-ex", Bridge::external());
/// config.put("public", Network::provided_by("br-ex", Some(200)));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    pub(crate) vni: Option<u32>,
    pub(crate) provider: Option<Provider>,
}

impl Network {
    /// A network that stays on its host.
    pub fn local() -> Self {
        Self::default()
    }

    /// A VXLAN overlay.
    pub fn overlay(vni: u32) -> Self {
        Self { vni: Some(vni), provider: None }
    }

    /// A network reached through `bridge`, tagged with `vlan` or untagged.
    pub fn provided_by(bridge: impl Into<Name>, vlan: Option<u16>) -> Self {
        Self { vni: None, provider: Some(Provider { bridge: bridge.into(), vlan }) }
    }

    /// Its VXLAN network identifier, if it is an overlay.
    pub fn vni(&self) -> Option<u32> {
        self.vni
    }

    /// Its way out, if it is a provider network.
    pub fn provider(&self) -> Option<&Provider> {
        self.provider.as_ref()
    }
}

/// How a provider network leaves the networks' bridge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    pub(crate) bridge: Name,
    pub(crate) vlan: Option<u16>,
}

impl Provider {
    /// The bridge at the far end of the patch pair.
    pub fn bridge(&self) -> &Name {
        &self.bridge
    }

    /// The tag of its frames there; `None` is untagged.
    pub fn vlan(&self) -> Option<u16> {
        self.vlan
    }
}
