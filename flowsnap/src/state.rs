//! Keeping the configuration on disk, as the daemon does. It needs the Cargo feature `state`.
//!
//! [`Builder::state`] is all that most programs need. Open a [`Folder`] yourself to look at what is
//! stored before the start.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, mem};

pub use flowsnap_host::store::Error;
use flowsnap_host::store::{Mandate, Store, Stored};

use crate::builder::Start;
use crate::handle::Switch;
use crate::{Builder, Config, Flowsnap, Snapshot, Transaction};

/// A state folder, which nobody else can open while this or the flowsnap that it went to lives.
pub struct Folder {
    store: Store,
    stored: Stored,
    on_write: Box<dyn FnMut(Duration) + Send>,
}

impl Folder {
    /// Takes the folder, which is made if it is missing, and reads it on the calling thread.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let (store, stored) = Store::open(dir.as_ref())?;
        Ok(Self { store, stored, on_write: Box::new(drop) })
    }

    /// The stored configuration, or `None` if the folder has never been given one.
    pub fn config(&self) -> Option<&Config> {
        self.stored.config.as_ref()
    }

    /// Tells `observe` how long each batch took to write, or to fail. Changes wait while it runs.
    #[must_use]
    pub fn on_write(self, observe: impl FnMut(Duration) + Send + 'static) -> Self {
        Self { on_write: Box::new(observe), ..self }
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Folder").field("version", &self.stored.version).finish_non_exhaustive()
    }
}

impl Builder {
    /// Keeps the configuration and its version in the folder `dir`, which is made if it is missing.
    /// Each change is on disk before anyone sees it. It needs the Cargo feature `state`.
    ///
    /// If the folder holds a configuration, flowsnap starts from that one, and the builder's is not
    /// used. Otherwise the builder's is stored, unless it is empty: that means "nothing is known
    /// yet", and leaves the switch as it is until the first change.
    ///
    /// A [`persist`](Self::persist) step runs before the folder is written.
    pub fn state(mut self, dir: impl AsRef<Path>) -> Self {
        self.start.state = Some(Source::Path(dir.as_ref().to_owned()));
        self
    }

    /// [`state`](Self::state), in a folder that is open already.
    pub fn state_in(mut self, folder: Folder) -> Self {
        self.start.state = Some(Source::Open(Box::new(folder)));
        self
    }
}

impl Flowsnap {
    /// Whether it has a state folder that has ever been given a configuration. An empty one counts
    /// after [`allow_empty`](Self::allow_empty).
    pub fn has_stored_config(&self) -> bool {
        self.consent.as_ref().is_some_and(|consent| consent.mandate.is_given())
    }

    /// A transaction that removes every object. Once the state folder has stored it, and only then,
    /// it also does what [`allow_empty`](Self::allow_empty) does.
    pub fn emptying(&self) -> Transaction {
        let consent = self.consent.clone();
        Transaction::compute(move |_| {
            consent.iter().for_each(|consent| consent.is_staged.store(true, Relaxed));
            Ok(Transaction::replace(Config::new()))
        })
    }
}

/// Whether an empty configuration is meant, and may remove what flowsnap has made.
pub(crate) struct Consent {
    pub(crate) mandate: Mandate,
    /// Set while the writer's batch has an [`emptying`](Flowsnap::emptying).
    is_staged: AtomicBool,
    tell_switch: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl fmt::Debug for Consent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consent").field("mandate", &self.mandate).finish_non_exhaustive()
    }
}

pub(crate) enum Source {
    Path(PathBuf),
    Open(Box<Folder>),
}

/// The folder of a flowsnap that is starting.
pub(crate) struct Opened {
    /// Shared with the writer, which has it to itself after the start.
    store: Arc<Mutex<Store>>,
    consent: Arc<Consent>,
    is_new: bool,
}

impl Start {
    /// Goes on from what the folder holds, and has each batch written to it.
    pub(crate) fn open_state(&mut self) -> Result<Option<Opened>, Error> {
        let Folder { store, stored, mut on_write } = match self.state.take() {
            None => return Ok(None),
            Some(Source::Path(dir)) => Folder::open(dir)?,
            Some(Source::Open(folder)) => *folder,
        };
        let (mandate, is_new) = (store.mandate(), stored.config.is_none());
        self.resume(stored);
        if self.allow_empty {
            mandate.give();
        }
        let store = Arc::new(Mutex::new(store));
        let consent =
            Arc::new(Consent { mandate, is_staged: false.into(), tell_switch: OnceLock::new() });
        let (shared, mut earlier_steps) =
            ((store.clone(), consent.clone()), mem::take(&mut self.persist));
        self.persist.push(Box::new(move |before, after| {
            let (store, consent) = &shared;
            // Taken first, so that it goes with its batch whichever step fails.
            let is_meant = consent.is_staged.swap(false, Relaxed);
            earlier_steps.iter_mut().try_for_each(|step| step(before, after))?;
            let (start, mut store) =
                (Instant::now(), store.lock().unwrap_or_else(PoisonError::into_inner));
            let written = store.write(before, after, is_meant);
            on_write(start.elapsed());
            written?;
            // Before the snapshot is published, or the switch would confirm it and remove nothing.
            if after.config().is_empty() && consent.mandate.is_given() {
                consent.tell_switch.get().into_iter().for_each(|tell| tell());
            }
            Ok(())
        }));
        Ok(Some(Opened { store, consent, is_new }))
    }

    /// Goes on from what the folder holds, without taking or making it.
    pub(crate) fn read_state(&mut self) -> Result<(), Error> {
        let stored = match self.state.take() {
            None => None,
            Some(Source::Path(dir)) => Stored::read(&dir)?,
            Some(Source::Open(folder)) => Some(folder.stored),
        };
        stored.into_iter().for_each(|stored| self.resume(stored));
        Ok(())
    }

    fn resume(&mut self, Stored { config, version }: Stored) {
        self.version = self.version.max(version);
        if let Some(config) = config {
            (self.config, self.allow_empty, self.is_stored) = (config, true, true);
        }
    }
}

impl Opened {
    /// Gives a new folder its first configuration. That waits until the switch has accepted it, since
    /// a stored one would override the builder's when that has been mended.
    pub(crate) fn finish(self, first: &Snapshot, switch: &Switch) -> Result<Arc<Consent>, Error> {
        if let Switch::Ovs(connector) = switch {
            self.consent.tell_switch.get_or_init(|| Box::new(connector.allow_empty_later()));
        }
        if self.is_new && (self.consent.mandate.is_given() || !first.config().is_empty()) {
            self.store.lock().unwrap_or_else(PoisonError::into_inner).write_first(first)?;
        }
        Ok(self.consent)
    }
}
