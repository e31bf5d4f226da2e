//! The switch's own controller: the responder that the connector has for a real one.
//!
//! It runs on the thread whose frame has asked, so an answer is part of that frame's outcome. It
//! catches up with the program only then, and costs nothing while nobody asks.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use flowsnap_compile::{CONTROLLER_ID, FlowChange, FlowTable, Program, Question};
use flowsnap_engine::Report;
use flowsnap_flow::Key;
use flowsnap_responder::{Asked, LogEntry, Logbook, Outgoing, Responder, Stale, announce};
use flowsnap_xlate::{BridgeId, Upcall};

use crate::cache::Installed;
use crate::conntrack::Conntrack;
use crate::switch::Loaded;

type Intake = Box<dyn Fn(Report) + Send + Sync>;
type Reader = Box<dyn Fn(LogEntry) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Answering {
    state: Mutex<State>,
    /// Takes what is learned to the engine. Without it, next hops never become flows.
    pub(crate) intake: OnceLock<Intake>,
    /// Takes the packet log.
    pub(crate) reader: OnceLock<Reader>,
}

#[derive(Default)]
struct State {
    responder: Responder,
    logbook: Logbook,
    followed: Option<u64>,
    /// The flows whose addresses have been announced.
    announced: FlowTable,
}

pub(crate) fn networks_bridge(program: &Program) -> Option<BridgeId> {
    program.snapshot().networks_bridge().map(|name| BridgeId::of(name))
}

impl Answering {
    /// The frames that `frame` causes by coming up, if it `passes` the meter of its copy.
    pub(crate) fn hear(
        &self,
        installed: &Installed<Loaded>,
        (upcall, frame): (&Upcall, &[u8]),
        conntrack: &Conntrack,
        passes: bool,
        now: Duration,
    ) -> Vec<Outgoing> {
        self.run((installed, conntrack), now, |state, program| {
            let is_ours =
                upcall.id == CONTROLLER_ID && networks_bridge(program) == Some(upcall.bridge);
            if let Some(question) = Question::read(&upcall.userdata).filter(|_| is_ours) {
                let asked = Asked { question, packet: &upcall.restored(Key::ZERO), frame };
                if question == Question::Report {
                    state.logbook.count_one(asked, passes);
                }
                match Stale::of(asked) {
                    _ if !passes => {}
                    Some(stale) => conntrack.forget(&stale),
                    None => {
                        state.logbook.hear(asked, now);
                        state.responder.hear(asked, now);
                    }
                }
            }
            Vec::new()
        })
    }

    /// The frames that are due unasked.
    pub(crate) fn tick(
        &self,
        installed: &Installed<Loaded>,
        conntrack: &Conntrack,
        now: Duration,
    ) -> Vec<Outgoing> {
        self.run((installed, conntrack), now, |state, program| {
            state.logbook.settle();
            // Flows have no counters here, so a next hop in use is forgotten too. That loses no frame.
            if state.responder.tick(now) {
                state.responder.count(std::iter::empty(), now);
            }
            let bridge = program.snapshot().networks_bridge();
            let table = bridge.and_then(|it| program.tables().get(it)).cloned().unwrap_or_default();
            let older = std::mem::replace(&mut state.announced, table);
            let announcement = |change| match change {
                FlowChange::Put(flow) => announce(program, flow),
                FlowChange::Remove(_) => None,
            };
            state.announced.changes_since(&older).filter_map(announcement).collect()
        })
    }

    fn run(
        &self,
        (Installed { generation, program }, conntrack): (&Installed<Loaded>, &Conntrack),
        now: Duration,
        work: impl FnOnce(&mut State, &Program) -> Vec<Outgoing>,
    ) -> Vec<Outgoing> {
        let Some(program) = &program.source else { return Vec::new() };
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        // Another thread's frame may have met a newer program.
        if state.followed < Some(*generation) {
            state.followed = Some(*generation);
            state.responder.follow(program, now);
            state.logbook.follow(program);
        }
        let mut frames = work(&mut state, program);
        for zone in state.responder.wanted_zones() {
            state.responder.hear_connections(zone, &conntrack.open_connections(zone, now));
        }
        frames.extend(state.responder.take_frames());
        for entry in state.logbook.take_entries() {
            if let Some(reader) = self.reader.get() {
                reader(entry);
            }
        }
        let mut report = Report::new();
        state.responder.take_news().into_iter().for_each(|(id, it)| report.set_neighbour(id, it));
        for (id, peer) in state.responder.take_move_news() {
            report.set_milestone(id, peer);
        }
        if let Some(intake) = self.intake.get().filter(|_| !report.is_empty()) {
            intake(report);
        }
        frames
    }
}
