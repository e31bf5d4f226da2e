//! Connection tracking for packets that are only headers.
//!
//! It knows the few connections that traced packets have committed, so no port is ever taken, and
//! nothing is invalid but an answer to nothing.

use std::net::{IpAddr, SocketAddr};
use std::slice;

use flowsnap_compile::{assume_admitted, is_in_own_zone, sockets};
use flowsnap_flow::protocol::ct_state::{DNAT, ESTABLISHED, INVALID, NEW, REPLY, SNAT, TRACKED};
use flowsnap_flow::{Field, Key, Nat, NatKind};
use flowsnap_xlate::{CtAction, Tracking, assume_translated};

use super::CtState;
use crate::Protocol;
use crate::packet::set_sockets;

/// A source and a destination.
type Ends = [SocketAddr; 2];

/// The connections of one switch.
#[derive(Debug, Default)]
pub(crate) struct Connections(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    zone: u16,
    first: Ends,
    translated: Ends,
    has_nat: bool,
    mark: u32,
    label: u128,
}

impl Tracking for Connections {
    fn track(&mut self, packet: &mut Key, ct: &CtAction) {
        let Some(ends) = ends(packet) else { return packet.set(Field::CtState, TRACKED | NEW) };
        let is_reply = |entry: &Entry| entry.first != ends && reversed(entry.translated) == ends;
        let is_its =
            |entry: &Entry| entry.zone == ct.zone && (entry.first == ends || is_reply(entry));
        self.0.retain(|entry| !(ct.force && is_its(entry) && is_reply(entry)));
        let has_nat = ct.nat.is_some();
        let mut fresh =
            Entry { zone: ct.zone, has_nat, first: ends, translated: ends, mark: 0, label: 0 };
        let entry = match self.0.iter().position(is_its) {
            Some(place) => &mut self.0[place],
            None if ct.commit => {
                fresh.translated = ct.nat.map_or(ends, |nat| translate(ends, nat));
                self.0.push(fresh);
                let last = self.0.len() - 1;
                &mut self.0[last]
            }
            None if is_answer(packet) => return packet.set(Field::CtState, TRACKED | INVALID),
            None => &mut fresh,
        };
        if ct.commit {
            entry.mark = entry.mark & !ct.mark.1 | ct.mark.0;
            entry.label = entry.label & !ct.label.1 | ct.label.0;
        }
        let (mut state, result) = match is_reply(entry) {
            true => (TRACKED | ESTABLISHED | REPLY, reversed(entry.first)),
            false => (TRACKED | NEW, entry.translated),
        };
        if ct.nat.is_some() && result != ends {
            state |= if result[0] == ends[0] { DNAT } else { SNAT };
            set_sockets(packet, result);
        }
        packet.set(Field::CtState, state);
        entry.show(packet);
    }

    fn record(&mut self, packet: &Key, ct: &CtAction) {
        self.track(&mut packet.clone(), ct);
    }
}

impl Entry {
    fn show(&self, packet: &mut Key) {
        let [source, destination] = self.first;
        let fields = match source.ip() {
            IpAddr::V4(_) => [Field::CtIpv4Src, Field::CtIpv4Dst],
            IpAddr::V6(_) => [Field::CtIpv6Src, Field::CtIpv6Dst],
        };
        packet.set(fields[0], source.ip());
        packet.set(fields[1], destination.ip());
        packet.set(Field::CtIpProto, packet.get(Field::IpProto));
        packet.set(Field::CtTpSrc, source.port());
        packet.set(Field::CtTpDst, destination.port());
        packet.set(Field::CtMark, self.mark);
        packet.set(Field::CtLabel, self.label);
    }
}

/// An ICMP query's type takes the place of a port, so that a request is never taken for a reply.
fn ends(packet: &Key) -> Option<Ends> {
    let mut ends = sockets(packet)?;
    if Protocol::from(packet.get(Field::IpProto) as u8).is_icmp() {
        ends[usize::from(is_answer(packet))].set_port(8);
    }
    Some(ends)
}

/// Whether it is of a kind that opens no connection.
fn is_answer(packet: &Key) -> bool {
    const SYN_ACK: u128 = 0x12;
    match Protocol::from(packet.get(Field::IpProto) as u8) {
        Protocol::TCP => packet.get(Field::TcpFlags) == SYN_ACK,
        it => it.is_icmp() && [0, 14, 16, 129].contains(&packet.get(Field::IcmpType)),
    }
}

fn reversed([source, destination]: Ends) -> Ends {
    [destination, source]
}

fn translate(mut ends: Ends, nat: Nat) -> Ends {
    let end = &mut ends[usize::from(nat.kind == NatKind::Destination)];
    if let Some((address, _)) = nat.addresses.filter(|it| it.0.is_ipv4() == end.is_ipv4()) {
        *end = SocketAddr::new(address, nat.ports.map_or(end.port(), |(first, _)| first));
    }
    ends
}

/// Gives each fork the state that the user has named. In flowsnap's own zones, the mark and the
/// translation that one pass commits are there for the next.
pub(super) struct Told<'a> {
    pub(super) states: slice::Iter<'a, CtState>,
    /// `None` for a dump.
    pub(super) connections: Option<Connections>,
}

impl Tracking for Told<'_> {
    fn track(&mut self, packet: &mut Key, ct: &CtAction) {
        let told = self.states.next().map(|state| state.0);
        let mut state = told.unwrap_or(TRACKED | NEW);
        let own = self.connections.as_mut().filter(|_| is_in_own_zone(packet, ct.zone));
        // Where that misleads no flow, the packet keeps its mark, as in `ofproto/trace`.
        let matters = |entry: &Entry| entry.zone == ct.zone || entry.has_nat;
        match own.filter(|known| ct.commit || known.0.iter().any(matters)) {
            Some(connections) => {
                connections.track(packet, ct);
                let found = packet.get(Field::CtState) as u8;
                // A traced answer may have a connection that the trace does not know.
                let unasked = if found & INVALID == 0 { found } else { state };
                state = told.map_or(unasked, |told| told | found & (SNAT | DNAT));
            }
            None => assume_translated(packet, ct),
        }
        packet.set(Field::CtState, state);
        if self.connections.is_some() {
            assume_admitted(packet);
        }
    }

    fn record(&mut self, packet: &Key, ct: &CtAction) {
        let own = self.connections.as_mut().filter(|_| is_in_own_zone(packet, ct.zone));
        own.into_iter().for_each(|connections| connections.record(packet, ct));
    }
}
