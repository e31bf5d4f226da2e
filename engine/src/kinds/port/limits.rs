//! How much a guest may send, receive and open.

use std::ops::RangeInclusive;

use crate::error::Result;
use crate::spec::check::in_range;

/// Zero is no limit to the kernel and admits nothing in userspace, so it is refused.
pub(super) const RANGE: RangeInclusive<u32> = 1..=1_000_000_000;

/// A port's limits. What is not set is unlimited.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Limits, Port};
///
/// let limits = Limits::new().with_egress_kbps(100_000).with_connections(10_000);
/// let guest = Port::on("blue", "02:00:00:00:00:07".parse()?).with_limits(limits);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Limits {
    pub(super) egress_kbps: Option<u32>,
    pub(super) ingress_kbps: Option<u32>,
    pub(super) egress_pps: Option<u32>,
    pub(super) connections: Option<u32>,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits what the guest sends to so many kilobits a second.
    #[must_use]
    pub fn with_egress_kbps(self, kbps: u32) -> Self {
        Self { egress_kbps: Some(kbps), ..self }
    }

    /// Limits what the guest receives to so many kilobits a second.
    #[must_use]
    pub fn with_ingress_kbps(self, kbps: u32) -> Self {
        Self { ingress_kbps: Some(kbps), ..self }
    }

    /// Limits what the guest sends to so many packets a second.
    #[must_use]
    pub fn with_egress_pps(self, pps: u32) -> Self {
        Self { egress_pps: Some(pps), ..self }
    }

    /// Limits the connections that the port has at one time, whoever opened them.
    #[must_use]
    pub fn with_connections(self, connections: u32) -> Self {
        Self { connections: Some(connections), ..self }
    }

    /// The kilobits that the guest may send in a second.
    pub fn egress_kbps(&self) -> Option<u32> {
        self.egress_kbps
    }

    /// The kilobits that it may receive in a second.
    pub fn ingress_kbps(&self) -> Option<u32> {
        self.ingress_kbps
    }

    /// The packets that it may send in a second.
    pub fn egress_pps(&self) -> Option<u32> {
        self.egress_pps
    }

    /// The connections that it may have.
    pub fn connections(&self) -> Option<u32> {
        self.connections
    }

    /// Whether nothing is limited.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn check(&self) -> Result<()> {
        in_range("egress_kbps", self.egress_kbps, RANGE)?;
        in_range("ingress_kbps", self.ingress_kbps, RANGE)?;
        in_range("egress_pps", self.egress_pps, RANGE)?;
        in_range("connections", self.connections, RANGE)
    }
}
