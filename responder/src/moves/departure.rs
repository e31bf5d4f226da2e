//! The source's side of a move. It believes what the target last said.

use flowsnap_compile::{Connection, Move};

use super::message::{IN_A_PAGE, Message, PAGES_AT_ONCE};
use super::tell;
use crate::Outgoing;

/// More would keep the guest waiting for seconds.
pub(super) const MOST_CONNECTIONS: usize = 50_000;

#[derive(Debug, Default)]
pub(super) struct Departure {
    pub(super) has_left: bool,
    round: Option<u64>,
    /// The connections of that round. `None` until the switch has been asked.
    listed: Option<Vec<Connection>>,
}

impl Departure {
    /// For a guest that has left already, or has not.
    pub(super) fn new(has_left: bool) -> Self {
        Self { has_left, ..Self::default() }
    }

    /// `is_open` is whether the installed flows still serve the guest.
    pub(super) fn hear(
        &mut self,
        message: &Message,
        is_open: bool,
        plan: &Move,
        out: &mut Vec<Outgoing>,
    ) {
        let &Message::Ask { round, has_arrived, from } = message else { return };
        self.has_left = has_arrived;
        if let Some(from) = from {
            if self.round.replace(round) != Some(round) {
                self.listed = None;
            }
            self.send_pages(from, plan, out);
        }
        if has_arrived && !is_open {
            tell(&Message::Gone { round }, plan, out);
        }
    }

    pub(super) fn wants_connections(&self) -> bool {
        self.round.is_some() && self.listed.is_none()
    }

    pub(super) fn list(
        &mut self,
        all: impl Iterator<Item = Connection>,
        plan: &Move,
        out: &mut Vec<Outgoing>,
    ) {
        self.listed = Some(all.filter(Connection::is_portable).take(MOST_CONNECTIONS).collect());
        self.send_pages(0, plan, out);
    }

    fn send_pages(&self, from: u16, plan: &Move, out: &mut Vec<Outgoing>) {
        let (Some(round), Some(listed)) = (self.round, &self.listed) else { return };
        let pages = listed.len().div_ceil(IN_A_PAGE).max(1) as u16;
        for index in (from..pages).take(PAGES_AT_ONCE.into()) {
            let connections =
                listed.chunks(IN_A_PAGE).nth(index.into()).unwrap_or_default().to_vec();
            tell(&Message::Page { round, index, pages, connections }, plan, out);
        }
    }
}
