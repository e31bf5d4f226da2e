//! What ovsdb-server sends, through framing and rows into the replica. How the stream is cut into
//! reads must make no difference.

use std::time::{Duration, Instant};

use bytes::BytesMut;

use crate::ovsdb::{Access, Event, OvsdbSession, Replica, Table, Touched};
use crate::session::{Fault, Session};

/// Says whether the session took all of it.
pub fn run(data: &[u8]) -> bool {
    let (events, end) = receive(data, usize::MAX);
    let in_pieces = receive(data, 1 + data.len() % 61);
    assert_eq!(format!("{:?}", (&events, &end)), format!("{in_pieces:?}"));

    let (mut replica, mut touched) = (Replica::default(), Touched::default());
    for event in events {
        if let Event::Contents(updates) | Event::Updated(updates) = event {
            replica.apply(updates, &mut touched);
        }
    }
    touched.interfaces.iter().for_each(|name| _ = replica.plug(name));
    touched.iface_ids.iter().for_each(|id| _ = replica.plugs_with_iface_id(id).count());
    replica.squatters();
    for table in [Table::Bridge, Table::Port, Table::Interface] {
        assert_eq!(replica.all(table).count(), replica.count(table));
    }
    end.is_ok()
}

fn receive(data: &[u8], read_size: usize) -> (Vec<Event>, Result<(), Fault>) {
    let (now, mut input) = (Instant::now(), BytesMut::new());
    let mut session = OvsdbSession::new(Access::Exclusive, Duration::from_secs(60), now);
    let end = data.chunks(read_size).try_for_each(|piece| {
        input.extend_from_slice(piece);
        session.handle_input(&mut input, now)
    });
    (std::iter::from_fn(|| session.poll_event()).collect(), end)
}
