//! Writes datapath actions as `ofproto/trace --names` does.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap_flow::protocol::{eth_type, tun_flags, vlan};
use flowsnap_flow::{Field, Format};

use crate::{
    ControllerAction, CtAction, Datapath, DatapathAction, DatapathParts, PortId, PortKind,
    TunnelHeader,
};

/// `first_id` is the recirculation id of the first continuation.
pub(crate) fn actions(
    datapath: &Datapath,
    mut rest: &[DatapathAction],
    ipv6: bool,
    first_id: u32,
) -> String {
    let mut words = Vec::new();
    while let Some(action) = rest.first() {
        let mut taken = 1;
        words.push(match *action {
            DatapathAction::Output(port) => device_name(datapath, port),
            DatapathAction::Set { .. } => set(rest, ipv6, &mut taken),
            DatapathAction::PushVlan { tpid, tci } => {
                let tpid = (tpid != eth_type::VLAN).then(|| format!("tpid={tpid:#06x},"));
                let (vid, pcp) = (tci & vlan::VID, tci >> 13);
                format!("push_vlan({}vid={vid},pcp={pcp})", tpid.unwrap_or_default())
            }
            DatapathAction::PopVlan => "pop_vlan".to_owned(),
            DatapathAction::SetTunnel(header) => tunnel(&header),
            DatapathAction::Ct(action) => ct(&action),
            DatapathAction::CtClear => "ct_clear".to_owned(),
            DatapathAction::Hash { symmetric, basis } => {
                format!("hash({}l4({basis}))", if symmetric { "sym_" } else { "" })
            }
            DatapathAction::Recirculate(index) => {
                format!("recirc({:#x})", first_id as usize + index)
            }
            DatapathAction::Clone(length) => {
                taken += length;
                match actions(datapath, &rest[1..taken], ipv6, first_id) {
                    nested if nested == "drop" => String::new(),
                    nested => format!("clone({nested})"),
                }
            }
            DatapathAction::CheckLength { size, longer, other } => {
                taken += longer + other;
                let [longer, other] = [&rest[1..=longer], &rest[1 + longer..taken]]
                    .map(|branch| actions(datapath, branch, ipv6, first_id));
                format!("check_pkt_len(size={size},gt({longer}),le({other}))")
            }
            DatapathAction::Truncate(length) => format!("trunc({length})"),
            DatapathAction::Meter(id) => format!("meter({id})"),
            // The switch's trace has no packet to suspend, and so shows no action for a pause.
            DatapathAction::Controller(action) if action.paused => String::new(),
            DatapathAction::Controller(action) => controller(&action),
        });
        rest = &rest[taken..];
    }
    words.retain(|word| !word.is_empty());
    if words.is_empty() { "drop".to_owned() } else { words.join(",") }
}

fn device_name(datapath: &Datapath, id: PortId) -> String {
    let Some(port) = datapath.port(id) else { return id.number.to_string() };
    match port.kind() {
        PortKind::Tunnel(tunnel) => tunnel.device_name(),
        _ => port.device().to_owned(),
    }
}

fn hex(number: impl Into<u128>) -> impl Display {
    let number = number.into();
    fmt::from_fn(move |f| if number == 0 { f.write_str("0") } else { write!(f, "{number:#x}") })
}

/// The datapath's names for the header that a field is in and for the field, and its place there.
fn names(field: Field, ipv6: bool) -> (&'static str, &'static str, u8) {
    match field {
        Field::EthSrc => ("eth", "src=", 0),
        Field::EthDst => ("eth", "dst=", 1),
        Field::Ipv4Src => ("ipv4", "src=", 0),
        Field::Ipv4Dst => ("ipv4", "dst=", 1),
        Field::Ipv6Src => ("ipv6", "src=", 0),
        Field::Ipv6Dst => ("ipv6", "dst=", 1),
        Field::Ipv6Label => ("ipv6", "label=", 2),
        Field::IpTos if ipv6 => ("ipv6", "tclass=", 3),
        Field::IpTtl if ipv6 => ("ipv6", "hlimit=", 4),
        Field::IpTos => ("ipv4", "tos=", 3),
        Field::IpTtl => ("ipv4", "ttl=", 4),
        Field::ArpSpa => ("arp", "sip=", 0),
        Field::ArpTpa => ("arp", "tip=", 1),
        Field::ArpOp => ("arp", "op=", 2),
        Field::ArpSha => ("arp", "sha=", 3),
        Field::ArpTha => ("arp", "tha=", 4),
        Field::NdTarget => ("nd", "target=", 0),
        Field::NdSll => ("nd", "sll=", 1),
        Field::NdTll => ("nd", "tll=", 2),
        Field::TcpSrc => ("tcp", "src=", 0),
        Field::TcpDst => ("tcp", "dst=", 1),
        Field::UdpSrc => ("udp", "src=", 0),
        Field::UdpDst => ("udp", "dst=", 1),
        Field::SctpSrc => ("sctp", "src=", 0),
        Field::SctpDst => ("sctp", "dst=", 1),
        Field::IcmpType => ("icmp", "type=", 0),
        Field::IcmpCode => ("icmp", "code=", 1),
        Field::Icmpv6Type => ("icmpv6", "type=", 0),
        Field::Icmpv6Code => ("icmpv6", "code=", 1),
        Field::PktMark => ("skb_mark", "", 0),
        _ => (field.name(), "", 0),
    }
}

/// Writes the leading changes that belong to one header, and counts them in `taken`.
fn set(actions: &[DatapathAction], ipv6: bool, taken: &mut usize) -> String {
    let mut parts = Vec::new();
    let mut last: Option<(&str, u8)> = None;
    for action in actions {
        let &DatapathAction::Set { field, value, mask } = action else { break };
        let (header, name, place) = names(field, ipv6);
        if last.is_some_and(|last| last.0 != header || last.1 >= place) {
            break;
        }
        last = Some((header, place));
        parts.push(format!("{name}{}", masked(field, value, mask)));
    }
    *taken = parts.len();
    format!("set({}({}))", last.unwrap_or_default().0, parts.join(","))
}

fn masked(field: Field, value: u128, mask: u128) -> String {
    let write = |bits: u128| match field.format() {
        Format::Ipv4 => Ipv4Addr::from_bits(bits as u32).to_string(),
        Format::Ipv6 => Ipv6Addr::from_bits(bits).to_string(),
        Format::Mac => field.display(bits, u128::MAX).to_string(),
        _ => hex(bits).to_string(),
    };
    let decimal = field.format() == Format::Decimal && field != Field::IpTos;
    let text = if decimal { value.to_string() } else { write(value) };
    if mask == field.full_mask() { text } else { format!("{text}/{}", write(mask)) }
}

fn tunnel(header: &TunnelHeader) -> String {
    let family = |address: IpAddr| if address.is_ipv6() { "ipv6_" } else { "" };
    let flags = [
        (tun_flags::OAM, "oam"),
        (tun_flags::DONT_FRAGMENT, "df"),
        (tun_flags::CHECKSUM, "csum"),
        (tun_flags::KEY, "key"),
    ];
    let flags: Vec<_> = flags.iter().filter(|f| header.flags & f.0 != 0).map(|f| f.1).collect();
    let (policy, policy_flags) = header.group_policy;
    let parts = [
        (header.id != 0 || flags.contains(&"key")).then(|| format!("tun_id={:#x}", header.id)),
        header.src.map(|src| format!("{}src={src}", family(src))),
        Some(format!("{}dst={}", family(header.dst), header.dst)),
        (header.tos != 0).then(|| format!("tos={:#x}", header.tos)),
        Some(format!("ttl={}", header.ttl)),
        (header.udp_port != 0).then(|| format!("tp_dst={}", header.udp_port)),
        (policy != 0 || policy_flags != 0).then(|| match policy_flags {
            0 => format!("vxlan(gbp(id={policy}))"),
            _ => format!("vxlan(gbp(id={policy},flags={policy_flags:#x}))"),
        }),
        (header.option != 0)
            .then(|| format!("geneve({{class=0x102,type=0x80,len=4,{:#x}}})", header.option)),
        Some(format!("flags({})", if flags.is_empty() { "0".into() } else { flags.join("|") })),
    ];
    format!("set(tunnel({}))", joined(parts))
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(",")
}

fn ct(action: &CtAction) -> String {
    let CtAction { zone, mark, label, .. } = *action;
    let arguments = joined([
        action.commit.then(|| if action.force { "force_commit" } else { "commit" }.to_owned()),
        (zone != 0).then(|| format!("zone={zone}")),
        (mark.1 != 0).then(|| format!("mark={}/{}", hex(mark.0), hex(mark.1))),
        (label.1 != 0).then(|| match label.1 {
            u128::MAX => format!("label={}", hex(label.0)),
            mask => format!("label={}/{}", hex(label.0), hex(mask)),
        }),
        match action.alg {
            21 => Some("helper=ftp".to_owned()),
            69 => Some("helper=tftp".to_owned()),
            _ => None,
        },
        action.nat.map(|nat| nat.to_string()),
    ]);
    if arguments.is_empty() { "ct".to_owned() } else { format!("ct({arguments})") }
}

fn controller(action: &ControllerAction) -> String {
    let ControllerAction { reason, cookie, id, max_len, .. } = *action;
    format!(
        "userspace(pid=0,controller(reason={reason},dont_send=1,continuation=0,recirc_id=0,\
         rule_cookie={},controller_id={id},max_len={max_len}))",
        hex(cookie),
    )
}
