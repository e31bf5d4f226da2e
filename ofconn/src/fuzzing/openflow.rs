//! What a bridge sends to a session that asks for a dump, an update and a count, over and over.
//! Each listed flow is decoded, printed and encoded again.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use flowsnap_flow::Flow;

use crate::openflow::{Bundle, Dump, Event, OpenFlowSession, Request, stored_key};
use crate::session::Session;

const HELLO: &[u8] = b"\x06\x00\x00\x08\0\0\0\0";

/// Says whether the session got more than one answer.
pub fn run(data: &[u8]) -> bool {
    let (mut session, mut input, mut answers) = (session(), BytesMut::new(), 0);
    // No piece ends two messages, so each answer is seen before the next message arrives.
    for piece in data.chunks(7) {
        input.extend_from_slice(piece);
        if session.handle_input(&mut input, Instant::now()).is_err() {
            return false;
        }
        while let Some(event) = session.poll_event() {
            match event {
                Event::Changed(_) | Event::Ports(_) => continue,
                Event::Dumped(dump) => inspect(&dump),
                _ => {}
            }
            session.handle_request(match answers % 3 {
                0 => Request::Dump,
                1 => update(Bundle::delete_all).unwrap(),
                _ => Request::Count,
            });
            answers += 1;
        }
    }
    answers > 1
}

fn inspect(dump: &Dump) {
    assert_eq!(dump.entries().count(), dump.len());
    for entry in dump.entries() {
        _ = Bundle::default().delete_dumped(&entry);
        let Some(flow) = entry.flow() else { continue };
        assert!(flow.to_string().contains("actions="));
        entry.equals(&flow, &mut Vec::new());
        _ = Bundle::default().add(&flow);
    }
}

fn session() -> OpenFlowSession {
    OpenFlowSession::new(Duration::from_secs(60), Instant::now())
}

fn update(fill: impl FnOnce(&mut Bundle) -> Result<(), String>) -> Option<Request> {
    let mut bundle = Bundle::default();
    fill(&mut bundle).ok()?;
    Some(Request::Update(bundle))
}

/// The greeting and the dump of a bridge that was sent `flow`, if it can be sent.
pub fn listing(flow: &Flow) -> Option<Vec<u8>> {
    const BUNDLE_AND_MESSAGE_HEADERS: usize = 24;
    const NO_STATISTICS: &[u8] = b"\0\0\0\x04\0\0\0\0";
    let mut session = session();
    session.handle_request(update(|bundle| bundle.add(flow))?);
    for _hello_and_opening in 0..2 {
        let length = session.outbox().front().len();
        session.outbox().advance(length);
    }
    let (head, rest) = session.outbox().front()[BUNDLE_AND_MESSAGE_HEADERS..].split_at(40);
    let match_length = usize::from(u16::from_be_bytes([rest[2], rest[3]])).next_multiple_of(8);
    let (matches, instructions) = rest.split_at(match_length);
    let (cookie, table, timeouts) = (&head[..8], head[16], &head[18..22]);
    let (priority, flags_and_importance) = (&head[22..24], &head[36..]);
    let head = [&[0, 0, table, 0], priority, timeouts, flags_and_importance, cookie].concat();
    let entry = [&head, matches, NO_STATISTICS, instructions].concat();
    let length = |headers: usize| ((entry.len() + headers) as u16).to_be_bytes();
    let last_part_of_flows = b"\0\0\0\0\0\x01\0\0\0\0\0\0";
    Some([HELLO, b"\x06\x13", &length(18), last_part_of_flows, &length(2), &entry].concat())
}

/// Checks that `flow` reads back as it was sent. Otherwise the connector would take its own flow for
/// drift, and mend it for ever.
pub fn assert_listed_as_sent(flow: &Flow) {
    let Some(bytes) = listing(flow) else { return };
    let (mut session, (hello, reply)) = (session(), bytes.split_at(HELLO.len()));
    session.handle_input(&mut hello.into(), Instant::now()).unwrap();
    session.poll_event();
    session.handle_request(Request::Dump);
    session.handle_input(&mut reply.into(), Instant::now()).unwrap();
    let Some(Event::Dumped(dump)) = session.poll_event() else { panic!("no dump of {flow}") };
    let entry = dump.entries().next().unwrap();
    assert_eq!(entry.key(), stored_key(&flow.key).or(Some(flow.key.clone())), "{flow}");
    assert!(entry.equals(flow, &mut Vec::new()), "{flow}");
}
