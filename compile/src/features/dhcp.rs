//! Catches what guests ask about their own addresses, before any rule or any other guest sees it.
//!
//! A guest's first flow marks its frames with the IP versions in which it has a lease. So four flows
//! serve every guest and network.

use std::net::{IpAddr, Ipv4Addr};

use flowsnap_engine::{Family, Map, Name, Network, Port, Subnet};
use flowsnap_flow::{Action, Field, Match, OfPort};

use super::entry::FRAME;
use crate::Question;
use crate::incremental::Sign;
use crate::pipeline::matches::icmpv6::ROUTER_SOLICITATION;
use crate::pipeline::matches::{FAMILIES, arp_request, dhcp_request, icmp6};
use crate::pipeline::{Change, Feature, Guest, Scope, Sink};

/// The DHCP server's address where flowsnap is not the gateway. RFC 3927 keeps machines from
/// choosing it for themselves.
pub const DHCP_SERVER: Ipv4Addr = Ipv4Addr::new(169, 254, 0, 67);

/// Has a [`bit`] for each IP version in which the sender has a lease.
const LEASES: Field = Field::Metadata;

fn bit(family: Family) -> u64 {
    if family == Family::Ipv4 { 0b01 } else { 0b10 }
}

/// The addresses of `family` that `port` is given, each with its subnet.
pub fn leased<'a>(
    port: &'a Port,
    network: &'a Network,
    family: Family,
) -> impl Iterator<Item = (IpAddr, &'a Subnet)> {
    let subnets = if network.dhcp().is_some() { network.subnets() } else { &[] };
    let addresses = port.ips().iter().filter(move |it| Family::of(**it) == family);
    addresses.filter_map(move |&it| Some((it, subnets.iter().find(|s| s.prefix().contains(it))?)))
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Dhcp {
    /// The local guests that have a lease.
    pub(crate) lessees: Map<OfPort, Name>,
    /// The router of each network that has one. Leases depend on it, though no flow here does.
    pub(crate) routers: Map<Name, Name>,
}

impl Feature for Dhcp {
    /// The four flows.
    type Unit = ();

    const REGISTERS: &[Field] = &[LEASES];

    fn advance(&mut self, before: &Self, change: &Change<'_>, stale: &mut Vec<()>) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        // A number or a network may change hands, so all leave before any comes.
        for (sign, guests) in [(Sign::Minus, &change.gone), (Sign::Plus, &change.come)] {
            let stays = |name: &Name| (sign == Sign::Plus).then(|| name.clone());
            for guest in guests {
                if let Some(seat) = guest.seat.filter(|_| !guest.is_away && mark(guest).is_some()) {
                    self.lessees.set(&seat.number, stays(guest.name));
                }
            }
            for edit in old.routers().diff(new.routers()) {
                let router = if sign == Sign::Plus { edit.new } else { edit.old };
                for network in router.into_iter().flat_map(|router| router.networks()) {
                    self.routers.set(network, stays(edit.key));
                }
            }
        }
        stale.extend((self.lessees.is_empty() != before.lessees.is_empty()).then_some(()));
        Some(())
    }

    fn unit_flows(&self, (): &(), _: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        self.lessees.keys().next()?;
        let for_server = arp_request().with(Field::ArpTpa, DHCP_SERVER);
        for (family, fact, packets) in [
            (Family::Ipv4, "it is a DHCP request", dhcp_request(Family::Ipv4)),
            (Family::Ipv4, "it asks for the DHCP server's MAC", for_server),
            (Family::Ipv6, "it is a DHCPv6 request", dhcp_request(Family::Ipv6)),
            (Family::Ipv6, "it is a router solicitation", icmp6(ROUTER_SOLICITATION)),
        ] {
            let from_lessee = Match::new().masked(LEASES, bit(family), bit(family));
            sink.fixed(FRAME, 15, fact, packets.and(&from_lessee), Question::Lease.ask());
        }
        Some(())
    }
}

/// The action that marks what `guest` sends, if it has a lease.
pub(super) fn mark(guest: &Guest<'_>) -> Option<Action> {
    let has_lease = |family: &Family| leased(guest.port, guest.keys, *family).next().is_some();
    let bits: u64 = FAMILIES.into_iter().filter(has_lease).map(bit).sum();
    (bits != 0).then(|| Action::set(LEASES, bits))
}
