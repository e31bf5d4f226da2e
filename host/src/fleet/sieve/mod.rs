//! Keeps a valid configuration of the whole fleet, whatever is put into etcd.
//!
//! Changes are offered, and then settled. Those that fit go in; the others are held, with the
//! reason, while their objects keep their last good versions. A held change is tried again with
//! each later one, so a port that came before its network goes in when the network does.
//! Which of two values wins is in [`conflicts`], and what becomes of a port with no good version in
//! [`stand_ins`].
//!
//! Settling costs one transaction on the changes, as long as all is well. Otherwise it costs a few
//! for each change that is offered or held.

mod conflicts;
mod remains;
mod stand_ins;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{iter, mem};

use bytes::Bytes;
use flowsnap_compile::{Budget, admit};
use flowsnap_engine::fleet::{hosts_of, references};
use flowsnap_engine::{
    Config, ConfigError, Draft, Hosts, Kind, Name, Numbering, Object, Port, Snapshot, Version,
    gather_faults, mark_as_stored,
};

use self::remains::Remains;
use super::keyspace::{Update, parse};
use super::{Id, Revision, format, ids, transaction};

/// A refusal names some twenty culprits, so this sets aside over a thousand.
const MOST_ATTEMPTS: usize = 64;

type Changes = BTreeMap<Id, Option<Object>>;

/// What etcd says of the writing of a value.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) revision: Revision,
    /// The key has had no value before this one.
    pub(super) is_first: bool,
}

impl Stamp {
    /// Of a value that is in effect, and has yet to be written to its own key.
    pub(super) const STAGED: Self = Self { revision: Revision::MAX, is_first: false };
}

pub(super) struct Sieve {
    draft: Draft,
    /// The fleet's format. A value that needs a newer one is held.
    pub(super) format: u32,
    /// Set while the offers come from a listing. Those are stored already, and may be past a limit
    /// that binds only changes.
    is_listing: bool,
    offered: Changes,
    held: Changes,
    malformed: BTreeMap<Id, Bytes>,
    /// Of every value in etcd.
    stamps: HashMap<Id, Stamp>,
    /// Why each held or malformed value is not in the draft.
    faults: BTreeMap<Id, ConfigError>,
    /// The best that is known of each port that is at fault.
    remains: BTreeMap<Name, Remains>,
    /// What the draft would have where it has stand-ins.
    covered: Changes,
    /// The ports for which a stand-in was needed, and none would fit.
    unguarded: BTreeSet<Name>,
}

impl Sieve {
    /// Starts from the copy that `host` has stored.
    pub(super) fn new(copy: &Config, host: Option<&Name>) -> Result<Self, ConfigError> {
        let covered = stand_ins::found_in(copy);
        let sealed = covered.keys().filter(|(kind, _)| *kind == Kind::Port);
        let remains = sealed.filter_map(|(_, name)| {
            let port = Port::clone(copy.ports().get(name)?).with_host(host?);
            Some((name.clone(), Remains::of(name, &port.into())))
        });
        Ok(Self {
            draft: Draft::new(copy, host.map(Name::as_str), Numbering::Switch, Version::FIRST)?,
            format: 1,
            is_listing: false,
            offered: Changes::new(),
            held: Changes::new(),
            malformed: BTreeMap::new(),
            stamps: HashMap::new(),
            faults: BTreeMap::new(),
            remains: remains.collect(),
            covered,
            unguarded: BTreeSet::new(),
        })
    }

    /// Has it hold each change after which the host would need more than `max_flows`.
    pub(super) fn within(self, max_flows: usize) -> Self {
        Self { draft: self.draft.metered(Box::new(Budget::new(max_flows))), ..self }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.draft.snapshot()
    }

    pub(super) fn faults(&self) -> &BTreeMap<Id, ConfigError> {
        &self.faults
    }

    /// The value of an object, if that can be read and is not acted on.
    pub(super) fn held(&self, id: &Id) -> Option<&Object> {
        self.held.get(id)?.as_ref()
    }

    /// When an object's value was written, or 0 if etcd has none.
    pub(super) fn revision_of(&self, id: &Id) -> Revision {
        self.stamps.get(id).map_or(0, |stamp| stamp.revision)
    }

    /// Whether etcd has a key for `host`, good or bad.
    pub(super) fn lists_host(&self, host: &Name) -> bool {
        self.stamps.contains_key(&(Kind::Host, host.clone()))
    }

    fn is_first(&self, id: &Id) -> bool {
        self.stamps.get(id).is_some_and(|stamp| stamp.is_first)
    }

    /// Offers to delete everything, ahead of a complete listing that offers what is to stay.
    pub(super) fn start_over(&mut self) {
        self.offered = ids(self.snapshot().config()).map(|id| (id, None)).collect();
        self.is_listing = true;
        self.held.clear();
        self.malformed.clear();
        self.stamps.clear();
        self.faults.clear();
    }

    pub(super) fn offer(&mut self, (id, value): Update, stamp: Stamp) {
        self.held.remove(&id);
        self.malformed.remove(&id);
        self.faults.remove(&id);
        let Some(value) = value else {
            self.stamps.remove(&id);
            return drop(self.offered.insert(id, None));
        };
        self.stamps.insert(id.clone(), stamp);
        match parse(&id, &value) {
            // Claims bind an apply, and no host.
            Ok(_) if hosts_of(id.0) == Hosts::None => {}
            Ok(object) => drop(self.offered.insert(id, Some(object))),
            Err(fault) => {
                self.offered.remove(&id);
                self.malformed.insert(id.clone(), value);
                self.faults.insert(id, fault);
            }
        }
    }

    pub(super) fn settle(&mut self) {
        self.lift_stand_ins();
        let (mut offered, snapshot) = (mem::take(&mut self.offered), self.snapshot());
        offered.retain(|(kind, name), new| snapshot.config().get(*kind, name) != *new);
        drop(snapshot);
        if !self.held.is_empty() || self.apply(&offered).is_err() {
            self.sort_out(offered);
        }
        self.is_listing = false;
        self.note_remains();
        self.place_stand_ins();
    }

    /// Lets in as much as fits of what is `offered` and what is held.
    fn sort_out(&mut self, mut offered: Changes) {
        self.held.extend(offered.clone());
        self.evict_younger();
        let mut losers = self.set_aside_losers();
        offered.retain(|id, _| !losers.contains_key(id));
        if self.apply(&offered).is_ok() {
            self.held.retain(|id, _| !offered.contains_key(id));
        }
        while !self.held.is_empty()
            && (self.admit_singly() | self.admit_together() || self.displace_last_good())
        {}
        self.held.append(&mut losers);
    }

    fn apply<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (&'a Id, &'a Option<Object>)> + Clone,
    ) -> Result<(), ConfigError> {
        self.judge(changes.clone())?;
        changes.into_iter().for_each(|(id, _)| drop(self.faults.remove(id)));
        Ok(())
    }

    /// Makes changes to the draft if they are valid together, and within every limit.
    fn judge<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (&'a Id, &'a Option<Object>)>,
    ) -> Result<(), ConfigError> {
        let mut edits =
            Vec::from_iter(changes.into_iter().map(|(id, new)| (id.clone(), new.clone())));
        edits.sort_by_cached_key(|(id, _)| (id.0, self.revision_of(id)));
        gather_faults(edits.iter().filter_map(|((_, name), new)| {
            Some(format::check_object(name, new.as_ref()?, self.format))
        }))?;
        let mut change = transaction(edits);
        if self.is_listing {
            mark_as_stored(&mut change);
        }
        self.draft.apply_if(&change, admit).map(drop)
    }

    /// Makes changes that are no values of etcd, and so are not bound as new ones are.
    fn force(&mut self, changes: &Changes) -> Result<(), ConfigError> {
        let mut change = transaction(changes.clone());
        mark_as_stored(&mut change);
        self.draft.apply_at_any_cost(&change).map(drop)
    }

    /// Orders values from the oldest. Those of one revision go by their keys.
    fn age(&self, id: &Id) -> (Revision, Id) {
        (self.revision_of(id), id.clone())
    }

    /// Lets in each held change that is valid alone. Returns whether there was one.
    fn admit_singly(&mut self) -> bool {
        let before = self.held.len();
        // Kinds sort with what is used before what uses it, so deletions go the other way.
        let (deletions, mut puts): (Vec<_>, Vec<_>) =
            mem::take(&mut self.held).into_iter().partition(|(_, new)| new.is_none());
        puts.sort_by_cached_key(|(id, _)| (id.0, self.revision_of(id)));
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
