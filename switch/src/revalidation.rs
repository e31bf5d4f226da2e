//! Brings the cache up to the installed program.

use std::iter::Sum;
use std::time::Duration;

use rayon::prelude::*;

use crate::macs::Recording;
use crate::megaflow::{Cached, Megaflow, SHARDS};
use crate::protocol::{Entry, Installed};
use crate::switch::{Loaded, Shared};
use flowsnap_xlate::Translator;

/// How long a flow stays without a packet, as in the switch.
pub(crate) const MAX_IDLE: Duration = Duration::from_secs(10);
/// No more flows than these are worth sharing with another thread.
const FEW_FLOWS: usize = 256;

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
    let installed = shared.installed.load();
    let sweep = Sweep { shared, installed: &installed, now: shared.clock.now() };
    shared.conntrack.expire(sweep.now);
    shared.cache.begin_sweep(installed.generation);
    let pool = (shared.cached_flows() > FEW_FLOWS).then(|| shared.revalidators()).flatten();
    let Some(pool) = pool else {
        let mut translator = Translator::new();
        let shards = (0..SHARDS).map(|shard| shared.cache.entries(shard));
        return shards.map(|flows| sweep.batch(&mut translator, &flows)).sum();
    };
    // Each thread lists the shards that it takes, since listing waits for the same memory.
    let shard = |translator: &mut Translator, shard| {
        let flows = shared.cache.entries(shard);
        if flows.len() <= FEW_FLOWS {
            return sweep.batch(translator, &flows);
        }
        flows.par_chunks(FEW_FLOWS).map_init(Translator::new, |own, it| sweep.batch(own, it)).sum()
    };
    // Small pieces let the threads finish together.
    let shards = (0..SHARDS).into_par_iter().with_max_len(2);
    pool.install(|| shards.map_init(Translator::new, shard).sum())
}

/// The flows, each few of them fetched from memory together before the first of those is used.
fn preloaded(flows: &[Cached]) -> impl Iterator<Item = &Cached> {
    flows.chunks(8).flat_map(|few| {
        few.iter().for_each(|cached| cached.flow.preload());
        few
    })
}

struct Sweep<'a> {
    shared: &'a Shared,
    installed: &'a Installed<Loaded>,
    now: Duration,
}

impl Sweep<'_> {
    fn batch(&self, translator: &mut Translator, flows: &[Cached]) -> Revalidation {
        let (Shared { cache, macs, .. }, now) = (self.shared, self.now);
        let Installed { generation, program } = self.installed;
        let mut done = Revalidation::default();
        for cached in preloaded(flows) {
            let Megaflow { ingress, packet, translation, lookups, .. } = &cached.flow;
            if now.saturating_sub(cached.flow.used()) >= MAX_IDLE {
                cache.remove(ingress.shard(), cached);
                done.idle += 1;
                continue;
            }
            let macs_agree = lookups.iter().all(|lookup| macs.still_answers(lookup, now));
            if macs_agree && cached.generation() >= *generation {
                done.current += 1;
                continue;
            }
            let (recording, start) = (Recording::new(macs, now), ingress.pass.start());
            let fresh =
                translator.translate_with(&program.datapath, start, packet, &recording, &mut ());
            let fresh_lookups = recording.into_lookups();
            if fresh == translation && fresh_lookups == *lookups {
                cached.confirm(*generation);
                done.confirmed += 1;
                continue;
            }
            let used = cached.flow.used();
            let flow = Megaflow::new(ingress.clone(), packet.clone(), fresh, fresh_lookups, used);
            cache.remove(ingress.shard(), cached);
            cache.insert(ingress.shard(), Entry::new(flow, *generation));
            done.changed += 1;
        }
        done
    }
}
