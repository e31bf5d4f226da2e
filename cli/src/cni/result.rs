//! The specification's *result*: what an IPAM plugin hands out, and what `ADD` answers.

use std::fmt;
use std::net::IpAddr;

use flowsnap::Prefix;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::netlink::routes;

/// Keys that the plugin has no use for are passed on as they came.
type Others = Map<String, Value>;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Outcome {
    pub(super) interfaces: Vec<Value>,
    pub(super) ips: Vec<Ip>,
    pub(super) routes: Vec<Route>,
    pub(super) dns: Others,
    #[serde(flatten)]
    pub(super) others: Others,
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Ip {
    pub(super) address: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<IpAddr>,
    /// An index into `interfaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) interface: Option<i64>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Route {
    pub(super) dst: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    gw: Option<IpAddr>,
    #[serde(flatten)]
    others: Others,
}

impl Outcome {
    /// A route with no `gw` goes through the gateway of its IP version, unless it is for the link.
    pub(super) fn for_kernel(&self, route: &Route) -> routes::Route {
        let number = |key| route.others.get(key)?.as_u64().and_then(|it| u32::try_from(it).ok());
        let scope = number("scope").and_then(|scope| u8::try_from(scope).ok());
        let mut gateways = self.ips.iter().filter_map(|ip| ip.gateway);
        let usual = gateways.find(|gateway| gateway.is_ipv4() == route.dst.ip.is_ipv4());
        routes::Route {
            to: route.dst.prefix,
            via: route.gw.or(usual.filter(|_| scope < Some(nix::libc::RT_SCOPE_LINK))),
            mtu: number("mtu"),
            advertised_mss: number("advmss"),
            priority: number("priority"),
            table: number("table"),
            scope,
        }
    }
}

/// An address with the prefix that it is in, written as `10.0.0.7/24`.
#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Address {
    pub(super) ip: IpAddr,
    pub(super) prefix: Prefix,
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = || {
            let (ip, length) = text.split_once('/')?;
            let ip = ip.parse().ok()?;
            Some(Self { ip, prefix: Prefix::new(ip, length.parse().ok()?).ok()? })
        };
        read().ok_or_else(|| format!("`{text:.80}` is no address with the length of a prefix"))
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix.length())
    }
}
