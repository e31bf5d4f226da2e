//! The connections that a claim speaks of.

use std::collections::HashMap;
use std::net::IpAddr;

use super::connection::{Connection, Station};
use super::fleet::unused_name;
use super::journey::End;
use super::owners::Owners;
use crate::{Config, Endpoint, Expectation, Kind, MacAddr, Name, Port, Protocol};

/// The first of the ports that clients choose for themselves.
const CLIENT_PORT: u16 = 49152;
const STRANGERS_MACS: u64 = 0x0eff_ff00_0000;
/// Each address of one end is tried with each of the other, so a short claim can be much work.
const MOST_PAIRS: usize = 250_000;

/// One way in which the ends of a claim could connect.
pub(super) struct Attempt {
    pub(super) from: End,
    pub(super) to: End,
    pub(super) connection: Connection,
}

/// The configuration, with a stand-in for each router that claims need.
///
/// An address that no port has lies beyond the network's provider. A network without one can be
/// reached only through a router, so it gets a port without port security to play that part.
pub(super) struct Scene {
    pub(super) config: Config,
    owners: Owners,
    /// By network and host.
    routers: HashMap<(Name, Option<Name>), (Name, MacAddr)>,
    /// How many pairs of addresses the claims so far have had.
    pairs: usize,
}

/// One end of a claim, with one of its addresses.
#[derive(Clone)]
struct Party {
    end: End,
    mac: MacAddr,
    address: IpAddr,
}

impl Scene {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            owners: Owners::of(config),
            routers: HashMap::new(),
            pairs: 0,
        }
    }

    /// Every pair of the ends' addresses, or why there is none.
    pub(super) fn attempts(&mut self, claim: &Expectation) -> Result<Vec<Attempt>, String> {
        let (senders, receivers) = (self.parties(claim.from())?, self.parties(claim.to())?);
        if senders.is_empty() && receivers.is_empty() {
            return Err("neither end is a port, or an address of one".to_owned());
        }
        let mut pairs = Vec::new();
        // An address is looked for on the network of the other end.
        if let &Endpoint::Address(address) = claim.to() {
            for sender in &senders {
                let peers = self.peers(sender, address, &receivers);
                self.count(peers.len())?;
                pairs.extend(peers.into_iter().map(|peer| (sender.clone(), peer)));
            }
        }
        if let &Endpoint::Address(address) = claim.from() {
            for receiver in &receivers {
                let peers = self.peers(receiver, address, &senders);
                self.count(peers.len())?;
                pairs.extend(peers.into_iter().map(|peer| (peer, receiver.clone())));
            }
        }
        if let (Endpoint::Port(_), Endpoint::Port(_)) = (claim.from(), claim.to()) {
            for sender in &senders {
                self.count(receivers.len())?;
                pairs.extend(receivers.iter().map(|receiver| (sender.clone(), receiver.clone())));
            }
        }
        let attempts = Vec::from_iter(pairs.into_iter().filter_map(|pair| attempt(claim, pair)));
        if attempts.is_empty() {
            return Err(format!(
                "the ends have no addresses for {} in one IP version",
                claim.protocol()
            ));
        }
        Ok(attempts)
    }

    fn count(&mut self, pairs: usize) -> Result<(), String> {
        self.pairs += pairs;
        if self.pairs <= MOST_PAIRS {
            return Ok(());
        }
        Err("with this one, the claims pass the limit of 250,000 pairs of addresses to try; \
             give one address in place of a port that has many"
            .to_owned())
    }

    /// The ports that an end stands for, once for each address.
    fn parties(&self, end: &Endpoint) -> Result<Vec<Party>, String> {
        let party =
            |name: &Name, mac, address| Party { end: End::Port(name.clone()), mac, address };
        match end {
            Endpoint::Port(name) => {
                let port =
                    self.config.ports().get(name).and_then(|port| Some((port.mac()?, port.ips())));
                match port.ok_or_else(|| format!("there is no port `{name}` on a network"))? {
                    (_, []) => Err(format!("port `{name}` has no `ips`")),
                    (mac, ips) => {
                        Ok(ips.iter().map(|&address| party(name, mac, address)).collect())
                    }
                }
            }
            &Endpoint::Address(address) => {
                let owners = self.owners.of_address(address).iter().filter_map(|(name, port)| {
                    let own = port.mac().filter(|_| port.ips().contains(&address));
                    let mut pairs = port.address_pairs().iter();
                    let paired =
                        pairs.find(|pair| pair.ip() == address.into()).map(|pair| pair.mac());
                    Some(party(name, own.or(paired)?, address))
                });
                Ok(owners.collect())
            }
            other => Err(format!("`{other}` is neither a port nor an address")),
        }
    }

    /// Those of the `owners` of `address` that are on the network of `party`, or else a stranger.
    fn peers(&mut self, party: &Party, address: IpAddr, owners: &[Party]) -> Vec<Party> {
        let near = owners.iter().filter(|peer| self.network_of(peer) == self.network_of(party));
        match Vec::from_iter(near.cloned()) {
            near if near.is_empty() => Vec::from_iter(self.stranger(party, address)),
            near => near,
        }
    }

    fn port_of(&self, party: &Party) -> Option<&Port> {
        let End::Port(name) = &party.end else { return None };
        self.config.ports().get(name).map(AsRef::as_ref)
    }

    fn network_of(&self, party: &Party) -> Option<&Name> {
        self.port_of(party)?.network()
    }

    /// Whoever brings `address`, which no port of its network has, to `party`.
    fn stranger(&mut self, party: &Party, address: IpAddr) -> Option<Party> {
        let port = self.port_of(party)?;
        let (network, host) = (port.network()?.clone(), port.host().cloned());
        if self.config.networks().get(&network)?.provider().is_some() {
            return Some(Party {
                end: End::Outside,
                mac: MacAddr::from_bits(STRANGERS_MACS),
                address,
            });
        }
        let mac = MacAddr::from_bits(STRANGERS_MACS + 1 + self.routers.len() as u64);
        let (name, mac) =
            self.routers.entry((network.clone(), host.clone())).or_insert_with(|| {
                let name = unused_name(&self.config, Kind::Port, "router");
                let router =
                    Port::on(network, mac).with_port_security(false).with_iface_id(mac.to_string());
                self.config.put(&name, host.into_iter().fold(router, Port::with_host));
                (name, mac)
            });
        Some(Party { end: End::Port(name.clone()), mac: *mac, address })
    }
}

fn attempt(claim: &Expectation, (from, to): (Party, Party)) -> Option<Attempt> {
    let protocol = match (claim.protocol(), from.address, to.address) {
        (Protocol::ICMP, IpAddr::V6(_), IpAddr::V6(_)) => Protocol::ICMPV6,
        (Protocol::ICMPV6, IpAddr::V4(_), _) => return None,
        (protocol, a, b) if a.is_ipv4() == b.is_ipv4() => protocol,
        _ => return None,
    };
    let station = |party: &Party, port| Station { mac: party.mac, address: party.address, port };
    let (client, server) = claim.port().map_or((0, 0), |port| (CLIENT_PORT, port));
    let connection = Connection::new(station(&from, client), station(&to, server), protocol);
    Some(Attempt { from: from.end, to: to.end, connection })
}
