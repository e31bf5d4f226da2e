//! Routers.

pub(crate) mod fit;
pub(crate) mod route;

use std::net::IpAddr;

pub use route::Route;

use crate::collections::insert_sorted;
use crate::document::forms::{address, flag, list, name, nested, optional, sorted};
use crate::document::keys::keys;
use crate::draft::{Candidate, Edited};
use crate::error::{Result, refuse};
use crate::spec::check::{at_most, each, unicast};
use crate::spec::{Hosts, ObjectId, Reference, Spec, Unique};
use crate::{ConfigError, Kind, Name, Settings, Snapshot};

const MOST_NETWORKS: usize = 256;
const MOST_ROUTES: usize = 10_000;
const MOST_UPLINK_ADDRESSES: usize = 16;

/// Joins networks. Each host routes the packets of its own guests.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Router, Uplink};
///
/// let shop = Router::new()
///     .network("shop-front")
///     .network("shop-back")
///     .with_uplink(Uplink::on("public").ip([198, 51, 100, 10]));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Router {
    networks: Vec<Name>,
    routes: Vec<Route>,
    uplink: Option<Uplink>,
    labels: Settings,
}

impl Router {
    /// A router with no networks yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a network. The router has the `gateway` of each of its subnets.
    #[must_use]
    pub fn network(mut self, network: impl Into<Name>) -> Self {
        insert_sorted(&mut self.networks, network.into());
        self
    }

    /// Adds a static route.
    #[must_use]
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Gives it a way to the outside.
    #[must_use]
    pub fn with_uplink(self, uplink: Uplink) -> Self {
        Self { uplink: Some(uplink), ..self }
    }

    /// Its networks, sorted.
    pub fn networks(&self) -> &[Name] {
        &self.networks
    }

    /// Its static routes.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// Its way to the outside.
    pub fn uplink(&self) -> Option<&Uplink> {
        self.uplink.as_ref()
    }
}

/// A router's place on a network that is not its own, whose gateways are its default routes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Uplink {
    network: Name,
    ips: Vec<IpAddr>,
    host: Option<Name>,
    snat: bool,
}

impl Uplink {
    /// An uplink on `network`, on this machine, with source NAT. It needs an [`ip`](Self::ip).
    pub fn on(network: impl Into<Name>) -> Self {
        Self { network: network.into(), ips: Vec::new(), host: None, snat: true }
    }

    /// Adds an address.
    #[must_use]
    pub fn ip(mut self, ip: impl Into<IpAddr>) -> Self {
        self.ips.push(ip.into());
        self
    }

    /// Places it on `host`.
    #[must_use]
    pub fn with_host(self, host: impl Into<Name>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Turns source NAT on or off.
    #[must_use]
    pub fn with_snat(self, snat: bool) -> Self {
        Self { snat, ..self }
    }

    /// The network that it is on.
    pub fn network(&self) -> &Name {
        &self.network
    }

    /// Its addresses, in the order given.
    pub fn ips(&self) -> &[IpAddr] {
        &self.ips
    }

    /// Its host; `None` is this machine.
    pub fn host(&self) -> Option<&Name> {
        self.host.as_ref()
    }

    /// Whether IPv4 leaves from the first IPv4 address of [`ips`](Self::ips).
    pub fn snat(&self) -> bool {
        self.snat
    }

    fn check(&self, own_networks: &[Name]) -> Result<()> {
        if own_networks.contains(&self.network) {
            let cause = format!("`{}` is one of the router's own networks", self.network);
            return refuse("network", cause, "put the uplink on another");
        }
        if self.ips.is_empty() {
            return refuse("ips", "the uplink has no address", "list one of its network in `ips`");
        }
        at_most("ips", self.ips.len(), MOST_UPLINK_ADDRESSES)?;
        each("ips", &self.ips, |earlier, ip| match earlier.contains(ip) {
            true => Err(ConfigError::new(format!("{ip} is listed twice")).suggest("remove one")),
            false => unicast(*ip),
        })
    }
}

keys! {
    Router with labels = Router::new() => {
        networks: "networks" since 2, sorted(name()),
            "The networks that it joins. It has the `gateway` of each of their subnets.";
        routes: "routes" since 2, list(nested()), "Static routes. The longest prefix wins.";
        uplink: "uplink" since 2, optional(nested()), "Its way to the outside.";
    }
    Uplink = Uplink::on("") => {
        network: "network" since 2, name(),
            "Any other network. Its subnets' gateways are the default routes.".required();
        ips: "ips" since 2, list(address()), "The router's addresses there.".required_by_check();
        host: "host" since 2, optional(name()), "The host that it is on. Absent: this machine.";
        snat: "snat" since 2, flag(), "`false`: IPv4 keeps its source, as IPv6 always does.";
    }
}

impl Spec for Router {
    const KEY: &str = "routers";
    const NOUN: &str = "router";
    const ABOUT: &str = "Routers, which join networks to each other and to the outside.";
    const SINCE: u32 = 2;
    const HOSTS: Hosts = Hosts::OfAnchors;

    fn check(&self, _: &str) -> Result<()> {
        at_most("networks", self.networks.len(), MOST_NETWORKS)?;
        at_most("routes", self.routes.len(), MOST_ROUTES)?;
        route::check(&self.routes)?;
        let Some(uplink) = &self.uplink else { return Ok(()) };
        uplink.check(&self.networks).map_err(|error| error.in_key("uplink"))
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let own = self.networks.iter().map(|it| Reference::item("networks", Kind::Network, it));
        let uplink = self.uplink.iter().flat_map(|uplink| {
            let host = uplink.host().map(|host| Reference::key("host", Kind::Host, host));
            [Reference::key("network", Kind::Network, &uplink.network)].into_iter().chain(host)
        });
        own.chain(uplink.map(|it| it.under("uplink", None))).collect()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        fit::uniques(self)
    }

    fn clash(
        &self,
        unique: &Unique,
        position: usize,
        holder: &ObjectId,
        _: &Snapshot,
    ) -> Option<ConfigError> {
        let error = unique.taken_by(holder);
        Some(match position < self.networks.len() {
            true => error,
            false => error.suggest("give the uplink an address of its own").in_key("uplink"),
        })
    }

    fn check_fit(&self, name: &Name, candidate: &Candidate) -> Result<()> {
        fit::check(candidate, name, self)
    }

    /// What depends on it is checked by [`Self::check_together`].
    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }

    fn check_together(candidate: &Candidate, edits: &[Edited]) -> Result<()> {
        fit::check_dependants(candidate, edits)
    }

    fn anchors(&self) -> Vec<ObjectId> {
        let host = self.uplink().and_then(Uplink::host).map(|host| (Kind::Host, host.clone()));
        self.networks.iter().map(|network| (Kind::Network, network.clone())).chain(host).collect()
    }

    fn check_in_fleet(&self) -> Result<()> {
        if self.uplink.as_ref().is_some_and(|uplink| uplink.host.is_none()) {
            let cause = "in etcd, an uplink must have a `host`";
            return refuse("uplink", cause, "without one, every host would take it for its own");
        }
        Ok(())
    }
}
