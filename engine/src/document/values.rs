//! Reading single values, as people write them.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};

use flowsnap_flow::MacAddr;

use super::tree::{Entry, Node, Value};
use crate::error::{Result, Step, did_you_mean, excerpt, one_of};
use crate::protocol::NAMES as PROTOCOL_NAMES;
use crate::{ConfigError, Name, PortRange, Prefix, Protocol, Settings};

/// A value that a document spells as one of a few words.
pub(crate) trait Keyword: Copy + Display + 'static {
    const WORDS: &'static [(&'static str, Self)];
}

/// Gives each variant of an enum its word, for reading, printing and the schema.
macro_rules! keywords {
    ($type:ident { $($variant:ident = $word:literal),+ }) => {
        impl $crate::document::values::Keyword for $type {
            const WORDS: &'static [(&'static str, Self)] = &[$(($word, Self::$variant)),+];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

pub(crate) use keywords;

fn wrong_type(node: &Node, wanted: &str) -> ConfigError {
    ConfigError::new(format!("expected {wanted}, found {}", node.value.describe()))
}

pub(super) fn entries<'n, 't>(node: &'n Node<'t>) -> Result<&'n [Entry<'t>]> {
    match &node.value {
        Value::Table(entries) => Ok(entries),
        _ => Err(wrong_type(node, "a table").suggest("write keys and their values here")),
    }
}

/// The entries of a table whose keys are all known. A null counts as absent.
pub(crate) struct Fields<'n, 't>(&'n [Entry<'t>]);

impl<'n, 't> Fields<'n, 't> {
    pub(crate) fn of(node: &'n Node<'t>, known: &[&str]) -> Result<Self> {
        let entries = entries(node)?;
        match entries.iter().find(|entry| !known.contains(&&*entry.key)) {
            None => Ok(Self(entries)),
            Some(Entry { key, .. }) => {
                Err(ConfigError::new(format!("unknown key `{}`", excerpt(key)))
                    .suggest(one_of(key, known.iter().copied()))
                    .blaming_key()
                    .in_key(key))
            }
        }
    }

    /// The entries of a table whose keys were checked before.
    pub(crate) fn any(node: &'n Node<'t>) -> Result<Self> {
        entries(node).map(Self)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn get(&self, key: &str) -> Option<&'n Node<'t>> {
        let node = self.0.iter().find(|entry| entry.key == key).map(|entry| &entry.node);
        node.filter(|node| !matches!(node.value, Value::Null))
    }

    pub(crate) fn first_null(&self) -> Option<&'n str> {
        let null = self.0.iter().find(|entry| matches!(entry.node.value, Value::Null))?;
        Some(&null.key)
    }

    pub(crate) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'n Node<'t>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose().map_err(|error| error.in_key(key))
    }

    pub(crate) fn required<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'n Node<'t>) -> Result<T>,
    ) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| {
            ConfigError::new(format!("`{key}` is missing")).suggest(format!("add `{key} = ...`"))
        })
    }
}

pub(crate) fn list<'n, 't, T>(
    node: &'n Node<'t>,
    mut read: impl FnMut(&'n Node<'t>) -> Result<T>,
) -> Result<Vec<T>> {
    let Value::List(items) = &node.value else {
        return Err(wrong_type(node, "a list").suggest("put it in square brackets"));
    };
    let read = |(index, item)| read(item).map_err(|error| error.under(Step::Index(index)));
    items.iter().enumerate().map(read).collect()
}

/// One text, or a list of them.
pub(crate) fn texts<T>(node: &Node, mut read: impl FnMut(&str) -> Result<T>) -> Result<Vec<T>> {
    match node.value {
        Value::Text(_) => Ok(vec![read(text(node)?)?]),
        _ => list(node, |item| read(text(item)?)),
    }
}

/// Text or a number, without the spaces around it.
pub(crate) fn text<'n>(node: &'n Node) -> Result<&'n str> {
    match &node.value {
        Value::Text(text) | Value::Integer(text) => Ok(text.trim()),
        _ => Err(wrong_type(node, "text").suggest("write one value, in quotes")),
    }
}

pub(crate) fn name(node: &Node) -> Result<Name> {
    text(node).map(Name::from)
}

pub(crate) fn flag(node: &Node) -> Result<bool> {
    match &node.value {
        Value::Bool(flag) => Ok(*flag),
        Value::Text(text) if text.trim().eq_ignore_ascii_case("true") => Ok(true),
        Value::Text(text) if text.trim().eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(wrong_type(node, "a boolean").suggest("write `true` or `false`")),
    }
}

/// A number that fits `T`. Validation knows the narrower range of each key.
pub(crate) fn number<T: TryFrom<u64>>(node: &Node) -> Result<T> {
    let not_whole = |_| wrong_type(node, "a whole number").suggest("write it in digits");
    parse_number(text(node).map_err(not_whole)?)
}

fn parse_number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let text = text.trim();
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let cause = format!("`{}` is not a whole number", excerpt(text));
        return Err(ConfigError::new(cause).suggest("write it in digits"));
    }
    text.parse().ok().and_then(|number: u64| number.try_into().ok()).ok_or_else(|| {
        ConfigError::new(format!("{} is out of range", excerpt(text)))
            .suggest(format!("it must fit {} bits, with no sign", 8 * size_of::<T>()))
    })
}

pub(crate) fn keyword<T: Keyword>(node: &Node) -> Result<T> {
    let word = text(node)?;
    let found = T::WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word));
    found.map(|(_, value)| *value).ok_or_else(|| {
        ConfigError::new(format!("unknown value `{}`", excerpt(word)))
            .suggest(one_of(word, T::WORDS.iter().map(|(known, _)| *known)))
    })
}

pub(crate) fn mac(node: &Node) -> Result<MacAddr> {
    let text = text(node)?;
    text.parse().map_err(|_| {
        ConfigError::new(format!("`{}` is not a MAC address", excerpt(text)))
            .suggest("write six hexadecimal bytes, such as 02:00:00:00:00:01")
    })
}

pub(crate) fn parse_prefix(text: &str) -> Result<Prefix> {
    text.parse().map_err(|error| {
        ConfigError::new(format!("`{}`: {error}", excerpt(text)))
            .suggest("write it like 192.0.2.1, 192.0.2.0/24 or 2001:db8::/32")
    })
}

pub(crate) fn prefix(node: &Node) -> Result<Prefix> {
    parse_prefix(text(node)?)
}

pub(crate) fn address(node: &Node) -> Result<IpAddr> {
    let text = text(node)?;
    match parse_prefix(text) {
        Ok(prefix) if prefix.is_single() => Ok(prefix.address()),
        Ok(_) => Err(ConfigError::new(format!("`{text}` is a prefix, not one address"))
            .suggest("leave out the length")),
        Err(error) => Err(error.suggest("write it like 192.0.2.1 or 2001:db8::1")),
    }
}

pub(crate) fn ipv4_address(node: &Node) -> Result<Ipv4Addr> {
    match address(node)? {
        IpAddr::V4(address) => Ok(address),
        IpAddr::V6(address) => Err(ConfigError::new(format!("{address} is not an IPv4 address"))
            .suggest("IPv6 is routed, and needs no translation")),
    }
}

pub(crate) fn protocol(node: &Node) -> Result<Protocol> {
    let word = text(node)?;
    if word.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        return parse_number::<u8>(word).map(Protocol::from);
    }
    let found = PROTOCOL_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(word));
    found.map(|(_, number)| Protocol::from(*number)).ok_or_else(|| {
        let near = did_you_mean(word, PROTOCOL_NAMES.iter().map(|(known, _)| *known));
        ConfigError::new(format!("unknown protocol `{}`", excerpt(word))).suggest(near.unwrap_or(
            "use a name such as `tcp`, or a number; leave the key out for any protocol".into(),
        ))
    })
}

/// `22`, `"80,443,8000-8100"`, or a list of such.
pub(crate) fn port_ranges(node: &Node) -> Result<Vec<PortRange>> {
    let ranges = match &node.value {
        Value::List(_) => list(node, port_ranges)?.concat(),
        _ if text(node)?.is_empty() => Vec::new(),
        _ => text(node)?.split(',').map(port_range).collect::<Result<_>>()?,
    };
    if ranges.is_empty() {
        return Err(ConfigError::new("`ports` is empty")
            .suggest("name the ports, or leave the key out to match all of them"));
    }
    Ok(ranges)
}

fn port_range(text: &str) -> Result<PortRange> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (parse_number(first), parse_number(last)) {
        (Ok(first), Ok(last)) => Ok((first..=last).into()),
        _ => Err(ConfigError::new(format!("`{}` is not a port or range", excerpt(text.trim())))
            .suggest("write ports from 0 to 65535 like \"80,443,8000-8100\"")),
    }
}

pub(crate) fn settings(node: &Node) -> Result<Settings> {
    let entry = |Entry { key, node, .. }: &Entry| {
        let value = match &node.value {
            Value::Bool(flag) => flag.to_string(),
            _ => setting(key, text(node).map_err(|error| error.in_key(key))?),
        };
        Ok((key.to_string(), value))
    };
    entries(node)?.iter().map(entry).collect()
}

/// A table of texts, each kept as it is written.
pub(crate) fn exact_texts(node: &Node) -> Result<Settings> {
    let entry = |Entry { key, node, .. }: &Entry| {
        let value = match &node.value {
            Value::Bool(flag) => flag.to_string(),
            Value::Text(text) => text.to_string(),
            _ => text(node).map_err(|error| error.in_key(key))?.to_owned(),
        };
        Ok((key.to_string(), value))
    };
    entries(node)?.iter().map(entry).collect()
}

/// A value as the switch spells it, since it ignores a dashed MAC without a word.
fn setting(key: &str, text: &str) -> String {
    let is_mac = key == "hwaddr" || key.ends_with("_mac");
    match text.parse::<MacAddr>() {
        Ok(mac) if is_mac => mac.to_string(),
        _ if key == "enable" => text.to_ascii_lowercase(),
        _ => text.to_owned(),
    }
}
