//! What should become of a packet, worked out from the manual page on behaviour. It knows no flows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use flowsnap_testkit::world::{IpNet, Network, Port, Rule, World};

use crate::lab::End;
use crate::packet::{Body, Carried, Ip, Packet};

const INGRESS: &str = "ingress";
const EGRESS: &str = "egress";

const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const REDIRECT: u8 = 137;
const MLD_QUERY: u8 = 130;
const MLD: [u8; 4] = [MLD_QUERY, 131, 132, 143];

/// A connection, as its opener's packets show it.
type Tuple = (u8, [(IpAddr, u16); 2]);

/// One port's connections, each with the directions whose rules admit it.
type Connections = BTreeMap<Tuple, BTreeSet<&'static str>>;

#[derive(Default)]
pub(crate) struct Reference {
    world: World,
    connections: BTreeMap<String, Connections>,
    /// Whether the switch judges a datagram in fragments as one packet, as the kernel does.
    pub(crate) reassembles: bool,
}

impl Reference {
    pub(crate) fn configure(&mut self, world: &World) {
        let life = |port: &Port| (port.host.is_none(), port.network.clone(), port.mac.clone());
        let old = &self.world.ports;
        self.connections
            .retain(|name, _| world.ports.get(name).map(life) == old.get(name).map(life));
        self.world = world.clone();
    }

    /// Who gets `packet`.
    pub(crate) fn send(&mut self, from: &End, packet: &Packet) -> Vec<End> {
        let world = self.world.clone();
        let Some((name, network)) = self.enter(&world, from, packet) else { return Vec::new() };
        let members: Vec<_> =
            world.ports.iter().filter(|(_, port)| port.network == *name).collect();
        let among = |wanted: &dyn Fn(&Port) -> bool| -> Vec<_> {
            members.iter().copied().filter(|(_, port)| wanted(port)).collect()
        };
        let owners = among(&|port| macs(port).any(|mac| mac == packet.destination));
        let asked = among(&|port| port.host.is_some() && asks_for(packet, port));
        let (receivers, flooded) = match from {
            End::Port(_) if network.vni.is_some() && !asked.is_empty() => (asked, false),
            _ if packet.is_flooded() => (members.clone(), true),
            _ if owners.is_empty() => (among(&|port| !port.port_security), true),
            _ => (owners, false),
        };

        let uplink = network.provider.map(|provider| End::Uplink(provider.vlan));
        let mut ends: BTreeSet<_> = uplink.clone().filter(|_| flooded).into_iter().collect();
        for (name, port) in receivers {
            ends.extend(match (&port.host, network.vni) {
                (None, _) => {
                    self.admits(name, port, INGRESS, packet).then(|| End::Port(name.clone()))
                }
                (Some(_), Some(_)) if matches!(from, End::Host(..)) => None,
                (Some(host), Some(vni)) => Some(End::Host(world.hosts[host].vtep, vni)),
                (Some(_), None) => uplink.clone(),
            });
        }
        ends.remove(from);
        ends.into_iter().collect()
    }

    /// The network that `packet` gets onto.
    fn enter<'a>(
        &mut self,
        world: &'a World,
        from: &End,
        packet: &Packet,
    ) -> Option<(&'a String, &'a Network)> {
        let wanted = |name: &String, network: &Network| match from {
            End::Port(port) => world.ports[port].network == *name,
            End::Uplink(vlan) => network.provider.is_some_and(|provider| provider.vlan == *vlan),
            End::Host(vtep, vni) => {
                network.vni == Some(*vni) && world.hosts.values().any(|host| host.vtep == *vtep)
            }
        };
        let found = world.networks.iter().find(|(name, network)| wanted(name, network));
        let passes = match from {
            _ if packet.tagged => false,
            End::Port(name) => {
                let port = &world.ports[name];
                (!port.port_security || is_genuine(port, packet))
                    && self.admits(name, port, EGRESS, packet)
            }
            _ => true,
        };
        found.filter(|_| passes)
    }

    fn admits(
        &mut self,
        name: &str,
        port: &Port,
        direction: &'static str,
        packet: &Packet,
    ) -> bool {
        let ip = match &packet.body {
            _ if !port.port_security => return true,
            Body::Arp { .. } => return true,
            Body::Rarp => return direction == EGRESS,
            Body::Lldp => return false,
            Body::Ip(ip) => ip,
        };
        let verdict = self.rules_say(port, direction, ip);
        let dhcp = |v4, v6| {
            ip.protocol() == 17 && ip.ports() == Some(if ip.source.is_ipv4() { v4 } else { v6 })
        };
        match (&ip.carries, direction) {
            (Carried::Solicitation { .. } | Carried::Advertisement { .. }, _) => true,
            (Carried::Control(MLD_QUERY), _) => true,
            (Carried::Control(ROUTER_ADVERTISEMENT | REDIRECT), EGRESS) => false,
            (Carried::Control(kind), EGRESS) => *kind == ROUTER_SOLICITATION || MLD.contains(kind),
            (Carried::Control(kind), _) => verdict.unwrap_or(*kind == ROUTER_ADVERTISEMENT),
            _ if dhcp((67, 68), (547, 546)) => direction == INGRESS && verdict.unwrap_or(true),
            (_, EGRESS) if dhcp((68, 67), (546, 547)) => true,
            _ if packet.is_flooded() => verdict == Some(true),
            _ => {
                let is_stateless =
                    self.deciding(port, direction, ip).is_some_and(|it| it.stateless);
                let ip = &Ip { fragmented: ip.fragmented && !self.reassembles, ..ip.clone() };
                let connections = self.connections.entry(name.to_owned()).or_default();
                match is_stateless {
                    true => pass_untracked(connections, direction, ip),
                    false => track(connections, direction, ip, verdict == Some(true)),
                }
            }
        }
    }

    /// Whether the deciding rule allows `ip`, if any rule matches.
    pub(crate) fn rules_say(&self, port: &Port, direction: &str, ip: &Ip) -> Option<bool> {
        self.deciding(port, direction, ip).map(|rule| rule.action == "allow")
    }

    /// A `name`, a `log` and a `helper` that nothing is announced to change no verdict, and a `reject`
    /// denies.
    fn deciding(&self, port: &Port, direction: &str, ip: &Ip) -> Option<&Rule> {
        let rules = port.groups.iter().flat_map(|group| &self.world.groups[group].rules);
        let rules = rules.filter(|rule| !rule.audit);
        let matching = rules.filter(|rule| rule.direction == direction && self.matches(rule, ip));
        matching.max_by_key(|rule| (rule.priority, rule.action != "allow", rule.stateless))
    }

    fn matches(&self, rule: &Rule, ip: &Ip) -> bool {
        let remote = if rule.direction == INGRESS { ip.source } else { ip.destination };
        let is_member = |group: &String| {
            let mut members = self.world.ports.values().filter(|port| port.groups.contains(group));
            members.any(|port| {
                port.ips.contains(&remote)
                    || port.address_pairs.iter().any(|pair| pair.ip == remote.into())
            })
        };
        let is_in_set = |set: &String| {
            self.world.address_sets[set].addresses.iter().any(|net| net.contains(&remote))
        };
        let has_protocol = |name: &str| match name {
            "tcp" => ip.protocol() == 6,
            "udp" => ip.protocol() == 17,
            "icmp" => ip.icmp().is_some(),
            number => number.parse() == Ok(ip.protocol()),
        };
        let has_port = |list: &str| {
            list.split(',').any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let range = first.parse().unwrap()..=last.parse().unwrap();
                ip.ports().is_some_and(|(_, port)| range.contains(&port))
            })
        };
        rule.family.is_none_or(|family| (family == "ipv4") == remote.is_ipv4())
            && rule.protocol.is_none_or(has_protocol)
            && rule.ports.is_none_or(has_port)
            && rule.icmp_type.is_none_or(|kind| ip.icmp().is_some_and(|icmp| icmp.0 == kind))
            && rule.icmp_code.is_none_or(|code| ip.icmp().is_some_and(|icmp| icmp.1 == code))
            && rule.remote.is_none_or(|net| net.contains(&remote))
            && rule.remote_group.as_ref().is_none_or(is_member)
            && rule.remote_set.as_ref().is_none_or(is_in_set)
    }
}

/// Whether `ip` passes a port with these connections, whose rules have `allowed` it or not.
fn track(connections: &mut Connections, direction: &'static str, ip: &Ip, allowed: bool) -> bool {
    let reversed = |(protocol, [a, b]): Tuple| (protocol, [b, a]);
    if let Carried::Unreachable(about) = &ip.carries {
        let mut known =
            [tuple(about), reversed(tuple(about))].into_iter().filter_map(|t| connections.get(&t));
        return known.any(|admitted| !admitted.is_empty());
    }
    if let Some(admitted) = connections.get(&reversed(tuple(ip))) {
        return admitted.iter().any(|opened| *opened != direction);
    }
    if matches!(ip.carries, Carried::SynAck(..) | Carried::Pong) {
        return false;
    }
    if allowed {
        connections.entry(tuple(ip)).or_default().insert(direction);
    } else if let Some(admitted) = connections.get_mut(&tuple(ip)).filter(|_| !ip.fragmented) {
        admitted.remove(direction);
    }
    allowed
}

/// What a stateless rule allows passes, whatever its connection, and that admits no more replies.
fn pass_untracked(connections: &mut Connections, direction: &'static str, ip: &Ip) -> bool {
    if ip.fragmented {
        track(connections, direction, ip, true);
    } else if !matches!(ip.carries, Carried::Unreachable(_)) {
        connections.get_mut(&tuple(ip)).map(|admitted| admitted.remove(direction));
    }
    true
}

fn tuple(ip: &Ip) -> Tuple {
    let (from, to) = match ip.carries {
        Carried::Ping => (1, 0),
        Carried::Pong => (0, 1),
        _ => ip.ports().unwrap_or_default(),
    };
    (ip.protocol(), [(ip.source, from), (ip.destination, to)])
}

/// Whether every address that `packet` claims is one that `port` may use.
fn is_genuine(port: &Port, packet: &Packet) -> bool {
    let owns = |mac: &str| macs(port).any(|own| own == mac);
    let pairs =
        |mac: &str, ip: &IpAddr| sources(port).any(|(own, net)| own == mac && net.contains(ip));
    let from = |ip: &IpAddr, may_lack_one: bool| {
        pairs(&packet.source, ip) || (may_lack_one && ip.is_unspecified() && owns(&packet.source))
    };
    match &packet.body {
        Body::Arp { request, sender_mac, sender, .. } => from(sender, *request) && owns(sender_mac),
        Body::Rarp | Body::Lldp => owns(&packet.source),
        Body::Ip(Ip { source, carries, .. }) => match carries {
            Carried::Solicitation { mac } => from(source, true) && mac.as_deref().is_none_or(owns),
            Carried::Advertisement { target, mac } => {
                from(source, false) && pairs(mac.as_ref().unwrap_or(&packet.source), target)
            }
            Carried::Control(kind) => from(source, MLD.contains(kind)),
            Carried::Udp(68, 67) => from(source, source.is_ipv4()),
            _ => from(source, false),
        },
    }
}

/// Whether `packet` is a flooded ARP request, and no announcement, for one of the `ips` of `port`.
fn asks_for(packet: &Packet, port: &Port) -> bool {
    matches!(&packet.body, Body::Arp { request: true, sender, target, .. }
        if packet.is_flooded() && sender != target && port.ips.contains(target))
}

/// The (MAC, addresses) pairs that `port` may use.
pub(crate) fn sources(port: &Port) -> impl Iterator<Item = (&str, IpNet)> {
    let octets: Vec<_> =
        port.mac.split(':').map(|octet| u8::from_str_radix(octet, 16).unwrap()).collect();
    let interface =
        [octets[0] ^ 2, octets[1], octets[2], 0xff, 0xfe, octets[3], octets[4], octets[5]];
    let link_local = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(u64::from_be_bytes(interface)));
    let own = port.ips.iter().copied().chain([link_local.into()]).map(|ip| (&*port.mac, ip.into()));
    own.chain(
        port.address_pairs.iter().map(|pair| (pair.mac.as_deref().unwrap_or(&port.mac), pair.ip)),
    )
}

fn macs(port: &Port) -> impl Iterator<Item = &str> {
    sources(port).map(|(mac, _)| mac)
}
