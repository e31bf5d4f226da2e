//! What the kinds say about a fleet, for the crate that shares a configuration out among hosts.

use crate::error::Result;
use crate::{Hosts, Kind, Object, ObjectId, Snapshot};

/// The hosts that objects of `kind` concern.
pub fn hosts_of(kind: Kind) -> Hosts {
    kind.hosts()
}

/// The objects that must exist beside `object`.
pub fn references(object: &Object) -> Vec<ObjectId> {
    object.references().iter().map(|it| (it.kind, it.name.clone())).collect()
}

/// What a fleet asks of an object, beyond what one host does.
pub fn check_placed(name: &str, object: &Object) -> Result<()> {
    object.check_in_fleet().map_err(|error| error.in_object(object.kind(), name))
}

/// As much of an object under [`Hosts::OfFirstReference`] as is for the host of `fleet`.
pub fn local_part(object: &Object, fleet: &Snapshot) -> Option<Object> {
    object.local_part(fleet)
}
