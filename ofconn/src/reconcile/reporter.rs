//! Tells the engine what each device has on the switch: its number, its zone, or why it has none.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use flowsnap_compile::Fingerprint;
use flowsnap_engine::{
    Device, DeviceId, Incarnation, Kind, Link, LinkState, Name, PortCause, Report, Snapshot,
};

use super::caller_record::CallerRecord;
use super::problems::{Problems, Subject};
use super::router_zones::RouterZones;
use super::wiring::{Wiring, refusal};
use super::zones::{Shortage, Tenant, Zones};
use crate::Error;

/// What the database shows of a device, and what is in its way. `None` if it is no longer wanted.
pub(super) type Finding = Option<(Arc<Device>, Link, Option<Error>)>;

#[derive(Debug, Default)]
pub(super) struct Reporter {
    pub(super) zones: Zones,
    routers: RouterZones,
    pub(super) callers: CallerRecord,
    reported: HashMap<DeviceId, (Arc<Device>, Link)>,
    /// The ports that wait for a zone.
    zoneless: BTreeSet<DeviceId>,
    /// Those of them that have just given one up. They go first, or they would lose their place.
    renewing: BTreeSet<Name>,
    /// Why the last of them got none.
    pub(super) shortage: Option<Shortage>,
}

impl Reporter {
    /// The devices that there may be news about.
    pub(super) fn take_unreported(&mut self, wiring: &mut Wiring) -> BTreeSet<DeviceId> {
        let mut unreported = wiring.take_unreported();
        // A full range stays full until some port changes.
        let is_hopeless = matches!(self.shortage, Some(Shortage::Full(_)))
            && unreported.is_empty()
            && !self.zones.are_retiring();
        if !is_hopeless {
            unreported.extend(mem::take(&mut self.zoneless));
            self.shortage = None;
        }
        unreported
    }

    /// What is new among `findings`.
    pub(super) fn report(
        &mut self,
        snapshot: &Snapshot,
        mut findings: Vec<(DeviceId, Finding)>,
        problems: &mut Problems,
    ) -> Report {
        // Zones are given up and recovered before any is allotted, so that a shortage is a real one.
        for (id, finding) in &mut findings {
            let DeviceId::Port(port) = id else { continue };
            let now = finding.as_ref().and_then(|(_, link, _)| tenant(port, link, snapshot));
            if self.zones.review(port, now) && now.is_some() {
                self.renewing.insert(port.clone());
            } else if now.is_none() {
                self.renewing.remove(port);
            }
            if let Some((_, link, _)) = finding {
                link.zone = now.and_then(|(tenant, life)| self.zones.recover(port, tenant, life));
            }
        }
        let mut report = Report::new();
        self.routers.review(snapshot, &mut self.zones, &mut report);
        self.zones.retire_ownerless();
        findings
            .sort_by_key(|(id, _)| !matches!(id, DeviceId::Port(it) if self.renewing.contains(it)));

        for (id, finding) in findings {
            let subject = Subject::Device(id.clone());
            if let DeviceId::Port(port) = &id {
                let rivalry = finding.as_ref().and_then(|(_, link, _)| rivalry(port, link));
                problems.set(Subject::Rivals(port.clone()), rivalry);
            }
            let Some((device, mut link, obstacle)) = finding else {
                problems.set(subject, None);
                self.reported.remove(&id).inspect(|_| report.clear(id.clone()));
                continue;
            };
            self.give_zone(&id, &mut link, snapshot);
            let refused = match &link.state {
                LinkState::Failed(reason) => Some(refusal(&subject, reason)),
                _ => None,
            };
            problems.set(subject, obstacle.or(refused));
            let identity = |it: &Device| (it.bridge.clone(), it.binding.clone(), it.incarnation);
            let is_known = (self.reported.get(&id))
                .is_some_and(|(was, said)| identity(was) == identity(&device) && *said == link);
            if !is_known {
                report.set(id.clone(), &device, link.clone());
                self.reported.insert(id, (device, link));
            }
        }
        self.give_routers_zones(&mut report, problems);
        self.callers.follow(snapshot, &mut report);
        report
    }

    fn give_routers_zones(&mut self, report: &mut Report, problems: &mut Problems) {
        let shortage = self.routers.allot(&mut self.zones, report);
        let fault = match (&shortage, self.routers.first_waiting()) {
            (Some(Shortage::Full(range)), Some(router)) => {
                let reason = format!("for router `{router}`, {}", all_taken(range));
                Some((refusal(&Subject::Uplinks, &reason), vec![(Kind::Router, router.clone())]))
            }
            _ => None,
        };
        problems.set_about(Subject::Uplinks, fault);
        self.shortage = shortage.or(self.shortage.take());
    }

    /// Why the first port that waits for a zone will get none.
    pub(super) fn refusal(&self) -> Option<Error> {
        let id = self.zoneless.first()?;
        let LinkState::Failed(reason) = &self.reported.get(id)?.1.state else { return None };
        Some(refusal(&Subject::Device(id.clone()), reason))
    }

    fn give_zone(&mut self, id: &DeviceId, link: &mut Link, snapshot: &Snapshot) {
        let (DeviceId::Port(port), None) = (id, link.zone) else { return };
        let Some((tenant, life)) = tenant(port, link, snapshot) else { return };
        match self.zones.allot(port, tenant, life) {
            Ok(zone) => {
                self.renewing.remove(port);
                link.zone = Some(zone);
            }
            Err(shortage) => {
                if let Shortage::Full(range) = &shortage {
                    let reason = all_taken(range);
                    (link.state, link.cause) =
                        (LinkState::Failed(reason.into()), Some(PortCause::NoZone));
                } else if let Some((_, was)) = self.reported.get(id)
                    && matches!(was.state, LinkState::Failed(_))
                {
                    // Another may get the zone, and then this is no new failure.
                    (link.state, link.cause) = (was.state.clone(), was.cause);
                }
                self.zoneless.insert(id.clone());
                self.shortage = Some(shortage);
            }
        }
    }
}

fn rivalry(port: &Name, link: &Link) -> Option<Error> {
    let reason =
        link.hindrance.as_ref().filter(|_| link.cause == Some(PortCause::DuplicateDevice))?;
    Some(Error::DuplicateDevice { port: port.to_string(), reason: reason.to_string() })
}

/// `None` for a port that needs no zone, since it is on no network or is not attached.
fn tenant(name: &Name, link: &Link, snapshot: &Snapshot) -> Option<(Tenant, Incarnation)> {
    let port = snapshot.ports().get(name).filter(|port| port.network().is_some())?;
    let tenant = Tenant { number: link.number()?, fingerprint: Fingerprint::of(name, port) };
    Some((tenant, snapshot.incarnation(name)?))
}

fn all_taken(range: &RangeInclusive<u16>) -> String {
    let (first, last) = (range.start(), range.end());
    format!("every conntrack zone from {first} to {last} has a port; allow more zones")
}
