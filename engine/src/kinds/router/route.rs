//! Static routes, of a router or of a lease.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::document::forms::{address, prefix};
use crate::document::keys::keys;
use crate::error::{Result, refuse};
use crate::spec::check::{each, unicast};
use crate::{Family, Prefix};

/// The next hop for some addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    to: Prefix,
    via: IpAddr,
}

impl Route {
    /// Sends what is for `to` by way of `via`.
    pub fn new(to: impl Into<Prefix>, via: impl Into<IpAddr>) -> Self {
        Self { to: to.into(), via: via.into() }
    }

    /// The addresses that it is for.
    pub fn to(&self) -> Prefix {
        self.to
    }

    /// The next hop.
    pub fn via(&self) -> IpAddr {
        self.via
    }
}

keys! {
    Route = Route::new(IpAddr::from([0; 4]), [0; 4]) => {
        to: "to" since 2, prefix(), "The addresses that it is for.".required();
        via: "via" since 2, address(), "The next hop.".required();
    }
}

/// Checks the list under the key `routes`.
pub(crate) fn check(routes: &[Route]) -> Result<()> {
    let mut seen = HashSet::new();
    each("routes", routes, |_, &Route { to, via }| {
        unicast(via).map_err(|error| error.in_key("via"))?;
        if Family::of(via) != to.family() {
            let cause = format!("{via} is of another IP version than {to}");
            return refuse("via", cause, "name a next hop of the same version");
        }
        if !seen.insert(to) {
            return refuse("to", format!("{to} has a route already"), "keep one next hop for it");
        }
        Ok(())
    })
}
