//! The state folder: the configuration and its version, in one redb file.
//!
//! Invariants:
//! - A batch is one redb transaction, so one `fsync`, and writes only the rows that it changed.
//! - The file is opened for writing only after a copy of it in memory has been checked and read.
//!   redb marks and repairs what it opens, and a damaged or newer file must stay as it is.
//! - The file appears whole, by a rename. So an empty one is damaged, and never taken for new.
//! - One daemon has the folder at a time, by a lock on the folder itself.
//!
//! After the start, only the engine's writer thread touches the store.

mod rows;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flowsnap::{Config, Snapshot, Version};
use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase, StorageBackend};

use self::rows::{FORMAT, Header, Unreadable};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};

const FILE: &str = "state.redb";
/// Nothing is read after the start, so the cache need hold only the pages above the rows.
const CACHE_BYTES: usize = 4 << 20;

/// Whether the daemon has ever been told what the switch should have. Until it has, its empty
/// configuration means "nothing is known", and must remove nothing.
#[derive(Debug, Clone)]
pub(super) struct Mandate(Arc<AtomicBool>);

impl Mandate {
    /// The next write stores this.
    pub(super) fn give(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub(super) fn is_given(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// What the last daemon acknowledged.
pub(super) struct Stored {
    pub(super) config: Config,
    pub(super) version: Version,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", file.display())]
pub(super) struct WriteError {
    file: PathBuf,
    cause: redb::Error,
}

pub(super) struct Store {
    file: PathBuf,
    /// `None` after a failed write, which redb survives only by being opened again.
    database: Option<Database>,
    mandate: Mandate,
    _lock: File,
}

impl Store {
    /// Takes the folder, which is made if it is missing, and reads what it holds.
    pub(super) fn open(folder: &Path) -> Result<(Self, Stored)> {
        let (lock, file) = (lock(folder)?, folder.join(FILE));
        let unusable = |cause: redb::Error| {
            Failure::failed(format!("cannot use the state file {}: {cause}", file.display()))
        };
        let (header, config) = match fs::read(&file) {
            Ok(bytes) => read_copy(&bytes).map_err(|why| refuse(&file, why))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (create(&file, &lock).map_err(unusable)?, Config::new())
            }
            Err(error) => return Err(unusable(error.into())),
        };
        let database = Some(open(&file).map_err(unusable)?);
        let mandate = Mandate(Arc::new(header.mandate.into()));
        Ok((
            Self { file, database, mandate, _lock: lock },
            Stored { config, version: header.version },
        ))
    }

    pub(super) fn mandate(&self) -> Mandate {
        self.mandate.clone()
    }

    /// Makes `after` durable in place of `before`.
    pub(super) fn write(&mut self, before: &Snapshot, after: &Snapshot) -> Result<(), WriteError> {
        let mandate = self.mandate.is_given() || !after.config().is_empty();
        let header = Header { version: after.version(), mandate };
        let written = self.database_at(before).and_then(|database| {
            rows::write(&database, header, before.config(), after.config())?;
            Ok(database)
        });
        match written {
            Ok(database) => {
                self.database = Some(database);
                self.mandate.0.fetch_or(mandate, Ordering::AcqRel);
                Ok(())
            }
            Err(cause) => {
                // At once, so that a restart does not bring back what is about to be refused.
                self.database = self.database_at(before).ok();
                Err(WriteError { file: self.file.clone(), cause })
            }
        }
    }

    /// Hands out the database, holding `snapshot`. A write that failed may still have got through.
    fn database_at(&mut self, snapshot: &Snapshot) -> Result<Database, redb::Error> {
        if let Some(database) = self.database.take() {
            return Ok(database);
        }
        let database = open(&self.file)?;
        let (found, config) = rows::read(&database.begin_read()?)
            .map_err(|why| redb::Error::Corrupted(why.to_string()))?;
        if found.version != snapshot.version() {
            let header = Header { version: snapshot.version(), mandate: self.mandate.is_given() };
            rows::write(&database, header, &config, snapshot.config())?;
        }
        Ok(database)
    }
}

fn lock(folder: &Path) -> Result<File> {
    let shown = folder.display();
    let unusable = |error| Failure::failed(format!("cannot use the state folder {shown}: {error}"));
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
    let handle = File::open(folder).map_err(unusable)?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
        Err(TryLockError::WouldBlock) => {
            let cause = format!("another flowsnap daemon uses the state folder {shown}");
            Err(Failure::failed(Diagnostic::from(cause).help("stop it, or give another --state")))
        }
    }
}

fn open(file: &Path) -> Result<Database, redb::Error> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES).open(file)?)
}

fn create(file: &Path, folder: &File) -> Result<Header, redb::Error> {
    let (unfinished, nothing) = (file.with_extension("new"), Config::new());
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    let header = Header { version: Version::FIRST, mandate: false };
    let database = Database::create(&unfinished)?;
    rows::write(&database, header, &nothing, &nothing)?;
    database.close()?;
    fs::rename(&unfinished, file)?;
    folder.sync_all()?;
    Ok(header)
}

fn read_copy(bytes: &[u8]) -> Result<(Header, Config), Unreadable> {
    if bytes.is_empty() {
        return Err(Unreadable::Damaged("it is empty".to_owned()));
    }
    let copy = InMemoryBackend::new();
    let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, bytes));
    copied.map_err(|error| Unreadable::Damaged(error.to_string()))?;
    let database =
        Database::builder().set_check_integrity_on_open(true).create_with_backend(copy)?;
    rows::read(&database.begin_read()?)
}

fn refuse(file: &Path, why: Unreadable) -> Failure {
    let help = match why {
        Unreadable::Newer(_) => format!("this flowsnap reads formats up to {FORMAT}: upgrade it"),
        Unreadable::Damaged(_) => {
            "restore it from a backup, or move it away and apply the configuration again".to_owned()
        }
    };
    let refusal = Diagnostic::from(format!("the state file {} {why}", file.display()));
    Failure::failed(refusal.note("the file and the switch are as they were").help(help))
}
