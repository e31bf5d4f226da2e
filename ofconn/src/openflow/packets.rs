//! Packets that come up from a bridge, and frames that it is given to send.

use std::net::IpAddr;

use bytes::BufMut;
use flowsnap_compile::{CONTROLLER_ID, Question};
use flowsnap_flow::{Action, Field, Key, Match, OfPort};
use flowsnap_responder::{Asked, Outgoing, Stale};

use super::encode::put_action;
use super::numbers::{ANY, NICIRA, kind, xid};
use super::oxm::{put_match, read_entry};
use super::wire::{Decoded, Reader, Writer};

/// Subtypes of Nicira's messages.
const SET_PACKET_IN_FORMAT: u32 = 16;
const SET_CONTROLLER_ID: u32 = 20;
const PACKET_IN2: u32 = 30;
const CT_FLUSH: u32 = 32;

/// Properties of a packet-in.
const FRAME: u16 = 0;
const METADATA: u16 = 6;
const USERDATA: u16 = 7;

#[derive(Debug)]
pub(crate) struct PacketIn {
    question: Question,
    packet: Key,
    frame: Vec<u8>,
}

impl PacketIn {
    /// `None` for another extension's message, or a question that only a later release knows.
    pub(super) fn read(mut body: Reader<'_>) -> Decoded<Option<Self>> {
        if (body.u32()?, body.u32()?) != (NICIRA, PACKET_IN2) {
            return Ok(None);
        }
        let (mut question, mut packet, mut frame) = (None, Key::ZERO, Vec::new());
        while !body.is_empty() {
            match body.item()? {
                (FRAME, bytes) => frame = bytes.0.to_vec(),
                (METADATA, fields) => read_fields(fields, &mut packet)?,
                (USERDATA, bytes) => question = Question::read(bytes.0),
                _ => {}
            }
        }
        Ok(question.map(|question| Self { question, packet, frame }))
    }

    pub(crate) fn asked(&self) -> Asked<'_> {
        Asked { question: self.question, packet: &self.packet, frame: &self.frame }
    }
}

/// Skips the fields that are not known here.
fn read_fields(mut fields: Reader<'_>, packet: &mut Key) -> Decoded<()> {
    while let Some(&[.., length]) = fields.0.first_chunk::<4>() {
        if let Ok((field, value, _)) =
            read_entry(&mut Reader(fields.take(4 + usize::from(length))?))
        {
            packet.set(field, value);
        }
    }
    Ok(())
}

/// Asks for the packets that our flows send up, with their questions, and for nothing else.
pub(super) fn put_subscription(out: &mut Vec<u8>) {
    const WITH_USERDATA: u32 = 2;
    const PACKETS: [u16; 2] = [0, 1];
    const PORTS_AND_REMOVED_FLOWS: [u16; 4] = [2, 3, 4, 5];
    /// By a flow, an action set, a group or a packet-out.
    const BY_ANY_ACTION: u32 = 0b11_1010;

    put_nicira(out, SET_CONTROLLER_ID, &u64::from(CONTROLLER_ID).to_be_bytes(), xid::OTHER);
    put_nicira(out, SET_PACKET_IN_FORMAT, &WITH_USERDATA.to_be_bytes(), xid::OTHER);
    let start = out.open_message(kind::SET_ASYNC, xid::OTHER);
    let wanted = PACKETS.map(|property| (property, BY_ANY_ACTION));
    for (property, reasons) in wanted.into_iter().chain(PORTS_AND_REMOVED_FLOWS.map(|it| (it, 0))) {
        let start = out.open_item(property);
        out.put_u32(reasons);
        out.close(start);
    }
    out.close(start);
}

/// The switch finds one connection at once. For all between two addresses, it looks through the zone.
pub(super) fn put_forget(out: &mut Vec<u8>, stale: &Stale) {
    const FIRST_PACKET: u16 = 0;
    const ZONE: u16 = 2;
    const ADDRESSES: [u16; 2] = [0, 1];
    const PORTS: [u16; 2] = [2, 3];
    const ICMP_ID: u16 = 4;
    const ICMP_TYPE: u16 = 5;

    let number = |body: &mut Vec<u8>, kind, value| {
        let start = body.open_item(kind);
        body.put_u16(value);
        body.close(start);
    };
    let mut body = vec![stale.protocol];
    body.pad(0);
    let tuple = body.open_item(FIRST_PACKET);
    body.pad(tuple);
    for (kind, address) in ADDRESSES.into_iter().zip(stale.addresses) {
        let start = body.open_item(kind);
        body.put_slice(&match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        });
        body.set_length(start);
        body.pad(start);
    }
    for (kind, port) in PORTS.into_iter().zip(stale.ports.into_iter().flatten()) {
        number(&mut body, kind, port);
    }
    if let Some((kind, id)) = stale.request {
        number(&mut body, ICMP_ID, id);
        let start = body.open_item(ICMP_TYPE);
        body.put_u8(kind);
        body.set_length(start);
    }
    body.close(tuple);
    number(&mut body, ZONE, stale.zone);
    put_nicira(out, CT_FLUSH, &body, xid::PACKET);
}

fn put_nicira(out: &mut Vec<u8>, subtype: u32, body: &[u8], xid: u32) {
    let start = out.open_message(kind::EXPERIMENTER, xid);
    out.put_u32(NICIRA);
    out.put_u32(subtype);
    out.put_slice(body);
    out.set_length(start);
}

/// `None` for a frame that fits in no message.
pub(super) fn packet_out(Outgoing { frame, actions }: &Outgoing) -> Option<Vec<u8>> {
    let (mut out, mut encoded) = (Vec::new(), Vec::new());
    actions.iter().try_for_each(|action| put_action(&mut encoded, action)).ok()?;
    let start = out.open_message(kind::PACKET_OUT, xid::PACKET);
    let no_buffer = ANY;
    out.put_u32(no_buffer);
    out.put_u16(encoded.len().try_into().ok()?);
    out.put_zeros(2);
    // After a `ct`, the switch loses a frame whose ingress port was only set by an action.
    let in_port = match actions.first() {
        Some(Action::SetField(set)) if set.field() == Field::InPort => {
            OfPort::new(set.value() as u16)
        }
        _ => OfPort::CONTROLLER,
    };
    put_match(&mut out, &Match::new().with(Field::InPort, in_port)).ok()?;
    out.put_slice(&encoded);
    out.put_slice(frame);
    out.set_length(start);
    (out.len() <= u16::MAX.into()).then_some(out)
}
