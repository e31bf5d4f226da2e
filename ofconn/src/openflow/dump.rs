//! A bridge's flows as the switch lists them. They are decoded only as far as they are looked at.

use bytes::Bytes;
use flowsnap_compile::counter_tag;
use flowsnap_flow::{Flow, FlowFlags, FlowKey, TableId};

use super::decode::read_instructions;
use super::encode::put_instructions;
use super::message::{FlowClass, read_statistic};
use super::oxm::{put_match, read_match};
use super::wire::{Decoded, Reader};

/// Every flow that the switch would list.
#[derive(Debug, Default)]
pub(crate) struct Dump {
    replies: Vec<Bytes>,
    len: usize,
}

impl Dump {
    /// Takes in the body of one reply, and checks its framing.
    pub(super) fn extend(&mut self, reply: Bytes) -> Decoded<()> {
        let mut reader = Reader(&reply);
        while !reader.is_empty() {
            Entry::read(&mut reader)?;
            self.len += 1;
        }
        self.replies.push(reply);
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The tag and the count of packets of each flow that has a tag.
    pub(crate) fn tagged(&self) -> impl Iterator<Item = (u32, u64)> {
        self.entries().filter_map(|entry| counter_tag(entry.class.cookie).zip(entry.packets()))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.replies.iter().flat_map(|reply| {
            let mut reader = Reader(reply);
            std::iter::from_fn(move || Entry::read(&mut reader).ok())
        })
    }
}

/// One dumped flow.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) class: FlowClass,
    timeouts: [u16; 2],
    flags: FlowFlags,
    importance: u16,
    pub(super) matches: &'a [u8],
    statistics: Reader<'a>,
    instructions: &'a [u8],
}

impl<'a> Entry<'a> {
    fn read(reader: &mut Reader<'a>) -> Decoded<Self> {
        let mut body = reader.record()?;
        let table = TableId::new(body.skip(2)?.u8()?);
        let priority = body.skip(1)?.u16()?;
        let timeouts = [body.u16()?, body.u16()?];
        let (flags, importance) = (FlowFlags::from_bits(body.u16()?), body.u16()?);
        let class = FlowClass { table, priority, cookie: body.u64()? };
        let from_match = body.0;
        body.item()?;
        let matches = &from_match[..from_match.len() - body.0.len()];
        let (_, statistics) = body.item()?;
        Ok(Self { class, timeouts, flags, importance, matches, statistics, instructions: body.0 })
    }

    /// `None` if it matches on a field that is not known here.
    pub(crate) fn key(&self) -> Option<FlowKey> {
        let matches = read_match(Reader(self.matches)).ok()?;
        Some(FlowKey::new(self.class.table, self.class.priority, matches))
    }

    pub(crate) fn flow(&self) -> Option<Flow> {
        let actions = read_instructions(self.instructions);
        let mut flow = Flow::new(self.key()?, actions).with_cookie(self.class.cookie);
        [flow.idle_timeout, flow.hard_timeout] = self.timeouts;
        (flow.flags, flow.importance) = (self.flags, self.importance);
        Some(flow)
    }

    /// How many packets have matched it.
    pub(crate) fn packets(&self) -> Option<u64> {
        const PACKET_COUNT: u8 = 4;
        read_statistic(self.statistics, PACKET_COUNT).ok()
    }

    /// Whether adding `flow`, which has this entry's key, would change nothing.
    pub(crate) fn equals(&self, flow: &Flow, scratch: &mut Vec<u8>) -> bool {
        // The switch reads a cookie of all ones as "keep what is there".
        let same_cookie = flow.cookie == self.class.cookie || flow.cookie == u64::MAX;
        scratch.clear();
        same_cookie
            && [flow.idle_timeout, flow.hard_timeout] == self.timeouts
            && (flow.flags, flow.importance) == (self.flags, self.importance)
            && put_instructions(scratch, &flow.actions).is_ok()
            // Most actions come back byte for byte, and a few in another spelling.
            && (scratch == self.instructions
                || read_instructions(scratch) == read_instructions(self.instructions))
    }
}

/// The key under which a dump lists the flow with `key`, where that is another spelling.
pub(crate) fn stored_key(key: &FlowKey) -> Option<FlowKey> {
    let mut bytes = Vec::new();
    put_match(&mut bytes, &key.matches).ok()?;
    let matches = read_match(Reader(&bytes)).ok().filter(|matches| *matches != key.matches)?;
    Some(FlowKey::new(key.table, key.priority, matches))
}
