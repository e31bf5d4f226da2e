//! As much of a configuration as one host needs to judge some connections.
//!
//! A host's whole program has flows for every port of its networks, so compiling it for each host
//! would cost hosts × ports. But a unicast packet can only meet the flows of the ports that have one of
//! its MACs or addresses, of those that get frames for unknown MACs, and of the prefixes that hold its
//! addresses. An excerpt has those and all that they refer to, and grows with each connection.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use flowsnap_compile::Budget;
use flowsnap_engine::fleet::{hosts_of, references};
use flowsnap_engine::{Draft, Hosts, Numbering, Object, ObjectId, mark_as_stored};

use super::Connection;
use super::owners::Owners;
use crate::compile::check_cost;
use crate::{
    AddressSet, Config, ConfigError, Family, Kind, Name, Prefix, Snapshot, Transaction, Version,
};

/// A set of more addresses than this starts out empty.
const SMALL_SET: usize = 16;

/// The kinds of which an excerpt has only some. Of any other it has all.
const EXCERPTED: [Kind; 5] = [Kind::Host, Kind::Network, Kind::Group, Kind::AddressSet, Kind::Port];

/// A whole configuration, with the indexes to take excerpts from it.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) config: Config,
    owners: Owners,
    /// What every excerpt has.
    common: Vec<ObjectId>,
    ports_by_host: HashMap<Option<Name>, Vec<Name>>,
    /// For each network, two hosts that get its frames for unknown MACs, each with a port that does.
    /// Wherever a frame starts, one of them is elsewhere.
    listeners: HashMap<Name, HashMap<Option<Name>, Name>>,
}

/// What one connection needs in the excerpt of each host on its way.
#[derive(Debug, Default)]
pub(super) struct Needs {
    ports: Vec<Name>,
    addresses: Vec<IpAddr>,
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
        Self { owners: Owners::of(&config), config, common, ports_by_host, listeners }
    }

    /// What `connection` needs, if it runs between the ports `ends`.
    pub(super) fn needs<'a>(
        &'a self,
        ends: impl Iterator<Item = &'a Name>,
        connection: &Connection,
    ) -> Needs {
        let stations = connection.stations();
        let owners = stations.iter().flat_map(|station| {
            self.owners.of_mac(station.mac).iter().chain(self.owners.of_address(station.address))
        });
        let mut ports = Vec::from_iter(ends.cloned());
        let networks = ports.iter().filter_map(|name| self.config.ports().get(name)?.network());
        let listeners = networks.filter_map(|network| self.listeners.get(network));
        let listeners = Vec::from_iter(listeners.flat_map(HashMap::values).cloned());
        ports.extend(owners.map(|(name, _)| name.clone()).chain(listeners));
        Needs { ports, addresses: stations.map(|station| station.address).into() }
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
            Ok(Excerpt { draft: draft.map_err(|error| self.config.locate(error))?, large_sets })
        };
        start(own.clone().collect())?;
        let is_open = |name: &&Name| {
            let port = self.config.ports().get(*name);
            port.is_some_and(|port| port.network().is_none() || !port.port_security())
        };
        let Excerpt { draft, large_sets } = start(own.filter(is_open).collect())?;
        check_cost(&draft.snapshot(), &self.config, max_flows)?;
        Ok(Excerpt { draft: draft.metered(Box::new(Budget::new(max_flows))), large_sets })
    }

    /// Copies the `wanted` objects that `part` lacks, and all that they refer to.
    fn copy(&self, mut wanted: Vec<ObjectId>, part: &mut Config, large_sets: &mut Vec<Name>) {
        while let Some((kind, name)) = wanted.pop() {
            match self.config.get(kind, &name).filter(|_| !part.contains(kind, &name)) {
                Some(Object::AddressSet(set)) if set.addresses().len() > SMALL_SET => {
                    part.put(&name, AddressSet::new());
                    large_sets.push(name);
                }
                Some(object) => {
                    wanted.extend(references(&object));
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
        let ports = needs.ports.iter().map(|name| (Kind::Port, name.clone()));
        source.copy(ports.collect(), &mut part, &mut self.large_sets);
        for added in before.config().diff(&part) {
            added.new.into_iter().for_each(|object| _ = change.put(&added.name, object));
        }
        for name in &self.large_sets {
            let [whole, known] = [&source.config, &part].map(|it| it.address_sets().get(name));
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
        self.draft.apply(&change).map(|_| true).map_err(|error| source.config.locate(error))
    }
}

fn prefixes_of(address: IpAddr) -> impl Iterator<Item = Prefix> {
    (0..=Family::of(address).bits()).filter_map(move |length| Prefix::new(address, length).ok())
}
