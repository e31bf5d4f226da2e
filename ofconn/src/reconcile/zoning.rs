//! A round's steps for conntrack zones: read the record, allot, flush, and write the record.

use std::sync::Arc;
use std::time::Instant;

use flowsnap_compile::Program;
use flowsnap_engine::Name;

use super::cache::Leftovers;
use super::database::Database;
use super::zones::{Shortage, Unrecorded};
use super::{Reconciler, zone_record};
use crate::ovsdb::Table;
use crate::{Error, Mode};

impl Reconciler {
    /// Reports the devices' numbers and zones.
    pub(super) async fn report(&mut self, database: &Database) -> Result<(), Error> {
        self.inherit_zones(database).await?;
        let unreported = self.reporter.take_unreported(&mut self.wiring);
        self.unnoted.extend(unreported.iter().cloned());
        let findings =
            unreported.into_iter().map(|id| (id.clone(), self.wiring.find(&id, &database.replica)));
        let findings = findings.collect();
        let mut report = self.reporter.report(self.wiring.snapshot(), findings, &mut self.problems);
        self.answering.report(&self.feed.newest(), &mut report);
        self.feed.send(report);
        Ok(())
    }

    /// Has the switch flush and record new zones now, while their flows are being compiled.
    pub(super) async fn prepare_zones_ahead(
        &mut self,
        database: &mut Database,
    ) -> Result<(), Error> {
        if let Some(name) = self.wiring.networks_bridge().map(|(name, _)| name.clone())
            && !self.wiring.is_yet_to_open(&name, &database.replica)
        {
            self.prepare_zones(&name, database).await?;
        }
        Ok(())
    }

    /// Learns which zones the ports have already, when the networks' bridge is new to this run.
    async fn inherit_zones(&mut self, database: &Database) -> Result<(), Error> {
        let Some((name, uuid)) = self.wiring.networks_bridge() else { return Ok(()) };
        if self.zones_read_from == Some(uuid) {
            return Ok(());
        }
        self.reporter.zones.suspend();
        if let Some(bridge) = self.bridges.get_mut(name)
            && let Some(record) = database.replica.named(Table::Bridge, name)
            && bridge.resolve_doubt(name, &self.context).await
        {
            let (found, options) =
                (Some((record, bridge.surveyed_guests())), &self.context.options);
            zone_record::read(&mut self.reporter.zones, found, options, &database.replica)?;
            self.reporter.callers.read(Some(record));
            self.answering.inherit(bridge.surveyed_neighbours(&self.feed.newest()));
            self.answering.inherit_moves(bridge.surveyed_milestones(&self.feed.newest()));
            self.zones_read_from = Some(uuid);
        }
        Ok(())
    }

    /// Does what must come before the flows of bridge `name`. Returns whether they may go in now.
    pub(super) async fn prepare_zones(
        &mut self,
        name: &Name,
        database: &mut Database,
    ) -> Result<bool, Error> {
        let Some((_, uuid)) = self.wiring.networks_bridge().filter(|(it, _)| *it == name) else {
            return Ok(true);
        };
        // Until then the program lacks the ports that the bridge has.
        if self.zones_read_from != Some(uuid) {
            return Ok(false);
        }
        let unflushed = self.reporter.zones.unflushed();
        if let Some(bridge) = self.bridges.get_mut(name).filter(|_| !unflushed.is_empty()) {
            if !bridge.flush(name, unflushed, &self.context).await {
                return Ok(false);
            }
            self.reporter.zones.flushed();
            self.record_zones(database).await?;
        }
        Ok(true)
    }

    /// Brings the record up to date. A later run flushes no recorded zone, so only flushed ones may
    /// be in it. If the database cannot be written, flows go on and this is tried again.
    pub(super) async fn record_zones(&mut self, database: &mut Database) -> Result<(), Error> {
        let (zones, start) = (&self.reporter.zones, Instant::now());
        let bridge = self.wiring.networks_bridge().map(|(_, uuid)| uuid);
        let is_known = self.wiring.snapshot().networks_bridge().is_none()
            || bridge.is_some() && bridge == self.zones_read_from;
        let may_write = is_known && self.may_act() && self.retry_record_at().is_none();
        if zones.unrecorded == Unrecorded::Nothing || !may_write || !zones.unflushed().is_empty() {
            return Ok(());
        }
        let transaction =
            zone_record::write(zones, bridge, &self.context.options, &database.replica);
        if transaction.len() > 0 {
            if let Some(failure) = database.transact(transaction).await? {
                let error = database.error(format!("a transaction failed: {}", failure.reason));
                if self.context.options.mode == Mode::Once {
                    return Err(error);
                }
                self.record_pacer.attempted(start, Instant::now());
                self.unrecordable = Some(error);
                return Ok(());
            }
            self.context.tally.count(|counters| counters.zone_records += 1);
        }
        (self.reporter.zones.unrecorded, self.unrecordable) = (Unrecorded::Nothing, None);
        Ok(())
    }

    pub(super) fn retry_record_at(&self) -> Option<Instant> {
        self.record_pacer.blocked_until(Instant::now())
    }

    /// If a port waits for a zone that another has given up, frees that. Returns whether one waits,
    /// and so needs another round.
    pub(super) async fn relieve_zone_shortage(&mut self, program: &Arc<Program>) -> bool {
        let waits = self.reporter.shortage == Some(Shortage::Retiring);
        if waits && self.networks_bridge_has(program) {
            self.leftovers = Leftovers::Since(Instant::now());
            self.outlast_leftovers().await;
            self.reporter.zones.free_retired();
            self.context.bell.notify_one();
        }
        waits
    }

    pub(super) fn networks_bridge_has(&self, program: &Arc<Program>) -> bool {
        let bridge = program.snapshot().networks_bridge().and_then(|name| self.bridges.get(name));
        bridge.is_some_and(|bridge| bridge.has(program))
    }
}
