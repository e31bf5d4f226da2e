//! The addresses that `normal` learns.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use flowsnap_flow::{MacAddr, OfPort};

use crate::sync::{Mutex, lock};
use flowsnap_xlate::{BridgeId, MacTable, PortId, Sighting};

/// How long an address is remembered without being seen, as in the switch.
const AGE: Duration = Duration::from_secs(300);
/// The most addresses that one bridge remembers, as in the switch.
const CAPACITY: usize = 8192;

type Station = (u16, MacAddr);

#[derive(Debug, Clone, Copy)]
struct Learned {
    port: OfPort,
    seen: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Macs(Mutex<HashMap<BridgeId, HashMap<Station, Learned>>>);

/// A question that a translation asked of the table, with the answer that it relies on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lookup {
    bridge: BridgeId,
    station: Station,
    port: Option<OfPort>,
}

impl Macs {
    pub(crate) fn learn(&self, &Sighting { port, vlan, mac, .. }: &Sighting, now: Duration) {
        let mut bridges = lock(&self.0);
        let stations = bridges.entry(port.bridge).or_default();
        if stations.len() == CAPACITY && !stations.contains_key(&(vlan, mac)) {
            make_room(stations);
        }
        stations.insert((vlan, mac), Learned { port: port.number, seen: now });
    }

    /// Forgets what was learned on the ports that are `gone`.
    pub(crate) fn forget(&self, gone: impl Fn(PortId) -> bool) {
        lock(&self.0).retain(|&bridge, stations| {
            stations.retain(|_, learned| !gone(PortId::new(bridge, learned.port)));
            !stations.is_empty()
        });
    }

    pub(crate) fn still_answers(&self, lookup: &Lookup, now: Duration) -> bool {
        self.port_of(lookup.bridge, lookup.station, now) == lookup.port
    }

    fn port_of(&self, bridge: BridgeId, station: Station, now: Duration) -> Option<OfPort> {
        let learned = *lock(&self.0).get(&bridge)?.get(&station)?;
        (now.saturating_sub(learned.seen) < AGE).then_some(learned.port)
    }
}

/// Drops the eighth that was seen longest ago, so that a flood of addresses pays for the search
/// only now and then.
fn make_room(stations: &mut HashMap<Station, Learned>) {
    let mut by_age: Vec<_> = stations.iter().map(|(station, it)| (it.seen, *station)).collect();
    let (oldest, ..) = by_age.select_nth_unstable(CAPACITY / 8);
    oldest.iter().for_each(|(_, station)| _ = stations.remove(station));
}

/// The table as one translation sees it.
pub(crate) struct Recording<'a> {
    macs: &'a Macs,
    now: Duration,
    lookups: RefCell<Vec<Lookup>>,
}

impl<'a> Recording<'a> {
    pub(crate) fn new(macs: &'a Macs, now: Duration) -> Self {
        Self { macs, now, lookups: RefCell::default() }
    }

    pub(crate) fn into_lookups(self) -> Vec<Lookup> {
        self.lookups.into_inner()
    }
}

impl MacTable for Recording<'_> {
    fn port_of(&self, bridge: BridgeId, vlan: u16, mac: MacAddr) -> Option<OfPort> {
        let port = self.macs.port_of(bridge, (vlan, mac), self.now);
        self.lookups.borrow_mut().push(Lookup { bridge, station: (vlan, mac), port });
        port
    }
}
