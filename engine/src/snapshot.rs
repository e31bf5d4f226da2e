//! What readers see: one version of the configuration, with its indexes and the switch's state.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use flowsnap_flow::OfPort;

use crate::draft::Restated;
use crate::kinds::host::DEFAULT_VXLAN_PORT;
use crate::sharing::Station;
use crate::{
    AddressSet, Balancer, Bridge, Callers, Config, Device, DeviceId, Expectation, FlowSet, Group,
    Hook, Host, Incarnation, Link, Map, MilestoneId, Mirror, Name, Neighbour, NeighbourId, Network,
    Port, Router, Service, Set, Versions,
};

/// A version of the configuration. Each accepted transaction makes the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u64);

impl Version {
    /// The version that an engine starts at, unless it is given another.
    pub const FIRST: Self = Self(1);

    /// The version with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn get(self) -> u64 {
        self.0
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a network asks of this host's switch when it floods.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Its ports on this host.
    pub local_ports: usize,
    /// The distinct lists of groups among those.
    pub group_lists: usize,
    /// The other hosts that have ports on it.
    pub remote_hosts: usize,
}

/// A mirror whose output is on this host.
#[derive(Debug)]
pub struct LocalMirror<'a> {
    /// Its name.
    pub name: &'a Name,
    /// The mirror.
    pub mirror: &'a Mirror,
    /// The bridge of its output.
    pub bridge: &'a Name,
    /// Those of its ports that are on that bridge now.
    pub ports: Vec<&'a Name>,
}

/// A valid configuration as one host sees it. Immutable, and cheap to clone.
///
/// Successive snapshots share structure, so the `diff` of any of their maps costs what changed.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Config, Snapshot};
///
/// let config = Config::from_toml(
///     r#"
///     networks.blue = {}
///     ports.vm1 = { network = "blue", mac = "02:00:00:00:00:01" }
///     "#,
/// )?;
/// let snapshot = Snapshot::new(&config, None)?;
/// assert!(snapshot.ports_on("blue").contains("vm1"));
/// assert_eq!(snapshot.networks_bridge().unwrap(), "br-int");
/// # Ok::<(), flowsnap::ConfigError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub(crate) version: Version,
    pub(crate) reports: u64,
    pub(crate) host: Option<Name>,
    pub(crate) config: Config,
    pub(crate) bridges: Map<Name, Arc<Bridge>>,
    pub(crate) networks_bridge: Option<Name>,
    pub(crate) ports_by_network: Map<Name, Set<Name>>,
    pub(crate) ports_by_group: Map<Name, Set<Name>>,
    pub(crate) ports_by_host: Map<Name, Set<Name>>,
    pub(crate) hooks: Map<Name, Arc<Hook>>,
    pub(crate) loads: Map<Name, Load>,
    /// The MACs that more ports share than may, and how many do.
    pub(crate) crowded_macs: Map<Station, usize>,
    /// The local ports that have a BFD value which the switch ignores.
    pub(crate) odd_bfd: Set<Name>,
    pub(crate) restated: Map<Restated, Versions>,
    /// Why it is too costly to be compiled.
    pub(crate) overload: Option<Arc<str>>,
    pub(crate) devices: Map<DeviceId, Arc<Device>>,
    pub(crate) links: Map<DeviceId, Link>,
    pub(crate) router_zones: Map<Name, u16>,
    pub(crate) callers: Callers,
    pub(crate) neighbours: Map<NeighbourId, Neighbour>,
    pub(crate) milestones: Map<MilestoneId, Name>,
}

static NO_PORTS: LazyLock<Set<Name>> = LazyLock::new(Set::new);

impl Snapshot {
    /// The configuration's version. Reports from the switch do not move it.
    pub fn version(&self) -> Version {
        self.version
    }

    /// How many reports from the switch it has taken in.
    #[doc(hidden)]
    pub fn reports(&self) -> u64 {
        self.reports
    }

    /// The host that it is for.
    pub fn host(&self) -> Option<&Name> {
        self.host.as_ref()
    }

    /// This host's VXLAN endpoint address.
    pub fn vtep(&self) -> Option<IpAddr> {
        self.hosts().get(self.host()?)?.vtep
    }

    /// The UDP port of the overlays. All hosts agree on it, so it binds an unnamed machine too.
    pub fn vxlan_port(&self) -> u16 {
        self.hosts().values().next().map_or(DEFAULT_VXLAN_PORT, |host| host.vxlan_port())
    }

    /// Whether `port` is on this host. One that is moving is on both of its hosts.
    pub fn is_local(&self, port: &Port) -> bool {
        self.is_here(port.host()) || port.moving_to().is_some_and(|it| Some(it) == self.host())
    }

    /// Whether the `host` key of a port or an uplink means this host.
    pub fn is_here(&self, host: Option<&Name>) -> bool {
        host.is_none() || host == self.host()
    }

    /// The configuration, as declared.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The bridges in effect: the declared ones, and `br-int` if networks need it.
    pub fn bridges(&self) -> &Map<Name, Arc<Bridge>> {
        &self.bridges
    }

    /// The bridge in mode `networks`. There is one whenever there is a network.
    pub fn networks_bridge(&self) -> Option<&Name> {
        self.networks_bridge.as_ref()
    }

    /// The hosts.
    pub fn hosts(&self) -> &Map<Name, Arc<Host>> {
        self.config.hosts()
    }

    /// The networks.
    pub fn networks(&self) -> &Map<Name, Arc<Network>> {
        self.config.networks()
    }

    /// The ports, on every host.
    pub fn ports(&self) -> &Map<Name, Arc<Port>> {
        self.config.ports()
    }

    /// The routers.
    pub fn routers(&self) -> &Map<Name, Arc<Router>> {
        self.config.routers()
    }

    /// The load balancers.
    pub fn balancers(&self) -> &Map<Name, Arc<Balancer>> {
        self.config.balancers()
    }

    /// The services.
    pub fn services(&self) -> &Map<Name, Arc<Service>> {
        self.config.services()
    }

    /// The port of this host that `address` stands for in `service`.
    pub fn caller(&self, service: &str, address: Ipv4Addr) -> Option<&Name> {
        let port = self.callers.ports().get(&(service.into(), address))?;
        // A switch's report on the callers comes a little after a change.
        let is_current = self.callers.is_current(self, &service.into(), port);
        is_current.then_some(port)
    }

    /// The security groups.
    pub fn groups(&self) -> &Map<Name, Arc<Group>> {
        self.config.groups()
    }

    /// The address sets.
    pub fn address_sets(&self) -> &Map<Name, Arc<AddressSet>> {
        self.config.address_sets()
    }

    /// The flow sets.
    pub fn flow_sets(&self) -> &Map<Name, Arc<FlowSet>> {
        self.config.flow_sets()
    }

    /// The mirrors.
    pub fn mirrors(&self) -> &Map<Name, Arc<Mirror>> {
        self.config.mirrors()
    }

    /// The mirrors that this host's switch needs.
    #[doc(hidden)]
    pub fn local_mirrors(&self) -> impl Iterator<Item = LocalMirror<'_>> {
        let bridge_of =
            |port: &Name| Some(&self.devices.get(&DeviceId::Port(port.clone()))?.bridge);
        self.mirrors().iter().filter_map(move |(name, mirror)| {
            let bridge = bridge_of(mirror.output())?;
            let ports = mirror.ports().iter().filter(|port| bridge_of(port) == Some(bridge));
            Some(LocalMirror { name, mirror, bridge, ports: ports.collect() })
        })
    }

    /// The expectations.
    pub fn expectations(&self) -> &Map<Name, Arc<Expectation>> {
        self.config.expectations()
    }

    /// The ports on `network`, on every host.
    pub fn ports_on(&self, network: &str) -> &Set<Name> {
        self.ports_by_network.get(network).unwrap_or(&NO_PORTS)
    }

    /// The ports in `group`, on every host.
    pub fn members(&self, group: &str) -> &Set<Name> {
        self.ports_by_group.get(group).unwrap_or(&NO_PORTS)
    }

    /// The ports whose key `host` or `moving_to` names `host`.
    pub fn ports_of(&self, host: &str) -> &Set<Name> {
        self.ports_by_host.get(host).unwrap_or(&NO_PORTS)
    }

    /// What `network` asks of this host's switch.
    #[doc(hidden)]
    pub fn load(&self, network: &str) -> Load {
        self.loads.get(network).copied().unwrap_or_default()
    }

    /// Every interface that this host's switch needs.
    #[doc(hidden)]
    pub fn devices(&self) -> &Map<DeviceId, Arc<Device>> {
        &self.devices
    }

    /// The state of each device that the switch has spoken of.
    #[doc(hidden)]
    pub fn links(&self) -> &Map<DeviceId, Link> {
        &self.links
    }

    /// The port number of a device, if it has one.
    #[doc(hidden)]
    pub fn number(&self, device: &DeviceId) -> Option<OfPort> {
        self.links.get(device)?.number()
    }

    /// The state of a local port on the switch.
    pub fn link(&self, port: &str) -> Option<&Link> {
        self.links.get(&DeviceId::Port(port.into()))
    }

    /// Which life of a local port this is.
    #[doc(hidden)]
    pub fn incarnation(&self, port: &Name) -> Option<Incarnation> {
        Some(self.devices.get(&DeviceId::Port(port.clone()))?.incarnation)
    }
}

/// The conntrack zone of each router whose uplink is on the host of `snapshot`, once it has one.
pub fn router_zones(snapshot: &Snapshot) -> &Map<Name, u16> {
    &snapshot.router_zones
}

/// The next hops that the host of `snapshot` has learned.
pub fn neighbours(snapshot: &Snapshot) -> &Map<NeighbourId, Neighbour> {
    &snapshot.neighbours
}
