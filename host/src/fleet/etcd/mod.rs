//! Talking to etcd: the few calls that a fleet needs, each with a time limit. No other module knows
//! etcd's client.
//!
//! A connection is to one member, and never retries. Whoever gets an error connects again, which
//! tries the members in turn, and so knows that it may have missed something. Only a call whose token
//! has expired is made again, after a new login: etcd refuses it before doing any of it.

mod cluster;
mod options;
mod watch;

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, iter};

use bytes::Bytes;
use etcdrs::client::{Delete, Put, TransactionCheck, TransactionCheckOp, TransactionOp};
use etcdrs::{AsRange, Client, ClusterId, LeaseId, Prefix, Record};
use futures_util::{StreamExt, TryStreamExt};

pub use self::cluster::{Cluster, full_url};
pub use self::options::Options;
use super::Revision;

const CALL_LIMIT: Duration = Duration::from_secs(10);
const LISTING_LIMIT: Duration = Duration::from_secs(120);
/// etcd walks all the remaining keys for each page, so pages are large.
const PAGE: usize = 25_000;
/// How long after its holder's death a lease ends.
const LEASE: Duration = Duration::from_secs(10);
const FULL: &str = "it is full, and takes no writes until you run `etcdctl compact REVISION`, \
                    `etcdctl defrag --cluster` and `etcdctl alarm disarm`";

/// Why a call failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// Whether etcd is past its quota, and so takes only reads and deletions.
    pub fn is_full(&self) -> bool {
        self.0.contains("database space exceeded")
    }
}

pub(super) type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use etcd at {}", self.0)?;
        if self.is_full() { write!(f, "; {FULL}") } else { Ok(()) }
    }
}

/// What keeps keys in etcd for as long as their writer lives.
pub(super) type Lease = LeaseId;

/// Tells one etcd from another that has taken its place.
pub(super) type Identity = ClusterId;

/// A key as a listing found it, or as a watch saw it change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) key: String,
    /// `None` if it was deleted.
    pub(super) value: Option<Bytes>,
    /// When that happened.
    pub(super) revision: Revision,
    /// Whether this is the value that the key was made with.
    pub(super) is_first: bool,
}

impl From<Record> for Entry {
    fn from(record: Record) -> Self {
        let (metadata, key, value) = record.into_parts();
        let (key, revision) =
            (String::from_utf8_lossy(&key).into(), metadata.modified_revision.get());
        let is_first = metadata.create_revision == metadata.modified_revision;
        Self { key, value: Some(value), revision, is_first }
    }
}

/// One write of a transaction.
pub(super) enum Write {
    /// With `None`, deletes the key.
    Set(String, Option<Bytes>),
    /// Deletes these two keys, and all between.
    DeleteSpan(String, String),
    DeletePrefix(String),
}

impl From<Write> for TransactionOp {
    fn from(write: Write) -> Self {
        match write {
            Write::Set(key, Some(value)) => Put::new(key).value(value).into(),
            Write::Set(key, None) => Delete::new(key).into(),
            Write::DeleteSpan(first, last) => Delete::with_range(first..=last).into(),
            Write::DeletePrefix(prefix) => Delete::with_prefix(prefix).into(),
        }
    }
}

/// A connection to a member that has answered.
pub struct Etcd {
    client: Client,
    url: String,
    pub(super) cluster: Option<Identity>,
    /// The revision at which it first answered.
    pub(super) connected_at: Revision,
}

impl Etcd {
    pub(super) fn fault(&self, cause: impl fmt::Display) -> Error {
        Error(format!("{}: {cause}", self.url))
    }

    /// The deepest source has the words that help: "connection refused", not "transport error".
    fn failure(&self, error: &(dyn StdError + 'static)) -> Error {
        let deepest =
            iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        match deepest.downcast_ref::<tonic::Status>() {
            Some(status) => self.fault(status.message()),
            None => self.fault(deepest),
        }
    }

    async fn within<T, E: StdError + 'static>(
        &self,
        limit: Duration,
        call: impl IntoFuture<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        match tokio::time::timeout(limit, call).await {
            Ok(answer) => answer.map_err(|error| self.failure(&error)),
            Err(_) => Err(self.fault(format_args!("no answer after {} s", limit.as_secs()))),
        }
    }

    /// Reads a key as it is, or as it was `at` a revision. It fails on a member with no quorum.
    pub(super) async fn get(&self, key: &str, at: Option<Revision>) -> Result<Option<Entry>> {
        let get = self.client.get(key);
        let get =
            at.and_then(etcdrs::Revision::new).into_iter().fold(get, |get, at| get.at_revision(at));
        Ok(self.within(CALL_LIMIT, get).await?.into_record().map(Entry::from))
    }

    /// Hands over the keys of a range, in order, and returns the one revision at which all were read.
    pub(super) async fn list(
        &self,
        range: impl AsRange,
        mut take: impl FnMut(Entry),
    ) -> Result<Revision> {
        let listing = async {
            let pages = self.client.list(range).limit(PAGE).await?;
            let (revision, mut records) = (pages.revision().get(), pages.into_stream());
            while let Some(record) = records.try_next().await? {
                take(record.into());
            }
            Ok::<_, etcdrs::GetError>(revision)
        };
        self.within(LISTING_LIMIT, listing).await
    }

    /// Lists the keys that start with `folder`.
    pub(super) async fn list_folder(
        &self,
        folder: String,
        take: impl FnMut(Entry),
    ) -> Result<Revision> {
        self.list(Prefix(folder), take).await
    }

    pub(super) async fn grant(&self) -> Result<Lease> {
        Ok(self.within(CALL_LIMIT, self.client.grant_lease().ttl(LEASE)).await?.lease_id)
    }

    /// Fails if etcd is full, which no read shows. It needs no permission and changes no key.
    pub async fn check_room(&self) -> Result<()> {
        match self.grant().await {
            Ok(lease) => self.revoke(lease).await,
            Err(error) if error.is_full() => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// Keeps a lease alive, until that fails.
    pub(super) async fn renew(&self, lease: Lease) -> Error {
        let mut keeper = self.client.lease_keeper();
        loop {
            tokio::time::sleep(LEASE / 4).await;
            keeper.keep_alive(lease);
            match self.within(LEASE / 2, async { keeper.next().await.transpose() }).await {
                Ok(Some(answer)) if answer.ttl.is_some() => {}
                Ok(_) => return self.fault("the lease has run out"),
                Err(error) => return error,
            }
        }
    }

    /// Ends a lease and deletes its keys, if that is quickly done. Otherwise it runs out by itself.
    pub(super) async fn revoke(&self, lease: Lease) {
        _ = self.within(Duration::from_secs(1), self.client.revoke_lease(lease)).await;
    }

    pub(super) async fn put(&self, key: &str, value: String, lease: Lease) -> Result<()> {
        self.within(CALL_LIMIT, self.client.put(key).value(value).lease(lease)).await.map(drop)
    }

    /// Makes `key` under `lease`, unless it exists.
    pub(super) async fn try_lock(&self, key: &str, lease: Lease) -> Result<bool> {
        let free = self.client.transaction().when([TransactionCheck::not_present(key)]);
        let taking = free.and_then_do(Put::new(key).value("").lease(lease)).commit();
        Ok(self.within(CALL_LIMIT, taking).await?.succeeded())
    }

    /// Makes `writes` in one revision, provided that `lock` is still held under `lease`.
    pub(super) async fn commit(
        &self,
        lock: &str,
        lease: Lease,
        writes: Vec<Write>,
    ) -> Result<Revision> {
        let held = TransactionCheck::lease(lock, TransactionCheckOp::Equal, Some(lease));
        let guarded = self.client.transaction().when([held]);
        let writing = guarded.and_then(writes.into_iter().map(Into::into)).commit();
        match self.within(CALL_LIMIT, writing).await? {
            answer if answer.succeeded() => Ok(answer.revision().get()),
            _ => Err(self.fault(format_args!("this apply has lost its lock, {lock}"))),
        }
    }
}
