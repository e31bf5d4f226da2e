//! How a port's addresses must fit a router and the addresses that flowsnap answers for.

use std::net::IpAddr;

use flowsnap_flow::MacAddr;

use crate::draft::Candidate;
use crate::error::{Result, refuse};
use crate::kinds::router::fit::check_span;
use crate::{ConfigError, Kind, Name, Port, virtual_addresses};

/// The first of the MACs that the compiler makes for routers. They share its first 14 bits.
const OWN_MACS: u64 = 0x0ef0 << 32;

pub(super) fn check(candidate: &Candidate, name: &Name, port: &Port) -> Result<()> {
    let Some(network) = port.network() else { return Ok(()) };
    let (router, asker) = (candidate.router_of(network), (Kind::Port, name.clone()));
    let is_ours = |mac: &MacAddr| mac.to_bits() >> 34 == OWN_MACS >> 34;
    let mut macs = port.mac().into_iter().chain(port.address_pairs().iter().map(|pair| pair.mac()));
    if let Some(mac) = macs.find(is_ours).filter(|_| !candidate.subnets_of(network).is_empty()) {
        let cause = format!("routers have the MACs from 0e:f0 to 0e:f3, and so may have {mac}");
        return refuse("mac", cause, "on a network with `subnets`, use one that starts otherwise");
    }
    for &ip in port.ips() {
        let is_gateway = candidate.subnets_of(network).iter().any(|it| it.gateway() == Some(ip));
        let free = match router.filter(|_| is_gateway) {
            Some((router, _)) => Err(ConfigError::new(format!(
                "{ip} is the gateway of network `{network}`, which router `{router}` has"
            ))
            .suggest("give the port another address")),
            None => virtual_addresses::check_free(candidate, &asker, network, ip),
        };
        free.map_err(|error| error.in_item(ip).in_key("ips"))?;
    }
    if let Some((name, router)) = router {
        check_span(candidate, name, router).map_err(|error| error.in_key("host"))?;
    }
    let Some(public) = port.public_ip().map(IpAddr::V4) else { return Ok(()) };
    let checked = match router.and_then(|(_, router)| router.uplink()) {
        Some(uplink) => (candidate.check_on_uplink(uplink.network(), public))
            .and_then(|()| check_private(candidate, network, port))
            .and_then(|()| {
                virtual_addresses::check_unused(candidate, &asker, uplink.network(), public)
            }),
        None => Err(ConfigError::new(format!("network `{network}` has no router with an uplink"))
            .suggest("give it one, or remove `public_ip`")),
    };
    checked.map_err(|error| error.in_key("public_ip"))
}

fn check_private(candidate: &Candidate, network: &Name, port: &Port) -> Result<()> {
    let private = port.ips().first().filter(|ip| ip.is_ipv4());
    match private.and_then(|&ip| candidate.subnet_with(network, ip)?.gateway()) {
        Some(_) => Ok(()),
        None => Err(ConfigError::new("the port's lowest IPv4 address is in no routed subnet")
            .suggest(format!("give it one in a subnet of `{network}` that has a `gateway`"))),
    }
}
