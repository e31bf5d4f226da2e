//! Keeps devices and their links in step with a valid configuration.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use flowsnap_flow::OfPort;

use super::{Draft, Edited, Numbering, Undo};
use crate::device::patch_names;
use crate::error::Result;
use crate::{
    ConfigError, Device, DeviceId, Incarnation, Kind, Link, LinkState, Name, Object, Report,
};

/// What is left of 1,500 bytes inside VXLAN over IPv4. With more, large packets would vanish.
const OVERLAY_MTU: u16 = 1450;

impl Draft {
    /// Takes in what the switch says. It shows only where the switch chooses the numbers.
    pub fn report(&mut self, report: Report) {
        self.snapshot.reports += 1;
        if self.numbering == Numbering::Switch {
            for (router, zone) in report.router_zones {
                self.snapshot.router_zones.set(&router, zone);
            }
            if let Some(callers) = report.callers {
                self.snapshot.callers = callers;
            }
        }
        for (id, neighbour) in report.neighbours {
            self.snapshot.neighbours.set(&id, neighbour);
        }
        for (id, peer) in report.milestones {
            self.snapshot.milestones.set(&id, peer);
        }
        for (id, news) in report.links {
            match news {
                Some(news) => self.reported.insert(id.clone(), news),
                None => self.reported.remove(&id),
            };
            if self.numbering == Numbering::Switch {
                let link = self.reported_link(&id);
                self.snapshot.links.set(&id, link);
            }
        }
    }

    /// With no switch to keep a record of callers, the engine deals their addresses out itself.
    pub(super) fn settle_callers(&mut self, edits: &[Edited]) {
        let edited = |kind| edits.iter().filter(move |it| it.id.0 == kind).map(|it| &it.id.1);
        let is_idle = self.snapshot.services().is_empty() && edited(Kind::Service).next().is_none();
        if self.numbering == Numbering::Engine && !is_idle {
            let mut callers = self.snapshot.callers.clone();
            callers.settle(&self.snapshot, edited(Kind::Port), edited(Kind::Service));
            self.journal
                .push(Undo::Callers(Box::new(mem::replace(&mut self.snapshot.callers, callers))));
        }
    }

    fn reported_link(&self, id: &DeviceId) -> Option<Link> {
        let (seen, link) = self.reported.get(id)?;
        let wanted = self.snapshot.devices.get(id)?;
        // A number belongs to the interface, but a zone to one life of the port.
        let zone = link.zone.filter(|_| seen.incarnation == wanted.incarnation);
        let is_same = seen.bridge == wanted.bridge && seen.binding == wanted.binding;
        is_same.then(|| Link { zone, ..link.clone() })
    }

    /// Brings up to date the devices that these edits concern.
    pub(super) fn settle_devices(&mut self, edits: &[Edited], bridge_moved: bool) -> Result<()> {
        let mut stale = self.stale_devices(edits);
        if bridge_moved {
            for id in self.snapshot.devices.keys() {
                stale.entry(id.clone()).or_default();
            }
        }
        let mut unnumbered = Vec::new();
        for (id, reborn) in stale {
            let old = self.snapshot.devices.get(&id);
            let life = old.filter(|_| !reborn).map(|old| old.incarnation);
            let new = self.wanted_device(&id, life.unwrap_or(Incarnation(self.snapshot.version)));
            if old.map(Arc::as_ref) == new.as_ref() {
                continue;
            }
            let keeps_number = old.zip(new.as_ref()).is_some_and(|(old, new)| {
                old.bridge == new.bridge && old.ofport_request == new.ofport_request
            });
            if self.numbering == Numbering::Engine && !keeps_number {
                self.change_link(&id, None);
                unnumbered.push(id.clone());
            }
            let old = self.snapshot.devices.set(&id, new.map(Arc::new));
            self.journal.push(Undo::Device(id.clone(), old));
            if self.numbering == Numbering::Switch {
                self.change_link(&id, self.reported_link(&id));
            }
        }
        self.number(unnumbered)
    }

    /// The devices that may differ now, each with whether it begins a new life.
    fn stale_devices(&self, edits: &[Edited]) -> BTreeMap<DeviceId, bool> {
        let mut stale = BTreeMap::new();
        for Edited { id: (kind, name), old } in edits {
            if *kind == Kind::Port {
                let same_life = match (old, self.snapshot.ports().get(name)) {
                    (Some(Object::Port(old)), Some(new)) => {
                        (&old.network, old.mac) == (&new.network, new.mac)
                    }
                    _ => false,
                };
                *stale.entry(DeviceId::Port(name.clone())).or_default() |= !same_life;
            }
            if matches!(kind, Kind::Host | Kind::Network) {
                stale.insert(DeviceId::Tunnel, false);
            }
            if let Some(Object::Network(old)) = old
                && let Some(new) = self.snapshot.networks().get(name)
                && old.vni.is_some() != new.vni.is_some()
            {
                for port in self.snapshot.ports_on(name).iter() {
                    stale.entry(DeviceId::Port(port.clone())).or_default();
                }
            }
            for object in [old, &self.snapshot.config.get(*kind, name)] {
                if let Some(Object::Network(network)) = object
                    && let Some(provider) = network.provider()
                {
                    stale.insert(DeviceId::PatchTo(provider.bridge.clone()), false);
                    stale.insert(DeviceId::PatchAt(provider.bridge.clone()), false);
                }
            }
        }
        stale
    }

    fn wanted_device(&self, id: &DeviceId, life: Incarnation) -> Option<Device> {
        let snapshot = &self.snapshot;
        let networks_bridge = || snapshot.networks_bridge.clone();
        let patch_pair = |far| self.index.providers.contains_key(far).then(|| patch_names(far));
        Some(match id {
            DeviceId::Port(name) => {
                let port = snapshot.ports().get(name).filter(|port| snapshot.is_local(port))?;
                let bridge = port.bridge.clone().or_else(networks_bridge)?;
                let device = Device::of_port(name, port, bridge, life);
                let network = port.network().and_then(|network| snapshot.networks().get(network));
                let is_tunnelled = network.is_some_and(|network| network.vni.is_some());
                let usual = (is_tunnelled && port.is_internal()).then_some(OVERLAY_MTU);
                Device { mtu: device.mtu.or(usual), ..device }
            }
            DeviceId::Tunnel if self.index.overlays == 0 => return None,
            DeviceId::Tunnel => {
                Device::tunnel(networks_bridge()?, snapshot.vtep(), snapshot.vxlan_port(), life)
            }
            DeviceId::PatchTo(far) => {
                let [to, at] = patch_pair(far)?;
                Device::patch(networks_bridge()?, &to, &at, life)
            }
            DeviceId::PatchAt(far) => {
                let [to, at] = patch_pair(far)?;
                Device::patch(far.clone(), &at, &to, life)
            }
        })
    }

    /// Gives each device the number that it asks for, and then the others the lowest free ones.
    /// A device that only happened to have a requested number moves aside.
    fn number(&mut self, unnumbered: Vec<DeviceId>) -> Result<()> {
        let attached = |number| Some(Link::new(LinkState::Attached(number), None));
        let mut others = Vec::new();
        for id in unnumbered {
            let Some(device) = self.snapshot.devices.get(&id).cloned() else { continue };
            let Some(number) = device.ofport_request.map(OfPort::new) else {
                others.push((id, device.bridge.clone()));
                continue;
            };
            if let Some(displaced) = self.numbers.holder(&device.bridge, number).cloned() {
                self.change_link(&displaced, None);
                others.push((displaced, device.bridge.clone()));
            }
            self.change_link(&id, attached(number));
        }
        for (id, bridge) in others {
            let number =
                self.numbers.lowest_free(&bridge).ok_or_else(|| no_number(&id, &bridge))?;
            self.change_link(&id, attached(number));
        }
        Ok(())
    }

    fn change_link(&mut self, id: &DeviceId, link: Option<Link>) {
        if self.snapshot.links.get(id) != link.as_ref() {
            let old = self.set_link(id, link);
            self.journal.push(Undo::Link(id.clone(), old));
        }
    }

    /// The engine's numbers are booked on the device's present bridge, so a number is given up
    /// before its device moves and taken after.
    pub(super) fn set_link(&mut self, id: &DeviceId, link: Option<Link>) -> Option<Link> {
        let new_number = link.as_ref().and_then(Link::number);
        let old = self.snapshot.links.set(id, link);
        if self.numbering == Numbering::Engine
            && let Some(device) = self.snapshot.devices.get(id)
        {
            if let Some(number) = old.as_ref().and_then(Link::number) {
                self.numbers.release(&device.bridge, number);
            }
            if let Some(number) = new_number {
                self.numbers.take(&device.bridge, number, id);
            }
        }
        old
    }
}

fn no_number(id: &DeviceId, bridge: &Name) -> ConfigError {
    let cause = format!("bridge `{bridge}` cannot have more than {} ports", OfPort::MAX.get());
    let error = match id {
        DeviceId::Port(port) => ConfigError::at(Kind::Port, port, cause),
        _ => ConfigError::at(Kind::Bridge, bridge, cause),
    };
    error.suggest("put some of its ports on other hosts")
}
