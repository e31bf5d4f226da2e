//! Where a connection's first packet should arrive, worked out from the manual page on the gateway.
//! It knows no flows, and no hosts.

use std::net::{IpAddr, SocketAddr};

use flowsnap_testkit::world::site::{Balancer, Router, Site};

use crate::packet::{Carried, Ip};
use crate::reference::Reference;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Opening {
    /// `tcp`, `udp` or `icmp`.
    pub(super) protocol: &'static str,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Arrival {
    pub(super) port: String,
    /// As the receiver sees it.
    pub(super) packet: Opening,
    /// An answer must get back. Otherwise the manual promises nothing.
    pub(super) is_answerable: bool,
}

/// What may become of a packet: one entry for each backend. `None` is a loss.
pub(super) type Fates = Vec<Option<Arrival>>;

pub(super) struct Model<'a> {
    site: &'a Site,
    rules: Reference,
}

/// A packet under way.
#[derive(Clone, Copy)]
struct Transit<'a> {
    packet: Opening,
    /// The port that has sent it, unless a balancer has taken it since.
    sender: Option<&'a str>,
    /// It has gone outside with a private source, to which other routers have no route.
    is_exposed: bool,
    is_lost_for_answers: bool,
    routers_crossed: u8,
}

impl<'a> Model<'a> {
    pub(super) fn of(site: &'a Site) -> Self {
        let mut rules = Reference::default();
        rules.configure(&site.world);
        Self { site, rules }
    }

    /// For a packet of the guest `name`.
    pub(super) fn open(&self, name: &'a str, packet: Opening) -> Fates {
        let network = self.site.world.ports[name].network.as_str();
        let router = self.site.router_of(network);
        let transit = Transit::new(packet, Some(name));
        if !self.allows(name, "egress", packet) {
            return vec![None];
        }
        let onward = |transit: Transit<'a>| match router {
            _ if Site::has(network, transit.packet.to.ip()) => {
                self.on_link(network, transit.packet.to.ip(), transit)
            }
            Some((_, router)) => self.route(router, false, transit),
            None => vec![None],
        };
        let is_near = |it: &Balancer| {
            it.network == Some(network)
                || router.is_some_and(|(name, _)| it.router.as_ref() == Some(name))
        };
        let Some(balancer) = self.balancer(packet, is_near) else { return onward(transit) };
        self.balance(balancer, transit, |mut transit| {
            if self.site.world.ports[name].ips.contains(&transit.packet.to.ip()) {
                transit.packet.from.set_ip(balancer.socket.ip());
                return self.deliver(name, transit);
            }
            onward(transit)
        })
    }

    /// For a packet from outside. One for no address of that network is sent to `router`.
    pub(super) fn open_from_outside(&self, router: &Router, packet: Opening) -> Fates {
        match Site::has(Site::OUTSIDE, packet.to.ip()) {
            true => self.on_link(Site::OUTSIDE, packet.to.ip(), Transit::new(packet, None)),
            false => self.come_in(router, Transit::new(packet, None)),
        }
    }

    pub(super) fn backends(&self, balancer: &Balancer) -> Vec<IpAddr> {
        let reach = self.site.reach(balancer);
        let members = self.site.world.ports.values().filter(|port| {
            reach.contains(&port.network.as_str())
                && balancer.backend_group.as_ref().is_some_and(|group| port.groups.contains(group))
        });
        let addresses = members
            .flat_map(|port| &port.ips)
            .filter(|it| it.is_ipv4() == balancer.socket.is_ipv4());
        addresses.chain(&balancer.backends).copied().collect()
    }

    /// The router whose uplink answers for `address` on `network`, and whether that is a public one.
    pub(super) fn uplink_with(&self, network: &str, address: IpAddr) -> Option<(&'a Router, bool)> {
        self.site.routers.iter().find_map(|(name, router)| {
            let uplink = router.uplink.as_ref().filter(|it| it.network == network)?;
            let mut balancers = self.site.balancers.values();
            let is_balanced =
                balancers.any(|it| it.router.as_ref() == Some(name) && it.socket.ip() == address);
            let is_public = self.public_port(router, address).is_some();
            (is_public || is_balanced || uplink.ips.contains(&address))
                .then_some((router, is_public))
        })
    }

    fn balancer(
        &self,
        packet: Opening,
        is_near: impl Fn(&Balancer) -> bool,
    ) -> Option<&'a Balancer> {
        let mut all = self.site.balancers.values();
        all.find(|it| (it.protocol, it.socket) == (packet.protocol, packet.to) && is_near(it))
    }

    fn balance(
        &self,
        balancer: &Balancer,
        transit: Transit<'a>,
        onward: impl Fn(Transit<'a>) -> Fates,
    ) -> Fates {
        let fates = Vec::from_iter(self.backends(balancer).into_iter().flat_map(|backend| {
            let packet =
                Opening { to: SocketAddr::new(backend, Site::TARGET_PORT), ..transit.packet };
            onward(Transit { packet, sender: None, ..transit })
        }));
        if fates.is_empty() { vec![None] } else { fates }
    }

    fn public_port(&self, router: &Router, address: IpAddr) -> Option<&'a str> {
        let (name, _) = self.site.public_ips.iter().find(|(_, public)| **public == address)?;
        router.networks.contains(&self.site.world.ports[name].network.as_str()).then_some(name)
    }

    /// Hands it to whoever has `hop` on `network`.
    fn on_link(&self, network: &str, hop: IpAddr, transit: Transit<'a>) -> Fates {
        let mut ports = self.site.world.ports.iter();
        let is_gateway = hop == Site::address(network, hop.is_ipv4(), 1);
        if network == Site::OUTSIDE && is_gateway {
            vec![Some(transit.at("isp", true))]
        } else if let Some((name, _)) =
            ports.find(|(_, it)| it.network == network && it.ips.contains(&hop))
        {
            self.deliver(name, transit)
        } else if let Some((router, _)) = self.uplink_with(network, hop) {
            // A known limit: a stacked router's guest comes back to the uplink that has just hidden it,
            // and the router takes the answer for its own. Its outside balancers do not serve them.
            let is_back = router.uplink.iter().any(|it| it.ips.contains(&transit.packet.from.ip()));
            let is_lost_for_answers = transit.is_exposed || is_back;
            self.come_in(router, Transit { is_lost_for_answers, ..transit })
        } else if let Some((_, router)) = self.site.router_of(network).filter(|_| is_gateway) {
            self.route(router, false, transit)
        } else {
            vec![None]
        }
    }

    fn come_in(&self, router: &Router, transit: Transit<'a>) -> Fates {
        let (uplink, Opening { from, to, .. }) = (router.uplink.as_ref().unwrap(), transit.packet);
        let is_its = |it: &Balancer| {
            it.router
                .as_ref()
                .is_some_and(|name| self.site.routers[name].networks == router.networks)
        };
        let balancer =
            self.balancer(transit.packet, is_its).filter(|_| Site::has(uplink.network, to.ip()));
        let has_version = uplink.ips.iter().any(|it| it.is_ipv4() == to.is_ipv4());
        if router.networks.iter().any(|network| Site::has(network, from.ip())) {
            vec![None]
        } else if let Some(balancer) = balancer {
            self.balance(balancer, transit, |transit| self.route(router, true, transit))
        } else if self.public_port(router, to.ip()).is_some()
            || has_version && !(uplink.snat && to.is_ipv4())
        {
            self.route(router, true, transit)
        } else {
            vec![None]
        }
    }

    fn route(&self, router: &Router, is_from_outside: bool, mut transit: Transit<'a>) -> Fates {
        let (destination, ipv4) = (transit.packet.to.ip(), transit.packet.to.is_ipv4());
        let own_public = transit.sender.and_then(|sender| self.site.public_ips.get(sender));
        let own_public =
            own_public.copied().filter(|&it| ipv4 && self.public_port(router, it).is_some());
        transit.routers_crossed += 1;
        if let Some(name) = self.public_port(router, destination) {
            if own_public == Some(destination) {
                transit.packet.from.set_ip(destination);
            }
            transit.packet.to.set_ip(*self.site.world.ports[name].ips.first().unwrap());
            return self.deliver(name, transit);
        }
        let is_own = router.networks.iter().any(|it| destination == Site::address(it, ipv4, 1))
            || router.uplink.iter().any(|uplink| uplink.ips.contains(&destination));
        let fixed = router.routes.iter().find(|(to, _)| to.contains(&destination));
        let hop = fixed.map_or(destination, |(_, via)| *via);
        if is_own || transit.routers_crossed > 8 {
            return vec![None];
        } else if let Some(network) = router.networks.iter().find(|it| Site::has(it, hop)) {
            return self.on_link(network, hop, transit);
        }
        let Some(uplink) = router.uplink.as_ref().filter(|_| !is_from_outside) else {
            return vec![None];
        };
        let Some(&address) = uplink.ips.iter().find(|it| it.is_ipv4() == ipv4) else {
            return vec![None];
        };
        let source = own_public.or((uplink.snat && ipv4).then_some(address));
        transit.is_exposed = source.is_none() && uplink.network == Site::OUTSIDE;
        transit.packet.from.set_ip(source.unwrap_or(transit.packet.from.ip()));
        let hop = if Site::has(uplink.network, hop) {
            hop
        } else {
            Site::address(uplink.network, ipv4, 1)
        };
        self.on_link(uplink.network, hop, transit)
    }

    fn deliver(&self, name: &str, transit: Transit<'a>) -> Fates {
        let (port, packet) = (&self.site.world.ports[name], transit.packet);
        let may_answer = !port.port_security || port.ips.contains(&packet.to.ip());
        vec![self.allows(name, "ingress", packet).then(|| transit.at(name, may_answer))]
    }

    pub(super) fn allows(
        &self,
        name: &str,
        direction: &str,
        Opening { protocol, from, to }: Opening,
    ) -> bool {
        let carries = match protocol {
            "tcp" => Carried::Syn(from.port(), to.port()),
            "udp" => Carried::Udp(from.port(), to.port()),
            _ => Carried::Ping,
        };
        let ip = Ip { source: from.ip(), destination: to.ip(), carries, fragmented: false };
        let port = &self.site.world.ports[name];
        !port.port_security || self.rules.rules_say(port, direction, &ip) == Some(true)
    }
}

impl<'a> Transit<'a> {
    fn new(packet: Opening, sender: Option<&'a str>) -> Self {
        Self { packet, sender, is_exposed: false, is_lost_for_answers: false, routers_crossed: 0 }
    }

    fn at(self, port: &str, may_answer: bool) -> Arrival {
        let is_answerable = may_answer && !self.is_lost_for_answers;
        Arrival { port: port.to_owned(), packet: self.packet, is_answerable }
    }
}
