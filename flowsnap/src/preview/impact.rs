//! Comparing what two configurations do with a connection.

use std::cmp::Ordering;

use flowsnap_compile::is_own_mac;

use super::Connection;
use super::attempts::{Attempt, Finder, Given};
use super::fleet::Fleet;
use super::journey::{End, Reach};
use super::judgement::Judgement;
use super::owners::Owners;
use crate::{Config, ConfigError, Name, Protocol};

/// What a change of configuration does to one connection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// It works under both configurations, or under neither.
    None,
    /// It works now, and would not.
    #[non_exhaustive]
    Cut {
        /// What lets it through now.
        before: String,
        /// What would stop it.
        after: String,
    },
    /// It does not work now, and would.
    #[non_exhaustive]
    Opened {
        /// What stops it now.
        before: String,
        /// What would let it through.
        after: String,
    },
    /// It cannot be judged, for this reason.
    Unknown(String),
}

/// Judges connections under an old configuration and a new one.
///
/// A connection runs between the ports that own its MACs, on whichever hosts they are. It works if
/// its first packet arrives, and, where the capture has a reply, if that arrives too. Where a MAC is a
/// router's, the address tells that end, as in a claim. A connection to a balancer is also cut if it
/// worked with every backend, and would with only some. A TCP connection is cut if its source would be
/// translated to another address.
///
/// ```
/// use flowsnap::preview::{Effect, Impact, Traffic};
/// use flowsnap::{Config, ConfigError};
///
/// fn print_cuts(old: &Config, new: &Config, frames: &[Vec<u8>]) -> Result<(), ConfigError> {
///     let mut traffic = Traffic::new();
///     frames.iter().for_each(|frame| traffic.add(frame));
///     let mut impact = Impact::new(old, new, None);
///     for connection in traffic.connections() {
///         if let Effect::Cut { after, .. } = impact.on(connection)? {
///             println!("{connection} would be cut: {after}");
///         }
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Impact {
    sides: [(Fleet, Owners); 2],
    host: Option<Name>,
    in_port: Option<Name>,
}

impl Impact {
    /// Ports with no `host` are on `host`. Nothing is compiled until a connection needs it.
    pub fn new(old: &Config, new: &Config, host: Option<&str>) -> Self {
        let sides = [old, new].map(|config| (Fleet::new(config, host), Owners::of(config)));
        Self { sides, host: host.map(Name::from), in_port: None }
    }

    /// Has connections come in at `port` if no port owns their opener's MAC. Otherwise they come
    /// from the provider of the receiver's network.
    #[must_use]
    pub fn strangers_enter_at(self, port: impl Into<Name>) -> Self {
        Self { in_port: Some(port.into()), ..self }
    }

    /// What the change does to `connection`. It fails if a configuration is invalid for a host on
    /// the way.
    pub fn on(&mut self, connection: &Connection) -> Result<Effect, ConfigError> {
        let host = self.host.as_deref();
        let found = self.sides.each_ref().map(|(_, owners)| owners.find(connection, host));
        if connection.stations().iter().any(|station| is_own_mac(station.mac)) {
            return self.on_routed(connection, &found);
        }
        // A port that loses its MAC, or is deleted, is still where the guest was.
        let ends = [0, 1].map(|side| {
            let end = |end: usize| found[side][end].as_ref().or(found[1 - side][end].as_ref());
            let ports = [end(0).or(self.in_port.as_ref()), end(1)];
            ports.map(|port| port.cloned().map_or(End::Outside, End::Port))
        });
        let has_way_in = |(fleet, _): &(Fleet, Owners), ends: &[End; 2]| match ends {
            [End::Port(_), _] => true,
            [_, End::Port(receiver)] => (fleet.config().ports().get(receiver))
                .and_then(|port| fleet.network_of(port))
                .is_some_and(|network| network.provider().is_some()),
            _ => false,
        };
        if !self.sides.iter().zip(&ends).any(|(side, ends)| has_way_in(side, ends)) {
            return Ok(Effect::Unknown("no port has its source MAC".to_owned()));
        }
        let mut judge = |side: usize| {
            let ([from, to], connection) = (ends[side].clone(), connection.clone());
            self.sides[side].0.judge(&[Attempt { from, to, connection, backend: None }])
        };
        Ok(compare(judge(0)?, judge(1)?, connection))
    }

    /// `found` has the owners of its MACs on each side.
    fn on_routed(
        &mut self,
        connection: &Connection,
        found: &[[Option<Name>; 2]; 2],
    ) -> Result<Effect, ConfigError> {
        let stations = connection.stations();
        if found.iter().all(|[opener, _]| opener.is_none()) {
            let check = |(fleet, _): &_| Finder::new(fleet).check_not_hidden(stations[0].address);
            if let Err(why) = self.sides.iter().try_for_each(check) {
                return Ok(Effect::Unknown(why));
            }
        }
        let attempts = [0, 1].map(|side| {
            let ends = [0, 1].map(|end| {
                match found[side][end].as_ref().or(found[1 - side][end].as_ref()) {
                    Some(port) => Given::Port(port, Some(stations[end])),
                    None => Given::Address(stations[end].address),
                }
            });
            Finder::new(&self.sides[side].0).of_capture(ends, connection)
        });
        // An address that leads nowhere on one side still means what it does on the other.
        let known_ends = |side: usize| {
            let count = |it: &Attempt| {
                usize::from(it.from.port().is_some()) + usize::from(it.to != End::Outside)
            };
            attempts[side].iter().flatten().map(count).max()
        };
        let chosen = [0, 1]
            .map(|it| &attempts[if known_ends(it) < known_ends(1 - it) { 1 - it } else { it }]);
        Ok(match chosen {
            [Ok(old), Ok(new)] => {
                compare(self.sides[0].0.judge(old)?, self.sides[1].0.judge(new)?, connection)
            }
            [Err(why), _] | [_, Err(why)] => Effect::Unknown(why.clone()),
        })
    }
}

fn compare(old: Judgement, new: Judgement, connection: &Connection) -> Effect {
    let outcomes = [&old.surest, &old.furthest, &new.surest, &new.furthest];
    if let Some(unknown) = outcomes.into_iter().find(|it| it.reach == Reach::Unknown) {
        return Effect::Unknown(unknown.reason.clone());
    }
    let [was, is] =
        [&old, &new].map(|it| [it.furthest.reach, it.surest.reach].map(|it| it == Reach::Open));
    let sources = old.furthest.source.zip(new.furthest.source).filter(|(old, new)| old != new);
    match was.cmp(&is) {
        Ordering::Equal
            if let Some((from, to)) = sources
                && connection.protocol() == Protocol::TCP =>
        {
            let after =
                format!("its source would be {to} and not {from}, so it must be opened again");
            Effect::Cut { before: old.furthest.reason, after }
        }
        Ordering::Equal => Effect::None,
        Ordering::Greater => Effect::Cut { before: old.furthest.reason, after: new.surest.reason },
        Ordering::Less => Effect::Opened { before: old.surest.reason, after: new.furthest.reason },
    }
}
