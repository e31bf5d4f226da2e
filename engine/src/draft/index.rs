//! The reverse indexes that make validation cost what changed.
//!
//! Every index is a function of the objects alone, valid or not. So an edit is undone by setting
//! the old object again, and a transaction can pass through invalid states on its way.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::kinds::bridge::NETWORKS_MODE;
use crate::kinds::flow_set::FlowIndex;
use crate::kinds::port::bfd;
use crate::kinds::port::fit::MAC;
use crate::sharing::{MOST_SHARERS, Station, borrowed_macs};
use crate::spec::{ObjectId, Unique};
use crate::{
    Bridge, BridgeMode, DEFAULT_BRIDGE, Family, Kind, Load, Map, Name, Network, Object, Port, Set,
    Snapshot, hook_of,
};

/// The indexes that only the writer reads. They are plain maps, since nobody shares them.
#[derive(Debug, Default)]
pub(crate) struct Index {
    /// In order of arrival. More than one holder is an error, unless their kind lets them share.
    holders: HashMap<Unique, SmallVec<[ObjectId; 1]>>,
    /// The references that the snapshot's own indexes of ports do not hold.
    referrers: HashMap<ObjectId, BTreeSet<ObjectId>>,
    tallies: HashMap<Name, Tally>,
    /// How many ports have a MAC by their address pairs alone. Its owner is among the `holders`.
    borrowers: HashMap<Station, usize>,
    pub(crate) flow_sets: FlowIndex,
    pub(crate) overlays: usize,
    /// How many hosts have a `vtep` of each family.
    pub(crate) vteps: HashMap<Family, usize>,
    /// How many hosts have each `vxlan_port`.
    pub(crate) vxlan_ports: HashMap<u16, usize>,
    /// How many networks each provider bridge serves.
    pub(crate) providers: HashMap<Name, usize>,
    /// The local VXLAN ports that users declared.
    pub(crate) tunnels: BTreeSet<Name>,
}

/// The counts behind a network's [`Load`].
#[derive(Debug, Default)]
struct Tally {
    local_ports: usize,
    group_lists: HashMap<Vec<Name>, usize>,
    remote_hosts: HashMap<Name, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Move {
    In,
    Out,
}

impl Move {
    fn step(self, count: &mut usize) {
        *count = if self == Self::In { *count + 1 } else { *count - 1 };
    }

    fn count<K: Hash + Eq + Clone>(self, counts: &mut HashMap<K, usize>, key: &K) {
        match counts.get_mut(key) {
            Some(1) if self == Self::Out => _ = counts.remove(key),
            Some(count) => self.step(count),
            None => _ = counts.insert(key.clone(), 1),
        }
    }

    fn list(self, lists: &mut Map<Name, Set<Name>>, key: &Name, port: &Name) {
        let list = lists.get_or_default(key.clone());
        if self == Self::In {
            list.insert(port.clone());
        } else if list.remove(port) && list.is_empty() {
            lists.remove(key);
        }
    }
}

impl Index {
    /// Sets or removes one object, and returns the one that was there.
    pub(super) fn set(
        &mut self,
        snapshot: &mut Snapshot,
        id @ (kind, name): &ObjectId,
        new: Option<Object>,
    ) -> Option<Object> {
        let old = match &new {
            Some(new) => snapshot.config.put(name, new.clone()),
            None => snapshot.config.remove(*kind, name),
        };
        for (direction, object) in [(Move::Out, &old), (Move::In, &new)] {
            if let Some(object) = object {
                self.enter(snapshot, id, object, direction);
            }
        }
        for object in [&old, &new] {
            if let Some(Object::Port(port)) = object {
                self.note_crowds(snapshot, port);
            }
        }
        if *kind == Kind::FlowSet {
            let old = if let Some(Object::FlowSet(old)) = &old { Some(&**old) } else { None };
            self.flow_sets.follow(old, snapshot.flow_sets().get(name).map(|new| &**new));
        }
        if matches!(kind, Kind::Bridge | Kind::Network) {
            self.choose_networks_bridge(snapshot);
        }
        old
    }

    pub(crate) fn holders(&self, unique: &Unique) -> &[ObjectId] {
        self.holders.get(unique).map_or(&[], |holders| holders)
    }

    /// The hosts that have a port on `network`, with `None` for this one.
    pub(crate) fn hosts_on(&self, network: &Name) -> impl Iterator<Item = Option<&Name>> + use<'_> {
        self.tallies.get(network).into_iter().flat_map(|tally| {
            let here = (tally.local_ports > 0).then_some(None);
            tally.remote_hosts.keys().map(Some).chain(here)
        })
    }

    /// The objects that refer to `id`.
    pub(crate) fn referrers<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        id @ (kind, name): &ObjectId,
    ) -> impl Iterator<Item = ObjectId> + use<'a> {
        let ports = match kind {
            Kind::Network => Some(snapshot.ports_on(name)),
            Kind::Group => Some(snapshot.members(name)),
            Kind::Host => Some(snapshot.ports_of(name)),
            _ => None,
        };
        let ports = ports.into_iter().flat_map(Set::iter).map(|port| (Kind::Port, port.clone()));
        ports.chain(self.referrers.get(id).into_iter().flatten().cloned())
    }

    fn enter(&mut self, snapshot: &mut Snapshot, id: &ObjectId, object: &Object, direction: Move) {
        let name = &id.1;
        for unique in object.uniques(name, snapshot) {
            self.hold(unique, id, direction);
        }
        for reference in object.references() {
            let lists = match (id.0, reference.kind) {
                (Kind::Port, Kind::Network) => &mut snapshot.ports_by_network,
                (Kind::Port, Kind::Group) => &mut snapshot.ports_by_group,
                (Kind::Port, Kind::Host) => &mut snapshot.ports_by_host,
                _ => {
                    self.refer((reference.kind, reference.name.clone()), id, direction);
                    continue;
                }
            };
            direction.list(lists, reference.name, name);
        }
        match object {
            Object::Bridge(bridge) => {
                snapshot.bridges.set(name, (direction == Move::In).then(|| Arc::clone(bridge)));
            }
            Object::Host(host) => {
                direction.count(&mut self.vxlan_ports, &host.vxlan_port());
                if let Some(vtep) = host.vtep {
                    direction.count(&mut self.vteps, &Family::of(vtep));
                }
            }
            Object::FlowSet(set) => {
                snapshot.hooks.set(name, hook_of(set).filter(|_| direction == Move::In).cloned());
            }
            Object::Network(network) => self.count_network(network, direction),
            Object::Port(port) => self.count_port(snapshot, name, port, direction),
            _ => {}
        }
    }

    fn hold(&mut self, unique: Unique, holder: &ObjectId, direction: Move) {
        if direction == Move::In {
            self.holders.entry(unique).or_default().push(holder.clone());
        } else if let Some(holders) = self.holders.get_mut(&unique) {
            // From the back, where undoing finds it at once however many clash.
            if let Some(position) = holders.iter().rposition(|other| other == holder) {
                holders.remove(position);
            }
            if holders.is_empty() {
                self.holders.remove(&unique);
            }
        }
    }

    fn refer(&mut self, target: ObjectId, referrer: &ObjectId, direction: Move) {
        if direction == Move::In {
            self.referrers.entry(target).or_default().insert(referrer.clone());
        } else if let Some(referrers) = self.referrers.get_mut(&target) {
            referrers.remove(referrer);
            if referrers.is_empty() {
                self.referrers.remove(&target);
            }
        }
    }

    fn count_network(&mut self, network: &Network, direction: Move) {
        if network.vni.is_some() {
            direction.step(&mut self.overlays);
        }
        if let Some(provider) = network.provider() {
            direction.count(&mut self.providers, &provider.bridge);
        }
    }

    fn count_port(&mut self, snapshot: &mut Snapshot, name: &Name, port: &Port, direction: Move) {
        let is_local = snapshot.is_local(port);
        if is_local && port.device_type() == "vxlan" {
            match direction {
                Move::In => self.tunnels.insert(name.clone()),
                Move::Out => self.tunnels.remove(name),
            };
        }
        if is_local && bfd::check_values(name, port, None).is_err() {
            match direction {
                Move::In => snapshot.odd_bfd.insert(name.clone()),
                Move::Out => snapshot.odd_bfd.remove(name),
            };
        }
        let Some(network) = port.network() else { return };
        for mac in borrowed_macs(port) {
            if let Some(station) = Station::of(port, mac, snapshot.host()) {
                direction.count(&mut self.borrowers, &station);
            }
        }
        let tally = self.tallies.entry(network.clone()).or_default();
        let hosts = port.host().into_iter().chain(port.moving_to());
        for host in hosts.filter(|host| Some(*host) != snapshot.host()) {
            direction.count(&mut tally.remote_hosts, host);
        }
        if is_local {
            direction.step(&mut tally.local_ports);
            direction.count(&mut tally.group_lists, &port.groups);
        }
        let load = Load {
            local_ports: tally.local_ports,
            group_lists: tally.group_lists.len(),
            remote_hosts: tally.remote_hosts.len(),
        };
        if load == Load::default() {
            self.tallies.remove(network);
            snapshot.loads.remove(network);
        } else {
            snapshot.loads.insert(network.clone(), load);
        }
    }

    /// Lists or unlists the MACs of a port that has just come or gone.
    fn note_crowds(&self, snapshot: &mut Snapshot, port: &Port) {
        if self.borrowers.is_empty() && snapshot.crowded_macs.is_empty() {
            return;
        }
        for mac in borrowed_macs(port).into_iter().chain(port.mac) {
            let Some(station) = Station::of(port, mac, snapshot.host()) else { return };
            let is_here = |(_, name): &ObjectId| {
                snapshot.ports().get(name).is_some_and(|it| station.has(it, snapshot.host()))
            };
            // There may be several for a while, as a transaction hands the MAC to another port.
            let owners = self.holders(&MAC.within(&station.network, mac));
            let borrowers = self.borrowers.get(&station);
            let sharers = borrowers.map_or(0, |it| it + usize::from(owners.iter().any(is_here)));
            snapshot.crowded_macs.set(&station, (sharers > MOST_SHARERS).then_some(sharers));
        }
    }

    fn choose_networks_bridge(&self, snapshot: &mut Snapshot) {
        let declared = self.holders(&NETWORKS_MODE.of(())).first().map(|(_, name)| name.clone());
        if snapshot.config.bridges().contains_key(DEFAULT_BRIDGE) {
            snapshot.networks_bridge = declared;
            return;
        }
        let implied = declared.is_none() && !snapshot.networks().is_empty();
        if implied != snapshot.bridges.contains_key(DEFAULT_BRIDGE) {
            let bridge = implied.then(|| Arc::new(Bridge::new().with_mode(BridgeMode::Networks)));
            snapshot.bridges.set(&DEFAULT_BRIDGE.into(), bridge);
        }
        snapshot.networks_bridge = if implied { Some(DEFAULT_BRIDGE.into()) } else { declared };
    }
}
