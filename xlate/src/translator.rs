//! The entry to translation.

use flowsnap_flow::Key;

use crate::classifier::Tally;
use crate::{BridgeId, Continuation, Datapath, MacTable, Observer, Translation, Verdict, walk};

/// Where a pass begins.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Start<'a> {
    /// In the first table of a bridge, at the key's ingress port.
    Bridge(BridgeId),
    /// Where an earlier pass left off. The key is the packet as the datapath now has it.
    Resume(&'a Continuation),
}

impl From<BridgeId> for Start<'_> {
    fn from(bridge: BridgeId) -> Self {
        Self::Bridge(bridge)
    }
}

impl<'a> From<&'a Continuation> for Start<'a> {
    fn from(continuation: &'a Continuation) -> Self {
        Self::Resume(continuation)
    }
}

/// Translates packets, one at a time. Keep one for each thread.
///
/// It holds only buffers, which grow to fit the largest result so far. So a translation allocates
/// nothing, takes no lock and touches no reference count.
pub struct Translator {
    pub(crate) result: Translation,
    pub(crate) tally: Tally,
    pub(crate) stack: Vec<u128>,
}

impl Translator {
    /// A translator with room for ordinary results.
    pub fn new() -> Self {
        let result = Translation {
            verdict: Verdict::Unknown,
            mask: Key::ZERO,
            actions: Vec::with_capacity(64),
            continuations: Vec::with_capacity(8),
            sightings: Vec::with_capacity(8),
            upcalls: Vec::new(),
            meters: Vec::new(),
            tags: Vec::with_capacity(8),
        };
        Self { result, tally: Tally::new(), stack: Vec::with_capacity(64) }
    }

    /// Translates one pass of a packet, with no learned addresses.
    pub fn translate<'a>(
        &mut self,
        datapath: &Datapath,
        start: impl Into<Start<'a>>,
        packet: &Key,
    ) -> &Translation {
        self.translate_with(datapath, start.into(), packet, &(), &mut ())
    }

    /// Translates one pass of a packet. `normal` consults `macs`, and `observer` sees each step.
    pub fn translate_with(
        &mut self,
        datapath: &Datapath,
        start: Start<'_>,
        packet: &Key,
        macs: &dyn MacTable,
        observer: &mut impl Observer,
    ) -> &Translation {
        walk::translate(self, datapath, start, packet, macs, observer);
        &self.result
    }
}

impl Default for Translator {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Translator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Translator").finish_non_exhaustive()
    }
}
