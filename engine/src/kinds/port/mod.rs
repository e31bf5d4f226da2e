//! Ports. Their checks are long enough for files of their own.

mod addresses;
pub(crate) mod bfd;
mod check;
pub(crate) mod fit;
mod limits;
pub(crate) mod vlans;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

pub(crate) use check::MTUS;
use check::OFPORTS;
use flowsnap_flow::MacAddr;
pub use limits::Limits;
use serde_json::Value;
pub use vlans::VlanMode;
use vlans::{VLANS, trunks};

use crate::collections::insert_sorted;
use crate::document::forms::{
    Form, address, device_name, flag, ipv4_address, keyword, list, mac, name, nested, number,
    optional, prefix, settings, sorted, text,
};
use crate::document::keys::{Table, custom, keys};
use crate::document::{Node, Reader, values};
use crate::draft::Candidate;
use crate::error::Result;
use crate::spec::{Hosts, ObjectId, Reference, Spec, Unique};
use crate::virtual_addresses::VIRTUAL;
use crate::{ConfigError, Kind, MAX_DEVICE_NAME, Name, Prefix, Settings, Snapshot};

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
    pub(crate) moving_to: Option<Name>,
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
    pub(crate) limits: Limits,
    pub(crate) log_denied: bool,
    pub(crate) hostname: Option<String>,
    pub(crate) public_ip: Option<Ipv4Addr>,

    pub(crate) bridge: Option<Name>,
    pub(crate) tag: Option<u16>,
    pub(crate) trunks: Vec<u16>,
    pub(crate) vlan_mode: Option<VlanMode>,
    labels: Settings,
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
            moving_to: None,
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
            limits: Limits::new(),
            log_denied: false,
            hostname: None,
            public_ip: None,
            bridge: None,
            tag: None,
            trunks: Vec::new(),
            vlan_mode: None,
            labels: Settings::new(),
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
        self.add_pair(ip.into(), mac);
        self
    }

    fn add_pair(&mut self, ip: Prefix, mac: Option<MacAddr>) {
        // A port with no MAC at all is refused before its pairs are read.
        let mac = mac.or(self.mac).unwrap_or(MacAddr::ZERO);
        insert_sorted(&mut self.address_pairs, AddressPair { ip, mac });
    }

    /// Turns address checks and rules on or off.
    #[must_use]
    pub fn with_port_security(self, port_security: bool) -> Self {
        Self { port_security, ..self }
    }

    /// Limits what the guest may send, receive and open.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Has the packets reported that none of its rules matches.
    #[must_use]
    pub fn with_log_denied(self, log_denied: bool) -> Self {
        Self { log_denied, ..self }
    }

    /// Sets the name that its lease gives the guest.
    #[must_use]
    pub fn with_hostname(self, hostname: impl Into<String>) -> Self {
        Self { hostname: Some(hostname.into()), ..self }
    }

    /// Maps an address on the uplink of its network's router to its lowest IPv4 address.
    #[must_use]
    pub fn with_public_ip(self, address: impl Into<Ipv4Addr>) -> Self {
        Self { public_ip: Some(address.into()), ..self }
    }

    /// Places it on `host`.
    #[must_use]
    pub fn with_host(self, host: impl Into<Name>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Begins its live migration to `host`.
    #[must_use]
    pub fn with_moving_to(self, host: impl Into<Name>) -> Self {
        Self { moving_to: Some(host.into()), ..self }
    }

    /// Calls its migration off, or with [`with_host`](Self::with_host), ends it.
    #[must_use]
    pub fn without_moving_to(self) -> Self {
        Self { moving_to: None, ..self }
    }

    /// Sets the interface type: `system`, `internal`, `patch`, `vxlan` or another that the switch
    /// knows.
    #[must_use]
    pub fn with_type(self, device_type: impl Into<String>) -> Self {
        Self { device_type: unusual_type(device_type.into()), ..self }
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

    /// Says which of a plain port's tag and trunks count.
    #[must_use]
    pub fn with_vlan_mode(self, mode: VlanMode) -> Self {
        Self { vlan_mode: Some(mode), ..self }
    }

    /// Sets its MAC. Of plain ports, only an internal one takes that.
    #[must_use]
    pub fn with_mac(self, mac: MacAddr) -> Self {
        Self { mac: Some(mac), ..self }
    }

    /// Its host; `None` is this machine.
    pub fn host(&self) -> Option<&Name> {
        self.host.as_ref()
    }

    /// The host that its guest is migrating to.
    pub fn moving_to(&self) -> Option<&Name> {
        self.moving_to.as_ref()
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

    /// What the guest may send, receive and open.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether the packets are reported that none of its rules matches.
    pub fn log_denied(&self) -> bool {
        self.log_denied
    }

    /// The name that its lease gives the guest.
    pub fn hostname(&self) -> Option<&str> {
        self.hostname.as_deref()
    }

    /// Its address on the uplink of its network's router.
    pub fn public_ip(&self) -> Option<Ipv4Addr> {
        self.public_ip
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

    /// Which of its tag and trunks count, if it says.
    pub fn vlan_mode(&self) -> Option<VlanMode> {
        self.vlan_mode
    }

    /// Whether the kernel has a device of its name, and so keeps that short.
    pub(crate) fn is_kernel_device(&self) -> bool {
        self.device_type() != "patch" && !self.is_tunnel()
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
    pub fn member_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let single = self.address_pairs.iter().map(|pair| pair.ip).filter(|ip| ip.is_single());
        self.ips.iter().copied().chain(single.map(Prefix::address))
    }
}

/// An address pair as a document has it, where the port's own MAC goes without saying.
#[derive(Clone)]
struct WrittenPair {
    ip: Prefix,
    mac: Option<MacAddr>,
}

keys! {
    Port with labels = Port::unplaced() => {
        network: "network" since 1, optional(name()), "The network that it is on.";
        mac: "mac" since 1, optional(mac()), "Its MAC address. Required on a network; an internal port may have one too.";
        ips: "ips" since 1, sorted(address()), "Its addresses on the network.";
        groups: "groups" since 1, sorted(name()),
            "Its security groups. With none, nothing is admitted.";
        address_pairs: "address_pairs" since 1,
            custom(list(nested::<WrittenPair>()), read_pairs, write_pairs),
            "More sources that it may use.".read_last();
        port_security: "port_security" since 1, flag(), "`false`: no address checks and no rules.";
        limits: "limits" since 2, nested(), "What the guest may send, receive and open.";
        log_denied: "log_denied" since 2, flag(), "Reports the packets that no rule matches.";
        hostname: "hostname" since 2, optional(text()), "The name that its lease gives the guest.";
        public_ip: "public_ip" since 2, optional(ipv4_address()),
            "An address on its router's uplink, mapped to its lowest IPv4 address.";
        host: "host" since 1, optional(name()),
            "The host that it is on. Absent: this machine.".read_first();
        moving_to: "moving_to" since 2, optional(name()),
            "The host that its guest is migrating to.";
        bridge: "bridge" since 1, optional(device_name()),
            "Makes it an ordinary port of this bridge.";
        tag: "tag" since 1, optional(number(VLANS)), "An ordinary port's access VLAN.";
        trunks: "trunks" since 1, trunks(), "The VLANs that an ordinary port carries. Absent: all.";
        vlan_mode: "vlan_mode" since 2, optional(keyword::<VlanMode>()),
            "Which of `tag` and `trunks` count, as in the switch. Absent: the one that is given.";
        device_type: "type" since 1, device_type(),
            "`system` (the default), `internal`, `patch`, `vxlan` or another.";
        interface: "interface" since 1, optional(name()),
            "The device's name, where it differs from the port's.".read_first();
        iface_id: "iface_id" since 1, optional(text()),
            "Binds to the interface that is plugged with this `iface-id`.".read_first();
        ofport: "ofport" since 1, optional(number(OFPORTS)),
            "The OpenFlow port number to ask for.".read_first();
        mtu: "mtu" since 1, optional(number(MTUS)), "The MTU to ask for.".read_first();
        options: "options" since 1, settings(),
            "The interface's options, such as `peer` or `remote_ip`.".read_first();
        bfd: "bfd" since 1, bfd::form(),
            "Bidirectional forwarding detection, as in the switch.".read_first();
    }
    Limits = Limits::new() => {
        egress_kbps: "egress_kbps" since 2, optional(number(limits::RANGE)),
            "Kilobits that the guest may send in a second.";
        ingress_kbps: "ingress_kbps" since 2, optional(number(limits::RANGE)),
            "Kilobits that the guest may receive in a second.";
        egress_pps: "egress_pps" since 2, optional(number(limits::RANGE)),
            "Packets that the guest may send in a second.";
        connections: "connections" since 2, optional(number(limits::RANGE)),
            "Connections that the port may have at one time.";
    }
    WrittenPair = WrittenPair { ip: IpAddr::from([0; 4]).into(), mac: None } => {
        ip: "ip" since 1, prefix(), "An address or a prefix.".required();
        mac: "mac" since 1, optional(mac()), "The MAC that goes with it. Absent: the port's.";
    }
}

fn device_type() -> Form<Option<String>> {
    optional(text()).refined(|written| Ok(written.and_then(|it| unusual_type(it.to_lowercase()))))
}

fn unusual_type(device_type: String) -> Option<String> {
    Some(device_type).filter(|it| !it.is_empty() && it != SYSTEM)
}

fn read_pairs(port: &mut Port, node: &Node, reader: &mut Reader) -> Result<()> {
    for WrittenPair { ip, mac } in values::list(node, |it| WrittenPair::keys().read(it, reader))? {
        port.add_pair(ip, mac);
    }
    if port.address_pairs.iter().any(|pair| !pair.ip.is_single())
        && let Err(doubt) = values::list(node, check::doubt_pair)
    {
        reader.doubt(doubt.in_key("address_pairs"));
    }
    Ok(())
}

fn write_pairs(port: &Port, name: &str) -> Option<Value> {
    let written = |&AddressPair { ip, mac }: &AddressPair| WrittenPair {
        ip,
        mac: Some(mac).filter(|mac| Some(*mac) != port.mac),
    };
    Some(
        port.address_pairs.iter().map(|it| WrittenPair::keys().write(&written(it), name)).collect(),
    )
}

impl Spec for Port {
    const KEY: &str = "ports";
    const NOUN: &str = "port";
    const ABOUT: &str = "Ports. Each has either `network` or `bridge`.";
    const SINCE: u32 = 1;
    const HOSTS: Hosts = Hosts::OfPeers;

    fn check(&self, name: &str) -> Result<()> {
        check::check(name, self)
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let keys = [
            ("network", Kind::Network, self.network()),
            ("bridge", Kind::Bridge, self.bridge()),
            ("host", Kind::Host, self.host()),
            ("moving_to", Kind::Host, self.moving_to().filter(|it| Some(*it) != self.host())),
        ];
        let keys =
            keys.into_iter().filter_map(|(key, kind, it)| Some(Reference::key(key, kind, it?)));
        keys.chain(self.groups.iter().map(|it| Reference::item("groups", Kind::Group, it)))
            .collect()
    }

    fn format_of_values(&self, name: &str) -> u32 {
        let is_long = self.interface.as_deref().unwrap_or(name).len() > MAX_DEVICE_NAME;
        let has_own_mac = self.bridge.is_some() && self.mac.is_some();
        if has_own_mac || is_long && !self.is_kernel_device() { 2 } else { 1 }
    }

    fn uniques(&self, name: &Name, snapshot: &Snapshot) -> Vec<Unique> {
        fit::uniques(name, self, snapshot)
    }

    fn check_fit(&self, name: &Name, candidate: &Candidate) -> Result<()> {
        fit::check(candidate, name, self)?;
        addresses::check(candidate, name, self)
    }

    fn clash(&self, unique: &Unique, _: usize, by: &ObjectId, _: &Snapshot) -> Option<ConfigError> {
        (!unique.is(&VIRTUAL)).then(|| unique.taken_by(by))
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        true
    }

    fn take_name(self: &mut Arc<Self>, name: &str) {
        if self.interface.as_deref() == Some(name) {
            Arc::make_mut(self).interface = None;
        }
    }

    fn peers(&self) -> Vec<ObjectId> {
        Vec::from_iter(self.network.clone().map(|network| (Kind::Network, network)))
    }

    fn check_in_fleet(&self) -> Result<()> {
        if self.network.is_some() && self.host.is_none() {
            return Err(ConfigError::new("in etcd, a port on a network must have a `host`")
                .suggest("without one, every host would take it for its own"));
        }
        Ok(())
    }
}
