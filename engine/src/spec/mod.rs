//! What each kind of object must say about itself, and the words that it says it in.

pub(crate) mod check;
pub(crate) mod loose_ends;
mod object;
mod reference;
mod unique;

use std::sync::Arc;

pub use object::{Kind, NEWEST_FORMAT, Object};
pub(crate) use reference::Reference;
pub(crate) use unique::{Unique, Uniqueness, taken};

use crate::document::keys::Table;
use crate::draft::{Candidate, Edited};
use crate::error::Result;
use crate::labels::Labelled;
use crate::{Config, ConfigError, Name, Snapshot};

/// An object's kind and name.
pub type ObjectId = (Kind, Name);

/// The hosts of a fleet that an object concerns. What it refers to goes wherever it does.
///
/// A host *runs* itself, its own ports and what these refer to. Other objects it merely knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hosts {
    /// Every host.
    All,
    /// Those that have an object which refers to it.
    OfReferrers,
    /// Those that run one of its anchors. They then run it too.
    OfAnchors,
    /// A port's own host, and those that run an object with its network or a group among the peers.
    OfPeers,
    /// No host: it binds only whoever applies the configuration.
    None,
}

/// A look at an object among the others of its configuration.
pub(crate) type Review<T, Finding> = Option<fn(&T, &Config) -> Finding>;

/// All that the engine knows of a kind, beside its keys.
///
/// What every kind has to decide has no default, so that it cannot be forgotten. Errors name keys
/// relative to the object; the caller adds its kind and name.
pub(crate) trait Spec: Table + Labelled + Clone {
    /// The key that its objects live under in a document, and their folder in a store or a route.
    const KEY: &str;
    /// What one object is called in a sentence.
    const NOUN: &str;
    /// What the schema says of [`Self::KEY`].
    const ABOUT: &str;
    /// The stored [format](crate::format) that brought the kind.
    const SINCE: u32;
    /// Which hosts of a fleet need an object.
    const HOSTS: Hosts;

    /// Checks what can be told from the object alone.
    fn check(&self, name: &str) -> Result<()>;

    /// The objects that must exist for as long as this one does.
    fn references(&self) -> Vec<Reference<'_>>;

    /// What it holds that no other object may. Of `snapshot`, only the host may be consulted.
    fn uniques(&self, name: &Name, snapshot: &Snapshot) -> Vec<Unique>;

    /// Checks it against the contents of other objects. Missing ones are not its concern.
    fn check_fit(&self, name: &Name, candidate: &Candidate) -> Result<()>;

    /// Whether the objects that refer to it may no longer fit, now that it has replaced `old`. They
    /// may be many, so a change that cannot concern them must not cost a visit to each.
    fn may_break_referrers(&self, old: &Self) -> bool;

    /// The longest name that the schema allows.
    const LONGEST_NAME: usize = check::MAX_NAME;

    /// Checks the names that bind no later change, when the object arrives and never again.
    const ON_ARRIVAL: Review<Self, Result<()>> = None;

    /// Finds what is accepted, but does not do all that a user would think.
    const WARNING: Review<Self, Option<ConfigError>> = None;

    /// The stored format that its values need, where its keys do not tell.
    fn format_of_values(&self, _name: &str) -> u32 {
        1
    }

    /// Unifies the spellings that depend on the object's name.
    fn take_name(self: &mut Arc<Self>, _name: &str) {}

    /// The refusal of its `position`th unique value, which `holder` has already. `None` lets the
    /// two share it.
    fn clash(
        &self,
        unique: &Unique,
        _position: usize,
        holder: &ObjectId,
        _snapshot: &Snapshot,
    ) -> Option<ConfigError> {
        Some(unique.taken_by(holder))
    }

    /// An object that fits only thanks to this one, and is checked again when this changes or goes.
    fn upholds(&self) -> Option<ObjectId> {
        None
    }

    /// Checks objects of this kind that `edits` bear on with no reference between them. It runs for
    /// every transaction, and its errors name their objects.
    fn check_together(_candidate: &Candidate, _edits: &[Edited]) -> Result<()> {
        Ok(())
    }

    /// What a fleet asks of it, beyond what one host does.
    fn check_in_fleet(&self) -> Result<()> {
        Ok(())
    }

    /// Under [`Hosts::OfAnchors`], a host that runs any of these runs it. One that is anchored itself
    /// must be of an earlier kind.
    fn anchors(&self) -> Vec<ObjectId> {
        Vec::new()
    }

    /// The networks and groups whose ports, on any host, a host that runs it must know. It must
    /// refer to them.
    fn peers(&self) -> Vec<ObjectId> {
        Vec::new()
    }

    /// As much of it as is for `host`, under [`Hosts::OfAnchors`].
    fn local_part(self: &Arc<Self>, _fleet: &Snapshot, _host: Option<&Name>) -> Arc<Self> {
        Arc::clone(self)
    }
}
