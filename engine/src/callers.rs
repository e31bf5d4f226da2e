//! Which address stands for which guest, in each service of this host.
//!
//! An address stays with one life of a port. Addresses are dealt out in turn, round and round the
//! prefix, so one that is given up is the last to be used again.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use crate::{DeviceId, Incarnation, Map, Name, Prefix, Service, Snapshot};

/// How many guests `prefix` has addresses for. Its first is flowsnap's own, and its last is left out.
pub(crate) fn capacity(prefix: Prefix) -> usize {
    (1usize << (32 - u32::from(prefix.length().clamp(8, 30)))) - 2
}

/// The callers of all services. Cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Callers {
    /// By port, then service.
    addresses: Map<(Name, Name), (Ipv4Addr, Incarnation)>,
    /// By service.
    ports: Map<(Name, Ipv4Addr), Name>,
    last_dealt: Map<Name, Ipv4Addr>,
}

/// The callers that `snapshot` has.
pub fn callers(snapshot: &Snapshot) -> &Callers {
    &snapshot.callers
}

impl Callers {
    /// The address that stands for `port` in `service`.
    pub fn address(&self, service: &Name, port: &Name) -> Option<Ipv4Addr> {
        self.addresses.get(&(port.clone(), service.clone())).map(|(address, _)| *address)
    }

    /// The port for each service and address.
    pub fn ports(&self) -> &Map<(Name, Ipv4Addr), Name> {
        &self.ports
    }

    /// The address that each service dealt out last.
    pub fn last_dealt(&self) -> &Map<Name, Ipv4Addr> {
        &self.last_dealt
    }

    /// Takes in that `port` had `address` in an earlier run, unless that no longer fits `snapshot`.
    pub fn restore(&mut self, snapshot: &Snapshot, service: &Name, address: Ipv4Addr, port: &Name) {
        let keys = snapshot.services().get(service).filter(|it| is_dealt_from(it, address));
        let is_free = !self.ports.contains_key(&(service.clone(), address));
        if let Some(life) = keys.and_then(|keys| life_of_caller(snapshot, keys, port))
            && is_free
            && self.address(service, port).is_none()
        {
            self.give(service, address, port, life);
        }
    }

    /// Takes in where the dealing of an earlier run had got to.
    pub fn restore_turn(&mut self, service: Name, last_dealt: Ipv4Addr) {
        self.last_dealt.insert(service, last_dealt);
    }

    /// Follows a change from `old` to `new`.
    pub fn follow(&mut self, old: &Snapshot, new: &Snapshot) {
        if old.services().is_empty() && new.services().is_empty() {
            return;
        }
        let ports = old.devices().diff(new.devices()).filter_map(|change| match change.key {
            DeviceId::Port(port) => Some(port),
            _ => None,
        });
        self.settle(new, ports, old.services().diff(new.services()).map(|change| change.key));
    }

    /// Brings these ports, and all callers of these services, up to `snapshot`.
    pub(crate) fn settle<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        ports: impl Iterator<Item = &'a Name>,
        services: impl Iterator<Item = &'a Name>,
    ) {
        let (ports, mut services) = (BTreeSet::from_iter(ports), BTreeSet::from_iter(services));
        // A service comes to this host, or leaves it, with its port.
        services.extend(
            snapshot.services().iter().filter(|it| ports.contains(it.1.port())).map(|it| it.0),
        );
        let before = self.ports.clone();
        for name in BTreeSet::from_iter(snapshot.services().keys().chain(services.iter().copied()))
        {
            let service = snapshot.services().get(name).filter(|it| it.is_local(snapshot));
            let mut ports = ports.clone();
            if services.contains(name) {
                let held = before.range(
                    (name.clone(), Ipv4Addr::UNSPECIFIED)..=(name.clone(), Ipv4Addr::BROADCAST),
                );
                ports.extend(held.map(|(_, port)| port));
                ports.extend(service.into_iter().flat_map(|_| snapshot.ports().keys()));
            }
            // All leave before any comes, so that a full prefix has room for the newcomers.
            ports.iter().for_each(|port| self.review(snapshot, name, port));
            match service {
                Some(service) => {
                    ports.iter().for_each(|port| _ = self.deal(snapshot, name, service, port));
                }
                None => _ = self.last_dealt.remove(name),
            }
        }
    }

    /// Whether the address that `port` has in `service` is still its own in `snapshot`.
    pub(crate) fn is_current(&self, snapshot: &Snapshot, service: &Name, port: &Name) -> bool {
        self.addresses.get(&(port.clone(), service.clone())).is_some_and(|&(address, life)| {
            let keys = snapshot.services().get(service).filter(|it| is_dealt_from(it, address));
            keys.and_then(|keys| life_of_caller(snapshot, keys, port)) == Some(life)
        })
    }

    fn review(&mut self, snapshot: &Snapshot, service: &Name, port: &Name) {
        if !self.is_current(snapshot, service, port)
            && let Some((address, _)) = self.addresses.remove(&(port.clone(), service.clone()))
        {
            self.ports.remove(&(service.clone(), address));
        }
    }

    fn deal(
        &mut self,
        snapshot: &Snapshot,
        name: &Name,
        service: &Service,
        port: &Name,
    ) -> Option<()> {
        let life = life_of_caller(snapshot, service, port)
            .filter(|_| self.address(name, port).is_none())?;
        let IpAddr::V4(base) = service.callers().address() else { return None };
        let (first, count) = (base.to_bits() + 1, capacity(service.callers()) as u32);
        let last = self.last_dealt.get(name).filter(|&&last| is_dealt_from(service, last));
        let next = last.map_or(0, |last| last.to_bits() - first + 1);
        let mut in_turn = (next..next + count).map(|index| Ipv4Addr::from(first + index % count));
        let address =
            in_turn.find(|&address| !self.ports.contains_key(&(name.clone(), address)))?;
        self.last_dealt.insert(name.clone(), address);
        self.give(name, address, port, life);
        Some(())
    }

    fn give(&mut self, service: &Name, address: Ipv4Addr, port: &Name, life: Incarnation) {
        self.addresses.insert((port.clone(), service.clone()), (address, life));
        self.ports.insert((service.clone(), address), port.clone());
    }
}

fn is_dealt_from(service: &Service, address: Ipv4Addr) -> bool {
    let IpAddr::V4(base) = service.callers().address() else { return false };
    let index = address.to_bits().checked_sub(base.to_bits());
    index.is_some_and(|index| (1..=capacity(service.callers())).contains(&(index as usize)))
}

/// `None` unless `port` is here, and may call `service`.
fn life_of_caller(snapshot: &Snapshot, service: &Service, port: &Name) -> Option<Incarnation> {
    let network = snapshot.ports().get(port)?.network()?;
    snapshot.incarnation(port).filter(|_| service.serves(network) && service.is_local(snapshot))
}
