//! Keeping newer keys out of a fleet until all its live hosts can read them.
//!
//! A host that cannot read a change runs on with its old rules, which may be looser. So an apply
//! asks the hosts' reports before it uses a newer format, and hosts take no value that is newer
//! than the marker says, which only a write by hand can bring.

use flowsnap_engine::{Config, ConfigError, Object, format_of, format_of_config};

use super::etcd::Etcd;
use super::layout::{Layout, Marker};
use super::roster::Roster;
use super::{Id, PublishError, ids};

/// From this format on, a host is silent about changes that do not concern it. An older command
/// would wait for it in vain.
pub(super) const QUIET: u32 = 2;

/// Gives `marker` the format for `config`, or refuses that while a live host cannot read it.
pub(super) async fn choose(
    marker: &mut Marker,
    config: &Config,
    etcd: &Etcd,
    layout: &Layout,
) -> Result<(), PublishError> {
    let roster = Roster::read(etcd, layout).await?;
    // A host that is down may come back old. It would halt, and for no key that anyone asked for.
    let hosts = config.hosts();
    let all_are_up = !hosts.is_empty() && hosts.keys().all(|it| roster.live.contains_key(&**it));
    let is_quiet =
        (all_are_up || marker.least_format.is_some()) && roster.older_than(QUIET).next().is_none();
    marker.least_format = is_quiet.then_some(QUIET);
    marker.format = format_of_config(config).max(marker.least_format.unwrap_or(1));
    let format = marker.format;
    let hosts = Vec::from_iter(roster.older_than(format).cloned());
    if hosts.is_empty() {
        return Ok(());
    }
    let is_newest = |(kind, name): &Id| {
        config.get(*kind, name).is_some_and(|object| format_of(name, &object) == format)
    };
    Err(PublishError::OlderHosts { format, hosts, example: ids(config).find(is_newest) })
}

/// Refuses an object that the fleet's `format` cannot hold.
pub(super) fn check_object(name: &str, object: &Object, format: u32) -> Result<(), ConfigError> {
    let needed = format_of(name, object);
    if needed <= format.max(1) {
        return Ok(());
    }
    let cause = format!("it has a key of format {needed}, and the fleet is in format {format}");
    Err(ConfigError::at(object.kind(), name, cause).suggest(format!(
        "use `flowsnap apply --etcd`, or once every host reads format {needed}, set that \
         `format` in `.applied`"
    )))
}
