//! As much of a configuration as one host needs to judge some connections.
//!
//! A host's whole program has flows for every port of its networks, so compiling it for each host
//! would cost hosts × ports. But a unicast packet can only meet the flows of the ports that have one of
//! its MACs or addresses, of those that get frames for unknown MACs, and of the prefixes that hold its
//! addresses. An excerpt has those and all that they refer to, and grows with each connection.
//!
//! Routers and balancers give a packet other addresses and next hops. So a connection is followed
//! again whenever it has come across one that the excerpts were not made for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use flowsnap_compile::{Budget, GATEWAY_MAC, host_mac, outside_mac};
use flowsnap_engine::fleet::{hosts_of, references};
use flowsnap_engine::{Draft, Hosts, Numbering, Object, ObjectId, mark_as_stored};

use super::Connection;
use super::journey::End;
use super::owners::Owners;
use crate::atlas::{Atlas, Holder, uplink_mac};
use crate::compile::check_cost;
use crate::{
    AddressSet, Balancer, Config, ConfigError, Family, Kind, MacAddr, Name, Prefix, Protocol,
    Snapshot, Transaction, Version,
};

/// A set of more addresses than this starts out empty.
const SMALL_SET: usize = 16;

/// The kinds of which an excerpt has only some. Of any other it has all.
const EXCERPTED: [Kind; 8] = {
    use Kind::{AddressSet, Balancer, Group, Host, Network, Port, Router, Service};
    [Host, Network, Group, AddressSet, Port, Router, Balancer, Service]
};

/// A whole configuration, with the indexes to take excerpts from it.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) atlas: Atlas,
    pub(super) owners: Owners,
    pub(super) hosts_by_vtep: HashMap<IpAddr, Name>,
    /// Where a provider's switches find the MACs of routers, uplinks and public addresses.
    pub(super) hosts_by_mac: HashMap<MacAddr, Vec<Name>>,
    services_by_port: HashMap<Name, Name>,
    /// What every excerpt has.
    common: Vec<ObjectId>,
    ports_by_host: HashMap<Option<Name>, Vec<Name>>,
    /// For each network, two hosts that get its frames for unknown MACs, each with a port that does.
    /// Wherever a frame starts, one of them is elsewhere.
    listeners: HashMap<Name, HashMap<Option<Name>, Name>>,
}

/// What one connection needs in the excerpt of each host on its way.
#[derive(Debug, Clone, Default)]
pub(super) struct Needs {
    pub(super) objects: Vec<ObjectId>,
    protocol: Option<Protocol>,
    addresses: BTreeSet<IpAddr>,
    /// Each has one backend at most: the chosen one, or else its first.
    balancers: BTreeMap<Name, Balancer>,
    chosen: BTreeMap<Name, SocketAddr>,
}

#[derive(Debug)]
pub(super) struct Excerpt {
    draft: Draft,
    large_sets: Vec<Name>,
}

impl Source {
    pub(super) fn new(config: Config) -> Self {
        let whole = Kind::ALL.iter().filter(|&&kind| hosts_of(kind) != Hosts::None);
        let whole = whole.filter(|kind| !EXCERPTED.contains(kind));
        let whole =
            whole.flat_map(|&kind| config.names(kind).map(move |name| (kind, name.clone())));
        let mut common = Vec::from_iter(whole);
        // One network of each sort brings the bridges, patch ports and tunnel that all of them need.
        let mut sorts = HashSet::new();
        for (name, network) in config.networks().iter() {
            if sorts.insert((network.vni().is_some(), network.provider().map(|it| it.bridge()))) {
                common.push((Kind::Network, name.clone()));
            }
        }
        let mut ports_by_host = HashMap::<_, Vec<_>>::new();
        let mut listeners = HashMap::<_, HashMap<_, _>>::new();
        for (name, port) in config.ports().iter() {
            ports_by_host.entry(port.host().cloned()).or_default().push(name.clone());
            if let Some(network) = port.network().filter(|_| !port.port_security()) {
                let hosts = listeners.entry(network.clone()).or_default();
                if hosts.len() < 2 {
                    hosts.insert(port.host().cloned(), name.clone());
                }
            }
        }
        let vteps = config.hosts().iter().filter_map(|(name, it)| Some((it.vtep()?, name.clone())));
        let services = config.services().iter().map(|(name, it)| (it.port().clone(), name.clone()));
        Self {
            atlas: Atlas::of(&config),
            owners: Owners::of(&config),
            hosts_by_vtep: vteps.collect(),
            hosts_by_mac: hosts_by_mac(&config),
            services_by_port: services.collect(),
            common,
            ports_by_host,
            listeners,
        }
    }

    /// What `connection` needs to begin with, if it runs between `ends` by the `chosen` backends.
    pub(super) fn needs(
        &self,
        ends: [&End; 2],
        connection: &Connection,
        chosen: BTreeMap<Name, SocketAddr>,
    ) -> Needs {
        let mut needs = Needs { protocol: Some(connection.protocol()), chosen, ..Needs::default() };
        let ports = ends.into_iter().filter_map(End::port);
        let networks =
            ports.clone().filter_map(|name| self.atlas.config.ports().get(name)?.network());
        let listeners = networks.filter_map(|it| self.listeners.get(it)).flat_map(HashMap::values);
        let owners = connection.stations().into_iter().flat_map(|it| self.owners.of_mac(it.mac));
        let ports = ports.chain(listeners).chain(owners.map(|(name, _)| name));
        needs.objects.extend(ports.map(|name| (Kind::Port, name.clone())));
        needs.objects.extend(ends.into_iter().filter_map(|end| match end {
            End::Stranger { network, .. } => Some((Kind::Network, network.clone())),
            End::Router(router) => Some((Kind::Router, router.clone())),
            _ => None,
        }));
        self.extend(&mut needs, [connection.from(), connection.to()]);
        needs
    }

    /// Adds what a packet from or to each of `sockets` can meet, and says whether that was anything.
    pub(super) fn extend(
        &self,
        needs: &mut Needs,
        sockets: impl IntoIterator<Item = SocketAddr>,
    ) -> bool {
        let size = |needs: &Needs| needs.addresses.len() + needs.balancers.len();
        let before = size(needs);
        for socket in sockets {
            let holders = self.atlas.holders(socket.ip());
            if needs.addresses.insert(socket.ip()) {
                let owners = self.owners.of_address(socket.ip()).iter();
                needs.objects.extend(owners.map(|(name, _)| (Kind::Port, name.clone())));
                // The others come with their networks and ports.
                let outward = holders.iter().filter(|holder| holder.mac != GATEWAY_MAC);
                needs.objects.extend(outward.filter_map(|holder| match holder.kind {
                    Kind::Port => Some((Kind::Port, holder.name.clone())),
                    _ => Some((Kind::Router, holder.router.clone()?)),
                }));
            }
            for Holder { name, .. } in holders.iter().filter(|it| it.kind == Kind::Balancer) {
                let Some(whole) = self.atlas.config.balancers().get(name) else { continue };
                if (Some(whole.protocol()), whole.port()) == (needs.protocol, socket.port())
                    && !needs.balancers.contains_key(name)
                {
                    let first = || self.atlas.backends(whole).first().copied();
                    let part = narrowed(whole, needs.chosen.get(name).copied().or_else(first));
                    needs.objects.extend(references(&part.clone().into()));
                    needs.balancers.insert(name.clone(), part);
                }
            }
        }
        size(needs) > before
    }

    /// The excerpt for no connection. It fails if the host's own ports do not fit together.
    /// It never grows past `max_flows`.
    pub(super) fn excerpt(&self, host: &Name, max_flows: usize) -> Result<Excerpt, ConfigError> {
        let own = [None, Some(host.clone())].map(|host| self.ports_by_host.get(&host));
        let own = own.into_iter().flatten().flatten();
        let start = |ports: Vec<&Name>| {
            let mut wanted = self.common.clone();
            wanted.push((Kind::Host, host.clone()));
            wanted.extend(ports.into_iter().map(|name| (Kind::Port, name.clone())));
            let (mut part, mut large_sets) = (Config::new(), Vec::new());
            self.copy(wanted, &mut part, &mut large_sets);
            let draft = Draft::new(&part, Some(host), Numbering::Engine, Version::FIRST);
            Ok(Excerpt {
                draft: draft.map_err(|error| self.atlas.config.locate(error))?,
                large_sets,
            })
        };
        start(own.clone().collect())?;
        let is_open = |name: &&Name| {
            let port = self.atlas.config.ports().get(*name);
            port.is_some_and(|port| port.network().is_none() || !port.port_security())
        };
        let Excerpt { draft, large_sets } = start(own.filter(is_open).collect())?;
        check_cost(&draft.snapshot(), &self.atlas.config, max_flows)?;
        Ok(Excerpt { draft: draft.metered(Box::new(Budget::new(max_flows))), large_sets })
    }

    /// Copies the `wanted` objects that `part` lacks, and all that they refer to.
    fn copy(&self, mut wanted: Vec<ObjectId>, part: &mut Config, large_sets: &mut Vec<Name>) {
        while let Some((kind, name)) = wanted.pop() {
            match self.atlas.config.get(kind, &name).filter(|_| !part.contains(kind, &name)) {
                Some(Object::AddressSet(set)) if set.addresses().len() > SMALL_SET => {
                    part.put(&name, AddressSet::new());
                    large_sets.push(name);
                }
                Some(object) => {
                    wanted.extend(references(&object));
                    // A public address needs its router, and a plain port of the networks' bridge its service.
                    let companion = match kind {
                        Kind::Network => Some(Kind::Router).zip(self.atlas.router_of(&name)),
                        Kind::Port => Some(Kind::Service).zip(self.services_by_port.get(&name)),
                        _ => None,
                    };
                    wanted.extend(companion.map(|(kind, name)| (kind, name.clone())));
                    part.put(name, object);
                }
                None => {}
            }
        }
    }
}

impl Excerpt {
    pub(super) fn snapshot(&self) -> Snapshot {
        self.draft.snapshot()
    }

    /// Takes in what it lacks of `needs`, and says whether that was anything.
    pub(super) fn grow(&mut self, needs: &Needs, source: &Source) -> Result<bool, ConfigError> {
        let before = self.snapshot();
        let (mut part, mut change) = (before.config().clone(), Transaction::new());
        source.copy(needs.objects.clone(), &mut part, &mut self.large_sets);
        needs.balancers.iter().for_each(|(name, it)| _ = part.put(name, it.clone()));
        for added in before.config().diff(&part) {
            added.new.into_iter().for_each(|object| _ = change.put(&added.name, object));
        }
        for name in &self.large_sets {
            let [whole, known] =
                [&source.atlas.config, &part].map(|it| it.address_sets().get(name));
            let Some((whole, known)) = whole.zip(known) else { continue };
            let prefixes = needs.addresses.iter().flat_map(|&address| prefixes_of(address));
            let is_missing =
                |it: &Prefix| whole.addresses().contains(it) && !known.addresses().contains(it);
            let missing = Vec::from_iter(prefixes.filter(is_missing));
            if !missing.is_empty() {
                change.add_addresses(name, missing);
            }
        }
        if change.is_empty() {
            return Ok(false);
        }
        mark_as_stored(&mut change);
        self.draft.apply(&change).map(|_| true).map_err(|error| source.atlas.config.locate(error))
    }
}

fn hosts_by_mac(config: &Config) -> HashMap<MacAddr, Vec<Name>> {
    let mut hosts = HashMap::<_, Vec<_>>::new();
    let own = config.hosts().keys().map(|host| (host_mac(Some(host)), Some(host)));
    let uplinks = config.routers().values().filter_map(|router| router.uplink());
    let ports = config.ports().values();
    let public = ports.filter_map(|it| Some((outside_mac(it.public_ip()?.into()), it.host())));
    for (mac, host) in own.chain(uplinks.map(|it| (uplink_mac(it), it.host()))).chain(public) {
        hosts.entry(mac).or_default().extend(host.cloned());
    }
    hosts
}

/// `whole`, with no backend but this one.
fn narrowed(whole: &Balancer, backend: Option<SocketAddr>) -> Balancer {
    let socket = SocketAddr::new(whole.address(), whole.port());
    let empty = match (whole.router(), whole.network()) {
        (Some(router), _) => Balancer::on_router(router, socket),
        (None, network) => Balancer::on_network(network.map_or("", Name::as_str), socket),
    };
    backend.into_iter().fold(empty.with_protocol(whole.protocol()), Balancer::backend)
}

fn prefixes_of(address: IpAddr) -> impl Iterator<Item = Prefix> {
    (0..=Family::of(address).bits()).filter_map(move |length| Prefix::new(address, length).ok())
}
