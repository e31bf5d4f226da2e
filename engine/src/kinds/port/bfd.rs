//! A port's `bfd`. The switch ignores a key or a value that it does not know, so a slip would go
//! unnoticed.
//!
//! Release 0.1.0 checked few of the values, so the rest are among the
//! [later limits](crate::later_limits).

use std::net::Ipv4Addr;

use flowsnap_flow::MacAddr;

use crate::document::forms::{self, Form};
use crate::document::schema::{self, Property};
use crate::error::{Result, excerpt, one_of, refuse};
use crate::spec::check::storable;
use crate::{ConfigError, Kind, Port, Settings};

#[derive(Clone, Copy)]
enum Value {
    Flag,
    Number(u32, u32),
    Mac,
    Address,
}

/// The switch reads a signed number.
const LONGEST: u32 = i32::MAX as u32;

const KEYS: [(&str, Value, &str); 14] = [
    ("enable", Value::Flag, "Turns it on."),
    ("min_rx", Value::Number(1, LONGEST), "The shortest interval for receiving, in milliseconds."),
    ("min_tx", Value::Number(1, LONGEST), "The shortest interval for sending, in milliseconds."),
    ("mult", Value::Number(1, 255), "How many missed packets mean that the link is down."),
    ("decay_min_rx", Value::Number(0, LONGEST), "The interval for receiving on an idle link."),
    ("forwarding_if_rx", Value::Flag, "Counts any traffic as a sign of life."),
    ("cpath_down", Value::Flag, "Tells the peer that the path beyond is down."),
    ("check_tnl_key", Value::Flag, "Takes only packets whose tunnel key is 0."),
    ("oam", Value::Flag, "Sets the tunnel's OAM flag on its packets."),
    ("bfd_local_src_mac", Value::Mac, "The source MAC of its packets."),
    ("bfd_local_dst_mac", Value::Mac, "The destination MAC of its packets."),
    ("bfd_remote_dst_mac", Value::Mac, "The destination MAC that the peer must use."),
    ("bfd_src_ip", Value::Address, "The IPv4 source address of its packets."),
    ("bfd_dst_ip", Value::Address, "The IPv4 destination address of its packets."),
];

impl Value {
    fn schema(self) -> serde_json::Value {
        match self {
            Self::Flag => schema::flag(),
            Self::Number(least, most) => schema::number(least..=most),
            Self::Mac => forms::mac().shape.schema,
            Self::Address => schema::matching(r"[0-9]{1,3}(\.[0-9]{1,3}){3}"),
        }
    }

    fn takes(self, text: &str) -> bool {
        match self {
            Self::Flag => ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text)),
            Self::Number(least, most) => text.parse().is_ok_and(|it| (least..=most).contains(&it)),
            Self::Mac => text.parse::<MacAddr>().is_ok() && text.contains(':'),
            Self::Address => text.parse::<Ipv4Addr>().is_ok(),
        }
    }

    fn mend(self) -> String {
        match self {
            Self::Flag => "use `true` or `false`".into(),
            Self::Number(least, most) => format!("use a whole number from {least} to {most}"),
            Self::Mac => "use a MAC address such as 02:00:00:00:00:01".into(),
            Self::Address => "use an IPv4 address".into(),
        }
    }
}

pub(super) fn form() -> Form<Settings> {
    let keys = KEYS.iter().map(|(key, value, about)| Property::new(key, value.schema(), about));
    let mut form = forms::settings();
    form.shape.schema = schema::table(keys, false);
    form
}

fn refusal(key: &str, text: &str, value: Value) -> ConfigError {
    ConfigError::new(format!("unknown value `{}`", excerpt(text))).suggest(value.mend()).in_key(key)
}

/// What every release refuses.
pub(super) fn check(port: &Port) -> Result<()> {
    for (key, text) in &port.bfd {
        let Some((_, value, _)) = KEYS.iter().find(|(known, ..)| known == key) else {
            let cause = format!("unknown key `{}`", excerpt(key));
            let known = one_of(key, KEYS.iter().map(|(known, ..)| *known));
            return refuse(key, cause, known).map_err(ConfigError::blaming_key);
        };
        storable(key, text)?;
        let is_readable = match key.as_str() {
            "enable" => text.parse::<bool>().is_ok(),
            "min_rx" | "min_tx" | "mult" => text.parse::<u32>().is_ok(),
            _ => true,
        };
        if !is_readable {
            return Err(refusal(key, text, *value));
        }
    }
    let enabled = port.bfd.get("enable").is_some_and(|enable| enable == "true");
    if enabled && port.option("remote_ip") == Some("flow") {
        let cause = "BFD never comes up on a tunnel whose `remote_ip` is `flow`";
        return refuse("enable", cause, "give the tunnel a fixed `remote_ip`");
    }
    Ok(())
}

/// Refuses the first value that the switch would ignore, unless the port had it `before`.
pub(crate) fn check_values(name: &str, port: &Port, before: Option<&Port>) -> Result<()> {
    let is_new = |(key, text): &(&String, &String)| {
        before.is_none_or(|before| before.bfd.get(*key) != Some(text))
    };
    let fault = port.bfd.iter().filter(is_new).find_map(|(key, text)| {
        let (_, value, _) = KEYS.iter().find(|(known, ..)| known == key)?;
        (!value.takes(text)).then(|| refusal(key, text, *value))
    });
    fault.map_or(Ok(()), |fault| Err(fault.in_key("bfd").in_object(Kind::Port, name)))
}
