//! The state folder: the configuration and its version, in one redb file.
//!
//! Invariants:
//! - A batch is one redb transaction, so one `fsync`, and writes only the rows that it changed.
//! - The file is opened for writing only after a copy of it in memory has been checked and read.
//!   redb marks and repairs what it opens, and a damaged or newer file must stay as it is.
//! - The file appears whole, by a rename. So an empty one is damaged, and never taken for new.
//! - A write that fails gives back the room that it took, for others share the disk.
//! - One process has the folder at a time, by a lock on the folder itself.
//!
//! After the start, only the engine's writer thread touches the store.

mod error;
mod rows;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flowsnap_engine::{Config, Snapshot, Version};
use redb::backends::InMemoryBackend;
use redb::{CompactionMode, Database, ReadableDatabase, StorageBackend};

pub use self::error::Error;
use self::rows::{Header, Unreadable};

const FILE: &str = "state.redb";
/// Nothing is read after the start, so the cache need hold only the pages above the rows.
const CACHE_BYTES: usize = 4 << 20;

/// Whether the host has ever been told what the switch should have. Until it has, its empty
/// configuration means "nothing is known", and must remove nothing.
#[derive(Debug, Clone)]
pub struct Mandate(Arc<AtomicBool>);

impl Mandate {
    /// The next write stores this.
    pub fn give(&self) {
        self.0.store(true, Ordering::Release);
    }

    /// Whether the host has been told.
    pub fn is_given(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// What was last acknowledged.
#[derive(Debug)]
pub struct Stored {
    /// The configuration, which is `None` until there is a [`Mandate`].
    pub config: Option<Config>,
    /// Its version.
    pub version: Version,
}

impl Stored {
    /// Reads a folder without taking it, and makes nothing.
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let file = folder.join(FILE);
        let (header, config) = match fs::read(&file) {
            Ok(bytes) => read_copy(&bytes).map_err(|why| Error::unreadable(&file, why))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(Error::unusable(&file, error)),
        };
        let config = Some(config).filter(|config| header.mandate || !config.is_empty());
        Ok(Some(Self { config, version: header.version }))
    }
}

/// A state folder that this process has to itself.
#[derive(Debug)]
pub struct Store {
    file: PathBuf,
    /// `None` after a failed write, which redb survives only by being opened again.
    database: Option<Database>,
    mandate: Mandate,
    _lock: File,
}

impl Store {
    /// Takes the folder, which is made if it is missing, and reads what it holds.
    pub fn open(folder: &Path) -> Result<(Self, Stored), Error> {
        let (lock, file) = (lock(folder)?, folder.join(FILE));
        let unusable = |cause| Error::unusable(&file, cause);
        let stored = match Stored::read(folder)? {
            Some(stored) => stored,
            None => create(&file, &lock)
                .inspect_err(|_| _ = fs::remove_file(unfinished(&file)))
                .map_err(unusable)?,
        };
        let database = Some(open(&file).map_err(unusable)?);
        let mandate = Mandate(Arc::new(stored.config.is_some().into()));
        Ok((Self { file, database, mandate, _lock: lock }, stored))
    }

    /// The mandate, for other threads to give and to ask about.
    pub fn mandate(&self) -> Mandate {
        self.mandate.clone()
    }

    /// Makes `first` durable in a folder that has no configuration yet.
    pub fn write_first(&mut self, first: &Snapshot) -> Result<(), Error> {
        self.replace((&Config::new(), first.version()), first, false)
    }

    /// Makes `after` durable in place of `before`. If it `is_meant` even when empty, the write gives
    /// the mandate, unless it fails.
    pub fn write(
        &mut self,
        before: &Snapshot,
        after: &Snapshot,
        is_meant: bool,
    ) -> Result<(), Error> {
        self.replace((before.config(), before.version()), after, is_meant)
    }

    fn replace(
        &mut self,
        before: (&Config, Version),
        after: &Snapshot,
        is_meant: bool,
    ) -> Result<(), Error> {
        let mandate = is_meant || self.mandate.is_given() || !after.config().is_empty();
        let header = Header { version: after.version(), mandate };
        let written = self.database_at(before).and_then(|database| {
            rows::write(&database, header, before.0, after.config())?;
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
                self.database = self.database_at(before).ok().and_then(compacted);
                let error = Error::Write { file: self.file.clone(), cause: cause.to_string() };
                tracing::error!("{error}");
                Err(error)
            }
        }
    }

    /// Hands out the database, holding `wanted`. A write that failed may still have got through.
    fn database_at(
        &mut self,
        (wanted, version): (&Config, Version),
    ) -> Result<Database, redb::Error> {
        if let Some(database) = self.database.take() {
            return Ok(database);
        }
        let database = open(&self.file)?;
        let (found, config) = rows::read(&database.begin_read()?)
            .map_err(|why| redb::Error::Corrupted(why.to_string()))?;
        if found.version != version {
            let header = Header { version, mandate: self.mandate.is_given() };
            rows::write(&database, header, &config, wanted)?;
        }
        Ok(database)
    }
}

fn lock(folder: &Path) -> Result<File, Error> {
    let unusable = |cause| Error::Folder { folder: folder.to_owned(), cause };
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
    let handle = File::open(folder).map_err(unusable)?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
        Err(TryLockError::WouldBlock) => Err(Error::InUse { folder: folder.to_owned() }),
    }
}

fn open(file: &Path) -> Result<Database, redb::Error> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES).open(file)?)
}

/// Cuts off what a failed write has left in the file. If that fails too, the database is spoilt.
fn compacted(mut database: Database) -> Option<Database> {
    database.compact(CompactionMode::Balanced).ok().map(|_| database)
}

fn unfinished(file: &Path) -> PathBuf {
    file.with_extension("new")
}

fn create(file: &Path, folder: &File) -> Result<Stored, redb::Error> {
    let (unfinished, nothing) = (unfinished(file), Config::new());
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
    let header = Header { version: Version::FIRST, mandate: false };
    let database = Database::create(&unfinished)?;
    rows::write(&database, header, &nothing, &nothing)?;
    database.close()?;
    fs::rename(&unfinished, file)?;
    folder.sync_all()?;
    Ok(Stored { config: None, version: header.version })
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
