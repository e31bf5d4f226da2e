//! Counts of the connector's work.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Repair;

const REPAIRS_KEPT: usize = 64;

/// What a connector has done since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Flows added, replaced or deleted, in bundles that the switch committed.
    pub flow_mods: u64,
    /// Bundles that the switch committed.
    pub bundles: u64,
    /// Transactions that changed bridges, ports or mirrors. Each makes the switch reconfigure.
    pub ovsdb_transactions: u64,
    /// Comparisons of a bridge's table with an earlier one, or with a dump.
    pub diffs: u64,
    /// Bundles encoded, whatever became of them.
    pub encodes: u64,
    /// Flow tables read back from the switch.
    pub dumps: u64,
    /// Connection tracking zones flushed.
    pub zone_flushes: u64,
    /// Transactions that only noted whose the zones are, which the switch does not act on.
    pub zone_records: u64,
    /// Bundles and transactions that put back what someone else had changed, or the switch had lost.
    pub repairs: u64,
    /// Connections that ended without being asked to.
    pub disconnections: u64,
    /// Times that a wait looked at the status. Only news of its version or its port makes it look again.
    pub wait_checks: u64,
}

/// The counters, shared between the connector's thread and their readers.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    counters: Counters,
    last_repairs: Arc<[Repair]>,
}

impl Tally {
    pub(crate) fn count(&self, update: impl FnOnce(&mut Counters)) {
        update(&mut self.lock().counters);
    }

    /// Counts and logs a repair, and keeps it for the status.
    pub(crate) fn repaired(&self, what: String) {
        tracing::warn!("repaired {what}");
        let mut record = self.lock();
        record.counters.repairs += 1;
        let repair = Repair { number: record.counters.repairs, what: what.into() };
        let forgotten = record.last_repairs.len().saturating_sub(REPAIRS_KEPT - 1);
        record.last_repairs =
            record.last_repairs.iter().skip(forgotten).cloned().chain([repair]).collect();
    }

    pub(crate) fn read(&self) -> Counters {
        self.lock().counters
    }

    pub(crate) fn last_repairs(&self) -> Arc<[Repair]> {
        self.lock().last_repairs.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
