//! Addresses that flowsnap answers for, though no interface has them: public ones, and those of
//! balancers and services.
//!
//! Which network such an address is on depends on a router, so it cannot be unique within that as a
//! port's address is. It is indexed by itself alone, and its holders are compared here.

use std::net::IpAddr;

use crate::draft::Candidate;
use crate::error::Result;
use crate::kinds::port::fit::IP;
use crate::spec::{ObjectId, Uniqueness, taken};
use crate::{ConfigError, Kind, Name};

/// Its holders never clash by this alone.
pub(crate) static VIRTUAL: Uniqueness = Uniqueness(|address, holder| {
    taken(format!("the address {}", address.value), holder, "use one that nothing else has")
});

/// Refuses `address` to `asker` if a virtual address on `network` is the same.
pub(crate) fn check_free(
    candidate: &Candidate,
    asker: &ObjectId,
    network: &Name,
    address: IpAddr,
) -> Result<()> {
    let snapshot = candidate.snapshot;
    if snapshot.routers().is_empty()
        && snapshot.balancers().is_empty()
        && snapshot.services().is_empty()
    {
        return Ok(());
    }
    let holders = candidate.index.holders(&VIRTUAL.of(address)).iter();
    let mut rivals = holders.filter(|holder| owner(candidate, holder) != owner(candidate, asker));
    let is_there = |holder: &&ObjectId| match snapshot.services().get(&holder.1) {
        // Those of different hosts may be equal, so services compare themselves.
        Some(service) if holder.0 == Kind::Service => {
            asker.0 != Kind::Service && service.serves(network)
        }
        _ => network_of(candidate, holder) == Some(network),
    };
    rivals.find(is_there).map_or(Ok(()), |holder| Err(refusal(address, network, holder)))
}

/// Refuses the virtual `address` to `asker` if anything on `network` has it.
pub(crate) fn check_unused(
    candidate: &Candidate,
    asker: &ObjectId,
    network: &Name,
    address: IpAddr,
) -> Result<()> {
    match candidate.index.holders(&IP.within(network, address)).first() {
        Some(holder) if owner(candidate, holder) != owner(candidate, asker) => {
            Err(refusal(address, network, holder))
        }
        _ => check_free(candidate, asker, network, address),
    }
}

/// A router shares its addresses with its balancers, and so do the balancers of one network.
fn owner<'a>(candidate: &Candidate<'a>, (kind, name): &'a ObjectId) -> (Kind, &'a Name) {
    let balancer = candidate.snapshot.balancers().get(name).filter(|_| *kind == Kind::Balancer);
    balancer.and_then(|balancer| balancer.clients()).unwrap_or((*kind, name))
}

fn network_of<'a>(candidate: &Candidate<'a>, (kind, name): &ObjectId) -> Option<&'a Name> {
    let snapshot = candidate.snapshot;
    if *kind == Kind::Balancer {
        return snapshot.balancers().get(name)?.network_of_address(candidate);
    }
    let (_, router) = candidate.router_of(snapshot.ports().get(name)?.network()?)?;
    Some(router.uplink()?.network())
}

fn refusal(address: IpAddr, network: &Name, (kind, name): &ObjectId) -> ConfigError {
    let what = format!("the address {address} on network `{network}`");
    taken(what, &format!("{} `{name}`", kind.noun()), "use one that nothing else has")
}
