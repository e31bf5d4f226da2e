//! What the switch's database remembers of conntrack zones.
//!
//! The kernel keeps its connections when ovs-vswitchd restarts and loses its flows. So whose they
//! are is noted in the `external_ids` of the networks' bridge, as `flowsnap-zone-ZONE` with the value
//! `NUMBER:FINGERPRINT:PORT`. A range that was chosen is `flowsnap-zones` of the switch itself.
//! Switches store these: keep reading them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use flowsnap_compile::FirstFlow;
use flowsnap_engine::USUAL_ZONES;
use flowsnap_flow::OfPort;

use super::marks::Role;
use super::zones::{Tenant, Zones};
use crate::ovsdb::{Column, Record, Replica, Table, Transaction, Uuid};
use crate::{Error, Options};

const RANGE: &str = "flowsnap-zones";
const ZONE: &str = "flowsnap-zone-";

/// The zones that are ours: those of the options, or else those that the switch remembers.
pub(super) fn range(options: &Options, replica: &Replica) -> Result<RangeInclusive<u16>, Error> {
    let text =
        options.zones.as_ref().map(range_text).or_else(|| remembered(replica).map(String::from));
    text.map_or(Ok(USUAL_ZONES), |text| crate::parse_zones(&text))
}

fn remembered(replica: &Replica) -> Option<&str> {
    replica.root()?.row.value(Column::ExternalIds, RANGE)
}

fn range_text(range: &RangeInclusive<u16>) -> String {
    format!("{}-{}", range.start(), range.end())
}

/// Has `zones` take in the range, and what the ports of the networks' `bridge` had in an earlier run.
/// Its `flows` count before its notes, since release 0.1.0 may have run after those were written.
pub(super) fn read(
    zones: &mut Zones,
    bridge: Option<(Record<'_>, Vec<FirstFlow>)>,
    options: &Options,
    replica: &Replica,
) -> Result<(), Error> {
    let range = range(options, replica)?;
    let is_moved = remembered(replica).is_some_and(|old| old != range_text(&range));
    let mut found = bridge.map(|(bridge, flows)| holders(bridge, &flows)).unwrap_or_default();
    // That release took a port's number for its zone, and an upgrade cuts no connection.
    found
        .retain(|(tenant, zone)| range.contains(zone) || *zone == tenant.number.get() && !is_moved);
    zones.inherit(range, found);
    Ok(())
}

fn holders(bridge: Record<'_>, flows: &[FirstFlow]) -> Vec<(Tenant, u16)> {
    let in_flows = flows.iter().filter_map(|&FirstFlow { number, fingerprint, zone }| {
        Some((Tenant { number, fingerprint }, zone?))
    });
    let noted = bridge.row.pairs(Column::ExternalIds).filter_map(|(key, value)| {
        let (zone, mut parts) = (key.strip_prefix(ZONE)?.parse().ok()?, value.split(':'));
        let number = OfPort::new(parts.next()?.parse().ok()?);
        Some((Tenant { number, fingerprint: parts.next()?.parse().ok()? }, zone))
    });
    in_flows.chain(noted).collect()
}

/// Brings the notes to `zones` on the networks' bridge, and removes them from any other. It does not
/// make the switch reconfigure.
pub(super) fn write(
    zones: &Zones,
    networks_bridge: Option<Uuid>,
    options: &Options,
    replica: &Replica,
) -> Transaction {
    let mut transaction = Transaction::default();
    if let (Some(range), Some(root)) = (options.zones.as_ref().map(range_text), replica.root())
        && root.value(Column::ExternalIds, RANGE) != Some(&range)
    {
        transaction.set_key(Table::Root, root.uuid, (Column::ExternalIds, RANGE), Some(&range));
    }
    for bridge in replica.all(Table::Bridge).filter(|bridge| Role::of(bridge).is_ok()) {
        let mut wanted = BTreeMap::new();
        if Some(bridge.uuid) == networks_bridge {
            wanted.extend(zones.leases().map(|(port, Tenant { number, fingerprint }, zone)| {
                (format!("{ZONE}{zone}"), format!("{}:{fingerprint}:{port}", number.get()))
            }));
        }
        let noted = bridge.row.pairs(Column::ExternalIds).filter(|(key, _)| key.starts_with(ZONE));
        let stale = noted.filter(|(key, value)| wanted.get(*key) != Some(value));
        let stale = Vec::from_iter(stale.map(|(key, _)| key));
        let is_missing = |(key, value): &(&String, &String)| {
            bridge.value(Column::ExternalIds, key) != Some(value)
        };
        let fresh = Vec::from_iter(wanted.iter().filter(is_missing));
        if !stale.is_empty() || !fresh.is_empty() {
            transaction.replace_keys(
                (Table::Bridge, bridge.uuid, Column::ExternalIds),
                &stale,
                &fresh,
            );
        }
    }
    transaction
}
