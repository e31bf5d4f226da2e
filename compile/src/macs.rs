//! The MACs that flowsnap answers with. Guests and switches remember them, so they never change.
//!
//! All are locally administered. Each kind has its own first two bytes, and needs no allotting.

use std::net::IpAddr;

use flowsnap_engine::Name;
use flowsnap_flow::MacAddr;

use crate::digest::Digest;

/// What guests know their gateway, their DHCP server and their balancers by. A network has one
/// router at most, so one MAC serves them all. It is never sent to a provider.
pub const GATEWAY_MAC: MacAddr = MacAddr::new([0x0e, 0xf0, 0, 0, 0, 1]);

const OF_A_HOST: u64 = 0x0ef1 << 32;
const OF_AN_IPV4_ADDRESS: u64 = 0x0ef2 << 32;
const OF_AN_IPV6_ADDRESS: u64 = 0x0ef3 << 32;
const OF_A_MOVE: u64 = 0x0ef4 << 32;

/// The value and the mask that match [`GATEWAY_MAC`] and every [`host_mac`].
pub(crate) const GATEWAY_MACS: (u64, u64) = (0x0ef0 << 32, 0xfffe << 32);
/// The value and the mask that match every [`host_mac`].
pub(crate) const HOST_MACS: (u64, u64) = (OF_A_HOST, 0xffff << 32);

/// Whether `mac` is of any of the kinds here.
pub fn is_own_mac(mac: MacAddr) -> bool {
    mac.to_bits() >> 34 == GATEWAY_MAC.to_bits() >> 34
}

/// The routers on one host, as other hosts and a provider's machines know them.
pub fn host_mac(host: Option<&Name>) -> MacAddr {
    let digest = Digest::new().text(host.map_or("", Name::as_str));
    MacAddr::from_bits(OF_A_HOST | digest.finish() >> 32)
}

/// Where `host` takes messages about the move of `port` between the hosts `from` and `to`.
pub(crate) fn handover_mac(port: &Name, [from, to]: [&Name; 2], host: &Name) -> MacAddr {
    let digest = Digest::new().text(port).text(from).text(to).text(host);
    MacAddr::from_bits(OF_A_MOVE | digest.finish() >> 32)
}

/// The MAC of a public address, or of the uplink whose first address this is. It moves with the
/// address, so the neighbours' caches stay right.
pub fn outside_mac(address: IpAddr) -> MacAddr {
    MacAddr::from_bits(match address {
        IpAddr::V4(v4) => OF_AN_IPV4_ADDRESS | u64::from(v4.to_bits()),
        IpAddr::V6(v6) => {
            let digest =
                Digest::new().number((v6.to_bits() >> 64) as u64).number(v6.to_bits() as u64);
            OF_AN_IPV6_ADDRESS | digest.finish() >> 32
        }
    })
}
