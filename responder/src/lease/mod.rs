//! A port's own addresses, by DHCP, router advertisements and DHCPv6.
//!
//! The configuration says who has which address, and the switch says who asks. So nothing is
//! remembered between two requests, and a restart loses no lease.

mod advertisement;
mod dhcp4;
mod dhcp6;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use etherparse::ArpOperation;
use flowsnap_compile::{Compile, DHCP_SERVER, GATEWAY_MAC, Program, leased, mtu_of};
use flowsnap_engine::{Dhcp, Family, Name, Network, Port, Service, Snapshot, Subnet};
use flowsnap_flow::OfPort;

use crate::frame::{self, Datagram, Station};

/// All that one guest is told.
pub(crate) struct Lease<'a> {
    snapshot: &'a Snapshot,
    port: &'a Port,
    network: &'a Network,
    dhcp: &'a Dhcp,
    /// Whether the gateways of its subnets are flowsnap's.
    is_routed: bool,
    mtu: u16,
}

impl<'a> Lease<'a> {
    /// The lease of the guest that has this port number.
    pub(crate) fn of(program: &'a Program, number: OfPort) -> Option<Self> {
        let (snapshot, directory) = (program.snapshot(), program.directory());
        let port = snapshot.ports().get(directory.lessees().get(&number)?)?;
        let network = snapshot.networks().get(port.network()?)?;
        let dhcp = network.dhcp()?;
        let is_routed = directory.routers().contains_key(port.network()?);
        Some(Self { snapshot, port, network, dhcp, is_routed, mtu: mtu_of(network, snapshot) })
    }

    /// The addresses of this host's services that the guest may call.
    fn services(&self) -> impl Iterator<Item = Ipv4Addr> {
        let is_served = |service: &&Arc<Service>| {
            self.port.network().is_some_and(|it| service.serves(it))
                && service.is_local(self.snapshot)
        };
        self.snapshot.services().values().filter(is_served).flat_map(|it| it.addresses()).copied()
    }

    pub(crate) fn is_on(&self, network: &Name) -> bool {
        self.port.network() == Some(network)
    }

    pub(crate) fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        if let Some(asker) = frame::arp_sender(frame) {
            return frame::arp(ArpOperation::REPLY, (GATEWAY_MAC, DHCP_SERVER), asker);
        }
        let request = Datagram::read(frame)?;
        match (request.from.1, request.udp_payload()) {
            (IpAddr::V4(_), message) => dhcp4::answer(self, request.from.0, message?),
            (IpAddr::V6(_), Some(message)) => dhcp6::answer(self, request.from, message),
            (IpAddr::V6(_), None) => advertisement::answer(self, &request),
        }
    }

    /// A router advertisement that nobody has asked for.
    pub(crate) fn advertise(&self) -> Option<Vec<u8>> {
        advertisement::write(self, frame::all_nodes())
    }

    pub(crate) fn addresses(&self, family: Family) -> impl Iterator<Item = (IpAddr, &'a Subnet)> {
        leased(self.port, self.network, family)
    }

    /// The seconds after which a client renews, asks any server, and gives the address up.
    fn times(&self) -> [u32; 3] {
        let seconds = self.dhcp.lease_seconds();
        [seconds / 2, seconds - seconds / 8, seconds]
    }

    /// The domains to search, as DNS writes them.
    fn search_list(&self) -> Vec<u8> {
        self.dhcp.search().iter().flat_map(|domain| labels(domain).chain([0])).collect()
    }
}

/// Each label after its length. dhcproto would compress them, which IPv6 forbids.
fn labels(domain: &str) -> impl Iterator<Item = u8> {
    let labels = domain.split('.').filter(|label| !label.is_empty());
    labels.flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()))
}

/// Who speaks to guests over IPv6.
fn ipv6_server() -> Station {
    (GATEWAY_MAC, GATEWAY_MAC.link_local().into())
}

fn ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(it) = address { Some(it) } else { None }
}

fn ipv6(address: IpAddr) -> Option<Ipv6Addr> {
    if let IpAddr::V6(it) = address { Some(it) } else { None }
}
