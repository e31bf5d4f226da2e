//! What can be told about an object by looking at it alone.
//!
//! Errors name keys relative to the object; the caller adds its kind and name.

pub(crate) mod action_set;
pub(crate) mod mirror;
mod port;
mod rule;

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::device::MAX_DEVICE_NAME;
use crate::error::{Result, Step, did_you_mean, excerpt, refuse};
use crate::{
    Bridge, BridgeMode, Config, ConfigError, Endpoint, Expectation, FlowSet, Host, Kind, Network,
    Object, Settings,
};

const MAX_NAME: usize = 128;
const VNIS: RangeInclusive<u32> = 1..=0xff_ffff;
const PROVIDER_VLANS: RangeInclusive<u16> = 1..=4094;

pub(crate) fn object(object_name: &str, object: &Object) -> Result<()> {
    name(object_name).map_err(ConfigError::blaming_key)?;
    match object {
        Object::Bridge(it) => bridge(object_name, it),
        Object::Host(it) => host(it),
        Object::Network(it) => network(it),
        Object::AddressSet(_) => Ok(()),
        Object::Group(group) => group.rules().iter().enumerate().try_for_each(|(index, it)| {
            rule::check(it).map_err(|error| error.under(Step::Index(index)).in_key("rules"))
        }),
        Object::Port(it) => port::check(object_name, it),
        Object::FlowSet(set) => flow_set(set),
        Object::Mirror(it) => mirror::check(it),
        Object::Expectation(it) => expectation(it),
    }
}

fn name(name: &str) -> Result<()> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "._:-".contains(c);
    let cause = if name.is_empty() {
        "the name is empty".to_owned()
    } else if let Some(stray) = name.chars().find(|c| !fits(*c)) {
        format!("the name `{}` contains {stray:?}", excerpt(name))
    } else if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        format!("the name `{}` starts with punctuation", excerpt(name))
    } else if name.len() > MAX_NAME {
        format!("the name is {} characters long", name.len())
    } else {
        return Ok(());
    };
    Err(ConfigError::new(cause).suggest(format!(
        "a name is 1 to {MAX_NAME} of `A-Z a-z 0-9 . _ : -`, starting with a letter or digit"
    )))
}

pub(crate) fn device_name(device: &str) -> Result<()> {
    name(device)?;
    if device.len() <= MAX_DEVICE_NAME {
        return Ok(());
    }
    let cause = format!("the device name `{device}` is longer than {MAX_DEVICE_NAME} bytes");
    Err(ConfigError::new(cause).suggest("shorten it"))
}

fn in_range<T: PartialOrd + Display>(
    key: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    match value {
        Some(value) if !range.contains(&value) => refuse(
            key,
            format!("{value} is out of range"),
            format!("`{key}` takes {} to {}", range.start(), range.end()),
        ),
        _ => Ok(()),
    }
}

fn unicast(address: IpAddr) -> Result<()> {
    let broadcast = matches!(address, IpAddr::V4(v4) if v4.is_broadcast());
    if address.is_unspecified() || address.is_multicast() || broadcast {
        return Err(ConfigError::new(format!("{address} is not a unicast address"))
            .suggest("use an address that an interface can have"));
    }
    Ok(())
}

/// The switch's database cannot store a NUL, and would refuse the whole transaction for it.
fn storable(key: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        return refuse(key, "the text contains a NUL character", "remove it");
    }
    Ok(())
}

fn settings(column: &str, settings: &Settings) -> Result<()> {
    let checked = settings.iter().try_for_each(|(k, v)| storable(k, k).and(storable(k, v)));
    checked.map_err(|error| error.in_key(column))
}

/// The first of these keys that is given.
fn first_given<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, given)| given.then_some(key))
}

fn bridge(name: &str, bridge: &Bridge) -> Result<()> {
    device_name(name)?;
    storable("datapath", bridge.datapath().unwrap_or_default())?;
    bridge.other_config().map_or(Ok(()), |other| settings("other_config", other))?;
    let managed = first_given([
        ("mode", bridge.mode() != BridgeMode::Learning),
        ("datapath", bridge.datapath.is_some()),
        ("other_config", bridge.other_config.is_some()),
    ]);
    match managed {
        Some(key) if bridge.external => refuse(
            key,
            format!("flowsnap does not set `{key}` on an external bridge"),
            format!("remove `{key}` or `external`"),
        ),
        _ => Ok(()),
    }
}

fn host(host: &Host) -> Result<()> {
    host.vtep.map_or(Ok(()), unicast).map_err(|error| error.in_key("vtep"))?;
    in_range("vxlan_port", host.vxlan_port, 1..=u16::MAX)
}

fn network(network: &Network) -> Result<()> {
    in_range("vni", network.vni, VNIS)?;
    let Some(provider) = network.provider() else { return Ok(()) };
    if network.vni.is_some() {
        return refuse("provider", "a network cannot have both `vni` and `provider`", "remove one");
    }
    in_range("vlan", provider.vlan, PROVIDER_VLANS).map_err(|error| error.in_key("provider"))
}

fn flow_set(set: &FlowSet) -> Result<()> {
    match set.flows().array_windows().find(|[a, b]| a.key == b.key) {
        Some([first, second]) => Err(ConfigError::new(format!(
            "`{second}` has the table, priority and match of `{first}`"
        ))
        .suggest("a bridge holds one such flow: remove one, or change its priority")
        .in_item(second)
        .in_key("flows")),
        None => Ok(()),
    }
}

fn expectation(expectation: &Expectation) -> Result<()> {
    let protocol = expectation.protocol;
    match (protocol.has_ports(), expectation.port) {
        (true, None) => refuse("port", format!("{protocol} needs a port"), "add `port = ...`"),
        (false, Some(_)) => refuse("port", format!("{protocol} has no ports"), "remove `port`"),
        _ => Ok(()),
    }
}

/// The refusal of a name that `config` does not define.
pub(crate) fn undefined(config: &Config, kind: Kind, name: &str) -> ConfigError {
    let near = did_you_mean(name, config.names(kind).map(|name| name.as_str()));
    ConfigError::new(format!("there is no {} `{}`", kind.noun(), excerpt(name)))
        .suggest(near.unwrap_or_else(|| format!("declare it under `{}`", kind.key())))
}

/// Checks the ports that claims and mirrors name. Later changes may leave them dangling.
pub(crate) fn loose_ends(config: &Config) -> Result<()> {
    config.mirrors().iter().try_for_each(|(name, it)| {
        mirror::watched(config, it).map_err(|error| error.in_object(Kind::Mirror, name))
    })?;
    config.expectations().iter().try_for_each(|(name, expectation)| {
        ends(config, expectation).map_err(|error| error.in_object(Kind::Expectation, name))
    })
}

pub(crate) fn ends(config: &Config, expectation: &Expectation) -> Result<()> {
    for (key, end) in [("from", &expectation.from), ("to", &expectation.to)] {
        let Endpoint::Port(name) = end else { continue };
        match config.ports().get(name) {
            None => return Err(undefined(config, Kind::Port, name).in_key(key)),
            Some(port) if port.bridge.is_some() => {
                let cause = format!("port `{name}` is not on a network");
                return refuse(key, cause, "name a port on a network, or an address");
            }
            Some(_) => {}
        }
    }
    Ok(())
}
