//! A host's picture of etcd, without any I/O: keys go in, and what the host should have comes out.

use flowsnap_engine::{Config, ConfigError, Kind, Name};

use crate::fleet::Problem;
use crate::fleet::etcd::Entry;
use crate::fleet::keyspace::Keyspace;
use crate::fleet::layout::Layout;
use crate::fleet::sieve::Sieve;
use crate::fleet::view::View;

pub(super) struct Replica {
    layout: Layout,
    host: Name,
    keyspace: Keyspace,
    sieve: Sieve,
    view: View,
    /// Whether etcd has a key for this host, good or bad.
    is_listed: bool,
}

impl Replica {
    pub(super) fn new(layout: &Layout, host: &Name, stored: &Config) -> Result<Self, ConfigError> {
        let sieve = Sieve::new(stored, host)?;
        let (keyspace, view) = (Keyspace::new(layout.clone()), View::of(&sieve.snapshot()));
        Ok(Self {
            layout: layout.clone(),
            host: host.clone(),
            keyspace,
            sieve,
            view,
            is_listed: false,
        })
    }

    /// Forgets all but the last good objects, ahead of a complete listing.
    pub(super) fn start_over(&mut self) {
        (self.keyspace, self.is_listed) = (Keyspace::new(self.layout.clone()), false);
        self.sieve.start_over();
    }

    pub(super) fn take(&mut self, entry: Entry) {
        let revision = entry.revision;
        self.keyspace.take(entry);
        for update @ ((kind, name), value) in &self.keyspace.updates() {
            if (*kind, name) == (Kind::Host, &self.host) {
                self.is_listed = value.is_some();
            }
            self.sieve.offer(update.clone(), revision);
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
        if !self.is_listed && !marker.retired.contains(self.host.as_str()) {
            let key = self.layout.object(&(Kind::Host, self.host.clone()));
            return Err(format!("etcd has no {key}, so the switch is left as it is"));
        }
        let before = self.sieve.snapshot();
        self.sieve.format = marker.format;
        self.sieve.settle();
        self.view.follow(&before, &self.sieve.snapshot());
        Ok(self.view.config())
    }

    /// The keys that are not acted on.
    pub(super) fn problems(&self) -> impl Iterator<Item = Problem> {
        let faults = self.sieve.faults().iter();
        let faults = faults.map(|(id, fault)| (self.layout.object(id), fault.to_string()));
        let strays = self.keyspace.strays.iter();
        let strays =
            strays.map(|key| (key.clone(), "it is not KIND/NAME, for any kind".to_owned()));
        let unfinished = self.keyspace.is_staged_in_effect().then(|| {
            let harm = "an apply is in effect but has not finished, and hides edits to its objects";
            (self.layout.marker(), format!("{harm}; if this lasts, apply again"))
        });
        faults.chain(strays).chain(unfinished).map(|(key, error)| Problem {
            key,
            error,
            in_effect: false,
        })
    }
}
