//! Filling in what a user should not have to type.

use std::net::IpAddr;

use flowsnap_compile::{GATEWAY_MAC, host_mac};
use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Field, FieldValue, Key};

use super::Tracer;
use crate::atlas::{Atlas, uplink_mac};
use crate::packet::{USUAL_TTL, address_in};
use crate::{Kind, MacAddr, Packet, Port, Snapshot};

const ARP_REQUEST: u16 = 1;

impl Tracer {
    /// Fills in the fields that are zero as an honest guest would have them: the MAC and address of
    /// the port that the packet comes in at, and the MAC that ARP would give for its destination, or for
    /// the gateway that leads there.
    pub fn complete(&self, mut packet: Packet) -> Packet {
        let sender = self.datapath.port_name(packet.in_port());
        let key = &mut packet.key;
        let Some((source, destination)) = address_fields(key) else { return packet };
        let is_arp = source == Field::ArpSpa;
        if is_arp {
            fill(key, Field::ArpOp, Some(ARP_REQUEST));
        } else {
            fill(key, Field::IpTtl, Some(USUAL_TTL));
        }
        if is_arp && key.get(Field::ArpOp) == ARP_REQUEST.into() {
            fill(key, Field::EthDst, Some(MacAddr::BROADCAST));
        }

        let Some(snapshot) = self.program().map(|program| program.snapshot()) else {
            return packet;
        };
        let sender = snapshot.ports().get(sender.as_str());
        let address = address_in(key, destination);
        let network = sender.and_then(|port| port.network());
        let atlas = self.atlas.get_or_init(|| Atlas::of(snapshot.config()));
        let mac = match network {
            Some(network) => from_guest(atlas, snapshot, network, address),
            None => from_elsewhere(atlas, snapshot, address, key.get(Field::TunId)),
        };
        fill(key, Field::EthDst, mac);
        if let Some(sender) = sender {
            let own = sender.ips().iter().find(|own| own.is_ipv4() == address.is_ipv4());
            fill(key, Field::EthSrc, sender.mac());
            fill(key, Field::ArpSha, sender.mac().filter(|_| is_arp));
            fill(key, source, own.copied());
        }
        packet
    }
}

/// The fields with the packet's source and destination addresses.
fn address_fields(key: &Key) -> Option<(Field, Field)> {
    match key.get(Field::EthType).try_into() {
        Ok(eth_type::IPV4) => Some((Field::Ipv4Src, Field::Ipv4Dst)),
        Ok(eth_type::IPV6) => Some((Field::Ipv6Src, Field::Ipv6Dst)),
        Ok(eth_type::ARP) => Some((Field::ArpSpa, Field::ArpTpa)),
        _ => None,
    }
}

fn from_guest(atlas: &Atlas, snapshot: &Snapshot, network: &str, to: IpAddr) -> Option<MacAddr> {
    let on_link = |address| {
        let port = owner(snapshot, Some(network), address).and_then(Port::mac);
        port.or_else(|| Some(atlas.holder_on(network, address)?.mac))
    };
    on_link(to).or_else(|| on_link(atlas.gateway(network, to).filter(|_| !to.is_multicast())?))
}

/// For a packet from a provider, or from a tunnel with this `vni`.
fn from_elsewhere(atlas: &Atlas, snapshot: &Snapshot, to: IpAddr, vni: u128) -> Option<MacAddr> {
    let mut networks = snapshot.networks().iter();
    if let Some((network, _)) = networks.find(|(_, it)| it.vni().map(u128::from) == Some(vni))
        && let Some(mac) = from_guest(atlas, snapshot, network, to)
    {
        return Some(mac);
    }
    let is_provided = |network: Option<&str>| network.is_some_and(|it| atlas.is_provided(it));
    if let Some(holder) = atlas.holders(to).iter().find(|it| is_provided(it.network.as_deref())) {
        let is_gateway = holder.mac == GATEWAY_MAC && holder.kind == Kind::Router;
        return Some(if is_gateway { host_mac(snapshot.host()) } else { holder.mac });
    }
    let port = owner(snapshot, None, to)?;
    let behind = port.network().filter(|network| vni == 0 && !atlas.is_provided(network));
    let uplink = behind.and_then(|network| atlas.uplink(atlas.router_of(network)?));
    uplink.map(uplink_mac).or(port.mac())
}

/// The one port that has `address`. Networks may overlap, so without one there may be no answer.
fn owner<'a>(snapshot: &'a Snapshot, network: Option<&str>, address: IpAddr) -> Option<&'a Port> {
    let mut owners = snapshot.ports().values().filter(|port| {
        let is_near =
            network.is_none_or(|network| port.network().is_some_and(|its| *its == network));
        is_near && port.ips().contains(&address)
    });
    owners.next().filter(|_| owners.next().is_none()).map(AsRef::as_ref)
}

fn fill(key: &mut Key, field: Field, value: Option<impl FieldValue>) {
    if let (0, Some(value)) = (key.get(field), value) {
        key.set(field, value);
    }
}
