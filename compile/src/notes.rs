//! What flows remember for flowsnap, in `note` actions. The switch keeps it through our restarts.

use std::net::{IpAddr, Ipv6Addr};

use flowsnap_flow::{Action, Flow, MacAddr};

use crate::incremental::Id;

const ASKER: u8 = 1;
const ANNOUNCED: u8 = 2;

/// An address that flowsnap answers for, and that the network is told of when it comes to this host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Announced {
    /// The id of its network.
    pub network: u32,
    /// The address.
    pub address: IpAddr,
    /// Its MAC.
    pub mac: MacAddr,
}

impl Announced {
    /// Has an address announced once the flow that starts with this action is installed. A restart
    /// that finds the flow in place announces nothing.
    pub(crate) fn note(network: Id, address: IpAddr, mac: MacAddr) -> Action {
        write(ANNOUNCED, network.get(), mac, address)
    }

    /// What `flow` wants announced.
    pub fn by(flow: &Flow) -> Option<Self> {
        read(ANNOUNCED, flow).map(|(network, mac, address)| Self { network, address, mac })
    }
}

/// The first action of a next hop's flow: whom it was asked from.
pub(crate) fn note_asker(network: Id, (mac, address): (MacAddr, IpAddr)) -> Action {
    write(ASKER, network.get(), mac, address)
}

/// The network's id, and the asker.
pub(crate) fn read_asker(flow: &Flow) -> Option<(u32, (MacAddr, IpAddr))> {
    read(ASKER, flow).map(|(network, mac, address)| (network, (mac, address)))
}

fn write(kind: u8, network: u32, mac: MacAddr, address: IpAddr) -> Action {
    let wide = match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    };
    Action::note(&[&[kind][..], &network.to_be_bytes(), &mac.octets(), &wide.octets()].concat())
}

fn read(kind: u8, flow: &Flow) -> Option<(u32, MacAddr, IpAddr)> {
    let Action::Note(note) = flow.actions.first()? else { return None };
    let (network, rest) = note.strip_prefix(&[kind])?.split_first_chunk()?;
    let (mac, rest) = rest.split_first_chunk()?;
    let address = Ipv6Addr::from(*rest.first_chunk::<16>()?).to_canonical();
    Some((u32::from_be_bytes(*network), MacAddr::new(*mac), address))
}
