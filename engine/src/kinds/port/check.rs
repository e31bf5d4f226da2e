//! What can be told about a port by looking at it alone.

use std::ops::RangeInclusive;

use flowsnap_flow::{MacAddr, OfPort};

use super::{bfd, vlans};
use crate::document::Node;
use crate::document::values::{self, Fields, parse_prefix};
use crate::error::{Result, refuse};
use crate::spec::check::{
    device_name, domain_name, first_given, in_range, name, settings, storable, unicast,
};
use crate::{ConfigError, Port};

pub(crate) const MTUS: RangeInclusive<u16> = 68..=u16::MAX;
pub(super) const OFPORTS: RangeInclusive<u16> = 1..=OfPort::MAX.get();

pub(super) fn check(name: &str, port: &Port) -> Result<()> {
    match (&port.network, &port.bridge) {
        (Some(_), None) => on_network(port)?,
        (None, Some(_)) => plain(port)?,
        (Some(_), Some(_)) => {
            return refuse(
                "bridge",
                "a port cannot have both `network` and `bridge`",
                "remove one",
            );
        }
        (None, None) => {
            return Err(ConfigError::new("the port has neither `network` nor `bridge`")
                .suggest("add `network` for a guest, or `bridge` for an ordinary port"));
        }
    }
    interface(port)?;
    options(port.interface.as_deref().unwrap_or(name), port)?;
    bfd::check(port).map_err(|error| error.in_key("bfd"))
}

fn on_network(port: &Port) -> Result<()> {
    let stray = first_given([
        ("tag", port.tag.is_some()),
        ("trunks", !port.trunks.is_empty()),
        ("vlan_mode", port.vlan_mode.is_some()),
    ]);
    if let Some(key) = stray {
        let cause = format!("`{key}` is for plain ports: guests send untagged frames");
        return refuse(key, cause, "remove it; a provider network has a `vlan`");
    }
    let Some(mac) = port.mac else {
        return refuse("mac", "a port on a network needs a `mac`", "add `mac = \"02:...\"`");
    };
    station("mac", mac)?;
    port.address_pairs.iter().try_for_each(|pair| station("address_pairs", pair.mac()))?;
    for &ip in &port.ips {
        unicast(ip).map_err(|error| error.in_item(ip).in_key("ips"))?;
    }
    port.hostname().map_or(Ok(()), domain_name).map_err(|error| error.in_key("hostname"))?;
    moving(port)?;
    if !port.port_security && !port.groups.is_empty() {
        let cause = "a port without port security has no rules, so its groups would not protect it";
        return refuse("groups", cause, "remove `groups` or `port_security = false`");
    }
    controls(port)
}

fn controls(port: &Port) -> Result<()> {
    port.limits.check().map_err(|error| error.in_key("limits"))?;
    if !port.port_security && port.log_denied {
        let cause = "a port without port security has no rules, so nothing is denied";
        return refuse("log_denied", cause, "remove `log_denied` or `port_security = false`");
    }
    if !port.port_security && port.limits.connections.is_some() {
        let cause =
            "a port without port security has no rules, which admit the connections that count";
        let refusal =
            refuse("connections", cause, "remove `connections` or `port_security = false`");
        return refusal.map_err(|error| error.in_key("limits"));
    }
    Ok(())
}

fn moving(port: &Port) -> Result<()> {
    match (port.host(), port.moving_to()) {
        (None, Some(_)) => {
            refuse("moving_to", "a port that moves needs a `host`", "name the host that it is on")
        }
        (Some(host), Some(target)) if host == target => {
            let cause = format!("the port is on host `{host}` already");
            refuse("moving_to", cause, "remove `moving_to`, which ends the move")
        }
        _ => Ok(()),
    }
}

fn station(key: &str, mac: MacAddr) -> Result<()> {
    if mac.is_multicast() || mac == MacAddr::ZERO {
        let cause = format!("{mac} is not a unicast MAC address");
        return refuse(key, cause, "use one whose first byte is even, such as 02");
    }
    Ok(())
}

fn plain(port: &Port) -> Result<()> {
    let stray = first_given([
        ("groups", !port.groups.is_empty()),
        ("ips", !port.ips.is_empty()),
        ("address_pairs", !port.address_pairs.is_empty()),
        ("port_security", !port.port_security),
        ("limits", !port.limits.is_empty()),
        ("log_denied", port.log_denied),
        ("hostname", port.hostname.is_some()),
        ("public_ip", port.public_ip.is_some()),
        ("moving_to", port.moving_to.is_some()),
    ]);
    if let Some(key) = stray {
        let cause = format!("`{key}` is for ports on a network");
        return refuse(key, cause, "remove it, or put `network` in place of `bridge`");
    }
    if port.mac.is_some() && !port.is_internal() {
        let cause = "`mac` is for ports on a network, and for internal ones";
        return refuse(
            "mac",
            cause,
            "remove it, add `type = \"internal\"`, or give it a `network`",
        );
    }
    port.mac.map_or(Ok(()), |mac| station("mac", mac))?;
    vlans::check(port.vlan_mode, port.tag, &port.trunks)
}

fn interface(port: &Port) -> Result<()> {
    in_range("ofport", port.ofport, OFPORTS)?;
    in_range("mtu", port.mtu, MTUS)?;
    storable("type", port.device_type())?;
    if let Some(interface) = &port.interface {
        let check = if port.is_kernel_device() { device_name } else { name };
        check(interface).map_err(|error| error.in_key("interface"))?;
    }
    let Some(iface_id) = port.iface_id() else { return Ok(()) };
    if iface_id.is_empty() {
        return refuse("iface_id", "`iface_id` is empty", "give the interface's `iface-id`");
    }
    let ours = first_given([
        ("interface", port.interface.is_some()),
        ("type", port.device_type.is_some()),
        ("options", !port.options.is_empty()),
    ]);
    if let Some(key) = ours {
        let cause = format!("with `iface_id`, whoever plugs the interface chooses its `{key}`");
        return refuse(key, cause, format!("remove `{key}` or `iface_id`"));
    }
    storable("iface_id", iface_id)
}

fn options(interface: &str, port: &Port) -> Result<()> {
    settings("options", &port.options)?;
    let needed = match port.device_type() {
        "patch" => "peer",
        _ if port.is_tunnel() => "remote_ip",
        _ => return Ok(()),
    };
    match port.option(needed) {
        None | Some("") => refuse(
            "options",
            format!("a {} port needs the option `{needed}`", port.device_type()),
            format!("add `options = {{ {needed} = \"...\" }}`"),
        ),
        Some(peer) if needed == "peer" && peer == interface => {
            refuse("options", "a patch port cannot be its own peer", "name the other end")
        }
        Some(_) => Ok(()),
    }
}

/// `ip address` shows one address with its network's length. In a pair that means the whole network.
pub(super) fn doubt_pair(pair: &Node) -> Result<()> {
    Fields::any(pair)?.required("ip", |node| {
        let (written, meant) = (values::text(node)?, values::prefix(node)?);
        let address = written.split('/').next().unwrap_or(written);
        if parse_prefix(address)?.address() == meant.address() {
            return Ok(());
        }
        Err(ConfigError::new(format!("`{written}` lets the port use every address in {meant}"))
            .suggest(format!("write `{address}` for that one address, or `{meant}` for all")))
    })
}
