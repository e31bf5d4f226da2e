//! Address translation: choosing a connection's new tuple, and rewriting its packets.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use flowsnap_flow::protocol::ct_state;
use flowsnap_flow::{Nat, NatKind};

use super::connection::Connection;
use super::tuple::{Tuple, quoted_packet};
use crate::frame::{Ethernet, Ip};
use crate::stable_hash;

const SOURCE: usize = 0;
const DESTINATION: usize = 1;

/// The tuple that replies will have, unless every candidate is taken.
///
/// Within a range the choice is by a hash of our own, so it need not be the switch's.
pub(super) fn choose(forward: Tuple, nat: &Nat, is_free: impl Fn(&Tuple) -> bool) -> Option<Tuple> {
    let end = if nat.kind == NatKind::Source { SOURCE } else { DESTINATION };
    let mut translated = forward;
    if let Some((first, last)) = nat.addresses.filter(|(first, _)| !first.is_unspecified()) {
        let others = bits(last).saturating_sub(bits(first));
        let offset = u128::from(stable_hash(&forward.addresses[SOURCE])) % others.saturating_add(1);
        translated.addresses[end] = bits(first) + offset;
    }
    if !forward.has_ports() {
        return Some(translated.reversed()).filter(is_free);
    }
    let mut source_ports = same_class(forward.ports[SOURCE]);
    if let Some((first, last)) = nat.ports.filter(|(first, last)| first <= last) {
        translated.ports[end] =
            first + (stable_hash(&forward) % (u64::from(last - first) + 1)) as u16;
        if end == SOURCE {
            source_ports = first..=last;
        }
    }
    let preferred = translated.ports[SOURCE];
    let others = (preferred..=*source_ports.end()).chain(*source_ports.start()..preferred);
    let reply_for = |port| Tuple { ports: [port, translated.ports[DESTINATION]], ..translated };
    others.map(|port| reply_for(port).reversed()).find(is_free)
}

/// Servers trust low source ports more, so a port that must move stays among its like.
fn same_class(port: u16) -> RangeInclusive<u16> {
    match port {
        ..512 => 1..=511,
        512..1024 => 600..=1023,
        _ => 1024..=u16::MAX,
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// How to translate one packet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rewrite {
    /// The end of the packet whose address changes.
    end: usize,
    target: Tuple,
    is_error: bool,
}

impl Rewrite {
    pub(super) fn of(connection: &Connection, is_reply: bool, is_error: bool) -> Option<Self> {
        let at_source = (connection.nat? == NatKind::Source) != is_reply;
        let other_way = if is_reply { connection.forward } else { connection.reverse };
        let end = if at_source { SOURCE } else { DESTINATION };
        Some(Self { end, target: other_way.reversed(), is_error })
    }

    /// The bit of `ct_state` that says so.
    pub(super) fn state(&self) -> u8 {
        if self.end == SOURCE { ct_state::SNAT } else { ct_state::DNAT }
    }

    /// Rewrites a packet, or any one fragment of it.
    pub(super) fn apply(&self, frame: &mut [u8]) {
        let Some(ip) = Ethernet::parse(frame).and_then(|link| link.ip(frame)) else { return };
        ip.set_address(frame, self.end, self.target.addresses[self.end]);
        if !self.is_error {
            set_ports(frame, &ip, &self.target);
        } else if !ip.is_later_fragment()
            && let Some(quoted) = quoted_packet(frame, &ip)
        {
            ip.edit_payload(frame, |frame| {
                quoted.set_address(frame, 1 - self.end, self.target.addresses[self.end]);
                set_ports(frame, &quoted, &self.target.reversed());
            });
        }
    }
}

fn set_ports(frame: &mut [u8], ip: &Ip, tuple: &Tuple) {
    if tuple.has_ports() {
        [SOURCE, DESTINATION].into_iter().for_each(|end| ip.set_port(frame, end, tuple.ports[end]));
    }
}
