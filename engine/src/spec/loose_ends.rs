//! Names that bind no later change, such as those of the ports that a mirror watches.
//!
//! They are checked when their object arrives, to catch slips. A later change may leave the object
//! *dangling*, and it must still apply again. So a written document lists such objects, and neither
//! they nor the ones that dangle already are checked.

use super::ObjectId;
use crate::error::Result;
use crate::{Config, ConfigError, Kind, Name, Object, Settings};

/// The objects of the kinds that have such names.
pub(crate) fn ids(config: &Config) -> impl Iterator<Item = ObjectId> {
    let kinds = Kind::ALL.iter().filter(|kind| kind.is_checked_on_arrival());
    kinds.flat_map(|&kind| config.names(kind).map(move |name| (kind, name.clone())))
}

/// Why the object `id` dangles, if it does.
pub(crate) fn fault(config: &Config, (kind, name): &ObjectId) -> Option<ConfigError> {
    let fault = config.get(*kind, name)?.check_on_arrival(config).err()?;
    Some(fault.in_object(*kind, name))
}

/// Whether an object names a port that is not there, and its document has owned up to that.
pub fn is_dangling(config: &Config, kind: Kind, name: &Name) -> bool {
    let id = (kind, name.clone());
    config.dangling.contains(&id) && fault(config, &id).is_some()
}

/// Checks a `document` that arrives whole, in place of what is `held`.
pub(crate) fn check(document: &Config, held: &Config) -> Result<()> {
    let dangled_before = |id @ (kind, name): &ObjectId| {
        is_same(held.get(*kind, name), document.get(*kind, name)) && fault(held, id).is_some()
    };
    let unlisted = ids(document).filter(|id| !document.dangling.contains(id));
    let mut faults =
        unlisted.filter_map(|id| fault(document, &id).filter(|_| !dangled_before(&id)));
    faults.next().map_or(Ok(()), Err)
}

/// Whether they differ in nothing but labels.
pub(crate) fn is_same(one: Option<Object>, other: Option<Object>) -> bool {
    let bare = |object: Object| object.with_labels(Settings::new());
    one.map(bare) == other.map(bare)
}
