//! Hands each question to the code that answers it, and chooses the answer's way back.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use flowsnap_compile::{Compile, Connection, Directory, Program, Question, RoutingError};
use flowsnap_engine::{Direction, Family, Neighbour, NeighbourId};
use flowsnap_flow::{Action, Flow, Key};

use crate::advertising::Advertising;
use crate::discovery::{self, Claim};
use crate::frame::Datagram;
use crate::lease::Lease;
use crate::moves::{MoveNews, Moves};
use crate::neighbours::{Neighbours, Step};
use crate::{errors, fragments};

/// A packet that the networks' bridge has sent up.
#[derive(Debug, Clone, Copy)]
pub struct Asked<'a> {
    /// Why.
    pub question: Question,
    /// Its ingress port and registers. Other fields are not read.
    pub packet: &'a Key,
    /// Its bytes, as the flows have left them.
    pub frame: &'a [u8],
}

/// A frame for the networks' bridge, which comes in on no port unless its first action sets one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outgoing {
    /// Its bytes.
    pub frame: Vec<u8>,
    /// What the bridge is to do with it.
    pub actions: Vec<Action>,
}

/// Answers for one switch. Times count from any moment, and never go back.
#[derive(Debug, Default)]
pub struct Responder {
    program: Program,
    advertising: Advertising,
    neighbours: Neighbours,
    moves: Moves,
    out: Vec<Outgoing>,
}

impl Responder {
    /// Answers by `program` from now on. It costs what has changed.
    pub fn follow(&mut self, program: &Program, now: Duration) {
        let old = mem::replace(&mut self.program, program.clone());
        self.advertising.follow(&old, program, now);
        self.neighbours.follow(&old, program, now);
        self.moves.follow(&old, &mut Step { program, now, out: &mut self.out });
    }

    /// The program that it answers by.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Takes in a packet.
    pub fn hear(&mut self, asked: Asked<'_>, now: Duration) {
        let network = self.program.directory().network_of(asked.packet);
        let step = &mut Step { program: &self.program, now, out: &mut self.out };
        match (asked.question, network) {
            (Question::Arrival | Question::Handover { .. } | Question::Stray(_), _) => {
                self.moves.hear(asked, step);
            }
            (Question::NextHop(mac, from), Some(network)) => {
                let id = (network.clone(), Directory::next_hop(asked.packet, Family::of(from)));
                // With a driver that seldom ticks, a question that was lost is still asked again.
                self.neighbours.retry(&id, step);
                self.neighbours.send(&id, (mac, from), asked.frame, step);
            }
            (Question::Announcement, Some(network)) => {
                if let Some(claim) = Claim::read(asked.frame) {
                    self.neighbours.learn(network, &claim, step);
                }
            }
            (Question::Error(RoutingError::TooBig(mtu), _), Some(network))
                if let Some(frames) = fragments::cut(asked.frame, mtu)
                    && let Some(actions) = self.program.directory().switch_on(network) =>
            {
                let again = |frame| Outgoing { frame, actions: actions.clone() };
                step.out.extend(frames.into_iter().map(again));
                // The userspace datapath reassembles no small pieces from the middle of a datagram.
                if Datagram::read(asked.frame).is_some_and(|it| it.is_fragment) {
                    step.out.extend(answer(step.program, asked));
                }
            }
            _ => step.out.extend(answer(step.program, asked)),
        }
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        let all = [self.neighbours.deadline(), self.advertising.deadline(), self.moves.deadline()];
        all.into_iter().flatten().min()
    }

    /// Does what is due. Returns whether it is time for [`count`](Self::count).
    #[must_use]
    pub fn tick(&mut self, now: Duration) -> bool {
        self.advertising.tick(&self.program, now, &mut self.out);
        self.neighbours.tick(&mut Step { program: &self.program, now, out: &mut self.out });
        self.moves.tick(&mut Step { program: &self.program, now, out: &mut self.out });
        self.neighbours.is_count_due(now)
    }

    /// Takes in the flows of the table [`Directory::NEIGHBOURS`], each with its count of packets.
    pub fn count(&mut self, flows: impl Iterator<Item = (Flow, u64)>, now: Duration) {
        self.neighbours.age(flows, &mut Step { program: &self.program, now, out: &mut self.out });
    }

    /// Whether it has work left on a move, even if its program has none.
    pub fn is_busy(&self) -> bool {
        self.moves.is_busy()
    }

    /// The conntrack zones of leaving guests, whose connections it waits for.
    pub fn wanted_zones(&self) -> Vec<u16> {
        self.moves.wanted_zones()
    }

    /// Takes in the TCP and UDP connections of one of those that have not closed.
    pub fn hear_connections(&mut self, zone: u16, connections: &[Connection]) {
        self.moves.hear_connections(zone, connections, &mut self.out);
    }

    /// Says whether the switch follows TCP whatever its sequence numbers, as the kernel does.
    pub fn set_lenient(&mut self, is_lenient: bool) {
        self.moves.is_lenient = is_lenient;
    }

    /// The milestones that moves have passed or left behind, for a report to the engine.
    pub fn take_move_news(&mut self) -> MoveNews {
        mem::take(&mut self.moves.news)
    }

    /// The frames to send, in order.
    pub fn take_frames(&mut self) -> Vec<Outgoing> {
        mem::take(&mut self.out)
    }

    /// The next hops that were learned or forgotten, for a report to the engine.
    pub fn take_news(&mut self) -> BTreeMap<NeighbourId, Option<Neighbour>> {
        mem::take(&mut self.neighbours.news)
    }
}

/// The answer to a question that depends on nothing but the program.
fn answer(program: &Program, Asked { question, packet, frame }: Asked<'_>) -> Option<Outgoing> {
    let directory = program.directory();
    let network = directory.network_of(packet)?;
    let to_guest = directory.back_to_guest(packet);
    let (frame, straight) = match question {
        Question::Lease => {
            // The port's number may have passed to another guest since the packet came.
            let lease = Lease::of(program, Directory::in_port(packet));
            (lease.filter(|lease| lease.is_on(network))?.answer(frame), to_guest)
        }
        Question::Solicitation(mac) => {
            let straight = to_guest.or_else(|| directory.back_to_provider(packet));
            (discovery::advertise(&Datagram::read(frame)?, mac), straight)
        }
        // It goes through its receiver's connection tracking, which may have to translate it.
        Question::Error(error, from) => {
            (errors::report(&Datagram::read(frame)?, error, from), None)
        }
        // A guest's firewall would drop it, since the connection was never recorded.
        Question::Refused => (errors::refuse(&Datagram::read(frame)?), to_guest),
        // What the receiver rejects has passed its sender's firewall, whose connection the answer ends.
        Question::Rejected => {
            let is_senders = Directory::judge_of(packet).1 == Direction::Egress;
            (errors::refuse(&Datagram::read(frame)?), to_guest.filter(|_| is_senders))
        }
        Question::NextHop(..)
        | Question::Announcement
        | Question::Stale
        | Question::Report
        | Question::RuleReport
        | Question::Arrival
        | Question::Handover { .. }
        | Question::Stray(_) => return None,
    };
    Some(Outgoing { frame: frame?, actions: straight.or_else(|| directory.switch_on(network))? })
}
