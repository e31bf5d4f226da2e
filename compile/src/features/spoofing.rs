//! Why port security has refused a packet's source, and what would admit it.

use std::net::IpAddr;

use flowsnap_engine::{Port, Prefix};
use flowsnap_flow::{Key, TableId};

use super::port_security::{ADDRESSES, asked_source};
use crate::Stage;

/// The reason, if `packet` was being looked up in `table` for a source that the port `name` may not use.
pub fn refused_source(table: TableId, packet: &Key, name: &str, port: &Port) -> Option<String> {
    let own = port.mac().filter(|_| Stage::of(table) == Some(ADDRESSES))?;
    let (mac, address) = asked_source(packet);
    let link_local = IpAddr::from(own.link_local());
    let owned = port.ips().iter().chain([&link_local]).map(|&it| (own, Prefix::from(it)));
    let pairs =
        Vec::from_iter(owned.chain(port.address_pairs().iter().map(|it| (it.mac(), it.ip()))));
    let has_mac = pairs.iter().any(|pair| pair.0 == mac);
    let Some(address) = address else {
        return (!has_mac)
            .then(|| format!("port security: the MAC {mac} is not {name}'s, which is {own}"));
    };
    if pairs.iter().any(|pair| pair.0 == mac && pair.1.contains(address)) {
        return None;
    }
    let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
    let cause = match (has_mac, pairs.iter().any(|pair| pair.1.contains(address))) {
        (true, true) => {
            format!("{name} has the MAC {mac} and the address {address}, but they are no pair")
        }
        (true, false) if is_link_local => {
            format!(
                "{name}'s link-local address is {link_local}, made from its MAC, and not {address}"
            )
        }
        (true, false) => format!("the address {address} is not {name}'s"),
        (false, _) => format!("the MAC {mac} is not {name}'s, which is {own}"),
    };
    // No pair can have these, which are what a trace's packet has if it omits them.
    if mac.to_bits() == 0 || mac.is_multicast() || address.is_unspecified() {
        return Some(format!("port security: {cause}"));
    }
    let with_mac = if mac == own { String::new() } else { format!(", mac = \"{mac}\"") };
    Some(format!(
        "port security: {cause}; `{{ ip = \"{address}\"{with_mac} }}` in its `address_pairs` would admit it"
    ))
}
