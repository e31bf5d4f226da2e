//! Compares the wanted bridges and devices with the database.
//!
//! Devices are many, so only those are looked at that the configuration or the database has
//! touched. Each stays on the list until a look finds nothing to do, so a failed or undone write is
//! noticed like any other difference. Bridges are few, and all are looked at each time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use flowsnap_engine::{Binding, BridgeMode, Device, DeviceId, Name, OwnPort, PortCause, Snapshot};

use super::changes::Changes;
use super::marks::{Role, Wanted};
use super::placement::{Placement, Standing, has_rate_limits, is_made, is_storable};
use super::problems::{Problems, Subject};
use super::reporter::Finding;
use super::{Context, mirrors};
use crate::Error;
use crate::ovsdb::{Column, Plug, Record, Replica, Table, Touched, Uuid, iface_id};

const UNSTORABLE: &str = "a setting holds the character NUL";

#[derive(Debug, Default)]
pub(super) struct Wiring {
    adopt: BTreeSet<Name>,
    snapshot: Snapshot,
    by_interface: HashMap<Name, DeviceId>,
    by_iface_id: HashMap<String, DeviceId>,
    by_bridge: HashMap<Name, BTreeSet<DeviceId>>,
    standings: BTreeMap<Name, Standing>,
    /// Interfaces that the switch will renumber at its next reconfiguration.
    squatters: BTreeSet<String>,
    evicting: bool,
    /// Names and ids to look up, whether or not a device still wants them.
    touched: Touched,
    unchecked: BTreeSet<DeviceId>,
    unreported: BTreeSet<DeviceId>,
    /// What the database would not store. It is left out until its configuration changes.
    refused: BTreeMap<Subject, Error>,
    /// Whether the configuration asks for the next change to bridges' settings, and for the next of
    /// any other kind. If not, that change is a repair.
    amend_urgently: bool,
    rewire_urgently: bool,
}

impl Wiring {
    pub(super) fn new(adopt: BTreeSet<Name>) -> Self {
        Self { adopt, rewire_urgently: true, ..Self::default() }
    }

    pub(super) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Has every device looked at again, for a new connection.
    pub(super) fn forget_database(&mut self) {
        self.unchecked.extend(self.snapshot.devices().keys().cloned());
        self.refused.clear();
        self.squatters.clear();
    }

    /// Takes in a new configuration. Returns whether it changes interfaces that we make.
    pub(super) fn follow(&mut self, snapshot: &Snapshot, problems: &mut Problems) -> bool {
        let before = mem::replace(&mut self.snapshot, snapshot.clone());
        let changed = |wiring: &mut Self, subject| {
            wiring.refused.remove(&subject);
            wiring.rewire_urgently = true;
        };
        for change in before.bridges().diff(snapshot.bridges()) {
            changed(self, Subject::Bridge(change.key.clone()));
            self.amend_urgently = true;
        }
        self.rewire_urgently |= before.mirrors().diff(snapshot.mirrors()).next().is_some();
        let changes = Vec::from_iter(before.devices().diff(snapshot.devices()));
        // A name may pass from one device to another, so all leave before any arrives.
        for change in &changes {
            change.old.inspect(|device| self.unindex(change.key, device));
        }
        for change in &changes {
            change.new.inspect(|device| self.index(change.key, device));
            self.unchecked.insert(change.key.clone());
            let subject = Subject::Device(change.key.clone());
            // The engine notes which versions edit a port, but not which add one.
            if change.old.map(|it| it.incarnation) != change.new.map(|it| it.incarnation) {
                problems.renew(&subject);
            }
            changed(self, subject);
        }
        let mut devices =
            changes.iter().flat_map(|change| change.old.into_iter().chain(change.new));
        devices.any(|device| device.interface().is_some())
    }

    fn index(&mut self, id: &DeviceId, device: &Device) {
        match &device.binding {
            Binding::Interface(name) => {
                self.touched.interfaces.insert(name.to_string());
                self.by_interface.insert(name.clone(), id.clone())
            }
            Binding::IfaceId(iface_id) => self.by_iface_id.insert(iface_id.clone(), id.clone()),
        };
        self.by_bridge.entry(device.bridge.clone()).or_default().insert(id.clone());
    }

    fn unindex(&mut self, id: &DeviceId, device: &Device) {
        match &device.binding {
            Binding::Interface(name) => {
                self.touched.interfaces.insert(name.to_string());
                self.by_interface.remove(name)
            }
            Binding::IfaceId(iface_id) => {
                self.touched.iface_ids.insert(iface_id.clone());
                self.by_iface_id.remove(iface_id)
            }
        };
        let devices = self.by_bridge.get_mut(&device.bridge);
        if devices.is_some_and(|devices| devices.remove(id) && devices.is_empty()) {
            self.by_bridge.remove(&device.bridge);
        }
    }

    /// Takes in what has changed in the database, and works out which devices that concerns.
    pub(super) fn observe(&mut self, replica: &Replica, touched: Touched, problems: &mut Problems) {
        self.review_bridges(replica, problems);
        self.touched.interfaces.extend(touched.interfaces);
        self.touched.iface_ids.extend(touched.iface_ids);

        let squatters = replica.squatters().into_iter().map(|plug| plug.interface.name().into());
        let before = mem::replace(&mut self.squatters, squatters.collect());
        self.touched.interfaces.extend(before.symmetric_difference(&self.squatters).cloned());
        if !self.squatters.is_subset(&before) {
            (self.evicting, self.rewire_urgently) = (true, true);
        }

        for name in &self.touched.interfaces {
            self.unchecked.extend(self.by_interface.get(name.as_str()).cloned());
            let id = replica.plug(name).and_then(|plug| iface_id(plug.interface.row));
            self.touched.iface_ids.extend(id.map(String::from));
        }
        for id in mem::take(&mut self.touched.iface_ids) {
            self.unchecked.extend(self.by_iface_id.get(&id).cloned());
            let names = replica.plugs_with_iface_id(&id).map(|plug| plug.interface.name().into());
            self.touched.interfaces.extend(names);
        }
        self.unreported.extend(self.unchecked.iter().cloned());
    }

    fn review_bridges(&mut self, replica: &Replica, problems: &mut Problems) {
        let mut before = mem::take(&mut self.standings);
        for (name, bridge) in self.snapshot.bridges().iter() {
            let (subject, before) = (Subject::Bridge(name.clone()), before.remove(name));
            let standing = match self.refused.get(&subject) {
                Some(error) => Standing::Blocked(error.clone()),
                None if !Wanted::bridge(bridge, Role::Made).is_storable() => {
                    Standing::Blocked(refusal(&subject, UNSTORABLE))
                }
                None => Standing::of(
                    (name, bridge),
                    replica,
                    self.adopt.contains(name),
                    before.as_ref(),
                ),
            };
            if before.as_ref() != Some(&standing) {
                self.unchecked.extend(self.by_bridge.get(name).into_iter().flatten().cloned());
                let error =
                    if let Standing::Blocked(error) = &standing { Some(error) } else { None };
                problems.set(subject, error.cloned());
            }
            self.standings.insert(name.clone(), standing);
        }
        for name in before.into_keys() {
            problems.set(Subject::Bridge(name), None);
        }
    }

    pub(super) fn place<'a>(
        &self,
        id: &DeviceId,
        device: &'a Device,
        replica: &'a Replica,
    ) -> Placement<'a> {
        let (standing, subject) = (self.standings.get(&device.bridge), Subject::Device(id.clone()));
        if let Some(Standing::Blocked(error)) = standing {
            return Placement::Waiting(PortCause::Refused, error.to_string());
        }
        if let Some(error) = self.refused.get(&subject) {
            return Placement::Blocked(error.clone());
        }
        if !is_storable(device) {
            return Placement::Blocked(refusal(&subject, UNSTORABLE));
        }
        let adopted = matches!(standing, Some(Standing::Ours { role: Role::Adopted, .. }));
        let may_borrow = adopted || self.adopt.contains(&device.bridge);
        Placement::of(device, replica, may_borrow, |name| self.by_interface.contains_key(name))
    }

    /// Whether the configuration names this interface, or its iface-id.
    pub(super) fn names(&self, plug: Plug<'_>) -> bool {
        self.by_interface.contains_key(plug.interface.name())
            || iface_id(&plug.interface).is_some_and(|id| self.by_iface_id.contains_key(id))
    }

    /// Whether a wanted device has this interface, or will deal with it.
    fn accounts_for(&self, plug: Plug<'_>, replica: &Replica) -> bool {
        let bound = || {
            let id = self.by_iface_id.get(iface_id(&plug.interface)?)?;
            match self.place(id, self.snapshot.devices().get(id)?, replica) {
                Placement::Found(found, _) => Some(found.interface.uuid),
                _ => None,
            }
        };
        self.by_interface.contains_key(plug.interface.name())
            || bound() == Some(plug.interface.uuid)
    }

    /// Adds the changes to the settings of existing bridges. These can drop a bridge's flows and
    /// its connections, so they get a transaction of their own.
    pub(super) fn amend_bridges(
        &self,
        replica: &Replica,
        context: &Context,
        changes: &mut Changes,
    ) {
        for (name, bridge) in self.snapshot.bridges().iter() {
            if let Some(&Standing::Ours { role, .. }) = self.standings.get(name)
                && let Some(record) = replica.named(Table::Bridge, name)
            {
                let subject = Subject::Bridge(name.clone());
                let wanted = Wanted::bridge(bridge, role).for_host(self.snapshot.host());
                changes.on_behalf_of(subject, |changes| {
                    changes.amend_bridge(record, &wanted, context.protocols());
                    if let Some(own) = own_port(name, replica) {
                        changes.amend_own_port(own, bridge.own_port());
                    }
                });
            }
        }
    }

    /// Adds every other change: ports of all kinds, mirrors, and bridges that come or go.
    pub(super) fn rewire(&mut self, replica: &Replica, changes: &mut Changes) {
        let mut unchecked = mem::take(&mut self.unchecked);
        unchecked.retain(|id| self.wire_device(id, replica, changes));
        self.unchecked = unchecked;
        mirrors::wire(self, replica, changes);
        for (name, bridge) in self.snapshot.bridges().iter() {
            if self.standings.get(name) == Some(&Standing::Missing) {
                let subject = Subject::Bridge(name.clone());
                let host = self.snapshot.host();
                changes.on_behalf_of(subject, |changes| changes.add_bridge(name, bridge, host));
            }
        }
        let mut names = mem::take(&mut self.touched.interfaces);
        names.retain(|name| self.clear_away(name, replica, changes));
        self.touched.interfaces = names;
        for bridge in self.unwanted_bridges(replica) {
            if !Role::Made.is_on(&bridge) || self.standings.contains_key(bridge.name()) {
                changes.release_bridge(bridge);
                if let Some(own) = own_port(bridge.name(), replica) {
                    changes.amend_own_port(own, &OwnPort::new());
                }
            } else if has_only_our_ports(bridge, replica) {
                changes.remove_bridge(bridge);
            }
        }
        if self.evicting {
            self.squatters
                .iter()
                .filter_map(|name| replica.plug(name))
                .for_each(|it| changes.evict(it));
        }
        replica.displaced().for_each(|plug| changes.expect_move(plug));
    }

    /// Returns whether the device needed anything.
    fn wire_device(&self, id: &DeviceId, replica: &Replica, changes: &mut Changes) -> bool {
        let Some(device) = self.snapshot.devices().get(id) else { return false };
        let before = changes.ports_needed();
        changes.on_behalf_of(Subject::Device(id.clone()), |changes| {
            match self.place(id, device, replica) {
                Placement::Waiting(..) | Placement::Blocked(_) => {}
                Placement::Missing { name, misplaced } => {
                    match misplaced {
                        // Its rows must last until those that inherit from them can be made.
                        Some(plug) if changes.is_partial() && has_rate_limits(plug) => {
                            changes.close_port(plug);
                        }
                        Some(plug) => changes.remove_port(plug),
                        None => {}
                    }
                    changes.add_port(name, device, misplaced);
                }
                Placement::Orphaned(plug) => changes.close_port(plug),
                Placement::Closed(plug) => changes.reopen_port(plug, device),
                Placement::Found(plug, role) => changes.amend_port(plug, device, role),
            }
        });
        changes.ports_needed() > before
    }

    /// Removes or gives back the interface `name` if it is ours and unwanted. Returns whether it is.
    fn clear_away(&self, name: &str, replica: &Replica, changes: &mut Changes) -> bool {
        let is_local = |plug: &Plug<'_>| plug.bridge.name() == name;
        let plug =
            replica.plug(name).filter(|plug| plug.interface.name() == name && !is_local(plug));
        let Some(plug) = plug.filter(|&plug| !self.accounts_for(plug, replica)) else {
            return false;
        };
        if is_made(plug) {
            changes.remove_port(plug);
        } else if Role::Borrowed.is_on(&plug.port) || Role::Borrowed.is_on(&plug.interface) {
            changes.release_port(plug);
        } else {
            return false;
        }
        true
    }

    /// The bridges with our mark that the configuration lacks, or calls external.
    fn unwanted_bridges<'a>(&self, replica: &'a Replica) -> impl Iterator<Item = Record<'a>> {
        replica.all(Table::Bridge).filter(|bridge| {
            matches!(Role::of(bridge), Ok(Some(_)))
                && matches!(self.standings.get(bridge.name()), None | Some(Standing::External))
        })
    }

    /// The existing bridges whose flows are ours. One that is no longer wanted, but stays for
    /// others' sake, is to have no flows.
    pub(super) fn managed_bridges(&self, replica: &Replica) -> BTreeSet<Name> {
        let wanted = self.standings.iter().filter(|(_, it)| matches!(it, Standing::Ours { .. }));
        let staying = self.unwanted_bridges(replica).filter(|&bridge| {
            let is_deleted = Role::Made.is_on(&bridge) && has_only_our_ports(bridge, replica);
            !self.standings.contains_key(bridge.name()) && !is_deleted
        });
        wanted.map(|(name, _)| name.clone()).chain(staying.map(|it| it.name().into())).collect()
    }

    pub(super) fn is_urgent(&self, only_amends: bool) -> bool {
        if only_amends { self.amend_urgently } else { self.rewire_urgently }
    }

    /// Notes that the database has the bridges' settings, or else all that was asked for.
    pub(super) fn written(&mut self, only_amends: bool) {
        self.amend_urgently = false;
        self.rewire_urgently &= only_amends;
        self.evicting &= only_amends;
    }

    /// Has what is still to be written wait its turn, as repairs do.
    pub(super) fn postpone(&mut self) {
        (self.amend_urgently, self.rewire_urgently) = (false, false);
    }

    pub(super) fn refuse(&mut self, subject: &Subject, reason: &str) {
        self.refused.insert(subject.clone(), refusal(subject, reason));
    }

    /// The devices that may have changed on the switch since the last call.
    pub(super) fn take_unreported(&mut self) -> BTreeSet<DeviceId> {
        mem::take(&mut self.unreported)
    }

    pub(super) fn find(&self, id: &DeviceId, replica: &Replica) -> Finding {
        let device = self.snapshot.devices().get(id)?;
        let placement = self.place(id, device, replica);
        let mut link = placement.link(device, |name| self.squatters.contains(name));
        link.zone = None;
        let is_named = |name: &str| self.by_interface.contains_key(name);
        if let Some((cause, reason)) =
            link.number().and(placement.hindrance(device, replica, is_named))
        {
            (link.cause, link.hindrance) = (Some(cause), Some(reason.into()));
        }
        let obstacle = if let Placement::Blocked(error) = placement { Some(error) } else { None };
        Some((device.clone(), link, obstacle))
    }

    /// Whether `name` is to be a learning bridge, and is still secure.
    pub(super) fn is_yet_to_open(&self, name: &Name, replica: &Replica) -> bool {
        self.snapshot.bridges().get(name).is_some_and(|it| it.mode() == BridgeMode::Learning)
            && matches!(self.standings.get(name), Some(Standing::Ours { .. }))
            && (replica.named(Table::Bridge, name))
                .is_some_and(|it| it.text(Column::FailMode) == "secure")
    }

    /// The networks' bridge, if it exists and is ours.
    pub(super) fn networks_bridge(&self) -> Option<(&Name, Uuid)> {
        let name = self.snapshot.networks_bridge()?;
        let &Standing::Ours { uuid, .. } = self.standings.get(name)? else { return None };
        Some((name, uuid))
    }

    /// The first bridge or name that is in the configuration's way.
    pub(super) fn obstacle(&self, replica: &Replica) -> Option<Error> {
        let bridge = self.standings.values().find_map(|standing| match standing {
            Standing::Blocked(error) => Some(error.clone()),
            _ => None,
        });
        let device = |(id, device): (_, &Arc<Device>)| match self.place(id, device, replica) {
            Placement::Blocked(error) => Some(error),
            _ => None,
        };
        bridge.or_else(|| self.snapshot.devices().iter().find_map(device))
    }
}

pub(super) fn refusal(subject: &Subject, reason: &str) -> Error {
    Error::Refused { what: subject.to_string(), reason: reason.into() }
}

fn own_port<'a>(bridge: &str, replica: &'a Replica) -> Option<Plug<'a>> {
    replica.plug(bridge).filter(|plug| plug.bridge.name() == bridge && plug.port.name() == bridge)
}

/// Deleting a bridge deletes its ports, so one with others' ports has to stay.
fn has_only_our_ports(bridge: Record<'_>, replica: &Replica) -> bool {
    let is_ours = |port: Record<'_>| replica.plug(port.name()).is_some_and(is_made);
    replica.children(bridge, Column::Ports).all(is_ours)
}
