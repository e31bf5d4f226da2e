//! Instructions and actions, from the wire.
//!
//! What is not understood becomes [`Action::Unmodelled`], so a stranger's flow can still be shown,
//! and never equals one of ours.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_flow::{
    Action, Controller, Ct, CtZone, Field, GroupId, Learn, LearnSource, LearnSpec, Nat, NatKind,
    OfPort, Subfield, TableId, Unmodelled,
};

use super::numbers::{ALL_TABLES, NICIRA, action, controller, instruction, learn_spec, nx};
use super::oxm::{read_entry, read_header};
use super::wire::{Decoded, Reader, Undecodable, unpack_flags};

/// The switch's own limit. It also bounds our recursion.
const MAX_NESTING: usize = 100;

pub(super) fn read_instructions(bytes: &[u8]) -> Vec<Action> {
    try_instructions(Reader(bytes)).unwrap_or_else(|Undecodable| vec![unmodelled(bytes)])
}

fn try_instructions(mut reader: Reader<'_>) -> Decoded<Vec<Action>> {
    let mut actions = Vec::new();
    while !reader.is_empty() {
        let (kind, mut body) = reader.item()?;
        let instruction = match kind {
            instruction::APPLY_ACTIONS => {
                actions.extend(read_actions(*body.skip(4)?, 0)?);
                continue;
            }
            instruction::CLEAR_ACTIONS => Action::ClearActions,
            instruction::WRITE_ACTIONS => {
                Action::WriteActions(read_actions(*body.skip(4)?, 0)?.into())
            }
            instruction::WRITE_METADATA => {
                Action::WriteMetadata { value: body.skip(4)?.u64()?, mask: body.u64()? }
            }
            instruction::GOTO_TABLE => Action::GotoTable(TableId::new(body.u8()?)),
            _ => return Err(Undecodable),
        };
        actions.push(instruction);
    }
    Ok(actions)
}

pub(super) fn read_actions(mut reader: Reader<'_>, depth: usize) -> Decoded<Vec<Action>> {
    if depth > MAX_NESTING {
        return Err(Undecodable);
    }
    let mut actions = Vec::new();
    while !reader.is_empty() {
        let before = reader.0;
        let (kind, body) = reader.item()?;
        let bytes = &before[..before.len() - reader.0.len()];
        actions.push(read_action(kind, body, depth).unwrap_or_else(|_| unmodelled(bytes)));
    }
    Ok(actions)
}

fn unmodelled(bytes: &[u8]) -> Action {
    let mut text = String::from("unknown(");
    for byte in bytes {
        _ = write!(text, "{byte:02x}");
    }
    Action::Unmodelled(Box::new(Unmodelled { name: "unknown".into(), text: text + ")" }))
}

fn read_action(kind: u16, mut body: Reader<'_>, depth: usize) -> Decoded<Action> {
    Ok(match kind {
        action::OUTPUT => match OfPort::from_wire(body.u32()?).ok_or(Undecodable)? {
            OfPort::CONTROLLER => {
                Action::Controller(Controller { max_len: body.u16()?, ..<_>::default() }.into())
            }
            port => Action::Output(port),
        },
        action::PUSH_VLAN => Action::PushVlan(body.u16()?),
        action::POP_VLAN => Action::PopVlan,
        action::SET_QUEUE => Action::SetQueue(body.u32()?),
        action::GROUP => Action::Group(GroupId::new(body.u32()?)),
        action::DEC_TTL => Action::DecTtl,
        action::SET_FIELD => {
            let (field, value, mask) = read_entry(&mut body)?;
            Action::set_masked(field, value, mask)
        }
        action::COPY_FIELD => {
            let (width, from, to) = (body.u16()?, body.u16()?, body.u16()?);
            let src = subfield(read_field(body.skip(2)?)?, from, width)?;
            Action::Move { src, dst: subfield(read_field(&mut body)?, to, width)? }
        }
        action::METER => Action::Meter(body.u32()?),
        action::EXPERIMENTER if body.u32()? == NICIRA => read_nicira(body.u16()?, body, depth)?,
        _ => return Err(Undecodable),
    })
}

fn read_nicira(subtype: u16, mut body: Reader<'_>, depth: usize) -> Decoded<Action> {
    Ok(match subtype {
        nx::RESUBMIT | nx::RESUBMIT_TABLE | nx::RESUBMIT_TABLE_CT => Action::Resubmit {
            port: Some(OfPort::new(body.u16()?)).filter(|&port| port != OfPort::IN_PORT),
            table: optional_table(body.u8()?).filter(|_| subtype != nx::RESUBMIT),
            ct: subtype == nx::RESUBMIT_TABLE_CT,
        },
        nx::POP_QUEUE => Action::PopQueue,
        nx::NOTE => Action::note(body.0),
        nx::OUTPUT_REG => {
            let range = body.u16()?;
            Action::OutputField(packed_subfield(read_field(&mut body)?, range)?)
        }
        nx::LEARN | nx::LEARN2 => Action::Learn(read_learn(body, subtype == nx::LEARN2)?.into()),
        nx::EXIT => Action::Exit,
        nx::FIN_TIMEOUT => Action::FinTimeout { idle: body.u16()?, hard: body.u16()? },
        nx::CONTROLLER => {
            let (max_len, id, reason) = (body.u16()?, body.u16()?, body.u8()?);
            Action::Controller(Controller { max_len, id, reason, ..<_>::default() }.into())
        }
        nx::CONTROLLER2 => Action::Controller(read_controller(*body.skip(6)?)?.into()),
        nx::STACK_PUSH | nx::STACK_POP => {
            let offset = body.u16()?;
            let bits = subfield(read_field(&mut body)?, offset, body.u16()?)?;
            if subtype == nx::STACK_PUSH { Action::Push(bits) } else { Action::Pop(bits) }
        }
        nx::CONJUNCTION => {
            let (clause, clauses) = (body.u8()?.wrapping_add(1), body.u8()?);
            Action::conjunction(body.u32()?, clause, clauses)
        }
        nx::CT => read_ct(body, depth)?.into(),
        nx::CLONE => Action::Clone(read_actions(*body.skip(6)?, depth + 1)?.into()),
        nx::CT_CLEAR => Action::CtClear,
        nx::CHECK_PKT_LARGER => {
            let (length, offset) = (body.u16()?, body.u16()?);
            Action::CheckLarger { length, result: subfield(read_field(&mut body)?, offset, 1)? }
        }
        _ => return Err(Undecodable),
    })
}

fn optional_table(number: u8) -> Option<TableId> {
    (number != ALL_TABLES).then_some(TableId::new(number))
}

fn read_field(reader: &mut Reader<'_>) -> Decoded<Field> {
    Ok(read_header(reader)?.0)
}

fn subfield(field: Field, offset: u16, width: u16) -> Decoded<Subfield> {
    let (Ok(offset), Ok(width)) = (offset.try_into(), width.try_into()) else {
        return Err(Undecodable);
    };
    Subfield::checked(field, offset, width).ok_or(Undecodable)
}

fn packed_subfield(field: Field, offset_and_width: u16) -> Decoded<Subfield> {
    subfield(field, offset_and_width >> 6, (offset_and_width & 0x3f) + 1)
}

fn read_controller(mut properties: Reader<'_>) -> Decoded<Controller> {
    let mut arguments = Controller::default();
    while !properties.is_empty() {
        let (kind, mut value) = properties.item()?;
        match kind {
            controller::MAX_LEN => arguments.max_len = value.u16()?,
            controller::ID => arguments.id = value.u16()?,
            controller::REASON => arguments.reason = value.u8()?,
            controller::USERDATA => arguments.userdata = value.0.to_vec(),
            controller::PAUSE => arguments.pause = true,
            controller::METER => arguments.meter = Some(value.u32()?),
            _ => return Err(Undecodable),
        }
    }
    Ok(arguments)
}

fn read_ct(mut body: Reader<'_>, depth: usize) -> Decoded<Ct> {
    let [commit, force] = unpack_flags(body.u16()?)?;
    let zone = match body.take(4)? {
        [0, 0, 0, 0] => CtZone::Value(body.u16()?),
        header => CtZone::Field(packed_subfield(read_field(&mut Reader(header))?, body.u16()?)?),
    };
    let (table, alg) = (optional_table(body.u8()?), body.skip(3)?.u16()?);
    let mut after_nat = body;
    let nat = read_nat(&mut after_nat).ok();
    let exec = read_actions(if nat.is_some() { after_nat } else { body }, depth + 1)?;
    Ok(Ct { commit, force, zone, table, alg, nat, exec })
}

fn read_nat(actions: &mut Reader<'_>) -> Decoded<Nat> {
    let (kind, mut body) = actions.item()?;
    if (kind, body.u32()?, body.u16()?) != (action::EXPERIMENTER, NICIRA, nx::NAT) {
        return Err(Undecodable);
    }
    let [source, destination, persistent, hash, random] = unpack_flags(body.skip(2)?.u16()?)?;
    let [v4_low, v4_high, v6_low, v6_high, port_low, port_high] = unpack_flags(body.u16()?)?;
    let mut range = |has_low: bool, has_high: bool, length| -> Decoded<_> {
        let low = has_low.then(|| body.number(length)).transpose()?;
        let high = has_high.then(|| body.number(length)).transpose()?;
        Ok(low.map(|low| [low, high.unwrap_or(low)]))
    };
    let v4 = |bits| IpAddr::V4(Ipv4Addr::from_bits(bits as u32));
    let v6 = |bits| IpAddr::V6(Ipv6Addr::from_bits(bits));
    let v4 = range(v4_low, v4_high, 4)?.map(|ends| ends.map(v4).into());
    let v6 = range(v6_low, v6_high, 16)?.map(|ends| ends.map(v6).into());
    let ports = range(port_low, port_high, 2)?.map(|ends| ends.map(|port| port as u16).into());
    let kind = match (source, destination) {
        (true, _) => NatKind::Source,
        (_, true) => NatKind::Destination,
        _ => NatKind::Existing,
    };
    let mut nat = Nat::default();
    (nat.kind, nat.addresses, nat.ports) = (kind, v4.or(v6), ports);
    (nat.persistent, nat.hash, nat.random) = (persistent, hash, random);
    Ok(nat)
}

fn read_learn(mut body: Reader<'_>, extended: bool) -> Decoded<Learn> {
    let (idle_timeout, hard_timeout) = (body.u16()?, body.u16()?);
    let (priority, cookie) = (body.u16()?, body.u64()?);
    let [send_flow_rem, delete_learned, has_result] = unpack_flags(body.u16()?)?;
    let mut learn = Learn {
        table: TableId::new(body.u8()?),
        fin_idle_timeout: body.skip(1)?.u16()?,
        fin_hard_timeout: body.u16()?,
        priority,
        cookie,
        idle_timeout,
        hard_timeout,
        send_flow_rem,
        delete_learned,
        ..Learn::default()
    };
    if extended {
        learn.limit = body.u32()?;
        let offset = body.u16()?;
        body.skip(2)?;
        if has_result {
            learn.result = Some(subfield(read_field(&mut body)?, offset, 1)?);
        }
    }
    // The list ends with the action, or with its padding.
    while let Ok(header @ 1..) = body.u16() {
        learn.specs.push(read_learn_spec(&mut body, header)?);
    }
    Ok(learn)
}

fn read_learn_spec(body: &mut Reader<'_>, header: u16) -> Decoded<LearnSpec> {
    let width = header & learn_spec::BITS;
    let read_bits = |body: &mut Reader<'_>| subfield(read_field(body)?, body.u16()?, width);
    let source = match header & learn_spec::IMMEDIATE {
        0 => LearnSource::Field(read_bits(body)?),
        _ => LearnSource::Value(body.number(usize::from(width).div_ceil(16) * 2)?),
    };
    match (header & learn_spec::PURPOSE, source) {
        (learn_spec::MATCH, _) => Ok(LearnSpec::Match(read_bits(body)?, source)),
        (learn_spec::LOAD, _) => Ok(LearnSpec::Load(read_bits(body)?, source)),
        (learn_spec::OUTPUT, LearnSource::Field(bits)) => Ok(LearnSpec::Output(bits)),
        _ => Err(Undecodable),
    }
}
