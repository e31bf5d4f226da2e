//! Where a captured frame enters the switch: at the port that owns its source MAC.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use flowsnap::embedded::{Entrance, Outer, read_frame};
use flowsnap::flow::{Field, Key};
use flowsnap::{MacAddr, Name, Port, Snapshot};
use flowsnap_compile::{GATEWAY_MAC, host_mac, outside_mac, sockets};

const NO_OWNER: &str = "no port has its source MAC (see --default-port)";
const SEVERAL_OWNERS: &str = "ports on several networks have its source MAC (see --in-port)";
const NO_WAY_IN: &str =
    "it is from a port on another host, and not on an overlay (see --default-port)";
pub(super) const ROUTED_HERE: &str =
    "this host has routed or made it, so it was captured on its way out";

/// A port that may send from some MAC.
struct Owner<'a> {
    name: &'a Name,
    port: &'a Port,
}

pub(super) struct Entrances<'a> {
    snapshot: &'a Snapshot,
    owners: HashMap<MacAddr, Vec<Owner<'a>>>,
    /// The MACs that this host's routers send from, beside the gateway's.
    own_macs: HashSet<MacAddr>,
}

impl<'a> Entrances<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let mut owners = HashMap::<_, Vec<_>>::new();
        for (name, port) in snapshot.ports().iter().filter(|(_, port)| port.network().is_some()) {
            for mac in
                port.mac().into_iter().chain(port.address_pairs().iter().map(|pair| pair.mac()))
            {
                owners.entry(mac).or_default().push(Owner { name, port });
            }
        }
        // Of ports that share a MAC for failover, its own port comes first, and then a local one.
        for (&mac, owners) in &mut owners {
            owners.sort_by_key(|owner| {
                (owner.port.mac() != Some(mac), !snapshot.is_local(owner.port))
            });
        }
        let uplinks = snapshot.routers().values().filter_map(|router| router.uplink());
        let uplinks = uplinks
            .filter(|it| snapshot.is_here(it.host()))
            .filter_map(|it| it.ips().first().copied());
        let ports = snapshot.ports().values().filter(|port| snapshot.is_local(port));
        let outside = uplinks.chain(ports.filter_map(|port| Some(port.public_ip()?.into())));
        let own_macs = outside.map(outside_mac).chain([host_mac(snapshot.host())]).collect();
        Self { snapshot, owners, own_macs }
    }

    /// The sender's name and way in, or why there is none.
    pub(super) fn find(&self, frame: &[u8]) -> Result<(&'a str, Entrance), &'static str> {
        let source = frame
            .get(6..)
            .and_then(<[u8]>::first_chunk)
            .ok_or("shorter than an Ethernet header")?;
        let source = MacAddr::new(*source);
        let Some(owners) = self.owners.get(&source) else {
            return match source {
                GATEWAY_MAC => self.routed_elsewhere(frame).ok_or(ROUTED_HERE),
                _ => Err(if self.own_macs.contains(&source) { ROUTED_HERE } else { NO_OWNER }),
            };
        };
        let owner = sole(owners.iter()).or_else(|| {
            let (key, _) = read_frame(frame);
            sole(owners.iter().filter(|owner| sends_from_own_address(owner.port, &key)))
        });
        let Owner { name, port } = owner.ok_or(SEVERAL_OWNERS)?;
        if self.snapshot.is_local(port) {
            return Ok((name, Entrance::Named((*name).clone())));
        }
        let tunnel = port.host().and_then(|host| self.tunnel(host, port));
        Ok((name, tunnel.ok_or(NO_WAY_IN)?.into()))
    }

    /// The way in of a frame that another host has routed to a guest: the host of the port that has
    /// its source, or else that of the uplink.
    fn routed_elsewhere(&self, frame: &[u8]) -> Option<(&'a str, Entrance)> {
        let (snapshot, (key, _)) = (self.snapshot, read_frame(frame));
        let [source, destination] = sockets(&key)?.map(|socket| socket.ip());
        let owners = self.owners.get(&MacAddr::from_bits(key.get(Field::EthDst) as u64))?;
        let receiver = owners.iter().min_by_key(|it| !it.port.ips().contains(&destination))?.port;
        let network = receiver.network().filter(|_| snapshot.is_local(receiver))?;
        let (name, router) =
            snapshot.routers().iter().find(|(_, it)| it.networks().contains(network))?;
        let guests = router.networks().iter().flat_map(|it| snapshot.ports_on(it).iter());
        let mut guests = guests.filter_map(|name| Some((name, snapshot.ports().get(name)?)));
        let (sender, host) = match guests.find(|(_, port)| port.ips().contains(&source)) {
            Some((name, port)) => (name, port.host()?),
            None => (name, router.uplink().filter(|_| receiver.public_ip().is_none())?.host()?),
        };
        let tunnel = self.tunnel(host, receiver).filter(|_| !snapshot.is_here(Some(host)))?;
        Some((sender, tunnel.into()))
    }

    /// The tunnel from `host`, for the network of `port`.
    fn tunnel(&self, host: &Name, port: &Port) -> Option<Outer> {
        let vtep = |host: &Name| self.snapshot.hosts().get(host)?.vtep();
        let vni = self.snapshot.networks().get(port.network()?)?.vni()?;
        let remote = vtep(host)?;
        // With no `vtep` of its own, this host's tunnel takes any local address.
        let any =
            if remote.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let local = self.snapshot.host().and_then(vtep).unwrap_or(any);
        Some(Outer::new(remote, local, vni.into()).with_udp_port(self.snapshot.vxlan_port()))
    }
}

/// The first of `owners`, if all are on one network.
fn sole<'a, 'b>(mut owners: impl Iterator<Item = &'b Owner<'a>>) -> Option<&'b Owner<'a>> {
    let first = owners.next()?;
    owners.all(|owner| owner.port.network() == first.port.network()).then_some(first)
}

fn sends_from_own_address(port: &Port, key: &Key) -> bool {
    port.member_addresses().any(|address| match address {
        IpAddr::V4(address) => [Field::Ipv4Src, Field::ArpSpa]
            .map(|field| key.get(field))
            .contains(&address.to_bits().into()),
        IpAddr::V6(address) => key.get(Field::Ipv6Src) == address.to_bits(),
    })
}
