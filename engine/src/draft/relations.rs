//! Checks that objects fit together, starting from the ones that changed.

use super::Edited;
use super::index::Index;
use crate::error::{Result, gather_faults};
use crate::sharing::Station;
use crate::spec::{ObjectId, Reference, check};
use crate::{Change, ConfigError, Kind, Map, Name, Object, Snapshot};

/// An edited configuration that may not be valid.
pub(crate) struct Candidate<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) index: &'a Index,
}

impl Candidate<'_> {
    /// Checks all that these edits may have broken.
    pub(super) fn check(&self, edits: &[Edited]) -> Result<()> {
        gather_faults(edits.iter().map(|edit| self.check_edit(edit)))?;
        Kind::ALL.iter().try_for_each(|kind| kind.check_together(self, edits))
    }

    /// Refuses each MAC that is further past its limit than `before`, and blames a port that joined.
    pub(super) fn check_crowds(
        &self,
        before: &Map<Station, usize>,
        edits: &[Edited],
    ) -> Result<()> {
        let (ports, here) = (self.snapshot.ports(), self.snapshot.host());
        let grown = before.diff(&self.snapshot.crowded_macs).filter(|it| it.new > it.old);
        gather_faults(grown.filter_map(|Change { key: station, new, .. }| {
            edits.iter().rev().find_map(|Edited { id: (kind, name), old }| {
                let port =
                    ports.get(name).filter(|it| *kind == Kind::Port && station.has(it, here))?;
                let was_one = matches!(old, Some(Object::Port(old)) if station.has(old, here));
                (!was_one).then_some(Err(station.refuse(name, port, *new?)))
            })
        }))
    }

    fn check_edit(&self, Edited { id: id @ (kind, name), old }: &Edited) -> Result<()> {
        self.check_again(old.iter().filter_map(Object::upholds))?;
        let Some(new) = self.snapshot.config.get(*kind, name) else {
            if self.is_defined(*kind, name) {
                // `br-int` is no longer declared, but the networks still imply it.
                return self.check_again(self.index.referrers(self.snapshot, id));
            }
            return self.check_unused(id);
        };
        new.check(name)
            .and_then(|()| self.check_references(&new))
            .and_then(|()| self.check_uniques(id, &new))
            .and_then(|()| new.check_fit(name, self))
            .map_err(|error| error.in_object(*kind, name))?;
        if old.as_ref().is_some_and(|old| new.may_break_referrers(old)) {
            self.check_again(self.index.referrers(self.snapshot, id))?;
        }
        Ok(())
    }

    /// Checks that objects which were not edited still fit.
    pub(crate) fn check_again(&self, mut ids: impl Iterator<Item = ObjectId>) -> Result<()> {
        ids.try_for_each(|(kind, name)| match self.snapshot.config.get(kind, &name) {
            Some(object) => object.check_fit(&name, self).map_err(|e| e.in_object(kind, &name)),
            None => Ok(()),
        })
    }

    /// Refuses the absence of an object that another refers to.
    pub(crate) fn check_unused(&self, id @ (kind, name): &ObjectId) -> Result<()> {
        let config = &self.snapshot.config;
        let Some((user_kind, user)) = self.index.referrers(self.snapshot, id).next() else {
            return Ok(());
        };
        let (noun, user_noun) = (kind.noun(), user_kind.noun());
        let mut error =
            ConfigError::new(format!("{noun} `{name}` is gone, but {user_noun} `{user}` uses it"))
                .suggest(format!("keep the {noun}, or change the {user_noun} at the same time"));
        if let Some(object) = config.get(user_kind, &user) {
            let is_it = |reference: &Reference| reference.kind == *kind && reference.name == name;
            if let Some(reference) = object.references().into_iter().find(is_it) {
                error = reference.blame(error);
            }
        }
        Err(error.in_object(user_kind, &user))
    }

    /// An undeclared `br-int` counts, so that its misuse gets the better message.
    fn is_defined(&self, kind: Kind, name: &Name) -> bool {
        match kind {
            Kind::Bridge => self.snapshot.bridges.contains_key(name),
            kind => self.snapshot.config.contains(kind, name),
        }
    }

    fn check_references(&self, object: &Object) -> Result<()> {
        match object.references().iter().find(|it| !self.is_defined(it.kind, it.name)) {
            Some(missing) => Err(missing.blame(check::undefined(
                &self.snapshot.config,
                missing.kind,
                missing.name,
            ))),
            None => Ok(()),
        }
    }

    /// The first holder keeps a value. A later one was edited just now, and so is checked too.
    fn check_uniques(&self, id: &ObjectId, object: &Object) -> Result<()> {
        let uniques = object.uniques(&id.1, self.snapshot);
        let clash = uniques.iter().enumerate().find_map(|(position, unique)| {
            let holder = self.index.holders(unique).first().filter(|first| *first != id)?;
            object.clash(unique, position, holder, self.snapshot)
        });
        clash.map_or(Ok(()), Err)
    }
}
