//! Connection tracking that gives the answers of Open vSwitch's userspace tracker.
//!
//! Zones share nothing, and each has a lock of its own, so handlers meet only in one port's zone.
//! Time comes from the caller. A connection expires when it is next looked up, or at a periodic pass
//! over a share of the zones.
//!
//! A zone that changes hands is emptied before the program that hands it over is published, and
//! from then on turns away packets that are still being handled on an older program. So the new
//! owner inherits nothing, however the threads interleave.

mod connection;
mod fragments;
mod helpers;
mod nat;
mod request;
mod tcp;
mod tuple;
mod zone;

use std::array;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use flowsnap_engine::Family;
use flowsnap_engine::concurrent::lock;
use flowsnap_flow::protocol::{ct_state, frag};
use flowsnap_flow::{Field, Key};
use flowsnap_responder::Stale;
use fragments::Arrival;
use nat::Rewrite;
pub(super) use request::Request;
use tuple::{Role, Tuple};
use zone::{Finding, Query, Zone};

use super::cache::Reads;
use super::frame::Ethernet;
use super::packet::Packet;
use super::trail::Trail;

/// Zones are made this many at a time, when one of them is first used.
const PAGE: usize = 256;
/// The zones are cleaned in this many shares, so that no packet waits for all of them.
const SHARES: usize = 16;
const MAX_CONNECTIONS: usize = 3_000_000;
const CLEANING_SECONDS: u64 = 20;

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

/// A whole packet's tuple and what it means to its connection, unless the packet is invalid.
#[derive(Debug, Clone, Copy)]
pub(super) struct Identity(Option<(Tuple, Role)>);

/// A zone on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Locked(Mutex<Zone>);

#[derive(Debug)]
pub(super) struct Conntrack {
    pages: [OnceLock<Box<[Locked]>>; (1 << u16::BITS) / PAGE],
    /// The second in which each share was last cleaned.
    cleaned: [AtomicU64; SHARES],
    connections: AtomicUsize,
    pub(super) trusts_checksums: AtomicBool,
}

impl Default for Conntrack {
    fn default() -> Self {
        Self {
            pages: array::from_fn(|_| OnceLock::new()),
            cleaned: Default::default(),
            connections: AtomicUsize::new(0),
            trusts_checksums: AtomicBool::new(false),
        }
    }
}

impl Conntrack {
    /// The connections that are remembered, some of which may have expired.
    pub(super) fn len(&self) -> usize {
        self.connections.load(Relaxed)
    }

    #[inline]
    fn zone(&self, zone: u16) -> &Mutex<Zone> {
        let empty = || (0..PAGE).map(|_| Locked::default()).collect();
        &self.pages[usize::from(zone) / PAGE].get_or_init(empty)[usize::from(zone) % PAGE].0
    }

    /// Forgets a zone's connections, on behalf of the program with this generation.
    pub(super) fn flush(&self, zone: u16, generation: u64) {
        self.counting(&mut lock(self.zone(zone)), |zone| {
            let limit = zone.limit;
            *zone = Zone::default();
            (zone.since, zone.limit) = (generation, limit);
        });
    }

    pub(super) fn forget(&self, stale: &Stale) {
        self.counting(&mut lock(self.zone(stale.zone)), |zone| zone.forget(stale));
    }

    /// Has a zone record no connection while it has so many.
    pub(super) fn limit(&self, zone: u16, limit: Option<u32>) {
        lock(self.zone(zone)).limit = limit;
    }

    /// A zone's TCP and UDP connections that have not closed.
    pub(super) fn open_connections(
        &self,
        zone: u16,
        now: Duration,
    ) -> Vec<flowsnap_compile::Connection> {
        lock(self.zone(zone)).connections().filter_map(|it| it.if_open(now)).collect()
    }

    pub(super) fn expire(&self, now: Duration) {
        (0..SHARES).for_each(|share| self.clean(share, now));
    }

    /// Tracks a packet. For a fragment, it may give the packets that go on in its place: none while
    /// it is held, and all of a datagram's when that is complete.
    #[inline]
    pub(super) fn track(
        &self,
        packet: &mut Packet,
        request: &Request,
        moment: Moment,
        trail: &mut Trail<'_>,
    ) -> Option<Vec<Packet>> {
        self.clean(usize::from(request.zone) % SHARES, moment.now);
        if packet.identity.is_none() {
            let frame = packet.frame();
            let ip = Ethernet::parse(frame).and_then(|link| link.ip(frame));
            if ip.as_ref().is_some_and(|ip| ip.fragment.is_some()) {
                return self.track_fragment(packet, request, moment);
            }
            let trusting = self.trusts_checksums.load(Relaxed);
            packet.identity = Some(Identity(ip.and_then(|ip| Tuple::of(frame, &ip, trusting))));
        }
        let identity = packet.identity.as_ref().unwrap_or(&Identity(None));
        let zone = self.zone(request.zone);
        trail.read(zone);
        let found = self.ask(&mut lock(zone), identity, packet, request, moment, trail);
        mark(packet, request, &found);
        None
    }

    #[cold]
    fn track_fragment(
        &self,
        packet: &mut Packet,
        request: &Request,
        moment: Moment,
    ) -> Option<Vec<Packet>> {
        let mut zone = lock(self.zone(request.zone));
        let ip = Ethernet::parse(packet.frame()).and_then(|link| link.ip(packet.frame()));
        let ip = ip.filter(|_| moment.generation >= zone.since);
        match ip.map_or(Arrival::Invalid, |ip| zone.fragments.add(packet, ip, moment.now)) {
            Arrival::Held => Some(Vec::new()),
            Arrival::Invalid => {
                mark(packet, request, &(Finding::INVALID, None));
                None
            }
            Arrival::Complete { mut fragments, whole } => {
                let trusting = self.trusts_checksums.load(Relaxed);
                let whole =
                    Identity(whole.and_then(|(bytes, ip)| Tuple::of(&bytes, &ip, trusting)));
                let found = self.ask(&mut zone, &whole, packet, request, moment, &mut ());
                drop(zone);
                fragments.iter_mut().for_each(|fragment| mark(fragment, request, &found));
                Some(fragments)
            }
        }
    }

    #[inline(always)]
    fn ask(
        &self,
        zone: &mut Zone,
        Identity(identity): &Identity,
        packet: &Packet,
        action: &Request,
        Moment { now, generation }: Moment,
        reads: &mut impl Reads,
    ) -> (Finding, Option<Rewrite>) {
        let Some((tuple, role)) = identity.as_ref().filter(|_| generation >= zone.since) else {
            return (Finding::INVALID, None);
        };
        let here = packet.tracked.as_ref().filter(|it| it.zone == action.zone);
        let translated = here.map(|it| &it.finding).filter(|finding| finding.nat_state() != 0);
        let has_room = action.commit && self.len() < MAX_CONNECTIONS;
        let query = Query { tuple, role, action, frame: packet.frame(), translated, has_room, now };
        self.counting(zone, |zone| zone.track(&query, reads))
    }

    #[inline]
    fn clean(&self, share: usize, now: Duration) {
        let is_due = |last: u64| now.as_secs().saturating_sub(last) >= CLEANING_SECONDS;
        let cleaned = &self.cleaned[share];
        if is_due(cleaned.load(Relaxed)) && is_due(cleaned.swap(now.as_secs(), Relaxed)) {
            let pages = self.pages.iter().filter_map(OnceLock::get);
            for Locked(zone) in pages.flat_map(|page| page.iter().skip(share).step_by(SHARES)) {
                self.counting(&mut lock(zone), |zone| zone.expire(now));
            }
        }
    }

    #[inline]
    fn counting<T>(&self, zone: &mut Zone, edit: impl FnOnce(&mut Zone) -> T) -> T {
        let before = zone.len();
        let result = edit(zone);
        if zone.len() != before {
            self.connections.fetch_add(zone.len().wrapping_sub(before), Relaxed);
        }
        result
    }
}

/// Leaves what was found with a packet, and translates its addresses.
#[inline]
fn mark(packet: &mut Packet, request: &Request, (finding, rewrite): &(Finding, Option<Rewrite>)) {
    packet.tracked = Some(Tracked { zone: request.zone, finding: *finding });
    rewrite.iter().for_each(|rewrite| rewrite.apply(packet.frame_mut()));
}

impl Tracked {
    /// Sets all `ct_*` fields of a packet's key.
    #[inline]
    pub(super) fn fill(tracked: Option<&Self>, key: &mut Key) {
        use Field::{CtIpProto, CtIpv4Dst, CtIpv4Src, CtIpv6Dst, CtIpv6Src, CtTpDst, CtTpSrc};
        let finding = tracked.map(|it| &it.finding);
        key.set(Field::CtState, finding.map_or(0, |it| it.state | ct_state::TRACKED));
        key.set(Field::CtZone, tracked.map_or(0, |it| it.zone));
        key.set(Field::CtMark, finding.map_or(0, |it| it.mark));
        key.set(Field::CtLabel, finding.map_or(0, |it| it.label));

        let valid = finding.filter(|it| it.state & ct_state::INVALID == 0);
        let original = valid.and_then(|it| it.original.as_ref());
        let addresses = |family| original.filter(|it| it.family == family).map(|it| it.addresses);
        let [ipv4, ipv6] = [addresses(Family::Ipv4), addresses(Family::Ipv6)];
        let (ipv4, ipv6) = (ipv4.unwrap_or_default(), ipv6.unwrap_or_default());
        key.set(CtIpv4Src, ipv4[0]);
        key.set(CtIpv4Dst, ipv4[1]);
        key.set(CtIpv6Src, ipv6[0]);
        key.set(CtIpv6Dst, ipv6[1]);
        key.set(CtIpProto, original.map_or(0, |it| it.protocol));

        // The switch shows no ports of any kind with a later fragment.
        let ports = match original.filter(|_| key.get(Field::IpFrag) as u8 & frag::LATER == 0) {
            Some(original) if original.is_icmp() => [original.icmp_types[0].into(), 0],
            Some(original) => original.ports,
            None => [0; 2],
        };
        key.set(CtTpSrc, ports[0]);
        key.set(CtTpDst, ports[1]);
    }
}
