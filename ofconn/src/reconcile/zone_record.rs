//! What the switch's database remembers of conntrack zones.
//!
//! The kernel keeps its connections when ovs-vswitchd restarts and loses its flows. So whose they
//! are is noted in the `external_ids` of the networks' bridge, as `flowsnap-zone-ZONE` with the value
//! `NUMBER:FINGERPRINT:PORT`. A range that was chosen is `flowsnap-zones` of the switch itself.
//! Switches store these: keep reading them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use flowsnap_compile::FirstFlow;
use flowsnap_engine::USUAL_ZONES;
use flowsnap_flow::OfPort;

use super::marks::Role;
use super::zones::{Tenant, Unrecorded, Zones};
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

/// Has the record checked where the keys `touched` may have changed it.
pub(super) fn doubt(zones: &mut Zones, touched: &[String]) {
    for key in touched {
        match zone_of(key) {
            Some(zone) => zones.unrecorded.add(zone),
            None => zones.unrecorded = Unrecorded::Anything,
        }
    }
}

fn key_of(zone: u16) -> String {
    format!("{ZONE}{zone}")
}

fn zone_of(key: &str) -> Option<u16> {
    let number = key.strip_prefix(ZONE)?;
    number.parse().ok().filter(|zone: &u16| zone.to_string() == number)
}

/// Brings the notes to `zones` on the networks' bridge, and removes them from any other. It looks
/// only at those that are unrecorded, and does not make the switch reconfigure.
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
        let keys: BTreeSet<String> = match &zones.unrecorded {
            Unrecorded::Nothing => BTreeSet::new(),
            Unrecorded::Zones(zones) => zones.iter().copied().map(key_of).collect(),
            Unrecorded::Anything => {
                let noted = bridge.row.pairs(Column::ExternalIds).map(|(key, _)| key);
                let noted = noted.filter(|key| key.starts_with(ZONE)).cloned();
                noted.chain(zones.leased().map(key_of)).collect()
            }
        };
        let (mut stale, mut fresh) = (Vec::new(), Vec::new());
        for key in &keys {
            let zone = zone_of(key).filter(|_| Some(bridge.uuid) == networks_bridge);
            let wanted = zone.and_then(|zone| zones.lessee(zone)).map(|(port, tenant)| {
                format!("{}:{}:{port}", tenant.number.get(), tenant.fingerprint)
            });
            let noted = bridge.value(Column::ExternalIds, key);
            if noted != wanted.as_deref() {
                stale.extend(noted.map(|_| key));
                fresh.extend(wanted.map(|value| (key, value)));
            }
        }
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
