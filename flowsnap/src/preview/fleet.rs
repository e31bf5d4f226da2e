//! Every host's program for one configuration. Each is compiled when first needed, and never
//! published.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use flowsnap_compile::Compile;
use flowsnap_engine::MAX_DEVICE_NAME;
use flowsnap_xlate::BridgeId;

use crate::trace::Tracer;
use crate::{Config, ConfigError, Host, Kind, Name, Network, Port, Program, Snapshot};

#[derive(Debug)]
pub(super) struct Fleet {
    config: Config,
    /// The host that ports with no `host` are on.
    home: Name,
    sites: HashMap<Name, Arc<Site>>,
}

/// One host's switch.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) host: Name,
    pub(super) snapshot: Snapshot,
    pub(super) tracer: Tracer,
}

impl Fleet {
    /// Other hosts must see this machine's ports as remote, so it is given a name and a `vtep` if it
    /// has none. Mirrors are left out, since a copy is no delivery.
    pub(super) fn new(original: &Config, host: Option<&str>) -> Self {
        let mut config = original.clone();
        let home = host.map_or_else(|| unused_name(original, Kind::Host, "this-host"), Name::from);
        if original.hosts().get(&home).is_none_or(|host| host.vtep().is_none()) {
            let added = unused_vtep(original).map_or_else(Host::new, Host::at);
            let udp_port = original.hosts().values().next().map(|host| host.vxlan_port());
            config.put(&home, udp_port.into_iter().fold(added, Host::with_vxlan_port));
        }
        for (name, port) in original.ports().iter().filter(|(_, port)| port.network().is_some()) {
            if port.host().is_none() {
                config.put(name, Port::clone(port).with_host(&home));
            } else if name.len() > MAX_DEVICE_NAME && is_bare(port) {
                // How a remote port is plugged is its own host's business.
                config.put(name, Port::clone(port).with_iface_id(name.as_str()));
            }
        }
        for (name, mirror) in original.mirrors().iter() {
            config.remove(Kind::Mirror, name);
            config.remove(Kind::Port, mirror.output());
        }
        Self { config, home, sites: HashMap::new() }
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    pub(super) fn host_of(&self, port: &Port) -> Name {
        port.host().unwrap_or(&self.home).clone()
    }

    pub(super) fn network_of(&self, port: &Port) -> Option<&Arc<Network>> {
        self.config.networks().get(port.network()?)
    }

    pub(super) fn site(&mut self, host: &Name) -> Result<Arc<Site>, ConfigError> {
        if let Some(site) = self.sites.get(host) {
            return Ok(Arc::clone(site));
        }
        let snapshot = Snapshot::new(&self.config, Some(host))?;
        let mut tracer = Tracer::new(Program::compile(&snapshot));
        // With no port to the outside in the configuration, someone else has added one.
        for bridge in snapshot.networks().values().filter_map(|it| Some(it.provider()?.bridge())) {
            let is_on_it =
                |port: &Arc<Port>| port.bridge() == Some(bridge) && snapshot.is_local(port);
            if !snapshot.ports().values().any(is_on_it) {
                tracer.stop_at(BridgeId::of(bridge));
            }
        }
        let site = Arc::new(Site { host: host.clone(), snapshot, tracer });
        self.sites.insert(host.clone(), Arc::clone(&site));
        Ok(site)
    }
}

fn is_bare(port: &Port) -> bool {
    let is_plugged = port.interface().is_some() || port.iface_id().is_some();
    !is_plugged && port.device_type() == "system" && port.options().is_empty()
}

/// `stem`, with a number if an object of `kind` has that name.
pub(super) fn unused_name(config: &Config, kind: Kind, stem: &str) -> Name {
    let mut names = (2..).map(|number| format!("{stem}-{number}"));
    let mut name = stem.to_owned();
    while config.contains(kind, &name) {
        name = names.next().unwrap_or_default();
    }
    name.into()
}

/// An address that no host has, of the family that the hosts use.
fn unused_vtep(config: &Config) -> Option<IpAddr> {
    const IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
    const IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0);
    let taken = Vec::from_iter(config.hosts().values().filter_map(|host| host.vtep()));
    let nth = |number: u32| match taken.first() {
        Some(IpAddr::V6(_)) => IpAddr::V6((IPV6.to_bits() + u128::from(number)).into()),
        _ => IpAddr::V4((IPV4.to_bits() + number).into()),
    };
    (1..).map(nth).find(|address| !taken.contains(address))
}
