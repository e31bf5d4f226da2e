//! Routers' next hops that are no ports, as ARP and neighbour discovery have found them.

use std::net::IpAddr;

use flowsnap_flow::MacAddr;

use crate::Name;

/// An address on a network.
pub type NeighbourId = (Name, IpAddr);

/// What is known of a next hop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Neighbour {
    /// Its MAC.
    pub mac: MacAddr,
    /// The MAC and the address that it was asked from, and is asked from again.
    pub asker: (MacAddr, IpAddr),
}
