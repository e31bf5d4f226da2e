//! Remembers which versions asked for each object.
//!
//! A retry changes nothing, so comparing snapshots cannot find it. Yet its wait must fail for as long
//! as the switch refuses what it asked for.

use super::{Draft, Edited, Undo};
use crate::{Kind, Name, ObjectId, Snapshot, Version};

/// One object, or `None` for all of them.
pub(crate) type Restated = Option<ObjectId>;

/// Whether the transaction that made `version` put the object `id` again, changed or not. `None`
/// asks whether it put them all.
pub fn is_restated(snapshot: &Snapshot, id: Option<ObjectId>, version: Version) -> bool {
    snapshot.restated.get(&id).is_some_and(|versions| versions.contains(version))
}

impl Draft {
    /// Notes that the transaction in hand puts this object. A port that is new is not worth the room,
    /// since its [`Incarnation`](crate::Incarnation) tells as much.
    pub(super) fn restate(&mut self, kind: Kind, name: &Name) {
        if kind != Kind::Port || self.snapshot.ports().contains_key(name) {
            self.note_restated(Some((kind, name.clone())));
        }
    }

    /// The same, once the edit is made.
    pub(super) fn restate_edited(&mut self, Edited { id: (kind, name), old }: &Edited) {
        if (old.is_some() || *kind != Kind::Port) && self.snapshot.config.contains(*kind, name) {
            self.note_restated(Some((*kind, name.clone())));
        }
    }

    pub(super) fn note_restated(&mut self, what: Restated) {
        let version = self.snapshot.version.next();
        let mut versions = self.snapshot.restated.get(&what).cloned().unwrap_or_default();
        versions.add(version..=version);
        let old = self.snapshot.restated.insert(what.clone(), versions);
        self.journal.push(Undo::Restated(what, old));
    }

    pub(super) fn forget_restated(&mut self, kind: Kind, name: &Name) {
        let what = Some((kind, name.clone()));
        if let Some(old) = self.snapshot.restated.remove(&what) {
            self.journal.push(Undo::Restated(what, Some(old)));
        }
    }
}
