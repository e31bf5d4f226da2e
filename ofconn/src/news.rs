//! What has happened between two statuses, at the cost of what changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowsnap_engine::{DeviceId, Map, Name, Snapshot};

use crate::Status;
use crate::status::Confirmation;

/// Something that others had changed, or the switch had lost, and that was put back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repair {
    pub(crate) number: u64,
    pub(crate) what: Arc<str>,
}

impl Repair {
    /// Which repair since the start this is, counting from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// What was done, in words.
    pub fn what(&self) -> &str {
        &self.what
    }
}

impl Status {
    /// The ports of which this status may say something else than `earlier` did. That is all of
    /// them when a bridge or the whole switch has come or gone.
    pub fn ports_changed_since(&self, earlier: &Self) -> BTreeSet<Name> {
        let (before, after) = (earlier.snapshot(), self.snapshot());
        if self.standing() != earlier.standing() {
            return before.ports().keys().chain(after.ports().keys()).cloned().collect();
        }
        let confirmed = earlier.bridges.values().zip(self.bridges.values());
        let confirmed = confirmed.filter_map(|(before, after)| {
            Some((before.as_ref().ok()?.snapshot(), after.as_ref().ok()?.snapshot()))
        });
        let differing =
            confirmed.chain([(before, after)]).flat_map(|(a, b)| ports_that_differ(a, b));
        differing.chain(self.stopped_otherwise(earlier)).collect()
    }

    /// The ports that have been stopped, or let go on. Only if there is one does it look at each.
    fn stopped_otherwise(&self, earlier: &Self) -> Vec<Name> {
        let (snapshot, none) = (self.snapshot(), Map::new());
        let mut seats = BTreeSet::new();
        for bridge in self.bridges.keys() {
            let [before, after] = [earlier, self].map(|it| it.stopped.get(bridge).unwrap_or(&none));
            seats.extend(before.diff(after).map(|change| (bridge, *change.key)));
        }
        let devices = snapshot.devices().iter().take_while(|_| !seats.is_empty());
        let concerned = devices.filter_map(|(id, device)| match id {
            DeviceId::Port(name) => {
                seats.contains(&(&device.bridge, snapshot.number(id)?)).then(|| name.clone())
            }
            _ => None,
        });
        concerned.collect()
    }

    /// The repairs that `earlier` did not know of, as far back as they are kept.
    pub fn repairs_since(&self, earlier: &Self) -> impl Iterator<Item = &Repair> + use<'_> {
        let known = earlier.repairs.last().map_or(0, Repair::number);
        self.repairs.iter().filter(move |repair| repair.number > known)
    }

    /// What bears on the state of every port.
    fn standing(&self) -> impl PartialEq {
        let trouble = |it: &Confirmation| it.as_ref().err().cloned();
        let bridges = Vec::from_iter(self.bridges.iter().map(|(name, it)| (name, trouble(it))));
        let rejections = Vec::from_iter(self.bridges.keys().map(|name| self.rejection_by(name)));
        (&self.outage, self.is_restoring, bridges, rejections)
    }
}

/// The ports that are configured or attached otherwise in `after`. A name may come several times.
pub fn ports_that_differ<'a>(
    before: &'a Snapshot,
    after: &'a Snapshot,
) -> impl Iterator<Item = Name> + 'a {
    let links = before.links().diff(after.links()).map(|change| change.key);
    let devices = before.devices().diff(after.devices()).map(|change| change.key);
    let attached = links.chain(devices).filter_map(|id| match id {
        DeviceId::Port(name) => Some(name),
        _ => None,
    });
    before.ports().diff(after.ports()).map(|change| change.key).chain(attached).cloned()
}
