//! One round of reconciling.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Kind, Name, Snapshot, Version};

use super::bridge::Bridge;
use super::cache::Leftovers;
use super::changes::{Changes, Numbers};
use super::database::Database;
use super::miswiring;
use super::placement::has_come_up;
use super::problems::Subject;
use super::startup::check_host;
use super::{Reconciler, zone_record};
use crate::ovsdb::{Column, Failure, Replica, Table};
use crate::{Endpoint, Error, Mode, Verb};

/// Each transaction makes the switch reconfigure every port, which takes far longer than waiting
/// for a burst to end: for this long a pause, but no longer than the limit in all.
const BURST_PAUSE: Duration = Duration::from_millis(2);
const BURST_LIMIT: Duration = Duration::from_millis(50);

/// How far the database has got.
enum Wired {
    Fully,
    /// A repair, or another try, has to wait until then.
    Paced(Instant),
    /// A bridge has yet to withdraw flows.
    Blocked,
}

impl Reconciler {
    /// Returns when to come back even if nothing happens.
    pub(super) async fn round(
        &mut self,
        database: &mut Database,
    ) -> Result<Option<Instant>, Error> {
        self.follow_burst().await?;
        let wired = self.wire(database).await?;
        self.report(database).await?;
        self.prepare_zones_ahead(database).await?;
        let program = self.feed.informed().await?;
        self.record_callers(database).await?;
        let mut answered = true;
        for name in Vec::from_iter(self.bridges.keys().cloned()) {
            answered &= self.install(&name, &program, database).await?;
        }
        self.record_zones(database).await?;
        self.note_devices(database).await?;
        self.note_limits(&program, database).await?;
        self.ask_if_restoring().await;
        if self.relieve_zone_shortage(&program).await {
            // If the bridge refuses its flows, that has raised a problem, which fails the wait.
            answered &= !self.networks_bridge_has(&program);
        }
        let settled = match wired {
            Wired::Fully => answered,
            Wired::Paced(_) => false,
            // The bridge that refuses its flows has raised a problem, which fails the wait.
            Wired::Blocked => answered && self.bridges.values().any(|bridge| !bridge.has(&program)),
        };
        // The program may have run ahead with devices that have not been looked at.
        let (wanted, newer) = (self.wiring.snapshot(), program.snapshot());
        let is_covered = self.may_act() && needs_same_rows(wanted, newer);
        let version = if is_covered { newer.version() } else { wanted.version() };
        if version != newer.version() {
            self.context.bell.notify_one();
        }
        self.update_status(program, settled.then_some(version));
        let repair = if let Wired::Paced(time) = wired { Some(time) } else { None };
        let retries = self.bridges.values().filter_map(Bridge::retry_at);
        Ok(retries.chain(self.limits.retry_at()).chain(repair).chain(self.retry_record_at()).min())
    }

    async fn follow_burst(&mut self) -> Result<(), Error> {
        let start = Instant::now();
        while self.wiring.follow(self.feed.newest().snapshot(), &mut self.problems)
            && start.elapsed() < BURST_LIMIT
            && let Ok(changed) = tokio::time::timeout(BURST_PAUSE, self.feed.changed()).await
        {
            changed?;
        }
        Ok(())
    }

    /// Whether the switch may be changed: an empty configuration may only be late.
    pub(super) fn may_act(&self) -> bool {
        let wants_something = !self.wiring.snapshot().config().is_empty();
        self.context.may_remove.fetch_or(wants_something, Ordering::AcqRel) || wants_something
    }

    /// Takes in all that the switch has said.
    pub(super) fn observe(&mut self, database: &mut Database) -> Result<(), Error> {
        database.catch_up()?;
        let touched = mem::take(&mut database.touched);
        zone_record::doubt(&mut self.reporter.zones, &touched.notes);
        if touched.vacated {
            self.leftovers = Leftovers::Since(Instant::now());
        }
        self.wiring.observe(&database.replica, touched, &mut self.problems);
        let mut managed = self.wiring.managed_bridges(&database.replica);
        managed.retain(|_| self.may_act());
        for (name, _) in self.bridges.extract_if(.., |name, _| !managed.contains(name)) {
            self.unproven.remove(&name);
            self.problems.set(Subject::Flows(name), None);
        }
        for name in managed {
            self.bridges.entry(name).or_default().listen(&self.context);
        }
        self.suspect_restoring(database);
        Ok(())
    }

    /// Writes to the database until it has all that is wanted.
    async fn wire(&mut self, database: &mut Database) -> Result<Wired, Error> {
        loop {
            self.observe(database)?;
            // A patient connector makes no checks at its start, and its ports may come later.
            check_host(self.wiring.snapshot(), &database.replica, &self.context)?;
            let (mut changes, only_amends) = self.next_changes(&database.replica);
            if changes.is_empty() {
                self.wiring.written(!self.may_act());
                self.unwritable = None;
                self.may_be_miswired = self.may_be_miswired
                    && miswiring::report(&self.wiring, &database.replica, &mut self.problems);
                return Ok(Wired::Fully);
            }
            let (start, is_repair) = (Instant::now(), !self.wiring.is_urgent(only_amends));
            if let Some(time) = self.repair_pacer.blocked_until(start).filter(|_| is_repair) {
                return Ok(Wired::Paced(time));
            }
            if !self.withdraw(database, &changes).await? {
                return Ok(Wired::Blocked);
            }
            if changes.has_arrivals() {
                self.clear_way_for_arrivals(&changes).await;
            }
            let failure = self.write(database, &mut changes).await?;
            match failure.as_ref().map(|it| (changes.subject_of(it.operation), &it.reason)) {
                None => {
                    self.wiring.written(only_amends || changes.is_partial());
                    self.may_be_miswired = true;
                    if is_repair {
                        self.context.tally.repaired(format!("the database: {}", changes.summary()));
                    }
                }
                Some((Some(culprit), reason)) => self.wiring.refuse(culprit, reason),
                // A lost race, or a full disk. It is tried again like a repair, and flows go on.
                Some((None, reason)) => {
                    let error = database.error(format!("a transaction failed: {reason}"));
                    if self.context.options.mode == Mode::Once {
                        return Err(error);
                    }
                    self.unwritable = Some(error);
                    self.wiring.postpone();
                }
            }
            if is_repair {
                self.repair_pacer.attempted(start, Instant::now());
            }
        }
    }

    /// The next transaction, and whether it only amends the settings of bridges.
    fn next_changes(&mut self, replica: &Replica) -> (Changes, bool) {
        // A bridge that stops being secure joins all its ports at once, so those that leave go first.
        if self.bridges.keys().any(|name| self.wiring.is_yet_to_open(name, replica)) {
            let mut departures = Changes::without_arrivals();
            self.wiring.rewire(replica, &mut departures);
            if !departures.vacated.is_empty() {
                return (departures, false);
            }
        }
        let mut changes = Changes::default();
        self.wiring.amend_bridges(replica, &self.context, &mut changes);
        match changes.is_empty() {
            true if self.may_act() => (self.rewire(replica), false),
            is_empty => (changes, !is_empty),
        }
    }

    /// The next transaction for ports. Interfaces leave and come in the same one only if withdrawing
    /// our flows is enough to get those that leave out of the cache. A mirror or a learning bridge
    /// sends to an interface for as long as it is there.
    fn rewire(&mut self, replica: &Replica) -> Changes {
        let mut changes = Changes::default();
        self.wiring.rewire(replica, &mut changes);
        let has_only_our_flows = |name: &Name| {
            self.wiring.networks_bridge().is_some_and(|(networks, _)| networks == name)
                && (replica.named(Table::Bridge, name))
                    .is_some_and(|bridge| bridge.members(Column::Mirrors).next().is_none())
        };
        if changes.has_arrivals() && !changes.vacated.iter().all(has_only_our_flows) {
            changes = Changes::without_arrivals();
            self.wiring.rewire(replica, &mut changes);
        }
        changes
    }

    /// Waits until no cached flow names an interface that has left, or that `changes` take away.
    async fn clear_way_for_arrivals(&mut self, changes: &Changes) {
        if !changes.vacated.is_empty() {
            self.leftovers = Leftovers::Since(Instant::now());
        }
        self.outlast_leftovers().await;
    }

    pub(super) async fn outlast_leftovers(&mut self) {
        self.ask_if_restoring().await;
        // A switch that waits for its flows does not revalidate, and would never answer.
        let channel =
            self.bridges.values().find_map(Bridge::channel).filter(|_| !self.status.is_restoring);
        self.leftovers.outlast(channel, &self.context.options).await;
    }

    /// Installs the flows without the ports that `changes` take away, where a number could
    /// otherwise change hands under them. Returns whether `changes` are now safe to write.
    async fn withdraw(
        &mut self,
        database: &mut Database,
        changes: &Changes,
    ) -> Result<bool, Error> {
        let affected = changes.numbers.iter().filter(|(name, _)| self.bridges.contains_key(*name));
        let affected = Vec::from_iter(affected);
        if affected.is_empty() {
            return Ok(true);
        }
        self.report(database).await?;
        let program = self.feed.informed().await?;
        // When guests only leave, no second bundle follows, so the flows may as well go first. On
        // another bridge the new flows might send to a port that is leaving.
        let only_removes = !changes.numbers.values().any(Numbers::are_taken);
        for (name, numbers) in affected {
            let Some(bridge) = self.bridges.get_mut(name) else { continue };
            let must = numbers.released
                || changes.has_arrivals() && changes.vacated.contains(name)
                || numbers.are_taken() && {
                    let departed = bridge.departed(name, &program, &self.context).await;
                    departed.is_none_or(|departed| numbers.could_be_reused(&departed))
                };
            if must || only_removes && program.snapshot().networks_bridge() == Some(name) {
                self.install(name, &program, database).await?;
            }
            if must && !self.bridges[name].has(&program) && !self.failed_to_come_up(name, database)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns once the switch has acted on the transaction, or with why it failed.
    async fn write(
        &mut self,
        database: &mut Database,
        changes: &mut Changes,
    ) -> Result<Option<Failure>, Error> {
        let transaction = changes.take_transaction(&database.replica);
        if let Some(failure) = database.transact(transaction).await? {
            return Ok(Some(failure));
        }
        self.context.tally.count(|counters| counters.ovsdb_transactions += 1);
        for interface in &changes.replugged {
            tracing::warn!(%interface, "plugged again: it keeps its QoS, and its counters start from zero");
        }
        for change in
            changes.bridges.iter().filter(|it| matches!(it.verb, Verb::Add | Verb::Change))
        {
            let name = Name::from(&change.name);
            if let Some(bridge) = self.bridges.get_mut(&name) {
                bridge.disconnect();
                bridge.outage = None;
            }
            self.unproven.insert(name);
        }
        self.await_reconfiguration(database).await?;
        if changes.deserve_second_try(&database.replica) {
            database.transact(Changes::default().take_transaction(&database.replica)).await?;
            self.context.tally.count(|counters| counters.ovsdb_transactions += 1);
            self.await_reconfiguration(database).await?;
        }
        Ok(None)
    }

    /// If ovs-vswitchd dies meanwhile, the wait goes on until it is back, but the status says so.
    async fn await_reconfiguration(&mut self, database: &mut Database) -> Result<(), Error> {
        let mut reconfigured = std::pin::pin!(database.reconfigured());
        loop {
            tokio::select! {
                biased;
                outcome = &mut reconfigured => return outcome,
                () = self.context.bell.notified() => {}
            }
            self.bridges.values_mut().for_each(|bridge| bridge.listen(&self.context));
            match self.bridges.values().find_map(|bridge| bridge.outage.clone()) {
                Some(outage) if self.context.options.mode == Mode::Once => return Err(outage),
                Some(_) => self.update_status(self.status.program.clone(), None),
                None => {}
            }
        }
    }

    /// Whether the switch has taken the bridge's row and made no bridge of it.
    fn failed_to_come_up(&self, name: &Name, database: &Database) -> bool {
        let endpoint = self.context.options.target.openflow(name);
        (self.unproven.contains(name) || !has_come_up(name, &database.replica))
            && matches!(endpoint, Ok(Endpoint::Unix(path)) if !path.exists())
    }

    /// Returns whether the bridge has taken all of `program` that it will.
    async fn install(
        &mut self,
        name: &Name,
        program: &Arc<Program>,
        database: &mut Database,
    ) -> Result<bool, Error> {
        // Whether a bridge that has just left the configuration loses its flows is for the next round.
        let just_left = self.wiring.snapshot().bridges().contains_key(name)
            && !program.tables().contains_key(name);
        let is_prepared = !just_left
            && !self.wiring.is_yet_to_open(name, &database.replica)
            && self.prepare_zones(name, database).await?;
        let Some(bridge) = self.bridges.get_mut(name).filter(|_| !just_left) else {
            return Ok(true);
        };
        if is_prepared {
            if program.directory().has_questions()
                && bridge.resolve_doubt(name, &self.context).await
            {
                self.answering.prepare(name, program, &self.context).await?;
            }
            if program.snapshot().networks_bridge() == Some(name) {
                self.install_with_limits(name, program, database).await?;
            } else {
                bridge.install(name, program, &self.context).await;
            }
        }

        let Some(bridge) = self.bridges.get_mut(name) else { return Ok(true) };
        let subject = Subject::Flows(name.clone());
        let answered = bridge.has_answered(name, program);
        if answered {
            self.unproven.remove(name);
        }
        let renewed = bridge.rejection.as_mut().is_some_and(|it| mem::take(&mut it.renewed));
        let bridge = &self.bridges[name];
        let (problem, answered) = match &bridge.outage {
            Some(outage @ Error::NoEndpoint { .. }) => (Some(outage.clone()), true),
            Some(outage) if self.failed_to_come_up(name, database) => {
                let reason = format!("it did not come up; is its `datapath` available? ({outage})");
                (Some(Error::Refused { what: subject.to_string(), reason }), true)
            }
            Some(outage) if self.context.options.mode == Mode::Once => return Err(outage.clone()),
            _ => (bridge.rejection.as_ref().map(|rejection| rejection.error.clone()), answered),
        };
        if let (Some(error), Mode::Once) = (&problem, self.context.options.mode) {
            return Err(error.clone());
        }
        // While a whole table is refused, no later version gets through to it either.
        if renewed || bridge.rejection.is_some() && !bridge.has(program) && answered {
            self.problems.renew(&subject);
        }
        let held = bridge.rejection.as_ref().filter(|_| bridge.outage.is_none());
        let objects =
            held.map_or_else(|| vec![(Kind::Bridge, name.clone())], |it| it.objects.clone());
        self.problems.set_about(subject, problem.map(|problem| (problem, objects)));
        Ok(answered)
    }

    fn update_status(&mut self, program: Arc<Program>, settled: Option<Version>) {
        let status = &mut self.status;
        status.program = program;
        let outage = self.bridges.values().find_map(|bridge| bridge.outage.as_ref());
        status.outage = outage.or(self.unwritable.as_ref()).or(self.unrecordable.as_ref()).cloned();
        let confirmations = self.bridges.iter().map(|(name, it)| (name.clone(), it.confirmation()));
        status.bridges = confirmations.collect();
        let channels = self.bridges.iter().filter_map(|(name, it)| Some((name, it.channel()?)));
        let stopping = channels.filter(|(_, channel)| !channel.stopped.is_empty());
        status.stopped = stopping.map(|(name, it)| (name.clone(), it.stopped.clone())).collect();
        if let Some(version) = settled {
            status.problems = self.problems.settle(status.settled, version);
            status.settled = Some(version);
            if status.verdict_on(version) == Some(Ok(())) {
                status.installed = Some(version);
            }
        }
        self.publish();
    }
}

fn needs_same_rows(a: &Snapshot, b: &Snapshot) -> bool {
    a.devices().diff(b.devices()).next().is_none()
        && a.bridges().diff(b.bridges()).next().is_none()
        && a.mirrors().diff(b.mirrors()).next().is_none()
}
