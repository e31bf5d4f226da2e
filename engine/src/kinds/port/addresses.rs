//! How a port's addresses must fit a router and the addresses that flowsnap answers for.

use std::net::IpAddr;

use crate::draft::Candidate;
use crate::error::Result;
use crate::kinds::router::fit::check_span;
use crate::{ConfigError, Kind, Name, Port, virtual_addresses};

pub(super) fn check(candidate: &Candidate, name: &Name, port: &Port) -> Result<()> {
    let Some(network) = port.network() else { return Ok(()) };
    let (router, asker) = (candidate.router_of(network), (Kind::Port, name.clone()));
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
