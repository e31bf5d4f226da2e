//! How a connector is to behave.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use flowsnap_engine::Name;

use crate::{Error, Target};

const USUAL_SILENCE_LIMIT: Duration = Duration::from_secs(60);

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
    pub(crate) silence_limit: Option<Duration>,
    pub(crate) zones: Option<RangeInclusive<u16>>,
}

impl Options {
    /// The defaults, for the switch at `target`.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            mode: Mode::default(),
            adopt: BTreeSet::new(),
            allow_empty: false,
            silence_limit: None,
            zones: None,
        }
    }

    /// Sets what happens when something goes wrong.
    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Takes over `bridge` though flowsnap did not make it. Its flows, groups and meters are
    /// replaced; the bridge and others' ports on it are never deleted.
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

    /// Takes conntrack zones from `zones`, and has the switch remember that.
    #[must_use]
    pub fn zones(self, zones: RangeInclusive<u16>) -> Self {
        Self { zones: Some(zones), ..self }
    }

    /// Gives the switch up after this long without a word, and probes it after a quarter of that.
    /// A large bundle gets more time, and the most is a day. The default is a minute, but a few
    /// seconds for a switch that shows no sign of running.
    #[must_use]
    pub fn silence_limit(self, limit: Duration) -> Self {
        let limit = limit.clamp(Duration::from_millis(10), Duration::from_hours(24));
        Self { silence_limit: Some(limit), ..self }
    }

    /// How long a switch that is known to run may be silent.
    pub(crate) fn patience(&self) -> Duration {
        self.silence_limit.unwrap_or(USUAL_SILENCE_LIMIT)
    }
}

/// Reads a range of conntrack zones, written `FIRST-LAST`. Zone 0 is the host's own.
pub fn parse_zones(text: &str) -> Result<RangeInclusive<u16>, Error> {
    let ends = text.split_once('-');
    let range = ends.and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    let usable = range.filter(|range| !range.is_empty() && !range.contains(&0));
    usable.ok_or_else(|| Error::BadZones { text: text.into() })
}
