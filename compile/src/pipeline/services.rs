//! A rule's protocol and ports, as matches.

use flowsnap_engine::{Family, PortRange, Protocol, Rule};
use flowsnap_flow::{Field, Match};

use super::matches::{ip, protocol};

/// The matches that together are the protocol, ports and ICMP type of `rule`.
pub(crate) fn services(rule: &Rule, family: Family) -> Vec<Match> {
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
