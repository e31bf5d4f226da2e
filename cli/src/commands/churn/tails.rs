//! The spread of many durations, in constant memory.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

/// The columns of a report: heading, JSON key and quantile.
pub(super) const QUANTILES: [(&str, &str, f64); 4] =
    [("median", "p50", 0.5), ("99%", "p99", 0.99), ("99.9%", "p999", 0.999), ("worst", "max", 1.0)];

/// Durations of up to an hour, each to within 1%.
#[derive(Debug)]
pub(super) struct Tails(Histogram<u64>);

impl Default for Tails {
    fn default() -> Self {
        Self(Histogram::new_with_max(3_600_000_000_000, 2).expect("valid bounds"))
    }
}

impl Tails {
    pub(super) fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.0.add(&other.0).expect("equal bounds");
    }

    pub(super) fn len(&self) -> u64 {
        self.0.len()
    }

    /// `None` if nothing was recorded.
    pub(super) fn quantile(&self, quantile: f64) -> Option<Duration> {
        (self.len() > 0).then(|| Duration::from_nanos(self.0.value_at_quantile(quantile)))
    }

    /// The quantiles in seconds.
    pub(super) fn to_json(&self) -> Value {
        let seconds = |quantile| json!(self.quantile(quantile).map(|time| time.as_secs_f64()));
        QUANTILES.iter().map(|&(_, key, quantile)| (key, seconds(quantile))).collect()
    }
}
