//! Lets whoever knows what a configuration costs refuse a change, before it is stored or compiled.
//!
//! A starting configuration may be past the limit already. Its snapshots then say so, and it takes
//! only the changes that do not make it costlier, until one brings it within the limit.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::mem;

use super::{Draft, Edited, Undo};
use crate::error::Result;
use crate::{Config, ConfigError, ObjectChange, Snapshot, Transaction, Version};

/// A running count of what a configuration costs. It must depend on the objects alone, since a
/// change is undone by following its opposite.
pub trait Meter: Debug + Send + Sync {
    /// Takes in the `changes` that led to `snapshot`, which is valid. No object comes twice.
    fn follow(&mut self, changes: &[ObjectChange], snapshot: &Snapshot);

    /// By how much the cost is past the limit; zero within it.
    fn excess(&self) -> usize;

    /// Says what is too costly, and blames one of `changes` if there are any.
    fn refusal(&self, changes: &[ObjectChange], snapshot: &Snapshot) -> ConfigError;
}

/// Why `snapshot` is too costly to be compiled or installed, if it is.
pub fn overload(snapshot: &Snapshot) -> Option<&str> {
    snapshot.overload.as_deref()
}

impl Draft {
    /// Puts all further changes before `meter`, which must have followed nothing yet.
    #[must_use]
    pub fn metered(mut self, mut meter: Box<dyn Meter>) -> Self {
        meter.follow(&Vec::from_iter(Config::new().diff(self.snapshot.config())), &self.snapshot);
        self.meter = Some(meter);
        self.note_overload();
        self
    }

    /// Like [`apply`](Self::apply), but the outcome may be an [`overload`].
    pub fn apply_at_any_cost(&mut self, transaction: &Transaction) -> Result<Version> {
        self.spares_no_cost = true;
        let outcome = self.apply(transaction);
        self.spares_no_cost = false;
        outcome
    }

    /// Must come before the edits go into the journal, so that it is undone after them.
    pub(super) fn measure(&mut self, edits: &[Edited]) -> Result<()> {
        let Some(meter) = &mut self.meter else { return Ok(()) };
        let mut seen = BTreeSet::new();
        let firsts = edits.iter().filter(|edit| edits.len() == 1 || seen.insert(&edit.id));
        let changes = Vec::from_iter(firsts.map(|Edited { id: (kind, name), old }| {
            let new = self.snapshot.config.get(*kind, name);
            ObjectChange { kind: *kind, name: name.clone(), old: old.clone(), new }
        }));
        let tolerated = if self.spares_no_cost { usize::MAX } else { meter.excess() };
        meter.follow(&changes, &self.snapshot);
        let refusal = (meter.excess() > tolerated).then(|| meter.refusal(&changes, &self.snapshot));
        self.journal.push(Undo::Measured(changes));
        refusal.map_or(Ok(()), Err).inspect(|()| self.note_overload())
    }

    pub(super) fn unmeasure(&mut self, mut changes: Vec<ObjectChange>) {
        changes.iter_mut().for_each(|change| mem::swap(&mut change.old, &mut change.new));
        self.meter.iter_mut().for_each(|meter| meter.follow(&changes, &self.snapshot));
        self.note_overload();
    }

    fn note_overload(&mut self) {
        let meter = self.meter.as_ref().filter(|meter| meter.excess() > 0);
        self.snapshot.overload = meter.map(|meter| {
            let refusal = meter.refusal(&[], &self.snapshot);
            let (cause, mend) = (refusal.cause(), refusal.suggestion().unwrap_or_default());
            format!("{cause}. The switch is left as it is until that is mended: {mend}").into()
        });
    }
}
