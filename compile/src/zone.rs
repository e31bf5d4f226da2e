//! Whose connections a conntrack zone holds.
//!
//! Zones are reused. Whoever installs a program must flush a zone before it gets a new owner.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use flowsnap_engine::{Incarnation, Name, Port};
use flowsnap_flow::{Action, Field, Flow, OfPort, TableId};

use crate::digest::Digest;
use crate::features::firewall::ZONE;

/// A conntrack zone, and the port that it belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ZoneOwner {
    /// The zone.
    pub zone: u16,
    /// Which port it is.
    pub fingerprint: Fingerprint,
    /// Tells apart two lives of one port within a run.
    pub incarnation: Incarnation,
}

/// Stands for a port's name, network and MAC. Switches store it, so that a number or a zone that
/// changed hands while nobody was connected is noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

/// In a cookie: the port's zone is its number. Release 0.1.0 knows no other zones. It sets this bit
/// in every cookie, and takes a port whose cookie lacks it for a new one.
const ZONE_IS_NUMBER: u64 = 1;

impl Fingerprint {
    /// The fingerprint of a port on a network.
    pub fn of(name: &Name, port: &Port) -> Self {
        let digest = Digest::new()
            .text(name)
            .text(port.network().map_or("", Name::as_str))
            .number(port.mac().map_or(0, |mac| mac.to_bits()));
        Self((digest.finish() >> 2).max(1))
    }

    /// The fingerprint of a router.
    pub fn of_router(name: &Name) -> Self {
        Self((Digest::new().text(name).finish() >> 2).max(1))
    }

    /// The cookie of the port's first flow. It is never zero, nor all ones, which a switch ignores.
    pub(crate) fn cookie(self, number: OfPort, zone: u16) -> u64 {
        self.0 << 1 | if zone == number.get() { ZONE_IS_NUMBER } else { 0 }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// What a port's first flow says about the port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FirstFlow {
    /// The number that the flows give it.
    pub number: OfPort,
    /// Which port it is.
    pub fingerprint: Fingerprint,
    /// Its zone. The flow of a port without port security may not show it.
    pub zone: Option<u16>,
}

impl FirstFlow {
    /// Reads a flow of the networks' bridge, if it is a port's first.
    pub fn read(flow: &Flow) -> Option<Self> {
        let in_port = flow.key.matches.get(Field::InPort);
        let is_first = flow.key.table == TableId::FIRST && flow.cookie != 0 && in_port.is_exact();
        let number = OfPort::new(in_port.value as u16);
        let zone = flow.actions.iter().find_map(|action| match action {
            Action::SetField(set) if set.field() == ZONE => Some(set.value() as u16),
            _ => None,
        });
        let zone = zone.or((flow.cookie & ZONE_IS_NUMBER != 0).then_some(number.get()));
        is_first.then_some(Self { number, fingerprint: Fingerprint(flow.cookie >> 1), zone })
    }
}
