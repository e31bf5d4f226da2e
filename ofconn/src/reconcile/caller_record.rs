//! What the switch's database remembers of services' callers.
//!
//! The `external_ids` of the networks' bridge have `flowsnap-caller-ADDRESS-SERVICE` with the value
//! `FINGERPRINT:PORT`, and `flowsnap-dealt-SERVICE` with the address that was dealt out last. Switches
//! store these: keep reading them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use flowsnap_compile::Fingerprint;
use flowsnap_engine::{Callers, Name, Report, Snapshot};

use super::Reconciler;
use super::database::Database;
use crate::Error;
use crate::ovsdb::{Column, Record, Table, Transaction};

const CALLER: &str = "flowsnap-caller-";
const DEALT: &str = "flowsnap-dealt-";

#[derive(Debug, Default)]
pub(super) struct CallerRecord {
    /// With the snapshot that they fit. `None` until the record has been read.
    callers: Option<(Callers, Snapshot)>,
    /// What the record had, until a snapshot can tell which of it still holds.
    inherited: Option<Vec<(String, String)>>,
    /// `None` if the record may have anything.
    recorded: Option<Callers>,
}

fn is_ours(key: &str) -> bool {
    key.starts_with(CALLER) || key.starts_with(DEALT)
}

impl CallerRecord {
    /// Takes in the record of the networks' bridge, if there is that bridge yet. Within one run the
    /// addresses stay, whatever becomes of the bridge.
    pub(super) fn read(&mut self, bridge: Option<Record<'_>>) {
        let notes = bridge.iter().flat_map(|bridge| bridge.row.pairs(Column::ExternalIds));
        let notes = notes.filter(|(key, _)| is_ours(key)).map(|(key, it)| (key.into(), it.into()));
        (self.inherited, self.recorded) = (self.callers.is_none().then(|| notes.collect()), None);
    }

    /// Deals out and takes back addresses to fit `snapshot`, and reports any news.
    pub(super) fn follow(&mut self, snapshot: &Snapshot, report: &mut Report) {
        let (mut callers, seen) = match (self.callers.take(), self.inherited.take()) {
            (Some(known), _) => known,
            (None, Some(notes)) => (restored(&notes, snapshot), Snapshot::default()),
            (None, None) => return,
        };
        callers.follow(&seen, snapshot);
        if !callers.ports().ptr_eq(flowsnap_engine::callers(snapshot).ports())
            && callers.ports().diff(flowsnap_engine::callers(snapshot).ports()).next().is_some()
        {
            report.set_callers(callers.clone());
        }
        self.callers = Some((callers, snapshot.clone()));
    }

    /// Adds to `transaction` what the record of `bridge` lacks.
    fn write(&self, bridge: Record<'_>, transaction: &mut Transaction) {
        let Some((callers, snapshot)) = &self.callers else { return };
        let mut wanted = BTreeMap::new();
        if self.recorded.is_none() {
            let noted = bridge.row.pairs(Column::ExternalIds).filter(|(key, _)| is_ours(key));
            wanted.extend(noted.map(|(key, _)| (key.to_owned(), None)));
        }
        let before = self.recorded.clone().unwrap_or_default();
        for change in before.ports().diff(callers.ports()) {
            let (service, address) = change.key;
            let holder = change
                .new
                .and_then(|port| Some(format!("{}:{port}", fingerprint(port, snapshot)?)));
            wanted.insert(format!("{CALLER}{address}-{service}"), holder);
        }
        for change in before.last_dealt().diff(callers.last_dealt()) {
            wanted.insert(format!("{DEALT}{}", change.key), change.new.map(Ipv4Addr::to_string));
        }
        wanted.retain(|key, value| bridge.value(Column::ExternalIds, key) != value.as_deref());
        let stale = Vec::from_iter(wanted.keys());
        let fresh =
            Vec::from_iter(wanted.iter().filter_map(|(key, value)| Some((key, value.clone()?))));
        if !stale.is_empty() {
            transaction.replace_keys(
                (Table::Bridge, bridge.uuid, Column::ExternalIds),
                &stale,
                &fresh,
            );
        }
    }
}

impl Reconciler {
    /// Brings the record up to date before flows use the addresses. If the database refuses, so does it
    /// the record of zones, which says so; the next round tries again.
    pub(super) async fn record_callers(&mut self, database: &mut Database) -> Result<(), Error> {
        let bridge =
            self.wiring.networks_bridge().filter(|(_, it)| self.zones_read_from == Some(*it));
        let bridge = bridge.and_then(|(name, _)| database.replica.named(Table::Bridge, name));
        let Some(bridge) = bridge.filter(|_| self.may_act()) else { return Ok(()) };
        let (record, mut transaction) = (&mut self.reporter.callers, Transaction::default());
        record.write(bridge, &mut transaction);
        if transaction.len() == 0 || database.transact(transaction).await?.is_none() {
            record.recorded = record.callers.as_ref().map(|(callers, _)| callers.clone());
        }
        Ok(())
    }
}

fn fingerprint(port: &Name, snapshot: &Snapshot) -> Option<Fingerprint> {
    Some(Fingerprint::of(port, snapshot.ports().get(port)?))
}

fn restored(notes: &[(String, String)], snapshot: &Snapshot) -> Callers {
    let mut callers = Callers::default();
    let mut restore = |key: &str, value: &str| {
        if let Some(service) = key.strip_prefix(DEALT) {
            let service = Name::from(service);
            snapshot.services().get(&service)?;
            return value.parse().ok().map(|last| callers.restore_turn(service, last));
        }
        let (address, service) = key.strip_prefix(CALLER)?.split_once('-')?;
        let (noted, port) = value.split_once(':').map(|(noted, port)| (noted, Name::from(port)))?;
        let address =
            address.parse().ok().filter(|_| noted.parse().ok() == fingerprint(&port, snapshot))?;
        callers.restore(snapshot, &service.into(), address, &port);
        Some(())
    };
    notes.iter().for_each(|(key, value)| _ = restore(key, value));
    callers
}
