//! The protocols that the rules do not decide, or not alone.
//!
//! None of them has connections; connection tracking would call most of them invalid.

use flowsnap_engine::{Direction, Family, Verdict};
use flowsnap_flow::protocol::{eth_type, ip_proto};
use flowsnap_flow::{Field, Match};

use super::firewall::{TRACKING, judge_stateless};
use super::rules::{ABOVE_RULES, BELOW_RULES, RULES, decide};
use crate::pipeline::matches::icmpv6::{
    MLD_QUERY, MLD_REPORTS, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, REDIRECT,
    ROUTER_ADVERTISEMENT, ROUTER_SOLICITATION,
};
use crate::pipeline::matches::{
    DIRECTIONS, FAMILIES, dhcp_reply, dhcp_request, ethernet, first_fragments, icmp6, multicast,
    protocol, unfragmented,
};
use crate::pipeline::{Feature, NoUnit, Sink};

#[derive(Debug, Clone, Default)]
pub(crate) struct Exemptions;

impl Feature for Exemptions {
    type Unit = NoUnit;

    fn fixed_flows(sink: &mut Sink<'_>) {
        DIRECTIONS.into_iter().for_each(|direction| exempt(sink, direction));
    }
}

fn exempt(sink: &mut Sink<'_>, direction: Direction) {
    let mut table = Tables { sink, direction };
    let discovery = [NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT, MLD_QUERY].map(icmp6);
    let host_messages = [ROUTER_SOLICITATION].into_iter().chain(MLD_REPORTS).map(icmp6);
    let server_messages = FAMILIES.map(dhcp_reply).into_iter().chain([icmp6(ROUTER_ADVERTISEMENT)]);

    for packets in discovery {
        table.allow(ABOVE_RULES, "neighbour discovery and MLD queries need no rule", packets);
    }
    match direction {
        Direction::Egress => {
            for packets in host_messages.chain(FAMILIES.map(dhcp_request)) {
                let fact = "router solicitations, MLD and DHCP requests need no rule";
                table.allow(ABOVE_RULES, fact, packets);
            }
            for packets in server_messages.chain([icmp6(REDIRECT)]) {
                table.untracked(packets.clone());
                let fact = "port security: a guest may not act as a DHCP server or IPv6 router";
                table.decide(ABOVE_RULES, fact, packets, Verdict::Deny);
            }
        }
        Direction::Ingress => {
            table.decide(ABOVE_RULES, "ARP needs no rule", ethernet(eth_type::ARP), Verdict::Allow);
            for packets in server_messages {
                let fact = "router advertisements and DHCP replies need no rule";
                table.allow(BELOW_RULES, fact, packets);
            }
            for packets in host_messages.chain([icmp6(REDIRECT)]) {
                table.untracked(unfragmented(packets));
            }
        }
    }
    for packets in hidden_headers() {
        let fact = "the first fragment does not show its transport header";
        table.decide(ABOVE_RULES, fact, first_fragments(packets), Verdict::Deny);
    }
    // A first fragment that ends inside an extension header looks like a whole packet of protocol 0.
    // Connection tracking drops it if it is unicast.
    let unreadable = protocol(Family::Ipv6, 0).and(&multicast());
    table.decide(ABOVE_RULES, "its extension headers are cut off", unreadable, Verdict::Deny);
}

/// How a first fragment looks whose transport header was pushed into the second, to slip past rules
/// and exemptions. All first fragments look so on a bridge that is not in `nx-match` mode.
fn hidden_headers() -> impl Iterator<Item = Match> {
    let portless = |(number, source, destination)| {
        FAMILIES.map(|family| protocol(family, number).with(source, 0u16).with(destination, 0u16))
    };
    let with_ports = [
        (ip_proto::TCP, Field::TcpSrc, Field::TcpDst),
        (ip_proto::UDP, Field::UdpSrc, Field::UdpDst),
        (ip_proto::SCTP, Field::SctpSrc, Field::SctpDst),
    ];
    with_ports.into_iter().flat_map(portless).chain([protocol(Family::Ipv6, 0), icmp6(0)])
}

struct Tables<'a, 'b> {
    sink: &'a mut Sink<'b>,
    direction: Direction,
}

impl Tables<'_, '_> {
    /// Fragments stay tracked, since only `ct` can give the later ones the verdict of the first.
    fn allow(&mut self, priority: u16, fact: &'static str, packets: Match) {
        self.untracked(unfragmented(packets.clone()));
        self.decide(priority, fact, packets, Verdict::Allow);
    }

    fn untracked(&mut self, packets: Match) {
        let (stage, judge) = (TRACKING.of(self.direction), judge_stateless(self.direction));
        self.sink.fixed(stage, 20, "its protocol has no connections", packets, judge);
    }

    fn decide(&mut self, priority: u16, fact: &'static str, packets: Match, verdict: Verdict) {
        self.sink.fixed(RULES.of(self.direction), priority, fact, packets, decide(verdict));
    }
}
