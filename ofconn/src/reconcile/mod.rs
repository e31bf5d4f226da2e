//! The reconciler: one loop that brings the switch to the newest program.
//!
//! A round writes the database if it must, reports port numbers to the engine, waits for a program
//! that has seen them, and installs that on each bridge. Rounds never overlap. So nothing is
//! compared or encoded while a bundle or a transaction is in flight, and whatever arrives meanwhile
//! is carried by the one round after it.
//!
//! Invariants:
//! - No program is installed that has not seen our last report, for its numbers may be stale.
//! - No transaction lets an interface take a number that the bridge's flows give to another. Those
//!   flows are withdrawn first. If it is the datapath's number, its cache has caught up too.
//! - No port's flows go in before its conntrack zone is flushed.
//! - A version is settled only when every bridge has answered for it.
//!
//! A round costs what changed, plus a glance at each bridge. All of it runs on the connector's one
//! thread.

mod bridge;
mod cache;
mod caller_record;
mod capture;
mod changes;
mod channel;
mod database;
mod definitions;
mod edits;
mod feed;
mod hold;
mod limits;
mod marks;
mod mirrors;
mod miswiring;
mod pace;
mod placement;
mod preview;
mod problems;
mod reopening;
mod reporter;
mod restoring;
mod round;
mod router_zones;
mod staging;
mod startup;
mod update;
mod wiring;
mod zone_record;
mod zones;
mod zoning;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use flowsnap_engine::{DeviceId, Name, overload};
use tokio::sync::{Notify, oneshot, watch};

use self::bridge::Bridge;
use self::cache::Leftovers;
pub use self::capture::{CaptureError, CaptureRows, Watch};
use self::changes::Changes;
use self::database::Database;
pub(crate) use self::feed::Feed;
use self::limits::LimitKeeper;
use self::pace::Pacer;
pub(crate) use self::preview::preview;
pub(crate) use self::problems::Problem;
use self::problems::Problems;
use self::reporter::Reporter;
use self::wiring::Wiring;
use crate::answering::Answering;
use crate::counters::Tally;
use crate::ovsdb::{Access, Replica, Uuid};
use crate::usage::Carried;
use crate::waits::{Publisher, Waits};
use crate::{Error, LogWriter, Mode, Options, Status};

/// What the reconciler shares with its handle.
#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) tally: Tally,
    pub(crate) waits: Waits,
    pub(crate) log: LogWriter,
    pub(crate) carried: watch::Sender<Carried>,
    /// Rung when there is anything but a new program to look at.
    pub(crate) bell: Arc<Notify>,
    /// Unset while a configuration that has always been empty must leave the switch alone.
    pub(crate) may_remove: AtomicBool,
    /// Set once the switch has turned out to be older than 3.0.
    needs_old_monitor: AtomicBool,
}

impl Context {
    pub(crate) fn new(options: Options) -> Self {
        let may_remove = AtomicBool::new(options.allow_empty);
        Self {
            options,
            tally: Tally::default(),
            waits: Waits::default(),
            log: LogWriter::default(),
            carried: watch::Sender::default(),
            bell: Arc::default(),
            may_remove,
            needs_old_monitor: AtomicBool::default(),
        }
    }

    /// What a bridge's `protocols` must offer, if it is set.
    fn protocols(&self) -> &'static [&'static str] {
        match self.needs_old_monitor.load(Ordering::Relaxed) {
            true => &["OpenFlow10", "OpenFlow15"],
            false => &["OpenFlow15"],
        }
    }
}

/// How a start has ended, and where the status can be followed from then on.
pub(crate) type Started = Result<watch::Receiver<Status>, Error>;

pub(crate) struct Reconciler {
    context: Arc<Context>,
    feed: Feed,
    wiring: Wiring,
    reporter: Reporter,
    answering: Answering,
    limits: LimitKeeper,
    /// The networks' bridge whose record of zones has been taken in.
    zones_read_from: Option<Uuid>,
    record_pacer: Pacer,
    /// Why that record could not be written, until it is.
    unrecordable: Option<Error>,
    /// The devices whose [note](reopening) may be out of date.
    unnoted: BTreeSet<DeviceId>,
    /// Set while the switch has yet to say whether it is [restoring].
    may_be_restoring: bool,
    leftovers: Leftovers,
    bridges: BTreeMap<Name, Bridge>,
    /// Bridges that the switch has not come up with since we configured them.
    unproven: BTreeSet<Name>,
    problems: Problems,
    repair_pacer: Pacer,
    /// Set by a connection or a transaction, which visit every port anyway, and while it is so.
    may_be_miswired: bool,
    /// Why the last transaction failed, until the database has all that is wanted.
    unwritable: Option<Error>,
    status: Status,
    published: Publisher,
}

impl Reconciler {
    fn new(context: Arc<Context>, mut feed: Feed) -> (Self, watch::Receiver<Status>) {
        let outage = Error::unreachable(&context.options.target.database, "not connected yet");
        let status = Status::new(feed.newest(), outage);
        let (published, receiver) = Publisher::new(status.clone(), context.waits.clone());
        let reconciler = Self {
            wiring: Wiring::new(context.options.adopt.clone()),
            reporter: Reporter::default(),
            answering: Answering::new(feed.programs()),
            limits: LimitKeeper::default(),
            zones_read_from: None,
            record_pacer: Pacer::default(),
            unrecordable: None,
            unnoted: BTreeSet::new(),
            may_be_restoring: false,
            leftovers: Leftovers::None,
            bridges: BTreeMap::new(),
            unproven: BTreeSet::new(),
            problems: Problems::default(),
            repair_pacer: Pacer::default(),
            may_be_miswired: false,
            unwritable: None,
            context,
            feed,
            status,
            published,
        };
        (reconciler, receiver)
    }

    /// Runs until the engine ends, or until an error that the mode does not outlive.
    pub(crate) async fn run(
        context: Arc<Context>,
        fed: oneshot::Receiver<(Feed, oneshot::Sender<Started>)>,
    ) {
        let opened = async {
            zone_record::range(&context.options, &Replica::default())?;
            Database::open(&context, Access::Exclusive).await
        };
        let (database, Ok((feed, started))) = (opened.await, fed.await) else { return };
        let (mode, (mut this, status)) = (context.options.mode, Self::new(context, feed));
        let database = async { this.check(database?).await }.await;
        match &database {
            Err(error)
                if mode != Mode::Patient
                    || matches!(error, Error::Locked { .. } | Error::BadZones { .. }) =>
            {
                return drop(started.send(Err(error.clone())));
            }
            _ => drop(started.send(Ok(status))),
        }
        this.keep_serving(database).await;
    }

    async fn keep_serving(mut self, mut database: Result<Database, Error>) {
        let (mode, mut pacer) = (self.context.options.mode, Pacer::default());
        loop {
            let connected = database.is_ok();
            let Err(error) = async { self.serve(database?).await }.await;
            let is_final = mode == Mode::Once || error == Error::Stopped;
            self.context.tally.count(|it| it.disconnections += u64::from(connected && !is_final));
            self.report_outage(error, is_final);
            if is_final {
                return;
            }
            let now = Instant::now();
            pacer.attempted(now, now);
            tokio::time::sleep_until(pacer.blocked_until(now).unwrap_or(now).into()).await;
            database = Database::open(&self.context, Access::Exclusive).await;
        }
    }

    /// Makes the checks that the mode asks for at the start. Changes nothing.
    async fn check(&mut self, mut database: Database) -> Result<Database, Error> {
        let mode = self.context.options.mode;
        if mode == Mode::Patient || overload(self.feed.newest().snapshot()).is_some() {
            return Ok(database);
        }
        self.wiring.follow(self.feed.newest().snapshot(), &mut self.problems);
        self.observe(&mut database)?;
        let replica = &database.replica;
        startup::check_for_obstacles(&self.wiring, replica, &self.context).await?;
        if mode == Mode::Once && !self.may_act() {
            startup::check_nothing_is_removed(&mut self.wiring, replica)?;
        }
        // A bridge that should be running shows at once whether ovs-vswitchd is.
        let mut amendments = Changes::default();
        self.wiring.amend_bridges(replica, &self.context, &mut amendments);
        for (name, bridge) in &mut self.bridges {
            if amendments.is_empty() && placement::has_come_up(name, replica) {
                bridge.connect(name, &self.context).await?;
            }
        }
        Ok(database)
    }

    /// Reconciles for as long as the database is connected. Without it neither the lock nor any
    /// port's number is certain, so no flow is touched either.
    async fn serve(&mut self, mut database: Database) -> Result<Infallible, Error> {
        self.await_mend(&mut database).await?;
        self.wiring.forget_database();
        self.may_be_miswired = true;
        if matches!(self.leftovers, Leftovers::None) {
            self.leftovers = Leftovers::Unknown;
        }
        database.reconfigured().await?;
        loop {
            let retry_at = self.round(&mut database).await?;
            let retry = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now).into());
            tokio::select! {
                changed = self.feed.changed() => changed?,
                () = self.context.bell.notified() => {}
                () = retry, if retry_at.is_some() => {}
            }
        }
    }

    /// A stored configuration that is too costly to compile has no flows, and must not touch the
    /// switch. None becomes so later, since such a change is refused.
    async fn await_mend(&mut self, database: &mut Database) -> Result<(), Error> {
        while let Some(reason) = overload(self.feed.newest().snapshot()) {
            self.report_outage(Error::past_limit(reason.into()), false);
            tokio::select! {
                changed = self.feed.changed() => changed?,
                () = self.context.bell.notified() => database.catch_up()?,
            }
        }
        Ok(())
    }

    fn report_outage(&mut self, error: Error, is_final: bool) {
        if !is_final && self.status.outage.as_ref() != Some(&error) {
            tracing::warn!(%error);
        }
        self.bridges.values_mut().for_each(Bridge::disconnect);
        // What a one-off apply confirmed before it failed still stands.
        if !is_final {
            self.status.bridges.clear();
            self.status.program = self.feed.newest();
        }
        self.status.end = is_final.then(|| error.clone());
        self.status.outage = Some(error);
        self.publish();
    }

    fn publish(&mut self) {
        self.status.repairs = self.context.tally.last_repairs();
        self.published.publish(&self.status);
    }
}
