//! Keeping newer keys out of a fleet until all its live hosts can read them.
//!
//! A host that cannot read a change runs on with its old rules, which may be looser. So an apply
//! asks the hosts' reports before it uses a newer format, and hosts take no value that is newer
//! than the marker says, which only a write by hand can bring.

use flowsnap::internal::format_of;
use flowsnap::{Config, ConfigError, Object};

use super::etcd::Etcd;
use super::layout::Layout;
use super::roster::Roster;
use super::{Id, ids};
use crate::diagnostic::Diagnostic;
use crate::failure::{Failure, Result};
use crate::words::some_of;

/// Refuses `config` while a live host cannot read it.
pub(super) async fn check_hosts(config: &Config, etcd: &Etcd, layout: &Layout) -> Result {
    let format = config.format();
    if format == 1 {
        return Ok(());
    }
    let roster = Roster::read(etcd, layout).await?;
    let older = Vec::from_iter(roster.older_than(format));
    if older.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "the configuration needs format {format} in etcd, which the flowsnap on {} cannot read",
        some_of(&older)
    );
    let is_newest = |(kind, name): &Id| {
        config.get(*kind, name).is_some_and(|object| format_of(&object) == format)
    };
    let example = ids(config).find(is_newest).map(|(kind, name)| {
        format!("{} `{name}` has a key that came with format {format}", kind.noun())
    });
    let refusal = example.into_iter().fold(Diagnostic::from(cause), Diagnostic::note);
    let help = "upgrade or stop each such daemon first, or leave the newer keys out";
    Err(Failure::failed(refusal.note("the configuration in etcd is as it was").help(help)))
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
