//! What follows a transaction's edits, and depends on what their objects were before.

use std::collections::{BTreeSet, HashSet};

use super::{Draft, Edited};
use crate::error::Result;
use crate::kinds::flow_set::names;
use crate::kinds::port::bfd;
use crate::spec::loose_ends;
use crate::{Kind, Name, Object, Snapshot};

impl Draft {
    /// Some names bind no later change, so they are checked only when their object is new or differs.
    pub(super) fn check_arrival(
        &self,
        name: &Name,
        object: &Object,
        edits: &[Edited],
    ) -> Result<()> {
        let Err(fault) = object.check_on_arrival(&self.snapshot.config) else { return Ok(()) };
        match edits.iter().find(|edit| edit.id.0 == object.kind() && edit.id.1 == *name) {
            Some(edit) if !loose_ends::is_same(edit.old.clone(), Some(object.clone())) => {
                Err(fault.in_object(object.kind(), name))
            }
            _ => Ok(()),
        }
    }

    /// Gives the flows that call ports by name the numbers that `edits` leave those with.
    pub(super) fn bind_port_names(&mut self, edits: &mut Vec<Edited>) -> Result<()> {
        if self.snapshot.flow_sets().is_empty() {
            return Ok(());
        }
        let concerned = edits.iter().flat_map(|Edited { id, .. }| {
            // Deleting a port that is named gets the usual refusal.
            let is_port = id.0 == Kind::Port && self.snapshot.ports().contains_key(&id.1);
            let referrers = is_port.then(|| self.index.referrers(&self.snapshot, id));
            referrers.into_iter().flatten().chain([id.clone()])
        });
        for id in BTreeSet::from_iter(concerned.filter(|id| id.0 == Kind::FlowSet)) {
            if let Some(set) = names::rebound(&id.1, &self.snapshot.config)? {
                self.record(id, Some(set), edits);
            }
        }
        Ok(())
    }
}

/// Refuses the BFD values that are new, and that the switch would ignore.
pub(super) fn check_bfd(snapshot: &Snapshot, edits: &[Edited]) -> Result<()> {
    // A port's first edit has what it was before the transaction.
    let mut seen = HashSet::new();
    for Edited { id: (kind, name), old } in edits {
        let port = (*kind == Kind::Port).then(|| snapshot.ports().get(name)).flatten();
        if let Some(port) = port.filter(|port| !port.bfd.is_empty() && seen.insert(name)) {
            let before = if let Some(Object::Port(old)) = old { Some(&**old) } else { None };
            bfd::check_values(name, port, before)?;
        }
    }
    Ok(())
}
