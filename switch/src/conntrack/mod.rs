//! Connection tracking that gives the answers of Open vSwitch's userspace tracker.
//!
//! Zones share nothing, and are spread over several locks. Time comes from the caller. A connection
//! expires when it is next looked up, or at a periodic pass over its lock's zones.
//!
//! A zone that changes hands is emptied before the program that hands it over is published, and
//! from then on turns away packets that are still being handled on an older program. So the new
//! owner inherits nothing, however the threads interleave.
//!
//! Application gateways (`alg`) are not modelled: the connection is tracked, but the ones that it
//! announces are not related to it.

mod connection;
mod fragments;
mod nat;
mod tcp;
mod tuple;
mod zone;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use flowsnap_engine::Family;
use flowsnap_flow::protocol::{ct_state, frag};
use flowsnap_flow::{Field, Key};
use fragments::Arrival;
use nat::Rewrite;
use smallvec::{SmallVec, smallvec};
use tuple::Tuple;
use zone::{Finding, Query, Zone};

use super::frame::{Ethernet, Ip};
use super::packet::Packet;
use super::sync::{Mutex, lock};
use flowsnap_xlate::CtAction;

const SHARDS: usize = 16;
const MAX_CONNECTIONS: usize = 3_000_000;
const CLEANING_INTERVAL: Duration = Duration::from_secs(20);

/// When, and under which program, a packet is handled.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub(super) now: Duration,
    pub(super) generation: u64,
}

/// What a packet carries from the tracker.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tracked {
    zone: u16,
    finding: Finding,
}

#[derive(Debug, Default)]
pub(super) struct Conntrack {
    shards: [Mutex<Shard>; SHARDS],
    connections: AtomicUsize,
    pub(super) trusts_checksums: AtomicBool,
}

#[derive(Debug, Default)]
struct Shard {
    zones: HashMap<u16, Zone>,
    cleaned: Duration,
}

impl Conntrack {
    /// The connections that are remembered, some of which may have expired.
    pub(super) fn len(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Forgets a zone's connections, on behalf of the program with this generation.
    pub(super) fn flush(&self, zone: u16, generation: u64) {
        let mut shard = lock(&self.shards[usize::from(zone) % SHARDS]);
        self.counting(shard.zones.entry(zone).or_default(), |zone| {
            *zone = Zone::default();
            zone.since = generation;
        });
    }

    pub(super) fn expire(&self, now: Duration) {
        self.shards.iter().for_each(|shard| self.clean(&mut lock(shard), now));
    }

    /// Tracks a packet, and gives the packets that go on: none while a fragment is held, and all of
    /// a datagram's when it is complete.
    pub(super) fn track(
        &self,
        packet: Packet,
        action: &CtAction,
        moment: Moment,
    ) -> SmallVec<[Packet; 1]> {
        let mut shard = lock(&self.shards[usize::from(action.zone) % SHARDS]);
        self.clean(&mut shard, moment.now);
        let zone = shard.zones.entry(action.zone).or_default();
        let ip = Ethernet::parse(&packet.frame).and_then(|link| link.ip(&packet.frame));
        let earlier = packet.tracked;
        let (mut packets, tuple): (SmallVec<_>, _) = match ip {
            Some(ip) if moment.generation >= zone.since => {
                self.identify(zone, packet, ip, moment.now)
            }
            _ => (smallvec![packet], None),
        };
        let (finding, rewrite) = tuple.map_or((Finding::INVALID, None), |(tuple, role)| {
            let here = earlier.filter(|it| it.zone == action.zone).map(|it| it.finding);
            let translated = here.filter(|finding| finding.nat_state() != 0);
            let has_room = self.len() < MAX_CONNECTIONS;
            let query = Query { tuple, role, action, translated, has_room, now: moment.now };
            self.counting(zone, |zone| zone.track(&query))
        });
        drop(shard);
        for packet in &mut packets {
            packet.tracked = Some(Tracked { zone: action.zone, finding });
            rewrite.iter().for_each(|rewrite: &Rewrite| rewrite.apply(&mut packet.frame));
        }
        packets
    }

    fn clean(&self, shard: &mut Shard, now: Duration) {
        if now.saturating_sub(shard.cleaned) >= CLEANING_INTERVAL {
            shard.cleaned = now;
            shard.zones.values_mut().for_each(|zone| self.counting(zone, |zone| zone.expire(now)));
        }
    }

    fn counting<T>(&self, zone: &mut Zone, edit: impl FnOnce(&mut Zone) -> T) -> T {
        let before = zone.len();
        let result = edit(zone);
        if zone.len() != before {
            self.connections.fetch_add(zone.len().wrapping_sub(before), Relaxed);
        }
        result
    }

    /// The packets that are ready to go on, and the tuple that they share unless they are invalid.
    fn identify(
        &self,
        zone: &mut Zone,
        packet: Packet,
        ip: Ip,
        now: Duration,
    ) -> (SmallVec<[Packet; 1]>, Option<(Tuple, tuple::Role)>) {
        let trusting = self.trusts_checksums.load(Relaxed);
        if ip.fragment.is_none() {
            let tuple = Tuple::of(&packet.frame, &ip, trusting);
            return (smallvec![packet], tuple);
        }
        match zone.fragments.add(packet, ip, now) {
            Arrival::Held => (SmallVec::new(), None),
            Arrival::Invalid(packet) => (smallvec![packet], None),
            Arrival::Complete { fragments, whole } => {
                (fragments.into(), whole.and_then(|(bytes, ip)| Tuple::of(&bytes, &ip, trusting)))
            }
        }
    }
}

impl Tracked {
    /// Sets the `ct_*` fields of a packet's key, which must be zero before.
    pub(super) fn fill(&self, key: &mut Key) {
        let Finding { state, mark, label, original } = self.finding;
        key.set(Field::CtState, state | ct_state::TRACKED);
        key.set(Field::CtZone, self.zone);
        key.set(Field::CtMark, mark);
        key.set(Field::CtLabel, label);
        let Some(original) = original.filter(|_| state & ct_state::INVALID == 0) else { return };
        let [source, destination] = match original.family {
            Family::Ipv4 => [Field::CtIpv4Src, Field::CtIpv4Dst],
            Family::Ipv6 => [Field::CtIpv6Src, Field::CtIpv6Dst],
        };
        let is_icmp = original.is_icmp();
        let ports = if is_icmp { [original.icmp_types[0].into(), 0] } else { original.ports };
        key.set(source, original.addresses[0]);
        key.set(destination, original.addresses[1]);
        key.set(Field::CtIpProto, original.protocol);
        // The switch shows no ports of any kind with a later fragment.
        if key.get(Field::IpFrag) as u8 & frag::LATER == 0 {
            key.set(Field::CtTpSrc, ports[0]);
            key.set(Field::CtTpDst, ports[1]);
        }
    }
}
