//! Hands guests over between the two hosts of their moves.
//!
//! What is known here reaches the flows as [milestones](Milestone) in a report. It is read back from
//! a program only once, at the start: later programs lag behind it.

mod arrival;
mod departure;
mod message;
mod reminders;
mod resumption;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use flowsnap_compile::{Compile, Connection, Directory, Move, Program, Question, Side};
use flowsnap_engine::{Milestone, MilestoneId, Name, milestones};

use self::arrival::Arrival;
use self::departure::Departure;
use self::message::Message;
use self::reminders::Reminders;
use self::resumption::Resumption;
use crate::neighbours::Step;
use crate::{Asked, Outgoing};

/// Milestones that are passed, each with the other host of its move, or that no longer hold.
pub type MoveNews = BTreeMap<MilestoneId, Option<Name>>;

#[derive(Debug, Default)]
pub(crate) struct Moves {
    movers: BTreeMap<Name, Mover>,
    reminders: Reminders,
    has_started: bool,
    pub(crate) is_lenient: bool,
    pub(crate) news: MoveNews,
}

#[derive(Debug)]
struct Mover {
    plan: Arc<Move>,
    /// The port's last zone. It still has the connections when the guest's device has gone.
    zone: Option<u16>,
    part: Part,
    /// It goes on if the guest sets out again at once.
    resumption: Resumption,
    /// For each of [`Milestone::ALL`].
    reported: [Option<Name>; 3],
}

#[derive(Debug)]
enum Part {
    Leaving(Departure),
    Coming(Arrival),
    Staying,
}

fn tell(message: &Message, plan: &Move, out: &mut Vec<Outgoing>) {
    let outgoing =
        |actions| Outgoing { frame: message.write(plan.own_mac, plan.peer_mac), actions };
    out.extend(plan.to_peer().map(outgoing));
}

impl Moves {
    pub(crate) fn follow(&mut self, old: &Program, step: &mut Step<'_>) {
        let (new, is_first) = (step.program, !mem::replace(&mut self.has_started, true));
        let passed = milestones(new.snapshot());
        for change in old.directory().moves().diff(new.directory().moves()) {
            let (port, mover) = (change.key, self.movers.remove(change.key));
            // The move is over. Unless it was called off, this host has nothing to announce.
            if let Some(Mover { part: Part::Leaving(it), .. }) = &mover
                && it.has_left
                && change.new.is_none_or(|new| new.side == Side::Home)
            {
                self.reminders.add(port, step.now);
            }
            let Some(plan) = change.new else {
                self.news.extend(Milestone::ALL.map(|it| ((port.clone(), it), None)));
                continue;
            };
            let mut mover = mover.unwrap_or_else(|| Mover {
                plan: Arc::clone(plan),
                zone: None,
                part: Part::new(plan, is_first, step.now),
                resumption: Resumption::default(),
                reported: Milestone::ALL.map(|it| passed.get(&(port.clone(), it)).cloned()),
            });
            mover.follow(plan, step.now);
            self.movers.insert(port.clone(), mover);
        }
        let ownerless = passed.keys().filter(|(port, _)| !self.movers.contains_key(port));
        self.news.extend(ownerless.map(|id| (id.clone(), None)));
        self.tick(step);
    }

    pub(crate) fn hear(
        &mut self,
        Asked { question, packet, frame }: Asked<'_>,
        step: &mut Step<'_>,
    ) {
        let message =
            matches!(question, Question::Handover { .. }).then(|| Message::read(frame)).flatten();
        let is_about = |plan: &Move| match question {
            Question::Arrival => plan.number() == Some(Directory::in_port(packet)),
            Question::Stray(_) => plan.is_judging(packet),
            _ => message.as_ref().is_some_and(|(to, _)| *to == plan.own_mac),
        };
        let Some((port, mover)) = self.movers.iter_mut().find(|(_, it)| is_about(&it.plan)) else {
            return;
        };
        let Mover { plan, part, resumption, .. } = &mut *mover;
        match (question, part, message) {
            (Question::Arrival, Part::Coming(arrival), _) => arrival.hold(frame, plan, step),
            (Question::Stray(direction), ..) => resumption.hear((frame, direction), plan, step),
            (Question::Handover { has_guest }, Part::Coming(arrival), Some((_, message))) => {
                let was_open = arrival.is_open();
                arrival.hear((message, has_guest), resumption, plan, step);
                if arrival.is_open() && !was_open {
                    self.reminders.add(port, step.now);
                }
            }
            (Question::Handover { has_guest }, Part::Leaving(departure), Some((_, message))) => {
                departure.hear(&message, has_guest, plan, step.out);
            }
            _ => {}
        }
        mover.advance(self.is_lenient, step);
        mover.report(port, &mut self.news);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.movers.values().filter_map(Mover::deadline).chain(self.reminders.deadline()).min()
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.movers.is_empty() || self.reminders.deadline().is_some()
    }

    pub(crate) fn tick(&mut self, step: &mut Step<'_>) {
        self.reminders.tick(step);
        for (port, mover) in &mut self.movers {
            mover.advance(self.is_lenient, step);
            mover.report(port, &mut self.news);
        }
    }

    pub(crate) fn wanted_zones(&self) -> Vec<u16> {
        let waits = |it: &&Mover| matches!(&it.part, Part::Leaving(it) if it.wants_connections());
        self.movers.values().filter(waits).filter_map(|mover| mover.zone).collect()
    }

    pub(crate) fn hear_connections(
        &mut self,
        zone: u16,
        found: &[Connection],
        out: &mut Vec<Outgoing>,
    ) {
        let movers = self.movers.values_mut().filter(|mover| mover.zone == Some(zone));
        movers.for_each(|mover| mover.list(found, out));
    }
}

impl Part {
    fn new(plan: &Move, trusts_plan: bool, now: Duration) -> Self {
        match plan.side {
            Side::Source => Self::Leaving(Departure::new(trusts_plan && !plan.has_guest)),
            Side::Target => Self::Coming(Arrival::new(trusts_plan && plan.has_guest, now)),
            Side::Home => Self::Staying,
        }
    }
}

impl Mover {
    fn follow(&mut self, plan: &Arc<Move>, now: Duration) {
        let old = mem::replace(&mut self.plan, Arc::clone(plan));
        if old.life != plan.life {
            (self.zone, self.resumption) = (None, Resumption::default());
        }
        self.zone = plan.zone().or(self.zone);
        let is_same_move = (old.life, old.own_mac) == (plan.life, plan.own_mac);
        match (&mut self.part, plan.side) {
            (Part::Coming(arrival), Side::Home) if is_same_move => arrival.begin(now),
            _ if is_same_move && old.side == plan.side => {}
            _ => self.part = Part::new(plan, false, now),
        }
    }

    fn list(&mut self, found: &[Connection], out: &mut Vec<Outgoing>) {
        if let Part::Leaving(departure) = &mut self.part
            && departure.wants_connections()
        {
            departure.list(found.iter().copied().chain(self.resumption.missing()), &self.plan, out);
        }
    }

    /// Whether the guest can be probed.
    fn is_open(&self) -> bool {
        !matches!(&self.part, Part::Coming(arrival) if !arrival.is_open())
    }

    fn deadline(&self) -> Option<Duration> {
        let asking = if let Part::Coming(it) = &self.part { Some(it.deadline()) } else { None };
        self.resumption.deadline().filter(|_| self.is_open()).into_iter().chain(asking).min()
    }

    fn advance(&mut self, is_lenient: bool, step: &mut Step<'_>) {
        if self.zone.is_none() {
            self.list(&[], step.out);
        }
        if let Part::Coming(arrival) = &mut self.part {
            arrival.advance(&mut self.resumption, &self.plan, step);
        }
        if self.is_open() {
            self.resumption.advance(is_lenient, &self.plan, step);
        } else {
            self.resumption.postpone(step.now);
        }
    }

    fn report(&mut self, port: &Name, news: &mut MoveNews) {
        let holds = |milestone| match (milestone, &self.part) {
            (Milestone::Left, Part::Leaving(departure)) => departure.has_left,
            (Milestone::Arrived, Part::Coming(it)) => {
                it.has_arrived() && self.plan.side == Side::Target
            }
            (Milestone::Resuming, Part::Coming(arrival)) if !arrival.is_done() => true,
            (Milestone::Resuming, _) => !self.resumption.is_over(),
            _ => false,
        };
        for (milestone, reported) in Milestone::ALL.into_iter().zip(&mut self.reported) {
            let peer = holds(milestone).then_some(&self.plan.peer);
            if reported.as_ref() != peer {
                *reported = peer.cloned();
                news.insert((port.clone(), milestone), peer.cloned());
            }
        }
    }
}
