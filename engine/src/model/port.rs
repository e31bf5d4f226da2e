use std::net::IpAddr;

use flowsnap_flow::MacAddr;

use super::{Settings, insert_sorted};
use crate::{Name, Prefix};

/// A port: a guest's place on a network, or an ordinary port of a bridge.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::Port;
///
/// // A hypervisor plugs the device, and marks it with this `iface-id`.
/// let guest = Port::on("blue", "02:00:00:00:00:07".parse()?)
///     .ip([10, 0, 0, 7])
///     .group("web")
///     .with_iface_id("vm7-eth0");
/// let uplink = Port::plain("br-ex").with_interface("eth1").trunk(100);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Port {
    pub(crate) host: Option<Name>,
    /// `None` is `system`.
    pub(crate) device_type: Option<String>,
    pub(crate) interface: Option<Name>,
    pub(crate) iface_id: Option<String>,
    pub(crate) ofport: Option<u16>,
    pub(crate) mtu: Option<u16>,
    pub(crate) options: Settings,
    pub(crate) bfd: Settings,

    pub(crate) network: Option<Name>,
    pub(crate) mac: Option<MacAddr>,
    pub(crate) ips: Vec<IpAddr>,
    pub(crate) groups: Vec<Name>,
    pub(crate) address_pairs: Vec<AddressPair>,
    pub(crate) port_security: bool,

    pub(crate) bridge: Option<Name>,
    pub(crate) tag: Option<u16>,
    pub(crate) trunks: Vec<u16>,
}

/// A further source that a port may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddressPair {
    ip: Prefix,
    mac: MacAddr,
}

impl AddressPair {
    /// The addresses.
    pub fn ip(&self) -> Prefix {
        self.ip
    }

    /// The MAC that goes with them: the port's own, unless the pair named another.
    pub fn mac(&self) -> MacAddr {
        self.mac
    }
}

const SYSTEM: &str = "system";

impl Port {
    pub(crate) fn unplaced() -> Self {
        Self {
            host: None,
            device_type: None,
            interface: None,
            iface_id: None,
            ofport: None,
            mtu: None,
            options: Settings::new(),
            bfd: Settings::new(),
            network: None,
            mac: None,
            ips: Vec::new(),
            groups: Vec::new(),
            address_pairs: Vec::new(),
            port_security: true,
            bridge: None,
            tag: None,
            trunks: Vec::new(),
        }
    }

    /// A port on `network`, with port security and no groups, so no IP traffic yet.
    pub fn on(network: impl Into<Name>, mac: MacAddr) -> Self {
        Self { network: Some(network.into()), mac: Some(mac), ..Self::unplaced() }
    }

    /// An ordinary port of `bridge`.
    pub fn plain(bridge: impl Into<Name>) -> Self {
        Self { bridge: Some(bridge.into()), ..Self::unplaced() }
    }

    /// Adds an address.
    #[must_use]
    pub fn ip(mut self, ip: impl Into<IpAddr>) -> Self {
        insert_sorted(&mut self.ips, ip.into());
        self
    }

    /// Joins a security group.
    #[must_use]
    pub fn group(mut self, group: impl Into<Name>) -> Self {
        insert_sorted(&mut self.groups, group.into());
        self
    }

    /// Adds a further source, used with `mac` or else with the port's own MAC.
    #[must_use]
    pub fn address_pair(mut self, ip: impl Into<Prefix>, mac: Option<MacAddr>) -> Self {
        // A port with no MAC at all is refused before its pairs are read.
        let mac = mac.or(self.mac).unwrap_or(MacAddr::ZERO);
        insert_sorted(&mut self.address_pairs, AddressPair { ip: ip.into(), mac });
        self
    }

    /// Turns address checks and rules on or off.
    #[must_use]
    pub fn with_port_security(self, port_security: bool) -> Self {
        Self { port_security, ..self }
    }

    /// Places it on `host`.
    #[must_use]
    pub fn with_host(self, host: impl Into<Name>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Sets the interface type: `system`, `internal`, `patch`, `vxlan` or another that the switch
    /// knows.
    #[must_use]
    pub fn with_type(self, device_type: impl Into<String>) -> Self {
        let device_type = Some(device_type.into()).filter(|t| !t.is_empty() && t != SYSTEM);
        Self { device_type, ..self }
    }

    /// Names the device, where that differs from the port's name.
    #[must_use]
    pub fn with_interface(self, interface: impl Into<Name>) -> Self {
        Self { interface: Some(interface.into()), ..self }
    }

    /// Binds to the interface that someone else plugs with this `external_ids:iface-id`.
    #[must_use]
    pub fn with_iface_id(self, iface_id: impl Into<String>) -> Self {
        Self { iface_id: Some(iface_id.into()), ..self }
    }

    /// Asks for an OpenFlow port number.
    #[must_use]
    pub fn with_ofport(self, ofport: u16) -> Self {
        Self { ofport: Some(ofport), ..self }
    }

    /// Asks for an MTU.
    #[must_use]
    pub fn with_mtu(self, mtu: u16) -> Self {
        Self { mtu: Some(mtu), ..self }
    }

    /// Sets one key of the interface's `options`.
    #[must_use]
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Sets one key of the interface's `bfd`.
    #[must_use]
    pub fn with_bfd(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.bfd.insert(key.into(), value.into());
        self
    }

    /// Makes a plain port an access port of VLAN `tag`.
    #[must_use]
    pub fn with_tag(self, tag: u16) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Adds a VLAN to those that a plain port trunks.
    #[must_use]
    pub fn trunk(mut self, vlan: u16) -> Self {
        insert_sorted(&mut self.trunks, vlan);
        self
    }

    /// Its host; `None` is this machine.
    pub fn host(&self) -> Option<&Name> {
        self.host.as_ref()
    }

    /// The interface type.
    pub fn device_type(&self) -> &str {
        self.device_type.as_deref().unwrap_or(SYSTEM)
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.device_type() == "internal"
    }

    /// The device's name, where it differs from the port's.
    pub fn interface(&self) -> Option<&Name> {
        self.interface.as_ref()
    }

    /// The `external_ids:iface-id` to bind to.
    pub fn iface_id(&self) -> Option<&str> {
        self.iface_id.as_deref()
    }

    /// The number asked for.
    pub fn ofport(&self) -> Option<u16> {
        self.ofport
    }

    /// The MTU asked for.
    pub fn mtu(&self) -> Option<u16> {
        self.mtu
    }

    /// The interface's `options`.
    pub fn options(&self) -> &Settings {
        &self.options
    }

    /// The interface's `bfd`.
    pub fn bfd(&self) -> &Settings {
        &self.bfd
    }

    /// Its network; `None` for a plain port.
    pub fn network(&self) -> Option<&Name> {
        self.network.as_ref()
    }

    /// Its MAC. Every port on a network has one.
    pub fn mac(&self) -> Option<MacAddr> {
        self.mac
    }

    /// Its addresses, sorted.
    pub fn ips(&self) -> &[IpAddr] {
        &self.ips
    }

    /// Its groups, sorted.
    pub fn groups(&self) -> &[Name] {
        &self.groups
    }

    /// Its further sources, sorted.
    pub fn address_pairs(&self) -> &[AddressPair] {
        &self.address_pairs
    }

    /// Whether address checks and rules apply.
    pub fn port_security(&self) -> bool {
        self.port_security
    }

    /// Its bridge; `None` for a port on a network.
    pub fn bridge(&self) -> Option<&Name> {
        self.bridge.as_ref()
    }

    /// Its access VLAN.
    pub fn tag(&self) -> Option<u16> {
        self.tag
    }

    /// The VLANs that it trunks, sorted; empty is all.
    pub fn trunks(&self) -> &[u16] {
        &self.trunks
    }

    pub(crate) fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub(crate) fn is_tunnel(&self) -> bool {
        matches!(self.device_type(), "vxlan" | "geneve" | "gre")
    }

    /// The key of the packets that a tunnel receives.
    pub(crate) fn tunnel_key(&self) -> &str {
        self.option("in_key").or(self.option("key")).unwrap_or("0")
    }

    /// The addresses that it stands for in a `remote_group`: its own, and its pairs that are single
    /// addresses. One may come twice.
    #[doc(hidden)]
    pub fn member_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let single = self.address_pairs.iter().map(|pair| pair.ip).filter(|ip| ip.is_single());
        self.ips.iter().copied().chain(single.map(Prefix::address))
    }
}
