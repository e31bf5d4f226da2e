//! What a trace says that flowsnap would do with a packet.

use flowsnap_compile::{Compile, Directory, Program, Question, RoutingError};
use flowsnap_engine::{Family, Verdict};
use flowsnap_flow::protocol::{eth_type, ip_proto};
use flowsnap_flow::{Field, Key};

use crate::lease::Lease;

/// Completes "flowsnap ...", for `packet` as it is when it asks `question`.
pub fn describe(program: &Program, question: Question, packet: &Key) -> String {
    let is = |protocol: u8| packet.get(Field::IpProto) == protocol.into();
    let error = |what: &str, from| format!("returns the ICMP error \"{what}\" from {from}");
    match question {
        Question::Lease => match packet.get(Field::EthType) as u16 {
            eth_type::ARP => "answers with its DHCP server's MAC".into(),
            eth_type::IPV4 => leases(program, packet, Family::Ipv4, "DHCP"),
            _ if is(ip_proto::UDP) => leases(program, packet, Family::Ipv6, "DHCPv6"),
            _ => "answers with a router advertisement".into(),
        },
        Question::Solicitation(mac) => format!("answers with a neighbour advertisement for {mac}"),
        Question::NextHop(_, from) => {
            let hop = Directory::next_hop(packet, Family::of(from));
            let network = program.directory().network_of(packet);
            let place = network.map_or(String::new(), |it| format!(" on network {it}"));
            format!("asks for the MAC of {hop}{place}, and then sends it there")
        }
        Question::Error(RoutingError::TimeExceeded, from) => error("time exceeded", from),
        Question::Error(RoutingError::NoRoute, from) => error("no route", from),
        Question::Error(RoutingError::TooBig(mtu), from) => {
            error(&format!("too big, MTU {mtu}"), from)
        }
        Question::Refused | Question::Rejected if is(ip_proto::TCP) => {
            "refuses it with a reset".into()
        }
        Question::Refused | Question::Rejected => {
            "refuses it with the ICMP error \"port unreachable\"".into()
        }
        Question::Announcement => "notes its sender's MAC, if that is a next hop".into(),
        Question::Stale => "ends its connection, whose translation is out of date".into(),
        Question::Report | Question::RuleReport => reports(program, packet),
        Question::Arrival => "takes the guest over from its old host, and then sends it on".into(),
        Question::Handover { .. } => "reads it, as a message about a guest's move".into(),
        Question::Stray(_) => {
            "records its connection, if the guest had that on its old host, and then has it judged"
                .into()
        }
    }
}

fn reports(program: &Program, packet: &Key) -> String {
    let directory = program.directory();
    let (port, direction) = Directory::judge_of(packet);
    let port = directory.reporters().get(&port).map_or("", |name| name.as_str());
    let what = match directory.judgement(packet).and_then(|it| it.rule) {
        Some((group, rule)) if rule.audit() => {
            let verb = match rule.action() {
                Verdict::Allow => "allowed",
                Verdict::Reject => "rejected",
                _ => "denied",
            };
            format!("that a rule of group {group} would have {verb} it ({rule})")
        }
        Some((group, _)) => format!("the verdict of a rule of group {group}"),
        None => "that no rule matches it".into(),
    };
    format!("reports, for {direction} at {port}, {what}")
}

fn leases(program: &Program, packet: &Key, family: Family, protocol: &str) -> String {
    let lease = Lease::of(program, Directory::in_port(packet));
    let own = lease.iter().flat_map(|it| it.addresses(family)).map(|(it, _)| it.to_string());
    let most = if family == Family::Ipv4 { 1 } else { usize::MAX };
    format!("leases {} by {protocol}", Vec::from_iter(own.take(most)).join(", "))
}
