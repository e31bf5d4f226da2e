//! One number that says which values of etcd a host's share consists of.
//!
//! It is the sum of a hash of each object's key and the revision that wrote it. So it changes with
//! each write and deletion that concerns the host and with no other, and following it costs the
//! change. Hosts and commands of different releases compare it, so it is part of the format.

use std::collections::HashMap;

use flowsnap_compile::Digest;
use flowsnap_engine::Config;

use super::sieve::Sieve;
use super::{Id, Revision};

fn term((kind, name): &Id, revision: Revision) -> u64 {
    Digest::new().text(kind.key()).text(name).number(revision.cast_unsigned()).finish()
}

/// The digest of the share that has these objects.
pub(super) fn of<'a>(ids: impl Iterator<Item = &'a Id>, sieve: &Sieve) -> u64 {
    ids.map(|id| term(id, sieve.revision_of(id))).fold(0, u64::wrapping_add)
}

/// The digest of a view, as that changes.
#[derive(Default)]
pub(super) struct Running {
    view: Config,
    terms: HashMap<Id, u64>,
    sum: u64,
}

impl Running {
    pub(super) fn get(&self) -> u64 {
        self.sum
    }

    /// Moves on to `view`. The keys that were `written` count even if their objects are the same.
    pub(super) fn follow(&mut self, view: &Config, written: Vec<Id>, sieve: &Sieve) {
        for id in self.view.diff(view).map(|change| (change.kind, change.name)).chain(written) {
            self.sum = self.sum.wrapping_sub(self.terms.remove(&id).unwrap_or(0));
            if view.contains(id.0, &id.1) {
                let term = term(&id, sieve.revision_of(&id));
                self.sum = self.sum.wrapping_add(term);
                self.terms.insert(id, term);
            }
        }
        self.view = view.clone();
    }
}
