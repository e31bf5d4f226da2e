//! Sweeps: translating the outdated flows again, and removing the idle ones.

use std::iter::Sum;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;

use crate::cache::{Entry, Refreshed};
use crate::megaflow::{Maker, Megaflow};
use crate::switch::Shared;

/// How long a flow stays without a packet, as in the switch.
pub(crate) const MAX_IDLE: Duration = Duration::from_secs(10);
/// No more flows than these are worth sharing with another thread.
const FEW_FLOWS: usize = 256;
/// Flows that are translated on one program and put back under one hold of the cache's lock.
const BATCH: usize = 32;

/// What a sweep did with the cached flows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revalidation {
    /// Already known to be right, and so not translated.
    pub current: usize,
    /// Translated again, with the same result.
    pub confirmed: usize,
    /// Translated again, and replaced.
    pub changed: usize,
    /// Removed, since no packet had used them for ten seconds.
    pub idle: usize,
}

impl Sum for Revalidation {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            current: a.current + b.current,
            confirmed: a.confirmed + b.confirmed,
            changed: a.changed + b.changed,
            idle: a.idle + b.idle,
        })
    }
}

pub(crate) fn sweep(shared: &Shared) -> Revalidation {
    let (cache, now) = (&shared.cache, shared.clock.now());
    shared.conntrack.expire(now);
    let idle = now.checked_sub(MAX_IDLE).map_or(0, |since| cache.remove_idle(since.as_secs()));
    let outdated = cache.take_outdated();
    let current = cache.flow_count().saturating_sub(outdated.len());
    let batch = |maker: &mut Maker, flows| refresh(shared, maker, flows, now);
    let done = match (outdated.len() > FEW_FLOWS).then(|| shared.revalidators()).flatten() {
        Some(pool) => {
            pool.install(|| outdated.par_chunks(BATCH).map_init(Maker::default, batch).sum())
        }
        None if outdated.is_empty() => Revalidation::default(),
        None => {
            let mut maker = Maker::default();
            outdated.chunks(BATCH).map(|flows| batch(&mut maker, flows)).sum()
        }
    };
    Revalidation { current, idle, ..done }
}

fn refresh(
    shared: &Shared,
    maker: &mut Maker,
    flows: &[Arc<Entry<Megaflow>>],
    now: Duration,
) -> Revalidation {
    flows.iter().for_each(|entry| entry.flow.origin.preload());
    let Refreshed { confirmed, changed } = shared.cache.refresh(flows, |program, flow| {
        maker.make(flow.origin.question(), &program.datapath, (&shared.macs, now), Some(flow))
    });
    Revalidation { confirmed, changed, ..Revalidation::default() }
}
