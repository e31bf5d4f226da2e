//! Random configurations, and random histories of them.
//!
//! A [`World`] is plain data that prints as a valid document. Its names, MACs and addresses come
//! from small pools, so that things collide: networks share MACs, sets share addresses, rules share
//! matches. It knows nothing of flowsnap's own types, so a model in a test can be built on it.

mod random;
pub mod site;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

pub use ipnet::IpNet;
pub use random::{Dice, SERVICE_PORTS};
use serde::Serialize;
use serde_json::{Value, json};

/// The bridge that provider networks leave through. It floods whatever it gets.
pub const PROVIDER_BRIDGE: &str = "br-ex";

/// The port of that bridge that leads to the outside.
pub const UPLINK: &str = "uplink";

/// A configuration. Each field is the document's key of the same name.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct World {
    pub hosts: BTreeMap<String, Host>,
    pub networks: BTreeMap<String, Network>,
    pub ports: BTreeMap<String, Port>,
    pub groups: BTreeMap<String, Group>,
    pub address_sets: BTreeMap<String, AddressSet>,
    /// The `limits` of those ports that have any, if they exist and have port security.
    #[serde(skip)]
    pub limits: BTreeMap<String, Value>,
    /// The same for `log_denied`.
    #[serde(skip)]
    pub log_denied: BTreeSet<String>,
}

/// Another host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Host {
    /// Its tunnel endpoint.
    pub vtep: Ipv4Addr,
}

/// A network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Network {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vni: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
}

/// A network's way out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Provider {
    pub bridge: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
}

/// A port on a network.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Port {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub network: String,
    pub mac: String,
    pub ips: BTreeSet<IpAddr>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub address_pairs: Vec<AddressPair>,
    pub port_security: bool,
}

/// A further source of a port.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct AddressPair {
    pub ip: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
}

/// A security group.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Group {
    /// Its rules.
    pub rules: Vec<Rule>,
}

/// A rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are the document's keys")]
pub struct Rule {
    pub direction: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp_type: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<IpNet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_set: Option<String>,
    pub action: &'static str,
    pub priority: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub log: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub audit: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stateless: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helper: Option<&'static str>,
}

/// An address set.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AddressSet {
    /// Its contents.
    pub addresses: BTreeSet<IpNet>,
}

impl World {
    /// The document, with the provider bridge and its uplink.
    pub fn to_json(&self) -> String {
        let mut document = json!(self);
        document["bridges"] = json!({ PROVIDER_BRIDGE: { "mode": "flows" } });
        document["flow_sets"] =
            json!({ "hub": { "bridge": PROVIDER_BRIDGE, "flows": ["actions=flood"] } });
        for (name, _) in self.ports.iter().filter(|(_, port)| port.port_security) {
            if let Some(limits) = self.limits.get(name) {
                document["ports"][name]["limits"] = limits.clone();
            }
            if self.log_denied.contains(name) {
                document["ports"][name]["log_denied"] = true.into();
            }
        }
        document["ports"][UPLINK] = json!({ "bridge": PROVIDER_BRIDGE });
        document.to_string()
    }
}
