//! The writer's working copy: it applies transactions and hands out snapshots.
//!
//! A transaction edits the draft in place, logging how to undo each step. Then the objects that it
//! touched are validated, their devices are brought up to date, and admission has its say. Any
//! refusal plays the log backwards.
//!
//! Editing in place is what makes a burst cheap: a persistent map copies a node only the first
//! time that it is edited after a snapshot was taken, so a batch copies each path once, where
//! keeping a clone to fall back on would copy it for every transaction.
//!
//! One thread owns a draft. Between transactions it is always valid.

mod afterwards;
mod devices;
mod index;
mod meter;
mod numbers;
mod relations;
mod restating;
mod router_zones;

use std::sync::Arc;

use foldhash::HashMap;
use index::Index;
pub use meter::{Meter, overload};
use numbers::Numbers;
pub(crate) use relations::Candidate;
pub(crate) use restating::Restated;
pub use restating::is_restated;

use crate::FlowSet;
use crate::error::Result;
use crate::kinds::flow_set::needs;
use crate::sharing::Station;
use crate::spec::{ObjectId, loose_ends};
use crate::transaction::{Edit, Recipe};
use crate::{
    AddressSet, Callers, Config, ConfigError, ConfigErrorKind, Device, DeviceId, Kind, Link, Map,
    Name, Object, ObjectChange, Prefix, Set, Snapshot, Transaction, Version, Versions, with_owned,
};

/// Who chooses port numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Numbering {
    /// The engine, in the snapshot that adds the device: by name at the start, and the lowest free
    /// number afterwards.
    #[default]
    Engine,
    /// A switch, whose reports bring them.
    Switch,
}

/// A last check of a valid candidate. It also gets the networks whose load may have changed.
pub(crate) type Admission<'a> = dyn FnMut(&Snapshot, &[Name]) -> Result<()> + 'a;

/// A configuration that can be changed, with no thread of its own.
#[derive(Debug)]
pub struct Draft {
    snapshot: Snapshot,
    index: Index,
    numbering: Numbering,
    numbers: Numbers,
    reported: HashMap<DeviceId, (Arc<Device>, Link)>,
    meter: Option<Box<dyn Meter>>,
    /// Set while the meter counts, and refuses nothing.
    spares_no_cost: bool,
    /// How to return to the last state that was kept.
    journal: Vec<Undo>,
}

/// An object that was set or removed, and what it had been.
#[derive(Debug)]
pub(crate) struct Edited {
    pub(crate) id: ObjectId,
    pub(crate) old: Option<Object>,
}

/// How far a transaction found the configuration past the [later limits](crate::later_limits).
struct Before {
    /// The edits were stored already, and may be past them.
    is_stored: bool,
    crowded_macs: Map<Station, usize>,
    flow_sets: Map<Name, Arc<FlowSet>>,
}

impl Before {
    /// Refuses edits that take it further.
    fn bind(self, candidate: &Candidate, edits: &[Edited]) -> Result<()> {
        if !self.is_stored {
            candidate.check_crowds(&self.crowded_macs, edits)?;
            afterwards::check_bfd(candidate.snapshot, edits)?;
        }
        if needs::stay_met(candidate, edits) {
            return Ok(());
        }
        match self.is_stored {
            true => needs::check_kept(candidate.snapshot.flow_sets(), &self.flow_sets),
            false => needs::check_met(candidate.snapshot.flow_sets(), || self.flow_sets),
        }
    }
}

#[derive(Debug)]
enum Undo {
    Objects(Vec<Edited>),
    Device(DeviceId, Option<Arc<Device>>),
    Link(DeviceId, Option<Link>),
    RouterZone(Name, Option<u16>),
    Callers(Box<Callers>),
    Version(Version),
    Measured(Vec<ObjectChange>),
    Restated(Restated, Option<Versions>),
}

impl Draft {
    /// Validates `config` for `host`, and starts from it at `version`. It counts as stored, so it
    /// may be past a limit that binds only changes.
    pub fn new(
        config: &Config,
        host: Option<&str>,
        numbering: Numbering,
        version: Version,
    ) -> Result<Self> {
        Self::admitted(config, host, numbering, version, &mut |_, _| Ok(()))
    }

    pub(crate) fn admitted(
        config: &Config,
        host: Option<&str>,
        numbering: Numbering,
        version: Version,
        admit: &mut Admission,
    ) -> Result<Self> {
        let mut draft = Self {
            snapshot: Snapshot { host: host.map(Name::from), version, ..Snapshot::default() },
            index: Index::default(),
            numbering,
            numbers: Numbers::default(),
            reported: HashMap::default(),
            meter: None,
            spares_no_cost: false,
            journal: Vec::new(),
        };
        let mut edits = Vec::new();
        draft.replace(config, &mut edits);
        let bound = draft.bind_port_names(&mut edits);
        let concluded = bound.and_then(|()| draft.conclude(edits, None, None, admit));
        concluded.map_err(|error| config.locate(error))?;
        draft.keep();
        Ok(draft)
    }

    /// The present state, in O(1).
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.clone()
    }

    pub(crate) fn as_candidate(&self) -> Candidate<'_> {
        Candidate { snapshot: &self.snapshot, index: &self.index }
    }

    /// Applies a transaction, or refuses it and changes nothing.
    pub fn apply(&mut self, transaction: &Transaction) -> Result<Version> {
        self.apply_if(transaction, |_, _| Ok(()))
    }

    /// Like [`apply`](Self::apply), with a last check as an engine's admission is.
    pub fn apply_if(
        &mut self,
        transaction: &Transaction,
        mut admit: impl FnMut(&Snapshot, &[Name]) -> Result<()>,
    ) -> Result<Version> {
        let outcome = self.stage(transaction, &mut admit);
        self.keep();
        outcome
    }

    /// Applies a transaction in a way that [`Self::discard`] can still undo.
    pub(crate) fn stage(
        &mut self,
        transaction: &Transaction,
        admit: &mut Admission,
    ) -> Result<Version> {
        let version = self.snapshot.version;
        let (mark, networks_bridge) = (self.journal.len(), self.snapshot.networks_bridge.clone());
        let before = Some(Before {
            is_stored: transaction.is_stored,
            crowded_macs: self.snapshot.crowded_macs.clone(),
            flow_sets: self.snapshot.flow_sets().clone(),
        });
        self.journal.push(Undo::Version(version));
        let mut edits = Vec::new();
        let edited = self.edit_all(transaction, &mut edits);
        let outcome = match edited.and_then(|()| self.bind_port_names(&mut edits)) {
            Ok(()) => {
                self.snapshot.version = version.next();
                self.conclude(edits, networks_bridge, before, admit)
            }
            Err(error) => {
                self.journal.push(Undo::Objects(edits));
                Err(error)
            }
        };
        outcome.map(|()| self.snapshot.version).map_err(|error| {
            self.undo_to(mark);
            match transaction.edits.first() {
                Some(Edit::Replace(config) | Edit::ReplaceOwned(_, config)) => config.locate(error),
                _ => error,
            }
        })
    }

    /// Makes what was staged final.
    pub(crate) fn keep(&mut self) {
        self.journal = Vec::new();
    }

    /// Undoes all that was staged.
    pub(crate) fn discard(&mut self) {
        self.undo_to(0);
    }

    fn undo_to(&mut self, mark: usize) {
        for undo in self.journal.split_off(mark).into_iter().rev() {
            match undo {
                Undo::Objects(edits) => {
                    for Edited { id, old } in edits.into_iter().rev() {
                        self.index.set(&mut self.snapshot, &id, old);
                    }
                }
                Undo::Device(id, old) => _ = self.snapshot.devices.set(&id, old),
                Undo::Link(id, old) => _ = self.set_link(&id, old),
                Undo::RouterZone(name, old) => _ = self.snapshot.router_zones.set(&name, old),
                Undo::Measured(changes) => self.unmeasure(changes),
                Undo::Callers(old) => self.snapshot.callers = *old,
                Undo::Version(version) => self.snapshot.version = version,
                Undo::Restated(what, old) => _ = self.snapshot.restated.set(&what, old),
            }
        }
    }

    /// `before` is `None` for the starting configuration.
    fn conclude(
        &mut self,
        edits: Vec<Edited>,
        networks_bridge_before: Option<Name>,
        before: Option<Before>,
        admit: &mut Admission,
    ) -> Result<()> {
        let bridge_moved = networks_bridge_before != self.snapshot.networks_bridge;
        let candidate = Candidate { snapshot: &self.snapshot, index: &self.index };
        let outcome = candidate
            .check(&edits)
            .and_then(|()| before.map_or(Ok(()), |before| before.bind(&candidate, &edits)))
            .and_then(|()| self.settle_devices(&edits, bridge_moved))
            .and_then(|()| self.settle_router_zones(&edits))
            .map(|()| self.settle_callers(&edits))
            .and_then(|()| admit(&self.snapshot, &self.networks_concerned(&edits)))
            .and_then(|()| self.measure(&edits));
        self.journal.push(Undo::Objects(edits));
        outcome
    }

    fn networks_concerned(&self, edits: &[Edited]) -> Vec<Name> {
        let mut networks = Vec::new();
        for Edited { id: (kind, name), old } in edits {
            if let Some(Object::Port(old)) = old {
                networks.extend(old.network.clone());
            }
            match kind {
                Kind::Network => networks.push(name.clone()),
                Kind::FlowSet if self.snapshot.hooks.contains_key(name) => {
                    networks.extend(self.snapshot.loads.keys().cloned());
                }
                Kind::Port => {
                    networks
                        .extend(self.snapshot.ports().get(name).and_then(|p| p.network.clone()));
                }
                _ => {}
            }
        }
        networks.sort_unstable();
        networks.dedup();
        networks.retain(|network| self.snapshot.networks().contains_key(network));
        networks
    }

    fn edit_all(&mut self, transaction: &Transaction, edits: &mut Vec<Edited>) -> Result<()> {
        let version = self.snapshot.version;
        if let Some(expected) = transaction.expected.filter(|expected| *expected != version) {
            let cause = format!("the configuration is at version {version}, not {expected}");
            return Err(ConfigError::new(cause)
                .of_kind(ConfigErrorKind::VersionMismatch)
                .suggest("read it again, and redo the change"));
        }
        transaction.edits.iter().try_for_each(|edit| self.edit(edit, edits))?;
        if transaction.is_restating {
            self.note_restated(None);
        }
        if transaction.has_loose_ends {
            return Ok(());
        }
        transaction.edits.iter().try_for_each(|edit| match edit {
            Edit::Put(name, object) => self.check_arrival(name, object, edits),
            _ => Ok(()),
        })
    }

    fn edit(&mut self, edit: &Edit, edits: &mut Vec<Edited>) -> Result<()> {
        match edit {
            Edit::Put(name, object) => {
                self.restate(object.kind(), name);
                self.set(object.kind(), name, Some(object.clone()), edits);
            }
            Edit::Delete(kind, name) if !self.snapshot.config.contains(*kind, name) => {
                return Err(not_found(*kind, name));
            }
            Edit::Delete(kind, name) | Edit::DeleteIfExists(kind, name) => {
                self.set(*kind, name, None, edits);
            }
            Edit::AddAddresses(name, addresses) => self.edit_addresses(name, edits, |set| {
                addresses.iter().for_each(|address| _ = set.insert(*address));
            })?,
            Edit::RemoveAddresses(name, addresses) => self.edit_addresses(name, edits, |set| {
                addresses.iter().for_each(|address| _ = set.remove(address));
            })?,
            Edit::PutFlows(name, flows) => {
                self.edit_flows(name, edits, |set| flows.iter().for_each(|it| set.put_flow(it)))?;
            }
            Edit::RemoveFlows(name, keys) => {
                self.edit_flows(name, edits, |set| keys.iter().for_each(|it| set.remove_flow(it)))?;
            }
            Edit::Replace(config) => {
                loose_ends::check(config, &self.snapshot.config)?;
                let before = edits.len();
                self.replace(config, edits);
                match &edits[before..] {
                    [] => self.note_restated(None),
                    edited => edited.iter().for_each(|edit| self.restate_edited(edit)),
                }
            }
            Edit::ReplaceOwned(owner, part) => {
                let whole = with_owned(&self.snapshot.config, part, owner)?;
                part.ids().for_each(|(kind, name)| self.restate(kind, name));
                self.replace(&whole, edits);
            }
            Edit::Compute(Recipe(make)) => self.edit_all(&make(&self.snapshot)?, edits)?,
        }
        Ok(())
    }

    fn edit_addresses(
        &mut self,
        name: &Name,
        edits: &mut Vec<Edited>,
        change: impl FnOnce(&mut Set<Prefix>),
    ) -> Result<()> {
        let kind = Kind::AddressSet;
        let old = self.snapshot.address_sets().get(name);
        let mut set = AddressSet::clone(old.ok_or_else(|| not_found(kind, name))?);
        change(&mut set.addresses);
        self.record((kind, name.clone()), Some(set.into()), edits);
        Ok(())
    }

    fn edit_flows(
        &mut self,
        name: &Name,
        edits: &mut Vec<Edited>,
        change: impl FnOnce(&mut FlowSet),
    ) -> Result<()> {
        let old = self.snapshot.flow_sets().get(name);
        let mut set = FlowSet::clone(old.ok_or_else(|| not_found(Kind::FlowSet, name))?);
        set.check_editable().map_err(|error| error.in_object(Kind::FlowSet, name))?;
        change(&mut set);
        self.restate(Kind::FlowSet, name);
        self.record((Kind::FlowSet, name.clone()), Some(set.into()), edits);
        Ok(())
    }

    fn replace(&mut self, config: &Config, edits: &mut Vec<Edited>) {
        let changes: Vec<_> = self.snapshot.config.diff(config).collect();
        for change in changes {
            self.set(change.kind, &change.name, change.new, edits);
        }
    }

    /// Sets or removes an object, so that it shares all it can with the one before.
    fn set(&mut self, kind: Kind, name: &Name, new: Option<Object>, edits: &mut Vec<Edited>) {
        let new = match (self.snapshot.config.get(kind, name), new) {
            (old, new) if old == new => return,
            (Some(Object::AddressSet(old)), Some(Object::AddressSet(new))) => {
                let addresses = old.addresses.edited_into(&new.addresses);
                Some(AddressSet { addresses, labels: new.labels.clone() }.into())
            }
            (Some(Object::FlowSet(old)), Some(Object::FlowSet(new))) => {
                Some(new.sharing_with(&old).into())
            }
            (_, new) => new,
        };
        self.record((kind, name.clone()), new, edits);
    }

    fn record(&mut self, id: ObjectId, new: Option<Object>, edits: &mut Vec<Edited>) {
        if new.is_none() {
            self.forget_restated(id.0, &id.1);
        }
        let old = self.index.set(&mut self.snapshot, &id, new);
        edits.push(Edited { id, old });
    }
}

fn not_found(kind: Kind, name: &Name) -> ConfigError {
    let cause = format!("there is no such {}", kind.noun());
    ConfigError::at(kind, name, cause).of_kind(ConfigErrorKind::NotFound)
}

impl Snapshot {
    /// Validates `config` for `host`, and numbers its ports by name.
    pub fn new(config: &Config, host: Option<&str>) -> Result<Self> {
        Ok(Draft::new(config, host, Numbering::Engine, Version::FIRST)?.snapshot)
    }
}
