//! The `mod_*` actions of OpenFlow 1.0, which change a field only in packets that have it.
//!
//! Later versions refuse such a change unless the flow's match implies the field. So the flow puts the
//! field's number and its new value in a register, looks the packet up among a few fixed *helper*
//! flows that do match the protocol, and restores the register. The helpers are in the last table,
//! under an ingress port that no packet has. All of these are ordinary flows, which any release reads.

use crate::protocol::{eth_type, ip_proto};
use crate::{Action, Field, Flow, FlowKey, Match, OfPort, Subfield, TableId};

/// A field's number is its place here. Stored flows have those numbers, so only append.
const FIELDS: [&[Field]; 7] = [
    &[Field::Ipv4Src],
    &[Field::Ipv4Dst],
    &[Field::IpDscp],
    &[Field::IpEcn],
    &[Field::IpTtl],
    &SOURCE_PORTS,
    &DESTINATION_PORTS,
];

pub(super) const SOURCE_PORTS: [Field; 3] = [Field::TcpSrc, Field::UdpSrc, Field::SctpSrc];
pub(super) const DESTINATION_PORTS: [Field; 3] = [Field::TcpDst, Field::UdpDst, Field::SctpDst];

const REQUEST: Field = Field::Xreg0;
const NUMBER: Field = Field::Reg0;
const VALUE: Field = Field::Reg1;

const NO_PORT: OfPort = OfPort::new(0);
const LOOKUP: Action =
    Action::Resubmit { port: Some(NO_PORT), table: Some(TableId::MAX), ct: false };

/// The actions that set `field` to `value` if the packet has it, unless no packet of `matches` can.
pub(super) fn change(matches: &Match, field: Field, value: u128) -> Option<[Action; 4]> {
    let number = FIELDS.iter().position(|fields| fields.contains(&field))?;
    let agrees = |packets: &Match| {
        [Field::EthType, Field::IpProto].into_iter().all(|field| {
            let (ours, theirs) = (matches.get(field), packets.get(field));
            (ours.value ^ theirs.value) & ours.mask & theirs.mask == 0
        })
    };
    FIELDS[number].iter().flat_map(|&field| packets_with(field)).any(|it| agrees(&it)).then(|| {
        let request = Action::set(REQUEST, (number as u128) << 32 | value);
        [Action::Push(REQUEST.whole()), request, LOOKUP, Action::Pop(REQUEST.whole())]
    })
}

/// Adds the helpers that `actions` look up to `helpers`, unless it has them.
pub(super) fn collect_helpers(actions: &[Action], helpers: &mut Vec<Flow>) {
    actions.iter().for_each(|action| collect_helpers(action.nested(), helpers));
    for [first, second] in actions.array_windows() {
        let Action::SetField(request) = first else { continue };
        if *second != LOOKUP || request.field() != REQUEST {
            continue;
        }
        for helper in helpers_of((request.value() >> 32) as u32) {
            if !helpers.contains(&helper) {
                helpers.push(helper);
            }
        }
    }
}

fn helpers_of(number: u32) -> Vec<Flow> {
    let key = |priority, packets: Match| {
        FlowKey::new(TableId::MAX, priority, packets.with(Field::InPort, NO_PORT))
    };
    // Other packets must not meet the user's own flows of that table.
    let mut helpers = vec![Flow::new(key(u16::MAX - 1, Match::new()), [])];
    for &field in FIELDS.get(number as usize).copied().unwrap_or_default() {
        let copy = Action::copy(Subfield::new(VALUE, 0, field.bits()), field);
        let helper = |it: Match| Flow::new(key(u16::MAX, it.with(NUMBER, number)), [copy.clone()]);
        helpers.extend(packets_with(field).map(helper));
    }
    helpers
}

/// The protocols that have `field`.
fn packets_with(field: Field) -> impl Iterator<Item = Match> {
    [eth_type::IPV4, eth_type::IPV6].into_iter().filter_map(move |kind| {
        let ip = Match::new().with(Field::EthType, kind);
        let transports = [ip_proto::TCP, ip_proto::UDP, ip_proto::SCTP]
            .map(|protocol| ip.clone().with(Field::IpProto, protocol));
        std::iter::once(ip).chain(transports).find(|it| it.implies(field.prerequisite()))
    })
}
