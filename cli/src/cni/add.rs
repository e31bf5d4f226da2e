//! `ADD`: from a bare namespace to an active port, or to nothing at all.

use std::net::IpAddr;
use std::time::Duration;

use flowsnap::{Family, MacAddr, Prefix};
use flowsnap_compile::Digest;
use serde_json::{Map, Value, json};

use super::attachment::Attachment;
use super::daemon::Daemon;
use super::error::{Code, Error, Result};
use super::ipam::Ipam;
use super::remove::remove;
use super::result::Outcome;
use super::settings::{NEWEST, Settings, Wanted, optional};
use super::wire::{self, Sandbox, Wire};

/// The failure may be that the switch is away, and the runtime has waited for that once already.
const UNDO_WAIT: Duration = Duration::from_secs(2);
const MAC_OF_IPV4: u64 = 0x0af4 << 32;
const MAC_OF_IPV6: u64 = 0x0af6 << 32;

pub(super) fn add(settings: &Settings) -> Result<Value> {
    let (wanted, attachment) = (settings.wanted()?, Attachment::of_environment(settings)?);
    let (ipam, daemon) = (Ipam::find(settings)?, Daemon::of(settings));
    let earlier: Outcome = optional(&settings.whole, "prevResult")?.unwrap_or_default();
    let dns = optional(&settings.whole, "dns")?.unwrap_or_default();
    let sandbox = Sandbox::of_environment()?;
    let network = daemon.network(&wanted.network)?;
    let mtu = wanted.mtu.map_or_else(|| mtu_of(&network, &daemon), Ok)?;
    let port = attachment.port();
    let wire = Wire { host_end: &port, interface: &attachment.interface, sandbox: &sandbox };
    clear_the_way(settings, &attachment, &wire)?;

    let own = lease(&ipam, &attachment)
        .and_then(|lease| check_subnets(&lease, &wanted, &network).map(|()| lease))
        .and_then(|lease| attach(settings, &wanted, &attachment, &wire, mtu, lease));
    let mut own = own.map_err(|error| match remove(settings, &attachment, UNDO_WAIT) {
        Ok(()) => error,
        Err(why) => error.help(&format!("a DEL must remove what is left: {}", why.cause())),
    })?;
    let choices = [dns, std::mem::take(&mut own.dns), dns_of(&network)];
    own.dns = choices.into_iter().find(|dns| !dns.is_empty()).unwrap_or_default();
    let mut answer = json!(joined(earlier, own));
    answer["cniVersion"] = settings.version.as_str().into();
    Ok(answer)
}

/// Refuses while nothing has been made, since undoing would take away what is in use.
fn clear_the_way(settings: &Settings, attachment: &Attachment, wire: &Wire) -> Result {
    let Wire { host_end, interface, sandbox } = *wire;
    let taken = |cause: String| Err(Error::new(Code::Exists, cause));
    if sandbox.enter(|| wire::find(interface))?.is_some() {
        return taken(format!("the container has an interface {interface} already"));
    }
    if wire::find(host_end)?.is_some() {
        return taken(format!("the container is attached already, by {host_end}: DEL it first"));
    }
    match Daemon::of(settings).find("ports", host_end)? {
        None => Ok(()),
        // Its namespace went with no DEL, as in a reboot.
        Some(port) if attachment.owns(&port) => remove(settings, attachment, settings.timeout),
        Some(_) => {
            taken(format!("the daemon has a port `{host_end}` that is not this container's"))
        }
    }
}

fn lease(ipam: &Ipam, attachment: &Attachment) -> Result<Outcome> {
    serde_json::from_slice(&ipam.ask("ADD", attachment)?).map_err(|error| {
        Error::new(Code::Undecodable, format!("cannot read the IPAM plugin's result: {error}"))
    })
}

/// The subnet is written in two places, and a container outside the network's would reach no router.
fn check_subnets(lease: &Outcome, wanted: &Wanted, network: &Value) -> Result {
    let subnets = network["subnets"].as_array().into_iter().flatten();
    let subnets =
        Vec::from_iter(subnets.filter_map(|it| it["prefix"].as_str()?.parse::<Prefix>().ok()));
    for ip in lease.ips.iter().map(|it| it.address.ip) {
        let alike = Vec::from_iter(subnets.iter().filter(|it| it.family() == Family::of(ip)));
        if let Some(first) = alike.first().filter(|_| !alike.iter().any(|it| it.contains(ip))) {
            let cause =
                format!("`ipam` gave {ip}, which is in no subnet of network `{}`", wanted.network);
            return Err(
                Error::new(Code::BadSettings, cause).help(&format!("give it a range in {first}"))
            );
        }
    }
    Ok(())
}

/// Gives the `lease` back with its interfaces: the host's end, and then the container's.
fn attach(
    settings: &Settings,
    wanted: &Wanted,
    attachment: &Attachment,
    wire: &Wire,
    mtu: u16,
    mut lease: Outcome,
) -> Result<Outcome> {
    let ips = Vec::from_iter(lease.ips.iter().map(|it| it.address.ip));
    let lowest = ips.iter().min();
    let lowest = lowest.ok_or_else(|| Error::new(Code::BadSettings, "`ipam` gave no address"))?;
    let mac = wanted.mac.unwrap_or_else(|| mac_of(*lowest));
    wire.lay(mac, mtu, &lease)?;
    let port = json!({
        "network": wanted.network,
        "mac": mac.to_string(),
        "ips": ips,
        "groups": wanted.groups,
        "labels": attachment.labels(),
    });
    Daemon::of(settings).put_port(wire.host_end, &port, settings.timeout)?;
    let host_mac = wire.fit_to_datapath()?.mac.map(|mac| mac.to_string());
    lease.interfaces = vec![
        json!({ "name": wire.host_end, "mac": host_mac }),
        json!({ "name": wire.interface, "mac": mac.to_string(), "sandbox": wire.sandbox.path }),
    ];
    if settings.version == NEWEST {
        lease.interfaces.iter_mut().for_each(|interface| interface["mtu"] = mtu.into());
    }
    Ok(lease)
}

/// The MAC follows from the address, so neighbours' caches stay right when another container gets it.
fn mac_of(ip: IpAddr) -> MacAddr {
    MacAddr::from_bits(match ip {
        IpAddr::V4(v4) => MAC_OF_IPV4 | u64::from(v4.to_bits()),
        // Addresses that differ only in their last 32 bits never get one MAC.
        IpAddr::V6(v6) => {
            let bits = v6.to_bits();
            let digest = Digest::new().number((bits >> 64) as u64).number(bits as u64 >> 32);
            MAC_OF_IPV6 | u64::from(digest.finish() as u32 ^ bits as u32)
        }
    })
}

/// What a lease on this network would say.
fn mtu_of(network: &Value, daemon: &Daemon) -> Result<u16> {
    if let Some(mtu) = network["dhcp"]["mtu"].as_u64().and_then(|mtu| mtu.try_into().ok()) {
        return Ok(mtu);
    }
    if network["vni"].is_null() {
        return Ok(1500);
    }
    let hosts = daemon.get("hosts")?;
    let mut vteps =
        hosts.as_object().into_iter().flatten().filter_map(|(_, it)| it["vtep"].as_str());
    Ok(if vteps.any(|vtep| vtep.contains(':')) { 1430 } else { 1450 })
}

fn dns_of(network: &Value) -> Map<String, Value> {
    let given =
        |(to, from): (&str, &str)| Some((to.to_owned(), network["dhcp"].get(from)?.clone()));
    [("nameservers", "dns"), ("search", "search")].into_iter().filter_map(given).collect()
}

/// Adds this plugin's result to that of the plugins before it in a chain.
fn joined(mut earlier: Outcome, mut own: Outcome) -> Outcome {
    earlier.interfaces.append(&mut own.interfaces);
    let last = earlier.interfaces.len() as i64 - 1;
    own.ips.iter_mut().for_each(|ip| ip.interface = Some(last));
    earlier.ips.append(&mut own.ips);
    earlier.routes.append(&mut own.routes);
    if !own.dns.is_empty() {
        earlier.dns = own.dns;
    }
    earlier
}
