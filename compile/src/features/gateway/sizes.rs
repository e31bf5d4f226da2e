//! Packets that are too large for the network that they are routed to.
//!
//! A packet from outside is measured as it comes in, since an error must quote it untranslated. Its
//! network is not known by then, so the router's narrowest counts. A router whose networks all carry
//! the same has none of these flows.

use std::net::IpAddr;

use flowsnap_engine::{Family, Name, Network, Snapshot};
use flowsnap_flow::{Action, Match, Subfield};

use super::routing::FORWARDING;
use super::uplinks::INBOUND;
use super::{NEXT_NETWORK, PASSAGE, Way, bound, in_router};
use crate::Origin;
use crate::pipeline::matches::{FAMILIES, ip};
use crate::pipeline::{Change, Feature, LocalRouter, Scope, Sink, Stage, uplink_address};
use crate::question::{Question, RoutingError};

const MEASURED: Subfield = Subfield::new(PASSAGE, 3, 1);
const TOO_LARGE: Subfield = Subfield::new(PASSAGE, 4, 1);

const ETHERNET_HEADER: u16 = 14;
const USUAL_MTU: u16 = 1500;
/// What VXLAN adds to a packet, over each IP version.
const VXLAN_OVER_IPV4: u16 = 50;
const VXLAN_OVER_IPV6: u16 = 70;

/// The size of the largest IP packet on `network`.
pub fn mtu_of(network: &Network, snapshot: &Snapshot) -> u16 {
    let chosen = network.dhcp().and_then(|dhcp| dhcp.mtu());
    chosen.unwrap_or_else(|| USUAL_MTU - network.vni().map_or(0, |_| overhead(snapshot)))
}

fn overhead(snapshot: &Snapshot) -> u16 {
    let vtep = snapshot.vtep().or_else(|| snapshot.hosts().values().find_map(|it| it.vtep()));
    if vtep.is_some_and(|it| it.is_ipv6()) { VXLAN_OVER_IPV6 } else { VXLAN_OVER_IPV4 }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Sizes;

impl Feature for Sizes {
    /// A router.
    type Unit = Name;

    fn advance(&mut self, _: &Self, change: &Change<'_>, stale: &mut Vec<Name>) -> Option<()> {
        let (old, new) = (change.before.snapshot, change.after.snapshot);
        stale.extend(change.routers.iter().copied().cloned());
        if !new.routers().is_empty() && overhead(old) != overhead(new) {
            stale.extend(new.routers().keys().cloned());
        }
        Some(())
    }

    fn unit_flows(&self, name: &Name, scope: Scope<'_>, sink: &mut Sink<'_>) -> Option<()> {
        let router = scope.router(name)?;
        let mtu = |network| mtu_of(network, scope.snapshot);
        let inside = || router.legs().map(|leg| mtu(leg.keys));
        let (narrowest, widest) = (inside().min()?, inside().max()?);
        for leg in router.legs().filter(|leg| mtu(leg.keys) < widest) {
            let towards = bound(Way::Inside).with(NEXT_NETWORK, leg.id.get());
            let first_of =
                |family| leg.gateways().map(|(_, it)| it).find(|&it| Family::of(it) == family);
            limit(sink, router, (FORWARDING, 30), &towards, mtu(leg.keys), first_of);
        }
        let (uplink, network) = router.uplink()?;
        let (outside, address) = (mtu(network), |family| uplink_address(uplink, family));
        if outside < widest {
            limit(sink, router, (FORWARDING, 15), &bound(Way::Outside), outside, address);
        }
        if narrowest < outside && router.way_out().is_some() {
            limit(sink, router, (INBOUND, 55), &Match::new(), narrowest, address);
        }
        Some(())
    }
}

/// Measures `packets`, and returns those above `mtu` from the router's `address`.
fn limit(
    sink: &mut Sink<'_>,
    router: LocalRouter<'_>,
    (stage, priority): (Stage, u16),
    packets: &Match,
    mtu: u16,
    address: impl Fn(Family) -> Option<IpAddr>,
) {
    let length = mtu.saturating_add(ETHERNET_HEADER);
    for address in FAMILIES.into_iter().filter_map(address) {
        let packets = packets.clone().and(&in_router(router.id)).and(&ip(Family::of(address)));
        let check = Action::CheckLarger { length, result: TOO_LARGE };
        let measure = [Action::load(MEASURED, 1u8), check, stage.run()];
        let origin = Origin::router(router.name);
        sink.flow(
            stage,
            priority,
            origin.clone(),
            packets.clone().subfield(MEASURED, 0u8),
            measure,
        );
        let error = Question::Error(RoutingError::TooBig(mtu), address).ask();
        sink.flow(stage, priority + 1, origin, packets.subfield(TOO_LARGE, 1u8), error);
    }
}
