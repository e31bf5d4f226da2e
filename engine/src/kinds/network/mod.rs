//! Networks.

mod dhcp;
mod subnet;

use std::ops::RangeInclusive;

pub use dhcp::Dhcp;
pub use subnet::Subnet;

use crate::document::forms::{device_name, list, nested, number, optional, switched};
use crate::document::keys::keys;
use crate::draft::{Candidate, Edited};
use crate::error::{Result, refuse};
use crate::spec::check::in_range;
use crate::spec::{Hosts, Reference, Spec, Unique, Uniqueness, taken};
use crate::{BridgeMode, ConfigError, DEFAULT_BRIDGE, Kind, Name, Settings, Snapshot};

const VNIS: RangeInclusive<u32> = 1..=0xff_ffff;
const PROVIDER_VLANS: RangeInclusive<u16> = 1..=4094;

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
    subnets: Vec<Subnet>,
    dhcp: Option<Box<Dhcp>>,
    labels: Settings,
}

impl Network {
    /// A network that stays on its host.
    pub fn local() -> Self {
        Self::default()
    }

    /// A VXLAN overlay.
    pub fn overlay(vni: u32) -> Self {
        Self { vni: Some(vni), ..Self::local() }
    }

    /// A network reached through `bridge`, tagged with `vlan` or untagged.
    pub fn provided_by(bridge: impl Into<Name>, vlan: Option<u16>) -> Self {
        Self { provider: Some(Provider { bridge: bridge.into(), vlan }), ..Self::local() }
    }

    /// Adds a subnet.
    #[must_use]
    pub fn subnet(mut self, subnet: Subnet) -> Self {
        self.subnets.push(subnet);
        self
    }

    /// Has flowsnap give each port its own addresses. The network needs a [`subnet`](Self::subnet).
    #[must_use]
    pub fn with_dhcp(self, dhcp: Dhcp) -> Self {
        Self { dhcp: Some(Box::new(dhcp)), ..self }
    }

    /// Its subnets, in the order given.
    pub fn subnets(&self) -> &[Subnet] {
        &self.subnets
    }

    /// What its leases say, if flowsnap gives any.
    pub fn dhcp(&self) -> Option<&Dhcp> {
        self.dhcp.as_deref()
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

keys! {
    Network with labels = Network::local() => {
        vni: "vni" since 1, optional(number(VNIS)),
            "Makes it a VXLAN overlay with this identifier.";
        provider: "provider" since 1, optional(nested()),
            "Reaches it through a patch pair to another bridge.";
        subnets: "subnets" since 2, list(nested()), "Its addresses, for a router or for `dhcp`.";
        dhcp: "dhcp" since 2, switched::<Dhcp>(),
            "`true` or a table: gives each port its `ips` by DHCP, DHCPv6 and router advertisements.";
    }
    Provider = Provider { bridge: "".into(), vlan: None } => {
        bridge: "bridge" since 1, device_name(), "A declared bridge.".required();
        vlan: "vlan" since 1, optional(number(PROVIDER_VLANS)),
            "The network's VLAN there. Absent: untagged.";
    }
}

pub(super) static VNI: Uniqueness = Uniqueness(|vni, holder| {
    taken(format!("VNI {}", vni.value), holder, "give each network its own").in_key("vni")
});

static VLAN: Uniqueness =
    Uniqueness(|vlan, holder| vlan_taken(&format!("VLAN {}", vlan.value), vlan.scope(), holder));

static UNTAGGED: Uniqueness =
    Uniqueness(|untagged, holder| vlan_taken("untagged traffic", untagged.scope(), holder));

fn vlan_taken(what: &str, bridge: &str, holder: &str) -> ConfigError {
    taken(format!("{what} on bridge `{bridge}`"), holder, "give each network its own `vlan`")
        .in_key("vlan")
        .in_key("provider")
}

impl Spec for Network {
    const KEY: &str = "networks";
    const NOUN: &str = "network";
    const ABOUT: &str = "Networks. With no key, one stays on its host.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::OfReferrers;

    fn check(&self, _: &str) -> Result<()> {
        in_range("vni", self.vni, VNIS)?;
        subnet::check(&self.subnets)?;
        if let Some(dhcp) = &self.dhcp {
            if self.subnets.is_empty() {
                let cause = "a lease needs its subnet's mask, and the network has no `subnets`";
                return refuse("dhcp", cause, "add `subnets = [{ prefix = \"...\" }]`");
            }
            dhcp.check(&self.subnets).map_err(|error| error.in_key("dhcp"))?;
        }
        let Some(provider) = self.provider() else { return Ok(()) };
        if self.vni.is_some() {
            return refuse(
                "provider",
                "a network cannot have both `vni` and `provider`",
                "remove one",
            );
        }
        in_range("vlan", provider.vlan, PROVIDER_VLANS).map_err(|error| error.in_key("provider"))
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let bridge = self.provider().map(|it| Reference::key("bridge", Kind::Bridge, &it.bridge));
        Vec::from_iter(bridge.map(|bridge| bridge.under("provider", None)))
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        let vlan = self.provider().map(|Provider { bridge, vlan }| match vlan {
            Some(vlan) => VLAN.within(bridge, *vlan),
            None => UNTAGGED.within(bridge, ()),
        });
        self.vni.map(|vni| VNI.of(vni)).into_iter().chain(vlan).collect()
    }

    fn check_fit(&self, _: &Name, candidate: &Candidate) -> Result<()> {
        self.provider().map_or(Ok(()), |provider| {
            check_provider(candidate, provider).map_err(|error| error.in_key("provider"))
        })
    }

    fn may_break_referrers(&self, old: &Self) -> bool {
        let reach = |network: &Self| (network.vni.is_some(), network.provider.is_some());
        reach(old) != reach(self) || old.subnets != self.subnets
    }

    /// The networks need a bridge, and a tunnel that no user's port duplicates.
    fn check_together(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
        let snapshot = candidate.snapshot;
        let edited = |kind| edits.iter().any(|edit| edit.id.0 == kind);
        if edited(Kind::Host) || edited(Kind::Network) {
            candidate.check_again(
                candidate.index.tunnels.iter().map(|name| (Kind::Port, name.clone())),
            )?;
        }
        if edited(Kind::Bridge) || edited(Kind::Network) {
            if snapshot.networks_bridge.is_none() && !snapshot.networks().is_empty() {
                let cause = "there are networks, but no bridge is in mode `networks`";
                return Err(ConfigError::new(cause)
                    .suggest("set `mode = \"networks\"` on this bridge or another")
                    .in_key("mode")
                    .in_object(Kind::Bridge, DEFAULT_BRIDGE));
            }
            if !snapshot.bridges.contains_key(DEFAULT_BRIDGE) {
                candidate.check_unused(&(Kind::Bridge, DEFAULT_BRIDGE.into()))?;
            }
            candidate
                .index
                .providers
                .keys()
                .try_for_each(|bridge| check_datapath(candidate, bridge))?;
        }
        Ok(())
    }
}

fn check_provider(candidate: &Candidate, Provider { bridge: name, .. }: &Provider) -> Result<()> {
    match candidate.snapshot.bridges.get(name) {
        Some(bridge) if bridge.mode() == BridgeMode::Networks => refuse(
            "bridge",
            format!("`{name}` is the networks' bridge"),
            "name the bridge that holds the uplink",
        ),
        _ => Ok(()),
    }
}

fn check_datapath(candidate: &Candidate, provider: &Name) -> Result<()> {
    let datapath = |name| {
        let datapath = candidate.snapshot.bridges.get(name)?.datapath()?;
        Some(if datapath.is_empty() { "system" } else { datapath })
    };
    let Some(networks) = candidate.snapshot.networks_bridge() else { return Ok(()) };
    match (datapath(provider), datapath(networks)) {
        (Some(theirs), Some(ours)) if theirs != ours => refuse(
            "datapath",
            format!("patch ports cannot join this bridge to `{networks}`, on another datapath"),
            "give both the same `datapath`",
        )
        .map_err(|error| error.in_object(Kind::Bridge, provider)),
        _ => Ok(()),
    }
}
