//! Security group rules. A rule table only records a verdict, so connections and floods share it.

use flowsnap_engine::{
    Direction, Family, Name, PortRange, Prefix, Protocol, Remote, Rule, Verdict,
};
use flowsnap_flow::{Action, Field, Match};

use super::matches::{ip, protocol};
use super::registers::{ALLOWED, PROFILE, UNSECURED};
use super::{Sink, Stage};
use crate::Origin;
use crate::compile::ids::Id;
use crate::compile::keys::{Addresses, Conjunction};
use crate::compile::plan::Scope;

/// Priorities in a rule table. Those of the rules lie between them.
pub(super) const BELOW_RULES: u16 = 10;
pub(super) const ABOVE_RULES: u16 = 20_000;

/// The two clauses of every conjunction.
const REMOTE: u8 = 1;
const SERVICE: u8 = 2;

pub(super) fn fixed_flows(sink: &mut Sink<'_>, direction: Direction) {
    let (stage, unsecured) = (Stage::Rules(direction), Match::new().with(PROFILE, UNSECURED));
    let fact = "the port has just lost its port security";
    sink.fixed(stage, BELOW_RULES, fact, unsecured, decide(Verdict::Allow));
    sink.last(stage, "no rule matches", decide(Verdict::Deny));
}

/// The actions that record `verdict`.
pub(super) fn decide(verdict: Verdict) -> [Action; 1] {
    [Action::set(ALLOWED, u32::from(verdict == Verdict::Allow))]
}

/// The rules of group `name`, for the ports of `profile`.
pub(in crate::compile) fn group(
    sink: &mut Sink<'_>,
    scope: Scope<'_>,
    profile: Id,
    name: &Name,
) -> Option<()> {
    scope.plan.profiles.key(profile)?;
    for (index, rule) in scope.snapshot.groups().get(name)?.rules().iter().enumerate() {
        let mut whom = Match::new().with(PROFILE, profile.get());
        if let Remote::Prefix(prefix) = rule.remote() {
            whom = whom.and(&remote(rule.direction(), *prefix));
        }
        let (priority, actions) = match Conjunction::of(rule) {
            None => (plain_priority(rule.priority(), rule.action()), decide(rule.action())),
            Some(conjunction) => {
                let id = scope.plan.conjunctions.id(&conjunction)?;
                (clause_priority(&conjunction), clause(id, SERVICE))
            }
        };
        for service in rule.families().iter().flat_map(|&family| services(rule, family)) {
            let origin = Origin::Rule { group: name.clone(), index };
            let stage = Stage::Rules(rule.direction());
            sink.flow(stage, priority, origin, service.and(&whom), actions.clone());
        }
    }
    Some(())
}

/// The verdict of a conjunction. It has no further condition: once the clauses have matched, the
/// switch looks for no other conjunction.
pub(in crate::compile) fn conjunction(sink: &mut Sink<'_>, id: Id, conjunction: &Conjunction) {
    let origin = match &conjunction.addresses {
        Addresses::Group(group) => Origin::RemoteGroup(group.clone()),
        Addresses::Set(set) => Origin::AddressSet(set.clone()),
    };
    let (stage, priority) = (Stage::Rules(conjunction.direction), clause_priority(conjunction));
    let satisfied = Match::new().with(Field::ConjId, id.get());
    sink.flow(stage, priority, origin, satisfied, decide(conjunction.verdict));
}

/// `prefix` as a remote of conjunction `id`, if it is in that conjunction's set.
pub(in crate::compile) fn address(
    sink: &mut Sink<'_>,
    scope: Scope<'_>,
    id: Id,
    prefix: Prefix,
) -> Option<()> {
    let conjunction = scope.plan.conjunctions.key(id)?;
    if let Addresses::Set(set) = &conjunction.addresses
        && scope.snapshot.address_sets().get(set)?.addresses().contains(&prefix)
    {
        remote_clause(sink, Origin::AddressSet(set.clone()), id, conjunction, prefix);
    }
    Some(())
}

/// The addresses of port `name` as remotes of conjunction `id`, if it is in that conjunction's group.
pub(in crate::compile) fn member(
    sink: &mut Sink<'_>,
    scope: Scope<'_>,
    id: Id,
    name: &Name,
) -> Option<()> {
    let (conjunction, port) = (scope.plan.conjunctions.key(id)?, scope.snapshot.ports().get(name)?);
    if let Addresses::Group(group) = &conjunction.addresses
        && port.groups().contains(group)
    {
        for address in port.member_addresses() {
            let origin = Origin::Member { group: group.clone(), port: name.clone() };
            remote_clause(sink, origin, id, conjunction, address.into());
        }
    }
    Some(())
}

fn remote_clause(sink: &mut Sink<'_>, origin: Origin, id: Id, of: &Conjunction, prefix: Prefix) {
    let (stage, priority) = (Stage::Rules(of.direction), clause_priority(of));
    sink.flow(stage, priority, origin, remote(of.direction, prefix), clause(id, REMOTE));
}

fn clause(id: Id, clause: u8) -> [Action; 1] {
    [Action::conjunction(id.get(), clause, 2)]
}

/// Each priority of rules has four of flows. Deny lies above allow, and ordinary flows above clauses,
/// so two flows that tie always agree, and a clause never shares its key with an ordinary flow.
fn plain_priority(priority: u16, verdict: Verdict) -> u16 {
    10_000 + 4 * priority + 2 * u16::from(verdict == Verdict::Deny) + 1
}

fn clause_priority(conjunction: &Conjunction) -> u16 {
    plain_priority(conjunction.priority, conjunction.verdict) - 1
}

fn remote(direction: Direction, prefix: Prefix) -> Match {
    match direction {
        Direction::Ingress => Match::new().ip_src(prefix.address(), prefix.length()),
        Direction::Egress => Match::new().ip_dst(prefix.address(), prefix.length()),
    }
}

/// The matches that together are the protocol, ports and ICMP type of `rule`.
fn services(rule: &Rule, family: Family) -> Vec<Match> {
    let Some(number) = rule.protocol_on(family) else { return vec![ip(family)] };
    let mut service = protocol(family, number.number());
    let icmp_fields = match family {
        Family::Ipv4 => [Field::IcmpType, Field::IcmpCode],
        Family::Ipv6 => [Field::Icmpv6Type, Field::Icmpv6Code],
    };
    for (field, value) in icmp_fields.into_iter().zip([rule.icmp_type(), rule.icmp_code()]) {
        if let Some(value) = value {
            service = service.with(field, value);
        }
    }
    if rule.ports().is_empty() {
        return vec![service];
    }
    let field = match number {
        Protocol::TCP => Field::TcpDst,
        Protocol::UDP => Field::UdpDst,
        _ => Field::SctpDst,
    };
    let blocks = rule.ports().iter().flat_map(|&range| aligned_blocks(range));
    blocks.map(|(port, mask)| service.clone().masked(field, port, mask)).collect()
}

/// The fewest (port, prefix mask) pairs that cover exactly `range`.
fn aligned_blocks(range: PortRange) -> impl Iterator<Item = (u16, u16)> {
    let (mut next, end) = (u32::from(range.first()), u32::from(range.last()) + 1);
    std::iter::from_fn(move || {
        let size = 1 << next.trailing_zeros().min((end - next).checked_ilog2()?);
        let block = (next as u16, !(size - 1) as u16);
        next += size;
        Some(block)
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_range_matches_exactly_its_ports_of_all_65536() {
        let mut rng = SmallRng::seed_from_u64(2);
        let random = std::iter::repeat_with(|| [rng.random(), rng.random()]).take(20);
        let edges = [[0, 0], [0, 65535], [1, 65535], [1, 65534], [65535, 65535], [80, 90]];
        for [a, b] in random.chain(edges) {
            let range = u16::min(a, b)..=u16::max(a, b);
            let blocks: Vec<_> = aligned_blocks(range.clone().into()).collect();
            for port in 0..=u16::MAX {
                let hits = blocks.iter().filter(|(value, mask)| port & mask == *value).count();
                assert_eq!(hits, usize::from(range.contains(&port)), "port {port} and {range:?}");
            }
        }
    }
}
