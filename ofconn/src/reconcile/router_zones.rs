//! Conntrack zones for the routers whose uplinks are here. They are allotted and recorded as those
//! of ports are, as if each router were a port with no number.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_compile::Fingerprint;
use flowsnap_engine::{Incarnation, Map, Name, Report, Router, Snapshot};
use flowsnap_flow::OfPort;

use super::zones::{Shortage, Tenant, Zones};

#[derive(Debug, Default)]
pub(super) struct RouterZones {
    routers: Map<Name, Arc<Router>>,
    /// Those that need a zone, and have none.
    waiting: BTreeSet<Name>,
}

impl RouterZones {
    /// Gives up the zones that are no longer needed, and recovers those of an earlier run.
    pub(super) fn review(&mut self, snapshot: &Snapshot, zones: &mut Zones, report: &mut Report) {
        let is_here = |router: Option<&Arc<Router>>| {
            router.and_then(|it| it.uplink()).is_some_and(|uplink| snapshot.is_here(uplink.host()))
        };
        for change in self.routers.diff(snapshot.routers()) {
            match (is_here(change.old), is_here(change.new)) {
                (false, true) => _ = self.waiting.insert(change.key.clone()),
                (true, false) => {
                    self.waiting.remove(change.key);
                    zones.review(&holder(change.key).0, None);
                    report.set_router_zone(change.key.clone(), None);
                }
                _ => {}
            }
        }
        self.routers = snapshot.routers().clone();
        self.serve(report, |(name, tenant)| zones.recover(&name, tenant, Incarnation::ONLY));
    }

    /// Gives a zone to each router that still waits. Returns why the last one got none.
    pub(super) fn allot(&mut self, zones: &mut Zones, report: &mut Report) -> Option<Shortage> {
        let mut shortage = None;
        self.serve(report, |(name, tenant)| {
            zones.allot(&name, tenant, Incarnation::ONLY).map_err(|it| shortage = Some(it)).ok()
        });
        shortage
    }

    pub(super) fn first_waiting(&self) -> Option<&Name> {
        self.waiting.first()
    }

    fn serve(&mut self, report: &mut Report, mut find: impl FnMut((Name, Tenant)) -> Option<u16>) {
        self.waiting.retain(|router| {
            let zone = find(holder(router));
            zone.inspect(|_| report.set_router_zone(router.clone(), zone)).is_none()
        });
    }
}

/// No port's name has a space.
fn holder(router: &Name) -> (Name, Tenant) {
    let tenant = Tenant { number: OfPort::NONE, fingerprint: Fingerprint::of_router(router) };
    (format!("router {router}").into(), tenant)
}
