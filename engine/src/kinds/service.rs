//! Services: programs of the host that guests can call.

use std::net::{IpAddr, Ipv4Addr};

use crate::callers::capacity;
use crate::collections::insert_sorted;
use crate::document::forms::{ipv4_address, name, optional, prefix, sorted};
use crate::document::keys::keys;
use crate::draft::{Candidate, Edited};
use crate::error::{Result, refuse};
use crate::spec::check::{at_most, routable};
use crate::spec::{Hosts, ObjectId, Reference, Spec, Unique};
use crate::virtual_addresses::{self, VIRTUAL};
use crate::{ConfigError, Family, Kind, Name, Prefix, Settings, Snapshot};

const MOST_ADDRESSES: usize = 4;

/// A program of the host, such as a metadata server, that knows which guest is calling.
///
/// Guests' own addresses overlap, so the program sees each as one address of `callers`.
/// [`Snapshot::caller`] says whose that is.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::{Port, Service};
///
/// let port = Port::plain("br-int").with_type("internal");
/// let about_me = Service::behind("guests0", "100.64.0.0/16".parse()?).address([192, 0, 2, 254]);
/// # Ok::<(), flowsnap::PrefixError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    port: Name,
    addresses: Vec<Ipv4Addr>,
    networks: Option<Vec<Name>>,
    callers: Prefix,
    labels: Settings,
}

impl Service {
    /// A service for the guests of all networks, behind a plain port of the networks' bridge. It needs
    /// an [`address`](Self::address).
    pub fn behind(port: impl Into<Name>, callers: Prefix) -> Self {
        let (port, labels) = (port.into(), Settings::new());
        Self { port, addresses: Vec::new(), networks: None, callers, labels }
    }

    /// Adds an address that the program listens on.
    #[must_use]
    pub fn address(mut self, address: impl Into<Ipv4Addr>) -> Self {
        insert_sorted(&mut self.addresses, address.into());
        self
    }

    /// Keeps it to the guests of this network, and of the others that are named so.
    #[must_use]
    pub fn network(mut self, network: impl Into<Name>) -> Self {
        insert_sorted(self.networks.get_or_insert_default(), network.into());
        self
    }

    /// The port that the program is behind.
    pub fn port(&self) -> &Name {
        &self.port
    }

    /// What guests connect to, sorted.
    pub fn addresses(&self) -> &[Ipv4Addr] {
        &self.addresses
    }

    /// The networks whose guests may call it, sorted; `None` is all.
    pub fn networks(&self) -> Option<&[Name]> {
        self.networks.as_deref()
    }

    /// The addresses that stand for guests.
    pub fn callers(&self) -> Prefix {
        self.callers
    }

    /// Whether the guests of `network` may call it.
    pub fn serves(&self, network: &str) -> bool {
        self.networks()
            .is_none_or(|all| all.binary_search_by(|it| it.as_str().cmp(network)).is_ok())
    }

    /// Whether its port is on the host of `snapshot`.
    pub fn is_local(&self, snapshot: &Snapshot) -> bool {
        snapshot.ports().get(&self.port).is_some_and(|port| snapshot.is_local(port))
    }

    fn check_port(&self, candidate: &Candidate) -> Result<()> {
        let (snapshot, id) = (candidate.snapshot, (Kind::Port, self.port.clone()));
        let Some(port) = snapshot.ports().get(&self.port) else { return Ok(()) };
        let elsewhere = |bridge| snapshot.networks_bridge().is_some_and(|ours| ours != bridge);
        if port.bridge().is_none_or(elsewhere) {
            let cause = format!("port `{}` is no plain port of the networks' bridge", self.port);
            return refuse("port", cause, "give it that `bridge`, and no `network`");
        }
        if candidate.index.referrers(snapshot, &id).any(|(kind, _)| kind == Kind::Mirror) {
            let cause =
                format!("port `{}` is a mirror's output, which carries only copies", self.port);
            return refuse("port", cause, "give the service a port of its own");
        }
        Ok(())
    }

    fn check_beside(&self, name: &Name, other: &Self) -> Result<()> {
        if self.port == other.port {
            let cause = format!("service `{name}` is behind this port too");
            return refuse("port", cause, "give each its own, or one service all the `addresses`");
        }
        if self.callers.overlaps(other.callers) {
            let cause = format!("{} overlaps the `callers` of service `{name}`", self.callers);
            return refuse(
                "callers",
                cause,
                "the host routes each prefix to one port: use another",
            );
        }
        let share_guests = self.networks().is_none_or(|all| all.iter().any(|it| other.serves(it)));
        match self.addresses.iter().find(|it| share_guests && other.addresses.contains(it)) {
            Some(address) => {
                let cause =
                    format!("service `{name}` has {address} too, for some of the same guests");
                refuse("addresses", cause, "give each its own address, or its own `networks`")
            }
            None => Ok(()),
        }
    }

    fn check_room(&self, snapshot: &Snapshot) -> Result<()> {
        let room = capacity(self.callers);
        if snapshot.ports().len() <= room || !self.is_local(snapshot) {
            return Ok(());
        }
        let served = snapshot.loads.iter().filter(|(network, _)| self.serves(network));
        let guests: usize = served.map(|(_, load)| load.local_ports).sum();
        if guests > room {
            let cause = format!("{} has addresses for {room} guests, not {guests}", self.callers);
            return refuse("callers", cause, "use a shorter prefix");
        }
        Ok(())
    }
}

keys! {
    Service with labels = Service::behind("", IpAddr::from([0; 4]).into()) => {
        port: "port" since 2, name(),
            "A plain port of the networks' bridge, behind which the program listens.".required();
        addresses: "addresses" since 2, sorted(ipv4_address()),
            "What guests connect to.".required_by_check();
        networks: "networks" since 2, optional(sorted(name())),
            "The networks whose guests may call it. Absent: all.";
        callers: "callers" since 2, prefix(),
            "An IPv4 prefix. The program sees each guest as one address of it.".required();
    }
}

impl Spec for Service {
    const KEY: &str = "services";
    const NOUN: &str = "service";
    const ABOUT: &str = "Programs of the host that guests can call, and that know who calls.";
    const SINCE: u32 = 2;
    const HOSTS: Hosts = Hosts::OfAnchors;

    fn check(&self, _: &str) -> Result<()> {
        let callers = self.callers;
        if callers.family() != Family::Ipv4 || !(8..=30).contains(&callers.length()) {
            let cause = format!("{callers} is no IPv4 prefix of length 8 to 30");
            return refuse(
                "callers",
                cause,
                "use one that the host has no use for, like 100.64.0.0/16",
            );
        }
        routable(callers.address()).map_err(|error| error.in_key("callers"))?;
        if self.networks().is_some_and(<[_]>::is_empty) {
            return refuse(
                "networks",
                "`networks` is empty",
                "list some, or leave the key out for all",
            );
        }
        if self.addresses.is_empty() {
            return refuse("addresses", "the service has no address", "list one in `addresses`");
        }
        at_most("addresses", self.addresses.len(), MOST_ADDRESSES)?;
        self.addresses.iter().try_for_each(|&address| {
            let checked = match callers.contains(address.into()) {
                true => Err(ConfigError::new(format!("{address} is one of the `callers`"))
                    .suggest("use an address outside that prefix")),
                false => routable(address.into()),
            };
            checked.map_err(|error| error.in_item(address).in_key("addresses"))
        })
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let networks = self.networks.iter().flatten();
        let networks = networks.map(|network| Reference::item("networks", Kind::Network, network));
        [Reference::key("port", Kind::Port, &self.port)].into_iter().chain(networks).collect()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        self.addresses.iter().map(|&address| VIRTUAL.of(IpAddr::V4(address))).collect()
    }

    fn clash(&self, _: &Unique, _: usize, _: &ObjectId, _: &Snapshot) -> Option<ConfigError> {
        None
    }

    fn check_fit(&self, name: &Name, candidate: &Candidate) -> Result<()> {
        self.check_port(candidate)?;
        let snapshot = candidate.snapshot;
        let host =
            |service: &Self| snapshot.ports().get(&service.port).and_then(|port| port.host());
        let may_meet =
            |other: &Self| host(self).zip(host(other)).is_none_or(|(ours, its)| ours == its);
        let others =
            snapshot.services().iter().filter(|(it, other)| *it != name && may_meet(other));
        others.into_iter().try_for_each(|(name, other)| self.check_beside(name, other))?;
        let asker = (Kind::Service, name.clone());
        for network in snapshot.networks().keys().filter(|network| self.serves(network)) {
            for &address in &self.addresses {
                virtual_addresses::check_unused(candidate, &asker, network, address.into())
                    .map_err(|error| error.in_item(address).in_key("addresses"))?;
            }
        }
        Ok(())
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }

    /// A plain port may be on the networks' bridge only for a service or a mirror.
    fn upholds(&self) -> Option<ObjectId> {
        Some((Kind::Port, self.port.clone()))
    }

    fn check_together(candidate: &Candidate, _: &[Edited]) -> Result<()> {
        candidate.snapshot.services().iter().try_for_each(|(name, service)| {
            service.check_room(candidate.snapshot).map_err(|it| it.in_object(Kind::Service, name))
        })
    }

    fn anchors(&self) -> Vec<ObjectId> {
        vec![(Kind::Port, self.port.clone())]
    }
}
