//! Several writers on one configuration: each replaces only the objects that bear its name.

use crate::error::{Result, excerpt, gather_faults};
use crate::kinds::flow_set::names;
use crate::spec::{check, loose_ends};
use crate::{Config, ConfigError, Kind, Object};

/// The label that names an object's owner.
const OWNER: &str = "owner";

fn owner_of(object: &Object) -> Option<&str> {
    object.labels().get(OWNER).map(String::as_str)
}

/// Refuses a text that cannot name an owner.
pub fn check_owner(owner: &str) -> Result<()> {
    check::name(owner)
}

/// What `held` becomes when `part` is all that `owner` has. Its errors, and those that are
/// [located](Config::locate) in it later, point into the text of `part`.
pub fn with_owned(held: &Config, part: &Config, owner: &str) -> Result<Config> {
    check_owner(owner)?;
    let mut whole = held.clone();
    whole.source.clone_from(&part.source);
    for (kind, name) in held.ids().filter(|(kind, name)| !part.contains(*kind, name)) {
        if held.get(kind, name).is_some_and(|object| owner_of(&object) == Some(owner)) {
            whole.remove(kind, name);
        }
    }
    let objects = Kind::ALL.iter().flat_map(|&kind| part.objects(kind));
    let taken = gather_faults(objects.map(|(name, object)| {
        let kind = object.kind();
        let labelled = claim(object, held.get(kind, name), owner);
        whole.put(name, labelled.map_err(|error| error.in_object(kind, name))?);
        Ok(())
    }));
    // To the others' objects this is a later change, which their loose names do not bind.
    let others = loose_ends::ids(held).filter(|(kind, name)| !part.contains(*kind, name));
    whole.dangling = others.chain(part.dangling.iter().cloned()).collect();
    taken
        .and_then(|()| loose_ends::check(&whole, held))
        .and_then(|()| names::bind_all(&mut whole))
        .map_err(|error| part.locate(error))?;
    Ok(whole)
}

/// Labels `object` as `owner`'s. What it replaces may have had no owner.
fn claim(object: Object, old: Option<Object>, owner: &str) -> Result<Object> {
    let rival = |object| owner_of(object).filter(|other| *other != owner).map(excerpt);
    if let Some(other) = old.as_ref().and_then(rival) {
        let cause = format!("this {} belongs to the owner `{other}`", object.kind().noun());
        let mend = "refer to it without declaring it, or choose another name";
        return Err(ConfigError::new(cause).suggest(mend));
    }
    if let Some(other) = rival(&object) {
        let cause = format!("it is labelled as `{other}`'s, but is applied as `{owner}`'s");
        let error = ConfigError::new(cause).suggest("remove the label");
        return Err(error.in_key(OWNER).in_key("labels"));
    }
    let mut labels = object.labels().clone();
    labels.insert(OWNER.into(), owner.into());
    Ok(object.with_labels(labels))
}
