//! The network configuration that the runtime sends.

use std::path::PathBuf;
use std::time::Duration;

use flowsnap::MacAddr;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::argument;
use super::error::{Code, Error, Result};

pub(super) const NEWEST: &str = "1.1.0";
pub(super) const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", NEWEST];

/// Where the systemd unit has it.
const USUAL_SOCKET: &str = "/run/flowsnap/flowsnap.sock";
const USUAL_TIMEOUT: u16 = 30;
const OWN_KEYS: [&str; 7] = ["socket", "network", "groups", "ipam", "mtu", "dns", "timeout"];
const RUNTIME_KEYS: [&str; 8] = [
    "cniVersion",
    "cniVersions",
    "name",
    "type",
    "args",
    "capabilities",
    "runtimeConfig",
    "prevResult",
];

/// What every command needs. The rest is read apart, so that a mistake in it fails no `DEL`.
pub(super) struct Settings {
    pub(super) version: String,
    /// The runtime's name for the network, which need not be the daemon's.
    pub(super) name: String,
    pub(super) socket: PathBuf,
    pub(super) timeout: Duration,
    pub(super) whole: Value,
}

/// What an attachment is to be like.
pub(super) struct Wanted {
    pub(super) network: String,
    pub(super) groups: Vec<String>,
    pub(super) mtu: Option<u16>,
    pub(super) mac: Option<MacAddr>,
}

impl Settings {
    pub(super) fn read(whole: Value) -> Result<Self> {
        let version: String = required(&whole, "cniVersion")?;
        if !VERSIONS.contains(&version.as_str()) {
            let cause = format!("`cniVersion` {version:.40} is not supported");
            let help = format!("use one of {}", VERSIONS.join(", "));
            return Err(Error::new(Code::IncompatibleVersion, cause).help(&help));
        }
        let timeout = optional(&whole, "timeout")?.unwrap_or(USUAL_TIMEOUT);
        if !(1..=3600).contains(&timeout) {
            return Err(bad("timeout", "it takes 1 to 3600 seconds"));
        }
        Ok(Self {
            version,
            name: checked_name("name", required(&whole, "name")?)?,
            socket: optional(&whole, "socket")?.unwrap_or_else(|| USUAL_SOCKET.into()),
            timeout: Duration::from_secs(timeout.into()),
            whole,
        })
    }

    pub(super) fn wanted(&self) -> Result<Wanted> {
        self.refuse_unknown_keys()?;
        let mtu = optional(&self.whole, "mtu")?;
        if mtu.is_some_and(|mtu: u16| mtu < 68) {
            return Err(bad("mtu", "it takes 68 to 65535"));
        }
        let groups: Vec<String> = optional(&self.whole, "groups")?.unwrap_or_default();
        Ok(Wanted {
            network: checked_name("network", required(&self.whole, "network")?)?,
            groups: groups
                .into_iter()
                .map(|it| checked_name("groups", it))
                .collect::<Result<_>>()?,
            mtu,
            mac: self.mac()?,
        })
    }

    /// The MAC that the runtime asks for, in any of the conventional ways.
    fn mac(&self) -> Result<Option<MacAddr>> {
        let capability = optional(&self.whole["runtimeConfig"], "mac")?;
        let in_args = optional(&self.whole["args"]["cni"], "mac")?;
        let Some(text) = capability.or(in_args).or_else(|| argument("MAC")) else {
            return Ok(None);
        };
        let mac =
            text.parse().ok().filter(|mac: &MacAddr| !mac.is_multicast() && mac.to_bits() != 0);
        mac.map(Some).ok_or_else(|| bad("mac", &format!("`{text:.40}` is no unicast MAC")))
    }

    fn refuse_unknown_keys(&self) -> Result {
        // Tools keep their own notes under a domain, as in `cni.dev/valid-attachments`.
        let is_known =
            |key: &str| OWN_KEYS.contains(&key) || RUNTIME_KEYS.contains(&key) || key.contains('/');
        let Some((key, value)) =
            self.whole.as_object().into_iter().flatten().find(|(key, _)| !is_known(key))
        else {
            return Ok(());
        };
        let cause =
            format!("unsupported key `{key:.140}`, with the value {:.140}", value.to_string());
        Err(Error::new(Code::UnsupportedField, cause).help(&format!("use {}", OWN_KEYS.join(", "))))
    }
}

pub(super) fn optional<T: DeserializeOwned>(object: &Value, key: &str) -> Result<Option<T>> {
    serde_json::from_value(object[key].clone()).map_err(|error| bad(key, &error.to_string()))
}

pub(super) fn required<T: DeserializeOwned>(object: &Value, key: &str) -> Result<T> {
    optional(object, key)?.ok_or_else(|| bad(key, "it is missing"))
}

pub(super) fn bad(key: &str, why: &str) -> Error {
    Error::new(Code::BadSettings, format!("`{key}` in the network configuration: {why}"))
}

/// Whether `text` can name a network, a group or a container. Such a name needs no escaping in a URL.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.len() <= 255
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
}

fn checked_name(key: &str, name: String) -> Result<String> {
    if is_name(&name) {
        return Ok(name);
    }
    Err(bad(key, &format!("`{name:.140}` is no name"))
        .help("use letters, digits and . _ -, and start with a letter or digit"))
}
