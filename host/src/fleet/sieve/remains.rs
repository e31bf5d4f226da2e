//! As much as can be read of a port whose value is bad.

use std::net::IpAddr;

use flowsnap_engine::{Kind, Name, Object};
use serde_json::{Value, json};

use super::Sieve;
use crate::fleet::Id;

/// The keys that say which device a port is, and then those that only set it up.
const DEVICE_KEYS: [&str; 4] = ["interface", "iface_id", "type", "options"];
const SETTINGS: [&str; 3] = ["mac", "ofport", "mtu"];
const ANY_MAC: &str = "02:00:00:00:00:01";

/// A port's JSON, of which any part may be missing or wrong.
pub(in crate::fleet) struct Remains(Value);

impl Remains {
    pub(super) fn read(value: &[u8]) -> Self {
        Self(serde_json::from_slice(value).unwrap_or_default())
    }

    pub(super) fn of(name: &str, port: &Object) -> Self {
        Self::read(port.to_json(name).as_bytes())
    }

    fn name(&self, key: &str) -> Option<Name> {
        self.0[key].as_str().map(Name::from)
    }

    fn items(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.0[key].as_array().into_iter().flatten()
    }

    pub(super) fn is_plain(&self) -> bool {
        self.0["bridge"].is_string() && self.0["network"].is_null()
    }

    fn is_everywhere(&self) -> bool {
        self.is_plain() && self.0["host"].is_null()
    }

    pub(in crate::fleet) fn is_on(&self, host: Option<&Name>) -> bool {
        let is_named =
            |host: &Name| ["host", "moving_to"].iter().any(|key| self.0[key] == host.as_str());
        self.is_everywhere() || host.is_some_and(is_named)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = Name> {
        self.items("groups").filter_map(Value::as_str).map(Name::from)
    }

    /// Its network and its groups.
    pub(in crate::fleet) fn memberships(&self) -> Vec<Id> {
        let network = self.name("network").map(|network| (Kind::Network, network));
        self.groups().map(|group| (Kind::Group, group)).chain(network).collect()
    }

    /// The addresses that it stands for in a `remote_group`.
    pub(super) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let pairs = self.items("address_pairs").map(|pair| &pair["ip"]);
        self.items("ips").chain(pairs).filter_map(address)
    }

    /// Whether it surely says which addresses it has, and in which groups.
    pub(super) fn is_whole(&self, name: &str) -> bool {
        let is_list = |key, is_item: fn(&Value) -> bool| {
            self.0[key].is_array() && self.items(key).all(is_item)
        };
        self.is_plain()
            || is_list("groups", Value::is_string) && is_list("ips", |ip| address(ip).is_some())
            || Object::from_json(Kind::Port, name, &self.0.to_string()).is_ok()
    }

    /// Ports for the same device on `network`, with no address and no group. The closest is first.
    pub(super) fn sealed(&self, name: &str, network: &str) -> impl Iterator<Item = Object> {
        let choices: [&[&str]; 3] = [&SETTINGS, &SETTINGS[..1], &[]];
        choices.into_iter().filter_map(move |settings| {
            let mut port = json!({ "network": network, "mac": ANY_MAC });
            for &key in DEVICE_KEYS.iter().chain(settings).filter(|key| !self.0[**key].is_null()) {
                port[key] = self.0[key].clone();
            }
            Object::from_json(Kind::Port, name, &port.to_string()).ok()
        })
    }
}

fn address(text: &Value) -> Option<IpAddr> {
    text.as_str()?.parse().ok()
}

impl Sieve {
    /// What is known of a port that is at fault.
    pub(in crate::fleet) fn remains(&self, (kind, name): &Id) -> Option<&Remains> {
        self.remains.get(name).filter(|_| *kind == Kind::Port)
    }

    /// Whether it is known where a port belongs.
    pub(super) fn is_placed(&self, port: &Remains) -> bool {
        port.is_everywhere() || port.name("host").is_some_and(|host| self.lists_host(&host))
    }

    fn legibility(&self, name: &str, port: &Remains) -> (bool, bool) {
        (self.is_placed(port), port.is_whole(name))
    }

    /// Takes a newer reading of a port, unless it says less than the one before.
    pub(super) fn remember(&mut self, name: &Name, port: Remains) {
        let is_worse = |known| self.legibility(name, &port) < self.legibility(name, known);
        if !self.remains.get(name).is_some_and(is_worse) {
            self.remains.insert(name.clone(), port);
        }
    }

    /// Reads the values of the ports that are at fault, and forgets the others.
    pub(super) fn note_remains(&mut self) {
        self.remains.retain(|name, _| self.faults.contains_key(&(Kind::Port, name.clone())));
        let ports = self.faults.keys().filter(|(kind, _)| *kind == Kind::Port);
        let readings = Vec::from_iter(ports.filter_map(|id @ (_, name)| {
            let malformed = self.malformed.get(id).map(|value| Remains::read(value));
            Some((name.clone(), malformed.or_else(|| Some(Remains::of(name, self.held(id)?)))?))
        }));
        readings.into_iter().for_each(|(name, port)| self.remember(&name, port));
    }

    /// The offered ports that replaced an earlier value, and do not say all that it may have said.
    pub(in crate::fleet) fn illegible_ports(&self) -> Vec<Id> {
        let malformed = self.malformed.iter().filter(|((kind, name), value)| {
            *kind == Kind::Port && self.legibility(name, &Remains::read(value)) != (true, true)
        });
        let astray = self.offered.iter().filter(|(_, object)| {
            matches!(object, Some(Object::Port(it)) if it.host().is_some_and(|it| !self.lists_host(it)))
        });
        let ids = malformed.map(|(id, _)| id).chain(astray.map(|(id, _)| id));
        ids.filter(|id| !self.is_first(id)).cloned().collect()
    }

    /// Takes an earlier value of a port. Returns whether that leaves nothing in doubt.
    pub(in crate::fleet) fn recall(&mut self, name: &Name, value: &[u8]) -> bool {
        let port = Remains::read(value);
        let is_legible = self.legibility(name, &port) == (true, true);
        if is_legible {
            self.remains.insert(name.clone(), port);
        }
        is_legible
    }
}
