//! `CHECK`: whether an attachment is still as `ADD` left it.

use std::time::Duration;

use flowsnap::MacAddr;
use serde_json::{Value, json};

use super::attachment::Attachment;
use super::daemon::Daemon;
use super::error::{Code, Error, Result};
use super::ipam::Ipam;
use super::result::{Address, Outcome};
use super::settings::{Settings, Wanted, required};
use super::wire::{self, Sandbox};
use crate::netlink::{addresses, routes};

/// `ADD` has waited for the port, so this only bridges a moment's repair.
const ACTIVE_WAIT: Duration = Duration::from_secs(2);

pub(super) fn check(settings: &Settings) -> Result {
    let (wanted, attachment) = (settings.wanted()?, Attachment::of_environment(settings)?);
    let added: Outcome = required(&settings.whole, "prevResult")?;
    let (sandbox, daemon) = (Sandbox::of_environment()?, Daemon::of(settings));
    let (name, interface) = (attachment.port(), attachment.interface.as_str());

    let is_ours = |it: &Value| it["name"] == interface && it["sandbox"].is_string();
    let index = added.interfaces.iter().position(is_ours);
    let index =
        index.ok_or_else(|| broken(format!("`prevResult` has no interface {interface}")))?;
    let ips = added.ips.iter().filter(|ip| ip.interface == Some(index as i64));
    let ips = Vec::from_iter(ips.map(|ip| ip.address));

    let port = daemon.find("ports", &name)?.filter(|port| attachment.owns(port));
    let port = port.ok_or_else(|| broken(format!("the daemon has no port `{name}`")))?;
    check_port(&port, &wanted, &ips).map_err(|error| error.of(&format!("port `{name}`")))?;
    let mac = port["mac"].as_str().and_then(|mac| mac.parse().ok());
    sandbox.enter(|| check_inside(interface, mac, &ips, &added))?;
    ensure(wire::existing(&name)?.is_up, || format!("{name} is down"))?;
    daemon.await_active(&name, ACTIVE_WAIT.min(settings.timeout))?;
    Ipam::find(settings)?.ask("CHECK", &attachment).map(drop)
}

/// Further groups and addresses are no fault: an operator may add them through the daemon.
fn check_port(port: &Value, wanted: &Wanted, ips: &[Address]) -> Result {
    let has = |key: &str, item: Value| port[key].as_array().is_some_and(|it| it.contains(&item));
    let network = &wanted.network;
    ensure(port["network"] == **network, || format!("it has left the network `{network}`"))?;
    ensure(port["port_security"] != false, || "its port security is off".into())?;
    for group in &wanted.groups {
        ensure(has("groups", json!(group)), || format!("it has left the group `{group}`"))?;
    }
    ips.iter().try_for_each(|it| ensure(has("ips", json!(it.ip)), || format!("it lacks {}", it.ip)))
}

fn check_inside(interface: &str, mac: Option<MacAddr>, ips: &[Address], added: &Outcome) -> Result {
    let link = wire::existing(interface)?;
    ensure(link.is_up, || format!("{interface} is down"))?;
    ensure(link.mac == mac, || format!("{interface} has another MAC than its port"))?;
    let present = addresses::of(link.index).map_err(Error::failed_to("list the addresses"))?;
    for address in ips {
        let is_there = present.contains(&(address.ip, address.prefix.length()));
        ensure(is_there, || format!("{interface} lacks the address {address}"))?;
    }
    // A later plugin may have moved a route to another table or gateway.
    let present = routes::destinations().map_err(Error::failed_to("list the routes"))?;
    added.routes.iter().try_for_each(|route| {
        ensure(present.contains(&route.dst.prefix), || {
            format!("there is no route to {}", route.dst)
        })
    })
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(broken(otherwise())) }
}

fn broken(cause: String) -> Error {
    Error::new(Code::Broken, cause)
}
