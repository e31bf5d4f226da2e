//! Who gets an address, or any other unique value, that several objects want.
//!
//! A value loses to each older one in etcd that wants the same, whether or not that is acted on, and
//! a last good version loses to each value that is. Both can be told from etcd's contents, so a host
//! that has seen the values come agrees with one that reads them all at once.

use flowsnap_engine::fleet::{later_claims, referrers, rivals};
use flowsnap_engine::{Kind, Object};

use super::remains::Remains;
use super::{Changes, Sieve};
use crate::fleet::Id;

impl Sieve {
    fn is_current(&self, id: &Id) -> bool {
        !self.held.contains_key(id) && !self.malformed.contains_key(id)
    }

    /// The objects in the draft that stand in the way of each held value, if there are any.
    fn contests(&self) -> Vec<(Id, Vec<Id>)> {
        let contests = self.held.iter().filter_map(|(id, object)| {
            let rivals = rivals(&self.draft, id, object.as_ref()?);
            (!rivals.is_empty()).then(|| (id.clone(), rivals))
        });
        contests.collect()
    }

    /// Holds the values in the draft that an older held one has a claim against.
    pub(super) fn evict_younger(&mut self) {
        let younger = self.contests().into_iter().flat_map(|(id, rivals)| {
            let rivals = rivals.into_iter().filter(|it| it.0 == id.0 && self.is_current(it));
            Vec::from_iter(rivals.filter(|rival| self.age(rival) > self.age(&id)))
        });
        for rival in Vec::from_iter(younger) {
            self.evict(vec![rival], None);
        }
    }

    /// Takes out of the held values those that lose to an older held one.
    pub(super) fn set_aside_losers(&mut self) -> Changes {
        let values = self.held.iter().filter_map(|(id, object)| Some((id, object.as_ref()?)));
        let mut values = Vec::from_iter(values);
        values.sort_by_cached_key(|(id, _)| self.age(id));
        let mut losers = Changes::new();
        for (id, refusal) in later_claims(&self.snapshot(), &values) {
            losers.extend(self.held.remove_entry(&id));
            self.faults.insert(id, refusal);
        }
        losers
    }

    /// Lets in each held value that only last good versions keep out. Returns whether there was one.
    pub(super) fn displace_last_good(&mut self) -> bool {
        let mut has_displaced = false;
        for (id, rivals) in self.contests() {
            if rivals.iter().all(|rival| rival.0 == id.0 && self.faults.contains_key(rival)) {
                has_displaced |= self.evict(rivals, Some(id));
            }
        }
        has_displaced
    }

    /// Takes `losers` and all that needs them out of the draft, and puts the held `winner` in.
    fn evict(&mut self, mut losers: Vec<Id>, winner: Option<Id>) -> bool {
        let (before, mut changes) = (self.snapshot(), Changes::new());
        while let Some(id) = losers.pop() {
            // Nothing can stand in for these, and what they hold matters only on this host.
            match before.config().get(id.0, &id.1) {
                Some(Object::Bridge(_)) => return false,
                Some(Object::Port(it)) if it.bridge().is_some() && before.is_local(&it) => {
                    return false;
                }
                _ => {}
            }
            if changes.insert(id.clone(), None).is_none() {
                losers.extend(referrers(&self.draft, &id));
            }
        }
        changes
            .extend(winner.iter().filter_map(|id| Some((id.clone(), self.held.get(id)?.clone()))));
        if self.judge(&changes).is_err() {
            return false;
        }
        for (id @ (kind, name), new) in &changes {
            let old = before.config().get(*kind, name);
            if new.is_some() {
                self.held.remove(id);
                self.faults.remove(id);
            } else if self.is_current(id) && !self.faults.contains_key(id) {
                self.held.extend(old.map(|old| (id.clone(), Some(old))));
            } else if let Some(port) = old.filter(|_| *kind == Kind::Port) {
                self.remember(name, Remains::of(name, &port));
            }
        }
        true
    }
}
