//! The flow-mods of one atomic update, encoded ahead of time.
//!
//! The switch drops a bundle that idles for ten seconds, so all is ready before it is opened.

use bytes::BufMut;
use flowsnap_flow::{Flow, FlowKey, Group, GroupId, Meter, Need};

use super::definitions::{put_deletion, put_group, put_meter};
use super::dump::Entry;
use super::encode::put_instructions;
use super::message::put_bundle_header;
use super::numbers::{ALL_TABLES, ANY, kind, xid};
use super::oxm::{put_empty_match, put_match};
use super::wire::{Encoded, Writer};

/// A larger flow would fit a message, but no reply: dumps would silently leave it out.
const MAX_FLOW_MOD: usize = 65_472;

const ADD: u8 = 0;
const DELETE: u8 = 3;
const DELETE_STRICT: u8 = 4;

/// The fixed part of a flow-mod.
#[derive(Default)]
struct Head {
    command: u8,
    table: u8,
    priority: u16,
    cookie: u64,
    timeouts: [u16; 2],
    flags: u16,
    importance: u16,
}

/// A change to a meter, which no bundle can hold.
#[derive(Debug)]
pub(crate) enum MeterMod {
    Add(Meter),
    Modify(Meter),
    Delete(u32),
}

impl MeterMod {
    pub(super) fn put(&self, out: &mut Vec<u8>, xid: u32) {
        match self {
            Self::Add(meter) => put_meter(out, xid, meter, false),
            Self::Modify(meter) => put_meter(out, xid, meter, true),
            &Self::Delete(id) => put_deletion(out, xid, Need::Meter(id)),
        }
    }
}

/// Changes to flows and groups, each wrapped for a bundle. One that cannot be encoded leaves no trace.
#[derive(Debug, Default)]
pub(crate) struct Bundle {
    pub(super) bytes: Vec<u8>,
    len: u32,
}

impl Bundle {
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// Adds a flow, or replaces the one with its key.
    pub(crate) fn add(&mut self, flow: &Flow) -> Encoded {
        let head = Head {
            command: ADD,
            table: flow.key.table.get(),
            priority: flow.key.priority,
            cookie: flow.cookie,
            timeouts: [flow.idle_timeout, flow.hard_timeout],
            flags: flow.flags.bits(),
            importance: flow.importance,
        };
        self.push(&head, |out| {
            put_match(out, &flow.key.matches)?;
            put_instructions(out, &flow.actions)
        })
    }

    pub(crate) fn delete(&mut self, key: &FlowKey) -> Encoded {
        let (table, priority) = (key.table.get(), key.priority);
        let head = Head { command: DELETE_STRICT, table, priority, ..Head::default() };
        self.push(&head, |out| put_match(out, &key.matches))
    }

    /// Deletes a dumped flow by the switch's own bytes, which we need not understand.
    pub(crate) fn delete_dumped(&mut self, entry: &Entry<'_>) -> Encoded {
        let (table, priority) = (entry.class.table.get(), entry.class.priority);
        let head = Head { command: DELETE_STRICT, table, priority, ..Head::default() };
        self.push(&head, |out| {
            out.put_slice(entry.matches);
            Ok(())
        })
    }

    pub(crate) fn delete_all(&mut self) -> Encoded {
        self.push(&Head { command: DELETE, table: ALL_TABLES, ..Head::default() }, |out| {
            put_empty_match(out);
            Ok(())
        })
    }

    pub(crate) fn put_group(&mut self, group: &Group) -> Encoded {
        self.wrap(|out, xid| put_group(out, xid, group))
    }

    pub(crate) fn delete_group(&mut self, id: GroupId) -> Encoded {
        self.wrap(|out, xid| {
            put_deletion(out, xid, Need::Group(id));
            Ok(())
        })
    }

    fn push(&mut self, head: &Head, body: impl FnOnce(&mut Vec<u8>) -> Encoded) -> Encoded {
        self.wrap(|out, xid| {
            let start = out.open_message(kind::FLOW_MOD, xid);
            out.put_u64(head.cookie);
            let any_cookie = 0;
            out.put_u64(any_cookie);
            out.put_slice(&[head.table, head.command]);
            out.put_u16(head.timeouts[0]);
            out.put_u16(head.timeouts[1]);
            out.put_u16(head.priority);
            for _buffer_port_and_group in 0..3 {
                out.put_u32(ANY);
            }
            out.put_u16(head.flags);
            out.put_u16(head.importance);
            body(out).map(|()| out.close(start))
        })
    }

    fn wrap(&mut self, message: impl FnOnce(&mut Vec<u8>, u32) -> Encoded) -> Encoded {
        let (out, xid) = (&mut self.bytes, xid::FIRST_FLOW_MOD + self.len);
        let wrapper = put_bundle_header(out, kind::BUNDLE_ADD, xid, 0);
        let start = out.len();
        let encoded = message(out, xid).and_then(|()| match out.len() - start {
            ..=MAX_FLOW_MOD => Ok(()),
            size => Err(format!("it takes {size} bytes, and the limit is {MAX_FLOW_MOD}")),
        });
        if encoded.is_ok() {
            out.close(wrapper);
            self.len += 1;
        } else {
            out.truncate(wrapper);
        }
        encoded
    }
}
