//! Fields and matches on the wire.

use std::sync::LazyLock;

use bytes::BufMut;
use flowsnap_flow::{Field, FieldMatch, Format, Header, Match, OfPort};

use super::wire::{Decoded, Encoded, Reader, Undecodable, Writer};

const OXM_MATCH: u16 = 1;
const CLASSES: [u16; 4] = [0, 1, 0x8000, 0x8001];
const VLAN_PRIORITY: u128 = 0xe000;
pub(super) const VLAN_PRESENT: u128 = 0x1000;
pub(super) const VLAN_PRESENT_AND_ID: u128 = 0x1fff;

/// By class and number, for a dump decodes several fields for each flow.
static FIELDS: LazyLock<[[Option<Field>; 128]; 4]> = LazyLock::new(|| {
    let mut table = [[None; 128]; 4];
    for &field in Field::ALL {
        for header in field.headers() {
            if let Some(class) = CLASSES.iter().position(|&class| class == header.class) {
                table[class][usize::from(header.number)] = Some(field);
            }
        }
    }
    table
});

fn match_header(field: Field) -> Result<Header, String> {
    field.header().ok_or_else(|| format!("OpenFlow has no field `{}`", field.name()))
}

/// Actions address bits, so they name the ingress port by its 16-bit form.
pub(super) fn action_header(field: Field) -> Result<Header, String> {
    match field.headers().last() {
        Some(narrow) if field == Field::InPort => Ok(narrow),
        _ => match_header(field),
    }
}

pub(super) fn put_header(out: &mut Vec<u8>, header: Header, masked: bool) {
    out.put_u16(header.class);
    out.put_u8(header.number << 1 | u8::from(masked));
    out.put_u8(header.bytes << u8::from(masked));
}

pub(super) fn put_entry(out: &mut Vec<u8>, header: Header, value: u128, mask: Option<u128>) {
    put_header(out, header, mask.is_some());
    out.put_number(value, header.bytes.into());
    if let Some(mask) = mask {
        out.put_number(mask, header.bytes.into());
    }
}

pub(super) fn put_match(out: &mut Vec<u8>, matches: &Match) -> Encoded {
    let start = out.open_item(OXM_MATCH);
    for FieldMatch { field, mut value, mut mask, .. } in matches.fields() {
        if field.format() == Format::Port {
            value = OfPort::new(value as u16).to_wire().into();
        }
        // A dump drops the priority bits of "untagged", and such a flow could not be found again.
        if field == Field::VlanTci && value == 0 && mask & VLAN_PRESENT != 0 {
            mask &= VLAN_PRESENT_AND_ID;
        }
        check_listable(matches, field, value, mask)?;
        put_entry(out, match_header(field)?, value, (mask != field.full_mask()).then_some(mask));
    }
    out.set_length(start);
    out.pad(start);
    Ok(())
}

/// The switch takes these matches, but lists them as wider ones. A comparison would then take one
/// flow for another.
fn check_listable(matches: &Match, field: Field, value: u128, mask: u128) -> Encoded {
    let priority = mask & VLAN_PRIORITY;
    match field {
        Field::CtTpSrc | Field::CtTpDst if matches.get(Field::CtIpProto).mask == 0 => {
            Err(format!("`{}` needs `ct_nw_proto`, or the switch cannot list it", field.name()))
        }
        Field::VlanTci
            if priority != 0 && (priority != VLAN_PRIORITY || value & VLAN_PRESENT == 0) =>
        {
            Err("`vlan_tci` must match all of a present tag's priority, or none of it".into())
        }
        _ => Ok(()),
    }
}

pub(super) fn put_empty_match(out: &mut Vec<u8>) {
    let start = out.open_item(OXM_MATCH);
    out.set_length(start);
    out.pad(start);
}

/// The field, whether a mask follows, and the length of the value.
pub(super) fn read_header(reader: &mut Reader<'_>) -> Decoded<(Field, bool, usize)> {
    let (class, number, length) = (reader.u16()?, reader.u8()?, reader.u8()?);
    let class = CLASSES.iter().position(|&known| known == class).ok_or(Undecodable)?;
    let field = FIELDS[class][usize::from(number >> 1)].ok_or(Undecodable)?;
    let (masked, length) = (number & 1 == 1, usize::from(length >> (number & 1)));
    if length > 16 { Err(Undecodable) } else { Ok((field, masked, length)) }
}

/// A field, its value and its mask.
pub(super) fn read_entry(reader: &mut Reader<'_>) -> Decoded<(Field, u128, u128)> {
    let (field, masked, length) = read_header(reader)?;
    let mut value = reader.number(length)?;
    let mask = if masked { reader.number(length)? } else { u128::MAX };
    if field.format() == Format::Port && length == 4 {
        value = OfPort::from_wire(value as u32).ok_or(Undecodable)?.get().into();
    }
    // Cutting such a value short would take one flow for another.
    if value & !field.full_mask() == 0 { Ok((field, value, mask)) } else { Err(Undecodable) }
}

pub(super) fn read_match(mut reader: Reader<'_>) -> Decoded<Match> {
    let (OXM_MATCH, mut entries) = reader.item()? else { return Err(Undecodable) };
    let mut matches = Match::new();
    while !entries.is_empty() {
        let (field, value, mask) = read_entry(&mut entries)?;
        matches.set(field, value, mask);
    }
    Ok(matches)
}
