//! The flow monitor of Open vSwitch before 3.0, which has it only as an extension of OpenFlow 1.0.
//!
//! It needs a connection of its own, so it reports our changes like anyone else's.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use flowsnap_flow::TableId;

use super::message::FlowClass;
use super::numbers::{ALL_TABLES, NICIRA, kind, xid};
use super::wire::{Decoded, HEADER_LEN, Reader, Writer};
use crate::session::{Fault, Liveness, Outbox, Session};

const VERSION: u8 = 1;

/// The types of message whose numbers differ from those of later versions.
const STATISTICS_REQUEST: u8 = 16;
const STATISTICS_REPLY: u8 = 17;
const BARRIER_REQUEST: u8 = 18;
const BARRIER_REPLY: u8 = 19;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// One entry for each flow that was changed. `None` is any number of flows, of any class.
    Changed(Vec<Option<FlowClass>>),
    /// The answer to a request: all that happened before it has been reported.
    CaughtUp,
}

#[derive(Debug)]
pub(crate) struct OldMonitor {
    liveness: Liveness,
    outbox: Outbox,
    events: VecDeque<News>,
}

impl OldMonitor {
    pub(crate) fn new(silence_limit: Duration, now: Instant) -> Self {
        let liveness = Liveness::new(silence_limit, now);
        let mut monitor = Self { liveness, outbox: Outbox::default(), events: VecDeque::new() };
        monitor.send(kind::HELLO, xid::OTHER, |_| {});
        monitor.send(kind::EXPERIMENTER, xid::OTHER, put_controller_id);
        monitor.send(STATISTICS_REQUEST, xid::OTHER, put_monitor);
        monitor
    }

    fn send(&mut self, kind: u8, xid: u32, body: impl FnOnce(&mut Vec<u8>)) {
        let mut out = Vec::new();
        let start = out.open_item(u16::from_be_bytes([VERSION, kind]));
        out.put_u32(xid);
        body(&mut out);
        out.set_length(start);
        self.outbox.push(out);
    }

    fn handle_message(&mut self, mut body: Reader<'_>) -> Result<(), Fault> {
        const PAUSED: u32 = 22;
        let (kind, xid) = (body.skip(1)?.u8()?, body.skip(2)?.u32()?);
        match kind {
            kind::ERROR => {
                let (kind, code) = (body.u16()?, body.u16()?);
                return Err(Fault::Refused(format!("OpenFlow error {kind}/{code}")));
            }
            kind::ECHO_REQUEST => self.send(kind::ECHO_REPLY, xid, |out| out.put_slice(body.0)),
            kind::EXPERIMENTER if body.skip(4)?.u32()? == PAUSED => {
                self.events.push_back(News::Changed(vec![None]));
            }
            STATISTICS_REPLY => self.events.push_back(News::Changed(read_changes(body)?)),
            BARRIER_REPLY => self.events.push_back(News::CaughtUp),
            _ => {}
        }
        Ok(())
    }
}

/// While a client of this version has the id 0, a table miss goes to the controller.
fn put_controller_id(out: &mut Vec<u8>) {
    const SET_CONTROLLER_ID: u32 = 20;
    const UNLIKELY_ID: u64 = 0xf10e;
    out.put_u32(NICIRA);
    out.put_u32(SET_CONTROLLER_ID);
    out.put_u64(UNLIKELY_ID);
}

fn put_monitor(out: &mut Vec<u8>) {
    const VENDOR_STATISTICS: u16 = 0xffff;
    const FLOW_MONITOR: u32 = 2;
    const ID: u32 = 1;
    const ADDED_REMOVED_MODIFIED: u16 = 0b1110;
    const ANY_PORT: u16 = 0xffff;
    out.put_u16(VENDOR_STATISTICS);
    out.put_zeros(2);
    out.put_u32(NICIRA);
    out.put_u32(FLOW_MONITOR);
    out.put_zeros(4);
    out.put_u32(ID);
    out.put_u16(ADDED_REMOVED_MODIFIED);
    out.put_u16(ANY_PORT);
    let match_length = 0;
    out.put_u16(match_length);
    out.put_u8(ALL_TABLES);
    out.put_zeros(5);
}

/// Flows that reach their timeout are left out.
fn read_changes(mut body: Reader<'_>) -> Decoded<Vec<Option<FlowClass>>> {
    const REMOVED: u16 = 1;
    const LAST_TIMEOUT_REASON: u16 = 1;
    const VENDOR_HEADER: usize = 16;
    body.skip(VENDOR_HEADER)?;
    let mut changes = Vec::new();
    while !body.is_empty() {
        let mut update = body.record()?;
        let (event, reason, priority) = (update.u16()?, update.u16()?, update.u16()?);
        let (table, cookie) = (TableId::new(update.skip(6)?.u8()?), update.skip(1)?.u64()?);
        if event != REMOVED || reason > LAST_TIMEOUT_REASON {
            changes.push(Some(FlowClass { table, priority, cookie }));
        }
    }
    Ok(changes)
}

impl Session for OldMonitor {
    /// Asks for [`News::CaughtUp`].
    type Request = ();
    type Event = News;

    fn handle_request(&mut self, (): ()) {
        self.send(BARRIER_REQUEST, xid::OTHER, |_| {});
    }

    fn handle_input(&mut self, input: &mut BytesMut, now: Instant) -> Result<(), Fault> {
        while let Some(&[_, _, high, low]) = input.first_chunk() {
            let length = usize::from(u16::from_be_bytes([high, low]));
            if length < HEADER_LEN {
                return Err(Fault::garbage(format!("a message of {length} bytes")));
            } else if length > input.len() {
                break;
            }
            self.liveness.heard(now);
            self.handle_message(Reader(&input.split_to(length)))?;
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), Fault> {
        if self.liveness.should_probe(now)? {
            self.send(kind::ECHO_REQUEST, xid::OTHER, |_| {});
        }
        Ok(())
    }

    fn deadline(&self) -> Instant {
        self.liveness.deadline()
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn poll_event(&mut self) -> Option<News> {
        self.events.pop_front()
    }
}
