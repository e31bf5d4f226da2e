//! The connections of one zone.

use std::net::IpAddr;
use std::ptr;
use std::time::Duration;

use flowsnap_engine::Family;
use flowsnap_flow::protocol::ct_state;
use flowsnap_flow::{FieldValue, Nat, NatKind};
use flowsnap_responder::Stale;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Request;
use super::connection::{Connection, Progress};
use super::fragments::Fragments;
use super::helpers::Expected;
use super::nat::{self, Rewrite};
use super::tuple::{Role, Tuple};
use crate::cache::Reads;

// In the order in which a packet needs them.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Zone {
    /// The generation of the program that gave the zone to its present owner.
    pub(super) since: u64,
    /// Random, since guests choose the tuples.
    hashing: RandomState,
    /// By the symmetric hash of the tuple that opened each, so one probe serves both directions.
    connections: HashTable<Connection>,
    /// From the reverse tuple of each translated connection to its forward one.
    replies: HashMap<Tuple, Tuple>,
    pub(super) fragments: Fragments,
    expected: Expected,
    /// The most connections that it may have.
    pub(super) limit: Option<u32>,
}

/// Where a connection is in its zone's table, until another is added.
type Place = usize;

/// One packet's question to a zone.
pub(super) struct Query<'a> {
    pub(super) tuple: &'a Tuple,
    pub(super) role: &'a Role,
    pub(super) action: &'a Request,
    pub(super) frame: &'a [u8],
    /// What this zone found when it translated the packet in an earlier pass.
    pub(super) translated: Option<&'a Finding>,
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

    pub(super) fn forget(&mut self, stale: &Stale) {
        let (family, addresses) =
            (Family::of(stale.addresses[0]), stale.addresses.map(IpAddr::to_bits));
        let ports = stale.ports.unwrap_or_default();
        let tuple =
            Tuple { family, protocol: stale.protocol, addresses, ports, icmp_types: [0; 2] };
        if stale.ports.is_some() {
            return self.place_of(&tuple).into_iter().for_each(|place| self.remove(place));
        }
        let is_meant = |it: &Tuple| Tuple { ports, icmp_types: [0; 2], ..*it } == tuple;
        for gone in self.connections.extract_if(|connection| is_meant(&connection.forward)) {
            self.replies.remove(&gone.reverse);
        }
    }

    pub(super) fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.connections.iter()
    }

    pub(super) fn expire(&mut self, now: Duration) {
        for gone in self.connections.extract_if(|connection| connection.has_expired(now)) {
            self.replies.remove(&gone.reverse);
        }
        self.fragments.expire(now);
        self.expected.expire(now);
    }

    #[inline]
    pub(super) fn track(
        &mut self,
        query: &Query,
        reads: &mut impl Reads,
    ) -> (Finding, Option<Rewrite>) {
        let Some((place, is_reply)) = self.connection_of(query) else { return self.open(query) };
        let Some(connection) = self.connections.get_bucket_mut(place) else {
            return self.open(query);
        };
        reads.read::<Connection>(connection);
        // hashbrown keeps its entries in falling order, below a control byte for each.
        let control = ptr::from_ref(connection).wrapping_add(place + 1).addr() + place;
        reads.read_at(control..control + 16);
        let direction = if is_reply { ct_state::REPLY } else { 0 };
        let state = match query.role {
            Role::Error => ct_state::RELATED | direction,
            role => match connection.follow(role, is_reply, query.now) {
                Progress::Unanswered => ct_state::NEW,
                Progress::Established => ct_state::ESTABLISHED | direction,
                Progress::Invalid => ct_state::INVALID,
                Progress::Reopened => {
                    self.remove(place);
                    return self.open(query);
                }
            },
        };
        let is_readable = state & (ct_state::INVALID | ct_state::RELATED) == 0;
        if connection.helper.is_some() && is_readable {
            self.expected.read(connection, is_reply, query.frame, query.now);
        }
        conclude(connection, query, state, is_reply)
    }

    /// The packet's connection, and whether the packet is a reply.
    #[inline]
    fn connection_of(&mut self, query: &Query) -> Option<(Place, bool)> {
        let Some((place, is_reply)) = self.find(query.tuple, query.now) else {
            // Once translated, a packet no longer looks like its connection.
            let earlier = query.translated.filter(|_| query.action.nat().is_none())?;
            let (place, _) = self.find(&earlier.original?, query.now)?;
            return Some((place, earlier.state & ct_state::REPLY != 0));
        };
        if is_reply && query.action.force {
            self.remove(place);
            return None;
        }
        Some((place, is_reply))
    }

    #[inline]
    fn find(&mut self, tuple: &Tuple, now: Duration) -> Option<(Place, bool)> {
        let place = self.place_of(tuple)?;
        let connection = self.connections.get_bucket(place)?;
        if connection.has_expired(now) {
            self.remove(place);
            return None;
        }
        Some((place, connection.forward != *tuple))
    }

    /// The connection that has this tuple in either direction.
    #[inline]
    fn place_of(&self, tuple: &Tuple) -> Option<Place> {
        let among_those_like = |forward: &Tuple| {
            let has_tuple = |it: &Connection| it.forward == *tuple || it.reverse == *tuple;
            self.connections.find_bucket_index(forward.symmetric_hash(&self.hashing), has_tuple)
        };
        among_those_like(tuple).or_else(|| among_those_like(self.replies.get(tuple)?))
    }

    fn remove(&mut self, place: Place) {
        if let Ok(entry) = self.connections.get_bucket_entry(place) {
            self.replies.remove(&entry.remove().0.reverse);
        }
    }

    #[inline(never)]
    fn open(&mut self, query: &Query) -> (Finding, Option<Rewrite>) {
        let alone = |state| (Finding::alone(state, Some(*query.tuple)), None);
        let Some(mut connection) = Connection::open(*query.tuple, query.role, query.now) else {
            return alone(ct_state::INVALID);
        };
        if let Some(heritage) = self.expected.find(query.tuple, query.now) {
            (connection.mark, connection.label) = (heritage.mark, heritage.label);
            connection.is_related = true;
        }
        let is_full = self.limit.is_some_and(|limit| self.len() >= limit as usize);
        if !query.action.commit && connection.is_related {
            let (mark, label, original) = (connection.mark, connection.label, Some(*query.tuple));
            return (
                Finding { state: ct_state::NEW | ct_state::RELATED, mark, label, original },
                None,
            );
        } else if !query.action.commit || !query.has_room || is_full {
            return alone(ct_state::NEW);
        }
        let is_free = |tuple: &Tuple| self.place_of(tuple).is_none();
        if let Some(nat @ Nat { kind: NatKind::Source | NatKind::Destination, .. }) =
            query.action.nat()
        {
            let Some(reverse) = nat::choose(*query.tuple, &nat, is_free) else {
                return alone(ct_state::NEW);
            };
            (connection.reverse, connection.nat) = (reverse, Some(nat.kind));
            self.replies.insert(reverse, connection.forward);
        } else if !is_free(&connection.reverse) {
            // Its replies would look like the packets of a translated connection.
            return alone(ct_state::NEW);
        }
        let outcome = conclude(&mut connection, query, ct_state::NEW, false);
        if connection.is_related {
            self.expected.fulfil(query.tuple);
        }
        connection.helper = query.action.rare.as_ref().and_then(|rare| rare.helper);
        if connection.helper.is_some() {
            self.expected.read(&connection, false, query.frame, query.now);
        }
        let hash = |connection: &Connection| connection.forward.symmetric_hash(&self.hashing);
        self.connections.insert_unique(hash(&connection), connection, hash);
        outcome
    }
}

#[inline]
fn conclude(
    connection: &mut Connection,
    query: &Query,
    state: u8,
    is_reply: bool,
) -> (Finding, Option<Rewrite>) {
    let (mark, mut rewrite) = (query.action.mark, None);
    connection.mark = connection.mark & !mark.1 | mark.0 & mark.1;
    if let Some(rare) = &query.action.rare {
        connection.label = connection.label & !rare.label.1 | rare.label.0 & rare.label.1;
        rewrite = Rewrite::of(connection, is_reply, matches!(query.role, Role::Error))
            .filter(|_| rare.nat.is_some() && query.translated.is_none());
    }
    let nat_state = rewrite.map(|it| it.state()).or(query.translated.map(|it| it.nat_state()));
    let related = if connection.is_related { ct_state::RELATED } else { 0 };
    let finding = Finding {
        state: state | related | nat_state.unwrap_or(0),
        mark: connection.mark,
        label: connection.label,
        original: Some(connection.forward),
    };
    (finding, rewrite)
}
