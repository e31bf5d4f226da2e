//! Records a guest's connections on the host that it has moved to.
//!
//! No switch can be given a connection, but one can be shown made-up packets that go nowhere. That is
//! all that UDP needs. For TCP they must have the true sequence numbers, which no switch tells. So a
//! connection is recorded when its next packet comes up. To have one come soon, the guest is sent an
//! empty segment with wrong numbers, which TCP answers with the right ones and otherwise ignores
//! (RFC 9293, 3.10.7.4).

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use etherparse::{IpNumber, TcpSlice};
use flowsnap_compile::{Connection, GATEWAY_MAC, Move};
use flowsnap_engine::Direction;
use flowsnap_flow::protocol::ip_proto;
use flowsnap_flow::{Action, MacAddr};

use crate::Outgoing;
use crate::frame::{self, Datagram, USUAL_TTL, written};
use crate::neighbours::Step;

/// The answers to these must fit the guest's meter, and the switch's queue.
const PROBES_AT_ONCE: usize = 32;
const BETWEEN_PROBES: Duration = Duration::from_millis(10);
/// Linux answers one such segment in half a second.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(550);
/// What a probe acknowledges. A guest that lacks the connection has it in its reset.
const PROBE_MARK: u32 = 0xf5a9_f5a9;

/// How long connections have to show their numbers.
const LONGEST: Duration = Duration::from_secs(10);
/// A packet that is sent again has old numbers, and the answer to it may then seem invalid. So that
/// answer is waited for.
const AFTERWARDS: Duration = Duration::from_secs(1);

/// A packet's source and destination.
type Ends = [SocketAddr; 2];

#[derive(Debug, Default)]
pub(super) struct Resumption {
    /// The TCP connections whose numbers are not known for sure, by their opener's packets.
    unsure: BTreeMap<Ends, Connection>,
    /// The same, by their replies.
    replies: BTreeMap<Ends, Ends>,
    /// Those of them that are not recorded at all.
    missing: BTreeMap<Ends, Connection>,
    to_probe: Vec<Ends>,
    rounds: u32,
    probe_at: Duration,
    sure_at: Duration,
    ends_at: Duration,
}

impl Resumption {
    pub(super) fn is_over(&self) -> bool {
        self.unsure.is_empty()
    }

    /// The connections that the switch does not know of yet.
    pub(super) fn missing(&self) -> impl Iterator<Item = Connection> {
        self.missing.values().copied()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let next = if self.missing.is_empty() { self.sure_at } else { self.probe_at };
        (!self.is_over()).then_some(next.min(self.ends_at))
    }

    pub(super) fn take(&mut self, connections: Vec<Connection>, plan: &Move, step: &mut Step<'_>) {
        for connection in connections.into_iter().filter(Connection::is_portable) {
            if connection.protocol == ip_proto::UDP {
                record(&connection, plan, step.out, datagram);
            } else if connection.protocol == ip_proto::TCP {
                self.unsure.insert(connection.original, connection);
                self.missing.insert(connection.original, connection);
                self.replies.insert(connection.reply, connection.original);
                (self.rounds, self.probe_at, self.ends_at) = (0, step.now, step.now + LONGEST);
            }
        }
    }

    /// Takes in a TCP packet that fits no connection, and has the port's firewall judge it.
    pub(super) fn hear(
        &mut self,
        (frame, direction): (&[u8], Direction),
        plan: &Move,
        step: &mut Step<'_>,
    ) {
        let datagram = Datagram::read(frame).filter(|it| it.protocol == IpNumber::TCP);
        if let Some((datagram, Ok(tcp))) = datagram.map(|it| (it, TcpSlice::from_slice(it.payload)))
        {
            let ends: Ends = [
                (datagram.from.1, tcp.source_port()).into(),
                (datagram.to.1, tcp.destination_port()).into(),
            ];
            let original = self.replies.get(&ends).copied().unwrap_or(ends);
            let is_guests = direction == Direction::Egress;
            if is_guests && tcp.rst() && tcp.sequence_number() == PROBE_MARK {
                return self.forget(&original);
            }
            if let Some(connection) = self.unsure.get(&original) {
                let (sent, received) = (tcp.sequence_number(), tcp.acknowledgment_number());
                let numbers = if ends == original { [sent, received] } else { [received, sent] };
                record_tcp(connection, numbers, plan, step.out);
                self.missing.remove(&original);
                if is_guests && tcp.ack() && !tcp.fin() && tcp.payload().is_empty() {
                    self.forget(&original);
                } else {
                    self.sure_at = step.now + AFTERWARDS;
                }
            }
        }
        let again = |actions| Outgoing { frame: frame.into(), actions };
        step.out.extend(plan.to_firewall(direction).map(again));
    }

    fn forget(&mut self, original: &Ends) {
        self.missing.remove(original);
        if let Some(connection) = self.unsure.remove(original) {
            self.replies.remove(&connection.reply);
        }
    }

    /// A tracker that `is_lenient` gets what is still missing in the end, with any numbers. One that is
    /// not would then drop even the opener's packets.
    pub(super) fn advance(&mut self, is_lenient: bool, plan: &Move, step: &mut Step<'_>) {
        let now = step.now;
        if now >= self.ends_at || self.missing.is_empty() && now >= self.sure_at {
            for connection in self.missing().filter(|_| is_lenient) {
                record_tcp(&connection, [0; 2], plan, step.out);
            }
            *self = Self::default();
        } else if now >= self.probe_at && !self.missing.is_empty() {
            self.probe(plan, step);
        }
    }

    /// Waits with the probes until the guest's port is open.
    pub(super) fn postpone(&mut self, now: Duration) {
        (self.probe_at, self.ends_at) = (now, now + LONGEST);
    }

    fn probe(&mut self, plan: &Move, step: &mut Step<'_>) {
        if self.to_probe.is_empty() {
            self.to_probe = self.missing.keys().copied().collect();
            self.rounds += 1;
        }
        let batch = self.to_probe.split_off(self.to_probe.len().saturating_sub(PROBES_AT_ONCE));
        for connection in batch.iter().filter_map(|it| self.missing.get(it)) {
            let [guest, other] = connection.as_the_guest_sends();
            // Each round has another number, since one that happens to be right gets no answer.
            let frame = segment(plan.mac, [other, guest], [self.rounds << 30, PROBE_MARK], &[]);
            send(frame, plan.number().map(|it| vec![Action::output(it)]), step.out);
        }
        let pause = BETWEEN_ROUNDS * (1 << self.rounds.saturating_sub(1).min(4));
        self.probe_at = step.now + if self.to_probe.is_empty() { pause } else { BETWEEN_PROBES };
    }
}

/// `next` has the next sequence number of the opener, and that of the other end. Each packet has the
/// byte before, since only data moves a tracker on that has the connection already. That byte ends a
/// line, because the kernel's FTP helper reads only what follows one.
fn record_tcp(connection: &Connection, next: [u32; 2], plan: &Move, out: &mut Vec<Outgoing>) {
    record(connection, plan, out, |ends| {
        let [own, other] = if ends == connection.original { next } else { [next[1], next[0]] };
        segment(GATEWAY_MAC, ends, [own.wrapping_sub(1), other], b"\n")
    });
}

/// It takes three packets to make a tracker keep a connection for as long as an established one.
fn record(
    connection: &Connection,
    plan: &Move,
    out: &mut Vec<Outgoing>,
    packet: impl Fn(Ends) -> Option<Vec<u8>>,
) {
    send(packet(connection.original), plan.zone().map(|zone| connection.record(zone)), out);
    for ends in [connection.reply, connection.original] {
        send(packet(ends), plan.zone().map(Connection::confirm), out);
    }
}

fn send(frame: Option<Vec<u8>>, actions: Option<Vec<Action>>, out: &mut Vec<Outgoing>) {
    out.extend(frame.zip(actions).map(|(frame, actions)| Outgoing { frame, actions }));
}

fn datagram([from, to]: Ends) -> Option<Vec<u8>> {
    frame::udp((GATEWAY_MAC, from.ip()), (GATEWAY_MAC, to.ip()), (from.port(), to.port()), &[0])
}

fn segment(
    mac: MacAddr,
    [from, to]: Ends,
    [sequence, acknowledged]: [u32; 2],
    data: &[u8],
) -> Option<Vec<u8>> {
    let builder = frame::ip((GATEWAY_MAC, from.ip()), (mac, to.ip()), USUAL_TTL)?;
    let builder = builder.tcp(from.port(), to.port(), sequence, u16::MAX).ack(acknowledged);
    written(|out| builder.write_to_vec(out, data))
}
