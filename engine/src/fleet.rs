//! What the kinds say about a fleet, for the crate that shares a configuration out among hosts.

use std::collections::HashMap;

use crate::draft::Candidate;
use crate::error::Result;
use crate::kinds::flow_set::{later_flows, rival_sets};
use crate::{ConfigError, Draft, Hosts, Kind, Name, Object, ObjectId, Snapshot, Transaction};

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

/// The objects by which one under [`Hosts::OfAnchors`] comes to a host.
pub fn anchors(object: &Object) -> Vec<ObjectId> {
    object.anchors()
}

/// The networks and groups whose ports a host that runs `object` must know.
pub fn peers(object: &Object) -> Vec<ObjectId> {
    object.peers()
}

/// As much of an object under [`Hosts::OfAnchors`] as is for `host`.
pub fn local_part(object: &Object, fleet: &Snapshot, host: Option<&Name>) -> Object {
    object.local_part(fleet, host)
}

/// Leaves unchecked the names that bind no later change. Whether they were there when an object
/// arrived is history, which a host that reads the fleet later cannot know.
pub fn allow_loose_ends(transaction: &mut Transaction) {
    transaction.has_loose_ends = true;
}

/// The objects of `draft` that refer to `id`.
pub fn referrers(draft: &Draft, id: &ObjectId) -> Vec<ObjectId> {
    let Candidate { snapshot, index } = draft.as_candidate();
    index.referrers(snapshot, id).collect()
}

/// The other objects of `draft` that hold a unique value which `object` wants.
pub fn rivals(draft: &Draft, id: &ObjectId, object: &Object) -> Vec<ObjectId> {
    let Candidate { snapshot, index } = draft.as_candidate();
    let mut rivals = Vec::new();
    for (position, unique) in object.uniques(&id.1, snapshot).iter().enumerate() {
        let others = index.holders(unique).iter().filter(|holder| *holder != id);
        let clashes =
            |holder: &&ObjectId| object.clash(unique, position, holder, snapshot).is_some();
        rivals.extend(others.filter(clashes).cloned());
    }
    if let Object::FlowSet(set) = object {
        let others = rival_sets(snapshot, set).into_iter().filter(|name| **name != id.1);
        rivals.extend(others.map(|name| (Kind::FlowSet, name.clone())));
    }
    rivals
}

/// The refusal of each of `objects` that wants a unique value which one before it wants too.
pub fn later_claims(
    snapshot: &Snapshot,
    objects: &[(&ObjectId, &Object)],
) -> Vec<(ObjectId, ConfigError)> {
    let mut beside = snapshot.clone();
    objects.iter().for_each(|(id, object)| drop(beside.config.put(&id.1, Object::clone(object))));
    let (mut first_claims, mut refusals) = (HashMap::new(), Vec::new());
    for &(id @ (kind, name), object) in objects {
        let mut refusal = None;
        for (position, unique) in object.uniques(name, &beside).into_iter().enumerate() {
            let first = *first_claims.entry(unique.clone()).or_insert(id);
            if first != id && refusal.is_none() {
                refusal = object.clash(&unique, position, first, &beside);
            }
        }
        refusals.extend(refusal.map(|refusal| (id.clone(), refusal.in_object(*kind, name))));
    }
    let sets = objects.iter().filter_map(|&((_, name), object)| match object {
        Object::FlowSet(set) => Some((name, &**set)),
        _ => None,
    });
    let clashes = later_flows(sets).into_iter();
    refusals.extend(clashes.map(|(name, refusal)| ((Kind::FlowSet, name.clone()), refusal)));
    refusals
}
