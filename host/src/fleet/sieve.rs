//! Keeps a valid configuration of the whole fleet, whatever is put into etcd.
//!
//! Changes are offered, and then settled. Those that fit go in; the others are held, with the
//! reason, while their objects keep their last good versions. A held change is tried again with
//! each later one, so a port that came before its network goes in when the network does.
//!
//! Settling costs one transaction on the changes, as long as all is well. Otherwise it costs a few
//! for each change that is offered or held.

use std::collections::BTreeMap;
use std::{iter, mem};

use flowsnap_compile::admit;
use flowsnap_engine::fleet::{hosts_of, references};
use flowsnap_engine::{
    Config, ConfigError, Draft, Hosts, Kind, Numbering, Object, Snapshot, Version, gather_faults,
    mark_as_stored,
};

use super::keyspace::{Update, parse};
use super::{Id, Revision, format, ids, transaction};

/// A refusal names some twenty culprits, so this sets aside over a thousand.
const MOST_ATTEMPTS: usize = 64;

type Changes = BTreeMap<Id, Option<Object>>;

pub(super) struct Sieve {
    draft: Draft,
    /// The fleet's format. A value that needs a newer one is held.
    pub(super) format: u32,
    /// Set while the offers come from a listing. Those are stored already, and may be past a limit
    /// that binds only changes.
    is_listing: bool,
    offered: Changes,
    held: Changes,
    /// When each offered or held value was written. Of two that conflict the older wins, so that a
    /// host that reads both at once agrees with one that saw them come.
    written: BTreeMap<Id, Revision>,
    /// Why each held or malformed value is not in the draft.
    faults: BTreeMap<Id, ConfigError>,
}

impl Sieve {
    /// Starts from the objects that `host` knew to be good.
    pub(super) fn new(last_good: &Config, host: &str) -> Result<Self, ConfigError> {
        let draft = Draft::new(last_good, Some(host), Numbering::Switch, Version::FIRST)?;
        Ok(Self {
            draft,
            format: 1,
            is_listing: false,
            offered: Changes::new(),
            held: Changes::new(),
            written: BTreeMap::new(),
            faults: BTreeMap::new(),
        })
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.draft.snapshot()
    }

    pub(super) fn faults(&self) -> &BTreeMap<Id, ConfigError> {
        &self.faults
    }

    /// Offers to delete everything, ahead of a complete listing that offers what is to stay.
    pub(super) fn start_over(&mut self) {
        self.offered = ids(self.snapshot().config()).map(|id| (id, None)).collect();
        self.is_listing = true;
        self.held.clear();
        self.faults.clear();
    }

    pub(super) fn offer(&mut self, (id, value): Update, revision: Revision) {
        self.written.insert(id.clone(), revision);
        self.held.remove(&id);
        self.faults.remove(&id);
        match value.map(|value| parse(&id, &value)).transpose() {
            // Claims bind an apply, and no host.
            Ok(Some(_)) if hosts_of(id.0) == Hosts::None => {}
            Ok(object) => drop(self.offered.insert(id, object)),
            Err(fault) => {
                self.offered.remove(&id);
                self.faults.insert(id, fault);
            }
        }
    }

    pub(super) fn settle(&mut self) {
        let (mut offered, snapshot) = (mem::take(&mut self.offered), self.snapshot());
        offered.retain(|(kind, name), new| snapshot.config().get(*kind, name) != *new);
        drop(snapshot);
        if self.apply(&offered).is_err() {
            self.held.append(&mut offered);
        }
        while !self.held.is_empty() && (self.admit_singly() | self.admit_together()) {}
        self.is_listing = false;
        self.written.retain(|id, _| self.held.contains_key(id));
    }

    fn apply<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (&'a Id, &'a Option<Object>)> + Clone,
    ) -> Result<(), ConfigError> {
        let edits = changes.clone().into_iter().map(|(id, new)| (id.clone(), new.clone()));
        let mut edits = Vec::from_iter(edits);
        edits.sort_by_cached_key(|(id, _)| self.age(id));
        gather_faults(edits.iter().filter_map(|((_, name), new)| {
            Some(format::check_object(name, new.as_ref()?, self.format))
        }))?;
        let mut change = transaction(edits);
        if self.is_listing {
            mark_as_stored(&mut change);
        }
        self.draft.apply_if(&change, admit)?;
        changes.into_iter().for_each(|(id, _)| drop(self.faults.remove(id)));
        Ok(())
    }

    fn age(&self, id: &Id) -> (Kind, Option<Revision>) {
        (id.0, self.written.get(id).copied())
    }

    /// Lets in each held change that is valid alone. Returns whether there was one.
    fn admit_singly(&mut self) -> bool {
        let before = self.held.len();
        // Kinds sort with what is used before what uses it, so deletions go the other way.
        let (deletions, mut puts): (Vec<_>, Vec<_>) =
            mem::take(&mut self.held).into_iter().partition(|(_, new)| new.is_none());
        puts.sort_by_cached_key(|(id, _)| self.age(id));
        for (id, new) in puts.into_iter().chain(deletions.into_iter().rev()) {
            if let Err(fault) = self.apply([(&id, &new)]) {
                self.faults.insert(id.clone(), fault);
                self.held.insert(id, new);
            }
        }
        self.held.len() < before
    }

    /// Lets in held changes that are valid only together, such as two ports that swap addresses, by
    /// setting aside whatever a refusal blames. Returns whether there were any.
    fn admit_together(&mut self) -> bool {
        let mut candidates = self.held.clone();
        for _ in 0..MOST_ATTEMPTS {
            let Err(refusal) = self.apply(&candidates) else {
                self.held.retain(|id, _| !candidates.contains_key(id));
                return !candidates.is_empty();
            };
            let faults = iter::once(&refusal).chain(refusal.others());
            let culprits =
                Vec::from_iter(faults.flat_map(|fault| self.culprits(fault, &candidates)));
            if culprits.is_empty() {
                break;
            }
            // Hosts must agree. Tried alone, each is blamed on another that has yet to change too.
            for fault in iter::once(&refusal).chain(refusal.others()) {
                if let Some((Kind::Host, name)) = fault.object() {
                    let known = self.faults.entry((Kind::Host, name.into()));
                    known.and_modify(|known| *known = fault.clone());
                }
            }
            culprits.iter().for_each(|id| drop(candidates.remove(id)));
        }
        false
    }

    /// The candidates behind a fault. It names the object that would be broken, which may be a victim:
    /// of a deletion, or if it has not changed itself, of a change to something that it refers to.
    fn culprits(&self, fault: &ConfigError, candidates: &Changes) -> Vec<Id> {
        let Some((kind, name)) = fault.object() else { return Vec::new() };
        let blamed = (kind, name.into());
        let Some(new) = candidates.get(&blamed) else {
            let unchanged = self.snapshot().config().get(kind, name);
            let referred = unchanged.iter().flat_map(references);
            return referred.filter(|id| candidates.contains_key(id)).collect();
        };
        let is_deleted = |id: &Id| candidates.get(id).is_some_and(Option::is_none);
        let deleted = Vec::from_iter(new.iter().flat_map(references).filter(is_deleted));
        if deleted.is_empty() { vec![blamed] } else { deleted }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn port(network: &str, last: u8, address: u8) -> Value {
        let (mac, ip) = (format!("02:00:00:00:00:{last:02}"), format!("10.0.0.{address}"));
        json!({ "host": "h", "network": network, "mac": mac, "ips": [ip] })
    }

    /// Settles `changes`, where `null` deletes, and gives the names of the objects at fault.
    fn settle(sieve: &mut Sieve, changes: Value) -> Vec<String> {
        for (key, value) in changes.as_object().unwrap() {
            let (kind, name) = key.split_once('/').unwrap();
            let value = (!value.is_null()).then(|| value.to_string().into());
            sieve.offer(((Kind::from_key(kind).unwrap(), name.into()), value), 1);
        }
        sieve.settle();
        sieve.faults().keys().map(|(_, name)| name.to_string()).collect()
    }

    fn with_two_ports() -> Sieve {
        let mut sieve = Sieve::new(&Config::new(), "h").unwrap();
        let all = json!({
            "hosts/h": {}, "networks/blue": {}, "ports/a": port("blue", 1, 1), "ports/b": port("blue", 2, 2),
        });
        assert_eq!(settle(&mut sieve, all), [""; 0]);
        sieve
    }

    #[test]
    fn a_port_that_comes_before_its_network_goes_in_with_it() {
        let mut sieve = with_two_ports();
        assert_eq!(settle(&mut sieve, json!({ "ports/c": port("red", 3, 3) })), ["c"]);
        assert_eq!(settle(&mut sieve, json!({ "networks/red": {} })), [""; 0]);
        assert!(sieve.snapshot().ports_on("red").contains("c"));
    }

    #[test]
    fn a_network_that_is_deleted_in_use_goes_with_its_last_port() {
        let mut sieve = with_two_ports();
        assert_eq!(settle(&mut sieve, json!({ "networks/blue": null, "ports/a": null })), ["blue"]);
        assert_eq!(settle(&mut sieve, json!({ "ports/b": null })), [""; 0]);
        assert!(sieve.snapshot().networks().is_empty());
    }

    #[test]
    fn changes_that_need_each_other_go_in_beside_bad_ones() {
        let mut sieve = with_two_ports();
        let admits =
            |group| json!({ "rules": [{ "direction": "ingress", "remote_group": group }] });
        let changes = json!({
            "ports/a": port("blue", 1, 2), "ports/b": port("blue", 2, 1),
            "groups/x": admits("y"), "groups/y": admits("x"), "groups/z": admits("ghost"),
            "ports/c": { "mac": 7 }, "hosts/h": null,
        });
        assert_eq!(settle(&mut sieve, changes), ["h", "z", "c"]);
        let snapshot = sieve.snapshot();
        assert_eq!(snapshot.ports().get("a").unwrap().ips()[0].to_string(), "10.0.0.2");
        assert_eq!(snapshot.groups().len(), 2);
    }
}
