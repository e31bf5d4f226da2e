//! What the pipeline does, one file for each feature. `docs/pipeline.md` has the diagram.

mod bridges;
pub(crate) mod controls;
pub(crate) mod dhcp;
pub(crate) mod entry;
mod exemptions;
pub(crate) mod firewall;
pub(crate) mod flooding;
pub(crate) mod gateway;
pub(crate) mod hooks;
pub(crate) mod meters;
pub(crate) mod migration;
pub(crate) mod neighbours;
pub(crate) mod outcome;
mod overlay;
pub(crate) mod port_security;
pub(crate) mod provider;
pub(crate) mod rules;
pub(crate) mod spoofing;
pub(crate) mod switching;

use flowsnap_engine::Name;

use self::controls::{counters, helpers, hits, limits, rejections, reports, stateless};
use self::gateway::{
    addresses, balancers, balancing, next_hops, public_ips, routing, services, sizes, translation,
    uplinks,
};
use crate::pipeline::{Change, Feature, Guest, Scope, Sink, Stage, features};

features! {
    bridges::Bridges,
    entry::Entry,
    provider::Provider,
    overlay::Overlay,
    port_security::PortSecurity,
    firewall::Firewall,
    exemptions::Exemptions,
    rules::Rules,
    switching::Switching,
    flooding::Flooding,
    counters::Counters,
    hits::Hits,
    limits::Limits,
    reports::Reports,
    rejections::Rejections,
    stateless::Stateless,
    helpers::Helpers,
    meters::Meters,
    dhcp::Dhcp,
    neighbours::Neighbours,
    addresses::Addresses,
    routing::Routing,
    next_hops::NextHops,
    uplinks::Uplinks,
    sizes::Sizes,
    translation::Translation,
    public_ips::PublicIps,
    balancing::Balancing,
    balancers::Balancers,
    services::Services,
    migration::Migration,
    hooks::Hooks,
}

/// The stages of the networks' bridge, in the order of their tables. The first row has the tables
/// from 0, the second those from 10, and so on.
///
/// Cached flows come back from `ct` to a table's number, also while flowsnap is upgraded. So the
/// stages `connection`, `recorded`, `destination`, `translated`, `masked`, `unmasked` and `answered`
/// must keep their places.
#[rustfmt::skip]
pub(crate) const TABLES: &[&[&str]] = &[
    &["entry", "tunnel peer", "tunnel key", "frame", "handover"],
    &["source", "discovery", "addresses", "egress limits", "egress packet limit", "egress bandwidth limit", "egress allowance"],
    &["egress tracking", "egress connection", "egress rules", "egress verdict", "egress stateless verdict", "egress recorded", "egress unconnected", "egress log", "egress audit"],
    &["destination", "ARP target", "ARP kind", "broadcast", "unknown", "chunk"],
    &["ingress tracking", "ingress connection", "ingress rules", "ingress verdict", "ingress stateless verdict", "ingress recorded", "ingress unconnected", "ingress log", "ingress audit"],
    &["audience", "delivery", "dropped", "report", "rule's report", "rejection", "ingress limit"],
    &["meter", "neighbour", "routed", "gratuitous", "announced", "router hosts", "ARP answer"],
    &["router", "gateway", "route", "forwarding", "own address", "expired", "no route"],
    &["outbound", "masked", "departure", "inbound", "unmasked"],
    &["egress commit", "egress mapping", "egress translated", "egress public", "egress unfollowed"],
    &["ingress commit", "ingress mapping", "ingress translated", "ingress public", "ingress unfollowed"],
    &["balancer", "backend", "to backend", "hairpin", "forget", "hairpin source"],
    &["caller", "called", "service", "service's answer", "answered"],
    &["egress hooks", "egress hooks' verdict", "ingress hooks", "ingress hooks' verdict", "hooked delivery", "named receiver"],
    &["hook", "hook, step 2", "hook, step 3", "hook, step 4", "hook, step 5", "hook, step 6", "hook, step 7", "hook, step 8", "hook, step 9", "hook, step 10"],
];

#[cfg(test)]
mod tests {
    use flowsnap_flow::Key;

    use super::*;
    use crate::incremental::flow_table::ALWAYS_ZERO;

    #[test]
    fn no_two_registers_overlap() {
        let mut taken = Key::mask_of(&[ALWAYS_ZERO]);
        for &register in Features::REGISTERS.concat().iter() {
            assert_eq!(taken.get(register), 0, "{register:?} is taken");
            taken.set(register, u128::MAX >> (128 - register.bits()));
        }
    }

    #[test]
    fn each_table_has_one_stage() {
        let mut stages = Features::STAGES.concat();
        stages.sort_by_key(|stage| stage.table());
        assert_eq!(Vec::from_iter(stages.iter().map(Stage::to_string)), TABLES.concat());
    }
}
