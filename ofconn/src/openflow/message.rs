//! The small messages around flows: greetings, requests, and the replies that hold no flows.

use bytes::BufMut;
use flowsnap_flow::TableId;

use super::numbers::{ALL_TABLES, ANY, NICIRA, VERSION, kind, multipart, xid};
use super::oxm::put_empty_match;
use super::wire::{Decoded, Reader, Undecodable, Writer};

const VERSION_BITMAP: u16 = 1;

/// How a bridge looks up IP fragments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fragments {
    /// With ports of zero.
    Normal = 0,
    /// First fragments with their real ports.
    NxMatch = 3,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BundleControl {
    Open = 0,
    Commit = 4,
    Discard = 6,
}

/// What all the flows made by one `learn` action have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlowClass {
    pub(crate) table: TableId,
    pub(crate) priority: u16,
    pub(crate) cookie: u64,
}

pub(super) fn put_plain(out: &mut Vec<u8>, kind: u8, xid: u32, body: &[u8]) {
    let start = out.open_message(kind, xid);
    out.put_slice(body);
    out.set_length(start);
}

pub(super) fn put_hello(out: &mut Vec<u8>) {
    let start = out.open_message(kind::HELLO, xid::OTHER);
    let element = out.open_item(VERSION_BITMAP);
    out.put_u32(1 << VERSION);
    out.close(element);
    out.close(start);
}

/// Whether a peer whose hello has this version and body speaks our version.
pub(super) fn offers_our_version(highest: u8, mut elements: Reader<'_>) -> Decoded<bool> {
    while !elements.is_empty() {
        if let (VERSION_BITMAP, mut bitmap) = elements.item()? {
            return Ok(bitmap.u32()? & 1 << VERSION != 0);
        }
    }
    Ok(highest >= VERSION)
}

pub(super) fn put_barrier(out: &mut Vec<u8>) {
    put_plain(out, kind::BARRIER_REQUEST, xid::OTHER, &[]);
}

/// A length for packets follows the mode. If that is zero, the switch sends nothing unasked.
pub(super) fn put_fragment_mode(out: &mut Vec<u8>, mode: Fragments, listens: bool) {
    put_plain(out, kind::SET_CONFIG, xid::OTHER, &[0, mode as u8, 0, listens.into()]);
}

/// Asks to hear of others' changes to groups, meters and ports, and of no packets or removed flows.
pub(super) fn put_listening(out: &mut Vec<u8>) {
    const UNWANTED: [u16; 4] = [0, 1, 4, 5];
    const PORT_NEWS: [(u16, u32); 2] = [(2, 0b111), (3, 0b111)];
    const FORWARDED_REQUESTS: [u16; 2] = [10, 11];
    const GROUPS_AND_METERS: u32 = 0b11;
    let start = out.open_message(kind::SET_ASYNC, xid::OTHER);
    let wanted = FORWARDED_REQUESTS.map(|property| (property, GROUPS_AND_METERS));
    let wanted = PORT_NEWS.into_iter().chain(wanted);
    for (property, reasons) in UNWANTED.map(|property| (property, 0)).into_iter().chain(wanted) {
        let start = out.open_item(property);
        out.put_u32(reasons);
        out.close(start);
    }
    out.close(start);
}

/// Asks for all groups, and then for all meters.
pub(super) fn put_definition_queries(out: &mut Vec<u8>) {
    const ALL_GROUPS: u32 = 0xffff_fffc;
    for (multipart, all) in [(multipart::GROUPS, ALL_GROUPS), (multipart::METERS, ANY)] {
        let start = open_multipart(out, multipart);
        out.put_u32(all);
        out.close(start);
    }
}

pub(super) fn put_zone_flush(out: &mut Vec<u8>, zone: u16) {
    const FLUSH_ZONE: u32 = 29;
    let start = out.open_message(kind::EXPERIMENTER, xid::OTHER);
    out.put_u32(NICIRA);
    out.put_u32(FLUSH_ZONE);
    out.put_u64(zone.into());
    out.close(start);
}

/// Deletes the flows with a cookie that no flow can have. Any flow-mod makes the switch check its
/// cached flows at once.
pub(super) fn put_idle_flow_mod(out: &mut Vec<u8>) {
    const DELETE_STRICT: u8 = 4;
    let (cookie, cookie_mask, table) = (u64::MAX, u64::MAX, TableId::FIRST.get());
    let start = out.open_message(kind::FLOW_MOD, xid::OTHER);
    out.put_u64(cookie);
    out.put_u64(cookie_mask);
    out.put_slice(&[table, DELETE_STRICT]);
    out.put_zeros(6);
    for _buffer_port_and_group in 0..3 {
        out.put_u32(ANY);
    }
    out.put_zeros(4);
    put_empty_match(out);
    out.close(start);
}

/// Starts a message about our one bundle. Its flags must be the same on every such message.
pub(super) fn put_bundle_header(out: &mut Vec<u8>, kind: u8, xid: u32, control: u16) -> usize {
    const ID: u32 = 1;
    const ATOMIC_AND_ORDERED: u16 = 3;
    let start = out.open_message(kind, xid);
    out.put_u32(ID);
    out.put_u16(control);
    out.put_u16(ATOMIC_AND_ORDERED);
    start
}

pub(super) fn put_bundle_control(out: &mut Vec<u8>, control: BundleControl) {
    let xid = match control {
        BundleControl::Open => xid::OTHER,
        BundleControl::Commit => xid::COMMIT,
        BundleControl::Discard => xid::DISCARD,
    };
    let start = put_bundle_header(out, kind::BUNDLE_CONTROL, xid, control as u16);
    out.close(start);
}

pub(super) fn open_multipart(out: &mut Vec<u8>, multipart: u16) -> usize {
    let start = out.open_message(kind::MULTIPART_REQUEST, xid::OTHER);
    out.put_u16(multipart);
    out.pad(start);
    start
}

pub(super) fn put_description_query(out: &mut Vec<u8>) {
    let start = open_multipart(out, multipart::DESCRIPTION);
    out.close(start);
}

/// The third text of a description, after those about the maker and the hardware.
pub(super) fn read_software(mut body: Reader<'_>) -> Decoded<String> {
    const TEXT: usize = 256;
    let padded = String::from_utf8_lossy(body.skip(2 * TEXT)?.take(TEXT)?);
    Ok(padded.trim_end_matches('\0').to_owned())
}

/// Asks for all flows, or for their number.
pub(super) fn put_flow_query(out: &mut Vec<u8>, multipart: u16) {
    put_table_query(out, multipart, ALL_TABLES);
}

pub(super) fn put_table_query(out: &mut Vec<u8>, multipart: u16, table: u8) {
    let start = open_multipart(out, multipart);
    out.put_slice(&[table, 0, 0, 0]);
    out.put_u32(ANY);
    out.put_u32(ANY);
    out.put_zeros(20);
    put_empty_match(out);
    out.close(start);
}

/// Asks to hear of every flow that is added, removed or modified, without its actions.
pub(super) fn put_monitor(out: &mut Vec<u8>) {
    const ID: u32 = 1;
    const ADDED_REMOVED_MODIFIED: u16 = 0b1110;
    const ADD_MONITOR: u8 = 0;
    let start = open_multipart(out, multipart::MONITOR);
    out.put_u32(ID);
    out.put_u32(ANY);
    out.put_u32(ANY);
    out.put_u16(ADDED_REMOVED_MODIFIED);
    out.put_slice(&[ALL_TABLES, ADD_MONITOR]);
    put_empty_match(out);
    out.close(start);
}

pub(super) fn read_flow_count(mut body: Reader<'_>) -> Decoded<usize> {
    const FLOW_COUNT: u8 = 3;
    read_statistic(body.item()?.1, FLOW_COUNT)?.try_into().map_err(|_| Undecodable)
}

pub(super) fn read_statistic(mut statistics: Reader<'_>, number: u8) -> Decoded<u64> {
    loop {
        let (name, length) = (statistics.take(3)?, statistics.u8()?);
        let value = statistics.number(length.into())?;
        if name == [0x80, 0x02, number << 1] {
            return value.try_into().map_err(|_| Undecodable);
        }
    }
}

/// What others did to the flows. `None` stands for changes that the switch had no time to list.
/// Our own bundles, and flows that reach their timeout, are left out.
pub(super) fn read_foreign_changes(mut body: Reader<'_>) -> Decoded<Vec<Option<FlowClass>>> {
    const ADDED: u16 = 1;
    const REMOVED: u16 = 2;
    const MODIFIED: u16 = 3;
    const OUR_OWN: u16 = 4;
    const LAST_TIMEOUT_REASON: u8 = 1;
    let mut changes = Vec::new();
    while !body.is_empty() {
        let mut update = body.record()?;
        match update.u16()? {
            OUR_OWN => {}
            event @ (ADDED | REMOVED | MODIFIED) => {
                let (table, reason) = (TableId::new(update.u8()?), update.u8()?);
                let (priority, cookie) = (update.skip(4)?.u16()?, update.skip(4)?.u64()?);
                if event != REMOVED || reason > LAST_TIMEOUT_REASON {
                    changes.push(Some(FlowClass { table, priority, cookie }));
                }
            }
            _ => changes.push(None),
        }
    }
    changes.dedup();
    Ok(changes)
}
