//! The addresses that `normal` learns.
//!
//! A megaflow holds the very [`Station`]s that its translation asked about or would learn. So a hit
//! checks and refreshes them without the table, and takes the lock only when an address is new or
//! has moved.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flowsnap_engine::concurrent::lock;
use flowsnap_flow::{MacAddr, OfPort};
use flowsnap_xlate::{BridgeId, MacTable, PortId, Sighting};

use crate::cache::second;

/// How many seconds an address is remembered without being seen, as in the switch.
const AGE: u64 = 300;
/// The most addresses that one bridge remembers, as in the switch.
const CAPACITY: usize = 8192;

/// An address on a VLAN: zero while it is not learned, or else a [`Learned`]. Only the holder of the
/// table's lock turns one into the other.
#[derive(Debug, Default)]
struct Station(AtomicU64);

/// A port, below one more than the second in which the address was last seen there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Learned(u64);

impl Learned {
    fn new(port: OfPort, now: Duration) -> Self {
        Self((second(now) + 1) << u16::BITS | u64::from(port.get()))
    }

    fn port(self) -> OfPort {
        OfPort::new(self.0 as u16)
    }

    fn seen(self) -> u64 {
        (self.0 >> u16::BITS) - 1
    }
}

impl Station {
    fn learned(&self) -> Option<Learned> {
        Some(Learned(self.0.load(Relaxed))).filter(|learned| learned.0 != 0)
    }

    fn port(&self, now: Duration) -> Option<OfPort> {
        self.learned().filter(|it| now.as_secs() < it.seen() + AGE).map(Learned::port)
    }

    /// Brings its time up to date, if it is known on that port. It writes once a second at most.
    fn refresh(&self, to: Learned) -> bool {
        self.learned().filter(|old| old.port() == to.port()).is_some_and(|old| {
            old == to || self.0.compare_exchange(old.0, to.0, Relaxed, Relaxed).is_ok()
        })
    }
}

/// A station is equal only to itself.
impl PartialEq for Station {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Debug, Default)]
struct Table {
    /// The learned ones, and those that a megaflow holds or once held.
    stations: HashMap<(u16, MacAddr), Arc<Station>>,
    learned: usize,
    /// How many stations were left after the unwanted ones were last dropped.
    kept: usize,
}

impl Table {
    fn station(&mut self, vlan: u16, mac: MacAddr) -> Arc<Station> {
        if self.stations.len() > CAPACITY + 2 * self.kept {
            self.drop_unwanted();
        }
        Arc::clone(self.stations.entry((vlan, mac)).or_default())
    }

    fn drop_unwanted(&mut self) {
        self.stations.retain(|_, it| it.learned().is_some() || Arc::strong_count(it) > 1);
        self.kept = self.stations.len();
    }

    /// Forgets the eighth that was seen longest ago, so that a flood of addresses pays for the
    /// search only now and then.
    fn make_room(&mut self) {
        let learned = self.stations.iter().filter_map(|(name, it)| Some((it.learned()?, name, it)));
        let mut by_age = Vec::from_iter(learned);
        let (oldest, ..) =
            by_age.select_nth_unstable_by_key(CAPACITY / 8, |it| (it.0.seen(), it.1));
        oldest.iter().for_each(|(.., station)| station.0.store(0, Relaxed));
        self.learned -= oldest.len();
    }
}

#[derive(Debug, Default)]
pub(crate) struct Macs(Mutex<HashMap<BridgeId, Table>>);

impl Macs {
    fn station(&self, bridge: BridgeId, vlan: u16, mac: MacAddr) -> Arc<Station> {
        lock(&self.0).entry(bridge).or_default().station(vlan, mac)
    }

    fn learn(&self, station: &Station, bridge: BridgeId, learned: Learned) {
        let mut bridges = lock(&self.0);
        let table = bridges.entry(bridge).or_default();
        if station.learned().is_none() {
            if table.learned == CAPACITY {
                table.make_room();
            }
            table.learned += 1;
        }
        station.0.store(learned.0, Relaxed);
    }

    /// Forgets what was learned on the ports that are `gone`.
    pub(crate) fn forget(&self, gone: impl Fn(PortId) -> bool) {
        lock(&self.0).retain(|&bridge, table| {
            for station in table.stations.values() {
                if station.learned().is_some_and(|it| gone(PortId::new(bridge, it.port()))) {
                    station.0.store(0, Relaxed);
                    table.learned -= 1;
                }
            }
            table.drop_unwanted();
            !table.stations.is_empty()
        });
    }
}

/// What one megaflow has to do with learned addresses.
#[derive(Debug, PartialEq)]
pub(crate) struct Stations {
    /// Those that it asked about, with the answers that it relies on.
    asked: Vec<(Arc<Station>, Option<OfPort>)>,
    /// Those that its packets teach.
    sighted: Vec<(Arc<Station>, PortId)>,
}

impl Stations {
    pub(crate) fn answer_the_same(&self, now: Duration) -> bool {
        self.asked.iter().all(|(station, answer)| station.port(now) == *answer)
    }

    pub(crate) fn learn(&self, macs: &Macs, now: Duration) {
        for (station, port) in &self.sighted {
            let learned = Learned::new(port.number, now);
            if !station.refresh(learned) {
                macs.learn(station, port.bridge, learned);
            }
        }
    }
}

/// The table as one translation sees it.
pub(crate) struct Recording<'a> {
    macs: &'a Macs,
    now: Duration,
    asked: RefCell<Vec<(Arc<Station>, Option<OfPort>)>>,
}

impl<'a> Recording<'a> {
    pub(crate) fn new(macs: &'a Macs, now: Duration) -> Self {
        Self { macs, now, asked: RefCell::default() }
    }

    #[inline]
    pub(crate) fn finish(self, sightings: &[Sighting]) -> Option<Box<Stations>> {
        let (macs, asked) = (self.macs, self.asked.into_inner());
        let station = |it: &Sighting| (macs.station(it.port.bridge, it.vlan, it.mac), it.port);
        (asked.len() + sightings.len() > 0)
            .then(|| Box::new(Stations { asked, sighted: sightings.iter().map(station).collect() }))
    }
}

impl MacTable for Recording<'_> {
    fn port_of(&self, bridge: BridgeId, vlan: u16, mac: MacAddr) -> Option<OfPort> {
        let station = self.macs.station(bridge, vlan, mac);
        let port = station.port(self.now);
        self.asked.borrow_mut().push((station, port));
        port
    }
}
