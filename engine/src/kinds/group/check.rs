//! A rule that cannot be enforced as written is refused, never widened.

use std::collections::HashSet;

use crate::error::{Result, refuse};
use crate::spec::check::{self, first_given, in_range};
use crate::{Family, Name, Protocol, Remote, Rule, Verdict};

/// The IPv6 extension headers that the switch skips on its way to the protocol.
const SKIPPED_HEADERS: [u8; 4] = [43, 44, 51, 60];

/// `names` are those of the group's earlier rules, and gains this one's.
pub(super) fn check<'a>(rule: &'a Rule, names: &mut HashSet<&'a Name>) -> Result<()> {
    if let Some(name) = &rule.name {
        check::name(name).map_err(|error| error.in_key("name"))?;
        if !names.insert(name) {
            let cause = format!("an earlier rule of the group has the name `{name}`");
            return refuse("name", cause, "give each rule a name of its own");
        }
    }
    in_range("priority", Some(rule.priority), 0..=Rule::MAX_PRIORITY)?;
    family(rule)?;
    protocol(rule)?;
    ports(rule)?;
    icmp(rule)?;
    tracking(rule)
}

fn tracking(rule: &Rule) -> Result<()> {
    let given = first_given([("stateless", rule.stateless), ("helper", rule.helper.is_some())]);
    if let Some(key) = given.filter(|_| rule.action != Verdict::Allow) {
        let cause = format!("`{key}` is for rules that allow, and this one says `{}`", rule.action);
        return refuse(key, cause, "remove it");
    }
    let Some(helper) = rule.helper else { return Ok(()) };
    if rule.stateless {
        let cause = "a helper reads tracked connections, and a stateless rule tracks none";
        return refuse("helper", cause, "remove `helper` or `stateless`");
    }
    // The userspace datapath knows a helper's protocol by this port alone.
    let (protocol, port) = helper.service();
    let has_port = rule.ports.iter().any(|range| (range.first()..=range.last()).contains(&port));
    if rule.protocol != Some(protocol) || !(has_port || rule.ports.is_empty()) {
        let cause = format!("the {helper} helper reads only connections to {protocol} port {port}");
        return refuse(
            "helper",
            cause,
            format!("set `protocol = \"{protocol}\"` and `ports = {port}`"),
        );
    }
    Ok(())
}

fn family(rule: &Rule) -> Result<()> {
    if let (Remote::Prefix(prefix), Some(family)) = (&rule.remote, rule.family)
        && prefix.family() != family
    {
        let cause = format!("{prefix} is not an {family} prefix");
        return refuse("remote", cause, "remove `family`, which the prefix implies");
    }
    Ok(())
}

fn protocol(rule: &Rule) -> Result<()> {
    let Some(protocol) = rule.protocol else { return Ok(()) };
    let ipv4_only = rule.family == Some(Family::Ipv4);
    let (cause, suggestion) = match protocol.number() {
        0 => ("protocol 0 cannot be told from any protocol", "leave the key out to match any"),
        _ if protocol == Protocol::ICMPV6 && ipv4_only => {
            ("ICMPv6 does not run on IPv4", "write `icmp`")
        }
        number if SKIPPED_HEADERS.contains(&number) && !ipv4_only => (
            "on IPv6 this is an extension header, which the switch skips and cannot match",
            "add `family = \"ipv4\"`",
        ),
        _ => return Ok(()),
    };
    refuse("protocol", cause, suggestion)
}

fn ports(rule: &Rule) -> Result<()> {
    if let Some(range) = rule.ports.iter().find(|range| range.is_backwards()) {
        let mended = format!("write {}-{}", range.last(), range.first());
        return refuse("ports", format!("the range {range} runs backwards"), mended);
    }
    match rule.protocol {
        _ if rule.ports.is_empty() => Ok(()),
        Some(protocol) if protocol.has_ports() => Ok(()),
        Some(protocol) => refuse(
            "ports",
            format!("the switch cannot match ports of protocol {protocol}"),
            "remove `ports`, or use tcp, udp or sctp",
        ),
        None => refuse("ports", "`ports` needs a protocol", "add `protocol`: tcp, udp or sctp"),
    }
}

fn icmp(rule: &Rule) -> Result<()> {
    match (rule.icmp_type, rule.icmp_code) {
        (None, None) => Ok(()),
        (None, Some(_)) => refuse("icmp_code", "an ICMP code needs a type", "add `icmp_type`"),
        _ if !rule.protocol.is_some_and(Protocol::is_icmp) => {
            refuse("icmp_type", "an ICMP type needs the protocol ICMP", "set `protocol = \"icmp\"`")
        }
        _ if rule.family.is_none() => refuse(
            "icmp_type",
            "an ICMP type needs a family, since its meaning differs between IPv4 and IPv6",
            "add `family = \"ipv4\"` or `family = \"ipv6\"`",
        ),
        _ => Ok(()),
    }
}
