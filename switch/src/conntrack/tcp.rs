//! Following a TCP connection from the middle.
//!
//! This is the window filtering of van Rooij's "Real Stateful TCP Packet Filtering in IP Filter",
//! with the tolerances that the switch shows: a segment counts if it lies within what the other end
//! has offered to receive, and acknowledges something near what that end has sent.

use std::time::Duration;

use super::connection::Progress;
use crate::frame::number;

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;
const URG: u8 = 0x20;

const MAX_SCALE: u8 = 14;
/// How far a number may stray where no window says: a full unscaled window and one more packet.
const SLACK: u32 = 0xffff + 1500;
/// The limit of an end that has not spoken. The switch compares with it as with any other.
const UNKNOWN_LIMIT: u32 = 1;

/// The parts of a TCP header that tracking reads.
#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    sequence: u32,
    acknowledged: u32,
    flags: u8,
    window: u16,
    /// The sequence numbers that it takes up: its data, and one each for SYN and FIN.
    length: u32,
    scale: Option<u8>,
}

impl Segment {
    /// `bytes` must hold the whole header.
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let (header, data) = bytes.split_at(usize::from(bytes[12] >> 4) * 4);
        let flags = header[13];
        Self {
            sequence: number(&header[4..8]) as u32,
            acknowledged: number(&header[8..12]) as u32,
            flags,
            window: number(&header[14..16]) as u16,
            length: data.len() as u32 + (flags & (SYN | FIN)).count_ones(),
            scale: scale_option(&header[20..]).filter(|_| flags & SYN != 0),
        }
    }

    fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    fn is_sensible(&self) -> bool {
        let purpose = if self.has(SYN) { !self.has(RST | FIN) } else { self.has(ACK | RST) };
        purpose && (self.has(ACK) || !self.has(FIN | PSH | URG))
    }

    /// The window of a SYN is not scaled; this is it in the units of the later ones.
    fn window_in_units(&self, scale: Option<u8>) -> u32 {
        u32::from(self.window).div_ceil(1 << scale.unwrap_or(0))
    }
}

fn scale_option(mut options: &[u8]) -> Option<u8> {
    loop {
        options = match *options {
            [3, 3, scale, ..] => return Some(scale.min(MAX_SCALE)),
            [1, ..] => &options[1..],
            [2..=255, length, ..] => options.get(usize::from(length.max(2))..)?,
            _ => return None,
        };
    }
}

/// Whether sequence number `a` is `b` or comes after it.
fn reaches(a: u32, b: u32) -> bool {
    a.wrapping_sub(b).cast_signed() >= 0
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Silent,
    Heard,
    /// The other end has acknowledged it.
    Open,
    /// It has sent a FIN.
    Closing,
    /// Its FIN was acknowledged, or either end sent a reset.
    Closed,
}

#[derive(Debug, Clone, Copy, Default)]
struct End {
    phase: Phase,
    /// The number after the last that it has sent.
    sent: u32,
    /// The highest number that it may send.
    limit: u32,
    /// The largest window that it has offered, unscaled.
    window: u32,
    scale: Option<u8>,
}

impl End {
    /// Lets it send `room` numbers past `from`, or one to probe a window that is closed.
    fn allow(&mut self, from: u32, room: u32) {
        if reaches(from.wrapping_add(room), self.limit) {
            self.limit = from.wrapping_add(room.max(1));
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Tcp {
    /// The opener, then the other.
    ends: [End; 2],
    /// The handshake was not seen, so windows may have any scale.
    picked_up: bool,
    idle_limit: Duration,
}

impl Tcp {
    const HANDSHAKE: Duration = Duration::from_secs(30);

    /// Any sensible segment opens a connection, except the second of a handshake.
    pub(super) fn open(segment: &Segment) -> Option<Self> {
        let opener = End {
            phase: Phase::Heard,
            sent: segment.sequence,
            limit: segment.sequence.wrapping_add(segment.length + 1),
            window: segment.window_in_units(segment.scale).max(1),
            scale: segment.scale,
        };
        let ends = [opener, End { window: 1, limit: UNKNOWN_LIMIT, ..End::default() }];
        let opens = segment.is_sensible() && !(segment.has(SYN) && segment.has(ACK));
        opens.then(|| Self { ends, picked_up: !segment.has(SYN), idle_limit: Self::HANDSHAKE })
    }

    pub(super) fn idle_limit(&self) -> Duration {
        self.idle_limit
    }

    pub(super) fn has_closed(&self) -> bool {
        self.ends.iter().all(|end| end.phase >= Phase::Closing)
    }

    pub(super) fn follow(&mut self, segment: &Segment, is_reply: bool) -> Progress {
        let [opener, other] = &mut self.ends;
        let (sender, receiver) = if is_reply { (other, opener) } else { (opener, other) };
        if !segment.is_sensible() {
            return Progress::Invalid;
        }
        if segment.has(SYN) && !segment.has(ACK) {
            if sender.phase.min(receiver.phase) == Phase::Closed {
                return Progress::Reopened;
            } else if sender.phase <= Phase::Heard {
                sender.phase = Phase::Heard;
                self.idle_limit = Self::HANDSHAKE;
                return Progress::Unanswered;
            }
        }
        let mut exchange = Exchange::new(sender, receiver, segment, self.picked_up);
        if exchange.is_in_window() {
            exchange.record(true);
            self.idle_limit = idle_limit(self.ends.map(|end| end.phase));
        } else if exchange.is_near_window() {
            exchange.record(false);
        } else {
            return Progress::Invalid;
        }
        Progress::Established
    }
}

fn idle_limit([one, other]: [Phase; 2]) -> Duration {
    Duration::from_secs(match (one.min(other), one.max(other)) {
        (Phase::Closed, _) | (Phase::Silent | Phase::Heard, _) => 30,
        (Phase::Closing, _) => 45,
        (Phase::Open, Phase::Open) => 24 * 60 * 60,
        (Phase::Open, _) => 15 * 60,
    })
}

/// One segment, between the end that sent it and the end that it is for.
struct Exchange<'a> {
    sender: &'a mut End,
    receiver: &'a mut End,
    segment: &'a Segment,
    is_senders_first: bool,
    window: u32,
    /// The sender's scale, then the receiver's.
    scales: [u8; 2],
}

impl<'a> Exchange<'a> {
    fn new(sender: &'a mut End, receiver: &'a mut End, segment: &'a Segment, blind: bool) -> Self {
        let scales = match (sender.scale, receiver.scale) {
            _ if segment.has(SYN) => [0; 2],
            (Some(ours), Some(theirs)) => [ours, theirs],
            _ => [if blind { MAX_SCALE } else { 0 }; 2],
        };
        let (window, is_senders_first) = (segment.window.into(), sender.phase == Phase::Silent);
        let mut exchange = Self { sender, receiver, segment, is_senders_first, window, scales };
        if is_senders_first {
            exchange.introduce_sender();
        }
        exchange
    }

    fn introduce_sender(&mut self) {
        let Self { sender, receiver, segment, .. } = self;
        if let (true, Some(theirs)) = (segment.has(SYN), receiver.scale) {
            // Windows are scaled only if both ends offer it.
            sender.scale = segment.scale;
            self.window = segment.window_in_units(segment.scale);
            match segment.scale {
                Some(ours) => self.scales = [ours, theirs],
                // The switch keeps a window in 16 bits, even one that rounding has pushed past them.
                None => {
                    (receiver.window, receiver.scale) = (receiver.window << theirs & 0xffff, None);
                }
            }
        }
        let end = segment.sequence.wrapping_add(segment.length);
        if sender.limit == UNKNOWN_LIMIT {
            sender.limit = end;
        }
        sender.allow(end, receiver.window << self.scales[1]);
        sender.phase = Phase::Heard;
        sender.sent = segment.sequence;
        sender.window = sender.window.max(self.window);
    }

    /// The segment's first number and the one after its last. An empty segment is taken to be in
    /// place, since it can put nothing into the stream.
    fn extent(&self) -> (u32, u32) {
        let start = if self.segment.length == 0 { self.sender.sent } else { self.segment.sequence };
        (start, start.wrapping_add(self.segment.length))
    }

    fn acknowledged(&self) -> u32 {
        let Segment { acknowledged, .. } = *self.segment;
        let is_blank = !self.segment.has(ACK) || acknowledged == 0 && self.segment.has(RST);
        if is_blank { self.receiver.sent } else { acknowledged }
    }

    fn lies_within(&self, behind: u32, ahead: u32) -> bool {
        let (start, end) = self.extent();
        let limit = self.sender.limit.wrapping_add(ahead);
        reaches(limit, end) && reaches(start, self.sender.sent.wrapping_sub(behind))
    }

    fn is_in_window(&self) -> bool {
        let lag = i64::from(self.receiver.sent.wrapping_sub(self.acknowledged()).cast_signed());
        let credible = -i64::from(SLACK)..=i64::from(SLACK) << self.scales[0];
        let off_by = self.segment.sequence.wrapping_sub(self.sender.sent).cast_signed();
        self.lies_within(self.receiver.window << self.scales[1], 0)
            && (self.is_senders_first || credible.contains(&lag))
            && (!self.segment.has(RST) || (-1..=1).contains(&off_by))
    }

    /// Before the other end has spoken, and after either has closed, windows say too little.
    fn is_near_window(&self) -> bool {
        let (ours, theirs) = (self.sender.phase, self.receiver.phase);
        (theirs == Phase::Silent || ours.max(theirs) == Phase::Closed)
            && self.lies_within(SLACK, SLACK)
    }

    fn record(&mut self, trust_acknowledgement: bool) {
        let ((_, end), acknowledged) = (self.extent(), self.acknowledged());
        let Self { sender, receiver, segment, .. } = self;
        sender.window = sender.window.max(self.window);
        if reaches(end, sender.sent) {
            sender.sent = end;
        }
        receiver.allow(acknowledged, self.window << self.scales[0]);
        if segment.has(FIN) {
            sender.phase = sender.phase.max(Phase::Closing);
        }
        if trust_acknowledgement && segment.has(ACK) {
            receiver.phase = match receiver.phase {
                Phase::Heard => Phase::Open,
                Phase::Closing => Phase::Closed,
                unchanged => unchanged,
            };
        }
        if segment.has(RST) {
            (sender.phase, receiver.phase) = (Phase::Closed, Phase::Closed);
        }
    }
}
