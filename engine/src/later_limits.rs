//! The refusals that release 0.1.0 did not make. They bind new changes: what is stored already still
//! runs, and shows as a problem.

use std::cell::LazyCell;

use crate::error::{Result, gather_faults};
use crate::kinds::flow_set::needs;
use crate::kinds::port::bfd;
use crate::{Config, Snapshot, sharing};

/// Checks a whole configuration, read for `host`, as a change from what is `stored`. That is asked
/// for only if something is past a limit.
pub fn check_as_change(
    config: &Config,
    host: Option<&str>,
    stored: impl FnOnce() -> Config,
) -> Result<()> {
    let stored = LazyCell::new(stored);
    sharing::check_sharing(config, host, || stored.clone())?;
    let met = needs::check_met(config.flow_sets(), || stored.flow_sets().clone());
    let odd = config.ports().iter().filter(|(name, it)| bfd::check_values(name, it, None).is_err());
    let values =
        odd.map(|(name, it)| bfd::check_values(name, it, stored.ports().get(name).map(|it| &**it)));
    met.and_then(|()| gather_faults(values)).map_err(|error| config.locate(error))
}

/// Each limit that a snapshot's own host is past, with its harm and its mend.
pub fn excesses(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let unmet = needs::unmet(snapshot.flow_sets()).into_iter().map(|it| it.describe());
    let ignored = snapshot.odd_bfd.iter().filter_map(|name| {
        let fault = bfd::check_values(name, snapshot.ports().get(name)?, None).err()?;
        Some(format!("the switch ignores {fault}"))
    });
    let overload = crate::overload(snapshot).map(String::from);
    overload.into_iter().chain(sharing::excesses(snapshot)).chain(unmet).chain(ignored)
}
