//! Load balancers.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use crate::collections::insert_sorted;
use crate::document::forms::{Form, address, keyword, name, number, optional, protocol, sorted};
use crate::document::keys::keys;
use crate::document::values::{self, keywords};
use crate::document::{Node, schema};
use crate::draft::Candidate;
use crate::error::{Result, excerpt, refuse};
use crate::spec::check::{at_most, in_range, routable};
use crate::spec::{Hosts, ObjectId, Reference, Spec, Unique, Uniqueness, taken};
use crate::virtual_addresses::{self, VIRTUAL};
use crate::{ConfigError, Family, Kind, Name, Protocol, Settings, Snapshot};

const PORTS: RangeInclusive<u16> = 1..=u16::MAX;

/// The backends of a balancer are one OpenFlow group, which has to fit into a message.
pub const MOST_BACKENDS: usize = 500;

/// Which connections go to the same backend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Affinity {
    /// Each connection is placed by itself.
    #[default]
    None,
    /// Those from one address.
    Client,
}

keywords!(Affinity { None = "none", Client = "client" });

/// Where a balancer can send a connection. Made from an [`IpAddr`] or a [`SocketAddr`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Backend {
    address: IpAddr,
    port: Option<u16>,
}

impl Backend {
    /// Its address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Its port; `None` is the balancer's [`target_port`](Balancer::target_port).
    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

impl From<IpAddr> for Backend {
    fn from(address: IpAddr) -> Self {
        Self { address, port: None }
    }
}

impl From<SocketAddr> for Backend {
    fn from(socket: SocketAddr) -> Self {
        Self { address: socket.ip(), port: Some(socket.port()) }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.address, port).fmt(f),
            None => self.address.fmt(f),
        }
    }
}

/// Spreads the connections to one address and port over backends.
///
/// ```
/// # use flowsnap_engine as flowsnap;
/// use flowsnap::Balancer;
///
/// let shop = Balancer::on_router("shop", "198.51.100.11:80".parse()?)
///     .with_backend_group("web")
///     .with_target_port(8080);
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Balancer {
    router: Option<Name>,
    network: Option<Name>,
    address: IpAddr,
    protocol: Protocol,
    port: u16,
    backends: Vec<Backend>,
    backend_group: Option<Name>,
    target_port: Option<u16>,
    affinity: Affinity,
    labels: Settings,
}

impl Balancer {
    fn at(service: SocketAddr) -> Self {
        Self {
            router: None,
            network: None,
            address: service.ip(),
            protocol: Protocol::TCP,
            port: service.port(),
            backends: Vec::new(),
            backend_group: None,
            target_port: None,
            affinity: Affinity::None,
            labels: Settings::new(),
        }
    }

    /// A TCP balancer for the guests of `router`, and for the outside if `service` is on its uplink.
    pub fn on_router(router: impl Into<Name>, service: SocketAddr) -> Self {
        Self { router: Some(router.into()), ..Self::at(service) }
    }

    /// A TCP balancer for the guests of `network`.
    pub fn on_network(network: impl Into<Name>, service: SocketAddr) -> Self {
        Self { network: Some(network.into()), ..Self::at(service) }
    }

    /// Adds a backend.
    #[must_use]
    pub fn backend(mut self, backend: impl Into<Backend>) -> Self {
        insert_sorted(&mut self.backends, backend.into());
        self
    }

    /// Makes the members of a security group backends too.
    #[must_use]
    pub fn with_backend_group(self, group: impl Into<Name>) -> Self {
        Self { backend_group: Some(group.into()), ..self }
    }

    /// Sets the protocol: TCP or UDP.
    #[must_use]
    pub fn with_protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Sets the port of the backends that have none of their own.
    #[must_use]
    pub fn with_target_port(self, port: u16) -> Self {
        Self { target_port: Some(port), ..self }
    }

    /// Sets which connections go to the same backend.
    #[must_use]
    pub fn with_affinity(self, affinity: Affinity) -> Self {
        Self { affinity, ..self }
    }

    /// The router whose guests can use it.
    pub fn router(&self) -> Option<&Name> {
        self.router.as_ref()
    }

    /// The network whose guests can use it.
    pub fn network(&self) -> Option<&Name> {
        self.network.as_ref()
    }

    /// The address that clients connect to.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// TCP or UDP.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The backends that it lists, sorted.
    pub fn backends(&self) -> &[Backend] {
        &self.backends
    }

    /// The security group whose members are backends too.
    pub fn backend_group(&self) -> Option<&Name> {
        self.backend_group.as_ref()
    }

    /// The port of the backends that have none of their own.
    pub fn target_port(&self) -> u16 {
        self.target_port.unwrap_or(self.port)
    }

    /// Which connections go to the same backend.
    pub fn affinity(&self) -> Affinity {
        self.affinity
    }

    /// The router or network whose guests can use it.
    pub(crate) fn clients(&self) -> Option<(Kind, &Name)> {
        let router = self.router().map(|router| (Kind::Router, router));
        router.or(self.network().map(|network| (Kind::Network, network)))
    }

    /// The network on which its address is answered for. With none, packets reach it by a gateway.
    pub(crate) fn network_of_address<'a>(&'a self, candidate: &Candidate<'a>) -> Option<&'a Name> {
        let Some(router) = self.router() else { return self.network() };
        let router = candidate.snapshot.routers().get(router)?;
        let mut legs = router.networks().iter().chain(router.uplink().map(|it| it.network()));
        legs.find(|network| candidate.subnet_with(network, self.address).is_some())
    }

    fn check_backend(&self, &Backend { address, port }: &Backend) -> Result<()> {
        let (cause, mend) = if Family::of(address) != Family::of(self.address) {
            ("it is of another IP version than `address`", "give each version a balancer")
        } else if address == self.address {
            ("this is the balancer's own address", "name a server")
        } else if port == Some(0) {
            ("0 is no port", "write one from 1 to 65535, or none")
        } else {
            return routable(address);
        };
        Err(ConfigError::new(cause).suggest(mend))
    }
}

keys! {
    Balancer with labels = Balancer::at(([0; 4], 0).into()) => {
        router: "router" since 2, optional(name()), "The router whose guests can use it.";
        network: "network" since 2, optional(name()), "The network whose guests can use it.";
        address: "address" since 2, address(), "What clients connect to.".required();
        protocol: "protocol" since 2, transport(), "`tcp` (the default) or `udp`.";
        port: "port" since 2, number(PORTS), "The port that clients connect to.".required();
        backends: "backends" since 2, sorted(backend()), "Addresses, each with or without a port.";
        backend_group: "backend_group" since 2, optional(name()),
            "A security group whose members are backends too.";
        target_port: "target_port" since 2, optional(number(PORTS)),
            "For backends with no port of their own. Absent: `port`.";
        affinity: "affinity" since 2, keyword(), "`client`: one address keeps one backend.";
    }
}

fn transport() -> Form<Protocol> {
    let mut form = protocol();
    form.shape.schema = schema::matching("[tT][cC][pP]|[uU][dD][pP]|6|17");
    form.shape.schema["type"] = ["string", "integer"].into();
    form
}

fn backend() -> Form<Backend> {
    Form::printed(schema::matching(r"[\[\]0-9A-Fa-f:.]+"), read_backend)
}

fn read_backend(node: &Node) -> Result<Backend> {
    let text = values::text(node)?;
    let with_port = text.parse::<SocketAddr>().map(Backend::from);
    with_port.or_else(|_| text.parse::<IpAddr>().map(Backend::from)).map_err(|_| {
        ConfigError::new(format!("`{}` is not an address, with or without a port", excerpt(text)))
            .suggest("write it like 10.1.0.11, 10.1.0.11:8080 or [fd01::b]:8080")
    })
}

static SERVICE: Uniqueness = Uniqueness(|service, holder| {
    taken(&service.value, holder, "give each balancer its own address or port").in_key("port")
});

impl Spec for Balancer {
    const KEY: &str = "balancers";
    const NOUN: &str = "balancer";
    const ABOUT: &str = "Load balancers. Each has either `router` or `network`.";
    const SINCE: u32 = 2;
    const HOSTS: Hosts = Hosts::OfAnchors;

    fn check(&self, _: &str) -> Result<()> {
        if self.router.is_some() && self.network.is_some() {
            let cause = "a balancer cannot have both `router` and `network`";
            return refuse("network", cause, "remove one");
        }
        if self.clients().is_none() {
            return Err(ConfigError::new("the balancer has neither `router` nor `network`")
                .suggest("add one, to say whose guests can use it"));
        }
        if ![Protocol::TCP, Protocol::UDP].contains(&self.protocol) {
            let cause = format!("connections of protocol {} cannot be balanced", self.protocol);
            return refuse("protocol", cause, "use `tcp` or `udp`");
        }
        routable(self.address).map_err(|error| error.in_key("address"))?;
        in_range("port", Some(self.port), PORTS)?;
        in_range("target_port", self.target_port, PORTS)?;
        at_most("backends", self.backends.len(), MOST_BACKENDS)?;
        self.backends.iter().try_for_each(|backend| {
            self.check_backend(backend).map_err(|error| error.in_item(backend).in_key("backends"))
        })
    }

    fn references(&self) -> Vec<Reference<'_>> {
        let keys = [
            ("router", Kind::Router, self.router()),
            ("network", Kind::Network, self.network()),
            ("backend_group", Kind::Group, self.backend_group()),
        ];
        keys.into_iter()
            .filter_map(|(key, kind, it)| Some(Reference::key(key, kind, it?)))
            .collect()
    }

    fn uniques(&self, _: &Name, _: &Snapshot) -> Vec<Unique> {
        let Some((kind, clients)) = self.clients() else { return Vec::new() };
        let socket = SocketAddr::new(self.address, self.port);
        let service = format!("{} {socket} of {} `{clients}`", self.protocol, kind.noun());
        vec![SERVICE.of(service.as_str()), VIRTUAL.of(self.address)]
    }

    fn clash(&self, unique: &Unique, _: usize, by: &ObjectId, _: &Snapshot) -> Option<ConfigError> {
        (!unique.is(&VIRTUAL)).then(|| unique.taken_by(by))
    }

    fn check_fit(&self, name: &Name, candidate: &Candidate) -> Result<()> {
        let Some(network) = self.network_of_address(candidate) else { return Ok(()) };
        let router = self.router().and_then(|router| candidate.snapshot.routers().get(router));
        let outside = router.filter(|it| it.uplink().is_some_and(|it| it.network() == network));
        if outside.is_some_and(|router| candidate.is_stacked(router)) {
            let cause = "behind two uplinks, it can take more than the six passes of a switch";
            return refuse("address", cause, "put the balancer on the upper router");
        }
        let mut uplinks = outside.into_iter().filter_map(|router| router.uplink());
        if uplinks.any(|it| it.ips().iter().all(|ip| ip.is_ipv4() != self.address.is_ipv4())) {
            let cause = "the uplink has no address of this IP version, so no answer could leave";
            return refuse("address", cause, "add one to the uplink's `ips`");
        }
        let asker = (Kind::Balancer, name.clone());
        (outside.map_or(Ok(()), |_| candidate.check_on_uplink(network, self.address)))
            .and_then(|()| {
                virtual_addresses::check_unused(candidate, &asker, network, self.address)
            })
            .map_err(|error| error.in_key("address"))
    }

    fn may_break_referrers(&self, _: &Self) -> bool {
        false
    }

    fn anchors(&self) -> Vec<ObjectId> {
        Vec::from_iter(self.clients().map(|(kind, name)| (kind, name.clone())))
    }
}
