//! Measured quantities, and how they are written.

use std::fmt::{self, Display};
use std::time::Duration;

/// A measured quantity.
#[derive(Clone, Copy, Debug)]
pub enum Figure {
    /// Seconds.
    Time(f64),
    /// Flows, messages or the like.
    Count(usize),
    /// Bytes of memory.
    Memory(u64),
    /// Things a second.
    Rate(f64),
    /// Bits a second.
    Throughput(u64),
    /// A part of a whole, from 0 to 1.
    Share(f64),
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self::Time(time.as_secs_f64())
    }
}

impl From<usize> for Figure {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl Figure {
    pub(crate) fn value(self) -> f64 {
        match self {
            Self::Time(value) | Self::Rate(value) | Self::Share(value) => value,
            Self::Count(count) => count as f64,
            Self::Memory(amount) | Self::Throughput(amount) => amount as f64,
        }
    }

    pub(crate) fn more_is_better(self) -> bool {
        matches!(self, Self::Rate(_) | Self::Throughput(_) | Self::Share(_))
    }

    /// How many times better this is than `other`.
    pub(crate) fn advantage_over(self, other: Self) -> f64 {
        let (ours, theirs) = (self.value(), other.value());
        if self.more_is_better() { ours / theirs } else { theirs / ours }
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (unit, size) = match *self {
            Self::Count(count) => return f.write_str(&grouped(count)),
            Self::Share(share) => return write!(f, "{:.2}%", 100.0 * share),
            Self::Time(0.0) => return f.write_str("none"),
            Self::Time(1.0..) => (" s", 1.0),
            Self::Time(1e-3..) => (" ms", 1e-3),
            Self::Time(1e-6..) => (" µs", 1e-6),
            Self::Time(_) => (" ns", 1e-9),
            Self::Memory(_) => (" MiB", f64::from(1 << 20)),
            Self::Rate(_) => ("/s", 1.0),
            Self::Throughput(_) => (" Mbit/s", 1e6),
        };
        write!(f, "{}{unit}", rounded(self.value() / size))
    }
}

/// A count with commas between its thousands.
pub fn grouped(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// Three significant digits, which is more than any measurement here repeats to.
pub(crate) fn rounded(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => {
            let step = 10_f64.powi(value.round().log10() as i32 - 2);
            grouped(((value / step).round() * step) as usize)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Figure;

    #[test]
    fn measurements_are_rounded_and_counts_are_not() {
        for (figure, text) in [
            (Figure::Time(19.84), "19.8 s"),
            (Figure::Time(0.099_96), "100 ms"),
            (Figure::Time(2.1e-6), "2.10 µs"),
            (Figure::Rate(685_432.0), "685,000/s"),
            (Figure::Memory(285 << 20), "285 MiB"),
            (Figure::Count(1_200_045), "1,200,045"),
        ] {
            assert_eq!(figure.to_string(), text);
        }
    }
}
