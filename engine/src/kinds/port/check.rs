//! What can be told about a port by looking at it alone.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use flowsnap_flow::{MacAddr, OfPort};

use crate::document::Node;
use crate::document::forms::{self, Form};
use crate::document::schema::{self, Property};
use crate::document::values::{self, Fields, parse_prefix};
use crate::error::{Result, excerpt, one_of, refuse};
use crate::spec::check::{
    device_name, domain_name, first_given, in_range, settings, storable, unicast,
};
use crate::{ConfigError, Port, Settings};

pub(super) const VLANS: RangeInclusive<u16> = 0..=4095;
pub(super) const MTUS: RangeInclusive<u16> = 68..=u16::MAX;
pub(super) const OFPORTS: RangeInclusive<u16> = 1..=OfPort::MAX.get();

/// The switch ignores a key that it does not know, so a slip would go unnoticed.
static BFD_KEYS: LazyLock<Vec<Property>> = LazyLock::new(|| {
    let (flag, count) = (schema::flag, || schema::number(0..=u32::MAX));
    let (mac, address) = (|| forms::mac().shape.schema, || forms::address().shape.schema);
    let keys = [
        ("enable", flag(), "Turns it on."),
        ("min_rx", count(), "The shortest interval for receiving, in milliseconds."),
        ("min_tx", count(), "The shortest interval for sending, in milliseconds."),
        ("mult", count(), "How many missed packets mean that the link is down."),
        ("decay_min_rx", count(), "The interval for receiving on an idle link."),
        ("forwarding_if_rx", flag(), "Counts any traffic as a sign of life."),
        ("cpath_down", flag(), "Tells the peer that the path beyond is down."),
        ("check_tnl_key", flag(), "Takes only packets whose tunnel key is 0."),
        ("oam", flag(), "Sets the tunnel's OAM flag on its packets."),
        ("bfd_local_src_mac", mac(), "The source MAC of its packets."),
        ("bfd_local_dst_mac", mac(), "The destination MAC of its packets."),
        ("bfd_remote_dst_mac", mac(), "The destination MAC that the peer must use."),
        ("bfd_src_ip", address(), "The source address of its packets."),
        ("bfd_dst_ip", address(), "The destination address of its packets."),
    ];
    keys.map(|(key, schema, about)| Property::new(key, schema, about)).into()
});

pub(super) fn bfd_settings() -> Form<Settings> {
    let mut form = forms::settings();
    form.shape.schema = schema::table(BFD_KEYS.iter().cloned(), false);
    form
}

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
    port.hostname().map_or(Ok(()), domain_name).map_err(|error| error.in_key("hostname"))?;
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
        ("hostname", port.hostname.is_some()),
        ("public_ip", port.public_ip.is_some()),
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
    in_range("ofport", port.ofport, OFPORTS)?;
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
        if BFD_KEYS.iter().all(|known| known.key != key) {
            let cause = format!("unknown key `{}`", excerpt(key));
            let known = one_of(key, BFD_KEYS.iter().map(|known| known.key));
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
