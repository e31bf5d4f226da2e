//! What takes the place of a port that has no good version.
//!
//! Leaving such a port out would unplug its guest, and would take its addresses out of the rules that
//! deny its groups. So on its own host it is *sealed*: alone on a network, with no address and no
//! group. And each rule that denies one of its groups gets a twin that denies its addresses. It gains
//! nothing from rules that allow them.
//!
//! Stand-ins are taken out before values are judged, so they never decide anything.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;

use flowsnap_compile::Digest;
use flowsnap_engine::fleet::{hosts_of, rivals};
use flowsnap_engine::{
    AddressSet, Config, Group, Hosts, Kind, Name, Network, Object, Prefix, Remote, Rule, Snapshot,
    Verdict, without_name,
};

use super::remains::Remains;
use super::{Changes, Sieve};
use crate::fleet::{Id, ids};

const SEALED: &str = "flowsnap:sealed:";
const HELD: &str = "flowsnap:held:";

fn name_for(prefix: &str, name: &str) -> Name {
    match name.len() {
        ..100 => format!("{prefix}{name}").into(),
        _ => format!("{prefix}{:016x}", Digest::new().text(name).finish()).into(),
    }
}

fn denied_group(rule: &Rule) -> Option<&Name> {
    match rule.remote() {
        Remote::Group(group) if rule.action() != Verdict::Allow && !rule.audit() => Some(group),
        _ => None,
    }
}

/// How to take the stand-ins out of a stored copy.
pub(super) fn found_in(copy: &Config) -> Changes {
    let is_twin = |rule: &Rule| matches!(rule.remote(), Remote::Set(set) if set.starts_with(HELD));
    let is_stand_in = |(kind, name): &Id| match copy.get(*kind, name) {
        Some(Object::Port(port)) => port.network().is_some_and(|it| it.starts_with(SEALED)),
        Some(Object::Network(_)) => name.starts_with(SEALED),
        Some(Object::AddressSet(_)) => name.starts_with(HELD),
        _ => false,
    };
    let groups = copy.groups().iter().filter(|(_, group)| group.rules().iter().any(is_twin));
    let groups = groups.map(|(name, group)| {
        let rules = group.rules().iter().filter(|rule| !is_twin(rule)).cloned();
        ((Kind::Group, name.clone()), Some(Group::from_iter(rules).into()))
    });
    ids(copy).filter(is_stand_in).map(|id| (id, None)).chain(groups).collect()
}

impl Sieve {
    pub(in crate::fleet) fn is_sealed(&self, id: &Id) -> bool {
        id.0 == Kind::Port && self.covered.contains_key(id)
    }

    pub(super) fn lift_stand_ins(&mut self) {
        let covered = mem::take(&mut self.covered);
        // The draft was valid without them, and nothing has changed since.
        if !covered.is_empty()
            && let Err(error) = self.force(&covered)
        {
            tracing::error!("cannot take out what stands in for bad values: {error}");
        }
    }

    pub(super) fn place_stand_ins(&mut self) {
        let snapshot = self.snapshot();
        let absent = self.remains.iter().filter(|(name, _)| !snapshot.ports().contains_key(*name));
        let twins = twins(absent.clone().map(|(_, port)| port), snapshot.config());
        let members = absent.clone().filter(|(_, port)| port.groups().next().is_some());
        let members = members.map(|(name, _)| name.clone()).collect();
        let own = absent.filter(|(_, port)| !port.is_plain() && port.is_on(snapshot.host()));
        let seals = Vec::from_iter(own.map(|(name, port)| (name.clone(), seals(name, port))));
        self.unguarded = if self.cover(twins) { BTreeSet::new() } else { members };
        for (name, choices) in seals {
            let is_sealed = choices.iter().any(|seal| self.cover(seal.clone()));
            if !is_sealed && self.may_be_plugged(&name, choices.last()) {
                self.unguarded.insert(name);
            }
        }
    }

    /// Whether a device may depend on a port whose plainest `seal` does not fit. None does if another
    /// port has it, or if the port has never named one that could exist.
    fn may_be_plugged(&self, name: &Name, seal: Option<&Changes>) -> bool {
        let (id, mut alone) = ((Kind::Port, name.clone()), Config::new());
        for ((_, name), object) in seal.into_iter().flatten() {
            object.iter().for_each(|object| drop(alone.put(name, object.clone())));
        }
        match alone.get(Kind::Port, name).filter(|_| Snapshot::new(&alone, None).is_ok()) {
            Some(port) => rivals(&self.draft, &id, &port).is_empty(),
            None => !self.is_first(&id),
        }
    }

    fn cover(&mut self, stand_ins: Changes) -> bool {
        let before = self.snapshot();
        let fits = stand_ins.is_empty() || self.force(&stand_ins).is_ok();
        for (kind, name) in stand_ins.into_keys().filter(|_| fits) {
            let hidden = before.config().get(kind, &name);
            self.covered.insert((kind, name), hidden);
        }
        fits
    }

    /// A fault for which no stand-in is safe on a host that has no copy, and whose share is `view`.
    pub(in crate::fleet) fn uncontained_fault(&self, view: &Config) -> Option<&Id> {
        let mut rules = view.groups().values().flat_map(|group| group.rules());
        let denies_a_group = rules.any(|rule| denied_group(rule).is_some());
        let snapshot = self.snapshot();
        self.faults.keys().find(|id @ (kind, name)| {
            let never_ran = self.is_first(id) && self.malformed.contains_key(id);
            let is_grave = match self.remains(id) {
                Some(_) if self.unguarded.contains(name) => true,
                // It may be a guest of this host, or a member of a group that is denied here.
                Some(port) if !self.is_placed(port) => !self.is_first(id),
                Some(port) if port.is_plain() => port.is_on(snapshot.host()),
                Some(port) => denies_a_group && !port.is_whole(name),
                None => hosts_of(*kind) == Hosts::All,
            };
            is_grave && !never_ran && !snapshot.config().contains(*kind, name)
        })
    }
}

/// The ways to seal a port, the best first.
fn seals(name: &Name, port: &Remains) -> Vec<Changes> {
    let network = name_for(SEALED, name);
    let seal = |port| {
        let alone = ((Kind::Network, network.clone()), Some(Network::local().into()));
        Changes::from([alone, ((Kind::Port, name.clone()), Some(port))])
    };
    port.sealed(name, &network).map(seal).collect()
}

/// The groups of `fleet` that must also deny the `absent` ports, and the sets that this takes.
fn twins<'a>(absent: impl Iterator<Item = &'a Remains>, fleet: &Config) -> Changes {
    let mut addresses = BTreeMap::<Name, Vec<IpAddr>>::new();
    for port in absent {
        port.groups().for_each(|it| addresses.entry(it).or_default().extend(port.addresses()));
    }
    let mut changes = Changes::new();
    if addresses.is_empty() {
        return changes;
    }
    for (name, group) in fleet.groups().iter() {
        let mut stricter = None;
        for rule in group.rules() {
            let Some((denied, members)) =
                denied_group(rule).and_then(|it| addresses.get_key_value(it))
            else {
                continue;
            };
            let set = name_for(HELD, denied);
            let so_far = stricter.take().unwrap_or_else(|| Group::clone(group));
            stricter = Some(so_far.rule(without_name(rule.clone()).with_remote_set(&set)));
            changes.entry((Kind::AddressSet, set)).or_insert_with(|| {
                Some(AddressSet::from_iter(members.iter().copied().map(Prefix::from)).into())
            });
        }
        changes.extend(stricter.map(|group| ((Kind::Group, name.clone()), Some(group.into()))));
    }
    changes
}
