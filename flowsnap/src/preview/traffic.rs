//! Finding connections in captured frames.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use flowsnap_flow::Key;

use super::connection::{Connection, Identity};
use crate::embedded::{Damage, read_frame};

/// The connections in a capture. It keeps one entry for each, and no frames.
#[derive(Debug, Clone, Default)]
pub struct Traffic {
    connections: Vec<Connection>,
    places: HashMap<Identity, usize>,
    other_frames: u64,
}

impl Traffic {
    /// No traffic.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes in the next Ethernet frame, which may have been cut after its headers.
    pub fn add(&mut self, frame: &[u8]) {
        let Some(seen) = headers_of(frame).as_ref().and_then(Connection::of) else {
            self.other_frames += 1;
            return;
        };
        let mut answered = seen.as_if_balanced().into_iter().map(|it| (it.identity(), it));
        if let Some((place, seen)) =
            answered.find_map(|(id, it)| Some((*self.places.get(&id)?, it)))
        {
            return self.connections[place].absorb(&seen);
        }
        match self.places.entry(seen.identity()) {
            Entry::Occupied(place) => self.connections[*place.get()].absorb(&seen),
            Entry::Vacant(place) => {
                place.insert(self.connections.len());
                self.connections.push(seen);
            }
        }
    }

    /// The connections, in the order of their first frames.
    pub fn connections(&self) -> &[Connection] {
        &self.connections
    }

    /// How many frames belong to no connection: broadcast, multicast, what is not IP, later
    /// fragments, ICMP other than queries, and damaged frames.
    pub fn other_frames(&self) -> u64 {
        self.other_frames
    }
}

/// The switch takes a frame that is shorter than its IP header says for a damaged one. Here a snap
/// length is the likelier cause, so the payload is made up.
fn headers_of(frame: &[u8]) -> Option<Key> {
    const LEAST_HEADERS: usize = 14 + 20 + 4;
    const LONGEST: usize = 14 + 4 + 40 + u16::MAX as usize;
    match read_frame(frame) {
        (key, None) => Some(key),
        (_, Some(Damage::Network)) if (LEAST_HEADERS..LONGEST).contains(&frame.len()) => {
            // Headers that were themselves cut would read differently with another filler.
            let [zeros, ones] = [0, 0xff].map(|filler| {
                let mut whole = frame.to_vec();
                whole.resize(LONGEST, filler);
                read_frame(&whole)
            });
            (zeros == ones && zeros.1.is_none()).then_some(zeros.0)
        }
        _ => None,
    }
}
