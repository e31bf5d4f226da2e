//! How a connector is to behave.

use std::collections::BTreeSet;
use std::time::Duration;

use flowsnap_engine::Name;

use crate::Target;

/// What a connector does when something goes wrong.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// For a one-off apply. The first error stops it, and a bridge that rejects a flow keeps its
    /// whole table as it was.
    Once,
    /// It starts only if the switch is there and nothing is in the way. From then on it reconnects,
    /// repairs what others change, and works around what the switch refuses.
    #[default]
    Keep,
    /// As `Keep`, but only another flowsnap on the switch stops it from starting. For a daemon that
    /// may boot before the switch does.
    Patient,
}

/// What a [`Connector`](crate::Connector) starts with.
#[derive(Debug, Clone)]
pub struct Options {
    pub(crate) target: Target,
    pub(crate) mode: Mode,
    pub(crate) adopt: BTreeSet<Name>,
    pub(crate) allow_empty: bool,
    pub(crate) silence_limit: Duration,
}

impl Options {
    /// The defaults, for the switch at `target`.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            mode: Mode::default(),
            adopt: BTreeSet::new(),
            allow_empty: false,
            silence_limit: Duration::from_secs(60),
        }
    }

    /// Sets what happens when something goes wrong.
    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Takes over `bridge` though flowsnap did not make it. Its flows are replaced; the bridge and
    /// others' ports on it are never deleted.
    #[must_use]
    pub fn adopt(mut self, bridge: impl Into<Name>) -> Self {
        self.adopt.insert(bridge.into());
        self
    }

    /// Lets a configuration that is empty from the start remove what flowsnap made earlier.
    #[must_use]
    pub fn allow_empty(self, allow_empty: bool) -> Self {
        Self { allow_empty, ..self }
    }

    /// Gives a connection up after this long without a word, and probes it after a quarter of that.
    /// A large bundle gets more time. The default is a minute, and the most is a day.
    #[must_use]
    pub fn silence_limit(self, limit: Duration) -> Self {
        let silence_limit = limit.clamp(Duration::from_millis(10), Duration::from_hours(24));
        Self { silence_limit, ..self }
    }
}
