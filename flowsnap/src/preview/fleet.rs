//! Every host's program for one configuration, as far as the connections that were judged need it.
//! None is ever published.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use flowsnap_compile::Compile;
use flowsnap_engine::MAX_DEVICE_NAME;
use flowsnap_xlate::BridgeId;

use super::excerpt::{Excerpt, Needs, Source};
use crate::trace::Tracer;
use crate::{Config, ConfigError, Host, Kind, Name, Network, Port, Program, Router, Snapshot};

/// With more flows than this on more hosts than this, the host that was used least lately is dropped.
const FLOWS_KEPT: usize = 30_000;
const HOSTS_KEPT: usize = 16;

#[derive(Debug)]
pub(super) struct Fleet {
    pub(super) source: Source,
    /// The host that ports with no `host` are on.
    pub(super) home: Name,
    /// Those of the connection that is being judged.
    needs: Needs,
    pub(super) hosts: HashMap<Name, Kept>,
    /// How many connections have been begun.
    clock: u64,
    /// How many flows have been derived.
    pub(super) work: usize,
    /// For each host, and for all that are kept.
    pub(super) max_flows: usize,
}

#[derive(Debug)]
pub(super) struct Kept {
    excerpt: Excerpt,
    /// The provider bridges that traces do not enter.
    dead_ends: Vec<BridgeId>,
    pub(super) program: Program,
    site: Option<Arc<Site>>,
    last_used: u64,
}

/// One host's switch.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) host: Name,
    pub(super) snapshot: Snapshot,
    pub(super) tracer: Tracer,
}

impl Fleet {
    /// Other hosts must see this machine's ports and uplinks as remote, so it is given a name and a `vtep` if it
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
            // A guest that is moving is judged where it has been.
            let settled = || Port::clone(port).without_moving_to();
            if port.host().is_none() {
                config.put(name, Port::clone(port).with_host(&home));
            } else if name.len() > MAX_DEVICE_NAME && is_bare(port) {
                // How a remote port is plugged is its own host's business.
                config.put(name, settled().with_iface_id(name.as_str()));
            } else if port.moving_to().is_some() {
                config.put(name, settled());
            }
        }
        for (name, router) in original.routers().iter() {
            if let Some(uplink) = router.uplink().filter(|uplink| uplink.host().is_none()) {
                config
                    .put(name, Router::clone(router).with_uplink(uplink.clone().with_host(&home)));
            }
        }
        for (name, mirror) in original.mirrors().iter() {
            config.remove(Kind::Mirror, name);
            config.remove(Kind::Port, mirror.output());
        }
        let (source, needs) = (Source::new(config), Needs::default());
        Self {
            source,
            home,
            needs,
            hosts: HashMap::new(),
            clock: 0,
            work: 0,
            max_flows: usize::MAX,
        }
    }

    pub(super) fn config(&self) -> &Config {
        &self.source.atlas.config
    }

    pub(super) fn host_of(&self, port: &Port) -> Name {
        port.host().unwrap_or(&self.home).clone()
    }

    pub(super) fn network_of(&self, port: &Port) -> Option<&Arc<Network>> {
        self.config().networks().get(port.network()?)
    }

    /// From now on, sites have all that `needs` names.
    pub(super) fn begin(&mut self, needs: Needs) {
        self.needs = needs;
        self.clock += 1;
    }

    pub(super) fn site(&mut self, host: &Name) -> Result<Arc<Site>, ConfigError> {
        if !self.hosts.contains_key(host) {
            self.add(host)?;
        }
        let kept = self.hosts.get_mut(host).expect("it has just been added");
        if mem::replace(&mut kept.last_used, self.clock) != self.clock
            && kept.excerpt.grow(&self.needs, &self.source)?
        {
            kept.site = None;
        }
        let has_grown = kept.site.is_none();
        let site = kept.site.get_or_insert_with(|| {
            let snapshot = kept.excerpt.snapshot();
            kept.program = kept.program.next(&snapshot);
            self.work += kept.program.work();
            let mut tracer = Tracer::new(kept.program.clone());
            kept.dead_ends.iter().for_each(|&bridge| tracer.stop_at(bridge));
            Arc::new(Site { host: host.clone(), snapshot, tracer })
        });
        let site = Arc::clone(site);
        if has_grown && self.flows() > self.max_flows {
            self.hosts.retain(|name, _| name == host);
        }
        Ok(site)
    }

    fn flows(&self) -> usize {
        self.hosts.values().map(|it| it.program.flow_count()).sum()
    }

    fn add(&mut self, host: &Name) -> Result<(), ConfigError> {
        if self.hosts.is_empty() {
            // No excerpt would show a fault between two objects that it does not have.
            Snapshot::new(self.config(), Some(&self.home))?;
        }
        while self.hosts.len() > HOSTS_KEPT
            && self.flows() > FLOWS_KEPT
            && let Some((_, oldest)) =
                self.hosts.iter().map(|(name, it)| (it.last_used, name)).min()
        {
            self.hosts.remove(&oldest.clone());
        }
        let excerpt = self.source.excerpt(host, self.max_flows)?;
        let (dead_ends, program) = (dead_ends(&excerpt.snapshot()), Program::default());
        self.hosts
            .insert(host.clone(), Kept { excerpt, dead_ends, program, site: None, last_used: 0 });
        Ok(())
    }
}

/// The provider bridges with no port to the outside in the configuration. Someone else has added one.
fn dead_ends(snapshot: &Snapshot) -> Vec<BridgeId> {
    let providers = snapshot.networks().values().filter_map(|it| Some(it.provider()?.bridge()));
    let local = snapshot.ports().values().filter(|port| snapshot.is_local(port));
    let with_ports = BTreeSet::from_iter(local.filter_map(|port| port.bridge()));
    BTreeSet::from_iter(providers).difference(&with_ports).map(|it| BridgeId::of(it)).collect()
}

fn is_bare(port: &Port) -> bool {
    let is_plugged = port.interface().is_some() || port.iface_id().is_some();
    !is_plugged && port.device_type() == "system" && port.options().is_empty()
}

/// `stem`, with a number if an object of `kind` has that name.
fn unused_name(config: &Config, kind: Kind, stem: &str) -> Name {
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
