//! The meters' state. Each band is a bucket that packets fill and time drains.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowsnap_compile::{Program, definitions};
use flowsnap_flow::{Band, Definition, Meter, Need};
use flowsnap_xlate::{BridgeId, DatapathParts};

/// Levels count millionths of a packet or a kilobit, so that a microsecond drains a whole number.
const PARTS: u128 = 1_000_000;

/// Each port's meters end in its number, so handlers of different ports seldom share a lock.
const SHARDS: usize = 32;

type Shard = HashMap<(BridgeId, u32), Buckets>;

#[derive(Default)]
pub(crate) struct Meters([Mutex<Shard>; SHARDS]);

#[derive(Default)]
struct Buckets {
    levels: Vec<u128>,
    drained: Duration,
}

impl Meters {
    /// Whether a frame of `bytes` passes. A meter that `program` does not define passes all.
    pub(crate) fn admit(
        &self,
        program: &Program,
        meter: (BridgeId, u32),
        bytes: usize,
        now: Duration,
    ) -> bool {
        defined(program, meter).is_none_or(|defined| {
            self.shard(meter).entry(meter).or_default().admit(defined, bytes, now)
        })
    }

    pub(crate) fn forget(&self, meter: (BridgeId, u32)) {
        self.shard(meter).remove(&meter);
    }

    fn shard(&self, (_, id): (BridgeId, u32)) -> MutexGuard<'_, Shard> {
        self.0[id as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn defined(program: &Program, (bridge, id): (BridgeId, u32)) -> Option<&Meter> {
    let table = program.tables().get(program.datapath().bridge(bridge)?.name())?;
    match &definitions(table).get(&Need::Meter(id))?.0 {
        Definition::Meter(meter) => Some(meter),
        Definition::Group(_) => None,
    }
}

impl Buckets {
    fn admit(&mut self, meter: &Meter, bytes: usize, now: Duration) -> bool {
        let cost = if meter.counts_packets { PARTS } else { bytes as u128 * 8 * PARTS / 1000 };
        let micros = now.as_micros().saturating_sub(self.drained.as_micros());
        self.drained = self.drained.max(now);
        self.levels.resize(meter.bands.len(), 0);
        let mut passes = true;
        for (level, &Band { rate, burst, .. }) in self.levels.iter_mut().zip(&meter.bands) {
            *level = level.saturating_sub(micros * u128::from(rate));
            if *level + cost <= u128::from(burst.unwrap_or(rate)) * PARTS {
                *level += cost;
            } else {
                passes = false;
            }
        }
        passes
    }
}
