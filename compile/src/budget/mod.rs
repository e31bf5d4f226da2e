//! Counts the flows that a host would need, without making any.
//!
//! A small configuration can ask for more flows than a machine has memory for, since some of its
//! parts multiply. So the count is a sum of products, one for each [`Item`], and a change adjusts only
//! the factors that it touches. A port costs a few lookups, unless it brings a new profile; a group
//! costs its rules.
//!
//! The count is of what objects wish for, which is what takes memory. The switch may get fewer flows,
//! since equal ones merge. It leaves out the fixed flows and the one for each other host, so that it is
//! the same for a whole fleet's configuration and for one host's part of it.

mod refusal;

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use flowsnap_engine::{
    Config, ConfigError, Group, Kind, Meter, Name, Object, ObjectChange, Port, Snapshot, flow_count,
};

use crate::features::rules::{Addresses, Conjunction, is_told_apart};
use crate::incremental::Sign;
use crate::pipeline::{Profiles, services};

/// The most flows that one host may need, unless it is given another limit.
pub const USUAL_MAX_FLOWS: usize = 2_000_000;

/// Something that brings flows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Item {
    /// A group's rules, times its copies.
    Rules(Name),
    /// A set's or a group's addresses, times the conjunctions that name them.
    Remote(Addresses),
    /// The ways to all ports of a network, if one of them is here.
    Network(Name),
    /// What the ports here need beside that.
    LocalPorts,
    FlowSet(Name),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Product {
    size: usize,
    times: usize,
}

/// The count for one host, and its limit.
#[derive(Debug)]
pub struct Budget {
    max_flows: usize,
    flows: usize,
    items: HashMap<Item, Product>,
    /// How many ports here each network has, and each list of groups.
    networks: HashMap<Name, usize>,
    lists: HashMap<Vec<Name>, (usize, Arc<Port>)>,
    /// It has each of those lists once.
    profiles: Profiles,
    /// How many rules in use need each.
    conjunctions: HashMap<Conjunction, usize>,
}

impl Budget {
    /// The count of an empty configuration.
    pub fn new(max_flows: usize) -> Self {
        let (items, networks, lists, conjunctions) = Default::default();
        let profiles = Profiles::default();
        Self { max_flows, flows: 0, items, networks, lists, profiles, conjunctions }
    }

    /// The count of `snapshot`.
    pub fn of(snapshot: &Snapshot, max_flows: usize) -> Self {
        let mut budget = Self::new(max_flows);
        budget.follow(&Vec::from_iter(Config::new().diff(snapshot.config())), snapshot);
        budget
    }

    /// How many flows it has counted.
    pub fn flows(&self) -> usize {
        self.flows
    }

    /// Fails if the count, which is that of `snapshot`, is past the limit.
    pub fn check(&self, snapshot: &Snapshot) -> Result<(), ConfigError> {
        if self.excess() == 0 { Ok(()) } else { Err(self.refusal(&[], snapshot)) }
    }

    /// [`check`](Self::check) for `host`, at the cost of its own ports. The count must be that of a
    /// `fleet` that is for no host.
    pub fn check_host(&mut self, host: &Name, fleet: &Snapshot) -> Result<(), ConfigError> {
        let ports = || fleet.ports_of(host).iter().filter_map(|name| fleet.ports().get(name));
        self.place(ports().map(|port| (Sign::Plus, port)), &HashMap::new(), fleet);
        let refusal = (self.excess() > 0).then(|| self.refuse(Some(host), &[], fleet));
        self.place(ports().map(|port| (Sign::Minus, port)), &HashMap::new(), fleet);
        refusal.map_or(Ok(()), Err)
    }

    fn adjust(&mut self, item: Item, edit: impl FnOnce(&mut Product)) {
        let product = self.items.entry(item.clone()).or_default();
        self.flows -= product.size * product.times;
        edit(product);
        self.flows += product.size * product.times;
        if *product == Product::default() {
            self.items.remove(&item);
        }
    }

    /// Counts what an object is, whichever ports are here.
    fn weigh(&mut self, sign: Sign, name: &Name, object: &Object) {
        let mut add = |item, size| self.adjust(item, |product| sign.add(size, &mut product.size));
        match object {
            Object::Port(port) => {
                let Some(network) = port.network() else { return };
                let ipv4 = port.ips().iter().filter(|ip| ip.is_ipv4()).count();
                add(Item::Network(network.clone()), 1 + port.address_pairs().len() + ipv4);
                let addresses = port.member_addresses().count();
                for group in port.groups() {
                    add(Item::Remote(Addresses::Group(group.clone())), addresses);
                }
            }
            Object::AddressSet(set) => {
                add(Item::Remote(Addresses::Set(name.clone())), set.addresses().len());
            }
            Object::FlowSet(set) => self.adjust(Item::FlowSet(name.clone()), |product| {
                let in_hook = flowsnap_engine::hook_of(set).map_or(0, |hook| hook.flows.len());
                sign.add(flow_count(set) + in_hook, &mut product.size);
                sign.add(1, &mut product.times);
            }),
            _ => {}
        }
    }

    /// Follows `ports` that come to this host or leave it, all that come first, and the `edited`
    /// groups, each as it was.
    fn place<'a>(
        &mut self,
        ports: impl Iterator<Item = (Sign, &'a Arc<Port>)>,
        edited: &HashMap<&Name, Option<&Group>>,
        snapshot: &Snapshot,
    ) {
        let lists = Vec::from_iter(ports.filter(|&(sign, port)| self.count_port(sign, port)));
        if lists.is_empty() && edited.is_empty() {
            return;
        }
        let before = self.profiles.clone();
        lists.into_iter().for_each(|(sign, port)| self.profiles.count(sign, port));
        let resized = edited.iter().filter_map(|(&name, &old)| Some((name, old?)));
        if self.profiles.settle(&before, resized, snapshot).is_none() {
            self.profiles = Profiles::default();
            self.lists.values().for_each(|(_, port)| self.profiles.count(Sign::Plus, port));
            self.profiles.settle(&Profiles::default(), [].into_iter(), snapshot);
        }

        let (places, mut groups) = (self.profiles.places.clone(), BTreeSet::new());
        for (group, &place) in places.changes(&before.places) {
            let sign = if places.contains(group.clone(), place) { Sign::Plus } else { Sign::Minus };
            self.adjust(Item::Rules(group.clone()), |product| sign.add(1, &mut product.times));
            if places.has(group.clone()) != before.places.has(group.clone()) {
                groups.insert(group);
            }
        }
        groups.extend(edited.keys().copied());
        for name in groups {
            let new = snapshot.groups().get(name).map(|group| &**group);
            let old = edited.get(name).copied().unwrap_or(new);
            for (sign, group, places) in
                [(Sign::Plus, new, &places), (Sign::Minus, old, &before.places)]
            {
                if let Some(group) = group.filter(|_| places.has(name.clone())) {
                    self.count_rules(sign, name, group);
                }
            }
        }
    }

    /// Returns whether it is the first or the last port with its list of groups.
    fn count_port(&mut self, sign: Sign, port: &Arc<Port>) -> bool {
        let Some(network) = port.network() else { return false };
        // Its way in, its audience, its chunk, its MAC, its link-local address and its three
        // counters, and then the rest.
        let limits = if port.limits().is_empty() { 0 } else { 6 };
        let flows = 8 + port.ips().len() + 2 * port.address_pairs().len() + limits;
        self.adjust(Item::LocalPorts, |product| {
            sign.add(flows, &mut product.size);
            product.times = 1;
        });
        if count_user(&mut self.networks, sign, network) {
            self.adjust(Item::Network(network.clone()), |product| sign.add(1, &mut product.times));
        }
        match (sign, self.lists.get_mut(port.groups())) {
            _ if port.groups().is_empty() => return false,
            (Sign::Plus, None) => {
                _ = self.lists.insert(port.groups().into(), (1, Arc::clone(port)));
            }
            (Sign::Minus, None | Some((1, _))) => _ = self.lists.remove(port.groups()),
            (_, Some((ports, _))) => {
                sign.add(1, ports);
                return false;
            }
        }
        true
    }

    fn count_rules(&mut self, sign: Sign, name: &Name, group: &Group) {
        let mut flows = 0;
        for rule in group.rules() {
            let services =
                rule.families().iter().map(|&it| services(rule, it).len()).sum::<usize>();
            flows += services + usize::from(rule.log() || rule.audit()) + usize::from(rule.audit());
            let Some(conjunction) = Conjunction::of(rule) else { continue };
            // The flow with its verdict, though other rules may share that.
            flows += 1 + if is_told_apart(rule) { services } else { 0 };
            if count_user(&mut self.conjunctions, sign, &conjunction) {
                let item = Item::Remote(conjunction.addresses);
                self.adjust(item, |product| sign.add(1, &mut product.times));
            }
        }
        self.adjust(Item::Rules(name.clone()), |product| sign.add(flows, &mut product.size));
    }
}

impl Meter for Budget {
    fn follow(&mut self, changes: &[ObjectChange], snapshot: &Snapshot) {
        let come = changes.iter().filter_map(|it| Some((Sign::Plus, &it.name, it.new.as_ref()?)));
        let gone = changes.iter().filter_map(|it| Some((Sign::Minus, &it.name, it.old.as_ref()?)));
        let objects = come.chain(gone);
        objects.clone().for_each(|(sign, name, object)| self.weigh(sign, name, object));

        let local = objects.filter_map(|(sign, _, object)| match object {
            Object::Port(port) if snapshot.is_local(port) => Some((sign, port)),
            _ => None,
        });
        let groups = changes.iter().filter(|change| change.kind == Kind::Group);
        let edited = HashMap::from_iter(groups.map(|change| match &change.old {
            Some(Object::Group(old)) => (&change.name, Some(&**old)),
            _ => (&change.name, None),
        }));
        self.place(local, &edited, snapshot);
    }

    fn excess(&self) -> usize {
        self.flows.saturating_sub(self.max_flows)
    }

    fn refusal(&self, changes: &[ObjectChange], snapshot: &Snapshot) -> ConfigError {
        self.refuse(snapshot.host(), changes, snapshot)
    }
}

impl Sign {
    fn add(self, amount: usize, sum: &mut usize) {
        *sum = if self == Self::Plus { *sum + amount } else { *sum - amount };
    }
}

/// Counts a user of `key` in or out, and returns whether it is the first or the last.
fn count_user<K: Hash + Eq + Clone>(users: &mut HashMap<K, usize>, sign: Sign, key: &K) -> bool {
    match (sign, users.get_mut(key)) {
        (Sign::Plus, None) => users.insert(key.clone(), 1).is_none(),
        (Sign::Minus, None | Some(1)) => users.remove(key).is_some(),
        (_, Some(count)) => {
            sign.add(1, count);
            false
        }
    }
}
