//! Whose connections a conntrack zone holds.
//!
//! A port's zone is its number, and numbers are reused. Whoever installs a program must flush a
//! zone when it gets a new owner.

use flowsnap_engine::{Incarnation, Name, Port};
use flowsnap_flow::{Field, Flow, OfPort, TableId};

use crate::digest::Digest;

/// The port that a zone belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ZoneOwner {
    /// Stands for the port's name, network and MAC. The switch keeps it on the port's first flow,
    /// so a number that changed hands while nobody was connected is noticed too.
    pub cookie: u64,
    /// Tells apart two lives of one port within a run.
    pub incarnation: Incarnation,
}

impl ZoneOwner {
    /// The zone and cookie that a flow of the networks' bridge records, if it is a port's first.
    pub fn read(flow: &Flow) -> Option<(OfPort, u64)> {
        let in_port = flow.key.matches.get(Field::InPort);
        let is_first = flow.key.table == TableId::FIRST && flow.cookie != 0 && in_port.is_exact();
        is_first.then(|| (OfPort::new(in_port.value as u16), flow.cookie))
    }
}

/// The cookie of a port on a network. It is never zero, nor all ones, which a switch ignores.
pub(crate) fn cookie(name: &Name, port: &Port) -> u64 {
    let digest = Digest::new()
        .text(name)
        .text(port.network().map_or("", Name::as_str))
        .number(port.mac().map_or(0, |mac| mac.to_bits()));
    digest.finish() >> 1 | 1
}
