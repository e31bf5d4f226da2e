//! Reads numbers, addresses, flags, ports and the names of fields.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::error::{Parsed, Problem, may_be_new};
use super::{Parser, names};
use crate::field::ones;
use crate::{Field, FieldValue, Format, MacAddr, OfPort, Subfield, TableId};

/// Starts of the names of the switch's fields that [`Field`] lacks.
const UNMODELLED_FIELDS: [&str; 13] = [
    "gtpu_",
    "nsh_",
    "nxoxm_",
    "ericoxm_",
    "tun_metadata",
    "nxm_nx_tun_metadata",
    "tun_erspan",
    "tun_gtpu",
    "nd_reserved",
    "nd_options_type",
    "igmp_",
    "dl_vlan1",
    "dl_vlan_pcp1",
];

fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"')
}

/// A number of at most `bits` bits. As in `ovs-ofctl`, a leading zero means octal.
pub(super) fn bits(text: &str, bits: u8) -> Parsed<'_, u128> {
    let text = unquoted(text).unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', _, ..] => (&text[1..], 8),
        _ => (text, 10),
    };
    let max = ones(bits);
    let problem =
        |cause| Problem::new(text, cause).suggest(format!("write a number from 0 to {max}"));
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Err(problem("this is not a number"));
    }
    let value = u128::from_str_radix(digits, radix).ok();
    value.filter(|&value| value <= max).ok_or_else(|| problem("this number is too large"))
}

/// A number that fits the unsigned type `T`.
pub(super) fn number<T: TryFrom<u128>>(text: &str) -> Parsed<'_, T> {
    let value = bits(text, size_of::<T>() as u8 * 8)?;
    T::try_from(value).map_err(|_| Problem::new(text, "this number is too large"))
}

pub(super) fn table_name(text: &str) -> Option<&str> {
    unquoted(text).or(Some(text).filter(|text| text.starts_with(char::is_alphabetic)))
}

pub(super) fn table<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, TableId> {
    let table = number(text).ok().map(TableId::new).filter(|&table| table <= TableId::MAX);
    let table = table.or_else(|| parser.tables?(table_name(text)?));
    let is_name = table_name(text).is_some();
    let mend = if is_name {
        "use its number, 0 to 253, as a dump with --no-names does"
    } else {
        "use 0 to 253"
    };
    table.ok_or_else(|| {
        Problem::new(text, "there is no such table").suggest(mend).unmodelled_if(is_name)
    })
}

/// Bytes such as `00.1f.02`.
pub(super) fn bytes(text: &str) -> Parsed<'_, Vec<u8>> {
    let digits: Option<Vec<u32>> =
        text.chars().filter(|&c| c != '.').map(|c| c.to_digit(16)).collect();
    match digits {
        Some(digits) if digits.len() % 2 == 0 => {
            Ok(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
        }
        _ => Err(Problem::new(text, "these are not bytes").suggest("write pairs such as `00.1f`")),
    }
}

pub(super) fn port<'t>(parser: Parser<'_>, text: &'t str) -> Parsed<'t, OfPort> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let number = text.parse::<u32>().ok();
        let port = number.and_then(|n| OfPort::from_wire(n).or(n.try_into().ok().map(OfPort::new)));
        return port.filter(|&port| !port.is_reserved() || port >= OfPort::UNSET).ok_or_else(
            || {
                Problem::new(text, "this is not a port number")
                    .suggest(format!("use a number up to {}", OfPort::MAX))
            },
        );
    }
    let named = |name: &str| parser.ports.and_then(|number| number(name));
    let port = match unquoted(text) {
        Some(digits) if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            return named(digits).map_or_else(|| port(parser, digits), Ok);
        }
        Some(name) => named(&name.replace("\\\"", "\"").replace("\\\\", "\\")),
        None => OfPort::from_reserved_name(text).or_else(|| named(text)),
    };
    port.ok_or_else(|| {
        let suggestion = match parser.ports {
            Some(_) => "use the name or number of one of the bridge's ports",
            None => "use the port's number",
        };
        Problem::new(text, "there is no port of this name").suggest(suggestion)
    })
}

pub(super) fn field(name: &str) -> Parsed<'_, Field> {
    Field::from_name(name).ok_or_else(|| {
        let lower = name.to_ascii_lowercase();
        if UNMODELLED_FIELDS.iter().any(|start| lower.starts_with(start)) {
            return Problem::unmodelled(name, "this field");
        }
        let fields = Field::ALL.iter().flat_map(|field| field.names()).copied();
        let others = names::PROTOCOLS.iter().map(|row| row.0).chain(super::flows::KEYWORDS);
        let known = fields.chain(others);
        Problem::new(name, "unknown field")
            .suggest_among(name, known.clone(), "ovs-fields(7) lists the fields")
            .unmodelled_if(may_be_new(name, known))
    })
}

/// Whether `text` names a field or some of its bits.
pub(super) fn is_subfield(text: &str) -> bool {
    text.ends_with(']') && !text.starts_with('[') || Field::from_name(text).is_some()
}

/// `FIELD`, `FIELD[]`, `FIELD[BIT]` or `FIELD[LOW..HIGH]`.
pub(super) fn subfield(text: &str) -> Parsed<'_, Subfield> {
    let Some((name, range)) = text.split_once('[') else { return Ok(field(text)?.whole()) };
    let field = field(name)?;
    let bits = range.strip_suffix(']').and_then(|range| {
        if range.is_empty() {
            return Some(field.whole());
        }
        let (low, high) = range.split_once("..").unwrap_or((range, range));
        let (low, high) = (low.parse::<u8>().ok()?, high.parse::<u8>().ok()?);
        Subfield::checked(field, low, high.checked_sub(low)?.checked_add(1)?)
    });
    bits.ok_or_else(|| {
        if field == Field::TunMetadata0 {
            return Problem::unmodelled(text, "tunnel options of more than 32 bits");
        }
        let last = field.whole().bits() - 1;
        Problem::new(text, "these are not bits of the field")
            .suggest(format!("write a range within `{name}[0..{last}]`"))
    })
}

/// `VALUE` or `VALUE/MASK`, in the field's format.
pub(super) fn masked<'t>(
    parser: Parser<'_>,
    field: Field,
    text: &'t str,
) -> Parsed<'t, (u128, u128)> {
    let format = field.format();
    let text = unquoted(text).filter(|_| format != Format::Port).unwrap_or(text);
    let numeric = text.starts_with(|c: char| c.is_ascii_digit());
    let is_wide = |part: &str| part.strip_prefix("0x").is_some_and(|digits| digits.len() > 8);
    if field == Field::TunMetadata0 && text.split('/').any(is_wide) {
        return Err(Problem::unmodelled(text, "tunnel options of more than 32 bits"));
    }
    let (value, mask) = match text.split_once('/') {
        _ if text == "*" => (0, 0),
        _ if format == Format::Frag => fragment(text)?,
        _ if !numeric && !names::flags(format).is_empty() => flags(field, text)?,
        None if format == Format::Port => (port(parser, text)?.to_bits(), u128::MAX),
        Some(_) if format == Format::Port && !numeric => (port(parser, text)?.to_bits(), u128::MAX),
        None => (exact(field, text)?, u128::MAX),
        Some((value, mask)) => (exact(field, value.trim())?, self::mask(field, mask.trim())?),
    };
    // Flows see only the first of the tunnel flags, so that is what a bare value speaks of.
    let whole = if field == Field::TunFlags && mask == u128::MAX { 1 | value } else { mask };
    Ok((value & whole, whole & field.full_mask()))
}

/// A value with no mask, in the field's format.
pub(super) fn exact(field: Field, text: &str) -> Parsed<'_, u128> {
    let expected = |what: &str, example: &str| {
        Problem::new(text, format!("this is not {what}"))
            .suggest(format!("write one such as `{example}`"))
    };
    match field.format() {
        Format::Mac => (text.parse::<MacAddr>().map(FieldValue::to_bits))
            .map_err(|_| expected("a MAC address", "02:00:00:00:00:01")),
        Format::Ipv4 => (text.parse::<Ipv4Addr>().map(FieldValue::to_bits))
            .map_err(|_| expected("an IPv4 address", "10.0.0.1")),
        Format::Ipv6 => (text.parse::<Ipv6Addr>().map(FieldValue::to_bits))
            .map_err(|_| expected("an IPv6 address", "2001:db8::1")),
        _ if field == Field::PacketType && text.starts_with('(') => {
            let inner = text.trim_matches(['(', ')']).split_once(',');
            let (space, kind) = inner.ok_or_else(|| expected("a packet type", "(1,0x800)"))?;
            Ok(bits(space, 16)? << 16 | bits(kind, 16)?)
        }
        _ => bits(text, field.bits()),
    }
}

fn mask(field: Field, text: &str) -> Parsed<'_, u128> {
    match field.format() {
        Format::Ipv4 | Format::Ipv6 if !text.contains(['.', ':']) => {
            let length = text.parse::<u8>().ok().filter(|&length| length <= field.bits());
            let length = length.ok_or_else(|| {
                Problem::new(text, "this is not a prefix length")
                    .suggest(format!("use 0 to {}", field.bits()))
            })?;
            Ok(!field.full_mask().checked_shr(length.into()).unwrap_or(0))
        }
        Format::Mac | Format::Ipv4 | Format::Ipv6 => exact(field, text),
        // A mask may cover the field's whole width on the wire.
        _ => bits(text, field.header().map_or(field.bits(), |header| header.bytes * 8)),
    }
}

fn fragment(text: &str) -> Parsed<'_, (u128, u128)> {
    let row = names::FRAGMENTS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(text));
    row.map(|&(_, value, mask)| (value.into(), mask.into())).ok_or_else(|| {
        Problem::new(text, "unknown kind of fragment")
            .suggest("use one of no, yes, first, later, not_later")
    })
}

pub(super) fn flag(field: Field, name: &str) -> Parsed<'_, u128> {
    let known = names::flags(field.format());
    let bit = known.iter().position(|known| known.eq_ignore_ascii_case(name));
    bit.map(|bit| 1 << bit).ok_or_else(|| {
        Problem::new(name, format!("unknown flag of `{}`", field.name())).suggest_among(
            name,
            known.iter().copied(),
            &format!("use {}", known.join(", ")),
        )
    })
}

/// `+a-b` speaks of the flags that it names; `a|b` of all.
fn flags(field: Field, text: &str) -> Parsed<'_, (u128, u128)> {
    if !text.starts_with(['+', '-']) {
        let value = text.split('|').try_fold(0, |value, name| Ok(value | flag(field, name)?))?;
        return Ok((value, u128::MAX));
    }
    let (mut value, mut mask) = (0, 0);
    let signs = text.matches(['+', '-']);
    for (sign, name) in signs.zip(text.split(['+', '-']).skip(1)) {
        let bit = flag(field, name)?;
        if mask & bit != 0 {
            return Err(Problem::new(name, "this flag is given twice").suggest("remove one"));
        }
        mask |= bit;
        value |= if sign == "+" { bit } else { 0 };
    }
    Ok((value, mask))
}
