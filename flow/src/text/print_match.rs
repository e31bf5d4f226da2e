//! Writes matches and field values, in the switch's order and spelling.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Printer, names};
use crate::protocol::vlan;
use crate::{Field, FieldMatch, Format, MacAddr, Match, OfPort};

/// Fields that are written before the protocol.
const LEADING: [Field; 17] = [
    Field::PktMark,
    Field::RecircId,
    Field::DpHash,
    Field::ConjId,
    Field::SkbPriority,
    Field::ActsetOutput,
    Field::CtState,
    Field::CtZone,
    Field::CtMark,
    Field::CtLabel,
    Field::CtIpv4Src,
    Field::CtIpv4Dst,
    Field::CtIpv6Src,
    Field::CtIpv6Dst,
    Field::CtIpProto,
    Field::CtTpSrc,
    Field::CtTpDst,
];

/// Where a field is written; for most that is their own order.
fn rank(field: Field) -> usize {
    match field {
        Field::TcpFlags => usize::MAX,
        _ => LEADING.iter().position(|&f| f == field).unwrap_or(LEADING.len() + field as usize),
    }
}

/// Writes words with commas between them.
struct List<'a, 'f> {
    out: &'a mut fmt::Formatter<'f>,
    separator: &'static str,
}

impl List<'_, '_> {
    fn add(&mut self, word: impl fmt::Display) -> fmt::Result {
        write!(self.out, "{}{word}", std::mem::replace(&mut self.separator, ","))
    }
}

impl Printer<'_> {
    pub(super) fn write_match(
        self,
        out: &mut fmt::Formatter<'_>,
        matches: &Match,
        megaflow: bool,
    ) -> fmt::Result {
        let is = |field, value: u128| {
            let found = matches.get(field);
            found.is_exact() && found.value == value
        };
        let protocol = names::PROTOCOLS.iter().find(|&&(_, eth_type, protocol)| {
            is(Field::EthType, eth_type.into())
                && protocol.is_none_or(|protocol| is(Field::IpProto, protocol.into()))
        });
        let is_implied = |field| match field {
            Field::EthType => protocol.is_some(),
            Field::IpProto => protocol.is_some_and(|row| row.2.is_some()),
            _ => matches!(field, Field::VlanTpid | Field::InnerVlanTpid),
        };
        let mut fields: Vec<_> =
            matches.fields().filter(|found| !is_implied(found.field)).collect();
        fields.sort_by_key(|found| rank(found.field));
        let leading = fields.partition_point(|found| rank(found.field) < LEADING.len());

        let mut list = List { out, separator: "" };
        fields[..leading].iter().try_for_each(|found| self.write_field(&mut list, found))?;
        if megaflow && matches.get(Field::PacketType).mask == 0 {
            list.add("eth")?;
        }
        protocol.map_or(Ok(()), |row| list.add(row.0))?;
        fields[leading..].iter().try_for_each(|found| match icmp_name(found.field) {
            // The switch keeps these in 16 bits, and a megaflow shows that it masks only 8.
            Some(name) if megaflow => {
                list.add(format_args!("{name}={:#x}/{:#x}", found.value, found.mask))
            }
            _ => self.write_field(&mut list, found),
        })
    }

    fn write_field(self, list: &mut List<'_, '_>, found: &FieldMatch) -> fmt::Result {
        let &FieldMatch { field, value: bits, mask } = found;
        let name = match field {
            Field::VlanTci => return write_vlan(list, "", bits as u16, mask as u16),
            Field::InnerVlanTci => return write_vlan(list, "1", bits as u16, mask as u16),
            Field::IpDscp if found.is_exact() => {
                return list.add(format_args!("nw_tos={}", bits << 2));
            }
            Field::InPort | Field::ActsetOutput if found.is_exact() => {
                let port = self.port(OfPort::new(bits as u16));
                return list.add(format_args!("{}={port}", field.name()));
            }
            Field::TcpSrc | Field::UdpSrc | Field::SctpSrc => "tp_src",
            Field::TcpDst | Field::UdpDst | Field::SctpDst => "tp_dst",
            _ => icmp_name(field).unwrap_or(field.name()),
        };
        list.add(format_args!("{name}={}", value(field, bits, mask)))
    }
}

fn icmp_name(field: Field) -> Option<&'static str> {
    match field {
        Field::IcmpType | Field::Icmpv6Type => Some("icmp_type"),
        Field::IcmpCode | Field::Icmpv6Code => Some("icmp_code"),
        _ => None,
    }
}

fn write_vlan(list: &mut List<'_, '_>, suffix: &str, tci: u16, mask: u16) -> fmt::Result {
    let (vid, pcp) = (mask & vlan::VID, mask & vlan::PCP);
    let whole_parts =
        matches!(vid, 0 | vlan::VID) && matches!(pcp, 0 | vlan::PCP) && vid | pcp != 0;
    if tci & vlan::PRESENT == 0 || !whole_parts {
        return match mask {
            u16::MAX => list.add(format_args!("vlan_tci{suffix}={tci:#06x}")),
            _ => list.add(format_args!("vlan_tci{suffix}={tci:#06x}/{mask:#06x}")),
        };
    }
    if vid != 0 {
        list.add(format_args!("dl_vlan{suffix}={}", tci & vlan::VID))?;
    }
    if pcp != 0 {
        list.add(format_args!("dl_vlan_pcp{suffix}={}", tci >> 13))?;
    }
    Ok(())
}

/// A number in hexadecimal, but zero as `0`.
pub(super) fn hex(number: u128) -> impl fmt::Display {
    fmt::from_fn(move |f| if number == 0 { f.write_str("0") } else { write!(f, "{number:#x}") })
}

/// `VALUE`, or `VALUE/MASK`, in the field's format.
pub(super) fn value(field: Field, value: u128, mask: u128) -> impl fmt::Display {
    let exact = mask == field.full_mask();
    fmt::from_fn(move |f| match field.format() {
        Format::Mac | Format::Ipv4 | Format::Ipv6 => {
            write_address(f, field.format(), value)?;
            let host = !mask & field.full_mask();
            if exact {
                Ok(())
            } else if field.format() != Format::Mac && host & host.wrapping_add(1) == 0 {
                write!(f, "/{}", mask.count_ones())
            } else {
                f.write_str("/")?;
                write_address(f, field.format(), mask)
            }
        }
        Format::CtState | Format::TcpFlags | Format::TunFlags => write_flags(f, field, value, mask),
        Format::Frag => {
            let is_it = |row: &&(_, u8, u8)| (row.1.into(), row.2.into()) == (value, mask);
            f.write_str(names::FRAGMENTS.iter().find(is_it).map_or("<error>", |row| row.0))
        }
        _ if field == Field::EthType && exact => write!(f, "{value:#06x}"),
        _ if field == Field::Ipv6Label && exact => write!(f, "{value:#07x}"),
        _ if field == Field::PacketType => write!(f, "({},{})", value >> 16, hex(value & 0xffff)),
        Format::Hex if exact => write!(f, "{}", hex(value)),
        Format::Hex => write!(f, "{}/{}", hex(value), hex(mask)),
        Format::Port if exact => write!(f, "{}", OfPort::new(value as u16)),
        Format::Decimal if exact => write!(f, "{value}"),
        Format::Decimal | Format::Port => write!(f, "{value:#x}/{mask:#x}"),
    })
}

fn write_address(f: &mut fmt::Formatter<'_>, format: Format, bits: u128) -> fmt::Result {
    match format {
        Format::Mac => write!(f, "{}", MacAddr::from_bits(bits as u64)),
        Format::Ipv4 => write!(f, "{}", Ipv4Addr::from_bits(bits as u32)),
        _ => write!(f, "{}", Ipv6Addr::from_bits(bits)),
    }
}

fn write_flags(f: &mut fmt::Formatter<'_>, field: Field, value: u128, mask: u128) -> fmt::Result {
    let flags = names::flags(field.format()).iter().enumerate();
    let mut flags = flags.map(|(bit, name)| (name, mask >> bit & 1 != 0, value >> bit & 1 != 0));
    if mask != field.full_mask() {
        return flags.try_for_each(|flag| match flag {
            (name, true, set) => write!(f, "{}{name}", if set { '+' } else { '-' }),
            _ => Ok(()),
        });
    }
    let set: Vec<&str> = flags.filter(|flag| flag.2).map(|flag| *flag.0).collect();
    f.write_str(&if set.is_empty() { "0".to_owned() } else { set.join("|") })
}

impl Field {
    /// `VALUE`, or `VALUE/MASK` unless the mask is full, in this field's format.
    pub fn display(self, bits: u128, mask: u128) -> impl fmt::Display {
        value(self, bits & mask, mask & self.full_mask())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer::default().write_match(f, self, false)
    }
}
