//! What a port holds alone, and how it must fit the objects around it.

use std::net::IpAddr;

use crate::draft::Candidate;
use crate::error::{Result, excerpt, refuse};
use crate::kinds::bridge::DEVICE_NAME;
use crate::kinds::host::VTEP;
use crate::kinds::network::VNI;
use crate::spec::{Unique, Uniqueness, check, taken};
use crate::virtual_addresses::VIRTUAL;
use crate::{BridgeMode, DEFAULT_BRIDGE, Kind, Name, Port, Snapshot};

/// The `dst_port` of a VXLAN port that has none.
const VXLAN_PORT: &str = "4789";
const SHARE_AS_PAIR: &str = "give each port its own; a shared one goes in `address_pairs`";

pub(crate) static MAC: Uniqueness = Uniqueness(|mac, holder| {
    let what = format!("the MAC {} on network `{}`", mac.value, mac.scope());
    taken(what, holder, SHARE_AS_PAIR).in_key("mac")
});

pub(crate) static IP: Uniqueness = Uniqueness(|ip, holder| {
    let what = format!("the address {} on network `{}`", ip.value, ip.scope());
    taken(what, holder, SHARE_AS_PAIR).in_item(&ip.value).in_key("ips")
});

static IFACE_ID: Uniqueness = Uniqueness(|id, holder| {
    let what = format!("the id `{}`", excerpt(&id.value.to_string()));
    taken(what, holder, "give each port its own").in_key("iface_id")
});

/// Within a plain port's bridge. With no scope, among the ports on networks.
static NUMBER: Uniqueness = Uniqueness(|number, holder| {
    let mend = "give each port of a bridge its own, or leave `ofport` out";
    taken(format!("port number {}", number.value), holder, mend).in_key("ofport")
});

/// The settings by which the switch tells tunnels apart.
static TUNNEL: Uniqueness = Uniqueness(|_, holder| {
    let mend = "the switch takes one such tunnel: change `remote_ip` or `key`";
    taken("a tunnel with these ends and this key", holder, mend).in_key("options")
});

pub(super) fn uniques(name: &Name, port: &Port, snapshot: &Snapshot) -> Vec<Unique> {
    let mut uniques = Vec::new();
    if let Some(network) = &port.network {
        uniques.extend(port.mac.map(|mac| MAC.within(network, mac)));
        uniques.extend(port.ips.iter().map(|&ip| IP.within(network, ip)));
        uniques.extend(port.public_ip.map(|ip| VIRTUAL.of(IpAddr::V4(ip))));
    }
    if !snapshot.is_local(port) {
        return uniques;
    }
    uniques.push(match port.iface_id() {
        Some(iface_id) => IFACE_ID.of(iface_id),
        None => DEVICE_NAME.within(port.interface().unwrap_or(name), ()),
    });
    uniques.extend(port.ofport.map(|number| match port.bridge() {
        Some(bridge) => NUMBER.within(bridge, number),
        None => NUMBER.of(number),
    }));
    if port.is_tunnel() {
        let dst_port = port.option("dst_port").filter(|number| *number != VXLAN_PORT);
        let ends = ["remote_ip", "local_ip"].map(|key| port.option(key));
        let settings = format!("{:?}", (port.device_type(), ends, port.tunnel_key(), dst_port));
        uniques.push(TUNNEL.of(settings.as_str()));
    }
    uniques
}

pub(super) fn check(candidate: &Candidate, name: &Name, port: &Port) -> Result<()> {
    if candidate.snapshot.is_local(port) {
        check_device_name(name, port)?;
        check_tunnel(candidate, port)?;
        check_number(candidate, port)?;
    } else if let (Some(network), Some(host)) = (port.network(), port.host()) {
        candidate.check_reachable(network, host)?;
    }
    check_move(candidate, port)?;
    check_bridge(candidate, name, port)
}

/// The two hosts of a move hand the guest over on its own network.
fn check_move(candidate: &Candidate, port: &Port) -> Result<()> {
    let (Some(target), Some(name)) = (port.moving_to(), port.network()) else { return Ok(()) };
    let Some(network) = candidate.snapshot.networks().get(name) else { return Ok(()) };
    if network.vni.is_none() && network.provider().is_none() {
        let cause = format!("network `{name}` stays on one host, so its guests cannot move");
        return refuse("moving_to", cause, "give it a `vni` or a `provider`");
    }
    let lacks_vtep = |host: &&Name| {
        candidate.snapshot.hosts().get(*host).is_some_and(|host| host.vtep().is_none())
    };
    match port.host().into_iter().chain([target]).find(lacks_vtep) {
        Some(host) if network.vni.is_some() => {
            let cause = format!("host `{host}` has no `vtep`, so `{name}` cannot reach it");
            refuse("moving_to", cause, format!("add a `vtep` to host `{host}`"))
        }
        _ => Ok(()),
    }
}

fn check_device_name(name: &str, port: &Port) -> Result<()> {
    if port.iface_id.is_some() {
        return Ok(());
    }
    let device = port.interface.as_deref().unwrap_or(name);
    if device == DEFAULT_BRIDGE {
        let cause = format!("the device name `{device}` is kept for the networks' bridge");
        return refuse("interface", cause, "choose another");
    }
    if !port.is_kernel_device() {
        return Ok(());
    }
    check::device_name(device)
        .map_err(|error| error.suggest("name the device with `interface`, or bind with `iface_id`"))
}

/// A user's VXLAN port must neither equal the overlays' port nor take its incoming traffic.
fn check_tunnel(candidate: &Candidate, port: &Port) -> Result<()> {
    if port.device_type() != "vxlan" || candidate.index.overlays == 0 {
        return Ok(());
    }
    let udp_port = candidate.snapshot.vxlan_port();
    if port.option("dst_port").unwrap_or(VXLAN_PORT) != udp_port.to_string() {
        return Ok(());
    }
    let held =
        |value: Option<Unique>| value.is_some_and(|it| !candidate.index.holders(&it).is_empty());
    let (remote, key) = (port.option("remote_ip").unwrap_or_default(), port.tunnel_key());
    let our_peer = remote == "flow" || held(remote.parse().ok().map(|ip: IpAddr| VTEP.of(ip)));
    let our_key = key == "flow" || held(parse_key(key).map(|vni| VNI.of(vni)));
    if our_peer && our_key {
        let cause = format!(
            "this tunnel duplicates the one that carries the overlay networks, \
             on UDP port {udp_port}"
        );
        return refuse("options", cause, "give it another `dst_port`, `remote_ip` or `key`");
    }
    Ok(())
}

fn parse_key(key: &str) -> Option<u32> {
    key.strip_prefix("0x").map_or_else(|| key.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}

/// Guests and mirrors' outputs share the numbers of the networks' bridge, but hold them apart.
fn check_number(candidate: &Candidate, port: &Port) -> Result<()> {
    let rival = match (port.ofport, port.bridge(), candidate.snapshot.networks_bridge()) {
        (Some(number), None, Some(shared)) => NUMBER.within(shared, number),
        (Some(number), Some(own), Some(shared)) if own == shared => NUMBER.of(number),
        _ => return Ok(()),
    };
    candidate.index.holders(&rival).first().map_or(Ok(()), |holder| Err(rival.taken_by(holder)))
}

fn check_bridge(candidate: &Candidate, port_name: &Name, port: &Port) -> Result<()> {
    let has_a_use = || {
        let id = (Kind::Port, port_name.clone());
        let mut users = candidate.index.referrers(candidate.snapshot, &id);
        users.any(|(kind, _)| matches!(kind, Kind::Mirror | Kind::Service))
    };
    let Some(name) = port.bridge() else { return Ok(()) };
    match candidate.snapshot.bridges.get(name) {
        Some(bridge) if bridge.external => refuse(
            "bridge",
            format!("bridge `{name}` is external, so flowsnap adds no ports to it"),
            "leave this port to the bridge's owner, or remove `external`",
        ),
        Some(bridge) if bridge.mode() == BridgeMode::Networks && !has_a_use() => refuse(
            "bridge",
            format!("`{name}` is the networks' bridge, where a plain port would get no traffic"),
            "put `network` in place of `bridge`, use another bridge, or make it a mirror's `output` or a \
             service's `port`",
        ),
        _ => Ok(()),
    }
}
