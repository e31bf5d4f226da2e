//! A picture of etcd: keys go in, and what a host should have comes out.

use std::collections::HashSet;
use std::mem;

use flowsnap_engine::fleet::{hosts_of, references};
use flowsnap_engine::{Config, ConfigError, ConfigErrorKind, Hosts, Kind, Name, overload};

use super::etcd::{Entry, Etcd};
use super::keyspace::Keyspace;
use super::layout::Layout;
use super::share::Share;
use super::sieve::{Sieve, Stamp};
use super::view::View;
use super::{Id, Problem, digest, format};

/// So many ports are looked up in etcd's history, and so many versions of each.
const MOST_RECALLED: (usize, usize) = (100, 8);

pub(super) struct Replica {
    layout: Layout,
    /// `None` for a reader that is no host.
    host: Option<Name>,
    keyspace: Keyspace,
    sieve: Sieve,
    view: View,
    digest: digest::Running,
    /// The keys that the digest has yet to hear of.
    written: Vec<Id>,
    /// Set until a host that has no copy first acts. Its switch may have guests that it knows nothing of.
    is_blind: bool,
}

impl Replica {
    pub(super) fn new(
        layout: &Layout,
        host: Option<&Name>,
        stored: &Config,
    ) -> Result<Self, ConfigError> {
        let sieve = Sieve::new(stored, host)?;
        Ok(Self {
            layout: layout.clone(),
            host: host.cloned(),
            keyspace: Keyspace::new(layout.clone()),
            view: View::of(&sieve.snapshot()),
            sieve,
            digest: digest::Running::default(),
            written: Vec::new(),
            is_blind: host.is_some() && stored.is_empty(),
        })
    }

    /// Has it take no value after which the host would need more than `max_flows`.
    pub(super) fn within(self, max_flows: usize) -> Self {
        Self { sieve: self.sieve.within(max_flows), ..self }
    }

    /// Forgets all but the last good objects, ahead of a complete listing.
    pub(super) fn start_over(&mut self) {
        self.keyspace = Keyspace::new(self.layout.clone());
        self.sieve.start_over();
    }

    pub(super) fn take(&mut self, entry: Entry) {
        let stamp = Stamp { revision: entry.revision, is_first: entry.is_first };
        self.keyspace.take(entry);
        for (id, value) in self.keyspace.updates() {
            let is_staged =
                self.keyspace.is_staged_in_effect() && self.keyspace.staged.contains_key(&id);
            if self.view.config().contains(id.0, &id.1) {
                self.written.push(id.clone());
            }
            self.sieve.offer((id, value), if is_staged { Stamp::STAGED } else { stamp });
        }
    }

    /// Looks up what illegible ports were before, as far as etcd has kept its history.
    pub(super) async fn recall(&mut self, etcd: &Etcd) {
        for id in self.sieve.illegible_ports().into_iter().take(MOST_RECALLED.0) {
            let (key, mut revision) = (self.layout.object(&id), self.sieve.revision_of(&id));
            for _ in 0..MOST_RECALLED.1 {
                let Ok(Some(earlier)) = etcd.get(&key, Some(revision - 1)).await else { break };
                if self.sieve.recall(&id.1, &earlier.value.unwrap_or_default()) {
                    break;
                }
                revision = earlier.revision;
            }
        }
    }

    /// Whether it needs a complete listing before it can go on.
    pub(super) fn is_lost(&self) -> bool {
        self.keyspace.is_lost
    }

    /// Acts on all that was taken, and gives what the host should have, or why it must keep what it has.
    pub(super) fn settle(&mut self) -> Result<&Config, String> {
        let marker = self.keyspace.marker.as_ref();
        let marker = marker.map_err(|fault| format!("{}: {fault}", self.layout.marker()))?;
        // This is what keeps an emptied prefix, or a misspelt one, from emptying a switch.
        if let Some(host) = &self.host
            && !self.sieve.lists_host(host)
            && !marker.retired.contains(host.as_str())
        {
            let key = self.layout.object(&(Kind::Host, host.clone()));
            return Err(format!("etcd has no {key}, so the switch is left as it is"));
        }
        let before = self.sieve.snapshot();
        self.sieve.format = marker.format;
        self.sieve.settle();
        self.view.follow(&before, &self.sieve.snapshot());
        self.digest.follow(self.view.config(), mem::take(&mut self.written), &self.sieve);
        // The stored copy was past the limit, or what stands in for bad values has taken it there.
        if let Some(reason) = overload(&self.sieve.snapshot()) {
            return Err(reason.to_owned());
        }
        let is_costly = |fault: &&ConfigError| fault.kind() == ConfigErrorKind::TooManyFlows;
        if self.is_blind
            && let Some(fault) = self.sieve.faults().values().find(is_costly)
        {
            return Err(format!("this host has no copy, so the switch is left as it is: {fault}"));
        }
        if self.is_blind
            && let Some(id) = self.sieve.uncontained_fault(self.view.config())
        {
            return Err(format!(
                "{} is bad, and this host has no copy that says what it was, so the switch is left \
                 as it is: mend or delete that key",
                self.layout.object(id).escape_debug()
            ));
        }
        self.is_blind = false;
        Ok(self.view.config())
    }

    /// Whether the fleet's format lets a host be silent about what does not concern it.
    pub(super) fn is_quiet(&self) -> bool {
        self.sieve.format >= format::QUIET
    }

    /// The digest of the host's own share.
    pub(super) fn digest(&self) -> u64 {
        self.digest.get()
    }

    /// The digest that `host` should have, for a reader that is no host.
    pub(super) fn digest_of(&self, host: &str) -> u64 {
        let share = Share::of(&self.sieve.snapshot(), Some(&host.into()));
        digest::of(share.objects.keys(), &self.sieve)
    }

    /// The keys that are not acted on.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let problem = |key, error, is_foreign| Problem { key, error, in_effect: false, is_foreign };
        let own = self.own_faults();
        let faults = self.sieve.faults().iter().map(|(id, fault)| {
            let error = match self.sieve.is_sealed(id) {
                true => format!("{fault}; until then the port stays plugged and denies all"),
                false => fault.to_string(),
            };
            problem(self.layout.object(id), error, !own.contains(id))
        });
        let strays = self.keyspace.strays.iter();
        let strays = strays
            .map(|key| problem(key.clone(), "it is not KIND/NAME, for any kind".to_owned(), true));
        let unfinished = self.keyspace.is_staged_in_effect().then(|| {
            let harm = "an apply is in effect but has not finished, and hides edits to its objects";
            problem(self.layout.marker(), format!("{harm}; if this lasts, apply again"), true)
        });
        faults.chain(strays).chain(unfinished).collect()
    }

    /// The faults without which the host's share might be another.
    fn own_faults(&self) -> HashSet<Id> {
        let (faults, needs) = (self.sieve.faults(), self.view.needs());
        let is_own = |id @ (kind, name): &Id| {
            self.view.config().contains(*kind, name)
                || hosts_of(*kind) == Hosts::All
                || (*kind, Some(name)) == (Kind::Host, self.host.as_ref())
                || self.sieve.held(id).is_some_and(|object| needs.draw(object))
                || self.sieve.remains(id).is_some_and(|port| {
                    port.is_on(self.host.as_ref()) || needs.has_peer_among(&port.memberships())
                })
        };
        let mut found = Vec::from_iter(faults.keys().filter(|id| is_own(id)).cloned());
        let mut own = HashSet::new();
        while let Some(id) = found.pop() {
            if faults.contains_key(&id) && own.insert(id.clone()) {
                found.extend(self.sieve.held(&id).into_iter().flat_map(references));
            }
        }
        own
    }
}
