//! Instructions and actions, to the wire.

use std::net::IpAddr;

use bytes::BufMut;
use flowsnap_flow::{
    Action, Controller, Ct, CtZone, Field, FieldValue, Learn, LearnSource, LearnSpec, Nat, NatKind,
    OfPort, SetField, Subfield, TableId,
};

use super::numbers::{ALL_TABLES, NICIRA, action, controller, instruction, learn_spec, nx};
use super::oxm::{VLAN_PRESENT, VLAN_PRESENT_AND_ID, action_header, put_entry, put_header};
use super::wire::{Encoded, Writer, pack_flags};

pub(super) fn put_instructions(out: &mut Vec<u8>, actions: &[Action]) -> Encoded {
    let is_instruction = |action: &Action| {
        use Action::{ClearActions, GotoTable, WriteActions, WriteMetadata};
        matches!(action, ClearActions | WriteActions(_) | WriteMetadata { .. } | GotoTable(_))
    };
    let (applied, rest) =
        actions.split_at(actions.iter().take_while(|a| !is_instruction(a)).count());
    if !applied.is_empty() {
        put_list(out, instruction::APPLY_ACTIONS, applied)?;
    }
    for action in rest {
        let start = out.len();
        match action {
            Action::ClearActions => put_list(out, instruction::CLEAR_ACTIONS, &[])?,
            Action::WriteActions(set) => put_list(out, instruction::WRITE_ACTIONS, set)?,
            Action::WriteMetadata { value, mask } => {
                standard(out, instruction::WRITE_METADATA).put_zeros(4);
                out.put_u64(*value);
                out.put_u64(*mask);
            }
            Action::GotoTable(table) => standard(out, instruction::GOTO_TABLE).put_u8(table.get()),
            _ => return Err("an action follows an instruction".into()),
        }
        out.close(start);
    }
    Ok(())
}

fn put_list(out: &mut Vec<u8>, kind: u16, actions: &[Action]) -> Encoded {
    let start = out.open_item(kind);
    put_nested(out, start, actions)?;
    out.close(start);
    Ok(())
}

fn put_nested(out: &mut Vec<u8>, start: usize, actions: &[Action]) -> Encoded {
    out.pad(start);
    actions.iter().try_for_each(|action| put_action(out, action))
}

fn standard(out: &mut Vec<u8>, kind: u16) -> &mut Vec<u8> {
    out.open_item(kind);
    out
}

fn nicira(out: &mut Vec<u8>, subtype: u16) -> &mut Vec<u8> {
    standard(out, action::EXPERIMENTER).put_u32(NICIRA);
    out.put_u16(subtype);
    out
}

pub(super) fn put_action(out: &mut Vec<u8>, action: &Action) -> Encoded {
    let start = out.len();
    match action {
        Action::Output(port) => put_output(out, *port, 0),
        Action::OutputField(bits) => {
            nicira(out, nx::OUTPUT_REG).put_u16(offset_and_width(*bits)?);
            put_field(out, *bits)?;
            out.put_u16(u16::MAX);
        }
        Action::Controller(arguments) => put_controller(out, start, arguments),
        Action::Group(group) => standard(out, action::GROUP).put_u32(group.get()),
        Action::Resubmit { port, table, ct } => {
            let subtype = if *ct { nx::RESUBMIT_TABLE_CT } else { nx::RESUBMIT_TABLE };
            nicira(out, subtype).put_u16(port.unwrap_or(OfPort::IN_PORT).get());
            out.put_u8(table.map_or(ALL_TABLES, TableId::get));
        }
        Action::SetField(set) => put_set_field(out, set)?,
        Action::Move { src, dst } => {
            standard(out, action::COPY_FIELD).put_u16(src.bits().into());
            out.put_u16(src.offset().into());
            out.put_u16(dst.offset().into());
            out.put_zeros(2);
            put_field(out, *src)?;
            put_field(out, *dst)?;
        }
        Action::Push(bits) => put_stack(out, nx::STACK_PUSH, *bits)?,
        Action::Pop(bits) => put_stack(out, nx::STACK_POP, *bits)?,
        Action::PushVlan(kind) => standard(out, action::PUSH_VLAN).put_u16(*kind),
        Action::PopVlan => _ = standard(out, action::POP_VLAN),
        // Setting the present bit adds a tag only where there is none, as these two promise.
        Action::SetVlanVid(id) => put_tag_bits(out, (*id).into(), VLAN_PRESENT_AND_ID)?,
        Action::SetVlanPcp(priority) => put_tag_bits(out, u128::from(*priority) << 13, 0xf000)?,
        Action::DecTtl => _ = standard(out, action::DEC_TTL),
        Action::SetQueue(queue) => standard(out, action::SET_QUEUE).put_u32(*queue),
        Action::PopQueue => _ = nicira(out, nx::POP_QUEUE),
        Action::Clone(actions) => put_nested(nicira(out, nx::CLONE), start, actions)?,
        Action::Exit => _ = nicira(out, nx::EXIT),
        Action::Ct(ct) => put_ct(out, start, ct)?,
        Action::CtClear => _ = nicira(out, nx::CT_CLEAR),
        Action::Conjunction(clause) => {
            nicira(out, nx::CONJUNCTION).put_u8(clause.clause.wrapping_sub(1));
            out.put_u8(clause.clauses);
            out.put_u32(clause.id);
        }
        Action::Learn(learn) => put_learn(out, learn)?,
        Action::FinTimeout { idle, hard } => {
            nicira(out, nx::FIN_TIMEOUT).put_u16(*idle);
            out.put_u16(*hard);
        }
        Action::CheckLarger { length, result } => {
            nicira(out, nx::CHECK_PKT_LARGER).put_u16(*length);
            out.put_u16(result.offset().into());
            put_field(out, *result)?;
        }
        Action::Note(bytes) => nicira(out, nx::NOTE).put_slice(bytes),
        Action::Meter(meter) => standard(out, action::METER).put_u32(*meter),
        Action::Unmodelled(unknown) => {
            return Err(format!("flowsnap cannot send the action `{}`", unknown.name));
        }
        _ => return Err("an instruction is nested in an action".into()),
    }
    out.close(start);
    Ok(())
}

fn put_output(out: &mut Vec<u8>, port: OfPort, max_len: u16) {
    standard(out, action::OUTPUT).put_u32(port.to_wire());
    out.put_u16(max_len);
}

fn put_field(out: &mut Vec<u8>, bits: Subfield) -> Encoded {
    put_header(out, action_header(bits.field())?, false);
    Ok(())
}

fn offset_and_width(bits: Subfield) -> Result<u16, String> {
    match bits.bits() {
        width @ ..=64 => Ok(u16::from(bits.offset()) << 6 | u16::from(width - 1)),
        width => Err(format!("{width} bits are too many for a port or a zone")),
    }
}

fn put_set_field(out: &mut Vec<u8>, set: &SetField) -> Encoded {
    let field = set.field();
    // The switch insists on the present bit, even where only some bits of the id change.
    let present = if field == Field::VlanVid { VLAN_PRESENT & !set.mask() } else { 0 };
    let mask = Some(set.mask() | present).filter(|&mask| mask != field.full_mask());
    let header = action_header(field)?;
    put_entry(standard(out, action::SET_FIELD), header, set.value() | present, mask);
    Ok(())
}

fn put_tag_bits(out: &mut Vec<u8>, value: u128, mask: u128) -> Encoded {
    put_set_field(out, &SetField::new(Field::VlanTci, value | VLAN_PRESENT, mask))
}

fn put_stack(out: &mut Vec<u8>, subtype: u16, bits: Subfield) -> Encoded {
    nicira(out, subtype).put_u16(bits.offset().into());
    put_field(out, bits)?;
    out.put_u16(bits.bits().into());
    Ok(())
}

fn put_controller(out: &mut Vec<u8>, start: usize, arguments: &Controller) {
    if arguments.is_plain() {
        return put_output(out, OfPort::CONTROLLER, arguments.max_len);
    }
    nicira(out, nx::CONTROLLER2).pad(start);
    let mut property = |kind, value: &[u8]| {
        let start = out.open_item(kind);
        out.put_slice(value);
        out.set_length(start);
        out.pad(start);
    };
    property(controller::MAX_LEN, &arguments.max_len.to_be_bytes());
    property(controller::ID, &arguments.id.to_be_bytes());
    property(controller::REASON, &[arguments.reason]);
    if !arguments.userdata.is_empty() {
        property(controller::USERDATA, &arguments.userdata);
    }
    if arguments.pause {
        property(controller::PAUSE, &[]);
    }
    if let Some(meter) = arguments.meter {
        property(controller::METER, &meter.to_be_bytes());
    }
}

fn put_ct(out: &mut Vec<u8>, start: usize, ct: &Ct) -> Encoded {
    nicira(out, nx::CT).put_u16(pack_flags([ct.commit, ct.force]));
    match ct.zone {
        CtZone::Value(zone) => out.put_number(zone.into(), 6),
        CtZone::Field(bits) => {
            put_field(out, bits)?;
            out.put_u16(offset_and_width(bits)?);
        }
    }
    out.put_u8(ct.table.map_or(ALL_TABLES, TableId::get));
    out.put_zeros(3);
    out.put_u16(ct.alg);
    if let Some(nat) = &ct.nat {
        put_nat(out, nat);
    }
    put_nested(out, start, &ct.exec)
}

fn put_nat(out: &mut Vec<u8>, nat: &Nat) {
    fn ends<T: PartialEq + Copy>(range: Option<(T, T)>) -> [Option<T>; 2] {
        [range.map(|(low, _)| low), range.filter(|(low, high)| low != high).map(|(_, high)| high)]
    }
    let start = out.len();
    let (addresses, ports) = (ends(nat.addresses), ends(nat.ports));
    let [v4_low, v4_high] = addresses.map(|end| end.is_some_and(|address| address.is_ipv4()));
    let [v6_low, v6_high] = addresses.map(|end| end.is_some_and(|address| address.is_ipv6()));
    let [port_low, port_high] = ports.map(|end| end.is_some());
    let (source, destination) = (nat.kind == NatKind::Source, nat.kind == NatKind::Destination);
    nicira(out, nx::NAT).put_zeros(2);
    out.put_u16(pack_flags([source, destination, nat.persistent, nat.hash, nat.random]));
    out.put_u16(pack_flags([v4_low, v4_high, v6_low, v6_high, port_low, port_high]));
    for address in addresses.into_iter().flatten() {
        out.put_number(address.to_bits(), if matches!(address, IpAddr::V4(_)) { 4 } else { 16 });
    }
    for port in ports.into_iter().flatten() {
        out.put_u16(port);
    }
    out.close(start);
}

fn put_learn(out: &mut Vec<u8>, learn: &Learn) -> Encoded {
    let extended = learn.limit != 0 || learn.result.is_some();
    nicira(out, if extended { nx::LEARN2 } else { nx::LEARN }).put_u16(learn.idle_timeout);
    out.put_u16(learn.hard_timeout);
    out.put_u16(learn.priority);
    out.put_u64(learn.cookie);
    out.put_u16(pack_flags([learn.send_flow_rem, learn.delete_learned, learn.result.is_some()]));
    out.put_slice(&[learn.table.get(), 0]);
    out.put_u16(learn.fin_idle_timeout);
    out.put_u16(learn.fin_hard_timeout);
    if extended {
        out.put_u32(learn.limit);
        out.put_u16(learn.result.map_or(0, |bit| bit.offset().into()));
        out.put_zeros(2);
    }
    if let Some(bit) = learn.result {
        put_field(out, bit)?;
    }
    learn.specs.iter().try_for_each(|spec| put_learn_spec(out, spec))
}

fn put_learn_spec(out: &mut Vec<u8>, spec: &LearnSpec) -> Encoded {
    let (purpose, bits, source) = match *spec {
        LearnSpec::Match(bits, source) => (learn_spec::MATCH, bits, source),
        LearnSpec::Load(bits, source) => (learn_spec::LOAD, bits, source),
        LearnSpec::Output(bits) => (learn_spec::OUTPUT, bits, LearnSource::Field(bits)),
    };
    let put_bits = |out: &mut Vec<u8>, bits: Subfield| {
        put_field(out, bits).map(|()| out.put_u16(bits.offset().into()))
    };
    let header = purpose | u16::from(bits.bits());
    match source {
        LearnSource::Value(value) => {
            out.put_u16(header | learn_spec::IMMEDIATE);
            out.put_number(value, usize::from(bits.bits()).div_ceil(16) * 2);
        }
        LearnSource::Field(source) => {
            out.put_u16(header);
            put_bits(out, source)?;
        }
    }
    if purpose == learn_spec::OUTPUT { Ok(()) } else { put_bits(out, bits) }
}
