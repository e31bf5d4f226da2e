//! Keeping the configuration on disk, as the daemon does. It needs the Cargo feature `state`.
//!
//! [`Builder::state`] is all that most programs need. Open a [`Folder`] yourself to look at what is
//! stored before the start.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use flowsnap_host::store::Error;
use flowsnap_host::store::{Mandate, Store, Stored};

use crate::builder::Start;
use crate::{Builder, Config, Flowsnap, Snapshot};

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
        self.mandate.as_ref().is_some_and(Mandate::is_given)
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
    mandate: Mandate,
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
        let writers = Arc::clone(&store);
        self.persist.push(Box::new(move |before, after| {
            let start = Instant::now();
            let written =
                writers.lock().unwrap_or_else(PoisonError::into_inner).write(before, after);
            on_write(start.elapsed());
            Ok(written?)
        }));
        Ok(Some(Opened { store, mandate, is_new }))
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
            (self.config, self.allow_empty) = (config, true);
        }
    }
}

impl Opened {
    /// Gives a new folder its first configuration. That waits until the switch has accepted it, since
    /// a stored one would override the builder's when that has been mended.
    pub(crate) fn finish(self, first: &Snapshot) -> Result<Mandate, Error> {
        if self.is_new && (self.mandate.is_given() || !first.config().is_empty()) {
            self.store.lock().unwrap_or_else(PoisonError::into_inner).write_first(first)?;
        }
        Ok(self.mandate)
    }
}
