//! Brings a plan up to a new snapshot, and names the units whose flows may differ.
//!
//! Naming a unit too many costs a little time; naming one too few leaves a wrong flow. Every input
//! that [`Unit::derive`] reads has its line here.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_engine::{Change, DeviceId, Name, Network, Port, SetChange, Snapshot};

use super::ids::Id;
use super::keys::{Addresses, Conjunction, Profile};
use super::plan::{Guest, Plan, Scope, Seat};
use super::unit::Unit;
use crate::flow_table::Sign;

type PortChange<'a> = Change<'a, Name, Arc<Port>>;

/// What has to be derived again, each once.
pub(super) struct Stale<'a> {
    pub(super) units: Vec<Unit>,
    /// As they were, to withdraw, and then as they are. They come resolved, since that is costly and
    /// the plan has needed it already.
    pub(super) guests: [Vec<Guest<'a>>; 2],
}

/// The plan for `new`, and what is stale.
///
/// `None` if nearly every flow may differ, so that it is best to start from nothing: the networks
/// have moved to another bridge, the host is another, or a hash collision has moved an id.
pub(super) fn update<'a>(before: Scope<'a>, new: &'a Snapshot) -> Option<(Plan, Stale<'a>)> {
    let old = before.snapshot;
    if let Some(bridge) = old.networks_bridge()
        && (new.networks_bridge().is_some_and(|new| new != bridge) || old.host() != new.host())
    {
        return None;
    }
    let ports: Vec<_> = old.ports().diff(new.ports()).collect();
    let mut update = Update { before, new, plan: before.plan.clone(), units: Vec::new() };
    update.count_local_ports(&ports);
    update.rules()?;
    update.addresses(&ports)?;
    let guests = update.guests(&ports)?;
    update.bridges();
    let Update { plan, mut units, .. } = update;
    units.sort_unstable();
    units.dedup();
    Some((plan, Stale { units, guests }))
}

struct Update<'a> {
    before: Scope<'a>,
    new: &'a Snapshot,
    plan: Plan,
    units: Vec<Unit>,
}

impl<'a> Update<'a> {
    /// Additions come first, so that what is used before and after keeps its id throughout.
    fn sides(&self) -> [(Sign, &'a Snapshot); 2] {
        [(Sign::Plus, self.new), (Sign::Minus, self.before.snapshot)]
    }

    /// Gives ids to the networks and profiles that have a port here.
    fn count_local_ports(&mut self, ports: &[PortChange<'_>]) {
        for (sign, snapshot) in self.sides() {
            for change in ports {
                let port = if sign == Sign::Plus { change.new } else { change.old };
                if let Some(port) = port.filter(|port| snapshot.is_local(port))
                    && let Some(network) = port.network()
                {
                    self.plan.networks.count(sign, network);
                    if let Some(profile) = Profile::of(port) {
                        self.plan.profiles.count(sign, &profile);
                    }
                }
            }
        }
    }

    /// Follows profiles that came or went, and groups that changed, to their rules and conjunctions.
    fn rules(&mut self) -> Option<()> {
        let Self { before, new, plan, units } = self;
        let mut groups = BTreeSet::new();
        for (sign, id, profile) in plan.profiles.changes_since(&before.plan.profiles)? {
            for group in profile.groups() {
                plan.profiles_by_group.count(sign, group.clone(), id);
                units.push(Unit::Rules(id, group.clone()));
                groups.insert(group.clone());
            }
        }
        for Change { key: group, .. } in before.snapshot.groups().diff(new.groups()) {
            let profiles = plan.profiles_by_group.values(group.clone());
            units.extend(profiles.map(|&profile| Unit::Rules(profile, group.clone())));
            groups.insert(group.clone());
        }
        for (sign, snapshot) in self.sides() {
            for name in &groups {
                let plan = if sign == Sign::Plus { &self.plan } else { self.before.plan };
                if plan.profiles_by_group.has(name.clone())
                    && let Some(group) = snapshot.groups().get(name)
                {
                    for conjunction in group.rules().iter().filter_map(Conjunction::of) {
                        self.plan.conjunctions.count(sign, &conjunction);
                    }
                }
            }
        }
        Some(())
    }

    /// Follows conjunctions that came or went, and sets and members that changed, to their addresses.
    fn addresses(&mut self, ports: &[PortChange<'_>]) -> Option<()> {
        let Self { before, new, plan, units } = self;
        for (sign, id, conjunction) in plan.conjunctions.changes_since(&before.plan.conjunctions)? {
            plan.conjunctions_by_addresses.count(sign, conjunction.addresses.clone(), id);
            let snapshot = if sign == Sign::Plus { *new } else { before.snapshot };
            units.push(Unit::Conjunction(id));
            match &conjunction.addresses {
                Addresses::Group(group) => {
                    let members = snapshot.members(group).iter();
                    units.extend(members.map(|port| Unit::Member(id, port.clone())));
                }
                Addresses::Set(set) => {
                    let addresses = snapshot.address_sets().get(set)?.addresses().iter();
                    units.extend(addresses.map(|&prefix| Unit::Address(id, prefix)));
                }
            }
        }
        // A conjunction that came or went has been dealt with in full.
        let users = |addresses| before.plan.conjunctions_by_addresses.values(addresses).copied();
        for change in before.snapshot.address_sets().diff(new.address_sets()) {
            let (Some(old), Some(new)) = (change.old, change.new) else { continue };
            for id in users(Addresses::Set(change.key.clone())) {
                for change in old.addresses().diff(new.addresses()) {
                    let (SetChange::Added(&prefix) | SetChange::Removed(&prefix)) = change;
                    units.push(Unit::Address(id, prefix));
                }
            }
        }
        for change in ports {
            for group in change.old.iter().chain(&change.new).flat_map(|port| port.groups()) {
                let ids = users(Addresses::Group(group.clone()));
                units.extend(ids.map(|id| Unit::Member(id, change.key.clone())));
            }
        }
        Some(())
    }

    /// Follows whatever changes a [`Guest`] to its flows and the ways to it.
    fn guests(&mut self, ports: &[PortChange<'a>]) -> Option<[Vec<Guest<'a>>; 2]> {
        let (old, new) = (self.before.snapshot, self.new);
        let mut names: Vec<&Name> = ports.iter().map(|change| change.key).collect();
        let mut networks = self.changed_networks()?;
        for Change { key: host, .. } in old.hosts().diff(new.hosts()) {
            self.units.push(Unit::Host(host.clone()));
            names.extend(new.ports_of(host).iter());
        }
        for device in self.changed_devices() {
            match device {
                DeviceId::Port(port) => names.push(port),
                DeviceId::PatchAt(_) => {}
                DeviceId::PatchTo(bridge) => networks.extend(self.networks_where(|network| {
                    network.provider().is_some_and(|provider| provider.bridge() == bridge)
                })),
                DeviceId::Tunnel => {
                    self.units.push(Unit::Tunnel);
                    self.units.extend(new.hosts().keys().cloned().map(Unit::Host));
                    networks.extend(self.networks_where(|network| network.vni().is_some()));
                }
            }
        }
        for (id, network) in networks {
            self.units.push(Unit::Network(id));
            names.extend(new.ports_on(&network).iter());
        }
        // A stable sort, since it only has to merge a few sorted runs.
        names.sort();
        names.dedup();
        let guests = [(old, self.before.plan), (new, &self.plan)].map(|(snapshot, plan)| {
            names.iter().filter_map(|name| Guest::of(name, snapshot, plan)).collect()
        });
        self.ways(&guests);
        Some(guests)
    }

    /// The networks that came to this host, left it, or changed while on it.
    fn changed_networks(&self) -> Option<Vec<(Id, Name)>> {
        let ids = &self.plan.networks;
        let moved = ids.changes_since(&self.before.plan.networks)?;
        let moved = moved.into_iter().map(|(_, id, name)| (id, name));
        let changed = self.before.snapshot.networks().diff(self.new.networks());
        let changed = changed.filter_map(|change| Some((ids.id(change.key)?, change.key)));
        Some(moved.chain(changed).map(|(id, name)| (id, name.clone())).collect())
    }

    /// The devices with another number, zone or incarnation.
    fn changed_devices(&self) -> Vec<&'a DeviceId> {
        let (old, new) = (self.before.snapshot, self.new);
        let links = old.links().diff(new.links()).map(|change| change.key);
        let renumbered = links.filter(|device| {
            old.number(device) != new.number(device)
                || Seat::of(device, old) != Seat::of(device, new)
        });
        let replaced = old.devices().diff(new.devices()).map(|change| change.key);
        renumbered.chain(replaced).collect()
    }

    fn networks_where(&self, wanted: impl Fn(&Network) -> bool) -> Vec<(Id, Name)> {
        let networks = self.new.networks().iter().filter(|(_, network)| wanted(network));
        networks
            .filter_map(|(name, _)| Some((self.plan.networks.id(name)?, name.clone())))
            .collect()
    }

    fn ways(&mut self, [gone, come]: &[Vec<Guest<'_>>; 2]) {
        let older = &self.before.plan.ways;
        let mut ways = older.clone();
        come.iter().for_each(|guest| ways.count(Sign::Plus, guest));
        gone.iter().for_each(|guest| ways.count(Sign::Minus, guest));
        let stations = ways.stations.changed_keys(&older.stations);
        self.units.extend(stations.map(|&(network, mac)| Unit::Station(network, mac)));
        let floods = ways.floods.changed_keys(&older.floods);
        self.units.extend(floods.map(|&(network, _)| Unit::Network(network)));
        let chunks = ways.chunks.changed_keys(&older.chunks);
        self.units.extend(chunks.map(|&(network, chunk)| Unit::Chunk(network, chunk)));
        self.units
            .extend(ways.audiences.changed_keys(&older.audiences).copied().map(Unit::Audience));
        self.plan.ways = ways;
    }

    fn bridges(&mut self) {
        let (old, new) = (self.before.snapshot, self.new);
        let bridges = old.bridges().diff(new.bridges());
        self.units.extend(bridges.map(|change| Unit::Bridge(change.key.clone())));
        let flow_sets = old.flow_sets().diff(new.flow_sets());
        self.units.extend(flow_sets.map(|change| Unit::FlowSet(change.key.clone())));
    }
}
