//! Allots conntrack zones to ports.
//!
//! Each life of a port gets a zone that no flow uses, not even a cached one. So the zone can be
//! flushed at leisure before the port's flows go in, and nothing of its last owner gets back in.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;
use std::ops::RangeInclusive;

use flowsnap_compile::Fingerprint;
use flowsnap_engine::{Incarnation, Name};
use flowsnap_flow::OfPort;

/// A port on a network, as the switch can remember it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tenant {
    pub(super) number: OfPort,
    pub(super) fingerprint: Fingerprint,
}

#[derive(Debug, Clone, Copy)]
struct Lease {
    zone: u16,
    tenant: Tenant,
    life: Incarnation,
}

/// Why a port gets no zone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Shortage {
    /// What the switch remembers has not been read yet.
    Unread,
    /// Some will be free once the datapath's cache has forgotten them.
    Retiring,
    /// Every zone of this range has a port.
    Full(RangeInclusive<u16>),
}

/// Where the switch's record may differ from the leases.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Unrecorded {
    #[default]
    Nothing,
    Zones(BTreeSet<u16>),
    Anything,
}

impl Unrecorded {
    pub(super) fn add(&mut self, zone: u16) {
        match self {
            Self::Nothing => *self = Self::Zones([zone].into()),
            Self::Zones(zones) => _ = zones.insert(zone),
            Self::Anything => {}
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Zones {
    /// `None` until it is read.
    range: Option<RangeInclusive<u16>>,
    leases: BTreeMap<Name, Lease>,
    /// The port of each leased zone.
    lessees: HashMap<u16, Name>,
    /// What an earlier run allotted, until its ports have recovered it.
    inherited: HashMap<Tenant, u16>,
    /// Given up, but perhaps still in cached flows.
    retiring: Vec<u16>,
    /// All that are leased, inherited or retiring.
    taken: HashSet<u16>,
    /// So many at the top of the range are known to be taken.
    searched: usize,
    unflushed: BTreeSet<u16>,
    pub(super) unrecorded: Unrecorded,
}

impl Zones {
    /// Takes in the range, and the zones that ports had. Of two holders of a zone the first counts.
    pub(super) fn inherit(&mut self, range: RangeInclusive<u16>, found: Vec<(Tenant, u16)>) {
        for (tenant, zone) in found {
            if !self.inherited.contains_key(&tenant) && self.taken.insert(zone) {
                self.inherited.insert(tenant, zone);
            }
        }
        (self.range, self.searched, self.unrecorded) = (Some(range), 0, Unrecorded::Anything);
    }

    /// Allots nothing more until the next [`inherit`](Self::inherit).
    pub(super) fn suspend(&mut self) {
        self.range = None;
    }

    /// Takes back the zone of `port`, unless it is `now` what it was when it got it. Returns
    /// whether it did.
    pub(super) fn review(&mut self, port: &Name, now: Option<(Tenant, Incarnation)>) -> bool {
        let has_ended = self.leases.get(port).is_some_and(|it| Some((it.tenant, it.life)) != now);
        if has_ended && let Some(Lease { zone, .. }) = self.leases.remove(port) {
            self.unflushed.remove(&zone);
            self.retire(zone);
        }
        has_ended
    }

    /// The zone that `port` has, or had in an earlier run.
    pub(super) fn recover(
        &mut self,
        port: &Name,
        tenant: Tenant,
        life: Incarnation,
    ) -> Option<u16> {
        if let Some(zone) = self.inherited.remove(&tenant) {
            self.lease(port, Lease { zone, tenant, life });
        }
        self.leases.get(port).map(|lease| lease.zone)
    }

    /// Gives up what no port has recovered.
    pub(super) fn retire_ownerless(&mut self) {
        self.retiring.extend(mem::take(&mut self.inherited).into_values());
    }

    /// A zone for a port that has none. If it can be, that is as far into the range as the port's
    /// number is from 1. Other zones are taken from the top, where they are in few numbers' way.
    pub(super) fn allot(
        &mut self,
        port: &Name,
        tenant: Tenant,
        life: Incarnation,
    ) -> Result<u16, Shortage> {
        let range = self.range.clone().ok_or(Shortage::Unread)?;
        let is_free = |zone: &u16| !self.taken.contains(zone);
        let by_number = range.clone().nth(usize::from(tenant.number.get()) - 1).filter(is_free);
        let from_the_top = || {
            range.clone().rev().skip(self.searched).inspect(|_| self.searched += 1).find(is_free)
        };
        let zone = by_number.or_else(from_the_top).ok_or_else(|| {
            let will_be_free = self.retiring.iter().any(|zone| range.contains(zone));
            if will_be_free { Shortage::Retiring } else { Shortage::Full(range) }
        })?;
        self.taken.insert(zone);
        self.unflushed.insert(zone);
        self.lease(port, Lease { zone, tenant, life });
        Ok(zone)
    }

    fn lease(&mut self, port: &Name, lease: Lease) {
        if let Some(old) = self.leases.insert(port.clone(), lease) {
            self.retire(old.zone);
        }
        self.lessees.insert(lease.zone, port.clone());
        self.unrecorded.add(lease.zone);
    }

    fn retire(&mut self, zone: u16) {
        self.lessees.remove(&zone);
        self.retiring.push(zone);
        self.unrecorded.add(zone);
    }

    pub(super) fn are_retiring(&self) -> bool {
        !self.retiring.is_empty()
    }

    /// Frees the zones that were given up. No flow may name them any more, cached or not.
    pub(super) fn free_retired(&mut self) {
        self.retiring.drain(..).for_each(|zone| _ = self.taken.remove(&zone));
        self.searched = 0;
    }

    /// The zones that must be flushed before their ports' flows go in.
    pub(super) fn unflushed(&self) -> Vec<u16> {
        self.unflushed.iter().copied().collect()
    }

    pub(super) fn flushed(&mut self) {
        self.unflushed.clear();
    }

    pub(super) fn leased(&self) -> impl Iterator<Item = u16> {
        self.lessees.keys().copied()
    }

    pub(super) fn lessee(&self, zone: u16) -> Option<(&Name, Tenant)> {
        let port = self.lessees.get(&zone)?;
        Some((port, self.leases.get(port)?.tenant))
    }
}
