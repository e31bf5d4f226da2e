//! A translation, kept for every packet that agrees with the first on the bits of its mask.

use std::fmt;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use flowsnap_flow::Key;
use flowsnap_xlate::{
    BridgeId, Consulted, Continuation, Datapath, Start, Translation, Translator, Verdict,
};
use smallvec::SmallVec;

use crate::Loss;
use crate::cache::{Entry, Flow, Way};
use crate::macs::{Macs, Recording, Stations};
use crate::step::Step;

/// All that a hit needs, and a pointer to the rest.
#[derive(Debug)]
pub(crate) struct Megaflow {
    pub(crate) steps: SmallVec<[Step; 2]>,
    /// Why its packets go nowhere, unless they are forwarded.
    pub(crate) loss: Option<Loss>,
    /// Only `normal` has any.
    pub(crate) stations: Option<Box<Stations>>,
    pub(crate) origin: Box<Origin>,
}

/// The translation that a megaflow was made from.
#[derive(Debug)]
pub(crate) struct Origin {
    way: Way,
    bridge: BridgeId,
    resumes: Option<Continuation>,
    packet: Key,
    pub(crate) translation: Translation,
    pub(crate) consulted: Consulted,
}

/// One pass of a packet, to be translated.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub(crate) way: Way,
    pub(crate) start: Start<'a>,
    pub(crate) packet: &'a Key,
}

impl Origin {
    pub(crate) fn question(&self) -> Question<'_> {
        let start = self.resumes.as_ref().map_or(Start::Bridge(self.bridge), Start::Resume);
        Question { way: self.way, start, packet: &self.packet }
    }

    /// Reads a little of each cache line that translating it again will need. Done for several flows
    /// in a row, their waits for memory overlap.
    pub(crate) fn preload(&self) {
        const WORDS_IN_A_LINE: usize = 8;
        for key in [&self.packet, self.translation.mask()] {
            black_box(key.words().iter().step_by(WORDS_IN_A_LINE).fold(0, |all, word| all | word));
        }
        self.translation.actions().iter().for_each(|action| _ = black_box(*action));
        self.translation.continuations().iter().for_each(Continuation::preload);
        self.resumes.iter().for_each(Continuation::preload);
    }
}

impl Megaflow {
    /// Whether the learned addresses that it relies on are still where they were.
    #[inline]
    pub(crate) fn holds(&self, now: Duration) -> bool {
        self.stations.as_ref().is_none_or(|stations| stations.answer_the_same(now))
    }
}

impl Flow for Megaflow {
    fn way(&self) -> Way {
        self.origin.way
    }

    fn packet(&self) -> &[u64] {
        self.origin.packet.words()
    }

    fn mask(&self) -> &[u64] {
        self.origin.translation.mask().words()
    }
}

/// Makes megaflows. It holds only buffers.
#[derive(Default)]
pub(crate) struct Maker {
    translator: Translator,
    consulted: Consulted,
}

impl Maker {
    /// The megaflow for a packet, unless it would be the same as `cached`.
    ///
    /// One that differs takes nothing over from `cached`: its mask, and so its key, are its own.
    pub(crate) fn make(
        &mut self,
        Question { way, start, packet }: Question<'_>,
        datapath: &Datapath,
        (macs, now): (&Macs, Duration),
        cached: Option<&Megaflow>,
    ) -> Option<Megaflow> {
        let (Self { translator, consulted }, recording) = (self, Recording::new(macs, now));
        consulted.clear();
        let translation = translator.translate_with(datapath, start, packet, &recording, consulted);
        let stations = recording.finish(translation.sightings());
        if cached.is_some_and(|cached| {
            cached.origin.translation == *translation
                && cached.origin.consulted == *consulted
                && cached.stations == stations
                && cached.steps.iter().all(|step| step.is_current(datapath))
        }) {
            return None;
        }
        let (bridge, resumes) = match start {
            Start::Resume(continuation) => (continuation.bridge(), Some(continuation.clone())),
            Start::Bridge(bridge) => (bridge, None),
            _ => unreachable!("the switch begins passes in no other way"),
        };
        let steps = translation.actions().iter().map(|it| Step::new(it, translation, datapath));
        let steps = Step::counting(translation, consulted).chain(steps).collect();
        let loss = match translation.verdict() {
            Verdict::Forward => None,
            Verdict::Drop(reason) => Some(Loss::Dropped(reason)),
            _ => Some(Loss::Unmodelled),
        };
        let origin = Origin {
            way,
            bridge,
            resumes,
            packet: packet.clone(),
            translation: translation.clone(),
            consulted: consulted.clone(),
        };
        Some(Megaflow { steps, loss, stations, origin: Box::new(origin) })
    }
}

/// One flow of the cache, to look at.
#[derive(Clone)]
pub struct CachedFlow {
    entry: Arc<Entry<Megaflow>>,
    is_outdated: bool,
}

impl CachedFlow {
    pub(crate) fn new(entry: Arc<Entry<Megaflow>>, now: Duration) -> Self {
        let is_outdated = entry.is_outdated() || !entry.flow.holds(now);
        Self { entry, is_outdated }
    }

    /// Where its pass begins.
    pub fn start(&self) -> Start<'_> {
        self.entry.flow.origin.question().start
    }

    /// The packet that it was made for.
    pub fn packet(&self) -> &Key {
        &self.entry.flow.origin.packet
    }

    /// Its mask and actions.
    pub fn translation(&self) -> &Translation {
        &self.entry.flow.origin.translation
    }

    /// Whether no frame will meet it, because of a change or of what `normal` has learned.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }
}

impl fmt::Debug for CachedFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entry.flow.origin.fmt(f)
    }
}
