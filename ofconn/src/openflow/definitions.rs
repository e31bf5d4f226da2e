//! Groups and meters on the wire.

use bytes::BufMut;
use flowsnap_flow::{
    Band, Bucket, Definition, Group, GroupId, GroupKind, Meter, Need, OfPort, Selection,
};

use super::decode::read_actions;
use super::encode::put_action;
use super::numbers::{ANY, kind, multipart};
use super::oxm::{action_header, put_entry, read_entry};
use super::wire::{Decoded, Encoded, Reader, Undecodable, Writer, pack_flags, unpack_flags};

/// Properties of a bucket.
const WEIGHT: u16 = 0;
const WATCH_PORT: u16 = 1;
const WATCH_GROUP: u16 = 2;

/// The property that holds a group's method of selection, which is an extension by Netronome.
const EXTENSION: u16 = 0xffff;
const SELECTION: [u8; 12] = [0, 0, 0x15, 0x4d, 0, 0, 0, 1, 0, 0, 0, 0];
const METHOD_LEN: usize = 16;

const DROP_BAND: u16 = 1;
const DELETE: u16 = 2;

/// One that a bridge lists. `None` if it says something that is not known here.
pub(crate) type Listed = (Need, Option<Definition>);

/// Adds a group, or replaces the one with its id and keeps the flows that use it.
pub(super) fn put_group(out: &mut Vec<u8>, xid: u32, group: &Group) -> Encoded {
    const ADD_OR_MODIFY: u16 = 0x8000;
    let start = out.open_message(kind::GROUP_MOD, xid);
    out.put_u16(ADD_OR_MODIFY);
    let put = put_group_body(out, group);
    out.set_length(start);
    put
}

/// A request and a listing have the same layout from here on.
fn put_group_body(out: &mut Vec<u8>, group: &Group) -> Encoded {
    out.put_u8(match group.kind {
        GroupKind::All => 0,
        GroupKind::Select(_) => 1,
        GroupKind::Indirect => 2,
        GroupKind::FastFailover => 3,
        _ => return Err("OpenFlow has no such type of group".into()),
    });
    out.put_zeros(1);
    out.put_u32(group.id.get());
    let mut buckets = Vec::new();
    group.buckets.iter().try_for_each(|bucket| put_bucket(&mut buckets, &group.kind, bucket))?;
    out.put_u16(buckets.len() as u16);
    out.put_zeros(2);
    out.put_u32(ANY);
    out.put_slice(&buckets);
    let (method, parameter, fields) = match &group.kind {
        GroupKind::Select(Selection::DpHash(parameter)) => ("dp_hash", parameter, &[][..]),
        GroupKind::Select(Selection::Hash { basis, fields }) => ("hash", basis, &fields[..]),
        _ => return Ok(()),
    };
    let start = out.open_item(EXTENSION);
    out.put_slice(&SELECTION);
    out.put_slice(method.as_bytes());
    out.put_zeros(METHOD_LEN - method.len());
    out.put_u64(*parameter);
    for &(field, mask) in fields {
        put_entry(out, action_header(field)?, mask, None);
    }
    out.set_length(start);
    out.pad(start);
    Ok(())
}

fn put_bucket(out: &mut Vec<u8>, kind: &GroupKind, bucket: &Bucket) -> Encoded {
    let mut actions = Vec::new();
    bucket.actions.iter().try_for_each(|action| put_action(&mut actions, action))?;
    let weight = matches!(kind, GroupKind::Select(_)).then_some(u32::from(bucket.weight) << 16);
    let properties = [
        (WEIGHT, weight),
        (WATCH_PORT, bucket.watch_port.map(OfPort::to_wire)),
        (WATCH_GROUP, bucket.watch_group.map(GroupId::get)),
    ];
    let properties = properties.into_iter().filter_map(|(kind, value)| Some((kind, value?)));
    out.put_u16((8 + actions.len() + 8 * properties.clone().count()) as u16);
    out.put_u16(actions.len() as u16);
    out.put_u32(bucket.id);
    out.put_slice(&actions);
    for (kind, value) in properties {
        let start = out.open_item(kind);
        out.put_u32(value);
        out.close(start);
    }
    Ok(())
}

/// Unlike a group, a meter must be added if it is new and modified if it is not.
pub(super) fn put_meter(out: &mut Vec<u8>, xid: u32, meter: &Meter, exists: bool) {
    let start = out.open_message(kind::METER_MOD, xid);
    out.put_u16(exists.into());
    let (packets, has_burst) =
        (meter.counts_packets, meter.bands.iter().any(|it| it.burst.is_some()));
    out.put_u16(pack_flags([!packets, packets, has_burst, meter.keeps_statistics]));
    out.put_u32(meter.id);
    for band in &meter.bands {
        let start = out.open_item(DROP_BAND);
        out.put_u32(band.rate);
        out.put_u32(band.burst.unwrap_or(0));
        out.close(start);
    }
    out.close(start);
}

/// The switch also deletes the flows that use it.
pub(super) fn put_deletion(out: &mut Vec<u8>, xid: u32, id: Need) {
    let (kind, number) = match id {
        Need::Group(id) => (kind::GROUP_MOD, id.get()),
        Need::Meter(id) => (kind::METER_MOD, id),
    };
    let start = out.open_message(kind, xid);
    out.put_u16(DELETE);
    out.put_zeros(2);
    out.put_u32(number);
    if kind == kind::GROUP_MOD {
        out.put_zeros(4);
        out.put_u32(ANY);
    }
    out.close(start);
}

/// What one reply of the type `multipart` lists.
pub(super) fn read_listing(multipart: u16, mut reply: Reader<'_>) -> Decoded<Vec<Listed>> {
    let mut listed = Vec::new();
    while !reply.is_empty() {
        let body = reply.record()?;
        let number = { body }.skip(2)?.u32()?;
        listed.push(match multipart {
            multipart::METERS => {
                (Need::Meter(number), read_meter(body).ok().map(Definition::Meter))
            }
            _ => (Need::Group(GroupId::new(number)), read_group(body).ok().map(Definition::Group)),
        });
    }
    Ok(listed)
}

/// `definition` as the switch would list it, which may spell its actions and fields otherwise.
pub(crate) fn as_listed(definition: &Definition) -> Option<Definition> {
    let Definition::Group(group) = definition else { return Some(definition.clone()) };
    let mut bytes = Vec::new();
    put_group_body(&mut bytes, group).ok()?;
    read_group(Reader(&bytes)).ok().map(Definition::Group)
}

fn read_group(mut body: Reader<'_>) -> Decoded<Group> {
    let (kind, id, length) = (body.u8()?, body.skip(1)?.u32()?, body.u16()?);
    let (mut listed, mut buckets) = (Reader(body.skip(6)?.take(length.into())?), Vec::new());
    while !listed.is_empty() {
        buckets.push(read_bucket(listed.record()?)?);
    }
    let kind = match kind {
        0 => GroupKind::All,
        1 if body.is_empty() => GroupKind::Select(Selection::Default),
        1 => GroupKind::Select(read_selection(body.item()?)?),
        2 => GroupKind::Indirect,
        3 => GroupKind::FastFailover,
        _ => return Err(Undecodable),
    };
    Ok(Group::new(GroupId::new(id), kind, buckets))
}

fn read_bucket(mut body: Reader<'_>) -> Decoded<Bucket> {
    let (length, id) = (body.u16()?, body.u32()?);
    let mut bucket = Bucket::new(id, read_actions(Reader(body.take(length.into())?), 0)?);
    while !body.is_empty() {
        match body.item()? {
            (WEIGHT, mut value) => bucket.weight = value.u16()?,
            (WATCH_PORT, mut value) => bucket.watch_port = OfPort::from_wire(value.u32()?),
            (WATCH_GROUP, mut value) => bucket.watch_group = Some(GroupId::new(value.u32()?)),
            _ => return Err(Undecodable),
        }
    }
    Ok(bucket)
}

fn read_selection((kind, mut body): (u16, Reader<'_>)) -> Decoded<Selection> {
    if kind != EXTENSION || body.take(SELECTION.len())? != SELECTION {
        return Err(Undecodable);
    }
    let (method, basis, mut fields) = (body.take(METHOD_LEN)?, body.u64()?, Vec::new());
    while !body.is_empty() {
        fields.push(read_entry(&mut body).map(|(field, mask, _)| (field, mask))?);
    }
    fields.sort_unstable();
    match method.split(|&byte| byte == 0).next() {
        Some(b"dp_hash") => Ok(Selection::DpHash(basis)),
        Some(b"hash") => Ok(Selection::Hash { basis, fields }),
        _ => Err(Undecodable),
    }
}

fn read_meter(mut body: Reader<'_>) -> Decoded<Meter> {
    let [_kilobits, packets, has_burst, statistics] = unpack_flags(body.u16()?)?;
    let mut meter = Meter::new(body.u32()?, Vec::new());
    (meter.counts_packets, meter.keeps_statistics) = (packets, statistics);
    while !body.is_empty() {
        let (DROP_BAND, mut band) = body.item()? else { return Err(Undecodable) };
        meter.bands.push(Band::new(band.u32()?, Some(band.u32()?).filter(|_| has_burst)));
    }
    Ok(meter)
}
