//! Finds the MACs of next hops, and keeps them right for as long as they are used.
//!
//! A frame for an unknown next hop waits here while that is asked for. The answer releases it, and
//! becomes news, which ends up as a flow. Once a period, the flows' counters say which next hops are
//! in use. Those are asked again while their flows stay, and the idle ones are forgotten.
//!
//! Only what was asked for is learned, so a stranger cannot fill the table. A guest can, by sending
//! to many addresses; its unanswered questions then make way for newer ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::time::Duration;

use flowsnap_compile::{Compile, Program};
use flowsnap_engine::{Name, Neighbour, NeighbourId, neighbours};
use flowsnap_flow::{Flow, MacAddr};

use crate::Outgoing;
use crate::discovery::{self, Claim};
use crate::frame::Station;

const PERIOD: Duration = Duration::from_secs(20);
const MOST_IDLE_PERIODS: u8 = 2;
const TRIES: u8 = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

const MOST_ON_A_NETWORK: usize = 4096;
const MOST_IN_ALL: usize = 16_384;
/// In bytes. The largest datagram fits, in fragments.
const MOST_WAITING_FOR_ONE: usize = 80 * 1024;
const MOST_WAITING_IN_ALL: usize = 8 * 1024 * 1024;

#[derive(Debug)]
struct Hop {
    asker: Station,
    mac: Option<MacAddr>,
    waiting: Vec<Vec<u8>>,
    /// While it is asked for: how often so far, and when next.
    inquiry: Option<(u8, Duration)>,
    /// Its flow's counter, as last read.
    packets: u64,
    idle_periods: u8,
}

impl Hop {
    fn new(asker: Station, mac: Option<MacAddr>) -> Self {
        Self { asker, mac, waiting: Vec::new(), inquiry: None, packets: 0, idle_periods: 0 }
    }

    fn known(&self) -> Option<Neighbour> {
        self.mac.map(|mac| Neighbour { mac, asker: self.asker })
    }

    fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(Vec::len).sum()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Neighbours {
    hops: BTreeMap<NeighbourId, Hop>,
    by_network: HashMap<Name, usize>,
    inquiries: BTreeSet<(Duration, NeighbourId)>,
    waiting_bytes: usize,
    /// When the counters are next needed.
    count_at: Option<Duration>,
    pub(crate) news: BTreeMap<NeighbourId, Option<Neighbour>>,
}

/// What every step works with.
pub(crate) struct Step<'a> {
    pub(crate) program: &'a Program,
    pub(crate) now: Duration,
    pub(crate) out: &'a mut Vec<Outgoing>,
}

impl Step<'_> {
    fn send(&mut self, network: &Name, frame: Option<Vec<u8>>) {
        let outgoing = frame.zip(self.program.directory().switch_on(network));
        self.out.extend(outgoing.map(|(frame, actions)| Outgoing { frame, actions }));
    }

    fn forward(&mut self, network: &Name, mac: MacAddr, mut frame: Vec<u8>) {
        if let Some(destination) = frame.first_chunk_mut() {
            *destination = mac.octets();
            self.send(network, Some(frame));
        }
    }
}

impl Neighbours {
    /// Takes on those that an earlier run has learned.
    pub(crate) fn follow(&mut self, old: &Program, new: &Program, now: Duration) {
        for change in neighbours(old.snapshot()).diff(neighbours(new.snapshot())) {
            if let Some(found) = change.new.filter(|_| !self.hops.contains_key(change.key)) {
                self.insert(change.key, Hop::new(found.asker, Some(found.mac)), now);
            }
        }
    }

    /// Sends `frame` to the next hop `id`, now or when its MAC is known.
    pub(crate) fn send(
        &mut self,
        id: &NeighbourId,
        asker: Station,
        frame: &[u8],
        step: &mut Step<'_>,
    ) {
        if !self.hops.contains_key(id) && self.make_room(&id.0) {
            self.insert(id, Hop::new(asker, None), step.now);
            self.inquire(id, step);
        }
        let Some(hop) = self.hops.get_mut(id) else { return };
        hop.idle_periods = 0;
        if let Some(mac) = hop.mac {
            if !neighbours(step.program.snapshot()).contains_key(id) {
                self.news.insert(id.clone(), hop.known());
            }
            step.forward(&id.0, mac, frame.to_vec());
        } else if hop.waiting_bytes() + frame.len() <= MOST_WAITING_FOR_ONE
            && self.waiting_bytes + frame.len() <= MOST_WAITING_IN_ALL
        {
            self.waiting_bytes += frame.len();
            hop.waiting.push(frame.to_vec());
        }
    }

    pub(crate) fn learn(&mut self, network: &Name, claim: &Claim, step: &mut Step<'_>) {
        let id = (network.clone(), claim.address);
        let is_believed =
            |hop: &&mut Hop| claim.overrides || hop.mac.is_none_or(|it| it == claim.mac);
        let Some(hop) = self.hops.get_mut(&id).filter(is_believed) else { return };
        if hop.mac.replace(claim.mac) != Some(claim.mac) {
            self.news.insert(id.clone(), hop.known());
        }
        self.waiting_bytes -= hop.waiting_bytes();
        for frame in mem::take(&mut hop.waiting) {
            step.forward(network, claim.mac, frame);
        }
        if let Some((_, due)) = hop.inquiry.take() {
            self.inquiries.remove(&(due, id));
        }
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.inquiries.first().map(|(due, _)| *due).into_iter().chain(self.count_at).min()
    }

    /// Says so once a period, whether or not the counters then come.
    pub(crate) fn is_count_due(&mut self, now: Duration) -> bool {
        let is_due = self.count_at.take_if(|due| *due <= now).is_some() && !self.hops.is_empty();
        self.count_at = self.count_at.or(is_due.then_some(now + PERIOD));
        is_due
    }

    pub(crate) fn tick(&mut self, step: &mut Step<'_>) {
        while self.inquiries.first().is_some_and(|(due, _)| *due <= step.now)
            && let Some((_, id)) = self.inquiries.pop_first()
        {
            self.inquire(&id, step);
        }
    }

    /// Does what is due for `id` alone.
    pub(crate) fn retry(&mut self, id: &NeighbourId, step: &mut Step<'_>) {
        let inquiry = self.hops.get(id).and_then(|hop| hop.inquiry);
        if let Some((_, due)) = inquiry.filter(|(_, due)| *due <= step.now) {
            self.inquiries.remove(&(due, id.clone()));
            self.inquire(id, step);
        }
    }

    /// Ends a period. `flows` are those of the learned next hops, each with its count of packets.
    pub(crate) fn age(&mut self, flows: impl Iterator<Item = (Flow, u64)>, step: &mut Step<'_>) {
        let directory = step.program.directory();
        self.hops
            .values_mut()
            .for_each(|hop| hop.idle_periods = hop.idle_periods.saturating_add(1));
        for (flow, packets) in flows {
            if let Some(hop) = directory.neighbour_in(&flow).and_then(|it| self.hops.get_mut(&it.0))
                && mem::replace(&mut hop.packets, packets) != packets
            {
                hop.idle_periods = 0;
            }
        }
        // An address that has left this host must not be spoken for. Its next hop's next packet
        // brings another.
        let askers = directory.askers();
        let settled = self.hops.iter().filter(|(_, hop)| hop.inquiry.is_none());
        let stays =
            |hop: &Hop| hop.idle_periods <= MOST_IDLE_PERIODS && askers.contains(&hop.asker);
        for (id, stays) in Vec::from_iter(settled.map(|(id, hop)| (id.clone(), stays(hop)))) {
            if stays { self.inquire(&id, step) } else { self.forget(&id) }
        }
    }

    /// Asks once more, or gives up. A known MAC gets the first question to itself.
    fn inquire(&mut self, id: &NeighbourId, step: &mut Step<'_>) {
        let Some(hop) = self.hops.get_mut(id) else { return };
        let (tries, due) = (hop.inquiry.map_or(0, |(tries, _)| tries), step.now + BETWEEN_TRIES);
        if tries == TRIES {
            return self.forget(id);
        }
        step.send(&id.0, discovery::ask(hop.asker, id.1, hop.mac.filter(|_| tries == 0)));
        hop.inquiry = Some((tries + 1, due));
        self.inquiries.insert((due, id.clone()));
    }

    fn make_room(&mut self, network: &Name) -> bool {
        let is_crowded = self.by_network.get(network).is_some_and(|it| *it >= MOST_ON_A_NETWORK);
        if !is_crowded && self.hops.len() < MOST_IN_ALL {
            return true;
        }
        let mut asked_for = self.inquiries.iter().map(|(_, id)| id);
        let is_unknown = |id: &NeighbourId| self.hops.get(id).is_some_and(|hop| hop.mac.is_none());
        let victim = asked_for.find(|id| (!is_crowded || id.0 == *network) && is_unknown(id));
        victim.cloned().map(|id| self.forget(&id)).is_some()
    }

    fn insert(&mut self, id: &NeighbourId, hop: Hop, now: Duration) {
        *self.by_network.entry(id.0.clone()).or_default() += 1;
        self.hops.insert(id.clone(), hop);
        self.count_at.get_or_insert(now + PERIOD);
    }

    fn forget(&mut self, id: &NeighbourId) {
        let Some(hop) = self.hops.remove(id) else { return };
        match self.by_network.get_mut(&id.0) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.by_network.remove(&id.0),
        }
        self.waiting_bytes -= hop.waiting_bytes();
        if let Some((_, due)) = hop.inquiry {
            self.inquiries.remove(&(due, id.clone()));
        }
        if hop.mac.is_some() {
            self.news.insert(id.clone(), None);
        }
    }
}
