//! Filling in what a user should not have to type.

use std::net::IpAddr;

use flowsnap_flow::protocol::eth_type;
use flowsnap_flow::{Field, FieldValue, Key};

use super::Tracer;
use crate::packet::{USUAL_TTL, address_in};
use crate::{MacAddr, Packet, Port, Snapshot};

const ARP_REQUEST: u16 = 1;

impl Tracer {
    /// Fills in the fields that are zero as an honest guest would have them: the MAC and address of
    /// the port that the packet comes in at, and the MAC of whichever port has its destination.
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
        fill(
            key,
            Field::EthDst,
            owner(snapshot, network.map(|name| name.as_str()), address).and_then(Port::mac),
        );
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
