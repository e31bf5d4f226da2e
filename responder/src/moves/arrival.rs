//! The target's side of a move.
//!
//! The guest's first frames are held until the source has closed its port and has listed the
//! connections, and until this host's own flows are open. So only one copy of the guest is ever
//! heard, and the answer to its first frame finds it.
//!
//! The connections are also read ahead of time. That list serves if the source falls silent, or if
//! the move is ended before the guest has spoken.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::Duration;

use flowsnap_compile::{Connection, Move, Side};

use super::departure::MOST_CONNECTIONS;
use super::message::{Message, PAGES_AT_ONCE};
use super::resumption::Resumption;
use super::tell;
use crate::Outgoing;
use crate::neighbours::Step;

const MOST_HELD: usize = 256;

/// Between questions, while the guest waits for the answer.
const URGENTLY: Duration = Duration::from_millis(2);
/// Between other questions that get no answer: at first, and at last.
const SOON: Duration = Duration::from_millis(20);
const SELDOM: Duration = Duration::from_secs(1);
/// Between readings ahead of time. The kernel goes through all of a host's connections for each.
const BETWEEN_READINGS: Duration = Duration::from_secs(10);
/// How long the guest waits for a source that says nothing new.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// The guest has not spoken here.
    Waiting,
    /// It has, and the source is being told.
    Telling,
    /// The flows that open its port are on their way.
    Opening,
    Open,
}

#[derive(Debug)]
pub(super) struct Arrival {
    phase: Phase,
    held: Vec<Vec<u8>>,
    round: u64,
    /// The next page of that round, and what the earlier ones had. `None` once all have come.
    reading: Option<(u16, Vec<Connection>)>,
    /// The last whole list.
    known: Vec<Connection>,
    source_has_closed: bool,
    due: Duration,
    pause: Duration,
    patient_until: Duration,
}

impl Arrival {
    /// For a guest that has arrived already, or has not.
    pub(super) fn new(has_arrived: bool, now: Duration) -> Self {
        Self {
            phase: if has_arrived { Phase::Open } else { Phase::Waiting },
            held: Vec::new(),
            round: 0,
            reading: None,
            known: Vec::new(),
            source_has_closed: false,
            due: now,
            pause: SOON,
            patient_until: now,
        }
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.phase >= Phase::Opening
    }

    pub(super) fn is_done(&self) -> bool {
        self.phase == Phase::Open && self.reading.is_none()
    }

    pub(super) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub(super) fn deadline(&self) -> Duration {
        self.due
    }

    /// Takes in a frame of the guest that met the closed port.
    pub(super) fn hold(&mut self, frame: &[u8], plan: &Move, step: &mut Step<'_>) {
        if self.phase == Phase::Open {
            return release(frame.into(), plan, step);
        }
        self.held.extend((self.held.len() < MOST_HELD).then(|| frame.to_vec()));
        self.begin(step.now);
    }

    /// Takes the guest to be here.
    pub(super) fn begin(&mut self, now: Duration) {
        if self.phase == Phase::Waiting {
            (self.phase, self.due, self.patient_until) = (Phase::Telling, now, now + PATIENCE);
            self.read_again();
        }
    }

    fn read_again(&mut self) {
        self.round = RandomState::new().hash_one(self.round);
        self.reading = Some((0, Vec::new()));
    }

    /// `is_open` is whether the installed flows serve the guest.
    pub(super) fn hear(
        &mut self,
        (message, is_open): (Message, bool),
        resumption: &mut Resumption,
        plan: &Move,
        step: &mut Step<'_>,
    ) {
        match message {
            Message::Page { round, index, pages, connections } if round == self.round => {
                self.take_page((index, pages), connections, step.now);
                if self.has_arrived() {
                    resumption.take(mem::take(&mut self.known), plan, step);
                }
            }
            Message::Gone { round } if round == self.round => self.source_has_closed = true,
            Message::Check if is_open && self.phase == Phase::Opening => {
                self.phase = Phase::Open;
                mem::take(&mut self.held).into_iter().for_each(|it| release(it, plan, step));
            }
            _ => {}
        }
    }

    fn take_page(
        &mut self,
        (index, pages): (u16, u16),
        connections: Vec<Connection>,
        now: Duration,
    ) {
        let Some((next, so_far)) = self.reading.as_mut().filter(|(next, _)| *next == index) else {
            return;
        };
        so_far.extend(connections);
        *next = next.saturating_add(1);
        (self.pause, self.patient_until) = (SOON, now + PATIENCE);
        if *next >= pages || so_far.len() >= MOST_CONNECTIONS {
            self.known = mem::take(so_far);
            self.reading = None;
            self.due = if self.phase == Phase::Waiting { now + BETWEEN_READINGS } else { now };
        } else {
            self.due = if next.is_multiple_of(PAGES_AT_ONCE) { now } else { now + SOON };
        }
    }

    /// Goes on as far as it can, and asks what is due.
    pub(super) fn advance(
        &mut self,
        resumption: &mut Resumption,
        plan: &Move,
        step: &mut Step<'_>,
    ) {
        let (now, is_handed_over) = (step.now, self.source_has_closed && self.reading.is_none());
        let is_overdue = self.phase > Phase::Waiting && now >= self.patient_until;
        if self.phase == Phase::Telling && (is_handed_over || is_overdue || plan.side == Side::Home)
        {
            (self.phase, self.due) = (Phase::Opening, now);
            resumption.take(mem::take(&mut self.known), plan, step);
        }
        if let Some((_, so_far)) = self.reading.take_if(|_| is_overdue) {
            resumption.take(so_far, plan, step);
        }
        if now < self.due {
            return;
        }
        if self.phase == Phase::Waiting && self.reading.is_none() {
            self.read_again();
        }
        let from = self.reading.as_ref().map(|(next, _)| *next);
        tell(
            &Message::Ask { round: self.round, has_arrived: self.phase > Phase::Waiting, from },
            plan,
            step.out,
        );
        if self.phase == Phase::Opening {
            let frame = Message::Check.write(plan.own_mac, plan.own_mac);
            step.out.push(Outgoing { frame, actions: Move::to_own_flows() });
        }
        // A source that has restarted, or has missed it all, must still come to hear of it.
        self.due = now
            + match self.phase {
                Phase::Open if self.reading.is_none() => SELDOM,
                Phase::Telling | Phase::Opening if is_overdue => SOON,
                Phase::Telling | Phase::Opening if from.is_none_or(|it| it == 0) => URGENTLY,
                _ => {
                    let longer = (2 * self.pause).min(SELDOM);
                    mem::replace(&mut self.pause, longer)
                }
            };
    }
}

fn release(frame: Vec<u8>, plan: &Move, step: &mut Step<'_>) {
    step.out.extend(plan.as_sent().map(|actions| Outgoing { frame, actions }));
}
