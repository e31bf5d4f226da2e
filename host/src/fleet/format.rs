//! Keeping newer keys out of a fleet until all its live hosts can read them.
//!
//! A host that cannot read a change runs on with its old rules, which may be looser. So an apply
//! asks the hosts' reports before it uses a newer format, and hosts take no value that is newer
//! than the marker says, which only a write by hand can bring.

use flowsnap_engine::{Config, ConfigError, Object, format_of, format_of_config};

use super::etcd::Etcd;
use super::layout::Layout;
use super::roster::Roster;
use super::{Id, PublishError, ids};

/// Refuses `config` while a live host cannot read it.
pub(super) async fn check_hosts(
    config: &Config,
    etcd: &Etcd,
    layout: &Layout,
) -> Result<(), PublishError> {
    let format = format_of_config(config);
    if format == 1 {
        return Ok(());
    }
    let roster = Roster::read(etcd, layout).await?;
    let hosts = Vec::from_iter(roster.older_than(format).cloned());
    if hosts.is_empty() {
        return Ok(());
    }
    let is_newest = |(kind, name): &Id| {
        config.get(*kind, name).is_some_and(|object| format_of(&object) == format)
    };
    Err(PublishError::OlderHosts { format, hosts, example: ids(config).find(is_newest) })
}

/// Refuses an object that the fleet's `format` cannot hold.
pub(super) fn check_object(name: &str, object: &Object, format: u32) -> Result<(), ConfigError> {
    let needed = format_of(object);
    if needed <= format.max(1) {
        return Ok(());
    }
    let cause = format!("it has a key of format {needed}, and the fleet is in format {format}");
    Err(ConfigError::at(object.kind(), name, cause).suggest(format!(
        "use `flowsnap apply --etcd`, or once every host reads format {needed}, set that \
         `format` in `.applied`"
    )))
}
