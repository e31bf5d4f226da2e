//! A network's subnets.

use std::net::IpAddr;

use crate::document::forms::{address, optional, prefix};
use crate::document::keys::keys;
use crate::error::{Result, refuse};
use crate::spec::check::{at_most, each, unicast};
use crate::{ConfigError, Family, Prefix};

const MOST_SUBNETS: usize = 64;

/// The addresses of a network in one prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subnet {
    prefix: Prefix,
    gateway: Option<IpAddr>,
}

impl Subnet {
    /// A subnet with no way out.
    pub fn new(prefix: Prefix) -> Self {
        Self { prefix, gateway: None }
    }

    /// Sets the address of the router that has the network, or else of somebody else's router.
    #[must_use]
    pub fn with_gateway(self, gateway: impl Into<IpAddr>) -> Self {
        Self { gateway: Some(gateway.into()), ..self }
    }

    /// Its addresses.
    pub fn prefix(&self) -> Prefix {
        self.prefix
    }

    /// Its router's address.
    pub fn gateway(&self) -> Option<IpAddr> {
        self.gateway
    }

    /// Refuses an `address` of this subnet that stands for the whole of it.
    pub(crate) fn check_usable(&self, address: IpAddr) -> Result<()> {
        let prefix = self.prefix;
        let is_broadcast = match address {
            IpAddr::V4(v4) => v4.to_bits().trailing_ones() >= 32 - u32::from(prefix.length()),
            IpAddr::V6(_) => false,
        };
        let is_link_of_two = prefix.length() + 1 >= prefix.family().bits();
        if !is_link_of_two && (is_broadcast || address == prefix.address()) {
            let role = if is_broadcast { "broadcast" } else { "network" };
            return Err(ConfigError::new(format!("{address} is the {role} address of {prefix}"))
                .suggest("use an address that an interface can have"));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let prefix = self.prefix;
        if prefix.address().is_multicast() || prefix.length() == 0 {
            let cause = format!("{prefix} cannot be a subnet");
            return refuse("prefix", cause, "write it like 10.1.0.0/24 or fd01::/64");
        }
        let Some(gateway) = self.gateway else { return Ok(()) };
        let is_link_local = matches!(gateway, IpAddr::V6(v6) if v6.is_unicast_link_local());
        if !(prefix.contains(gateway) || is_link_local && prefix.family() == Family::Ipv6) {
            let cause = format!("{gateway} is not in {prefix}");
            return refuse("gateway", cause, "use an address of the subnet");
        }
        unicast(gateway).and_then(|()| self.check_usable(gateway)).map_err(|e| e.in_key("gateway"))
    }
}

keys! {
    Subnet = Subnet::new(IpAddr::from([0; 4]).into()) => {
        prefix: "prefix" since 2, prefix(), "Its addresses, IPv4 or IPv6.".required();
        gateway: "gateway" since 2, optional(address()),
            "The address of the network's router, or else of somebody else's.";
    }
}

pub(super) fn check(subnets: &[Subnet]) -> Result<()> {
    at_most("subnets", subnets.len(), MOST_SUBNETS)?;
    each("subnets", subnets, |earlier, subnet| {
        subnet.check()?;
        match earlier.iter().find(|other| other.prefix.overlaps(subnet.prefix)) {
            Some(other) => {
                let cause = format!("{} overlaps {}", subnet.prefix, other.prefix);
                refuse("prefix", cause, "give each subnet its own addresses")
            }
            None => Ok(()),
        }
    })
}
