//! A connection to the switch's database, with the replica that it keeps up to date.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::Context;
use super::placement::has_come_up;
use crate::control::Control;
use crate::link::Link;
use crate::ovsdb::{
    Access, Column, Event, Failure, OvsdbSession, Record, Replica, Table, Touched, Transaction,
};
use crate::release::Release;
use crate::session::Fault;
use crate::{Endpoint, Error, Options};

/// How long ovsdb-server has for its first answer, unless the options set a limit.
const GREETING_LIMIT: Duration = Duration::from_secs(5);
/// The server may not have noticed yet that the lock's last holder has gone.
const LOCK_GRACE: Duration = Duration::from_millis(500);
/// The same for ovs-vswitchd to act on a transaction, if nothing shows that it runs at all.
const ABSENT_SWITCH_LIMIT: Duration = Duration::from_secs(4);
/// How much longer it has for each interface, since it reconfigures them all.
const LIMIT_PER_INTERFACE: Duration = Duration::from_millis(50);

pub(super) struct Database {
    link: Link<OvsdbSession>,
    endpoint: Endpoint,
    options: Options,
    loaded: bool,
    locked: bool,
    has_had_bridges: bool,
    outcome: Option<Result<(), Failure>>,
    pub(super) replica: Replica,
    /// What has changed since the reconciler last took this.
    pub(super) touched: Touched,
}

impl Database {
    /// Connects and reads every row, all of which count as touched.
    pub(super) async fn open(context: &Context, access: Access) -> Result<Self, Error> {
        let endpoint = context.options.target.database.clone();
        let session = OvsdbSession::new(access, context.options.patience(), Instant::now());
        let link = Link::dial(&endpoint, session, context.bell.clone()).await;
        let mut database = Self {
            link: link.map_err(|fault| Error::unreachable(&endpoint, fault))?,
            endpoint,
            options: context.options.clone(),
            loaded: false,
            locked: false,
            has_had_bridges: false,
            outcome: None,
            replica: Replica::default(),
            touched: Touched::default(),
        };
        let limit = context.options.silence_limit.unwrap_or(GREETING_LIMIT);
        let greeted = timeout(limit, database.until(|it| it.loaded || it.locked)).await;
        greeted.map_err(|_| database.error(Fault::Silent(limit)))??;
        database.until(|it| it.loaded).await?;
        if access == Access::Exclusive {
            let locked = timeout(LOCK_GRACE, database.until(|it| it.locked)).await;
            locked.map_err(|_| Error::Locked { endpoint: database.endpoint.to_string() })??;
        }
        database.note_bridges();
        match database.replica.root().map(|root| root.row.text(Column::OvsVersion)) {
            // Only the switch's start script writes this, so each bridge is asked too.
            Some(version) => Release::supported(version).map(|_| database),
            None => Err(database.error("its database is empty: run `ovs-vsctl --no-wait init`")),
        }
    }

    pub(super) fn error(&self, reason: impl ToString) -> Error {
        Error::unreachable(&self.endpoint, reason)
    }

    fn note_bridges(&mut self) {
        let came_up = |bridge: Record<'_>| has_come_up(bridge.name(), &self.replica);
        self.has_had_bridges |= self.replica.all(Table::Bridge).any(came_up);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Locked => self.locked = true,
            Event::Contents(rows) | Event::Updated(rows) => {
                self.loaded = true;
                self.replica.apply(rows, &mut self.touched);
            }
            Event::Transacted(outcome) => self.outcome = Some(outcome),
        }
    }

    async fn until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), Error> {
        while !done(self) {
            let event = self.link.next().await.map_err(|fault| self.error(fault))?;
            self.handle(event);
        }
        Ok(())
    }

    /// Whether ovs-vswitchd, if it started now, would wait for someone to restore its flows.
    pub(super) fn says_to_await_flows(&self) -> bool {
        let root = self.replica.root();
        let setting =
            root.and_then(|root| root.row.value(Column::OtherConfig, "flow-restore-wait"));
        setting.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Takes in the updates that have arrived.
    pub(super) fn catch_up(&mut self) -> Result<(), Error> {
        while let Some(event) = self.link.try_next().map_err(|fault| self.error(fault))? {
            self.handle(event);
        }
        Ok(())
    }

    /// Once this succeeds, the replica shows the transaction.
    pub(super) async fn transact(
        &mut self,
        transaction: Transaction,
    ) -> Result<Option<Failure>, Error> {
        self.note_bridges();
        self.link.send(transaction);
        self.until(|it| it.outcome.is_some()).await?;
        Ok(self.outcome.take().and_then(Result::err))
    }

    /// Waits until ovs-vswitchd has acted on the database as the replica shows it now.
    pub(super) async fn reconfigured(&mut self) -> Result<(), Error> {
        let sequence = |it: &Self, column| it.replica.root().and_then(|root| root.integer(column));
        let wanted = sequence(self, Column::NextCfg).unwrap_or(0);
        let options = &self.options;
        let may_be_slow = self.has_had_bridges
            || options.silence_limit.is_some()
            || Control::open(&options.target).await.is_some();
        let base = if may_be_slow { options.patience() } else { ABSENT_SWITCH_LIMIT };
        let limit = base + LIMIT_PER_INTERFACE * self.replica.count(Table::Interface) as u32;
        let acted = self.until(|it| sequence(it, Column::CurCfg).unwrap_or(0) >= wanted);
        timeout(limit, acted).await.map_err(|_| {
            self.error(format!(
                "ovs-vswitchd has ignored the database for {limit:.0?}; is it running?"
            ))
        })?
    }
}
