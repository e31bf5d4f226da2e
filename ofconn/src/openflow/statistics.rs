//! What a bridge has counted of its ports, groups and meters.

use bytes::BufMut;
use flowsnap_flow::{GroupId, OfPort};

use super::message::open_multipart;
use super::numbers::{ANY, multipart};
use super::wire::{Decoded, Reader, Writer};

/// Whose statistics are asked for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Counted {
    Ports,
    Groups,
    Meters,
}

/// Each pair is packets and bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Statistic {
    /// As the switch sees it.
    Port {
        number: OfPort,
        received: [u64; 2],
        sent: [u64; 2],
    },
    Group(GroupId, [u64; 2]),
    /// With the packets that it has dropped.
    Meter(u32, u64),
}

pub(super) fn put_query(out: &mut Vec<u8>, counted: Counted) {
    const ALL_GROUPS: u32 = 0xffff_fffc;
    let (multipart, all) = match counted {
        Counted::Ports => (multipart::PORT_STATISTICS, ANY),
        Counted::Groups => (multipart::GROUP_STATISTICS, ALL_GROUPS),
        Counted::Meters => (multipart::METER_STATISTICS, ANY),
    };
    let start = open_multipart(out, multipart);
    out.put_u32(all);
    out.close(start);
}

/// What one reply of the type `multipart` says.
pub(super) fn read(multipart: u16, mut reply: Reader<'_>) -> Decoded<Vec<Statistic>> {
    let mut statistics = Vec::new();
    while !reply.is_empty() {
        statistics.extend(match multipart {
            multipart::PORT_STATISTICS => read_port(reply.record()?)?,
            multipart::GROUP_STATISTICS => Some(read_group(reply.record()?)?),
            _ => Some(read_meter(&mut reply)?),
        });
    }
    Ok(statistics)
}

/// All ones stands for a count that the device does not keep.
fn count(body: &mut Reader<'_>) -> Decoded<u64> {
    body.u64().map(|count| if count == u64::MAX { 0 } else { count })
}

fn read_port(mut body: Reader<'_>) -> Decoded<Option<Statistic>> {
    let number = OfPort::from_wire(body.skip(2)?.u32()?);
    let packets = [count(body.skip(8)?)?, count(&mut body)?];
    let bytes = [count(&mut body)?, count(&mut body)?];
    let [received, sent] = [0, 1].map(|side| [packets[side], bytes[side]]);
    Ok(number.map(|number| Statistic::Port { number, received, sent }))
}

fn read_group(mut body: Reader<'_>) -> Decoded<Statistic> {
    let id = GroupId::new(body.skip(2)?.u32()?);
    Ok(Statistic::Group(id, [count(body.skip(8)?)?, count(&mut body)?]))
}

/// Unlike the others, it has its number before its length.
fn read_meter(reply: &mut Reader<'_>) -> Decoded<Statistic> {
    const ID_AND_LENGTH: usize = 6;
    const BEFORE_BANDS: usize = 34;
    let (id, length) = (reply.u32()?, usize::from(reply.u16()?));
    let mut body = Reader(reply.take(length.saturating_sub(ID_AND_LENGTH))?);
    let (bands, mut dropped) = (body.skip(BEFORE_BANDS)?, 0u64);
    while !bands.is_empty() {
        dropped = dropped.saturating_add(count(bands)?);
        bands.skip(8)?;
    }
    Ok(Statistic::Meter(id, dropped))
}
