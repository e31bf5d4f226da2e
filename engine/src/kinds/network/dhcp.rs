//! What a network's guests are told beside their addresses.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::document::forms::{address, list, nested, number, optional, text};
use crate::document::keys::keys;
use crate::error::{Result, refuse};
use crate::kinds::router::route;
use crate::spec::check::{at_most, domain_name, each, in_range, unicast};
use crate::{Family, Route, Subnet};

const LEASES: RangeInclusive<u32> = 10..=365 * 24 * 3600;
const USUAL_LEASE: u32 = 12 * 3600;
const MTUS: RangeInclusive<u16> = 576..=u16::MAX;
const LEAST_IPV6_MTU: u16 = 1280;

// With these, a lease fits the 576 bytes that every DHCP client takes.
const MOST_DNS_SERVERS: usize = 8;
const MOST_SEARCH_BYTES: usize = 128;
const MOST_ROUTES: usize = 16;

/// Has flowsnap give each port its own `ips`, by DHCP, router advertisements and DHCPv6.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dhcp {
    dns: Vec<IpAddr>,
    search: Vec<String>,
    lease_seconds: u32,
    mtu: Option<u16>,
    routes: Vec<Route>,
}

impl Default for Dhcp {
    fn default() -> Self {
        Self {
            dns: Vec::new(),
            search: Vec::new(),
            lease_seconds: USUAL_LEASE,
            mtu: None,
            routes: Vec::new(),
        }
    }
}

impl Dhcp {
    /// Leases of twelve hours, with no name server.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a name server.
    #[must_use]
    pub fn dns_server(mut self, server: impl Into<IpAddr>) -> Self {
        self.dns.push(server.into());
        self
    }

    /// Adds a domain to search.
    #[must_use]
    pub fn search_domain(mut self, domain: impl Into<String>) -> Self {
        self.search.push(domain.into());
        self
    }

    /// Adds an IPv4 route.
    #[must_use]
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Sets how long a lease lasts.
    #[must_use]
    pub fn with_lease_seconds(self, lease_seconds: u32) -> Self {
        Self { lease_seconds, ..self }
    }

    /// Sets the guests' MTU, which is otherwise what the network carries over links of 1,500 bytes.
    #[must_use]
    pub fn with_mtu(self, mtu: u16) -> Self {
        Self { mtu: Some(mtu), ..self }
    }

    /// The name servers, of both IP versions.
    pub fn dns(&self) -> &[IpAddr] {
        &self.dns
    }

    /// The domains to search.
    pub fn search(&self) -> &[String] {
        &self.search
    }

    /// How long a lease lasts.
    pub fn lease_seconds(&self) -> u32 {
        self.lease_seconds
    }

    /// The guests' MTU, if one was chosen.
    pub fn mtu(&self) -> Option<u16> {
        self.mtu
    }

    /// The routes that guests get beside the default one.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub(super) fn check(&self, subnets: &[Subnet]) -> Result<()> {
        in_range("lease_seconds", Some(self.lease_seconds), LEASES)?;
        in_range("mtu", self.mtu, MTUS)?;
        let has_ipv6 = subnets.iter().any(|it| it.prefix().family() == Family::Ipv6);
        if has_ipv6 && self.mtu.is_some_and(|mtu| mtu < LEAST_IPV6_MTU) {
            let cause = format!("IPv6 needs an MTU of {LEAST_IPV6_MTU}");
            return refuse("mtu", cause, "raise it, or remove the IPv6 subnets");
        }
        at_most("dns", self.dns.len(), MOST_DNS_SERVERS)?;
        each("dns", &self.dns, |_, &server| unicast(server))?;
        each("search", &self.search, |_, domain| domain_name(domain))?;
        if self.search.iter().map(|domain| domain.len() + 2).sum::<usize>() > MOST_SEARCH_BYTES {
            let cause = format!("the domains take more than {MOST_SEARCH_BYTES} bytes of a lease");
            return refuse("search", cause, "list fewer");
        }
        at_most("routes", self.routes.len(), MOST_ROUTES)?;
        route::check(&self.routes)?;
        each("routes", &self.routes, |_, route| {
            if route.to().family() == Family::Ipv6 {
                let cause = "DHCPv6 carries no routes";
                return refuse("to", cause, "put IPv6 routes in the router's `routes`");
            }
            if !subnets.iter().any(|subnet| subnet.prefix().contains(route.via())) {
                let cause = format!("{} is in none of the network's subnets", route.via());
                return refuse("via", cause, "name a next hop that guests reach directly");
            }
            Ok(())
        })
    }
}

keys! {
    Dhcp = Dhcp::new() => {
        dns: "dns" since 2, list(address()), "Name servers, IPv4 or IPv6.";
        search: "search" since 2, list(text()), "Domains to search.";
        lease_seconds: "lease_seconds" since 2, number(LEASES),
            "How long a lease lasts. Absent: twelve hours.";
        mtu: "mtu" since 2, optional(number(MTUS)),
            "The guests' MTU. Absent: what the network carries over links of 1,500 bytes.";
        routes: "routes" since 2, list(nested()), "IPv4 routes, beside the default one.";
    }
}
