//! OpenFlow meters.

/// A limit on the rate of the packets that flows pass through it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Meter {
    /// Its number, from 1.
    pub id: u32,
    /// Whether rates and bursts count packets. Otherwise they count kilobits.
    pub counts_packets: bool,
    /// Whether the switch keeps statistics for it.
    pub keeps_statistics: bool,
    /// The rates past which it drops. Either all have a burst, or none has.
    pub bands: Vec<Band>,
}

impl Meter {
    /// A meter of kilobits, with no statistics.
    pub const fn new(id: u32, bands: Vec<Band>) -> Self {
        Self { id, counts_packets: false, keeps_statistics: false, bands }
    }
}

/// A rate past which a meter drops packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Band {
    /// How much may pass in a second.
    pub rate: u32,
    /// How much may pass at once. Without it, that is one second's worth.
    pub burst: Option<u32>,
}

impl Band {
    /// The band with these limits.
    pub const fn new(rate: u32, burst: Option<u32>) -> Self {
        Self { rate, burst }
    }
}
