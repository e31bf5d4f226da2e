//! The connections of one zone.

use std::collections::HashMap;
use std::time::Duration;

use flowsnap_flow::protocol::ct_state;
use flowsnap_flow::{Nat, NatKind};

use super::connection::{Connection, Progress};
use super::fragments::Fragments;
use super::nat::{self, Rewrite};
use super::tuple::{Role, Tuple};
use flowsnap_xlate::CtAction;

#[derive(Debug, Default)]
pub(super) struct Zone {
    /// By the tuple of the packet that opened each.
    connections: HashMap<Tuple, Connection>,
    /// From each connection's reverse tuple to its forward one.
    replies: HashMap<Tuple, Tuple>,
    pub(super) fragments: Fragments,
    /// The generation of the program that gave the zone to its present owner.
    pub(super) since: u64,
}

/// One packet's question to a zone.
pub(super) struct Query<'a> {
    pub(super) tuple: Tuple,
    pub(super) role: Role,
    pub(super) action: &'a CtAction,
    /// What this zone found when it translated the packet in an earlier pass.
    pub(super) translated: Option<Finding>,
    pub(super) has_room: bool,
    pub(super) now: Duration,
}

/// What tracking tells the flows about a packet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Finding {
    pub(super) state: u8,
    pub(super) mark: u32,
    pub(super) label: u128,
    /// The tuple of the connection's first packet.
    pub(super) original: Option<Tuple>,
}

impl Finding {
    pub(super) const INVALID: Self = Self::alone(ct_state::INVALID, None);

    const fn alone(state: u8, original: Option<Tuple>) -> Self {
        Self { state, mark: 0, label: 0, original }
    }

    pub(super) fn nat_state(&self) -> u8 {
        self.state & (ct_state::SNAT | ct_state::DNAT)
    }
}

impl Zone {
    pub(super) fn len(&self) -> usize {
        self.connections.len()
    }

    pub(super) fn expire(&mut self, now: Duration) {
        for (_, gone) in self.connections.extract_if(|_, connection| connection.has_expired(now)) {
            self.replies.remove(&gone.reverse);
        }
        self.fragments.expire(now);
    }

    pub(super) fn track(&mut self, query: &Query) -> (Finding, Option<Rewrite>) {
        let Some((forward, is_reply)) = self.connection_of(query) else { return self.open(query) };
        let Some(connection) = self.connections.get_mut(&forward) else { return self.open(query) };
        let direction = if is_reply { ct_state::REPLY } else { 0 };
        let state = match query.role {
            Role::Error => ct_state::RELATED | direction,
            role => match connection.follow(&role, is_reply, query.now) {
                Progress::Unanswered => ct_state::NEW,
                Progress::Established => ct_state::ESTABLISHED | direction,
                Progress::Invalid => ct_state::INVALID,
                Progress::Reopened => {
                    self.remove(&forward);
                    return self.open(query);
                }
            },
        };
        conclude(connection, query, state, is_reply)
    }

    /// The forward tuple of the packet's connection, and whether the packet is a reply.
    fn connection_of(&mut self, query: &Query) -> Option<(Tuple, bool)> {
        let Some((forward, is_reply)) = self.find(&query.tuple, query.now) else {
            // Once translated, a packet no longer looks like its connection.
            let earlier = query.translated.filter(|_| query.action.nat.is_none())?;
            let (forward, _) = self.find(&earlier.original?, query.now)?;
            return Some((forward, earlier.state & ct_state::REPLY != 0));
        };
        if is_reply && query.action.force {
            self.remove(&forward);
            return None;
        }
        Some((forward, is_reply))
    }

    fn find(&mut self, tuple: &Tuple, now: Duration) -> Option<(Tuple, bool)> {
        let (connection, is_reply) = match self.connections.get(tuple) {
            Some(connection) => (connection, false),
            None => (self.connections.get(self.replies.get(tuple)?)?, true),
        };
        let forward = connection.forward;
        if connection.has_expired(now) {
            self.remove(&forward);
            return None;
        }
        Some((forward, is_reply))
    }

    fn remove(&mut self, forward: &Tuple) {
        if let Some(gone) = self.connections.remove(forward) {
            self.replies.remove(&gone.reverse);
        }
    }

    fn open(&mut self, query: &Query) -> (Finding, Option<Rewrite>) {
        let alone = |state| (Finding::alone(state, Some(query.tuple)), None);
        let Some(mut connection) = Connection::open(query.tuple, &query.role, query.now) else {
            return alone(ct_state::INVALID);
        };
        if !query.action.commit || !query.has_room {
            return alone(ct_state::NEW);
        }
        let is_free = |tuple: &Tuple| {
            !self.connections.contains_key(tuple) && !self.replies.contains_key(tuple)
        };
        if let Some(nat @ Nat { kind: NatKind::Source | NatKind::Destination, .. }) =
            query.action.nat
        {
            let Some(reverse) = nat::choose(query.tuple, &nat, is_free) else {
                return alone(ct_state::NEW);
            };
            (connection.reverse, connection.nat) = (reverse, Some(nat.kind));
        } else if !is_free(&connection.reverse) {
            // Its replies would look like the packets of a translated connection.
            return alone(ct_state::NEW);
        }
        let outcome = conclude(&mut connection, query, ct_state::NEW, false);
        self.replies.insert(connection.reverse, connection.forward);
        self.connections.insert(connection.forward, connection);
        outcome
    }
}

fn conclude(
    connection: &mut Connection,
    query: &Query,
    state: u8,
    is_reply: bool,
) -> (Finding, Option<Rewrite>) {
    let CtAction { mark, label, nat, .. } = *query.action;
    connection.mark = connection.mark & !mark.1 | mark.0 & mark.1;
    connection.label = connection.label & !label.1 | label.0 & label.1;
    let rewrite = Rewrite::of(connection, is_reply, matches!(query.role, Role::Error))
        .filter(|_| nat.is_some() && query.translated.is_none());
    let nat_state = rewrite.map(|it| it.state()).or(query.translated.map(|it| it.nat_state()));
    let finding = Finding {
        state: state | nat_state.unwrap_or(0),
        mark: connection.mark,
        label: connection.label,
        original: Some(connection.forward),
    };
    (finding, rewrite)
}
