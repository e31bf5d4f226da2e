//! Counts of a switch's work, kept so that handlers do not write to the same memory.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::Outcome;

/// Handlers take the stripes in turn, so only more handlers than these share one.
const STRIPES: usize = 32;

/// Counts of an embedded switch's work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchStats {
    /// Frames that it was given.
    pub frames: u64,
    /// Those that left by at least one port. The others were dropped, or are held fragments.
    pub delivered: u64,
    /// Those that were cut or malformed, whether or not they left.
    pub damaged: u64,
    /// Passes that the cache answered.
    pub hits: u64,
    /// Passes that a handler translated.
    pub translations: u64,
    /// Megaflows that handlers put into the cache.
    pub installs: u64,
    /// Megaflows in the cache now.
    pub megaflows: usize,
    /// Connections that are remembered now.
    pub connections: usize,
}

/// Keeps a value off its neighbours' cache lines, which processors fetch in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
pub(crate) struct Counters {
    /// One count for all, since a frame's serial is the number of those before it.
    frames: Apart<AtomicU64>,
    stripes: [Apart<Stripe>; STRIPES],
    handlers: AtomicUsize,
}

#[derive(Default)]
struct Stripe {
    delivered: AtomicU64,
    damaged: AtomicU64,
    hits: AtomicU64,
    translations: AtomicU64,
    installs: AtomicU64,
}

/// Where one frame's passes got their flows.
#[derive(Default)]
pub(crate) struct Passes {
    pub(crate) hits: u64,
    pub(crate) translations: u64,
    pub(crate) installs: u64,
}

impl Counters {
    /// The stripe for one more handler.
    pub(crate) fn next_stripe(&self) -> usize {
        self.handlers.fetch_add(1, Relaxed) % STRIPES
    }

    /// Counts a frame, and gives its serial.
    #[inline]
    pub(crate) fn arrival(&self) -> u64 {
        self.frames.0.fetch_add(1, Relaxed)
    }

    /// The serial of the next frame.
    pub(crate) fn arrivals(&self) -> u64 {
        self.frames.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn record(&self, stripe: usize, outcome: &Outcome, passes: &Passes) {
        let originals = outcome.deliveries.iter().filter(|it| !it.is_copy);
        let mut serials: SmallVec<[u64; 4]> = originals.map(|it| it.serial).collect();
        if serials.len() > 1 {
            serials.sort_unstable();
            serials.dedup();
        }
        let Apart(stripe) = &self.stripes[stripe];
        for (counter, count) in [
            (&stripe.delivered, serials.len() as u64),
            (&stripe.damaged, outcome.damage.is_some().into()),
            (&stripe.hits, passes.hits),
            (&stripe.translations, passes.translations),
            (&stripe.installs, passes.installs),
        ] {
            if count != 0 {
                counter.fetch_add(count, Relaxed);
            }
        }
    }

    pub(crate) fn stats(&self, megaflows: usize, connections: usize) -> SwitchStats {
        let sum = |counter: fn(&Stripe) -> &AtomicU64| {
            self.stripes.iter().map(|stripe| counter(&stripe.0).load(Relaxed)).sum()
        };
        SwitchStats {
            frames: self.frames.0.load(Relaxed),
            delivered: sum(|it| &it.delivered),
            damaged: sum(|it| &it.damaged),
            hits: sum(|it| &it.hits),
            translations: sum(|it| &it.translations),
            installs: sum(|it| &it.installs),
            megaflows,
            connections,
        }
    }
}
