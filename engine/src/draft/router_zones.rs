//! Conntrack zones for routers' uplinks, on a host with no switch to allot them.

use std::collections::{BTreeSet, HashSet};

use super::{Draft, Edited, Numbering, Undo};
use crate::error::Result;
use crate::{ConfigError, Kind, Name, USUAL_ZONES};

impl Draft {
    /// Gives a zone to each edited router whose uplink is here, and takes it from the others.
    ///
    /// Routers take theirs downward from just below the usual range. Only the highest port numbers
    /// have zones there, and a router makes way for such a port.
    pub(super) fn settle_router_zones(&mut self, edits: &[Edited]) -> Result<()> {
        let snapshot = &self.snapshot;
        let is_idle = snapshot.routers().is_empty() && snapshot.router_zones.is_empty();
        if self.numbering == Numbering::Switch || is_idle {
            return Ok(());
        }
        let edited = |kind| edits.iter().filter(move |it| it.id.0 == kind).map(|it| &it.id.1);
        let is_here = |name: &Name| {
            let uplink = snapshot.routers().get(name).and_then(|router| router.uplink());
            uplink.is_some_and(|uplink| snapshot.is_here(uplink.host()))
        };
        let is_unsettled =
            |name: &&Name| is_here(name) != snapshot.router_zones.contains_key(*name);
        let mut routers = BTreeSet::from_iter(edited(Kind::Router).filter(is_unsettled));
        let ports_zones = edited(Kind::Port).filter_map(|port| snapshot.link(port)?.zone);
        let contested =
            HashSet::<u16>::from_iter(ports_zones.filter(|it| it < USUAL_ZONES.start()));
        if routers.is_empty() && contested.is_empty() {
            return Ok(());
        }
        let held = snapshot.router_zones.iter();
        routers.extend(held.filter(|(_, zone)| contested.contains(zone)).map(|(name, _)| name));

        let of_ports = snapshot.links.values().filter_map(|link| link.zone);
        let taken: HashSet<u16> = of_ports.chain(snapshot.router_zones.values().copied()).collect();
        let mut free = (1..*USUAL_ZONES.start()).rev().filter(|zone| !taken.contains(zone));
        let allot = |name: &Name| {
            let zone = is_here(name).then(|| free.next().ok_or_else(|| no_zone(name)));
            Ok((name.clone(), zone.transpose()?))
        };
        for (name, zone) in routers.into_iter().map(allot).collect::<Result<Vec<_>>>()? {
            let old = self.snapshot.router_zones.set(&name, zone);
            self.journal.push(Undo::RouterZone(name, old));
        }
        Ok(())
    }
}

fn no_zone(router: &Name) -> ConfigError {
    ConfigError::at(Kind::Router, router, "no conntrack zone is left for its uplink")
        .suggest("put some uplinks on other hosts")
}
