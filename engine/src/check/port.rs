use std::ops::RangeInclusive;

use flowsnap_flow::{MacAddr, OfPort};

use super::{device_name, first_given, in_range, settings, storable, unicast};
use crate::error::{Result, excerpt, one_of, refuse};
use crate::{ConfigError, Port};

const VLANS: RangeInclusive<u16> = 0..=4095;
const MTUS: RangeInclusive<u16> = 68..=u16::MAX;

/// The switch ignores a key that it does not know, so a slip would go unnoticed.
const BFD_KEYS: &[&str] = &[
    "enable",
    "min_rx",
    "min_tx",
    "mult",
    "decay_min_rx",
    "forwarding_if_rx",
    "cpath_down",
    "check_tnl_key",
    "oam",
    "bfd_local_src_mac",
    "bfd_local_dst_mac",
    "bfd_remote_dst_mac",
    "bfd_src_ip",
    "bfd_dst_ip",
];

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
    bfd(port).map_err(|error| error.in_key("bfd"))
}

fn on_network(port: &Port) -> Result<()> {
    let stray = first_given([("tag", port.tag.is_some()), ("trunks", !port.trunks.is_empty())]);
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
    if !port.port_security && !port.groups.is_empty() {
        let cause = "a port without port security has no rules, so its groups would not protect it";
        return refuse("groups", cause, "remove `groups` or `port_security = false`");
    }
    Ok(())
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
        ("mac", port.mac.is_some()),
        ("ips", !port.ips.is_empty()),
        ("address_pairs", !port.address_pairs.is_empty()),
        ("port_security", !port.port_security),
    ]);
    if let Some(key) = stray {
        let cause = format!("`{key}` is for ports on a network");
        return refuse(key, cause, "remove it, or put `network` in place of `bridge`");
    }
    if port.tag.is_some() && !port.trunks.is_empty() {
        return refuse(
            "trunks",
            "the switch ignores `trunks` on a port with a `tag`",
            "remove one",
        );
    }
    in_range("tag", port.tag, VLANS)?;
    in_range("trunks", port.trunks.last().copied(), VLANS)
}

fn interface(port: &Port) -> Result<()> {
    in_range("ofport", port.ofport, 1..=OfPort::MAX.get())?;
    in_range("mtu", port.mtu, MTUS)?;
    storable("type", port.device_type())?;
    if let Some(interface) = &port.interface {
        device_name(interface).map_err(|error| error.in_key("interface"))?;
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

fn bfd(port: &Port) -> Result<()> {
    for (key, value) in &port.bfd {
        if !BFD_KEYS.contains(&key.as_str()) {
            let cause = format!("unknown key `{}`", excerpt(key));
            let known = one_of(key, BFD_KEYS.iter().copied());
            return refuse(key, cause, known).map_err(ConfigError::blaming_key);
        }
        storable(key, value)?;
        let wanted = match key.as_str() {
            "enable" if value.parse::<bool>().is_err() => "`true` or `false`",
            "min_rx" | "min_tx" | "mult" if value.parse::<u32>().is_err() => "a whole number",
            _ => continue,
        };
        return refuse(key, format!("unknown value `{}`", excerpt(value)), format!("use {wanted}"));
    }
    let enabled = port.bfd.get("enable").is_some_and(|enable| enable == "true");
    if enabled && port.option("remote_ip") == Some("flow") {
        let cause = "BFD never comes up on a tunnel whose `remote_ip` is `flow`";
        return refuse("enable", cause, "give the tunnel a fixed `remote_ip`");
    }
    Ok(())
}
