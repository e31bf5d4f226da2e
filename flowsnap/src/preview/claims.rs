//! Checking a configuration's `expect`.

use std::collections::HashMap;
use std::net::IpAddr;

use super::Connection;
use super::connection::Station;
use super::fleet::{Fleet, unused_name};
use super::journey::{End, Outcome, Reach};
use crate::{
    Config, ConfigError, Endpoint, Expectation, Kind, MacAddr, Name, Port, Protocol, Verdict,
};

/// The first of the ports that clients choose for themselves.
const CLIENT_PORT: u16 = 49152;
const STRANGERS_MACS: u64 = 0x0eff_ff00_0000;

/// A claim that holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upheld {
    name: Name,
    reason: String,
}

impl Upheld {
    /// The claim's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The deciding rules, in words.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// Checks every claim of `config`, whose ports with no `host` are on `host`.
///
/// Call it before you start from a whole document, or replace the configuration with one. A claim
/// that fails gives an error of the kind [`BrokenClaim`](crate::ConfigErrorKind::BrokenClaim), with
/// its place and the deciding rule; further ones are the error's [`others`](ConfigError::others).
///
/// It compiles the program of each host that has an end of a claim. With no claims it is free.
pub fn check_claims(config: &Config, host: Option<&str>) -> Result<Vec<Upheld>, ConfigError> {
    if config.expectations().is_empty() {
        return Ok(Vec::new());
    }
    // The user's own mistakes come first, and in the words that they get without claims.
    crate::Snapshot::new(config, host)?;
    let mut stage = Stage { config: config.clone(), routers: HashMap::new() };
    let mut plans = Vec::new();
    for (name, claim) in config.expectations().iter() {
        let unfit = |cause| config.locate(ConfigError::at(Kind::Expectation, name, cause));
        plans.push((name, claim, stage.attempts(claim).map_err(unfit)?));
    }
    let mut fleet = Fleet::new(&stage.config, host);
    let mut outcomes = Vec::new();
    for (name, claim, attempts) in plans {
        outcomes.push((name, claim, furthest(&mut fleet, &attempts)?));
    }
    let verdicts = outcomes.iter().map(|(name, claim, outcome)| judge(name, claim, outcome));
    ConfigError::gather(verdicts).map_err(|error| config.locate(error))?;
    let upheld =
        outcomes.into_iter().map(|(name, _, it)| Upheld { name: name.clone(), reason: it.reason });
    Ok(upheld.collect())
}

/// One way in which the ends of a claim could connect.
struct Attempt {
    from: End,
    to: End,
    connection: Connection,
}

fn furthest(fleet: &mut Fleet, attempts: &[Attempt]) -> Result<Outcome, ConfigError> {
    let network = |end: &End, fleet: &Fleet| match end {
        End::Port(name) => fleet.config().ports().get(name)?.network().cloned(),
        End::Outside => None,
    };
    let mut furthest: Option<Outcome> = None;
    for Attempt { from, to, connection } in attempts {
        let mut outcome =
            fleet.connect((from, to), &connection.request(), connection.reply().as_ref())?;
        if let (Reach::Blocked, Some(a), Some(b)) =
            (outcome.reach, network(from, fleet), network(to, fleet))
            && a != b
        {
            outcome.reason = format!("networks {a} and {b} are separate");
        }
        if furthest.as_ref().is_none_or(|known| outcome.reach > known.reach) {
            furthest = Some(outcome);
        }
    }
    Ok(furthest.unwrap_or(Outcome { reach: Reach::Unknown, reason: String::new() }))
}

/// A packet that arrives breaks a `deny` even if its reply is lost.
fn judge(name: &Name, claim: &Expectation, outcome: &Outcome) -> Result<(), ConfigError> {
    let finding = match (claim.verdict(), outcome.reach) {
        (Verdict::Allow, Reach::Open) | (Verdict::Deny, Reach::Blocked) => return Ok(()),
        (_, Reach::Unknown) => "cannot be followed",
        (Verdict::Allow, _) => "is denied",
        (Verdict::Deny, Reach::Open) => "is allowed",
        (Verdict::Deny, _) => "is let in, though",
    };
    let port = claim.port().map(|port| format!(" {port}")).unwrap_or_default();
    let traffic = format!("{}{port} from {} to {}", claim.protocol(), claim.from(), claim.to());
    let cause = format!("the claim `{name}` is broken: {traffic} {finding}: {}", outcome.reason);
    Err(ConfigError::broken_claim(name, cause).suggest("mend the rules, or change the claim"))
}

/// The configuration, with a stand-in for each router that claims need.
///
/// An address that no port has lies beyond the network's provider. A network without one can be
/// reached only through a router, so it gets a port without port security to play that part.
struct Stage {
    config: Config,
    /// By network and host.
    routers: HashMap<(Name, Option<Name>), (Name, MacAddr)>,
}

/// One end of a claim, with one of its addresses.
#[derive(Clone)]
struct Party {
    end: End,
    mac: MacAddr,
    address: IpAddr,
}

impl Stage {
    /// Every pair of the ends' addresses, or why there is none.
    fn attempts(&mut self, claim: &Expectation) -> Result<Vec<Attempt>, String> {
        let (senders, receivers) = (self.parties(claim.from())?, self.parties(claim.to())?);
        if senders.is_empty() && receivers.is_empty() {
            return Err("neither end is a port, or an address of one".to_owned());
        }
        let mut pairs = Vec::new();
        // An address is looked for on the network of the other end.
        if let &Endpoint::Address(address) = claim.to() {
            for sender in &senders {
                let peers = self.peers(sender, address, &receivers);
                pairs.extend(peers.into_iter().map(|peer| (sender.clone(), peer)));
            }
        }
        if let &Endpoint::Address(address) = claim.from() {
            for receiver in &receivers {
                let peers = self.peers(receiver, address, &senders);
                pairs.extend(peers.into_iter().map(|peer| (peer, receiver.clone())));
            }
        }
        if let (Endpoint::Port(_), Endpoint::Port(_)) = (claim.from(), claim.to()) {
            for sender in &senders {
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
                let owners = self.config.ports().iter().filter_map(|(name, port)| {
                    let own = port.mac().filter(|_| port.ips().contains(&address));
                    let mut pairs = port.address_pairs().iter();
                    let paired =
                        pairs.find(|pair| pair.ip() == address.into()).map(|pair| pair.mac());
                    Some(party(name, own.or(paired)?, address))
                });
                Ok(owners.collect())
            }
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
