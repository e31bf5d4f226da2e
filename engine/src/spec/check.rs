//! Checks that several kinds share.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::device::MAX_DEVICE_NAME;
use crate::error::{Result, Step, did_you_mean, excerpt, refuse};
use crate::{Config, ConfigError, Kind, Settings};

pub(crate) const MAX_NAME: usize = 128;

pub(crate) fn name(name: &str) -> Result<()> {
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

pub(crate) fn in_range<T: PartialOrd + Display>(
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

/// Refuses a list under `key` of more than `most` items.
pub(crate) fn at_most(key: &str, count: usize, most: usize) -> Result<()> {
    if count > most {
        return refuse(key, format!("`{key}` has {count} items"), format!("list {most} at most"));
    }
    Ok(())
}

/// Checks each item of the list under `key`. `check` also gets the items before it.
pub(crate) fn each<T>(
    key: &str,
    items: &[T],
    mut check: impl FnMut(&[T], &T) -> Result<()>,
) -> Result<()> {
    items.iter().enumerate().try_for_each(|(index, item)| {
        check(&items[..index], item).map_err(|error| error.under(Step::Index(index)).in_key(key))
    })
}

/// A host's name or a domain, as DNS takes it.
pub(crate) fn domain_name(name: &str) -> Result<()> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(ConfigError::new(format!("`{}` is not a DNS name", excerpt(name)))
        .suggest("join parts of up to 63 letters, digits and inner hyphens by dots"))
}

pub(crate) fn unicast(address: IpAddr) -> Result<()> {
    let broadcast = matches!(address, IpAddr::V4(v4) if v4.is_broadcast());
    if address.is_unspecified() || address.is_multicast() || broadcast {
        return Err(ConfigError::new(format!("{address} is not a unicast address"))
            .suggest("use an address that an interface can have"));
    }
    Ok(())
}

/// An address that guests send to through their gateway.
pub(crate) fn routable(address: IpAddr) -> Result<()> {
    if address.is_loopback() || matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()) {
        return Err(ConfigError::new(format!("{address} is an address that is never routed"))
            .suggest("use one that is neither loopback nor link-local"));
    }
    unicast(address)
}

/// The switch's database cannot store a NUL, and would refuse the whole transaction for it.
pub(crate) fn storable(key: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        return refuse(key, "the text contains a NUL character", "remove it");
    }
    Ok(())
}

pub(crate) fn settings(column: &str, settings: &Settings) -> Result<()> {
    let checked = settings.iter().try_for_each(|(k, v)| storable(k, k).and(storable(k, v)));
    checked.map_err(|error| error.in_key(column))
}

/// The first of these keys that is given.
pub(crate) fn first_given<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, given)| given.then_some(key))
}

/// The refusal of a name that `config` does not define.
pub(crate) fn undefined(config: &Config, kind: Kind, name: &str) -> ConfigError {
    let near = did_you_mean(name, config.names(kind).map(|name| name.as_str()));
    ConfigError::new(format!("there is no {} `{}`", kind.noun(), excerpt(name)))
        .suggest(near.unwrap_or_else(|| format!("declare it under `{}`", kind.key())))
}
